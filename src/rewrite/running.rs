//! Windows that look only backwards, such as running totals, `lag` and as-of joins. The rows before
//! a partition's first change keep their results, so only its tail is recomputed. What the tail
//! needs of the head is a few totals and its last few rows.

use super::bag::applied;
use super::delta::Delta;
use super::lookup::keyed_apart;
use super::rewriter::Rewriter;
use super::stage::{Stage, Update};
use super::window::Partitions;
use crate::plan::{Call, Col, Expr, Frame, Items, MatchKind, Node, Plan, SortKey, Type, sharpen};

/// What a call needs of the rows before the tail.
enum Lookback {
    /// The last so many.
    Rows(u64),
    /// This aggregate over them all.
    Total(Box<Call>),
}

/// The stored rows of the touched partitions.
struct Split {
    /// Those that sort before all the changed rows of their partition.
    head: Plan,
    tail: Plan,
    /// The keys and the totals of each head, if any were asked for.
    totals: Option<Plan>,
}

impl Lookback {
    fn total(call: Call) -> Self {
        Self::Total(Box::new(call))
    }
}

fn lookback(call: &Call) -> Option<Lookback> {
    let rows = |offset: &Expr| u64::try_from(offset.as_int()?).ok().map(Lookback::Rows);
    if call.distinct || !call.order.is_empty() {
        return None;
    } else if call.name == "lag" && !call.ignore_nulls {
        return call.args.get(1).map_or(Some(Lookback::Rows(1)), rows);
    } else if matches!(call.name.as_str(), "row_number" | "rank") {
        return Some(Lookback::total(Call::count_rows()));
    }
    let frame = call
        .frame
        .as_ref()
        .filter(|frame| frame.bounds[1] == (None, "CURRENT ROW") && frame.exclude == "NO OTHERS")?;
    match (call.name.as_str(), &frame.bounds[0]) {
        ("count" | "count_star" | "sum" | "min" | "max", (None, "UNBOUNDED PRECEDING"))
            if call.args.len() < 2 && call.args.iter().all(|arg| !arg.ty.is_nested()) =>
        {
            Some(Lookback::total(
                Call::new(&call.name, call.args.clone()).only(call.filter.clone()),
            ))
        }
        ("last_value", (None, "UNBOUNDED PRECEDING")) if call.ignore_nulls => {
            Some(Lookback::total(Call::new(
                "arg_max",
                [call.args[0].clone(), SortKey::encoded(&call.over)],
            )))
        }
        ("lead" | "lag" | "ntile" | "percent_rank" | "cume_dist" | "fill", _) => None,
        (_, (Some(offset), "PRECEDING")) if frame.unit == "ROWS" => rows(offset),
        _ => None,
    }
}

/// The result of `call` over a whole partition, from that over its tail and the `total` of its head.
fn combined(call: &Call, tail: Expr, total: Expr) -> Expr {
    match call.name.as_str() {
        "last_value" => tail.or_else(total),
        // Unlike `min` and `max`, `least` and `greatest` do not normalize intervals.
        name @ ("min" | "max") => {
            let beats = tail
                .clone()
                .compare(if name == "min" { "<" } else { ">" }, total.clone());
            beats.guard(tail.clone()).or_else(total).or_else(tail)
        }
        _ => total
            .clone()
            .arithmetic("+", tail.clone())
            .cast(tail.ty.clone())
            .or_else(tail)
            .or_else(total),
    }
}

impl Partitions {
    /// What each call needs of the head, if they all look only backwards in one order.
    fn lookbacks(&self) -> Option<Vec<Lookback>> {
        let order = &self.calls.first()?.1.over;
        let comparable = !order.first()?.expr.ty.is_nested();
        let all: Vec<_> = self
            .calls
            .iter()
            .map(|(_, call)| lookback(call).filter(|_| call.over == *order))
            .collect::<Option<_>>()?;
        // Rows borrowed from the head are filtered out of a total, which these two cannot do.
        let borrows = all
            .iter()
            .any(|lookback| matches!(lookback, Lookback::Rows(_)));
        let unfiltered = self
            .calls
            .iter()
            .any(|(_, call)| matches!(call.name.as_str(), "rank" | "last_value"));
        (comparable && self.keep.is_none() && !(borrows && unfiltered)).then_some(all)
    }

    pub fn looks_only_back(&self) -> bool {
        self.lookbacks().is_some()
    }
}

impl Rewriter {
    /// `None` if the window does not look only backwards. `delta` is net and shared.
    pub(super) fn update_tails(
        &mut self,
        stage: &Stage,
        window: &Partitions,
        delta: &Delta,
    ) -> Option<Update> {
        let lookbacks = window.lookbacks()?;
        let order = &window.calls[0].1.over;
        let is_tail = Col::new(Type::BOOLEAN);
        let reach = lookbacks
            .iter()
            .filter_map(|lookback| {
                if let Lookback::Rows(rows) = lookback {
                    Some(*rows)
                } else {
                    None
                }
            })
            .max();
        let (mut calls, mut totals, mut results): (_, _, Items) = (vec![], vec![], vec![]);
        for ((col, call), lookback) in window.calls.iter().zip(lookbacks) {
            let mut call = call.clone();
            if let Lookback::Total(total) = lookback {
                totals.push((col.fresh(), *total));
                results.push((
                    col.clone(),
                    combined(&call, col.expr(), totals[totals.len() - 1].0.expr()),
                ));
                if reach.is_some() && call.name == "row_number" {
                    call = Call {
                        over: call.over,
                        frame: Some(Frame::so_far("ROWS")),
                        ..Call::count_rows()
                    };
                }
                call = call.only(reach.map(|_| is_tail.expr()));
            }
            calls.push((col.clone(), call));
        }

        let split = self.split_at_first_change(stage, window, &order[0], delta, totals);
        let (head, old) = (split.head, self.script.share(&split.tail));
        let mut rows = applied(&old, delta).extend([(is_tail.clone(), Expr::boolean(true))]);
        if let Some(reach) = reach {
            let backwards = order.iter().map(|key| SortKey {
                descending: !key.descending,
                nulls_first: !key.nulls_first,
                ..key.clone()
            });
            let calls = vec![(
                Col::new(Type::BIGINT),
                Call {
                    over: backwards.collect(),
                    ..Call::new("row_number", [])
                },
            )];
            let last = Node::Window {
                input: head.select(&delta.cols()),
                partition: window.keys.clone(),
                calls,
                keep: Some(reach),
            };
            rows = Plan::union([
                rows,
                Plan::from(last).extend([(is_tail.clone(), Expr::boolean(false))]),
            ]);
        }

        let mut new = rows
            .window(window.keys.clone(), calls)
            .filter([is_tail.expr()]);
        if let Some(totals) = split.totals {
            let (totals, on) = keyed_apart(&totals, &window.keys);
            new = new.matched(MatchKind::Left, &totals, on).extend(results);
        }
        Some(self.replace_rows(stage, &old, &new))
    }

    /// Splits the touched partitions on `key`.
    fn split_at_first_change(
        &mut self,
        stage: &Stage,
        window: &Partitions,
        key: &SortKey,
        delta: &Delta,
        totals: Vec<(Col, Call)>,
    ) -> Split {
        let (first, has_null) = (Col::new(key.expr.ty.clone()), Col::new(Type::BOOLEAN));
        let (earliest, before) = if key.descending {
            ("max", ">")
        } else {
            ("min", "<")
        };
        let calls = vec![
            (first.clone(), Call::new(earliest, [key.expr.clone()])),
            (
                has_null.clone(),
                Call::new("bool_or", [key.expr.clone().null_test()]),
            ),
        ];
        // With no keys and no change there is a row of NULLs.
        let bounds = delta
            .rows
            .aggregate(window.keys.clone(), calls)
            .filter([has_null.expr().null_test().not()]);
        let (bounds, on) = keyed_apart(&self.script.share(&bounds), &window.keys);
        let is_before = key.expr.clone().compare(before, first.expr());
        let in_head = if key.nulls_first {
            Expr::all([
                has_null.expr().not(),
                is_before.or_else(Expr::boolean(true)),
            ])
        } else {
            is_before.or_else(Expr::boolean(false))
        };
        let table = self.current(&stage.scan());
        let rows_for = |bounds: &Plan| table.join(bounds, sharpen(&on, &[&table]));
        let (touched, in_tail) = (rows_for(&bounds), in_head.clone().not());
        // Rows mostly arrive at the end. The pass for the totals shows that, and spares one for the tails.
        let has_tail = Col::new(Type::BOOLEAN);
        let totals = (!totals.is_empty()).then(|| {
            let of_head = totals
                .into_iter()
                .map(|(col, call)| (col, call.only([in_head.clone()])));
            let calls =
                of_head.chain([(has_tail.clone(), Call::new("bool_or", [in_tail.clone()]))]);
            self.script
                .share(&touched.aggregate(window.keys.clone(), calls.collect()))
        });
        let with_tails = totals.as_ref().map_or(bounds.clone(), |totals| {
            let found = bounds.matched(
                MatchKind::Semi,
                &totals.filter([has_tail.expr()]),
                on.clone(),
            );
            self.script.barrier(&found)
        });
        Split {
            head: touched.filter([in_head]),
            tail: rows_for(&with_tails).filter([in_tail]).select(table.cols()),
            totals,
        }
    }
}
