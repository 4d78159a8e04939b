//! Whether data of one schema can be read with another, decided as Java's `SchemaCompatibility` decides it.
//!
//! Java takes a pair that it is still looking at for readable, and remembers what followed from that. So the order
//! of the walk is part of the verdict: every field is visited, and a reader's union stops at its first fit.

use std::collections::{BTreeMap, HashSet};

use crate::contract::schema::{Edge, Field, Fields, Id, Node, Schema, Type};

/// Two schemas with unlike cycles can pair up in a chain far longer than either nests.
pub const MAX_CHAIN: usize = 1_000;

pub struct Verdicts<'a> {
    reader: &'a Schema,
    writer: &'a Schema,
    records: BTreeMap<(Id, Id), bool>,
    /// Whether the order of the walk matters, which takes a cycle on both sides or an alias that may be ambiguous.
    visits_all: bool,
    depth: usize,
    pub is_too_deep: bool,
    /// A reader's field that matches two of the writer's, on which Java throws: its record and index.
    pub ambiguous: Option<(Id, usize)>,
}

/// The writer's field for a reader's.
pub enum Match<'a> {
    None,
    One(&'a Field),
    Several,
}

#[inline]
pub fn match_field<'a>(field: &Field, index: usize, writer: &'a Fields) -> Match<'a> {
    let mut found =
        std::iter::once(&field.name).chain(&field.aliases).filter_map(|name| writer.find(name, index));
    match (found.next(), found.next()) {
        (None, _) => Match::None,
        (Some(index), None) => Match::One(&writer[index]),
        _ => Match::Several,
    }
}

/// The reader's fields, with their indexes, but for those that the writer has letter for letter in the same place.
/// From one version to the next that is nearly all of them.
pub fn changed_fields<'a>(
    (reader, r): (&'a Schema, &'a Node),
    (writer, w): (&'a Schema, &'a Node),
) -> impl Iterator<Item = (usize, &'a Field)> {
    let written = if r.full_name() == w.full_name() { w.fields() } else { &[] };
    r.fields().iter().enumerate().filter(move |&(index, field)| {
        !written.get(index).is_some_and(|source| reader.is_written_alike(field, writer, source))
    })
}

pub fn names_match(reader: &Node, writer: &Node) -> bool {
    let (Some(reader), Some(writer)) = (&reader.name, &writer.name) else { return true };
    // Java spells an alias with no namespace as ".Name" inside one, which then equals nothing.
    let is_usable = |alias: &String| alias.contains('.') || reader.namespace().is_empty();
    reader.full == writer.full
        || reader.short() == writer.short()
        || reader.aliases.iter().any(|alias| *alias == writer.full && is_usable(alias))
}

pub fn promotes(reader: &Type, writer: &Type) -> bool {
    matches!(
        (writer, reader),
        (Type::Int, Type::Long | Type::Float | Type::Double)
            | (Type::Long, Type::Float | Type::Double)
            | (Type::Float, Type::Double)
            | (Type::String, Type::Bytes)
            | (Type::Bytes, Type::String)
    )
}

/// The writer's symbols that the reader lacks.
pub fn missing_symbols<'a>(reader: &[String], writer: &'a [String]) -> Vec<&'a str> {
    if reader.starts_with(writer) {
        return Vec::new();
    }
    let known: HashSet<_> = reader.iter().collect();
    writer.iter().filter(|symbol| !known.contains(symbol)).map(String::as_str).collect()
}

impl<'a> Verdicts<'a> {
    pub fn new(reader: &'a Schema, writer: &'a Schema) -> Self {
        let visits_all = (reader.is_recursive && writer.is_recursive) || reader.has_field_aliases;
        Self {
            reader,
            writer,
            records: BTreeMap::new(),
            visits_all,
            depth: 0,
            is_too_deep: false,
            ambiguous: None,
        }
    }

    pub fn reads(&mut self, reader: Id, writer: Id) -> bool {
        self.is_too_deep |= self.depth > MAX_CHAIN;
        self.depth += 1;
        let verdict = self.is_too_deep || self.decide(reader, writer);
        self.depth -= 1;
        verdict
    }

    fn decide(&mut self, reader: Id, writer: Id) -> bool {
        let (r, w) = (&self.reader.nodes[reader], &self.writer.nodes[writer]);
        match (&r.kind, &w.kind) {
            (_, Type::Union(branches)) => {
                branches.iter().filter(|branch| !self.reads(reader, branch.id)).count() == 0
            }
            (Type::Union(branches), _) => {
                // A namesake nearly always fits, and saves trying each record of a large union.
                let is_namesake = |branch: &&Edge| self.reader.nodes[branch.id].full_name() == w.full_name();
                let namesake = branches.iter().filter(|_| !self.visits_all).find(is_namesake);
                namesake.into_iter().chain(branches).any(|branch| self.reads(branch.id, writer))
            }
            (Type::Array(r), Type::Array(w)) | (Type::Map(r), Type::Map(w)) => self.reads(r.id, w.id),
            (Type::Fixed(a), Type::Fixed(b)) => a == b && names_match(r, w),
            (Type::Enum { symbols, default }, Type::Enum { symbols: written, .. }) => {
                names_match(r, w) && (default.is_some() || missing_symbols(symbols, written).is_empty())
            }
            (Type::Record(_), Type::Record(_)) if !self.visits_all && !names_match(r, w) => false,
            (Type::Record(_), Type::Record(written)) => {
                if let Some(&verdict) = self.records.get(&(reader, writer)) {
                    return verdict;
                }
                self.records.insert((reader, writer), true);
                let mut verdict = names_match(r, w);
                for (index, field) in changed_fields((self.reader, r), (self.writer, w)) {
                    verdict &= match match_field(field, index, written) {
                        Match::None => field.default.is_some(),
                        Match::One(source) => self.reads(field.of.id, source.of.id),
                        Match::Several => {
                            self.ambiguous.get_or_insert((reader, index));
                            false
                        }
                    };
                }
                self.records.insert((reader, writer), verdict);
                verdict
            }
            (r, w) => r.is_like(w) || promotes(r, w),
        }
    }
}
