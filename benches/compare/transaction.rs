//! Kafka transactions of one record with nothing else to do: the floor under any exactly-once latency.

use std::thread;
use std::time::{Duration, Instant};

use rdkafka::bindings::rd_kafka_flush;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, DefaultProducerContext, Producer, ThreadedProducer};
use rdkafka::types::RDKafkaRespErr;
use testbed::{Kafka, PATIENCE};

use crate::plan::Load;
use crate::results::{Sample, percentiles};
use crate::trials::arrival_times;

/// One id would wait for its last transaction to complete, which is no part of the floor.
const TRANSACTIONAL_IDS: usize = 8;

/// The crate's own `flush` waits in steps of 100 ms.
pub fn flush(producer: &ThreadedProducer<DefaultProducerContext>) {
    // SAFETY: the handle lives as long as the producer that is borrowed here.
    let outcome = unsafe { rd_kafka_flush(producer.client().native_ptr(), PATIENCE.as_millis() as i32) };
    assert_eq!(outcome, RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR);
}

struct Ring {
    topic: String,
    producers: Vec<ThreadedProducer<DefaultProducerContext>>,
    committed: usize,
}

impl Ring {
    fn new(kafka: &Kafka, partitions: usize) -> Ring {
        let topic = format!("bare-{}", fastrand::u64(..));
        kafka.create_topic(&topic, partitions, &[]);
        let producer = |id| {
            let mut config = kafka.client_config();
            config.set("transactional.id", format!("{topic}-{id}")).set("linger.ms", "0");
            let producer: ThreadedProducer<_> = config.set("compression.type", "lz4").create().unwrap();
            producer.init_transactions(PATIENCE).unwrap();
            producer
        };
        let producers = (0..TRANSACTIONAL_IDS).map(producer).collect();
        let mut ring = Ring { topic, producers, committed: 0 };
        for _ in 0..TRANSACTIONAL_IDS {
            ring.commit(1);
        }
        ring
    }

    fn commit(&mut self, records: usize) -> Duration {
        let (producer, started) = (&self.producers[self.committed % TRANSACTIONAL_IDS], Instant::now());
        producer.begin_transaction().unwrap();
        for _ in 0..records {
            let key = fastrand::u16(..).to_string();
            let headers = OwnedHeaders::new().insert(Header { key: "id", value: Some(&key) });
            let record = BaseRecord::to(&self.topic).key(&key).payload(&[0; 110]).headers(headers);
            producer.send(record).map_err(|(error, _)| error).unwrap();
        }
        flush(producer);
        producer.commit_transaction(PATIENCE).unwrap();
        self.committed += 1;
        started.elapsed()
    }
}

/// Lets the brokers compile their hot paths, so that the first contender is not the one to pay for it.
pub fn warm_brokers(kafka: &Kafka, duration: Duration) {
    let (mut ring, started) = (Ring::new(kafka, 6), Instant::now());
    while started.elapsed() < duration {
        // Small transactions as in the latency cases, and a large one as in a drain.
        for records in [6; 30].into_iter().chain([3000]) {
            ring.commit(records);
        }
    }
}

/// From `begin` until `commit` returns. Transactions never overlap, so a high rate means back to back.
pub fn trial(kafka: &Kafka, load: Load, duration: Duration) -> Sample {
    let Load::Latency { events_per_second } = load else { unreachable!("it has only a latency") };
    let (mut ring, started) = (Ring::new(kafka, 1), Instant::now());
    let times =
        arrival_times(events_per_second, duration).into_iter().take_while(|_| started.elapsed() < duration);
    let latencies = times.map(|due| {
        thread::sleep(due.saturating_sub(started.elapsed()));
        ring.commit(1)
    });
    let sample = percentiles(latencies.collect());
    assert_eq!(kafka.read(&ring.topic).len(), ring.committed);
    sample
}
