//! What a group stores so that its aggregates can follow a change without a rescan.
//!
//! An accumulator is computed over some rows, giving a part, and parts merge. The stored row of a
//! group is one part, of weight 1; the changed rows of each weight are another.

use super::delta::{exact_text, spelling};
use crate::plan::{Call, Col, Expr, Items, Plan, SortKey, Type};

/// The accumulators of one aggregate operator.
pub(crate) struct Accumulators {
    /// The weight of a part.
    pub weight: Col,
    /// The place of a part in the state table. NULL for changed rows.
    pub rowid: Col,
    /// The rows of the group.
    pub rows: Col,
    /// The accumulators, over input rows.
    pub parts: Vec<(Col, Call)>,
    /// Aggregates over parts, then expressions over those, that give the accumulators again.
    pub merges: Vec<(Col, Call)>,
    pub merged: Items,
    /// Stored results, over the accumulators.
    pub values: Items,
    /// Conditions over the merged parts under which the group must be rescanned. The first can
    /// hold only if rows left.
    pub stale_after_delete: Vec<Expr>,
    pub stale: Vec<Expr>,
    /// Whether rows that cancel must go first, lest they cause a rescan or an overflow.
    pub wants_net: bool,
    /// Whether the SQL calls functions of this extension.
    pub needs_extension: bool,
    input: Plan,
}

impl Accumulators {
    pub fn new(input: &Plan) -> Self {
        let [weight, rowid, rows] = [(); 3].map(|()| Col::new(Type::BIGINT));
        let mut all = Self {
            weight,
            rowid,
            rows,
            parts: vec![],
            merges: vec![],
            merged: vec![],
            values: vec![],
            stale_after_delete: vec![],
            stale: vec![],
            wants_net: false,
            needs_extension: false,
            input: input.clone(),
        };
        all.rows = all.count(Call::count_rows());
        all
    }

    /// Adds what `call` needs, and gives the stored column with its result. `None` if the result
    /// can only be had from all the rows of the group.
    pub fn add(&mut self, call: &Call, ty: &Type) -> Option<Col> {
        let (name, filter) = (call.name.as_str(), &call.filter);
        if call.distinct
            && !matches!(
                name,
                "min" | "max" | "bool_and" | "bool_or" | "bit_and" | "bit_or"
            )
        {
            return None;
        }
        let is_exact = |x: &Expr| x.ty.digits().is_some() || x.ty == Type::BOOLEAN;
        let value = match (name, &call.args[..], &call.order[..]) {
            ("count_star", [], _) | ("count", [], _) => {
                self.count(Call::count_rows().only(filter.clone())).expr()
            }
            ("count", [x], _) => self.present(x, filter).expr(),
            ("sum", [x], _) if is_exact(x) => self.exact_sum(x, filter).expr(),
            ("avg" | "mean", [x], _) if is_exact(x) && *ty == Type::DOUBLE => {
                self.exact_mean(x, filter)
            }
            ("sum" | "fsum" | "kahan_sum" | "sumkahan" | "avg" | "mean" | "favg", [x], _)
                if x.ty == Type::DOUBLE =>
            {
                let (count, sum) = (
                    self.present(x, filter).expr(),
                    self.float_sum("openivm_sum", &[x], filter),
                );
                let sum = count.clone().compare_zero(">").guard(Expr::call(
                    "openivm_sum_value",
                    [sum],
                    Type::DOUBLE,
                ));
                if name.contains("sum") {
                    sum
                } else {
                    sum.arithmetic("/", count.cast(Type::DOUBLE))
                }
            }
            (
                "var_samp" | "variance" | "var_pop" | "stddev" | "stddev_samp" | "stddev_pop",
                [x],
                _,
            ) => self.covariance(name, x, x, filter),
            ("covar_samp" | "covar_pop", [x, y], _) => self.covariance(name, x, y, filter),
            ("count_if" | "countif" | "bool_or" | "bool_and", [x], _) => {
                let present = self.present(x, filter).expr();
                let hits = self
                    .count(Call::count_rows().only(filter.clone()).only([x.clone()]))
                    .expr();
                present.clone().compare_zero(">").guard(match name {
                    "bool_or" => hits.compare_zero(">"),
                    "bool_and" => hits.compare("=", present),
                    _ => hits.cast(ty.clone()),
                })
            }
            ("min" | "max", [x], _) => self.extreme(name, x, filter.clone()).expr(),
            ("arg_min" | "argmin" | "min_by" | "arg_max" | "argmax" | "max_by", [x, key], []) => {
                let filter = Expr::all(filter.iter().cloned().chain([x.clone().null_test().not()]));
                self.at_extreme(
                    if name.contains("min") { "min" } else { "max" },
                    x,
                    key,
                    Some(filter),
                )
                .expr()
            }
            ("arg_min_null" | "arg_max_null", [x, key], []) => {
                self.at_extreme(&name[4..7], x, key, filter.clone()).expr()
            }
            ("first" | "arbitrary" | "last", [x], [_, ..]) => {
                let key = SortKey::encoded(&call.order);
                self.at_extreme(
                    if name == "last" { "max" } else { "min" },
                    x,
                    &key,
                    filter.clone(),
                )
                .expr()
            }
            ("first" | "arbitrary" | "any_value", [x], []) => self.any_member(call, x).expr(),
            ("bit_and" | "bit_or", [x], _) => {
                let (part, left) = (self.monotone(name, x, filter.clone()), self.rows_left());
                self.stale_after_delete.push(left);
                part.expr()
            }
            _ => return None,
        };
        Some(value.as_col().cloned().unwrap_or_else(|| {
            self.values.push((Col::new(ty.clone()), value));
            self.values[self.values.len() - 1].0.clone()
        }))
    }

    /// The two zeros are one key, as are all NaNs. The group shows a sign that one of its rows has.
    pub fn add_float_key(&mut self, key: &Col) {
        let negative = self.count(Call::count_rows().only(spelling(key)));
        let magnitude = Expr::call("abs", [key.expr()], key.ty.clone());
        let signed = negative
            .expr()
            .compare("=", self.rows.expr())
            .choose(magnitude.clone().negated(), magnitude);
        self.values.push((key.clone(), signed));
    }

    /// The accumulator for `call`, and whether it is new, so that the caller must say how it merges.
    fn part(&mut self, call: Call, ty: Type) -> (Col, bool) {
        if let Some((col, _)) = self.parts.iter().find(|(_, known)| *known == call) {
            return (col.clone(), false);
        }
        let col = Col::new(ty);
        self.parts.push((col.clone(), call));
        (col, true)
    }

    fn over_parts(&mut self, call: Call, ty: &Type) -> Expr {
        let col = Col::new(ty.clone());
        self.merges.push((col.clone(), call));
        col.expr()
    }

    fn weighted_sum(&self, part: &Col) -> Call {
        Call::new("sum", [part.expr().arithmetic("*", self.weight.expr())])
    }

    fn is_present(&self) -> Expr {
        self.weight.expr().compare_zero(">")
    }

    fn rows_left(&mut self) -> Expr {
        self.over_parts(Call::new("min", [self.weight.expr()]), &Type::BIGINT)
            .compare_zero("<")
    }

    fn count(&mut self, call: Call) -> Col {
        let (count, is_new) = self.part(call, Type::BIGINT);
        if is_new {
            let total = self.over_parts(self.weighted_sum(&count), &Type::HUGEINT);
            self.merged.push((count.clone(), total.cast(Type::BIGINT)));
        }
        count
    }

    /// How many rows have a value for `x`.
    fn present(&mut self, x: &Expr, filter: &Option<Expr>) -> Col {
        let call = if self.input.never_null(x) {
            Call::count_rows()
        } else {
            Call::new("count", [x.clone()])
        };
        self.count(call.only(filter.clone()))
    }

    /// The merged value of a count, for use beside it.
    fn merged_count(&self, count: &Col) -> Expr {
        count.expr().substitute(&self.merged)
    }

    fn exact_sum(&mut self, x: &Expr, filter: &Option<Expr>) -> Col {
        let ty = if let Type::Decimal(_, scale) = x.ty {
            Type::Decimal(38, scale)
        } else {
            Type::HUGEINT
        };
        let present = self.present(x, filter);
        let (sum, is_new) = self.part(
            Call::new("sum", [x.clone()]).only(filter.clone()),
            ty.clone(),
        );
        if !is_new {
            return sum;
        }
        let total = if x
            .ty
            .digits()
            .is_some_and(|(whole, scale)| whole + scale > 28)
        {
            // What stays and what arrives each fit the type. Their difference need not.
            self.wants_net = true;
            let arrives = Expr::all([self.is_present(), self.rowid.expr().null_test()]);
            let [stays, arrives] = [arrives.clone().not(), arrives].map(|parts| {
                self.over_parts(self.weighted_sum(&sum).only([parts]), &ty)
                    .or_else(Expr::constant("0", ty.clone()))
            });
            stays.arithmetic("+", arrives)
        } else {
            self.over_parts(self.weighted_sum(&sum), &ty)
        };
        self.merged.push((
            sum.clone(),
            self.merged_count(&present).compare_zero(">").guard(total),
        ));
        sum
    }

    /// Divides two whole numbers, so that the result is rounded once, as DuckDB's own is.
    fn exact_mean(&mut self, x: &Expr, filter: &Option<Expr>) -> Expr {
        let (mut sum, mut count) = (
            self.exact_sum(x, filter).expr(),
            self.present(x, filter).expr().cast(Type::DOUBLE),
        );
        if let Type::Decimal(..=18, scale @ 1..=9) = x.ty {
            let unit = 10_i64.pow(scale.into());
            sum = sum.arithmetic("*", Expr::int(unit)).cast(Type::HUGEINT);
            count = count.arithmetic("*", Expr::int(unit));
        }
        sum.cast(Type::DOUBLE).arithmetic("/", count)
    }

    fn float_sum(&mut self, function: &str, factors: &[&Expr], filter: &Option<Expr>) -> Expr {
        self.needs_extension = true;
        let (sum, is_new) = self.part(
            Call::new(function, factors.iter().copied().cloned()).only(filter.clone()),
            Type::BLOB,
        );
        if is_new {
            self.merges.push((
                sum.clone(),
                Call::new("openivm_sum_merge", [sum.expr(), self.weight.expr()]),
            ));
        }
        sum.expr()
    }

    fn covariance(&mut self, name: &str, x: &Expr, y: &Expr, filter: &Option<Expr>) -> Expr {
        let both =
            (x != y).then(|| Expr::any([x.clone().null_test(), y.clone().null_test()]).not());
        let filter = &Call::default().only(filter.clone()).only(both).filter;
        let count = self.present(x, filter).expr();
        let sums = [
            self.float_sum("openivm_sum", &[x], filter),
            self.float_sum("openivm_sum", &[y], filter),
            self.float_sum("openivm_sum_products", &[x, y], filter),
        ];
        let freedom = count
            .clone()
            .arithmetic("-", Expr::int(i64::from(!name.ends_with("_pop"))));
        let comoment = Expr::call(
            "openivm_comoment",
            sums.into_iter().chain([count]),
            Type::DOUBLE,
        );
        let variance = freedom
            .clone()
            .compare_zero(">")
            .guard(comoment.arithmetic("/", freedom.cast(Type::DOUBLE)));
        if name.starts_with("stddev") {
            Expr::call("sqrt", [variance], Type::DOUBLE)
        } else {
            variance
        }
    }

    /// An aggregate that can take in more rows, but not give any up.
    fn monotone(&mut self, function: &str, x: &Expr, filter: Option<Expr>) -> Col {
        self.wants_net = true;
        let (part, is_new) = self.part(Call::new(function, [x.clone()]).only(filter), x.ty.clone());
        if is_new {
            self.merges.push((
                part.clone(),
                Call::new(function, [part.expr()]).only([self.is_present()]),
            ));
        }
        part
    }

    /// `min` or `max`, which holds until a row at least as extreme leaves.
    fn extreme(&mut self, function: &str, x: &Expr, filter: Option<Expr>) -> Col {
        let best = self.monotone(function, x, filter);
        let gone = self.over_parts(
            Call::new(function, [best.expr()]).only([self.is_present().not()]),
            &best.ty,
        );
        self.stale_after_delete
            .push(gone.compare(if function == "min" { "<=" } else { ">=" }, best.expr()));
        best
    }

    /// The value of `x` in the row with the extreme `key`.
    fn at_extreme(&mut self, function: &str, x: &Expr, key: &Expr, filter: Option<Expr>) -> Col {
        let (best, function) = (
            self.extreme(function, key, filter.clone()),
            format!("arg_{function}_null"),
        );
        let (value, is_new) = self.part(
            Call::new(&function, [x.clone(), key.clone()]).only(filter),
            x.ty.clone(),
        );
        if is_new {
            self.merges.push((
                value.clone(),
                Call::new(&function, [value.expr(), best.expr()]).only([self.is_present()]),
            ));
        }
        value
    }

    /// The value of `x` in some row of the group. While all rows ever merged agree, any is right.
    /// Once they differ, the stored one stands until a row leaves.
    fn any_member(&mut self, call: &Call, x: &Expr) -> Col {
        self.wants_net = true;
        let (member, is_new) = self.part(call.clone(), x.ty.clone());
        if !is_new {
            return member;
        }
        let text = exact_text(x);
        let [low, high, sample] = [
            ("min", text.as_ref()),
            ("max", text.as_ref()),
            ("any_value", None),
        ]
        .map(|(function, text)| {
            let of = text.unwrap_or(x);
            // The FILTER that is always true keeps this apart from a real `min`, which merges otherwise.
            let (part, is_new) = self.part(
                Call::new(function, [of.clone()])
                    .only(call.filter.clone())
                    .only([Expr::boolean(true)]),
                of.ty.clone(),
            );
            self.merges
                .extend(is_new.then(|| (part.clone(), Call::new(function, [part.expr()]))));
            part.expr()
        });
        let (present, all) = (
            self.present(x, &call.filter),
            self.count(Call::count_rows().only(call.filter.clone())),
        );
        let (present, all) = (self.merged_count(&present), self.merged_count(&all));
        let some_null = (call.name != "any_value").then(|| present.clone().compare("<", all));
        let mixed = Expr::all([
            present.clone().compare_zero(">"),
            Expr::any(some_null.into_iter().chain([low.compare("<>", high)])),
        ]);
        let stored = self.over_parts(
            Call::new("any_value", [member.expr()]).only([self.rowid.expr().null_test().not()]),
            &x.ty,
        );
        self.merged.push((
            member.clone(),
            mixed
                .clone()
                .choose(stored.clone(), present.compare_zero(">").guard(sample)),
        ));
        let left = self.rows_left();
        self.stale
            .push(Expr::all([mixed, Expr::any([left, stored.null_test()])]));
        member
    }
}
