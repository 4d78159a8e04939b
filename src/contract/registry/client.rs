//! The calls of Confluent's REST API that every compatible registry has.
//!
//! No answer is cached, and no error holds the URL's credentials.

use std::{error::Error as _, sync::Arc, time::Duration};

use reqwest::{Method, StatusCode, Url, header};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::json;

use crate::{
    config,
    contract::{compare::Level, schema::Schema, source::Source},
    error::{Error, Result},
};

const TIME_LIMIT: Duration = Duration::from_secs(15);
const MAX_ANSWER_BYTES: usize = 16 << 20;
const MAX_REFERENCES: usize = 500;
const MEDIA_TYPE: &str = "application/vnd.schemaregistry.v1+json";
const CHECK_URL: &str = "check `registry.url`: it is the address before /subjects";

pub struct Client {
    http: reqwest::Client,
    base: Url,
    settings: config::Registry,
}

#[derive(Deserialize)]
struct Identified {
    id: u32,
}

#[derive(Deserialize)]
struct Stored {
    id: Option<u32>,
    schema: String,
    references: Option<Vec<Reference>>,
}

#[derive(Deserialize)]
struct Reference {
    subject: String,
    version: i64,
}

/// One version of a subject.
pub struct Registered {
    pub version: u32,
    pub id: u32,
    /// `None` if it is not Avro.
    pub schema: Option<Arc<Schema>>,
}

impl Client {
    pub fn new(settings: &config::Registry) -> Result<Self> {
        let base =
            Url::parse(&settings.url.reveal()?).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let base = base.ok_or_else(|| {
            Error::usage("`registry.url` is not an HTTP URL", "write it as http://host:8081")
        })?;
        let mut builder = reqwest::Client::builder().timeout(TIME_LIMIT).user_agent("outboxd");
        if let Some(path) = &settings.ca {
            let unusable = |cause: String| {
                Error::usage(
                    format!("`registry.ca`: cannot use {}: {cause}", path.display()),
                    "name a PEM file of certificates",
                )
            };
            let pem = std::fs::read(path).map_err(|cause| unusable(cause.to_string()))?;
            let certificates =
                reqwest::Certificate::from_pem_bundle(&pem).map_err(|cause| unusable(causes(cause)))?;
            if certificates.is_empty() {
                return Err(unusable("it holds no certificate".into()));
            }
            builder = builder.tls_certs_merge(certificates);
        }
        let http = builder.build().map_err(|cause| {
            Error::usage(format!("cannot set up HTTP: {}", causes(cause)), "check `registry.ca`")
        })?;
        Ok(Self { http, base, settings: settings.clone() })
    }

    /// The id of exactly this text under the subject.
    pub async fn look_up(&self, subject: &str, schema: &str) -> Result<Option<u32>> {
        let found =
            self.call(Method::POST, &["subjects", subject], Some(json!({ "schema": schema }))).await?;
        Ok(found.map(|Identified { id }| id))
    }

    pub async fn register(&self, subject: &str, schema: &str) -> Result<u32> {
        let path = ["subjects", subject, "versions"];
        let made = self.call(Method::POST, &path, Some(json!({ "schema": schema }))).await?;
        made.map(|Identified { id }| id).ok_or_else(|| self.not_found(&path))
    }

    /// Oldest first; none if the subject is unknown or deleted.
    pub async fn versions(&self, subject: &str) -> Result<Vec<Registered>> {
        let mut numbers: Vec<u32> =
            self.call(Method::GET, &["subjects", subject, "versions"], None).await?.unwrap_or_default();
        numbers.sort_unstable();
        let mut versions = Vec::new();
        for version in numbers {
            let Some(stored @ Stored { id: Some(id), .. }) = self.stored(subject, version.into()).await?
            else {
                continue;
            };
            let schema = self.resolve(&format!("{subject} version {version}"), stored).await?;
            versions.push(Registered { version, id, schema: schema.map(Arc::new) });
        }
        Ok(versions)
    }

    /// `None` if the id is unknown or its schema is not Avro.
    pub async fn schema(&self, id: u32) -> Result<Option<Schema>> {
        match self.call(Method::GET, &["schemas", "ids", &id.to_string()], None).await? {
            Some(stored) => self.resolve(&format!("schema {id}"), stored).await,
            None => Ok(None),
        }
    }

    /// The subject's own level, if it has one.
    pub async fn level(&self, subject: &str) -> Result<Option<Level>> {
        let answer: Option<serde_json::Value> = self.call(Method::GET, &["config", subject], None).await?;
        Ok(answer.and_then(|answer| answer.get("compatibilityLevel")?.as_str()?.parse().ok()))
    }

    pub async fn set_level(&self, subject: &str, level: Level) -> Result<()> {
        let (path, body) = (["config", subject], json!({ "compatibility": level.upper_case() }));
        let answer: Option<serde_json::Value> = self.call(Method::PUT, &path, Some(body)).await?;
        answer.map(drop).ok_or_else(|| self.not_found(&path))
    }

    async fn stored(&self, subject: &str, version: i64) -> Result<Option<Stored>> {
        self.call(Method::GET, &["subjects", subject, "versions", &version.to_string()], None).await
    }

    async fn resolve(&self, name: &str, stored: Stored) -> Result<Option<Schema>> {
        let (mut wanted, mut seen, mut others) =
            (stored.references.unwrap_or_default(), Vec::new(), Vec::new());
        while let Some(Reference { subject, version }) = wanted.pop().filter(|_| seen.len() < MAX_REFERENCES)
        {
            if !seen.contains(&(subject.clone(), version))
                && let Some(other) = self.stored(&subject, version).await?
            {
                wanted.extend(other.references.unwrap_or_default());
                others.push(Source::new(&subject, other.schema.into()));
                seen.push((subject, version));
            }
        }
        Ok(Schema::from_sources(&Source::new(name, stored.schema.into()), &others).ok())
    }

    /// `None` is the registry's "not found".
    async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
        body: Option<serde_json::Value>,
    ) -> Result<Option<T>> {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        let mut request = self
            .http
            .request(method.clone(), url)
            .header(header::ACCEPT, format!("{MEDIA_TYPE}, application/json"));
        if let Some(token) = &self.settings.token {
            request = request.bearer_auth(token.reveal()?);
        } else if let Some(username) = &self.settings.username {
            request = request.basic_auth(
                username.reveal()?,
                self.settings.password.as_ref().map(|it| it.reveal()).transpose()?,
            );
        }
        if let Some(body) = body {
            request = request.header(header::CONTENT_TYPE, MEDIA_TYPE).body(body.to_string());
        }
        let unreachable = |cause| {
            let fix = "check that it is up, `registry.url`, and for a private CA `registry.ca`";
            Error::unavailable(format!("cannot reach {}: {}", self.name(), causes(cause)), fix)
        };
        let (mut response, mut answer) = (request.send().await.map_err(unreachable)?, Vec::new());
        while let Some(chunk) =
            response.chunk().await.map_err(unreachable)?.filter(|_| answer.len() < MAX_ANSWER_BYTES)
        {
            answer.extend_from_slice(&chunk);
        }
        let (status, call) = (response.status(), format!("{method} /{}", path.join("/")));
        if status.is_success() {
            let strange = |_| {
                Error::usage(
                    format!("{} did not answer {call} as a schema registry does", self.name()),
                    CHECK_URL,
                )
            };
            return serde_json::from_slice(&answer).map(Some).map_err(strange);
        }
        let answer: serde_json::Value = serde_json::from_slice(&answer).unwrap_or_default();
        if status == StatusCode::NOT_FOUND && answer["error_code"].as_u64().is_some_and(|code| code > 40400) {
            return Ok(None);
        }
        let reason: String = answer["message"]
            .as_str()
            .unwrap_or_default()
            .chars()
            .filter(|it| !it.is_control())
            .take(500)
            .collect();
        let message = format!(
            "{} answered {call} with {status}{}{reason}",
            self.name(),
            if reason.is_empty() { "" } else { ": " }
        );
        Err(match status.as_u16() {
            408 | 429 | 500.. => Error::unavailable(message, "wait for the registry to recover"),
            401 | 403 => Error::usage(
                message,
                "check the credentials under [registry], and their rights on this subject",
            ),
            409 => Error::usage(
                message,
                "run `outboxd schema push`, which sets the subject's level and says what is incompatible",
            ),
            422 => Error::usage(message, "check that the registry is not read-only and accepts this schema"),
            _ => Error::usage(message, CHECK_URL),
        })
    }

    fn name(&self) -> String {
        format!("the registry at {}", self.base.origin().ascii_serialization())
    }

    fn not_found(&self, path: &[&str]) -> Error {
        Error::usage(format!("{} has no /{}", self.name(), path.join("/")), CHECK_URL)
    }
}

fn causes(error: reqwest::Error) -> String {
    let error = error.without_url();
    let deepest = std::iter::successors(error.source(), |&cause| cause.source()).last();
    deepest.map_or_else(|| error.to_string(), ToString::to_string)
}
