//! Fields, and how they are written. No value can break its line or send escape codes to a terminal.

use std::fmt::{self, Write};

use serde_json::Value;
use tracing::{
    Level,
    field::{Field, Visit},
};

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Format {
    /// A time, a level and a message, then key=value pairs
    Text,
    /// One flat object a line
    Json,
}

/// Names and values, in the order in which the names were first set.
#[derive(Default)]
pub(super) struct Fields(Vec<(&'static str, Value)>);

impl Format {
    pub(super) fn line(self, level: Level, Fields(mut fields): Fields) -> String {
        let time = jiff::Timestamp::now();
        let message = fields.iter().position(|(name, _)| *name == "message");
        let message = message.map_or(Value::from(""), |index| fields.remove(index).1);
        let mut line = String::with_capacity(256);
        // Writing to a string cannot fail.
        let _ = match self {
            Self::Text => write_text(&mut line, time, level, &message, &fields),
            Self::Json => write_json(&mut line, time, level, &message, &fields),
        };
        line
    }
}

fn write_text(
    line: &mut String,
    time: jiff::Timestamp,
    level: Level,
    message: &Value,
    fields: &[(&str, Value)],
) -> fmt::Result {
    write!(line, "{time:.3} {level:5} ")?;
    match message.as_str() {
        Some(text) if !text.contains(char::is_control) => line.push_str(text),
        _ => write_value(line, message)?,
    }
    for (name, value) in fields {
        write!(line, " {name}=")?;
        write_value(line, value)?;
    }
    writeln!(line)
}

fn write_value(line: &mut String, value: &Value) -> fmt::Result {
    let plain = |byte: u8| byte.is_ascii_graphic() && !b"\"=\\".contains(&byte);
    match value.as_str() {
        Some(text) if !text.is_empty() && text.bytes().all(plain) => line.write_str(text),
        Some(text) => write!(line, "{text:?}"),
        None => write!(line, "{value}"),
    }
}

fn write_json(
    line: &mut String,
    time: jiff::Timestamp,
    level: Level,
    message: &Value,
    fields: &[(&str, Value)],
) -> fmt::Result {
    write!(line, r#"{{"time":"{time:.3}","level":"{level}","message":{message}"#)?;
    for (name, value) in fields {
        write!(line, r#","{name}":{value}"#)?;
    }
    writeln!(line, "}}")
}

impl Fields {
    pub fn set(&mut self, name: &'static str, value: impl Into<Value>) {
        match self.0.iter_mut().find(|(known, _)| *known == name) {
            Some((_, old)) => *old = value.into(),
            None => self.0.push((name, value.into())),
        }
    }

    pub fn extend(&mut self, other: &Self) {
        for (name, value) in &other.0 {
            self.set(name, value.clone());
        }
    }
}

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.set(field.name(), format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.set(field.name(), value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.set(field.name(), value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.set(field.name(), value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.set(field.name(), value);
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.set(field.name(), value);
    }
}
