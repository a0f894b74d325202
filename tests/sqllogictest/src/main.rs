//! Runs every `sql_tests/**/*.test` against the stock DuckDB CLI. `sql_tests/README.md` has the
//! format.

mod cli;
mod oracle;
mod session;

use std::path::Path;

use libtest_mimic::{Arguments, Failed, Trial};
use sqllogictest::Runner;

use session::Session;

/// Why a record failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// What the CLI wrote to its standard error.
    #[error("{0}")]
    Sql(String),
    #[error("the CLI ended with {0}\n{1}")]
    Died(std::process::ExitStatus, String),
    #[error("cannot run the CLI: {0}")]
    Io(#[from] std::io::Error),
    #[error("bad directive: {0}")]
    Directive(String),
    #[error("{view} differs from its query: {difference}")]
    Mismatch { view: String, difference: String },
    #[error("{view} was refreshed by {method} (reason: {reason}), expected {expected}")]
    Method {
        view: String,
        method: String,
        reason: String,
        expected: String,
    },
}

type Result<T> = std::result::Result<T, Error>;

fn run_file(path: &Path) -> std::result::Result<(), Failed> {
    let dir = tempfile::tempdir()?;
    let script = std::fs::read_to_string(path)?;
    let script = script.replace("__TEST_DIR__", &dir.path().to_string_lossy());
    let mut runner = Runner::new(|| async { Session::start() });
    let outcome = runner.run_script_with_name(&script, path.to_string_lossy());
    runner.shutdown();
    Ok(outcome?)
}

fn main() {
    let trials: Vec<Trial> = glob::glob("sql_tests/**/*.test")
        .expect("the pattern is valid")
        .map(|path| path.expect("sql_tests is readable"))
        .map(|path| Trial::test(path.display().to_string(), move || run_file(&path)))
        .collect();
    assert!(!trials.is_empty(), "run this from the repository's root");
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}
