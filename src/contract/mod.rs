//! Event contracts: what a row must look like, what it becomes, and how that may change.
//!
//! The relay runs only contracts that `schema check` passes, by the same code.

mod bump;
mod catalog;
mod check;
mod compare;
mod decode;
mod decoder;
mod encode;
mod finding;
mod infer;
mod json;
mod parallel;
mod registry;
mod route;
pub mod rules;
mod schema;
mod source;
mod time;
mod tree;
mod wire;

use std::{collections::BTreeSet, path::Path};

pub use bump::bump;
use catalog::{Catalog, Contract, Format};
pub use check::{Check, Exemption, Sample, Style};
pub use compare::Level;
pub use decoder::Decoder;
pub use encode::Plan;
use finding::Finding;
pub use infer::infer;
pub use registry::{Pushed, push};
pub use route::{Only, Router, event_source, id_header};
use tree::Tree;

use crate::{
    config::{Config, Framing, Mapping},
    error::{Error, Result},
    event::Column,
    report,
};

/// The contracts of one folder, with no error in any.
#[derive(Debug)]
pub struct Contracts {
    catalog: Catalog,
}

/// Changes whenever a contract's file does. Follows symbolic links, so it sees a ConfigMap being swapped.
pub fn stamp(config: &Config) -> u64 {
    tree::stamp(&config.schemas)
}

impl Contracts {
    /// Also refuses contracts that are unfit to run under `config`.
    pub fn load(config: &Config) -> Result<Self> {
        let folder = &config.schemas;
        let contracts =
            if folder.exists() { Self::read(folder, None)? } else { Self { catalog: Catalog::default() } };
        match &config.passthrough {
            Some(settings) => route::check_passthrough(config, settings)?,
            None if contracts.iter().next().is_none() => {
                let fix = "add one as `outboxd init` does, correct `schemas`, or set [passthrough] to send rows as they are";
                return Err(Error::usage(format!("there is no contract in {}", folder.display()), fix));
            }
            None => {}
        }
        let unfit = contracts.iter().find_map(|contract| unfit(contract, config));
        unfit.map_or(Ok(contracts), |finding| Err(finding.to_error()))
    }

    /// `level` stands in for each contract's own.
    pub fn read(folder: &Path, level: Option<Level>) -> Result<Self> {
        if folder.join(tree::MANIFEST).exists() {
            let message = format!("{} is one contract, not a folder of them", folder.display());
            return Err(Error::usage(message, "name the folder above it"));
        }
        let catalog = Catalog::read(&settled_tree(folder)?, level, None);
        let errors: Vec<_> = catalog.findings().filter(|finding| finding.is_error()).collect();
        let error = match errors[..] {
            [] => catalog.findings_as_one().into_iter().next(),
            [only] => Some(only.clone()),
            [first, ..] => {
                let more =
                    format!("there are more: `outboxd schema check {}` shows them all", folder.display());
                Some(first.clone().advising(more))
            }
        };
        error.map_or(Ok(Self { catalog }), |finding| Err(finding.to_error()))
    }

    pub fn names(&self) -> BTreeSet<&str> {
        self.iter().map(|contract| contract.name.as_str()).collect()
    }

    fn iter(&self) -> impl Iterator<Item = &Contract> {
        self.catalog.contracts()
    }

    /// By any of the type's spellings.
    fn find(&self, event_type: &str) -> Option<&Contract> {
        self.iter().find(|it| {
            it.name == event_type || it.manifest.spellings.iter().any(|it| it.get_ref() == event_type)
        })
    }

    /// The topics that can be known before any row is seen, under `topic_prefix`.
    pub fn topics(&self, config: &Config) -> BTreeSet<String> {
        let is_constant = |parts: Vec<Mapping>| parts.iter().all(|part| matches!(part, Mapping::Value(_)));
        let passthrough =
            config.passthrough.iter().filter(|it| route::template(config, it).is_ok_and(is_constant));
        let names = self
            .iter()
            .map(|contract| contract.manifest.topic.get_ref())
            .chain(passthrough.map(|it| &it.topic));
        names.map(|name| config.prefixed(name)).collect()
    }

    pub fn check_columns(&self, config: &Config, columns: &[Column]) -> Vec<report::Finding> {
        route::check_columns(self, config, columns)
    }

    /// The encoder for a type, in any of its spellings; by default for its default version.
    pub fn plan(&self, event_type: &str, version: Option<u32>) -> Result<Plan> {
        let contract = self.find(event_type).ok_or_else(|| {
            let meant = finding::closest(event_type, self.iter().map(|contract| contract.name.as_str()));
            let fix =
                meant.map_or("give the name of a contract's folder".into(), |meant| format!("try `{meant}`"));
            Error::usage(format!("there is no contract for the type `{event_type}`"), fix)
        })?;
        version.or(contract.default_version()).and_then(|version| contract.plan(version)).ok_or_else(|| {
            let message = format!("`{event_type}` has no version {}", version.unwrap_or_default());
            Error::usage(message, format!("it has {}", contract.version_list()))
        })
    }
}

/// Reads again if files changed meanwhile, since half of one deployment and half of the next may well be valid.
fn settled_tree(folder: &Path) -> Result<Tree> {
    for _ in 0..10 {
        let (before, tree) = (tree::stamp(folder), Tree::read(folder, folder));
        if tree::stamp(folder) == before {
            return tree;
        }
    }
    Err(Error::unavailable(
        format!("the files in {} keep changing", folder.display()),
        "try again once they are written",
    ))
}

fn unfit(contract: &Contract, config: &Config) -> Option<Finding> {
    let topic = &contract.manifest.topic;
    let invalid = |message: String, fix: &str| {
        Finding::new(rules::CONTRACT_INVALID, contract.place(topic.span()), message, fix)
    };
    if let Err(cause) =
        route::check_event_topic(&config.prefixed(topic.get_ref()), &config.kafka.topic_prefix)
    {
        return Some(invalid(
            format!("events cannot go to `{}`: {cause}", config.prefixed(topic.get_ref())),
            "choose another topic",
        ));
    }
    match (contract.manifest.format(), config.kafka.framing) {
        (Format::Avro, Framing::Confluent) if config.registry.is_none() => Some(invalid(
            format!("`{}` is sent as Avro in Confluent framing, which needs a registry", contract.name),
            "set `url` under [registry] in the configuration, or `framing = \"single-object\"` under [kafka]",
        )),
        (Format::Avro, Framing::SingleObject) => {
            contract.twins().first().map(|&(version, twin)| contract.shared_fingerprint(version, twin))
        }
        _ => None,
    }
}

#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(17);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
