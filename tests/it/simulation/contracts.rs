//! Events that say themselves what is wrong with them, and a router that reads it.

use std::sync::{Arc, LazyLock};

use outboxd::event::{Cause, Column, ColumnKind, Fault, Identity, Key, Origin, Record, Route, Row};

/// With these contracts every payload fits.
pub const LAST_VERSION: u8 = 3;

pub const ORDERS: &str = "orders";
/// Missing at first.
pub const LATE: &str = "late";
/// Rejects every record at first.
pub const STRICT: &str = "strict";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Event {
    /// Rises in commit order.
    pub id: u32,
    pub key: Option<u8>,
    /// `None` for a row that is no event.
    pub topic: Option<&'static str>,
    /// The first version of the contracts that it fits.
    pub needs: u8,
    /// Whether its key is unreadable until then.
    pub hides_key: bool,
}

impl Event {
    pub fn row(self) -> Row {
        static COLUMNS: LazyLock<Arc<[Column]>> = LazyLock::new(|| {
            ["id", "key", "topic", "needs", "hides_key"]
                .map(|name| Column { name: name.into(), kind: ColumnKind::Text })
                .into()
        });
        let [id, needs] = [self.id, self.needs.into()].map(|number| number.to_string());
        let key = self.key.map(|key| key.to_string());
        let values = [Some(&*id), key.as_deref(), self.topic, Some(&*needs), self.hides_key.then_some("t")];
        Row::new(COLUMNS.clone(), values)
    }

    fn of(row: &Row) -> Self {
        Self {
            id: row.value(0).unwrap().parse().unwrap(),
            key: row.value(1).map(|key| key.parse().unwrap()),
            topic: [ORDERS, LATE, STRICT].into_iter().find(|&topic| Some(topic) == row.value(2)),
            needs: row.value(3).unwrap().parse().unwrap(),
            hides_key: row.value(4).is_some(),
        }
    }
}

pub struct Contracts {
    pub version: u8,
}

impl Route for Contracts {
    fn route(&mut self, row: &Row, _: Origin, record: &mut Record) -> Result<bool, Fault> {
        let event = Event::of(row);
        let Some(topic) = event.topic else { return Ok(false) };
        if event.needs > self.version {
            return Err(Fault::new(Cause::Payload, "does not fit"));
        }
        topic.clone_into(&mut record.topic);
        match event.key {
            Some(key) => record.key.start().push(key),
            None => record.key.set_null(),
        }
        record.value.start().extend(event.id.to_be_bytes());
        Ok(true)
    }

    fn identify(&mut self, row: &Row) -> Identity {
        let event = Event::of(row);
        let key = match event.key {
            _ if event.hides_key && event.needs > self.version => Key::Unreadable,
            Some(key) => Key::Bytes(vec![key]),
            None => Key::Null,
        };
        Identity { id: event.id.to_string(), event_type: None, key, created_at: None }
    }

    fn with_payload(&self, row: &Row, _: &[u8]) -> Result<Row, Fault> {
        Ok(Event { needs: 0, ..Event::of(row) }.row())
    }
}
