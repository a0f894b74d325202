//! The keyed rule for windows and top-k: a partition's rows depend only on that partition's input.

use super::bag::{applied, leaving};
use super::delta::Delta;
use super::lookup::{having_keys, keyed_apart, same_values};
use super::rewriter::Rewriter;
use super::shortcuts::reads_state;
use super::stage::{Stage, Update};
use crate::plan::{Call, Col, Expr, Frame, MatchKind, Node, Plan, Type};

/// A window whose output is stored.
#[derive(Clone)]
pub(crate) struct Partitions {
    pub keys: Vec<Col>,
    pub calls: Vec<(Col, Call)>,
    /// The highest rank that is stored, if not all rows are.
    pub keep: Option<u64>,
}

impl Partitions {
    pub fn compute(&self, input: &Plan) -> Plan {
        Node::Window {
            input: input.clone(),
            partition: self.keys.clone(),
            calls: self.calls.clone(),
            keep: self.keep,
        }
        .into()
    }

    /// The partitions in which rows that are not stored may move up. Those come after the last
    /// stored row, so none does if `delta` leaves enough rows at or before that one.
    fn short_of_rows(&self, old: &Plan, delta: &Delta) -> Option<Plan> {
        let (rank, call) = self
            .calls
            .first()
            .filter(|(_, call)| call.name != "dense_rank" && !call.over.is_empty())?;
        let keep = Expr::constant(&self.keep?.to_string(), Type::HUGEINT);
        let stored = old
            .select(delta.cols().iter().chain([rank]))
            .extend([(delta.weight.clone(), Expr::int(1))]);
        let (so_far, left, had) = (
            Col::new(Type::HUGEINT),
            Col::new(Type::HUGEINT),
            Col::new(Type::BIGINT),
        );
        let running = Call {
            over: call.over.clone(),
            frame: Some(Frame::so_far("RANGE")),
            ..Call::new("sum", [delta.weight.expr()])
        };
        let counts = Plan::padded_union(&[stored, delta.rows.clone()])
            .window(self.keys.clone(), vec![(so_far.clone(), running)])
            .aggregate(
                self.keys.clone(),
                vec![
                    (
                        left.clone(),
                        Call::new("arg_max", [so_far.expr(), rank.expr()]),
                    ),
                    (had.clone(), Call::new("count", [rank.expr()])),
                ],
            );
        Some(counts.filter([
            had.expr().compare(">=", keep.clone()),
            left.expr().compare("<", keep),
        ]))
    }
}

impl Rewriter {
    pub(super) fn update_partitions(
        &mut self,
        stage: &Stage,
        window: &Partitions,
        delta: &Delta,
    ) -> Update {
        let has_updates = delta.has_updates || reads_state(&stage.input);
        let delta = self.share(&delta.net());
        if let Some(update) = self.update_tails(stage, window, &delta) {
            return update;
        }
        let old = having_keys(
            &self.current(&stage.scan()),
            &delta.rows,
            &same_values(&window.keys),
        );
        let old = self.script.share(&old);
        // The stored rows hold the input's columns, so the input itself is not read.
        let input = match window.keep {
            Some(_) if !delta.grows => self.contenders(stage, window, &old, &delta, has_updates),
            _ => applied(&old, &delta),
        };
        self.replace_rows(stage, &old, &window.compute(&input))
    }

    /// Writes only the difference between the stored rows `old` and the window's output `new`.
    pub(super) fn replace_rows(&mut self, stage: &Stage, old: &Plan, new: &Plan) -> Update {
        let difference = Delta::of(&stage.finish(new))
            .plus(Some(Delta::of(&old.select(&stage.stored)).negated()));
        self.update_bag(stage, old, &difference)
    }

    /// Input rows among which are the new top rows of the touched partitions. A partition is read
    /// again only if one of its top rows left.
    fn contenders(
        &mut self,
        stage: &Stage,
        window: &Partitions,
        old: &Plan,
        delta: &Delta,
        has_updates: bool,
    ) -> Plan {
        // An updated row often comes back as good as it left. But among very many partitions, some
        // would be read again in any case.
        let is_worth_checking = has_updates && stage.input.is_large() && !stage.scan().is_large();
        let short = is_worth_checking.then(|| window.short_of_rows(old, delta));
        let (hit, known) = match short.flatten() {
            Some(short) => (short, applied(old, delta)),
            None => (
                leaving(MatchKind::Semi, old, delta),
                Plan::union([old.select(&delta.cols()), delta.arrivals()]),
            ),
        };
        let hit = self.script.share(&hit);
        let (hit_keys, is_hit) = keyed_apart(&hit.select(&window.keys), &window.keys);
        Plan::union([
            known.matched(MatchKind::Anti, &hit_keys, is_hit),
            self.restrict(&stage.input, &hit, same_values(&window.keys)),
        ])
    }
}
