//! The relay's slot as the ordinary connection sees and changes it, and whether the relay can read it.

use std::time::{Duration, Instant};

use serde::Serialize;
use tokio_postgres::error::SqlState;

use super::{database::Database, failure::from_client, session::Session, table::literal};
use crate::{
    error::{Error, Refusal, Result},
    position::Lsn,
    source::Slot,
};

/// A connection that has just ended, or a relay that starts only to refuse, holds the slot for a moment.
const SLOT_PATIENCE: Duration = Duration::from_secs(30);

/// SQL for the bytes of WAL that a row of `pg_replication_slots` keeps.
pub const RETAINED_SQL: &str = "greatest(0, case when pg_is_in_recovery() then pg_last_wal_replay_lsn()
                                                 else pg_current_wal_lsn() end - restart_lsn)";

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
    /// A slot of this name that belongs to something else is refused.
    pub async fn slot(&self) -> Result<Option<Slot>> {
        read(&self.session, &self.config.slot()).await
    }

    /// `None` also if Postgres has invalidated it.
    pub async fn usable_slot(&self) -> Result<Option<Slot>> {
        Ok(self.slot().await?.filter(|slot| slot.lost.is_none()))
    }

    pub async fn holder(&self, pid: i32) -> Result<Holder> {
        let sql = format!(
            "select host(client_addr), extract(epoch from clock_timestamp() - backend_start)
             from (select) one left join pg_stat_activity on pid = {pid}"
        );
        let row = self.session.row(&sql).await?;
        Ok(Holder { pid, address: row.optional(0), connected_seconds: row.optional(1) })
    }

    /// Says whether there was one. Fails while a relay holds it.
    pub async fn drop_slot(&self) -> Result<bool> {
        let exists = self.slot().await?.is_some();
        if exists {
            let sql = format!("select pg_drop_replication_slot({})", literal(&self.config.slot()));
            self.session.rows(&sql).await?;
        }
        Ok(exists)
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

pub async fn read(session: &Session, name: &str) -> Result<Option<Slot>> {
    let sql = format!(
        "select confirmed_flush_lsn, active_pid,
                coalesce(to_jsonb(s) ->> 'invalidation_reason', case wal_status when 'lost' then 'wal_removed' end),
                {RETAINED_SQL}, case when safe_wal_size < 0 then 0 else safe_wal_size end,
                database = current_database(), plugin = 'pgoutput' and not two_phase
         from pg_replication_slots s where slot_name = {}",
        literal(name)
    );
    let Some(row) = session.rows(&sql).await?.pop() else { return Ok(None) };
    let another = "give this relay another `name`, or set `postgres.slot`";
    if !row.is_true(5) {
        let message = format!("the slot `{name}` belongs to another database or to a standby");
        return Err(Error::refused(Refusal::OtherSource, message, another));
    }
    if !row.is_true(6) {
        let message =
            format!("the slot `{name}` was made with two-phase decoding or a plugin other than pgoutput");
        return Err(Error::refused(Refusal::UnsafeSetting, message, another));
    }
    let Some(confirmed) = row.optional(0) else {
        return Err(Error::unavailable(
            format!("the slot `{name}` is still being created, by Postgres process {}", row.string(1)),
            "wait for the transactions that were open when it began to end",
        ));
    };
    Ok(Some(Slot {
        confirmed,
        active_pid: row.optional(1),
        lost: row.optional(2),
        retained_bytes: row.parse(3)?,
        safe_bytes: row.optional(4),
    }))
}

/// `reason` is Postgres's, for a slot that it invalidated.
pub fn lost(name: &str, reason: Option<&str>) -> Error {
    let fate =
        reason.map_or("does not exist".into(), |reason| format!("was invalidated by Postgres ({reason})"));
    Error::refused(
        Refusal::SlotLost,
        format!("the slot `{name}` {fate}, so events may be missing from Kafka"),
        "run `outboxd recover`",
    )
}
