//! The keyed rule for aggregates: a group's row depends only on that group's input.

use super::accumulator::Accumulators;
use super::delta::{Delta, Form};
use super::lookup::{having_keys, same_values};
use super::rewriter::Rewriter;
use super::script::Write;
use super::stage::{Stage, Update};
use crate::plan::{Call, Col, Expr, KeyPair, Plan, Type};

/// An aggregate whose groups are stored.
pub(crate) struct Groups {
    pub keys: Vec<Col>,
    /// The query's aggregates, each under the stored column that holds its result.
    pub calls: Vec<(Col, Call)>,
    /// `None` if some aggregate needs all the rows of its group.
    pub accumulators: Option<Accumulators>,
}

impl Groups {
    pub fn new(input: &Plan, keys: &[Col], calls: &[(Col, Call)]) -> Self {
        let mut accumulators = Accumulators::new(input);
        keys.iter()
            .filter(|key| key.ty.is_float())
            .for_each(|key| accumulators.add_float_key(key));
        let stored = calls
            .iter()
            .map(|(col, call)| Some((accumulators.add(call, &col.ty)?, call.clone())));
        // Other keys that can be spelled in several ways take their spelling from a rescan.
        let is_respelled = |key: &Col| {
            key.ty.has_loose_equality() && (key.ty.is_nested() || key.ty == Type::VARIANT)
        };
        match stored
            .collect::<Option<_>>()
            .filter(|_| calls.is_empty() || !keys.iter().any(is_respelled))
        {
            Some(calls) => Self {
                keys: keys.to_vec(),
                calls,
                accumulators: Some(accumulators),
            },
            None => Self {
                keys: keys.to_vec(),
                calls: calls.to_vec(),
                accumulators: None,
            },
        }
    }

    /// The stored rows for `input`.
    pub fn compute(&self, input: &Plan) -> Plan {
        match &self.accumulators {
            Some(all) => input
                .aggregate(self.keys.clone(), all.parts.clone())
                .extend(all.values.clone()),
            None => input.aggregate(self.keys.clone(), self.calls.clone()),
        }
    }

    /// Whether a refresh may have to read a group's rows again.
    pub fn rescans(&self) -> bool {
        self.accumulators
            .as_ref()
            .is_none_or(|all| !all.stale.is_empty() || !all.stale_after_delete.is_empty())
    }

    /// Pairs the stored keys with those of changed input rows.
    fn key_pairs(&self, input: &Plan) -> Vec<KeyPair> {
        same_values(&self.keys)
            .into_iter()
            .map(|pair| pair.sharpened(input))
            .collect()
    }
}

impl Rewriter {
    /// `portable` asks for SQL that runs without this extension, and only for the query's results.
    pub(super) fn update_groups(
        &mut self,
        stage: &Stage,
        groups: &Groups,
        delta: &Delta,
        portable: bool,
    ) -> Update {
        match &groups.accumulators {
            Some(all) if !(portable && all.needs_extension) => {
                self.merge_groups(stage, groups, all, delta)
            }
            _ => {
                let touched = self.script.share(&delta.net().rows.select(&groups.keys));
                let old = self.stored_groups(stage, groups, &touched);
                let mut calls = groups.calls.clone();
                calls.sort_by(|a, b| a.0.cmp(&b.0));
                calls.dedup_by(|a, b| a.0 == b.0);
                let new = self.rescan(stage, groups, &touched, |rows| {
                    rows.aggregate(groups.keys.clone(), calls)
                });
                let unused = stage
                    .stored
                    .iter()
                    .filter(|col| !new.cols().contains(col))
                    .map(Col::nulled);
                let new = self.script.share(&stage.finish(&new.extend(unused)));
                Update::replacing(stage, &old, &new)
            }
        }
    }

    fn stored_groups(&mut self, stage: &Stage, groups: &Groups, touched: &Plan) -> Plan {
        let stored = having_keys(
            &self.current(&stage.scan()),
            touched,
            &groups.key_pairs(&stage.input),
        );
        self.script.share(&stored)
    }

    /// Applies `compute` to all the input of the `touched` groups.
    fn rescan(
        &mut self,
        stage: &Stage,
        groups: &Groups,
        touched: &Plan,
        compute: impl FnOnce(&Plan) -> Plan,
    ) -> Plan {
        let computed =
            compute(&self.restrict(&stage.input, touched, groups.key_pairs(&stage.input)));
        // With no keys there is a row even for no input.
        if groups.keys.is_empty() {
            having_keys(&computed, touched, &[])
        } else {
            computed
        }
    }

    fn merge_groups(
        &mut self,
        stage: &Stage,
        groups: &Groups,
        all: &Accumulators,
        delta: &Delta,
    ) -> Update {
        let delta = if all.wants_net {
            delta.net()
        } else {
            delta.clone()
        };
        let changed = delta.rows.aggregate(
            [&groups.keys[..], std::slice::from_ref(&delta.weight)].concat(),
            all.parts.clone(),
        );
        let changed = self
            .script
            .share(&changed.extend([(all.weight.clone(), delta.weight.expr())]));
        // With no keys, the merge gives a row even for no change, and that must be the stored one.
        let old = match groups.keys.is_empty() {
            true => self.script.slot(&self.current(&stage.scan())),
            false => self.stored_groups(stage, groups, &changed),
        };
        let stored = old.extend([
            (all.weight.clone(), Expr::int(1)),
            (all.rowid.clone(), stage.rowid.expr()),
        ]);
        let merges = [
            &all.merges[..],
            &[(stage.rowid.clone(), Call::new("max", [all.rowid.expr()]))],
        ]
        .concat();

        let [alive, stale, keep] = [(); 3].map(|()| Col::new(Type::BOOLEAN));
        let may_lose = !(delta.grows && delta.form <= Form::Net);
        let reasons: Vec<_> = all
            .stale
            .iter()
            .chain(all.stale_after_delete.iter().filter(|_| may_lose))
            .cloned()
            .collect();
        let merged = Plan::padded_union(&[changed, stored])
            .aggregate(groups.keys.clone(), merges)
            .extend(all.merged.iter().cloned().chain([(
                stale.clone(),
                Expr::any(reasons.clone()).or_else(Expr::boolean(false)),
            )]));
        let has_rows = if groups.keys.is_empty() {
            Expr::boolean(true)
        } else {
            all.rows.expr().compare_zero(">")
        };
        let merged = merged.extend([
            (alive.clone(), has_rows.clone()),
            (keep.clone(), Expr::all([has_rows, stale.expr().not()])),
        ]);
        // The query's expressions must not see a group that is gone or stale.
        let guarded = |items: &[(Col, Expr)]| {
            items
                .iter()
                .map(|(col, expr)| (col.clone(), keep.expr().guard(expr.clone())))
                .collect::<Vec<_>>()
        };
        let mut new = self.script.share(
            &merged
                .extend(all.values.clone())
                .extend(guarded(&stage.extras)),
        );
        if !reasons.is_empty() {
            let touched = self.script.share(&new.filter([alive.expr(), stale.expr()]));
            let rescanned =
                stage.finish(&self.rescan(stage, groups, &touched, |rows| groups.compute(rows)));
            let rescanned =
                rescanned.extend([stage.rowid.nulled(), (keep.clone(), Expr::boolean(true))]);
            new = self.script.share(&Plan::union([rescanned, new]));
        }
        let update = Update::replacing(
            stage,
            &old,
            &new.filter([keep.expr()]).select(&stage.stored),
        );
        let grows = delta.grows
            && groups.calls.is_empty()
            && !groups.keys.iter().any(|key| key.ty.is_float());
        Update {
            in_place: Some(in_place(
                stage,
                groups,
                &new,
                &keep,
                may_lose || !reasons.is_empty(),
            )),
            delta: Delta {
                grows,
                ..update.delta
            },
            ..update
        }
    }
}

/// The writes that store the rows of `new` to `keep`, and drop the others.
/// DuckDB skips an `UPDATE` to a value that compares equal to the old
/// one, so a row that might hide a change that way is deleted and inserted.
fn in_place(
    stage: &Stage,
    groups: &Groups,
    new: &Plan,
    keep: &Col,
    may_lose: bool,
) -> Vec<(Plan, Write)> {
    let is_plain = |col: &Col| match col.ty.is_float() {
        true => Expr::any([
            col.expr().compare_zero("="),
            Expr::call("isnan", [col.expr()], Type::BOOLEAN),
        ])
        .not()
        .or_else(Expr::boolean(true)),
        false => Expr::boolean(false),
    };
    let loose = stage.stored.iter().filter(|col| {
        col.ty.has_loose_equality() && (col.ty.is_float() || !groups.keys.contains(col))
    });
    let plain: Vec<_> = loose.map(is_plain).collect();
    let (stored, rowid, fixed) = (stage.stored.clone(), stage.rowid.clone(), groups.keys.len());
    let is_stored = rowid.expr().null_test().not();
    let moves = may_lose || !plain.is_empty();
    let stays = Expr::all([keep.expr(), is_stored.clone()].into_iter().chain(plain));
    let mut writes = vec![(
        new.filter([stays.clone()]),
        Write::Update {
            stored: stored.clone(),
            fixed,
            rowid: rowid.clone(),
        },
    )];
    writes.extend(moves.then(|| {
        (
            new.filter([is_stored, stays.clone().not()]),
            Write::Delete { rowid },
        )
    }));
    writes.extend((moves || fixed > 0).then(|| {
        (
            new.filter([keep.expr(), stays.not()]),
            Write::Insert { stored },
        )
    }));
    writes
}
