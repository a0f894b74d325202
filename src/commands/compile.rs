//! From a view's record to the program that maintains it.
//!
//! Compiling writes nothing. It gives the record that the view should have now; where that is not
//! the stored one, the view must be rebuilt. The result is kept until some DDL runs.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Result;
use super::cost::Ledger;
use super::parsed::Parsed;
use super::references::References;
use super::session::Session;
use crate::capture::{Capture, Pending, Site};
use crate::catalog::{Objects, Overrides, Store, View, ViewId};
use crate::db::{Db, Version};
use crate::plan::{self, BINDING_SETTINGS, Unsupported};
use crate::quote::{TableName, ident, list, literal};
use crate::rewrite::{Facts, Input, Program, Strategy};
use crate::settings::{RefreshMode, Settings};
use crate::syntax::Method;

/// Past this many variants of one view's statements, the kept ones are dropped.
const KEPT_SCRIPTS: usize = 64;

/// A query that can be run as it was when its view was created.
#[derive(Clone, PartialEq)]
pub struct Definition {
    pub query: String,
    pub path: Vec<(String, String)>,
}

impl Definition {
    pub async fn of(db: &Db, store: &Store, objects: &Objects, view: &View) -> Self {
        let (home, mut query) = (&view.environment.home, view.query.clone());
        if *home != store.catalog
            && objects.schema(&store.catalog, home).is_none()
            && let Some(mut tree) = Parsed::new(db, &query).await
            && tree.strip_catalog(home)
        {
            query = tree.print(db).await;
        }
        Self {
            query,
            path: view.environment.search_path(&store.catalog, objects),
        }
    }

    /// The query's rows, with `aliases` for its leading columns.
    pub fn rows(&self, aliases: impl IntoIterator<Item = impl AsRef<str>>) -> String {
        match list(aliases.into_iter().map(|name| ident(name.as_ref()))) {
            aliases if aliases.is_empty() => format!("SELECT * FROM ({})", self.query),
            aliases => format!("SELECT * FROM ({}) AS openivm_query({aliases})", self.query),
        }
    }

    /// Has the statements that are queued until [`Entered::leave`] mean what they did at creation.
    /// A variable keeps the connection's value, if it has one.
    pub async fn enter(&self, db: &Db, view: &View) -> Result<Entered> {
        let mut lent = Vec::new();
        for (name, value) in &view.environment.variables {
            let sql = format!(
                "SELECT 1 FROM duckdb_variables() WHERE lower(name) = lower({})",
                literal(name)
            );
            if db.query(&sql).await.is_empty() {
                db.queue(format!("SET VARIABLE {} = {value}", ident(name)));
                lent.push(name.clone());
            }
        }
        let overrides = view
            .environment
            .for_query(db, &self.path)?
            .and(db, [("preserve_insertion_order", "true")])?;
        Ok(Entered {
            _overrides: overrides,
            lent,
        })
    }

    /// DuckDB's error if the query does not bind. Unlike running it, this leaves the transaction alive.
    pub async fn failure(&self, db: &Db, view: &View) -> Result<Option<String>> {
        let entered = self.enter(db, view).await?;
        let sql = format!(
            "SELECT plan->>'error_message' FROM (SELECT json_serialize_plan({}, optimize := false) AS plan) \
             WHERE (plan->>'error_type') NOT IN ('not implemented', 'serialization')",
            literal(&self.rows(&view.aliases))
        );
        let failure = db.query(&sql).await.pop().map(|row| row.text(0).to_owned());
        entered.leave(db);
        Ok(failure)
    }

    /// The names and types of the view's columns. A query that does not bind fails here.
    pub async fn describe(&self, db: &Db, view: &View) -> Vec<(String, String)> {
        let rows = db
            .query(&format!("DESCRIBE {}", self.rows(&view.aliases)))
            .await;
        rows.iter()
            .map(|row| (row.text(0).into(), row.text(1).into()))
            .collect()
    }
}

/// See [`Definition::enter`].
#[must_use]
pub struct Entered {
    _overrides: Overrides,
    lent: Vec<String>,
}

impl Entered {
    pub fn leave(self, db: &Db) {
        for name in &self.lent {
            db.queue(format!("RESET VARIABLE {}", ident(name)));
        }
    }
}

/// The bound plan of `query` as JSON, or why there is none.
pub async fn bind(db: &Db, query: &str) -> Result<Result<String, Unsupported>> {
    let _settings = Overrides::default().and(db, BINDING_SETTINGS.iter().copied())?;
    let sql = format!(
        "SELECT json_serialize_plan({}, optimize := false)",
        literal(query)
    );
    let json = db
        .query(&sql)
        .await
        .remove(0)
        .0
        .remove(0)
        .unwrap_or_default();
    if !json.starts_with(r#"{"error":true"#) {
        return Ok(Ok(json));
    }
    Ok(Err(Unsupported(
        match super::parsed::json(&json)["error_message"]
            .as_str()
            .unwrap_or_default()
        {
            message if message.contains("type MULTI") => {
                "the columns of a PIVOT with no IN list depend on the data".into()
            }
            message => format!("DuckDB does not show the query's plan: {message}"),
        },
    )))
}

/// The inputs of a refresh, the rough size of each change, and the state tables that have triggers.
type ScriptKey = (Vec<Input>, Vec<u32>, Vec<TableName>);

/// A view, ready to be refreshed.
pub struct Compiled {
    /// The record that the view should have.
    pub view: View,
    pub definition: Definition,
    /// `None` if the view has no incremental rule.
    pub program: Option<Arc<Program>>,
    /// Why the view must be rebuilt.
    pub stale: Option<String>,
    /// Whether its plan can change with no DDL.
    pub opaque: bool,
    reusable: bool,
    analysis: Arc<Analysis>,
    versions: Vec<(String, Option<Version>)>,
}

/// What follows from the bound plan. DDL seldom changes that, and this is the slow part.
struct Analysis {
    definition: Definition,
    json: Result<String, Unsupported>,
    references: References,
    query: Result<plan::Query, Unsupported>,
    scripts: Mutex<HashMap<ScriptKey, Arc<[Arc<str>]>>>,
    ledger: Mutex<Option<Ledger>>,
}

#[derive(Default)]
struct Cache(Mutex<HashMap<(u64, ViewId), Arc<Compiled>>>);

impl Compiled {
    /// The statements that apply `pending`, which `inputs` read.
    pub fn script(
        &self,
        program: &Program,
        inputs: Vec<Input>,
        pending: &[Pending],
        tracked: Vec<TableName>,
    ) -> Arc<[Arc<str>]> {
        // A kept plan suits the sizes for which it was made, and another text gets another plan.
        let sizes: Vec<_> = pending
            .iter()
            .map(|pending| pending.rows().max(1).ilog(128))
            .collect();
        let mut scripts = self.analysis.scripts.lock();
        if scripts.len() > KEPT_SCRIPTS {
            scripts.clear();
        }
        let script = scripts.entry((inputs, sizes, tracked)).or_insert_with_key(
            |(inputs, sizes, tracked)| {
                let statements = program.refresh(inputs, tracked).into_iter();
                statements
                    .map(|sql| format!("{sql} /* sizes {} */", list(sizes)).into())
                    .collect()
            },
        );
        script.clone()
    }

    /// How the view is refreshed.
    pub fn strategy(&self, store: &Store) -> Strategy {
        match &self.program {
            Some(program) => program.strategy(),
            None if !store.graph.above(self.view.id).is_empty() => Strategy::CurrentDiffRecompute,
            None => Strategy::Full,
        }
    }

    /// The name of a refresh that reruns the query.
    pub fn rerun_as(&self, settings: &Settings, store: &Store, method: Option<Method>) -> Strategy {
        let is_usual = self.program.is_none()
            && self.stale.is_none()
            && method.is_none()
            && settings.refresh_mode != RefreshMode::Full;
        if is_usual {
            self.strategy(store)
        } else {
            Strategy::Full
        }
    }

    /// What the cost model remembers of the view.
    pub fn ledger(&self) -> &Mutex<Option<Ledger>> {
        &self.analysis.ledger
    }

    /// The compiled view, if that takes no statement.
    pub fn known(db: &Db, store: &Store, view: &View) -> Option<Arc<Self>> {
        let compiled = db
            .shared::<Cache>()
            .0
            .lock()
            .get(&(store.version.database, view.id))?
            .clone();
        let holds = compiled
            .versions
            .iter()
            .all(|(catalog, version)| db.version(catalog) == *version);
        (holds && compiled.reusable).then_some(compiled)
    }

    /// Compiles a stored view.
    pub async fn get(session: &mut Session, store: &Store, view: &View) -> Result<Arc<Self>> {
        match Self::known(&session.db, store, view) {
            Some(compiled) => Ok(compiled),
            None => Self::new(session, store, view).await,
        }
    }

    /// Drops what is kept of a view.
    pub fn forget(db: &Db, store: &Store, view: ViewId) {
        db.shared::<Cache>()
            .0
            .lock()
            .remove(&(store.version.database, view));
    }

    /// Compiles `stored`, which may be new or changed.
    pub async fn new(session: &mut Session, store: &Store, stored: &View) -> Result<Arc<Self>> {
        let db = &session.db.clone();
        let (cache, key) = (db.shared::<Cache>(), (store.version.database, stored.id));
        let objects = session.objects(store).await;
        let definition = Definition::of(db, store, &objects, stored).await;

        let entered = definition.enter(db, stored).await?;
        let columns = definition.describe(db, stored).await;
        let json = bind(db, &definition.query).await?;
        let earlier = cache.0.lock().get(&key).cloned().filter(|earlier| {
            let Analysis {
                definition: old,
                json: old_json,
                ..
            } = &*earlier.analysis;
            *old == definition
                && json.is_ok()
                && old_json.as_ref().ok() == json.as_ref().ok()
                && earlier
                    .view
                    .reads
                    .iter()
                    .all(|name| objects.get(&name.within(&store.catalog)).is_some())
        });
        let analysis = match &earlier {
            Some(earlier) => earlier.analysis.clone(),
            None => Arc::new(Analysis::new(session, &objects, &definition, json).await),
        };
        entered.leave(db);

        let mut view = View {
            columns,
            ..stored.clone()
        };
        let relations = analysis
            .references
            .relations
            .iter()
            .map(|name| name.relative_to(&store.catalog));
        view.reads = relations
            .filter(|name| !name.is(&stored.name_in("")) || !analysis.references.opaque)
            .collect();
        let site = session.site(store, &objects);
        let program = maintain(site, &analysis, &mut view, earlier.as_deref()).await?;
        let program = program
            .inspect_err(|Unsupported(reason)| view.without_rule(reason))
            .ok();

        let mut stale = (store.get(view.id).map(Arc::as_ref) != Some(&view))
            .then(|| "a table, view or macro that the query reads was changed".to_owned());
        for source in &view.sources {
            stale = stale.or(source.fault(site).await);
        }
        let catalogs = analysis.references.catalogs.iter().chain([&store.catalog]);
        // A record that is not stored may never be, so only its analysis is worth keeping.
        let is_stored = store.get(view.id).is_some_and(|record| **record == *stored);
        let versions = catalogs
            .map(|catalog| (catalog.clone(), db.version(catalog)))
            .collect();
        if earlier.is_some_and(|earlier| {
            earlier.view.fingerprint != view.fingerprint || earlier.view.facts != view.facts
        }) {
            analysis.scripts.lock().clear();
        }
        let opaque = analysis.references.opaque;
        let reusable = is_stored && !opaque;
        let compiled = Arc::new(Self {
            view,
            definition,
            program,
            stale,
            opaque,
            reusable,
            analysis,
            versions,
        });
        cache.0.lock().insert(key, compiled.clone());
        Ok(compiled)
    }

    /// The variables that the query reads.
    pub fn variables(&self) -> impl Iterator<Item = &String> {
        self.analysis.references.variables.iter()
    }
}

impl Analysis {
    async fn new(
        session: &mut Session,
        objects: &Objects,
        definition: &Definition,
        json: Result<String, Unsupported>,
    ) -> Self {
        let references =
            References::of(session, objects, &definition.query, &definition.path).await;
        let query = match (&references.unstable, &json) {
            (Some(reason), _) => Err(Unsupported(reason.clone())),
            (None, Ok(json)) => plan::lower(json),
            (None, Err(reason)) => Err(reason.clone()),
        };
        Self {
            definition: definition.clone(),
            json,
            references,
            query,
            scripts: Mutex::default(),
            ledger: Mutex::default(),
        }
    }
}

impl View {
    fn without_rule(&mut self, reason: &str) {
        self.reason = Some(reason.into());
        self.fingerprint.clear();
        self.tables = vec![self.id.stem()];
        self.sources.clear();
        self.facts.clear();
    }
}

/// Makes the program of `view`, and fills in what the record says of it.
async fn maintain(
    site: Site<'_>,
    analysis: &Analysis,
    view: &mut View,
    earlier: Option<&Compiled>,
) -> Result<Result<Arc<Program>, Unsupported>> {
    let mut sources = Vec::new();
    let planned = analysis
        .query
        .as_ref()
        .map_err(Clone::clone)
        .and_then(|query| {
            for source in query.sources() {
                sources.push(Capture::plan(site, source, &sources)?);
            }
            Ok(query)
        });
    let query = match planned {
        Ok(query) => query,
        Err(reason) => return Ok(Err(reason)),
    };
    let mut facts = Vec::new();
    for (i, source) in sources.iter().enumerate() {
        let current = source.facts(site);
        let holds = |stored: &&Facts| {
            view.sources.get(i) == Some(source)
                && stored
                    .not_null
                    .iter()
                    .all(|name| current.not_null.contains(name))
                && stored.keys.iter().all(|key| current.keys.contains(key))
        };
        facts.push(match view.facts.get(i).filter(holds) {
            Some(stored) => stored.clone(),
            None => Facts {
                rows: source.count(site).await,
                ..current
            },
        });
    }
    let known = earlier
        .filter(|earlier| earlier.view.facts == facts)
        .and_then(|earlier| Some((earlier.program.clone()?, earlier.view.fingerprint.clone())));
    let (program, fingerprint) = match known {
        Some(known) => known,
        None => match Program::new(query, &facts, &site.store.table(&view.id.stem())) {
            Ok(program) => {
                let fingerprint = program.fingerprint();
                if fingerprint != view.fingerprint {
                    let _settings = view.environment.for_program(site.db)?;
                    if let Err(Unsupported(why)) = bind(site.db, &program.check()).await? {
                        return Ok(Err(Unsupported(format!(
                            "the query cannot be restated as SQL. {why}"
                        ))));
                    }
                }
                (Arc::new(program), fingerprint)
            }
            Err(reason) => return Ok(Err(reason)),
        },
    };
    view.tables = program
        .tables()
        .into_iter()
        .map(|table| table.name)
        .collect();
    (view.reason, view.fingerprint, view.sources, view.facts) = (None, fingerprint, sources, facts);
    Ok(Ok(program))
}
