//! Which id a registry has for each version of a contract.
//!
//! An id is always that of a schema which means the same as ours. "The latest" is never taken.

mod client;
mod push;

use std::collections::BTreeMap;

pub use client::{Client, Registered};
pub use push::{Pushed, push};

use super::{
    catalog::Contract,
    schema::{Form, Schema},
};
use crate::{
    config::Config,
    error::{Error, Result},
};

/// What a registry has under one subject.
pub struct Subject<'a> {
    client: &'a Client,
    pub name: String,
    versions: Option<Vec<Registered>>,
}

impl<'a> Subject<'a> {
    /// The contract's subjects, each with the versions that go under it.
    pub fn all_of(client: &'a Client, config: &Config, contract: &Contract) -> Vec<(Self, Vec<u32>)> {
        let mut subjects: BTreeMap<String, Vec<u32>> = BTreeMap::new();
        for (&version, schema) in &contract.versions {
            subjects.entry(config.prefixed(&contract.subject(schema))).or_default().push(version);
        }
        subjects
            .into_iter()
            .map(|(name, versions)| (Self { client, name, versions: None }, versions))
            .collect()
    }

    /// As they were when first asked for.
    pub async fn versions(&mut self) -> Result<&[Registered]> {
        if self.versions.is_none() {
            self.versions = Some(self.client.versions(&self.name).await?);
        }
        Ok(self.versions.as_deref().unwrap_or_default())
    }

    /// The id of the schema's very text or else, given a `form`, of the newest version that is equal in it.
    pub async fn find(&mut self, schema: &Schema, form: Option<Form>) -> Result<Option<u32>> {
        let exact = self.client.look_up(&self.name, &schema.self_contained()).await?;
        let (None, Some(form)) = (exact, form) else { return Ok(exact) };
        let wanted = Some(schema.form(form));
        let mut newest_first = self.versions().await?.iter().rev();
        Ok(newest_first
            .find(|it| it.schema.as_ref().map(|schema| schema.form(form)) == wanted)
            .map(|it| it.id))
    }

    async fn unregistered(&mut self, label: &str, schema: &Schema) -> Result<Error> {
        let (name, ours) = (self.name.clone(), schema.form(Form::Meaning));
        let newest =
            self.versions().await?.iter().rev().find_map(|it| Some((it.version, it.schema.as_ref()?)));
        let detail = newest.map_or("which is missing or deleted".into(), |(version, theirs)| {
            let theirs = theirs.form(Form::Meaning);
            let same = ours.chars().zip(theirs.chars()).take_while(|(a, b)| a == b).count();
            let excerpt =
                |form: &str| form.chars().skip(same.saturating_sub(40)).take(120).collect::<String>();
            format!(
                "whose version {version} first differs here:\n  ours:   {}\n  theirs: {}",
                excerpt(&ours),
                excerpt(&theirs)
            )
        });
        Ok(Error::usage(
            format!("`registry.register` is false, and {label} is not under the subject `{name}`, {detail}"),
            "run `outboxd schema push` with credentials that may write",
        ))
    }
}

/// Each version's id, registering those that the registry lacks if `may_register`.
pub async fn ids(
    client: &Client,
    config: &Config,
    contract: &Contract,
    may_register: bool,
) -> Result<BTreeMap<u32, u32>> {
    let mut ids = BTreeMap::new();
    for (mut subject, versions) in Subject::all_of(client, config, contract) {
        for version in versions {
            let (schema, label) = (&contract.versions[&version], format!("{} v{version}", contract.name));
            let id = match subject
                .find(schema, Some(if may_register { Form::Exact } else { Form::Meaning }))
                .await?
            {
                Some(id) => id,
                None if may_register => {
                    client.register(&subject.name, &schema.self_contained()).await.map_err(|error| Error {
                        message: format!("cannot register {label}: {}", error.message),
                        ..error
                    })?
                }
                None => return Err(subject.unregistered(&label, schema).await?),
            };
            ids.insert(version, id);
        }
    }
    Ok(ids)
}
