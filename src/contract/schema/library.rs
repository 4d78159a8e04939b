//! Named types that a schema may use without defining them.

use std::{collections::HashMap, sync::Arc};

use super::{full_name, split_name};
use crate::contract::{
    finding::{Finding, json_of},
    json::{Json, Value},
    source::Source,
};

/// A schema file that is valid JSON.
pub struct Document<'a> {
    pub source: &'a Arc<Source>,
    pub json: Json<'a>,
}

impl<'a> Document<'a> {
    pub fn read(source: &'a Arc<Source>) -> Result<Self, Box<Finding>> {
        Ok(Self { source, json: json_of(source)? })
    }
}

#[derive(Default)]
pub struct Library<'a> {
    by_name: HashMap<String, Vec<Definition<'a>>>,
}

pub(super) struct Definition<'a> {
    pub source: &'a Arc<Source>,
    pub json: &'a Json<'a>,
    /// The namespace of the enclosing type.
    pub enclosing: String,
}

/// The full name that `json` gives itself inside the namespace `enclosing`.
pub(super) fn declared_name(json: &Json, enclosing: &str) -> Option<String> {
    let namespace = json.get("namespace").and_then(Json::as_str).unwrap_or(enclosing);
    Some(full_name(json.get("name")?.as_str()?, namespace))
}

impl<'a> Library<'a> {
    pub fn new(documents: impl IntoIterator<Item = &'a Document<'a>>) -> Self {
        let mut library = Self::default();
        documents.into_iter().for_each(|document| library.add(document.source, &document.json, ""));
        library
    }

    fn add(&mut self, source: &'a Arc<Source>, json: &'a Json<'a>, enclosing: &str) {
        if let Value::Array(branches) = &json.value {
            return branches.iter().for_each(|branch| self.add(source, branch, enclosing));
        }
        if let Some(inner) = json.get("items").or(json.get("values")) {
            return self.add(source, inner, enclosing);
        }
        let is_named =
            matches!(json.get("type").and_then(Json::as_str), Some("record" | "error" | "enum" | "fixed"));
        let Some(name) = declared_name(json, enclosing).filter(|_| is_named) else { return };
        let fields = json.get("fields").and_then(Json::as_array).unwrap_or_default();
        for of in fields.iter().filter_map(|field| field.get("type")) {
            self.add(source, of, split_name(&name).0);
        }
        self.by_name.entry(name).or_default().push(Definition { source, json, enclosing: enclosing.into() });
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.by_name.keys().map(String::as_str)
    }

    /// The definitions of `name` that lie nearest to the file `user`: in it, else in the closest folder.
    pub(super) fn nearest(&self, name: &str, user: &Source) -> Vec<&Definition<'a>> {
        let nearness = |definition: &Definition| {
            let path = &definition.source.path;
            let shared = path.split('/').zip(user.path.split('/')).take_while(|(a, b)| a == b).count();
            // A file of its own outranks a copy inside another type.
            (shared, definition.source.text.trim().len() == definition.json.span.len())
        };
        let all = self.by_name.get(name).map_or(&[][..], Vec::as_slice);
        let best = all.iter().map(nearness).max();
        all.iter().filter(|definition| Some(nearness(definition)) == best).collect()
    }
}
