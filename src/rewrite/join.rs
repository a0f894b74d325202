//! The bilinear rule, for inner joins of any width:
//! `Δ(A ⋈ B ⋈ C) = ΔA ⋈ B ⋈ C + A' ⋈ ΔB ⋈ C + A' ⋈ B' ⋈ ΔC`, where `'` marks old contents.

use super::delta::{Delta, Form};
use super::rewriter::Rewriter;
use crate::plan::{Col, Expr, Node, Plan, Type, key_pairs};

/// An input of a join: its new contents, less `undone` if it is wanted as it was.
pub(super) struct Side {
    pub plan: Plan,
    pub undone: Option<Delta>,
}

impl Side {
    pub fn current(plan: &Plan) -> Self {
        Self {
            plan: plan.clone(),
            undone: None,
        }
    }
}

fn linked(a: &[Col], b: &Plan, on: &[Expr]) -> bool {
    !key_pairs(on, a, b.cols()).is_empty()
}

/// The inputs that each term must join: the changed ones, and those that may lie between them.
fn core(inputs: &[Plan], deltas: &[Option<Delta>], on: &[Expr]) -> Vec<usize> {
    let mut core: Vec<_> = (0..inputs.len()).collect();
    loop {
        let links = |input: usize| {
            core.iter()
                .filter(|other| {
                    **other != input && linked(inputs[input].cols(), &inputs[**other], on)
                })
                .count()
        };
        match core
            .iter()
            .position(|input| deltas[*input].is_none() && links(*input) <= 1)
        {
            Some(leaf) => core.remove(leaf),
            None => return core,
        };
    }
}

impl Rewriter {
    pub(super) fn join_delta(&mut self, inputs: &[Plan], on: &[Expr]) -> Option<Delta> {
        let mut delta_of = |input: &Plan| {
            let delta = self.delta(input)?.safe_for(
                on.iter()
                    .flat_map(|key| key.args.iter())
                    .filter(|side| side.reads_any(input.cols())),
            );
            Some(self.share(&delta))
        };
        let deltas: Vec<_> = inputs.iter().map(&mut delta_of).collect();
        let core = core(inputs, &deltas, on);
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
        for (changed, delta) in deltas
            .iter()
            .enumerate()
            .filter_map(|(changed, delta)| Some((changed, delta.as_ref()?)))
        {
            let side = |other: &usize| Side {
                plan: inputs[*other].clone(),
                undone: deltas[*other].clone().filter(|_| *other < changed),
            };
            let sides = core
                .iter()
                .filter(|other| **other != changed)
                .map(side)
                .collect();
            terms.push(
                self.join_weighted(delta, sides, &core_on)
                    .select(&core_cols),
            );
        }
        let several = terms.len() > 1;
        let mut delta = Delta::sum(terms)?;
        if several {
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
        Some(self.join_weighted(&delta, rest.collect(), &rest_on))
    }

    fn join_weighted(&mut self, delta: &Delta, sides: Vec<Side>, on: &[Expr]) -> Delta {
        let (rows, weights) = self.join_from(&delta.rows, sides, on);
        if weights.is_empty() {
            return delta.with_rows(rows);
        }
        let product = weights.iter().fold(delta.weight.expr(), |product, weight| {
            product.arithmetic("*", weight.expr())
        });
        let weight = Col::new(Type::BIGINT);
        Delta {
            rows: rows.extend([(weight.clone(), product)]),
            weight,
            form: Form::Raw,
            grows: false,
        }
    }

    /// Joins the few rows of `driver` with `sides`, reading of each only what they can match.
    /// Also gives the weights of the sides that have one.
    pub(super) fn join_from(
        &mut self,
        driver: &Plan,
        mut sides: Vec<Side>,
        on: &[Expr],
    ) -> (Plan, Vec<Col>) {
        let (mut joined, mut pending, mut weights) = (driver.clone(), on.to_vec(), vec![]);
        while let Some(next) = (0..sides.len()).min_by_key(|side| {
            (
                !linked(joined.cols(), &sides[*side].plan, on),
                !sides[*side].plan.is_scan(),
            )
        }) {
            let Side { plan, undone } = sides.remove(next);
            // DuckDB itself hands the keys of a join to a scan, but not to the joins below one.
            let mut rows = if plan.is_scan() {
                self.current(&plan)
            } else {
                joined = self.script.share(&joined);
                self.lookup(&plan, &joined, key_pairs(on, plan.cols(), joined.cols()))
            };
            if let Some(undone) = undone {
                let old = Delta::of(&rows).plus(Some(undone.negated()));
                rows = old.rows;
                weights.push(old.weight);
            }
            let cols = [joined.cols(), rows.cols()].concat();
            let ready = pending
                .extract_if(.., |predicate| predicate.reads_only(&cols))
                .collect();
            joined = match joined.node() {
                Node::Join { inputs, on } => Node::Join {
                    inputs: [&inputs[..], &[rows]].concat(),
                    on: [on.clone(), ready].concat(),
                }
                .into(),
                _ => joined.join(&rows, ready),
            };
        }
        (joined.filter(pending), weights)
    }
}
