//! The top of a query often works on a few stored rows. Computing such stages afresh takes far
//! fewer operators than deriving their change, and operators are what a small refresh pays for.

use super::StateTable;
use super::lookup::has_slow_filter;
use super::rewriter::Rewriter;
use super::script::Write;
use super::stage::{Rule, Stage};
use crate::plan::{Facts, Node, Origin, Plan};

/// A table with more rows takes too long to write again.
const MOST_REFILLED_ROWS: u64 = 4096;

/// How many rows a stage may read to refill a table of `rows`. More are fine where inner joins and
/// quick filters leave next to none.
fn most_read(input: &Plan, rows: u64) -> u64 {
    let mut is_quick = rows <= 16 && !has_slow_filter(input);
    input.walk(&mut |plan| is_quick &= !matches!(plan.node(), Node::Match { .. }));
    if is_quick {
        6 * Facts::LARGE
    } else {
        Facts::LARGE
    }
}

fn scans(plan: &Plan) -> Vec<(Origin, u64)> {
    let mut scans = vec![];
    plan.walk(&mut |plan| {
        if let Node::Scan { origin, facts, .. } = plan.node() {
            scans.push((origin.clone(), facts.rows));
        }
    });
    scans
}

impl Rewriter {
    /// For each stage, whether to refill it. No stage that needs its change may follow such a one.
    pub(super) fn refilled(&self, stages: &[Stage], tables: &[StateTable]) -> Vec<bool> {
        let is_worthwhile = stages.iter().any(|stage| stage.input.is_large());
        let (mut refilled, mut needed) = (vec![false; stages.len()], vec![]);
        for (stage, table) in stages.iter().zip(tables).rev() {
            let scans = scans(&stage.input);
            refilled[stage.number] = is_worthwhile
                && !matches!(stage.rule, Rule::Watch(_))
                && !table.is_tracked
                && table.rows <= MOST_REFILLED_ROWS
                && scans.iter().map(|(_, rows)| rows).sum::<u64>()
                    < most_read(&stage.input, table.rows)
                && !self.has_changed(&stage.input)
                && !needed.contains(&Origin::State(stage.number));
            if !refilled[stage.number] {
                needed.extend(scans.into_iter().map(|(origin, _)| origin));
            }
        }
        refilled
    }

    /// Replaces the stage's rows, if a table that it reads has been written.
    pub(super) fn refill(&mut self, stage: &Stage) {
        if scans(&stage.input)
            .iter()
            .any(|(origin, _)| self.script.writes_to(origin))
        {
            let stored = stage.stored.clone();
            self.script.write(stage.number, &Plan::unit(), Write::Clear);
            self.script
                .write(stage.number, &stage.load(), Write::Insert { stored });
        }
    }
}
