//! AWS's formats: form parameters in, XML and JSON out, and the wildcards of filters.

pub(super) mod form;
pub(super) mod wildcard;
pub(super) mod xml;

pub(super) use {
    form::{Form, Params, Record},
    wildcard::Pattern,
    xml::{Refusal, Service, Xml, ensure},
};
