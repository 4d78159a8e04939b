//! Schemas outside any contract: a tree of `.avsc` files that are edited in place.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use crate::contract::{
    compare::{self, Level, Side},
    encode::ambiguous_unions,
    finding::Finding,
    parallel, rules,
    schema::{Document, Id, Library, Schema},
    source::Source,
    tree,
};

const BASE: &str = "the base";

pub struct Loose {
    /// By path; `None` for a file that could not be read as a schema.
    pub schemas: BTreeMap<String, Option<Schema>>,
    pub findings: Vec<Finding>,
}

impl Loose {
    /// Each file may use the types of any other. With `only`, the others serve for nothing else.
    pub fn read(files: &BTreeMap<String, Arc<Source>>, only: Option<&str>, level: Level) -> Self {
        let files: Vec<_> =
            files.iter().filter(|(path, _)| path.ends_with(".avsc") || only == Some(path)).collect();
        let documents = parallel::map(&files, |(path, source)| (*path, Document::read(source)));
        let library = Library::new(documents.iter().filter_map(|(_, document)| document.as_ref().ok()));
        let chosen: Vec<_> =
            documents.iter().filter(|(path, _)| only.is_none_or(|only| only == *path)).collect();
        let read = parallel::map(&chosen, |(path, document)| {
            let mut findings = Vec::from_iter(document.as_ref().err().map(|finding| (**finding).clone()));
            let schema =
                document.as_ref().ok().and_then(|document| Schema::parse(document, &library, &mut findings));
            findings.extend(schema.iter().flat_map(ambiguous_unions));
            (((*path).clone(), schema), findings)
        });
        let (schemas, findings): (_, Vec<_>) = read.into_iter().unzip();
        let mut loose = Self { schemas, findings: findings.concat() };
        loose.findings.extend(loose.series(level));
        loose
    }

    fn readable(&self) -> impl Iterator<Item = (&str, &Schema)> {
        self.schemas.iter().filter_map(|(path, schema)| Some((path.as_str(), schema.as_ref()?)))
    }

    /// Files called v1.avsc, v2.avsc and so on in one folder are versions of one schema.
    fn series(&self, level: Level) -> Vec<Finding> {
        let mut folders: BTreeMap<&str, BTreeMap<u32, Side>> = BTreeMap::new();
        for (path, schema) in self.readable() {
            if let Some(version) = version_of(path) {
                let (folder, name) = tree::split(path);
                folders
                    .entry(folder)
                    .or_default()
                    .insert(version, Side::new(schema, name.trim_end_matches(".avsc")));
            }
        }
        let series: Vec<Vec<Side>> =
            folders.into_values().map(|versions| versions.into_values().collect()).collect();
        let check = |sides: &Vec<Side>| -> Vec<_> {
            (1..sides.len())
                .flat_map(|index| compare::with_history(&sides[..index], sides[index], level, |_, _| true))
                .collect()
        };
        parallel::map(&series, check).concat()
    }

    /// Pairs each file's types with the base's by full name, wherever the base defines them. A type whose name is
    /// gone is paired by alias, or with what its file held. The names in `elsewhere` are not gone.
    pub fn against<'a>(
        &'a self,
        base: &'a Self,
        elsewhere: impl Iterator<Item = &'a Schema>,
        level: Level,
    ) -> Vec<Finding> {
        let mut by_name: HashMap<&str, Vec<(&str, &Schema, Id)>> = HashMap::new();
        for (path, schema) in base.readable() {
            schema
                .own_names()
                .for_each(|(name, id)| by_name.entry(name).or_default().push((path, schema, id)));
        }
        let all = self.readable().map(|(_, schema)| schema).chain(elsewhere);
        let mut kept: HashSet<&str> =
            all.flat_map(|schema| schema.own_names().map(|(name, _)| name)).collect();
        let mut pairs = Vec::new();
        for (path, schema) in self.readable() {
            for top in schema.tops() {
                let name = schema.nodes[top].name.as_deref();
                let nearest = |name: &String| {
                    let candidates = by_name
                        .get(name.as_str())?
                        .iter()
                        .filter(|it| it.0 == path || version_of(path).is_none());
                    let best = candidates
                        .max_by_key(|(at, old, id)| (tree::nearness(at, path), old.tops().contains(id)));
                    best.map(|&(_, old, id)| (old, id))
                };
                let in_place = || {
                    let old = base
                        .schemas
                        .get(path)?
                        .as_ref()
                        .filter(|it| it.tops().len() == 1 && schema.tops().len() == 1)?;
                    Some((old, old.tops()[0])).filter(|(old, id)| !kept.contains(old.nodes[*id].full_name()))
                };
                let aliased = || name?.aliases.iter().find_map(nearest);
                if let Some((old, id)) =
                    name.and_then(|name| nearest(&name.full)).or_else(aliased).or_else(in_place)
                {
                    pairs.push((
                        Side { schema: old, top: id, label: BASE },
                        Side { schema, top, label: "the new schema" },
                    ));
                }
            }
        }
        kept.extend(pairs.iter().map(|(old, _)| old.schema.nodes[old.top].full_name()));
        let mut findings =
            parallel::map(&pairs, |&(old, new)| compare::with_history(&[old], new, level, |_, _| true))
                .concat();
        // A file that cannot be read may well hold what seems to be gone.
        for (_, old) in base.readable().filter(|_| self.schemas.values().all(Option::is_some)) {
            let gone = old
                .tops()
                .into_iter()
                .filter_map(|top| old.nodes[top].name.as_deref())
                .filter(|it| !kept.contains(&*it.full));
            findings.extend(gone.map(|name| {
                let fix = "restore it, or merge the base if it is new there\nto retire it, check this one change with --allow SCHEMA_REMOVED";
                let finding = Finding::new(rules::SCHEMA_REMOVED, old.place(name.at), format!("`{}` is gone", name.full), fix);
                Finding { breaks: "whoever builds from this schema".into(), ..finding }
            }));
        }
        findings
    }
}

/// Two schemas that the user has paired, whatever they are called.
pub fn pair(old: &Schema, new: &Schema, level: Level) -> Vec<Finding> {
    compare::with_history(&[Side::new(old, BASE)], Side::new(new, "the new schema"), level, |_, _| true)
}

fn version_of(path: &str) -> Option<u32> {
    tree::versioned(tree::split(path).1).filter(|(_, rest)| *rest == "avsc").map(|(version, _)| version)
}
