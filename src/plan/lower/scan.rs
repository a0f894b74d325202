//! The leaves of a plan: tables, table functions and literal rows.

use super::constant::{ty, typed_value};
use super::expr::function_name;
use super::{Json, Lowering, Result, at, list, malformed, number, word};
use crate::plan::print::constant_sql;
use crate::plan::stand_in::{self, StandIn};
use crate::plan::{Col, Expr, Node, Origin, Output, Plan, Relation, Type, Unsupported, defined};
use crate::quote::TableName;
use std::sync::Arc;

/// The field name given to `rowid` and its like. No real column has it.
pub(super) const VIRTUAL_COLUMN: &str = "";

pub(super) fn empty(json: &Json) -> Result<Output> {
    let cols = list(&json["return_types"])
        .iter()
        .map(|json| ty(json).map(Col::new))
        .collect::<Result<Vec<_>>>()?;
    Ok(Output::new(
        Node::Values {
            cols: cols.clone(),
            rows: vec![],
        }
        .into(),
        cols,
    ))
}

/// The position of each column that is read. With none, DuckDB's plan still shows the first.
fn positions(json: &Json) -> Vec<&Json> {
    list(&json["column_indexes"])
        .iter()
        .map(|column| &column["index"])
        .collect()
}

fn scan(json: &Json, names: &[Json], origin: Origin) -> Result<Output> {
    let field = |position: &Json| -> Result<(Col, Arc<str>)> {
        Ok(
            match (
                at(names, position),
                at(list(&json["returned_types"]), position),
            ) {
                (Ok(name), Ok(type_json)) => (Col::new(ty(&type_json)?), word(&name).into()),
                _ => (Col::new(Type::BIGINT), VIRTUAL_COLUMN.into()),
            },
        )
    };
    let mut fields = positions(json)
        .into_iter()
        .map(field)
        .collect::<Result<Vec<_>>>()?;
    if fields.is_empty() {
        fields.push(field(&Json::Null)?);
    }
    let cols = defined(&fields);
    Ok(Output::new(
        Node::Scan {
            origin,
            fields,
            facts: Arc::default(),
        }
        .into(),
        cols,
    ))
}

impl Lowering {
    pub(super) fn get(&mut self, json: &Json) -> Result<Output> {
        match function_name(json)? {
            "seq_scan" => {
                let [catalog, schema, name] =
                    list(&json["function_data"]["qualified_name"]["path"])
                else {
                    return Err(Unsupported::no_rule("a table in a nested schema"));
                };
                let [catalog, schema, name] =
                    [catalog, schema, name].map(|part| word(part).to_owned());
                self.relations.push(Relation::Table(TableName {
                    catalog,
                    schema,
                    name,
                }));
                let origin = Origin::Source(self.relations.len() - 1);
                scan(json, list(&json["names"]), origin)
            }
            stand_in::FUNCTION if let Some(found) = StandIn::read_by(json) => {
                let StandIn {
                    label,
                    description,
                    columns,
                } = found;
                self.relations
                    .push(Relation::External { label, description });
                let names = columns.into_iter().map(|(name, _)| name);
                let names = [VIRTUAL_COLUMN.to_owned()].into_iter().chain(names);
                let names: Vec<_> = names.map(Json::String).collect();
                scan(json, &names, Origin::Source(self.relations.len() - 1))
            }
            name @ ("range" | "generate_series" | "unnest") => self.generator(json, name),
            name => Err(Unsupported(format!(
                "changes to what the table function {name} reads are not tracked"
            ))),
        }
    }

    /// A table function that turns its arguments into rows.
    fn generator(&mut self, json: &Json, name: &str) -> Result<Output> {
        let with_ordinality = json["source_ordinality"] == "WITH_ORDINALITY"
            || list(&json["returned_types"]).len() > 1;
        let (input, args) = if list(&json["children"]).is_empty() {
            let args = list(&json["parameters"])
                .iter()
                .map(typed_value)
                .collect::<Result<Vec<_>>>()?;
            if name != "unnest" && !with_ordinality {
                // As a table, a series need not fit in memory.
                let args: Vec<_> = args.iter().map(constant_sql).collect();
                let (col, series) = (
                    Col::new(ty(&json["returned_types"][0])?),
                    format!("system.main.{name}({})", args.join(", ")),
                );
                let scan = Node::Scan {
                    origin: Origin::Sql(series.into()),
                    fields: vec![(col.clone(), name.into())],
                    facts: Arc::default(),
                };
                return Ok(Output::new(scan.into(), vec![col]));
            }
            (Output::new(Plan::unit(), vec![]), args)
        } else {
            let input = self.input(json, 0)?;
            let typed = |(col, type_json): (&Col, _)| Ok(col.expr().cast(ty(type_json)?));
            let args = input
                .cols
                .iter()
                .zip(list(&json["input_table_types"]))
                .map(typed)
                .collect::<Result<Vec<_>>>()?;
            (input, args)
        };
        let element = Col::new(ty(&json["returned_types"][0])?);
        let elements = match name {
            "unnest" => args.first().cloned().ok_or_else(malformed)?,
            _ => Expr::call(name, args, element.ty.clone().list()),
        };
        let length = Expr::call("len", [elements.clone()], Type::BIGINT);
        let ordinals = Expr::call(
            "generate_series",
            [Expr::int(1), length],
            Type::BIGINT.list(),
        );
        let mut lists = vec![(element, elements)];
        lists.extend(with_ordinality.then(|| (Col::new(Type::BIGINT), ordinals)));
        let made = defined(&lists);
        let mut cols: Vec<_> = positions(json)
            .into_iter()
            .map(|position| at(&made, position).unwrap_or(made[0].clone()))
            .collect();
        if cols.is_empty() {
            cols.push(made[0].clone());
        }
        for position in list(&json["projected_input"]) {
            cols.push(
                input
                    .cols
                    .get(number(position)? as usize)
                    .cloned()
                    .ok_or_else(malformed)?,
            );
        }
        Ok(Output::new(input.plan.unnest(lists), cols))
    }

    pub(super) fn domain_get(&mut self) -> Result<Output> {
        let (slot, cols) = self.domains.last().ok_or_else(malformed)?;
        let fields: Vec<_> = cols.iter().map(|col| (col.fresh(), col.clone())).collect();
        let cols = defined(&fields);
        Ok(Output::new(
            Node::Ref {
                slot: *slot,
                fields,
            }
            .into(),
            cols,
        ))
    }

    /// `VALUES`. Its rows may read those of an input, when they hold subqueries or are correlated.
    pub(super) fn values(&mut self, json: &Json) -> Result<Output> {
        let input = self.input(json, 0)?;
        let cols = list(&json["expr_types"])
            .iter()
            .map(|json| ty(json).map(Col::new))
            .collect::<Result<Vec<_>>>()?;
        let rows = list(&json["expressions"])
            .iter()
            .map(|row| self.exprs(row, &input.cols))
            .collect::<Result<Vec<_>>>()?;
        if input.plan.cols().is_empty() && input.plan.has_exactly_one_row() {
            return Ok(Output::new(
                Node::Values {
                    cols: cols.clone(),
                    rows,
                }
                .into(),
                cols,
            ));
        }
        let column = |(position, col): (usize, &Col)| {
            let values = rows.iter().filter_map(|row| row.get(position).cloned());
            (
                col.clone(),
                Expr::call("list_value", values, col.ty.clone().list()),
            )
        };
        Ok(Output::new(
            input
                .plan
                .unnest(cols.iter().enumerate().map(column).collect()),
            cols,
        ))
    }
}
