//! Reads a schema by the rules of Java's parser with strict names, as a registry does.
//!
//! A fault does not end the reading, so one run reports them all.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, OnceLock},
};

use super::{
    At, Document, Edge, Field, FieldDefault, Fields, Form, Id, Library, Logical, MAX_DEPTH, Name, Node,
    Schema, Type,
    defaults::{self, Written},
    full_name, is_name,
    library::declared_name,
    lint, split_name,
};
use crate::contract::{
    finding::{Finding, closest},
    json::{Json, Value, normal_members},
    rules::{self, Rule},
    source::{Place, Source},
};

const MAX_NAMED_TYPES: usize = 2_000;
const MAX_FIXED_BYTES: usize = 1 << 20;
const PRIMITIVES: [&str; 8] = ["null", "boolean", "int", "long", "float", "double", "bytes", "string"];
/// The attributes that Avro gives a meaning.
const OF_ANY: &[&str] = &["name", "type", "doc", "default", "aliases"];
const OF_TYPES: &[&str] = &["items", "values", "namespace", "fields", "symbols", "size"];
const OF_LOGICAL_TYPES: &[&str] = &["logicalType", "precision", "scale"];
const NAME_FIX: &str = "start with a letter or `_`, and go on with ASCII letters, digits and `_`";

impl Schema {
    /// Adds what is wrong to `findings`. There is a schema unless Avro itself could make no sense of it.
    pub fn parse<'a>(
        document: &'a Document<'a>,
        library: &'a Library<'a>,
        findings: &mut Vec<Finding>,
    ) -> Option<Self> {
        let nowhere = Edge { id: 0, at: At { source: 0, start: 0, end: 0 } };
        let schema = Schema {
            nodes: Vec::with_capacity(32),
            root: nowhere,
            is_recursive: false,
            has_field_aliases: false,
            sources: vec![document.source.clone()],
            parents: OnceLock::new(),
        };
        let (names, path, defaults) = Default::default();
        let mut parser = Parser { schema, library, names, path, defaults, findings, links: 0 };
        parser.schema.root = parser.edge(&document.json, Scope { source: 0, namespace: "", depth: 0 })?;
        let Parser { mut schema, defaults, .. } = parser;
        defaults::encode_all(&mut schema, &defaults, findings);
        if schema.is_recursive {
            findings.extend(lint::endless_record(&schema));
        }
        Some(schema)
    }

    /// A schema that stands alone, lint aside.
    #[cfg(test)]
    pub fn from_text(name: &str, text: &str) -> Result<Self, Box<Finding>> {
        Self::from_sources(&Source::new(name, text.into()), &[])
    }

    /// A schema that may use the types in `others`, lint aside.
    pub fn from_sources(source: &Arc<Source>, others: &[Arc<Source>]) -> Result<Self, Box<Finding>> {
        let others = others.iter().map(Document::read).collect::<Result<Vec<_>, _>>()?;
        let mut findings = Vec::new();
        let schema = Self::parse(&Document::read(source)?, &Library::new(&others), &mut findings);
        schema.ok_or_else(|| {
            findings.swap_remove(findings.iter().position(Finding::is_fatal).unwrap_or(0)).into()
        })
    }
}

/// Each method gives `None` only after adding a finding.
struct Parser<'a, 'f> {
    schema: Schema,
    library: &'a Library<'a>,
    /// With whether the definition has ended.
    names: HashMap<String, (Id, bool)>,
    path: Vec<&'a str>,
    defaults: Vec<Written<'a>>,
    findings: &'f mut Vec<Finding>,
    /// How many references, repeated definitions and aliases have been met.
    links: usize,
}

#[derive(Clone, Copy)]
struct Scope<'n> {
    source: u32,
    namespace: &'n str,
    depth: usize,
}

impl Scope<'_> {
    fn at(self, json: &Json) -> At {
        At { source: self.source, start: json.span.start as u32, end: json.span.end as u32 }
    }
}

impl<'a> Parser<'a, '_> {
    fn report(&mut self, rule: &'static Rule, at: At, message: impl Into<String>, fix: impl Into<String>) {
        self.findings.push(Finding::new(rule, self.schema.place(at), message, fix).on(self.path.join(".")));
    }

    fn invalid<T>(&mut self, at: At, message: impl Into<String>, fix: impl Into<String>) -> Option<T> {
        self.report(rules::SCHEMA_INVALID, at, message, fix);
        None
    }

    fn add(&mut self, kind: Type, at: At) -> Id {
        self.schema.nodes.push(Node { kind, logical: None, name: None, extras: Box::default(), at });
        self.schema.nodes.len() - 1
    }

    fn edge(&mut self, json: &'a Json<'a>, scope: Scope) -> Option<Edge> {
        let at = scope.at(json);
        if scope.depth > MAX_DEPTH {
            return self.invalid(
                at,
                format!("types nest deeper than {MAX_DEPTH} levels"),
                "flatten the schema",
            );
        }
        let id = match &json.value {
            Value::String(word) => match primitive(word) {
                Some(kind) => self.add(kind, at),
                None => self.reference(word, at, scope)?,
            },
            Value::Array(branches) => self.union(branches, at, scope)?,
            Value::Object(_) => self.object(json, scope)?,
            _ => {
                return self.invalid(
                    at,
                    "this is not a type",
                    "write a type's name in quotes, as in \"null\"",
                );
            }
        };
        Some(Edge { id, at })
    }

    fn union(&mut self, branches: &'a [Json<'a>], at: At, scope: Scope) -> Option<Id> {
        let edges: Vec<_> = branches
            .iter()
            .map(|branch| match branch.value {
                Value::Array(_) => {
                    self.invalid(scope.at(branch), "a union cannot hold a union", "list all in one")
                }
                _ => self.edge(branch, scope),
            })
            .collect();
        let edges: Vec<Edge> = edges.into_iter().collect::<Option<_>>()?;
        let name = |edge: &Edge| self.schema.nodes[edge.id].full_name();
        let repeats =
            |&index: &usize| edges[..index].iter().any(|earlier| name(earlier) == name(&edges[index]));
        if let Some(index) = (0..edges.len()).find(repeats) {
            let message = format!("the union holds `{}` twice", name(&edges[index]));
            return self.invalid(edges[index].at, message, "keep one; a logical type does not set two apart");
        }
        Some(self.add(Type::Union(edges), at))
    }

    fn reference(&mut self, word: &str, at: At, scope: Scope) -> Option<Id> {
        self.links += 1;
        let full = full_name(word, scope.namespace);
        match (self.names.get(&full), self.names.get(word)) {
            (Some(&(id, has_ended)), _) | (_, Some(&(id, has_ended @ true))) => {
                self.schema.is_recursive |= !has_ended;
                return Some(id);
            }
            (None, Some(_)) => {
                let message = format!("here `{word}` means `{full}`, and Java finds no such type");
                return self.invalid(at, message, format!("give `{word}` a namespace"));
            }
            (None, None) => {}
        }
        let (library, user) = (self.library, self.schema.sources[0].clone());
        for name in [&full, word] {
            let candidates = library.nearest(name, &user);
            let Some(first) = candidates.first() else { continue };
            if let Some(other) = candidates.iter().find(|other| !other.is_copy_of(first)) {
                let message = format!("`{name}` differs in {} and {}", first.source.path, other.source.path);
                self.report(rules::TYPE_AMBIGUOUS, at, message, "make the copies equal, or keep only one");
            }
            let sources = &mut self.schema.sources;
            let source = sources.iter().position(|it| Arc::ptr_eq(it, first.source)).unwrap_or_else(|| {
                sources.push(first.source.clone());
                sources.len() - 1
            });
            let scope = Scope { source: source as u32, namespace: &first.enclosing, ..scope };
            return self.object(first.json, scope);
        }
        self.unknown_type(word, at);
        None
    }

    fn unknown_type(&mut self, word: &str, at: At) {
        let known = || self.names.keys().map(String::as_str).chain(self.library.names_like(word));
        let namesake = |short: &str| known().filter(|name| split_name(name).1 == short).min();
        let misspelt = |short| {
            let meant = closest(short, PRIMITIVES.into_iter().chain(known().map(|name| split_name(name).1)))?;
            namesake(meant).or(Some(meant))
        };
        let short = split_name(word).1;
        let fix = match namesake(short).or_else(|| misspelt(short)) {
            _ if matches!(word, "array" | "map" | "record" | "enum" | "fixed") => {
                format!("put it in an object of its own: \"type\": {{\"type\": \"{word}\", ...}}")
            }
            Some(meant) => format!("write \"{meant}\""),
            None => {
                "define it before its first use, or in a file of its own (for contracts, in `_types`)".into()
            }
        };
        self.report(rules::TYPE_UNKNOWN, at, format!("there is no type `{word}`"), fix);
    }

    fn required(&mut self, object: &'a Json<'a>, member: &str, scope: Scope) -> Option<&'a Json<'a>> {
        object.get(member).or_else(|| {
            let fix = format!("add \"{member}\" to this object");
            self.invalid(scope.at(object), format!("`{member}` is missing"), fix)
        })
    }

    fn object(&mut self, json: &'a Json<'a>, scope: Scope) -> Option<Id> {
        let (at, inner) = (scope.at(json), Scope { depth: scope.depth + 1, ..scope });
        let written = self.required(json, "type", scope)?;
        let Some(word) = written.as_str() else {
            return self.invalid(
                scope.at(written),
                "`type` is not a name here",
                "remove the object around it",
            );
        };
        let kind = match word {
            "record" | "error" | "enum" | "fixed" => return self.named(word, json, inner),
            "array" => Type::Array(self.required(json, "items", scope).and_then(|it| self.edge(it, inner))?),
            "map" => Type::Map(self.required(json, "values", scope).and_then(|it| self.edge(it, inner))?),
            _ => match primitive(word) {
                Some(kind) => kind,
                None => {
                    self.misplaced_logical(
                        json,
                        scope,
                        "a reference to a type",
                        "move it into the definition",
                    );
                    return self.reference(word, scope.at(written), scope);
                }
            },
        };
        let id = self.add(kind, at);
        self.annotate(id, json, scope)
    }

    /// Reads a type's logical type and extras.
    fn annotate(&mut self, id: Id, json: &'a Json<'a>, scope: Scope) -> Option<Id> {
        if let Some(written) = json.get("logicalType") {
            match Logical::read(written.as_str().unwrap_or_default(), json, &self.schema.nodes[id].kind) {
                Ok(logical) => self.schema.nodes[id].logical = Some(logical),
                Err((rule, message, fix)) => self.report(rule, scope.at(written), message, fix),
            }
        }
        let known: &[_] = match self.schema.nodes[id].logical {
            Some(_) => &[OF_ANY, OF_TYPES, OF_LOGICAL_TYPES],
            None => &[OF_ANY, OF_TYPES],
        };
        self.schema.nodes[id].extras = self.extras(json, known, scope)?;
        Some(id)
    }

    fn extras(&mut self, json: &'a Json<'a>, known: &[&[&str]], scope: Scope) -> Option<Box<str>> {
        let mut extras = Vec::new();
        for (index, member) in json.members().iter().enumerate() {
            let name = &*member.name;
            if !known.iter().any(|names| names.contains(&name)) {
                if name != "logicalType" && strsim::osa_distance(&name.to_lowercase(), "logicaltype") <= 2 {
                    let message = format!("Avro has no attribute `{name}`, so readers ignore it");
                    self.report(
                        rules::LOGICAL_TYPE_UNKNOWN,
                        scope.at(&member.json),
                        message,
                        "write \"logicalType\"",
                    );
                }
                extras.push(member);
            } else if json.members()[..index].iter().any(|earlier| earlier.name == name) {
                return self.invalid(scope.at(&member.json), format!("`{name}` is given twice"), "keep one");
            }
        }
        Some(if extras.is_empty() { Box::default() } else { normal_members(extras.into_iter()).into() })
    }

    fn misplaced_logical(&mut self, json: &Json, scope: Scope, holder: &str, fix: &str) {
        if let Some(written) = json.get("logicalType") {
            let message = format!("`logicalType` stands on {holder}, where readers ignore it");
            self.report(rules::LOGICAL_TYPE_MISPLACED, scope.at(written), message, fix);
        }
    }

    fn named(&mut self, word: &str, json: &'a Json<'a>, scope: Scope) -> Option<Id> {
        let (at, written) = (scope.at(json), self.required(json, "name", scope)?);
        let full = declared_name(json, scope.namespace).unwrap_or_default();
        if !full.split('.').all(is_name) || primitive(&full).is_some() {
            return self.invalid(
                scope.at(written),
                format!("`{full}` is not a valid name for a type"),
                NAME_FIX,
            );
        }
        let (earlier, has_ended) = self.names.get(&full).copied().unzip();
        self.schema.is_recursive |= has_ended == Some(false);
        self.links += usize::from(earlier.is_some() || json.get("aliases").is_some());
        if earlier.is_some_and(|id| self.schema.nodes[id].at == at) {
            return earlier;
        }
        if self.names.len() >= MAX_NAMED_TYPES {
            return self.invalid(
                at,
                format!("there are more than {MAX_NAMED_TYPES} named types"),
                "split the schema",
            );
        }
        let scope = Scope { namespace: split_name(&full).0, ..scope };
        let aliases =
            self.strings(json, "aliases", scope)?.iter().map(|it| full_name(it, scope.namespace)).collect();
        let inherits =
            json.get("namespace").is_none() && !written.as_str().is_some_and(|it| it.contains('.'));
        let id = self.add(Type::Null, at);
        self.schema.nodes[id].name =
            Some(Name { full: full.clone(), aliases, at: scope.at(written), inherits }.into());
        self.names.insert(full.clone(), (id, false));
        let kind = match word {
            "enum" => self.symbols(json, scope),
            "fixed" => self.size(json, scope),
            _ => self.fields(id, json, scope),
        };
        self.names.insert(full.clone(), (earlier.unwrap_or(id), true));
        self.schema.nodes[id].kind = kind?;
        self.annotate(id, json, scope)?;
        match earlier {
            Some(first)
                if self.schema.form_of(first, Form::Meaning) != self.schema.form_of(id, Form::Meaning) =>
            {
                let Place { source, .. } = self.schema.place(self.schema.nodes[first].at);
                let message = format!("`{full}` is already defined, differently, in {}", source.path);
                self.invalid(scope.at(written), message, "refer to the first by its name, or rename one")
            }
            _ => earlier.or(Some(id)),
        }
    }

    fn strings(&mut self, object: &Json, member: &str, scope: Scope) -> Option<Vec<String>> {
        let Some(list) = object.get(member) else { return Some(Vec::new()) };
        let strings =
            list.as_array().and_then(|all| all.iter().map(|it| it.as_str().map(String::from)).collect());
        strings.or_else(|| {
            self.invalid(scope.at(list), format!("`{member}` is not a list of names"), "write [\"A\", \"B\"]")
        })
    }

    fn size(&mut self, json: &'a Json<'a>, scope: Scope) -> Option<Type> {
        let written = self.required(json, "size", scope)?;
        let size = written.as_number().filter(|&size| size <= MAX_FIXED_BYTES);
        size.map(Type::Fixed).or_else(|| {
            let message = format!("`size` is not a number from 0 to {MAX_FIXED_BYTES}");
            self.invalid(scope.at(written), message, "write the number of bytes, without quotes")
        })
    }

    fn symbols(&mut self, json: &'a Json<'a>, scope: Scope) -> Option<Type> {
        let at = scope.at(self.required(json, "symbols", scope)?);
        let (symbols, mut seen) = (self.strings(json, "symbols", scope)?, HashSet::new());
        if let Some(symbol) = symbols.iter().find(|symbol| !is_name(symbol)) {
            return self.invalid(at, format!("`{symbol}` is not a valid symbol"), NAME_FIX);
        }
        if let Some(symbol) = symbols.iter().find(|symbol| !seen.insert(*symbol)) {
            return self.invalid(at, format!("the symbol `{symbol}` is listed twice"), "keep one");
        }
        let written = json.get("default").filter(|it| !matches!(it.value, Value::Null));
        let default = written.and_then(|it| symbols.iter().position(|symbol| Some(&**symbol) == it.as_str()));
        if let (Some(written), None) = (written, default) {
            let message = "the enum's default is not one of its symbols";
            self.report(
                rules::DEFAULT_INVALID,
                scope.at(written),
                message,
                "add it to `symbols`, or name one of them",
            );
        }
        Some(Type::Enum { symbols, default })
    }

    fn fields(&mut self, record: Id, json: &'a Json<'a>, scope: Scope) -> Option<Type> {
        let written = self.required(json, "fields", scope)?;
        let Some(all) = written.as_array() else {
            return self.invalid(
                scope.at(written),
                "`fields` is not a list",
                "write [{\"name\": ..., \"type\": ...}]",
            );
        };
        let mut list = Vec::with_capacity(all.len());
        for (index, field) in all.iter().enumerate() {
            self.path.push(field.get("name").and_then(Json::as_str).unwrap_or_default());
            list.extend(self.field((record, index), field, scope));
            self.path.pop();
        }
        let fields = Fields::new(list);
        if let Some(field) = fields.repeated() {
            return self.invalid(
                field.at,
                format!("there are two fields called `{}`", field.name),
                "rename one",
            );
        }
        (fields.len() == all.len()).then_some(Type::Record(fields))
    }

    fn field(&mut self, field: (Id, usize), json: &'a Json<'a>, scope: Scope) -> Option<Field> {
        let written = self.required(json, "name", scope)?;
        let (name, at) = (written.as_str().unwrap_or_default(), scope.at(written));
        if !is_name(name) {
            return self.invalid(at, format!("`{name}` is not a valid name for a field"), NAME_FIX);
        }
        let is_order = |word: &str| matches!(&*word.to_lowercase(), "ascending" | "descending" | "ignore");
        if let Some(order) = json.get("order").filter(|order| !order.as_str().is_some_and(is_order)) {
            let fix = "write \"ascending\", \"descending\" or \"ignore\"";
            return self.invalid(scope.at(order), "`order` is not a sort order", fix);
        }
        let fix = "move it into the type: \"type\": {\"type\": ..., \"logicalType\": ...}";
        self.misplaced_logical(json, scope, "the field", fix);
        let links = self.links;
        let of = self.required(json, "type", scope).and_then(|it| self.edge(it, scope))?;
        let default = json.get("default").map(|json| {
            self.defaults.push(Written { field, json, at: scope.at(json) });
            FieldDefault { text: json.normal(), datum: None }
        });
        let mut aliases = self.strings(json, "aliases", scope)?;
        aliases.sort();
        aliases.dedup();
        self.links += aliases.len();
        self.schema.has_field_aliases |= !aliases.is_empty();
        let (extras, whole) =
            (self.extras(json, &[OF_ANY], scope)?, (self.links == links).then(|| scope.at(json)));
        Some(Field { name: name.into(), aliases, of, default, at, extras, whole })
    }
}

fn primitive(word: &str) -> Option<Type> {
    Some(match word {
        "null" => Type::Null,
        "boolean" => Type::Boolean,
        "int" => Type::Int,
        "long" => Type::Long,
        "float" => Type::Float,
        "double" => Type::Double,
        "bytes" => Type::Bytes,
        "string" => Type::String,
        _ => return None,
    })
}
