//! Is it faster to apply the pending changes, or to rerun the query?
//!
//! A view's [`Shape`] and the sizes of its tables give an [`Estimate`] of the work on each side. A
//! prior turns work into milliseconds, and the view's own [`Sample`]s correct the prior. Nothing
//! here decides a result: a wrong guess costs only time.

mod estimate;
mod forecast;
mod joins;
mod regression;
mod shape;
mod stages;
#[cfg(test)]
mod tests;
mod work;

pub use estimate::{Estimate, Sizes, Source};
pub use forecast::{Forecast, Sample, Side};
pub use shape::Shape;
pub use work::Cost;
