//! What is worked out once per version, so that encoding an event only looks things up.

use std::{collections::HashMap, sync::Arc};

use jiff::tz::TimeZone;

use super::shape::Shape;
use crate::{
    config::Mapping,
    contract::{
        json::Pointer,
        schema::{Edge, Schema, Type},
    },
};

/// Up to this many fields, a scan finds a member sooner than a hash does.
const NARROW: usize = 24;

pub struct Plan {
    pub schema: Arc<Schema>,
    /// By node.
    pub(super) steps: Vec<Step>,
    /// The top record with its mappings. Where the schema refers to itself, `steps` has it without them.
    pub(super) top: RecordPlan,
    pub(super) spare: Spare,
    pub(super) zone: Option<TimeZone>,
    /// The columns that feed fields, in the order of [`Feed::Column`].
    pub columns: Vec<String>,
}

pub(super) enum Step {
    Direct,
    /// For each [`Shape`], the branches that take it.
    Union(Box<[Vec<usize>; 7]>),
    Record(RecordPlan),
}

#[derive(Default)]
pub(super) struct RecordPlan {
    pub fields: Vec<FieldPlan>,
    wide: Option<HashMap<Box<str>, usize>>,
}

pub(super) struct FieldPlan {
    pub name: Box<str>,
    pub of: Edge,
    pub feed: Feed,
    pub default: Option<Box<[u8]>>,
}

pub(super) enum Feed {
    Member(Box<str>),
    Pointer(Pointer),
    Column(usize),
    Constant(String),
}

/// What a contract adds to a schema.
#[derive(Default)]
pub struct Options<'a> {
    pub fields: Vec<(&'a str, &'a Mapping)>,
    pub key: Option<&'a Mapping>,
    pub ignore: Vec<&'a str>,
    pub zone: Option<TimeZone>,
}

impl Plan {
    pub fn new(schema: Arc<Schema>, options: Options) -> Self {
        let steps = (schema.nodes.iter().enumerate())
            .map(|(id, node)| match &node.kind {
                Type::Union(branches) => {
                    Step::Union(Shape::ALL.map(|shape| shape.takers(&schema, branches)).into())
                }
                Type::Record(_) => Step::Record(RecordPlan::new(plain_fields(&schema, id))),
                _ => Step::Direct,
            })
            .collect();
        let (mut fields, mut columns, mut spare) =
            (plain_fields(&schema, schema.root.id), Vec::new(), Spare::default());
        let index_of = |name: &str| schema.root().fields().iter().position(|field| field.name == name);
        let mapped: Vec<_> =
            options.fields.iter().filter_map(|&(name, mapping)| Some((index_of(name)?, mapping))).collect();
        for &(index, mapping) in &mapped {
            fields[index].feed = match mapping {
                Mapping::Value(constant) => Feed::Constant(constant.clone()),
                Mapping::Payload(pointer) => Feed::Pointer(Pointer::new(pointer)),
                Mapping::Column(name) => {
                    columns.push(name.clone());
                    Feed::Column(columns.len() - 1)
                }
            };
        }
        for &(index, _) in &mapped {
            let Feed::Pointer(pointer) = &fields[index].feed else { continue };
            match &pointer.steps[..] {
                // A mere renaming is met on the way through the payload and needs no second look.
                [name] if !fields.iter().any(|field| field.is_fed_by(name)) => {
                    fields[index].feed = Feed::Member(name.as_str().into())
                }
                steps => spare.at(steps).is_used = true,
            }
        }
        if let Some(Mapping::Payload(pointer)) = options.key {
            spare.at(&Pointer::new(pointer).steps).is_used = true;
        }
        for pointer in options.ignore {
            spare.at(&Pointer::new(pointer).steps).is_ignored = true;
        }
        Self { schema, steps, top: RecordPlan::new(fields), spare, zone: options.zone, columns }
    }

    pub fn reads_payload(&self) -> bool {
        self.top.fields.iter().any(|field| matches!(field.feed, Feed::Member(_) | Feed::Pointer(_)))
    }
}

fn plain_fields(schema: &Schema, record: usize) -> Vec<FieldPlan> {
    (schema.nodes[record].fields().iter())
        .map(|field| FieldPlan {
            name: field.name.as_str().into(),
            of: field.of,
            feed: Feed::Member(field.name.as_str().into()),
            default: field.default.as_ref().and_then(|default| default.datum.as_deref()).map(Box::from),
        })
        .collect()
}

impl FieldPlan {
    #[inline]
    fn is_fed_by(&self, member: &str) -> bool {
        matches!(&self.feed, Feed::Member(name) if **name == *member)
    }

    pub fn member(&self) -> Option<&str> {
        if let Feed::Member(name) = &self.feed { Some(name) } else { None }
    }
}

impl RecordPlan {
    fn new(fields: Vec<FieldPlan>) -> Self {
        let by_member = || {
            fields
                .iter()
                .enumerate()
                .filter_map(|(index, field)| Some((field.member()?.into(), index)))
                .collect()
        };
        Self { wide: (fields.len() > NARROW).then(by_member), fields }
    }

    /// The field that `member` feeds, which is looked for at `guess` first.
    #[inline]
    pub fn find(&self, member: &str, guess: usize) -> Option<usize> {
        match &self.wide {
            _ if self.fields.get(guess).is_some_and(|field| field.is_fed_by(member)) => Some(guess),
            Some(by_member) => by_member.get(member).copied(),
            None => self.fields.iter().position(|field| field.is_fed_by(member)),
        }
    }
}

/// The parts of a payload that may be there without a field of their name, as a tree of pointer steps.
#[derive(Default)]
pub(super) struct Spare {
    /// A mapping or the key takes it.
    is_used: bool,
    pub is_ignored: bool,
    inside: Vec<(String, Spare)>,
}

impl Spare {
    fn at(&mut self, steps: &[String]) -> &mut Self {
        steps.iter().fold(self, |spare, step| {
            let index = spare.inside.iter().position(|(name, _)| name == step).unwrap_or_else(|| {
                spare.inside.push((step.clone(), Self::default()));
                spare.inside.len() - 1
            });
            &mut spare.inside[index].1
        })
    }

    pub fn is_whole(&self) -> bool {
        self.is_used || self.is_ignored
    }

    /// The step `*` stands for every member or item that has no step of its own.
    #[inline]
    pub fn member(&self, name: &str) -> Option<&Self> {
        let step = |wanted: &str| self.inside.iter().find(|(step, _)| step == wanted).map(|(_, spare)| spare);
        step(name).or_else(|| step("*"))
    }

    pub fn step_to(&self, inner: &Self) -> Option<&str> {
        self.inside.iter().find(|(_, spare)| std::ptr::eq(spare, inner)).map(|(step, _)| &**step)
    }

    pub fn item(&self, index: usize) -> Option<&Self> {
        let numbered = self.inside.iter().find(|(step, _)| step.parse() == Ok(index));
        numbered.map(|(_, spare)| spare).or_else(|| self.member("*"))
    }
}
