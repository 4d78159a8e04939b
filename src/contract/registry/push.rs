//! `schema push`: registers every version and sets each subject's level.
//!
//! A dry run and a real one make the same plan, with Java's verdicts on what the registry holds now. If any version
//! would be refused, nothing is written.

use std::{fmt, sync::Arc};

use serde::Serialize;

use super::{Client, Subject};
use crate::{
    config::Config,
    contract::{
        Contracts,
        catalog::{Contract, Format},
        compare::{self, Level, Side},
        finding::Finding,
        rules::Kind,
        schema::{Form, Schema},
    },
    error::{Error, Result},
    report::{self, Severity},
};

#[derive(Serialize)]
pub struct Pushed {
    dry_run: bool,
    subjects: Vec<SubjectPlan>,
    findings: Vec<Finding>,
}

#[derive(Serialize)]
struct SubjectPlan {
    subject: String,
    #[serde(rename = "type")]
    event_type: String,
    level: Level,
    level_before: Option<Level>,
    versions: Vec<VersionPlan>,
}

#[derive(Serialize)]
struct VersionPlan {
    version: u32,
    action: Action,
    id: Option<u32>,
    #[serde(skip)]
    schema: Arc<Schema>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Action {
    Present,
    Register,
    /// The registry would refuse it, so its level is lifted for that one call.
    RegisterAllowed,
    Refused,
}

pub async fn push(config: &Config, contracts: &Contracts, dry_run: bool) -> Result<Pushed> {
    let missing = || Error::usage("the configuration names no registry", "set `url` under [registry]");
    let client = Client::new(config.registry.as_ref().ok_or_else(missing)?)?;
    let mut pushed = Pushed { dry_run, subjects: Vec::new(), findings: Vec::new() };
    for contract in contracts.iter().filter(|contract| contract.manifest.format() == Format::Avro) {
        for (subject, versions) in Subject::all_of(&client, config, contract) {
            pushed.subjects.push(plan(subject, contract, &versions, &mut pushed.findings).await?);
        }
    }
    if pushed.writes() {
        for subject in &mut pushed.subjects {
            subject.carry_out(&client).await?;
        }
    }
    Ok(pushed)
}

async fn plan(
    mut subject: Subject<'_>,
    contract: &Contract,
    numbers: &[u32],
    findings: &mut Vec<Finding>,
) -> Result<SubjectPlan> {
    let (name, level) = (subject.name.clone(), contract.manifest.compatibility);
    // Each with its version in the contract; one that the contract lacks counts as older than all.
    let mut history: Vec<(u32, String, Arc<Schema>)> = Vec::new();
    for (version, schema) in
        subject.versions().await?.iter().filter_map(|it| Some((it.version, it.schema.as_ref()?)))
    {
        let ours = contract.versions.iter().find(|(_, ours)| ours.is_equal(schema, Form::Meaning));
        history.push((
            ours.map_or(0, |(number, _)| *number),
            format!("version {version} of `{name}`"),
            schema.clone(),
        ));
    }
    let mut versions = Vec::new();
    for &version in numbers {
        let (schema, label) = (contract.versions[&version].clone(), format!("v{version}"));
        // New docs on an older version would make it the subject's latest again.
        let id = subject.find(&schema, (Some(&version) != numbers.last()).then_some(Form::Exact)).await?;
        let mut action = Action::Present;
        if id.is_none() {
            action = Action::Register;
            let sides: Vec<_> = history.iter().map(|(_, label, schema)| Side::new(schema, label)).collect();
            let found = compare::with_history(&sides, Side::new(&schema, &label), level, |finding, index| {
                let (older, newer) = (history[index].0.min(version), history[index].0.max(version));
                let is_allowed =
                    contract.manifest.allow.iter().any(|allow| allow.covers(finding, older, newer));
                if is_allowed && finding.rule.kind == Kind::Compatibility {
                    action = Action::RegisterAllowed;
                }
                !is_allowed
            });
            for finding in found {
                let is_refusal = finding.rule.kind == Kind::Compatibility;
                action = if is_refusal { Action::Refused } else { action };
                findings.push(Finding {
                    severity: if is_refusal { Severity::Error } else { Severity::Warning },
                    ..finding
                });
            }
            history.push((version, label, schema.clone()));
        }
        versions.push(VersionPlan { version, action, id, schema });
    }
    let level_before = subject.client.level(&name).await?;
    Ok(SubjectPlan { subject: name, event_type: contract.name.clone(), level, level_before, versions })
}

impl SubjectPlan {
    async fn carry_out(&mut self, client: &Client) -> Result<()> {
        if self.level_before != Some(self.level) {
            client.set_level(&self.subject, self.level).await?;
        }
        for version in self.versions.iter_mut().filter(|version| version.id.is_none()) {
            let is_lifted = version.action == Action::RegisterAllowed;
            if is_lifted {
                client.set_level(&self.subject, Level::NONE).await?;
            }
            let id = client.register(&self.subject, &version.schema.self_contained()).await;
            if is_lifted {
                let fix =
                    format!("run `outboxd schema push` again: `{}` is left at the level none", self.subject);
                client.set_level(&self.subject, self.level).await.map_err(|error| Error { fix, ..error })?;
            }
            version.id = Some(id?);
        }
        Ok(())
    }
}

impl Pushed {
    pub fn has_errors(&self) -> bool {
        self.findings.iter().any(Finding::is_error)
    }

    fn writes(&self) -> bool {
        !self.dry_run && !self.has_errors()
    }

    /// Without their source lines, for a report that is not about schemas alone.
    pub fn findings(&self) -> Vec<report::Finding> {
        let plain = |it: &Finding| report::Finding {
            rule: it.rule.id,
            severity: it.severity,
            message: format!("{}:{}: {}", it.place.source.path, it.place.line(), it.message),
            fix: it.fix.clone(),
        };
        self.findings.iter().map(plain).collect()
    }

    /// The versions that the registry lacked, such as `order.placed v2`.
    pub fn unregistered(&self) -> Vec<String> {
        let versions = self
            .subjects
            .iter()
            .flat_map(|subject| subject.versions.iter().map(move |it| (&subject.event_type, it)));
        versions
            .filter(|(_, it)| it.action != Action::Present)
            .map(|(name, it)| format!("{name} v{}", it.version))
            .collect()
    }
}

impl fmt::Display for Pushed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.findings.iter().try_for_each(|finding| writeln!(f, "{}\n", finding.render(false)))?;
        let (set, register) =
            if self.writes() { ("set", "registered") } else { ("would set", "would register") };
        for SubjectPlan { subject, event_type, level, level_before, versions } in &self.subjects {
            if *level_before != Some(*level) {
                let before = level_before.map_or(String::new(), |before| format!(" from {before}"));
                writeln!(f, "{subject}: {set} the level{before} to {level}")?;
            }
            for VersionPlan { version, action, id, .. } in versions {
                let (verb, remark) = match action {
                    Action::Present => ("already has", ""),
                    Action::Register => (register, ""),
                    Action::RegisterAllowed => (register, ", past its level, as an [[allow]] says"),
                    Action::Refused => ("would refuse", ""),
                };
                let id = id.map_or(String::new(), |id| format!(" as id {id}"));
                writeln!(f, "{subject}: {verb} {event_type} v{version}{id}{remark}")?;
            }
        }
        f.write_str(if self.writes() { "the registry has every version" } else { "nothing was changed" })
    }
}
