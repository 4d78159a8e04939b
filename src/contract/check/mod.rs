//! `schema check`: everything that is wrong with a folder or a file, by itself and against a base.

mod git;
mod loose;
pub(super) mod released;
mod render;
mod sample;
pub(super) mod scope;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    path::{Path, PathBuf},
    str::FromStr,
    sync::Arc,
};

use loose::Loose;
pub use render::Style;
pub use sample::Sample;
use scope::Scope;

use super::{
    catalog::{Catalog, RuleId},
    compare::Level,
    finding::Finding,
    rules,
    source::{Place, Source},
    tree::{self, MANIFEST, TYPES, Tree},
};
use crate::error::{Error, Result};

pub struct Check {
    pub path: PathBuf,
    /// A folder, a file or a git revision.
    pub against: Option<String>,
    /// Stands in for each contract's own level.
    pub level: Option<Level>,
    pub allow: Vec<Exemption>,
}

/// `RULE` or `RULE:path`, given on the command line.
#[derive(Debug, Clone)]
pub struct Exemption(RuleId, Option<String>);

impl FromStr for Exemption {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (rule, path) =
            text.split_once(':').map_or((text, None), |(rule, path)| (rule, Some(path.into())));
        Ok(Self(rule.parse()?, path))
    }
}

#[derive(Default)]
pub struct Report {
    findings: Vec<Finding>,
    contracts: usize,
    schemas: usize,
    against: Option<String>,
    schemas_in_base: usize,
    /// Findings that are left out because the base has them too.
    already_in_base: usize,
    sample: Option<sample::Tally>,
}

impl Report {
    pub fn has_errors(&self) -> bool {
        self.findings.iter().any(Finding::is_error)
    }

    /// `folder` holds the contracts that the rows were tried against.
    pub fn add(&mut self, sample: &Sample, folder: &Path) {
        self.findings.extend(sample.findings(folder));
        self.sample = Some(sample.tally);
    }

    /// Keeps the findings that the base lacks, and adds the `changes` from it.
    fn compare<'a>(&mut self, known: impl Iterator<Item = &'a Finding>, changes: Vec<Finding>) {
        let identity =
            |it: &Finding| (it.rule.id, it.place.source.path.clone(), it.path.clone(), it.message.clone());
        let known: HashSet<_> = known.map(identity).collect();
        self.already_in_base = self.findings.extract_if(.., |it| known.contains(&identity(it))).count();
        let base = self.against.as_deref().unwrap_or_default();
        let mut relabelled = HashMap::new();
        for mut finding in changes {
            if let Some(Place { source, .. }) = finding.earlier.as_mut().filter(|it| it.source.path != base) {
                let in_base = || Source::new(format!("{base}:{}", source.path), source.text.as_str().into());
                *source = relabelled.entry(source.path.clone()).or_insert_with(in_base).clone();
            }
            self.findings.push(finding);
        }
    }
}

impl Check {
    pub fn run(&self) -> Result<Report> {
        let is_pair = self.against.as_ref().is_some_and(|base| Path::new(base).is_file());
        let mut report = Report { against: self.against.clone(), ..Report::default() };
        if self.path.is_file() && (is_pair || !Scope::is_part_of_contracts(&self.path)) {
            self.file(&mut report)?;
        } else {
            self.folder(&mut report)?;
        }
        let findings = &mut report.findings;
        let covers = |Exemption(rule, path): &Exemption, it: &Finding| {
            rule.0 == it.rule && path.as_ref().is_none_or(|path| *path == it.path)
        };
        findings.retain(|finding| !self.allow.iter().any(|exemption| covers(exemption, finding)));
        findings.sort_by(|a, b| order(a).cmp(&order(b)));
        // A fault in a shared type is met once from each schema that uses it, each time by another path.
        let mut seen = HashSet::new();
        findings.retain(|it| {
            let earlier = it.earlier.as_ref().map(|earlier| earlier.span.clone());
            let own_name = it.path.rsplit('.').next().unwrap_or_default();
            let detail = (it.message.replace(&format!("`{}`", it.path), own_name), it.breaks.clone());
            seen.insert((it.rule.id, it.place.source.path.clone(), it.place.span.clone(), earlier, detail))
        });
        Ok(report)
    }

    fn folder(&self, report: &mut Report) -> Result<()> {
        let (scope, level) = (Scope::of(&self.path)?, self.level.unwrap_or_default());
        let (files, then) = match &self.against {
            Some(base) => scope.read_with(base)?,
            None => (scope.read()?, Tree::default()),
        };
        if files.files.is_empty() && then.files.is_empty() {
            let message = format!("there is no .avsc file in {}", self.path.display());
            return Err(Error::usage(
                message,
                "name the folder that holds the schemas; `outboxd init` writes a first one",
            ));
        }
        let catalog = match then.files.is_empty() {
            true => Catalog::read_for_findings(&files, self.level),
            false => Catalog::read(&files, self.level, None),
        };
        let loose = Loose::read(&catalog.loose, None, level);
        let count = |tree: &Tree| tree.files.keys().filter(|path| path.ends_with(".avsc")).count();
        (report.contracts, report.schemas, report.schemas_in_base) =
            (catalog.entries.len(), count(&files), count(&then));
        report.findings = catalog.findings().chain(&loose.findings).cloned().collect();
        let base = Catalog::read(&then, self.level, Some((&files, &catalog)));
        let mut changes = released::findings(&files, &catalog, &base);
        let loose_base = Loose::read(&base.loose, None, level);
        if !base.loose.is_empty() {
            let in_contracts =
                catalog.contracts().flat_map(|contract| contract.versions.values().map(Arc::as_ref));
            changes.extend(loose.against(&loose_base, in_contracts, level));
        }
        report.compare(base.findings().chain(&loose_base.findings), changes);
        // Freeing a large tree piece by piece takes a good part of the run, and the process is about to end.
        std::mem::forget((files, then, catalog, base, loose, loose_base));
        Ok(())
    }

    fn file(&self, report: &mut Report) -> Result<()> {
        let (path, level) = (scope::relative(&self.path)?, self.level.unwrap_or_default());
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let now = read_alone(&path, level)?;
        (report.schemas, report.findings) = (1, now.findings.clone());
        let Some(against) = &self.against else { return Ok(()) };
        let mut base = if Path::new(against).is_file() {
            read_alone(Path::new(against), level)?
        } else {
            let (_, then) = Scope::of(&path)?.read_with(against)?;
            Loose::read(&then.files, Some(&name), level)
        };
        report.schemas_in_base = base.schemas.len() + base.broken.len();
        let changes = match (base.schemas.values().next(), now.schemas.values().next()) {
            (Some(old), Some(new)) => loose::pair(old, new, level),
            // The user named this very file, so nothing to compare with is no pass.
            (None, _) if Path::new(against).is_file() => std::mem::take(&mut base.findings),
            _ => now.uncompared(&base),
        };
        for finding in &mut base.findings {
            if finding.place.source.path == *against {
                finding.place.source = Source::new(path.to_string_lossy(), Vec::new());
            }
        }
        report.compare(base.findings.iter(), changes);
        Ok(())
    }
}

fn order(finding: &Finding) -> (&str, usize, &str, usize) {
    (&finding.place.source.path, finding.place.span.start, finding.rule.id, finding.path.len())
}

/// One file. Only if it uses types that it does not define is its folder read, or its contract's `_types`.
fn read_alone(path: &Path, level: Level) -> Result<Loose> {
    let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let mut files = BTreeMap::from([(name.clone(), tree::read_file(path, path))]);
    let alone = Loose::read(&files, Some(&name), level);
    if alone.findings.iter().all(|finding| finding.rule != rules::TYPE_UNKNOWN) {
        return Ok(alone);
    }
    let types = path.with_file_name("..").join(TYPES);
    let is_version = path.with_file_name(MANIFEST).exists() && types.is_dir();
    let folder = if is_version { types } else { path.with_file_name("") };
    for (other, source) in Tree::read(&folder.join("."), &folder)?.files {
        files.entry(other).or_insert(source);
    }
    Ok(Loose::read(&files, Some(&name), level))
}
