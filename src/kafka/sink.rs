//! Runs a ring on two threads: one stages a batch while the other commits the batch before it.
//!
//! - A batch is sent only when all records of the last one are in their partitions, so keys keep their order.
//! - A batch commits only after the last one has, and none commits after a failure.

use std::{
    pin::Pin,
    sync::mpsc,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::FutureExt;
use tokio::sync::{OwnedMutexGuard, oneshot};

use super::{DISTANT, Ring, writer::Writer};
use crate::{
    batch::{Failure, Published, Sealed},
    error::{Error, Result},
};

pub struct Sink {
    jobs: mpsc::Sender<(Job, oneshot::Sender<()>)>,
}

/// Ends when the sink could begin on another batch at once, or has stopped.
pub struct Readiness(oneshot::Receiver<()>);

/// A batch on its way, which is withdrawn if this is dropped.
pub struct Ticket {
    opener: oneshot::Sender<()>,
    published: oneshot::Receiver<Published>,
}

struct Job {
    sealed: Sealed,
    gate: oneshot::Receiver<()>,
    done: oneshot::Sender<Published>,
}

struct Staged {
    job: Job,
    writer: OwnedMutexGuard<Writer>,
    outcome: Result<(), Failure>,
}

impl Sink {
    pub fn start(ring: Ring, round_trip: Duration) -> Result<Self> {
        let ((jobs, to_stage), (staged, to_commit)) = (mpsc::channel(), mpsc::sync_channel(0));
        spawn("stage", move || stage_all(ring, round_trip < DISTANT, &to_stage, &staged))?;
        spawn("commit", move || commit_all(to_commit))?;
        Ok(Self { jobs })
    }

    /// Begins to send the batch, without showing it to consumers.
    pub fn stage(&self, sealed: Sealed) -> (Readiness, Ticket) {
        let ((opener, gate), (done, published)) = (oneshot::channel(), oneshot::channel());
        let (busy, readiness) = oneshot::channel();
        let _ = self.jobs.send((Job { sealed, gate, done }, busy));
        (Readiness(readiness), Ticket { opener, published })
    }

    /// Stages and commits. Blocks.
    pub fn commit(&self, sealed: Sealed) -> Result<Published> {
        let (_, Ticket { opener, published }) = self.stage(sealed);
        let _ = opener.send(());
        published.blocking_recv().map_err(stopped)
    }
}

impl Ticket {
    /// Commits the batch if `gate` succeeds.
    pub async fn commit_if<T>(self, gate: impl Future<Output = Result<T>>) -> Result<(Published, T)> {
        let Self { opener, published } = self;
        // Dropping the opener withdraws the batch; waiting lets its writer abort it.
        let verdict = gate.await.map(move |passed| (passed, opener.send(())));
        let published = published.await.map_err(stopped);
        verdict.and_then(|(passed, _)| Ok((published?, passed)))
    }
}

impl Future for Readiness {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<()> {
        self.0.poll_unpin(context).map(drop)
    }
}

fn stage_all(
    mut ring: Ring,
    is_near: bool,
    jobs: &mpsc::Receiver<(Job, oneshot::Sender<()>)>,
    staged: &mpsc::SyncSender<Staged>,
) {
    let mut writer = ring.next();
    for (job, _busy) in jobs {
        let outcome = writer.stage(&job.sealed, is_near);
        let has_failed = outcome.is_err();
        if let Err(mpsc::SendError(orphan)) = staged.send(Staged { job, writer, outcome }) {
            return orphan.writer.abandon();
        }
        if has_failed {
            return;
        }
        writer = ring.next();
    }
}

fn commit_all(staged: mpsc::Receiver<Staged>) {
    for Staged { job: Job { sealed, gate, done }, mut writer, outcome } in staged {
        let withdrawn = |_| Failure::from(Error::unavailable("the batch was withdrawn", ""));
        let outcome = outcome
            .and_then(|()| gate.blocking_recv().map_err(withdrawn))
            .inspect_err(|_| writer.abandon())
            .and_then(|()| writer.commit(&sealed));
        let has_failed = outcome.is_err();
        if done.send(Published { sealed, outcome }).is_err() || has_failed {
            return;
        }
    }
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    std::thread::Builder::new().name(name.into()).spawn(work).map(drop).map_err(|cause| {
        Error::unavailable(format!("cannot start a thread: {cause}"), "raise the limit on threads")
    })
}

fn stopped(_: oneshot::error::RecvError) -> Error {
    Error::unavailable("the Kafka producers have stopped", "see the error before this one")
}
