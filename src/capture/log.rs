//! The change log of a table, which all its views share.
//!
//! A row holds the used columns, a weight and a batch. Writers only append, with no batch. A
//! refresh reads the rows with no batch or one above its cursor, and gives the former a batch. So
//! "pending" follows from what a transaction can see, never from the clock. A row of weight 0 is a
//! marker: it says that the log has missed something.
//!
//! Triggers fill the log. Where they would hinder writers or miss writes, a refresh compares the
//! table with a copy instead.

use serde::{Deserialize, Serialize};

use super::difference::{Column, difference, leading, net};
use super::setup::Layout;
use super::{Capture, Pending, Site, Span, triggers};
use crate::catalog::{self, Store, Table};
use crate::db::Db;
use crate::plan::{ForeignKey, Type, Unsupported};
use crate::quote::TableName;
use crate::rewrite::{Change, Facts, Input, WEIGHT};

pub(super) const PREFIX: &str = "openivm_delta_";
pub(super) const BATCH: &str = "_openivm_batch";
/// See [`triggers`].
pub(super) const IMAGE: &str = "_openivm_image";
/// The image of an updated row that cannot have been matched twice.
pub(super) const SINGLE_MATCH: u64 = 0;
/// The weight of a marker.
pub(super) const MARKER: i64 = 0;

/// One view's use of a log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Log {
    /// The log's name in our schema.
    pub name: String,
    /// The source.
    pub table: TableName,
    /// The columns that the view uses.
    pub columns: Vec<Column>,
    /// Whether the table is compared with a copy, and has no triggers.
    pub compared: bool,
}

pub(super) fn copy_of(table: &TableName, columns: &[Column]) -> String {
    format!("SELECT {}1 AS {WEIGHT} FROM {table}", leading(columns))
}

impl Log {
    pub(super) fn plan(
        site: Site<'_>,
        name: &TableName,
        columns: &[(String, Type)],
        earlier: &[Capture],
    ) -> Result<Self, Unsupported> {
        let Site { store, objects, .. } = site;
        let refuse = |why: &str| {
            Err(Unsupported(format!(
                "changes to {} are not captured, because {why}",
                name.label()
            )))
        };
        if name.catalog != store.catalog {
            return refuse(match name.catalog.as_str() {
                "temp" => "it is a temporary table",
                _ => "it is in another database than the view",
            });
        }
        if !store.has_triggers {
            return refuse(
                "the file's storage format is older than v2.0.0 and has no triggers; to upgrade, ATTACH a new \
                 file with (STORAGE_VERSION 'v2.0.0') and COPY FROM DATABASE into it",
            );
        }
        let Some(table) = objects.get(name) else {
            return refuse("it is not a table of DuckDB's own");
        };
        if columns
            .iter()
            .any(|(name, _)| [WEIGHT, BATCH, IMAGE].contains(&name.to_ascii_lowercase().as_str()))
        {
            return refuse("one of its columns has a name that the change log needs");
        }
        let relative = name.relative_to(&store.catalog);
        let shared = store.log_of(name);
        let taken: Vec<_> = earlier
            .iter()
            .filter_map(Capture::log)
            .map(|log| log.name.clone())
            .collect();
        Ok(Self {
            name: shared.map_or_else(
                || Self::name_for(site, &name.name, &taken),
                |log| log.name.clone(),
            ),
            table: relative,
            columns: columns
                .iter()
                .map(|(name, ty)| Column::new(name, ty))
                .collect(),
            compared: triggers::are_hindered(site, table),
        })
    }

    fn name_for(site: Site<'_>, table: &str, taken: &[String]) -> String {
        site.objects
            .free_name(&site.store.catalog, &format!("{PREFIX}{table}"), taken)
    }

    /// The source as a message shows it.
    pub(super) fn label(&self) -> String {
        match self.table.schema == catalog::SCHEMA {
            true => "a materialized view that it reads".into(),
            false => self.table.label(),
        }
    }

    /// The log's table.
    pub fn rows_table(&self, catalog: &str) -> TableName {
        catalog::table(catalog, &self.name)
    }

    /// The table that a compared source is compared with.
    pub fn copy_table(&self, catalog: &str) -> TableName {
        catalog::table(
            catalog,
            &format!("openivm_copy_{}", &self.name[PREFIX.len()..]),
        )
    }

    pub(super) fn source<'a>(&self, site: Site<'a>) -> Option<&'a Table> {
        site.objects
            .get(&self.table.within(&site.store.catalog))
            .filter(|table| table.view_sql.is_none())
    }

    fn uses(&self, name: &str) -> bool {
        self.columns.iter().any(|column| column.name == name)
    }

    pub(super) fn facts(&self, site: Site<'_>, all: &[Capture]) -> Facts {
        let Some(table) = self.source(site) else {
            return Facts::default();
        };
        let foreign_key = |(parent, columns): &(TableName, Vec<(String, String)>)| {
            let is_parent = |log: &Self| {
                log.table.within(&site.store.catalog).is(parent)
                    && columns
                        .iter()
                        .all(|(own, theirs)| self.uses(own) && log.uses(theirs))
            };
            let parent = all
                .iter()
                .position(|source| source.log().is_some_and(is_parent))?;
            Some(ForeignKey {
                parent,
                columns: columns.clone(),
            })
        };
        Facts {
            foreign_keys: table.foreign_keys.iter().filter_map(foreign_key).collect(),
            ..table.facts(|name| self.uses(name))
        }
    }

    pub(super) async fn count(&self, db: &Db, store: &Store) -> u64 {
        db.count(&self.table.within(&store.catalog).to_string())
            .await
    }

    /// For a compared table: the log's columns, and the changes that have yet to reach the log.
    pub(super) fn unlogged(&self, store: &Store) -> Option<(Vec<Column>, String)> {
        let Layout { columns, .. } = self.compared.then(|| self.layout(store))??;
        let (copy, table) = (
            self.copy_table(&store.catalog),
            self.table.within(&store.catalog),
        );
        let rows = difference(&columns, &copy.to_string(), &table.to_string());
        Some((columns, rows))
    }

    /// Logs the changes to a compared table.
    pub(super) async fn catch_up(&self, db: &Db, store: &Store) {
        let Some((columns, rows)) = self.unlogged(store) else {
            return;
        };
        let sql = format!(
            "INSERT INTO {} ({}{WEIGHT}) {rows}",
            self.rows_table(&store.catalog),
            leading(&columns)
        );
        if db.query_cached(&sql.into(), &[]).await[0].int(0) > 0 {
            let (copy, table) = (
                self.copy_table(&store.catalog),
                self.table.within(&store.catalog),
            );
            db.queue(format!(
                "DELETE FROM {copy}; INSERT INTO {copy} {}",
                copy_of(&table, &columns)
            ));
        }
    }

    /// Takes the rows that cancel out of the log, after all the table's rows were replaced.
    pub fn reduce(&self, db: &Db, store: &Store) {
        let Some(Layout { columns, .. }) = self.layout(store) else {
            return;
        };
        let log = self.rows_table(&store.catalog);
        db.queue(format!(
            "WITH fresh AS (DELETE FROM {log} WHERE {BATCH} IS NULL AND {WEIGHT} <> {MARKER} RETURNING *) \
             INSERT INTO {log} ({}{WEIGHT}) {}",
            leading(&columns),
            net(&columns, "fresh")
        ));
    }

    /// The names of its triggers.
    pub fn trigger_names(&self) -> [String; 3] {
        triggers::names(&self.name)
    }

    /// The condition that holds for the rows after `position`.
    pub(super) fn after(position: &str) -> String {
        // DuckDB replans a statement that has a parameter in the filter of a scan.
        format!("({BATCH} IS NULL OR {BATCH} > (SELECT {position}))")
    }

    pub(super) fn input(&self, catalog: &str, pending: &Pending, position: &str) -> Input {
        let filter = match pending.span {
            Span::All => String::new(),
            Span::Fresh => format!(" WHERE {BATCH} IS NULL"),
            Span::After => format!(" WHERE {}", Self::after(position)),
        };
        let rows = format!(
            "SELECT {}{WEIGHT} FROM {}{filter}",
            leading(&self.columns),
            self.rows_table(catalog)
        );
        let change = Change {
            rows,
            inserts: pending.inserts > 0,
            deletes: pending.deletes > 0,
            // A refresh replaces the rows of a state table.
            updates: pending.has_updates || self.table.schema == catalog::SCHEMA,
        };
        Input {
            contents: None,
            change: (pending.rows() > 0).then_some(change),
        }
    }
}
