//! Rough sizes, from what is known of the tables. They steer plans and never decide results.

use super::print::Printer;
use super::{Col, ColSet, Expr, Facts, KeyPair, Node, Origin, Plan};

impl Facts {
    /// A table of at least this many rows takes long enough to scan that it pays to plan around it.
    pub(crate) const LARGE: u64 = 50_000;
}

/// The share of rows that a filter that was not sampled is taken to pass.
const PASSING: f64 = 0.2;

impl Plan {
    /// The table that `col` is copied from, and its name there. Of a union, the first such table.
    pub(crate) fn trace(&self, col: &Col) -> Option<(&Origin, &Facts, &str)> {
        match self.node() {
            Node::Scan {
                origin,
                fields,
                facts,
            } => fields
                .iter()
                .find(|(field, _)| field == col)
                .map(|(_, name)| (origin, &**facts, &**name)),
            Node::Project { input, items } => {
                let (_, expr) = items.iter().find(|(item, _)| item == col)?;
                input.trace(expr.as_col()?)
            }
            _ => self
                .inputs()
                .into_iter()
                .find(|input| input.cols().contains(col))?
                .trace(col),
        }
    }

    /// The rows of the largest table read.
    pub(crate) fn largest_table(&self) -> u64 {
        match self.node() {
            Node::Scan { facts, .. } => facts.rows,
            _ => self
                .inputs()
                .into_iter()
                .map(Self::largest_table)
                .max()
                .unwrap_or(1),
        }
    }

    pub(crate) fn is_large(&self) -> bool {
        self.largest_table() >= Facts::LARGE
    }

    /// How many values `expr` takes, if it is a column with statistics.
    pub(crate) fn distinct_values(&self, expr: &Expr) -> Option<u64> {
        let col = expr.as_col().or_else(|| {
            expr.args
                .first()
                .filter(|_| expr.op == super::Op::Cast)?
                .as_col()
        })?;
        let (_, facts, name) = self.trace(col)?;
        facts.distinct.get(name).copied()
    }

    /// Whether rows with close values of `expr` are stored close together.
    pub(crate) fn is_clustered_on(&self, expr: &Expr) -> bool {
        let traced = expr.as_col().and_then(|col| self.trace(col));
        traced.is_some_and(|(_, facts, name)| {
            facts.clustered.iter().any(|clustered| clustered == name)
        })
    }

    /// The least and the greatest value that a clustered integer had.
    pub(crate) fn range(&self, expr: &Expr) -> Option<(i64, i64)> {
        let (_, facts, name) = self.trace(expr.as_col()?)?;
        facts.ranges.get(name).copied()
    }

    /// Whether `col` is computed from nothing but a clustered column, as a day is from a time.
    pub(crate) fn follows_storage(&self, col: &Col) -> bool {
        match self.node() {
            Node::Scan { .. } => self.is_clustered_on(&col.expr()),
            Node::Project { input, items } => {
                let mut read = ColSet::new();
                col.expr().substitute(items).add_cols_to(&mut read);
                read.len() == 1 && read.iter().all(|col| input.follows_storage(col))
            }
            _ => self
                .inputs()
                .into_iter()
                .any(|input| input.cols().contains(col) && input.follows_storage(col)),
        }
    }

    /// For a filter right on a scan that cannot fail, what it is known by in [`Facts::passing`].
    pub(crate) fn filter_key(&self) -> Option<String> {
        let Node::Filter { input, predicates } = self.node() else {
            return None;
        };
        let is_plain =
            matches!(input.node(), Node::Scan { .. }) && !predicates.iter().any(Expr::is_fallible);
        is_plain.then(|| Printer::new(&|_| String::new()).query(self, &[]))
    }

    /// The share of its table that a filter on a scan was seen to pass.
    pub(crate) fn passing(&self) -> Option<f64> {
        let input = *self.inputs().first()?;
        match (self.node(), input.node()) {
            (Node::Project { .. }, _) => input.passing(),
            (_, Node::Scan { facts, .. }) if !facts.passing.is_empty() => {
                facts.passing.get(&self.filter_key()?).copied()
            }
            _ => None,
        }
    }

    /// How many rows, before any filter, agree with one value of the keys.
    pub(crate) fn fanout(&self, keys: &[KeyPair]) -> f64 {
        let rows = self.largest_table().max(1) as f64;
        let values: f64 = keys
            .iter()
            .map(|key| {
                self.distinct_values(&key.own)
                    .map_or(rows, |values| values.max(1) as f64)
            })
            .product();
        (rows / values).max(1.0)
    }

    /// The share of its rows that the filters are taken to pass.
    pub(crate) fn selectivity(&self) -> f64 {
        self.passing()
            .unwrap_or(if self.is_filtered() { PASSING } else { 1.0 })
    }

    /// As [`Self::fanout`], after the filters.
    pub(crate) fn filtered_fanout(&self, keys: &[KeyPair]) -> f64 {
        self.fanout(keys) * self.selectivity() * self.stored_share()
    }

    /// The share that filters had left before its rows were stored.
    pub(crate) fn stored_share(&self) -> f64 {
        match self.node() {
            Node::Scan { facts, .. } => facts.share.unwrap_or(1.0),
            Node::Project { .. } | Node::Filter { .. } | Node::Join { .. } => self
                .inputs()
                .into_iter()
                .map(Self::stored_share)
                .fold(1.0, f64::min),
            _ => 1.0,
        }
    }

    /// The key that by itself leaves the fewest rows to read.
    pub(crate) fn sharpest<'a>(&self, keys: &'a [KeyPair]) -> Option<&'a KeyPair> {
        keys.iter().max_by_key(|key| {
            let values = self.distinct_values(&key.own).unwrap_or(0);
            // DuckDB filters a scan by numbers and dates exactly, and by text only roughly.
            let is_text = key.own.ty.name() == "VARCHAR";
            if is_text { values / 16 } else { values }
        })
    }
}
