use super::assert_near;
use crate::cost_model::regression::{Features, Point, fit, ridge};

fn point(features: [f64; 4], value: f64) -> Point {
    Point {
        features: features.into(),
        value,
        weight: 1.0,
    }
}

#[test]
fn an_exact_solution_is_found() {
    let truth = Features::new(2.0, 0.5, 3.0, 7.0);
    let rows = [
        [1.0, 2.0, 1.0, 0.0],
        [4.0, 1.0, 1.0, 0.0],
        [9.0, 7.0, 1.0, 1.0],
        [2.0, 8.0, 1.0, 0.0],
    ];
    let points = rows.map(|row| point(row, truth.dot(&Features::from(row))));
    assert!((ridge(points.into_iter(), 1e-12) - truth).norm() < 1e-6);
}

#[test]
fn the_ridge_and_the_weights_give_a_weighted_mean() {
    let heavy = Point {
        weight: 3.0,
        ..point([1.0, 0.0, 0.0, 0.0], 5.0)
    };
    let weights = ridge([heavy, point([1.0, 0.0, 0.0, 0.0], 9.0)].into_iter(), 1.0);
    assert_near(weights[0], (3.0 * 5.0 + 9.0 + 1.0) / 5.0, 1e-12);
    assert_near(weights[1], 1.0, 1e-12);
}

#[test]
fn a_negative_slope_becomes_zero_and_the_rest_is_refitted() {
    let points = [(1.0, 9.0), (2.0, 7.0), (3.0, 5.0)].map(|(x, y)| point([x, 0.0, 1.0, 0.0], y));
    let weights = ridge(points.into_iter(), 1e-9);
    assert_eq!(weights[0], 0.0);
    assert_near(weights[2], 7.0, 1e-6);
}

#[test]
fn identical_samples_are_reproduced() {
    for value in [0.4, 4.0, 400.0] {
        let same = point([2.0, 1.0, 1.0, 0.0], value);
        assert_near(fit(&[same; 5]).dot(&same.features), value, 0.05);
    }
}

#[test]
fn small_refreshes_say_little_about_the_price_of_a_row() {
    assert_near(fit(&[point([0.01, 0.01, 1.0, 0.0], 5.0); 8])[0], 1.0, 0.1);
}

#[test]
fn a_slope_and_an_intercept_are_told_apart() {
    let points =
        [0.1, 1.0, 10.0, 100.0, 0.3, 30.0].map(|x| point([x, 0.0, 1.0, 0.0], 0.5 * x + 2.0));
    let weights = fit(&points);
    assert_near(weights[0], 0.5, 0.05);
    assert_near(weights[2], 2.0, 0.05);
}

#[test]
fn one_wild_sample_is_outvoted() {
    let features = [2.0, 1.0, 1.0, 0.0];
    for wild in [80.0, 8e6] {
        let points = [8.0, wild, 8.0].map(|value| point(features, value));
        assert_near(fit(&points).dot(&Features::from(features)), 8.0, 0.15);
    }
}

#[test]
fn samples_without_information_leave_the_prior() {
    let points = [
        point([0.0; 4], 3.0),
        point([1.0; 4], 0.0),
        point([1.0; 4], f64::NAN),
    ];
    assert_eq!(fit(&points), Features::repeat(1.0));
}
