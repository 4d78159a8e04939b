//! The writers, which take turns: one transactional id would wait 20 ms for its last transaction to complete.
//!
//! [`Turns`] has the order. A ring that has failed is dropped: only the checkpoint in Kafka can say what became
//! of its last batches.

use std::{sync::Arc, time::Duration};

use tokio::sync::{Mutex, OwnedMutexGuard};

use super::{Turns, writer::Writer};
use crate::{
    config::{Config, Delivery},
    crash,
    error::Result,
};

pub const RING_SIZE: usize = 8;

/// From this round trip on, a transaction spends more time on the network than in the brokers.
pub const DISTANT: Duration = Duration::from_micros(1500);

pub struct Ring {
    writers: Vec<Arc<Mutex<Writer>>>,
    turns: Turns,
}

impl Ring {
    /// Takes over from every earlier relay of this name. `smallest_limit` is the least `max.message.bytes` among
    /// the topics to be written. In at-least-once mode one writer takes every turn, and nothing is fenced.
    pub fn fence(config: &Arc<Config>, ids: usize, smallest_limit: Option<usize>) -> Result<Self> {
        let turns = Turns::new(ids);
        if config.kafka.delivery == Delivery::AtLeastOnce {
            let writer = Arc::new(Mutex::new(Writer::new(config, None, smallest_limit)?));
            return Ok(Self { writers: vec![writer; ids], turns });
        }
        let writers = (0..ids)
            .map(|id| Writer::new(config, Some(config.transactional_id(id)), smallest_limit))
            .collect::<Result<Vec<_>>>()?;
        for round in turns.fencing_rounds() {
            initialise_all(&writers[round])?;
            crash::point("while_fencing");
        }
        Ok(Self { writers: writers.into_iter().map(|writer| Arc::new(Mutex::new(writer))).collect(), turns })
    }

    pub fn round_trip(&self) -> Duration {
        self.writers[0].blocking_lock().round_trip()
    }

    /// Waits until the writer whose turn it is has ended its last batch.
    pub(super) fn next(&mut self) -> OwnedMutexGuard<Writer> {
        self.writers[self.turns.take()].clone().blocking_lock_owned()
    }
}

fn initialise_all(writers: &[Writer]) -> Result<()> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = writers.iter().map(|writer| scope.spawn(|| writer.initialise())).collect();
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}
