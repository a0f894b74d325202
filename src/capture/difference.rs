//! The exact difference of two bags of rows.

use serde::{Deserialize, Serialize};

use crate::plan::Type;
use crate::quote::{ident, list};
use crate::rewrite::WEIGHT;

/// A column of a change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    /// Its name.
    pub name: String,
    /// Its type as SQL, with no collation.
    #[serde(rename = "type")]
    pub ty: String,
    /// Whether values can compare equal and yet differ, as `0.0` and `-0.0` do.
    pub loose: bool,
    /// Whether it has a collation.
    pub collated: bool,
}

impl Column {
    /// A column of a plan.
    pub fn new(name: &str, ty: &Type) -> Self {
        Self {
            name: name.into(),
            ty: ty.to_string(),
            loose: ty.has_loose_equality(),
            collated: ty.collation().is_some(),
        }
    }

    /// A column of which nothing is known but its name.
    pub fn unknown(name: &str) -> Self {
        Self {
            name: name.into(),
            ty: String::new(),
            loose: true,
            collated: true,
        }
    }
}

/// Each of `columns`, followed by a comma.
pub(super) fn leading(columns: &[Column]) -> String {
    columns
        .iter()
        .map(|column| ident(&column.name) + ", ")
        .collect()
}

/// A value that is equal only for identical values of `expr`.
pub(super) fn representation(expr: &str) -> String {
    format!("encode({expr}::VARCHAR)")
}

/// `rows`, a relation of `columns` and a weight, without the rows that cancel. Weights are 1 or -1.
pub(super) fn net(columns: &[Column], rows: &str) -> String {
    let inexact = columns
        .iter()
        .filter(|column| column.loose || column.collated);
    let exact = inexact.map(|column| match column.ty.contains("VARIANT") {
        // The text of a variant does not show the types within it.
        true => format!(
            "variant_to_parquet_variant({}::VARIANT)",
            ident(&column.name)
        ),
        false => representation(&ident(&column.name)),
    });
    let keys = list(
        columns
            .iter()
            .map(|column| ident(&column.name))
            .chain(exact),
    );
    let names = leading(columns);
    format!(
        "SELECT {names}unnest(repeat([sign({WEIGHT})], abs({WEIGHT})::BIGINT)) AS {WEIGHT} FROM \
         (SELECT {names}sum({WEIGHT}) AS {WEIGHT} FROM {rows} GROUP BY ({keys})) WHERE {WEIGHT} <> 0"
    )
}

/// The change, as `columns` and a weight, that turns the relation `old` into `new`.
pub fn difference(columns: &[Column], old: &str, new: &str) -> String {
    let names = leading(columns);
    net(
        columns,
        &format!("(SELECT {names}1 AS {WEIGHT} FROM {new} UNION ALL SELECT {names}-1 FROM {old})"),
    )
}
