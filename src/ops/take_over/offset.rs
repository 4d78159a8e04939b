//! Debezium's stored offset, as Kafka Connect's REST API gives it.

use serde::Deserialize;
use serde_json::Value;

use super::unproved;
use crate::{
    error::{Error, Result},
    event::Micros,
    position::Lsn,
};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Offset {
    /// Every transaction that commits before this is published.
    pub settled: Lsn,
    pub within: Option<Within>,
    /// The id of the last transaction that the connector saw.
    pub transaction: Option<u32>,
}

/// A place inside a transaction. The offset of a row is always one, also when the row is the transaction's last.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Within {
    pub commit_time: Micros,
    pub change: Lsn,
    /// How many rows at `change` are published, at least.
    pub rows: u16,
}

#[derive(Deserialize)]
struct Stored {
    lsn: u64,
    lsn_proc: Option<u64>,
    lsn_commit: Option<u64>,
    /// Since Debezium 3.7.
    lsn_events_processed: Option<u16>,
    ts_usec: Option<Micros>,
    #[serde(rename = "txId")]
    transaction: Option<u64>,
    #[serde(rename = "messageType")]
    message_type: Option<String>,
    snapshot: Option<Value>,
    #[serde(default)]
    snapshot_completed: bool,
    #[serde(default)]
    last_snapshot_record: bool,
    incremental_snapshot_collections: Option<Value>,
}

impl Offset {
    /// Takes the answer to `GET /connectors/NAME/offsets`, or the offset alone. `None` if the connector has none.
    pub fn read(document: &Value) -> Result<Option<Self>> {
        let malformed = |cause: &str| {
            Error::usage(
                format!("this is not the offset of a Debezium Postgres connector: {cause}"),
                "give the connector's URL, or a file with the answer to `GET /connectors/NAME/offsets`",
            )
        };
        let offset = match document["offsets"].as_array().map(Vec::as_slice) {
            None => document,
            Some([]) => return Ok(None),
            Some([only]) => &only["offset"],
            Some(_) => return Err(malformed("it has several; leave only the one of today's `topic.prefix`")),
        };
        let stored = Stored::deserialize(offset)
            .map_err(|_| malformed("`lsn` or another member is missing or wrong"))?;
        let is_snapshot = stored.snapshot.is_some_and(|kind| kind != false);
        let has_ended = stored.snapshot_completed || stored.last_snapshot_record;
        if (is_snapshot && !has_ended) || stored.incremental_snapshot_collections.is_some() {
            return Err(unproved(
                "the connector was stopped in the middle of a snapshot",
                "resume it, let the snapshot end, and stop it again",
            ));
        }
        let change = Lsn(stored.lsn_proc.unwrap_or(stored.lsn));
        let within = |rows| stored.ts_usec.map(|commit_time| Within { commit_time, change, rows });
        Ok(Some(Self {
            settled: stored.lsn_commit.map_or(change, Lsn),
            // A snapshot's id has the epoch in its upper half.
            transaction: stored.transaction.map(|id| id as u32),
            within: match stored.message_type.as_deref() {
                _ if is_snapshot => None,
                Some("INSERT") => within(stored.lsn_events_processed.unwrap_or(1).max(1)),
                Some("BEGIN" | "UPDATE" | "DELETE" | "TRUNCATE") => within(0),
                // Releases before 2.0 do not say what the change was.
                None if stored.lsn_proc.is_some() && stored.lsn_proc != stored.lsn_commit => within(0),
                _ => None,
            },
        }))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_offset_names_a_commit_or_a_place_within_a_transaction() {
        let read = |offset| Offset::read(&json!({"offsets": [{"offset": offset}]})).unwrap().unwrap();
        let row = json!({"lsn": 9, "lsn_proc": 9, "lsn_commit": 5, "ts_usec": 7, "messageType": "INSERT"});
        let within = Within { commit_time: 7, change: Lsn(9), rows: 1 };
        assert_eq!(read(row), Offset { settled: Lsn(5), within: Some(within), transaction: None });
        let commit = json!({"lsn": 9, "lsn_proc": 9, "lsn_commit": 9, "ts_usec": 7, "messageType": "COMMIT"});
        assert_eq!(read(commit), Offset { settled: Lsn(9), within: None, transaction: None });
        let snapshot = json!({"lsn": 9, "ts_usec": 7, "snapshot": "INITIAL", "snapshot_completed": true});
        assert_eq!(read(snapshot), Offset { settled: Lsn(9), within: None, transaction: None });
    }

    #[test]
    fn an_unfinished_snapshot_is_refused_and_another_document_is_bad_input() {
        let exit_code = |document| Offset::read(&document).unwrap_err().exit_code();
        assert_eq!(exit_code(json!({"lsn": 9, "snapshot": "INITIAL", "snapshot_completed": false})), 4);
        assert_eq!(exit_code(json!({"lsn": 9, "snapshot": true})), 4);
        assert_eq!(exit_code(json!({"lsn": 9, "incremental_snapshot_collections": "[]"})), 4);
        assert_eq!(exit_code(json!({"name": "outbox", "config": {}})), 2);
        assert_eq!(exit_code(json!({"offsets": [{"offset": {"lsn": 1}}, {"offset": {"lsn": 2}}]})), 2);
    }
}
