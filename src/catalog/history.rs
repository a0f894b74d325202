//! The last refreshes of each view, with what they were expected to cost and what they took.
//!
//! A view has a fixed set of rows for each side, and a refresh overwrites the oldest of its own.
//! The table thus never grows, and a run of one side does not push out the samples of the other.

use std::time::Duration;

use super::{ViewId, table};
use crate::cost_model::{Cost, Forecast, Sample, Side};
use crate::db::{Db, Param};
use crate::quote::{TableName, list};
use crate::rewrite::Strategy;

/// The samples that are kept of each side.
const KEPT: usize = 32;

/// The columns that `PRAGMA refresh_history` shows, after the name and the time.
const SHOWN: [(&str, &str); 9] = [
    ("method", "VARCHAR"),
    ("incremental_compute_est", "DOUBLE"),
    ("incremental_upsert_est", "DOUBLE"),
    ("recompute_compute_est", "DOUBLE"),
    ("recompute_replace_est", "DOUBLE"),
    ("actual_duration_ms", "DOUBLE"),
    ("predicted_ms", "DOUBLE"),
    ("delta_rows", "BIGINT"),
    ("deciding_ms", "DOUBLE"),
];
const HIDDEN: [(&str, &str); 3] = [
    ("number", "BIGINT"),
    ("steps", "DOUBLE"),
    ("planned", "BIGINT"),
];

fn name(catalog: &str) -> TableName {
    table(catalog, "openivm_history")
}

pub(super) fn create(db: &Db, catalog: &str) {
    let columns = SHOWN
        .iter()
        .chain(&HIDDEN)
        .map(|(name, ty)| format!("{name} {ty}"));
    db.queue(format!(
        "CREATE TABLE {} (view_id BIGINT, slot BIGINT, refresh_timestamp TIMESTAMPTZ, {})",
        name(catalog),
        list(columns)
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

/// The query of `PRAGMA refresh_history`. `view_name` is an expression.
pub fn show(catalog: &str, view: ViewId, view_name: &str) -> String {
    format!(
        "SELECT {view_name} AS view_name, refresh_timestamp, {} FROM {} \
         WHERE view_id = {view} AND number IS NOT NULL ORDER BY number DESC",
        list(SHOWN.map(|(name, _)| name)),
        name(catalog)
    )
}

/// A refresh that has run.
pub struct Entry {
    /// What ran.
    pub method: Strategy,
    /// What was expected.
    pub forecast: Forecast,
    /// See [`Sample::planned`].
    pub planned: bool,
    /// How long it took.
    pub duration: Duration,
    /// How long the forecast took.
    pub deciding: Duration,
    /// The pending rows that it consumed.
    pub delta_rows: u64,
}

/// The samples of one view.
#[derive(Clone, Debug)]
pub struct History {
    view: ViewId,
    /// The incremental side has the first half.
    slots: Vec<Option<Sample>>,
}

impl History {
    /// Reads them.
    pub async fn read(db: &Db, catalog: &str, view: ViewId) -> Self {
        let sql = format!(
            "SELECT slot, number, steps, planned, actual_duration_ms, incremental_compute_est, \
                incremental_upsert_est, recompute_compute_est, recompute_replace_est \
             FROM {} WHERE view_id = {view} AND number IS NOT NULL",
            name(catalog)
        );
        let mut slots = vec![None; 2 * KEPT];
        for row in db.query(&sql).await {
            let slot = row.int(0) as usize % slots.len();
            let (side, costs) = if slot < KEPT {
                (Side::Incremental, 5)
            } else {
                (Side::Recompute, 7)
            };
            slots[slot] = Some(Sample {
                number: row.int(1),
                side,
                cost: Cost {
                    compute: row.float(costs),
                    write: row.float(costs + 1),
                    steps: row.float(2),
                },
                planned: row.int(3) != 0,
                ms: row.float(4),
            });
        }
        Self { view, slots }
    }

    /// The samples, in no order.
    pub fn samples(&self) -> Vec<Sample> {
        self.slots.iter().flatten().copied().collect()
    }

    /// Adds a refresh, and gives the statement that stores it. `param` gives the expression for a value.
    pub fn add(
        &mut self,
        catalog: &str,
        entry: &Entry,
        now: &str,
        mut param: impl FnMut(Param) -> String,
    ) -> String {
        let (side, slots) = match entry.method {
            Strategy::Full | Strategy::CurrentDiffRecompute => (Side::Recompute, KEPT..2 * KEPT),
            _ => (Side::Incremental, 0..KEPT),
        };
        let number_in = |slot: usize| self.slots[slot].map_or(0, |sample| sample.number);
        let number = (0..self.slots.len()).map(number_in).max().unwrap_or(0) + 1;
        let slot = slots.min_by_key(|slot| number_in(*slot)).unwrap_or(0);
        let (estimate, (cost, predicted_ms)) = (entry.forecast.estimate, entry.forecast.of(side));
        let (planned, ms) = (entry.planned, entry.duration.as_secs_f64() * 1e3);
        self.slots[slot] = Some(Sample {
            number,
            side,
            cost,
            planned,
            ms,
        });

        let values = [
            Param::Text(entry.method.to_string()),
            Param::Float(estimate.incremental.compute),
            Param::Float(estimate.incremental.write),
            Param::Float(estimate.recompute.compute),
            Param::Float(estimate.recompute.write),
            Param::Float(ms),
            Param::Float(predicted_ms),
            Param::Int(entry.delta_rows as i64),
            Param::Float(entry.deciding.as_secs_f64() * 1e3),
            Param::Int(number),
            Param::Float(cost.steps),
            Param::Int(planned.into()),
        ];
        let columns = SHOWN.iter().chain(&HIDDEN).zip(values);
        let sets = list(columns.map(|((name, _), value)| format!("{name} = {}", param(value))));
        // DuckDB replans a statement that has a parameter in the filter of a scan.
        format!(
            "UPDATE {} SET refresh_timestamp = {now}, {sets} WHERE view_id = {} AND slot = (SELECT {})",
            name(catalog),
            self.view,
            param(Param::Int(slot as i64))
        )
    }
}
