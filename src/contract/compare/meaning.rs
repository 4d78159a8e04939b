//! Changes that Avro can read, but after which a consumer gets another value than was written.

use std::collections::{HashMap, VecDeque};

use super::{
    readable::{Match, match_field, missing_symbols},
    reading::{NEW_FIELD, Reading, Step},
};
use crate::contract::{
    rules::{self, Rule},
    schema::{Field, Fields, Id, Logical, Name, Schema, Type},
};

impl<'a> Reading<'a> {
    /// For two types that Avro pairs.
    pub(super) fn meaning(&mut self, reader: Id, writer: Id) {
        let (r, w) = (&self.reader.schema.nodes[reader], &self.writer.schema.nodes[writer]);
        let (older, newer) = (self.change.old, self.change.new);
        let (old_id, new_id) = self.by_age(reader, writer);
        let retyped = logical_change(r.logical, w.logical).or_else(|| lossy_promotion(&r.kind, &w.kind));
        if let Some((rule, effect)) = retyped {
            let (was, is) = (older.schema.describe(old_id), newer.schema.describe(new_id));
            let message =
                format!("{} changes from {was} in {} to {is}, so {effect}", self.here(), older.label);
            self.report(rule, message, NEW_FIELD);
        }
        let (old, new) = self.by_age(r, w);
        if let (Some(was), Some(is)) = (&old.name, &new.name) {
            self.name(was, is, new_id == newer.top);
        }
        match (&old.kind, &new.kind) {
            (Type::Record(old), Type::Record(new)) if self.change.is_adjacent => {
                self.renamed_fields(old, new)
            }
            (Type::Enum { symbols: old, default: was }, Type::Enum { symbols: new, default: is }) => {
                if !old.is_empty()
                    && missing_symbols(new, old).len() == old.len()
                    && (was.is_some() || is.is_some())
                {
                    let message = format!(
                        "{} keeps no symbol of {}, so every value is read as the default",
                        self.here(),
                        older.label
                    );
                    self.report(
                        rules::ENUM_SYMBOLS_REPLACED,
                        message,
                        "keep the old symbols, and add the new ones",
                    );
                }
                self.default(was.map(|index| &*old[index]), is.map(|index| &*new[index]));
            }
            _ => {}
        }
    }

    fn name(&mut self, old: &Name, new: &Name, is_top: bool) {
        if old.full != new.full && (is_top || !new.aliases.contains(&old.full)) {
            let message = format!(
                "`{}` of {} is now called `{}`, so code that goes by the name no longer finds it",
                old.full, self.change.old.label, new.full
            );
            self.report(rules::NAME_CHANGED, message, "keep the name and the namespace");
        }
    }

    pub(super) fn defaults(&mut self, reader: &Field, writer: &Field) {
        let (old, new) = self.by_age(reader, writer);
        self.default(old.default.as_ref().map(|it| &*it.text), new.default.as_ref().map(|it| &*it.text));
    }

    fn default(&mut self, old: Option<&str>, new: Option<&str>) {
        let Some((old, new)) = old.zip(new).filter(|(old, new)| old != new) else { return };
        let (here, label) = (self.here(), self.change.old.label);
        let message = format!(
            "the default of {here} changes from {old} in {label} to {new}, so consumers disagree on a missing value"
        );
        self.report(
            rules::DEFAULT_CHANGED,
            message,
            "keep the default, and have the application write the new value",
        );
    }

    fn renamed_fields(&mut self, old: &'a Fields, new: &'a Fields) {
        let (older, newer) = (self.change.old, self.change.new);
        let mut gone: HashMap<&str, &Field> = only_in(old, new).map(|was| (&*was.name, was)).collect();
        if gone.is_empty() {
            return;
        }
        let (added, aliased): (Vec<_>, Vec<_>) =
            only_in(new, old).partition(|is| matches!(match_field(is, 0, old), Match::None));
        let step = |was: &Field, is: &'a Field| Some(Step { name: &is.name, old: was.at, new: is.at });
        for is in aliased {
            let Some(was) = is.aliases.iter().find_map(|alias| gone.remove(&**alias)) else { continue };
            if !self.change.is_backward && was.default.is_some() {
                let message = format!(
                    "{} knows no alias, so it reads its default for `{}` once that is called `{}`",
                    older.label, was.name, is.name
                );
                let fix = "keep the old name until every consumer has the new schema";
                self.within(step(was, is), |reading| reading.report(rules::ALIAS_ONE_WAY, message, fix));
            }
        }
        let mut by_gist: HashMap<_, VecDeque<_>> = HashMap::new();
        for was in old.iter().filter(|was| gone.contains_key(&*was.name)) {
            by_gist.entry(gist(older.schema, was)).or_default().push_back(was);
        }
        for is in added {
            let Some(was) = by_gist.get_mut(&gist(newer.schema, is)).and_then(VecDeque::pop_front) else {
                continue;
            };
            let message = format!(
                "`{}` of {} looks renamed to `{}`, and without an alias its data is lost",
                was.name, older.label, is.name
            );
            let fix = format!("add \"aliases\": [\"{}\"] to the field", was.name);
            self.within(step(was, is), |reading| reading.report(rules::FIELD_RENAMED, message, fix));
        }
    }
}

/// The fields of `own` whose names `other` lacks.
fn only_in<'a>(own: &'a Fields, other: &'a Fields) -> impl Iterator<Item = &'a Field> {
    own.iter().enumerate().filter(|(index, field)| other.find(&field.name, *index).is_none()).map(|it| it.1)
}

/// A field's type, nullable or not.
fn gist(schema: &Schema, field: &Field) -> Vec<String> {
    schema
        .branches(&field.of)
        .iter()
        .map(|branch| schema.describe(branch.id))
        .filter(|it| it != "null")
        .collect()
}

type Effect = Option<(&'static Rule, &'static str)>;

fn logical_change(reader: Option<Logical>, writer: Option<Logical>) -> Effect {
    use Logical::{Decimal, LocalTimestamp, Time, Timestamp};
    Some(match reader.zip(writer) {
        _ if reader == writer => return None,
        Some((Decimal { scale: a, .. }, Decimal { scale: b, .. })) if a != b => {
            (rules::DECIMAL_SCALE_CHANGED, "the point moves in every value")
        }
        Some((Decimal { precision: a, .. }, Decimal { precision: b, .. })) => {
            return (a < b).then_some((
                rules::DECIMAL_PRECISION_EXCEEDED,
                "a value may have more digits than its reader expects",
            ));
        }
        Some((Time(_), Time(_)) | (Timestamp(_), Timestamp(_)) | (LocalTimestamp(_), LocalTimestamp(_))) => {
            (rules::TIME_UNIT_CHANGED, "the same number is read in another unit")
        }
        Some((Timestamp(_), LocalTimestamp(_)) | (LocalTimestamp(_), Timestamp(_))) => {
            (rules::TIME_ZONE_CHANGED, "an instant and a time on a wall clock are taken for each other")
        }
        _ => (rules::LOGICAL_TYPE_CHANGED, "the same bytes are read as something else"),
    })
}

fn lossy_promotion(reader: &Type, writer: &Type) -> Effect {
    match (writer, reader) {
        (Type::Int | Type::Long, Type::Float) | (Type::Long, Type::Double) => {
            Some((rules::LOSSY_PROMOTION, "large numbers are rounded"))
        }
        (Type::Bytes, Type::String) => Some((rules::LOSSY_PROMOTION, "bytes that are not UTF-8 are damaged")),
        _ => None,
    }
}
