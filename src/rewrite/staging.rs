//! Which operators keep state: cuts a query into stages, each reading the tables of earlier ones.

use super::Strategy;
use super::foreign_keys::{Link, link, watched};
use super::groups::Groups;
use super::shortcuts::is_selective;
use super::stage::{Rule, Stage};
use super::window::Partitions;
use crate::plan::passes::prune;
use crate::plan::print::Printer;
use crate::plan::{
    Call, Col, ColSet, Expr, Facts, Hoisted, Items, KeyPair, MatchKind, Node, Origin, Output, Plan,
    Query, Type, key_pairs, sharpen,
};
use std::collections::HashMap;
use std::sync::Arc;

/// A plan used more than once is stored if it has more scans than this. Repeating it in place
/// would make a chain of such plans exponential.
const MOST_REPEATED_SCANS: usize = 8;

/// A query as stages.
pub(super) struct Staged {
    pub stages: Vec<Stage>,
    /// The view, over the table of the last stage. It only picks, orders and cuts rows.
    pub output: Output,
    pub strategy: Strategy,
    pub watches: Vec<(Link, Plan)>,
}

pub(super) struct Staging<'a> {
    query: &'a Query,
    facts: Vec<Arc<Facts>>,
    slots: Vec<Option<Plan>>,
    stages: Vec<Stage>,
    /// The columns of what is stored, and the plan that reads them, by the SQL that computes it.
    stored: HashMap<String, (Vec<Col>, Plan)>,
    strategy: Strategy,
    watches: Vec<(Link, Plan)>,
}

/// Whether the rows of `plan` come straight from an operator that is stored anyway.
fn ends_in_state(plan: &Plan) -> bool {
    match plan.node() {
        Node::Project { input, .. } | Node::Filter { input, .. } => ends_in_state(input),
        node => matches!(node, Node::Aggregate { .. } | Node::Window { .. }),
    }
}

/// `plan`, which filters and projects one scan, as that scan's fields, the conditions for a row to
/// pass, and its columns over the scan's.
fn over_scan(plan: &Plan) -> Option<(Plan, Vec<Expr>, Items)> {
    match plan.node() {
        Node::Scan { .. } => Some((plan.clone(), vec![], vec![])),
        Node::Filter { input, predicates } => {
            let (scan, mut conditions, items) = over_scan(input)?;
            conditions.extend(
                predicates
                    .iter()
                    .map(|predicate| predicate.inline(&items))
                    .collect::<Option<Vec<_>>>()?,
            );
            Some((scan, conditions, items))
        }
        Node::Project { input, items } => {
            let (scan, conditions, below) = over_scan(input)?;
            let items = items
                .iter()
                .map(|(col, expr)| Some((col.clone(), expr.inline(&below)?)))
                .collect::<Option<_>>()?;
            Some((scan, conditions, items))
        }
        _ => None,
    }
}

/// `plan` without the unused fields of a state table that it projects. Changes to those then cancel.
fn reading_less(plan: Plan) -> Plan {
    let is_projected_scan = |plan: &Plan| match plan.node() {
        Node::Project { input, .. } => matches!(
            input.node(),
            Node::Scan {
                origin: Origin::State(_),
                ..
            }
        ),
        _ => false,
    };
    if !is_projected_scan(&plan) {
        return plan;
    }
    let needed = plan.cols().iter().cloned().collect();
    prune(std::slice::from_ref(&plan), vec![Some(needed)])
        .remove(0)
        .unwrap_or(plan)
}

/// A table needs a column.
fn with_a_column(rows: &Plan) -> Plan {
    rows.extend(
        rows.cols()
            .is_empty()
            .then(|| (Col::new(Type::BOOLEAN), Expr::boolean(true))),
    )
}

impl Staged {
    pub fn new(query: &Query, facts: &[Facts]) -> Self {
        let facts = (0..query.sources().len())
            .map(|source| Arc::new(facts.get(source).cloned().unwrap_or_default()))
            .collect();
        let mut staging = Staging {
            query,
            facts,
            slots: vec![None; query.slots.len()],
            stages: vec![],
            stored: HashMap::new(),
            watches: vec![],
            strategy: Strategy::Incremental,
        };
        // Over a table that is stored anyway, a reader finds the first rows faster than we could keep them.
        let fusible = ends_in_state(&query.output.plan);
        let mut output = if fusible {
            query.output.clone()
        } else {
            query.output.clone().sealed()
        };
        let fusible = ends_in_state(&output.plan);
        let (needed, rows) = (output.needed(), staging.stage(&output.plan));
        output.plan = fusible
            .then(|| staging.fuse(&rows, &needed))
            .flatten()
            .unwrap_or_else(|| staging.store(rows.select(&needed)));
        Self {
            stages: staging.stages,
            output,
            strategy: staging.strategy,
            watches: staging.watches,
        }
    }
}

impl Staging<'_> {
    /// Stores the expressions of `rows` beside the rows of the last stage, which it reads. Gives
    /// the plan that picks `needed` from there.
    fn fuse(&mut self, rows: &Plan, needed: &ColSet) -> Option<Plan> {
        let (scan, conditions, items) = over_scan(rows)?;
        let (Node::Scan { fields, .. }, stage) = (scan.node(), self.stages.last_mut()?) else {
            return None;
        };
        let stored = stage.fields();
        let by_name = |(col, name): &(Col, Arc<str>)| {
            stored
                .iter()
                .find(|(_, field)| field == name)
                .map(|(stored, _)| (col.clone(), stored.expr()))
        };
        let fields: Items = fields.iter().filter_map(by_name).collect();
        // A condition guards those after it, and all of them guard the columns.
        let visible = conditions
            .into_iter()
            .rev()
            .reduce(|rest, condition| condition.guard(rest));
        let mut store = |expr: Expr| {
            let expr = expr.substitute(&fields);
            expr.as_col().cloned().unwrap_or_else(|| {
                let col = Col::new(expr.ty.clone());
                stage.add_extra(col.clone(), expr);
                col
            })
        };
        let mut shown = vec![];
        for col in needed {
            let expr = col.expr().substitute(&items);
            shown.push((
                col.clone(),
                store(
                    visible
                        .clone()
                        .filter(|_| expr.is_fallible())
                        .map_or(expr.clone(), |visible| visible.guard(expr)),
                ),
            ));
        }
        let flag = visible.map(|visible| (Col::new(Type::BOOLEAN), store(visible)));
        shown.extend(flag.clone());
        Some(
            stage
                .scan_as(shown)
                .filter(flag.map(|(flag, _)| flag.expr())),
        )
    }

    /// The scan of `rows` that `store` gives, unless the query has had the same rows stored before.
    fn once(&mut self, rows: &Plan, store: impl FnOnce(&mut Self) -> Plan) -> Plan {
        let sql = Printer::new(&|origin| format!("{origin:?}")).query(rows, rows.cols());
        if let Some((cols, scan)) = self.stored.get(&sql) {
            return scan.project(rows.cols().iter().cloned().zip(cols.iter().map(Col::expr)));
        }
        let scan = store(self);
        self.stored
            .insert(sql, (rows.cols().to_vec(), scan.clone()));
        scan
    }

    fn add(&mut self, input: Plan, rule: Rule, strategy: Strategy) -> &Stage {
        self.strategy = self.strategy.max(strategy);
        self.stages.push(Stage::new(self.stages.len(), input, rule));
        &self.stages[self.stages.len() - 1]
    }

    fn add_whole(&mut self, input: Plan, rule: Rule, strategy: Strategy) -> Plan {
        self.add(input, rule, strategy).scan_whole()
    }

    pub(super) fn largest_source(&self) -> u64 {
        self.facts.iter().map(|facts| facts.rows).max().unwrap_or(0)
    }

    /// Stores `rows`, which are about `share` of the largest table that they come from.
    pub(super) fn store_share(&mut self, rows: Plan, share: f64) -> Plan {
        self.once(&rows, |this| {
            let mut stage = Stage::new(this.stages.len(), with_a_column(&rows), Rule::Bag);
            stage.scale(share);
            let scan = stage.scan_whole().select(rows.cols());
            this.stages.push(stage);
            scan
        })
    }

    fn store(&mut self, rows: Plan) -> Plan {
        self.add_whole(with_a_column(&rows), Rule::Bag, Strategy::Incremental)
            .select(rows.cols())
    }

    /// `plan` with a scan of a state table in place of each operator that needs one.
    fn stage(&mut self, plan: &Plan) -> Plan {
        let staged = plan.map_inputs(|input| self.stage(input));
        match staged.node() {
            Node::Scan {
                origin: origin @ Origin::Source(source),
                fields,
                ..
            } => Node::Scan {
                origin: origin.clone(),
                fields: fields.clone(),
                facts: self.facts[*source].clone(),
            }
            .into(),
            Node::Ref { slot, fields } => {
                let items = fields
                    .iter()
                    .map(|(col, inner)| (col.clone(), inner.expr()));
                reading_less(self.slot(*slot).project(items))
            }
            Node::Project { .. } => reading_less(staged),
            Node::Aggregate { input, keys, calls } => self.aggregate(input, keys, calls),
            Node::Window {
                input,
                partition,
                calls,
                keep,
            } => {
                let rule = Rule::Partitions(Partitions {
                    keys: partition.clone(),
                    calls: calls.clone(),
                    keep: *keep,
                });
                self.once(&staged, |this| {
                    this.add_whole(input.clone(), rule, Strategy::WindowPartition)
                })
            }
            Node::Join { inputs, on } => {
                self.watch_foreign_keys(inputs, on);
                self.with_shortcuts(joined(inputs, on))
            }
            Node::Match {
                kind,
                left,
                right,
                on,
            } => self.matched(kind, left, right, &sharpen(on, &[left, right])),
            _ => staged,
        }
    }

    fn watch_foreign_keys(&mut self, inputs: &[Plan], on: &[Expr]) {
        for link in inputs
            .iter()
            .flat_map(|child| inputs.iter().filter_map(|parent| link(child, parent, on)))
        {
            if self.watches.iter().all(|(watched, _)| *watched != link) {
                let (parents, first) = watched(self.query.sources(), &link);
                let watch = self.add_whole(parents, Rule::Watch(first), Strategy::Incremental);
                self.watches.push((link, watch));
            }
        }
    }

    fn slot(&mut self, slot: usize) -> Plan {
        self.slots[slot].clone().unwrap_or_else(|| {
            let shared = self.stage(&self.query.slots[slot]);
            let shared = if shared.scan_count() > MOST_REPEATED_SCANS {
                self.store(shared)
            } else {
                shared
            };
            self.slots[slot].insert(shared).clone()
        })
    }

    fn groups(
        &mut self,
        input: &Plan,
        keys: &[Col],
        calls: &[(Col, Call)],
        strategy: Strategy,
    ) -> Plan {
        let groups = Groups::new(input, keys, calls);
        let strategy = if groups.rescans() {
            Strategy::GroupRecompute
        } else {
            strategy
        };
        let results = calls
            .iter()
            .zip(&groups.calls)
            .map(|((col, _), (stored, _))| (col.clone(), stored.clone()));
        let shown: Vec<_> = keys
            .iter()
            .map(|key| (key.clone(), key.clone()))
            .chain(results)
            .collect();
        self.once(&input.aggregate(keys.to_vec(), calls.to_vec()), |this| {
            this.add(input.clone(), Rule::Groups(Box::new(groups)), strategy)
                .scan_as(shown)
        })
    }

    /// A `DISTINCT` aggregate becomes a plain one over the stored distinct values. These and the
    /// input's own rows reach one aggregate side by side, each with NULL for the others' columns.
    fn aggregate(&mut self, input: &Plan, keys: &[Col], calls: &[(Col, Call)]) -> Plan {
        let is_counted = |call: &Call| {
            call.distinct
                && matches!(call.name.as_str(), "count" | "sum" | "avg" | "mean")
                && call.args.len() == 1
        };
        let plain: Vec<_> = calls
            .iter()
            .map(|(col, call)| {
                (
                    col.clone(),
                    Call {
                        distinct: call.distinct && !is_counted(call),
                        ..call.clone()
                    },
                )
            })
            .collect();
        if !calls.iter().any(|(_, call)| is_counted(call))
            || Groups::new(input, keys, &plain).accumulators.is_none()
        {
            return self.groups(
                input,
                keys,
                calls,
                if calls.is_empty() {
                    Strategy::DistinctIncremental
                } else {
                    Strategy::Incremental
                },
            );
        }
        let is_input = Col::new(Type::BOOLEAN);
        let (mut branches, mut restated, mut known) =
            (vec![], vec![], Vec::<(Vec<Expr>, Vec<Col>)>::new());
        if !calls.iter().all(|(_, call)| is_counted(call)) {
            branches.push(input.extend([(is_input.clone(), Expr::boolean(true))]));
        }
        for (col, call) in calls {
            if !is_counted(call) {
                restated.push((col.clone(), call.clone().only([is_input.expr()])));
                continue;
            }
            let exprs: Vec<_> = call.args.iter().chain(&call.filter).cloned().collect();
            let cols = known
                .iter()
                .find(|(seen, _)| *seen == exprs)
                .map(|(_, cols)| cols.clone())
                .unwrap_or_else(|| {
                    let values: Items = exprs
                        .iter()
                        .map(|expr| (Col::new(expr.ty.clone()), expr.clone()))
                        .collect();
                    let rows = input.project(keys.iter().map(Col::kept).chain(values.clone()));
                    branches.push(self.groups(
                        &rows,
                        rows.cols(),
                        &[],
                        Strategy::DistinctIncremental,
                    ));
                    known.push((exprs, crate::plan::defined(&values)));
                    crate::plan::defined(&values)
                });
            restated.push((
                col.clone(),
                Call::new(&call.name, [cols[0].expr()]).only(cols.get(1).map(Col::expr)),
            ));
        }
        self.groups(
            &Plan::padded_union(&branches),
            keys,
            &restated,
            Strategy::Incremental,
        )
    }

    /// Where only the keys of the right side matter, their counts are stored. A semi join with a
    /// side that matches once is an inner join.
    fn matched(&mut self, kind: &MatchKind, left: &Plan, right: &Plan, on: &[Expr]) -> Plan {
        let as_it_is = left.matched(kind.clone(), right, on.to_vec());
        if *kind == MatchKind::Left {
            let pairs = key_pairs(on, right.cols(), left.cols());
            let is_searched = right.is_scan()
                && right.is_large()
                && pairs.len() == on.len()
                && right.fanout(&pairs) > 2.0
                && !at_hand(right, &pairs);
            if !is_searched || !left.is_scan() || pairs.is_empty() {
                return as_it_is;
            }
            // Apart from its pairs, a left join needs to know only which keys have matches.
            return Plan::padded_union(&[
                left.join(right, on.to_vec()),
                self.matched(&MatchKind::Anti, left, right, on),
            ]);
        }
        self.strategy = self.strategy.max(Strategy::SemiAntiRecompute);
        let is_key = |predicate: &Expr| predicate.key_pair(right.cols(), left.cols()).is_some();
        let mut rest: Vec<_> = on
            .iter()
            .filter(|predicate| !is_key(predicate))
            .cloned()
            .collect();
        let pairs = key_pairs(on, right.cols(), left.cols());
        if (at_hand(right, &pairs) && !right.matches_once(on, left.cols()))
            || rest
                .iter()
                .any(|predicate| predicate.reads_any(right.cols()))
        {
            return as_it_is;
        }
        let (mut keys, mut renamed) = (Hoisted::default(), vec![]);
        for pair in pairs {
            let key = Col::new(pair.own.ty.clone());
            renamed.push((key.clone(), keys.col(pair.own.clone()).expr()));
            rest.insert(
                0,
                KeyPair {
                    own: key.expr(),
                    ..pair
                }
                .predicate(),
            );
        }
        let mut right = right.extend(keys.0).project(renamed);
        if right.cols().is_empty() && !right.is_unique_on(&[]) {
            let count = Col::new(Type::BIGINT);
            right = self
                .groups(
                    &right,
                    &[],
                    &[(count.clone(), Call::count_rows())],
                    Strategy::Incremental,
                )
                .filter([count.expr().compare_zero(">")])
                .select([]);
        } else if !right.is_unique_on(right.cols()) {
            right = self.groups(&right, right.cols(), &[], Strategy::Incremental);
        }
        match kind {
            MatchKind::Semi if !rest.iter().any(Expr::is_fallible) => {
                self.with_shortcuts(joined(&[left.clone(), right], &rest))
            }
            _ => left.matched(kind.clone(), &right, rest),
        }
    }
}

/// Whether the few rows of a key lie together in a table, so that counting them again is cheaper
/// than keeping their count.
fn at_hand(table: &Plan, keys: &[KeyPair]) -> bool {
    let together = keys.iter().any(|key| table.is_clustered_on(&key.own));
    table.is_scan()
        && table.is_large()
        && together
        && table.fanout(keys) < 100.0
        && !is_selective(table)
}

/// One inner join, with the inputs that are inner joins merged into it.
pub(super) fn joined(inputs: &[Plan], on: &[Expr]) -> Plan {
    let (mut flat, mut all) = (vec![], vec![]);
    for input in inputs {
        match input.node() {
            Node::Join { inputs, on } => {
                flat.extend(inputs.clone());
                all.extend(on.clone());
            }
            _ => flat.push(input.clone()),
        }
    }
    all.extend(sharpen(on, &inputs.iter().collect::<Vec<_>>()));
    Node::Join {
        inputs: flat,
        on: all,
    }
    .into()
}
