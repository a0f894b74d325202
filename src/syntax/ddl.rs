//! What DuckDB's own DDL does to a table, view or schema. DuckDB has checked its syntax.

use super::tokens::Cursor;
use super::{Action, Alteration};

/// `None` leaves the statement to DuckDB.
pub fn parse(cursor: &mut Cursor<'_>) -> Option<Action> {
    if cursor.eat("ALTER TABLE") || cursor.eat("ALTER VIEW") {
        cursor.eat("IF EXISTS");
        let name = cursor.name().ok()?;
        let change = alteration(cursor)?;
        return Some(Action::Alter { name, change });
    }
    if cursor.eat("CREATE OR REPLACE VIEW") {
        let name = cursor.name().ok()?;
        return Some(Action::Replace { name });
    }
    if cursor.eat("CREATE TABLE") || cursor.eat("CREATE OR REPLACE TABLE") {
        let mut parents = Vec::new();
        while cursor.seek("REFERENCES") {
            parents.extend(cursor.name());
        }
        return (!parents.is_empty()).then_some(Action::Reference { parents });
    }
    if cursor.eat("CREATE TRIGGER") || cursor.eat("CREATE OR REPLACE TRIGGER") {
        let table = cursor.seek("ON").then(|| cursor.name())?.ok()?;
        let parents = vec![table];
        return cursor
            .seek("FOR EACH ROW")
            .then_some(Action::Reference { parents });
    }
    let kind = ["DROP TABLE", "DROP VIEW", "DROP SCHEMA"]
        .into_iter()
        .find(|words| cursor.eat(words))?;
    cursor.eat("IF EXISTS");
    let name = cursor.name().ok()?;
    let cascade = !cursor.eat("RESTRICT") && cursor.eat("CASCADE");
    cursor.end().ok()?;
    Some(match kind {
        "DROP SCHEMA" => Action::DropSchema { name, cascade },
        _ => Action::Drop {
            name,
            view: kind == "DROP VIEW",
            cascade,
        },
    })
}

fn alteration(cursor: &mut Cursor<'_>) -> Option<Alteration> {
    if cursor.eat("RENAME TO") {
        return cursor.identifier().ok().map(Alteration::Rename);
    }
    if cursor.eat("DROP CONSTRAINT") {
        return Some(Alteration::Other);
    }
    let Some(verb) = ["RENAME", "DROP", "ALTER", "ADD COLUMN"]
        .into_iter()
        .find(|words| cursor.eat(words))
    else {
        return Some(Alteration::Other);
    };
    cursor.eat("COLUMN");
    let _ = cursor.eat("IF EXISTS") || cursor.eat("IF NOT EXISTS");
    let path = cursor.name().ok()?.0;
    let column = path[0].clone();
    Some(match verb {
        _ if path.len() > 1 => Alteration::Retype(column),
        "RENAME" if cursor.eat("TO") => Alteration::RenameColumn {
            from: column,
            to: cursor.identifier().ok()?,
        },
        "DROP" => Alteration::DropColumn {
            column,
            cascade: cursor.eat("CASCADE"),
        },
        "ALTER" if cursor.eat("TYPE") || cursor.eat("SET DATA TYPE") => Alteration::Retype(column),
        _ => Alteration::Other,
    })
}
