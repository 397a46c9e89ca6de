//! Reads another project's object so that nothing in it is dropped silently.
//!
//! A value that cannot be read, and a key that nothing asked for, each leave a blocking note.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    fmt::Display,
};

use super::{
    Gap, Note, message, names, refuse, variables,
    yaml::{self, Entry, Node},
};
use crate::{Error, v1::MetadataOptions};

/// Variables and inherited tags can multiply a small file. This keeps an answer in one message.
const MAX_OUTPUT_BYTES: usize = 2 << 20;
const OVERHEAD_BYTES: usize = 16;
const MAX_NOTES: usize = 100;

pub const ENABLED: &[(&str, bool)] = &[("enabled", true), ("disabled", false)];

pub struct Reader<'a> {
    variables: &'a BTreeMap<String, String>,
    notes: RefCell<Vec<Note>>,
    output: Cell<usize>,
}

/// A place in an object, which may hold nothing.
#[derive(Clone)]
pub struct Field<'a> {
    reader: &'a Reader<'a>,
    path: String,
    node: Option<&'a Node>,
    gap: Option<Gap>,
}

/// A mapping that remembers which keys were asked for.
pub struct Object<'a> {
    field: Field<'a>,
    asked: Vec<&'static str>,
}

impl<'a> Reader<'a> {
    pub fn new(variables: &'a BTreeMap<String, String>) -> Self {
        Self { variables, notes: RefCell::default(), output: Cell::default() }
    }

    pub fn root(&'a self, path: &str, node: &'a Node) -> Field<'a> {
        Field { reader: self, path: path.to_owned(), node: Some(node), gap: None }
    }

    /// An object's name, with its variables left in if one has no value.
    pub fn name(&self, object: &Node) -> String {
        let name = object.text_at(&["metadata", "name"]).unwrap_or_default();
        let name = variables::fill(name, self.variables).unwrap_or_else(|_| name.to_owned());
        name.chars().take(253).collect()
    }

    /// Counts choices against the size of the answer. They repeat a cluster's name several times.
    pub fn count(&self, choices: &impl prost::Message) {
        self.output.set(self.output.get() + choices.encoded_len());
    }

    /// Ends an object, and gives its notes.
    pub fn take_notes(&self) -> Result<Vec<Note>, Error> {
        let notes = self.notes.take();
        if self.is_over_limit() {
            return Err(refuse("the specs are too large once their variables are filled in"));
        }
        if notes.len() > MAX_NOTES {
            return Err(refuse(format_args!("an object has more than {MAX_NOTES} faults")));
        }
        Ok(notes)
    }

    fn is_over_limit(&self) -> bool {
        self.output.get() > MAX_OUTPUT_BYTES || self.notes.borrow().len() > MAX_NOTES
    }

    fn count_bytes(&self, bytes: usize) {
        self.output.set(self.output.get() + OVERHEAD_BYTES + bytes);
    }
}

impl<'a> Field<'a> {
    /// Marks this field as one whose notes a caller resolves by supplying `gap`.
    pub fn fills(self, gap: Gap) -> Self {
        Self { gap: Some(gap), ..self }
    }

    pub fn node(&self) -> Option<&'a Node> {
        if self.reader.is_over_limit() {
            return None;
        }
        self.node.filter(|node| !node.is_null())
    }

    pub fn is_set(&self) -> bool {
        self.node().is_some()
    }

    /// The root of another object, whose notes join this one's.
    pub fn other(&self, path: &str, node: &'a Node) -> Self {
        self.reader.root(path, node)
    }

    /// A field that holds nothing, for a part that the file lacks.
    pub fn unset(&self) -> Self {
        Self { node: None, ..self.clone() }
    }

    /// A key of a mapping whose other keys do not concern a VM.
    pub fn get(&self, name: &str) -> Self {
        let dot = if self.path.is_empty() { "" } else { "." };
        self.child(format_args!("{dot}{name}"), self.node().and_then(|node| node.get(name)))
    }

    /// The field that [`get`](Self::get) reaches with each key in turn.
    pub fn at(&self, path: &[&str]) -> Self {
        path.iter().fold(self.clone(), |field, name| field.get(name))
    }

    fn child(&self, step: impl Display, node: Option<&'a Node>) -> Self {
        Self { reader: self.reader, path: format!("{}{step}", self.path), node, gap: self.gap }
    }

    /// Notes that the spec would launch nothing, or something else.
    pub fn block(&self, message: impl Display) {
        self.note(message.to_string(), true);
    }

    pub fn inform(&self, message: impl Display) {
        self.note(message.to_string(), false);
    }

    /// Adds a blocking note if `value` is empty, unless another note already explains that.
    pub fn require(&self, value: &str, what: &str) {
        let explains = |note: &Note| note.blocking && note.gap == self.gap;
        if value.is_empty() && !self.reader.notes.borrow().iter().any(explains) {
            self.block(format_args!("no {what} is given"));
        }
    }

    fn note(&self, message: String, blocking: bool) {
        if !self.reader.is_over_limit() {
            self.reader.count_bytes(self.path.len() + message.len());
            let note = Note { path: self.path.clone(), message, blocking, gap: self.gap };
            self.reader.notes.borrow_mut().push(note);
        }
    }

    fn expect<T>(&self, value: Option<T>, wanted: &str) -> Option<T> {
        if let (None, Some(node)) = (&value, self.node) {
            self.block(format_args!("line {}: {}", node.line, node.must_be(wanted)));
        }
        value
    }

    fn fill(&self, text: &str) -> Result<String, String> {
        let filled = variables::fill(text, self.reader.variables)?;
        self.reader.count_bytes(filled.len());
        Ok(filled)
    }

    /// The text, for a field in which empty and absent differ.
    pub fn optional_text(&self) -> Option<String> {
        let text = self.expect(self.node()?.text(), "text")?;
        self.fill(text).inspect_err(|problem| self.block(problem)).ok()
    }

    pub fn text(&self) -> String {
        self.optional_text().unwrap_or_default()
    }

    /// The text if it can be read, with no note if it cannot.
    pub fn peek(&self) -> Option<String> {
        self.fill(self.node()?.text()?).ok().filter(|text| !text.is_empty())
    }

    /// Whether it is set to what is not text, or to text with a variable that has no value.
    pub fn is_unreadable(&self) -> bool {
        let is_readable = |text| variables::fill(text, self.reader.variables).is_ok();
        self.node().is_some_and(|node| !node.text().is_some_and(is_readable))
    }

    /// A variable's value, to stand in for this field.
    pub fn variable(&self, name: &str) -> Option<String> {
        self.fill(&format!("${{{name}}}")).ok()
    }

    /// The text, from a project in which `${` need not start a variable.
    pub fn text_or_literal(&self) -> String {
        match self.node().and_then(Node::text) {
            Some(text) if text.len() <= 256 => self.fill(text).unwrap_or_else(|problem| {
                self.inform(format_args!("kept as it is written: {problem}"));
                text.to_owned()
            }),
            _ => self.text(),
        }
    }

    fn parsed<T>(&self, parse: impl Fn(&str) -> Option<T>, wanted: &str) -> Option<T> {
        let text = self.optional_text().filter(|text| !text.is_empty())?;
        self.expect(parse(&text), wanted)
    }

    pub fn number(&self) -> Option<u32> {
        self.parsed(yaml::number, yaml::A_NUMBER)
    }

    /// A number for which Go's zero value means unset.
    pub fn nonzero(&self) -> Option<u32> {
        self.number().filter(|&number| number != 0)
    }

    pub fn boolean(&self) -> Option<bool> {
        self.parsed(yaml::boolean, yaml::A_BOOLEAN)
    }

    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Option<T> {
        let known: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        let find = |text: &str| Some(choices.iter().find(|(name, _)| names::same(name, text))?.1);
        self.parsed(find, &format!("one of {}", known.join(", ")))
    }

    /// One of the contract's messages, which is read as strictly as a spec file.
    pub fn message<T: prost::Message + Default>(&self, name: &str) -> Result<Option<T>, Error> {
        let read = |node| message::read_at::<T>(node, name, &self.path);
        let message = self.node().map(read).transpose()?;
        self.reader.count_bytes(message.as_ref().map_or(0, T::encoded_len));
        Ok(message)
    }

    pub fn list(&self) -> Vec<Self> {
        let items = self.node().and_then(|node| self.expect(node.items(), yaml::A_LIST));
        let item = |(index, node)| {
            self.reader.count_bytes(0);
            self.child(format_args!("[{index}]"), Some(node))
        };
        items.unwrap_or_default().iter().enumerate().map(item).collect()
    }

    fn entries(&self) -> Option<&'a [Entry]> {
        self.expect(self.node()?.entries(), yaml::A_MAPPING)
    }

    /// A mapping whose keys are data, such as tags.
    pub fn map(&self) -> Vec<(String, Self)> {
        let entries = self.entries().unwrap_or_default().iter();
        let pair = |entry: &'a Entry| {
            let step = format_args!("[{}]", names::shown(&entry.key));
            let field = self.child(step, Some(&entry.value));
            let key = self.fill(&entry.key).inspect_err(|problem| field.block(problem)).ok()?;
            Some((key, field))
        };
        entries.take_while(|_| !self.reader.is_over_limit()).filter_map(pair).collect()
    }

    /// Reads a mapping, present or not, and then blocks on each key that `read` did not ask for.
    pub fn object<T>(&self, read: impl FnOnce(&mut Object<'a>) -> T) -> T {
        let entries = self.entries().unwrap_or_default();
        let mut object = Object { field: self.clone(), asked: Vec::new() };
        let result = read(&mut object);
        let mut lines = BTreeMap::new();
        for entry in entries.iter().take_while(|_| !self.reader.is_over_limit()) {
            let problem = match object.asked.iter().find(|name| names::same(name, &entry.key)) {
                Some(name) => match lines.insert(name, entry.line) {
                    Some(first) => names::repeated(&entry.key, first),
                    None => continue,
                },
                None if entry.value.is_null() => continue,
                None => match names::nearest(&entry.key, &object.asked) {
                    Some(meant) => format!("unknown key; did you mean {meant}?"),
                    None => "unknown key, so not carried over".to_owned(),
                },
            };
            let key = self.get(names::shown(&entry.key));
            Self { gap: None, ..key }.block(format_args!("line {}: {problem}", entry.line));
        }
        result
    }
}

impl<'a> Object<'a> {
    pub fn take(&mut self, name: &'static str) -> Field<'a> {
        self.asked.push(name);
        self.field.get(name)
    }

    /// Keys that describe the object, not the VM.
    pub fn skip(&mut self, names: &[&'static str]) {
        self.asked.extend(names);
    }

    /// Adds a non-blocking note for each of these keys that is set.
    pub fn mention(&mut self, names: &[&'static str], message: &str) {
        let fields = names.iter().map(|name| self.take(name));
        fields.filter(Field::is_set).for_each(|field| field.inform(message));
    }

    /// The keys that Gardener and Cluster API both took from EC2's metadata options.
    pub fn metadata_options(&mut self) -> MetadataOptions {
        MetadataOptions {
            endpoint_enabled: self.take("httpEndpoint").choice(ENABLED),
            tokens_required: self
                .take("httpTokens")
                .choice(&[("required", true), ("optional", false)]),
            hop_limit: self.take("httpPutResponseHopLimit").nonzero(),
            ipv6_enabled: self.take("httpProtocolIpv6").choice(ENABLED),
        }
    }
}
