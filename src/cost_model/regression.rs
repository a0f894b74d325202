//! Weighted ridge regression with non-negative weights, made robust against stalls.

use nalgebra::{Matrix4, Vector4};

/// The features of a refresh, each in the milliseconds that the prior gives it.
pub(super) type Features = Vector4<f64>;

/// How strongly weights are drawn to the prior's, where one recent sample has weight 1.
const RIDGE: f64 = 0.02;
/// A sample that the fit misses by this share counts half.
const USUAL_ERROR: f64 = 0.25;
/// In each round, a sample counts as at most this many times its prediction.
const WILDEST: f64 = 2.5;
const ROUNDS: usize = 3;

/// One measurement.
#[derive(Clone, Copy, Debug)]
pub(super) struct Point {
    pub features: Features,
    pub value: f64,
    pub weight: f64,
}

/// The `w ≥ 0` that minimizes `Σ weight · (features · w - value)² + strength · |w - 1|²`.
///
/// The best `w` is the unconstrained optimum over its non-zero entries, and there are few enough
/// choices of those to try them all.
pub(super) fn ridge(points: impl Iterator<Item = Point>, strength: f64) -> Features {
    let (mut gram, mut moments) = (Matrix4::identity() * strength, Features::repeat(strength));
    for point in points {
        gram.ger(point.weight, &point.features, &point.features, 1.0);
        moments += point.features * (point.weight * point.value);
    }
    let solve = |zeroed: u8| {
        let free = Features::from_fn(|i, _| f64::from((!zeroed >> i) & 1));
        let system = gram.component_mul(&(free * free.transpose()))
            + Matrix4::from_diagonal(&free.map(|free| 1.0 - free));
        let weights = system.cholesky()?.solve(&moments.component_mul(&free));
        (weights.min() >= 0.0).then_some(weights)
    };
    let loss = |w: &Features| w.dot(&(gram * w)) - 2.0 * w.dot(&moments);
    solve(0)
        .or_else(|| {
            (1..16)
                .filter_map(solve)
                .min_by(|a, b| loss(a).total_cmp(&loss(b)))
        })
        .unwrap_or_default()
}

/// The weighted median of measured over expected time. Of two, the lower: noise only adds time.
fn usual_ratio(points: &[Point]) -> f64 {
    let ratio = |point: &Point| (point.value / point.features.sum(), point.weight);
    let mut ratios: Vec<_> = points.iter().map(ratio).collect();
    ratios.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut rest = 0.45 * points.iter().map(|point| point.weight).sum::<f64>();
    let median = ratios.into_iter().find(|(_, weight)| {
        rest -= weight;
        rest <= 0.0
    });
    median.map_or(1.0, |(ratio, _)| ratio)
}

/// The factor by which each feature must be corrected to give the measured times.
///
/// The fit starts from the usual ratio, applied to each feature as far as the samples have shown
/// that feature. So small refreshes say little about the price of a row, and identical samples
/// are no harder than any others.
pub(super) fn fit(points: &[Point]) -> Features {
    let valid =
        |point: &&Point| point.features.sum() > 0.0 && point.value > 0.0 && point.weight > 0.0;
    let mut points: Vec<_> = points.iter().filter(valid).copied().collect();
    if points.is_empty() {
        return Features::repeat(1.0);
    }
    let share = |point: &Point| point.features * (point.weight / point.features.sum());
    let (shown, ratio) = (
        points.iter().map(share).sum::<Features>(),
        usual_ratio(&points),
    );
    let start = shown.map(|share| ratio.powf(share / shown.max()));
    // Dividing by the expected time makes errors relative, so that long refreshes do not drown short ones.
    for point in &mut points {
        let features = point.features.component_mul(&start);
        (point.features, point.value) = (features / features.sum(), point.value / features.sum());
    }
    let mut weights = Features::repeat(1.0);
    for _ in 0..ROUNDS {
        let tamed = |point: &Point| {
            let expected = point.features.dot(&weights).max(f64::EPSILON);
            let value = point.value.min(WILDEST * expected);
            let weight = point.weight / (1.0 + ((value / expected - 1.0) / USUAL_ERROR).powi(2));
            Point {
                value,
                weight,
                ..*point
            }
        };
        weights = ridge(points.iter().map(tamed), RIDGE);
    }
    weights.component_mul(&start)
}
