//! An Avro schema with the place that each part came from.
//!
//! Named types are resolved: every use of one is an edge to the same node, so recursion is a cycle.

mod defaults;
mod library;
mod lint;
mod logical;
mod parse;
mod print;
#[cfg(test)]
mod tests;

use std::sync::{Arc, OnceLock};

pub use library::{Document, Library};
pub use logical::{Logical, Unit};
pub use print::Form;

use super::source::{Place, Source};

/// How deep types may nest in a schema, and values in a payload.
pub const MAX_DEPTH: usize = 64;

/// A node's index in its schema.
pub type Id = usize;

#[derive(Debug)]
pub struct Schema {
    pub nodes: Vec<Node>,
    pub root: Edge,
    /// Whether some type holds itself.
    pub is_recursive: bool,
    pub has_field_aliases: bool,
    sources: Vec<Arc<Source>>,
    /// By node, the one from which it is first reached and its index there. Only findings need this.
    parents: OnceLock<Vec<Option<(Id, usize)>>>,
}

/// A span of one of the schema's sources.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct At {
    source: u32,
    start: u32,
    end: u32,
}

/// One use of a type, and where it is written.
#[derive(Debug, Clone, Copy)]
pub struct Edge {
    pub id: Id,
    pub at: At,
}

#[derive(Debug)]
pub struct Node {
    pub kind: Type,
    pub logical: Option<Logical>,
    pub name: Option<Box<Name>>,
    /// Attributes that Avro gives no meaning, in normal form.
    extras: Box<str>,
    at: At,
}

#[derive(Debug)]
pub enum Type {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Bytes,
    String,
    Array(Edge),
    Map(Edge),
    Union(Vec<Edge>),
    Record(Fields),
    Enum { symbols: Vec<String>, default: Option<usize> },
    Fixed(usize),
}

#[derive(Debug)]
pub struct Name {
    pub full: String,
    /// Full names.
    pub aliases: Vec<String>,
    pub at: At,
    /// Whether the namespace comes from the enclosing type.
    inherits: bool,
}

/// A record's fields in order, with look-up by name.
#[derive(Debug, Default)]
pub struct Fields {
    list: Vec<Field>,
    by_name: Vec<u32>,
}

#[derive(Debug)]
pub struct Field {
    pub name: String,
    pub aliases: Vec<String>,
    pub of: Edge,
    pub default: Option<FieldDefault>,
    /// Where the name is.
    pub at: At,
    extras: Box<str>,
    /// All of the field, if its text says all there is to it: it refers to no type by name, and has no alias.
    whole: Option<At>,
}

#[derive(Debug)]
pub struct FieldDefault {
    /// JSON in normal form.
    pub text: String,
    /// As Avro; `None` if it does not fit the type.
    pub datum: Option<Vec<u8>>,
}

impl Schema {
    pub fn place(&self, at: At) -> Place {
        Place::new(&self.sources[at.source as usize], at.start as usize..at.end as usize)
    }

    fn text(&self, at: At) -> &str {
        &self.sources[at.source as usize].text[at.start as usize..at.end as usize]
    }

    /// Whether a field is written exactly as one of `other`. Within records of one name it then means the same.
    pub fn is_written_alike(&self, field: &Field, other: &Self, theirs: &Field) -> bool {
        field.whole.zip(theirs.whole).is_some_and(|(own, theirs)| self.text(own) == other.text(theirs))
    }

    pub fn root(&self) -> &Node {
        &self.nodes[self.root.id]
    }

    /// Where the top type's name is.
    pub fn head(&self) -> Place {
        self.name_place(self.root.id)
    }

    pub fn name_place(&self, id: Id) -> Place {
        self.place(self.nodes[id].name.as_ref().map_or(self.nodes[id].at, |name| name.at))
    }

    /// What the file is there to define: its one type, or each of a list of definitions.
    pub fn tops(&self) -> Vec<Id> {
        let is_definition =
            |edge: &Edge| self.nodes[edge.id].name.is_some() && self.nodes[edge.id].at == edge.at;
        let branches = self.branches(&self.root);
        if branches.iter().all(is_definition) {
            branches.iter().map(|edge| edge.id).collect()
        } else {
            vec![self.root.id]
        }
    }

    /// The types that the file itself defines, at any depth.
    pub fn own_names(&self) -> impl Iterator<Item = (&str, Id)> {
        let own = self.nodes.iter().enumerate().filter(|(_, node)| node.at.source == 0);
        own.filter_map(|(id, node)| Some((node.name.as_ref()?.full.as_str(), id)))
    }

    /// The first record that `edge` is or holds.
    pub fn record_in(&self, edge: &Edge) -> Option<Id> {
        self.branches(edge).iter().find_map(|branch| match &self.nodes[branch.id].kind {
            Type::Record(_) => Some(branch.id),
            Type::Array(inner) | Type::Map(inner) => self.record_in(inner),
            _ => None,
        })
    }

    /// Whether no part comes from another file.
    pub fn is_self_contained(&self) -> bool {
        self.sources.len() == 1
    }

    /// The types that a value of `edge` can have: a union's branches, or the type itself.
    pub fn branches<'a>(&'a self, edge: &'a Edge) -> &'a [Edge] {
        match &self.nodes[edge.id].kind {
            Type::Union(branches) => branches,
            _ => std::slice::from_ref(edge),
        }
    }

    /// The types directly inside `id`, in the order written.
    fn children(&self, id: Id) -> Vec<Edge> {
        match &self.nodes[id].kind {
            Type::Array(inner) | Type::Map(inner) => vec![*inner],
            Type::Union(branches) => branches.clone(),
            Type::Record(fields) => fields.iter().map(|field| field.of).collect(),
            _ => Vec::new(),
        }
    }

    /// The type in a few words, for messages.
    pub fn describe(&self, id: Id) -> String {
        let node = &self.nodes[id];
        match (&node.kind, node.logical) {
            (_, Some(logical)) => logical.to_string(),
            (Type::Array(inner) | Type::Map(inner), _) => {
                format!("{}<{}>", node.kind.word(), self.describe(inner.id))
            }
            (Type::Union(branches), _) => {
                format!(
                    "[{}]",
                    branches.iter().map(|edge| self.describe(edge.id)).collect::<Vec<_>>().join(", ")
                )
            }
            _ => node.full_name().into(),
        }
    }
}

impl Node {
    /// A named type's full name, else Avro's word for the type.
    pub fn full_name(&self) -> &str {
        self.name.as_ref().map_or(self.kind.word(), |name| &name.full)
    }

    pub fn fields(&self) -> &[Field] {
        if let Type::Record(fields) = &self.kind { fields } else { &[] }
    }
}

impl Type {
    pub fn word(&self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Boolean => "boolean",
            Self::Int => "int",
            Self::Long => "long",
            Self::Float => "float",
            Self::Double => "double",
            Self::Bytes => "bytes",
            Self::String => "string",
            Self::Array(_) => "array",
            Self::Map(_) => "map",
            Self::Union(_) => "union",
            Self::Record(_) => "record",
            Self::Enum { .. } => "enum",
            Self::Fixed(_) => "fixed",
        }
    }

    pub fn is_like(&self, other: &Self) -> bool {
        std::mem::discriminant(self) == std::mem::discriminant(other)
    }
}

impl Name {
    pub fn namespace(&self) -> &str {
        split_name(&self.full).0
    }

    pub fn short(&self) -> &str {
        split_name(&self.full).1
    }
}

pub fn is_name(name: &str) -> bool {
    name.bytes().next().is_some_and(|first| !first.is_ascii_digit())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

fn split_name(full: &str) -> (&str, &str) {
    full.rsplit_once('.').unwrap_or(("", full))
}

fn full_name(name: &str, namespace: &str) -> String {
    match name.strip_prefix('.') {
        Some(bare) => bare.into(),
        None if namespace.is_empty() || name.contains('.') => name.into(),
        None => [namespace, ".", name].concat(),
    }
}

impl Fields {
    fn new(list: Vec<Field>) -> Self {
        let mut by_name: Vec<u32> = (0..list.len() as u32).collect();
        by_name.sort_by_key(|&index| Self::order(&list[index as usize].name));
        Self { list, by_name }
    }

    /// Lengths differ more often than not, and are cheaper to compare.
    fn order(name: &str) -> (usize, &str) {
        (name.len(), name)
    }

    /// The later of two fields with one name.
    fn repeated(&self) -> Option<&Field> {
        let mut pairs =
            self.by_name.windows(2).map(|pair| (&self.list[pair[0] as usize], &self.list[pair[1] as usize]));
        pairs.find(|(first, second)| first.name == second.name).map(|(_, second)| second)
    }

    /// The index of the field called `name`, which is looked for at `guess` first.
    pub fn find(&self, name: &str, guess: usize) -> Option<usize> {
        if self.list.get(guess).is_some_and(|field| field.name == name) {
            return Some(guess);
        }
        let found = self
            .by_name
            .binary_search_by_key(&Self::order(name), |&index| Self::order(&self.list[index as usize].name));
        found.ok().map(|sorted| self.by_name[sorted] as usize)
    }
}

impl std::ops::Deref for Fields {
    type Target = [Field];

    fn deref(&self) -> &[Field] {
        &self.list
    }
}
