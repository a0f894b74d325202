//! The last refreshes of each view, with what they were expected to cost and what they took.
//!
//! A view has a fixed set of slots for each side, and a refresh overwrites the oldest of its own.
//! The table thus never grows, and a run of one side does not push out the samples of the other.
//! A slot has a row for each number, since updating a dozen columns would take a fifth of a small refresh.

use super::{ViewId, table};
use crate::cost_model::{Cost, Sample, Side};
use crate::db::{Db, Param};
use crate::quote::{TableName, list};
use crate::rewrite::Strategy;

/// The samples that are kept of each side.
const KEPT: usize = 32;
/// The numbers of an entry.
const FIELDS: usize = 14;

fn name(catalog: &str) -> TableName {
    table(catalog, "openivm_history")
}

pub(super) fn create(db: &Db, catalog: &str) {
    db.queue(format!(
        "CREATE TABLE {} (view_id BIGINT, slot INTEGER, field INTEGER, value DOUBLE)",
        name(catalog)
    ));
}

pub(super) fn forget(db: &Db, catalog: &str, view: ViewId) {
    db.queue(format!(
        "DELETE FROM {} WHERE view_id = {view}",
        name(catalog)
    ));
}

/// Gives the view an empty history.
pub fn reset(db: &Db, catalog: &str, view: ViewId) {
    forget(db, catalog, view);
    db.queue(format!(
        "INSERT INTO {} SELECT {view}, range // {FIELDS}, range % {FIELDS}, NULL FROM range({})",
        name(catalog),
        2 * KEPT * FIELDS
    ));
}

/// A refresh that has run.
#[derive(Clone, Debug)]
pub struct Entry {
    /// It grows by one with each refresh of the view.
    pub number: i64,
    /// When it ended, in microseconds since 1970.
    pub at: i64,
    /// What ran.
    pub method: Strategy,
    /// See [`Sample::planned`].
    pub planned: bool,
    /// The pending rows that it consumed.
    pub delta_rows: u64,
    /// What applying them was expected to cost.
    pub incremental: Cost,
    /// The same for rerunning the query.
    pub recompute: Cost,
    /// The time that it was expected to take.
    pub predicted_ms: f64,
    /// The time that it took.
    pub ms: f64,
    /// How long the forecast took.
    pub deciding_ms: f64,
}

impl Entry {
    fn fields(&self) -> [f64; FIELDS] {
        let (incremental, recompute) = (self.incremental, self.recompute);
        [
            self.number as f64,
            self.at as f64,
            (self.method as u8).into(),
            self.planned.into(),
            self.delta_rows as f64,
            incremental.compute,
            incremental.write,
            incremental.steps,
            recompute.compute,
            recompute.write,
            recompute.steps,
            self.predicted_ms,
            self.ms,
            self.deciding_ms,
        ]
    }

    fn from_fields(fields: [f64; FIELDS]) -> Option<Self> {
        let mut fields = fields.into_iter();
        let mut next = || fields.next();
        Some(Self {
            number: next().filter(|number| *number > 0.0)? as i64,
            at: next()? as i64,
            method: Strategy::from_repr(next()? as usize)?,
            planned: next()? != 0.0,
            delta_rows: next()? as u64,
            incremental: Cost {
                compute: next()?,
                write: next()?,
                steps: next()?,
            },
            recompute: Cost {
                compute: next()?,
                write: next()?,
                steps: next()?,
            },
            predicted_ms: next()?,
            ms: next()?,
            deciding_ms: next()?,
        })
    }

    /// What the cost model learns from it.
    pub fn sample(&self) -> Sample {
        let side = Side::of(self.method);
        let cost = match side {
            Side::Incremental => self.incremental,
            Side::Recompute => self.recompute,
        };
        Sample {
            number: self.number,
            side,
            cost,
            planned: self.planned,
            ms: self.ms,
        }
    }
}

/// The entries of one view.
#[derive(Clone, Debug)]
pub struct History {
    view: ViewId,
    /// The incremental side has the first half.
    slots: [Option<Entry>; 2 * KEPT],
}

impl History {
    /// Reads them.
    pub async fn read(db: &Db, catalog: &str, view: ViewId) -> Self {
        let sql = format!(
            "SELECT slot, field, value FROM {} WHERE view_id = {view} AND value IS NOT NULL",
            name(catalog)
        );
        let mut slots = [[0.0; FIELDS]; 2 * KEPT];
        for row in db.query(&sql).await {
            slots[row.int(0) as usize % (2 * KEPT)][row.int(1) as usize % FIELDS] = row.float(2);
        }
        Self {
            view,
            slots: slots.map(Entry::from_fields),
        }
    }

    /// The entries, in no order.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.slots.iter().flatten()
    }

    /// The number of the next entry.
    pub fn next_number(&self) -> i64 {
        self.entries().map(|entry| entry.number).max().unwrap_or(0) + 1
    }

    /// Adds a refresh, and gives the statement that stores it. `param` gives the expression for a value.
    pub fn add(
        &mut self,
        catalog: &str,
        entry: Entry,
        mut param: impl FnMut(Param) -> String,
    ) -> String {
        let slots = match Side::of(entry.method) {
            Side::Incremental => 0..KEPT,
            Side::Recompute => KEPT..2 * KEPT,
        };
        let number_in = |slot: &usize| self.slots[*slot].as_ref().map(|entry| entry.number);
        let slot = slots.min_by_key(number_in).unwrap_or(0);
        let values = format!("[{}]", list(entry.fields()));
        self.slots[slot] = Some(entry);
        // DuckDB replans a statement that has a parameter in the filter of a scan.
        format!(
            "UPDATE {} SET value = CASE WHEN slot = {} THEN ({}::DOUBLE[])[field + 1] ELSE value END WHERE view_id = {}",
            name(catalog),
            param(Param::Int(slot as i64)),
            param(Param::Text(values)),
            self.view,
        )
    }
}
