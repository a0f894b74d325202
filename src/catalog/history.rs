//! The last refreshes of each view, with what they were expected to cost and what they took.
//!
//! A view has a fixed set of rows for each side, and a refresh overwrites the oldest of its own.
//! The table thus never grows, and a run of one side does not push out the samples of the other.
//! An entry is one JSON text, since updating a dozen columns would take a fifth of a small refresh.

use serde::{Deserialize, Serialize};

use super::{ViewId, table};
use crate::cost_model::{Cost, Sample, Side};
use crate::db::{Db, Param};
use crate::quote::TableName;

/// The samples that are kept of each side.
const KEPT: usize = 32;

fn name(catalog: &str) -> TableName {
    table(catalog, "openivm_history")
}

pub(super) fn create(db: &Db, catalog: &str) {
    db.queue(format!(
        "CREATE TABLE {} (view_id BIGINT, slot BIGINT, entry VARCHAR USING COMPRESSION uncompressed)",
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
        "INSERT INTO {} (view_id, slot) SELECT {view}, range FROM range({})",
        name(catalog),
        2 * KEPT
    ));
}

/// A refresh that has run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    /// When it ended, in microseconds since 1970.
    pub at: i64,
    /// The name of what ran.
    pub method: String,
    /// What it was expected to cost and what it took.
    pub sample: Sample,
    /// What the side that did not run was expected to cost.
    pub other: Cost,
    /// The time that was expected.
    pub predicted_ms: f64,
    /// How long the forecast took.
    pub deciding_ms: f64,
    /// The pending rows that it consumed.
    pub delta_rows: u64,
}

/// The entries of one view.
#[derive(Clone, Debug)]
pub struct History {
    view: ViewId,
    /// The incremental side has the first half.
    slots: Vec<Option<Entry>>,
}

impl History {
    /// Reads them. One that is damaged counts as missing.
    pub async fn read(db: &Db, catalog: &str, view: ViewId) -> Self {
        let sql = format!(
            "SELECT slot, entry FROM {} WHERE view_id = {view} AND entry IS NOT NULL",
            name(catalog)
        );
        let mut slots = vec![None; 2 * KEPT];
        for row in db.query(&sql).await {
            slots[row.int(0) as usize % (2 * KEPT)] = serde_json::from_str(row.text(1)).ok();
        }
        Self { view, slots }
    }

    /// The entries, in no order.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.slots.iter().flatten()
    }

    /// The number of the next sample.
    pub fn next_number(&self) -> i64 {
        self.entries()
            .map(|entry| entry.sample.number)
            .max()
            .unwrap_or(0)
            + 1
    }

    /// Adds a refresh, and gives the statement that stores it. `param` gives the expression for a value.
    pub fn add(
        &mut self,
        catalog: &str,
        entry: Entry,
        mut param: impl FnMut(Param) -> String,
    ) -> String {
        let slots = match entry.sample.side {
            Side::Incremental => 0..KEPT,
            Side::Recompute => KEPT..2 * KEPT,
        };
        let number_in = |slot: &usize| self.slots[*slot].as_ref().map(|entry| entry.sample.number);
        let slot = slots.min_by_key(number_in).unwrap_or(0);
        let text = serde_json::to_string(&entry).expect("an entry is plain data");
        self.slots[slot] = Some(entry);
        // DuckDB replans a statement that has a parameter in the filter of a scan.
        format!(
            "UPDATE {} SET entry = CASE WHEN slot = {} THEN {} ELSE entry END WHERE view_id = {}",
            name(catalog),
            param(Param::Int(slot as i64)),
            param(Param::Text(text)),
            self.view,
        )
    }
}
