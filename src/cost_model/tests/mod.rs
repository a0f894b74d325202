mod estimate;
mod forecast;
mod regression;

#[track_caller]
fn assert_near(actual: f64, expected: f64, tolerance: f64) {
    assert!(
        (actual - expected).abs() <= tolerance * expected.abs().max(1e-9),
        "{actual} is not within {tolerance} of {expected}"
    );
}
