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
use super::{Capture, Pending, Site, Span, triggers};
use crate::catalog::{self, Store, Table, ViewId, cursors};
use crate::db::Db;
use crate::plan::{ForeignKey, Type, Unsupported};
use crate::quote::{TableName, ident, list, literal};
use crate::rewrite::{Change, Facts, Input, WEIGHT};

pub(super) const PREFIX: &str = "openivm_delta_";
pub(super) const BATCH: &str = "_openivm_batch";
/// See [`triggers`].
pub(super) const IMAGE: &str = "_openivm_image";
/// The weight of a marker.
pub(super) const MARKER: i64 = 0;

/// What a log holds and how it is filled. The log's comment has it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Layout {
    columns: Vec<Column>,
    compared: bool,
}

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

fn copy_of(table: &TableName, columns: &[Column]) -> String {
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

    fn source<'a>(&self, site: Site<'a>) -> Option<&'a Table> {
        site.objects
            .get(&self.table.within(&site.store.catalog))
            .filter(|table| table.view_sql.is_none())
    }

    fn layout(&self, store: &Store) -> Option<Layout> {
        serde_json::from_str(store.comments.get(&self.name)?).ok()
    }

    /// The log's layout, if it has recorded every change since it was installed and can go on.
    async fn sound_layout(&self, site: Site<'_>) -> Option<Layout> {
        let (layout, table) = (self.layout(site.store)?, self.source(site)?);
        if !layout.compared {
            return triggers::are_present(table, &self.name).then_some(layout);
        }
        let sql = format!(
            "SELECT column_name, column_type FROM (DESCRIBE {}) WHERE column_name <> '{WEIGHT}' \
             EXCEPT SELECT column_name, column_type FROM (DESCRIBE {})",
            self.copy_table(&site.store.catalog),
            table.name
        );
        site.db.query(&sql).await.is_empty().then_some(layout)
    }

    /// The uses of this log by other views than `view`.
    fn others<'a>(&'a self, site: Site<'a>, view: ViewId) -> impl Iterator<Item = &'a Self> {
        let sources = site
            .store
            .records()
            .filter(move |other| other.id != view)
            .flat_map(|other| &other.sources);
        sources
            .filter_map(Capture::log)
            .filter(|log| log.name == self.name)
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
        let sql = format!("SELECT count(*) FROM {}", self.table.within(&store.catalog));
        db.query(&sql).await[0].int(0) as u64
    }

    /// Why changes may have gone unrecorded.
    pub async fn fault(&self, site: Site<'_>) -> Option<String> {
        let serves = |layout: Layout| {
            layout.compared == self.compared
                && self
                    .columns
                    .iter()
                    .all(|column| layout.columns.contains(column))
        };
        let is_sound = self.sound_layout(site).await.is_some_and(serves);
        (!is_sound).then(|| {
            format!(
                "changes to {} went unrecorded: it was replaced, copied or altered",
                self.table.label()
            )
        })
    }

    pub(super) async fn install(&self, site: Site<'_>, view: ViewId) -> bool {
        let (Some(table), Some(_)) = (self.source(site), self.fault(site).await) else {
            self.catch_up(site.db, site.store).await;
            return false;
        };
        let Site { db, store, .. } = site;
        let log = self.rows_table(&store.catalog);
        let clashes = |layout: &Layout| {
            let differs = |a: &Column, b: &Column| a.name.eq_ignore_ascii_case(&b.name) && a != b;
            layout.compared != self.compared
                || layout
                    .columns
                    .iter()
                    .any(|a| self.columns.iter().any(|b| differs(a, b)))
        };
        let kept = self
            .sound_layout(site)
            .await
            .filter(|layout| !clashes(layout));
        let mut columns = kept
            .as_ref()
            .map(|layout| layout.columns.clone())
            .unwrap_or_default();
        let added: Vec<_> = self
            .columns
            .iter()
            .filter(|column| !columns.contains(column))
            .cloned()
            .collect();
        let declare = |column: &Column| format!("{} {}", ident(&column.name), column.ty);
        if kept.is_some() {
            self.catch_up(db, store).await;
            for column in &added {
                db.queue(format!("ALTER TABLE {log} ADD COLUMN {}", declare(column)));
            }
        } else {
            self.remove(site);
            let own = [
                format!("{WEIGHT} TINYINT"),
                format!("{BATCH} BIGINT"),
                format!("{IMAGE} UBIGINT"),
            ];
            db.queue(format!(
                "CREATE TABLE {log} ({})",
                list(added.iter().map(declare).chain(own))
            ));
            if self.others(site, view).next().is_some() {
                self.mark(db, &store.catalog);
            }
        }
        columns.extend(added);
        if self.compared {
            db.queue(format!(
                "CREATE OR REPLACE TABLE {} AS {}",
                self.copy_table(&store.catalog),
                copy_of(&table.name, &columns)
            ));
        }
        self.record(
            site,
            table,
            Layout {
                columns,
                compared: self.compared,
            },
        );
        if self.compared {
            return false;
        }
        // Makes a writer that does not see the triggers fail, rather than commit unlogged.
        let comment = table.comment.as_deref().map_or("NULL".into(), literal);
        db.execute(&format!("COMMENT ON TABLE {} IS {comment}", table.name))
            .await;
        db.overtaken(&store.catalog)
    }

    /// Tells every view that the log has missed something.
    pub(super) fn mark(&self, db: &Db, catalog: &str) {
        db.queue(format!(
            "INSERT INTO {} ({WEIGHT}) VALUES ({MARKER})",
            self.rows_table(catalog)
        ));
    }

    fn record(&self, site: Site<'_>, table: &Table, layout: Layout) {
        if !layout.compared {
            triggers::create(site, table, &self.name, &layout.columns);
        }
        let layout = serde_json::to_string(&layout).expect("a layout is plain data");
        site.db.queue(format!(
            "COMMENT ON TABLE {} IS {}",
            self.rows_table(&site.store.catalog),
            literal(&layout)
        ));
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

    fn remove(&self, site: Site<'_>) {
        self.detach(site);
        let rows = triggers::current_rows(&site.store.catalog, &self.name);
        if site.objects.get(&rows).is_some() {
            site.db.queue(format!("DROP VIEW {rows}"));
        }
        for table in [
            self.rows_table(&site.store.catalog),
            self.copy_table(&site.store.catalog),
        ] {
            if site.objects.get(&table).is_some() {
                site.db.queue(format!("DROP TABLE {table}"));
            }
        }
    }

    pub(super) async fn uninstall(&self, site: Site<'_>, view: ViewId, kept: &[Capture]) {
        let (db, catalog) = (site.db, &site.store.catalog);
        let own = kept
            .iter()
            .filter_map(Capture::log)
            .find(|log| log.name == self.name);
        let uses: Vec<_> = self.others(site, view).chain(own).collect();
        if own.is_none() {
            cursors::close(db, catalog, view, &self.name, uses.is_empty());
        }
        if uses.is_empty() {
            return self.remove(site);
        }
        let (Some(layout), Some(table)) = (self.sound_layout(site).await, self.source(site)) else {
            return;
        };
        let log = self.rows_table(catalog);
        db.queue(format!(
            "DELETE FROM {log} WHERE {BATCH} <= (SELECT min(batch) FROM {} WHERE log = {})",
            cursors::name(catalog),
            literal(&self.name)
        ));
        let is_used = |column: &Column| uses.iter().any(|log| log.columns.contains(column));
        let (columns, unused): (Vec<_>, Vec<_>) = layout.columns.into_iter().partition(is_used);
        if unused.is_empty() {
            return;
        }
        self.detach(site);
        let copy = layout.compared.then(|| self.copy_table(catalog));
        for (table, column) in [&log]
            .into_iter()
            .chain(&copy)
            .flat_map(|table| unused.iter().map(move |column| (table, column)))
        {
            db.queue(format!(
                "ALTER TABLE {table} DROP COLUMN {}",
                ident(&column.name)
            ));
        }
        self.record(site, table, Layout { columns, ..layout });
    }

    /// Leaves nothing that depends on the log.
    fn detach(&self, site: Site<'_>) {
        self.suspend(site);
        let is_installed = site
            .objects
            .get(&self.rows_table(&site.store.catalog))
            .is_some();
        if let Some(table) = self.source(site).filter(|_| is_installed) {
            triggers::free_log(site, table);
        }
    }

    /// Drops the triggers.
    pub fn suspend(&self, site: Site<'_>) {
        if let Some(table) = self.source(site) {
            triggers::drop(site, table, &self.name);
        }
    }

    /// Undoes [`Self::suspend`] after an `ALTER`, unless that took a generated column of the log with it.
    pub async fn resume(&self, site: Site<'_>) {
        let (Some(layout), Some(table)) = (self.layout(site.store), self.source(site)) else {
            return;
        };
        let present = site.db.query(&format!("DESCRIBE {}", table.name)).await;
        if layout
            .columns
            .iter()
            .all(|column| present.iter().any(|row| row.text(0) == column.name))
        {
            self.record(site, table, layout);
            site.db.execute("SELECT 1").await;
        }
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
        };
        Input {
            contents: None,
            change: (pending.rows() > 0).then_some(change),
        }
    }
}
