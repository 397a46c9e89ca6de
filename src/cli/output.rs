//! Answers go to standard output, all else to standard error, and the error code to the exit status.

use std::{
    cell::{Cell, RefCell},
    collections::HashSet,
    io::{self, ErrorKind, Write},
    process::ExitCode,
    time::Duration,
};

use indicatif::{ProgressBar, ProgressStyle};
use prost_reflect::{DynamicMessage, SerializeOptions};
use serde_json::{Value, json};

use super::render;
use crate::{
    Error,
    v1::{self, ErrorCode},
};

const INTERRUPTED: u8 = 130;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
    Yaml,
}

pub struct Output {
    format: Format,
    /// Hidden unless standard error is a terminal.
    spinner: ProgressBar,
    status: Cell<u8>,
    closed: Cell<bool>,
    told: RefCell<HashSet<String>>,
}

impl Output {
    pub fn new(format: Format) -> Self {
        let style = ProgressStyle::with_template("{spinner} {elapsed:>3}  {wide_msg}");
        let spinner = ProgressBar::new_spinner().with_style(style.expect("the template is valid"));
        Self {
            format,
            spinner,
            status: Cell::new(0),
            closed: Cell::new(false),
            told: RefCell::default(),
        }
    }

    /// Prints `message`, whose protobuf type is `name`, or for a table, what `for_people` gives.
    pub fn answer(
        &self,
        name: &str,
        message: &impl prost::Message,
        for_people: impl FnOnce() -> String,
    ) {
        self.spinner.finish_and_clear();
        match self.format {
            Format::Table => self.print(&for_people()),
            Format::Json | Format::Yaml => self.document(&to_value(name, message, false)),
        }
    }

    /// As [`answer`](Self::answer), for one of many: a line of JSON, or a YAML document.
    pub fn event(
        &self,
        name: &str,
        message: &impl prost::Message,
        for_people: impl FnOnce() -> String,
    ) {
        match self.format {
            Format::Table => self.print(&for_people()),
            Format::Json | Format::Yaml => self.one_of_many(&to_value(name, message, false)),
        }
    }

    /// As [`answer`](Self::answer), for several subjects. Each gets the document that it would get
    /// alone, with its `name` added, so that one jq filter suits any number of them.
    pub fn answers<'a, T: prost::Message + 'a>(
        &self,
        kind: &str,
        results: impl Iterator<Item = (&'a str, &'a Result<T, Error>)>,
        for_people: impl FnOnce() -> String,
    ) {
        self.spinner.finish_and_clear();
        if self.format == Format::Table {
            return self.print(&for_people());
        }
        for (name, result) in results {
            let mut document = match result {
                Ok(response) => to_value(kind, response, false),
                Err(error) => error_document(error),
            };
            document["name"] = json!(name);
            document.sort_all_objects();
            self.one_of_many(&document);
        }
    }

    /// A line of JSON, or a new YAML document.
    fn one_of_many(&self, value: &Value) {
        match self.format {
            Format::Table => {}
            Format::Json => self.print(&escape_json(&format!("{value}\n"))),
            Format::Yaml => self.print(&format!("---\n{}", yaml(value))),
        }
    }

    /// Prints a file that can be read back.
    pub fn file(&self, mut contents: Value) {
        contents.sort_all_objects();
        self.document(&contents);
    }

    /// Prints Kubernetes objects as one file that kubectl takes.
    pub fn objects(&self, mut objects: Vec<Value>) {
        if self.format == Format::Json && objects.len() > 1 {
            objects = vec![json!({ "apiVersion": "v1", "kind": "List", "items": objects })];
        }
        for (index, object) in objects.into_iter().enumerate() {
            self.print(if index == 0 { "" } else { "---\n" });
            self.file(object);
        }
    }

    fn document(&self, value: &Value) {
        self.print(&if self.format == Format::Json { pretty_json(value) } else { yaml(value) });
    }

    /// Writes text that `render::safe` has escaped. Colours are kept only on a terminal.
    pub fn print(&self, text: &str) {
        let mut stdout = anstream::stdout().lock();
        let written = stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush());
        if let Err(error) = written {
            // It is not a failure when a reader such as `head` closes the pipe.
            if !self.closed.replace(true) && error.kind() != ErrorKind::BrokenPipe {
                self.tell(&format!("error: cannot write the output: {error}\n"));
                self.status.set(1);
            }
        }
    }

    /// Whether nobody reads the output any more.
    pub fn is_closed(&self) -> bool {
        self.closed.get()
    }

    /// Writes text that has passed through `render::safe` to standard error.
    pub fn tell(&self, text: &str) {
        // There is nowhere left to report a failure to.
        let _: io::Result<()> =
            self.spinner.suspend(|| anstream::stderr().write_all(text.as_bytes()));
    }

    pub fn note(&self, text: &str) {
        self.tell(&render::headline(render::Level::Note, text));
    }

    pub fn warn(&self, text: &str) {
        self.tell(&render::headline(render::Level::Warning, text));
    }

    pub fn warn_once(&self, text: &str) {
        if self.is_new(text) {
            self.warn(text);
        }
    }

    /// True only the first time for each topic, so that what befalls a thousand VMs is told once.
    pub fn is_new(&self, topic: &str) -> bool {
        self.told.borrow_mut().insert(topic.to_owned())
    }

    /// Shows on a terminal what the command is waiting for.
    pub fn progress(&self, text: &str) {
        if !self.spinner.is_hidden() {
            self.spinner.set_message(render::safe(text));
            self.spinner.enable_steady_tick(Duration::from_millis(100));
        }
    }

    /// Sets the exit status for a failure that is part of the answer. An interruption comes first.
    pub fn exit_with(&self, code: ErrorCode) {
        if self.status.get() == INTERRUPTED {
            return;
        }
        self.status.set(match code {
            ErrorCode::Unspecified => 1,
            ErrorCode::Unauthorized => 3,
            ErrorCode::InvalidParameter => 4,
            ErrorCode::FailedDependency => 5,
            ErrorCode::Transient => 6,
        });
    }

    pub fn exit_interrupted(&self) {
        self.status.set(INTERRUPTED);
    }

    pub fn finish(self, outcome: Result<(), Error>) -> ExitCode {
        self.spinner.finish_and_clear();
        if let Err(error) = outcome {
            self.tell(&render::error(render::Level::Error, error.as_proto()));
            // It may follow the events of a watch.
            self.one_of_many(&error_document(&error));
            self.exit_with(error.code());
        }
        self.status.get().into()
    }
}

fn error_document(error: &Error) -> Value {
    json!({ "error": to_value("Error", error.as_proto(), false) })
}

/// The fields that are set in `message`, whose protobuf type is `name`.
pub fn set_fields(name: &str, message: &impl prost::Message) -> Value {
    to_value(name, message, true)
}

/// The message in protobuf's JSON mapping, with its keys in order.
fn to_value(name: &str, message: &impl prost::Message, only_what_is_set: bool) -> Value {
    let options = SerializeOptions::new().skip_default_fields(only_what_is_set);
    let dynamic = DynamicMessage::decode(v1::descriptor(name), &*message.encode_to_vec());
    let dynamic = dynamic.expect("the message is of the named type");
    // Only a time or a duration outside protobuf's range cannot be written.
    let written = dynamic.serialize_with_options(serde_json::value::Serializer, &options);
    let mut value = written.unwrap_or_else(|error| json!({ "unprintable": error.to_string() }));
    value.sort_all_objects();
    value
}

fn pretty_json(value: &Value) -> String {
    escape_json(&format!("{value:#}\n"))
}

fn is_unescaped(c: char) -> bool {
    c != '\n' && render::is_unsafe(c)
}

/// JSON need only escape the C0 controls, but a terminal obeys more.
fn escape_json(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for c in json.chars() {
        if is_unescaped(c) {
            escaped.push_str(&format!("\\u{:04x}", u32::from(c)));
        } else {
            escaped.push(c);
        }
    }
    escaped
}

fn yaml(value: &Value) -> String {
    let yaml = serde_saphyr::to_string(value).ok().filter(|yaml| !yaml.contains(is_unescaped));
    // JSON is YAML too, and can escape any character.
    yaml.unwrap_or_else(|| pretty_json(value))
}
