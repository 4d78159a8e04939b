//! `schema bump`: edits made to released versions become new versions.
//!
//! No edit is lost: everything is worked out before a file is touched, and a copy is written before its original
//! is restored.

use std::{
    fmt, fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde::Serialize;

use super::{
    catalog::{Catalog, Contract, Manifest},
    check::{released, scope::Scope},
    compare::Level,
    json::quoted,
    schema::{Form, Schema},
    source::Source,
    tree::{self, MANIFEST, TYPES, Tree},
};
use crate::{
    config::Mapping,
    error::{Error, Result},
};

#[derive(Default, Serialize)]
pub struct Bumped {
    changes: Vec<Change>,
}

#[derive(Serialize)]
struct Change {
    action: Action,
    file: PathBuf,
    #[serde(skip)]
    text: String,
}

/// In the order in which they are carried out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum Action {
    Created,
    Updated,
    Restored,
    Removed,
}

/// A contract with the tree and the folder that it is in.
#[derive(Clone, Copy)]
struct Located<'a> {
    contract: &'a Contract,
    tree: &'a Tree,
    folder: &'a str,
}

pub fn bump(path: &Path, against: &str) -> Result<Bumped> {
    let scope = Scope::of(path)?;
    let (files, then) = scope.read_with(against)?;
    let now = Catalog::read(&files, Some(Level::NONE), None);
    if now.entries.is_empty() {
        let fix = "name a folder of contracts; a schema with no event.toml has no versions to bump";
        return Err(Error::usage(format!("there is no contract in {}", path.display()), fix));
    }
    let of_lost_contracts =
        now.entries.values().filter(|entry| entry.contract.is_none()).flat_map(|entry| &entry.findings);
    if let Some(finding) = now.findings().filter(|it| it.is_fatal()).chain(of_lost_contracts).next() {
        return Err(finding.to_error());
    }
    let (base, mut bumped) =
        (Catalog::read(&then, Some(Level::NONE), Some((&files, &now))), Bumped::default());
    for ((was_at, old), new) in released::pairs(&now, &base) {
        let Some((folder, new)) = new else { continue };
        let old = Located { contract: old, tree: &then, folder: was_at };
        bumped.plan(old, Located { contract: new, tree: &files, folder }, &scope.root.join(folder))?;
    }
    if let Some(taken) = bumped.changes.iter().find(|it| it.action == Action::Created && it.file.exists()) {
        let message = format!("the next version needs the name {}, which is taken", taken.file.display());
        return Err(Error::usage(message, "move that file out of the way; nothing was changed"));
    }
    bumped.changes.sort_by_key(|change| change.action);
    bumped.changes.iter().try_for_each(Change::carry_out)?;
    Ok(bumped)
}

impl<'a> Located<'a> {
    /// The version's schema and examples, by what follows `vN.` in their names.
    fn files_of(self, version: u32) -> impl Iterator<Item = (&'a str, &'a Arc<Source>)> {
        self.tree.under(self.folder).filter_map(move |(name, source)| {
            tree::versioned(name)
                .filter(|it| it.0 == version && !name.contains('/'))
                .map(|(_, rest)| (rest, source))
        })
    }

    fn file(self, version: u32, wanted: &str) -> Option<&'a Arc<Source>> {
        self.files_of(version).find(|(rest, _)| *rest == wanted).map(|(_, source)| source)
    }
}

impl Bumped {
    fn plan(&mut self, old: Located, new: Located, folder: &Path) -> Result<()> {
        let (edited, newest) =
            (released::edited(old.contract, new.contract), new.contract.versions.keys().max().copied());
        let types =
            old.tree.under(&tree::join(tree::split(old.folder).0, TYPES)).map(|(_, source)| source.clone());
        let types: Vec<_> = types.filter(|source| source.path.ends_with(".avsc")).collect();
        // A released number is never given out again, even if its file is gone.
        let mut next = newest.max(old.contract.versions.keys().max().copied()).unwrap_or_default();
        let mut moves = Vec::new();
        let mut change = |action, name: String, text: &str| {
            self.changes.push(Change { action, file: folder.join(name), text: text.into() })
        };
        for version in edited {
            let released = &*old.contract.versions[&version];
            // If today's file with the released `_types` is the released schema, only a shared type changed.
            let unedited = new.file(version, "avsc").and_then(|file| Schema::from_sources(file, &types).ok());
            let unedited = unedited.filter(|schema| schema.is_equal(released, Form::Exact));
            if unedited.is_none() || Some(version) == newest {
                next = next.saturating_add(1);
                for (rest, source) in new.files_of(version) {
                    change(Action::Created, format!("v{next}.{rest}"), source.as_saved());
                    match old.file(version, rest) {
                        Some(was) if rest == "avsc" || was.text == source.text => {}
                        Some(was) => change(Action::Restored, format!("v{version}.{rest}"), was.as_saved()),
                        None => change(Action::Removed, format!("v{version}.{rest}"), ""),
                    }
                }
                moves.push((version, next));
            }
            let text = match unedited.as_ref().unwrap_or(released) {
                schema if schema.is_self_contained() => schema.head().source.as_saved().into(),
                schema => schema.self_contained() + "\n",
            };
            change(Action::Restored, format!("v{version}.avsc"), &text);
        }
        if let Some(text) = manifest_after(&moves, old.contract, new.contract)? {
            change(Action::Updated, MANIFEST.into(), &text);
        }
        Ok(())
    }
}

/// The `event.toml`, if it must change: each new version gets today's mappings of the one that it came from, which
/// gets its released ones back, and rows that name no version keep the one they had. Comments and layout stay.
fn manifest_after(moves: &[(u32, u32)], old: &Contract, new: &Contract) -> Result<Option<String>> {
    let Source { path, text: written, .. } = &*new.source;
    let (mut edits, mut appended, mut expected) = (Vec::new(), String::new(), Vec::new());
    for &(from, to) in moves {
        let (today, released) = (mappings(&new.manifest, from), mappings(&old.manifest, from));
        if today != released {
            edits.extend(new.manifest.sections.get(&from).map(|section| (section.span(), format!("v{to}"))));
        }
        if !released.is_empty() {
            appended += &format!("\n[v{}.fields]\n{released}", if today == released { to } else { from });
        }
        expected.extend([(from, released), (to, today)]);
    }
    if let Some(version) =
        old.default_version().filter(|_| !moves.is_empty() && new.manifest.default_version.is_none())
    {
        let line = written[..new.manifest.topic.span().start].rfind('\n').map_or(0, |end| end + 1);
        edits.push((line..line, format!("default_version = {version}\n")));
    }
    if edits.is_empty() && appended.is_empty() {
        return Ok(None);
    }
    let (mut text, line_end) = (written.clone(), if written.contains("\r\n") { "\r\n" } else { "\n" });
    edits.push((text.trim_end().len()..text.len(), format!("\n{appended}")));
    edits.sort_by_key(|(span, _)| span.start);
    edits.into_iter().rev().for_each(|(span, new)| text.replace_range(span, &new.replace('\n', line_end)));
    match Manifest::read(&Source::new(path, text.as_str().into())) {
        Ok(after) if expected.iter().all(|(version, lines)| mappings(&after, *version) == *lines) => {
            Ok(Some(text))
        }
        _ => Err(Error::usage(
            format!("cannot move the mappings in {path}"),
            "write each version's under one [vN.fields]",
        )),
    }
}

/// The lines of a version's `[vN.fields]`.
fn mappings(manifest: &Manifest, version: u32) -> String {
    let fields = manifest.sections.get(&version).into_iter().flat_map(|section| &section.get_ref().fields);
    fields
        .map(|(field, mapping)| match mapping.get_ref() {
            Mapping::Column(name) => format!("{field} = {}\n", quoted(name)),
            Mapping::Payload(pointer) => format!("{field} = {{ payload = {} }}\n", quoted(pointer)),
            Mapping::Value(constant) => format!("{field} = {{ value = {} }}\n", quoted(constant)),
        })
        .collect()
}

impl Change {
    fn carry_out(&self) -> Result<()> {
        match self.action {
            Action::Removed => fs::remove_file(&self.file),
            _ => fs::write(&self.file, &self.text),
        }
        .map_err(|cause| {
            Error::usage(format!("cannot write {}: {cause}", self.file.display()), "make the folder writable")
        })
    }
}

impl fmt::Display for Bumped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Change { action, file, .. } in &self.changes {
            writeln!(f, "{} {}", format!("{action:?}").to_lowercase(), file.display())?;
        }
        f.write_str(match self.changes[..] {
            [] => "no released version is edited, so there is nothing to bump",
            _ => "next: run `outboxd schema check`; rows get a new version once they name it or `default_version` does",
        })
    }
}
