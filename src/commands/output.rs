//! The statement that shows a command's result.

use serde_json::Value;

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

/// As [`select`], for rows of JSON values. DuckDB parses one long text faster than many short ones.
pub fn select_values<const N: usize>(columns: [(&str, &str); N], rows: Vec<[Value; N]>) -> String {
    if rows.len() <= 1 {
        let expression = |value: &Value| value.as_str().map_or_else(|| value.to_string(), literal);
        return select(
            columns,
            &Vec::from_iter(rows.iter().map(|row| row.each_ref().map(expression))),
        );
    }
    let object =
        |values: [Value; N]| Value::from_iter(columns.iter().map(|(name, _)| *name).zip(values));
    let rows = Value::from_iter(rows.into_iter().map(object));
    let types = list(
        columns
            .iter()
            .map(|(name, ty)| format!(r#""{name}": "{ty}""#)),
    );
    format!(
        "SELECT unnest(from_json({}, '[{{{types}}}]'), recursive := true)",
        literal(&rows.to_string())
    )
}
