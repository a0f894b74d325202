//! What the cost of a program depends on, as numbers. It is found once, so that each refresh needs
//! only arithmetic.

use std::cmp::Reverse;

use crate::plan::{Col, Expr, MatchKind, Node, Origin, Plan, Type, key_pairs};
use crate::rewrite::{self, Program, Rule, references, tried};

/// The rows that one list is taken to unnest to.
const LIST_LENGTH: f64 = 4.0;

/// A program, reduced to what its cost depends on.
#[derive(Clone, Debug, Default)]
pub struct Shape {
    /// Each with its input.
    pub(super) stages: Vec<(Op, Stage)>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Stage {
    pub kind: Kind,
    /// What its groups or partitions are told apart by, or else what its rows are found by.
    pub key: Key,
    /// Of its table. See [`width`].
    pub width: f64,
    pub has_full_join: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Kind {
    Rows,
    Groups { aggregates: f64, rescan: Rescan },
    Window { looks_only_back: bool },
    Top { rows: f64 },
}

/// When the input of a touched group is read again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Rescan {
    Never,
    WhenItsChoiceLeaves,
    Always,
}

/// Some columns of an operator's rows.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Key {
    /// How many values they take together, if that is known.
    pub values: Option<f64>,
    /// A source whose new rows bring new values, and the rows that it had when those were counted.
    pub grows_with: Option<(usize, f64)>,
    /// Whether rows that agree on them are stored together.
    pub clustered: bool,
}

/// An operator that holds no state.
#[derive(Clone, Debug)]
pub(super) enum Op {
    Source {
        index: usize,
        width: f64,
    },
    State {
        index: usize,
        width: f64,
    },
    Constant {
        rows: f64,
    },
    /// A filter or an unnest, with the rows that it gives for each that it takes.
    Linear {
        input: Box<Op>,
        factor: f64,
    },
    /// Rows that cancel are taken out of its change, since what follows could fail on them.
    Netted {
        input: Box<Op>,
        width: f64,
    },
    Union(Vec<Op>),
    Join(Join),
    /// A left, semi or anti join or an `EXISTS`.
    Match {
        sides: Box<[Op; 2]>,
        key: Option<Key>,
        keeps_pairs: bool,
    },
}

#[derive(Clone, Debug, Default)]
pub(super) struct Join {
    /// The largest first.
    pub inputs: Vec<Op>,
    /// The equalities between two inputs.
    pub links: Vec<([usize; 2], Key)>,
    /// The inputs that it reaches by a foreign key.
    pub parents: Vec<usize>,
}

impl Shape {
    /// Walks the stages of `program`.
    pub fn of(program: &Program) -> Self {
        Self {
            stages: program
                .stages()
                .iter()
                .map(|stage| {
                    (
                        Op::netted(&stage.input, wants_net(&stage.rule)),
                        Stage::of(stage),
                    )
                })
                .collect(),
        }
    }
}

/// Whether the rule starts by netting its delta.
fn wants_net(rule: &Rule) -> bool {
    match rule {
        Rule::Groups(groups) => groups.accumulators.as_ref().is_none_or(|all| all.wants_net),
        _ => true,
    }
}

/// The size of a row, where four numbers make 1.
fn width(cols: &[Col]) -> f64 {
    let size = |col: &Col| match (&col.ty, col.ty.name()) {
        (Type::List(..) | Type::Composite(..), _) | (_, "VARCHAR" | "BLOB") => 3.0,
        _ => 1.0,
    };
    cols.iter().map(size).sum::<f64>().max(1.0) / 4.0
}

impl Stage {
    fn of(stage: &rewrite::Stage) -> Self {
        let input = &stage.input;
        let (kind, keys) = match &stage.rule {
            Rule::Bag | Rule::Watch(_) => (Kind::Rows, input.cols()),
            Rule::Groups(groups) => {
                let rescan = match (&groups.accumulators, groups.rescans()) {
                    (None, _) => Rescan::Always,
                    (_, true) => Rescan::WhenItsChoiceLeaves,
                    (_, false) => Rescan::Never,
                };
                let aggregates = groups.calls.len() as f64;
                (Kind::Groups { aggregates, rescan }, &groups.keys[..])
            }
            Rule::Partitions(window) => {
                let looks_only_back = window.looks_only_back();
                let top = window.keep.map(|rows| Kind::Top { rows: rows as f64 });
                (
                    top.unwrap_or(Kind::Window { looks_only_back }),
                    &window.keys[..],
                )
            }
        };
        let mut has_full_join = false;
        input.walk(&mut |plan| has_full_join |= is_full_join(plan));
        Self {
            kind,
            key: Key::of(input, &keys.iter().map(Col::expr).collect::<Vec<_>>()),
            width: width(&stage.stored),
            has_full_join,
        }
    }
}

/// A full join is lowered to the union of two joins that keep unmatched rows.
fn is_full_join(plan: &Plan) -> bool {
    fn keeps_unmatched(plan: &Plan) -> bool {
        match plan.node() {
            Node::Match { kind, .. } => matches!(kind, MatchKind::Left | MatchKind::Anti),
            Node::Project { .. } | Node::Union { .. } => {
                plan.inputs().into_iter().any(keeps_unmatched)
            }
            _ => false,
        }
    }
    matches!(plan.node(), Node::Union { inputs, .. } if inputs.len() == 2 && inputs.iter().all(keeps_unmatched))
}

impl Key {
    fn of(plan: &Plan, exprs: &[Expr]) -> Self {
        let values = |expr: &Expr| {
            plan.distinct_values(expr)
                .map(|values| values.max(1) as f64)
        };
        let grows_with = |expr: &Expr| {
            let (&Origin::Source(source), facts, _) = plan.trace(expr.as_col()?)? else {
                return None;
            };
            let rows = facts.rows.max(1) as f64;
            (plan.is_clustered_on(expr) || values(expr)? > rows / 2.0).then_some((source, rows))
        };
        Self {
            values: exprs.iter().map(values).product(),
            grows_with: exprs.iter().find_map(grows_with),
            clustered: exprs.iter().any(|expr| plan.is_clustered_on(expr)),
        }
    }

    /// The key on which `on` joins the two, if it has one.
    fn between(a: &Plan, b: &Plan, on: &[Expr]) -> Option<Self> {
        let pairs = key_pairs(on, a.cols(), b.cols()).into_iter();
        let (own, other): (Vec<_>, Vec<_>) = pairs.map(|pair| (pair.own, pair.other)).unzip();
        let (a, b) = (Self::of(a, &own), Self::of(b, &other));
        // The columns of a compound key are seldom independent.
        let values = a.values.zip(b.values).filter(|_| own.len() == 1);
        (!own.is_empty()).then(|| Self {
            values: values.map(|(a, b)| a.max(b)),
            // Of a child and its parent, the parent is the smaller, and has the values.
            grows_with: a
                .grows_with
                .into_iter()
                .chain(b.grows_with)
                .min_by(|a, b| a.1.total_cmp(&b.1)),
            clustered: a.clustered && b.clustered,
        })
    }
}

impl Op {
    fn netted(plan: &Plan, is_needed: bool) -> Self {
        match Self::of(plan) {
            input if is_needed => Self::Netted {
                input: Box::new(input),
                width: width(plan.cols()),
            },
            input => input,
        }
    }

    fn of(plan: &Plan) -> Self {
        let linear = |input, factor| Self::Linear {
            input: Box::new(input),
            factor,
        };
        let width = width(plan.cols());
        match plan.node() {
            &Node::Scan {
                origin: Origin::Source(index),
                ..
            } => Self::Source { index, width },
            &Node::Scan {
                origin: Origin::State(index),
                ..
            } => Self::State { index, width },
            Node::Project { input, items } => Self::netted(
                input,
                tried(plan).is_none() && items.iter().any(|(_, expr)| expr.is_fallible()),
            ),
            Node::Filter { input, predicates } => linear(
                Self::netted(input, predicates.iter().any(Expr::is_fallible)),
                plan.selectivity(),
            ),
            Node::Unnest { input, .. } => linear(Self::of(input), LIST_LENGTH),
            Node::Union { inputs, .. } => Self::Union(inputs.iter().map(Self::of).collect()),
            Node::Join { inputs, on } => Self::Join(Join::of(inputs, on)),
            Node::Match {
                kind,
                left,
                right,
                on,
            } => Self::Match {
                sides: Box::new([Self::of(left), Self::of(right)]),
                key: Key::between(left, right, on),
                keeps_pairs: *kind == MatchKind::Left,
            },
            Node::Values { rows, .. } => Self::Constant {
                rows: rows.len() as f64,
            },
            // Staging leaves no other operator in the input of a stage.
            _ => Self::Constant { rows: 1.0 },
        }
    }
}

impl Join {
    fn of(inputs: &[Plan], on: &[Expr]) -> Self {
        let mut inputs = inputs.to_vec();
        inputs.sort_by_key(|input| Reverse(input.largest_table()));
        let pairs = || (0..inputs.len()).flat_map(|b| (0..b).map(move |a| [a, b]));
        let link = |[a, b]: [usize; 2]| Some(([a, b], Key::between(&inputs[a], &inputs[b], on)?));
        let is_parent = |parent: &usize| {
            inputs
                .iter()
                .any(|child| references(child, &inputs[*parent], on))
        };
        Self {
            inputs: inputs.iter().map(Op::of).collect(),
            links: pairs().filter_map(link).collect(),
            parents: (0..inputs.len()).filter(is_parent).collect(),
        }
    }
}
