//! The bilinear rule, for inner joins of any width:
//! `Δ(A ⋈ B ⋈ C) = ΔA ⋈ B ⋈ C + A' ⋈ ΔB ⋈ C + A' ⋈ B' ⋈ ΔC`, where `'` marks old contents.

use super::delta::{Delta, Form};
use super::rewriter::Rewriter;
use crate::plan::{Col, Expr, KeyPair, Node, Origin, Plan, key_pairs};
use std::cmp::Reverse;

/// An input of a join: its new contents, less `undone` if it is wanted as it was.
pub(super) struct Side {
    plan: Plan,
    undone: Option<Delta>,
}

impl Side {
    pub fn current(plan: &Plan) -> Self {
        Self {
            plan: plan.clone(),
            undone: None,
        }
    }
}

/// Whether the rows of one of the two have about one partner each in the other.
fn linked_by_key(a: &Plan, b: &Plan, on: &[Expr]) -> bool {
    [(a, b), (b, a)].into_iter().any(|(own, other)| {
        let keys = key_pairs(on, own.cols(), other.cols());
        !keys.is_empty() && own.fanout(&keys) < 2.0
    })
}

/// The inputs that each term joins: the changed ones, and those needed to link them well. The
/// others are joined once, to the sum of the terms.
fn core(inputs: &[Plan], changed: &[usize], on: &[Expr]) -> Vec<usize> {
    let well_linked = |set: &[usize]| {
        let (mut reached, mut rest) = (set[..1].to_vec(), set[1..].to_vec());
        while let Some(next) = rest.iter().position(|a| {
            reached
                .iter()
                .any(|b| linked_by_key(&inputs[*a], &inputs[*b], on))
        }) {
            reached.push(rest.remove(next));
        }
        rest.is_empty()
    };
    if well_linked(changed) {
        return changed.to_vec();
    }
    let mut core: Vec<_> = (0..inputs.len()).collect();
    loop {
        let linked = |a: usize, b: usize| {
            a != b && !key_pairs(on, inputs[a].cols(), inputs[b].cols()).is_empty()
        };
        let is_leaf =
            |input: usize| core.iter().filter(|other| linked(input, **other)).count() <= 1;
        match core
            .iter()
            .position(|input| !changed.contains(input) && is_leaf(*input))
        {
            Some(leaf) => core.remove(leaf),
            None => return core,
        };
    }
}

/// Whether the join follows a foreign key from `child` to `parent`. No old row of the one can
/// then match a row that was added to the other.
pub(crate) fn references(child: &Plan, parent: &Plan, on: &[Expr]) -> bool {
    let pairs = key_pairs(on, child.cols(), parent.cols());
    let traced = |pair: &KeyPair| {
        Some((
            child.trace(pair.own.as_col()?)?,
            parent.trace(pair.other.as_col()?)?,
        ))
        .filter(|_| !pair.null_safe)
    };
    let pairs: Vec<_> = pairs.iter().filter_map(traced).collect();
    let follows = |key: &crate::plan::ForeignKey| {
        let equated = |(from, to): &(String, String)| {
            pairs.iter().any(|((_, _, own), (origin, _, other))| {
                **origin == Origin::Source(key.parent) && own == from && other == to
            })
        };
        key.columns.iter().all(equated)
    };
    child.scan_count() == 1
        && parent.scan_count() == 1
        && pairs
            .first()
            .is_some_and(|((_, facts, _), _)| facts.foreign_keys.iter().any(follows))
}

impl Rewriter {
    pub(super) fn join_delta(&mut self, inputs: &[Plan], on: &[Expr]) -> Option<Delta> {
        // Children come before their parents, so that the parents' terms see them as they were.
        let mut inputs = inputs.to_vec();
        inputs.sort_by_key(|input| Reverse(input.largest_table()));
        let mut delta_of = |input: &Plan| {
            let keys = on
                .iter()
                .flat_map(|key| key.args.iter())
                .filter(|side| side.reads_any(input.cols()));
            let delta = self.delta(input)?.safe_for(keys);
            Some(self.share(&delta))
        };
        let deltas: Vec<_> = inputs.iter().map(&mut delta_of).collect();
        let changed: Vec<_> = (0..inputs.len())
            .filter(|input| deltas[*input].is_some())
            .collect();
        if changed.is_empty() {
            return None;
        }
        let core = core(&inputs, &changed, on);
        let core_cols: Vec<_> = core
            .iter()
            .flat_map(|input| inputs[*input].cols())
            .cloned()
            .collect();
        let (core_on, rest_on): (Vec<_>, Vec<_>) = on
            .iter()
            .cloned()
            .partition(|predicate| predicate.reads_only(&core_cols));

        let mut terms = vec![];
        for (input, delta) in deltas
            .iter()
            .enumerate()
            .filter_map(|(input, delta)| Some((input, delta.as_ref()?)))
        {
            let is_old = |other: &usize| *other < input || deltas[*other].is_none();
            if delta.form == Form::Inserts
                && (0..inputs.len())
                    .filter(is_old)
                    .any(|child| references(&inputs[child], &inputs[input], on))
            {
                continue;
            }
            let side = |other: &usize| Side {
                plan: inputs[*other].clone(),
                undone: deltas[*other].clone().filter(|_| is_old(other)),
            };
            let sides = core
                .iter()
                .filter(|other| **other != input)
                .map(side)
                .collect();
            terms.push(self.join_from(delta, sides, &core_on).select(&core_cols));
        }
        let mut delta = Delta::sum(terms)?;
        if changed.len() > 1 {
            delta.grows = deltas.iter().flatten().all(|delta| delta.grows);
            // A row that left one input meets a row that came to another.
            let all_real = deltas
                .iter()
                .flatten()
                .all(|delta| delta.form <= Form::Real);
            delta.form = if delta.grows && all_real {
                Form::Real
            } else {
                Form::Raw
            };
        }
        let rest = (0..inputs.len())
            .filter(|input| !core.contains(input))
            .map(|input| Side::current(&inputs[input]));
        Some(self.join_from(&delta, rest.collect(), &rest_on))
    }

    /// Joins the few rows of `driver` with `sides`, one at a time, reading of each only what they
    /// can match. Left to itself, DuckDB often joins two large tables first.
    pub(super) fn join_from(&mut self, driver: &Delta, mut sides: Vec<Side>, on: &[Expr]) -> Delta {
        let (mut joined, mut pending) = (driver.clone(), on.to_vec());
        while let Some(next) = next_side(&sides, joined.rows.cols(), on) {
            let Side { plan, undone } = sides.remove(next);
            let keys = key_pairs(on, plan.cols(), joined.rows.cols());
            let cols = [joined.rows.cols(), plan.cols()].concat();
            let ready: Vec<_> = pending
                .extract_if(.., |predicate| predicate.reads_only(&cols))
                .collect();
            if plan.is_large() || !plan.is_scan() || undone.is_some() {
                joined.rows = self.script.barrier(&joined.rows);
            }
            let rows = self.probe(&plan, &joined.rows, keys);
            let undone = undone.map(|undone| joined.paired(&undone.negated(), &ready));
            let rows = match joined.rows.node() {
                Node::Join { inputs, on } => Node::Join {
                    inputs: [&inputs[..], &[rows]].concat(),
                    on: [on.clone(), ready].concat(),
                }
                .into(),
                _ => joined.rows.join(&rows, ready),
            };
            joined = joined.with_rows(rows).plus(undone);
        }
        joined.with_rows(joined.rows.filter(pending))
    }
}

/// The side that promises to leave the fewest rows, and among equals the smallest.
fn next_side(sides: &[Side], joined: &[Col], on: &[Expr]) -> Option<usize> {
    let rank = |side: &Side| {
        let keys = key_pairs(on, side.plan.cols(), joined);
        let growth = side.plan.filtered_fanout(&keys);
        (
            keys.is_empty() && growth > 1.0,
            growth.log2().round() as i64,
            side.plan.largest_table(),
        )
    };
    (0..sides.len()).min_by_key(|side| rank(&sides[*side]))
}
