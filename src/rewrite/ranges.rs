//! Joins on an integer that follows the order of storage, as an id does.
//!
//! For a scan below a join, DuckDB fills two bitmaps that span the join's keys, which takes
//! milliseconds once old rows leave while new ones arrive. Past 2^26 values it reads all that lies
//! between them instead.

use super::rewriter::Rewriter;
use crate::plan::{Col, Expr, KeyPair, Op, Plan, Type};

/// Over this many values, a bitmap costs more than it saves in a scan of changed rows.
const WIDE: u64 = 1 << 21;
/// Over this many, it costs more than a second join.
const VERY_WIDE: u64 = 1 << 24;

/// `rows` with the wide columns of `table` passed through a function that changes nothing, but that
/// keeps the joins above from filtering the scan below.
pub(super) fn shielded(rows: &Plan, table: &Plan) -> Plan {
    let is_wide = |col: &&Col| {
        table
            .range(&col.expr())
            .is_some_and(|(least, greatest)| greatest.abs_diff(least) >= WIDE)
    };
    let shield = |col: &Col| {
        let xor = Op::Function {
            name: "xor".into(),
            names: [].into(),
            total: true,
        };
        let zero = Expr::constant("0", col.ty.clone());
        (
            col.clone(),
            Expr::new(xor, [col.expr(), zero], col.ty.clone()),
        )
    };
    rows.extend(table.cols().iter().filter(is_wide).map(shield))
}

impl Rewriter {
    /// The rows that `join` gives for `driver`, in one go for its old keys and in another for its
    /// recent ones where that pays. It joins them with `table` on `pairs`, and gives none for a NULL key.
    pub(super) fn by_age(
        &self,
        table: &Plan,
        driver: &Plan,
        pairs: &[KeyPair],
        join: impl Fn(&Plan) -> Plan,
    ) -> Plan {
        let wide = |pair: &KeyPair| {
            let (least, greatest) = table.range(&pair.own).filter(|_| !pair.null_safe)?;
            let span = greatest.abs_diff(least);
            let recent = Expr::constant(&(greatest - (span / 8) as i64).to_string(), Type::BIGINT);
            (span >= VERY_WIDE).then(|| {
                ["<", ">="].map(|operator| pair.other.clone().compare(operator, recent.clone()))
            })
        };
        match table
            .sharpest(pairs)
            .and_then(wide)
            .filter(|_| self.has_departures && table.is_scan())
        {
            Some(ages) => Plan::union(ages.map(|age| join(&driver.filter([age])))),
            None => join(driver),
        }
    }
}
