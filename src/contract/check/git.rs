//! A folder as it was at a git revision.

use std::{
    io::Write,
    path::Path,
    process::{Command, Stdio},
    sync::Arc,
};

use crate::{
    contract::{
        parallel,
        source::Source,
        tree::{self, Tree},
    },
    error::{Error, Result},
};

pub struct Revision<'a> {
    folder: &'a Path,
    /// `None` is the HEAD of a repository with no commit yet.
    commit: Option<String>,
    /// The folder's path from the top of the repository.
    prefix: String,
    /// What `ls-tree` printed.
    listing: Vec<u8>,
}

/// What git printed, or else its complaint.
fn git(folder: &Path, arguments: &[&str], input: &str) -> Result<Result<Vec<u8>, String>> {
    let mut command = Command::new("git");
    command.args(arguments).current_dir(folder.join("."));
    if std::env::var_os("GIT_WORK_TREE").is_none() {
        // Hooks set it, and git would then take any folder for the top of the repository.
        command.env_remove("GIT_DIR");
    }
    let run = |mut child: std::process::Child| {
        let stdin = child.stdin.take();
        std::thread::scope(|scope| {
            scope.spawn(|| stdin.map(|mut stdin| stdin.write_all(input.as_bytes())));
            child.wait_with_output()
        })
    };
    let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let output = child.and_then(run).map_err(|cause| {
        Error::unavailable(format!("cannot run git: {cause}"), "install git, or give --against a folder")
    })?;
    Ok(if output.status.success() { Ok(output.stdout) } else { Err(line(&output.stderr)) })
}

fn line(printed: &[u8]) -> String {
    String::from_utf8_lossy(printed).trim_end_matches('\n').into()
}

/// The path of `folder` from the top of its repository, ending in a slash; empty if there is none.
pub fn prefix(folder: &Path) -> String {
    git(folder, &["rev-parse", "--show-prefix"], "")
        .ok()
        .and_then(Result::ok)
        .map_or(String::new(), |it| line(&it))
}

impl<'a> Revision<'a> {
    pub fn find(folder: &'a Path, name: &str) -> Result<Self> {
        let facts = git(folder, &["rev-parse", "--is-shallow-repository", "--show-prefix"], "")?.map_err(
            |complaint| {
                let message =
                    format!("`{name}` is no file or folder, and git cannot look it up here: {complaint}");
                Error::usage(
                    message,
                    "give --against a folder, a file, or a revision of the repository that holds the schemas",
                )
            },
        )?;
        let facts = String::from_utf8_lossy(&facts).into_owned();
        let (is_shallow, prefix) =
            (facts.starts_with("true"), facts.lines().nth(1).unwrap_or_default().into());
        let wanted = format!("{name}^{{commit}}");
        let commit =
            match git(folder, &["rev-parse", "--verify", "--quiet", "--end-of-options", &wanted], "")? {
                Ok(commit) => line(&commit),
                Err(_) if name == "HEAD" => {
                    return Ok(Self { folder, commit: None, prefix, listing: Vec::new() });
                }
                Err(_) => return Err(unknown(name, is_shallow)),
            };
        let listing = git(folder, &["ls-tree", "-r", "-z", &commit], "")?.map_err(incomplete)?;
        Ok(Self { folder, commit: Some(commit), prefix, listing })
    }

    /// The files that `keeps` takes. Those that are the same in `now` are shared with it, and never fetched.
    pub fn tree(&self, now: &Tree, shown: &Path, keeps: impl Fn(&str) -> bool) -> Result<Tree> {
        let Some(commit) = &self.commit else { return Ok(Tree::default()) };
        let (listing, mut blobs, mut tree) =
            (String::from_utf8_lossy(&self.listing), Vec::new(), Tree::default());
        let mut wanted: Vec<(String, String)> = Vec::new();
        for (facts, path) in listing.split('\0').filter_map(|entry| entry.split_once('\t')) {
            let (mode, object) = (facts.get(..6), facts.rsplit(' ').next().unwrap_or_default());
            let inside = || now.under(path).map(|(rest, source)| (tree::join(path, rest), source.clone()));
            match mode {
                Some("160000") => tree.files.extend(inside()),
                Some("120000") => {
                    let linked = inside().map(|(path, _)| path).chain(tree::wants(path).then(|| path.into()));
                    wanted.extend(linked.map(|path| (format!("{commit}:{}{path}", self.prefix), path)));
                }
                _ if tree::wants(path) && keeps(path) => blobs.push((object, path)),
                _ => {}
            }
        }
        let same =
            parallel::map(&blobs, |(object, path)| now.files.get(*path).filter(|it| is_blob(it, object)));
        for ((object, path), same) in blobs.into_iter().zip(same) {
            match same {
                Some(source) => drop(tree.files.insert(path.into(), source.clone())),
                None => wanted.push((object.into(), path.into())),
            }
        }
        wanted.retain(|(_, path)| keeps(path) && !path.contains('\n'));
        if !wanted.is_empty() {
            self.fetch(wanted, now, shown, &mut tree)?;
        }
        Ok(tree)
    }

    fn fetch(&self, wanted: Vec<(String, String)>, now: &Tree, shown: &Path, tree: &mut Tree) -> Result<()> {
        let requests: String = wanted.iter().flat_map(|(object, _)| [object, "\n"]).collect();
        let answers = git(self.folder, &["cat-file", "--batch", "--buffer", "--follow-symlinks"], &requests)?;
        let answers = answers.map_err(incomplete)?;
        let mut rest = &answers[..];
        for (object, path) in wanted {
            let end = rest.iter().position(|&byte| byte == b'\n');
            let header = end.and_then(|end| rest.split_off(..=end)).map(line).unwrap_or_default();
            let size = header.rsplit(' ').next().and_then(|size| size.parse::<usize>().ok());
            let source = match size.and_then(|size| rest.split_off(..=size)?.get(..size)) {
                Some(bytes) if header.contains(" blob ") => {
                    Some(Source::new(shown.join(&path).to_string_lossy(), bytes.into()))
                }
                // The link leads out of the repository, where there is only one version.
                Some(_) if header.starts_with("symlink") => now.files.get(&path).cloned(),
                _ if object.contains(':') => None,
                _ => return Err(incomplete(format!("{path} is missing"))),
            };
            tree.files.extend(source.map(|source| (path, source)));
        }
        Ok(())
    }
}

/// Whether git would give the file this SHA-1 object name.
fn is_blob(source: &Arc<Source>, object: &str) -> bool {
    let (text, mut hash) = (source.as_saved(), openssl::sha::Sha1::new());
    hash.update(format!("blob {}\0", text.len()).as_bytes());
    hash.update(text.as_bytes());
    let mut name = [0; 20];
    hex::decode_to_slice(object, &mut name).is_ok() && name == hash.finish() && source.unreadable.is_none()
}

fn unknown(name: &str, is_shallow: bool) -> Error {
    // The advice is pasted into a shell, so only a plain name goes into it.
    let is_plain = name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/._-+@".contains(&byte));
    let depth = if is_shallow { " --depth=1" } else { "" };
    let fetch = match name.strip_prefix("origin/") {
        _ if !is_plain && is_shallow => "git fetch --unshallow".into(),
        _ if !is_plain => "git fetch origin".into(),
        Some(branch) => format!("git fetch{depth} origin {branch}:refs/remotes/origin/{branch}"),
        None if name.len() >= 40 && name.bytes().all(|byte| byte.is_ascii_hexdigit()) => {
            format!("git fetch{depth} origin {name}")
        }
        None => format!("git fetch{depth} origin {name}:{name}"),
    };
    if is_shallow {
        Error::unavailable(format!("this shallow checkout does not have `{name}`"), format!("run `{fetch}`"))
    } else {
        Error::usage(
            format!("`{name}` is no file, folder or git revision"),
            format!("check its spelling, or run `{fetch}`"),
        )
    }
}

fn incomplete(complaint: String) -> Error {
    Error::unavailable(format!("git cannot read the base: {complaint}"), "run `git fetch --refetch origin`")
}
