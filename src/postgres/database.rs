//! The ordinary connection, for everything but the stream.

use std::{sync::Arc, time::Duration};

use tokio::sync::OnceCell;
use tokio_postgres::Statement;

use super::{
    dial::dial,
    failure::{from_client, lost},
    messages,
    session::{Mode, Session, only, text_rows},
    table::{Table, literal},
};
use crate::{config::Config, error::Result, event::Column, source::Sighting};

pub struct Database {
    pub(super) session: Session,
    pub(super) config: Config,
    pub(super) table: Table,
    sighting: OnceCell<Statement>,
}

impl Database {
    /// Settles for a standby when no host is a primary, so that `doctor` can say so.
    pub async fn connect(config: &Config) -> Result<Self> {
        Table::parse(&config.outbox.table)?;
        let session = dial(&config.postgres, Mode::Ordinary).await?;
        let table = Table::resolve(&config.outbox.table, &session).await?;
        Ok(Self { session, config: config.clone(), table, sighting: OnceCell::new() })
    }

    /// A standby proves nothing by lacking the slot or the table: its primary may be back in a moment.
    pub fn require_primary(&self) -> Result<()> {
        self.session.require_primary()
    }

    /// Resolves when the connection has ended. A fast shutdown ends it first, and then waits for the stream.
    pub async fn closed(&self) {
        self.session.closed().await;
    }

    pub async fn sighting(&self) -> Result<Sighting> {
        let client = &self.session.client;
        let prepare = || async {
            let (fingerprint, revoke) = match self.config.outbox.has_table() {
                true => (self.fingerprint_sql(), "null"),
                false => ("'messages'".into(), messages::REVOKE_SQL),
            };
            let now = "(extract(epoch from clock_timestamp()) * 1000000)::int8";
            client
                .prepare(&format!("select {fingerprint}, pg_current_wal_flush_lsn()::text, {now}, {revoke}"))
                .await
        };
        let look = async { client.query_one(self.sighting.get_or_try_init(prepare).await?, &[]).await };
        let row = self.session.promptly(look).await?.map_err(from_client)?;
        let read = || Ok((row.try_get(0)?, row.try_get::<_, &str>(1)?, row.try_get(2)?, row.try_get(3)?));
        let (publication, wal_end, now, revoke) = read().map_err(from_client)?;
        messages::check_closed(revoke)?;
        Ok(Sighting { publication, wal_end: wal_end.parse().map_err(lost)?, now })
    }

    /// `None` when the table does not exist.
    pub async fn table_columns(&self) -> Result<Option<Arc<[Column]>>> {
        if !self.config.outbox.has_table() {
            return Ok(Some(messages::COLUMNS.clone()));
        }
        self.table.columns(&self.session).await
    }

    /// Whether the table holds any row that `outbox.only` takes for an event.
    pub async fn has_rows(&self) -> Result<bool> {
        if !self.config.outbox.has_table() || self.table_columns().await?.is_none() {
            return Ok(false);
        }
        let sql = format!("select exists (select from {} where {})", self.table, self.only_sql());
        let answer = self.session.patiently(self.session.client.simple_query(&sql)).await?;
        Ok(only(text_rows(answer.map_err(from_client)?))?.is_true(0))
    }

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

    /// Takes the lock that lets one `setup` of this slot run at a time. It is held until the connection ends.
    pub async fn try_lock_setup(&self) -> Result<bool> {
        let key = literal(&format!("outboxd setup {}", self.config.slot()));
        self.session.is_true(&format!("select pg_try_advisory_lock(hashtextextended({key}, 0))")).await
    }

    /// A connection for a transaction of its own, so that this one stays free.
    pub(super) async fn another_session(&self) -> Result<Session> {
        dial(&self.config.postgres, Mode::Ordinary).await
    }
}
