//! The statistics from which state and join orders are chosen.

use crate::plan::{Facts, Source};
use crate::quote::ident;

/// How many rows are sampled to tell whether a column follows the order of storage.
const SAMPLE_ROWS: f64 = 100_000.0;

/// A `SELECT` over `table`, which has about `rows` rows, for [`Facts::learn`]. It gives at most one row.
pub fn statistics_query(source: &Source, table: &str, rows: u64) -> String {
    let (mut distinct, mut clustered) = (vec![], vec![]);
    for (name, ty) in &source.columns {
        let name = ident(name);
        distinct.push(format!("TRY_CAST(stats({name}).approx_unique AS BIGINT)"));
        clustered.push(match ty.name() {
            _ if ty.integer().is_some() => format!("abs(corr(rowid, {name})) BETWEEN 0.95 AND 2"),
            "DATE" | "TIMESTAMP" | "TIMESTAMP WITH TIME ZONE" => {
                format!("abs(corr(rowid, epoch({name}))) BETWEEN 0.95 AND 2")
            }
            _ => "false".into(),
        });
    }
    let percent = (100.0 * SAMPLE_ROWS / rows.max(1) as f64).min(100.0);
    let (distinct, clustered) = (distinct.join(", "), clustered.join(", "));
    format!(
        "FROM (SELECT {distinct} FROM {table} LIMIT 1), (SELECT {clustered} FROM {table} TABLESAMPLE {percent:.6} PERCENT (system, 1))"
    )
}

impl Facts {
    /// Takes in the row that [`statistics_query`] gave, as text.
    pub fn learn(&mut self, source: &Source, row: &[Option<String>]) {
        let (distinct, clustered) = row.split_at(row.len() / 2);
        for (((name, _), distinct), clustered) in source.columns.iter().zip(distinct).zip(clustered)
        {
            self.distinct.extend(
                distinct
                    .as_ref()
                    .and_then(|count| Some((name.clone(), count.parse().ok()?))),
            );
            self.clustered
                .extend((clustered.as_deref() == Some("true")).then(|| name.clone()));
        }
    }
}
