//! What is in the base counts as released: consumers already depend on it.

use std::{collections::HashMap, sync::Arc};

use toml::Spanned;

use crate::{
    config::Mapping,
    contract::{
        catalog::{Allow, Catalog, Contract},
        finding::Finding,
        rules::{self, Rule, Waiver},
        schema::{Field, Form, Id, Schema},
        source::Place,
        tree::{self, Tree},
    },
};

const RESTORE: &str = "restore it, or merge the base if it is new there";

type InFolder<'a> = (&'a str, &'a Contract);

/// Each contract of the base, with what it is now. Untouched ones are left out.
pub fn pairs<'a>(now: &'a Catalog, base: &'a Catalog) -> Vec<(InFolder<'a>, Option<InFolder<'a>>)> {
    let arrived = now.entries.iter().filter(|(folder, _)| !base.entries.contains_key(*folder));
    let arrived: HashMap<_, _> = arrived.rev().map(|it| (tree::split(it.0).1, it)).collect();
    let mut pairs = Vec::new();
    for (folder, entry) in &base.entries {
        let Some(old) = &entry.contract else { continue };
        match now.entries.get_key_value(folder).or_else(|| arrived.get(&*old.name).copied()) {
            Some((_, same)) if Arc::ptr_eq(same, entry) => {}
            Some((at, entry)) => {
                pairs.extend(entry.contract.as_ref().map(|new| ((&**folder, old), Some((&**at, new)))))
            }
            None => pairs.push(((folder, old), None)),
        }
    }
    pairs
}

/// The released versions that are still there and differ in more than docs and layout.
pub fn edited(old: &Contract, new: &Contract) -> Vec<u32> {
    let differs = |(version, was): &(&u32, &Arc<Schema>)| {
        new.versions.get(version).is_some_and(|is| !is.is_equal(was, Form::Exact))
    };
    old.versions.iter().filter(differs).map(|(version, _)| *version).collect()
}

pub fn findings(files: &Tree, now: &Catalog, base: &Catalog) -> Vec<Finding> {
    let mut findings = Vec::new();
    for ((_, old), new) in pairs(now, base) {
        let Some((folder, new)) = new else {
            let message =
                format!("the contract `{}` is gone, with its released {}", old.name, old.version_list());
            let finding = gone(rules::VERSION_REMOVED, old.place(0..0), message);
            findings.push(finding.breaking("every row of this type, which would be held"));
            continue;
        };
        let mut changes = settings(old, new);
        for version in
            old.versions.keys().filter(|it| !files.files.contains_key(&format!("{folder}/v{it}.avsc")))
        {
            let message = format!("the released v{version} of `{}` is gone", old.name);
            let finding = Finding::new(rules::VERSION_REMOVED, new.place(0..0), message, RESTORE);
            changes.push((Some(*version), finding.breaking(format!("rows and events of v{version}"))));
        }
        changes.extend(
            edited(old, new)
                .into_iter()
                .map(|it| (Some(it), edit(it, &old.versions[&it], &new.versions[&it]))),
        );
        findings.extend(after_waivers(changes, old, new));
    }
    findings
}

/// On something that is gone whole, and so has no `event.toml` in which to allow that.
pub fn gone(rule: &'static Rule, place: Place, message: String) -> Finding {
    Finding::new(rule, place, message, RESTORE)
        .advising(format!("to retire it, check this one change with --allow {}", rule.id))
}

fn after_waivers(changes: Vec<(Option<u32>, Finding)>, old: &Contract, new: &Contract) -> Vec<Finding> {
    let is_same = |a: &Allow, b: &Allow| (a.rule(), a.version, &a.reason) == (b.rule(), b.version, &b.reason);
    let is_fresh = |allow: &&Allow| {
        allow.rule().waiver == Waiver::Once && !old.manifest.allow.iter().any(|it| is_same(it, allow))
    };
    let fresh: Vec<_> = new.manifest.allow.iter().filter(is_fresh).collect();
    let covers = |allow: &Allow, (version, finding): &(Option<u32>, Finding)| {
        allow.rule() == finding.rule
            && allow.version.zip(*version).is_none_or(|(allowed, changed)| allowed == changed)
    };
    let is_idle = |allow: &&&Allow| {
        allow.version.is_none_or(|it| old.versions.contains_key(&it))
            && !changes.iter().any(|it| covers(allow, it))
    };
    let mut findings: Vec<_> = fresh.iter().filter(is_idle).map(|allow| new.unused(allow)).collect();
    let standing = changes.into_iter().filter(|change| !fresh.iter().any(|allow| covers(allow, change)));
    findings.extend(standing.map(|(version, finding)| finding.offering_waiver(version)));
    findings
}

fn settings(old: &Contract, new: &Contract) -> Vec<(Option<u32>, Finding)> {
    /// A setting's value, and where it is written or else where `topic` is.
    fn setting<T>(contract: &Contract, written: Option<&Spanned<T>>, value: String) -> (String, Place) {
        (value, contract.place(written.map_or(contract.manifest.topic.span(), Spanned::span)))
    }
    let read = |it: &Contract| {
        let manifest = &it.manifest;
        let key = match manifest.key() {
            None => "the table's".into(),
            Some(Mapping::Column(name)) => format!("the column `{name}`"),
            Some(Mapping::Payload(pointer)) => format!("the member `{pointer}`"),
            Some(Mapping::Value(constant)) => format!("the constant `{constant}`"),
        };
        [
            setting(it, Some(&manifest.topic), format!("`{}`", manifest.topic)),
            setting(it, manifest.key.as_ref(), key),
            setting(it, manifest.format.as_ref(), manifest.format().to_string()),
            setting(it, manifest.subject.as_ref(), format!("`{}`", manifest.subject())),
        ]
    };
    let about: [(&Rule, &str, &str); 4] = [
        (rules::TOPIC_CHANGED, "topic", "consumers of the old topic, which get no more of these events"),
        (rules::KEY_CHANGED, "key", "consumers that rely on order per key, as keys move to other partitions"),
        (rules::FORMAT_CHANGED, "format", "every consumer, as the bytes change"),
        (rules::SUBJECT_CHANGED, "subject", "consumers that find the schema by its subject"),
    ];
    let changed =
        about.into_iter().zip(read(old).into_iter().zip(read(new))).filter(|(_, (was, is))| was.0 != is.0);
    changed
        .map(|((rule, name, breaks), ((was, earlier), (is, place)))| {
            let message = format!("the {name} of `{}` changes from {was} to {is}", new.name);
            let finding =
                Finding::new(rule, place, message, format!("keep the {name}, or make a new event type"));
            (None, finding.breaking(breaks).after(earlier))
        })
        .collect()
}

/// Points at the first field that differs, as deep as the two still have the same record there.
fn edit(version: u32, old: &Schema, new: &Schema) -> Finding {
    let (mut place, mut earlier, mut path) = (new.head(), old.head(), Vec::new());
    let (mut records, mut seen) = (Some((old.root.id, new.root.id)), Vec::<Id>::new());
    while let Some((was, is)) = records.take().filter(|(_, is)| !seen.contains(is)) {
        seen.push(is);
        let (was, is) = (old.nodes[was].fields(), new.nodes[is].fields());
        let differs = |(a, b): (&Field, &Field)| old.field_form(a) != new.field_form(b);
        let index = was.iter().zip(is).position(differs).unwrap_or(was.len().min(is.len()));
        let (was, is) = (was.get(index), is.get(index));
        earlier = was.map_or(earlier, |field| old.place(field.at));
        place = is.map_or(place, |field| new.place(field.at));
        path.extend(is.or(was).map(|field| field.name.as_str()));
        if let Some((was, is)) = was.zip(is).filter(|(was, is)| was.name == is.name) {
            records = old.record_in(&was.of).zip(new.record_in(&is.of));
        }
    }
    let through = if place.source.path == new.head().source.path {
        String::new()
    } else {
        format!(" in {}", new.head().source.path)
    };
    let message = format!("the released v{version}{through} is edited in more than its docs");
    let fix = "run `outboxd schema bump` with the same --against, which makes the edit a new version";
    Finding::new(rules::VERSION_EDITED, place, message, fix)
        .on(path.join("."))
        .breaking(format!("everyone who has v{version} as it was released"))
        .after(earlier)
}
