//! The connector's options that have no setting to become: those that must be refused, and those that can go.

use super::{Import, settings::items};
use crate::report::Finding;

/// An option, the values that change nothing, and what outboxd does instead of the others.
/// A name that ends in a dot stands for all that start so.
const REFUSED: [(&str, &[&str], &str); 15] = [
    ("binary.handling.mode", &["bytes"], "bytea goes out as its bytes"),
    ("column.blacklist", &[], "columns go out as they are"),
    ("column.exclude.list", &[], "columns go out as they are"),
    ("column.mask.", &[], "columns go out unmasked"),
    ("column.propagate.source.type", &[], "schemas carry no source types"),
    ("column.truncate.", &[], "columns go out whole"),
    ("converters", &[], "columns go out as they are"),
    ("database.sslfactory", &[], "TLS follows `sslmode` in `postgres.url`"),
    ("datatype.propagate.source.type", &[], "schemas carry no source types"),
    ("post.processors", &[], "columns go out as they are"),
    ("provide.transaction.metadata", &["false"], "nothing more is written to the transaction topic"),
    ("slot.stream.params", &[], "the slot is read with pgoutput's defaults"),
    (
        "time.precision.mode",
        &["adaptive", "adaptive_time_microseconds", "microseconds"],
        "times are in microseconds",
    ),
    ("topic.creation.default.partitions", &["-1"], NEW_TOPICS),
    ("topic.creation.groups", &[], NEW_TOPICS),
];

const NEW_TOPICS: &str = "a new topic gets the broker's defaults, and where the broker creates none, \
    events wait until you do";

/// Options of Debezium and of Connect that change no outbox record: they tune, or concern what outboxd does not need.
const OF_NO_CONSEQUENCE: &str = "admin.override. column.include.list column.whitelist config.action.reload \
    connection.validation.timeout.ms connector.plugin.version consumer.override. custom. database. \
    decimal.handling.mode driver. errors. event. exactly.once.support executor. extended.headers.enabled \
    field.name.adjustment.mode flush.lsn.source guardrail. heartbeat. hstore.handling.mode include.schema. \
    include.unknown.datatypes incremental. internal. interval.handling.mode legacy. lsn.flush. max.batch.size \
    max.queue. memory. message. notification. offset.mismatch.strategy offsets.storage.topic openlineage. \
    poll.interval.ms predicates predicates. publication.autocreate.mode publish.via.partition.root query.fetch.size \
    replica.identity.autoset.values retriable. schema. signal. skip.messages.without.change skipped.operations \
    slot.failover slot.max.retries slot.retry.delay.ms snapshot. sourceinfo.struct.maker statistics. \
    status.update.interval.ms streaming.delay.ms table.blacklist table.exclude.list table.ignore.builtin tasks.max \
    tasks.max.enforce tombstones.on.delete topic.creation. topic.delimiter topic.naming.strategy topic.prefix \
    transaction. unavailable.value.placeholder xmin.fetch.interval.ms";

impl Import<'_> {
    pub(super) fn leftovers(&mut self) {
        for (name, value) in std::mem::take(&mut self.connector).rest().filter(|(_, value)| !value.is_empty())
        {
            let value = value.to_ascii_lowercase();
            let is = |pattern: &str| name == pattern || (pattern.ends_with('.') && name.starts_with(pattern));
            if let Some((_, harmless, instead)) = REFUSED.iter().find(|(pattern, ..)| is(pattern)) {
                if !harmless.contains(&value.as_str()) {
                    self.refuse(&name, instead);
                }
            } else if is("skipped.operations") && items(&value).any(|operation| operation == "c") {
                self.refuse(&name, "every insert is an event");
            } else if is("snapshot.mode") && matches!(value.as_str(), "always" | "initial_only") {
                self.refuse(&name, "outboxd streams, and sends each row once");
            } else if is("topic.creation.default.") && !is("topic.creation.default.replication.factor") {
                self.refuse(&name, NEW_TOPICS);
            } else if is("transforms.") {
                self.ignored(&name, "`transforms` does not list that transform");
            } else if !OF_NO_CONSEQUENCE.split_whitespace().any(is) {
                self.ignored(&name, "the connector has no such option");
            }
        }
    }

    pub(super) fn ignored(&mut self, name: &str, why: &str) {
        // What a stray line break leaves of a password is read as a name too.
        let is_name =
            name.contains('.') && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"._-".contains(&b));
        let name = if is_name { format!("`{name}`") } else { "a line that is no option".into() };
        self.findings.push(Finding::warning(
            "OPTION_IGNORED",
            format!("Debezium ignores {name}, and so does outboxd: {why}"),
            "nothing, if today's records are right",
        ));
    }
}
