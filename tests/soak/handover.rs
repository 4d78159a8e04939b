//! How long consumers wait when the leader changes. The times are printed; only correctness is asserted.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use testbed::{OnDrop, Signal, wait_for, wait_until};

use crate::{
    alone, is_leading,
    journal::{Fate, Journal},
    witness::Witness,
};

const ROUNDS: usize = 9;

#[test]
fn the_pause_when_a_leader_is_killed_or_stopped() {
    let (world, journal, is_over) = (alone(), Journal::default(), AtomicBool::new(false));
    let witness = Witness::start(&world);
    let mut relays = [world.start(), world.start()];
    let wait_for_more = |events| {
        let before = witness.total();
        wait_until("events to flow", || witness.total() > before + events);
    };
    thread::scope(|scope| {
        let _stop_writer = OnDrop(|| is_over.store(true, Ordering::Relaxed));
        scope.spawn(|| {
            let sql = world.sql();
            while !is_over.load(Ordering::Relaxed) {
                journal.write(&sql, 0, 1, Fate::Committed);
                thread::sleep(Duration::from_millis(10));
            }
        });
        for signal in [Signal::Kill, Signal::Terminate] {
            let mut pauses = [(); ROUNDS].map(|()| {
                wait_for_more(100);
                let leader = wait_for("a leader", || relays.iter().position(is_leading));
                witness.take_longest_gap();
                relays[leader].signal(signal);
                wait_until("the standby to lead", || is_leading(&relays[1 - leader]));
                wait_for_more(10);
                let pause = witness.take_longest_gap();
                relays[leader] = world.start();
                pause
            });
            pauses.sort();
            println!(
                "{signal:?}: events paused for {:.2?} (median), {:.2?} at most",
                pauses[ROUNDS / 2],
                pauses[ROUNDS - 1]
            );
        }
    });
    witness.assert_exactly_once(&journal, &world.sql());
}
