//! What `audit`, `recover` and a resumed backfill need of Postgres: to see the slot's backlog without moving it.

use std::time::{Duration, Instant};

use tokio_postgres::error::SqlState;

use super::{
    database::Database,
    failure::{from_client, lost},
    publication::exists_sql,
    replication::{NewSlot, Replication},
    stream::Stream,
    table::literal,
};
use crate::{error::Result, position::Lsn};

/// A connection that has just ended, or a relay that starts only to refuse, holds the slot for a moment.
const SLOT_PATIENCE: Duration = Duration::from_secs(30);

impl Replication {
    fn temporary_name(&self) -> String {
        format!("outboxd_temporary_{}", self.session.pid)
    }

    /// A snapshot and the place in the WAL that it stands for. Waits for the write transactions that are open.
    /// Takes one of the server's slots until this connection ends.
    pub async fn snapshot(&mut self) -> Result<NewSlot> {
        let name = self.temporary_name();
        let command =
            format!("CREATE_REPLICATION_SLOT {name} TEMPORARY LOGICAL pgoutput (SNAPSHOT 'export')");
        self.export(&command).await?.ok_or_else(|| lost(format!("the slot `{name}` exists already")))
    }

    /// Streams from a temporary copy of the slot, which a running relay does not notice.
    pub async fn start_on_copy(mut self) -> Result<Stream> {
        let (slot, copy) = (literal(&self.config.slot()), self.temporary_name());
        self.session
            .rows(&format!("select pg_copy_logical_replication_slot({slot}, '{copy}', true)"))
            .await?;
        self.config.postgres.slot = Some(copy);
        self.start().await?.ok_or_else(|| lost("another process took the copy of the slot"))
    }
}

impl Database {
    /// Waits until no other `setup` or `recover` of this slot is at work.
    pub async fn lock_setup(&self) -> Result<()> {
        let mut has_said = false;
        while !self.try_lock_setup().await? {
            if !std::mem::replace(&mut has_said, true) {
                tracing::info!("waiting for another `outboxd setup` or `outboxd recover` to end");
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        Ok(())
    }

    pub async fn has_publication(&self) -> Result<bool> {
        self.session.is_true(&format!("select {}", exists_sql(&self.config.publication()))).await
    }

    /// Whether rows can be chosen by their time.
    pub async fn has_created_at(&self) -> Result<bool> {
        Ok(self.table_columns().await?.is_some_and(|columns| self.created_at_sql(&columns).is_ok()))
    }

    /// Every transaction that is visible now committed before this, and a stream will soon get this far.
    /// The flushed end would miss asynchronous commits; taking a transaction id makes the server flush the rest.
    pub async fn wal_horizon(&self) -> Result<Lsn> {
        self.session.row("select pg_current_wal_insert_lsn(), pg_current_xact_id()").await?.parse(0)
    }

    /// Discards the slot's backlog before `to` without decoding it, so this also passes what no stream can.
    pub async fn advance_slot(&self, to: Lsn) -> Result<()> {
        let sql = format!("select pg_replication_slot_advance({}, '{to}')", literal(&self.config.slot()));
        let started = Instant::now();
        loop {
            match self.session.patiently(self.session.client.batch_execute(&sql)).await? {
                Err(error)
                    if error.code() == Some(&SqlState::OBJECT_IN_USE)
                        && started.elapsed() < SLOT_PATIENCE =>
                {
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
                outcome => return outcome.map_err(from_client),
            }
        }
    }
}
