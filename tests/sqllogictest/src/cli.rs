//! One process of the stock DuckDB CLI, driven over pipes.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::LazyLock;

use regex::Regex;
use tempfile::TempDir;

use crate::{Error, Result};

/// Stands for NULL in a [`Row`], so that it differs from the string `'NULL'`.
pub const NULL: &str = "\x1c";

// ASCII's separator characters frame the output, since values may hold newlines and commas.
const END_OF_VALUE: char = '\x1f';
const END_OF_ROW: char = '\x1e';
const END_OF_OUTPUT: u8 = 0x1d;

/// The line that `.changes on` prints after each batch of statements.
static CHANGES: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"changes: +(\d+) +total_changes: \d+\n").unwrap());

pub type Row = Vec<String>;

/// What a script printed.
#[derive(Default)]
pub struct Output {
    pub rows: Vec<Row>,
    /// The number of rows that the last write changed.
    pub changes: u64,
}

pub struct Cli {
    process: Child,
    stdout: BufReader<ChildStdout>,
    stderr: File,
    dir: TempDir,
}

impl Cli {
    pub fn start(arguments: &[&str]) -> Result<Self> {
        let dir = tempfile::tempdir()?;
        let stderr = dir.path().join("stderr");
        let mut process = Command::new(std::env::var("DUCKDB").unwrap_or("duckdb".into()))
            .args(["-unsigned", "-batch", "-no-init", "-no-agent"])
            .args(["-list", "-noheader", "-nullvalue", NULL])
            .args(["-separator", &END_OF_VALUE.to_string()])
            .args(["-newline", &END_OF_ROW.to_string()])
            .args(["-cmd", ".changes on"])
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(File::create(&stderr)?)
            .spawn()?;
        Ok(Self {
            stdout: BufReader::new(process.stdout.take().expect("stdout is piped")),
            stderr: File::open(stderr)?,
            process,
            dir,
        })
    }

    pub fn run(&mut self, sql: &str) -> Result<Output> {
        // Through a file, so that an unterminated string cannot swallow the end marker.
        let script = self.dir.path().join("script.sql");
        fs::write(&script, sql)?;
        let marker = END_OF_OUTPUT as char;
        let request = format!(".read '{}'\n.print {marker}\n", script.display());
        let stdin = self.process.stdin.as_mut().expect("the CLI is open");
        let sent = stdin.write_all(request.as_bytes());

        let mut printed = Vec::new();
        self.stdout.read_until(END_OF_OUTPUT, &mut printed)?;
        if sent.is_err() || printed.pop() != Some(END_OF_OUTPUT) {
            return Err(Error::Died(self.process.wait()?, self.errors()?));
        }
        self.stdout.skip_until(b'\n')?;
        match self.errors()? {
            errors if errors.is_empty() => Ok(parse(&String::from_utf8_lossy(&printed))),
            errors => Err(Error::Sql(errors)),
        }
    }

    pub fn rows(&mut self, sql: &str) -> Result<Vec<Row>> {
        Ok(self.run(sql)?.rows)
    }

    /// Ends the process as a user would, and fails if it crashes on the way out.
    pub fn close(&mut self) -> Result<()> {
        let status = self.process.wait()?;
        match status.code() {
            // The CLI exits with 1 if any statement has failed.
            Some(0 | 1) => Ok(()),
            _ => Err(Error::Died(status, self.errors()?)),
        }
    }

    fn errors(&mut self) -> Result<String> {
        let mut bytes = Vec::new();
        self.stderr.read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).trim().to_owned())
    }
}

fn parse(printed: &str) -> Output {
    let changes = CHANGES.captures_iter(printed).last();
    Output {
        changes: changes.map_or(0, |line| line[1].parse().expect("digits")),
        rows: CHANGES
            .replace_all(printed, "")
            .split_terminator(END_OF_ROW)
            .map(|row| row.split(END_OF_VALUE).map(str::to_owned).collect())
            .collect(),
    }
}

/// `text` as a SQL string.
pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}
