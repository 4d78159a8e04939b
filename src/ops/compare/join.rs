//! Walks the traces by id, for what is missing or doubled, and then by key, for order and compaction.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    Candidate, Occurrence, Scope, Verdict,
    absence::Judge,
    trace::{Names, Trace},
};
use crate::{
    config::Config,
    error::Result,
    held::KeyDigest,
    ops::{memory::Memory, progress::Progress, words},
    position::{Lsn, Sequence},
    roster::IdDigest,
    spill::{Sorter, Spool},
};

/// A count, and a few of the events behind it.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Tally {
    pub count: u64,
    pub examples: Vec<Example>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Example {
    pub id: String,
    pub detail: String,
}

impl Tally {
    fn add(&mut self, limit: usize, id: &str, detail: impl FnOnce() -> String) {
        self.count += 1;
        if self.examples.len() < limit {
            self.examples.push(Example { id: id.to_owned(), detail: detail() });
        }
    }

    /// One indented line for each example.
    pub fn lines(&self) -> String {
        let line = |example: &Example| format!("\n    {}  {}", words::plain(&example.id), example.detail);
        let rest = self.count - self.examples.len() as u64;
        self.examples.iter().map(line).chain((rest > 0).then(|| format!("\n    and {rest} more"))).collect()
    }
}

#[derive(Default)]
pub struct Comparison {
    pub verdicts: BTreeMap<Verdict, Tally>,
    pub doubled: Tally,
    pub out_of_order: Tally,
    /// Events in the topics whose rows have been deleted, as retention does.
    pub without_row: u64,
    /// On another history: events in the topics that are newer than any that the database still has.
    pub lost_by_database: Tally,
    /// On another history: rows that have the id of another, published event.
    pub reused_ids: Tally,
    /// The highest in the topics and among held events.
    pub generation: u16,
    pub memory: Memory,
    pub topics: Vec<String>,
    /// When the scope is one id, its records.
    pub copies: Vec<Occurrence>,
}

impl Comparison {
    pub fn count(&self, verdict: Verdict) -> u64 {
        self.verdicts.get(&verdict).map_or(0, |tally| tally.count)
    }

    fn place(&self, copy: &Occurrence) -> String {
        format!("{} partition {} offset {}", self.topics[copy.topic], copy.partition, copy.offset)
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Keyed {
    Occurrence(Occurrence, String),
    Absent(Candidate),
}

pub struct Join {
    scope: Scope,
    has_created_at: bool,
    by_id: Sorter<(IdDigest, Trace)>,
    by_key: Sorter<((usize, KeyDigest), Keyed)>,
    orphans: Spool<(Occurrence, String)>,
    /// The last streamed event that has its row.
    newest_shared: Option<Sequence>,
    found: Comparison,
}

impl Join {
    pub fn new(config: &Config, scope: Scope, topics: Names, by_id: Sorter<(IdDigest, Trace)>) -> Self {
        let (by_key, orphans, newest_shared) = Default::default();
        let has_created_at = config.outbox.columns.created_at.is_some();
        let found = Comparison { topics: topics.all, ..Comparison::default() };
        Self { scope, has_created_at, by_id, by_key, orphans, newest_shared, found }
    }

    pub fn add(&mut self, id: Option<&str>, copy: Occurrence) -> Result<()> {
        self.found.generation = self.found.generation.max(copy.sequence.map_or(0, |it| it.generation));
        match id.filter(|id| self.scope.id.as_deref().is_none_or(|wanted| wanted == *id)) {
            Some(id) => self.by_id.push((IdDigest::of(id), Trace::Occurrence(copy, id.to_owned()))),
            // It matters only in that it may have compacted one of ours.
            None => self.file_by_key(Occurrence { sequence: None, ..copy }, String::new()),
        }
    }

    fn file_by_key(&mut self, copy: Occurrence, id: String) -> Result<()> {
        copy.key.map_or(Ok(()), |key| self.by_key.push(((copy.topic, key), Keyed::Occurrence(copy, id))))
    }

    pub fn run(
        mut self,
        judge: &Judge,
        memory: Memory,
        mut judged: impl FnMut(&Candidate, Verdict),
    ) -> Result<Comparison> {
        let mut progress = Progress::new("comparing", 0);
        let (mut current, mut traces) = (None, Vec::new());
        for trace in std::mem::take(&mut self.by_id).read()? {
            let (id, trace) = trace?;
            if current.replace(id) != Some(id) {
                self.one_id(&mut traces, judge, &mut judged)?;
                progress.step();
            }
            traces.push(trace);
        }
        self.one_id(&mut traces, judge, &mut judged)?;
        self.walk_keys(judge, &mut judged)?;
        for orphan in self.orphans.read()? {
            let (copy, id) = orphan?;
            if streamed(&copy) > self.newest_shared {
                let place = self.found.place(&copy);
                self.found.lost_by_database.add(self.scope.examples, &id, || place);
            }
        }
        Ok(Comparison { generation: self.found.generation.max(memory.generation), memory, ..self.found })
    }

    fn one_id(
        &mut self,
        traces: &mut Vec<Trace>,
        judge: &Judge,
        judged: &mut impl FnMut(&Candidate, Verdict),
    ) -> Result<()> {
        let (mut copies, mut id, mut fate) = (Vec::new(), String::new(), None);
        let (mut events, mut rows) = (Vec::<Candidate>::new(), 0);
        for trace in traces.drain(..) {
            match trace {
                Trace::Occurrence(copy, text) => {
                    copies.push(copy);
                    id = text;
                }
                Trace::Fate(known) => fate = fate.or(Some(known)),
                Trace::Logged(event) => events.push(event),
                Trace::Row(row) => {
                    // The slot's copy of a row is the one that was committed, unless columns were left out of it.
                    match events.get_mut(rows) {
                        Some(event) if event.logged.is_some_and(|logged| logged.is_partial) => *event = row,
                        Some(_) => {}
                        None => events.push(row),
                    }
                    rows += 1;
                }
            }
        }
        let limit = self.scope.examples;
        let is_in_scope = copies.iter().any(|copy| self.scope.covers(copy.time()));
        if is_in_scope && copies.len() > events.len().max(1) {
            let places = copies.iter().take(4).map(|copy| self.found.place(copy)).collect::<Vec<_>>();
            self.found.doubled.add(limit, &id, || places.join(", "));
        }
        self.found.without_row += u64::from(is_in_scope && events.is_empty());
        let mut has_row = false;
        for event in events {
            if event
                .logged
                .is_some_and(|logged| !self.scope.covers(event.created_at.unwrap_or(logged.commit_time)))
            {
                continue;
            }
            let is_published =
                copies.iter().any(|copy| !judge.is_other_history() || self.is_same(&event, copy));
            has_row |= is_published;
            if let (false, Some(other)) = (is_published, copies.first()) {
                let place = self.found.place(other);
                self.found.reused_ids.add(limit, &id, || format!("also at {place}"));
            }
            let verdict = if is_published { Some(Verdict::Published) } else { judge.verdict(&event, fate) };
            match (verdict, event.topic.zip(event.key)) {
                (None, Some((topic, (key, _)))) => self.by_key.push(((topic, key), Keyed::Absent(event)))?,
                (verdict, _) => self.conclude(&event, verdict.unwrap_or(Verdict::Unknown), judged),
            }
        }
        if self.scope.id.is_some() {
            self.found.copies.extend(copies.iter().cloned());
        }
        // Only first occurrences are held to an order.
        let Some(first) = copies.into_iter().next() else { return Ok(()) };
        if has_row {
            self.newest_shared = self.newest_shared.max(streamed(&first));
        } else if is_in_scope && judge.is_other_history() {
            self.orphans.push(&(first.clone(), id.clone()))?;
        }
        self.file_by_key(first, id)
    }

    /// A restored database hands out the numbers of the rows that it lost a second time.
    fn is_same(&self, event: &Candidate, copy: &Occurrence) -> bool {
        match (event.created_at.filter(|_| self.has_created_at).zip(copy.created_at), event.key.zip(copy.key))
        {
            (Some((ours, theirs)), _) => ours == theirs,
            (None, Some(((ours, _), theirs))) => ours == theirs,
            (None, None) => true,
        }
    }

    fn walk_keys(&mut self, judge: &Judge, judged: &mut impl FnMut(&Candidate, Verdict)) -> Result<()> {
        let mut progress = Progress::new("checking the order", 0);
        let (mut current, mut newest, mut furthest) = (None, None, None::<(i32, Sequence)>);
        for item in std::mem::take(&mut self.by_key).read()? {
            let (key, item) = item?;
            if current.replace(key) != Some(key) {
                (newest, furthest) = (None, None);
            }
            progress.step();
            let (copy, id) = match item {
                Keyed::Occurrence(copy, id) => (copy, id),
                Keyed::Absent(event) => {
                    self.conclude(&event, judge.on_compacted(&event, newest), judged);
                    continue;
                }
            };
            newest = newest.max(Some(copy.time()));
            let Some(here) = copy.sequence.map(|sequence| (copy.partition, sequence)) else { continue };
            if Some(here) < furthest && self.scope.covers(copy.time()) {
                let place = self.found.place(&copy);
                self.found.out_of_order.add(self.scope.examples, &id, || place);
            }
            furthest = furthest.max(Some(here));
        }
        Ok(())
    }

    fn conclude(
        &mut self,
        event: &Candidate,
        verdict: Verdict,
        judged: &mut impl FnMut(&Candidate, Verdict),
    ) {
        let limit = if verdict == Verdict::Published { 0 } else { self.scope.examples };
        let topic = event.topic.map(|topic| &self.found.topics[topic]);
        self.found.verdicts.entry(verdict).or_default().add(limit, &event.id, || {
            let created = event.created_at.map(|time| format!("created {}", words::time(time)));
            created.into_iter().chain(topic.map(|topic| format!("for {topic}"))).collect::<Vec<_>>().join(" ")
        });
        judged(event, verdict);
    }
}

/// Its position, unless a backfill or `recover` sent it: theirs say nothing about when it was committed.
fn streamed(copy: &Occurrence) -> Option<Sequence> {
    copy.sequence.filter(|sequence| sequence.position.commit > Lsn(0))
}
