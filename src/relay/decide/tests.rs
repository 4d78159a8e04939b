//! Single cases of the decisions. How they work together under faults is the simulation's subject.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use super::{Caution, Packer, Step, Topics, Tracker, resume::resume};
use crate::{
    batch::{Failure, Published, Sealed, TopicInfo, TopicState},
    checkpoint::{Checkpoint, Commit, Existing, Phase, Source},
    config::Partitioner,
    error::{Error, Kind, Refusal, Result},
    event::{Cause, Fault, Identity, Key, Origin, Record, Route, Row, Wal},
    position::{Lsn, Position, Sequence},
    source::{Server, Sighting, Slot},
};

/// A row's only value is its key, and `ignored` is no event.
struct ByKey;

impl Route for ByKey {
    fn route(&mut self, row: &Row, _: Origin, record: &mut Record) -> Result<bool, Fault> {
        record.topic = "orders".into();
        record.key.start().extend(row.value(0).unwrap().as_bytes());
        Ok(row.value(0) != Some("ignored"))
    }

    fn identify(&mut self, row: &Row) -> Identity {
        Identity {
            id: String::new(),
            event_type: None,
            key: Key::Bytes(row.value(0).unwrap().into()),
            created_at: None,
        }
    }

    fn with_payload(&self, row: &Row, _: &[u8]) -> Result<Row, Fault> {
        Ok(row.clone())
    }
}

fn row(key: &str) -> Row {
    Row::new([].into(), [Some(key)])
}

fn server(history: &[(u32, u64)]) -> Server {
    let history: Vec<_> = history.iter().map(|&(timeline, ended)| (timeline, Lsn(ended))).collect();
    Server { system_id: 7, database: "shop".into(), timeline: history.len() as u32 + 1, history }
}

fn sighting(wal_end: u64) -> Sighting {
    Sighting { publication: "first".into(), wal_end: Lsn(wal_end), now: 10 }
}

/// Set up at time 10 on timeline 2, which began at 100. The last event was at 200, and idle progress reached 300.
fn checkpoint() -> Checkpoint {
    Checkpoint {
        phase: Phase::Streaming,
        next: Position::at(Lsn(300)),
        last_event: Some(Commit { lsn: Lsn(200), time: 20 }),
        clock: 30,
        ..Checkpoint::starting(Source::of(&server(&[(1, 100)]), "slot"), &sighting(0), Existing::None)
    }
}

fn refusal(error: Error) -> Refusal {
    let Kind::Refused(why) = error.kind else { panic!("{error} is no refusal") };
    why
}

#[test]
fn a_checkpoint_is_resumed_only_where_nothing_is_missing() {
    use Refusal::*;
    let go_on = |checkpoint: &Checkpoint, server: &Server, confirmed, seen: &Sighting| {
        let slot = Slot {
            confirmed: Lsn(confirmed),
            active_pid: None,
            lost: None,
            retained_bytes: 0,
            safe_bytes: None,
        };
        resume(checkpoint, server, "slot", &slot, seen)
            .map(|checkpoint| checkpoint.next.commit.0)
            .map_err(refusal)
    };
    for (case, history, slot, wal_end, want) in [
        ("all at one place", &[(1, 100)][..], 300, 300, Ok(300)),
        ("the slot went back in a crash", &[(1, 100)], 150, 900, Ok(300)),
        ("the slot is ahead", &[(1, 100)], 301, 900, Err(SlotAhead)),
        ("the WAL ends too soon", &[(1, 100)], 150, 299, Err(HistoryForked)),
        ("the old primary", &[], 150, 900, Err(HistoryForked)),
        ("another timeline 2", &[(1, 101)], 150, 900, Err(HistoryForked)),
        ("promoted later", &[(1, 100), (2, 400)], 300, 900, Ok(300)),
        ("promoted twice", &[(1, 100), (2, 250), (3, 260)], 150, 900, Ok(250)),
        ("only idle progress was lost", &[(1, 100), (2, 201)], 201, 201, Ok(201)),
        ("the last event was lost", &[(1, 100), (2, 200)], 150, 900, Err(HistoryForked)),
        ("a new slot between fork and checkpoint", &[(1, 100), (2, 250)], 260, 900, Err(SlotAhead)),
    ] {
        assert_eq!(go_on(&checkpoint(), &server(history), slot, &sighting(wal_end)), want, "{case}");
    }
    let (same, seen) = (server(&[(1, 100)]), sighting(900));
    for other in
        [Server { system_id: 8, ..same.clone() }, Server { database: "other".into(), ..same.clone() }]
    {
        assert_eq!(go_on(&checkpoint(), &other, 300, &seen), Err(OtherSource));
    }
    for phase in [Phase::Starting, Phase::Backfilling, Phase::Recovering] {
        assert_eq!(go_on(&Checkpoint { phase, ..checkpoint() }, &same, 300, &seen), Err(Unfinished));
    }
    let changed = Sighting { publication: "second".into(), ..seen };
    assert_eq!(go_on(&checkpoint(), &same, 300, &changed), Err(PublicationChanged));
}

fn orders(partitions: u32) -> TopicState {
    TopicState::Ready(TopicInfo { partitions, ..TopicInfo::default() })
}

fn tracker(slot: u64, caution: Caution) -> Tracker<ByKey> {
    let mut packer =
        Packer::new(ByKey, checkpoint(), Topics::new(Partitioner::Murmur2, BTreeMap::new()), caution);
    packer.learn("orders", &orders(1));
    Tracker::new(packer, Lsn(slot), Instant::now())
}

fn transaction(commit: u64, time: i64, keys: &[&str]) -> Vec<Wal> {
    let rows = keys.iter().map(|key| Wal::Insert { change: Lsn(commit - 1), row: row(key) });
    let (begin, end) = (Wal::Begin { commit: Lsn(commit), time }, Wal::Commit { end: Lsn(commit + 1) });
    [begin].into_iter().chain(rows).chain([end]).collect()
}

#[test]
fn a_replay_must_show_the_history_that_was_published() {
    let forked = Err(Refusal::HistoryForked);
    for (case, slot, transactions, want) in [
        ("the same history", 100, &[(150, 15, "a"), (200, 20, "a")][..], Ok(())),
        ("the slot has passed the last event", 201, &[], Ok(())),
        ("the slot stands at the last event", 200, &[], forked),
        ("the last event is missing", 100, &[(150, 15, "a")], forked),
        ("another transaction is in its place", 100, &[(200, 21, "a")], forked),
        ("a transaction is newer than the checkpoint", 100, &[(150, 31, "a"), (200, 20, "a")], forked),
        ("an event lies in the idle stretch", 201, &[(250, 25, "a")], forked),
        ("a row that is no event lies there", 201, &[(250, 25, "ignored")], Ok(())),
        ("an event from before setup lies there", 201, &[(250, 10, "a")], Ok(())),
    ] {
        let mut tracker = tracker(slot, Caution::default());
        let wal = transactions.iter().flat_map(|&(commit, time, key)| transaction(commit, time, &[key]));
        let outcome = wal.chain([Wal::Progress { upto: Lsn(300) }]).try_for_each(|wal| {
            assert_eq!(tracker.confirmable(), None, "{case}");
            tracker.take(&wal).map(drop)
        });
        assert_eq!(outcome.map_err(refusal), want, "{case}");
        assert_eq!(tracker.confirmable(), want.ok().map(|()| Lsn(300)), "{case}");
        assert!(tracker.packer.is_empty(), "{case}");
    }
}

#[test]
fn no_row_is_skipped_when_lsns_fall_within_a_transaction() {
    let mut tracker = tracker(300, Caution::default());
    tracker.take(&Wal::Begin { commit: Lsn(400), time: 40 }).unwrap();
    for change in [350, 350, 340, 360] {
        tracker.take(&Wal::Insert { change: Lsn(change), row: row("a") }).unwrap();
    }
    let batch = tracker.seal(Instant::now()).batch;
    assert_eq!(batch.event_count(), 4);
    assert!(batch.events().map(|event| event.sequence).is_sorted_by(|a, b| a < b));
}

/// Streams transactions of these sizes, with `is_free` saying when Kafka could take a batch.
fn batches(caution: Caution, sizes: &[usize], mut is_free: impl FnMut() -> bool) -> Vec<Sealed> {
    let (mut tracker, mut batches, mut now) = (tracker(300, caution), Vec::new(), Instant::now());
    for wal in sizes.iter().zip(200..).flat_map(|(&size, n)| transaction(2 * n, 40, &vec!["a"; size])) {
        now += Duration::from_millis(10);
        if is_free() || !tracker.has_room() {
            batches.extend(tracker.poll(now, is_free()));
        }
        assert!(tracker.has_room());
        tracker.take(&wal).unwrap();
    }
    batches.extend(tracker.poll(now, false));
    batches
}

#[test]
fn a_postgres_transaction_is_split_only_when_it_exceeds_the_limit() {
    const LIMIT: usize = 10;
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let sizes: Vec<_> =
            (0..20).map(|_| random.choice([1, 3, LIMIT - 1, LIMIT, LIMIT + 1, 35]).unwrap()).collect();
        let odds = random.u8(1..30);
        let mut parts = BTreeMap::<Lsn, BTreeMap<usize, usize>>::new();
        let batches = batches(Caution::with_batch_load(LIMIT), &sizes, || random.u8(..odds) == 0);
        for (index, Sealed { batch, .. }) in batches.iter().enumerate() {
            assert!(batch.load < 2 * LIMIT, "seed {seed}");
            for event in batch.events() {
                *parts.entry(event.sequence.position.commit).or_default().entry(index).or_default() += 1;
            }
        }
        assert_eq!(
            parts.values().map(|parts| parts.values().sum()).collect::<Vec<usize>>(),
            sizes,
            "seed {seed}"
        );
        assert!(
            parts.values().zip(sizes).all(|(parts, size)| parts.len() == 1 || size > LIMIT),
            "seed {seed}"
        );
    }
}

#[test]
fn only_the_attempt_right_after_a_rejection_splits_small_transactions() {
    let after = |rejection: Option<&str>| {
        let sealed = batches(Caution::default(), &[4], || false).remove(0);
        let failure = Failure { error: Error::unavailable("", ""), rejection: rejection.map(Into::into) };
        let setback = tracker(300, Caution::default()).settle(Published { sealed, outcome: Err(failure) });
        *setback.unwrap_err().caution.unwrap()
    };
    let count = |caution: &mut Caution| {
        batches(caution.hand_over(), &[4], || true).iter().filter(|sealed| !sealed.batch.is_empty()).count()
    };
    assert_eq!(count(&mut after(None)), 1);
    let mut searching = after(Some("invalid"));
    assert_eq!([count(&mut searching), count(&mut searching)], [2, 1]);
}

/// Where a key goes, given the topic's count in the checkpoint, under `[topics]` and on the cluster.
fn place(key: &str, recorded: Option<u32>, configured: Option<u32>, live: u32) -> Result<(i32, u32), Cause> {
    let counts = |count: Option<u32>| count.map(|count| ("orders".to_owned(), count)).into_iter().collect();
    let checkpoint = Checkpoint { partitions: counts(recorded), ..checkpoint() };
    let topics = Topics::new(Partitioner::Murmur2, counts(configured));
    let mut packer = Packer::new(ByKey, checkpoint, topics, Caution::default());
    packer.learn("orders", &orders(live));
    assert_eq!(
        packer.offer(&row(key), Origin { sequence: Sequence::default(), commit_time: 0 }),
        Step::Packed
    );
    packer.newly_held().map_or(Ok(()), |held| Err(held.fault.cause))?;
    let Sealed { batch, checkpoint } = packer.seal();
    Ok((batch.events().next().unwrap().partition, checkpoint.partitions["orders"]))
}

/// The hashes are those of `Utils.murmur2` in Kafka's Java client.
#[test]
fn keys_are_hashed_as_java_hashes_them() {
    for (key, hash) in [
        ("", 275646681),
        ("k", -1567496736),
        ("id", -1152384481),
        ("sku", 1449653207),
        ("cart", 1451194821),
        ("order-17", 1568318961),
        ("customer/4711", -1279897509),
        ("Zo\u{eb}", -1306457314),
    ] {
        let partitions = i32::MAX;
        assert_eq!(
            place(key, None, None, partitions as u32).unwrap().0,
            (hash & i32::MAX) % partitions,
            "{key}"
        );
    }
}

#[test]
fn a_topic_that_grows_keeps_its_count_until_the_new_one_is_set() {
    for (recorded, configured, live, want) in [
        (None, None, 6, Ok(6)),
        (Some(3), None, 6, Ok(3)),
        (Some(3), Some(3), 6, Ok(3)),
        (Some(3), Some(6), 6, Ok(6)),
        (Some(3), Some(12), 6, Ok(3)),
        (None, Some(12), 6, Err(Cause::Topic)),
        (Some(6), None, 3, Err(Cause::Topic)),
        (Some(6), Some(3), 3, Ok(3)),
    ] {
        let want = want.and_then(|count| place("order-17", None, None, count));
        assert_eq!(place("order-17", recorded, configured, live), want, "{recorded:?} {configured:?} {live}");
    }
}
