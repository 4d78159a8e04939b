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
    /// Each name's definitions, in the order of their paths.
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
        library.by_name.values_mut().for_each(|all| all.sort_by_key(|it| &it.source.path));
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
        let all = self.by_name.get(name).map_or(&[][..], Vec::as_slice);
        let folders = user.path.rmatch_indices('/').map(|(end, _)| &user.path[..=end]);
        let starting_with = |prefix: &str| {
            let rest = &all[all.partition_point(|it| *it.source.path < *prefix)..];
            &rest[..rest.partition_point(|it| it.source.path.starts_with(prefix))]
        };
        let near = [&*user.path]
            .into_iter()
            .chain(folders)
            .map(starting_with)
            .find(|it| !it.is_empty())
            .unwrap_or(all);
        // A file of its own outranks a copy inside another type.
        let is_whole_file = |it: &Definition| it.source.text.trim().len() == it.json.span.len();
        let has_own_file = near.iter().any(is_whole_file);
        near.iter().filter(|it| is_whole_file(it) == has_own_file).collect()
    }
}
