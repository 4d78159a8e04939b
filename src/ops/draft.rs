//! Writes an `outboxd.toml` for a person to read on: in a chosen order, and with comments.

use std::fmt::{self, Display, Write};

#[derive(Default)]
pub struct Draft(String);

impl Draft {
    pub fn section(&mut self, name: &str) {
        let _ = write!(self.0, "\n[{name}]\n");
    }

    /// `value` is TOML; see [`quoted`].
    pub fn set(&mut self, name: &str, value: impl Display) {
        let is_bare =
            !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"_-".contains(&b));
        let _ = writeln!(self.0, "{} = {value}", if is_bare { name.to_owned() } else { quoted(name) });
    }

    pub fn comment(&mut self, text: impl Display) {
        let _ = writeln!(self.0, "# {}", text.to_string().replace(char::is_control, " "));
    }
}

impl Display for Draft {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A TOML string, in which `${...}` expands.
pub fn quoted(text: &str) -> String {
    toml::Value::from(text).to_string()
}

/// A TOML string that stands for exactly `text`.
pub fn verbatim(text: &str) -> String {
    quoted(&text.replace("${", "$${"))
}

/// The nearest to `text` that is fit for a relay's `name`.
pub fn relay_name(text: &str) -> String {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| !word.is_empty());
    let name: String = words.collect::<Vec<_>>().join("-").to_ascii_lowercase().chars().take(48).collect();
    if name.is_empty() { "outbox".into() } else { name }
}
