//! The one place where users' names and text become SQL.

use std::fmt;

use serde::{Deserialize, Serialize};

/// `name` as a quoted identifier.
pub fn ident(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// `text` as a string expression.
pub fn literal(text: &str) -> String {
    let quoted = format!("'{}'", text.replace('\'', "''"));
    if text.contains('\0') {
        // DuckDB takes SQL as a C string.
        format!("({})", quoted.replace('\0', "' || chr(0) || '"))
    } else {
        quoted
    }
}

/// `items` with commas between them.
pub fn list(items: impl IntoIterator<Item = impl fmt::Display>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    items.join(", ")
}

/// Whether `name` may be an identifier in `sql`, which could not be parsed.
pub fn mentions(sql: &str, name: &str) -> bool {
    let (sql, name) = (sql.to_lowercase(), name.to_lowercase().replace('"', "\"\""));
    let in_word = |c: char| c.is_alphanumeric() || c == '_';
    sql.match_indices(&name).any(|(at, _)| {
        !sql[..at].ends_with(in_word) && !sql[at + name.len()..].starts_with(in_word)
    })
}

/// The full name of a table or view. It displays as quoted SQL.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TableName {
    /// The attached database. It changes with the file's name, so it is never stored.
    /// When empty it is left out, as the text of a stored view or trigger needs.
    pub catalog: String,
    /// The schema.
    pub schema: String,
    /// The table or view.
    pub name: String,
}

impl TableName {
    /// The name with these parts.
    pub fn new(catalog: &str, schema: &str, name: &str) -> Self {
        Self {
            catalog: catalog.into(),
            schema: schema.into(),
            name: name.into(),
        }
    }

    /// Whether both name the same object. DuckDB ignores the case of ASCII letters.
    pub fn is(&self, other: &Self) -> bool {
        self.name.eq_ignore_ascii_case(&other.name)
            && self.schema.eq_ignore_ascii_case(&other.schema)
            && self.catalog.eq_ignore_ascii_case(&other.catalog)
    }

    /// The name as a message shows it.
    pub fn label(&self) -> String {
        match (self.catalog.as_str(), self.schema.as_str()) {
            ("", "main") => self.name.clone(),
            ("", schema) => format!("{schema}.{}", self.name),
            (catalog, schema) => format!("{catalog}.{schema}.{}", self.name),
        }
    }

    /// The full name of one that is stored in `catalog`.
    pub fn within(&self, catalog: &str) -> Self {
        match self.catalog.as_str() {
            "" => Self::new(catalog, &self.schema, &self.name),
            _ => self.clone(),
        }
    }

    /// This name as an object stored in `catalog` must spell it.
    pub fn relative_to(&self, catalog: &str) -> Self {
        let mut name = self.clone();
        if name.catalog == catalog {
            name.catalog.clear();
        }
        name
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.catalog.is_empty() {
            write!(f, "{}.", ident(&self.catalog))?;
        }
        write!(f, "{}.{}", ident(&self.schema), ident(&self.name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_are_doubled() {
        assert_eq!(ident(r#"say "hi""#), r#""say ""hi""""#);
        assert_eq!(literal("it's"), "'it''s'");
        assert_eq!(literal("a\0b"), "('a' || chr(0) || 'b')");
    }
}
