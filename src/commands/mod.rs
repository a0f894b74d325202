//! Create, refresh, drop, inspect and schedule.

mod alter;
mod analysis;
mod compile;
mod cost;
mod create;
mod ddl;
mod definition;
mod drop;
mod facts;
mod inspect;
mod install;
mod on_read;
mod output;
mod parsed;
mod references;
mod refresh;
mod schedule;
mod session;
mod stand_ins;
mod substitute;
mod upsert;
mod variant;
mod verify;

use crate::catalog::{self, Store};
use crate::db::{self, Db, Shown};
use crate::syntax::Command;
use session::Session;

/// Why a command failed.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error("Materialized view {0} does not exist")]
    NoSuchView(String),
    #[error("{0} is not a materialized view")]
    NotMaterialized(String),
    #[error("Cannot create materialized view {name}: {why}")]
    CannotCreate { name: String, why: String },
    #[error("The query of materialized view {name} no longer binds: {why}")]
    Broken { name: String, why: String },
    #[error("Cannot refresh {name} incrementally: {reason}")]
    NotIncremental { name: String, reason: String },
    #[error("Cannot {action}, because these materialized views depend on it: {views}. {remedy}")]
    InUse {
        action: String,
        views: String,
        remedy: &'static str,
    },
    #[error(
        "Database {0} is read-only; attach it without READ_ONLY to change its materialized views"
    )]
    ReadOnly(String),
    #[error("{0} cannot be refreshed on read, because a view cannot hold a PIVOT with no IN list")]
    NotOnRead(String),
    #[error("REFRESH EVERY needs an interval from 1 second to 100 years, not {0}")]
    BadInterval(String),
    #[error("ivm_upsert: {0}")]
    Upsert(String),
    #[error(transparent)]
    Store(#[from] catalog::Error),
    #[error(transparent)]
    Db(#[from] db::Error),
}

type Result<T, E = Error> = std::result::Result<T, E>;

/// Runs a command, and gives the statement whose result the user gets.
pub async fn run(db: Db, command: Command) -> Result<Option<Shown>> {
    let session = &mut Session::new(db);
    let sql = match command {
        Command::Refresh { name, method } => {
            return refresh::one(session, &name, method).await.map(Some);
        }
        Command::RefreshAll => return refresh::all(session).await.map(Some),
        Command::Create(create) => create::create(session, create).await?,
        Command::Drop {
            name,
            if_exists,
            cascade,
        } => drop::drop(session, &name, if_exists, cascade)
            .await
            .map(|()| None)?,
        Command::Cost(name) => Some(cost::show_cost(session, &name).await?),
        Command::History(name) => Some(cost::show_history(session, &name).await?),
        Command::List => Some(inspect::list(session).await?),
        Command::Explain(name) => Some(inspect::explain(session, &name).await?),
        Command::Verify(name) => Some(verify::verify(session, &name).await?),
        Command::Upsert(name) => Some(upsert::upsert(session, &name).await?),
        Command::Status(name) => Some(schedule::status(session, &name).await?),
        Command::SetSchedule { name, schedule } => alter::set_schedule(session, &name, &schedule)
            .await
            .map(|()| None)?,
        Command::Rename { name, to } => alter::rename(session, &name, &to).await.map(|()| None)?,
        Command::Ddl(ddl) => ddl::run(session, ddl).await?,
    };
    Ok(sql.map(Shown::from))
}

/// Runs after the extension is loaded, a database attached or a schedule changed.
pub async fn opened(db: Db) -> Result<()> {
    let mut stores = Vec::new();
    for catalog in Store::catalogs(&db).await {
        // A database that cannot be read is refused when it is used, and hinders no other.
        stores.extend(Store::open(&db, &catalog).await.ok().flatten());
    }
    schedule::review(&db, &stores).await;
    Ok(())
}
