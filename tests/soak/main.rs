//! Runs that are too long for `make test`: `make chaos` and `make soak`.

mod chaos;
mod database;
mod handover;
mod journal;
mod repair;
mod size;
mod witness;

use testbed::{Kafka, Relay, World, WorldBuilder};

const PARTITIONS: usize = 6;

fn ready(builder: WorldBuilder) -> World {
    let world = builder.build();
    world.configure(&format!("topics.'{{name}}.orders'.partitions = {PARTITIONS}"));
    world.setup();
    world
}

/// With a broker of its own, whose disk is freed when the case ends.
fn alone() -> World {
    ready(World::builder().kafka(Kafka::builder().start()))
}

fn is_leading(relay: &Relay) -> bool {
    relay.metric("outboxd_leader") == Some(1.0)
}
