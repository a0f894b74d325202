//! A reading of DuckDB's own catalog, and its rules for resolving names.

use std::collections::HashMap;

use super::{SCHEMA, ViewId};
use crate::db::Db;
use crate::quote::TableName;
use crate::rewrite::Facts;

/// A trigger.
#[derive(Clone, Debug)]
pub struct Trigger {
    /// Its name.
    pub name: String,
    /// Grows with each object that is created.
    pub oid: i64,
    /// Whether it is `FOR EACH ROW`.
    pub for_each_row: bool,
    /// Its `CREATE` statement.
    pub sql: String,
}

/// A table, or a view.
#[derive(Clone, Debug, Default)]
pub struct Table {
    /// Its name, as it was created.
    pub name: TableName,
    /// For a view, its `CREATE` statement.
    pub view_sql: Option<String>,
    /// Its comment.
    pub comment: Option<String>,
    /// Whether it may have generated columns.
    pub has_generated_columns: bool,
    /// Its `NOT NULL` columns.
    pub not_null: Vec<String>,
    /// The columns of its primary key and of each unique constraint.
    pub unique: Vec<Vec<String>>,
    /// Its foreign keys: the parent's name, and each column with the parent's.
    pub foreign_keys: Vec<(TableName, Vec<(String, String)>)>,
    /// Whether a foreign key refers to it.
    pub is_referenced: bool,
    /// Its triggers.
    pub triggers: Vec<Trigger>,
}

impl Table {
    /// Its `CREATE` statement, if it is a view but not a materialized one.
    pub fn plain_view(&self) -> Option<&str> {
        self.view_sql
            .as_deref()
            .filter(|sql| ViewId::of_view(sql).is_none())
    }

    /// What the constraints say of the columns that pass `used`.
    pub fn facts(&self, used: impl Fn(&String) -> bool) -> Facts {
        let not_null: Vec<_> = self
            .not_null
            .iter()
            .filter(|name| used(name))
            .cloned()
            .collect();
        let is_key = |columns: &&Vec<String>| columns.iter().all(|name| not_null.contains(name));
        let keys = self.unique.iter().filter(is_key).cloned().collect();
        Facts {
            not_null,
            keys,
            ..Facts::default()
        }
    }
}

/// The schemas, tables and views of every attached database.
#[derive(Debug, Default)]
pub struct Objects {
    schemas: Vec<(String, String)>,
    tables: HashMap<TableName, Table>,
}

fn folded(name: &TableName) -> TableName {
    let [catalog, schema, name] =
        [&name.catalog, &name.schema, &name.name].map(|part| part.to_ascii_lowercase());
    TableName {
        catalog,
        schema,
        name,
    }
}

/// What a name may stand for under a search path, in the order that DuckDB tries.
pub fn candidates(parts: &[String], path: &[(String, String)]) -> Vec<TableName> {
    let schemas_of = |wanted: &str, name: &str| -> Vec<TableName> {
        let listed = path
            .iter()
            .filter(|(catalog, _)| catalog.eq_ignore_ascii_case(wanted));
        let schemas = listed.map(|(_, schema)| schema.as_str()).chain(["main"]);
        schemas
            .map(|schema| TableName::new(wanted, schema, name))
            .collect()
    };
    match parts {
        [name] => {
            let listed = path
                .iter()
                .map(|(catalog, schema)| TableName::new(catalog, schema, name));
            listed
                .chain(
                    path.first()
                        .map(|(catalog, _)| TableName::new(catalog, "main", name)),
                )
                .collect()
        }
        [first, name] => {
            let mut places: Vec<_> = path.iter().collect();
            places.sort_by_key(|(_, schema)| !schema.eq_ignore_ascii_case(first));
            let as_schema = places
                .iter()
                .map(|(catalog, _)| TableName::new(catalog, first, name));
            as_schema.chain(schemas_of(first, name)).collect()
        }
        [catalog, schema, name] => vec![TableName::new(catalog, schema, name)],
        _ => Vec::new(),
    }
}

impl Objects {
    /// Reads them.
    pub async fn read(db: &Db) -> Self {
        let sql = "SELECT 0, database_name, schema_name, NULL, NULL, NULL, NULL FROM duckdb_schemas() \
            UNION ALL SELECT 1, database_name, schema_name, table_name, NULL, comment, \
                contains(sql, ' GENERATED ALWAYS ')::VARCHAR FROM duckdb_tables() \
            UNION ALL SELECT 1, database_name, schema_name, view_name, sql, comment, NULL FROM duckdb_views() \
                WHERE NOT internal \
            UNION ALL SELECT 2, database_name, schema_name, table_name, constraint_type, \
                to_json(constraint_column_names || referenced_column_names)::VARCHAR, referenced_table FROM duckdb_constraints() \
            UNION ALL SELECT 3, database_name, schema_name, table_name, trigger_name, for_each || trigger_oid, sql \
                FROM duckdb_triggers()";
        let mut rows = db.query(sql).await;
        rows.sort_by_key(|row| row.int(0));
        let mut objects = Self::default();
        for row in rows {
            let name = TableName::new(row.text(1), row.text(2), row.text(3));
            let text = |i| row.opt_text(i).map(str::to_owned);
            let columns = || serde_json::from_str::<Vec<String>>(row.text(5)).unwrap_or_default();
            match (row.int(0), row.text(4)) {
                (0, _) => objects.schemas.push((name.catalog, name.schema)),
                (1, _) => {
                    let table = Table {
                        name,
                        view_sql: text(4),
                        comment: text(5),
                        has_generated_columns: row.flag(6),
                        ..Table::default()
                    };
                    objects.tables.insert(folded(&table.name), table);
                }
                (2, "NOT NULL") => objects.amend(&name, |table| table.not_null.extend(columns())),
                (2, "PRIMARY KEY" | "UNIQUE") => {
                    objects.amend(&name, |table| table.unique.push(columns()))
                }
                (2, "FOREIGN KEY") => {
                    let parent = TableName::new(row.text(1), row.text(2), row.text(6));
                    objects.amend(&parent, |table| table.is_referenced = true);
                    let mut own = columns();
                    let theirs = own.split_off(own.len() / 2);
                    let pairs = own.into_iter().zip(theirs).collect();
                    objects.amend(&name, |table| table.foreign_keys.push((parent, pairs)));
                }
                (3, trigger) => {
                    let trigger = Trigger {
                        name: trigger.into(),
                        oid: row
                            .text(5)
                            .trim_start_matches(char::is_alphabetic)
                            .parse()
                            .unwrap_or_default(),
                        for_each_row: row.text(5).starts_with("ROW"),
                        sql: row.text(6).into(),
                    };
                    objects.amend(&name, |table| table.triggers.push(trigger));
                }
                _ => {}
            }
        }
        objects
    }

    fn amend(&mut self, name: &TableName, change: impl FnOnce(&mut Table)) {
        self.tables.get_mut(&folded(name)).map(change);
    }

    /// The table or view of this full name.
    pub fn get(&self, name: &TableName) -> Option<&Table> {
        self.tables.get(&folded(name))
    }

    /// The tables and views of one database.
    pub fn within<'a>(&'a self, catalog: &'a str) -> impl Iterator<Item = &'a Table> {
        self.tables
            .values()
            .filter(move |table| table.name.catalog == catalog)
    }

    /// The table or view that a name stands for. Temporary ones come first.
    pub fn resolve(&self, parts: &[String], path: &[(String, String)]) -> Option<&Table> {
        let temporary = candidates(parts, &[("temp".into(), "main".into())])
            .into_iter()
            .filter(|name| name.catalog == "temp");
        temporary
            .chain(candidates(parts, path))
            .find_map(|name| self.get(&name))
    }

    /// The names of a schema and of its database as they were created, if it exists.
    pub fn schema(&self, catalog: &str, schema: &str) -> Option<(String, String)> {
        let same = |(a, b): &&(String, String)| {
            a.eq_ignore_ascii_case(catalog) && b.eq_ignore_ascii_case(schema)
        };
        self.schemas.iter().find(same).cloned()
    }

    /// `stem`, or that with a number, such that no table of ours in `catalog` has the name.
    pub fn free_name(&self, catalog: &str, stem: &str, taken: &[String]) -> String {
        let is_free = |name: &String| {
            self.get(&TableName::new(catalog, SCHEMA, name)).is_none()
                && !taken.iter().any(|other| other.eq_ignore_ascii_case(name))
        };
        let numbered = (2..).map(|number| format!("{stem}_{number}"));
        [stem.to_owned()]
            .into_iter()
            .chain(numbered)
            .find(is_free)
            .expect("the numbers never end")
    }
}
