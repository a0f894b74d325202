use super::assert_near;
use crate::cost_model::estimate::Walk;
use crate::cost_model::shape::{Join, Key, Kind, Op, Rescan, Stage};
use crate::cost_model::work::Task;
use crate::cost_model::{Shape, Sizes, Source};

const SUMS: Kind = groups(Rescan::Never);

const fn groups(rescan: Rescan) -> Kind {
    Kind::Groups {
        aggregates: 1.0,
        rescan,
    }
}

fn table(index: usize) -> Op {
    Op::Source { index, width: 1.0 }
}

fn filtered(input: Op, factor: f64) -> Op {
    Op::Linear {
        input: Box::new(input),
        factor,
    }
}

/// A view of one stage, with that many groups or partitions.
fn view(kind: Kind, keys: f64, input: Op) -> Shape {
    let key = Key {
        values: Some(keys),
        ..Key::default()
    };
    Shape {
        stages: vec![(
            input,
            Stage {
                kind,
                key,
                width: 1.0,
                has_full_join: false,
            },
        )],
    }
}

/// Each source as its rows, inserts and deletes.
fn sizes(sources: &[[f64; 3]]) -> Sizes {
    let source = |&[rows, inserts, deletes]: &[f64; 3]| Source {
        rows,
        inserts,
        deletes,
    };
    Sizes {
        sources: sources.iter().map(source).collect(),
        skip_empty_deltas: true,
        ..Sizes::default()
    }
}

fn walk(shape: &Shape, sizes: &Sizes) -> Walk {
    shape.walk(sizes, |_, _| 1.0)
}

/// Lines, orders and customers, each row with one parent.
fn chain(clustered: bool, parents: &[usize]) -> Op {
    let key = Key {
        clustered,
        ..Key::default()
    };
    Op::Join(Join {
        inputs: (0..3).map(table).collect(),
        links: vec![([0, 1], key), ([1, 2], key)],
        parents: parents.to_vec(),
    })
}

fn orders(changes: [[f64; 2]; 3]) -> Sizes {
    let source = |i: usize| [[4e6, 1e6, 1e5][i], changes[i][0], changes[i][1]];
    sizes(&[0, 1, 2].map(source))
}

const SAME: [f64; 2] = [0.0, 0.0];
const GROWS: [f64; 2] = [10.0, 0.0];

#[test]
fn a_filter_reads_the_delta_and_writes_what_passes() {
    let shape = view(Kind::Rows, 1.0, filtered(table(0), 0.25));
    let estimate = shape.estimate(&sizes(&[[4096.0, 100.0, 0.0]]));
    assert_eq!(
        (estimate.incremental.compute, estimate.incremental.write),
        (100.0 + 2.0 * 100.0, 2.0 * 25.0)
    );
    assert_eq!(
        (estimate.recompute.compute, estimate.recompute.write),
        (100.0 + 4096.0 + 1024.0, 2.0 * 1024.0)
    );
}

#[test]
fn rows_that_may_leave_are_looked_for() {
    let shape = view(Kind::Rows, 1.0, table(0));
    let found = walk(&shape, &sizes(&[[1024.0, 30.0, 20.0]]))
        .incremental
        .of(Task::Find);
    assert_eq!(found, 50.0 * (1.0 + 10.0));
}

#[test]
fn only_a_change_in_both_directions_is_netted() {
    let shape = view(
        Kind::Rows,
        1.0,
        Op::Netted {
            input: Box::new(table(0)),
            width: 1.0,
        },
    );
    let netted = |inserts, deletes| {
        walk(&shape, &sizes(&[[1e6, inserts, deletes]]))
            .incremental
            .of(Task::Net)
    };
    assert_eq!(
        [netted(5.0, 0.0), netted(0.0, 5.0), netted(5.0, 5.0)],
        [0.0, 0.0, 10.0]
    );
}

#[test]
fn an_aggregate_writes_no_more_groups_than_it_has() {
    let write = |inserts| {
        view(SUMS, 50.0, table(0))
            .estimate(&sizes(&[[1e6, inserts, 0.0]]))
            .incremental
            .write
    };
    assert_eq!((write(7.0), write(7000.0)), (2.0 * 7.0, 2.0 * 50.0));
}

#[test]
fn a_full_join_multiplies_the_writes() {
    for (kind, multiplier) in [(SUMS, 3.0), (Kind::Rows, 1.5)] {
        let (mut shape, sizes) = (view(kind, 50.0, table(0)), sizes(&[[1e6, 10.0, 10.0]]));
        let plain = shape.estimate(&sizes).incremental.write;
        shape.stages[0].1.has_full_join = true;
        assert_near(
            shape.estimate(&sizes).incremental.write,
            plain * multiplier,
            1e-12,
        );
    }
}

#[test]
fn a_join_has_a_term_for_each_priced_source() {
    let shape = view(SUMS, 5.0, chain(false, &[]));
    assert_eq!(walk(&shape, &orders([SAME; 3])).terms, 0);
    assert_eq!(walk(&shape, &orders([GROWS, SAME, SAME])).terms, 1);
    assert_eq!(walk(&shape, &orders([GROWS, GROWS, SAME])).terms, 2);
    let unskipped = Sizes {
        skip_empty_deltas: false,
        ..orders([GROWS, SAME, SAME])
    };
    assert_eq!(walk(&shape, &unskipped).terms, 3);
}

#[test]
fn a_foreign_key_rules_out_only_the_term_of_new_parents() {
    let shape = view(SUMS, 5.0, chain(false, &[1]));
    assert_eq!(walk(&shape, &orders([SAME, GROWS, SAME])).terms, 0);
    assert_eq!(walk(&shape, &orders([GROWS, GROWS, SAME])).terms, 1);
    assert_eq!(walk(&shape, &orders([SAME, [10.0, 10.0], SAME])).terms, 1);
    assert_eq!(walk(&shape, &orders([SAME, SAME, GROWS])).terms, 1);
}

#[test]
fn a_changed_row_brings_its_share_of_the_view() {
    let shape = view(Kind::Rows, 1.0, filtered(chain(false, &[]), 0.5));
    let (rows, delta) = walk(&shape, &orders([GROWS; 3])).states[0];
    assert_near(rows, 2e6, 1e-9);
    assert_near(
        delta.unwrap().rows(),
        10.0 * (rows / 4e6 + rows / 1e6 + rows / 1e5),
        1e-9,
    );
}

#[test]
fn the_real_size_of_the_view_corrects_the_fanout() {
    let shape = view(Kind::Rows, 1.0, filtered(table(0), 0.2));
    let corrections = shape.corrections(&[1e6], &[9e5]);
    let estimate = shape.estimate(&Sizes {
        corrections,
        ..sizes(&[[2e6, 1000.0, 0.0]])
    });
    assert_near(estimate.incremental.write, 2.0 * 900.0, 1e-4);
    assert_near(estimate.recompute.write, 2.0 * 1.8e6, 1e-4);
}

#[test]
fn a_key_gains_values_as_its_table_grows() {
    let key = Key {
        values: Some(1e3),
        grows_with: Some((1, 1e3)),
        clustered: false,
    };
    let join = Join {
        inputs: vec![table(0), table(1)],
        links: vec![([0, 1], key)],
        parents: vec![],
    };
    let grown = sizes(&[[8e4, 0.0, 0.0], [5e3, 0.0, 0.0]]);
    assert_near(
        walk(&view(Kind::Rows, 1.0, Op::Join(join)), &grown).states[0].0,
        8e4,
        1e-9,
    );
}

#[test]
fn only_a_table_that_is_not_clustered_is_searched_whole() {
    let searched = |clustered| {
        let shape = view(SUMS, 5.0, chain(clustered, &[]));
        walk(&shape, &orders([SAME, GROWS, SAME]))
            .incremental
            .of(Task::Search)
    };
    assert_near(searched(false), 0.6 * (4e6 + 1e5), 1e-4);
    assert!(searched(true) < 3e5);
}

#[test]
fn groups_are_read_again_as_their_rule_says() {
    let scanned = |rescan, inserts: f64, deletes: f64| {
        let shape = view(groups(rescan), 1000.0, table(0));
        let pending = inserts + deletes;
        walk(&shape, &sizes(&[[1e6, inserts, deletes]]))
            .incremental
            .of(Task::Scan)
            - pending
    };
    assert_near(scanned(Rescan::Always, 100.0, 0.0), 1e5, 0.01);
    // The 100 stored groups that are touched, and then also the rows of a tenth of a group.
    assert_near(
        scanned(Rescan::WhenItsChoiceLeaves, 100.0, 0.0),
        100.0,
        1e-9,
    );
    assert_near(
        scanned(Rescan::WhenItsChoiceLeaves, 0.0, 100.0),
        200.0,
        1e-9,
    );
}

#[test]
fn a_window_sorts_the_touched_partitions_or_just_their_tails() {
    let sorted = |looks_only_back, deletes| {
        let shape = view(Kind::Window { looks_only_back }, 1000.0, table(0));
        walk(&shape, &sizes(&[[1e6, 10.0, deletes]]))
            .incremental
            .of(Task::Sort)
    };
    assert_eq!(
        [sorted(false, 0.0), sorted(true, 0.0), sorted(true, 10.0)],
        [1e4, 10.0, 1e4]
    );
}

#[test]
fn stored_counts_are_priced_on_both_sides() {
    let distinct = view(SUMS, 1e5, table(0));
    let mut counted = distinct.clone();
    counted.stages.extend(
        view(
            SUMS,
            5.0,
            Op::State {
                index: 0,
                width: 1.0,
            },
        )
        .stages,
    );
    let [distinct, counted] =
        [distinct, counted].map(|shape| shape.estimate(&sizes(&[[1e6, 100.0, 0.0]])));
    assert_eq!(counted.incremental.write, 2.0 * (100.0 + 5.0));
    assert_eq!(
        counted.recompute.write,
        distinct.recompute.write + 2.0 * 5.0
    );
}

#[test]
fn a_change_on_the_right_of_an_anti_join_searches_the_left() {
    let sides = Box::new([table(0), table(1)]);
    let shape = view(
        SUMS,
        1.0,
        Op::Match {
            sides,
            key: Some(Key::default()),
            keeps_pairs: false,
        },
    );
    let searched = |left, right| {
        walk(&shape, &sizes(&[[1e5, left, 0.0], [1e6, right, 0.0]]))
            .incremental
            .of(Task::Search)
    };
    assert_near(searched(1.0, 0.0), 0.6 * 1e6, 1e-4);
    assert_near(searched(0.0, 1.0), 0.6 * (1e5 + 1e6), 1e-4);
}

#[test]
fn empty_tables_and_huge_products_have_finite_prices() {
    let product = Op::Join(Join {
        inputs: vec![table(0); 64],
        ..Join::default()
    });
    let kinds = [
        Kind::Rows,
        SUMS,
        groups(Rescan::Always),
        Kind::Top { rows: 3.0 },
        Kind::Window {
            looks_only_back: true,
        },
    ];
    for kind in kinds {
        for source in [[0.0, 0.0, 0.0], [0.0, 0.0, 9.0], [1e12, 1e12, 1e12]] {
            let sizes = Sizes {
                skip_empty_deltas: false,
                ..sizes(&[source])
            };
            let estimate = view(kind, 1.0, product.clone()).estimate(&sizes);
            for units in [estimate.incremental.units(), estimate.recompute.units()] {
                assert!((0.0..f64::MAX).contains(&units), "{kind:?} over {source:?}");
            }
        }
    }
}
