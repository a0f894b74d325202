//! The statement that shows a command's result.

use serde_json::Value;

use crate::db::{Param, Shown};
use crate::quote::{ident, list, literal};

/// A text, or NULL.
pub fn text(value: Option<&str>) -> String {
    value.map_or("NULL".into(), literal)
}

/// A number or flag, or NULL.
pub fn value(value: Option<impl ToString>) -> String {
    value.map_or("NULL".into(), |value| value.to_string())
}

/// A `SELECT` of `rows` of expressions, under these column names and types.
pub fn select<const N: usize>(columns: [(&str, &str); N], rows: &[[String; N]]) -> String {
    let project = |values: &[String]| {
        let item = |((name, ty), value): (&(&str, &str), &String)| match value.starts_with('\'')
            && *ty == "VARCHAR"
        {
            true => format!("{value} AS {}", ident(name)),
            false => format!("({value})::{ty} AS {}", ident(name)),
        };
        format!("SELECT {}", list(columns.iter().zip(values).map(item)))
    };
    match rows {
        [] => project(&vec!["NULL".into(); N]) + " LIMIT 0",
        [row] => project(row),
        _ => {
            let positions: Vec<_> = (0..N).map(|i| format!("col{i}")).collect();
            let values = list(rows.iter().map(|row| format!("({})", list(row))));
            format!("{} FROM (VALUES {values})", project(&positions))
        }
    }
}

/// As [`select`], for rows of JSON values. They are a parameter, so that the plan can be kept.
pub fn select_values<const N: usize>(columns: [(&str, &str); N], rows: Vec<[Value; N]>) -> Shown {
    let object =
        |values: [Value; N]| Value::from_iter(columns.iter().map(|(name, _)| *name).zip(values));
    let rows = Value::from_iter(rows.into_iter().map(object));
    let types = list(
        columns
            .iter()
            .map(|(name, ty)| format!(r#""{name}": "{ty}""#)),
    );
    Shown::new(
        format!("SELECT unnest(from_json($1::VARCHAR, '[{{{types}}}]'), recursive := true)"),
        Some(vec![Param::Text(rows.to_string())]),
    )
}
