//! Drafts `outboxd.toml` for an existing table. A column is mapped only if its name leaves no doubt.

use std::path::Path;

use super::draft::{Draft, quoted, relay_name, verbatim};
use crate::{
    config::Config,
    error::{Error, Result},
    event::{
        Column,
        ColumnKind::{self, Bytea, Json, Number, Text, Timestamp, Timestamptz},
    },
    postgres::Database,
};

/// Names are compared in lower case and without underscores.
struct Part {
    setting: &'static str,
    kinds: &'static [ColumnKind],
    /// Names that mean this part and no other, the most telling first.
    sure: &'static str,
    /// Endings of names that may mean it.
    possible: &'static str,
    doubt: &'static str,
}

const PARTS: [Part; 7] = [
    Part {
        setting: "id",
        kinds: &[Text, Number],
        sure: "eventid messageid id uuid",
        possible: "id sequence seq",
        doubt: "required: what is unique to each event",
    },
    Part {
        setting: "payload",
        kinds: &[Json, Text, Bytea],
        sure: "payload eventpayload content body data eventdata messagebody",
        possible: "payload data message event value state details json",
        doubt: "required: the event itself",
    },
    Part {
        setting: "type",
        kinds: &[Text],
        sure: "eventtype messagetype type eventname",
        possible: "type name kind",
        doubt: "picks the contract",
    },
    Part {
        setting: "key",
        kinds: &[Text, Number, Bytea],
        sure: "partitionkey messagekey eventkey key aggregateid",
        possible: "key id subject",
        doubt: "events are ordered only within a key; it may also be { payload = \"/pointer\" }",
    },
    Part {
        setting: "headers",
        kinds: &[Json, Text],
        sure: "headers",
        possible: "headers metadata",
        doubt: "if it is a JSON object",
    },
    Part {
        setting: "created_at",
        kinds: &[Timestamptz, Timestamp],
        sure: "createdat createdon occurredat occurredon created timestamp",
        possible: "createdat createdon occurredat occurredon created timestamp time date utc",
        doubt: "if it is when the event happened; without a zone it needs `timezone` in each event.toml",
    },
    Part {
        setting: "version",
        kinds: &[Number, Text],
        sure: "",
        possible: "version",
        doubt: "only if it is the schema's version, and no lock counter",
    },
];

/// Connects to `DATABASE_URL`.
pub async fn from_table(table: &str) -> Result<String> {
    if std::env::var_os("DATABASE_URL").is_none() {
        return Err(Error::usage(
            "DATABASE_URL is not set",
            "export DATABASE_URL=postgres://..., to read the table",
        ));
    }
    let mut draft = Draft::default();
    draft.set("name", quoted(&relay_name(table)));
    draft.section("postgres");
    draft.set("url", quoted("${DATABASE_URL}"));
    draft.section("kafka");
    draft.set("brokers", quoted("localhost:9092"));
    draft.comment("partitioner = \"crc32\"  # if librdkafka has written these topics so far");
    draft.section("registry");
    draft.set("url", quoted("http://localhost:8081"));
    draft.section("outbox");
    draft.set("table", verbatim(table));
    let config = Config::parse(&draft.to_string(), Path::new("--from-table"))?;
    let columns = Database::connect(&config).await?.table_columns().await?.ok_or_else(|| {
        Error::usage(
            format!("the table {table} does not exist"),
            r#"write its name as in SQL; one with capitals needs quotes: '"Shop"."OutboxMessages"'"#,
        )
    })?;
    map_columns(&columns, &mut draft);
    Ok(draft.to_string())
}

fn plain(column: &Column) -> String {
    column.name.to_lowercase().replace('_', "")
}

fn map_columns(columns: &[Column], draft: &mut Draft) {
    let mut free: Vec<_> = columns.iter().collect();
    let mut claim = |names: &str, kinds: &[ColumnKind]| {
        let is = |name, column: &Column| {
            plain(column) == name && kinds.contains(&column.kind) && column.kind != Timestamp
        };
        let index =
            names.split_whitespace().find_map(|name| free.iter().position(|column| is(name, column)))?;
        Some(free.remove(index))
    };
    let sure = PARTS.each_ref().map(|part| claim(part.sure, part.kinds));
    let topic = claim("topic topicname destination", &[Text]);

    draft.section("outbox.columns");
    for (part, sure) in PARTS.iter().zip(sure) {
        if let Some(column) = sure {
            draft.set(part.setting, verbatim(&column.name));
            continue;
        }
        let may_be = |column: &&&Column| {
            part.kinds.contains(&column.kind)
                && part.possible.split(' ').any(|ending| plain(column).ends_with(ending))
        };
        let mut guesses: Vec<_> = free.iter().filter(may_be).map(|column| verbatim(&column.name)).collect();
        if guesses.is_empty() && matches!(part.setting, "id" | "payload" | "key") {
            guesses.push(quoted("COLUMN"));
        }
        guesses
            .iter()
            .for_each(|guess| draft.comment(format!("{} = {guess}  # {}", part.setting, part.doubt)));
    }
    if !free.is_empty() {
        let names: Vec<_> = free.iter().map(|column| column.name.as_str()).collect();
        draft.comment(format!("Not mapped: {}", names.join(", ")));
    }
    match topic {
        Some(column) => {
            draft.section("passthrough");
            draft.set("topic", verbatim(&format!("{{{}}}", column.name)));
        }
        None => {
            draft.comment("Draft a contract with `outboxd schema infer TYPE`, or send rows as they are:");
            draft.comment("[passthrough]");
            draft.comment("topic = \"events\"");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(columns: &[(&str, ColumnKind)]) -> Vec<String> {
        let columns: Vec<_> =
            columns.iter().map(|&(name, kind)| Column { name: name.into(), kind }).collect();
        let mut draft = Draft::default();
        map_columns(&columns, &mut draft);
        let text = draft.to_string();
        text.lines()
            .filter(|line| line.contains(" = "))
            .map(|line| line.split("  #").next().unwrap().replace('"', ""))
            .collect()
    }

    #[test]
    fn what_is_unsure_is_a_comment() {
        assert_eq!(
            lines(&[
                ("Id", Text),
                ("Type", Text),
                ("Content", Json),
                ("OccurredOnUtc", Timestamp),
                ("Version", Number)
            ]),
            [
                "id = Id",
                "payload = Content",
                "type = Type",
                "# key = COLUMN",
                "# created_at = OccurredOnUtc",
                "# version = Version",
                "# topic = events"
            ]
        );
        assert_eq!(
            lines(&[
                ("id", Number),
                ("topic", Text),
                ("order_id", Text),
                ("state", Bytea),
                ("created_at", Timestamptz)
            ]),
            [
                "id = id",
                "# payload = state",
                "# key = order_id",
                "created_at = created_at",
                "topic = {topic}"
            ]
        );
    }
}
