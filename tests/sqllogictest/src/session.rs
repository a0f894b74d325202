//! The database that a test file talks to: SQL goes to the CLI, and directives are handled here.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::Regex;
use sqllogictest::{DB, DBOutput, DefaultColumnType};

use crate::cli::{Cli, NULL, Output, Row, literal};
use crate::oracle::Definition;
use crate::{Error, Result};

/// The methods that run the view's whole query.
const RERUNS: [&str; 2] = ["full", "current_diff_recompute"];

static DIRECTIVE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?m)^\.(check|compare|define|reopen)\b(.*)$").unwrap());
static WORD: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#"(?:"[^"]*"|\S)+"#).unwrap());

pub struct Session {
    cli: Cli,
    /// In the order of their creation.
    views: Vec<Definition>,
    /// The row of `PRAGMA refresh` for each view that a cascade refreshed ahead of its `.check`.
    cascaded: HashMap<String, Row>,
}

impl Session {
    pub fn start() -> Result<Self> {
        Ok(Self {
            cli: open(&[])?,
            views: Vec::new(),
            cascaded: HashMap::new(),
        })
    }

    fn sql(&mut self, sql: &str, output: &mut Output) -> Result<()> {
        if sql.trim().is_empty() {
            return Ok(());
        }
        let printed = self.cli.run(sql)?;
        output.rows.extend(printed.rows);
        output.changes = printed.changes;
        self.remember(sql);
        Ok(())
    }

    fn remember(&mut self, sql: &str) {
        for definition in Definition::all_in(sql) {
            match self.position(&definition.name) {
                Some(_) if definition.if_not_exists => {}
                Some(known) => self.views[known] = definition,
                None => self.views.push(definition),
            }
        }
    }

    fn position(&self, view: &str) -> Option<usize> {
        self.views
            .iter()
            .position(|known| key(&known.name) == key(view))
    }

    /// The names that a directive's argument stands for.
    fn named(&self, argument: &str) -> Vec<String> {
        match argument {
            "*" if !self.views.is_empty() => {
                self.views.iter().map(|view| view.name.clone()).collect()
            }
            name => vec![name.to_owned()],
        }
    }

    fn directive(&mut self, verb: &str, rest: &str) -> Result<()> {
        let mut words: Vec<&str> = WORD.find_iter(rest).map(|word| word.as_str()).collect();
        let any_order = take_flag(&mut words, "-any-order");
        match (verb, words.as_slice()) {
            ("check", [views, method @ ..]) if method.len() <= 1 => {
                let (views, method) = (self.named(views), method.first().copied());
                views
                    .iter()
                    .try_for_each(|view| self.check(view, method, any_order))
            }
            ("compare", [views]) => {
                let views = self.named(views);
                views
                    .iter()
                    .try_for_each(|view| self.compare(view, any_order))
            }
            ("define", _) => {
                self.remember(&format!("CREATE MATERIALIZED VIEW {rest}"));
                Ok(())
            }
            ("reopen", arguments) => {
                self.cli.close()?;
                self.cli = open(arguments)?;
                Ok(())
            }
            _ => Err(Error::Directive(format!(".{verb}{rest}"))),
        }
    }

    fn check(&mut self, view: &str, expected: Option<&str>, any_order: bool) -> Result<()> {
        let refreshed = self
            .cli
            .rows(&format!("PRAGMA refresh({})", literal(view)))?;
        self.compare(view, any_order)?;

        let worked = refreshed.into_iter().filter(|row| row[1] != "noop");
        self.cascaded.extend(worked.map(|row| (key(&row[0]), row)));
        // The PRAGMA may qualify a name more or less than the test does.
        let (full, mut names) = (format!(".{}", key(view)), self.cascaded.keys());
        let reported = names.find(|name| {
            let name = format!(".{name}");
            name.ends_with(&full) || full.ends_with(&name)
        });
        let row = reported
            .cloned()
            .and_then(|name| self.cascaded.remove(&name));
        let (method, reason) = row
            .as_ref()
            .map_or(("noop", NULL), |row| (&row[1], &row[2]));
        let reran = RERUNS.contains(&method);
        let as_expected = match expected {
            None => !reran,
            Some("rerun") => reran,
            Some("any") => true,
            Some(expected) => method == expected,
        };
        as_expected.then_some(()).ok_or_else(|| Error::Method {
            view: view.to_owned(),
            method: method.to_owned(),
            reason: reason.replace(NULL, "NULL"),
            expected: expected.unwrap_or("no rerun of its query").to_owned(),
        })
    }

    fn compare(&mut self, view: &str, any_order: bool) -> Result<()> {
        let unknown = || Error::Directive(format!("no query is known for {view}; use .define"));
        let definition = &self.views[self.position(view).ok_or_else(unknown)?];
        match definition.difference(&mut self.cli, any_order)? {
            Some(difference) => Err(Error::Mismatch {
                view: view.to_owned(),
                difference,
            }),
            None => Ok(()),
        }
    }

    fn record(&mut self, text: &str) -> Result<Output> {
        let mut output = Output::default();
        let mut done = 0;
        for found in DIRECTIVE.captures_iter(text) {
            let line = found.get(0).expect("the whole match");
            self.sql(&text[done..line.start()], &mut output)?;
            self.directive(&found[1], &found[2])?;
            done = line.end();
        }
        self.sql(&text[done..], &mut output)?;
        Ok(output)
    }
}

impl DB for Session {
    type Error = Error;
    type ColumnType = DefaultColumnType;

    fn run(&mut self, text: &str) -> Result<DBOutput<DefaultColumnType>> {
        let Output { mut rows, changes } = match self.record(text) {
            // Returned as an error, a crash would satisfy `statement error`.
            Err(error @ Error::Died(..)) => panic!("{error}\n[SQL] {text}"),
            other => other?,
        };
        for value in rows.iter_mut().flatten() {
            match value.as_str() {
                NULL => *value = "NULL".into(),
                "" => *value = "(empty)".into(),
                _ => {}
            }
        }
        Ok(match rows.first() {
            None => DBOutput::StatementComplete(changes),
            Some(row) => DBOutput::Rows {
                types: vec![DefaultColumnType::Any; row.len()],
                rows,
            },
        })
    }

    fn shutdown(&mut self) {
        self.cli.close().unwrap_or_else(|error| panic!("{error}"));
    }
}

/// Starts the CLI and, unless `-no-extension` is among the arguments, loads the extension.
fn open(arguments: &[&str]) -> Result<Cli> {
    let mut arguments = arguments.to_vec();
    let bare = take_flag(&mut arguments, "-no-extension");
    let mut cli = Cli::start(&arguments)?;
    if !bare {
        let path = std::env::var("OPENIVM_EXTENSION");
        let path = path
            .as_deref()
            .unwrap_or("build/debug/openivm.duckdb_extension");
        cli.run(&format!(
            "LOAD {}",
            literal(&std::path::absolute(path)?.to_string_lossy())
        ))?;
        // On tables this small the cost model would rightly recompute, and test no rule.
        cli.run("SET openivm_refresh_mode = 'incremental'")?;
    }
    Ok(cli)
}

fn take_flag(words: &mut Vec<&str>, flag: &str) -> bool {
    words.extract_if(.., |word| *word == flag).count() > 0
}

/// A view's name without its quotes and letter case.
fn key(name: &str) -> String {
    name.replace('"', "").to_lowercase()
}
