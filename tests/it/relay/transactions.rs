//! Kafka's transactions go wrong, or there are none.

use std::{
    collections::HashSet,
    io::Write,
    sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError},
    thread::sleep,
    time::Duration,
};

use outboxd::{
    config::Config,
    kafka::{Cluster, Reader, Span},
};
use testbed::{Kafka, ORDER_SCHEMA, OnDrop, Postgres, order_payload, run, wait_until};

use super::{
    late_commit::LateCommit,
    wiretap::{END_TXN, PRODUCE, Wiretap, read_frame, transactional_id},
    *,
};

const ID_EXPIRY: Duration = Duration::from_secs(4);

/// A world on a broker that these tests take turns to disturb.
fn world() -> (World, MutexGuard<'static, Arc<Kafka>>) {
    static BROKER: LazyLock<Mutex<Arc<Kafka>>> = LazyLock::new(|| {
        let kafka = Kafka::builder()
            .proxied()
            .property("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer")
            .property("allow.everyone.if.no.acl.found", "true")
            .property("transactional.id.expiration.ms", &ID_EXPIRY.as_millis().to_string())
            .property("transaction.remove.expired.transaction.cleanup.interval.ms", "200")
            .property("transaction.abort.timed.out.transaction.cleanup.interval.ms", "200");
        Mutex::new(kafka.start())
    });
    let kafka = BROKER.lock().unwrap_or_else(PoisonError::into_inner);
    let postgres = Postgres::builder().setting("autovacuum", "off");
    (World::builder().kafka(kafka.clone()).postgres(postgres).build(), kafka)
}

/// Dies around every record and commit of a batch that publishes and holds, and of the one that releases.
fn crash_while_holding_and_releasing(world: &World) {
    let crash_at = |point: &str| assert_eq!(spawn_crashing_at(world, point).wait().code, -1, "at {point}");
    let payload = order_payload("x");
    world.sql().execute(&format!(
        "insert into outbox.events (type, version, key, payload) values
         ('order.placed', 1, 'a', '{payload}'), ('order.placed', 2, 'a', '{payload}'),
         ('order.placed', 1, 'a', '{payload}'), ('order.placed', 1, 'b', '{payload}')"
    ));
    // The opening checkpoint, then a checkpoint, two events, and a row and a state for each of two holds.
    crash_at("before_send:1");
    (1..=8).for_each(|nth| crash_at(&format!("after_send:{nth}")));
    ["before_commit:2", "after_commit:2", "before_confirm:1", "after_confirm:1"]
        .into_iter()
        .for_each(crash_at);

    let v2 = ORDER_SCHEMA
        .replace("\"fields\": [", r#""fields": [{"name": "gift", "type": "boolean", "default": false},"#);
    world.contract("order.placed", "topic = '{name}.orders'\ndefault_version = 1", &[ORDER_SCHEMA, &v2]);
    ["after_send:3", "after_send:5", "before_commit:2"].into_iter().for_each(crash_at);
}

#[test]
fn a_crash_at_any_record_of_a_hold_or_its_release_repeats_nothing() {
    let world = numbered(World::bare());
    crash_while_holding_and_releasing(&world);
    spawn_crashing_at(&world, "after_commit:2").wait().exits(-1);
    let _relay = world.start();
    assert_exactly_once(&world);
}

#[test]
fn a_broker_that_denies_transactions_gets_a_plain_error_and_then_at_least_once() {
    let (world, kafka) = world();
    let ids = format!("outboxd.{}.", world.name);
    let deny =
        ["--add", "--deny-principal", "User:*", "--resource-pattern-type", "prefixed", "--transactional-id"];
    run(kafka.tool("AclCommand").args(deny).arg(ids)).success();
    world.configure("topics.'{name}.orders'.partitions = 3");
    world.run(&["setup"]).exits(2).says("at-least-once");

    world.configure("kafka.delivery = 'at-least-once'");
    let world = numbered(world);
    world.orders(100);
    for point in ["before_commit:2", "after_commit:2"] {
        spawn_crashing_at(&world, point).wait().exits(-1);
    }
    // A crash ahead of the checkpoint repeats the batch, and one behind it does not.
    let relay = start_leading(&world);
    assert_eq!(assert_at_least_once(&world), 100);
    relay.terminate().success();

    world.configure("kafka.delivery = 'exactly-once'");
    world.run(&["run"]).exits(2).says("at-least-once");
}

#[test]
fn without_transactions_a_crash_at_any_record_keeps_first_occurrences_in_order() {
    let world = World::bare();
    world.configure("kafka.delivery = 'at-least-once'");
    let world = numbered(world);
    crash_while_holding_and_releasing(&world);
    let _relay = start_leading(&world);
    assert!(assert_at_least_once(&world) > 0);
}

/// Asserts that the first occurrences are the rows, in order by key. Gives the number of repeats.
#[track_caller]
fn assert_at_least_once(world: &World) -> usize {
    let last = world.order("last");
    let mut reader = world.reader("orders");
    reader.read_until(|records| records.iter().any(|record| record.id() == last));
    let (records, mut seen) = (reader.read_to_end(), HashSet::new());
    let mut firsts: Vec<_> = records.iter().filter(|record| seen.insert(record.id())).collect();
    firsts.sort_by_key(|record| record.key());
    let rows = world.sql().column("select id from outbox.events order by key collate \"C\", seq");
    assert_eq!(firsts.iter().map(|record| record.id()).collect::<Vec<_>>(), rows);
    records.len() - firsts.len()
}

/// KAFKA-17754: nothing in a commit request says which of an epoch's transactions it is for.
#[test]
fn a_commit_that_arrives_in_the_ids_next_transaction_tears_nothing() {
    let (world, kafka) = world();
    let world = numbered(world);
    let proxy = LateCommit::behind(kafka.proxy(0));
    let relay = start_leading(&world);
    // Starting over renews every epoch, so a round in which an id expired shows nothing.
    wait_until("a round without a restart", || {
        let restarts = relay.metric("outboxd_restarts_total");
        proxy.hold_back_next_commit();
        wait_until("the ring to come round", || {
            world.orders(10);
            proxy.answer().is_some()
        });
        assert_exactly_once(&world);
        assert_ne!(proxy.answer(), Some(0), "the broker accepted the late commit");
        relay.metric("outboxd_restarts_total") == restarts
    });
}

/// The request never arrives, however often it is sent, while the batch behind it is sent and ready to commit.
#[test]
fn no_batch_commits_ahead_of_one_whose_commit_is_lost() {
    let (world, kafka) = world();
    world.configure("kafka.properties.'transaction.timeout.ms' = 3000");
    let world = numbered(world);
    world.orders(10_000);
    let commits = Arc::new(Mutex::new(Vec::new()));
    let seen = commits.clone();
    let wiretap = Wiretap::behind(kafka.proxy(0), move |client, mut server| {
        loop {
            let frame = read_frame(client)?;
            if frame[4..6] == END_TXN {
                let mut commits = seen.lock().unwrap();
                commits.push(transactional_id(&frame).to_vec());
                // The first commit is the new leader's checkpoint.
                if commits.get(1) == commits.last() {
                    continue;
                }
            }
            server.write_all(&frame)?;
        }
    });
    let relay = start_leading(&world);
    wait_until("the relay to give up", || relay.metric("outboxd_restarts_total") > Some(0.0));
    relay.kill();
    drop(wiretap);
    assert!(commits.lock().unwrap().len() > 2, "the batch behind it was not ended");
    let _relay = world.start();
    assert_exactly_once(&world);
}

/// With librdkafka's own limit of five, these requests would never be complete.
#[test]
fn a_batchs_partitions_are_sent_without_waiting_for_answers() {
    const PARTITIONS: usize = 12;
    let (world, kafka) = world();
    world.configure(&format!("topics.'{{name}}.orders'.partitions = {PARTITIONS}"));
    world.setup();
    let topic = world.topic("orders");
    let _wiretap = Wiretap::behind(kafka.proxy(0), move |client, mut server| {
        let (mut waiting, mut partitions) = (Vec::new(), 0);
        loop {
            let frame = read_frame(client)?;
            let has_events =
                frame[4..6] == PRODUCE && frame.windows(topic.len()).any(|it| it == topic.as_bytes());
            partitions += usize::from(has_events);
            waiting.extend(frame);
            if partitions % PARTITIONS == 0 {
                server.write_all(&std::mem::take(&mut waiting))?;
            }
        }
    });
    copy_orders(&world.sql(), (0..500).map(|n| format!("key-{n}")));
    let _relay = world.start();
    world.records("orders", 500);
}

#[test]
fn an_expired_transactional_id_needs_no_person() {
    let (world, _kafka) = world();
    let world = numbered(world);
    let relay = start_leading(&world);
    wait_until("the relay to meet an expired id", || {
        sleep(ID_EXPIRY + Duration::from_secs(1));
        assert_exactly_once(&world);
        relay.metric("outboxd_restarts_total") > Some(0.0)
    });
}

#[test]
fn a_huge_transaction_outlasts_a_broker_that_is_paused_beyond_both_timeouts() {
    const ROWS: usize = 30_000;
    let (world, kafka) = world();
    let url = format!("{}?options=-c%20wal_sender_timeout%3D4s", world.postgres.url());
    world.configure(&format!("postgres.url = '{url}'\nkafka.properties.'transaction.timeout.ms' = 5000"));
    let world = numbered(world);
    let relay = start_leading(&world);
    // Slow enough that the rows cannot all be gone before the pause.
    kafka.proxy(0).delay(Duration::from_millis(100));
    let mend = OnDrop(|| {
        kafka.resume(0);
        kafka.proxy(0).heal();
    });
    world.orders(ROWS);
    wait_until("the rows to flow", || relay.metric("outboxd_events_total") > Some(0.0));
    kafka.pause(0);
    let restarts = relay.metric("outboxd_restarts_total");
    wait_until("the relay to give up its batch", || relay.metric("outboxd_restarts_total") > restarts);
    assert!(relay.metric("outboxd_events_total") < Some(ROWS as f64));
    drop(mend);
    assert_exactly_once(&world);
    assert!(
        !world.postgres.log().contains("replication timeout"),
        "status must go out while nothing is read"
    );
}

/// A broker that has just become leader ends a partition sooner than its predecessor did.
#[test]
fn an_early_end_of_the_checkpoint_topic_is_not_taken_for_its_true_end() {
    let world = World::ready();
    let text =
        format!("name = '{}'\npostgres.url = ''\nkafka.brokers = '{}'", world.name, world.kafka.bootstrap());
    let (config, topic) =
        (Arc::new(Config::parse(&text, "outboxd.toml".as_ref()).unwrap()), world.checkpoint_topic());
    let span = Cluster::new(&config).unwrap().settled(&topic, 1).unwrap()[0];
    let reader = Reader::new(&config, &topic).unwrap();
    let count_up_to = |to| {
        reader.seek(&[Span { to, ..span }])?;
        std::iter::from_fn(|| reader.next().transpose())
            .try_fold(0, |count, message| message.map(|_| count + 1))
    };
    assert_eq!(count_up_to(span.to), Ok(world.kafka.read(&topic).len()));
    assert_eq!(count_up_to(span.to + 1).unwrap_err().exit_code(), 3);
}
