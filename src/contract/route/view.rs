//! Takes values from a row, as mappings say.

use std::{borrow::Cow, sync::Arc};

use crate::{
    config::Mapping,
    contract::{
        encode::{Cell, Misfit},
        json::{Json, Pointer, Value},
    },
    event::{Cause, Column, ColumnKind, Fault, Row},
};

/// A [`Mapping`] whose column is a slot of the [`Layout`].
pub enum Take {
    Column(usize),
    Pointer(Pointer),
    Constant(String),
}

/// Where the columns that mappings name are, in the rows seen last.
#[derive(Clone, Default)]
pub struct Layout {
    names: Vec<String>,
    found: Vec<Option<(usize, ColumnKind)>>,
    columns: Option<Arc<[Column]>>,
}

impl Layout {
    pub fn slot(&mut self, name: &str) -> usize {
        self.names.iter().position(|known| known == name).unwrap_or_else(|| {
            self.names.push(name.into());
            self.names.len() - 1
        })
    }

    pub fn take(&mut self, mapping: &Mapping) -> Take {
        match mapping {
            Mapping::Column(name) => Take::Column(self.slot(name)),
            Mapping::Payload(pointer) => Take::Pointer(Pointer::new(pointer)),
            Mapping::Value(constant) => Take::Constant(constant.clone()),
        }
    }

    pub fn name(&self, slot: usize) -> &str {
        &self.names[slot]
    }

    #[inline]
    pub fn view<'a>(&'a mut self, row: &'a Row) -> View<'a> {
        if !self.columns.as_ref().is_some_and(|known| Arc::ptr_eq(known, row.columns())) {
            let find = |name: &String| row.index_of(name).map(|index| (index, row.columns()[index].kind));
            self.found = self.names.iter().map(find).collect();
            self.columns = Some(row.columns().clone());
        }
        View { layout: self, row, document: None }
    }
}

#[derive(Clone, Copy)]
pub struct View<'a> {
    layout: &'a Layout,
    row: &'a Row,
    /// What pointers point into.
    pub document: Option<&'a [u8]>,
}

pub fn bad_row(message: impl Into<String>) -> Fault {
    Fault::new(Cause::Payload, message)
}

impl<'a> View<'a> {
    pub fn pointing_into(self, document: Option<&'a [u8]>) -> Self {
        Self {
            document: document.map(|bytes| bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)),
            ..self
        }
    }

    /// `None` if the row has no such column, `Some(None)` for NULL.
    #[inline]
    pub fn lookup(self, slot: usize) -> Option<Option<Cell<'a>>> {
        let (index, kind) = self.layout.found[slot]?;
        Some(self.row.value(index).map(|text| Cell { kind, text: text.into() }))
    }

    #[inline]
    pub fn column(self, slot: usize) -> Result<Option<Cell<'a>>, Fault> {
        self.lookup(slot)
            .ok_or_else(|| bad_row(format!("the row has no column `{}`", self.layout.name(slot))))
    }

    /// A member that is not there counts as NULL.
    #[inline]
    pub fn optional(self, take: Option<&'a Take>) -> Result<Option<Cell<'a>>, Fault> {
        match take {
            None => Ok(None),
            Some(Take::Pointer(pointer)) => Ok(self.member(pointer)?.flatten()),
            Some(take) => self.required(take),
        }
    }

    /// A member must be there, though it may be null.
    #[inline]
    pub fn required(self, take: &'a Take) -> Result<Option<Cell<'a>>, Fault> {
        match take {
            Take::Column(slot) => self.column(*slot),
            Take::Constant(text) => Ok(Some(Cell { kind: ColumnKind::Text, text: text.into() })),
            Take::Pointer(pointer) => {
                self.member(pointer)?.ok_or_else(|| bad_row(format!("the payload lacks `{}`", pointer.text)))
            }
        }
    }

    fn member(self, pointer: &Pointer) -> Result<Option<Option<Cell<'a>>>, Fault> {
        let Some(document) = self.document else { return Ok(None) };
        let Some(span) = pointer.find(document).map_err(Box::<Misfit>::from)? else { return Ok(None) };
        let text = str::from_utf8(&document[span]).map_err(|_| bad_row("the payload is not UTF-8"))?;
        if text.starts_with(['{', '[']) {
            return Ok(Some(Some(Cell { kind: ColumnKind::Json, text: text.into() })));
        }
        let (kind, text): (_, Cow<str>) = match Json::parse(text).map_err(Box::<Misfit>::from)?.value {
            Value::String(text) => (ColumnKind::Text, text),
            Value::Number(text) => (ColumnKind::Number, text.into()),
            Value::Bool(flag) => (ColumnKind::Bool, if flag { "t" } else { "f" }.into()),
            _ => return Ok(Some(None)),
        };
        Ok(Some(Some(Cell { kind, text })))
    }
}
