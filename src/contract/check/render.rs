//! One report, in the formats that people and CI systems read. Text from a file never becomes markup or a command.

use std::path::Path;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use serde::{Serialize, Serializer};
use serde_json::json;

use super::{Report, git};
use crate::contract::{finding::Finding, source::Place};

/// Of a source line that is longer, only the part around the finding is shown.
const MAX_CONTEXT: usize = 120;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Style {
    Text,
    Json,
    /// Annotations for GitHub Actions
    Github,
    /// A Code Quality report for GitLab
    Gitlab,
    Junit,
}

impl Report {
    pub fn render(&self, style: Style, in_colour: bool) -> String {
        let each = self.findings.iter();
        // CI systems want paths from the top of the repository.
        let prefix = || git::prefix(Path::new("."));
        match style {
            Style::Text => each.map(|it| it.render(in_colour) + "\n\n").chain([self.summary()]).collect(),
            Style::Json => format!("{:#}", self.json()),
            Style::Github => {
                let prefix = prefix();
                each.map(|it| github(it, &prefix)).chain([self.summary()]).collect()
            }
            Style::Gitlab => {
                let prefix = prefix();
                format!("{:#}", each.map(|it| gitlab(it, &prefix)).collect::<serde_json::Value>())
            }
            Style::Junit => self.junit(),
        }
    }

    fn json(&self) -> serde_json::Value {
        json!({
            "findings": self.findings,
            "contracts": self.contracts,
            "schemas": self.schemas,
            "already_in_base": self.already_in_base,
            "sample": self.sample,
        })
    }

    fn junit(&self) -> String {
        let (tests, failures) = (self.findings.len().max(1), self.errors());
        let cases: String = match self.findings[..] {
            [] => "    <testcase classname=\"schemas\" name=\"schema check\"/>\n".into(),
            _ => self.findings.iter().map(junit).collect(),
        };
        format!(
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n  \
             <testsuite name=\"outboxd schema check\" tests=\"{tests}\" failures=\"{failures}\">\n\
             {cases}  </testsuite>\n</testsuites>"
        )
    }

    fn errors(&self) -> usize {
        self.findings.iter().filter(|finding| finding.is_error()).count()
    }

    fn summary(&self) -> String {
        let count = |count: usize, noun: &str| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
        let mut text = format!("checked {}", count(self.schemas, "schema"));
        if self.contracts > 0 {
            text += &format!(" of {}", count(self.contracts, "contract"));
        }
        if let Some(base) = &self.against {
            let remark = if self.schemas_in_base == 0 { ", which has none" } else { "" };
            text += &format!(" against {}{remark}", base.escape_debug());
        }
        let (errors, warnings) = (self.errors(), self.findings.len() - self.errors());
        text += &format!(": {}, {}", count(errors, "error"), count(warnings, "warning"));
        if let Some(tally) = self.sample {
            text += &format!("\n{tally}");
        }
        if self.already_in_base > 0 {
            text += &format!("\nnot shown: {} that the base has too", count(self.already_in_base, "finding"));
        }
        text
    }
}

/// The line of a place, or as much of it as is worth showing, and the place in it.
fn excerpt(place: &Place) -> (&str, std::ops::Range<usize>) {
    let (text, at) = (&place.source.text, place.span.start);
    let (least, most) = (at.saturating_sub(MAX_CONTEXT), at + MAX_CONTEXT);
    let (least, most) = (text.floor_char_boundary(least), text.floor_char_boundary(most));
    let start = text[least..at].rfind('\n').map_or(least, |end| least + end + 1);
    let end = text[at..most].find(['\r', '\n']).map_or(most, |end| at + end);
    (&text[start..end], at - start..place.span.end.min(end) - start)
}

impl Finding {
    pub fn render(&self, in_colour: bool) -> String {
        fn snippet<'a>(
            place: &'a Place,
            kind: AnnotationKind,
            label: &'a str,
        ) -> Snippet<'a, annotate_snippets::Annotation<'a>> {
            let (line, span) = excerpt(place);
            let mark = kind.span(span).label((!label.is_empty()).then_some(label));
            Snippet::source(line).line_start(place.line()).path(&place.source.path).annotation(mark)
        }
        let level = if self.is_error() { Level::ERROR } else { Level::WARNING };
        let group = level
            .primary_title(&self.message)
            .id(self.rule.id)
            .element(snippet(&self.place, AnnotationKind::Primary, ""))
            .elements(self.earlier.iter().map(|earlier| snippet(earlier, AnnotationKind::Context, "before")))
            .elements(
                (!self.breaks.is_empty()).then(|| Level::NOTE.with_name("breaks").message(&self.breaks)),
            )
            .element(Level::HELP.with_name("fix").message(&self.fix));
        (if in_colour { Renderer::styled() } else { Renderer::plain() }).render(&[group])
    }

    fn in_words(&self) -> String {
        let breaks =
            if self.breaks.is_empty() { String::new() } else { format!("\nbreaks: {}", self.breaks) };
        format!("{}{breaks}\nfix: {}", self.message, self.fix)
    }
}

impl Serialize for Finding {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let earlier =
            |at: &Place| json!({ "file": at.source.path, "line": at.line(), "source": excerpt(at).0 });
        json!({
            "rule": self.rule.id,
            "severity": self.severity,
            "kind": self.rule.kind,
            "message": self.message,
            "fix": self.fix,
            "file": self.place.source.path,
            "line": self.place.line(),
            "path": self.path,
            "source": excerpt(&self.place).0,
            "breaks": self.breaks,
            "before": self.earlier.as_ref().map(earlier),
        })
        .serialize(serializer)
    }
}

fn from_top(finding: &Finding, prefix: &str) -> String {
    let mut parts: Vec<&str> = Vec::new();
    for part in prefix.split_terminator('/').chain(finding.place.source.path.split('/')) {
        if part != ".." || parts.pop_if(|last| *last != "..").is_none() {
            parts.push(part);
        }
    }
    parts.join("/")
}

fn github(finding: &Finding, prefix: &str) -> String {
    let data = |text: &str| text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A");
    let file = data(&from_top(finding, prefix)).replace(':', "%3A").replace(',', "%2C");
    let (command, line) = (if finding.is_error() { "error" } else { "warning" }, finding.place.line());
    format!("::{command} file={file},line={line},title={}::{}\n", finding.rule.id, data(&finding.in_words()))
}

fn gitlab(finding: &Finding, prefix: &str) -> serde_json::Value {
    let file = from_top(finding, prefix);
    let identity = [finding.rule.id, &file, &finding.path, &finding.message].join("\0");
    json!({
        "description": finding.in_words(),
        "check_name": finding.rule.id,
        "fingerprint": hex::encode(openssl::sha::sha256(identity.as_bytes())),
        "severity": if finding.is_error() { "major" } else { "minor" },
        "location": { "path": file, "lines": { "begin": finding.place.line() } },
    })
}

fn junit(finding: &Finding) -> String {
    let xml = |text: &str| {
        let is_illegal =
            |char: char| (char.is_control() && char != '\n') || matches!(char, '\u{fffe}' | '\u{ffff}');
        text.replace('&', "&amp;")
            .replace('<', "&lt;")
            .replace('>', "&gt;")
            .replace('"', "&quot;")
            .replace(is_illegal, " ")
    };
    let (rule, file, line) = (finding.rule.id, xml(&finding.place.source.path), finding.place.line());
    let (message, detail) = (xml(&finding.message), xml(&finding.render(false)));
    let outcome = if finding.is_error() {
        format!("<failure type=\"{rule}\" message=\"{message}\">{detail}</failure>")
    } else {
        format!("<system-out>{detail}</system-out>")
    };
    let name = xml(format!("{rule} {}", finding.path).trim_end());
    format!(
        "    <testcase classname=\"{file}\" name=\"{name}\" file=\"{file}\" line=\"{line}\">\n      {outcome}\n    </testcase>\n"
    )
}
