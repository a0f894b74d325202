//! The price of keeping each kind of state table, and of building it afresh.

use super::estimate::{Delta, Flow, Walk};
use super::shape::{Kind, Rescan, Stage};
use super::work::{Task, Work};

/// A full join also repairs its unmatched rows, which multiplies the writes.
const FULL_JOIN_GROUPS: f64 = 3.0;
const FULL_JOIN_ROWS: f64 = 1.5;

/// Weighing a row for one aggregate costs as much as folding it in this many times.
const WEIGHING: f64 = 2.0;

/// About so many groups fit the processor's cache.
const CACHED_GROUPS: f64 = 10_000.0;

/// The write units of a row that is added, or that replaces another.
const STORING: f64 = 2.0;

impl Stage {
    /// The number of its groups or partitions. With no statistics, as many as each has rows.
    fn keys(&self, input: &Flow) -> f64 {
        self.key.values.unwrap_or(input.rows.sqrt()).min(input.rows)
    }

    /// The rows of its table, as far as the shape tells.
    pub fn rows(&self, input: &Flow) -> f64 {
        match self.kind {
            Kind::Rows | Kind::Window { .. } => input.rows,
            Kind::Groups { .. } => self.keys(input),
            Kind::Top { rows } => (self.keys(input) * rows).min(input.rows),
        }
    }
}

/// One stage in one refresh.
struct Priced<'a> {
    stage: &'a Stage,
    input: Flow,
    /// Its own table.
    table: Flow,
}

impl Priced<'_> {
    /// To apply the stage's rule to that many rows of input, and get `out`.
    fn compute(&self, rows: f64, out: f64) -> Work {
        let width = self.stage.width;
        match self.stage.kind {
            Kind::Rows => Work::default(),
            Kind::Groups { aggregates, rescan } => {
                let kept = if rescan == Rescan::Always {
                    rows
                } else {
                    out * width
                };
                let is_scattered = out > CACHED_GROUPS && !self.stage.key.clustered;
                Task::Fold * (rows * (aggregates + 1.0))
                    + Task::Hash * kept
                    + Task::Scatter * if is_scattered { rows } else { 0.0 }
            }
            Kind::Window { .. } => Task::Sort * (rows * width),
            Kind::Top { .. } if self.keys() <= 1.0 => {
                Task::Probe * rows + Task::Sort * (out * width)
            }
            // The first rows of each of many partitions take a sort of them all.
            Kind::Top { .. } => Task::Sort * (rows * width),
        }
    }

    /// To read the input of `keys` keys, and apply the rule again.
    fn rescan(&self, keys: f64) -> Work {
        let share = (keys / self.keys()).min(1.0);
        self.input.lookup(keys, share, self.stage.key.clustered)
            + self.compute(self.input.rows * share, self.table.rows * share)
            + Task::Step * 3.0
    }

    /// Rows that only arrive are appended. Others are looked for in the table.
    fn write_rows(&self, delta: Delta) -> Work {
        if delta.departures == 0.0 {
            return Task::Write * (delta.rows() * STORING) + Task::Step * 1.0;
        }
        let multiplier = if self.stage.has_full_join {
            FULL_JOIN_ROWS
        } else {
            1.0
        };
        let each = (1.0 + self.table.rows.max(1.0).log2()) * multiplier;
        let share = delta.departures / self.table.rows.max(1.0);
        Task::Find * (delta.rows() * each)
            + Task::Hash * (delta.departures * self.stage.width)
            + self
                .table
                .lookup(delta.departures, share, self.stage.key.clustered)
            + Task::Step * 4.0
    }

    /// The work of applying `delta`, and the change to the table.
    fn update(&self, delta: Delta) -> (Work, Delta) {
        match self.stage.kind {
            Kind::Rows => (self.write_rows(delta), delta),
            Kind::Groups { aggregates, rescan } => self.update_groups(delta, aggregates, rescan),
            Kind::Window { looks_only_back } => self.update_window(delta, looks_only_back),
            Kind::Top { .. } => self.update_top(delta),
        }
    }

    /// The number of groups or partitions.
    fn keys(&self) -> f64 {
        match self.stage.kind {
            Kind::Groups { .. } => self.table.rows.max(1.0),
            _ => self.stage.keys(&self.input).max(1.0),
        }
    }

    /// How many keys a change of `rows` touches. Neighbouring rows share a clustered key.
    fn touched(&self, rows: f64) -> f64 {
        let each = if self.stage.key.clustered {
            self.input.rows / self.keys()
        } else {
            1.0
        };
        (rows / each.max(1.0)).ceil().min(rows).min(self.keys())
    }

    /// The stored rows of the keys that a change of `rows` touches, and the work of finding them.
    fn stored(&self, rows: f64) -> (f64, Work) {
        let (keys, clustered) = (self.touched(rows), self.stage.key.clustered);
        let share = keys / self.keys();
        (
            self.table.rows * share,
            self.table.lookup(keys, share, clustered),
        )
    }

    /// To read again the keys that lose a stored row to `delta`.
    fn refill(&self, delta: Delta) -> Work {
        match self.table.rows * delta.departures / self.input.rows.max(1.0) {
            0.0 => Work::default(),
            keys => self.rescan(keys),
        }
    }

    fn update_groups(&self, delta: Delta, aggregates: f64, rescan: Rescan) -> (Work, Delta) {
        let touched = self.touched(delta.rows());
        let multiplier = if self.stage.has_full_join {
            FULL_JOIN_GROUPS
        } else {
            1.0
        };
        let computing = match rescan {
            Rescan::Never => self.compute(delta.rows(), touched),
            Rescan::WhenItsChoiceLeaves => self.compute(delta.rows(), touched) + self.refill(delta),
            Rescan::Always => self.rescan(touched),
        };
        // Rows of both signs are each multiplied by their weight.
        let weighed = if delta.departures > 0.0 {
            delta.rows()
        } else {
            0.0
        };
        // With no aggregate, only a group's first row and its last show.
        let shown = if aggregates == 0.0 {
            (self.keys() / self.input.rows.max(1.0)).min(1.0)
        } else {
            1.0
        };
        let work = computing
            + Task::Fold * (weighed * WEIGHING * (aggregates + 1.0))
            + self.stored(delta.rows()).1
            + Task::Net * (touched * self.stage.width)
            + Task::Write * (touched * STORING * multiplier)
            + Task::Step * 4.0;
        (work, Delta::replacing(touched * shown))
    }

    fn update_window(&self, delta: Delta, looks_only_back: bool) -> (Work, Delta) {
        let (read, finding) = self.stored(delta.rows());
        // Rows mostly arrive at the end of a partition, and leave from anywhere in it.
        let upsetting = if looks_only_back {
            delta.departures
        } else {
            delta.rows()
        };
        let (upset, _) = self.stored(upsetting);
        let redone = upset.max(delta.rows());
        let written = match upsetting > 0.0 {
            true => Delta::replacing((upset / 2.0).max(delta.rows())),
            false => delta,
        };
        let work = finding
            + Task::Probe * read
            + self.compute(redone, redone)
            + Task::Net * (2.0 * redone * self.stage.width)
            + self.write_rows(written)
            + Task::Step * 4.0;
        (work, written)
    }

    fn update_top(&self, delta: Delta) -> (Work, Delta) {
        let (old, finding) = self.stored(delta.rows());
        let written = Delta::replacing(old.min(delta.rows()));
        let work = finding
            + self.compute(old + delta.rows(), old)
            + self.refill(delta)
            + Task::Net * (2.0 * old * self.stage.width)
            + self.write_rows(written)
            + Task::Step * 2.0;
        (work, written)
    }
}

impl Walk {
    /// Adds the work of a stage on both sides. A `tracked` table also has its writes logged.
    pub fn stage(&mut self, stage: &Stage, input: &Flow, correction: f64, tracked: bool) {
        let rows = stage.rows(input) * correction;
        let mut input = *input;
        // Where every row is stored, the table tells what the filters and joins really leave.
        if matches!(stage.kind, Kind::Rows | Kind::Window { .. }) {
            (input.rows, input.delta) = (rows, input.delta.map(|delta| delta.times(correction)));
        }
        let priced = Priced {
            stage,
            input,
            table: Flow::table(rows, stage.width, None),
        };
        let logged = |rows: f64| if tracked { rows * stage.width } else { 0.0 };

        // The old rows and the new are all logged, then netted, so that views above see a difference.
        self.recompute += input.whole
            + priced.compute(input.rows, rows)
            + Task::Scan * rows
            + Task::Write * (rows * STORING * stage.width + logged(2.0 * rows) * STORING)
            + Task::Net * logged(2.0 * rows)
            + Task::Step * if tracked { 12.0 } else { 3.0 };

        let change = input.delta.map(|delta| {
            let (work, change) = priced.update(delta);
            // The rules count writes in rows, whatever their width.
            let widened = work.of(Task::Write) * (stage.width - 1.0);
            self.incremental += work + Task::Write * (widened + logged(change.rows()) * STORING);
            change
        });
        self.states.push((rows, change));
    }
}
