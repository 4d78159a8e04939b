//! Why an event is in no topic. It is called missing only when nothing else could explain its absence.

use std::collections::BTreeMap;

use super::{Baseline, Candidate, Verdict};
use crate::{
    checkpoint::Existing,
    event::Micros,
    ops::memory::{Fate, Memory},
    position::Position,
};

/// What a topic may have forgotten.
#[derive(Debug, Clone, Default)]
pub struct Shelf {
    /// The count by which keys are placed.
    pub partitions: u32,
    /// For each partition that has lost its beginning, the time of the oldest record left.
    pub trimmed: BTreeMap<i32, Micros>,
    /// The oldest record left may be a held event that came late, so the topic's retention counts too.
    pub retained_since: Option<Micros>,
    /// Set if the topic is compacted: tombstones older than this may be gone.
    pub tombstones_since: Option<Micros>,
    /// How far `created_at` is ahead of the server's clock.
    pub clock_lead: Micros,
}

impl Shelf {
    /// Records up to this time may have been deleted.
    fn horizon(&self, hash: Option<u32>) -> Option<Micros> {
        let oldest = match hash.and_then(|hash| hash.checked_rem(self.partitions)) {
            Some(partition) => self.trimmed.get(&(partition as i32)),
            None => self.trimmed.values().max(),
        };
        oldest.copied().max(self.retained_since)
    }
}

#[derive(Debug, Clone, Copy, Default)]
enum Skipped {
    #[default]
    OnlyListed,
    AlsoBefore(Micros),
    /// No list says which rows `setup` left out at this time.
    Unlisted(Micros),
}

#[derive(Debug, Default)]
pub struct Judge {
    shelves: Vec<Shelf>,
    next: Option<Position>,
    clock: Micros,
    clock_lead: Micros,
    skipped: Skipped,
    records_have_ids: bool,
}

impl Judge {
    pub fn new(baseline: &Baseline, memory: &Memory, shelves: Vec<Shelf>, records_have_ids: bool) -> Self {
        let start = &baseline.checkpoint.start;
        let skipped = match memory.skipped() {
            Some((_, Some(time))) => Skipped::AlsoBefore(time),
            None if start.existing != Existing::None => Skipped::Unlisted(start.time),
            _ => Skipped::OnlyListed,
        };
        let clock_lead = shelves.iter().map(|shelf| shelf.clock_lead).max().unwrap_or_default();
        Self {
            shelves,
            next: baseline.next,
            clock: baseline.checkpoint.clock,
            clock_lead,
            skipped,
            records_have_ids,
        }
    }

    pub fn is_other_history(&self) -> bool {
        self.next.is_none()
    }

    /// `None` if it depends on the other records of the event's key; then ask [`Judge::on_compacted`].
    pub fn verdict(&self, event: &Candidate, fate: Option<Fate>) -> Option<Verdict> {
        let is_ahead = event.logged.zip(self.next).is_some_and(|(logged, next)| logged.position >= next);
        let committed = self.earliest_commit(event);
        let is_before = |time: Micros| committed.is_none_or(|committed| committed <= time);
        let shelves = event.topic.and_then(|topic| self.shelves.get(topic..=topic)).unwrap_or(&self.shelves);
        let horizon = shelves.iter().filter_map(|shelf| shelf.horizon(event.key.map(|(_, hash)| hash))).max();
        Some(match (fate, self.skipped, event.created_at.filter(|_| event.logged.is_none())) {
            (Some(Fate::Held), ..) => Verdict::Held,
            (Some(Fate::Dropped), ..) => Verdict::Dropped,
            (Some(Fate::Sent), ..) => Verdict::Published,
            _ if is_ahead => Verdict::NotYetDue,
            (Some(Fate::Skipped), ..) => Verdict::Skipped,
            (_, Skipped::AlsoBefore(time), Some(created)) if created < time => Verdict::Skipped,
            (_, Skipped::Unlisted(time), Some(_)) if is_before(time) => Verdict::Skipped,
            (_, Skipped::Unlisted(_), _) if committed.is_none() => Verdict::Unknown,
            // Nothing that committed after the checkpoint has ever been published, whatever the topics have lost.
            _ if !is_before(self.clock) => Verdict::Missing,
            _ if !self.records_have_ids => Verdict::Unknown,
            _ if horizon.is_some_and(is_before) => Verdict::Expired,
            _ if event.key.is_none() || shelves.iter().all(|shelf| shelf.tombstones_since.is_none()) => {
                Verdict::Missing
            }
            _ if event.topic.is_none() => Verdict::Unknown,
            _ => return None,
        })
    }

    /// `newest` is the time of the latest event with the same key in the topic.
    pub fn on_compacted(&self, event: &Candidate, newest: Option<Micros>) -> Verdict {
        let tombstones_since = event.topic.and_then(|topic| self.shelves.get(topic)?.tombstones_since);
        let time = event.created_at.or(event.logged.map(|logged| logged.commit_time));
        // Compaction needs a later record of the key: one that is still there, or a tombstone that has gone too.
        if time <= newest.map(|newest| newest.saturating_add(999)).max(tombstones_since) {
            Verdict::Compacted
        } else {
            Verdict::Missing
        }
    }

    /// A row is created before it is committed.
    fn earliest_commit(&self, event: &Candidate) -> Option<Micros> {
        let created = event.created_at.map(|created| created.saturating_sub(self.clock_lead));
        event.logged.map(|logged| logged.commit_time).or(created)
    }
}

#[cfg(test)]
mod tests {
    use super::{super::trace::Logged, *};
    use crate::position::Lsn;

    fn judge(shelf: Shelf) -> Judge {
        let (shelves, next) = (vec![Shelf { partitions: 2, ..shelf }], Some(Position::at(Lsn(50))));
        Judge { shelves, next, clock: 900_000, records_have_ids: true, ..Judge::default() }
    }

    fn row(created_at: Option<Micros>, hash: Option<u32>) -> Candidate {
        Candidate { created_at, topic: Some(0), key: hash.map(|hash| (1, hash)), ..Candidate::default() }
    }

    #[test]
    fn only_a_partition_that_lost_its_beginning_excuses_an_absence() {
        let trimmed = |oldest, retained_since| Shelf {
            trimmed: [(1, oldest)].into(),
            retained_since,
            ..Shelf::default()
        };
        for (shelf, created_at, hash, want) in [
            (Shelf::default(), Some(100), Some(1), Verdict::Missing),
            (Shelf::default(), None, None, Verdict::Missing),
            (trimmed(500, None), Some(500), Some(1), Verdict::Expired),
            (trimmed(500, None), Some(501), Some(1), Verdict::Missing),
            (trimmed(500, None), Some(100), Some(2), Verdict::Missing),
            (trimmed(500, None), Some(100), None, Verdict::Expired),
            (trimmed(500, None), None, Some(1), Verdict::Expired),
            (trimmed(500, Some(700)), Some(600), Some(1), Verdict::Expired),
            (trimmed(Micros::MAX, None), Some(900_000), Some(1), Verdict::Expired),
            (trimmed(Micros::MAX, None), Some(900_001), Some(1), Verdict::Missing),
        ] {
            assert_eq!(
                judge(shelf.clone()).verdict(&row(created_at, hash), None),
                Some(want),
                "{shelf:?} {created_at:?}"
            );
        }
        let local_time = Judge { clock_lead: 3_000, ..judge(trimmed(500, None)) };
        assert_eq!(local_time.verdict(&row(Some(3_400), Some(1)), None), Some(Verdict::Expired));
    }

    #[test]
    fn the_backlog_is_due_by_position_and_not_by_time() {
        let logged = |commit| Candidate {
            logged: Some(Logged { position: Position::at(Lsn(commit)), commit_time: 10, is_partial: false }),
            ..row(Some(1), None)
        };
        let judge = Judge { skipped: Skipped::AlsoBefore(100), ..judge(Shelf::default()) };
        assert_eq!(judge.verdict(&logged(50), None), Some(Verdict::NotYetDue));
        assert_eq!(judge.verdict(&logged(49), None), Some(Verdict::Missing));
        assert_eq!(judge.verdict(&row(Some(1), None), None), Some(Verdict::Skipped));
    }

    #[test]
    fn compaction_needs_a_later_record_or_time_for_a_tombstone_to_go() {
        let judge = judge(Shelf { tombstones_since: Some(100_000), ..Shelf::default() });
        for (created_at, newest, want) in [
            (200_000, Some(300_000), Verdict::Compacted),
            (200_000, Some(150_000), Verdict::Missing),
            (200_000, None, Verdict::Missing),
            (50_000, None, Verdict::Compacted),
        ] {
            let event = row(Some(created_at), Some(1));
            assert_eq!((judge.verdict(&event, None), judge.on_compacted(&event, newest)), (None, want));
        }
    }
}
