//! A file's text, and places in it.

use std::{
    ops::Range,
    sync::{Arc, OnceLock},
};

/// The most that a schema, an `event.toml` or an example may weigh.
pub const MAX_FILE_BYTES: usize = 4 << 20;

#[derive(Debug, Default)]
pub struct Source {
    /// As shown to the user, so on one line.
    pub path: String,
    /// Without a byte order mark and, in a schema, with spaces for comments.
    pub text: String,
    /// Why there is no text.
    pub unreadable: Option<String>,
    /// The file as saved, where that differs from `text`.
    saved: Option<String>,
    line_ends: OnceLock<Vec<usize>>,
}

impl Source {
    pub fn new(path: impl Into<String>, bytes: Vec<u8>) -> Arc<Self> {
        let path = path.into();
        if bytes.len() > MAX_FILE_BYTES {
            return Self::unreadable(path, format!("it is larger than {} MiB", MAX_FILE_BYTES >> 20));
        }
        let Ok(saved) = String::from_utf8(bytes) else {
            return Self::unreadable(path, "it is not UTF-8 text".into());
        };
        let bare = saved.strip_prefix('\u{feff}');
        let uncommented = path.ends_with(".avsc").then(|| without_comments(bare.unwrap_or(&saved))).flatten();
        let (text, saved) = match uncommented.or(bare.map(str::to_owned)) {
            Some(text) => (text, Some(saved)),
            None => (saved, None),
        };
        Arc::new(Self { path: on_one_line(path), text, saved, ..Self::default() })
    }

    pub fn unreadable(path: String, cause: String) -> Arc<Self> {
        Arc::new(Self { path: on_one_line(path), unreadable: Some(cause), ..Self::default() })
    }

    pub fn as_saved(&self) -> &str {
        self.saved.as_ref().unwrap_or(&self.text)
    }
}

/// Names come from files, and a line break in one could pass for a CI command.
pub fn on_one_line(text: String) -> String {
    if text.contains(char::is_control) { text.replace(char::is_control, " ") } else { text }
}

/// Java's parser allows comments in schemas, so repositories have them. Offsets and lines stay as they were.
fn without_comments(text: &str) -> Option<String> {
    if !text.contains("//") && !text.contains("/*") {
        return None;
    }
    let (mut bytes, mut at, mut quoted) = (text.as_bytes().to_vec(), 0, false);
    while at < bytes.len() {
        let comment = match (quoted, &bytes[at..]) {
            (false, [b'/', b'/', ..]) => text[at..].find('\n').unwrap_or(text.len() - at),
            (false, [b'/', b'*', ..]) => text[at + 2..].find("*/")? + 4,
            (_, rest) => {
                quoted ^= rest[0] == b'"';
                at += if rest[0] == b'\\' { 2 } else { 1 };
                continue;
            }
        };
        bytes[at..at + comment].iter_mut().filter(|byte| **byte != b'\n').for_each(|byte| *byte = b' ');
        at += comment;
    }
    String::from_utf8(bytes).ok()
}

#[derive(Debug, Clone)]
pub struct Place {
    pub source: Arc<Source>,
    pub span: Range<usize>,
}

impl Place {
    /// The span is moved inside the text and onto whole characters.
    pub fn new(source: &Arc<Source>, span: Range<usize>) -> Self {
        let text = &source.text;
        let start = text.floor_char_boundary(span.start);
        Self {
            span: start..text.ceil_char_boundary(span.end.max(start).min(text.len())),
            source: source.clone(),
        }
    }

    pub fn start_of(source: &Arc<Source>) -> Self {
        Self::new(source, 0..0)
    }

    pub fn line(&self) -> usize {
        let Source { text, line_ends, .. } = &*self.source;
        let ends = line_ends.get_or_init(|| text.match_indices('\n').map(|(at, _)| at).collect());
        1 + ends.partition_point(|&end| end < self.span.start)
    }
}
