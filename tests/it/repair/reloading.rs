//! Contracts change under a running relay, and release what waited for them.

use std::{fs, os::unix::fs::symlink};

use testbed::{ORDER_SCHEMA, World};

use super::*;

const TWO_VERSIONS: &str = "topic = '{name}.orders'\ndefault_version = 1";

fn second_version() -> String {
    ORDER_SCHEMA.replace(
        r#""default": null}"#,
        r#""default": null}, {"name": "coupon", "type": "string", "default": ""}"#,
    )
}

fn order_with_coupon(world: &World, key: &str) -> String {
    let payload = r#"{"order_id": "o", "total": "1.00", "coupon": "SPRING"}"#;
    world
        .sql()
        .value(&format!("select outbox.emit('order.placed', '{key}', '{payload}'::json, version => 2)"))
}

#[test]
fn events_of_a_version_that_comes_later_go_out_in_order_with_their_own_time() {
    let world = World::ready();
    let (leader, standby) = (lead(&world), world.start());
    let (early, behind, other) = (order_with_coupon(&world, "a"), world.order("a"), world.order("b"));
    leader.wait_for_metric(r#"outboxd_held_events{cause="unknown_version"}"#, 1.0);
    world.records("orders", 1);

    world.contract("order.placed", TWO_VERSIONS, &[ORDER_SCHEMA, &second_version()]);
    let records = world.records("orders", 3);
    assert_eq!(ids(&records), [&other, &early, &behind]);
    assert!(records[1].timestamp <= records[0].timestamp && records[1].value().ends_with(b"SPRING"));
    let time = records[1].header("ce_time").unwrap();
    assert!(
        world.sql().holds(&format!("select created_at = '{time}' from outbox.events where id = '{early}'"))
    );

    standby.wait_for_log("loaded the changed contracts");
    leader.kill();
    let last = order_with_coupon(&world, "a");
    assert_eq!(ids(&world.records("orders", 4)), [&other, &early, &behind, &last]);
}

/// Kubernetes writes a new folder, and points the link `..data` at it in one step.
#[test]
fn a_config_map_is_swapped_whole_and_a_bad_one_changes_nothing() {
    let world = World::ready();
    let folder = world.dir.join("schemas");
    let mount = |name: &str, second: &str| {
        let manifest = TWO_VERSIONS.replace("{name}", &world.name);
        let files = [("event.toml", &*manifest), ("v1.avsc", ORDER_SCHEMA), ("v2.avsc", second)];
        for (file, text) in files.into_iter().filter(|(_, text)| !text.is_empty()) {
            world.dir.write(&format!("schemas/{name}/order.placed/{file}"), text);
        }
        symlink(name, folder.join("..data_tmp")).unwrap();
        fs::rename(folder.join("..data_tmp"), folder.join("..data")).unwrap();
    };
    fs::remove_dir_all(&folder).unwrap();
    mount("..first", "");
    symlink("..data/order.placed", folder.join("order.placed")).unwrap();
    let relay = world.start();
    let waiting = order_with_coupon(&world, "a");

    mount("..broken", "{ not a schema");
    relay.wait_for_log("keeping the old contracts");
    relay.wait_for_metric("outboxd_contracts_stale", 1.0);
    let meanwhile = world.order("b");
    assert_eq!(ids(&world.records("orders", 1)), [&meanwhile]);

    mount("..second", &second_version());
    assert_eq!(ids(&world.records("orders", 2)), [&meanwhile, &waiting]);
    relay.wait_for_metric("outboxd_contracts_stale", 0.0);
}

#[test]
fn a_contract_that_vanishes_does_not_turn_its_rows_into_passthrough() {
    let world = World::bare();
    world.configure("passthrough.topic = '{name}.orders'");
    world.setup();
    let relay = lead(&world);
    fs::remove_dir_all(world.dir.join("schemas")).unwrap();
    relay.wait_for_log("the contract `order.placed` is gone");
    world.order("a");
    assert_eq!(world.records("orders", 1)[0].header("content-type"), Some("application/avro"));
}
