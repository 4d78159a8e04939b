//! Faults that show only once the whole schema is read.

use std::collections::VecDeque;

use super::{Id, Schema, Type};
use crate::contract::{finding::Finding, rules};

impl Schema {
    /// The dotted path by which a record's field is first reached.
    pub fn path_to(&self, record: Id, field: usize) -> String {
        let parents = self.parents.get_or_init(|| self.find_parents());
        let steps = std::iter::successors(Some((record, field)), |&(id, _)| parents[id]);
        let mut names: Vec<_> =
            steps.filter_map(|(id, index)| Some(&*self.nodes[id].fields().get(index)?.name)).collect();
        names.reverse();
        names.join(".")
    }

    fn find_parents(&self) -> Vec<Option<(Id, usize)>> {
        let (mut parents, mut queue) = (vec![None; self.nodes.len()], VecDeque::from([self.root.id]));
        while let Some(id) = queue.pop_front() {
            for (index, edge) in self.children(id).into_iter().enumerate() {
                if parents[edge.id].is_none() && edge.id != self.root.id {
                    parents[edge.id] = Some((id, index));
                    queue.push_back(edge.id);
                }
            }
        }
        parents
    }
}

/// A record that must contain itself, so that no value of it ever ends.
pub fn endless_record(schema: &Schema) -> Option<Finding> {
    let mut ends = vec![false; schema.nodes.len()];
    loop {
        let mut learnt = false;
        for (id, node) in schema.nodes.iter().enumerate().rev() {
            let does_end = match &node.kind {
                Type::Record(fields) => fields.iter().all(|field| ends[field.of.id]),
                Type::Union(branches) => branches.is_empty() || branches.iter().any(|branch| ends[branch.id]),
                _ => true,
            };
            learnt |= std::mem::replace(&mut ends[id], does_end) != does_end;
        }
        if !learnt {
            break;
        }
    }
    // A type's node comes before those inside it, so an edge that points back closes the cycle.
    let closes_cycle =
        |id: Id, edge| schema.branches(edge).iter().any(|branch| branch.id <= id) && !ends[edge.id];
    let (id, index) = (schema.nodes.iter().enumerate()).find_map(|(id, node)| {
        Some((id, node.fields().iter().position(|field| closes_cycle(id, &field.of))?))
    })?;
    let (record, field) = (schema.nodes[id].full_name(), &schema.nodes[id].fields()[index]);
    let message =
        format!("every `{record}` must hold another through `{}`, so no value ever ends", field.name);
    let fix = "make the field a union with \"null\", or an array";
    Some(
        Finding::new(rules::TYPE_ENDLESS, schema.place(field.at), message, fix).on(schema.path_to(id, index)),
    )
}
