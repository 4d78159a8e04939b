//! A polling relay as a careful team would write it: it takes a batch with `SKIP LOCKED`, sends it, and
//! commits the deletion once Kafka has acknowledged all of it. It sleeps only when the table is drained.

use std::process::Command;
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, DefaultProducerContext, ThreadedProducer};
use tokio_postgres::NoTls;

use crate::rig::{database_url, role};
use crate::stage::Stage;
use crate::transaction::flush;

const BATCH: usize = 2000;
const INTERVAL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Arguments {
    database_url: String,
    table: String,
    brokers: String,
    topic_prefix: String,
}

pub fn command(stage: &Stage) -> Command {
    let (mut command, world) = (role("poll"), &stage.world);
    command.args([&database_url(world), stage.table, world.kafka.bootstrap(), &world.topic("")]);
    command
}

#[tokio::main(flavor = "current_thread")]
pub async fn relay(Arguments { database_url, table, brokers, topic_prefix }: &Arguments) {
    let producer: ThreadedProducer<DefaultProducerContext> = ClientConfig::new()
        .set("bootstrap.servers", brokers)
        .set("enable.idempotence", "true")
        .set("compression.type", "lz4")
        .set("partitioner", "murmur2_random")
        .create()
        .unwrap();
    let (mut client, connection) = tokio_postgres::connect(database_url, NoTls).await.unwrap();
    tokio::spawn(connection);
    // The table is tiny when the query is planned, and must be read by its index once it is not.
    client
        .batch_execute("set enable_seqscan = off; set enable_bitmapscan = off; set jit = off")
        .await
        .unwrap();
    let take = format!(
        "with taken as (
           delete from {table}
           where ctid = any(array(select ctid from {table} order by id limit {BATCH} for update skip locked))
           returning id, type, key, payload)
         select id::text, type, key, payload::text from taken order by taken.id"
    );
    let take = client.prepare(&take).await.unwrap();
    loop {
        let transaction = client.transaction().await.unwrap();
        let rows = transaction.query(&take, &[]).await.unwrap();
        for row in &rows {
            let [id, event_type, key, payload] = [0, 1, 2, 3].map(|column| row.get::<_, &str>(column));
            let topic = format!("{topic_prefix}{event_type}");
            let headers = OwnedHeaders::new().insert(Header { key: "id", value: Some(id) });
            let record = BaseRecord::to(&topic).key(key).payload(payload).headers(headers);
            producer.send(record).map_err(|(error, _)| error).unwrap();
        }
        flush(&producer);
        transaction.commit().await.unwrap();
        if rows.len() < BATCH {
            tokio::time::sleep(INTERVAL).await;
        }
    }
}
