//! `event.toml`.

use std::{collections::BTreeMap, fmt, ops::Range, str::FromStr, sync::Arc};

use jiff::tz::TimeZone;
use serde::Deserialize;
use toml::{Spanned, de::DeTable};

use crate::{
    config::{Mapping, check_topic_name},
    contract::{
        compare::Level,
        finding::{Finding, closest, text_of},
        rules::{self, Rule, Waiver},
        source::{Place, Source},
        tree,
    },
};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    pub topic: Spanned<String>,
    pub format: Option<Spanned<Format>>,
    #[serde(default)]
    pub compatibility: Level,
    pub subject: Option<Spanned<Subject>>,
    pub default_version: Option<Spanned<u32>>,
    #[serde(default, rename = "match")]
    pub spellings: Vec<Spanned<String>>,
    pub key: Option<Spanned<Mapping>>,
    #[serde(default)]
    pub ignore: Vec<Spanned<String>>,
    pub timezone: Option<Zone>,
    #[serde(default)]
    pub allow: Vec<Allow>,
    /// The `[vN]` tables.
    #[serde(skip)]
    pub sections: BTreeMap<u32, Spanned<Section>>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Section {
    #[serde(default)]
    pub fields: BTreeMap<String, Spanned<Mapping>>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    #[default]
    Avro,
    Json,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Subject {
    #[default]
    Topic,
    Record,
    TopicRecord,
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Zone(pub TimeZone);

impl TryFrom<String> for Zone {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let offset = || jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(&name);
        let zone = if name == "UTC" { Ok(TimeZone::UTC) } else { TimeZone::get(&name).or_else(|_| offset()) };
        zone.map(Self).map_err(|_| {
            format!("`{name}` is not in this machine's time zone database; try UTC or Europe/Paris")
        })
    }
}

/// One deliberate break.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Allow {
    pub rule: Spanned<RuleId>,
    pub version: Option<u32>,
    #[serde(default)]
    pub path: String,
    pub reason: Spanned<String>,
}

/// A rule that can be waived.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct RuleId(pub &'static Rule);

impl FromStr for RuleId {
    type Err = String;

    fn from_str(id: &str) -> Result<Self, String> {
        rules::by_id(id).map(Self).ok_or_else(|| match closest(id, rules::ALL.iter().map(|rule| rule.id)) {
            Some(meant) => format!("there is no rule `{id}`, but there is {meant}"),
            None => format!("there is no rule `{id}`"),
        })
    }
}

impl TryFrom<String> for RuleId {
    type Error = String;

    fn try_from(id: String) -> Result<Self, String> {
        id.parse()
    }
}

impl Allow {
    pub fn rule(&self) -> &'static Rule {
        self.rule.get_ref().0
    }

    /// A break made in one version also parts every later version from every earlier one.
    pub fn covers(&self, finding: &Finding, older: u32, newer: u32) -> bool {
        self.rule() == finding.rule
            && self.path == finding.path
            && self.version.is_none_or(|version| older < version && version <= newer)
    }
}

impl Manifest {
    pub fn read(source: &Arc<Source>) -> Result<Self, Box<Finding>> {
        let mut root = DeTable::parse(text_of(source)?).map_err(|error| {
            let place = Place::new(source, error.span().unwrap_or_default());
            let message = format!("the file is not valid TOML: {}", error.message());
            Finding::new(rules::FILE_INVALID, place, message, "correct the TOML here")
        })?;
        let (mut sections, mut rest) = (BTreeMap::new(), DeTable::new());
        for (key, value) in std::mem::take(root.get_mut()) {
            if let Some(version) = tree::version(key.get_ref()) {
                let section = Section::deserialize(toml::de::ValueDeserializer::from(value));
                sections.insert(
                    version,
                    Spanned::new(key.span(), section.map_err(|it| wrong_setting(source, &it))?),
                );
            } else {
                rest.insert(key, value);
            }
        }
        *root.get_mut() = rest;
        let manifest =
            Self::deserialize(toml::de::Deserializer::from(root)).map_err(|it| wrong_setting(source, &it))?;
        Ok(Self { sections, ..manifest })
    }

    /// What is wrong whatever the versions are: where, the message and the fix.
    pub fn flaws(&self) -> Vec<(Range<usize>, String, String)> {
        let mut flaws = Vec::new();
        if let Err(cause) = check_topic_name(self.topic.get_ref()) {
            flaws.push((self.topic.span(), "`topic` is not a valid name".into(), cause.into()));
        }
        for pointer in self.ignore.iter().filter(|pointer| !pointer.get_ref().starts_with('/')) {
            let fix = format!("write \"/{}\"", pointer.get_ref().escape_debug());
            flaws.push((
                pointer.span(),
                "`ignore` lists JSON pointers, which start with a slash".into(),
                fix,
            ));
        }
        for allow in &self.allow {
            let Rule { id, waiver, .. } = allow.rule();
            let (message, fix) = match waiver {
                Waiver::Never => {
                    (format!("{id} cannot be allowed"), "remove this [[allow]] and mend the fault")
                }
                Waiver::Standing if allow.version.is_none() => (
                    format!("the [[allow]] for {id} has no `version`"),
                    "name the version that makes the break",
                ),
                Waiver::Once if !allow.path.is_empty() => (
                    format!("the [[allow]] for {id} has a `path`, but covers the whole change"),
                    "remove `path`",
                ),
                _ if allow.reason.get_ref().trim().is_empty() => (
                    format!("the [[allow]] for {id} gives no reason"),
                    "say in `reason` why no consumer suffers",
                ),
                _ => continue,
            };
            flaws.push((allow.rule.span(), message, fix.into()));
        }
        flaws
    }

    pub fn format(&self) -> Format {
        self.format.as_ref().map_or_else(Format::default, |format| *format.get_ref())
    }

    pub fn subject(&self) -> Subject {
        self.subject.as_ref().map_or_else(Subject::default, |subject| *subject.get_ref())
    }

    pub fn key(&self) -> Option<&Mapping> {
        self.key.as_ref().map(Spanned::get_ref)
    }

    pub fn zone(&self) -> Option<TimeZone> {
        self.timezone.as_ref().map(|zone| zone.0.clone())
    }
}

fn wrong_setting(source: &Arc<Source>, error: &toml::de::Error) -> Finding {
    let place = Place::new(source, error.span().unwrap_or_default());
    Finding::new(
        rules::CONTRACT_INVALID,
        place,
        error.message(),
        "correct this setting; docs/contracts.md lists them all",
    )
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Avro { "avro" } else { "json" })
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Topic => "topic",
            Self::Record => "record",
            Self::TopicRecord => "topic-record",
        })
    }
}
