//! `recover` after a fault of the slot, the publication or the relay's own topics.

use testbed::{Postgres, World};

use super::*;

/// A world that has published one event, with the relay stopped.
fn after_one_event(world: World) -> (World, String) {
    world.setup();
    let first = world.order("k");
    deliver(&world, 1);
    (world, first)
}

#[test]
fn a_slot_made_anew_leaves_a_gap_that_is_planned_and_then_filled() {
    let (world, first) = after_one_event(World::bare());
    world.run(&["recover"]).success().says("Nothing to recover");
    let in_gap = world.order("k");
    drop_slot(&world);
    create_slot(&world);
    let (only_in_wal, after) = (order_and_delete(&world, "k"), world.order("k"));

    world.run(&["recover"]).exits(2).says("SLOT_AHEAD").says("send 3 events").says(&in_gap).says("--yes");
    assert_eq!(world.records("orders", 1).len(), 1);
    let report = recover_from(&world, "SLOT_AHEAD");
    assert_eq!(counts(&report), "1 published, 2 not_yet_due, 1 missing");
    assert_eq!(rules(&report, "findings"), ["EVENTS_GONE"]);
    assert_eq!(world.run(&["recover", "--yes", "--json"]).success().json()["send"], 0);
    assert_goes_on_after(&world, &[&first, &in_gap, &only_in_wal, &after]);
    world.run(&["audit"]).success();
}

#[test]
fn an_invalidated_slot_is_replaced() {
    let postgres = Postgres::builder().setting("max_slot_wal_keep_size", "1MB");
    let (world, first) = after_one_event(World::builder().postgres(postgres).build());
    let (second, sql) = (world.order("k"), world.sql());
    while !sql.holds("select wal_status = 'lost' from pg_replication_slots") {
        sql.execute("select pg_current_xact_id(), pg_switch_wal()");
        sql.execute("checkpoint");
    }
    sql.execute("alter system reset max_slot_wal_keep_size");
    assert_eq!(recover_from(&world, "SLOT_LOST")["send"], 1);
    assert_goes_on_after(&world, &[&first, &second]);
}

#[test]
fn it_can_be_killed_anywhere_and_run_again() {
    let (world, first) = after_one_event(World::bare());
    let mut expected = vec![first, world.order("k")];
    drop_slot(&world);
    for point in
        ["recover_marked:1", "recover_snapshot:1", "before_commit:3", "after_commit:3", "before_hand_over:1"]
    {
        crash(&world, &["recover", "--yes"], point);
        world.run(&["run"]).exits(4).says("UNFINISHED");
        expected.push(world.order("k"));
        if point != "recover_marked:1" {
            expected.push(order_and_delete(&world, "k"));
        }
    }
    world.run(&["recover", "--yes"]).success();
    assert_goes_on_after(&world, &expected.iter().collect::<Vec<_>>());
}

#[test]
fn rows_that_a_changed_publication_hid_are_sent_in_their_place() {
    let (world, first) = after_one_event(World::bare());
    let alter = format!("alter publication {}", world.slot());
    let add_again =
        |tail: &str| format!("{alter} drop table outbox.events; {alter} add table outbox.events {tail}");
    let mut expected = vec![first];
    for (change, undo) in [
        (format!("{alter} drop table outbox.events"), String::new()),
        (format!("{alter} set (publish = 'update')"), format!("{alter} set (publish = 'insert')")),
        (add_again("where (key <> 'k')"), String::new()),
        (add_again("(id, type, key, created_at)"), add_again("")),
        (format!("drop publication {}", world.slot()), String::new()),
    ] {
        expected.push(order_and_delete(&world, "k"));
        world.sql().execute(&change);
        expected.push(world.order("k"));
        world.sql().execute(&undo);
        expected.push(world.order("k"));
        assert_eq!(recover_from(&world, "PUBLICATION_CHANGED")["send"], 3, "{change}");
    }
    assert_goes_on_after(&world, &expected.iter().collect::<Vec<_>>());
}

#[test]
fn a_slot_older_than_its_publication_is_moved_past_what_it_cannot_send() {
    let world = World::bare();
    world.kafka.create_topic(&world.topic("orders"), 1, &[]);
    world.sql().execute(include_str!("../../../sql/outbox.sql"));
    create_slot(&world);
    let first = world.order("k");
    world.sql().execute(&format!("create publication {} for table outbox.events", world.slot()));
    let report = recover_from(&world, "outboxd recover");
    assert!(rules(&report, "reasons").contains(&"PUBLICATION_CHANGED".into()), "{report}");
    assert_goes_on_after(&world, &[&first]);
}

#[test]
fn a_table_made_anew_under_a_running_relay_is_published_again() {
    let (world, first) = after_one_event(World::bare());
    let relay = lead(&world);
    world.run(&["recover", "--yes"]).exits(4).says("stop the relay");
    world.sql().execute(concat!("drop table outbox.events;", include_str!("../../../sql/outbox.sql")));
    let second = world.order("k");
    relay.wait().exits(4).says("add table");
    assert_eq!(recover_from(&world, "PUBLICATION_CHANGED")["send"], 1);
    assert_goes_on_after(&world, &[&first, &second]);
}

#[test]
fn lost_topics_of_its_own_are_rebuilt_without_sending_skipped_rows() {
    let world = World::bare();
    world.sql().execute(include_str!("../../../sql/outbox.sql"));
    world.order("skipped");
    world.run(&["setup", "--skip-existing"]).success();
    let first = world.order("k");
    world.run(&["recover", "--yes"]).success();
    let bad = world.emit("order.placed", "bad", BAD_ORDER);
    let second = world.order("k");
    deliver(&world, 2);

    world.kafka.delete_topic(&world.checkpoint_topic());
    let third = order_and_delete(&world, "k");
    let report = recover_from(&world, "CHECKPOINT_LOST");
    assert_eq!(counts(&report), "2 published, 1 not_yet_due, 1 held, 1 skipped");

    world.kafka.delete_topic(&world.held_topic());
    let report = recover_from(&world, "CHECKPOINT_LOST");
    assert_eq!(counts(&report), "2 published, 1 skipped, 1 missing");
    assert!(rules(&report, "findings").contains(&"HELD_TOPIC_LOST".into()));
    world.run(&["held", "show", &bad]).success();
    assert_goes_on_after(&world, &[&first, &second, &third]);
}

#[test]
fn a_row_over_the_limit_is_passed_once_it_has_been_removed() {
    let (world, first) = after_one_event(World::bare());
    let huge = world.sql().value(
        "insert into outbox.events (type, key, payload)
         values ('order.placed', 'k', to_json(repeat('x', 33 * 1024 * 1024))) returning id",
    );
    let after = order_and_delete(&world, "k");
    world.run(&["run"]).exits(4).says("ROW_TOO_LARGE");
    world.run(&["recover", "--yes"]).exits(4).says(&huge);
    world.sql().execute(&format!("delete from outbox.events where id = '{huge}'"));
    world.run(&["recover", "--yes"]).success().says("ROW_NOT_SENT");
    assert_goes_on_after(&world, &[&first, &after]);
}

#[test]
fn a_relay_that_was_never_set_up_is_not_recovered() {
    let world = World::bare();
    world.run(&["recover", "--yes"]).exits(2).says("outboxd setup");
    assert_eq!(world.kafka.partitions(&world.checkpoint_topic()), None);
}
