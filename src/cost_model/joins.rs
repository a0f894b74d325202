//! The price of joins. A changed row brings `rows of the join / rows of its input` rows with it.

use super::estimate::{Delta, Flow, MOST_ROWS, Walk};
use super::shape::{Join, Key};
use super::work::{Task, Work};

/// The share of the pairs of rows that agree on `key`. With no statistics, it is taken to be a key
/// of the smaller table. A join with no key keeps every pair.
fn agreeing(key: Option<Key>, a: &Flow, b: &Flow) -> f64 {
    let values = key.map_or(1.0, |key| key.values.unwrap_or(a.base.min(b.base)));
    1.0 / values.max(1.0)
}

/// To join that many rows on either side, and get `pairs`.
fn hash_join(a: f64, b: f64, pairs: f64) -> Work {
    Task::Hash * a.min(b) + Task::Probe * (a.max(b) + pairs)
}

/// One input, as a join reaches it.
struct Hop {
    input: usize,
    /// The share of that input's table that one row so far matches.
    share: f64,
    clustered: bool,
}

impl Join {
    /// Whether a foreign key shows that the term of `input` is empty.
    fn rules_out(&self, input: usize, delta: Delta) -> bool {
        delta.arrivals > 0.0 && delta.departures == 0.0 && self.parents.contains(&input)
    }
}

impl Walk {
    /// The other inputs, in the order that keeps the rows from `start` fewest.
    fn route(&self, join: &Join, flows: &[Flow], start: usize) -> Vec<Hop> {
        let mut reached = vec![false; flows.len()];
        reached[start] = true;
        let hop = |from: usize, input: usize, key: Option<Key>| Hop {
            input,
            share: agreeing(key, &flows[from], &flows[input]),
            clustered: key.is_some_and(|key| key.clustered),
        };
        let growth = |hop: &Hop| hop.share * flows[hop.input].rows;
        let next = || {
            let ends = join
                .links
                .iter()
                .flat_map(|&([a, b], key)| [(a, b, key), (b, a, key)]);
            let next = ends
                .filter(|(from, to, _)| reached[*from] && !reached[*to])
                .map(|(from, to, key)| hop(from, to, Some(self.current(key))))
                .min_by(|a, b| growth(a).total_cmp(&growth(b)))
                .or_else(|| Some(hop(start, reached.iter().position(|done| !done)?, None)))?;
            reached[next.input] = true;
            Some(next)
        };
        std::iter::from_fn(next).collect()
    }

    /// The telescoping rule has one term for each changed input.
    pub fn join(&mut self, join: &Join) -> Flow {
        let mut flows: Vec<_> = join.inputs.iter().map(|input| self.flow(input)).collect();
        for (input, flow) in flows.iter_mut().enumerate() {
            flow.delta.take_if(|delta| join.rules_out(input, *delta));
        }
        let Some(mut joined) = flows.first().copied() else {
            return Flow::default();
        };
        for hop in self.route(join, &flows, 0) {
            let side = &flows[hop.input];
            let pairs = (joined.rows * side.rows * hop.share).min(MOST_ROWS);
            joined.whole += side.whole + hash_join(joined.rows, side.rows, pairs);
            (joined.rows, joined.base) = (pairs, joined.base.max(side.base));
        }

        let mut terms = Vec::new();
        // The unchanged inputs are read once, for the sum of the terms.
        let mut shared = vec![(0.0, 0.0, true); flows.len()];
        for (input, flow) in flows.iter().enumerate() {
            let Some(delta) = flow.delta else {
                continue;
            };
            let mut rows = delta.rows();
            for hop in self.route(join, &flows, input) {
                let (side, share) = (&flows[hop.input], rows * hop.share);
                let pairs = (side.rows * share).min(MOST_ROWS);
                self.incremental += hash_join(rows, side.rows * share.min(1.0), pairs);
                if side.delta.is_some() {
                    self.incremental += side.lookup(rows, share, hop.clustered) + Task::Step * 1.0;
                } else {
                    let (keys, all, clustered) = shared[hop.input];
                    shared[hop.input] = (keys + rows, all + share, clustered && hop.clustered);
                }
                rows = pairs;
            }
            terms.push(delta.times(rows / delta.rows().max(f64::MIN_POSITIVE)));
        }
        for (side, (keys, share, clustered)) in flows.iter().zip(shared) {
            if side.delta.is_none() && !terms.is_empty() {
                self.incremental += side.lookup(keys, share, clustered) + Task::Step * 1.0;
            }
        }
        self.terms += terms.len();
        // A row that left one input meets a row that came to another.
        let mixes = terms.len() > 1 && terms.iter().any(|term| term.departures > 0.0);
        terms.iter_mut().for_each(|term| term.raw |= mixes);
        Flow {
            delta: Delta::sum(terms),
            ..joined
        }
    }

    /// A change on the left looks up its matches. One on the right looks up the left rows that it
    /// matches, and then all their matches, to tell whether they gained a first or lost a last.
    pub fn matched(
        &mut self,
        left: &Flow,
        right: &Flow,
        key: Option<Key>,
        keeps_pairs: bool,
    ) -> Flow {
        let (share, clustered) = (
            agreeing(key, left, right),
            key.is_some_and(|key| key.clustered),
        );
        let matches = right.rows * share;
        let fanout = if keeps_pairs { matches.max(1.0) } else { 1.0 };
        let find_matches = |rows: f64| {
            let found = right.rows.min(rows * matches);
            right.lookup(rows, rows * share, clustered) + hash_join(rows, found, rows * fanout)
        };
        let own = left.delta.map(|delta| {
            self.incremental += find_matches(delta.rows()) + Task::Step * 1.0;
            delta.times(fanout)
        });
        let caused = right.delta.map(|delta| {
            let pairs = delta.times(left.rows * share);
            let touched = pairs.rows().min(left.rows);
            self.incremental += left.lookup(delta.rows(), delta.rows() * share, clustered)
                + hash_join(touched, delta.rows(), pairs.rows())
                + Task::Step * 2.0;
            if matches > 1.0 {
                // A left row that came with its matches is counted as present and as negated, each with them twice.
                let came_together =
                    clustered && left.delta.is_some_and(|delta| delta.arrivals > 0.0);
                let counted = if came_together {
                    (2.0 * pairs.arrivals + 0.5 * pairs.departures).min(4.0 * left.rows * matches)
                } else {
                    touched
                };
                self.incremental += find_matches(touched) + Task::Net * counted + Task::Step * 2.0;
            }
            let flipped = touched / matches.max(1.0);
            let flips = Delta::replacing(flipped);
            Delta::sum(keeps_pairs.then_some(pairs).into_iter().chain([flips])).unwrap_or(flips)
        });
        self.terms += own.iter().chain(&caused).count();
        let rows = (left.rows * fanout).min(MOST_ROWS);
        Flow {
            rows,
            base: left.base.max(right.base),
            whole: left.whole + right.whole + hash_join(left.rows, right.rows, rows),
            delta: Delta::sum(own.into_iter().chain(caused)),
        }
    }
}
