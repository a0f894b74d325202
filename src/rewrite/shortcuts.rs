//! State that no rule needs, and that is stored because it spares refreshes a long scan.

use super::staging::{Staging, joined};
use crate::plan::{Expr, Node, Op, Origin, Plan, key_pairs};

/// A filter that passes at most this share of a table makes its join with another worth storing.
const SELECTIVE: f64 = 1.0 / 12.0;
/// The same for storing just what it passes.
const WORTH_A_COPY: f64 = 1.0 / 4.0;

/// A table this many times smaller than the largest is taken to change seldom and be read often.
const SMALLER: u64 = 6;

pub(super) fn is_selective(plan: &Plan) -> bool {
    plan.passing().is_some_and(|share| share <= SELECTIVE)
}

/// `on` with the equalities of columns that follow from two of its own.
fn implied(on: &[Expr]) -> Vec<Expr> {
    let equalities = || {
        on.iter()
            .filter(|p| p.op == Op::Compare("="))
            .flat_map(|p| [(&p.args[0], &p.args[1]), (&p.args[1], &p.args[0])])
    };
    let through = equalities().flat_map(|(a, b)| {
        equalities()
            .filter(move |(c, d)| b == *c && a.as_col() < d.as_col())
            .map(move |(_, d)| a.clone().compare("=", d.clone()))
    });
    on.iter().cloned().chain(through).collect()
}

fn reads_state(plan: &Plan) -> bool {
    matches!(
        plan.node(),
        Node::Scan {
            origin: Origin::State(_),
            ..
        }
    ) || plan.inputs().into_iter().any(reads_state)
}

/// Whether a table's join with a selective filter is worth storing: changes to a larger table, or
/// to a stored result, would else look for their few partners all over it.
fn is_searched(table: &Plan, filter: &Plan, inputs: &[Plan], on: &[Expr]) -> bool {
    let searches = |other: &Plan| {
        let keys = key_pairs(on, table.cols(), other.cols());
        let at_hand = keys.len() == 1
            && table.is_clustered_on(&keys[0].own)
            && !reads_state(other)
            && other.is_clustered_on(&keys[0].other);
        !keys.is_empty()
            && !at_hand
            && (reads_state(other) || other.largest_table() > table.largest_table())
    };
    let link = key_pairs(on, filter.cols(), table.cols());
    let is_source = table.is_scan() && table.is_large() && !reads_state(table);
    is_source
        && !link.is_empty()
        && filter.fanout(&link) < 2.0
        && inputs
            .iter()
            .filter(|other| other.address() != filter.address())
            .any(searches)
}

impl Staging<'_> {
    /// The inner join `join` with what selective filters leave of its large inputs stored.
    pub(super) fn with_shortcuts(&mut self, join: Plan) -> Plan {
        let Node::Join { inputs, on } = join.node() else {
            return join;
        };
        let (mut inputs, mut on, all) = (inputs.clone(), on.clone(), implied(on));
        let filters: Vec<_> = inputs
            .iter()
            .filter(|input| input.passing().is_some_and(|share| share <= WORTH_A_COPY))
            .cloned()
            .collect();
        for filter in filters {
            let share = filter.passing().unwrap_or(1.0);
            let Some(position) = inputs
                .iter()
                .position(|input| input.address() == filter.address())
            else {
                continue;
            };
            if let Some(table) = inputs.iter().position(|table| {
                table.address() != filter.address()
                    && is_selective(&filter)
                    && is_searched(table, &filter, &inputs, &all)
            }) {
                let cols = [inputs[table].cols(), filter.cols()].concat();
                let link = key_pairs(&all, inputs[table].cols(), filter.cols())
                    .iter()
                    .map(|pair| pair.predicate())
                    .collect::<Vec<_>>();
                let own: Vec<_> = on
                    .extract_if(.., |predicate| predicate.reads_only(&cols))
                    .collect();
                let link = if key_pairs(&own, inputs[table].cols(), filter.cols()).is_empty() {
                    [own, link].concat()
                } else {
                    own
                };
                inputs[table] = self.store_share(inputs[table].join(&filter, link), share);
                inputs.remove(position);
            } else if filter.is_large() && filter.largest_table() * SMALLER <= self.largest_source()
            {
                inputs[position] = self.store_share(filter, share);
            }
        }
        joined(&inputs, &on)
    }
}
