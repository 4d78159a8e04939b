//! The Postgres adapter and the SQL files, against real servers and without Kafka.

mod connecting;
mod emit;
mod findings;
mod inbox;
mod messages;
mod publication;
mod retention;
mod scan;
mod stream;

use std::path::Path;

use outboxd::{
    config::Config,
    error::{Error, Result},
    event::{Row, Wal},
    position::Lsn,
    postgres::{Database, Replication, Scan, Selection, Stream},
};
use testbed::{PATIENCE, Postgres, Sql};

/// Of a relay named `shop`. `more` is TOML that starts inside `[postgres]`.
fn config(url: &str, more: &str) -> Config {
    let text = format!("name = 'shop'\nkafka.brokers = 'unused'\n[postgres]\nurl = '''{url}'''\n{more}");
    Config::parse(&text, Path::new("outboxd.toml")).unwrap()
}

/// A server with the objects, the publication and the slot of a relay.
struct Shop {
    postgres: Postgres,
    sql: Sql,
    config: Config,
    database: Database,
}

impl Shop {
    async fn open() -> Shop {
        Shop::with("", "").await
    }

    async fn with(sql_before: &str, more_config: &str) -> Shop {
        let postgres = Postgres::start();
        let sql = postgres.sql();
        sql.execute(sql_before);
        let config = config(&postgres.url(), more_config);
        let database = Database::connect(&config).await.unwrap();
        database.install().await.unwrap();
        Replication::connect(&config).await.unwrap().create_slot().await.unwrap().unwrap();
        Shop { postgres, sql, config, database }
    }

    async fn stream(&self) -> Stream {
        start(&self.config).await.unwrap().unwrap()
    }

    fn emit(&self, key: &str) {
        self.sql.execute(&format!("select outbox.emit('t', '{key}', '{{}}')"));
    }
}

async fn start(config: &Config) -> Result<Option<Stream>> {
    Replication::connect(config).await?.start().await
}

async fn next(stream: &mut Stream) -> Result<Wal> {
    loop {
        match stream.try_next()? {
            Some(wal) => return Ok(wal),
            None => stream.fill().await?,
        }
    }
}

async fn patiently<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, work).await.expect("gave up waiting")
}

/// The rows of the next transaction that has any, and where it ends.
async fn transaction(stream: &mut Stream) -> (Vec<Row>, Lsn) {
    let mut rows = Vec::new();
    patiently(async {
        loop {
            match next(stream).await.unwrap() {
                Wal::Insert { row, .. } => rows.push(row),
                Wal::Commit { end } if !rows.is_empty() => return (rows, end),
                _ => {}
            }
        }
    })
    .await
}

async fn failure(stream: &mut Stream) -> Error {
    patiently(async {
        loop {
            if let Err(error) = next(stream).await {
                return error;
            }
        }
    })
    .await
}

async fn scan(database: &Database, snapshot: Option<&str>, condition: Option<&str>) -> Result<Scan> {
    database.select(Selection { snapshot, condition, ordered: true, ..Selection::default() }).await
}

async fn scanned(scan: Result<Scan>) -> Vec<Row> {
    let (mut scan, mut rows) = (scan.unwrap(), Vec::new());
    while let Some(row) = scan.next().await.unwrap() {
        rows.push(row);
    }
    rows
}

fn column(rows: &[Row], name: &str) -> Vec<String> {
    rows.iter().map(|row| row.value(row.index_of(name).unwrap()).unwrap_or("NULL").into()).collect()
}

/// Runs `second` in its own session while `first` is uncommitted, ends `first` with `end`, and returns the outcome.
fn race(postgres: &Postgres, first: &str, second: &str, end: &str) -> std::result::Result<String, String> {
    let leader = postgres.sql();
    leader.execute(&format!("begin; {first}"));
    std::thread::scope(|scope| {
        let follower = scope.spawn(|| postgres.sql().try_rows(second));
        leader.wait_until("select exists (select from pg_locks where not granted)");
        leader.execute(end);
        follower.join().unwrap().map(|rows| rows[0][0].clone().unwrap())
    })
}
