//! Compares a view with a fresh run of its query, using nothing of the extension's.

use std::sync::LazyLock;

use regex::Regex;

use crate::Result;
use crate::cli::{Cli, NULL, Row, literal};

static CREATE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r#"(?isx)
        \b CREATE \s+ (?: OR \s+ REPLACE \s+ )? MATERIALIZED \s+ VIEW \s+
        (?<if_not_exists> IF \s+ NOT \s+ EXISTS \s+ )?
        (?<name> (?: "[^"]*" | [\w.] )+ ) \s*
        (?<columns> \( (?: "[^"]*" | [^)] )* \) )? \s*
        (?: REFRESH \s+ (?: MANUAL | ON \s+ READ | EVERY \s* '[^']*' ) \s* )?
        AS \b (?<query> (?: '[^']*' | "[^"]*" | --[^\n]* | /\*.*?\*/ | [^;] )* )"#,
    )
    .unwrap()
});

static NUMBER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"-?\d+(?:\.\d+)?(?:e[+-]?\d+)?").unwrap());

/// What a view should hold.
pub struct Definition {
    pub name: String,
    pub if_not_exists: bool,
    /// The column list with its parentheses, or nothing.
    columns: String,
    query: String,
}

impl Definition {
    /// The definitions that the `CREATE MATERIALIZED VIEW` statements of `sql` give.
    pub fn all_in(sql: &str) -> impl Iterator<Item = Self> {
        CREATE.captures_iter(sql).map(|found| Self {
            name: found["name"].to_owned(),
            if_not_exists: found.name("if_not_exists").is_some(),
            columns: found.name("columns").map_or("", |m| m.as_str()).to_owned(),
            query: found["query"].to_owned(),
        })
    }

    /// How the view differs from its query, if it does.
    pub fn difference(&self, cli: &mut Cli, any_order: bool) -> Result<Option<String>> {
        let Self {
            name,
            columns,
            query,
            ..
        } = self;
        let expected = describe(cli, &format!("({query}\n) AS query{columns}"))?;
        let actual = describe(cli, name)?;
        if expected != actual {
            return Ok(Some(report("other columns", &expected, &actual)));
        }
        let tolerances: Vec<_> = expected
            .iter()
            .map(|column| tolerance(&column[1]))
            .collect();
        let same = |a: &Row, b: &Row| (0..a.len()).all(|i| close(&a[i], &b[i], tolerances[i]));

        let expected = cli.rows(query)?;
        let actual = cli.rows(&format!("FROM {name}"))?;
        let mut extra = actual.clone();
        let mut missing = expected.clone();
        missing.retain(|row| {
            let twin = extra.iter().position(|other| same(row, other));
            twin.map(|i| extra.swap_remove(i)).is_none()
        });
        if !missing.is_empty() || !extra.is_empty() {
            return Ok(Some(report("other rows", &missing, &extra)));
        }
        let in_order = expected.iter().zip(&actual).all(|(a, b)| same(a, b));
        if !in_order && !any_order && has_order_by(cli, query)? {
            return Ok(Some(report("another order", &expected, &actual)));
        }
        Ok(None)
    }
}

/// The name and type of each column.
fn describe(cli: &mut Cli, relation: &str) -> Result<Vec<Row>> {
    cli.rows(&format!(
        "SELECT column_name, column_type FROM (DESCRIBE FROM {relation})"
    ))
}

fn has_order_by(cli: &mut Cli, query: &str) -> Result<bool> {
    let modifiers = cli.rows(&format!(
        "SELECT json_serialize_sql({}) ->> '$.statements[0].node.modifiers[*].type'",
        literal(query)
    ))?;
    Ok(modifiers[0][0].contains("ORDER_MODIFIER"))
}

/// The relative error allowed in a column of this type.
fn tolerance(column_type: &str) -> Option<f64> {
    [("FLOAT", 1e-6), ("DOUBLE", 1e-9)]
        .into_iter()
        .find_map(|(name, tolerance)| column_type.contains(name).then_some(tolerance))
}

/// Whether two printed values agree. Each number in a list or struct gets the tolerance.
fn close(a: &str, b: &str, tolerance: Option<f64>) -> bool {
    let numbers = |text| {
        let found = NUMBER.find_iter(text);
        found.map(|number| number.as_str().parse::<f64>().expect("a number"))
    };
    // The sign of a computed NaN depends on the processor.
    let unsigned = |text: &str| text.replace("-nan", "nan");
    a == b
        || tolerance.is_some_and(|tolerance| {
            NUMBER
                .split(a)
                .map(unsigned)
                .eq(NUMBER.split(b).map(unsigned))
                && numbers(a).zip(numbers(b)).all(|(x, y)| {
                    x.signum() == y.signum() && (x - y).abs() <= tolerance * x.abs().max(y.abs())
                })
        })
}

fn report(what: &str, expected: &[Row], actual: &[Row]) -> String {
    let lines = |sign: char, rows: &[Row]| -> String {
        let line = |row: &Row| format!("\n{sign} {}", row.join(" | ").replace(NULL, "NULL"));
        rows.iter().take(20).map(line).collect()
    };
    format!(
        "{what} (-query, +view){}{}",
        lines('-', expected),
        lines('+', actual)
    )
}
