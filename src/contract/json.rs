//! JSON text: a tree with spans for files, and pointers and quoting for payloads, which get no tree.

use std::{borrow::Cow, ops::Range};

use jiter::{Jiter, JiterError, Peek};

/// How deep a file's JSON may nest. A record inside a nullable field takes four levels.
pub const MAX_FILE_DEPTH: usize = 256;

#[derive(Debug)]
pub struct Json<'a> {
    pub span: Range<usize>,
    pub value: Value<'a>,
}

#[derive(Debug)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    Number(&'a str),
    String(Cow<'a, str>),
    Array(Vec<Json<'a>>),
    Object(Vec<Member<'a>>),
}

#[derive(Debug)]
pub struct Member<'a> {
    pub name: Cow<'a, str>,
    pub json: Json<'a>,
}

/// Why text is not JSON. Never quotes the text.
#[derive(Debug)]
pub struct Broken {
    pub offset: usize,
    pub cause: String,
}

impl From<JiterError> for Broken {
    fn from(error: JiterError) -> Self {
        Self { offset: error.index, cause: error.error_type.to_string() }
    }
}

impl<'a> Json<'a> {
    pub fn parse(text: &'a str) -> Result<Self, Broken> {
        let mut jiter = Jiter::new(text.as_bytes());
        let json = Self::read(text, &mut jiter, 0)?;
        jiter.finish()?;
        Ok(json)
    }

    fn read(text: &'a str, jiter: &mut Jiter<'a>, depth: usize) -> Result<Self, Broken> {
        let peek = jiter.peek()?;
        let start = jiter.current_index();
        if depth > MAX_FILE_DEPTH {
            return Err(Broken {
                offset: start,
                cause: format!("it nests deeper than {MAX_FILE_DEPTH} levels"),
            });
        }
        let value = match peek {
            Peek::Null => jiter.known_null().map(|()| Value::Null)?,
            Peek::True | Peek::False => Value::Bool(jiter.known_bool(peek)?),
            Peek::String => Value::String(keep(text, jiter.known_str()?)),
            Peek::Array => {
                let (mut items, mut next) = (Vec::new(), jiter.known_array()?);
                while next.is_some() {
                    items.push(Self::read(text, jiter, depth + 1)?);
                    next = jiter.array_step()?;
                }
                Value::Array(items)
            }
            Peek::Object => {
                let (mut members, mut next) = (Vec::new(), jiter.known_object()?);
                while let Some(name) = next {
                    members
                        .push(Member { name: keep(text, name), json: Self::read(text, jiter, depth + 1)? });
                    next = jiter.next_key()?;
                }
                Value::Object(members)
            }
            _ => {
                jiter.known_number_bytes(peek)?;
                Value::Number(&text[start..jiter.current_index()])
            }
        };
        Ok(Self { span: start..jiter.current_index(), value })
    }

    pub fn members(&self) -> &[Member<'a>] {
        if let Value::Object(members) = &self.value { members } else { &[] }
    }

    pub fn get(&self, name: &str) -> Option<&Self> {
        self.members().iter().find(|member| member.name == name).map(|member| &member.json)
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Value::String(text) = &self.value { Some(text) } else { None }
    }

    pub fn as_array(&self) -> Option<&[Self]> {
        if let Value::Array(items) = &self.value { Some(items) } else { None }
    }

    pub fn as_number<T: std::str::FromStr>(&self) -> Option<T> {
        if let Value::Number(text) = self.value { text.parse().ok() } else { None }
    }

    /// One spelling for each value: compact, members sorted, `1.0` as `1`.
    pub fn normal(&self) -> String {
        match &self.value {
            Value::Null => "null".into(),
            Value::Bool(flag) => flag.to_string(),
            Value::Number(text) if text.parse::<i64>().is_ok() => (*text).into(),
            Value::Number(text) => {
                text.parse::<f64>().map_or_else(|_| (*text).into(), |real| real.to_string())
            }
            Value::String(text) => quoted(text),
            Value::Array(items) => {
                format!("[{}]", items.iter().map(Self::normal).collect::<Vec<_>>().join(","))
            }
            Value::Object(members) => format!("{{{}}}", normal_members(members.iter())),
        }
    }
}

pub fn normal_members<'a>(members: impl Iterator<Item = &'a Member<'a>>) -> String {
    let mut members: Vec<_> =
        members.map(|member| quoted(&member.name) + ":" + &member.json.normal()).collect();
    members.sort();
    members.join(",")
}

/// jiter lends a string from `text` unless it had escapes; this restores the longer lifetime.
fn keep<'a>(text: &'a str, part: &str) -> Cow<'a, str> {
    let start = part.as_ptr().addr().wrapping_sub(text.as_ptr().addr());
    text.get(start..)
        .and_then(|rest| rest.get(..part.len()))
        .map_or_else(|| part.to_owned().into(), Cow::from)
}

pub fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

pub fn write_string(text: &str, out: &mut Vec<u8>) {
    serde_json::to_writer(out, text).expect("a Vec takes every write");
}

/// A JSON pointer (RFC 6901), split and unescaped.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pointer {
    pub text: String,
    pub steps: Vec<String>,
}

impl Pointer {
    pub fn new(text: &str) -> Self {
        let steps = text.split('/').skip(1).map(|step| step.replace("~1", "/").replace("~0", "~")).collect();
        Self { text: text.into(), steps }
    }

    /// Where the value is. Reads no further than its end.
    pub fn find(&self, document: &[u8]) -> Result<Option<Range<usize>>, Broken> {
        let mut jiter = Jiter::new(document);
        for step in &self.steps {
            let found = match (jiter.peek()?, step.parse::<usize>()) {
                (Peek::Object, _) => {
                    let mut name = jiter.known_object()?;
                    while name.is_some_and(|name| name != step) {
                        jiter.next_skip()?;
                        name = jiter.next_key()?;
                    }
                    name.is_some()
                }
                (Peek::Array, Ok(index)) => {
                    let mut item = jiter.known_array()?;
                    for _ in 0..index {
                        let Some(peek) = item else { break };
                        jiter.known_skip(peek)?;
                        item = jiter.array_step()?;
                    }
                    item.is_some()
                }
                (peek, _) => jiter.known_skip(peek).map(|()| false)?,
            };
            if !found {
                return Ok(None);
            }
        }
        let peek = jiter.peek()?;
        let start = jiter.current_index();
        jiter.known_skip(peek)?;
        Ok(Some(start..jiter.current_index()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pointers_follow_members_indexes_and_escapes() {
        let document = r#"{"a": [1, {"b/c": "x"}], "\u0064": null, "e": 5}"#;
        for (pointer, expected) in [
            ("/a/1/b~1c", Some("\"x\"")),
            ("/d", Some("null")),
            ("", Some(document)),
            ("/a/2", None),
            ("/e/f", None),
            ("/z", None),
        ] {
            let found = Pointer::new(pointer).find(document.as_bytes()).unwrap();
            assert_eq!(found.map(|span| &document[span]), expected, "{pointer}");
        }
    }
}
