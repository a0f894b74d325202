//! The keyed rule for aggregates: a group's row depends only on that group's input.

use super::accumulator::Accumulators;
use super::delta::Delta;
use super::lookup::{having_keys, same_values};
use super::rewriter::{Rewriter, TableChange};
use super::stage::{Stage, Update};
use crate::plan::{Call, Col, KeyPair, Plan, Type};

/// An aggregate whose groups are stored.
#[derive(Clone)]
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
        for key in keys.iter().filter(|key| key.ty.has_loose_equality()) {
            if key.ty.is_float() {
                accumulators.add_float_key(key);
            } else if key.ty.is_nested() || key.ty == Type::VARIANT {
                accumulators.add_nested_key(key);
            }
        }
        let stored = calls
            .iter()
            .map(|(col, call)| Some((accumulators.add(call, &col.ty)?, call.clone())));
        match stored.collect::<Option<_>>() {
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
    pub(super) fn key_pairs(&self, input: &Plan) -> Vec<KeyPair> {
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
        portable: bool,
    ) -> Option<Update> {
        if let Some(all) = groups
            .accumulators
            .as_ref()
            .filter(|all| !(portable && all.needs_extension))
        {
            return self.merge_groups(stage, groups, all);
        }
        let delta = self.delta(&stage.input)?;
        let touched = self.script.share(&delta.net().rows.select(&groups.keys));
        let stored = self.current(&stage.scan());
        let old = self.script.share(&having_keys(
            &stored,
            &touched,
            &groups.key_pairs(&stage.input),
        ));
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
        let delta = Delta::of(&new).plus(Some(Delta::of(&old.select(&stage.stored)).negated()));
        Some(Update {
            removed: Some(old),
            added: new,
            in_place: None,
            change: TableChange::Rows(delta),
        })
    }

    /// Applies `compute` to all the input of the `touched` groups.
    pub(super) fn rescan(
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
}
