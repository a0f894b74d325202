//! Merges the changed rows of each group with its stored accumulators.

use super::accumulator::Accumulators;
use super::changed::Changed;
use super::delta::{Delta, Form};
use super::groups::Groups;
use super::lookup::{keyed_apart, narrowed};
use super::revision::Revision;
use super::rewriter::{Rewriter, TableChange};
use super::script::Write;
use super::stage::{Stage, Update};
use crate::plan::{Call, Col, Expr, Items, MatchKind, Node, Plan, Type, key_pairs, sharpen};

const OVERFLOW: &str = "Overflow in the view's arithmetic: the result for a changed row is out of range for its type. \
    If that row is gone, REFRESH ... FULL recomputes the view.";

/// The input and the items of a projection that is tried on rows that may cancel, since netting that many first would cost more.
pub(crate) fn tried(plan: &Plan) -> Option<(&Plan, &Items)> {
    match plan.node() {
        Node::Project { input, items }
            if input.is_large() && items.iter().all(|(_, expr)| expr.can_only_overflow()) =>
        {
            Some((input, items))
        }
        _ => None,
    }
}

impl Rewriter {
    /// The change of `plan`. A row on which its expressions fail has NULL for them, and a positive
    /// hash of itself in the column that comes second.
    fn tried_delta(&mut self, plan: &Plan) -> Option<(Delta, Option<Col>)> {
        let Some((input, items)) = tried(plan) else {
            return Some((self.delta(plan)?, None));
        };
        let delta = self.delta_for(input, items)?;
        let (fallible, safe): (Items, Items) = items
            .iter()
            .cloned()
            .partition(|(_, expr)| expr.is_fallible());
        if delta.form != Form::Raw || fallible.is_empty() {
            return Some((self.delta(plan)?, None));
        }
        let (mut tries, mut results) = (vec![], safe);
        for (col, expr) in &fallible {
            let tried = col.fresh();
            results.push((col.clone(), tried.expr()));
            tries.push((tried, expr.tolerant()?));
        }
        let has_null = Expr::any(tries.iter().map(|(tried, _)| tried.expr().null_test()));
        let hash = |args: Vec<Expr>| Expr::call("hash", args, Type::named("UBIGINT"));
        let fails = hash(fallible.into_iter().map(|(_, expr)| expr).collect())
            .tolerant()?
            .null_test();
        let own = hash(delta.cols().iter().map(Col::expr).collect());
        let failed = Col::new(Type::INTEGER);
        let own = own
            .arithmetic("%", Expr::constant("2147483647", Type::named("UBIGINT")))
            .cast(Type::INTEGER);
        let own = own.arithmetic("+", Expr::constant("1", Type::INTEGER));
        results.extend([
            (failed.clone(), has_null.guard(fails.guard(own))),
            delta.weight.kept(),
        ]);
        Some((
            delta.with_rows(delta.rows.extend(tries).project(results)),
            Some(failed),
        ))
    }

    /// The change of the stage's input, and its aggregates for each group that it touches.
    fn changed_groups(
        &mut self,
        stage: &Stage,
        groups: &Groups,
        all: &Accumulators,
    ) -> Option<(Delta, Plan)> {
        let (delta, failed) = match all.wants_net {
            true if all.has_wide_sum => (self.delta(&stage.input)?.net().in_units(), None),
            true => (self.delta(&stage.input)?.net(), None),
            false => self.tried_delta(&stage.input)?,
        };
        let failures = Col::new(Type::HUGEINT);
        let count = failed.map(|failed| {
            (
                failures.clone(),
                Changed::Net,
                Call::new("sum", [failed.expr()]),
            )
        });
        let changes: Vec<_> = all.changes.iter().cloned().chain(count.clone()).collect();
        // Rows that cancel fail alike, so a failure that is left over is that of a real row.
        let raise = Expr::call("error", [Expr::text(OVERFLOW)], Type::BOOLEAN);
        let check = count.map(|_| {
            failures
                .expr()
                .compare_zero("<>")
                .choose(raise, Expr::boolean(true))
        });
        let changed = delta.by_group(&groups.keys, &changes).filter(check);
        Some((delta, changed))
    }

    /// Each row of `changed` with its stored row, if any, and the stored keys under other columns.
    fn with_stored(&mut self, stage: &Stage, groups: &Groups, changed: &Plan) -> (Plan, Items) {
        let (stored, on) = keyed_apart(&self.current(&stage.scan()), &groups.keys);
        let keys = groups
            .keys
            .iter()
            .zip(&on)
            .map(|(key, on)| (key.clone(), on.args[1].clone()))
            .collect();
        if groups.keys.is_empty() {
            return (changed.join(&stored, vec![]), keys);
        }
        let (changed, on) = (self.script.share(changed), sharpen(&on, &[&stage.input]));
        let stored = narrowed(
            &stored,
            &changed,
            &key_pairs(&on, stored.cols(), changed.cols()),
        );
        (changed.matched(MatchKind::Left, &stored, on), keys)
    }

    pub(super) fn merge_groups(
        &mut self,
        stage: &Stage,
        groups: &Groups,
        all: &Accumulators,
    ) -> Option<Update> {
        let (delta, changed) = self.changed_groups(stage, groups, all)?;
        let (both, stored_keys) = self.with_stored(stage, groups, &changed);
        let had = stage.rowid.expr().null_test().not();

        // A key that can be spelled in several ways keeps its stored spelling, unless that is computed.
        let is_respelled = |col: &Col| all.values.iter().any(|(value, _)| value == col);
        let revised = stage
            .stored
            .iter()
            .filter(|col| !groups.keys.contains(col) || is_respelled(col));
        let copies: Items = revised
            .clone()
            .map(|col| (col.fresh(), col.expr().substitute(&stored_keys)))
            .collect();
        let old: Items = revised
            .zip(&copies)
            .map(|(col, (copy, _))| (col.clone(), copy.expr()))
            .collect();
        let spellings = stored_keys
            .iter()
            .filter(|(key, _)| key.ty.has_loose_equality() && !is_respelled(key));
        let spellings = spellings
            .map(|(key, stored)| (key.clone(), had.clone().choose(stored.clone(), key.expr())));

        let may_lose = !(delta.grows && delta.form <= Form::Net);
        let reasons: Vec<_> = all
            .stale
            .iter()
            .chain(all.stale_after_delete.iter().filter(|_| may_lose))
            .cloned()
            .collect();
        let rescans = !reasons.is_empty();
        let [stale, keep, stays] = [(); 3].map(|()| Col::new(Type::BOOLEAN));
        let is_stale = rescans.then(|| {
            (
                stale.clone(),
                Expr::any(reasons).or_else(Expr::boolean(false)),
            )
        });
        let merged = both.extend(
            all.merged
                .iter()
                .cloned()
                .chain(copies.clone())
                .chain(spellings)
                .chain(is_stale),
        );
        let alive = (!groups.keys.is_empty()).then(|| all.rows.expr().compare_zero(">"));
        let is_kept = Expr::all(
            alive
                .iter()
                .cloned()
                .chain(rescans.then(|| stale.expr().not())),
        );
        // The query's expressions must not see a group that is gone or stale.
        let extras = stage
            .extras
            .iter()
            .map(|(col, expr)| match expr.is_fallible() {
                true => (col.clone(), keep.expr().guard(expr.clone())),
                false => (col.clone(), expr.clone()),
            });
        let values = all.values.iter().cloned().chain([(keep.clone(), is_kept)]);
        let updatable = is_updatable(stage, groups);
        let is_staying = Expr::all(
            [keep.expr(), had.clone()]
                .into_iter()
                .chain(updatable.clone()),
        );
        let mut new = self.script.share(
            &merged
                .extend(values)
                .extend(extras)
                .extend([(stays.clone(), is_staying)]),
        );
        if rescans {
            let touched = self
                .script
                .share(&new.filter(alive.into_iter().chain([stale.expr()])));
            let rescanned =
                stage.finish(&self.rescan(stage, groups, &touched, |rows| groups.compute(rows)));
            let unknown = copies
                .iter()
                .map(|(copy, _)| copy)
                .chain([&stage.rowid])
                .map(Col::nulled);
            let rescanned = rescanned.extend(unknown.chain([
                (keep.clone(), Expr::boolean(true)),
                (stays.clone(), Expr::boolean(false)),
            ]));
            new = self.script.share(&Plan::union([rescanned, new]));
        }
        let moves = rescans || updatable.is_some() || (may_lose && !groups.keys.is_empty());
        Some(Update {
            removed: Some(new.filter([had.clone()])),
            added: new.filter([keep.expr()]).select(&stage.stored),
            in_place: Some(in_place(stage, groups, &new, [&keep, &stays], moves)),
            change: TableChange::Revision(Box::new(Revision {
                rows: new,
                old,
                had,
                has: keep.expr(),
                key: (!rescans).then(|| groups.keys.clone()),
                grows: delta.grows && !rescans,
            })),
        })
    }
}

/// The condition that an `UPDATE` to the row's values is sure to be stored. DuckDB skips one to a
/// value that compares equal to the old one, so a row that might hide a change that way is deleted
/// and inserted.
fn is_updatable(stage: &Stage, groups: &Groups) -> Option<Expr> {
    let is_plain = |col: &Col| match col.ty.is_float() {
        // Neither zero nor NaN, which is above infinity.
        true => {
            let size = Expr::call("abs", [col.expr()], col.ty.clone());
            let is_number = size
                .clone()
                .compare("<=", Expr::constant("inf", col.ty.clone()));
            Expr::all([size.compare_zero(">"), is_number])
        }
        false => Expr::boolean(false),
    };
    let loose = stage.stored.iter().filter(|col| {
        col.ty.has_loose_equality() && (col.ty.is_float() || !groups.keys.contains(col))
    });
    let plain: Vec<_> = loose.map(is_plain).collect();
    (!plain.is_empty()).then(|| Expr::all(plain).or_else(Expr::boolean(true)))
}

/// The writes that store the rows of `new` to `keep`, and drop the others. A row that `stays` is updated.
fn in_place(
    stage: &Stage,
    groups: &Groups,
    new: &Plan,
    [keep, stays]: [&Col; 2],
    moves: bool,
) -> Vec<(Plan, Write)> {
    let (stored, rowid, fixed) = (stage.stored.clone(), stage.rowid.clone(), groups.keys.len());
    let (goes, is_stored) = (stays.expr().not(), rowid.expr().null_test().not());
    let update = Write::Update {
        stored: stored.clone(),
        fixed,
        rowid: rowid.clone(),
    };
    let mut writes = vec![(new.filter([stays.expr()]), update)];
    writes.extend(moves.then(|| {
        (
            new.filter([is_stored, goes.clone()]),
            Write::Delete { rowid },
        )
    }));
    writes.extend(
        (moves || fixed > 0).then(|| (new.filter([keep.expr(), goes]), Write::Insert { stored })),
    );
    writes
}
