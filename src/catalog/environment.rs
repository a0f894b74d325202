//! What a query's meaning depends on besides the data: settings, search path and variables.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Objects;
use crate::db::{self, Db, Guard};
use crate::quote::{TableName, ident};

/// The settings that can change a query's result, or whether it binds.
const SETTINGS: &[&str] = &[
    "TimeZone",
    "Calendar",
    "default_collation",
    "default_order",
    "default_null_order",
    "dialect_compatibility_mode",
    "disable_timestamptz_casts",
    "error_on_division_by_zero",
    "file_search_path",
    "ieee_floating_point_ops",
    "integer_division",
    "lambda_syntax",
    "old_implicit_casting",
    "order_by_non_integer_literal",
    "pivot_limit",
    "preserve_identifier_case",
    "regex_match_operator_semantics",
    "scalar_subquery_error_on_multiple_rows",
];

/// Generated SQL spells out what these did to the query, so they must not act again.
const SPELLED_OUT: &[(&str, &str)] = &[("default_collation", ""), ("integer_division", "false")];

/// Settings that hold for the statements that are queued while this lives.
#[derive(Default)]
#[must_use]
pub struct Overrides(Vec<Guard>);

impl Overrides {
    /// Also overrides each of `settings` that has another value now.
    pub fn and<'a>(
        mut self,
        db: &Db,
        settings: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Self, db::Error> {
        for (name, value) in settings {
            if db.setting(name).is_some_and(|current| current != value) {
                self.0.push(db.override_setting(name, value)?);
            }
        }
        Ok(self)
    }
}

/// The circumstances in which a view was created.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Environment {
    /// The name by which the query's text may call the view's own database.
    pub home: String,
    /// Where names are looked up. An empty catalog is the view's own.
    pub path: Vec<(String, String)>,
    /// The settings that bear on the result.
    pub settings: BTreeMap<String, String>,
    /// The variables that the query reads, each as an expression.
    pub variables: BTreeMap<String, String>,
}

impl Environment {
    /// That of a view named `view` created now. As in a plain view, its own schema comes first.
    pub fn current(db: &Db, view: &TableName) -> Self {
        let (own, others): (Vec<_>, Vec<_>) = db
            .search_path()
            .into_iter()
            .partition(|(catalog, _)| catalog.eq_ignore_ascii_case(&view.catalog));
        let schemas = [view.schema.clone()]
            .into_iter()
            .chain(own.into_iter().map(|(_, schema)| schema));
        let mut path: Vec<_> = schemas
            .chain(["main".into()])
            .map(|schema| (String::new(), schema))
            .collect();
        path.extend(others);
        path.dedup();
        let value = |name: &&str| Some((name.to_string(), db.setting(name)?));
        Self {
            home: view.catalog.clone(),
            path,
            settings: SETTINGS.iter().filter_map(value).collect(),
            variables: BTreeMap::new(),
        }
    }

    /// The schemas of the search path that still exist, for a view in `catalog`.
    pub fn search_path(&self, catalog: &str, objects: &Objects) -> Vec<(String, String)> {
        let place = |(name, schema): &(String, String)| {
            objects.schema(if name.is_empty() { catalog } else { name }, schema)
        };
        self.path.iter().filter_map(place).collect()
    }

    /// The settings under which to run the query's own text.
    pub fn for_query(&self, db: &Db, path: &[(String, String)]) -> Result<Overrides, db::Error> {
        let entries: Vec<_> = path
            .iter()
            .map(|(catalog, schema)| format!("{}.{}", ident(catalog), ident(schema)))
            .collect();
        let path = entries.join(",");
        Overrides::default().and(db, self.stored().chain([("search_path", path.as_str())]))
    }

    /// The settings under which to run SQL generated from the query's plan.
    pub fn for_program(&self, db: &Db) -> Result<Overrides, db::Error> {
        Overrides::default().and(db, self.program_settings())
    }

    /// The values that [`Self::for_program`] sets.
    pub fn program_settings(&self) -> impl Iterator<Item = (&str, &str)> {
        let neutral = |name| {
            SPELLED_OUT
                .iter()
                .find(|(spelled, _)| *spelled == name)
                .copied()
        };
        self.stored()
            .map(move |(name, value)| neutral(name).unwrap_or((name, value)))
    }

    fn stored(&self) -> impl Iterator<Item = (&str, &str)> {
        self.settings
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str()))
    }
}
