//! Memory does not grow with a transaction, a backlog or an outage.

use std::{
    thread,
    time::{Duration, Instant},
};

use testbed::{Relay, World};

use crate::{
    alone,
    journal::{Fate, Journal, insert},
    witness::Witness,
};

const ROWS: usize = 5_000_000;
const MOST_MEGABYTES: f64 = 150.0;

fn assert_delivered_in_bounded_memory(case: &str, world: &World, journal: &Journal, relay: &Relay) {
    let started = Instant::now();
    Witness::start(world).assert_exactly_once(journal, &world.sql());
    let (peak, events) = (relay.peak_megabytes(), journal.committed());
    println!(
        "{case}: {events} events checked in {} s, peak memory {peak:.0} MB",
        started.elapsed().as_secs()
    );
    assert!(peak < MOST_MEGABYTES);
}

#[test]
fn five_million_rows_in_one_transaction() {
    let (world, journal) = (alone(), Journal::default());
    let relay = world.start();
    assert_eq!(journal.write(&world.sql(), 0, ROWS, Fate::Committed), Fate::Committed);
    assert_delivered_in_bounded_memory("one transaction", &world, &journal, &relay);
}

#[test]
fn a_backlog_of_five_million_events() {
    let (world, journal) = (alone(), Journal::default());
    journal.record(0, ROWS, |_| {
        let (hundred, last) = (insert(0, "i", "i + 99"), ROWS - 1);
        world.sql().execute(&format!(
            "do $$ begin for i in 0..{last} by 100 loop {hundred}; commit; end loop; end $$"
        ));
        Fate::Committed
    });
    assert_delivered_in_bounded_memory("backlog", &world, &journal, &world.start());
}

#[test]
fn five_minutes_without_kafka() {
    let (world, journal) = (alone(), Journal::default());
    let (relay, sql) = (world.start(), world.sql());
    let write_for = |seconds: usize| {
        for second in 0..seconds {
            journal.write(&sql, second % 2, 2_000, Fate::Committed);
            thread::sleep(Duration::from_secs(1));
        }
    };
    write_for(5);
    // First it stops answering, then it refuses connections.
    world.kafka.pause(0);
    write_for(100);
    world.kafka.kill(0);
    write_for(200);
    assert_eq!(relay.get("/healthz").map(|response| response.status), Some(200));
    world.kafka.restart(0);
    assert_delivered_in_bounded_memory("outage", &world, &journal, &relay);
}
