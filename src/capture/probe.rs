//! What is pending, for any number of views in one statement, and how a view consumes it.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::external::Advance;
use super::log::{BATCH, IMAGE, Log, MARKER, SINGLE_MATCH};
use super::{Bookkeeping, Capture, Pending, Span};
use crate::catalog::cursors::{self, NO_VIEW};
use crate::catalog::{Store, ViewId};
use crate::db::{Db, Param};
use crate::quote::{list, literal};
use crate::rewrite::WEIGHT;

/// The rows of a log that share a batch.
#[derive(Debug)]
struct Group {
    batch: Option<i64>,
    inserts: u64,
    deletes: u64,
    markers: u64,
    /// The highest image among them, which only updated rows have.
    image: Option<u64>,
}

#[derive(Debug, Default)]
struct LogState {
    groups: Vec<Group>,
    cursors: HashMap<ViewId, i64>,
}

impl LogState {
    fn pending(&self, view: ViewId) -> impl Iterator<Item = &Group> {
        let cursor = self.cursor(view);
        self.groups
            .iter()
            .filter(move |group| group.batch.is_none_or(|batch| batch > cursor))
    }

    fn span(&self, view: ViewId) -> Span {
        if self.pending(view).count() == self.groups.len() {
            Span::All
        } else if self.pending(view).all(|group| group.batch.is_none()) {
            Span::Fresh
        } else {
            Span::After
        }
    }

    /// The cursors of the other views.
    fn others(&self, view: ViewId) -> impl Iterator<Item = i64> {
        let others = self
            .cursors
            .iter()
            .filter(move |(id, _)| ![view, NO_VIEW].contains(id));
        others.map(|(_, cursor)| *cursor)
    }

    /// A batch that no other view has passed. A view that is ahead of all goes on with its own, so
    /// that the batches stay few while another view lags.
    fn next_batch(&self, view: ViewId) -> i64 {
        let batches = self.groups.iter().filter_map(|group| group.batch);
        self.others(view)
            .map(|cursor| cursor + 1)
            .chain(batches)
            .fold(self.cursor(view), i64::max)
    }

    fn cursor(&self, view: ViewId) -> i64 {
        self.cursors.get(&view).copied().unwrap_or_default()
    }
}

/// The state of some sources. It holds until the transaction writes to one of them.
#[derive(Debug)]
pub struct Probe {
    /// How long reading the logs took.
    pub took: Duration,
    catalog: String,
    logs: HashMap<String, LogState>,
    may_write: bool,
    /// What each view's surveys have left to store, by the source's place among the view's.
    advances: Mutex<HashMap<(ViewId, usize), Advance>>,
    generations: HashMap<ViewId, i64>,
}

impl Probe {
    /// Reads the state of `sources` for a refresh, first recording changes that nothing else records.
    pub async fn for_refresh<'a>(
        db: &Db,
        store: &Store,
        sources: impl Iterator<Item = &'a Capture>,
    ) -> Self {
        let logs = distinct_logs(sources);
        for log in logs.iter().filter(|_| !store.read_only) {
            log.catch_up(db, store).await;
        }
        Self::read(db, store, &logs, store.read_only).await
    }

    /// Reads the state of `sources`, and writes nothing.
    pub async fn peek<'a>(
        db: &Db,
        store: &Store,
        sources: impl Iterator<Item = &'a Capture>,
    ) -> Self {
        Self::read(db, store, &distinct_logs(sources), true).await
    }

    /// Reads what has been recorded.
    pub(super) async fn logged<'a>(
        db: &Db,
        store: &Store,
        sources: impl Iterator<Item = &'a Capture>,
    ) -> Self {
        Self::read(db, store, &distinct_logs(sources), false).await
    }

    async fn read(db: &Db, store: &Store, logs: &[&Log], with_unlogged: bool) -> Self {
        let mut states: Vec<_> = logs.iter().map(|_| LogState::default()).collect();
        let (mut generations, started) = (HashMap::new(), Instant::now());
        let mut rows = Vec::new();
        // Grouping takes twice as long, and mostly a log holds one batch.
        for by_batch in [false, true].into_iter().filter(|_| !logs.is_empty()) {
            rows = db
                .query_cached(&census(store, logs, with_unlogged, by_batch).into(), &[])
                .await;
            if !rows.iter().any(|row| row.flag(1)) {
                break;
            }
        }
        for row in rows {
            let numbers = row.text(2).to_ascii_lowercase();
            if row.opt_text(0).is_none() {
                let cursors: Vec<(Option<usize>, ViewId, i64)> =
                    serde_json::from_str(&numbers).unwrap_or_default();
                for (log, view, batch) in cursors {
                    log.map_or(&mut generations, |i| &mut states[i].cursors)
                        .insert(view, batch);
                }
                continue;
            }
            let counts: (_, i64, Option<i64>, Option<i64>, _) =
                serde_json::from_str(&numbers).expect("a list of five numbers");
            if let (batch, all, Some(weighted), Some(growth), image) = counts {
                states[row.int(0) as usize].groups.push(Group {
                    batch,
                    inserts: (weighted + growth) as u64 / 2,
                    deletes: (weighted - growth) as u64 / 2,
                    markers: (all - weighted) as u64,
                    image,
                });
            }
        }
        Self {
            took: started.elapsed(),
            catalog: store.catalog.clone(),
            may_write: !with_unlogged && !store.read_only,
            advances: Mutex::default(),
            generations,
            logs: logs
                .iter()
                .map(|log| log.name.clone())
                .zip(states)
                .collect(),
        }
    }

    /// See [`cursors::generation`]. `None` if there was no log to read.
    pub fn generation(&self, view: ViewId) -> Option<i64> {
        self.generations.get(&view).copied()
    }

    /// What `view` has not consumed of each of its `sources`.
    pub async fn pending(&self, db: &Db, view: ViewId, sources: &[Capture]) -> Vec<Pending> {
        let mut pending = Vec::new();
        for (i, source) in sources.iter().enumerate() {
            pending.push(match source {
                Capture::Log(log) => self.pending_in(db, view, log).await,
                Capture::External(external) => {
                    let (pending, advance) = external
                        .pending(db, &self.catalog, view, self.may_write)
                        .await;
                    self.advances
                        .lock()
                        .extend(advance.map(|advance| ((view, i), advance)));
                    pending
                }
            });
        }
        pending
    }

    async fn pending_in(&self, db: &Db, view: ViewId, log: &Log) -> Pending {
        let state = &self.logs[&log.name];
        let rows = |count: fn(&Group) -> u64| state.pending(view).map(count).sum::<u64>();
        let image = state.pending(view).filter_map(|group| group.image).max();
        let mut pending = Pending {
            inserts: rows(|group| group.inserts),
            has_updates: image.is_some(),
            deletes: rows(|group| group.deletes),
            distrust: None,
            position: state.cursor(view),
            span: state.span(view),
            ..Pending::default()
        };
        if rows(|group| group.markers) > 0 {
            pending.distrust = Some(format!(
                "a change to {} could not be recorded exactly",
                log.label()
            ));
        } else if image > Some(SINGLE_MATCH) && pending.deletes > 1 {
            let sql = log.is_doubtful(&self.catalog, "$1::BIGINT");
            if db
                .query_cached(&sql.into(), &[Param::Int(pending.position)])
                .await[0]
                .flag(0)
            {
                pending.distrust = Some(format!(
                    "an UPDATE of {} may have matched a row twice",
                    log.label()
                ));
            }
        }
        pending
    }

    /// Adds the writes that mark all as consumed by `view`, and drop what every view has consumed.
    /// Unless `claim` is set, a source with nothing pending is left alone.
    pub fn consume(&self, books: &mut Bookkeeping, view: ViewId, sources: &[Capture], claim: bool) {
        for i in 0..sources.len() {
            if let Some(advance) = self.advances.lock().remove(&(view, i)) {
                advance.store(books);
            }
        }
        let logs = sources
            .iter()
            .filter_map(Capture::log)
            .map(|log| (log, &self.logs[&log.name]));
        let logs: Vec<_> = logs
            .filter(|(_, state)| claim || state.pending(view).next().is_some())
            .collect();
        let next = logs.iter().map(|(_, state)| state.next_batch(view)).max();
        let next = books.param(Param::Int(next.unwrap_or_default()));
        for (log, state) in &logs {
            let table = log.rows_table(&self.catalog);
            let has = |test: &dyn Fn(Option<i64>) -> bool| {
                state.groups.iter().any(|group| test(group.batch))
            };
            let Some(slowest) = state.others(view).min() else {
                if has(&|_| true) {
                    books.write(format!("DELETE FROM {table}"));
                }
                continue;
            };
            if has(&|batch| batch.is_some_and(|batch| batch <= slowest)) {
                let slowest = books.param(Param::Int(slowest));
                books.write(format!(
                    "DELETE FROM {table} WHERE {BATCH} <= (SELECT {slowest})"
                ));
            }
            if has(&|batch| batch.is_none()) {
                books.write(format!(
                    "UPDATE {table} SET {BATCH} = {next} WHERE {BATCH} IS NULL"
                ));
            }
        }
        let names: Vec<_> = logs.iter().map(|(log, _)| log.name.as_str()).collect();
        let now = books.now();
        books.write(cursors::advance(&self.catalog, view, &names, &next, &now));
    }
}

/// The query for the counts of each log, as its place, whether they mix batches, and the numbers.
/// A last row has the cursors. Numbers come as one text, since each value of a reply has its cost.
fn census(store: &Store, logs: &[&Log], with_unlogged: bool, by_batch: bool) -> String {
    let grouping = if by_batch {
        format!(" GROUP BY {BATCH}")
    } else {
        String::new()
    };
    let count = |i: usize, rows: String| {
        format!(
            "SELECT {i}, count({BATCH}) NOT IN (0, count(*)) OR min({BATCH}) <> max({BATCH}), \
                 [min({BATCH}), count(*), sum({WEIGHT} & 1), sum({WEIGHT}), max({IMAGE})]::VARCHAR \
             FROM {rows}{grouping}"
        )
    };
    let mut counts = Vec::new();
    for (i, log) in logs.iter().enumerate() {
        counts.push(count(i, log.rows_table(&store.catalog).to_string()));
        if let Some((_, rows)) = with_unlogged.then(|| log.unlogged(store)).flatten() {
            let rows = format!(
                "(SELECT {WEIGHT}, NULL::BIGINT AS {BATCH}, NULL::UBIGINT AS {IMAGE} FROM ({rows}))"
            );
            counts.push(count(i, rows));
        }
    }
    let names = list(logs.iter().map(|log| literal(&log.name)));
    format!(
        "{} UNION ALL SELECT NULL, NULL, list([list_position([{names}], log) - 1, view_id, batch])::VARCHAR \
         FROM {} WHERE list_contains([{names}, ''], log)",
        counts.join(" UNION ALL "),
        cursors::name(&store.catalog)
    )
}

fn distinct_logs<'a>(sources: impl Iterator<Item = &'a Capture>) -> Vec<&'a Log> {
    let logs: BTreeMap<_, _> = sources
        .filter_map(Capture::log)
        .map(|log| (&log.name, log))
        .collect();
    logs.into_values().collect()
}

impl Log {
    /// A query for whether the rows after `position` hold a marker, or one old image twice.
    pub(super) fn is_doubtful(&self, catalog: &str, position: &str) -> String {
        format!(
            "SELECT count(*) > 0 FROM (SELECT {IMAGE} FROM {} WHERE ({WEIGHT} = {MARKER} OR {IMAGE} > {SINGLE_MATCH}) AND {} \
                 GROUP BY {IMAGE} HAVING {IMAGE} IS NULL OR count(*) > 1)",
            self.rows_table(catalog),
            Self::after(position)
        )
    }
}
