//! A finding on a contract: a rule, a place and the fix.

use std::sync::Arc;

use super::{
    json::Json,
    rules::{self, Rule, Waiver},
    source::{Place, Source, on_one_line},
};
use crate::{error::Error, report::Severity};

#[derive(Debug, Clone)]
pub struct Finding {
    pub rule: &'static Rule,
    pub severity: Severity,
    /// Holds no line number, so that the same finding in a base is recognised.
    pub message: String,
    pub fix: String,
    pub place: Place,
    /// Dotted field names; empty for the schema as a whole.
    pub path: String,
    /// Which consumers would suffer, or empty.
    pub breaks: String,
    /// The same thing in the older schema.
    pub earlier: Option<Place>,
}

impl Finding {
    pub fn new(
        rule: &'static Rule,
        place: Place,
        message: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        let (message, fix) = (on_one_line(message.into()), on_one_line(fix.into()));
        let (path, breaks) = Default::default();
        Self { rule, severity: rule.severity, message, fix, place, path, breaks, earlier: None }
    }

    pub fn on(self, path: impl Into<String>) -> Self {
        Self { path: path.into(), ..self }
    }

    pub fn breaking(self, who: impl Into<String>) -> Self {
        Self { breaks: who.into(), ..self }
    }

    pub fn after(self, earlier: Place) -> Self {
        Self { earlier: Some(earlier), ..self }
    }

    /// Adds a line to the fix.
    pub fn advising(self, line: impl Into<String>) -> Self {
        Self { fix: format!("{}\n{}", self.fix, on_one_line(line.into())), ..self }
    }

    /// Adds to the fix the `[[allow]]` that would cover the finding.
    pub fn offering_waiver(self, version: Option<u32>) -> Self {
        let version = version.map_or(String::new(), |version| format!(", version = {version}"));
        let path = if self.rule.waiver == Waiver::Standing && !self.path.is_empty() {
            format!(", path = \"{}\"", self.path)
        } else {
            String::new()
        };
        let rule = self.rule.id;
        self.advising(format!(
            "if it is meant, give event.toml an [[allow]] with rule = \"{rule}\"{version}{path} and a reason"
        ))
    }

    /// Whether the fault leaves a file with no schema to go on with.
    pub fn is_fatal(&self) -> bool {
        [rules::FILE_INVALID, rules::SCHEMA_INVALID, rules::TYPE_UNKNOWN].contains(&self.rule)
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    pub fn to_error(&self) -> Error {
        let Self { place, rule, message, .. } = self;
        Error::usage(format!("{}:{}: {message} [{}]", place.source.path, place.line(), rule.id), &self.fix)
    }
}

/// A file's text, or the finding that says why it has none.
pub fn text_of(source: &Arc<Source>) -> Result<&str, Box<Finding>> {
    let Some(cause) = &source.unreadable else { return Ok(&source.text) };
    let (message, fix) = (format!("the file cannot be read: {cause}"), "save it as a readable UTF-8 file");
    Err(Finding::new(rules::FILE_INVALID, Place::start_of(source), message, fix).into())
}

pub fn json_of(source: &Arc<Source>) -> Result<Json<'_>, Box<Finding>> {
    Json::parse(text_of(source)?).map_err(|broken| {
        let place = Place::new(source, broken.offset..broken.offset + 1);
        let message = format!("the file is not valid JSON: {}", broken.cause);
        Finding::new(rules::FILE_INVALID, place, message, "correct the JSON here").into()
    })
}

/// The candidate that `word` is most likely a misspelling of.
pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.get(..word.floor_char_boundary(200))?.to_lowercase();
    let scored = candidates.into_iter().map(|it| (strsim::jaro_winkler(&word, &it.to_lowercase()), it));
    scored
        .filter(|(score, _)| *score > 0.85)
        .max_by(|a, b| a.0.total_cmp(&b.0).then(b.1.cmp(a.1)))
        .map(|(_, it)| it)
}
