//! The one place where users' names and text become SQL.

use std::fmt;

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

/// The full name of a table or view. It displays as quoted SQL.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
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
