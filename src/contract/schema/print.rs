//! A schema as text: forms to compare and to fingerprint, and the self-contained text that is published.

use apache_avro::rabin::Rabin;
use digest::Digest;

use super::{At, Edge, Field, Id, Schema, Type};
use crate::contract::json::quoted;

const MAX_INDENT: usize = 16;

/// How much of a schema a comparison looks at. None looks at docs or layout.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Form {
    /// Avro's parsing canonical form.
    Canonical,
    /// Also logical types, defaults and aliases.
    Meaning,
    /// Also attributes that Avro gives no meaning.
    Exact,
}

impl Schema {
    pub fn form(&self, form: Form) -> String {
        self.form_of(self.root.id, form)
    }

    pub fn form_of(&self, id: Id, form: Form) -> String {
        let mut out = String::with_capacity(32 * self.nodes.len().min(64));
        self.write_form(id, form, &mut vec![false; self.nodes.len()], &mut out);
        out
    }

    pub fn is_equal(&self, other: &Self, form: Form) -> bool {
        self.form(form) == other.form(form)
    }

    /// One field in its exact form.
    pub fn field_form(&self, field: &Field) -> String {
        let mut out = format!("{} {}", field.name, self.form_of(field.of.id, Form::Exact));
        write_attributes(
            Form::Exact,
            field.default.as_ref().map(|it| &*it.text),
            &field.aliases,
            &field.extras,
            &mut out,
        );
        out
    }

    /// The 64-bit Rabin fingerprint of the canonical form.
    pub fn fingerprint(&self) -> u64 {
        u64::from_le_bytes(Rabin::digest(self.form(Form::Canonical)).into())
    }

    fn write_form(&self, id: Id, form: Form, seen: &mut [bool], out: &mut String) {
        let node = &self.nodes[id];
        let comma = |index: usize| if index == 0 { "" } else { "," };
        match &node.name {
            Some(name) if std::mem::replace(&mut seen[id], true) => {
                return out.extend(["\"", &name.full, "\""]);
            }
            Some(name) => out.extend(["{\"name\":\"", &name.full, "\",\"type\":\"", node.kind.word(), "\","]),
            None => {}
        }
        match &node.kind {
            Type::Array(inner) | Type::Map(inner) => {
                let member = if let Type::Map(_) = node.kind { "values" } else { "items" };
                out.extend(["{\"type\":\"", node.kind.word(), "\",\"", member, "\":"]);
                self.write_form(inner.id, form, seen, out);
                out.push('}');
            }
            Type::Union(branches) => {
                out.push('[');
                for (index, branch) in branches.iter().enumerate() {
                    out.push_str(comma(index));
                    self.write_form(branch.id, form, seen, out);
                }
                out.push(']');
            }
            Type::Record(fields) => {
                out.push_str("\"fields\":[");
                for (index, field) in fields.iter().enumerate() {
                    out.extend([comma(index), "{\"name\":\"", &field.name, "\",\"type\":"]);
                    self.write_form(field.of.id, form, seen, out);
                    let default = field.default.as_ref().map(|default| &*default.text);
                    write_attributes(form, default, &field.aliases, &field.extras, out);
                    out.push('}');
                }
                out.push_str("]}");
            }
            Type::Enum { symbols, .. } => {
                out.push_str("\"symbols\":[");
                out.extend(symbols.iter().enumerate().flat_map(|(index, it)| [comma(index), "\"", it, "\""]));
                out.push_str("]}");
            }
            Type::Fixed(size) => out.extend(["\"size\":", &size.to_string(), "}"]),
            primitive => out.extend(["\"", primitive.word(), "\""]),
        }
        if let Some(logical) = node.logical.filter(|_| form >= Form::Meaning) {
            out.extend([" as ", &logical.to_string()]);
        }
        let default = if let Type::Enum { symbols, default } = &node.kind {
            default.map(|it| &*symbols[it])
        } else {
            None
        };
        write_attributes(
            form,
            default,
            node.name.as_ref().map_or(&[], |name| &name.aliases),
            &node.extras,
            out,
        );
    }

    /// The file's own text, with each type from another file written out where it is first used.
    pub fn self_contained(&self) -> String {
        let mut out = String::new();
        self.splice(self.root, "", &mut vec![false; self.nodes.len()], &mut out);
        out.replace("\r\n", "\n")
    }

    fn splice(&self, edge: Edge, enclosing: &str, seen: &mut [bool], out: &mut String) {
        let node = &self.nodes[edge.id];
        let (mut rest, mut namespace) = (node.at, enclosing);
        if let Some(name) = &node.name {
            if std::mem::replace(&mut seen[edge.id], true) {
                let written = self.text(edge.at);
                return out.push_str(&if written.starts_with('"') {
                    written.into()
                } else {
                    quoted(&name.full)
                });
            }
            namespace = name.namespace();
            if name.inherits && namespace != enclosing {
                let inside = &self.text(rest)[1..];
                let space = &inside[..inside.len() - inside.trim_start().len()];
                out.extend(["{", space, "\"namespace\": ", &quoted(namespace), ","]);
                rest.start += 1;
            }
        }
        for child in self.children(edge.id) {
            out.push_str(self.text(At { end: child.at.start, ..rest }));
            let start = out.len();
            self.splice(child, namespace, seen, out);
            if self.nodes[child.id].at.source != node.at.source && out[start..].contains('\n') {
                let line = out[..start].rsplit('\n').next().unwrap_or_default();
                let indent =
                    " ".repeat(line.bytes().take(MAX_INDENT).take_while(|&byte| byte == b' ').count());
                let inlined = out.split_off(start).replace('\n', &format!("\n{indent}"));
                out.push_str(&inlined);
            }
            rest.start = child.at.end;
        }
        out.push_str(self.text(rest));
    }
}

fn write_attributes(form: Form, default: Option<&str>, aliases: &[String], extras: &str, out: &mut String) {
    if form >= Form::Meaning {
        out.extend(default.into_iter().flat_map(|default| [" default ", default]));
        let sorted: std::collections::BTreeSet<_> = aliases.iter().collect();
        out.extend(sorted.into_iter().flat_map(|alias| [" alias ", alias]));
    }
    if form == Form::Exact {
        out.push_str(extras);
    }
}
