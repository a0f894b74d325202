//! Applies [`crate::syntax::writes`] to a statement that DuckDB is about to bind.

use libduckdb_sys::v2::duckdb_v2_str;

use super::api::{self, Result};
use super::bridge::*;
use super::client::search_path;
use super::grammar::Parser;
use crate::quote::TableName;
use crate::syntax::writes::{self, Column, LOG_SCHEMA, Part, Table, Trigger, Verb};

unsafe fn read(records: *const Records) -> Vec<Vec<String>> {
    let record = |i| {
        let mut text = duckdb_v2_str::default();
        let fields = (0..)
            .map_while(|j| bridge_field(records, i, j, &mut text).then(|| api::text(text).into()));
        fields.collect::<Vec<String>>()
    };
    (0..)
        .map(record)
        .take_while(|fields| !fields.is_empty())
        .collect()
}

/// The catalogs and schemas in which DuckDB looks for a name that has these `qualifiers`.
fn places(qualifiers: &[&String], mut path: Vec<(String, String)>) -> Vec<(String, String)> {
    path.insert(0, ("temp".into(), "main".into()));
    match *qualifiers {
        [] => path,
        [one] => {
            let as_schema = path
                .iter()
                .filter(|(_, schema)| schema.eq_ignore_ascii_case(one));
            let in_default = (path[1].0.clone(), one.clone());
            let as_catalog = path
                .iter()
                .filter(|(catalog, _)| catalog.eq_ignore_ascii_case(one));
            let last = [in_default, (one.clone(), "main".into())];
            as_schema.chain(as_catalog).cloned().chain(last).collect()
        }
        [catalog, schema] => vec![(catalog.clone(), schema.clone())],
        _ => Vec::new(),
    }
}

unsafe fn find_table(
    client: *mut ClientContext,
    name: &[String],
) -> Option<(*mut TableEntry, Table)> {
    let name: Vec<_> = name.iter().filter(|part| !part.is_empty()).collect();
    let (name, qualifiers) = name.split_last()?;
    let entry = places(qualifiers, search_path(client))
        .iter()
        .find_map(|(catalog, schema)| {
            let entry = bridge_find_table(client, catalog.into(), schema.into(), (*name).into());
            (!entry.is_null()).then_some(entry)
        })?;
    let description = bridge_describe_table(client, entry);
    let records = read(description);
    bridge_records_drop(description);
    let mut records = records.into_iter();
    let [catalog, schema, name] = records.next()?.try_into().ok()?;
    let mut table = Table {
        name: TableName {
            catalog,
            schema,
            name,
        },
        columns: Vec::new(),
        triggers: Vec::new(),
    };
    for record in records {
        match <[String; 4]>::try_from(record) {
            Ok([name, event, rows, body]) => {
                let event = event.parse().ok()?;
                table.triggers.push(Trigger {
                    name,
                    event,
                    rows,
                    body,
                });
            }
            Err(record) => {
                let [name, exact] = record.try_into().ok()?;
                table.columns.push(Column {
                    name,
                    exact: exact == "exact",
                });
            }
        }
    }
    Some((entry, table))
}

unsafe fn rewrite(
    client: *mut ClientContext,
    statement: *mut Unbound,
    records: *const Records,
    ours: bool,
) -> Result<()> {
    let (mut entries, mut parts) = (Vec::new(), Vec::new());
    for record in read(records) {
        let (entry, table) = find_table(client, &record[2..]).unzip();
        let verb = match record[1].parse().map_err(api::message)? {
            // A refresh matches each row once, and its triggers are quicker than a bracket.
            Verb::UpdateFrom if ours => Verb::Write,
            verb => verb,
        };
        entries.push(entry);
        parts.push(Part {
            name: record[0].clone(),
            verb,
            table,
        });
    }
    let mut tables = parts.iter().filter_map(|part| part.table.as_ref());
    let Some(tracked) = tables.find(|table| table.is_tracked()) else {
        return Ok(());
    };
    if search_path(client)[0].0 != tracked.name.catalog {
        bridge_extend_path(statement, (&tracked.name.catalog).into(), LOG_SCHEMA.into());
    }
    let parser = Parser::of(client)?;
    if let Some(frame) = writes::frame(&parts, |sql| parser.identifiers(sql).unwrap_or_default()) {
        bridge_splice(statement, parser.statement(&frame.sql)?.0);
        for entry in frame.silenced.iter().filter_map(|&part| entries[part]) {
            bridge_silence(statement, entry);
        }
    }
    Ok(())
}

/// `parts` holds each part's name, verb and target. `ours` tells that a command is the writer.
#[unsafe(no_mangle)]
unsafe extern "C" fn openivm_before_binding(
    client: *mut ClientContext,
    statement: *mut Unbound,
    parts: *const Records,
    ours: bool,
) {
    // On failure the statement is as it was, and DuckDB refuses it or fires its triggers.
    let _ = api::catching(|| rewrite(client, statement, parts, ours));
}
