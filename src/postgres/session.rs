//! One logged-in connection, on which every wait has an end.

use std::{net::Shutdown, str::FromStr, time::Duration};

use socket2::Socket;
use tokio::{
    sync::{oneshot, watch},
    task::AbortHandle,
    time::timeout,
};
use tokio_postgres::{Client, Connection, SimpleQueryMessage, SimpleQueryRow};

use super::{
    dial::dial,
    failure::{from_client, lost, pooler},
    lend::{Io, Lent},
};
use crate::{
    config::Postgres,
    error::{Error, Result},
};

/// How long a look at the catalogs may take, and how often longer work is checked on.
const ANSWER_LIMIT: Duration = Duration::from_secs(15);
const OLDEST_SERVER: u32 = 15_0000;

/// Set whatever the role, the database or the URL say. The first five fix how values are written as text.
const PINNED: [&str; 14] = [
    "DateStyle=ISO",
    "IntervalStyle=postgres",
    "TimeZone=UTC",
    "bytea_output=hex",
    "extra_float_digits=3",
    // Postgres 18 skips rows with only a warning when the publication is missing.
    "client_min_messages=warning",
    // An error is better than a scan that silently leaves rows out.
    "row_security=off",
    "standard_conforming_strings=on",
    r"default_transaction_isolation=read\ committed",
    "statement_timeout=0",
    "idle_session_timeout=0",
    "idle_in_transaction_session_timeout=0",
    "jit=off",
    "outboxd.direct=on",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Ordinary,
    Replication,
}

impl Mode {
    /// The startup packet's `options`, in which the last mention of a setting wins.
    pub fn options(self, from_url: &str) -> String {
        // A frozen leader holds the slot this long.
        let default = if self == Self::Replication { "-c wal_sender_timeout=10s" } else { "" };
        format!("{default} {from_url} -c {}", PINNED.join(" -c "))
    }
}

pub struct Session {
    pub client: Client,
    pub pid: i32,
    pub version: u32,
    pub is_standby: bool,
    pub is_read_only: bool,
    pub config: Postgres,
    socket: Socket,
    driver: Driver,
    ended: watch::Receiver<()>,
    returned: oneshot::Receiver<Io>,
}

/// Moves the connection's bytes. Once the client is gone it says goodbye, or is stopped if it cannot.
struct Driver(AbortHandle);

impl Drop for Driver {
    fn drop(&mut self) {
        let task = self.0.clone();
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move {
                tokio::task::yield_now().await;
                task.abort();
            });
        }
    }
}

impl Session {
    pub async fn begin(
        config: &Postgres,
        client: Client,
        connection: Connection<Lent, Lent>,
        returned: oneshot::Receiver<Io>,
        socket: Socket,
    ) -> Result<Self> {
        let (alive, ended) = watch::channel(());
        let driver = Driver(tokio::spawn(async move { drop((connection.await, alive)) }).abort_handle());
        let probe = "select pg_backend_pid(), current_setting('server_version_num'), pg_is_in_recovery(),
                            current_setting('transaction_read_only'), current_setting('outboxd.direct', true)";
        let row = only(text_rows(client.simple_query(probe).await.map_err(from_client)?))?;
        let (pid, version) = (row.parse(0)?, row.parse(1)?);
        if row.text(4) != Some("on") {
            return Err(pooler("the session's settings did not reach the server"));
        }
        if version < OLDEST_SERVER {
            let found = format!("the server is Postgres {}", version / 1_0000);
            return Err(Error::usage(found, "upgrade to Postgres 15 or later"));
        }
        if version >= 17_0000 {
            client.batch_execute("set transaction_timeout = 0").await.map_err(from_client)?;
        }
        let (is_standby, is_read_only) = (row.is_true(2), row.text(3) == Some("on"));
        let config = config.clone();
        Ok(Self { client, pid, version, is_standby, is_read_only, config, socket, driver, ended, returned })
    }

    pub fn require_primary(&self) -> Result<()> {
        if self.is_standby {
            return Err(Error::unavailable(
                "the Postgres server is a standby",
                "promote it, point `postgres.url` at the primary, or list every host: postgres://one,two/database",
            ));
        }
        Ok(())
    }

    pub async fn closed(&self) {
        let _ = self.ended.clone().changed().await;
    }

    /// For work that should be done at once. The server's own refusal is left for the caller to read.
    pub async fn promptly<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        timeout(ANSWER_LIMIT, work).await.map_err(|_| self.give_up())
    }

    /// For work that may take hours: waits for as long as a second connection finds the server at it.
    pub async fn patiently<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        let mut work = std::pin::pin!(work);
        if let Ok(outcome) = timeout(ANSWER_LIMIT, &mut work).await {
            return Ok(outcome);
        }
        loop {
            // Boxed, or every caller's future would be as large as a whole connection attempt.
            let is_busy = Box::pin(is_busy(self.config.clone(), self.pid)).await;
            match timeout(ANSWER_LIMIT, &mut work).await {
                Ok(outcome) => return Ok(outcome),
                Err(_) if is_busy => {}
                Err(_) => return Err(self.give_up()),
            }
        }
    }

    /// Later calls would queue behind the one that got no answer, so the connection ends here.
    fn give_up(&self) -> Error {
        let _ = self.socket.shutdown(Shutdown::Both);
        lost(format!("no answer within {ANSWER_LIMIT:?}"))
    }

    /// Uses the simple protocol, the only one that a replication connection speaks.
    pub async fn rows(&self, sql: &str) -> Result<Vec<TextRow>> {
        Ok(text_rows(self.promptly(self.client.simple_query(sql)).await?.map_err(from_client)?))
    }

    pub async fn row(&self, sql: &str) -> Result<TextRow> {
        only(self.rows(sql).await?)
    }

    pub async fn is_true(&self, sql: &str) -> Result<bool> {
        Ok(self.row(sql).await?.is_true(0))
    }

    /// Takes the stream back from tokio-postgres, between two commands.
    pub async fn into_link(self) -> Result<(Io, Socket)> {
        self.driver.0.abort();
        Ok((self.returned.await.map_err(lost)?, self.socket))
    }
}

/// Whether the backend is working or waiting for a lock, as opposed to gone or waiting for us.
pub async fn is_busy(config: Postgres, pid: i32) -> bool {
    let sql = format!(
        "select array_to_string(pg_blocking_pids(pid), ', ') from pg_stat_activity
         where pid = {pid} and coalesce(wait_event_type, '') not in ('Client', 'Activity')"
    );
    let Ok(session) = dial(&config, Mode::Ordinary).await else { return false };
    let Ok(row) = session.row(&sql).await else { return false };
    if let Some(blockers) = row.text(0).filter(|blockers| !blockers.is_empty()) {
        tracing::info!("waiting for the open transaction of Postgres process {blockers} to end");
    }
    true
}

pub struct TextRow(SimpleQueryRow);

impl TextRow {
    pub fn text(&self, index: usize) -> Option<&str> {
        self.0.try_get(index).ok().flatten()
    }

    pub fn string(&self, index: usize) -> String {
        self.text(index).unwrap_or_default().to_owned()
    }

    pub fn is_true(&self, index: usize) -> bool {
        self.text(index) == Some("t")
    }

    pub fn optional<T: FromStr>(&self, index: usize) -> Option<T> {
        self.text(index)?.parse().ok()
    }

    pub fn parse<T: FromStr>(&self, index: usize) -> Result<T> {
        self.optional(index).ok_or_else(|| lost("an answer was not of the form expected"))
    }
}

pub fn text_rows(messages: Vec<SimpleQueryMessage>) -> Vec<TextRow> {
    let row = |message| if let SimpleQueryMessage::Row(row) = message { Some(TextRow(row)) } else { None };
    messages.into_iter().filter_map(row).collect()
}

pub fn only(mut rows: Vec<TextRow>) -> Result<TextRow> {
    rows.pop().ok_or_else(|| lost("an answer had no row"))
}
