//! What `make demo` runs: orders flow from Postgres to Kafka while the relay is killed and restarted.

use std::collections::BTreeSet;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use testbed::{Kafka, OnDrop, Postgres, Registry, World, order_payload};

const ORDERS_PER_ACT: usize = 500;

fn main() -> ExitCode {
    step("Starting a throwaway Postgres, Kafka and schema registry (the first run downloads them)");
    let registry = thread::spawn(Registry::start);
    let (kafka, registry) = (Kafka::builder().start(), registry.join().unwrap());
    let postgres = Postgres::builder().setting("max_slot_wal_keep_size", "1GB");
    let mut world = World::builder().postgres(postgres).kafka(kafka).registry(registry.url()).build();
    world.name = "shop".into();
    world.configure("name = 'shop'");
    world.contract("order.placed", "topic = 'shop.orders'", &[]);

    step("outboxd setup");
    print!("{}", world.run(&["setup"]).success().stdout);
    step("outboxd run &");
    let relay = world.start();

    step("The application emits events, each in the transaction that it belongs to");
    for (key, end) in [("order-a", "commit"), ("order-b", "rollback"), ("order-c", "commit")] {
        let statements = format!("begin; {}; {end};", emit(key));
        println!("{statements}");
        world.sql().execute(&statements);
    }
    world.records("orders", 2);
    step("outboxd tail (Avro in Kafka, decoded; the order that was rolled back is not there)");
    print!("{}", world.run(&["tail"]).success().stdout);

    step("Orders keep coming while the relay is killed");
    let closing = AtomicBool::new(false);
    let relay = thread::scope(|scope| {
        scope.spawn(|| {
            let sql = world.sql();
            for number in (1..).take_while(|_| !closing.load(Ordering::Relaxed)) {
                sql.execute(&emit(&format!("order-{number}")));
                thread::sleep(Duration::from_millis(2));
            }
        });
        let _close = OnDrop(|| closing.store(true, Ordering::Relaxed));
        let mut reader = world.reader("orders");
        let delivered = reader.read_until(|records| records.len() >= ORDERS_PER_ACT).len();
        relay.kill();
        println!("kill -9, with about {delivered} events delivered");
        let rows = delivered + ORDERS_PER_ACT;
        world.sql().wait_until(&format!("select count(*) >= {rows} from outbox.events"));
        println!("outboxd run &, with about {ORDERS_PER_ACT} waiting");
        let relay = world.start();
        reader.read_until(|records| records.len() >= rows + ORDERS_PER_ACT);
        relay
    });

    step("Counting rows against the events that a read_committed consumer sees");
    world.wait_until_confirmed();
    relay.terminate().success();
    let rows = world.sql().column("select id from outbox.events");
    let events = world.records("orders", 0);
    let distinct: BTreeSet<&str> = events.iter().map(|event| event.id()).collect();
    let lost = rows.iter().filter(|id| !distinct.contains(id.as_str())).count();
    let doubled = events.len() - distinct.len();
    println!("{} rows, {} events, {lost} lost, {doubled} doubled", rows.len(), events.len());
    if lost == 0 && events.len() == rows.len() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn step(title: &str) {
    println!("\n== {title}");
}

fn emit(key: &str) -> String {
    format!("select outbox.emit('order.placed', '{key}', '{}')", order_payload(key))
}
