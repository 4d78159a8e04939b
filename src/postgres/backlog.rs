//! Reads what waits in the slot, up to a given end, and confirms none of it.

use std::time::{Duration, Instant};

use super::{Database, Replication, Stream};
use crate::{
    checkpoint::Commit,
    config::Config,
    error::{Error, Result},
    event::{Row, Wal},
    position::{Lsn, Position},
};

/// Decoding is work for the server, so a look that takes longer is given up.
const LOOK_LIMIT: Duration = Duration::from_secs(10);

/// Flushed WAL can end inside a record of an open transaction, and decoding then waits just short of that end.
const TORN_RECORD_BYTES: u64 = 64 << 10;
const AT_REST: Duration = Duration::from_millis(500);

/// The transactions that commit before `upto`, in commit order.
pub struct Backlog<'a> {
    stream: &'a mut Stream,
    upto: Lsn,
    reached: Lsn,
    open: Option<Commit>,
    /// The open transaction's last row.
    last: Option<Position>,
}

pub enum Entry {
    Begin(Commit),
    Row {
        row: Row,
        position: Position,
        commit: Commit,
    },
    /// Every transaction that commits before this has been shown.
    Reached(Lsn),
}

impl<'a> Backlog<'a> {
    pub fn new(stream: &'a mut Stream, upto: Lsn) -> Self {
        Self { stream, upto, reached: Lsn(0), open: None, last: None }
    }

    pub async fn next(&mut self) -> Result<Option<Entry>> {
        while self.reached < self.upto {
            match (self.stream.try_next()?, self.open) {
                (None, _) => self.stream.fill().await?,
                (Some(Wal::Begin { commit: lsn, time }), _) if lsn < self.upto => {
                    (self.open, self.last) = (Some(Commit { lsn, time }), None);
                    return Ok(self.open.map(Entry::Begin));
                }
                (Some(Wal::Insert { change, row }), Some(commit)) => {
                    let position = *self.last.insert(Position::of_change(commit.lsn, change, self.last));
                    return Ok(Some(Entry::Row { row, position, commit }));
                }
                (Some(Wal::Begin { commit: lsn, .. } | Wal::Commit { end: lsn }), _)
                | (Some(Wal::Progress { upto: lsn }), None) => {
                    (self.open, self.reached) = (None, lsn);
                    return Ok(Some(Entry::Reached(lsn)));
                }
                (Some(Wal::Insert { .. } | Wal::Progress { .. }), _) => {}
            }
        }
        Ok(None)
    }

    /// Passes over the row that [`Backlog::next`] has just refused.
    pub fn skip_row(&mut self) -> Result<()> {
        self.stream.skip_message()
    }
}

impl Database {
    /// Every transaction that is visible now committed before this, and a stream will soon get this far.
    /// The flushed end would miss asynchronous commits; taking a transaction id makes the server flush the rest.
    pub async fn wal_horizon(&self) -> Result<Lsn> {
        self.session.row("select pg_current_wal_insert_lsn(), pg_current_xact_id()").await?.parse(0)
    }
}

/// The first transaction with an event that committed in `from..upto`. Needs a free slot and a free WAL sender.
/// Only the WAL knows when a row was committed and whether the slot has passed it; the table knows neither.
pub async fn oldest_event(
    config: &Config,
    from: Lsn,
    upto: Lsn,
    mut is_event: impl FnMut(&Row) -> bool,
) -> Result<Option<Commit>> {
    if from >= upto {
        return Ok(None);
    }
    let look = async {
        let mut stream = Replication::connect(config).await?.start_on_copy(from).await?;
        let (mut backlog, mut resting) = (Backlog::new(&mut stream, upto), (from, Instant::now()));
        let oldest = loop {
            match backlog.next().await? {
                None => break None,
                Some(Entry::Row { row, commit, .. }) if is_event(&row) => break Some(commit),
                Some(Entry::Reached(lsn)) if lsn != resting.0 => resting = (lsn, Instant::now()),
                Some(Entry::Reached(lsn))
                    if resting.1.elapsed() > AT_REST && lsn.0 + TORN_RECORD_BYTES >= upto.0 =>
                {
                    break None;
                }
                Some(_) => {}
            }
        };
        stream.close().await;
        Ok(oldest)
    };
    tokio::time::timeout(LOOK_LIMIT, Box::pin(look)).await.unwrap_or_else(|_| {
        Err(Error::unavailable(
            format!("Postgres did not decode the WAL that the slot keeps within {LOOK_LIMIT:?}"),
            "ask again once the relay has caught up",
        ))
    })
}
