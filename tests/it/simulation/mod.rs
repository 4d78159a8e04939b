//! The relay's real decisions against a modelled Postgres and Kafka, under faults that a seed picks.
//!
//! Real: the tracker, the packer, reviews, the ledger, the resume checks and the ring's turns. Modelled: the servers,
//! the contracts, and the driver that calls all these in order. `SEED=n` replays one run and prints its story;
//! `SEEDS=n` tries more.

mod contracts;
mod faults;
mod kafka;
mod oracle;
mod postgres;
mod relay;
mod world;

use std::ops::Range;

use oracle::{Ending, Violation};
use relay::Bug;
use world::Simulation;

fn number(variable: &str) -> Option<u64> {
    std::env::var(variable).ok().map(|text| text.parse().expect("a number"))
}

fn seeds() -> Range<u64> {
    number("SEED").map_or(0..number("SEEDS").unwrap_or(2_000), |seed| seed..seed + 1)
}

#[test]
fn no_seed_loses_doubles_or_reorders_an_event() {
    let endings: Vec<_> = seeds()
        .map(|seed| {
            let ending = Simulation::run(seed, None, seeds().count() == 1);
            ending.unwrap_or_else(|violation| panic!("SEED={seed}: {violation:?}"))
        })
        .collect();
    // A relay that always refused would break no promise.
    let delivered = endings.iter().filter(|ending| matches!(ending, Ending::Delivered(1..))).count();
    println!("{delivered} of {} runs delivered everything; the others had reason to refuse", endings.len());
    assert!(endings.len() == 1 || delivered > endings.len() / 2);
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..20 {
        assert_eq!(Simulation::run(seed, None, false), Simulation::run(seed, None, false));
    }
}

#[track_caller]
fn assert_caught(bug: Bug, is_expected: fn(&Violation) -> bool) {
    let is_caught = |&seed: &u64| Simulation::run(seed, Some(bug), false).is_err_and(|it| is_expected(&it));
    let seed = (0..20_000).find(is_caught).unwrap_or_else(|| panic!("no seed shows {bug:?}"));
    println!("seed {seed} shows {bug:?}");
    assert!(Simulation::run(seed, None, false).is_ok(), "seed {seed} fails without {bug:?} too");
}

fn is_doubled(violation: &Violation) -> bool {
    matches!(violation, Violation::Doubled(_))
}

fn is_lost(violation: &Violation) -> bool {
    matches!(violation, Violation::Lost(_) | Violation::ConfirmedTooEarly(_))
}

#[test]
fn catches_a_checkpoint_outside_the_transaction() {
    assert_caught(Bug::CheckpointApart, is_doubled);
}

#[test]
fn catches_a_position_without_its_ordinal() {
    assert_caught(Bug::NoOrdinal, is_doubled);
}

#[test]
fn catches_a_slot_that_is_confirmed_early_or_trusted_blindly() {
    assert_caught(Bug::ConfirmsWhatWasRead, is_lost);
    assert_caught(Bug::IgnoresSlotAhead, is_lost);
}

#[test]
fn catches_a_takeover_in_the_wrong_order() {
    assert_caught(Bug::ReadsBeforeFencing, is_doubled);
    assert_caught(Bug::FencesBackwards, is_doubled);
    assert_caught(Bug::FencesBeforeChecking, |violation| *violation == Violation::CloneFenced);
    assert_caught(Bug::IgnoresHistory, is_lost);
}

#[test]
fn catches_a_producer_that_carries_on_after_doubt() {
    assert_caught(Bug::ResendsAfterError, is_doubled);
    assert_caught(Bug::KeepsSuspectEpoch, is_lost);
}

#[test]
fn catches_batches_that_overlap_too_far() {
    assert_caught(Bug::StagesTooSoon, |violation| matches!(violation, Violation::Reordered(_)));
    assert_caught(Bug::CommitsTooSoon, is_lost);
}

#[test]
fn catches_a_leader_that_forgets_held_keys() {
    assert_caught(Bug::ForgetsHolds, |violation| matches!(violation, Violation::Reordered(_)));
}
