//! Runs a ring on a thread of its own, so that the next batch fills while this one commits.

use std::sync::mpsc;

use tokio::sync::oneshot;

use super::Ring;
use crate::{
    batch::{Published, Sealed},
    error::{Error, Result},
};

pub struct Sink {
    jobs: mpsc::Sender<Job>,
}

struct Job {
    sealed: Sealed,
    gate: oneshot::Receiver<()>,
    done: oneshot::Sender<Published>,
}

impl Sink {
    pub fn start(mut ring: Ring) -> Result<Self> {
        let (jobs, queue) = mpsc::channel::<Job>();
        let work = move || {
            for Job { sealed, gate, done } in queue {
                let outcome = ring.publish(&sealed, || gate.blocking_recv().is_ok());
                let failed = outcome.is_err();
                if done.send(Published { sealed, outcome }).is_err() || failed {
                    return;
                }
            }
        };
        match std::thread::Builder::new().name("sink".into()).spawn(work) {
            Ok(_) => Ok(Self { jobs }),
            Err(cause) => Err(Error::unavailable(
                format!("cannot start a thread: {cause}"),
                "raise the limit on threads",
            )),
        }
    }

    /// Sends the batch at once, and commits it if `gate` opens. After one failure every later batch fails too.
    pub async fn publish(&self, sealed: Sealed, gate: impl Future<Output = Result<()>>) -> Result<Published> {
        let (opener, published) = self.hand_over(sealed);
        // Dropping the opener withdraws the batch; waiting lets the ring abort it.
        let verdict = gate.await.map(move |()| opener.send(()));
        let published = published.await.map_err(stopped);
        verdict.and(published)
    }

    /// Commits the batch without a gate. Blocks.
    pub fn commit(&self, sealed: Sealed) -> Result<Published> {
        let (opener, published) = self.hand_over(sealed);
        let _ = opener.send(());
        published.blocking_recv().map_err(stopped)
    }

    fn hand_over(&self, sealed: Sealed) -> (oneshot::Sender<()>, oneshot::Receiver<Published>) {
        let ((opener, gate), (done, published)) = (oneshot::channel(), oneshot::channel());
        let _ = self.jobs.send(Job { sealed, gate, done });
        (opener, published)
    }
}

fn stopped(_: oneshot::error::RecvError) -> Error {
    Error::unavailable("the Kafka producers have stopped", "see the error before this one")
}
