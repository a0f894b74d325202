//! A stage: an operator whose output is stored in a table, over an input that holds no state.

use super::groups::Groups;
use super::lookup::same_values;
use super::rewriter::{Fields, Rewriter, TableChange};
use super::script::Write;
use super::window::Partitions;
use crate::plan::print::column_name;
use crate::plan::{Col, Facts, Items, MatchKind, Node, Origin, Output, Plan, SortKey, Type};
use std::collections::HashMap;
use std::sync::Arc;

/// A table with more values has its rows deleted and inserted. DuckDB reserves tens of kilobytes for
/// each column of each 2,048 rows that an `UPDATE` touches, and soon checkpoints at every commit.
const MOST_UPDATED_VALUES: u64 = 24 * 2048;

/// A table with more keys spans several row groups, which a search can skip if it is sorted.
const SORTED_VALUES: u64 = 250_000;

/// So many texts are read quickly from a dictionary.
const MOST_DICTIONARY_VALUES: u64 = 10_000;

#[derive(Clone)]
pub(crate) enum Rule {
    /// The input's rows as they are.
    Bag,
    Groups(Box<Groups>),
    Partitions(Partitions),
    /// The watch of a foreign key over its parent, with its first contents.
    Watch(Plan),
}

#[derive(Clone)]
pub(crate) struct Stage {
    /// Which state table holds it.
    pub number: usize,
    pub input: Plan,
    pub rule: Rule,
    /// Further stored columns, over the rule's. The last stage has the view's expressions here.
    pub extras: Items,
    /// The columns of the table. The keys of groups come first.
    pub stored: Vec<Col>,
    pub rowid: Col,
    facts: Arc<Facts>,
}

/// What a refresh does to a state table.
pub(super) struct Update {
    /// The rowids of the rows that go.
    pub removed: Option<Plan>,
    pub added: Plan,
    /// Writes, with their rows, that do the same and leave rows where they are.
    pub in_place: Option<Vec<(Plan, Write)>>,
    pub change: TableChange,
}

/// What to do with an [`Update`].
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Effect {
    Write,
    /// Write, to a table whose triggers would have to check an `UPDATE`.
    WriteTracked,
    /// Leave the table alone, and have later scans see it as if it were written.
    Overlay,
}

impl Stage {
    pub fn new(number: usize, input: Plan, rule: Rule) -> Self {
        let mut stage = Self {
            number,
            input,
            rule,
            extras: vec![],
            stored: vec![],
            rowid: Col::new(Type::BIGINT),
            facts: Arc::default(),
        };
        let rows = stage.compute(&stage.input);
        stage.stored = rows.cols().to_vec();
        if let Rule::Groups(groups) = &stage.rule {
            stage.stored.sort_by_key(|col| !groups.keys.contains(col));
        }
        let names = |cols: &mut dyn Iterator<Item = &Col>| -> Vec<String> {
            cols.filter_map(|col| stage.field(col))
                .map(|name| name.to_string())
                .collect()
        };
        let key = match &stage.rule {
            Rule::Groups(groups) => Some(&groups.keys),
            Rule::Partitions(window) => rows.is_unique_on(&window.keys).then_some(&window.keys),
            Rule::Bag | Rule::Watch(_) => None,
        };
        stage.facts = Arc::new(Facts {
            rows: (rows.largest_table() as f64
                / key.map_or(1.0, |key| rows.fanout(&same_values(key))))
            .ceil() as u64,
            not_null: names(
                &mut rows
                    .cols()
                    .iter()
                    .filter(|col| rows.never_null(&col.expr())),
            ),
            keys: key.map(|key| names(&mut key.iter())).into_iter().collect(),
            clustered: names(&mut stage.sort_key().into_iter()),
            ranges: stage
                .sort_key()
                .and_then(|key| Some((stage.field(key)?.to_string(), rows.range(&key.expr())?)))
                .into_iter()
                .collect(),
            share: stage
                .input
                .passing()
                .filter(|_| matches!(&stage.rule, Rule::Groups(groups) if groups.calls.is_empty())),
            distinct: rows
                .cols()
                .iter()
                .filter_map(|col| {
                    Some((
                        stage.field(col)?.to_string(),
                        rows.distinct_values(&col.expr())?,
                    ))
                })
                .collect(),
            ..Facts::default()
        });
        stage
    }

    /// Takes the table to have only `share` of the rows that its input could give.
    pub fn scale(&mut self, share: f64) {
        let facts = Arc::make_mut(&mut self.facts);
        facts.rows = (facts.rows as f64 * share).ceil() as u64;
        facts.share = Some(share);
    }

    /// `stages` with the `rows` that their tables really have in place of the estimates.
    pub fn sized(stages: &[Self], rows: impl Iterator<Item = u64>) -> Vec<Self> {
        fn resize(plan: &Plan, earlier: &[Stage], done: &mut HashMap<usize, Plan>) -> Plan {
            if let Some(known) = done.get(&plan.address()) {
                return known.clone();
            }
            let resized = match plan.node() {
                Node::Scan {
                    origin: Origin::State(number),
                    fields,
                    ..
                } => earlier[*number].scan_fields(fields.clone()),
                _ => plan.map_inputs(|input| resize(input, earlier, done)),
            };
            done.insert(plan.address(), resized.clone());
            resized
        }
        let (mut sized, mut done) = (vec![], HashMap::new());
        for (stage, rows) in stages.iter().zip(rows) {
            let mut stage = Self {
                input: resize(&stage.input, &sized, &mut done),
                ..stage.clone()
            };
            Arc::make_mut(&mut stage.facts).rows = rows;
            sized.push(stage);
        }
        sized
    }

    /// About how many rows the table has.
    pub fn rows(&self) -> u64 {
        self.facts.rows
    }

    pub fn add_extra(&mut self, col: Col, expr: crate::plan::Expr) {
        self.stored.push(col.clone());
        self.extras.push((col, expr));
    }

    fn compute(&self, input: &Plan) -> Plan {
        match &self.rule {
            Rule::Bag => input.clone(),
            Rule::Watch(rows) => rows.clone(),
            Rule::Groups(groups) => groups.compute(input),
            Rule::Partitions(window) => window.compute(input),
        }
    }

    /// The stored rows, from the output of the rule.
    pub fn finish(&self, rows: &Plan) -> Plan {
        rows.extend(self.extras.clone()).select(&self.stored)
    }

    /// All the stored rows, from scratch.
    pub fn load(&self) -> Plan {
        self.finish(&self.compute(&self.input))
    }

    /// The key by which the table is stored. Where changes keep to a range of it, so do their groups.
    fn sort_key(&self) -> Option<&Col> {
        let Rule::Groups(groups) = &self.rule else {
            return None;
        };
        let values = |key: &&Col| {
            self.input
                .distinct_values(&key.expr())
                .filter(|_| key.ty.integer().is_some())
        };
        let sharpest = groups
            .keys
            .iter()
            .max_by_key(values)
            .filter(|key| values(key) > Some(SORTED_VALUES));
        groups
            .keys
            .iter()
            .find(|key| self.input.is_large() && self.input.follows_storage(key))
            .or(sharpest)
    }

    /// As [`Self::load`], in the order in which to store them.
    pub fn sorted_load(&self) -> Output {
        let order = self.sort_key().map(|key| SortKey {
            expr: key.expr(),
            descending: false,
            nulls_first: false,
        });
        Output {
            order: order.into_iter().collect(),
            ..Output::new(self.load(), self.stored.clone())
        }
    }

    /// The columns to store uncompressed: keys of many different texts, which each refresh must read
    /// all of to find a few. DuckDB takes several times as long over compressed ones.
    pub fn searched_texts(&self) -> Vec<String> {
        let is_plain = |col: &Col| !col.ty.is_nested() && col.ty.collation().is_none();
        let keys = match &self.rule {
            Rule::Groups(groups)
                if self.facts.rows >= Facts::LARGE && self.stored.iter().all(is_plain) =>
            {
                &groups.keys[..]
            }
            _ => &[],
        };
        let is_varied = |key: &&Col| {
            key.ty == Type::VARCHAR
                && self.input.distinct_values(&key.expr()) > Some(MOST_DICTIONARY_VALUES)
        };
        keys.iter()
            .filter(is_varied)
            .filter_map(|key| Some(self.field(key)?.to_string()))
            .collect()
    }

    fn field(&self, col: &Col) -> Option<Arc<str>> {
        Some(column_name(self.stored.iter().position(|stored| stored == col)?).into())
    }

    pub fn fields(&self) -> Fields {
        let stored = self
            .stored
            .iter()
            .enumerate()
            .map(|(position, col)| (col.clone(), column_name(position).into()));
        stored
            .chain([(self.rowid.clone(), "rowid".into())])
            .collect()
    }

    fn scan_fields(&self, fields: Fields) -> Plan {
        Node::Scan {
            origin: Origin::State(self.number),
            fields,
            facts: self.facts.clone(),
        }
        .into()
    }

    /// The table, with its rowids.
    pub fn scan(&self) -> Plan {
        self.scan_fields(self.fields())
    }

    pub fn scan_whole(&self) -> Plan {
        self.scan_as(self.stored.iter().map(|col| (col.clone(), col.clone())))
    }

    /// The table, as `shown`: pairs of a column to give and the stored column with its value.
    pub fn scan_as(&self, shown: impl IntoIterator<Item = (Col, Col)>) -> Plan {
        let fields = shown
            .into_iter()
            .filter_map(|(col, stored)| Some((col, self.field(&stored)?)))
            .collect();
        self.scan_fields(fields)
    }
}

impl Rewriter {
    fn update(&mut self, stage: &Stage, table: &Plan, effect: Effect) -> Option<Update> {
        if let Rule::Groups(groups) = &stage.rule {
            return self.update_groups(stage, groups, effect == Effect::Overlay);
        }
        let delta = self.delta(&stage.input)?;
        match &stage.rule {
            Rule::Watch(_) => (!delta.grows).then(|| self.update_watch(stage, &delta)),
            Rule::Partitions(window) => Some(self.update_partitions(stage, window, &delta)),
            _ => Some(self.update_bag(stage, table, &delta)),
        }
    }

    /// Brings the stage up to date, if its input changed, and records its own change.
    pub(super) fn advance(&mut self, stage: &Stage, effect: Effect) {
        let table = self.current(&stage.scan());
        let Some(Update {
            removed,
            added,
            in_place,
            change,
        }) = self.update(stage, &table, effect)
        else {
            return;
        };
        let origin = Origin::State(stage.number);
        let change = match change {
            TableChange::Rows(delta) => TableChange::Rows(self.share(&delta)),
            revision => revision,
        };
        self.changes
            .insert(origin.clone(), (change, stage.fields()));
        match (effect, in_place) {
            (Effect::Overlay, _) => {
                let gone = stage.rowid.fresh();
                let stays = |removed: Plan| {
                    let removed = self
                        .script
                        .share(&removed.project([(gone.clone(), stage.rowid.expr())]));
                    table.matched(
                        MatchKind::Anti,
                        &removed,
                        vec![stage.rowid.expr().compare("=", gone.expr())],
                    )
                };
                let kept = removed.map_or(table.clone(), stays);
                let rows = Plan::union([self.script.share(&added), kept]);
                self.overlays.insert(origin, (rows, stage.fields()));
            }
            (Effect::Write, Some(writes))
                if stage.rows().max(2048) * stage.stored.len() as u64 <= MOST_UPDATED_VALUES =>
            {
                writes
                    .into_iter()
                    .for_each(|(rows, write)| self.script.write(stage.number, &rows, write))
            }
            _ => {
                if let Some(removed) = removed {
                    self.script.write(
                        stage.number,
                        &removed,
                        Write::Delete {
                            rowid: stage.rowid.clone(),
                        },
                    );
                }
                self.script.write(
                    stage.number,
                    &added,
                    Write::Insert {
                        stored: stage.stored.clone(),
                    },
                );
            }
        }
    }
}
