//! Pairs the parts of a reader and a writer as Avro does, and says why the one cannot read the other.

use std::collections::BTreeSet;

use super::{
    Side,
    readable::{
        MAX_CHAIN, Match, Verdicts, changed_fields, match_field, missing_symbols, names_match, promotes,
    },
};
use crate::contract::{
    finding::Finding,
    rules::{self, Kind, Rule},
    schema::{At, Edge, Field, Fields, Id, Node, Type},
};

pub(super) const NEW_FIELD: &str = "keep the type, and add a new field with a default for the other";

/// One direction of one change.
#[derive(Clone, Copy)]
pub struct Change<'a> {
    pub old: Side<'a>,
    pub new: Side<'a>,
    /// Whether the new schema is the reader.
    pub is_backward: bool,
    /// Whether no version lies between the two.
    pub is_adjacent: bool,
}

/// A field's name in the newer schema that has it, and where each side has it, or else the record that lacks it.
#[derive(Clone, Copy)]
pub(super) struct Step<'a> {
    pub name: &'a str,
    pub old: At,
    pub new: At,
}

pub(super) struct Reading<'a> {
    pub change: Change<'a>,
    pub reader: Side<'a>,
    pub writer: Side<'a>,
    verdicts: Verdicts<'a>,
    is_readable: bool,
    seen: BTreeSet<(Id, Id)>,
    trail: Vec<Step<'a>>,
    findings: Vec<Finding>,
}

impl Change<'_> {
    pub fn findings(self) -> Vec<Finding> {
        let (reader, writer) = if self.is_backward { (self.new, self.old) } else { (self.old, self.new) };
        let (top, written) = (reader.top, writer.top);
        let mut verdicts = Verdicts::new(reader.schema, writer.schema);
        let is_readable = verdicts.reads(top, written);
        let ambiguous = verdicts.ambiguous;
        let (seen, trail, findings) = Default::default();
        let mut reading =
            Reading { change: self, reader, writer, verdicts, is_readable, seen, trail, findings };
        reading.pair(top, written);
        if reading.verdicts.is_too_deep {
            let message = format!(
                "the types of {} and {} pair up more than {MAX_CHAIN} levels deep",
                self.old.label, self.new.label
            );
            reading.report(rules::SCHEMA_INVALID, message, "flatten the schema");
        }
        // Java also throws in a union's branch that it only tries.
        if let Some((record, index)) =
            ambiguous.filter(|_| !reading.findings.iter().any(|it| it.rule == rules::ALIAS_AMBIGUOUS))
        {
            reading.is_readable = false;
            reading.ambiguous_alias(None, &reader.schema.nodes[record].fields()[index]);
        }
        reading.findings
    }
}

impl<'a> Reading<'a> {
    /// Turns the reader's and the writer's into the old and the new.
    pub fn by_age<T>(&self, reader: T, writer: T) -> (T, T) {
        if self.change.is_backward { (writer, reader) } else { (reader, writer) }
    }

    /// What to do about it, which depends on which side is still open to change.
    fn either(&self, if_backward: &'a str, if_forward: &'a str) -> &'a str {
        if self.change.is_backward { if_backward } else { if_forward }
    }

    /// What messages call the present place.
    pub fn here(&self) -> String {
        if self.trail.is_empty() { "the schema".into() } else { format!("`{}`", self.path()) }
    }

    fn path(&self) -> String {
        self.trail.iter().map(|step| step.name).collect::<Vec<_>>().join(".")
    }

    pub fn report(&mut self, rule: &'static Rule, message: String, fix: impl Into<String>) {
        if rule.kind == Kind::Compatibility && self.is_readable {
            return;
        }
        let (old, new) = (self.change.old.schema, self.change.new.schema);
        let (earlier, place) = match self.trail.last() {
            Some(step) => (old.place(step.old), new.place(step.new)),
            None => (old.name_place(self.change.old.top), new.name_place(self.change.new.top)),
        };
        self.findings.push(Finding::new(rule, place, message, fix).on(self.path()).after(earlier));
    }

    pub fn within(&mut self, step: Option<Step<'a>>, work: impl FnOnce(&mut Self)) {
        let depth = self.trail.len();
        self.trail.extend(step);
        work(self);
        self.trail.truncate(depth);
    }

    fn pair(&mut self, reader: Id, writer: Id) {
        let (r, w) = (&self.reader.schema.nodes[reader], &self.writer.schema.nodes[writer]);
        let (by, from) = (self.reader.label, self.writer.label);
        match (&r.kind, &w.kind) {
            (Type::Union(_), _) | (_, Type::Union(_)) => return self.unions(reader, writer),
            (r, w) if !r.is_like(w) && !promotes(r, w) => {
                let (wanted, written) =
                    (self.reader.schema.describe(reader), self.writer.schema.describe(writer));
                let message =
                    format!("{from} writes {} as {written}, which {by} cannot read as {wanted}", self.here());
                return self.report(rules::TYPE_MISMATCH, message, NEW_FIELD);
            }
            _ if r.name.is_some() && !self.seen.insert((reader, writer)) => return,
            _ => {}
        }
        if names_match(r, w) {
            self.meaning(reader, writer);
        } else {
            let (old, new) = self.by_age(r.full_name(), w.full_name());
            let fix = if self.change.is_backward {
                format!("keep the name, or add \"aliases\": [\"{old}\"]")
            } else {
                "keep the name; older readers know no alias".into()
            };
            self.report(
                rules::NAME_MISMATCH,
                format!("`{old}` of {} is now called `{new}`", self.change.old.label),
                fix,
            );
        }
        match (&r.kind, &w.kind) {
            (Type::Array(r), Type::Array(w)) | (Type::Map(r), Type::Map(w)) => self.pair(r.id, w.id),
            (Type::Record(_), Type::Record(written)) => self.fields(r, w, written),
            (Type::Fixed(wanted), Type::Fixed(written)) if wanted != written => {
                let message = format!("{} has {written} bytes in {from} and {wanted} in {by}", self.here());
                self.report(
                    rules::FIXED_SIZE_CHANGED,
                    message,
                    "keep the size, and add a new field for the other",
                );
            }
            (Type::Enum { symbols, default: None }, Type::Enum { symbols: written, .. }) => {
                let missing = missing_symbols(symbols, written);
                if !missing.is_empty() {
                    let message = format!(
                        "{from} may write {} in {}, which {by} does not know",
                        missing.join(", "),
                        self.here()
                    );
                    let fix = self.either(
                        "keep the symbols, or give the enum (not the field) a \"default\"",
                        "older readers have no default to fall back on, so carry the new value in a new field",
                    );
                    self.report(rules::ENUM_SYMBOL_MISSING, message, fix);
                }
            }
            _ => {}
        }
    }

    fn unions(&mut self, reader: Id, writer: Id) {
        let (by, from) = (self.reader, self.writer);
        let (wanted, written) =
            (Edge { id: reader, ..by.schema.root }, Edge { id: writer, ..from.schema.root });
        let choices = by.schema.branches(&wanted);
        for branch in from.schema.branches(&written) {
            let w = &from.schema.nodes[branch.id];
            let is_like = |choice: &&Edge| by.schema.nodes[choice.id].kind.is_like(&w.kind);
            let is_namesake =
                |choice: &&Edge| is_like(choice) && by.schema.nodes[choice.id].full_name() == w.full_name();
            // Avro's decoder prefers the same type to one that it could promote to.
            let mut preferred =
                choices.iter().filter(is_namesake).chain(choices.iter().filter(is_like)).chain(choices);
            let fitting = preferred.find(|choice| self.verdicts.reads(choice.id, branch.id));
            let intended =
                || choices.iter().filter(is_like).find(|choice| names_match(&by.schema.nodes[choice.id], w));
            if let Some(choice) = fitting.or_else(intended) {
                self.pair(choice.id, branch.id);
                continue;
            }
            let (value, union) = (from.schema.describe(branch.id), by.schema.describe(reader));
            let message = format!(
                "{} may write {} as {value}, which {} cannot read as {union}",
                from.label,
                self.here(),
                by.label
            );
            let fix = self.either("keep that type in a union", NEW_FIELD);
            self.report(rules::UNION_BRANCH_MISSING, message, fix);
        }
    }

    fn fields(&mut self, reader: &'a Node, writer: &'a Node, written: &'a Fields) {
        self.verdicts.is_too_deep |= self.trail.len() > MAX_CHAIN;
        let Some(record) = writer.name.as_ref().filter(|_| !self.verdicts.is_too_deep) else { return };
        for (index, field) in changed_fields((self.reader.schema, reader), (self.writer.schema, writer)) {
            let step = |name, at| {
                let (old, new) = self.by_age(field.at, at);
                Some(Step { name, old, new })
            };
            match match_field(field, index, written) {
                Match::One(source) => {
                    self.within(step(&self.by_age(field, source).1.name, source.at), |reading| {
                        reading.defaults(field, source);
                        reading.pair(field.of.id, source.of.id);
                    })
                }
                Match::Several => self.ambiguous_alias(step(&field.name, record.at), field),
                Match::None if field.default.is_some() => {}
                Match::None => self.within(step(&field.name, record.at), |reading| {
                    let (by, from) = (reading.reader.label, reading.writer.label);
                    let message =
                        format!("{} has no default in {by}, and {from} does not write it", reading.here());
                    let fix = reading.either(
                        "give the field a \"default\"",
                        "keep the field; only one that older readers have a default for can be removed",
                    );
                    reading.report(rules::FIELD_NO_DEFAULT, message, fix);
                }),
            }
        }
    }

    fn ambiguous_alias(&mut self, step: Option<Step<'a>>, field: &Field) {
        let (by, from) = (self.reader.label, self.writer.label);
        let message =
            format!("`{}` of {by} matches two fields of {from}, by its name and its aliases", field.name);
        self.within(step, |reading| {
            reading.report(rules::ALIAS_AMBIGUOUS, message, "remove the alias or one of the fields")
        });
    }
}
