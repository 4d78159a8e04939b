//! `setup`, `teardown` and `tail`.

use serde_json::{Value, json};
use testbed::{Process, World, run, wait_until};

use super::*;

fn slots(world: &World) -> Vec<String> {
    world.sql().column("select slot_name from pg_replication_slots where not temporary")
}

#[test]
fn run_never_sets_itself_up() {
    let world = World::bare();
    let output = world.run(&["run"]).says("outboxd setup");
    assert!(matches!(output.code, 2 | 4), "{output:?}");
    assert_eq!(slots(&world), [""; 0]);
}

#[test]
fn setup_may_be_repeated_and_raced_without_skipping_a_row() {
    let world = World::bare();
    world.configure(THREE_PARTITIONS);
    let racers = [(); 3].map(|()| Process::start("setup", &mut world.command(&["setup", "--json"])));
    let creators = racers.iter().filter(|racer| racer.wait().success().json()["created"] != json!([]));
    assert_eq!(creators.count(), 1);

    let world = numbered(world);
    world.orders(10);
    assert_eq!(world.run(&["setup", "--json"]).success().json()["created"], json!([]));
    let relay = start_leading(&world);
    world.setup();
    assert_exactly_once(&world);
    assert_eq!(relay.metric("outboxd_restarts_total"), Some(0.0));
}

#[test]
fn a_second_setup_waits_for_one_whose_slot_waits_for_a_transaction() {
    let world = World::bare();
    let (sql, writer) = (world.sql(), world.sql());
    writer.execute("begin; select pg_current_xact_id()");
    let first = Process::start("setup", &mut world.command(&["setup"]));
    sql.wait_until("select count(*) = 1 from pg_replication_slots");
    let second = Process::start("setup", &mut world.command(&["setup"]));
    second.wait_for_log("waiting for another");
    writer.execute("commit");
    first.wait().success().says("Ready");
    second.wait().success().says("Everything was in place");
}

#[test]
fn a_killed_setup_can_be_run_again_and_until_then_nothing_runs() {
    for point in ["before_commit:1", "setup_begun:1", "setup_slot_created:1", "after_commit:2"] {
        let world = World::bare();
        world.configure(THREE_PARTITIONS);
        run(world.command(&["setup"]).env("OUTBOXD_CRASH_AT", point)).exits(-1);
        if point.starts_with("setup") {
            assert_ne!(world.run(&["run"]).says("outboxd setup").code, 0);
        }
        let world = numbered(world);
        let _relay = world.start();
        assert_exactly_once(&world);
    }
}

#[test]
fn setup_does_not_wait_for_the_transaction_that_a_killed_relay_left_open() {
    let world = numbered(World::bare());
    world.configure("kafka.properties.'transaction.timeout.ms' = 900_000");
    world.order("order-1");
    spawn_crashing_at(&world, "before_commit:2").wait().exits(-1);
    world.setup();
    let _relay = world.start();
    assert_exactly_once(&world);
}

#[test]
fn setup_does_not_pass_over_existing_rows_unless_told_to() {
    let world = World::bare();
    world.sql().execute(include_str!("../../../sql/outbox.sql"));
    world.order("old");
    world.run(&["setup"]).exits(2).says("--skip-existing");
    assert_eq!(slots(&world), [""; 0]);
    world.run(&["setup", "--skip-existing"]).success();
    world.run(&["setup", "--backfill"]).success().says("BACKFILL_TOO_LATE");
    let _relay = world.start();
    world.order("new");
    assert_eq!(world.records("orders", 1).iter().map(Record::key).collect::<Vec<_>>(), ["new"]);
}

#[test]
fn a_slot_without_its_checkpoint_is_refused() {
    let world = World::ready();
    world.kafka.delete_topic(&world.checkpoint_topic());
    for command in ["run", "setup"] {
        world.run(&[command]).exits(4).says(&world.checkpoint_topic());
    }
}

#[test]
fn a_checkpoint_in_a_newer_format_is_refused() {
    let world = World::ready();
    let record = world.kafka.read(&world.checkpoint_topic()).pop().unwrap();
    let mut checkpoint: Value = serde_json::from_slice(record.value()).unwrap();
    checkpoint["format"] = (checkpoint["format"].as_u64().unwrap() + 1).into();
    world.kafka.produce(
        &world.checkpoint_topic(),
        record.key().as_bytes(),
        checkpoint.to_string().as_bytes(),
    );
    world.order("order-1");
    for command in ["run", "setup"] {
        world.run(&[command]).exits(4).says("newer outboxd");
    }
    assert_eq!(world.records("orders", 0), []);
}

#[test]
fn teardown_frees_the_slot_only_when_told_to_and_keeps_rows_and_events() {
    let world = World::ready();
    let relay = start_leading(&world);
    world.orders(3);
    world.records("orders", 3);
    world.run(&["teardown", "--yes"]).exits(4).says("stop the relay");
    relay.terminate().success();
    let sql = world.sql();
    sql.wait_until("select not active from pg_replication_slots where not temporary");
    world.run(&["teardown"]).exits(2).says("--yes");
    assert_eq!(slots(&world), [world.slot()]);

    for _ in 0..2 {
        world.run(&["teardown", "--yes"]).success();
        wait_until("the checkpoint topic to go", || {
            world.kafka.partitions(&world.checkpoint_topic()).is_none()
        });
    }
    assert_eq!(world.run(&["teardown", "--json"]).exits(2).json()["removed"], json!([]));
    assert_eq!(slots(&world), [""; 0]);
    assert!(sql.holds("select not exists (select from pg_publication) and count(*) = 3 from outbox.events"));
    assert_eq!(world.records("orders", 3).len(), 3);
}

#[test]
fn tail_shows_committed_events_only_and_can_follow() {
    let world = World::ready();
    let first = world.order("first");
    spawn_crashing_at(&world, "before_commit:2").wait().exits(-1);
    let _relay = world.start();
    world.records("orders", 1);
    let lines = world.run(&["tail", &world.topic("orders")]).success().json_lines();
    assert_eq!(lines.len(), 1);
    assert_eq!([&lines[0]["key"], &lines[0]["headers"]["ce_id"]], ["first", &first]);

    let follower = Process::start("tail", &mut world.command(&["tail", "--follow"]));
    wait_until("the first event", || follower.stdout().contains(&first));
    let second = world.order("second");
    wait_until("the second event", || follower.stdout().contains(&second));
    assert_eq!(follower.stdout().lines().count(), 2);
    world.run(&["tail", &world.topic("typo")]).exits(2).says("typo");
}
