//! Schemas outside any contract: a tree of `.avsc` files that are edited in place.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use super::released;
use crate::contract::{
    compare::{self, Level, Side},
    encode::ambiguous_unions,
    finding::Finding,
    parallel, rules,
    schema::{Document, Library, Schema},
    source::Source,
    tree,
};

const BASE: &str = "the base";
const NEW: &str = "the new schema";

#[derive(Default)]
pub struct Loose {
    /// By path.
    pub schemas: BTreeMap<String, Schema>,
    /// By path, each file that could not be read as a schema, and why.
    pub broken: BTreeMap<String, (Arc<Source>, Finding)>,
    pub findings: Vec<Finding>,
}

impl Loose {
    /// Each file may use the types of any other. With `only`, the others serve for nothing else.
    pub fn read(files: &BTreeMap<String, Arc<Source>>, only: Option<&str>, level: Level) -> Self {
        let files: Vec<_> =
            files.iter().filter(|(path, _)| path.ends_with(".avsc") || only == Some(path)).collect();
        let documents = parallel::map(&files, |&(path, source)| (path, source, Document::read(source)));
        let library = Library::new(documents.iter().filter_map(|(.., document)| document.as_ref().ok()));
        let chosen: Vec<_> =
            documents.iter().filter(|(path, ..)| only.is_none_or(|only| only == *path)).collect();
        let read = parallel::map(&chosen, |(.., document)| match document {
            Ok(document) => {
                let mut findings = Vec::new();
                let schema = Schema::parse(document, &library, &mut findings);
                findings.extend(schema.iter().flat_map(ambiguous_unions));
                (schema, findings)
            }
            Err(finding) => (None, vec![(**finding).clone()]),
        });
        let mut loose = Self::default();
        for (&(path, source, _), (schema, findings)) in chosen.into_iter().zip(read) {
            if let Some(schema) = schema {
                loose.schemas.insert(path.clone(), schema);
            } else if let Some(cause) = findings.iter().find(|finding| finding.is_fatal()) {
                loose.broken.insert(path.clone(), (source.clone(), cause.clone()));
            }
            loose.findings.extend(findings);
        }
        loose.findings.extend(loose.series(level));
        loose
    }

    /// Why files that were changed cannot be compared. That the base has the same fault makes no change safe.
    pub fn uncompared(&self, base: &Self) -> Vec<Finding> {
        let is_as_it_was = |path, source: &Source| {
            base.broken.get(path).is_some_and(|(old, _)| old.text.lines().eq(source.text.lines()))
        };
        (self.broken.iter())
            .filter(|(path, (source, _))| !is_as_it_was(*path, source))
            .map(|(_, (source, cause))| {
                cause.clone().advising(format!("until then, the change to {} cannot be checked", source.path))
            })
            .collect()
    }

    /// Files called v1.avsc, v2.avsc and so on in one folder are versions of one schema.
    fn series(&self, level: Level) -> Vec<Finding> {
        let mut folders: BTreeMap<&str, BTreeMap<u32, Side>> = BTreeMap::new();
        for (path, schema) in &self.schemas {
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
        let all = self.schemas.values().chain(elsewhere);
        let mut kept: HashSet<&str> =
            all.flat_map(|schema| schema.own_names().map(|(name, _)| name)).collect();
        let (definitions, mut pairs) = (Definitions::of(base), Vec::new());
        for (path, schema) in &self.schemas {
            let tops = schema.tops();
            for &top in &tops {
                let name = schema.nodes[top].name.as_deref();
                let mut names =
                    name.into_iter().flat_map(|name| [&name.full].into_iter().chain(&name.aliases));
                let in_place = || {
                    let old = base.schemas.get(path)?;
                    let ([was], [_]) = (&old.tops()[..], &tops[..]) else { return None };
                    (!kept.contains(old.nodes[*was].full_name())).then_some(Side {
                        schema: old,
                        top: *was,
                        label: BASE,
                    })
                };
                let old = names.find_map(|name| definitions.nearest(name, path)).or_else(in_place);
                pairs.extend(old.map(|old| (old, Side { schema, top, label: NEW })));
            }
        }
        kept.extend(pairs.iter().map(|(old, _)| old.schema.nodes[old.top].full_name()));
        let mut findings =
            parallel::map(&pairs, |&(old, new)| compare::with_history(&[old], new, level, |_, _| true))
                .concat();
        let uncompared = self.uncompared(base);
        // A file that cannot be read may well hold what seems to be gone.
        for old in base.schemas.values().filter(|_| uncompared.is_empty()) {
            let names = old.tops().into_iter().filter_map(|top| old.nodes[top].name.as_deref());
            findings.extend(names.filter(|name| !kept.contains(&*name.full)).map(|name| {
                released::gone(rules::SCHEMA_REMOVED, old.place(name.at), format!("`{}` is gone", name.full))
                    .breaking("whoever builds from this schema")
            }));
        }
        findings.extend(uncompared);
        findings
    }
}

/// Where a base defines each name, in the order of the paths.
struct Definitions<'a>(HashMap<&'a str, Vec<(&'a str, Side<'a>)>>);

impl<'a> Definitions<'a> {
    fn of(base: &'a Loose) -> Self {
        let mut by_name: HashMap<_, Vec<_>> = HashMap::new();
        for (path, schema) in &base.schemas {
            for (name, top) in schema.own_names() {
                by_name.entry(name).or_default().push((&**path, Side { schema, top, label: BASE }));
            }
        }
        Self(by_name)
    }

    /// The one in the same file, else in the closest folder. A new version has its series to be compared with.
    fn nearest(&self, name: &str, path: &str) -> Option<Side<'a>> {
        let all = self.0.get(name)?;
        let start = all.partition_point(|(at, _)| *at < path);
        let rank =
            |(at, old): &&(&str, Side)| (tree::nearness(at, path), old.schema.tops().contains(&old.top));
        let in_another = || all.iter().filter(|_| version_of(path).is_none()).max_by_key(rank);
        all.get(start).filter(|(at, _)| *at == path).or_else(in_another).map(|&(_, old)| old)
    }
}

/// Two schemas that the user has paired, whatever they are called.
pub fn pair(old: &Schema, new: &Schema, level: Level) -> Vec<Finding> {
    compare::with_history(&[Side::new(old, BASE)], Side::new(new, NEW), level, |_, _| true)
}

fn version_of(path: &str) -> Option<u32> {
    tree::versioned(tree::split(path).1).filter(|(_, rest)| *rest == "avsc").map(|(version, _)| version)
}
