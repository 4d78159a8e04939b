//! Every contract of a tree, with all that can be found wrong without a base.

mod contract;
mod entry;
mod manifest;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

pub use contract::Contract;
use entry::Entry;
pub use manifest::{Allow, Format, Manifest, RuleId};

use super::{
    compare::Level,
    finding::Finding,
    parallel,
    rules::{self, Waiver},
    schema::{Document, Library, Schema},
    source::{Place, Source},
    tree::{self, MANIFEST, TYPES, Tree},
};

#[derive(Debug, Default)]
pub struct Catalog {
    /// By folder.
    pub entries: BTreeMap<String, Arc<Entry>>,
    /// Findings on `_types`, and on contracts that clash.
    shared: Vec<Finding>,
    /// The schemas that belong to no contract, by path.
    pub loose: BTreeMap<String, Arc<Source>>,
}

impl Catalog {
    /// A contract that is the same in the `known` tree is taken from there.
    pub fn read(tree: &Tree, level: Option<Level>, known: Option<(&Tree, &Self)>) -> Self {
        Self::read_keeping(tree, level, known, |entry| entry)
    }

    /// For a caller that wants only the findings. Of a contract's versions it keeps one for each record name,
    /// which is all that clashes depend on, so the others' memory is used again at once.
    pub fn read_for_findings(tree: &Tree, level: Option<Level>) -> Self {
        Self::read_keeping(tree, level, None, |mut entry| {
            if let Some(contract) = &mut entry.contract {
                let mut names = BTreeSet::new();
                contract.versions.retain(|_, schema| names.insert(schema.root().full_name().to_owned()));
            }
            entry
        })
    }

    fn read_keeping(
        tree: &Tree,
        level: Option<Level>,
        known: Option<(&Tree, &Self)>,
        keep: fn(Entry) -> Entry,
    ) -> Self {
        let folders: BTreeSet<&str> = tree
            .files
            .keys()
            .map(|path| tree::split(path))
            .filter(|it| it.1 == MANIFEST)
            .map(|it| it.0)
            .collect();
        let mut by_parent: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        folders.iter().for_each(|folder| by_parent.entry(tree::split(folder).0).or_default().push(folder));
        let (mut catalog, mut type_folders) = (Self::default(), Vec::new());
        for (parent, siblings) in by_parent {
            let types = tree::join(parent, TYPES);
            let known = known.filter(|(other, _)| other.is_same_under(tree, &types));
            let documents = catalog.documents(tree, &types);
            let library = Library::new(&documents);
            for document in &documents {
                let mut findings = Vec::new();
                Schema::parse(document, &library, &mut findings);
                // The others are reported, or allowed, where a version uses the type.
                catalog
                    .shared
                    .extend(findings.into_iter().filter(|finding| finding.rule.waiver == Waiver::Never));
            }
            let entries = parallel::map(&siblings, |&folder| {
                let same = known.filter(|(other, _)| other.is_same_under(tree, folder));
                let entry = same.and_then(|(_, catalog)| catalog.entries.get(folder).cloned());
                entry.unwrap_or_else(|| Arc::new(keep(Entry::read(tree, folder, &library, level))))
            });
            catalog.shared.extend(clashes(entries.iter().filter_map(|entry| entry.contract.as_ref())));
            catalog.entries.extend(siblings.iter().map(|&folder| folder.into()).zip(entries));
            type_folders.push(types + "/");
        }
        for (path, source) in tree.files.iter().filter(|(path, _)| path.ends_with(".avsc")) {
            let (folder, name) = tree::split(path);
            if folders.contains(folder) || type_folders.iter().any(|types| path.starts_with(types)) {
                continue;
            }
            if tree::versioned(name).is_some()
                && type_folders.contains(&tree::join(tree::split(folder).0, "_types/"))
            {
                catalog.shared.push(outside_contract(source));
            } else {
                catalog.loose.insert(path.clone(), source.clone());
            }
        }
        catalog
    }

    fn documents<'a>(&mut self, tree: &'a Tree, folder: &str) -> Vec<Document<'a>> {
        let files = tree.under(folder).filter(|(name, _)| name.ends_with(".avsc"));
        files
            .filter_map(|(_, file)| Document::read(file).map_err(|finding| self.shared.push(*finding)).ok())
            .collect()
    }

    pub fn contracts(&self) -> impl Iterator<Item = &Contract> {
        self.entries.values().filter_map(|entry| entry.contract.as_ref())
    }

    /// What is fine in a repository, where each folder of contracts may be another relay's, but not for one relay.
    pub fn findings_as_one(&self) -> Vec<Finding> {
        self.loose.values().map(outside_contract).chain(clashes(self.contracts())).collect()
    }

    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.shared.iter().chain(self.entries.values().flat_map(|entry| &entry.findings))
    }
}

fn outside_contract(source: &Arc<Source>) -> Finding {
    let fix = "add an event.toml with `topic = \"...\"` beside it, or move a shared type to `_types`";
    Finding::new(
        rules::CONTRACT_INVALID,
        Place::start_of(source),
        "the schema's folder has no event.toml",
        fix,
    )
}

/// Contracts that share a subject or a spelling of their type.
fn clashes<'a>(contracts: impl Iterator<Item = &'a Contract>) -> Vec<Finding> {
    let (mut spellings, mut subjects, mut findings) = (HashMap::new(), HashMap::new(), Vec::new());
    for contract in contracts {
        let Contract { name, manifest, source, .. } = contract;
        let listed = manifest.spellings.iter().map(|spelling| (spelling.get_ref(), spelling.span()));
        for (spelling, span) in listed.chain([(name, 0..0)]) {
            let owner = *spellings.entry(spelling).or_insert(&source.path);
            if *owner != source.path {
                findings.push(Finding::new(
                    rules::CONTRACT_INVALID,
                    contract.place(span),
                    format!("rows of type `{spelling}` would match both this contract and {owner}"),
                    "leave the type to one of them, by its folder's name or under `match`",
                ));
            }
        }
        if manifest.format() != Format::Avro {
            continue;
        }
        for subject in contract.versions.values().map(|it| contract.subject(it)).collect::<BTreeSet<_>>() {
            let Some(other) = subjects.insert(subject.clone(), name) else { continue };
            findings.push(Finding::new(
                rules::SUBJECT_SHARED,
                contract.place(manifest.subject.as_ref().map_or(manifest.topic.span(), |it| it.span())),
                format!("`{other}` and `{name}` share the subject `{subject}`, so a registry takes one for a version of the other"),
                "set `subject = \"topic-record\"` in both, and give their records different names",
            ));
        }
    }
    findings
}
