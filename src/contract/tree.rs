//! The schemas, manifests and examples under one folder, whether on disk or in git.

use std::{
    collections::BTreeMap,
    fs,
    hash::{DefaultHasher, Hash, Hasher},
    io::{self, Read},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{
    parallel,
    source::{MAX_FILE_BYTES, Source},
};
use crate::error::{Error, Result};

pub const MANIFEST: &str = "event.toml";
pub const TYPES: &str = "_types";

#[derive(Debug, Default)]
pub struct Tree {
    /// By path from the root, with `/` between folders.
    pub files: BTreeMap<String, Arc<Source>>,
}

impl Tree {
    /// Messages call the root `shown`.
    pub fn read(root: &Path, shown: &Path) -> Result<Self> {
        let paths = list(root).map_err(|(folder, cause)| {
            Error::usage(
                format!("cannot read {}: {cause}", folder.display()),
                "name a folder of schemas that you may read",
            )
        })?;
        let sources = parallel::map(&paths, |path| read_file(&root.join(path), &shown.join(path)));
        Ok(Self { files: paths.into_iter().zip(sources).collect() })
    }

    /// The files at any depth of `folder`, by their path from it.
    pub fn under<'a>(&'a self, folder: &str) -> impl Iterator<Item = (&'a str, &'a Arc<Source>)> + use<'a> {
        let prefix = join(folder, "");
        let from = self.files.range(prefix.clone()..);
        from.map_while(move |(path, source)| Some((path.strip_prefix(&prefix)?, source)))
    }

    pub fn is_same_under(&self, other: &Self, folder: &str) -> bool {
        self.under(folder)
            .map(|(path, it)| (path, &it.text))
            .eq(other.under(folder).map(|(path, it)| (path, &it.text)))
    }
}

pub fn read_file(path: &Path, shown: &Path) -> Arc<Source> {
    let read = || -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(8 << 10);
        fs::File::open(path)?.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        Ok(bytes.as_slice().into())
    };
    let shown = shown.to_string_lossy().into_owned();
    match read() {
        Ok(bytes) => Source::new(shown, bytes),
        Err(cause) => Source::unreadable(shown, cause.to_string()),
    }
}

pub fn join(folder: &str, name: &str) -> String {
    if folder.is_empty() { name.into() } else { format!("{folder}/{name}") }
}

/// A path's folder and its last part.
pub fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

/// How many parts two paths start with in common.
pub fn nearness(a: &str, b: &str) -> usize {
    a.split('/').zip(b.split('/')).take_while(|(a, b)| a == b).count()
}

/// The N of `vN`.
pub fn version(name: &str) -> Option<u32> {
    name.strip_prefix('v').filter(|digits| !digits.starts_with(['0', '+']))?.parse().ok()
}

/// The N of `vN.something`, and the something.
pub fn versioned(name: &str) -> Option<(u32, &str)> {
    let (first, rest) = name.split_once('.')?;
    Some((version(first)?, rest))
}

/// Hidden folders include a ConfigMap's `..data`, whose files also appear beside it. Builds copy schemas into `target`.
fn skips_folder(parent: &str, name: &str) -> bool {
    name.starts_with('.') || name == "node_modules" || (split(parent).1 == "target" && name != TYPES)
}

fn wants_name(name: &str) -> bool {
    let is_example = versioned(name).is_some() && name.ends_with(".json");
    !name.starts_with('.') && (name.ends_with(".avsc") || name == MANIFEST || is_example)
}

/// Whether a walk of the disk would find the file at this path from the root.
pub fn wants(path: &str) -> bool {
    let (folder, name) = split(path);
    let mut steps =
        std::iter::successors(Some(split(folder)), |(parent, _)| (!parent.is_empty()).then(|| split(parent)));
    wants_name(name) && !steps.any(|(parent, name)| skips_folder(parent, name))
}

/// Follows symbolic links, but enters no folder by way of two of them.
fn list(root: &Path) -> Result<Vec<String>, (PathBuf, io::Error)> {
    let (mut paths, mut folders, mut entered) = (Vec::new(), vec![String::new()], Vec::new());
    while !folders.is_empty() {
        let level = std::mem::take(&mut folders);
        for (folder, listing) in level.iter().zip(parallel::map(&level, |folder| Listing::of(root, folder))) {
            let failed = |cause| (root.join(folder), cause);
            let listing = listing.map_err(failed)?;
            paths.extend(listing.files);
            for (inner, real) in listing.folders {
                if let Some(real) = real {
                    if entered.contains(&real)
                        || fs::canonicalize(root.join(folder)).map_err(failed)?.starts_with(&real)
                    {
                        continue;
                    }
                    entered.push(real);
                }
                folders.push(inner);
            }
        }
    }
    paths.sort();
    Ok(paths)
}

/// What one folder holds, by path from the root.
#[derive(Default)]
struct Listing {
    files: Vec<String>,
    /// A link comes with the folder that it leads to.
    folders: Vec<(String, Option<PathBuf>)>,
}

impl Listing {
    fn of(root: &Path, folder: &str) -> io::Result<Self> {
        let mut listing = Self::default();
        for entry in fs::read_dir(root.join(folder))? {
            let entry = entry?;
            let (name, kind) = (entry.file_name(), entry.file_type()?);
            let name = name.to_string_lossy();
            let target = kind.is_symlink().then(|| fs::metadata(entry.path()).ok()).flatten();
            let kind = target.as_ref().map_or(kind, fs::Metadata::file_type);
            if kind.is_dir() && !skips_folder(folder, &name) {
                let real = target.map(|_| fs::canonicalize(entry.path())).transpose()?;
                listing.folders.push((join(folder, &name), real));
            } else if wants_name(&name) && (kind.is_file() || kind.is_symlink()) {
                // A broken link is listed, so that it is reported; a pipe would block.
                listing.files.push(join(folder, &name));
            }
        }
        listing.files.sort();
        listing.folders.sort();
        Ok(listing)
    }
}

/// Changes whenever a file under `root` does, without reading any.
pub fn stamp(root: &Path) -> u64 {
    let mut hasher = DefaultHasher::new();
    for path in list(root).unwrap_or_default() {
        let facts = fs::metadata(root.join(&path)).ok();
        (path, facts.map(|it| (it.ino(), it.len(), it.modified().ok(), it.ctime(), it.ctime_nsec())))
            .hash(&mut hasher);
    }
    hasher.finish()
}
