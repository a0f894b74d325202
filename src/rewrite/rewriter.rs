//! The delta of a plan that holds no state, and the linear rules: `Δf(A) = f(ΔA)`.

use super::delta::{Delta, Form};
use super::foreign_keys::Link;
use super::ranges::shielded;
use super::revision::Revision;
use super::script::Script;
use crate::plan::{Col, ColSet, Expr, Node, Origin, Plan};
use std::collections::HashMap;
use std::sync::Arc;

/// The name of each column of a table, as a scan asks for it.
pub(super) type Fields = Vec<(Col, Arc<str>)>;

/// The columns of `scan`, each set to the column of that name in `table`.
fn by_name(scan: &Fields, table: &Fields) -> Vec<(Col, Expr)> {
    let find = |(col, name): &(Col, Arc<str>)| {
        table
            .iter()
            .find(|(_, field)| field == name)
            .map(|(found, _)| (col.clone(), found.expr()))
    };
    scan.iter().filter_map(find).collect()
}

/// What has happened to a table.
#[derive(Clone)]
pub(super) enum TableChange {
    Rows(Delta),
    Revision(Box<Revision>),
}

/// Builds one statement. Scans give the new contents of tables.
#[derive(Default)]
pub(super) struct Rewriter {
    pub script: Script,
    /// The change of each table that has one.
    pub changes: HashMap<Origin, (TableChange, Fields)>,
    /// The new contents of each table that does not hold them itself.
    pub overlays: HashMap<Origin, (Plan, Fields)>,
    /// Whether rows have left any source.
    pub has_departures: bool,
    /// The watch of each foreign key that a join follows.
    pub watches: Vec<(Link, Plan)>,
    /// Deltas by the address of their plan, which the entry keeps alive.
    known: HashMap<usize, (Plan, Option<Delta>)>,
}

impl Rewriter {
    /// The new contents of `plan`.
    pub fn current(&self, plan: &Plan) -> Plan {
        match plan.node() {
            _ if self.overlays.is_empty() => plan.clone(),
            Node::Scan { origin, fields, .. } => self
                .overlays
                .get(origin)
                .map_or(plan.clone(), |(rows, table)| {
                    rows.project(by_name(fields, table))
                }),
            _ => plan.map_inputs(|input| self.current(input)),
        }
    }

    pub fn share(&mut self, delta: &Delta) -> Delta {
        Delta {
            rows: self.script.share(&delta.rows),
            ..delta.clone()
        }
    }

    /// Whether a table that `plan` reads has changed.
    pub fn has_changed(&self, plan: &Plan) -> bool {
        match plan.node() {
            Node::Scan { origin, .. } => self.changes.contains_key(origin),
            _ => plan
                .inputs()
                .into_iter()
                .any(|input| self.has_changed(input)),
        }
    }

    /// The change of `plan`, in just its columns. `None` if nothing below it changed.
    pub fn delta(&mut self, plan: &Plan) -> Option<Delta> {
        if let Some((_, delta)) = self.known.get(&plan.address()) {
            return delta.clone();
        }
        let delta = self
            .derive(plan)
            .map(|delta| self.share(&delta.select(plan.cols())));
        self.known
            .insert(plan.address(), (plan.clone(), delta.clone()));
        delta
    }

    /// The change of `input`, in the columns that `items` read.
    pub fn delta_for(&mut self, input: &Plan, items: &[(Col, Expr)]) -> Option<Delta> {
        let mut read = ColSet::new();
        items
            .iter()
            .for_each(|(_, expr)| expr.add_cols_to(&mut read));
        Some(self.delta(input)?.select(&Vec::from_iter(read)))
    }

    fn derive(&mut self, plan: &Plan) -> Option<Delta> {
        match plan.node() {
            Node::Scan { origin, fields, .. } => {
                let (change, table) = self.changes.get(origin)?;
                let items = by_name(fields, table);
                let read: ColSet = items
                    .iter()
                    .filter_map(|(_, expr)| expr.as_col().cloned())
                    .collect();
                let read = Vec::from_iter(read);
                let change = match change {
                    TableChange::Revision(revision) => revision.delta(&read),
                    // Most rows that a state table rewrites keep the values that are read of them.
                    TableChange::Rows(delta) if matches!(origin, Origin::State(_)) => {
                        delta.select(&read).net()
                    }
                    TableChange::Rows(delta) => delta.select(&read),
                };
                // The same table may stand on both sides of a join.
                let weight = (change.weight.fresh(), change.weight.expr());
                let rows = change
                    .rows
                    .project(items.into_iter().chain([weight.clone()]));
                Some(Delta {
                    rows: shielded(&rows, plan),
                    weight: weight.0,
                    ..change
                })
            }
            Node::Filter { input, predicates } => {
                let delta = self.delta(input)?.safe_for(predicates);
                // Reading the weight keeps DuckDB from moving a predicate below the netting.
                let pinned = |predicate: &Expr| match predicate.is_fallible()
                    && delta.form != Form::Inserts
                {
                    true => delta
                        .weight
                        .expr()
                        .compare_zero("<>")
                        .guard(predicate.clone()),
                    false => predicate.clone(),
                };
                Some(Delta {
                    rows: delta.rows.filter(predicates.iter().map(pinned)),
                    ..delta
                })
            }
            Node::Project { input, items } => {
                let delta = self
                    .delta_for(input, items)?
                    .safe_for(items.iter().map(|(_, expr)| expr));
                Some(
                    delta.with_rows(
                        delta
                            .rows
                            .project(items.iter().cloned().chain([delta.weight.kept()])),
                    ),
                )
            }
            Node::Unnest { input, lists } => {
                let delta = self
                    .delta(input)?
                    .safe_for(lists.iter().map(|(_, list)| list));
                Some(delta.with_rows(delta.rows.unnest(lists.clone())))
            }
            Node::Union { cols, inputs } => Delta::sum(
                inputs
                    .iter()
                    .filter_map(|input| Some(self.delta(input)?.select(cols))),
            ),
            Node::Join { inputs, on } => self.join_delta(inputs, on),
            Node::Match {
                kind,
                left,
                right,
                on,
            } => self.match_delta(kind, left, right, on),
            // Staging has put scans of state tables in place of all but the first.
            Node::Values { .. }
            | Node::Ref { .. }
            | Node::Dependent { .. }
            | Node::Aggregate { .. }
            | Node::Window { .. } => None,
        }
    }
}
