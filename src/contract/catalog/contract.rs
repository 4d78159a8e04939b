//! One event type: its `event.toml` and its versions.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Range,
    sync::Arc,
};

use super::manifest::{Allow, Manifest, Subject};
use crate::contract::{
    encode::{Options, Plan},
    finding::Finding,
    rules,
    schema::{Form, Schema},
    source::{Place, Source},
};

#[derive(Debug)]
pub struct Contract {
    pub name: String,
    pub manifest: Manifest,
    /// The `event.toml`.
    pub source: Arc<Source>,
    /// Those that could be read.
    pub versions: BTreeMap<u32, Arc<Schema>>,
}

impl Contract {
    pub fn place(&self, span: Range<usize>) -> Place {
        Place::new(&self.source, span)
    }

    /// The version of a row that names none.
    pub fn default_version(&self) -> Option<u32> {
        let only = || self.versions.keys().next().copied().filter(|_| self.versions.len() == 1);
        self.manifest.default_version.as_ref().map(|version| *version.get_ref()).or_else(only)
    }

    /// Without `topic_prefix`.
    pub fn subject(&self, schema: &Schema) -> String {
        let (topic, record) = (self.manifest.topic.get_ref(), schema.root().full_name());
        match self.manifest.subject() {
            Subject::Topic => format!("{topic}-value"),
            Subject::Record => record.into(),
            Subject::TopicRecord => format!("{topic}-{record}"),
        }
    }

    pub fn plan(&self, version: u32) -> Option<Plan> {
        let Manifest { sections, ignore, .. } = &self.manifest;
        let fields = sections.get(&version).into_iter().flat_map(|section| &section.get_ref().fields);
        let options = Options {
            fields: fields.map(|(name, mapping)| (name.as_str(), mapping.get_ref())).collect(),
            key: self.manifest.key(),
            ignore: ignore.iter().map(|pointer| pointer.get_ref().as_str()).collect(),
            zone: self.manifest.zone(),
        };
        Some(Plan::new(self.versions.get(&version)?.clone(), options))
    }

    /// "v1, v2".
    pub fn version_list(&self) -> String {
        self.versions.keys().map(|version| format!("v{version}")).collect::<Vec<_>>().join(", ")
    }

    pub fn shared_fingerprint(&self, version: u32, twin: u32) -> Finding {
        Finding::new(
            rules::FINGERPRINT_SHARED,
            self.versions[&version].head(),
            format!(
                "v{version} has the same fingerprint as v{twin}, so single-object framing cannot tell them apart"
            ),
            "let it differ in a field's name or type; if only docs differ, remove it and edit them in place",
        )
    }

    pub fn unused(&self, allow: &Allow) -> Finding {
        let message = format!("the [[allow]] for {} matches no finding", allow.rule().id);
        let fix = "remove it, or correct its `rule`, `version` and `path`";
        Finding::new(rules::ALLOW_UNUSED, self.place(allow.rule.span()), message, fix).on(&allow.path)
    }

    /// Each version whose fingerprint an earlier one has, with that one.
    pub fn twins(&self) -> Vec<(u32, u32)> {
        // Most versions have a number of fields that no other has, and need no closer look.
        let mut by_size: BTreeMap<usize, Vec<u32>> = BTreeMap::new();
        for (&version, schema) in &self.versions {
            by_size
                .entry(schema.nodes.iter().map(|node| node.fields().len()).sum())
                .or_default()
                .push(version);
        }
        let (mut by_form, mut twins) = (HashMap::new(), Vec::new());
        for version in by_size.into_values().filter(|alike| alike.len() > 1).flatten() {
            let first = *by_form.entry(self.versions[&version].form(Form::Canonical)).or_insert(version);
            twins.extend((first != version).then_some((version, first)));
        }
        twins
    }
}
