//! Reads one contract's folder, and finds what is wrong with it by itself.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use super::{Contract, Manifest};
use crate::contract::{
    compare::{self, Level, Side},
    encode::ambiguous_unions,
    finding::{Finding, closest, text_of},
    rules::{self, Waiver},
    schema::{Document, Library, Schema, Type},
    source::{Place, Source},
    tree::{self, MANIFEST, Tree},
};

/// A folder's contract, if its `event.toml` could be read, and what is wrong with it.
#[derive(Debug, Default)]
pub struct Entry {
    pub contract: Option<Contract>,
    pub findings: Vec<Finding>,
}

impl Entry {
    /// `level` stands in for the contract's own.
    pub fn read(tree: &Tree, folder: &str, library: &Library, level: Option<Level>) -> Self {
        let source = &tree.files[&tree::join(folder, MANIFEST)];
        let (mut findings, mut lints) = (Vec::new(), Vec::new());
        let (mut versions, mut examples, mut numbers) = (BTreeMap::new(), Vec::new(), Vec::new());
        for (name, file) in tree.under(folder).filter(|(name, _)| *name != MANIFEST && !name.contains('/')) {
            match tree::versioned(name) {
                Some((version, "avsc")) => {
                    let mut found = Vec::new();
                    if let Some(schema) = read_version(file, library, &mut found) {
                        versions.insert(version, Arc::new(schema));
                    }
                    lints.extend(found.into_iter().map(|finding| (version, finding)));
                    numbers.push(version);
                }
                Some((version, rest)) if rest.ends_with("json") => examples.push((version, file)),
                _ => findings.push(Finding::new(
                    rules::CONTRACT_INVALID,
                    Place::start_of(file),
                    format!("`{name}` is not the name of a version"),
                    "call it v1.avsc, v2.avsc and so on, or move a shared type to `_types`",
                )),
            }
        }
        let manifest = match Manifest::read(source) {
            Ok(manifest) => manifest,
            Err(finding) => {
                findings.extend(lints.into_iter().map(|(_, finding)| finding).chain([*finding]));
                return Self { contract: None, findings };
            }
        };
        let contract =
            Contract { name: tree::split(folder).1.into(), manifest, source: source.clone(), versions };
        for (span, message, fix) in flaws(&contract, &numbers) {
            findings.push(Finding::new(rules::CONTRACT_INVALID, contract.place(span), message, fix));
        }
        findings.extend(
            examples.into_iter().filter_map(|(version, file)| example(&contract, &numbers, version, file)),
        );
        lints.extend(
            contract
                .twins()
                .into_iter()
                .map(|(version, twin)| (version, contract.shared_fingerprint(version, twin))),
        );
        // With a version unread or another level, an [[allow]] may well match nothing.
        let judges_waivers = level.is_none() && numbers.len() == contract.versions.len();
        findings.extend(after_waivers(&contract, lints, level, judges_waivers));
        Self { contract: Some(contract), findings }
    }
}

fn read_version(file: &Arc<Source>, library: &Library, findings: &mut Vec<Finding>) -> Option<Schema> {
    let document = Document::read(file).map_err(|finding| findings.push(*finding)).ok()?;
    let schema = Schema::parse(&document, library, findings)?;
    if !matches!(schema.root().kind, Type::Record(_)) {
        let (message, fix) = (
            "a version must be one record",
            "write {\"type\": \"record\", \"name\": ..., \"fields\": [...]}",
        );
        findings.push(Finding::new(rules::CONTRACT_INVALID, Place::start_of(file), message, fix));
        return None;
    }
    findings.extend(ambiguous_unions(&schema));
    Some(schema)
}

/// `numbers` are the versions that have a file, readable or not.
fn flaws(contract: &Contract, numbers: &[u32]) -> Vec<(Range<usize>, String, String)> {
    let (Contract { manifest, name, .. }, mut flaws) = (contract, contract.manifest.flaws());
    let mut flaw = |span, message: &str, fix: &str| flaws.push((span, message.into(), fix.into()));
    if name.is_empty() || !name.chars().all(|char| char.is_ascii_alphanumeric() || "._-".contains(char)) {
        let fix = "name the folder with ASCII letters, digits, `.`, `_` and `-`, and list the table's spelling under `match`";
        flaw(0..0, &format!("`{name}` cannot be an event type's name"), fix);
    }
    match (&manifest.default_version, numbers.iter().min()) {
        (_, None) => flaw(0..0, &format!("`{name}` has no version"), "add v1.avsc beside this file"),
        (Some(version), _) if !numbers.contains(version.get_ref()) => {
            flaw(version.span(), &format!("there is no v{version}.avsc"), "name a version that exists")
        }
        (None, Some(first)) if numbers.len() > 1 => flaw(
            manifest.topic.span(),
            &format!("`{name}` has several versions and no `default_version`"),
            &format!("add `default_version = {first}` at the top: the version of rows that name none"),
        ),
        _ => {}
    }
    for (version, section) in &manifest.sections {
        if !numbers.contains(version) {
            flaw(
                section.span(),
                &format!("there is no v{version}.avsc"),
                "add the version, or remove this table",
            );
        }
        let Some(schema) = contract.versions.get(version) else { continue };
        let names = || schema.root().fields().iter().map(|field| field.name.as_str());
        for (field, mapping) in
            section.get_ref().fields.iter().filter(|(field, _)| !names().any(|name| name == *field))
        {
            let fix = closest(field, names())
                .map_or("name a field of the top record".into(), |it| format!("write `{it}`"));
            flaw(mapping.span(), &format!("v{version} has no field `{field}`"), &fix);
        }
    }
    flaws
}

fn example(contract: &Contract, numbers: &[u32], version: u32, file: &Arc<Source>) -> Option<Finding> {
    if !numbers.contains(&version) {
        let message = format!("there is no v{version}.avsc for this example");
        return Some(Finding::new(
            rules::EXAMPLE_INVALID,
            Place::start_of(file),
            message,
            "rename or remove the example",
        ));
    }
    let misfit = match text_of(file) {
        Ok(text) => contract.plan(version)?.encode_example(text, &mut Vec::new()).err()?,
        Err(finding) => return Some(*finding),
    };
    let at = if misfit.path.is_empty() { String::new() } else { format!(" at `{}`", misfit.path) };
    let message = format!("the example does not fit v{version}{at}: {}", misfit.message);
    let place = Place::new(file, misfit.offset..misfit.offset + 1);
    let fix = "correct the example or the contract; a top-level \"$row\" object gives the values of columns";
    Some(Finding::new(rules::EXAMPLE_INVALID, place, message, fix).on(misfit.path))
}

/// Compares the versions, and leaves out what an `[[allow]]` covers.
fn after_waivers(
    contract: &Contract,
    lints: Vec<(u32, Finding)>,
    level: Option<Level>,
    judges_waivers: bool,
) -> Vec<Finding> {
    let allows = &contract.manifest.allow;
    let mut is_used = vec![false; allows.len()];
    let mut stands = |finding: &Finding, older, newer| {
        let mut is_covered = false;
        for (allow, is_used) in allows.iter().zip(&mut is_used) {
            if allow.covers(finding, older, newer) {
                (is_covered, *is_used) = (true, true);
            }
        }
        !is_covered || finding.rule.waiver == Waiver::Never
    };
    let mut findings: Vec<_> =
        lints.into_iter().filter(|(version, it)| stands(it, 0, *version)).map(|it| it.1).collect();
    let (numbers, labels): (Vec<u32>, Vec<String>) =
        contract.versions.keys().map(|it| (it, format!("v{it}"))).unzip();
    let sides: Vec<_> =
        contract.versions.values().zip(&labels).map(|(schema, label)| Side::new(schema, label)).collect();
    let level = level.unwrap_or(contract.manifest.compatibility);
    for (index, &version) in numbers.iter().enumerate() {
        let found = compare::with_history(&sides[..index], sides[index], level, |it, older| {
            stands(it, numbers[older], version)
        });
        findings.extend(found.into_iter().map(|finding| finding.offering_waiver(Some(version))));
    }
    for (allow, is_used) in allows.iter().zip(is_used) {
        if judges_waivers && !is_used && allow.rule().waiver == Waiver::Standing {
            findings.push(contract.unused(allow));
        }
    }
    findings
}
