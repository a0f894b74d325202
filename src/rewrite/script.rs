//! One SQL statement: shared subqueries and writes to state tables, in the order in which they run.

use crate::plan::passes::prune;
use crate::plan::print::{Printer, Slot, column_name};
use crate::plan::{Col, ColSet, Node, Origin, Output, Plan};

/// A write to a state table. Stored columns are named by their position.
pub(super) enum Write {
    Insert {
        stored: Vec<Col>,
    },
    Delete {
        rowid: Col,
    },
    /// Deletes every row.
    Clear,
    /// Sets all but the first `fixed` columns.
    Update {
        stored: Vec<Col>,
        fixed: usize,
        rowid: Col,
    },
}

impl Write {
    fn cols(&self) -> Vec<Col> {
        match self {
            Self::Insert { stored } => stored.clone(),
            Self::Delete { rowid } => vec![rowid.clone()],
            Self::Clear => vec![],
            Self::Update {
                stored,
                fixed,
                rowid,
            } => [std::slice::from_ref(rowid), &stored[*fixed..]].concat(),
        }
    }

    fn sql(&self, table: &str, rows: &str) -> String {
        match self {
            Self::Insert { .. } => format!("INSERT INTO {table} {rows}"),
            Self::Clear => format!("DELETE FROM {table}"),
            Self::Delete { .. } => {
                format!("DELETE FROM {table} AS old USING ({rows}) AS new WHERE old.rowid = new.c0")
            }
            Self::Update { stored, fixed, .. } => {
                let set = |(given, position)| {
                    format!("{} = new.{}", column_name(position), column_name(given))
                };
                let set: Vec<_> = (1..).zip(*fixed..stored.len()).map(set).collect();
                format!(
                    "UPDATE {table} AS old SET {} FROM ({rows}) AS new WHERE old.rowid = new.c0",
                    set.join(", ")
                )
            }
        }
    }
}

/// DuckDB runs the writes among a statement's CTEs in order, and what follows a write sees it.
/// So whatever reads a table as it was must feed the first write to that table.
#[derive(Default)]
pub(super) struct Script {
    slots: Vec<Plan>,
    /// The slot with the rows, the state table, and what to do.
    writes: Vec<(usize, usize, Write)>,
    /// The slots that become CTEs even if they are used once.
    pinned: Vec<usize>,
}

impl Script {
    /// `plan`, computed once however often it is used.
    pub fn share(&mut self, plan: &Plan) -> Plan {
        if plan.is_scan() && plan.scan_count() == 1 {
            plan.clone()
        } else {
            self.slot(plan)
        }
    }

    /// As [`Self::share`], and DuckDB cannot mix its joins with those around it.
    pub fn barrier(&mut self, plan: &Plan) -> Plan {
        let shared = self.share(plan);
        shared.walk(&mut |plan| {
            if let Node::Ref { slot, .. } = plan.node() {
                self.pinned.push(*slot);
            }
        });
        shared
    }

    /// As [`Self::share`], even for a plain scan, whose table is about to be written.
    pub fn slot(&mut self, plan: &Plan) -> Plan {
        self.slots.push(plan.clone());
        plan.in_slot(self.slots.len() - 1)
    }

    pub fn write(&mut self, state: usize, rows: &Plan, write: Write) {
        self.writes.push((self.slots.len(), state, write));
        self.slots.push(rows.clone());
    }

    pub fn writes_to(&self, table: &Origin) -> bool {
        self.writes
            .iter()
            .any(|(_, state, _)| Origin::State(*state) == *table)
    }

    /// The statement that does the writes, if there are any, and then gives `output`.
    pub fn sql(
        mut self,
        output: Option<&Output>,
        table: &dyn Fn(&Origin) -> String,
    ) -> Option<String> {
        let mut needed: Vec<Option<ColSet>> = vec![None; self.slots.len()];
        self.writes
            .iter()
            .for_each(|(slot, _, write)| needed[*slot] = Some(write.cols().into_iter().collect()));
        self.slots.extend(output.map(|output| output.plan.clone()));
        needed.extend(output.map(|output| Some(output.needed())));
        let mut slots = prune(&self.slots, needed);

        let mut uses = vec![0; slots.len()];
        for plan in slots.iter().flatten() {
            plan.walk(&mut |plan| {
                if let Node::Ref { slot, .. } = plan.node() {
                    uses[*slot] += 1;
                }
            });
        }
        let output = output.and_then(|output| {
            Some(Output {
                plan: slots.pop()??,
                ..output.clone()
            })
        });
        let (mut printer, mut steps) = (Printer::new(table), vec![]);
        for (slot, plan) in slots
            .into_iter()
            .enumerate()
            .filter_map(|(slot, plan)| Some((slot, plan?)))
        {
            let name = format!("openivm_{}", steps.len());
            if let Some((_, state, write)) = self.writes.iter().find(|(rows, ..)| *rows == slot) {
                steps.push((
                    name,
                    write.sql(
                        &table(&Origin::State(*state)),
                        &printer.query(&plan, &write.cols()),
                    ),
                ));
            } else if uses[slot] > 1 || self.pinned.contains(&slot) {
                steps.push((name.clone(), printer.query(&plan, plan.cols())));
                printer
                    .slots
                    .insert(slot, Slot::Named(name, plan.cols().to_vec()));
            } else {
                printer.slots.insert(slot, Slot::Inline(plan));
            }
        }
        let last = match (output, self.writes.len()) {
            (Some(output), _) => printer.output(&output),
            (None, 0) => return None,
            (None, 1) => steps.pop()?.1,
            // A table with triggers takes no write that has other writes in its own WITH.
            (None, _) => "SELECT 1".into(),
        };
        let ctes: Vec<_> = steps
            .iter()
            .map(|(name, sql)| format!("{name} AS MATERIALIZED ({sql})"))
            .collect();
        Some(if ctes.is_empty() {
            last
        } else {
            format!("WITH {}\n{last}", ctes.join(",\n"))
        })
    }
}
