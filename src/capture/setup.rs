//! Installs, checks and removes a log. It holds the columns that any of its views uses.

use serde::{Deserialize, Serialize};

use super::difference::Column;
use super::log::{BATCH, IMAGE, Log, MARKER, copy_of};
use super::{Capture, Site, triggers};
use crate::catalog::{Store, Table, ViewId, cursors};
use crate::db::Db;
use crate::quote::{ident, list, literal};
use crate::rewrite::WEIGHT;

/// What a log holds and how it is filled. The log's comment has it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Layout {
    pub columns: Vec<Column>,
    compared: bool,
}

impl Log {
    pub(super) fn layout(&self, store: &Store) -> Option<Layout> {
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
                self.label()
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
            self.detach(site);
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

    fn remove(&self, site: Site<'_>) {
        self.detach(site);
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
        let rows = triggers::current_rows(&site.store.catalog, &self.name);
        if site.objects.get(&rows).is_some() {
            site.db.queue(format!("DROP VIEW {rows}"));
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
            site.db.flush().await;
        }
    }
}
