//! How far each view has read each log.
//!
//! Besides the row of each (view, log), every view has a row with no log, and every log a row with
//! no view. Whoever consumes changes moves those too, so two transactions that refresh one view,
//! or share a log, conflict. DuckDB skips an update to an equal value, so theirs count up.

use super::{ViewId, table};
use crate::db::Db;
use crate::quote::{TableName, list, literal};

/// The view of a log's own row.
pub const NO_VIEW: ViewId = ViewId(0);

/// The table, with columns `view_id`, `log`, `batch` and `moved_at`.
pub fn name(catalog: &str) -> TableName {
    table(catalog, "openivm_cursors")
}

pub(super) fn create(db: &Db, catalog: &str) {
    db.queue(format!(
        "CREATE TABLE {} (view_id BIGINT, log VARCHAR, batch BIGINT, moved_at TIMESTAMPTZ)",
        name(catalog)
    ));
}

/// Adds the rows that `view` needs to read `logs`, where they are missing.
pub fn open(db: &Db, catalog: &str, view: ViewId, logs: &[&str]) {
    let pairs = logs.iter().flat_map(|log| [(view, *log), (NO_VIEW, *log)]);
    let rows = pairs
        .chain([(view, "")])
        .map(|(view, log)| format!("({view}, {})", literal(log)));
    db.queue(format!(
        "INSERT INTO {0} SELECT view_id, log, 0, NULL FROM (VALUES {1}) AS wanted(view_id, log) \
         ANTI JOIN {0} USING (view_id, log)",
        name(catalog),
        list(rows)
    ));
}

/// The statement that moves `view` to the expression `batch` in each of `logs`.
pub fn advance(catalog: &str, view: ViewId, logs: &[&str], batch: &str, now: &str) -> String {
    format!(
        "UPDATE {} SET batch = CASE WHEN log = '' OR view_id = {NO_VIEW} THEN batch + 1 ELSE {batch} END, moved_at = {now} \
         WHERE view_id IN ({view}, {NO_VIEW}) AND log IN ({})",
        name(catalog),
        list(logs.iter().chain([&""]).map(|log| literal(log)))
    )
}

/// An expression for the view's own cursor, which each of its refreshes raises by one.
pub fn generation(catalog: &str, view: ViewId) -> String {
    format!(
        "(SELECT batch FROM {} WHERE view_id = {view} AND log = '')",
        name(catalog)
    )
}

/// Deletes the cursor of `view` in `log`, and with the `last` one the log's own row.
pub fn close(db: &Db, catalog: &str, view: ViewId, log: &str, last: bool) {
    let (cursors, log) = (name(catalog), literal(log));
    db.queue(format!(
        "UPDATE {cursors} SET batch = batch + 1 WHERE log = {log} AND view_id = {NO_VIEW}; \
         DELETE FROM {cursors} WHERE log = {log} AND (view_id = {view} OR {last})"
    ));
}

/// Deletes a view's rows. DuckDB lets a delete pass a concurrent update, hence the update.
pub(super) fn forget(db: &Db, catalog: &str, view: ViewId) {
    db.queue(advance(catalog, view, &[], "0", "now()"));
    db.queue(format!(
        "DELETE FROM {} WHERE view_id = {view}",
        name(catalog)
    ));
}

/// An expression for the time of the last refresh of `view` that wrote anything.
pub fn last_refresh(catalog: &str, view: ViewId) -> String {
    format!(
        "(SELECT max(moved_at) FROM {} WHERE view_id = {view} AND log = '')",
        name(catalog)
    )
}

/// An expression for the cursor of `view` in `log`, for SQL that is stored in the database.
pub fn position(view: ViewId, log: &str) -> String {
    format!(
        "(SELECT max(batch) FROM {} WHERE view_id = {view} AND log = {})",
        name(""),
        literal(log)
    )
}
