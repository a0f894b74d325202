//! The triggers that fill a log. They run for writers that have not loaded the extension too.
//!
//! DuckDB updates a table that has no index in place, and then the transition tables can differ
//! from what it stores, in two ways:
//!
//! - A row that `UPDATE ... FROM` matches twice is reported twice. Its old image then occurs twice
//!   in one statement, so old images carry a hash of the whole row and the statement's id, and a
//!   refresh looks for repeats. A plain `UPDATE` of the table matches no row twice and has no hash.
//! - A new value that equals the old one, as `-0.0` does `0.0`, may not be stored. The trigger then
//!   adds a marker.

use super::Site;
use super::difference::{Column, leading, representation};
use super::log::{IMAGE, MARKER};
use crate::catalog::{self, SCHEMA, Table};
use crate::quote::{ident, literal};
use crate::rewrite::WEIGHT;

const EVENTS: [&str; 3] = ["insert", "delete", "update"];
const OLD: &str = "openivm_old";
const NEW: &str = "openivm_new";

/// The names of a log's triggers.
pub(super) fn names(log: &str) -> [String; 3] {
    EVENTS.map(|event| format!("{log}_{event}"))
}

/// Whether `table` has all the triggers of `log`.
pub(super) fn are_present(table: &Table, log: &str) -> bool {
    names(log)
        .iter()
        .all(|name| table.triggers.iter().any(|trigger| trigger.name == *name))
}

/// Whether triggers of ours would break writes to `table`, or miss some.
pub(super) fn are_hindered(site: Site<'_>, table: &Table) -> bool {
    let has_own = |table: &Table| {
        table
            .triggers
            .iter()
            .any(|trigger| !trigger.name.starts_with(super::log::PREFIX))
    };
    // Any UPDATE trigger makes DuckDB delete and reinsert the row, which a foreign key forbids.
    table.is_referenced
        // Statement and row triggers do not mix.
        || table.triggers.iter().any(|trigger| trigger.for_each_row)
        // No trigger of a table fires for a write that one of its own triggers led to.
        || has_own(table) && is_written_by_triggers(site, table)
}

/// Whether a user's trigger on another table may write to `table`.
fn is_written_by_triggers(site: Site<'_>, table: &Table) -> bool {
    let others = site
        .objects
        .within(&table.name.catalog)
        .filter(|other| other.name != table.name);
    let mut theirs = others
        .flat_map(|other| &other.triggers)
        .filter(|trigger| !trigger.name.starts_with(super::log::PREFIX));
    theirs.any(|trigger| crate::quote::mentions(&trigger.sql, &table.name.name))
}

/// Creates or replaces the triggers that write `columns` of `table` to `log`.
pub(super) fn create(site: Site<'_>, table: &Table, log: &str, columns: &[Column]) {
    let names = leading(columns);
    let (old, new) = (format!("OLD TABLE AS {OLD}"), format!("NEW TABLE AS {NEW}"));
    let bodies = [
        (
            new.clone(),
            String::new(),
            format!("SELECT {names}1 FROM {NEW}"),
        ),
        (
            old.clone(),
            String::new(),
            format!("SELECT {names}-1 FROM {OLD}"),
        ),
        (
            format!("{old} {new}"),
            format!(", {IMAGE}"),
            update_rows(table, columns),
        ),
    ];
    for ((name, event), (referencing, image, rows)) in
        self::names(log).iter().zip(EVENTS).zip(bodies)
    {
        site.db.queue(format!(
            "CREATE OR REPLACE TRIGGER {} AFTER {event} ON {} REFERENCING {referencing} FOR EACH STATEMENT \
             INSERT INTO {} ({names}{WEIGHT}{image}) {rows}",
            ident(name),
            table.name,
            catalog::table("", log)
        ));
    }
}

fn update_rows(table: &Table, columns: &[Column]) -> String {
    let names = leading(columns);
    let in_place = table.unique.is_empty();
    // A refresh matches each row of a state table once.
    let image = if in_place && table.name.schema != SCHEMA {
        image(&table.name.name)
    } else {
        "NULL".into()
    };
    let mut sql =
        format!("SELECT {names}-1, {image} FROM {OLD} UNION ALL SELECT {names}1, NULL FROM {NEW}");
    let is_lost = |column: &Column| {
        let [old, new] = [OLD, NEW].map(|side| format!("{side}.{}", ident(&column.name)));
        let (old_text, new_text) = (representation(&old), representation(&new));
        match column.ty.as_str() {
            "FLOAT" | "DOUBLE" => {
                format!("({old} = 0 AND {new} = 0 AND signbit({old}) <> signbit({new}))")
            }
            "INTERVAL" => format!("({old} = {new} AND {old_text} <> {new_text})"),
            // A struct is updated field by field.
            _ => format!("{old_text} <> {new_text}"),
        }
    };
    let is_in_place_type = |ty: &str| {
        !ty.ends_with(']')
            && !["MAP", "UNION", "VARIANT", "TIME"]
                .iter()
                .any(|kind| ty.starts_with(kind))
    };
    let lost: Vec<_> = columns
        .iter()
        .filter(|column| column.loose && is_in_place_type(&column.ty))
        .map(is_lost)
        .collect();
    if in_place && !lost.is_empty() {
        let nulls = "NULL, ".repeat(columns.len());
        sql += &format!(
            " UNION ALL SELECT {nulls}{MARKER}, NULL FROM {OLD} POSITIONAL JOIN {NEW} WHERE {}",
            lost.join(" OR ")
        );
    }
    sql
}

/// The hash of an old image, or NULL if the statement is an `UPDATE` of `table` with no `FROM`.
fn image(table: &str) -> String {
    let name: String = table
        .chars()
        .map(|c| if c.is_ascii_alphanumeric() { c } else { '.' })
        .collect();
    let plain = literal(&format!(r#"(?i)^\s*update\s+(\S+\.)?"?{name}"?\s"#));
    format!(
        "CASE WHEN regexp_matches(current_query(), {plain}) AND current_query() NOT ILIKE '%from%' \
         THEN NULL ELSE hash({OLD}, current_query_id()) END"
    )
}

/// Drops those triggers of `log` that `table` has.
pub(super) fn drop(site: Site<'_>, table: &Table, log: &str) {
    for trigger in table
        .triggers
        .iter()
        .filter(|trigger| names(log).contains(&trigger.name))
    {
        site.db.queue(format!(
            "DROP TRIGGER {} ON {}",
            ident(&trigger.name),
            table.name
        ));
    }
}
