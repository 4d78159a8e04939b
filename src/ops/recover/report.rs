//! The plan of a recovery, or its outcome, and what it cannot repair.

use std::{collections::BTreeMap, fmt};

use serde::Serialize;

use super::{Options, Recovery, Wanted};
use crate::{
    error::{Error, Refusal},
    ops::{
        backlog::Troubles,
        compare::{Baseline, Comparison, Tally, Verdict},
        words::{self, counted},
    },
    report::Finding,
};

#[derive(Serialize)]
pub struct Report {
    /// False when this is only the plan.
    pub done: bool,
    /// Why `run` refuses.
    pub(super) reasons: Vec<Reason>,
    pub(super) steps: Vec<String>,
    pub(super) send: u64,
    /// Each event's state before anything was sent.
    pub(super) counts: BTreeMap<Verdict, u64>,
    pub(super) held: u64,
    /// What cannot be repaired.
    pub(super) findings: Vec<Finding>,
    #[serde(skip)]
    pub(super) missing: Tally,
}

#[derive(Serialize)]
pub(super) struct Reason {
    rule: &'static str,
    message: String,
}

impl Report {
    pub(super) fn new(
        Recovery { config, options, .. }: &Recovery,
        steps: Vec<String>,
        baseline: &Baseline,
        troubles: &Troubles,
        comparison: &Comparison,
        wanted: &Wanted,
    ) -> Self {
        let reason =
            |(why, error): (Refusal, &Error)| Reason { rule: why.id(), message: error.message.clone() };
        Self {
            done: options.act,
            reasons: baseline.reasons().map(reason).collect(),
            steps,
            send: wanted.table.count + wanted.slot.count,
            counts: Verdict::ALL.map(|verdict| (verdict, comparison.count(verdict))).into(),
            held: comparison.count(Verdict::Held),
            findings: losses(config.outbox.has_table(), baseline, troubles)
                .into_iter()
                .chain(doubts(options, comparison))
                .collect(),
            missing: comparison.verdicts.get(&Verdict::Missing).cloned().unwrap_or_default(),
        }
    }

    /// Whether `run` would work, and no event is missing.
    pub fn is_needless(&self) -> bool {
        self.reasons.is_empty() && self.steps.is_empty() && self.send == self.counts[&Verdict::NotYetDue]
    }
}

/// What the cause of the refusal has destroyed.
fn losses(has_table: bool, baseline: &Baseline, troubles: &Troubles) -> Vec<Finding> {
    let mut findings = Vec::new();
    let has_gap = |why| !matches!(why, Refusal::RowTooLarge | Refusal::CheckpointLost);
    if baseline.reasons().any(|(why, _)| has_gap(why)) || baseline.is_lost {
        let since = match baseline.is_lost {
            true => "the lost checkpoint".into(),
            false => words::time(baseline.checkpoint.clock),
        };
        let fate =
            if has_table { "if its row has been deleted" } else { "as it was a message and has no row" };
        findings.push(Finding::warning(
            "EVENTS_GONE",
            format!("an event committed after {since} that the slot no longer has is gone {fate}"),
            "if there were any, have the application emit them again",
        ));
    }
    if baseline.is_lost {
        findings.push(Finding::warning(
            "PARTITION_COUNTS_LOST",
            "the checkpoint held each topic's partition count, so keys are now placed on all partitions",
            "if a topic has grown and its keys must stay, set the old count under [topics]",
        ));
    }
    if baseline.is_held_topic_lost {
        findings.push(Finding::warning(
            "HELD_TOPIC_LOST",
            "held events whose rows have been deleted are gone, and so is the record of what was dropped, fixed or skipped",
            "drop or fix such events again; --since leaves out old rows",
        ));
    }
    findings.extend(troubles.too_large.iter().map(|error| {
        let fix = "delete it, or make it smaller so that the table's copy can be sent";
        Finding::warning("ROW_NOT_SENT", &error.message, fix)
    }));
    findings
}

/// What the comparison could not settle.
fn doubts(options: &Options, comparison: &Comparison) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut add = |rule, tally: &Tally, what: &str, fix: &str| {
        let message = format!("{} {what}:{}", counted(tally.count, "event"), tally.lines());
        findings.extend((tally.count > 0).then(|| Finding::warning(rule, message, fix)));
    };
    add(
        "EVENT_LOST_BY_DATABASE",
        &comparison.lost_by_database,
        "in Kafka, newer than any that this database has; Kafka cannot take back what the database has lost",
        "redo what they describe in the application, or emit events that undo it",
    );
    add(
        "EVENT_ID_REUSED",
        &comparison.reused_ids,
        "with the id of another, published event; consumers that drop repeats by id will drop them",
        "move the id's sequence past the ids in Kafka, and emit these events again",
    );
    for (verdict, tally) in &comparison.verdicts {
        if verdict.is_unproven() && !options.include_unproven {
            let what = format!("not sent, since there is no proof of their absence ({})", verdict.words());
            add(
                "EVENT_UNPROVEN",
                tally,
                &what,
                "if a repeat is better than a loss, add --include-unproven, with --since",
            );
        }
    }
    findings
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.done && self.is_needless() {
            return f.write_str("Nothing to recover: `outboxd run` can go on, and no event is missing.");
        }
        self.reasons.iter().try_for_each(|Reason { rule, message }| writeln!(f, "{rule}: {message}"))?;
        writeln!(f, "{}", if self.done { "Done:" } else { "Plan:" })?;
        self.steps.iter().try_for_each(|step| writeln!(f, "  {step}"))?;
        writeln!(f, "  send {}{}", counted(self.send, "event"), self.missing.lines())?;
        write!(f, "  write a new checkpoint\nBefore that, the events stood so:")?;
        for (verdict, count) in self.counts.iter().filter(|(_, count)| **count > 0) {
            write!(f, "\n{count:>10} {}", verdict.words())?;
        }
        if !self.findings.is_empty() {
            write!(f, "\nBeyond repair:")?;
        }
        self.findings.iter().try_for_each(|finding| write!(f, "\n{finding}"))?;
        if self.done && self.held > 0 {
            write!(f, "\n{} held; see `outboxd held list`.", counted(self.held, "event"))?;
        }
        if self.done { write!(f, "\nNext: outboxd run") } else { Ok(()) }
    }
}
