//! Create, refresh, drop, inspect and schedule.

use crate::db::Db;
use crate::syntax::Command;

/// Why a command failed.
#[derive(Debug, thiserror::Error)]
#[error("not implemented: {0:?}")]
pub struct Error(Box<Command>);

/// Runs a command, and gives the statement whose result the user gets.
pub async fn run(_: Db, command: Command) -> Result<Option<String>, Error> {
    Err(Error(Box::new(command)))
}

/// Runs after the extension is loaded or a database attached.
pub async fn opened(_: Db) -> Result<(), Error> {
    Ok(())
}
