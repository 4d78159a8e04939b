//! Looks at what waits in the slot, and at who holds it, without taking or moving it.
//!
//! Only the WAL knows when a row was committed and whether the slot has passed it; the table knows neither. So the
//! slot is copied to a temporary one, which Postgres drops with the connection, and read up to its first event.

use std::time::{Duration, Instant};

use serde::Serialize;

use super::{Database, Replication};
use crate::{
    checkpoint::Commit,
    config::Config,
    error::{Error, Result},
    event::{Row, Wal},
    position::Lsn,
};

/// Decoding is work for the server, so a look that takes longer is given up.
const LOOK_LIMIT: Duration = Duration::from_secs(10);

/// Flushed WAL can end inside a record of an open transaction, and decoding then waits just short of that end.
const TORN_RECORD_BYTES: u64 = 64 << 10;
const AT_REST: Duration = Duration::from_millis(500);

/// The process that holds the slot.
#[derive(Debug, Serialize)]
pub struct Holder {
    /// Of its WAL sender.
    pub pid: i32,
    /// `None` on a Unix socket. Postgres also hides this and the time from other roles.
    pub address: Option<String>,
    pub connected_seconds: Option<f64>,
}

impl Database {
    pub async fn holder(&self, pid: i32) -> Result<Holder> {
        let sql = format!(
            "select host(client_addr), extract(epoch from clock_timestamp() - backend_start)
             from (select) one left join pg_stat_activity on pid = {pid}"
        );
        let row = self.session.row(&sql).await?;
        Ok(Holder { pid, address: row.optional(0), connected_seconds: row.optional(1) })
    }
}

/// The first transaction with an event that committed in `from..upto`. Needs a free slot and a free WAL sender.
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
        let mut stream = Replication::connect(config).await?.start_copy(from).await?;
        let (mut open, mut resting) = (None, (from, Instant::now()));
        let oldest = loop {
            match stream.try_next()? {
                None => stream.fill().await?,
                Some(Wal::Begin { commit, .. }) if commit >= upto => break None,
                Some(Wal::Begin { commit, time }) => open = Some(Commit { lsn: commit, time }),
                Some(Wal::Insert { row, .. }) if is_event(&row) => break open,
                Some(Wal::Commit { .. }) => open = None,
                Some(Wal::Progress { upto: reached }) if open.is_none() => {
                    if reached != resting.0 {
                        resting = (reached, Instant::now());
                    }
                    let slack = if resting.1.elapsed() > AT_REST { TORN_RECORD_BYTES } else { 0 };
                    if reached.0 + slack >= upto.0 {
                        break None;
                    }
                }
                Some(Wal::Insert { .. } | Wal::Progress { .. }) => {}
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
