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
    share(plan).is_some_and(|share| share <= SELECTIVE)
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

/// The share of a table that `plan` holds, if it is what a filter leaves of it, stored or not.
fn share(plan: &Plan) -> Option<f64> {
    match plan.node() {
        Node::Scan { facts, .. } => facts.share,
        Node::Project { input, .. } => share(input),
        _ => plan.passing(),
    }
}

/// Whether it reads a stored result that is more than that.
pub(super) fn reads_state(plan: &Plan) -> bool {
    match plan.node() {
        Node::Scan {
            origin: Origin::State(_),
            facts,
            ..
        } => facts.share.is_none(),
        _ => plan.inputs().into_iter().any(reads_state),
    }
}

/// Whether changes to `other`, a larger table or a stored result, would look for their few partners
/// all over `table`.
fn searches(other: &Plan, table: &Plan, on: &[Expr]) -> bool {
    let keys = key_pairs(on, table.cols(), other.cols());
    let at_hand = keys.len() == 1
        && table.is_clustered_on(&keys[0].own)
        && !reads_state(other)
        && other.is_clustered_on(&keys[0].other);
    !keys.is_empty()
        && !at_hand
        && (reads_state(other) || other.largest_table() > table.largest_table())
}

/// Whether a table's join with a selective filter is worth storing.
fn is_searched(table: &Plan, filter: &Plan, inputs: &[Plan], on: &[Expr]) -> bool {
    let link = key_pairs(on, filter.cols(), table.cols());
    let is_source =
        table.is_scan() && table.is_large() && !reads_state(table) && table.stored_share() == 1.0;
    is_source
        && !link.is_empty()
        && filter.fanout(&link) < 2.0
        && inputs
            .iter()
            .any(|other| other.address() != filter.address() && searches(other, table, on))
}

impl Staging<'_> {
    /// The inner join `join` with what selective filters leave of its large inputs stored.
    pub(super) fn with_shortcuts(&mut self, join: Plan) -> Plan {
        let Node::Join { inputs, on } = join.node() else {
            return join;
        };
        let (mut inputs, mut on, all) = (inputs.clone(), on.clone(), implied(on));
        for position in 0..inputs.len() {
            // The query has itself joined a table with a selective filter.
            let (input, share) = (&inputs[position], inputs[position].stored_share());
            if !input.is_scan()
                && input.is_large()
                && share <= SELECTIVE
                && !reads_state(input)
                && inputs.iter().any(|other| searches(other, input, &all))
            {
                inputs[position] = self.store_share(input.clone(), share);
            }
        }
        let filters: Vec<_> = inputs
            .iter()
            .filter(|input| share(input).is_some_and(|share| share <= WORTH_A_COPY))
            .cloned()
            .collect();
        for mut filter in filters {
            let share = share(&filter).unwrap_or(1.0);
            let Some(position) = inputs
                .iter()
                .position(|input| input.address() == filter.address())
            else {
                continue;
            };
            let is_dimension =
                filter.is_large() && filter.largest_table() * SMALLER <= self.largest_source();
            if filter.passing().is_some() && is_dimension {
                filter = self.store_share(filter, share);
                inputs[position] = filter.clone();
            }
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
            }
        }
        joined(&inputs, &on)
    }
}
