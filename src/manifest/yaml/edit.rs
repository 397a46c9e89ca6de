//! The operations of a JSON Patch (RFC 6902) that a ClusterClass may use.

use std::collections::BTreeMap;

use super::{Entry, Node, Value};

#[derive(Clone, Copy, PartialEq)]
pub enum Edit<'a> {
    Add(&'a Node),
    Replace(&'a Node),
    Remove,
}

impl Node {
    /// A copy with `edit` made at `path`. `None` if the path leads through what does not exist.
    pub fn edited(&self, path: &[String], edit: Edit) -> Option<Node> {
        let (key, rest) = path.split_first()?;
        let value = match &self.value {
            Value::Map(entries) => Value::Map(edited_map(entries, key, rest, edit)?.into()),
            Value::List(items) => Value::List(edited_list(items, key, rest, edit)?.into()),
            _ => return None,
        };
        Some(Node { line: self.line, value })
    }
}

fn edited_map(entries: &[Entry], key: &str, rest: &[String], edit: Edit) -> Option<Vec<Entry>> {
    let mut entries = entries.to_vec();
    let old = entries.iter().position(|entry| &*entry.key == key).map(|at| entries.remove(at));
    let value = match edit {
        _ if !rest.is_empty() => old?.value.edited(rest, edit)?,
        // The API server fills in defaults, so a key that the file lacks may be there to replace.
        Edit::Add(value) | Edit::Replace(value) => value.clone(),
        Edit::Remove => return Some(entries),
    };
    entries.push(Entry { key: key.into(), line: value.line, value });
    Some(entries)
}

fn edited_list(items: &[Node], key: &str, rest: &[String], edit: Edit) -> Option<Vec<Node>> {
    let mut items = items.to_vec();
    let at = if key == "-" { items.len() } else { key.parse().ok()? };
    match edit {
        _ if !rest.is_empty() => items[at] = items.get(at)?.edited(rest, edit)?,
        Edit::Add(value) if at <= items.len() => items.insert(at, value.clone()),
        Edit::Replace(value) if at < items.len() => items[at] = value.clone(),
        Edit::Remove if at < items.len() => _ = items.remove(at),
        _ => return None,
    }
    Some(items)
}

/// Two nodes are equal if they hold the same, on whatever lines and in whatever order of keys.
impl PartialEq for Node {
    fn eq(&self, other: &Self) -> bool {
        match (&self.value, &other.value) {
            (Value::Null, Value::Null) | (Value::Foreign, Value::Foreign) => true,
            (Value::Text(one), Value::Text(other)) | (Value::Binary(one), Value::Binary(other)) => {
                one == other
            }
            (Value::List(one), Value::List(other)) => one == other,
            (Value::Map(one), Value::Map(other)) => by_key(one) == by_key(other),
            _ => false,
        }
    }
}

fn by_key(entries: &[Entry]) -> BTreeMap<&str, &Node> {
    entries.iter().map(|entry| (&*entry.key, &entry.value)).collect()
}
