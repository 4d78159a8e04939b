//! Plain JSON names no union branch, so a value's shape must. This says which shapes each type takes.

use crate::contract::{
    finding::Finding,
    rules,
    schema::{Edge, Fields, Logical, Node, Schema, Type},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    Null,
    Bool,
    Integer,
    Fraction,
    String,
    Array,
    Object,
}

impl Shape {
    pub const ALL: [Self; 7] =
        [Self::Null, Self::Bool, Self::Integer, Self::Fraction, Self::String, Self::Array, Self::Object];

    pub fn words(self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Bool => "a boolean",
            Self::Integer | Self::Fraction => "a number",
            Self::String => "a string",
            Self::Array => "an array",
            Self::Object => "an object",
        }
    }

    /// The shapes in which values of a type are usually written.
    pub fn of(node: &Node) -> &'static [Self] {
        match (&node.kind, node.logical) {
            (_, Some(Logical::Decimal { .. } | Logical::BigDecimal)) => {
                &[Self::Integer, Self::Fraction, Self::String]
            }
            (Type::Int | Type::Long, Some(_)) => &[Self::Integer, Self::String],
            (Type::Int | Type::Long, None) => &[Self::Integer],
            (Type::Float | Type::Double, _) => &[Self::Fraction],
            (Type::Null, _) => &[Self::Null],
            (Type::Boolean, _) => &[Self::Bool],
            (Type::String | Type::Bytes | Type::Fixed(_) | Type::Enum { .. }, _) => &[Self::String],
            (Type::Array(_), _) => &[Self::Array],
            (Type::Map(_) | Type::Record(_), _) => &[Self::Object],
            (Type::Union(_), _) => &[],
        }
    }

    /// The branches that take this shape: those usually written so, or else those that can be, as `5` for a double.
    pub fn takers(self, schema: &Schema, branches: &[Edge]) -> Vec<usize> {
        let taking = |shape: Self| -> Vec<usize> {
            (0..branches.len())
                .filter(|&it| Self::of(&schema.nodes[branches[it].id]).contains(&shape))
                .collect()
        };
        match (self, taking(self)) {
            (Self::Integer | Self::String, usual) if usual.is_empty() => taking(Self::Fraction),
            (Self::Fraction, usual) if usual.is_empty() => taking(Self::Integer),
            (_, usual) => usual,
        }
    }
}

/// Each field with a union in which one JSON value could fit two branches.
pub fn ambiguous_unions(schema: &Schema) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (id, node) in schema.nodes.iter().enumerate() {
        for (index, field) in node.fields().iter().enumerate() {
            let Some((first, second)) = clash(schema, &field.of) else { continue };
            let message = format!(
                "plain JSON cannot tell `{}` from `{}` in the union of `{}`",
                schema.describe(first.id),
                schema.describe(second.id),
                field.name
            );
            let fix = "keep one of the two or give each its own field; records differ once one requires a field that the other lacks";
            let finding = Finding::new(rules::UNION_AMBIGUOUS, schema.place(field.at), message, fix);
            findings.push(finding.on(schema.path_to(id, index)));
        }
    }
    findings
}

fn clash(schema: &Schema, edge: &Edge) -> Option<(Edge, Edge)> {
    let branches = schema.branches(edge);
    branches.iter().enumerate().find_map(|(index, branch)| {
        let node = &schema.nodes[branch.id];
        match (branches[..index].iter().find(|earlier| overlap(&schema.nodes[earlier.id], node)), &node.kind)
        {
            (Some(earlier), _) => Some((*earlier, *branch)),
            (None, Type::Array(inner) | Type::Map(inner)) => clash(schema, inner),
            (None, _) => None,
        }
    })
}

fn overlap(a: &Node, b: &Node) -> bool {
    let could_fill = |a: &Fields, b: &Fields| {
        a.iter().all(|field| field.default.is_some() || b.find(&field.name, 0).is_some())
    };
    match (&a.kind, &b.kind) {
        (Type::Record(a), Type::Record(b)) => could_fill(a, b) && could_fill(b, a),
        (Type::Enum { symbols: a, .. }, Type::Enum { symbols: b, .. }) => {
            a.iter().any(|symbol| b.contains(symbol))
        }
        _ => Shape::of(a).iter().any(|shape| Shape::of(b).contains(shape)),
    }
}
