//! Replies and errors, in the envelopes of each service.

use std::{collections::BTreeMap, fmt::Display};

use aws_smithy_xml::encode::{ScopeWriter, XmlWriter};
use jiff::Timestamp;
use serde_json::json;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Service {
    Ec2,
    Sts,
    Ssm,
}

/// An error as AWS words it.
#[derive(Debug)]
pub(crate) struct Refusal {
    pub status: u16,
    pub code: String,
    pub message: String,
}

/// The inside of an element.
pub(crate) struct Xml<'a, 'b>(ScopeWriter<'a, 'b>);

impl Xml<'_, '_> {
    pub fn nest(&mut self, name: &str, fill: impl FnOnce(&mut Xml)) {
        fill(&mut Xml(self.0.start_el(name).finish()));
    }

    pub fn text(&mut self, name: &str, text: &str) {
        self.0.start_el(name).finish().data(text);
    }

    pub fn value(&mut self, name: &str, value: impl Display) {
        self.text(name, &value.to_string());
    }

    pub fn optional(&mut self, name: &str, value: Option<impl Display>) {
        if let Some(value) = value {
            self.value(name, value);
        }
    }

    /// AWS gives whole seconds.
    pub fn time(&mut self, name: &str, time: Timestamp) {
        self.value(name, format_args!("{time:.0}"));
    }

    pub fn items<T>(
        &mut self,
        name: &str,
        items: impl IntoIterator<Item = T>,
        mut fill: impl FnMut(&mut Xml, T),
    ) {
        self.nest(name, |list| {
            items.into_iter().for_each(|item| list.nest("item", |xml| fill(xml, item)));
        });
    }

    pub fn texts(&mut self, name: &str, texts: &[impl AsRef<str>]) {
        self.nest(name, |list| texts.iter().for_each(|text| list.text("item", text.as_ref())));
    }

    pub fn tags(&mut self, tags: &BTreeMap<String, String>) {
        if !tags.is_empty() {
            self.items("tagSet", tags, |xml, (key, value)| {
                xml.text("key", key);
                xml.text("value", value);
            });
        }
    }
}

fn document(root: &str, namespace: Option<&str>, fill: impl FnOnce(&mut Xml)) -> String {
    let mut text = String::from("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n");
    {
        let mut writer = XmlWriter::new(&mut text);
        let mut element = writer.start_el(root);
        if let Some(namespace) = namespace {
            element.write_attribute("xmlns", namespace);
        }
        fill(&mut Xml(element.finish()));
    }
    text
}

const EC2_NAMESPACE: &str = "http://ec2.amazonaws.com/doc/2016-11-15/";
const STS_NAMESPACE: &str = "https://sts.amazonaws.com/doc/2011-06-15/";

pub(crate) fn ec2_reply(action: &str, request_id: &str, fill: impl FnOnce(&mut Xml)) -> String {
    document(&format!("{action}Response"), Some(EC2_NAMESPACE), |xml| {
        xml.text("requestId", request_id);
        fill(xml);
    })
}

pub(crate) fn sts_reply(action: &str, request_id: &str, fill: impl FnOnce(&mut Xml)) -> String {
    document(&format!("{action}Response"), Some(STS_NAMESPACE), |xml| {
        xml.nest(&format!("{action}Result"), fill);
        xml.nest("ResponseMetadata", |xml| xml.text("RequestId", request_id));
    })
}

impl Service {
    /// The name in a signature's scope and in a policy's actions.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ec2 => "ec2",
            Self::Sts => "sts",
            Self::Ssm => "ssm",
        }
    }

    pub fn content_type(self) -> &'static str {
        match self {
            Self::Ec2 | Self::Sts => "text/xml;charset=UTF-8",
            Self::Ssm => "application/x-amz-json-1.1",
        }
    }

    pub fn error(self, refusal: &Refusal, request_id: &str) -> String {
        let error = |xml: &mut Xml| {
            xml.text("Code", &refusal.code);
            xml.text("Message", &refusal.message);
        };
        match self {
            Self::Ec2 => document("Response", None, |xml| {
                xml.nest("Errors", |xml| xml.nest("Error", error));
                xml.text("RequestID", request_id);
            }),
            Self::Sts => document("ErrorResponse", Some(STS_NAMESPACE), |xml| {
                xml.nest("Error", |xml| {
                    xml.text("Type", if refusal.status < 500 { "Sender" } else { "Receiver" });
                    error(xml);
                });
                xml.text("RequestId", request_id);
            }),
            Self::Ssm if refusal.message.is_empty() => json!({"__type": refusal.code}).to_string(),
            Self::Ssm => json!({"__type": refusal.code, "message": refusal.message}).to_string(),
        }
    }
}

impl Refusal {
    pub fn new(status: u16, code: &str, message: impl Into<String>) -> Self {
        Self { status, code: code.to_owned(), message: message.into() }
    }

    pub fn client(code: &str, message: impl Into<String>) -> Self {
        Self::new(400, code, message)
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::client("InvalidParameterValue", message)
    }

    pub fn invalid_value(name: &str, value: &str) -> Self {
        Self::invalid(format!("Invalid value '{value}' for {name}."))
    }

    pub fn combination(message: impl Into<String>) -> Self {
        Self::client("InvalidParameterCombination", message)
    }

    pub fn missing(name: &str) -> Self {
        Self::client("MissingParameter", format!("The request must contain the parameter {name}"))
    }

    pub fn unknown_action(action: &str) -> Self {
        let message = format!("The action {action} is not valid for this web service.");
        Self::client("InvalidAction", message)
    }
}

/// Goes on only if `holds`.
pub(crate) fn ensure(holds: bool, refusal: impl FnOnce() -> Refusal) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(refusal()) }
}
