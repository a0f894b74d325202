//! Drives a command on one connection, a statement at a time. See `bridge/connection.hpp`.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use libduckdb_sys::v2::*;
use parking_lot::Mutex;

use super::api::{self, Error, Parsed, Result};
use super::bridge::*;
use super::client::{Client, Loan, Overridden};
use super::grammar::Parser;
use super::instance::{Instance, Turn};
use super::plans::{Plans, Step};
use super::stack::on_deep_stack;
use crate::commands;
use crate::db::{Db, Job, Row, Shown, Start, Statement};
use crate::quote::literal;
use crate::syntax::Command;

/// The cheapest statement there is. It takes no snapshot of any database.
const IDLE: &str = "RESET VARIABLE openivm_idle;";
const PLACEHOLDERS: &str = "RESET VARIABLE openivm_idle;RESET VARIABLE openivm_idle;";
/// Between waits for the turn, an idle statement gives the client a chance to interrupt.
const TURN_PATIENCE: Duration = Duration::from_millis(20);

/// A command that has not started.
pub struct Task {
    pub start: Start,
    pub takes_turn: bool,
}

impl From<Command> for Task {
    fn from(command: Command) -> Self {
        Self {
            takes_turn: command.writes(),
            start: Box::new(|db| {
                Box::pin(async {
                    commands::run(db, command)
                        .await
                        .map_err(|error| error.to_string())
                })
            }),
        }
    }
}

enum Phase {
    Waiting(Task),
    Running(Job),
    /// The command has ended, with the statement that gives its result.
    Ended(Option<Shown>),
}

/// A command that DuckDB is running as a query.
struct Run {
    client: Client,
    loan: Arc<Loan>,
    db: Db,
    phase: Phase,
    /// Held until the query's transaction has committed.
    turn: Option<Turn>,
    /// The rest of the SQL that was last parsed.
    parsed: VecDeque<Parsed>,
    overridden: Option<Overridden>,
    /// The statement that comes before any other of the command: its result, or one whose plan is being made.
    waiting: Option<Statement>,
    /// Whether the command waits for the rows of that SQL.
    replies: bool,
    reply: Vec<Row>,
    /// Whether that SQL is the command's result.
    concluding: bool,
}

pub struct Connection {
    instance: Arc<Instance>,
    staged: Option<(Client, Task)>,
    run: Option<Run>,
    plans: Plans,
}

impl Connection {
    /// Makes `task` the command of the query that expands into the SQL which this returns.
    pub unsafe fn stage(
        instance: &Arc<Instance>,
        context: duckdb_v2_context_handle,
        task: Task,
    ) -> &'static str {
        let client = Client::new(context);
        let connection = bridge_connection(client.context, Arc::as_ptr(instance).cast());
        (*connection.cast::<Self>().cast_mut()).staged = Some((client, task));
        PLACEHOLDERS
    }

    unsafe fn begin(&mut self) {
        let Some((client, task)) = self.staged.take() else {
            return;
        };
        // A PRAGMA that was only prepared leaves its task behind for some other query to find.
        if api::text(bridge_first_statement(client.context)) != IDLE {
            return;
        }
        let loan = Arc::new(Loan {
            instance: self.instance.clone(),
            client: Mutex::new(None),
        });
        let run = self.run.insert(Run {
            client,
            db: Db::new(loan.clone()),
            loan,
            phase: Phase::Waiting(task),
            turn: None,
            parsed: VecDeque::new(),
            overridden: None,
            waiting: None,
            replies: false,
            reply: Vec::new(),
            concluding: false,
        });
        run.schedule(|run| run.next(&mut self.plans));
    }

    unsafe fn statement_ended(
        &mut self,
        succeeded: bool,
        rows: duckdb_v2_column_data_collection_handle,
    ) {
        let Some(run) = &mut self.run else { return };
        self.plans.release(&run.client, succeeded);
        if !succeeded {
            // The query is ending, and perhaps the connection with it.
            run.overridden = None;
            return;
        }
        run.schedule(|run| {
            if run.replies && run.parsed.is_empty() {
                run.replies = false;
                run.reply = run.client.rows(rows)?;
            }
            run.next(&mut self.plans)
        });
    }
}

impl Run {
    /// Gives DuckDB the statement that `next` finds, or else one that raises its error.
    unsafe fn schedule(&mut self, next: impl FnOnce(&mut Self) -> Result<Parsed>) {
        match api::catching(|| next(self)) {
            Ok(statement) => {
                let last = self.concluding && self.parsed.is_empty() && self.waiting.is_none();
                bridge_schedule(self.client.context, statement.release(), !last);
            }
            Err(error) => self.fail(&error),
        }
    }

    unsafe fn fail(&mut self, error: &Error) {
        self.overridden = None;
        let sql = format!("SELECT system.main.error({})", literal(&error.0));
        let raise = Parser::of(self.client.context).and_then(|parser| parser.statement(&sql));
        // Failing even that, the bridge's own placeholder fails the query.
        if let Ok(raise) = raise {
            bridge_schedule(self.client.context, raise.release(), true);
        }
    }

    unsafe fn next(&mut self, plans: &mut Plans) -> Result<Parsed> {
        let parser = Parser::of(self.client.context)?;
        loop {
            if let Some(statement) = self.parsed.pop_front() {
                return Ok(statement);
            }
            self.overridden = None;
            if let Some(statement) = self.waiting.take().or_else(|| self.db.next_statement()) {
                self.load(&parser, plans, statement)?;
                continue;
            }
            match std::mem::replace(&mut self.phase, Phase::Ended(None)) {
                Phase::Waiting(task) => {
                    if task.takes_turn {
                        self.turn = self.loan.instance.take_turn(TURN_PATIENCE);
                        if self.turn.is_none() {
                            self.phase = Phase::Waiting(task);
                            return parser.statement(IDLE);
                        }
                    }
                    self.phase = Phase::Running((task.start)(self.db.clone()));
                }
                Phase::Running(job) => self.phase = self.poll(job)?,
                Phase::Ended(output) => {
                    self.concluding = true;
                    self.waiting = Some(output.unwrap_or_else(|| IDLE.to_owned().into()).0);
                }
            }
        }
    }

    unsafe fn load(
        &mut self,
        parser: &Parser,
        plans: &mut Plans,
        statement: Statement,
    ) -> Result<()> {
        plans.review(&self.client, &statement);
        self.overridden = self.client.apply(&plans.overrides(&statement))?;
        self.replies = statement.replies;
        if statement.moves_on {
            bridge_move_on(self.client.context);
        }
        let Some(params) = &statement.cached else {
            self.parsed = parser.script(&statement.sql)?.into();
            return Ok(());
        };
        let (Step::Prepare(parsed) | Step::Execute(parsed)) =
            match plans.step(&self.client, &statement, params)? {
                step @ Step::Prepare(_) => {
                    (self.replies, self.waiting) = (false, Some(statement));
                    step
                }
                step => step,
            };
        self.parsed.push_back(parsed);
        Ok(())
    }

    fn poll(&mut self, mut job: Job) -> Result<Phase> {
        self.db.answer(std::mem::take(&mut self.reply));
        *self.loan.client.lock() = Some(self.client);
        let phase =
            on_deep_stack(
                || match job.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                    Poll::Pending => Ok(Phase::Running(job)),
                    Poll::Ready(output) => output.map(Phase::Ended).map_err(Error),
                },
            );
        *self.loan.client.lock() = None;
        phase
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        if let Phase::Running(job) = std::mem::replace(&mut self.phase, Phase::Ended(None)) {
            let _ = on_deep_stack(|| {
                drop(job);
                Ok(())
            });
        }
    }
}

/// Runs a hook that has no way to report a panic.
fn hook(body: impl FnOnce()) {
    let _ = api::catching(|| {
        body();
        Ok(())
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn openivm_connection_new(instance: *const Instance) -> Box<Connection> {
    Arc::increment_strong_count(instance);
    Box::new(Connection {
        instance: Arc::from_raw(instance),
        staged: None,
        run: None,
        plans: Plans::new(),
    })
}

#[unsafe(no_mangle)]
extern "C" fn openivm_connection_drop(connection: Box<Connection>, was_last: bool) {
    hook(|| {
        if was_last {
            connection.instance.door.last_connection_closed();
        }
        drop(connection);
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn openivm_query_begin(connection: &mut Connection) {
    hook(|| connection.begin());
}

#[unsafe(no_mangle)]
unsafe extern "C" fn openivm_statement_end(
    connection: &mut Connection,
    succeeded: bool,
    rows: duckdb_v2_column_data_collection_handle,
) {
    hook(|| connection.statement_ended(succeeded, rows));
}

#[unsafe(no_mangle)]
extern "C" fn openivm_query_end(connection: &mut Connection, revisit: bool) {
    hook(|| {
        if let Some(run) = connection.run.take() {
            unsafe { connection.plans.release(&run.client, run.concluding) };
        }
        if revisit {
            connection.instance.opened();
        }
    });
}
