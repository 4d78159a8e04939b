//! Reads the bytes of a replication stream: CopyBoth frames that carry pgoutput's protocol 1. No I/O.
//!
//! - Only inserts into the outbox become rows. Other changes are dropped as they arrive, whatever their size.
//! - Bytes that cannot be read are an error, never a panic and never a skipped row.

use std::{collections::HashMap, sync::Arc};

use bytes::{Buf, BytesMut};

use super::{
    failure::{from_server, lost},
    messages,
    table::{Table, kind_by_name, kind_by_oid},
};
use crate::{
    error::{Error, Refusal, Result},
    event::{Column, ColumnKind, MAX_ROW_BYTES, Micros, Row, Wal},
    position::Lsn,
};

/// Postgres counts time from the year 2000.
pub const POSTGRES_EPOCH: Micros = 946_684_800_000_000;
/// A frame's tag and length.
pub const FRAME_HEADER: usize = 5;
/// `w`, two LSNs and a time.
const DATA_HEADER: usize = 25;
/// A row at the limit, with the length words of the most columns that a table can have.
const MAX_FRAME_BYTES: usize = MAX_ROW_BYTES + (16 << 10);
/// Enough of a change to tell whose it is: its kind, then a table's oid or a message's flag, LSN and prefix.
const CHANGE_HEADER: usize = 10 + messages::PREFIX.len();

pub enum Wanted {
    /// `oid` is the table that had the name when the stream started, and `started_at` is where the WAL ended then.
    Inserts {
        table: Table,
        oid: Option<u32>,
        started_at: Lsn,
    },
    Messages,
}

pub struct Decoder {
    wanted: Wanted,
    /// The relations that are the outbox. There is more than one only after it was created anew.
    outboxes: Vec<(u32, Arc<[Column]>)>,
    custom_types: HashMap<u32, ColumnKind>,
    /// The open transaction's commit LSN and time.
    transaction: Option<(Lsn, Micros)>,
    /// Bytes still to come of a frame that is of no interest.
    skipping: usize,
    /// How long after its commit the server sent the latest change.
    pub delay: Micros,
    /// Set when the server asks for a reply, to how far it has sent.
    pub ping: Option<Lsn>,
}

impl Decoder {
    pub fn new(wanted: Wanted) -> Self {
        let (outboxes, custom_types) = Default::default();
        Self { wanted, outboxes, custom_types, transaction: None, skipping: 0, delay: 0, ping: None }
    }

    /// Takes frames off `buffer` until one says something. `None` asks for more bytes.
    pub fn next(&mut self, buffer: &mut BytesMut) -> Result<Option<Wal>> {
        loop {
            let skipped = self.skipping.min(buffer.len());
            buffer.advance(skipped);
            self.skipping -= skipped;
            let Some((tag, length)) = frame_header(buffer)? else { return Ok(None) };
            let body = &buffer[FRAME_HEADER..];
            if body.len() < length.min(DATA_HEADER + CHANGE_HEADER) {
                return Ok(None);
            }
            let body = &body[..length.min(body.len())];
            if tag == b'd' && self.is_of_no_interest(body) {
                self.skipping = FRAME_HEADER + length;
                continue;
            }
            if length > MAX_FRAME_BYTES {
                let is_row = tag == b'd' && matches!(body.get(DATA_HEADER), Some(b'I' | b'M'));
                return Err(if is_row { self.too_large(length) } else { malformed() });
            }
            if body.len() < length {
                return Ok(None);
            }
            let wal = self.frame(tag, Reader(body))?;
            buffer.advance(FRAME_HEADER + length);
            if wal.is_some() {
                return Ok(wal);
            }
        }
    }

    pub fn skip_frame(&mut self, buffer: &[u8]) -> Result<()> {
        self.skipping = frame_header(buffer)?.map_or(0, |(_, length)| FRAME_HEADER + length);
        Ok(())
    }

    fn is_of_no_interest(&self, body: &[u8]) -> bool {
        match (body.first(), body.get(DATA_HEADER..)) {
            (Some(b'w'), Some(&[b'I', a, b, c, d, ..])) => {
                self.columns_of(u32::from_be_bytes([a, b, c, d])).is_none()
            }
            // A message that is not transactional would outlive a rollback.
            (Some(b'w'), Some([b'M', 1, rest @ ..])) if matches!(self.wanted, Wanted::Messages) => {
                !rest.get(8..).is_some_and(|named| named.starts_with(messages::PREFIX))
            }
            (Some(b'w'), Some([b'U' | b'D' | b'T' | b'O' | b'M', ..])) => true,
            _ => false,
        }
    }

    fn columns_of(&self, oid: u32) -> Option<&Arc<[Column]>> {
        self.outboxes.iter().find(|outbox| outbox.0 == oid).map(|outbox| &outbox.1)
    }

    fn frame(&mut self, tag: u8, mut body: Reader<'_>) -> Result<Option<Wal>> {
        match tag {
            b'd' => match body.u8()? {
                b'w' => self.data(body),
                b'k' => self.keepalive(body),
                _ => Err(malformed()),
            },
            b'E' | b'N' => {
                let notice = Notice::read(body.0);
                // Messages still arrive when the missing publication is only a warning.
                let hides_events = tag == b'E' || !matches!(self.wanted, Wanted::Messages);
                if hides_events && notice.is_about_missing_publication() {
                    return Err(Error::refused(
                        Refusal::PublicationChanged,
                        "the publication did not exist when rows were written, so the slot cannot send them; \
                         it was dropped, or was created after the slot",
                        "run `outboxd recover`",
                    ));
                }
                if tag == b'E' {
                    return Err(notice.into());
                }
                tracing::warn!("Postgres says: {}", notice.message);
                Ok(None)
            }
            b'S' => Ok(None),
            b'c' | b'C' => Err(lost("the server ended the stream, as it does when it shuts down")),
            _ => Err(malformed()),
        }
    }

    fn keepalive(&mut self, mut body: Reader<'_>) -> Result<Option<Wal>> {
        let (upto, _sent, wants_reply) = (body.lsn()?, body.time()?, body.u8()? == 1);
        if wants_reply {
            self.ping = Some(upto);
        }
        if self.transaction.is_none() {
            self.delay = 0;
        }
        Ok(Some(Wal::Progress { upto }))
    }

    fn data(&mut self, mut body: Reader<'_>) -> Result<Option<Wal>> {
        let (change, _end, sent) = (body.lsn()?, body.lsn()?, body.time()?);
        let wal = match (body.u8()?, self.transaction) {
            (b'B', None) => {
                let (commit, time) = (body.lsn()?, body.time()?);
                self.transaction = Some((commit, time));
                Wal::Begin { commit, time }
            }
            (b'I', Some(_)) => Wal::Insert { change, row: self.insert(body)? },
            (b'M', Some(_)) => {
                let (_flags, _lsn, _prefix) = (body.u8()?, body.lsn()?, body.name()?);
                Wal::Insert { change, row: messages::row(body.counted()?)? }
            }
            (b'C', Some((_, committed))) => {
                let (_flags, _commit, end) = (body.u8()?, body.lsn()?, body.lsn()?);
                (self.transaction, self.delay) = (None, sent.saturating_sub(committed));
                Wal::Commit { end }
            }
            (b'R', _) => return self.relation(body).map(|()| None),
            (b'Y', _) => {
                // Names a domain's base type; an empty schema is pg_catalog.
                let (oid, schema, name) = (body.u32()?, body.name()?, body.name()?);
                let kind = if schema.is_empty() { kind_by_name(name) } else { ColumnKind::Text };
                self.custom_types.insert(oid, kind);
                return Ok(None);
            }
            _ => return Err(malformed()),
        };
        if let Some((_, committed)) = self.transaction {
            self.delay = sent.saturating_sub(committed);
        }
        Ok(Some(wal))
    }

    fn relation(&mut self, mut body: Reader<'_>) -> Result<()> {
        let Wanted::Inserts { table, oid: outbox_oid, started_at } = &self.wanted else { return Ok(()) };
        let (oid, schema, name, _identity) = (body.u32()?, body.name()?, body.name()?, body.u8()?);
        let earlier = self.outboxes.iter().position(|outbox| outbox.0 == oid);
        let earlier = earlier.map(|index| self.outboxes.swap_remove(index).1);
        if (schema, name) != (table.schema(), &table.name) {
            if *outbox_oid != Some(oid) {
                return Ok(());
            }
            // Before the stream started, this was only the outbox's earlier name.
            if self.transaction.is_none_or(|(commit, _)| commit >= *started_at) {
                return Err(Error::refused(
                    Refusal::PublicationChanged,
                    format!("the table {table} was renamed to `{schema}.{name}`"),
                    "rename it back or change `outbox.table`; if the relay still refuses, run `outboxd recover`",
                ));
            }
        }
        let count = body.u16()?;
        let column = |_| {
            let (_flags, name, type_oid, _modifier) = (body.u8()?, body.name()?, body.u32()?, body.u32()?);
            let kind = self.custom_types.get(&type_oid).copied().unwrap_or_else(|| kind_by_oid(type_oid));
            Ok(Column { name: name.into(), kind })
        };
        let columns = (0..count).map(column).collect::<Result<Arc<[_]>>>()?;
        // The server describes a table again after every vacuum; an unchanged one keeps its allocation.
        self.outboxes.push((oid, earlier.filter(|earlier| *earlier == columns).unwrap_or(columns)));
        Ok(())
    }

    fn insert(&self, mut body: Reader<'_>) -> Result<Row> {
        let columns = self.columns_of(body.u32()?).ok_or_else(malformed)?;
        if body.u8()? != b'N' || usize::from(body.u16()?) != columns.len() {
            return Err(malformed());
        }
        let mut row = Row::with_capacity(columns.clone(), body.0.len());
        for _ in 0..columns.len() {
            row.push(match body.u8()? {
                b'n' => None,
                b't' => Some(str::from_utf8(body.counted()?).map_err(|_| malformed())?),
                _ => return Err(malformed()),
            });
        }
        if row.bytes() > MAX_ROW_BYTES { Err(self.too_large(row.bytes())) } else { Ok(row) }
    }

    fn too_large(&self, bytes: usize) -> Error {
        let (commit, time) = self.transaction.unwrap_or_default();
        let time = jiff::Timestamp::from_microsecond(time).unwrap_or_default();
        Error::refused(
            Refusal::RowTooLarge,
            format!(
                "an outbox row committed at {time} ({commit}) has about {bytes} bytes; the limit is {MAX_ROW_BYTES}"
            ),
            "shrink or delete that row, then run `outboxd recover`",
        )
    }
}

/// The tag and the body's length, once they have arrived.
pub fn frame_header(buffer: &[u8]) -> Result<Option<(u8, usize)>> {
    let &[tag, a, b, c, d, ..] = buffer else { return Ok(None) };
    let length = u32::from_be_bytes([a, b, c, d]).checked_sub(4).ok_or_else(malformed)?;
    Ok(Some((tag, length as usize)))
}

#[cold]
fn malformed() -> Error {
    lost("the replication stream holds a message that is not valid pgoutput")
}

/// An ErrorResponse or a NoticeResponse.
pub struct Notice {
    pub sqlstate: String,
    message: String,
    routine: String,
}

impl Notice {
    pub fn read(body: &[u8]) -> Self {
        let field = |tag: u8| {
            let found = body.split(|&byte| byte == 0).find_map(|field| field.strip_prefix(&[tag]));
            String::from_utf8_lossy(found.unwrap_or_default()).into_owned()
        };
        Self { sqlstate: field(b'C'), message: field(b'M'), routine: field(b'R') }
    }

    /// An error up to Postgres 17, and from 18 only a warning. The message itself may be in any language.
    fn is_about_missing_publication(&self) -> bool {
        matches!(self.routine.as_str(), "LoadPublications" | "get_publication_oid" | "GetPublicationByName")
            || (matches!(self.sqlstate.as_str(), "42704" | "55000") && self.message.contains("publication"))
    }
}

impl From<Notice> for Error {
    fn from(notice: Notice) -> Self {
        from_server(&notice.sqlstate, &notice.message)
    }
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (first, rest) = self.0.split_first_chunk().ok_or_else(malformed)?;
        self.0 = rest;
        Ok(*first)
    }

    fn u8(&mut self) -> Result<u8> {
        self.array().map(u8::from_be_bytes)
    }

    fn u16(&mut self) -> Result<u16> {
        self.array().map(u16::from_be_bytes)
    }

    fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_be_bytes)
    }

    fn lsn(&mut self) -> Result<Lsn> {
        self.array().map(u64::from_be_bytes).map(Lsn)
    }

    fn time(&mut self) -> Result<Micros> {
        Ok(i64::from_be_bytes(self.array()?).saturating_add(POSTGRES_EPOCH))
    }

    fn counted(&mut self) -> Result<&'a [u8]> {
        let length = self.u32()? as usize;
        self.0.split_off(..length).ok_or_else(malformed)
    }

    fn name(&mut self) -> Result<&'a str> {
        let name = std::ffi::CStr::from_bytes_until_nul(self.0).map_err(|_| malformed())?;
        self.0 = &self.0[name.count_bytes() + 1..];
        name.to_str().map_err(|_| malformed())
    }
}
