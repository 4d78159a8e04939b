//! Where Debezium's offset comes from: Kafka Connect's REST API, or a file. Only reads, and never shows the URL.

use std::{path::PathBuf, time::Duration};

use serde_json::Value;

use super::{offset::Offset, unproved};
use crate::{
    config::Config,
    error::{Error, Result},
    ops::import::settings::read_file,
};

const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub enum Connector {
    /// Such as `http://connect:8083/connectors/outbox`.
    Url(String),
    OffsetFile(PathBuf),
}

impl From<String> for Connector {
    fn from(text: String) -> Self {
        match text.contains("://") {
            true => Self::Url(text.trim_end_matches('/').trim_end_matches("/offsets").to_owned()),
            false => Self::OffsetFile(text.into()),
        }
    }
}

impl Connector {
    /// Whether Connect vouches that this relay's slot is that of a stopped connector. A file cannot.
    pub(super) async fn is_stopped(&self, config: &Config) -> Result<bool> {
        let Self::Url(url) = self else { return Ok(false) };
        let settings = get(url, "config").await?;
        for (setting, default, ours) in
            [("slot", "debezium", config.slot()), ("publication", "dbz_publication", config.publication())]
        {
            let theirs = settings[format!("{setting}.name")].as_str().unwrap_or(default).trim();
            if theirs != ours && !theirs.contains("${") {
                return Err(Error::usage(
                    format!("the connector reads the {setting} `{theirs}`, and this relay `{ours}`"),
                    format!("set `postgres.{setting}`, as `outboxd import debezium` does"),
                ));
            }
        }
        match get(url, "status").await?["connector"]["state"].as_str() {
            Some("STOPPED") => Ok(true),
            state => Err(unproved(
                format!("the connector is {}, not STOPPED", state.unwrap_or("in an unknown state")),
                "stop it with `PUT /connectors/NAME/stop`; pausing is not enough",
            )),
        }
    }

    pub(super) async fn offset(&self) -> Result<Option<Offset>> {
        Offset::read(&match self {
            Self::Url(url) => get(url, "offsets").await?,
            Self::OffsetFile(path) => serde_json::from_str(&read_file(path)?).map_err(|cause| {
                Error::usage(
                    format!("{} is not valid JSON: {cause}", path.display()),
                    "save the answer to `GET /connectors/NAME/offsets` in it",
                )
            })?,
        })
    }
}

async fn get(url: &str, resource: &str) -> Result<Value> {
    let answer = async {
        let client = reqwest::Client::builder().timeout(PATIENCE).build()?;
        client.get(format!("{url}/{resource}")).send().await?.error_for_status()?.json().await
    };
    answer.await.map_err(|cause: reqwest::Error| {
        let is_lasting = cause.is_builder() || cause.status().is_some_and(|status| status.is_client_error());
        let error = if is_lasting { Error::usage } else { Error::unavailable };
        let cause = cause.without_url();
        let root = std::iter::successors(Some(&cause as &dyn std::error::Error), |it| it.source()).last();
        error(
            format!("cannot get the connector's {resource} from Kafka Connect: {}", root.unwrap_or(&cause)),
            "give a URL such as http://connect:8083/connectors/NAME (Kafka 3.5 or later), or a file with the offset",
        )
    })
}
