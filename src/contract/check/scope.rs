//! Which files a path on the command line stands for, now and in a base.

use std::{
    env, fs,
    path::{Component, Path, PathBuf},
};

use super::git::Revision;
use crate::{
    contract::tree::{self, MANIFEST, TYPES, Tree},
    error::{Error, Result},
};

pub struct Scope {
    /// Relative to the working folder, and empty for that folder itself.
    pub root: PathBuf,
    /// If only one contract was named, its folder.
    contract: Option<String>,
}

impl Scope {
    /// A tree; or one contract, or a file of one, which brings `_types` with it.
    pub fn of(path: &Path) -> Result<Self> {
        let path = relative(path)?;
        let folder = if path.is_file() { path.parent().unwrap_or(&path) } else { &path };
        let name =
            fs::canonicalize(folder.join(".")).ok().and_then(|it| Some(it.file_name()?.to_str()?.to_owned()));
        let above = || folder.file_name().and(folder.parent()).map_or(folder.join(".."), Path::to_owned);
        Ok(match name {
            Some(name) if folder.join(MANIFEST).exists() => Self { root: above(), contract: Some(name) },
            Some(name) if name == TYPES => Self { root: above(), contract: None },
            _ => Self { root: folder.into(), contract: None },
        })
    }

    pub fn is_part_of_contracts(path: &Path) -> bool {
        path.with_file_name(MANIFEST).exists() || path.parent().is_some_and(|folder| folder.ends_with(TYPES))
    }

    pub fn read(&self) -> Result<Tree> {
        self.read_as(self)
    }

    /// Names the files as if they were those of `other`, so that findings on the two can be matched.
    fn read_as(&self, other: &Self) -> Result<Tree> {
        let Some(own) = &self.contract else { return Tree::read(&self.root.join("."), &other.root) };
        let mut tree = Tree::default();
        for (part, called) in [(&**own, other.contract.as_deref().unwrap_or(own)), (TYPES, TYPES)] {
            if self.root.join(part).is_dir() {
                let files = Tree::read(&self.root.join(part), &other.root.join(called))?.files;
                tree.files
                    .extend(files.into_iter().map(|(path, source)| (tree::join(called, &path), source)));
            }
        }
        Ok(tree)
    }

    fn keeps(&self, path: &str) -> bool {
        self.contract
            .as_ref()
            .is_none_or(|name| path.split_once('/').is_some_and(|(top, _)| top == name || top == TYPES))
    }

    /// The files now, and in `base`: a folder if there is one of that name, else a git revision.
    pub fn read_with(&self, base: &str) -> Result<(Tree, Tree)> {
        if base.is_empty() {
            return Err(Error::usage(
                "--against is empty",
                "name the base; if a variable gives it, set that",
            ));
        }
        if Path::new(base).is_file() {
            return Err(Error::usage(
                format!("`{base}` is a file, and a folder is being checked"),
                "compare a file with a file",
            ));
        }
        if Path::new(base).is_dir() {
            let mut then = Self::of(Path::new(base))?.read_as(self)?;
            then.files.retain(|path, _| self.keeps(path));
            // A folder that merely has a branch's name must not make every schema look new.
            if !then.files.is_empty() || Revision::find(&self.root, base).is_err() {
                return Ok((self.read()?, then));
            }
        }
        let (now, revision) = std::thread::scope(|scope| {
            let revision = scope.spawn(|| Revision::find(&self.root, base));
            (self.read(), revision.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        });
        let now = now?;
        let then = revision?.tree(&now, &self.root, |path| self.keeps(path))?;
        Ok((now, then))
    }
}

/// An existing path, from the working folder.
pub fn relative(path: &Path) -> Result<PathBuf> {
    let missing = |cause| {
        let fix = "name a folder of contracts, a tree of .avsc files, or one file; `outboxd init` writes a first contract";
        Error::usage(format!("cannot read {}: {cause}", path.display()), fix)
    };
    let real = fs::canonicalize(path).map_err(missing)?;
    if path.is_relative() {
        return Ok(path.components().filter(|part| *part != Component::CurDir).collect());
    }
    let here = env::current_dir().map_err(missing)?;
    let shared = real.components().zip(here.components()).take_while(|(a, b)| a == b).count();
    Ok(here
        .components()
        .skip(shared)
        .map(|_| Component::ParentDir)
        .chain(real.components().skip(shared))
        .collect())
}
