//! Relations that DuckDB shows no plan for, such as files. A stand-in takes their place in the query.

use super::Source;
use crate::quote::{ident, list, literal};

/// The table function behind a stand-in. Its first argument is [`MARK`] and a [`Label`] in JSON.
pub(super) const FUNCTION: &str = "repeat_row";
const MARK: &str = "openivm:";

/// The description of the relation, and the names of its columns.
type Label = (String, Vec<String>);

/// A `SELECT` of `columns`, each a name and a type, that [`super::lower`] takes for
/// [`super::Relation::External`] with this `description`.
pub fn stand_in(description: &str, columns: &[(String, String)]) -> String {
    let names: Vec<_> = columns.iter().map(|(name, _)| name.clone()).collect();
    let item = |(i, name): (usize, &String)| format!("column{} AS {}", i + 1, ident(name));
    let items = list(names.iter().enumerate().map(item));
    format!(
        "SELECT {items} FROM system.main.{FUNCTION}({}, {}, num_rows := 0)",
        literal(&format!(
            "{MARK}{}",
            serde_json::json!([description, names])
        )),
        list(columns.iter().map(|(_, ty)| format!("NULL::{ty}")))
    )
}

/// The description and the column names of a stand-in, given its function's first argument.
pub fn stand_in_label(argument: &str) -> Option<Label> {
    serde_json::from_str(argument.strip_prefix(MARK)?).ok()
}

impl Source {
    /// A subquery with the right columns that fails when run, for an external relation whose
    /// contents were not given.
    pub(crate) fn absent(&self) -> String {
        let items =
            (self.columns.iter()).map(|(name, ty)| format!("NULL::{ty} AS {}", ident(name)));
        format!(
            "(SELECT {} WHERE error('openivm: a source was read without being surveyed'))",
            list(items.chain(["1".into()]))
        )
    }
}
