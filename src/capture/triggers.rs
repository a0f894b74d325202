//! The triggers that fill a log. They run for writers that have not loaded the extension too.
//!
//! DuckDB updates a table that has no index in place, and then the transition tables can differ
//! from what it stores, in two ways:
//!
//! - A row that `UPDATE ... FROM` matches twice is reported twice. Its old image then occurs twice
//!   in one statement, so old images carry a hash of the whole row and the statement's id, and a
//!   refresh looks for repeats. A plain `UPDATE` of the table matches no row twice and has no hash.
//! - A new value that equals the old one, as `30 days` does `1 month`, may not be stored. The trigger
//!   then logs what the table holds in place of such rows, or a marker if it cannot tell them from
//!   others. Floats are common and `0.0` seldom becomes `-0.0`, so they get only the cheaper marker.

use super::Site;
use super::difference::{Column, leading, representation};
use super::log::{IMAGE, MARKER};
use crate::catalog::{self, SCHEMA, Table, Trigger};
use crate::db::Guard;
use crate::quote::{TableName, ident, literal};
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
    // Any UPDATE trigger makes DuckDB delete and reinsert the row, which a foreign key forbids.
    table.is_referenced
        // Statement and row triggers do not mix.
        || table.triggers.iter().any(|trigger| trigger.for_each_row)
        // No trigger of a table fires for a write that one of its own triggers led to.
        || table.triggers.iter().any(is_users) && is_written_by_triggers(site, table)
}

fn is_users(trigger: &Trigger) -> bool {
    !trigger.name.starts_with(super::log::PREFIX)
}

/// A user's trigger that writes to `table` comes to depend on its log, which then cannot be dropped
/// or altered. Creating such triggers again, while ours are gone, undoes that.
pub(super) fn free_log(site: Site<'_>, table: &Table) {
    if !is_written_by_triggers(site, table) {
        return;
    }
    let owned = site.objects.within(&table.name.catalog).flat_map(|owner| {
        owner
            .triggers
            .iter()
            .map(move |trigger| (&owner.name, trigger))
    });
    let mut theirs: Vec<_> = owned.filter(|(_, trigger)| is_users(trigger)).collect();
    // Whether DuckDB accepts a cycle of triggers depends on the order.
    theirs.sort_by_key(|(_, trigger)| trigger.oid);
    for (owner, trigger) in &theirs {
        site.db
            .queue(format!("DROP TRIGGER {} ON {owner}", ident(&trigger.name)));
    }
    for (owner, trigger) in theirs {
        let _path = look_beside(site, owner);
        site.db.queue(trigger.sql.clone());
    }
}

/// DuckDB resolves the names in a trigger's body under the current search path.
fn look_beside(site: Site<'_>, table: &TableName) -> Option<Guard> {
    let path = format!(
        "{0}.{1},{0}.main",
        ident(&table.catalog),
        ident(&table.schema)
    );
    site.db.override_setting("search_path", &path).ok()
}

/// Whether a user's trigger on another table may write to `table`.
fn is_written_by_triggers(site: Site<'_>, table: &Table) -> bool {
    let others = site
        .objects
        .within(&table.name.catalog)
        .filter(|other| other.name != table.name);
    let mut theirs = others
        .flat_map(|other| &other.triggers)
        .filter(|trigger| is_users(trigger));
    theirs.any(|trigger| crate::quote::mentions(&trigger.sql, &table.name.name))
}

/// Creates or replaces the triggers that write `columns` of `table` to `log`.
pub(super) fn create(site: Site<'_>, table: &Table, log: &str, columns: &[Column]) {
    let names = leading(columns);
    let _path = look_beside(site, &table.name);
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
            update_rows(site, table, log, columns),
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

/// The view through which the update trigger reads its own table, whatever the writer's search path.
pub(super) fn current_rows(catalog: &str, log: &str) -> TableName {
    catalog::table(
        catalog,
        &format!("openivm_rows_{}", &log[super::log::PREFIX.len()..]),
    )
}

fn update_rows(site: Site<'_>, table: &Table, log: &str, columns: &[Column]) -> String {
    let names = leading(columns);
    let in_place = table.unique.is_empty();
    // A refresh matches each row of a state table once.
    let image = if in_place && table.name.schema != SCHEMA {
        image(&table.name.name)
    } else {
        "NULL".into()
    };
    let sql =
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
    let loose: Vec<_> = columns
        .iter()
        .filter(|column| column.loose && is_in_place_type(&column.ty))
        .collect();
    if !in_place || loose.is_empty() {
        return sql;
    }
    let conditions: Vec<_> = loose.iter().copied().map(is_lost).collect();
    let lost = format!(
        "FROM {OLD} POSITIONAL JOIN {NEW} WHERE {}",
        conditions.join(" OR ")
    );
    let marker = format!("SELECT {}{MARKER}, NULL", "NULL, ".repeat(columns.len()));
    if loose
        .iter()
        .all(|column| matches!(column.ty.as_str(), "FLOAT" | "DOUBLE"))
    {
        return format!("{sql} UNION ALL {marker} {lost}");
    }
    site.db.queue(format!(
        "CREATE OR REPLACE VIEW {} AS SELECT {names}hash({NEW}) AS {IMAGE} FROM {} AS {NEW}",
        current_rows(&table.name.catalog, log),
        table.name
    ));
    format!(
        "WITH openivm_lost AS (SELECT hash({NEW}) {lost}), openivm_mended AS (\
            SELECT {names}-1 AS {WEIGHT} FROM {NEW} WHERE hash({NEW}) IN (FROM openivm_lost) \
            UNION ALL SELECT {names}1 FROM {} WHERE {IMAGE} IN (FROM openivm_lost)) \
         {sql} UNION ALL SELECT *, NULL FROM openivm_mended \
         UNION ALL {marker} FROM openivm_mended HAVING sum({WEIGHT}) <> 0",
        current_rows("", log)
    )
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
