//! YAML and JSON as a tree that knows its lines.
//!
//! A scalar stays the text that was written, and the field that reads it decides its type. So a
//! tag's `1.10` is not `1.1`, and a size may be quoted.

mod edit;
mod tree;

use std::{collections::HashMap, rc::Rc};

use super::{
    json::{self, Syntax},
    names, paste, refuse_at, text,
};
use crate::Error;
pub use edit::Edit;

#[derive(Clone)]
pub struct Node {
    pub line: usize,
    value: Value,
}

#[derive(Clone)]
enum Value {
    Null,
    Text(Rc<str>),
    /// Base64 under `!!binary`, which is how YAML libraries write bytes.
    Binary(Rc<str>),
    List(Rc<[Node]>),
    Map(Rc<[Entry]>),
    /// Under a tag such as `!Ref`, whose meaning belongs to another tool.
    Foreign,
}

#[derive(Clone)]
pub struct Entry {
    pub key: Rc<str>,
    pub line: usize,
    pub value: Node,
}

impl Node {
    pub fn is_null(&self) -> bool {
        matches!(self.value, Value::Null)
    }

    pub fn text(&self) -> Option<&str> {
        if let Value::Text(text) = &self.value { Some(text) } else { None }
    }

    /// The text of a field that holds bytes.
    pub fn base64(&self) -> Option<&str> {
        if let Value::Binary(text) = &self.value { Some(text) } else { self.text() }
    }

    /// Says what the node should have been, and why a variable in it does not make it so.
    pub fn must_be(&self, wanted: &str) -> String {
        let is_variable = self.text().is_some_and(|text| text.contains("${"));
        let hint = match wanted {
            A_LIST if is_variable => {
                "; a variable cannot stand for a list, only for one item, as in [${A}, ${B}]"
            }
            A_MAPPING if is_variable => {
                "; a variable cannot stand for a mapping, only for one value"
            }
            _ => "",
        };
        format!("must be {wanted}{hint}")
    }

    pub fn items(&self) -> Option<&[Node]> {
        if let Value::List(items) = &self.value { Some(items) } else { None }
    }

    pub fn entries(&self) -> Option<&[Entry]> {
        if let Value::Map(entries) = &self.value { Some(entries) } else { None }
    }

    /// The value of a key, in any of its spellings.
    pub fn get(&self, name: &str) -> Option<&Node> {
        let entry = self.entries()?.iter().find(|entry| names::same(&entry.key, name))?;
        Some(&entry.value)
    }

    /// A mapping without the entries whose key `is_left_out`. Any other node stays as it is.
    pub fn without(&self, is_left_out: impl Fn(&str) -> bool) -> Node {
        let Some(entries) = self.entries() else { return self.clone() };
        let kept = entries.iter().filter(|entry| !is_left_out(&entry.key)).cloned();
        Node { line: self.line, value: Value::Map(kept.collect()) }
    }

    pub fn text_at(&self, path: &[&str]) -> Option<&str> {
        path.iter().try_fold(self, |node, name| node.get(name))?.text()
    }

    pub fn refuse_repeated_keys(&self) -> Result<(), Error> {
        let mut seen = HashMap::new();
        for entry in self.entries().unwrap_or_default() {
            if let Some(first) = seen.insert(&entry.key, entry.line) {
                return Err(refuse_at(entry.line, names::repeated(&entry.key, first)));
            }
            entry.value.refuse_repeated_keys()?;
        }
        self.items().unwrap_or_default().iter().try_for_each(Node::refuse_repeated_keys)
    }
}

pub const A_NUMBER: &str = "a whole number from 0 to 4294967295, with no unit or leading zero";
pub const A_LIST: &str = "a list";
pub const A_MAPPING: &str = "keys with values";
pub const A_BOOLEAN: &str = "true or false";

pub fn number(text: &str) -> Option<u32> {
    let text = text.trim();
    // To YAML 1.1, and so to Kubernetes, 010 is eight.
    if matches!(text.as_bytes(), [b'0', b'0'..=b'9', ..]) {
        return None;
    }
    let number: f64 = text.parse().ok()?;
    (f64::from(number as u32) == number).then_some(number as u32)
}

pub fn boolean(text: &str) -> Option<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" => Some(true),
        "false" | "no" | "off" => Some(false),
        _ => None,
    }
}

/// The documents of a file, less the empty ones.
///
/// A file that is YAML or JSON is read as it is written, so that no repair can change its values.
/// Repairs are for a file that does not parse, or in which YAML took layout or a comment for text.
pub fn parse(file: &[u8]) -> Result<Vec<Node>, Error> {
    let without_comments = |text: &str| json::as_yaml(text, Syntax::Yaml);
    let mut text = text::decode(file)?;
    let mut best = read(&text);
    for repair in [paste::repaired as fn(&str) -> String, without_comments] {
        if best.as_ref().is_ok_and(|reading| !reading.is_doubtful) {
            break;
        }
        let repaired = repair(&text);
        if repaired != text {
            text = repaired;
            best = read(&text).or_else(|error| best.map_err(|_| error));
        }
    }
    Ok(best?.documents)
}

fn read(text: &str) -> Result<tree::Reading, Error> {
    if json::needs_translating(text) {
        return tree::read(&json::as_yaml(text, Syntax::Json));
    }
    tree::read(text)
}
