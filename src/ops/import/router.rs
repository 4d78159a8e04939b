//! The outbox event router: the table, its columns, the topic and the headers.

use super::{
    Import,
    converters::Converter,
    settings::{Settings, items},
    simple_name,
};
use crate::{
    config::check_topic_name,
    ops::draft::{quoted, verbatim},
};

/// Connect's schemas for the key and the payload of the table that Debezium's manual gives.
const KEY_SCHEMA: &str = r#"{"type":"string","optional":false}"#;
const PAYLOAD_SCHEMA: &str =
    r#"{"type":"string","optional":true,"name":"io.debezium.data.Json","version":1}"#;

/// Options of the router that change no record that outboxd could write.
const OF_NO_CONSEQUENCE: [&str; 9] = [
    "table.field.event.schema.version",
    "table.field.additional.missing",
    "table.fields.additional.error.on.missing",
    "table.json.payload.null.behavior",
    "table.json.payload.empty.array.behavior",
    "table.op.invalid.behavior",
    "debezium.op.invalid.behavior",
    "tracing.operation.name",
    "tracing.with.context.field.only",
];

pub struct Router {
    /// Such as `transforms.outbox.`.
    prefix: String,
    settings: Settings,
}

impl Router {
    fn option(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }
}

impl Import<'_> {
    /// Refuses every other transform.
    pub(super) fn event_router(&mut self) -> Option<Router> {
        let mut router = None;
        for name in items(&self.connector.take_or("transforms", "")) {
            let prefix = format!("transforms.{name}.");
            let mut settings = self.connector.take_under(&prefix);
            let is_router = settings.take("type").is_some_and(|class| simple_name(&class) == "EventRouter");
            if is_router && router.is_none() {
                router = Some(Router { prefix, settings });
            } else {
                self.refuse(
                    &format!("transforms.{name}"),
                    "records go out as the event router alone makes them",
                );
            }
        }
        if router.is_none() {
            self.findings.clear();
            self.cannot_tell(
                "`transforms` lists no io.debezium.transforms.outbox.EventRouter, so this is no outbox connector",
                "give the file of a connector that uses the outbox event router",
            );
        }
        router
    }

    pub(super) fn outbox(&mut self, mut router: Router) {
        let table = self.table();
        self.draft.section("outbox");
        self.draft.set("table", verbatim(&table));

        let headers = self.headers(&mut router);
        self.draft.section("outbox.columns");
        self.draft.set("id", verbatim(&headers[0].1));
        for (setting, default) in [("key", "aggregateid"), ("payload", "payload")] {
            let column = router.settings.take_or(&format!("table.field.event.{setting}"), default);
            self.draft.set(setting, verbatim(&column));
        }
        // Debezium never reads this column, so only its use as a header proves that it exists.
        let event_type = router.settings.take_or("table.field.event.type", "type");
        match headers.iter().any(|(_, column)| *column == event_type) {
            true => self.draft.set("type", verbatim(&event_type)),
            false => self.draft.comment(format!("type = {}  # needed for contracts", verbatim(&event_type))),
        }
        if let Some(column) = router.settings.take("table.field.event.timestamp") {
            self.refuse(
                &router.option("table.field.event.timestamp"),
                "a record's timestamp is the commit time",
            );
            self.draft.set("created_at", verbatim(&column));
        }

        self.passthrough(&mut router);
        self.draft.section("headers");
        self.draft.set("cloudevents", false);
        headers.iter().for_each(|(name, column)| self.draft.set(name, verbatim(column)));
        self.header_converter();
        self.router_leftovers(router);
    }

    fn table(&mut self) -> String {
        let lists = ["table.include.list", "table.whitelist"].map(|option| self.connector.take(option));
        let list = lists.into_iter().flatten().next().unwrap_or_default();
        let tables: Vec<_> = items(&list).map(literal_table).collect();
        if let Some(table) = &self.options.table {
            if tables.len() > 1 {
                self.check_by_hand(
                    "`table.include.list` names several tables, and a relay reads one",
                    "give each further outbox a relay of its own; only one can take over the slot",
                );
            }
            return table.clone();
        }
        let [Some(table)] = &tables[..] else {
            self.cannot_tell(
                "`table.include.list` does not name exactly one table",
                "add --table SCHEMA.TABLE",
            );
            return String::new();
        };
        if table.contains('"') {
            self.check_by_hand(
                format!("`table.include.list` matches in any case, and the table is taken to be {table}"),
                "if it was created without quotes, remove them from `outbox.table`",
            );
        }
        table.clone()
    }

    /// Names and columns, `id` first.
    fn headers(&mut self, router: &mut Router) -> Vec<(String, String)> {
        let option = "table.fields.additional.placement";
        let mut headers = vec![("id".to_owned(), router.settings.take_or("table.field.event.id", "id"))];
        for item in items(&router.settings.take_or(option, "")) {
            let mut parts = item.split(':').map(str::trim);
            let (column, placement) = (parts.next().unwrap_or(""), parts.next().unwrap_or(""));
            let name = parts.next().unwrap_or(column);
            let is_free = name != "cloudevents" && headers.iter().all(|(taken, _)| taken != name);
            let instead = match placement.to_ascii_lowercase().as_str() {
                "header" if is_free => {
                    headers.push((name.to_owned(), column.to_owned()));
                    continue;
                }
                "header" => format!("the header name `{name}` is taken, so `{item}` is left out"),
                "envelope" => format!("the value is the payload alone, without the envelope of `{item}`"),
                "partition" => format!("the key decides the partition, not `{item}`"),
                _ => format!("`{item}` is not column:placement[:alias], and is left out"),
            };
            self.refuse(&router.option(option), &instead);
        }
        headers
    }

    fn passthrough(&mut self, router: &mut Router) {
        let topic = self.topic(router);
        let (key, mut value) = (self.converter("key.converter"), self.converter("value.converter"));
        if router.settings.take_flag("table.expand.json.payload") == Some(true) {
            self.refuse(
                &router.option("table.expand.json.payload"),
                "the value is the payload's own JSON, with the spaces, nulls, empty arrays and digits that \
                 Debezium drops, and with no schema around it",
            );
            value = Converter::Raw;
        }
        self.draft.section("passthrough");
        self.draft.set("topic", verbatim(&topic));
        self.draft.set("key_format", quoted(key.format()));
        self.draft.set("value_format", quoted(value.format()));

        self.draft.section("passthrough.debezium");
        let tombstones = router.settings.take_flag("route.tombstone.on.empty.payload").unwrap_or(false);
        self.draft.set("tombstone_on_empty_payload", tombstones);
        for (part, converter, schema, column) in [
            ("key", key, KEY_SCHEMA, "text that is NOT NULL"),
            ("value", value, PAYLOAD_SCHEMA, "json that may be NULL"),
        ] {
            if converter == (Converter::Json { with_schema: true }) {
                self.draft.set(&format!("{part}_schema"), quoted(schema));
                self.check_by_hand(
                    format!("`{part}.converter` writes the column's schema, and `{part}_schema` is that of {column}"),
                    "for another column, copy `schema` from a record; `setup --take-over` compares the two",
                );
            }
        }
    }

    fn topic(&mut self, router: &mut Router) -> String {
        let column = router.settings.take_or("route.by.field", "aggregatetype");
        let regex = router.settings.take_or("route.topic.regex", "(?<routedByValue>.*)");
        let replacement = router.settings.take_or("route.topic.replacement", "outbox.event.${routedByValue}");
        let placeholder = format!("{{{column}}}");
        let topic = match whole_value_references(&regex) {
            None => Err("route.topic.regex"),
            Some(references) => {
                substitute(&replacement, &references, &placeholder).ok_or("route.topic.replacement")
            }
        };
        topic.unwrap_or_else(|option| {
            let instead =
                "`passthrough.topic` is a legal topic name around whole columns, and must be set by hand";
            self.refuse(&router.option(option), instead);
            "SET THE TOPIC".into()
        })
    }

    fn router_leftovers(&mut self, mut router: Router) {
        if router.settings.take("tracing.span.context.field").is_some() {
            self.refuse(
                &router.option("tracing.span.context.field"),
                "no span is started and no trace header added",
            );
        }
        let is_negated = router.settings.take_flag("negate") == Some(true);
        if let Some(predicate) = router.settings.take("predicate") {
            let class = self.connector.take_or(&format!("predicates.{predicate}.type"), "");
            // Such a predicate only keeps heartbeats and other tables away from the router.
            if simple_name(&class) != "TopicNameMatches" {
                self.refuse(&router.option("predicate"), "every row of the table is routed");
            } else if is_negated {
                self.check_by_hand(
                    format!("`{}` is taken to let the outbox through", router.option("predicate")),
                    "check that its pattern does not match the outbox",
                );
            }
        }
        for (name, _) in
            router.settings.rest().filter(|(name, _)| !OF_NO_CONSEQUENCE.contains(&name.as_str()))
        {
            self.ignored(&format!("{}{name}", router.prefix), "the event router has no such option");
        }
    }
}

/// The table as SQL, if the regular expression is only a name.
fn literal_table(regex: &str) -> Option<String> {
    let name = regex.trim_start_matches('^').trim_end_matches('$').replace("\\.", ".").replace("[.]", ".");
    let part = |part: &str| {
        let is_name = !part.is_empty() && part.chars().all(|c| c.is_alphanumeric() || c == '_' || c == '-');
        let is_bare = !part.contains(|c: char| c.is_uppercase() || c == '-');
        is_name.then(|| if is_bare { part.to_owned() } else { format!("\"{part}\"") })
    };
    let (schema, table) = name.split_once('.')?;
    Some(format!("{}.{}", part(schema)?, part(table)?))
}

/// The ways in which a replacement can name the whole value, if `regex` matches every value whole.
fn whole_value_references(regex: &str) -> Option<Vec<String>> {
    let regex = regex.trim_start_matches('^').trim_end_matches('$');
    let mut references = vec!["$0".to_owned()];
    let mut body = regex;
    if let Some(group) = regex.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')) {
        references.push("$1".into());
        body = group;
        if let Some((name, rest)) = group.strip_prefix("?<").and_then(|rest| rest.split_once('>')) {
            references.push(format!("${{{name}}}"));
            body = rest;
        }
    }
    matches!(body, ".*" | ".+").then_some(references)
}

/// A Java replacement as a topic template. `None` if it names another group or could never be a topic.
fn substitute(replacement: &str, references: &[String], placeholder: &str) -> Option<String> {
    let (mut template, mut example, mut rest) = (String::new(), String::new(), replacement);
    while !rest.is_empty() {
        if let Some(after) = references.iter().find_map(|reference| rest.strip_prefix(reference.as_str())) {
            template += placeholder;
            example.push('x');
            rest = after;
            continue;
        }
        let mut chars = rest.strip_prefix('\\').unwrap_or(rest).chars();
        let literal = chars.next()?;
        template.push(literal);
        example.push(literal);
        rest = chars.as_str();
    }
    check_topic_name(&example).is_ok().then_some(template)
}
