//! The static estimate: one walk of a view's shape prices both ways to refresh it.

use super::shape::{Key, Op, Shape, Stage};
use super::work::{Cost, Task, Work};

/// DuckDB skips the parts of a table that cannot hold a key in groups of this many rows.
const ROW_GROUP: f64 = 122_880.0;

/// A search reads at most this share of what a scan does.
const SEARCHED: f64 = 0.6;

/// No estimate of rows is larger. This keeps the arithmetic finite for any width of join.
pub(super) const MOST_ROWS: f64 = 1e15;

/// One source of a view.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Source {
    /// Its rows, with the pending changes.
    pub rows: f64,
    /// The pending rows that arrived.
    pub inserts: f64,
    /// The pending rows that left.
    pub deletes: f64,
}

/// What one refresh finds.
#[derive(Clone, Debug, Default)]
pub struct Sizes {
    /// Each source.
    pub sources: Vec<Source>,
    /// For each state table, the rows that it really has for each that the shape suggests.
    /// [`Shape::corrections`] gives them, and a missing one is 1.
    pub corrections: Vec<f64>,
    /// For each state table, whether views above log its changes.
    pub tracked: Vec<bool>,
    /// Whether join terms are left out where their source has not changed.
    pub skip_empty_deltas: bool,
}

/// The static cost of both sides.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Estimate {
    /// Of applying the pending changes.
    pub incremental: Cost,
    /// Of rerunning the query and replacing all state.
    pub recompute: Cost,
    /// The pending rows over the rows of all sources.
    pub changed_share: f64,
}

impl Estimate {
    /// For a view of `rows` rows that has no incremental rule. Its plan is not known, so the samples
    /// must tell what its query costs.
    pub fn of_rerun(rows: f64) -> Self {
        let recompute = (Task::Scan * rows + Task::Write * (2.0 * rows) + Task::Step * 4.0).cost();
        Self {
            incremental: recompute,
            recompute,
            changed_share: 1.0,
        }
    }
}

/// The change of an operator's rows.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Delta {
    pub arrivals: f64,
    pub departures: f64,
    /// Whether it may hold rows that cancel.
    pub raw: bool,
}

impl Delta {
    pub fn rows(self) -> f64 {
        self.arrivals + self.departures
    }

    /// That many rows leave, and others take their place.
    pub fn replacing(rows: f64) -> Self {
        Self {
            arrivals: rows,
            departures: rows,
            raw: true,
        }
    }

    pub fn times(self, factor: f64) -> Self {
        Self {
            arrivals: (self.arrivals * factor).min(MOST_ROWS),
            departures: (self.departures * factor).min(MOST_ROWS),
            ..self
        }
    }

    pub fn sum(deltas: impl IntoIterator<Item = Self>) -> Option<Self> {
        deltas.into_iter().reduce(|a, b| Self {
            arrivals: a.arrivals + b.arrivals,
            departures: a.departures + b.departures,
            raw: a.raw || b.raw,
        })
    }
}

/// The rows that come out of an operator.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Flow {
    pub rows: f64,
    /// The rows of its largest table, before any filter.
    pub base: f64,
    /// To compute all its rows.
    pub whole: Work,
    /// `None` if the refresh has no term for it.
    pub delta: Option<Delta>,
}

impl Flow {
    pub fn table(rows: f64, width: f64, delta: Option<Delta>) -> Self {
        Self {
            rows,
            base: rows,
            whole: Task::Scan * (rows * width),
            delta,
        }
    }

    /// To compute the `share` of its rows that has one of some `keys`.
    pub fn lookup(&self, keys: f64, share: f64, clustered: bool) -> Work {
        let passed = match clustered {
            true => self.base.min(ROW_GROUP),
            false => self.base,
        };
        // A search reads one column first, and the others only where that matches.
        let passed = passed.min(self.whole.of(Task::Scan) * SEARCHED);

        Task::Search * (passed * keys.min(1.0)) + self.whole * share.min(1.0)
    }
}

/// The walk so far.
#[derive(Default)]
pub(super) struct Walk {
    sources: Vec<(f64, Option<Delta>)>,
    /// The rows and the change of each state table.
    pub states: Vec<(f64, Option<Delta>)>,
    pub incremental: Work,
    pub recompute: Work,
    /// The number of join terms.
    pub terms: usize,
}

impl Shape {
    /// Prices both sides.
    pub fn estimate(&self, sizes: &Sizes) -> Estimate {
        let walk = self.walk(sizes, |stage, _| {
            sizes.corrections.get(stage).copied().unwrap_or(1.0)
        });
        let total = |rows: fn(&Source) -> f64| sizes.sources.iter().map(rows).sum::<f64>();
        Estimate {
            changed_share: total(|source| source.inserts + source.deletes)
                / total(|source| source.rows).max(1.0),
            incremental: walk.incremental.cost(),
            recompute: walk.recompute.cost(),
        }
    }

    /// [`Sizes::corrections`], from the rows that the sources and state tables had at one time.
    pub fn corrections(&self, sources: &[f64], states: &[f64]) -> Vec<f64> {
        let source = |&rows| Source {
            rows,
            ..Source::default()
        };
        let sizes = Sizes {
            sources: sources.iter().map(source).collect(),
            ..Sizes::default()
        };
        let mut corrections = Vec::new();
        self.walk(&sizes, |stage, expected| {
            corrections.push((states[stage] + 1.0) / (expected + 1.0));
            corrections[stage]
        });
        corrections
    }

    /// `correct` gives the correction of a stage, from the rows that the shape suggests for it.
    pub(super) fn walk(&self, sizes: &Sizes, mut correct: impl FnMut(usize, f64) -> f64) -> Walk {
        let mut walk = Walk::default();
        for source in &sizes.sources {
            let delta = Delta {
                arrivals: source.inserts,
                departures: source.deletes,
                raw: source.inserts > 0.0 && source.deletes > 0.0,
            };
            let is_priced = delta.rows() > 0.0 || !sizes.skip_empty_deltas;
            walk.sources.push((source.rows, is_priced.then_some(delta)));
        }
        // Either side first counts what is pending.
        if let Some(pending) = Delta::sum(walk.sources.iter().filter_map(|(_, delta)| *delta)) {
            let counting = Task::Scan * pending.rows() + Task::Step * sizes.sources.len() as f64;
            walk.incremental += counting;
            walk.recompute += counting;
        }
        for (number, (input, stage)) in self.stages.iter().enumerate() {
            let input = walk.flow(input);
            let stage = &Stage {
                key: walk.current(stage.key),
                ..*stage
            };
            let correction = correct(number, stage.rows(&input));
            walk.stage(
                stage,
                &input,
                correction,
                sizes.tracked.get(number) == Some(&true),
            );
        }
        walk
    }
}

impl Walk {
    /// Adds the work of finding the change of `op`.
    pub fn flow(&mut self, op: &Op) -> Flow {
        match op {
            Op::Source { index, width } => {
                let (rows, delta) = self.sources[*index];
                self.read(Flow::table(rows, *width, delta), Task::Log * *width)
            }
            Op::State { index, width } => {
                let (rows, delta) = self.states[*index];
                let delta = delta.map(|delta| Delta {
                    raw: false,
                    ..delta
                });
                self.read(Flow::table(rows, *width, delta), Task::Log * *width)
            }
            Op::Constant { rows } => Flow::table(*rows, 1.0, None),
            Op::Linear { input, factor } => {
                let input = self.flow(input);
                Flow {
                    rows: input.rows * factor,
                    delta: input.delta.map(|delta| delta.times(*factor)),
                    ..input
                }
            }
            Op::Netted { input, width } => {
                let mut input = self.flow(input);
                if let Some(delta) = input.delta.as_mut().filter(|delta| delta.raw) {
                    self.incremental += Task::Net * (delta.rows() * width) + Task::Step * 1.0;
                    delta.raw = false;
                }
                input
            }
            Op::Union(inputs) => {
                let inputs = inputs.iter().map(|input| self.flow(input));
                inputs.fold(Flow::default(), |a, b| Flow {
                    rows: a.rows + b.rows,
                    base: a.base + b.base,
                    whole: a.whole + b.whole,
                    delta: Delta::sum(a.delta.into_iter().chain(b.delta)),
                })
            }
            Op::Join(join) => self.join(join),
            Op::Match {
                sides,
                key,
                keeps_pairs,
            } => {
                let [left, right] = sides.each_ref().map(|side| self.flow(side));
                self.matched(
                    &left,
                    &right,
                    key.map(|key| self.current(key)),
                    *keeps_pairs,
                )
            }
        }
    }

    /// `key` with the values that it has now.
    pub fn current(&self, key: Key) -> Key {
        let growth = key
            .grows_with
            .map_or(1.0, |(source, rows)| self.sources[source].0 / rows);
        Key {
            values: key.values.map(|values| values * growth),
            ..key
        }
    }

    fn read(&mut self, table: Flow, each: Work) -> Flow {
        self.recompute += Task::Step * 1.0;
        if let Some(delta) = table.delta {
            self.incremental += each * delta.rows() + Task::Step * 1.0;
        }
        table
    }
}
