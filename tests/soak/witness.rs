//! A `read_committed` consumer, and the comparison of what it saw with the journal. It uses no code of the relay.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use rdkafka::{
    Message, Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer},
    message::Headers,
};
use testbed::{PATIENCE, Sql, World};

use crate::{
    PARTITIONS,
    journal::{Journal, KEYS_PER_LANE, LANES, parse_id},
};

#[derive(Default)]
struct Seen {
    /// By lane and number, how often the event arrived.
    times: [Vec<u8>; LANES],
    /// The partition and number of each key's latest event.
    latest: HashMap<(usize, usize), (i32, usize)>,
    reordered: usize,
    total: usize,
    arrived: Option<Instant>,
    longest_gap: Duration,
}

#[derive(Debug, Default, PartialEq, Eq)]
struct Verdict {
    lost: usize,
    doubled: usize,
    /// Before an earlier event of its key, or on another partition.
    reordered: usize,
    never_committed: usize,
}

impl Seen {
    fn add(&mut self, partition: i32, (lane, number): (usize, usize)) {
        let times = &mut self.times[lane];
        times.resize(times.len().max(number + 1), 0);
        times[number] = times[number].saturating_add(1);
        if times[number] == 1 {
            let latest = self.latest.insert((lane, number % KEYS_PER_LANE), (partition, number));
            self.reordered +=
                usize::from(latest.is_some_and(|latest| latest.0 != partition || latest.1 > number));
        }
        self.total += 1;
        let now = Instant::now();
        self.longest_gap = self.longest_gap.max(now - self.arrived.replace(now).unwrap_or(now));
    }

    fn verdict(&self, outcomes: &[Vec<bool>]) -> Verdict {
        let mut verdict = Verdict { reordered: self.reordered, ..Verdict::default() };
        for (times, outcomes) in self.times.iter().zip(outcomes) {
            for number in 0..times.len().max(outcomes.len()) {
                match (outcomes.get(number) == Some(&true), times.get(number).copied().unwrap_or(0)) {
                    (true, 1) | (false, 0) => {}
                    (true, 0) => verdict.lost += 1,
                    (true, _) => verdict.doubled += 1,
                    (false, _) => verdict.never_committed += 1,
                }
            }
        }
        verdict
    }
}

pub struct Witness(Arc<Mutex<Seen>>);

impl Witness {
    /// Follows `orders` from its start until dropped.
    pub fn start(world: &World) -> Self {
        let mut config = world.kafka.client_config();
        config.set("group.id", "witness").set("enable.auto.commit", "false");
        config.set("isolation.level", "read_committed").set("auto.offset.reset", "earliest");
        config.set("fetch.wait.max.ms", "20").set("fetch.queue.backoff.ms", "10");
        let consumer: BaseConsumer = config.set("fetch.error.backoff.ms", "50").create().unwrap();
        let mut partitions = TopicPartitionList::new();
        partitions.add_partition_range(&world.topic("orders"), 0, PARTITIONS as i32 - 1);
        partitions.set_all_offsets(Offset::Beginning).unwrap();
        consumer.assign(&partitions).unwrap();
        let witness = Self(Arc::default());
        let seen = Arc::downgrade(&witness.0);
        thread::spawn(move || {
            while let Some(seen) = seen.upgrade() {
                let Some(Ok(message)) = consumer.poll(Duration::from_millis(100)) else { continue };
                let id =
                    message.headers().unwrap().iter().find(|header| header.key == "ce_id").unwrap().value;
                seen.lock().unwrap().add(message.partition(), parse_id(str::from_utf8(id.unwrap()).unwrap()));
            }
        });
        witness
    }

    pub fn total(&self) -> usize {
        self.0.lock().unwrap().total
    }

    /// The longest time between two events since the last call.
    pub fn take_longest_gap(&self) -> Duration {
        std::mem::take(&mut self.0.lock().unwrap().longest_gap)
    }

    /// Waits for all that was committed, for as long as events keep coming. The writers must have stopped, and
    /// a relay must be running.
    #[track_caller]
    pub fn assert_exactly_once(&self, journal: &Journal, sql: &Sql) {
        journal.write_last(sql);
        let outcomes = journal.outcomes(sql);
        let committed = outcomes.iter().flatten().filter(|&&is_committed| is_committed).count();
        let has_last = |seen: &Seen| {
            let lanes = seen.times.iter().zip(&outcomes);
            let mut lasts =
                lanes.map(|(times, outcomes)| times.get(outcomes.len() - KEYS_PER_LANE..outcomes.len()));
            lasts.all(|last| last.is_some_and(|last| !last.contains(&0)))
        };
        let mut progress = (self.total(), Instant::now());
        while !has_last(&self.0.lock().unwrap()) && progress.1.elapsed() < PATIENCE {
            thread::sleep(Duration::from_millis(100));
            if self.total() > progress.0 {
                progress = (self.total(), Instant::now());
            }
        }
        let verdict = self.0.lock().unwrap().verdict(&outcomes);
        println!("{committed} events were committed: {verdict:?}");
        assert_eq!(verdict, Verdict::default());
    }
}

#[test]
fn the_chaos_checker_notices_each_kind_of_harm() {
    let mut seen = Seen::default();
    for (partition, number) in [(0, KEYS_PER_LANE), (0, 0), (0, 1), (0, 1), (0, 2), (1, KEYS_PER_LANE + 1)] {
        seen.add(partition, (0, number));
    }
    let committed = (0..KEYS_PER_LANE + 2).map(|number| number != 2 && !(4..KEYS_PER_LANE).contains(&number));
    assert_eq!(
        seen.verdict(&[committed.collect()]),
        Verdict { lost: 1, doubled: 1, reordered: 2, never_committed: 1 }
    );
}
