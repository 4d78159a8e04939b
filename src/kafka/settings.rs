//! librdkafka settings: our defaults, then the user's, then those on which the guarantees rest.

use rdkafka::{ClientConfig, error::KafkaError};

use crate::{
    config::{Config, Delivery},
    error::{Error, Result},
};

/// Each of these would break a guarantee, or is decided by a setting of outboxd's own.
const REFUSED: [(&str, &str); 15] = [
    ("bootstrap.servers", "use kafka.brokers"),
    ("metadata.broker.list", "use kafka.brokers"),
    ("transactional.id", "the ids follow from `name` and kafka.topic_prefix"),
    ("acks", "every replica in sync must acknowledge"),
    ("request.required.acks", "every replica in sync must acknowledge"),
    ("partitioner", "use kafka.partitioner"),
    ("isolation.level", "outboxd reads committed records only"),
    ("auto.offset.reset", "outboxd chooses its offsets itself"),
    ("enable.auto.commit", "outboxd commits no consumer offsets"),
    ("enable.partition.eof", "outboxd needs to see the end of a partition"),
    ("enable.gapless.guarantee", "a failed record must stop those behind it"),
    ("delivery.report.only.error", "outboxd decides which delivery reports it needs"),
    ("queuing.strategy", "records must leave in order"),
    ("plugin.library.paths", "a plugin could change or drop records"),
    ("message.max.bytes", "the limit is each topic's max.message.bytes"),
];

/// A commit that takes most of this long may have been sent twice; a smaller value would make all of them suspect.
const LEAST_RETRY_BACKOFF_MS: u64 = 50;

/// Refuses `[kafka.properties]` that librdkafka does not know or that would break a guarantee.
pub fn check_properties(config: &Config) -> Result<()> {
    let refuse = |name: &str, why: &str| {
        Err(Error::usage(
            format!("`kafka.properties`: `{name}` cannot be set: {why}"),
            "remove or correct it",
        ))
    };
    for (written, value) in &config.kafka.properties {
        // librdkafka also takes topic settings with this prefix.
        let (name, value) = (written.strip_prefix("topic.").unwrap_or(written), value.reveal()?);
        if let Some((_, why)) = REFUSED.iter().find(|(refused, _)| *refused == name) {
            return refuse(written, why);
        }
        if name == "retry.backoff.ms" && !value.parse().is_ok_and(|ms: u64| ms >= LEAST_RETRY_BACKOFF_MS) {
            return refuse(written, &format!("it must be at least {LEAST_RETRY_BACKOFF_MS}"));
        }
        if name == "enable.idempotence" && config.kafka.delivery == Delivery::ExactlyOnce && value != "true" {
            return refuse(written, "transactions need it");
        }
        if let Err(KafkaError::ClientConfig(_, why, ..)) =
            ClientConfig::new().set(written, &value).create_native_config()
        {
            return refuse(written, &why.replace(&format!("\"{value}\""), "given"));
        }
    }
    Ok(())
}

pub(super) fn build(config: &Config, defaults: &[(&str, &str)]) -> Result<ClientConfig> {
    check_properties(config)?;
    let mut settings = ClientConfig::new();
    settings
        .set("client.id", format!("outboxd-{}", config.name))
        .set("socket.keepalive.enable", "true")
        // Half of this also passes between a new client's first connection and its second.
        .set("reconnect.backoff.ms", "20")
        .set("reconnect.backoff.max.ms", "1000")
        .set("allow.auto.create.topics", "false")
        .set("enable.metrics.push", "false")
        .set("message.max.bytes", "1000000000");
    if config.kafka.token_command.is_some() {
        settings.set("security.protocol", "sasl_ssl").set("sasl.mechanism", "OAUTHBEARER");
    }
    for (name, value) in defaults {
        settings.set(*name, *value);
    }
    for (name, value) in &config.kafka.properties {
        // The settings are applied in no order, so an alias must replace our default rather than race with it.
        let name = match name.as_str() {
            "sasl.mechanisms" => "sasl.mechanism",
            "queue.buffering.max.ms" => "linger.ms",
            "compression.codec" => "compression.type",
            "max.in.flight.requests.per.connection" => "max.in.flight",
            "delivery.timeout.ms" => "message.timeout.ms",
            name => name,
        };
        settings.set(name, value.reveal()?);
    }
    settings.set("bootstrap.servers", &config.kafka.brokers);
    Ok(settings)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(property: &str) -> Result<()> {
        let text = format!("name='a'\npostgres.url=''\nkafka.brokers='b'\nkafka.properties.{property}");
        check_properties(&Config::parse(&text, "outboxd.toml".as_ref()).unwrap())
    }

    #[test]
    fn properties_that_would_break_a_guarantee_are_refused_by_name() {
        for property in
            ["acks=1", "topic.acks=1", "enable.idempotence=false", "retry.backoff.ms=1", "lingr.ms=1"]
        {
            let name = property.split('=').next().unwrap();
            assert!(check(property).unwrap_err().message.contains(name), "{property}");
        }
        assert!(!check("security.protocol='hunter2'").unwrap_err().to_string().contains("hunter2"));
        assert_eq!(check("compression.type='zstd'"), Ok(()));
    }
}
