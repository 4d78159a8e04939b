//! Follows a payload and a plan side by side.

use jiter::{Jiter, Peek};

use super::{
    Cell, Columns, Encoded, Misfit, Plan, Scratch,
    plan::{Feed, FieldPlan, RecordPlan, Spare, Step},
    scalar::{self, Scalar},
    shape::Shape,
};
use crate::{
    contract::{
        finding::closest,
        schema::{Edge, Id, MAX_DEPTH, Type},
        wire,
    },
    event::ColumnKind,
};

pub struct Walk<'a, 'r> {
    pub plan: &'a Plan,
    pub payload: &'a [u8],
    pub columns: Columns<'a, 'r>,
    pub scratch: &'a mut Scratch,
    pub out: &'a mut Vec<u8>,
}

/// Where in the payload a value is.
#[derive(Clone, Copy, Default)]
struct Spot<'a> {
    depth: usize,
    spare: Option<&'a Spare>,
}

impl<'a> Spot<'a> {
    #[inline]
    fn inside(self, step: impl FnOnce(&'a Spare) -> Option<&'a Spare>) -> Self {
        Self { depth: self.depth + 1, spare: self.spare.and_then(step) }
    }
}

impl<'a> Walk<'a, '_> {
    pub fn payload(&mut self) -> Encoded {
        let plan = self.plan;
        let mut jiter = Jiter::with_tape(self.payload, std::mem::take(&mut self.scratch.tape));
        let peek = jiter.peek()?;
        if plan.spare.is_whole()
            && (peek != Peek::Object || plan.top.fields.iter().all(|it| it.member().is_none()))
        {
            jiter.known_skip(peek)?;
            self.record(&plan.top, &mut Jiter::new(b"{}"), Spot::default())?;
        } else if peek == Peek::Object {
            self.record(&plan.top, &mut jiter, Spot { depth: 0, spare: Some(&plan.spare) })?;
        } else {
            jiter.known_skip(peek)?;
            return Err(Misfit::new("the payload is not a JSON object", 0));
        }
        jiter.finish()?;
        self.scratch.tape = jiter.into_tape();
        Ok(())
    }

    fn value(&mut self, id: Id, jiter: &mut Jiter, spot: Spot<'a>) -> Encoded {
        let peek = jiter.peek()?;
        let offset = jiter.current_index();
        let scalar = match peek {
            Peek::String => Scalar::String(jiter.known_str()?),
            Peek::Null => jiter.known_null().map(|()| Scalar::Null)?,
            Peek::True | Peek::False => Scalar::Bool(jiter.known_bool(peek)?),
            Peek::Array => return self.container(id, Shape::Array, jiter, spot),
            Peek::Object => return self.container(id, Shape::Object, jiter, spot),
            _ => Scalar::Number(jiter.known_number_bytes(peek)?),
        };
        self.scalar(id, scalar, offset)
    }

    #[inline]
    fn scalar(&mut self, id: Id, scalar: Scalar, offset: usize) -> Encoded {
        let nodes = &self.plan.schema.nodes;
        let mut node = &nodes[id];
        if let (Type::Union(branches), Step::Union(takers)) = (&node.kind, &self.plan.steps[id]) {
            let has_symbol = |branch: &&usize| match (&nodes[branches[**branch].id].kind, scalar) {
                (Type::Enum { symbols, .. }, Scalar::String(text)) => {
                    symbols.iter().any(|symbol| symbol == text)
                }
                _ => true,
            };
            let branch = match &takers[scalar.shape() as usize][..] {
                [] => return Err(self.mismatch(id, scalar.shape(), offset)),
                [only] => only,
                several => several.iter().find(has_symbol).unwrap_or(&several[0]),
            };
            wire::long(*branch as i64, self.out);
            node = &nodes[branches[*branch].id];
        }
        match scalar::write(node, scalar, self.plan.zone.as_ref(), self.out) {
            Ok(true) => Ok(()),
            Ok(false) => Err(self.mismatch(id, scalar.shape(), offset)),
            Err(cause) => {
                Err(Misfit::new(format!("{cause} (the type is {})", self.plan.schema.describe(id)), offset))
            }
        }
    }

    #[cold]
    fn mismatch(&self, id: Id, found: Shape, offset: usize) -> Box<Misfit> {
        Misfit::new(format!("expected {}, found {}", self.plan.schema.describe(id), found.words()), offset)
    }

    fn container(&mut self, id: Id, shape: Shape, jiter: &mut Jiter, spot: Spot<'a>) -> Encoded {
        let (plan, offset) = (self.plan, jiter.current_index());
        if spot.depth >= MAX_DEPTH {
            return Err(Misfit::new(format!("the payload nests deeper than {MAX_DEPTH} levels"), offset));
        }
        match (&plan.schema.nodes[id].kind, &plan.steps[id], shape) {
            (_, Step::Record(record), Shape::Object) => self.record(record, jiter, spot),
            (Type::Array(of), _, Shape::Array) => self.array(of.id, jiter, spot),
            (Type::Map(of), _, Shape::Object) => self.map(of.id, jiter, spot),
            (Type::Union(branches), Step::Union(takers), _) => {
                let branch = match &takers[shape as usize][..] {
                    [] => return Err(self.mismatch(id, shape, offset)),
                    [only] => *only,
                    several => self.fitting_branch(branches, several, jiter, spot)?.ok_or_else(|| {
                        Misfit::new(
                            format!("the object's members fit none of {}", plan.schema.describe(id)),
                            offset,
                        )
                    })?,
                };
                wire::long(branch as i64, self.out);
                self.container(branches[branch].id, shape, jiter, spot)
            }
            _ => Err(self.mismatch(id, shape, offset)),
        }
    }

    /// Of the branches that know every member of the object ahead and miss none, the one that takes the most.
    fn fitting_branch(
        &self,
        branches: &[Edge],
        takers: &[usize],
        jiter: &Jiter,
        spot: Spot,
    ) -> Encoded<Option<usize>> {
        let mut best = None;
        for &branch in takers {
            let Step::Record(record) = &self.plan.steps[branches[branch].id] else {
                best = best.or(Some((0, branch)));
                continue;
            };
            let mut missing = record.fields.iter().filter(|field| field.default.is_none()).count();
            let (mut ahead, mut taken) = (jiter.clone(), 0);
            let mut member = ahead.known_object()?;
            while let Some(name) = member {
                match record.find(name, taken) {
                    Some(index) => {
                        missing = missing.saturating_sub(record.fields[index].default.is_none().into());
                        taken += 1;
                    }
                    None if spot.inside(|spare| spare.member(name)).spare.is_some() => {}
                    None => break,
                }
                ahead.next_skip()?;
                member = ahead.next_key()?;
            }
            if member.is_none() && missing == 0 && best.is_none_or(|(most, _)| taken > most) {
                best = Some((taken, branch));
            }
        }
        Ok(best.map(|(_, branch)| branch))
    }

    fn array(&mut self, of: Id, jiter: &mut Jiter, spot: Spot<'a>) -> Encoded {
        let (start, mut count, mut item) = (wire::open_block(self.out), 0, jiter.known_array()?);
        while item.is_some() {
            self.value(of, jiter, spot.inside(|spare| spare.item(count)))
                .map_err(|it| it.within(&format!("[{count}]")))?;
            count += 1;
            item = jiter.array_step()?;
        }
        wire::close_block(start, count, self.out);
        Ok(())
    }

    fn map(&mut self, of: Id, jiter: &mut Jiter, spot: Spot<'a>) -> Encoded {
        let (start, mut count, mut member) = (wire::open_block(self.out), 0, jiter.known_object()?);
        while let Some(name) = member {
            let inside = spot.inside(|spare| spare.member(name));
            if inside.spare.is_some_and(|spare| spare.is_ignored) {
                jiter.next_skip()?;
            } else {
                wire::bytes(name.as_bytes(), self.out);
                self.value(of, jiter, inside).map_err(|misfit| misfit.within("*"))?;
                count += 1;
            }
            member = jiter.next_key()?;
        }
        wire::close_block(start, count, self.out);
        Ok(())
    }

    fn record(&mut self, record: &'a RecordPlan, jiter: &mut Jiter, spot: Spot<'a>) -> Encoded {
        let (start, base, offset) = (self.out.len(), self.scratch.slots.len(), jiter.current_index());
        self.scratch.slots.resize(base + record.fields.len(), None);
        // Fields below `settled` are already where they belong; `unordered` is where the rest begin.
        let (mut settled, mut unordered, mut next) = (0, start, 0);
        let mut member = jiter.known_object()?;
        while let Some(name) = member {
            let inside = spot.inside(|spare| spare.member(name));
            if let Some(index) = record.find(name, next) {
                let (field, from) = (&record.fields[index], self.out.len());
                if self.scratch.slots[base + index].is_some() {
                    return Err(
                        Misfit::new("the member is given twice", jiter.current_index()).within(&field.name)
                    );
                }
                self.value(field.of.id, jiter, inside).map_err(|misfit| misfit.within(&field.name))?;
                self.scratch.slots[base + index] = Some(from..self.out.len());
                next = index + 1;
                if index == settled && from == unordered {
                    (settled, unordered) = (next, self.out.len());
                }
            } else if let Some(spare) = inside.spare {
                let step = spot.spare.and_then(|outer| outer.step_to(spare)).unwrap_or_default();
                skip(spare, jiter).map_err(|misfit| misfit.within(step))?;
            } else {
                return Err(unknown_member(Some(record), shown(name), jiter.current_index()));
            }
            member = jiter.next_key()?;
        }
        if settled < record.fields.len() {
            self.complete(&record.fields[settled..], base + settled, unordered, offset)?;
        }
        self.scratch.slots.truncate(base);
        Ok(())
    }

    /// Supplies the fields that no member fed, and puts the bytes from `start` on in the schema's order.
    fn complete(&mut self, fields: &'a [FieldPlan], base: usize, start: usize, offset: usize) -> Encoded {
        for (index, field) in fields.iter().enumerate() {
            if self.scratch.slots[base + index].is_none() {
                let from = self.out.len();
                self.supply(field).map_err(|mut misfit| {
                    misfit.offset = offset;
                    misfit.within(&field.name)
                })?;
                self.scratch.slots[base + index] = Some(from..self.out.len());
            }
        }
        let Scratch { slots, unordered, .. } = self.scratch;
        unordered.clear();
        unordered.extend_from_slice(&self.out[start..]);
        self.out.truncate(start);
        // A field of no bytes may have come before one that settled.
        for slot in slots[base..].iter().flatten().filter(|slot| !slot.is_empty()) {
            self.out.extend_from_slice(&unordered[slot.start - start..slot.end - start]);
        }
        Ok(())
    }

    fn supply(&mut self, field: &'a FieldPlan) -> Encoded {
        match &field.feed {
            Feed::Member(_) => {}
            Feed::Pointer(pointer) => {
                if let Some(span) = pointer.find(self.payload)? {
                    let spare =
                        pointer.steps.iter().try_fold(&self.plan.spare, |spare, step| spare.member(step));
                    return self.json(field.of.id, &self.payload[span], spare);
                }
            }
            Feed::Constant(text) => {
                return self.cell(&field.of, &Cell { kind: ColumnKind::Text, text: text.into() });
            }
            Feed::Column(index) => {
                let name = &self.plan.columns[*index];
                return match (self.columns)(*index) {
                    Some(Some(cell)) => self.cell(&field.of, &cell),
                    Some(None) => self.scalar(field.of.id, Scalar::Null, 0),
                    None => Err(Misfit::new(format!("the row has no column `{name}`"), 0)),
                };
            }
        }
        self.out.extend_from_slice(field.default.as_deref().ok_or_else(|| {
            let member = match &field.feed {
                Feed::Pointer(pointer) => &pointer.text,
                _ => field.member().unwrap_or_default(),
            };
            Misfit::new(format!("the payload lacks `{member}`, and the field has no default"), 0)
        })?);
        Ok(())
    }

    fn json(&mut self, id: Id, text: &[u8], spare: Option<&'a Spare>) -> Encoded {
        let mut jiter = Jiter::new(text);
        self.value(id, &mut jiter, Spot { depth: 1, spare })?;
        Ok(jiter.finish()?)
    }

    /// A column is read as JSON where the field takes its kind of value, and otherwise as a string.
    fn cell(&mut self, of: &Edge, cell: &Cell) -> Encoded {
        let schema = &self.plan.schema;
        let takes =
            |shape| schema.branches(of).iter().any(|edge| Shape::of(&schema.nodes[edge.id]).contains(&shape));
        let is_string = match cell.kind {
            ColumnKind::Bytea => {
                let text = cell.to_base64().map_err(|cause| Misfit::new(cause, 0))?;
                return self.scalar(of.id, Scalar::String(&text), 0);
            }
            ColumnKind::Json if cell.text.starts_with('{') => !takes(Shape::Object),
            ColumnKind::Json => cell.text.starts_with('[') && !takes(Shape::Array),
            _ if matches!(&*cell.text, "NaN" | "Infinity" | "-Infinity") => true,
            ColumnKind::Number => !takes(Shape::Integer) && !takes(Shape::Fraction),
            ColumnKind::Bool => !takes(Shape::Bool),
            ColumnKind::Text | ColumnKind::Timestamp | ColumnKind::Timestamptz => takes(Shape::String),
        };
        if is_string {
            self.scalar(of.id, Scalar::String(cell.spelt()), 0)
        } else {
            self.json(of.id, cell.spelt().as_bytes(), None)
        }
    }
}

/// Passes over a value, all of which `spare` must account for.
fn skip(spare: &Spare, jiter: &mut Jiter) -> Encoded {
    match jiter.peek()? {
        peek if spare.is_whole() || peek == Peek::Null => jiter.known_skip(peek)?,
        Peek::Object => {
            let mut member = jiter.known_object()?;
            while let Some(name) = member {
                let Some(inside) = spare.member(name) else {
                    return Err(unknown_member(None, shown(name), jiter.current_index()));
                };
                skip(inside, jiter)
                    .map_err(|misfit| misfit.within(spare.step_to(inside).unwrap_or_default()))?;
                member = jiter.next_key()?;
            }
        }
        Peek::Array => {
            let (mut index, mut item) = (0, jiter.known_array()?);
            while item.is_some() {
                let unknown = |offset| unknown_member(None, format!("[{index}]"), offset);
                let inside = spare.item(index).ok_or_else(|| unknown(jiter.current_index()))?;
                skip(inside, jiter).map_err(|misfit| misfit.within(&format!("[{index}]")))?;
                index += 1;
                item = jiter.array_step()?;
            }
        }
        _ => {
            return Err(Misfit::new(
                "expected an object or an array, as the contract points into it",
                jiter.current_index(),
            ));
        }
    }
    Ok(())
}

/// A member's name, made fit for a log line.
#[cold]
fn shown(name: &str) -> String {
    name.chars().take(64).flat_map(char::escape_debug).collect()
}

#[cold]
fn unknown_member(record: Option<&RecordPlan>, name: String, offset: usize) -> Box<Misfit> {
    let fields = record.map_or(&[][..], |record| &record.fields);
    let cause = match closest(&name, fields.iter().filter_map(FieldPlan::member)) {
        _ if fields.iter().any(|field| *field.name == name) => {
            "the contract maps this field from elsewhere".into()
        }
        Some(meant) => format!("the schema has no such field (it has `{meant}`)"),
        None => "the schema has no such field".into(),
    };
    Misfit::new(format!("{cause}; add it in a new version, or list it under `ignore`"), offset).within(&name)
}
