//! The checkpoint held against this server: what it still proves, and why `run` would refuse it.

use crate::{
    batch::TopicState,
    checkpoint::{Checkpoint, Existing, Phase, Source},
    error::{Error, Kind, Refusal, Result},
    event::Micros,
    kafka::{Cluster, HeldLog, blocking},
    ops::backlog::Troubles,
    position::{Lsn, Position},
    postgres::Database,
    relay::decide::{Replay, resume},
    source::Server,
};

#[derive(Debug, Clone)]
pub struct Baseline {
    /// If it is lost, one that covers no position and every time up to now.
    pub checkpoint: Checkpoint,
    pub is_lost: bool,
    pub is_held_topic_lost: bool,
    /// Where the stream would go on. `None` if the checkpoint was taken on another history.
    pub next: Option<Position>,
    pub refusals: Vec<Error>,
    /// On the server's clock.
    pub now: Micros,
    confirmed: Option<Lsn>,
}

impl Baseline {
    /// `checkpoint` is one of the ways to read it that `kafka::checkpoints` offers.
    pub async fn read(
        database: &Database,
        cluster: &Cluster,
        server: &Server,
        checkpoint: fn(&Cluster) -> Result<Option<Checkpoint>>,
    ) -> Result<Self> {
        let (config, cluster) = (cluster.config(), cluster.clone());
        let (name, slot) = (config.slot(), database.slot().await?);
        let (found, held_topic_lost) = blocking(move || {
            let is_lost = cluster.describe_one(&cluster.config().held_topic())? == TopicState::Missing;
            let refusal = is_lost.then(|| HeldLog::open(&cluster).err()).flatten();
            checkpoint(&cluster).map(|found| (found, refusal))
        })
        .await?;
        let seen = database.sighting().await?;
        if found.is_none()
            && slot.is_none()
            && held_topic_lost.is_some()
            && !database.has_publication().await?
        {
            return Err(Error::usage(
                format!("this relay has not been set up: there is neither a slot `{name}` nor a checkpoint"),
                "run `outboxd setup`",
            ));
        }
        let is_lost = found.is_none();
        let checkpoint = found.unwrap_or_else(|| Checkpoint {
            phase: Phase::Streaming,
            ..Checkpoint::starting(Source::of(server, &name), &seen, Existing::None)
        });
        let slot = slot.filter(|slot| slot.lost.is_none());
        let history = |checkpoint| resume::on_this_history(checkpoint, server, &name, seen.wal_end);
        let refusal = match &slot {
            _ if is_lost => Some(resume::no_checkpoint(&config.checkpoint_topic(), &name)),
            Some(slot) => resume::resume(&checkpoint, server, &name, slot, &seen).err(),
            None => history(&checkpoint).err().or_else(|| Some(resume::no_slot(&name, &checkpoint))),
        };
        if let (Phase::Starting | Phase::Backfilling, Some(unfinished)) = (checkpoint.phase, &refusal) {
            return Err(unfinished.clone());
        }
        let next =
            history(&Checkpoint { phase: Phase::Streaming, ..checkpoint.clone() }).ok().map(|it| it.next);
        let is_held_topic_lost = held_topic_lost.is_some();
        let refusals = refusal.into_iter().chain(held_topic_lost).collect();
        Ok(Self {
            checkpoint,
            is_lost,
            is_held_topic_lost,
            next,
            refusals,
            now: seen.now,
            confirmed: slot.map(|slot| slot.confirmed),
        })
    }

    pub(super) fn replay(&self) -> Option<Replay> {
        Some(Replay::new(&Checkpoint { next: self.next?, ..self.checkpoint.clone() }, self.confirmed?))
    }

    pub(super) fn learn(&mut self, troubles: &Troubles) {
        if troubles.forked.is_some() {
            self.next = None;
        }
        for error in troubles.forked.iter().chain(troubles.too_large.first()).chain(&troubles.unreadable) {
            if self.refusals.iter().all(|known| known.kind != error.kind) {
                self.refusals.push(error.clone());
            }
        }
    }

    /// Each refusal with its id.
    pub fn reasons(&self) -> impl Iterator<Item = (Refusal, &Error)> {
        self.refusals.iter().filter_map(|error| match error.kind {
            Kind::Refused(why) => Some((why, error)),
            Kind::Usage | Kind::Unavailable => None,
        })
    }
}
