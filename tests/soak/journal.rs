//! What the writers did, as they themselves saw it.
//!
//! Events are numbered within lanes, and their ids spell out both. A lane has one transaction at a time, from any
//! session, so the order of its numbers is the order of commits. No key is in two lanes.

use std::{
    ops::Range,
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering},
    },
};

use testbed::Sql;

pub const LANES: usize = 8;
pub const KEYS_PER_LANE: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Committed,
    RolledBack,
    /// The connection failed, so only the table can say.
    Unknown,
}

type Transactions = Vec<(Range<usize>, Fate)>;

#[derive(Default)]
pub struct Journal {
    lanes: [Mutex<Transactions>; LANES],
    committed: AtomicUsize,
}

/// The lane and the number.
pub fn parse_id(id: &str) -> (usize, usize) {
    (id[19..23].parse().unwrap(), id[24..].parse().unwrap())
}

/// SQL that inserts the events `first` to `last`, which are SQL too.
pub fn insert(lane: usize, first: impl std::fmt::Display, last: impl std::fmt::Display) -> String {
    format!(
        "insert into outbox.events (id, type, key, payload)
         select ('00000000-0000-0000-{lane:04}-' || lpad(n::text, 12, '0'))::uuid, 'order.placed',
                '{lane}-' || n % {KEYS_PER_LANE}, ('{{\"order_id\": \"' || n || '\", \"total\": \"19.90\"}}')::json
         from generate_series({first}, {last}) n"
    )
}

impl Journal {
    /// Takes `count` numbers of a lane, and records what `write` says became of them.
    pub fn record(&self, lane: usize, count: usize, write: impl FnOnce(Range<usize>) -> Fate) -> Fate {
        let mut transactions = self.lanes[lane].lock().unwrap();
        let first = transactions.last().map_or(0, |(numbers, _)| numbers.end);
        let fate = write(first..first + count);
        transactions.push((first..first + count, fate));
        self.committed.fetch_add(if fate == Fate::Committed { count } else { 0 }, Ordering::Relaxed);
        fate
    }

    /// One transaction, which is meant to end in `fate`.
    pub fn write(&self, sql: &Sql, lane: usize, count: usize, fate: Fate) -> Fate {
        self.record(lane, count, |numbers| {
            let end = if fate == Fate::Committed { "commit" } else { "rollback" };
            let begun = sql.try_rows(&format!("begin; {}", insert(lane, numbers.start, numbers.end - 1)));
            begun.and_then(|_| sql.try_rows(end)).map_or(Fate::Unknown, |_| fate)
        })
    }

    /// One event on every key. Whatever a relay would repeat arrives before these.
    pub fn write_last(&self, sql: &Sql) {
        for lane in 0..LANES {
            assert_eq!(self.write(sql, lane, KEYS_PER_LANE, Fate::Committed), Fate::Committed);
        }
    }

    pub fn committed(&self) -> usize {
        self.committed.load(Ordering::Relaxed)
    }

    /// By lane and number, whether the event was committed.
    pub fn outcomes(&self, sql: &Sql) -> Vec<Vec<bool>> {
        let outcomes_of = |lane: usize| {
            let mut outcomes = Vec::new();
            for (numbers, fate) in &*self.lanes[lane].lock().unwrap() {
                let id = format!("00000000-0000-0000-{lane:04}-{:012}", numbers.start);
                let is_in_table = || sql.holds(&format!("select true from outbox.events where id = '{id}'"));
                outcomes
                    .resize(numbers.end, *fate == Fate::Committed || *fate == Fate::Unknown && is_in_table());
            }
            outcomes
        };
        (0..LANES).map(outcomes_of).collect()
    }
}
