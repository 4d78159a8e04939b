//! Shows that every row is in its topic once and in order, or says why not. It changes nothing.

use std::{collections::BTreeMap, fmt, sync::Arc};

use serde::Serialize;

use super::{
    compare::{Baseline, Candidate, Comparison, Occurrence, Scope, Survey, Tally, Verdict},
    held,
    words::{self, counted, plain},
};
use crate::{
    config::{Config, Delivery},
    contract::{Contracts, id_header},
    error::{Error, Result},
    event::{Identity, Key},
    kafka::{Cluster, blocking},
    position::{Lsn, Sequence},
    postgres::Database,
    report::{Finding, Severity},
};

#[derive(Serialize)]
pub struct Report {
    /// Rows of the table, and rows that only the slot still has.
    events: u64,
    counts: BTreeMap<Verdict, u64>,
    doubled: u64,
    out_of_order: u64,
    without_row: u64,
    examples: Examples,
    pub findings: Vec<Finding>,
}

#[derive(Serialize)]
struct Examples {
    #[serde(flatten)]
    verdicts: BTreeMap<Verdict, serde_json::Value>,
    doubled: serde_json::Value,
    out_of_order: serde_json::Value,
}

/// One event, from its row to its record.
#[derive(Serialize)]
pub struct Trail {
    id: String,
    /// `None` if nothing knows the id.
    state: Option<Verdict>,
    row: Option<RowFacts>,
    commit: Option<CommitFacts>,
    records: Vec<Place>,
    held: Option<held::History>,
    pub findings: Vec<Finding>,
}

#[derive(Serialize)]
struct RowFacts {
    #[serde(rename = "type")]
    event_type: Option<String>,
    key: Option<String>,
    created_at: Option<String>,
}

#[derive(Serialize)]
struct CommitFacts {
    lsn: Lsn,
    time: String,
}

#[derive(Serialize)]
struct Place {
    topic: String,
    partition: i32,
    offset: i64,
    position: Option<Sequence>,
}

struct Outcome {
    comparison: Comparison,
    findings: Vec<Finding>,
    identity: Option<Identity>,
    last: Option<(Candidate, Verdict)>,
}

async fn compare(cluster: &Cluster, scope: Scope) -> Result<Outcome> {
    let (config, cluster) = (cluster.config().clone(), cluster.clone());
    if !config.outbox.has_table() {
        return Err(Error::unavailable(
            "events are messages and not rows, so there is no table to compare the topics with",
            "`outboxd status` says how far the relay has come",
        ));
    }
    if id_header(&config).is_none() {
        return Err(Error::usage(
            "no header carries the event's id, so records cannot be matched with rows",
            "under [headers], set cloudevents = true or map a header as `outbox.columns.id` is mapped",
        ));
    }
    let is_one = scope.id.is_some();
    let mut survey = Survey::new(&config, &Contracts::load(&config)?, scope)?;
    let (baseline, _) = survey.observe(&Database::connect(&config).await?, &cluster).await?;
    blocking(move || {
        let (identity, mut last) = (survey.identity.clone(), None);
        let comparison = survey
            .compare(&cluster, &baseline, |event, verdict| last = is_one.then(|| (event.clone(), verdict)))?;
        Ok(Outcome { findings: findings(&config, &baseline, &comparison), comparison, identity, last })
    })
    .await
}

pub async fn audit(config: Config, scope: Scope) -> Result<Report> {
    let Outcome { comparison, findings, .. } =
        compare(&Cluster::reach(&Arc::new(config)).await?, scope).await?;
    let listed = |tally: &Tally| serde_json::json!(tally.examples);
    let counts = Verdict::ALL.map(|verdict| (verdict, comparison.count(verdict)));
    let absent = comparison.verdicts.iter().filter(|(verdict, _)| **verdict != Verdict::Published);
    Ok(Report {
        events: counts.iter().map(|(_, count)| count).sum(),
        counts: counts.into(),
        doubled: comparison.doubled.count,
        out_of_order: comparison.out_of_order.count,
        without_row: comparison.without_row,
        examples: Examples {
            verdicts: absent.map(|(verdict, tally)| (*verdict, listed(tally))).collect(),
            doubled: listed(&comparison.doubled),
            out_of_order: listed(&comparison.out_of_order),
        },
        findings,
    })
}

pub async fn follow(config: Config, id: String) -> Result<Trail> {
    let cluster = Cluster::reach(&Arc::new(config)).await?;
    let scope = Scope { id: Some(id.clone()), examples: 1, ..Scope::default() };
    let Outcome { comparison, mut findings, identity, last } = compare(&cluster, scope).await?;
    let id = identity.as_ref().map_or(id, |identity| identity.id.clone());
    let wanted = id.clone();
    let held = blocking(move || held::history(&cluster, &wanted)).await?;

    let logged = last.as_ref().and_then(|(event, _)| event.logged);
    let recorded = comparison.copies.first().and_then(|copy| Some((copy.sequence?, copy.timestamp)));
    let commit = logged
        .map(|logged| (logged.position, logged.commit_time))
        .or(recorded.or(held.as_ref().and_then(held::History::origin)).map(|(it, time)| (it.position, time)))
        .filter(|(position, _)| position.commit > Lsn(0));
    let state = last.map(|(_, verdict)| verdict);
    let state = state.or(comparison.copies.first().map(|_| Verdict::Published));
    let state = state.or(held.as_ref().and_then(held::History::verdict));
    if state.is_none() {
        findings.push(Finding::error(
            "EVENT_UNKNOWN",
            format!("neither the table, the slot nor the topics have an event `{}`", plain(&id)),
            "check the id; its transaction may have been rolled back, or may still be open",
        ));
    }
    let place = |copy: &Occurrence| Place {
        topic: comparison.topics[copy.topic].clone(),
        partition: copy.partition,
        offset: copy.offset,
        position: copy.sequence,
    };
    Ok(Trail {
        id,
        state,
        row: identity.map(|identity| RowFacts {
            event_type: identity.event_type,
            key: if let Key::Bytes(key) = identity.key {
                Some(String::from_utf8_lossy(&key).into())
            } else {
                None
            },
            created_at: identity.created_at.map(words::time),
        }),
        commit: commit.map(|(position, time)| CommitFacts { lsn: position.commit, time: words::time(time) }),
        records: comparison.copies.iter().map(place).collect(),
        held,
        findings,
    })
}

fn findings(config: &Config, baseline: &Baseline, comparison: &Comparison) -> Vec<Finding> {
    use Severity::{Error, Warning};
    let (doubling, why_doubled) = match config.kafka.delivery {
        Delivery::ExactlyOnce => {
            (Error, "look for another producer of these events, or an id that was used twice")
        }
        Delivery::AtLeastOnce => {
            (Warning, "at-least-once delivery allows this; consumers must drop repeats by id")
        }
    };
    let of = |verdict| comparison.verdicts.get(&verdict);
    let kinds = [
        (
            "EVENT_MISSING",
            Error,
            of(Verdict::Missing),
            "missing",
            "stop the relay, then run `outboxd recover`",
        ),
        ("EVENT_DOUBLED", doubling, Some(&comparison.doubled), "published more than once", why_doubled),
        (
            "EVENT_OUT_OF_ORDER",
            Error,
            Some(&comparison.out_of_order),
            "behind a later event of the same key",
            "look for another producer of these events, and check what consumers made of their keys",
        ),
        ("EVENT_HELD", Warning, of(Verdict::Held), "held", "see `outboxd held list`"),
        (
            "EVENT_UNPROVEN",
            Warning,
            of(Verdict::Unknown),
            "absent, with no way to tell whether that is right",
            "map `outbox.columns.created_at`, and keep the contracts of rows that are still in the table",
        ),
    ];
    let faults = kinds.into_iter().filter_map(|(rule, severity, tally, what, fix)| {
        let tally = tally.filter(|tally| tally.count > 0)?;
        let message = format!("{} {what}:{}", counted(tally.count, "event"), tally.lines());
        Some(Finding { rule, severity, message, fix: fix.into() })
    });
    let refusals =
        baseline.reasons().map(|(why, error)| Finding::error(why.id(), &error.message, &error.fix));
    refusals.chain(faults).collect()
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Compared {}:", counted(self.events, "event"))?;
        let verdicts = self.counts.iter().map(|(verdict, &count)| (count, verdict.words()));
        let others = [
            (self.doubled, "doubled"),
            (self.out_of_order, "out of order"),
            (self.without_row, "more in the topics, whose rows have been deleted"),
        ];
        for (count, what) in verdicts.chain(others).filter(|(count, _)| *count > 0) {
            writeln!(f, "{count:>10} {what}")?;
        }
        self.findings.iter().try_for_each(|finding| writeln!(f, "{finding}"))?;
        let is_faulty = self.findings.iter().any(Finding::is_error);
        f.write_str(if is_faulty { "The audit failed." } else { "No fault found." })
    }
}

impl fmt::Display for Trail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let or_none = |text: &Option<String>| text.as_deref().map_or("(none)".into(), plain);
        write!(
            f,
            "event     {}\nstate     {}",
            plain(&self.id),
            self.state.map_or("not found", Verdict::words)
        )?;
        match &self.row {
            Some(RowFacts { event_type, key, created_at }) => {
                let [event_type, key, created_at] = [event_type, key, created_at].map(or_none);
                write!(f, "\nrow       type {event_type}, key {key}, created {created_at}")?;
            }
            None => write!(f, "\nrow       not in the table")?,
        }
        if let Some(CommitFacts { lsn, time }) = &self.commit {
            write!(f, "\ncommit    {lsn} at {time}")?;
        }
        for Place { topic, partition, offset, .. } in &self.records {
            write!(f, "\nrecord    {topic} partition {partition} offset {offset}")?;
        }
        self.held.iter().try_for_each(|history| write!(f, "{history}"))?;
        self.findings
            .iter()
            .filter(|finding| finding.is_error())
            .try_for_each(|finding| write!(f, "\n{finding}"))
    }
}
