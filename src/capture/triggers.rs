//! The triggers that fill a log. They run for writers that have not loaded the extension too.
//!
//! DuckDB updates a table that has no index in place, and then the transition tables can differ
//! from what it stores, in two ways:
//!
//! - A row that `UPDATE ... FROM` matches twice is reported twice. Its old image then occurs twice
//!   in one statement, so old images carry a hash of the whole row and the statement's id, and a
//!   refresh looks for repeats. An `UPDATE` with no `FROM` matches no row twice and has no hash.
//! - A new value that equals the old one, as `30 days` does `1 month`, may not be stored. The trigger
//!   then logs what the table holds in place of such rows, or a marker if it cannot tell them from
//!   others. Floats are common and `0.0` seldom becomes `-0.0`, so they get only the cheaper marker.

use super::Site;
use super::difference::{Column, leading, representation};
use super::log::{IMAGE, MARKER, SINGLE_MATCH};
use crate::catalog::{self, SCHEMA, Table, Trigger};
use crate::db::Guard;
use crate::quote::{TableName, ident, list, literal, mentions};
use crate::rewrite::WEIGHT;

const EVENTS: [&str; 3] = ["insert", "delete", "update"];
const OLD: &str = "openivm_old";
const NEW: &str = "openivm_new";

/// DuckDB fires no trigger for a write in a CTE whose rows feed a later write to the same table. The
/// host mends that. Without it, the later write's trigger leaves a marker if the text allows for it.
const MAY_HIDE_A_WRITE: &str = r"getvariable('openivm_supervised') IS NULL
    AND regexp_matches(current_query(), '(?is)\bwith\b.*\breturning\b.*\b(insert|update|delete)\b')";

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
    let writers = writers(site, table);
    let may_match_twice = |trigger: &&Trigger| {
        let body = trigger
            .sql
            .split_once(" FOR EACH ")
            .map_or("", |(_, body)| body);
        mentions(body, "update") && mentions(body, "from")
    };
    let has_row_triggers =
        |table: &Table| table.triggers.iter().any(|trigger| trigger.for_each_row);
    // Any UPDATE trigger makes DuckDB delete and reinsert the row, which a foreign key forbids.
    table.is_referenced
        // Statement and row triggers do not mix.
        || has_row_triggers(table)
        // No trigger of a table fires for a write that one of its own triggers led to.
        || !writers.is_empty() && table.triggers.iter().any(is_users)
        // Below a row trigger, a statement trigger sees all the rows once for each of them.
        || !writers.is_empty() && site.objects.within(&table.name.catalog).any(has_row_triggers)
        // The writer's statement says nothing of an `UPDATE ... FROM` in a trigger.
        || table.unique.is_empty() && writers.iter().any(may_match_twice)
}

fn is_users(trigger: &Trigger) -> bool {
    !trigger.name.starts_with(super::log::PREFIX)
}

/// A user's trigger that writes to `table` comes to depend on its log, which then cannot be dropped
/// or altered. Creating such triggers again, while ours are gone, undoes that.
pub(super) fn free_log(site: Site<'_>, table: &Table) {
    if writers(site, table).is_empty() {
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

/// The users' triggers on other tables that may write to `table`.
fn writers<'a>(site: Site<'a>, table: &'a Table) -> Vec<&'a Trigger> {
    let others = site
        .objects
        .within(&table.name.catalog)
        .filter(|other| other.name != table.name);
    let may_write =
        |trigger: &&Trigger| is_users(trigger) && mentions(&trigger.sql, &table.name.name);
    others
        .flat_map(|other| &other.triggers)
        .filter(may_write)
        .collect()
}

/// The statements of the users' triggers in the view's database.
pub fn users_triggers(site: Site<'_>) -> Vec<String> {
    let triggers = site
        .objects
        .within(&site.store.catalog)
        .flat_map(|table| &table.triggers);
    let mut statements: Vec<_> = triggers
        .filter(|trigger| is_users(trigger))
        .map(|trigger| trigger.sql.clone())
        .collect();
    statements.sort();
    statements
}

/// The condition that no database has other triggers than ours and [`users_triggers`].
pub fn no_new_triggers(site: Site<'_>) -> String {
    format!(
        "NOT EXISTS (FROM duckdb_triggers() WHERE NOT starts_with(trigger_name, '{}') AND NOT list_contains([{}]::VARCHAR[], sql))",
        super::log::PREFIX,
        list(users_triggers(site).iter().map(|sql| literal(sql)))
    )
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
             INSERT INTO {} ({names}{WEIGHT}{image}) {rows} \
             UNION ALL SELECT {}{MARKER}{} WHERE {MAY_HIDE_A_WRITE}",
            ident(name),
            table.name,
            catalog::table("", log),
            "NULL, ".repeat(columns.len()),
            if image.is_empty() { "" } else { ", NULL" }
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
        image()
    } else {
        SINGLE_MATCH.to_string()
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

/// The hash of an old image, or [`SINGLE_MATCH`] if the statement is known to have no `FROM`. While the
/// extension is loaded the host says so; without it, the statement's text must show it.
fn image() -> String {
    format!(
        "CASE WHEN getvariable('openivm_single_match') \
             OR trim(current_query(), ' \t\r\n') ILIKE 'update%' AND current_query() NOT ILIKE '%from%' \
         THEN {SINGLE_MATCH} ELSE hash({OLD}, current_query_id()) | 1 END"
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
