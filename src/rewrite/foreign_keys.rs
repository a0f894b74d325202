//! A row that is added to the parent of a foreign key matches no old row of the child, so its join
//! term is empty.
//!
//! That holds only while no child is an orphan, and DuckDB lets one transaction insert a child
//! while another deletes its parent. So a watch, a table of at most one row, records whether there
//! were orphans at the load or a parent has left since. While it is empty, the term reads nothing.

use super::delta::Delta;
use super::lookup::having_keys;
use super::rewriter::{Rewriter, TableChange};
use super::stage::{Stage, Update};
use crate::plan::{
    Col, Expr, ForeignKey, KeyPair, MatchKind, Node, Origin, Plan, Source, Type, key_pairs,
};

/// A foreign key, with the source that has it.
pub(super) type Link = (Origin, ForeignKey);

/// The foreign key that the join follows from `child` to `parent`.
pub(super) fn link(child: &Plan, parent: &Plan, on: &[Expr]) -> Option<Link> {
    let pairs = key_pairs(on, child.cols(), parent.cols());
    let traced = |pair: &KeyPair| {
        Some((
            child.trace(pair.own.as_col()?)?,
            parent.trace(pair.other.as_col()?)?,
        ))
        .filter(|_| !pair.null_safe)
    };
    let pairs: Vec<_> = pairs.iter().filter_map(traced).collect();
    let follows = |key: &&ForeignKey| {
        let equated = |(from, to): &(String, String)| {
            pairs.iter().any(|((_, _, own), (origin, _, other))| {
                **origin == Origin::Source(key.parent) && own == from && other == to
            })
        };
        key.columns.iter().all(equated)
    };
    let ((origin, facts, _), _) = pairs
        .first()
        .filter(|_| child.scan_count() == 1 && parent.scan_count() == 1)?;
    Some((
        (*origin).clone(),
        facts.foreign_keys.iter().find(follows)?.clone(),
    ))
}

/// Whether the join follows a foreign key from `child` to `parent`.
pub(crate) fn references(child: &Plan, parent: &Plan, on: &[Expr]) -> bool {
    link(child, parent, on).is_some()
}

/// The parent's keys, and the first contents of their watch.
pub(super) fn watched(sources: &[Source], (child, key): &Link) -> (Plan, Plan) {
    let (mut own, mut theirs) = (vec![], vec![]);
    for (from, to) in &key.columns {
        let ty = sources[key.parent]
            .columns
            .iter()
            .find(|(name, _)| name == to)
            .map_or(Type::NULL, |(_, ty)| ty.clone());
        own.push((Col::new(ty.clone()), from.as_str().into()));
        theirs.push((Col::new(ty), to.as_str().into()));
    }
    let on = own
        .iter()
        .zip(&theirs)
        .map(|((own, _), (other, _))| own.expr().compare("=", other.expr()))
        .collect();
    let scan = |origin, fields| {
        Plan::from(Node::Scan {
            origin,
            fields,
            facts: Default::default(),
        })
    };
    let (children, parents) = (
        scan(child.clone(), own),
        scan(Origin::Source(key.parent), theirs),
    );
    let children = children.filter(
        children
            .cols()
            .iter()
            .map(|col| col.expr().null_test().not()),
    );
    let orphans = children.matched(MatchKind::Anti, &parents, on);
    (parents, raised(&Col::new(Type::BOOLEAN), &orphans))
}

/// One row if there are any `causes`.
fn raised(flag: &Col, causes: &Plan) -> Plan {
    having_keys(&Plan::unit(), causes, &[]).project([(flag.clone(), Expr::boolean(true))])
}

impl Rewriter {
    /// `delta` is the change to the parent's keys.
    pub(super) fn update_watch(&mut self, stage: &Stage, delta: &Delta) -> Update {
        let watch = self.current(&stage.scan()).select([]);
        let added = raised(&stage.stored[0], &delta.net().departures()).matched(
            MatchKind::Anti,
            &watch,
            vec![],
        );
        Update {
            removed: None,
            change: TableChange::Rows(Delta::of(&added)),
            added,
            in_place: None,
        }
    }

    /// The inserts `delta` of a parent, or no rows while its children are sure to have no orphans.
    /// The old join is then the same over the parent's new rows.
    pub(super) fn unless_ruled_out(&mut self, delta: &Delta, link: &Link) -> Delta {
        match self.watches.iter().find(|(watched, _)| watched == link) {
            Some((_, watch)) => {
                self.share(&delta.with_rows(having_keys(&delta.rows, &self.current(watch), &[])))
            }
            None => delta.clone(),
        }
    }
}
