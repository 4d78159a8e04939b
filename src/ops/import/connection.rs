//! How the connector reaches Postgres and Kafka.

use super::{Import, settings::Settings, simple_name, variable_in};
use crate::ops::draft::quoted;

/// Debezium's `database.*` options, and libpq's names for them.
const CONNECTION: [(&str, &str); 8] = [
    ("hostname", "host"),
    ("port", "port"),
    ("user", "user"),
    ("dbname", "dbname"),
    ("sslmode", "sslmode"),
    ("sslrootcert", "sslrootcert"),
    ("sslcert", "sslcert"),
    ("sslkey", "sslkey"),
];

impl Import<'_> {
    pub(super) fn postgres(&mut self) {
        let mut words = Vec::new();
        for (option, keyword) in CONNECTION {
            let option = format!("database.{option}");
            if let Some(value) = self.connector.take(&option) {
                words.push((keyword, conninfo_value(&self.template(&option, &value))));
            }
        }
        let has = |wanted| words.iter().any(|(keyword, _)| *keyword == wanted);
        if has("sslkey") {
            self.check_by_hand(
                "`database.sslkey` names a key for Java, and outboxd reads PEM",
                "convert it with `openssl pkey -inform DER`, and correct `postgres.url`",
            );
        }
        if self.connector.take("database.sslpassword").is_some() {
            words.push(("sslpassword", "'${DATABASE_SSLPASSWORD}'".into()));
        }
        let password = self.connector.take("database.password");
        self.draft.section("postgres");
        if ["host", "dbname"].iter().all(|wanted| words.iter().any(|(keyword, _)| keyword == wanted)) {
            let words: Vec<_> = words.iter().map(|(keyword, value)| format!("{keyword}={value}")).collect();
            self.draft.set("url", quoted(&words.join(" ")));
        } else {
            self.draft.set("url", quoted("${DATABASE_URL}"));
        }
        if let Some(password) = password {
            let variable = variable_in(&password).unwrap_or("DATABASE_PASSWORD");
            self.draft.set("password", quoted(&format!("${{{variable}}}")));
        }
        self.slot();
    }

    fn slot(&mut self) {
        let names = [("slot", "debezium"), ("publication", "dbz_publication")].map(|(setting, default)| {
            let option = format!("{setting}.name");
            let name = self.connector.take_or(&option, default);
            (setting, self.template(&option, &name))
        });
        let anew = "outboxd needs a slot of its own, and `setup --take-over` cannot be used";
        let is_dropped = self.connector.take_flag("slot.drop.on.stop") == Some(true);
        if !self.connector.take_or("plugin.name", "decoderbufs").eq_ignore_ascii_case("pgoutput") {
            self.refuse(
                "plugin.name",
                &format!("it is not pgoutput (the default is decoderbufs), so {anew}"),
            );
        } else if is_dropped {
            self.refuse("slot.drop.on.stop", &format!("stopping the connector drops its slot, so {anew}"));
        } else {
            names.iter().for_each(|(setting, name)| self.draft.set(setting, quoted(name)));
        }
    }

    pub(super) fn kafka(&mut self) {
        let mut producer = self.worker.take_under("producer.");
        producer.overlay(self.connector.take_under("producer.override."));
        let brokers = producer.take("bootstrap.servers").or_else(|| self.worker.take("bootstrap.servers"));
        let brokers =
            brokers.map_or("${KAFKA_BROKERS}".into(), |list| self.template("bootstrap.servers", &list));
        self.draft.section("kafka");
        self.draft.set("brokers", quoted(&brokers));

        let placement = "keys are placed by murmur2, so they may move to other partitions";
        if producer.take("partitioner.class").is_some_and(|class| simple_name(&class) != "DefaultPartitioner")
        {
            self.refuse("partitioner.class", placement);
        }
        if producer.take_flag("partitioner.ignore.keys") == Some(true) {
            self.refuse("partitioner.ignore.keys", placement);
        }
        if producer.take("interceptor.classes").is_some() {
            self.refuse("interceptor.classes", "records go out without what the interceptors add");
        }
        let properties = self.security(producer);
        if !properties.is_empty() {
            self.draft.section("kafka.properties");
            properties.iter().for_each(|(name, value)| self.draft.set(name, quoted(value)));
        }
    }

    /// The producer's other settings tune a Java client, and librdkafka has its own.
    fn security(&mut self, mut producer: Settings) -> Vec<(&'static str, String)> {
        let mut properties = Vec::new();
        for name in ["security.protocol", "sasl.mechanism"] {
            if let Some(value) = producer.take(name).or_else(|| self.worker.take(name)) {
                properties.push((name, self.template(name, &value)));
            }
        }
        let mechanism = properties.iter().find(|(name, _)| *name == "sasl.mechanism");
        let takes_password =
            mechanism.map(|(_, it)| it == "PLAIN" || it.starts_with("SCRAM") || it.contains("${"));
        if takes_password == Some(false) {
            self.refuse("sasl.mechanism", "the login is not carried over; set it up under [kafka] by hand");
            properties.retain(|(name, _)| *name != "sasl.mechanism");
        }
        let mut has = |names: [&str; 2]| {
            names.iter().any(|name| producer.take(name).or_else(|| self.worker.take(name)).is_some())
        };
        let variables = [
            (takes_password == Some(true), "sasl.username", "${KAFKA_USERNAME}"),
            (takes_password == Some(true), "sasl.password", "${KAFKA_PASSWORD}"),
            (
                has(["ssl.truststore.location", "ssl.truststore.certificates"]),
                "ssl.ca.location",
                "${KAFKA_CA_PEM_FILE}",
            ),
        ];
        properties.extend(variables.iter().filter(|it| it.0).map(|&(_, name, value)| (name, value.into())));
        if has(["ssl.keystore.location", "ssl.keystore.key"]) {
            properties.push(("ssl.certificate.location", "${KAFKA_CERTIFICATE_PEM_FILE}".into()));
            properties.push(("ssl.key.location", "${KAFKA_KEY_PEM_FILE}".into()));
        }
        properties
    }
}

fn conninfo_value(text: &str) -> String {
    if text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-/,:".contains(&byte)) {
        return text.to_owned();
    }
    format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'"))
}
