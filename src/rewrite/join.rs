//! The bilinear rule, `Δ(J ⋈ B) = ΔJ ⋈ B' + J ⋈ ΔB`, where `'` marks old contents. A join of any
//! width takes in its inputs one at a time, which gives one term for each input that changed.

use super::delta::{Delta, Form};
use super::foreign_keys::link;
use super::rewriter::Rewriter;
use crate::plan::{Col, Expr, Node, Plan, key_pairs};

/// The old contents of an input are its new ones less its delta, so an updated row comes as three.
/// Netting after this many such inputs keeps that from compounding.
const OLD_INPUTS_BETWEEN_NETTING: usize = 2;

/// Whether the rows of one of the two have about one partner each in the other.
fn linked_by_key(a: &Plan, b: &Plan, on: &[Expr]) -> bool {
    [(a, b), (b, a)].into_iter().any(|(own, other)| {
        let keys = key_pairs(on, own.cols(), other.cols());
        !keys.is_empty() && own.fanout(&keys) < 2.0
    })
}

/// The place of the input that promises to leave the fewest rows, and among equals the smallest.
fn best_next<'a>(
    inputs: impl Iterator<Item = &'a Plan>,
    joined: &[Col],
    on: &[Expr],
) -> Option<usize> {
    let rank = |input: &Plan| {
        let keys = key_pairs(on, input.cols(), joined);
        let growth = input.filtered_fanout(&keys);
        (
            keys.is_empty() && input.largest_table() > 1,
            growth.log2().round() as i64,
            input.largest_table(),
        )
    };
    inputs
        .enumerate()
        .min_by_key(|(_, input)| rank(input))
        .map(|(place, _)| place)
}

/// The predicates of `on` that joining `next` to `joined` brings within reach.
fn due(on: &[Expr], joined: &[Col], next: &Plan) -> Vec<Expr> {
    let both = [joined, next.cols()].concat();
    let is_due =
        |predicate: &&Expr| predicate.reads_only(&both) && predicate.reads_any(next.cols());
    on.iter().filter(is_due).cloned().collect()
}

impl Rewriter {
    pub(super) fn join_delta(&mut self, inputs: &[Plan], on: &[Expr]) -> Option<Delta> {
        let (inputs, on) = &self.by_branch(inputs, on);
        let mut rest = self.input_deltas(inputs, on);
        let changes: Vec<_> = rest.iter().filter_map(|(_, delta)| delta.clone()).collect();
        let (first, delta) = rest.remove(rest.iter().rposition(|(_, delta)| delta.is_some())?);
        let mut delta = delta?;
        let own = |predicate: &&Expr| predicate.reads_only(first.cols());
        delta.rows = delta.rows.filter(on.iter().filter(own).cloned());

        let (mut joined, mut old_inputs) = (vec![first], 0);
        // Changed inputs go first, since those that come before one are joined again in its term.
        while let Some(next) = rest
            .iter()
            .position(|(input, change)| {
                change.is_some() && joined.iter().any(|other| linked_by_key(input, other, on))
            })
            .or_else(|| best_next(rest.iter().map(|(input, _)| input), &delta.cols(), on))
        {
            let (input, change) = rest.remove(next);
            let on_due = due(on, &delta.cols(), &input);
            if let Some(change) = change {
                if old_inputs > 0 && old_inputs % OLD_INPUTS_BETWEEN_NETTING == 0 {
                    delta = delta.net();
                }
                old_inputs += 1;
                delta.rows = self.script.barrier(&delta.rows);
                let term = self.join_from(&change, joined.clone(), on);
                let undone = delta.paired(&change.negated(), &on_due);
                delta = self
                    .join_one(&delta, &input, on_due)
                    .plus(Some(undone))
                    .plus(Some(term));
            } else {
                delta = self.join_one(&delta, &input, on_due);
            }
            joined.push(input);
        }
        if changes.len() > 1 {
            delta.grows = changes.iter().all(|change| change.grows);
            // A row that left one input meets a row that came to another.
            let all_real = changes.iter().all(|change| change.form <= Form::Real);
            delta.form = if delta.grows && all_real {
                Form::Real
            } else {
                Form::Raw
            };
        }
        Some(delta)
    }

    /// The same join, with the changed inputs that reach the largest through each other nested in
    /// a join of their own, and small inputs beside them. The largest is then searched once for
    /// each such branch, and only for the rows that its filters leave.
    fn by_branch(&mut self, inputs: &[Plan], on: &[Expr]) -> (Vec<Plan>, Vec<Expr>) {
        let (mut rest, mut on) = (inputs.to_vec(), on.to_vec());
        rest.sort_by_key(Plan::largest_table);
        let Some(largest) = rest.pop().filter(Plan::is_large) else {
            return (inputs.to_vec(), on);
        };
        let mut branches = vec![];
        while let Some(changed) = rest.iter().position(|input| self.has_changed(input)) {
            let mut branch = vec![rest.remove(changed)];
            while let Some(next) = rest.iter().position(|input| {
                (!input.is_large() || self.has_changed(input))
                    && branch
                        .iter()
                        .any(|member| linked_by_key(input, member, &on))
            }) {
                branch.push(rest.remove(next));
            }
            let cols: Vec<_> = branch.iter().flat_map(Plan::cols).cloned().collect();
            branches.push(match branch.len() {
                1 => branch.remove(0),
                _ => Node::Join {
                    inputs: branch,
                    on: on
                        .extract_if(.., |predicate| predicate.reads_only(&cols))
                        .collect(),
                }
                .into(),
            });
        }
        ([rest, branches, vec![largest]].concat(), on)
    }

    /// The inputs from the smallest to the largest, each with its delta.
    fn input_deltas(&mut self, inputs: &[Plan], on: &[Expr]) -> Vec<(Plan, Option<Delta>)> {
        let mut inputs = inputs.to_vec();
        inputs.sort_by_key(Plan::largest_table);
        let (mut deltas, mut children) = (vec![], inputs.clone());
        for input in inputs.clone() {
            let keys = on
                .iter()
                .flat_map(|key| key.args.iter())
                .filter(|side| side.reads_any(input.cols()));
            let mut delta = self.delta(&input).map(|delta| {
                // Rows that cancel cost little to join by key, and much where they have many partners or cause a search.
                let by_key =
                    input.is_large() && inputs.iter().any(|other| linked_by_key(&input, other, on));
                let is_searching = delta.has_updates
                    && inputs
                        .iter()
                        .any(|other| other.address() != input.address() && other.is_large());
                self.share(&if delta.form == Form::Raw && (!by_key || is_searching) {
                    delta.net()
                } else {
                    delta.safe_for(keys)
                })
            });
            let link = children.iter().find_map(|child| link(child, &input, on));
            if let (
                Some(
                    inserts @ Delta {
                        form: Form::Inserts,
                        ..
                    },
                ),
                Some(link),
            ) = (&delta, link)
            {
                delta = Some(self.unless_ruled_out(inserts, &link));
                // It now vouches for no other input, or two that refer to each other would both lose their terms.
                children.retain(|child| child.address() != input.address());
            }
            deltas.push((input, delta));
        }
        deltas
    }

    /// Joins the few rows of `driver` with the new contents of `inputs`, under those of `on` that
    /// read nothing else. Left to itself, DuckDB often joins two large tables first.
    pub(super) fn join_from(
        &mut self,
        driver: &Delta,
        mut inputs: Vec<Plan>,
        on: &[Expr],
    ) -> Delta {
        let own = on
            .iter()
            .filter(|predicate| predicate.reads_only(&driver.cols()));
        let mut joined = Delta {
            rows: driver.rows.filter(own.cloned()),
            ..driver.clone()
        };
        while let Some(next) = best_next(inputs.iter(), joined.rows.cols(), on) {
            let input = inputs.remove(next);
            joined = self.join_one(&joined, &input, due(on, joined.rows.cols(), &input));
        }
        joined
    }

    /// Reads of `input` only what `driver` can match.
    fn join_one(&mut self, driver: &Delta, input: &Plan, on: Vec<Expr>) -> Delta {
        if let Node::Join { inputs, on: inner } = input.node() {
            return self.join_from(driver, inputs.clone(), &[on, inner.clone()].concat());
        }
        let few = if input.is_large() || !input.is_scan() {
            self.script.barrier(&driver.rows)
        } else {
            driver.rows.clone()
        };
        let pairs = key_pairs(&on, input.cols(), few.cols());
        let rows = self.probe(input, &few, pairs.clone());
        driver.with_rows(self.by_age(&rows, &few, &pairs, |few| {
            match few.node() {
                Node::Join {
                    inputs,
                    on: earlier,
                } => Node::Join {
                    inputs: [inputs, std::slice::from_ref(&rows)].concat(),
                    on: [&earlier[..], &on].concat(),
                }
                .into(),
                _ => few.join(&rows, on.clone()),
            }
        }))
    }
}
