//! Reads the held topic, and appends requests to it.

use std::cell::Cell;

use rdkafka::producer::BaseRecord;

use super::{Cluster, Message, Reader, Span, checkpoints::own_topic_exists, client::PATIENCE, native};
use crate::{
    error::{Error, Refusal, Result},
    held::{self, Content, Item, Note, State},
    ledger::{Entry, Ledger, Located},
};

/// Reading on is quicker than seeking for gaps up to this many offsets.
const NEAR: i64 = 2_000;

pub struct HeldLog {
    cluster: Cluster,
    reader: Reader,
    ledger: Ledger,
    /// The ledger holds everything before this offset.
    end: i64,
    /// Where the reader stands between fetches.
    cursor: Cell<Option<i64>>,
}

impl HeldLog {
    /// The ledger is empty until [`HeldLog::catch_up`].
    pub fn open(cluster: &Cluster) -> Result<Self> {
        let topic = cluster.config.held_topic();
        if !own_topic_exists(cluster, &topic)? {
            return Err(Error::refused(
                Refusal::CheckpointLost,
                format!("the topic `{topic}` does not exist, so events that were held may be gone"),
                "if this relay is new, run `outboxd setup`; otherwise `outboxd recover`",
            ));
        }
        let reader = Reader::new(&cluster.config, &topic)?;
        Ok(Self {
            cluster: cluster.clone(),
            reader,
            ledger: Ledger::default(),
            end: 0,
            cursor: Cell::default(),
        })
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    /// Reads on to the topic's true end, and shows `seen` each item with its offset.
    pub fn catch_up(&mut self, mut seen: impl FnMut(i64, Item)) -> Result<()> {
        let Some(span) = self.cluster.settled(&self.cluster.config.held_topic(), 1)?.pop() else {
            return Ok(());
        };
        if span.to <= self.end {
            return Ok(());
        }
        self.cursor.set(None);
        self.reader.seek(&[Span { from: span.from.max(self.end), ..span }])?;
        while let Some(message) = self.reader.next()? {
            let item = parse(&message)?;
            self.ledger.apply(message.offset(), &item);
            seen(message.offset(), item);
        }
        self.end = span.to;
        Ok(())
    }

    /// As [`HeldLog::catch_up`], beside a leader. The end may lie within one of its transactions, between an
    /// event's erasure and the decision that explains it; by a second reading that transaction is whole.
    pub fn catch_up_fully(&mut self, mut seen: impl FnMut(i64, Item)) -> Result<()> {
        self.catch_up(&mut seen)?;
        self.catch_up(seen)
    }

    /// Quick when entries are fetched oldest first. Call [`HeldLog::rest`] after the last.
    pub fn content(&self, entry: &Entry) -> Result<Content> {
        let row = held::decode_row(&self.join(&entry.row())?)?;
        Ok(Content { row, fixed_payload: entry.fix.as_ref().map(|fix| self.join(fix)).transpose()? })
    }

    pub fn state(&self, entry: &Entry) -> Result<State> {
        self.go_to(entry.state_offset)?;
        loop {
            let message = self.read()?;
            if let Item::State(state) = parse(&message)?
                && message.offset() >= entry.state_offset
                && state.sequence == entry.origin.sequence
            {
                return Ok(state);
            }
        }
    }

    /// Stops fetching ahead.
    pub fn rest(&self) -> Result<()> {
        self.cursor.take().map_or(Ok(()), |_| self.reader.seek(&[]))
    }

    fn join(&self, located: &Located) -> Result<Vec<u8>> {
        self.go_to(located.offset)?;
        let mut bytes = Vec::new();
        for key in located.chunked.keys() {
            loop {
                let message = self.read()?;
                if let Some(chunk) = message.value()
                    && message.offset() >= located.offset
                    && message.key() == Some(key.as_bytes())
                {
                    break bytes.extend_from_slice(chunk);
                }
            }
        }
        Ok(bytes)
    }

    fn go_to(&self, offset: i64) -> Result<()> {
        if self.cursor.get().is_some_and(|cursor| (cursor..cursor + NEAR).contains(&offset)) {
            return Ok(());
        }
        self.cursor.set(Some(offset));
        self.reader.seek(&[Span { partition: 0, from: offset, to: self.end }])
    }

    fn read(&self) -> Result<Message<'_>> {
        self.cursor.set(None);
        let message =
            self.reader.next()?.ok_or_else(|| self.reader.unavailable("a held event is no longer there"))?;
        self.cursor.set(Some(message.offset() + 1));
        Ok(message)
    }

    /// Writes `notes` outside any transaction, each only after the one before it has been acknowledged.
    pub fn append(&self, notes: &[Note]) -> Result<()> {
        let (client, topic) = (&self.cluster.client, self.cluster.config.held_topic());
        let failed = |cause: String| client.context().unavailable(&format!("write to `{topic}`"), cause);
        for note in notes {
            let record = BaseRecord {
                payload: note.value.as_ref(),
                ..BaseRecord::to(&topic).partition(0).key(&note.key)
            };
            client.send(record).map_err(|(cause, _)| failed(cause.to_string()))?;
            if !native::flush(client, PATIENCE) {
                return Err(failed("no answer".into()));
            }
            client.context().undelivered().map_or(Ok(()), |code| Err(failed(code.to_string())))?;
        }
        Ok(())
    }
}

fn parse(message: &Message<'_>) -> Result<Item> {
    Item::parse(message.key().unwrap_or_default(), message.value())
}
