//! `schema check --sample`: rows tried by the relay's own routing, with no call to the registry.

use std::{collections::BTreeMap, fmt, path::Path};

use serde::Serialize;

use crate::{
    config::Config,
    contract::{
        Contracts, Router,
        finding::Finding,
        rules::{Kind, Rule, Waiver},
        source::{Place, Source, on_one_line},
    },
    error::Result,
    event::{Origin, Record, Route, Row},
    report::Severity,
};

/// These are about rows and not files, so no `allow` can name them.
const SAMPLE_HELD: &Rule =
    &Rule { id: "SAMPLE_HELD", kind: Kind::Lint, severity: Severity::Error, waiver: Waiver::Never };
const SAMPLE_EMPTY: &Rule = &Rule { id: "SAMPLE_EMPTY", severity: Severity::Warning, ..*SAMPLE_HELD };

/// Faults beyond this many different ones are only counted.
const MAX_FINDINGS: usize = 100;

pub struct Sample {
    contracts: Contracts,
    router: Router,
    record: Record,
    pub(super) tally: Tally,
    /// By type, path and message: the id of the first row, and how many there were.
    faults: BTreeMap<[String; 3], (String, u64)>,
}

#[derive(Debug, Clone, Copy, Default, Serialize)]
pub(super) struct Tally {
    rows: u64,
    /// Rows that have no contract and would go out as written.
    passthrough: u64,
    held: u64,
}

impl Sample {
    pub fn new(config: &Config, contracts: Contracts) -> Result<Self> {
        let router = Router::offline(config, &contracts)?;
        Ok(Self {
            contracts,
            router,
            record: Record::default(),
            tally: Tally::default(),
            faults: BTreeMap::new(),
        })
    }

    pub fn try_row(&mut self, row: &Row) {
        self.tally.rows += 1;
        match self.router.route(
            row,
            Origin { sequence: Default::default(), commit_time: 0 },
            &mut self.record,
        ) {
            Ok(_) => self.tally.passthrough += u64::from(self.record.contract.is_empty()),
            Err(fault) => {
                self.tally.held += 1;
                let identity = self.router.identify(row);
                let kind = [identity.event_type.unwrap_or_default(), fault.path, fault.message];
                if self.faults.len() < MAX_FINDINGS || self.faults.contains_key(&kind) {
                    self.faults.entry(kind).or_insert((identity.id, 0)).1 += 1;
                }
            }
        }
    }

    /// Each is placed on its contract, or else on `folder`.
    pub(super) fn findings(&self, folder: &Path) -> Vec<Finding> {
        let nowhere = Place::start_of(&Source::new(folder.to_string_lossy(), Vec::new()));
        if self.tally.rows == 0 {
            let fix = "point `postgres.url` at a database that is in use";
            return vec![Finding::new(SAMPLE_EMPTY, nowhere, "the outbox has no rows to try", fix)];
        }
        let shown = |text: &str| text.chars().take(200).collect::<String>();
        let findings = self.faults.iter().map(|([event_type, path, cause], (id, count))| {
            let place = self.contracts.find(event_type).map_or(nowhere.clone(), |it| Place::start_of(&it.source));
            let (event_type, id, path) = (shown(event_type), shown(id), shown(path));
            let field = if path.is_empty() { String::new() } else { format!("`{path}`: ") };
            let message = format!("{count} of the type `{event_type}` would be held, the latest with the id {id}: {field}{cause}");
            let fix = "change the contract so that it takes such rows, or the application so that it writes none";
            Finding::new(SAMPLE_HELD, place, message, fix).on(on_one_line(path))
        });
        findings.collect()
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self { rows, passthrough, held }, fit) = (self, self.rows - self.passthrough - self.held);
        write!(
            f,
            "of the latest {rows} rows, {fit} fit a contract, {passthrough} pass through and {held} would be held"
        )
    }
}
