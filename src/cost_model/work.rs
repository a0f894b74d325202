//! The kinds of work, and what they cost in relation to each other.

use std::ops::{Add, AddAssign, Mul};

use strum::{EnumCount, EnumIter, IntoEnumIterator};

/// The price of [`Task::Find`] in units of writing.
const FINDING: f64 = 0.28;

/// Something that is done to one row.
#[derive(Clone, Copy, Debug, PartialEq, EnumCount, EnumIter)]
pub(super) enum Task {
    /// Reading it from a table.
    Scan,
    /// Reading it from a log, which is not compressed.
    Log,
    /// Passing over it in a scan that looks for a few keys.
    Search,
    /// Looking it up in a join's hash table.
    Probe,
    /// Folding it into one aggregate.
    Fold,
    /// Finding its group among more than the processor's cache holds.
    Scatter,
    /// Giving it an entry in a hash table.
    Hash,
    /// Cancelling it against its opposite.
    Net,
    /// Sorting it for a window.
    Sort,
    /// Half of storing it.
    Write,
    /// One level of the search for the stored row that it replaces.
    Find,
    /// Not for a row: starting one operator or statement.
    Step,
}

impl Task {
    /// Its price in units of compute, one of which scans a row of four numbers.
    fn compute_units(self) -> f64 {
        match self {
            Self::Scan => 1.0,
            Self::Log => 2.0,
            Self::Search => 4.0,
            Self::Probe => 3.0,
            Self::Fold => 0.6,
            Self::Scatter => 8.0,
            Self::Hash => 50.0,
            Self::Net => 58.0,
            Self::Sort => 62.0,
            Self::Write | Self::Find | Self::Step => 0.0,
        }
    }
}

/// How often each task is done.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Work([f64; Task::COUNT]);

impl Work {
    pub fn of(&self, task: Task) -> f64 {
        self.0[task as usize]
    }

    pub fn cost(&self) -> Cost {
        let units = |task: Task| task.compute_units() * self.of(task);
        Cost {
            compute: Task::iter().map(units).sum(),
            write: self.of(Task::Write) + FINDING * self.of(Task::Find),
            steps: self.of(Task::Step),
        }
    }
}

impl Mul<f64> for Task {
    type Output = Work;

    fn mul(self, times: f64) -> Work {
        let mut work = Work::default();
        work.0[self as usize] = times;
        work
    }
}

impl Mul<f64> for Work {
    type Output = Self;

    fn mul(self, times: f64) -> Self {
        Self(self.0.map(|count| count * times))
    }
}

impl Add for Work {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(std::array::from_fn(|task| self.0[task] + other.0[task]))
    }
}

impl AddAssign for Work {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

/// The static cost of one way to refresh.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cost {
    /// Finding the rows to write.
    pub compute: f64,
    /// Writing them.
    pub write: f64,
    /// The operators and statements, which cost the same for any number of rows.
    pub steps: f64,
}

impl Cost {
    /// The part that follows the number of rows.
    pub fn units(&self) -> f64 {
        self.compute + self.write
    }
}
