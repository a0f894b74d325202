//! Writes that DuckDB's triggers refuse or get wrong, made to work on a tracked table.
//!
//! DuckDB runs `MERGE`, an upsert or `UPDATE ... FROM` itself, with the table's triggers off, so
//! the results and errors are its own. CTEs around the write read the rows that it may change,
//! before and after, and hand the difference to the bodies of our `DELETE` and `INSERT` triggers.
//! This rests on DuckDB starting a CTE only when the writes of all earlier ones have ended.

use std::iter;

use strum::EnumString;

use crate::quote::{TableName, ident};

/// The CTE into which the statement's main part is moved. The bridge knows this name and the next.
const MAIN_CTE: &str = "__openivm_frame_main";
/// The bridge redefines such a CTE as the rows that flow into the next write.
const INPUT_CTE_PREFIX: &str = "__openivm_frame_input_";
const CTE_PREFIX: &str = "__openivm_frame_";
const TRIGGER_PREFIX: &str = "openivm_delta_";
/// The schema in which the bodies of our triggers name their log.
pub const LOG_SCHEMA: &str = "_openivm";
/// Rows that the transaction has inserted have ascending rowids from here.
const FIRST_LOCAL_ROWID: i64 = 36_028_797_018_960_000;

/// What a part of a statement does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Verb {
    /// It writes nothing.
    Read,
    /// Any write but the following.
    #[strum(serialize = "write", serialize = "update")]
    Write,
    /// `MERGE INTO`
    Merge,
    /// `INSERT OR REPLACE` or `ON CONFLICT DO UPDATE`
    Upsert,
    /// `UPDATE ... FROM`, whose triggers see a row as often as it matches.
    UpdateFrom,
}

/// A column of a table.
#[derive(Debug)]
pub struct Column {
    /// Its name.
    pub name: String,
    /// Whether equal values are the same in every way, as integers are and `0.0` and `-0.0` are not.
    pub exact: bool,
}

/// When a trigger fires.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Event {
    /// `BEFORE INSERT`
    BeforeInsert,
    /// `AFTER INSERT`
    AfterInsert,
    /// `AFTER DELETE`
    AfterDelete,
    /// At any other time.
    Other,
}

/// A trigger on a table.
#[derive(Debug)]
pub struct Trigger {
    /// Its name.
    pub name: String,
    /// When it fires.
    pub event: Event,
    /// What its body calls the changed rows. Empty if it does not read them.
    pub rows: String,
    /// Its body.
    pub body: String,
}

/// A table that is written.
#[derive(Debug)]
pub struct Table {
    /// Its name.
    pub name: TableName,
    /// Its columns, if it has triggers.
    pub columns: Vec<Column>,
    /// Its triggers, in the order in which they fire.
    pub triggers: Vec<Trigger>,
}

/// One of a statement's CTEs, or its main part, which comes last.
#[derive(Debug)]
pub struct Part {
    /// The CTE's name.
    pub name: String,
    /// What it does.
    pub verb: Verb,
    /// The table that it writes, if there is such a table.
    pub table: Option<Table>,
}

/// How to run a statement.
#[derive(Debug)]
pub struct Frame {
    /// A `SELECT` whose CTEs stand around placeholders for the statement's parts.
    pub sql: String,
    /// The parts whose tables must fire no triggers.
    pub silenced: Vec<usize>,
}

impl Trigger {
    fn is_ours(&self) -> bool {
        self.name.starts_with(TRIGGER_PREFIX)
    }

    /// A CTE that runs the body over `rows`.
    fn fire(&self, cte: &str, rows: &str) -> String {
        format!(
            "{cte} AS (WITH {} AS ({rows}) {})",
            ident(&self.rows),
            self.body
        )
    }
}

impl Table {
    /// Whether a materialized view captures its changes.
    pub fn is_tracked(&self) -> bool {
        self.triggers.iter().any(Trigger::is_ours)
    }

    fn our_trigger(&self, event: Event) -> Option<&Trigger> {
        let mut triggers = self.triggers.iter();
        triggers.find(|trigger| trigger.is_ours() && trigger.event == event)
    }

    fn users_triggers(&self) -> impl Iterator<Item = &Trigger> {
        self.triggers.iter().filter(|trigger| !trigger.is_ours())
    }

    /// Whether DuckDB would run `verbs` if the user's triggers were the only ones, and in a way
    /// that we can repeat. It takes an upsert for an `INSERT`, and refuses a `MERGE`.
    fn users_triggers_allow(&self, verbs: &[Verb]) -> bool {
        let on_insert = |t: &&Trigger| matches!(t.event, Event::BeforeInsert | Event::AfterInsert);
        let fired: Vec<_> = self.users_triggers().filter(on_insert).collect();
        self.users_triggers().next().is_none()
            || (verbs == [Verb::Upsert]
                && !fired.is_empty()
                && fired.iter().all(|t| t.rows.is_empty()))
    }
}

/// The CTEs that log what happens to one table between them.
struct Bracket<'a> {
    /// The first part that writes the table.
    part: usize,
    table: &'a Table,
    deleted: &'a Trigger,
    inserted: &'a Trigger,
    /// Whether it stands around that part alone, and reads only the rows that reach the write.
    /// If not, it stands around the whole statement and compares the whole table.
    narrow: bool,
    /// The columns that are logged.
    columns: Vec<&'a Column>,
}

impl<'a> Bracket<'a> {
    fn new(parts: &'a [Part], part: usize, words: &impl Fn(&str) -> Vec<String>) -> Option<Self> {
        let table = parts[part].table.as_ref()?;
        let same = |other: &Part| other.table.as_ref().is_some_and(|t| t.name == table.name);
        let verbs: Vec<_> = parts.iter().filter(|p| same(p)).map(|p| p.verb).collect();
        let others = || {
            parts
                .iter()
                .filter(|p| !same(p))
                .filter_map(|p| p.table.as_ref())
        };
        let narrow = verbs.len() == 1
            && !table.columns.iter().any(|c| c.name.eq_ignore_ascii_case("rowid"))
            // Another table's trigger might write this one too.
            && others().all(|other| other.users_triggers().next().is_none());
        let needed = verbs.contains(&Verb::Merge)
            || verbs.contains(&Verb::Upsert)
            || (verbs == [Verb::UpdateFrom] && narrow);
        if !needed || parts[..part].iter().any(same) || !table.users_triggers_allow(&verbs) {
            return None;
        }
        let deleted = table.our_trigger(Event::AfterDelete)?;
        let inserted = table.our_trigger(Event::AfterInsert)?;
        let words = words(&inserted.body);
        let logged = |c: &&Column| words.iter().any(|word| word.eq_ignore_ascii_case(&c.name));
        let columns = table.columns.iter().filter(logged).collect();
        Some(Self {
            part,
            table,
            deleted,
            inserted,
            narrow,
            columns,
        })
    }

    fn cte(&self, role: &str) -> String {
        format!("{CTE_PREFIX}{role}_{}", self.part)
    }

    /// A select list: `first`, and then `item` for each logged column's position and name.
    fn list(&self, first: &str, item: impl Fn(usize, String) -> String) -> String {
        let items = self
            .columns
            .iter()
            .enumerate()
            .map(|(i, c)| item(i, ident(&c.name)));
        iter::once(first.to_owned())
            .chain(items)
            .collect::<Vec<_>>()
            .join(", ")
    }

    /// The table's rows that meet `condition`, with a weight.
    fn image(&self, weight: i8, condition: &str) -> String {
        let list = self.list(&format!("{weight} AS w"), |i, name| {
            format!("t.{name} AS c{i}")
        });
        format!(
            "SELECT {list} FROM {} AS t WHERE {condition}",
            self.table.name
        )
    }

    fn reached(&self) -> String {
        match self.narrow {
            true => format!("t.rowid IN (FROM {})", self.cte("rowids")),
            false => "true".into(),
        }
    }

    fn users_triggers(&self, event: Event) -> impl Iterator<Item = String> {
        let triggers = self.table.users_triggers().enumerate();
        triggers
            .filter(move |(_, trigger)| trigger.event == event)
            .map(|(i, trigger)| format!("{}_{i} AS ({})", self.cte("trigger"), trigger.body))
    }

    fn open(&self) -> Vec<String> {
        let [rowids, before, newest] = ["rowids", "before", "newest"].map(|role| self.cte(role));
        let mut ctes: Vec<_> = self.users_triggers(Event::BeforeInsert).collect();
        let mut awaited = format!("(SELECT count(*) FROM {before})");
        if self.narrow {
            let (input, table) = (format!("{INPUT_CTE_PREFIX}{}", self.part), &self.table.name);
            ctes.push(format!(
                "{input} AS MATERIALIZED (SELECT NULL::BIGINT AS id)"
            ));
            ctes.push(format!("{rowids} AS MATERIALIZED (SELECT id FROM {input})"));
            ctes.push(format!(
                "{newest} AS MATERIALIZED (SELECT coalesce(max(t.rowid), 0) FROM {table} AS t \
                 WHERE t.rowid >= {FIRST_LOCAL_ROWID})"
            ));
            awaited += &format!(" + (FROM {newest})");
        }
        ctes.push(format!(
            "{before} AS MATERIALIZED ({})",
            self.image(-1, &self.reached())
        ));
        // Only a write orders what follows it, so here is one that waits and then writes nothing.
        let list = self.list("NULL AS openivm_row", |_, name| format!("NULL AS {name}"));
        let nothing = format!("SELECT {list} WHERE {awaited} < 0");
        ctes.push(self.deleted.fire(&self.cte("barrier"), &nothing));
        ctes
    }

    fn close(&self) -> Vec<String> {
        let [before, newest, net] = ["before", "newest", "net"].map(|role| self.cte(role));
        let mut images = vec![format!("FROM {before}"), self.image(1, &self.reached())];
        if self.narrow {
            let added = format!("t.rowid >= {FIRST_LOCAL_ROWID} AND t.rowid > (FROM {newest})");
            images.push(self.image(1, &added));
        }
        let sums = self.list("sum(w)::BIGINT AS n", |i, _| format!("c{i}"));
        let keys = self.list("()", |i, _| match self.columns[i].exact {
            true => format!("c{i}"),
            // The text of a variant does not show the types within it, so each such row stays apart.
            false => format!(
                "c{i}, encode(c{i}::VARCHAR), \
                 CASE WHEN contains(typeof(c{i}), 'VARIANT') THEN uuid() END"
            ),
        });
        let images = images.join(" UNION ALL ");
        let mut ctes = vec![format!(
            "{net} AS MATERIALIZED (SELECT {sums} FROM ({images}) GROUP BY {keys})"
        )];
        for (trigger, role, n) in [
            (self.deleted, "deleted", "-net.n"),
            (self.inserted, "inserted", "net.n"),
        ] {
            let copies = format!("unnest(range({n})) AS openivm_row");
            let list = self.list(&copies, |i, name| format!("net.c{i} AS {name}"));
            let rows = format!("SELECT {list} FROM {net} AS net WHERE {n} > 0");
            ctes.push(trigger.fire(&self.cte(role), &rows));
        }
        ctes.extend(self.users_triggers(Event::AfterInsert));
        ctes
    }
}

/// How to run the statement that has these `parts`, or `None` to leave it as it is. `words` gives
/// the identifiers in a piece of SQL.
pub fn frame(parts: &[Part], words: impl Fn(&str) -> Vec<String>) -> Option<Frame> {
    let (main, ctes) = parts.split_last()?;
    let brackets: Vec<_> = (0..parts.len())
        .filter_map(|i| Bracket::new(parts, i, &words))
        .collect();
    // DuckDB refuses a write in a CTE of a statement that fires triggers, but not beside it.
    let refused = main.table.as_ref().is_some_and(Table::is_tracked)
        && ctes.iter().any(|cte| cte.verb != Verb::Read);
    // It binds a CTE where it is first read. If that is within a write to the same table, it takes
    // the CTE for a trigger's body and silently fires no triggers for it.
    let tracked = parts
        .iter()
        .filter_map(|part| part.table.as_ref().filter(|t| t.is_tracked()));
    let written_twice = tracked
        .clone()
        .any(|a| tracked.clone().filter(|b| b.name == a.name).count() > 1);
    let clash = |cte: &Part| cte.name.to_ascii_lowercase().starts_with(CTE_PREFIX);
    if (brackets.is_empty() && !refused && !written_twice) || ctes.iter().any(clash) {
        return None;
    }
    // So an empty relation reads each of them first.
    let writes = ctes
        .iter()
        .filter(|cte| written_twice && cte.verb != Verb::Read);
    let first: String = writes
        .map(|cte| format!("(FROM {} LIMIT 0) POSITIONAL JOIN ", ident(&cte.name)))
        .collect();
    let wide = || brackets.iter().filter(|bracket| !bracket.narrow);
    let mut list: Vec<_> = wide().flat_map(Bracket::open).collect();
    for (i, part) in parts.iter().enumerate() {
        let narrow = brackets
            .iter()
            .find(|bracket| bracket.narrow && bracket.part == i);
        list.extend(narrow.into_iter().flat_map(Bracket::open));
        list.push(format!("{} AS (SELECT 1)", ident(&part.name)));
        list.extend(narrow.into_iter().flat_map(Bracket::close));
    }
    list.extend(wide().flat_map(Bracket::close));
    Some(Frame {
        sql: format!(
            "WITH {} SELECT {MAIN_CTE}.* FROM {first}{MAIN_CTE}",
            list.join(", ")
        ),
        silenced: brackets.iter().map(|bracket| bracket.part).collect(),
    })
}
