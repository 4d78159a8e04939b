//! Kafka stops answering.

use testbed::{Kafka, Proxy, World, wait_until};

use super::*;

/// Commits orders that Kafka cannot take, and gives the relay every chance to confirm past them.
fn assert_slot_waits_for_new_orders(world: &World) {
    let sql = world.sql();
    world.orders(30);
    let committed = sql.value("select pg_current_wal_insert_lsn()");
    // Outlasts the timer on which a quiet relay confirms.
    for _ in 0..8 {
        sql.execute(
            "create table if not exists ticks (); insert into ticks default values; select pg_sleep(0.5)",
        );
        assert!(sql.holds(&format!(
            "select confirmed_flush_lsn < '{committed}' from pg_replication_slots where not temporary"
        )));
    }
}

#[test]
fn a_paused_broker_holds_back_the_slot_but_not_the_databases_shutdown() {
    let world = numbered(World::builder().kafka(Kafka::builder().start()).build());
    let relay = start_leading(&world);
    world.kafka.pause(0);
    assert_slot_waits_for_new_orders(&world);
    relay.kill();
    world.kafka.resume(0);

    let relay = start_leading(&world);
    world.kafka.pause(0);
    world.order("undelivered");
    world.postgres.restart();
    world.kafka.resume(0);
    assert_exactly_once(&world);
    relay.assert_running();
}

#[test]
fn one_unreachable_leader_of_three_holds_back_the_slot() {
    let world = numbered(World::builder().kafka(Kafka::builder().brokers(3).proxied().start()).build());
    let relay = start_leading(&world);
    let checkpoints = world.kafka.leader(&world.checkpoint_topic(), 0);
    let mut leaders = (0..3).map(|partition| world.kafka.leader(&world.topic("orders"), partition));
    let link = world.kafka.proxy(leaders.find(|leader| *leader != checkpoints).unwrap());
    link.stall();
    assert_slot_waits_for_new_orders(&world);
    relay.kill();
    // What the dead relay had sent now arrives late.
    link.heal();
    let _relay = world.start();
    assert_exactly_once(&world);
}

#[test]
fn a_link_that_fails_in_mid_transaction_for_longer_than_its_timeout_costs_nothing() {
    let kafka = Kafka::builder()
        .proxied()
        .property("transaction.abort.timed.out.transaction.cleanup.interval.ms", "200");
    let world = numbered(World::builder().kafka(kafka.start()).build());
    world.configure("kafka.properties.'transaction.timeout.ms' = 3000");
    let relay = start_leading(&world);
    let link = world.kafka.proxy(0);
    for fail in [Proxy::cut, Proxy::stall_replies] {
        let count = |name| relay.metric(name).unwrap_or(0.0);
        let (events, restarts) = (count("outboxd_events_total"), count("outboxd_restarts_total"));
        // Slow enough that the backlog cannot be gone before the link fails.
        link.delay(std::time::Duration::from_millis(50));
        world.orders(20_000);
        wait_until("the backlog to flow", || count("outboxd_events_total") > events);
        fail(link);
        wait_until("the relay to start over", || count("outboxd_restarts_total") > restarts);
        link.heal();
        assert_exactly_once(&world);
    }
}
