//! Reads events back as JSON lines, as a `read_committed` consumer sees them.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde::Serialize;

use crate::{
    batch::TopicState,
    config::Config,
    contract::{Contracts, Decoder},
    error::{Error, Result},
    kafka::{Cluster, Message, Reader, Span, checkpoints},
};

/// Lines are passed on in pieces of about this size, and whenever there is nothing more to read.
const PIECE_BYTES: usize = 64 << 10;

#[derive(Debug, Clone, Default)]
pub struct Options {
    pub topic: Option<String>,
    pub since: Option<Duration>,
    pub follow: bool,
}

/// `write` says whether anyone still reads.
pub async fn tail(
    config: Config,
    options: &Options,
    mut write: impl FnMut(&[u8]) -> Result<bool>,
) -> Result<()> {
    let config = Arc::new(config);
    let (contracts, cluster) = (Contracts::load(&config)?, Cluster::reach(&config).await?);
    let mut decoder = Decoder::new(&config, &contracts)?;
    let mut lines = Vec::new();
    let mut followed = Vec::new();
    for (topic, partitions) in topics(&cluster, &contracts, options.topic.as_deref())? {
        let spans = spans(&cluster, &topic, partitions, options.since)?;
        let reader = Reader::new(&config, &topic)?;
        reader.seek(&spans)?;
        while let Some(message) = reader.next()? {
            write_line(&topic, &message, &mut decoder, &mut lines).await?;
            if lines.len() >= PIECE_BYTES && !write(&std::mem::take(&mut lines))? {
                return Ok(());
            }
        }
        if options.follow {
            let reader = Reader::following(&config, &topic)?;
            reader.seek(
                &spans.iter().map(|&span| Span { from: span.to, to: i64::MAX, ..span }).collect::<Vec<_>>(),
            )?;
            followed.push((topic, reader));
        }
    }
    while write(&std::mem::take(&mut lines))? && options.follow {
        for (topic, reader) in &followed {
            let limit = lines.len() + PIECE_BYTES;
            while lines.len() < limit
                && let Some(message) = reader.poll(Duration::ZERO)?
            {
                write_line(topic, &message, &mut decoder, &mut lines).await?;
            }
        }
        if lines.is_empty() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
    Ok(())
}

/// The topic that was asked for, with or without `topic_prefix`, or else all that the relay writes to.
fn topics(cluster: &Cluster, contracts: &Contracts, asked: Option<&str>) -> Result<Vec<(String, u32)>> {
    let config = cluster.config();
    let names: Vec<_> = match asked {
        Some(name) => vec![config.prefixed(name), name.to_owned()],
        None => {
            let used = checkpoints::peek(cluster)?
                .into_iter()
                .flat_map(|checkpoint| checkpoint.partitions.into_keys());
            contracts.topics(config).into_iter().chain(used).collect()
        }
    };
    let mut states = cluster.describe(names.clone())?;
    let found = names.into_iter().filter_map(|name| match states.remove(&name)? {
        TopicState::Ready(info) => Some((name, info.partitions)),
        TopicState::Missing | TopicState::Forbidden => None,
    });
    let found: Vec<_> = found.take(if asked.is_some() { 1 } else { usize::MAX }).collect();
    if found.is_empty() {
        let what = asked
            .map_or("none of the relay's topics exists".into(), |name| format!("there is no topic `{name}`"));
        return Err(Error::usage(
            format!("{what} that this user may see"),
            "check the name, or run `outboxd setup`",
        ));
    }
    Ok(found)
}

fn spans(cluster: &Cluster, topic: &str, partitions: u32, since: Option<Duration>) -> Result<Vec<Span>> {
    let spans = cluster.settled(topic, partitions)?;
    let Some(since) = since else { return Ok(spans) };
    let millis = jiff::Timestamp::now().as_millisecond().saturating_sub_unsigned(since.as_millis() as u64);
    cluster.since(topic, spans, millis)
}

#[derive(Serialize)]
struct Envelope<'a> {
    topic: &'a str,
    partition: i32,
    offset: i64,
    timestamp: Option<String>,
    key: Option<std::borrow::Cow<'a, str>>,
    headers: BTreeMap<&'a str, Option<std::borrow::Cow<'a, str>>>,
}

/// A value that cannot be decoded gives an `error` member in place of `value`, and the other events still show.
async fn write_line(
    topic: &str,
    message: &Message<'_>,
    decoder: &mut Decoder,
    line: &mut Vec<u8>,
) -> Result<()> {
    let time = message.timestamp_millis().and_then(|millis| jiff::Timestamp::from_millisecond(millis).ok());
    let envelope = Envelope {
        topic,
        partition: message.partition(),
        offset: message.offset(),
        timestamp: time.map(|time| time.to_string()),
        key: message.key().map(String::from_utf8_lossy),
        headers: message.headers().map(|(name, value)| (name, value.map(String::from_utf8_lossy))).collect(),
    };
    serde_json::to_writer(&mut *line, &envelope).expect("text and numbers, written to memory");
    line.pop();
    let before_value = line.len();
    line.extend(b",\"value\":");
    let schema = envelope.headers.get("ce_dataschema").and_then(Option::as_deref);
    match message.value() {
        None => line.extend(b"null"),
        Some(value) => match decoder.write_json(value, schema, line).await {
            Err(error) if error.kind != crate::error::Kind::Unavailable => {
                line.truncate(before_value);
                line.extend(format!(",\"error\":{}", serde_json::Value::from(error.message)).bytes());
            }
            outcome => outcome?,
        },
    }
    line.extend(b"}\n");
    Ok(())
}
