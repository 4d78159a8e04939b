//! Named types that a schema may use without defining them.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
};

use super::{full_name, split_name};
use crate::contract::{
    finding::{Finding, json_of},
    json::{Json, Value, quoted},
    source::Source,
};

/// How many names on either side of an unknown one, in alphabetical order, may be suggested for it.
const NEIGHBOURS: usize = 16;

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
    /// Each name in lower case without its namespace, and in full. Only findings need this.
    alphabetical: OnceLock<Vec<(String, String)>>,
}

pub(super) struct Definition<'a> {
    pub source: &'a Arc<Source>,
    pub json: &'a Json<'a>,
    /// The namespace of the enclosing type.
    pub enclosing: String,
    is_whole_file: bool,
    essence: OnceLock<String>,
}

impl Definition<'_> {
    pub fn is_copy_of(&self, other: &Self) -> bool {
        let essences = || [self, other].map(|it| it.essence.get_or_init(|| essence(it.json)));
        std::ptr::eq(self, other) || matches!(essences(), [own, theirs] if own == theirs)
    }
}

/// A type or a field in one spelling, without docs and namespaces: a copy inside another type may leave those out.
fn essence(json: &Json) -> String {
    match &json.value {
        Value::String(name) => quoted(split_name(name).1),
        Value::Array(items) => format!("[{}]", items.iter().map(essence).collect::<String>()),
        Value::Object(members) => {
            let mut parts: Vec<_> = (members.iter())
                .filter_map(|member| match &*member.name {
                    "doc" | "namespace" => None,
                    name @ ("name" | "type" | "items" | "values" | "fields" | "aliases") => {
                        Some(quoted(name) + &essence(&member.json))
                    }
                    name => Some(quoted(name) + &member.json.normal()),
                })
                .collect();
            parts.sort();
            format!("{{{}}}", parts.concat())
        }
        _ => json.normal(),
    }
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
        self.by_name.entry(name).or_default().push(Definition {
            source,
            json,
            enclosing: enclosing.into(),
            is_whole_file: source.text.trim().len() == json.span.len(),
            essence: OnceLock::new(),
        });
    }

    /// A few full names among which to look for what `word` was meant to be.
    pub(super) fn names_like(&self, word: &str) -> impl Iterator<Item = &str> {
        let order = |name: &str| split_name(name).1.to_lowercase();
        let all = self.alphabetical.get_or_init(|| {
            let mut all: Vec<_> = self.by_name.keys().map(|name| (order(name), name.clone())).collect();
            all.sort();
            all
        });
        let wanted = order(word);
        let at = all.partition_point(|(short, _)| *short < wanted);
        all[at.saturating_sub(NEIGHBOURS)..].iter().take(2 * NEIGHBOURS).map(|(_, full)| full.as_str())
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
        let has_own_file = near.iter().any(|it| it.is_whole_file);
        near.iter().filter(|it| it.is_whole_file == has_own_file).collect()
    }
}
