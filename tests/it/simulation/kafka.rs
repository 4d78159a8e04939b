//! A broker with transactions and epochs. All topics share one log, which keeps the order within each.

use outboxd::{
    checkpoint::Checkpoint,
    error::{Error, Result},
    held::{Item, Note},
    ledger::Ledger,
    position::Sequence,
};

#[derive(Debug, Clone)]
pub enum Payload {
    Event { id: u32, key: Option<u8>, sequence: Sequence },
    Note(Note, Box<Item>),
    Checkpoint(Box<Checkpoint>),
}

impl From<&Note> for Payload {
    fn from(note: &Note) -> Self {
        Self::Note(note.clone(), Box::new(Item::parse(note.key.as_bytes(), note.value.as_deref()).unwrap()))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Fate {
    Open,
    Committed,
    Aborted,
}

#[derive(Debug, Clone, Copy)]
pub struct Producer {
    id: usize,
    epoch: u32,
}

#[derive(Default, Clone, Copy)]
struct TransactionalId {
    epoch: u32,
    open: Option<usize>,
}

#[derive(Default)]
pub struct Kafka {
    /// Each record with its transaction, if it has one.
    log: Vec<(Option<usize>, Payload)>,
    fates: Vec<Fate>,
    ids: [TransactionalId; 4],
    /// Copies of commit requests that are still on their way.
    pub strays: Vec<Producer>,
    pub has_late_topic: bool,
    pub is_lenient: bool,
}

impl Kafka {
    pub fn initialise(&mut self, id: usize) -> Producer {
        self.end(id, Fate::Aborted);
        self.ids[id].epoch += 1;
        Producer { id, epoch: self.ids[id].epoch }
    }

    pub fn send(&mut self, producer: Option<Producer>, payload: Payload) -> Result<()> {
        let mut transaction = None;
        if let Some(producer) = producer {
            self.admit(producer)?;
            transaction = Some(*self.ids[producer.id].open.get_or_insert_with(|| {
                self.fates.push(Fate::Open);
                self.fates.len() - 1
            }));
        }
        self.log.push((transaction, payload));
        Ok(())
    }

    pub fn commit(&mut self, producer: Producer) -> Result<()> {
        self.admit(producer).map(|()| self.end(producer.id, Fate::Committed))
    }

    /// A late copy commits whatever its epoch has open, and the producer's next request then fails.
    pub fn deliver_strays(&mut self) {
        for stray in std::mem::take(&mut self.strays) {
            if self.ids[stray.id].open.is_some() && self.commit(stray).is_ok() {
                self.initialise(stray.id);
            } else if self.admit(stray).is_ok() {
                self.strays.push(stray);
            }
        }
    }

    pub fn time_out_transactions(&mut self) {
        for id in 0..self.ids.len() {
            if self.ids[id].open.is_some() {
                self.initialise(id);
            }
        }
    }

    fn admit(&self, producer: Producer) -> Result<()> {
        let is_current = self.ids[producer.id].epoch == producer.epoch;
        if is_current { Ok(()) } else { Err(Error::unavailable("fenced", "")) }
    }

    fn end(&mut self, id: usize, fate: Fate) {
        if let Some(transaction) = self.ids[id].open.take() {
            self.fates[transaction] = fate;
        }
    }

    fn fate(&self, offset: usize) -> Fate {
        self.log[offset].0.map_or(Fate::Committed, |transaction| self.fates[transaction])
    }

    pub fn end_offset(&self) -> usize {
        self.log.len()
    }

    /// Where the first open transaction begins.
    pub fn stable_offset(&self) -> usize {
        let end = self.log.len();
        if self.ids.iter().all(|id| id.open.is_none()) {
            return end;
        }
        (0..end).find(|&offset| self.fate(offset) == Fate::Open).unwrap_or(end)
    }

    pub fn committed(
        &self,
        offsets: std::ops::Range<usize>,
    ) -> impl DoubleEndedIterator<Item = (usize, &Payload)> {
        let committed = offsets.filter(|&offset| self.fate(offset) == Fate::Committed);
        committed.map(|offset| (offset, &self.log[offset].1))
    }

    /// The last checkpoint before `end`; or the highest, if nothing fences.
    pub fn checkpoint(&self, end: usize, is_fenced: bool) -> Checkpoint {
        let mut all = self.committed(0..end).filter_map(|(_, payload)| match payload {
            Payload::Checkpoint(checkpoint) => Some(&**checkpoint),
            _ => None,
        });
        let found = if is_fenced { all.next_back() } else { all.max_by_key(|it| it.progress()) };
        found.expect("setup wrote one").clone()
    }

    pub fn fold_into(&self, ledger: &mut Ledger, offsets: std::ops::Range<usize>) {
        for (offset, payload) in self.committed(offsets) {
            if let Payload::Note(_, item) = payload {
                ledger.apply(offset as i64, item);
            }
        }
    }

    pub fn ledger(&self) -> Ledger {
        let mut ledger = Ledger::default();
        self.fold_into(&mut ledger, 0..self.log.len());
        ledger
    }
}
