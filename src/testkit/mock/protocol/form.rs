//! AWS's query protocol: flat form parameters that stand for nested lists and structures.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
    str::FromStr,
    sync::Arc,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::xml::Refusal;

/// The parameters of one call.
#[derive(Default)]
pub(crate) struct Params(BTreeMap<String, String>);

/// The parameters beneath one prefix, such as `Filter.2.`.
#[derive(Clone)]
pub(crate) struct Form<'a> {
    params: &'a Params,
    prefix: String,
}

/// Parameters in the form that is stored: compact, and with secrets hashed.
#[derive(Clone, Default)]
pub(crate) struct Record(Arc<str>);

impl Params {
    pub fn decode(query: &[u8], body: &[u8]) -> Self {
        let pairs = form_urlencoded::parse(query).chain(form_urlencoded::parse(body));
        Self(pairs.map(|(name, value)| (name.into_owned(), value.into_owned())).collect())
    }

    /// The members of a call in AWS's JSON protocol. A body that is no object has none.
    pub fn from_json(action: &str, body: &[u8]) -> Self {
        let members: BTreeMap<String, Value> = serde_json::from_slice(body).unwrap_or_default();
        let text = |value: Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let members = members.into_iter().map(|(name, value)| (name, text(value)));
        Self(members.chain([("Action".to_owned(), action.to_owned())]).collect())
    }

    pub fn form(&self) -> Form<'_> {
        Form { params: self, prefix: String::new() }
    }

    pub fn action(&self) -> &str {
        self.0.get("Action").map_or("", String::as_str)
    }

    pub fn mentions(&self, text: &str) -> bool {
        self.0.values().any(|value| value.contains(text))
    }

    /// A digest of all parameters but `ignored`.
    pub fn fingerprint(&self, ignored: &[&str]) -> [u8; 32] {
        let mut hash = Sha256::new();
        for (name, value) in self.0.iter().filter(|(name, _)| !ignored.contains(&name.as_str())) {
            for text in [name, value] {
                hash.update(text.len().to_le_bytes());
                hash.update(text);
            }
        }
        hash.finalize().into()
    }

    pub fn record(&self) -> Record {
        let digest = |bytes: &[u8]| format!("sha256:{}", hex::encode(Sha256::digest(bytes)));
        let mut record = form_urlencoded::Serializer::new(String::new());
        for (name, value) in &self.0 {
            match name.as_str() {
                "Action" | "Version" => continue,
                "UserData" | "UserData.Value" => {
                    let raw = BASE64_STANDARD.decode(value);
                    record.append_pair(name, &digest(raw.as_deref().unwrap_or(value.as_bytes())))
                }
                "WebIdentityToken" | "ExternalId" | "TokenCode" | "X-Amz-Security-Token" => {
                    record.append_pair(name, &digest(value.as_bytes()))
                }
                _ => record.append_pair(name, value),
            };
        }
        Record(record.finish().into())
    }
}

impl Record {
    pub fn size(&self) -> usize {
        self.0.len()
    }

    pub fn to_map(&self) -> BTreeMap<String, String> {
        Params::decode(b"", self.0.as_bytes()).0
    }
}

impl<'a> Form<'a> {
    pub fn get(&self, name: &str) -> Option<&'a str> {
        self.params.0.get(&format!("{}{name}", self.prefix)).map(String::as_str)
    }

    pub fn require(&self, name: &str) -> Result<&'a str, Refusal> {
        self.get(name).filter(|value| !value.is_empty()).ok_or_else(|| Refusal::missing(name))
    }

    /// A number or a boolean.
    pub fn parse<T: FromStr>(&self, name: &str) -> Result<Option<T>, Refusal> {
        let parse = |value: &str| value.parse().map_err(|_| Refusal::invalid_value(name, value));
        self.get(name).map(parse).transpose()
    }

    /// Whether a boolean is given, and true.
    pub fn flag(&self, name: &str) -> Result<bool, Refusal> {
        Ok(self.parse(name)?.unwrap_or(false))
    }

    /// Whether any member of the structure or list `name` is given.
    pub fn has(&self, name: &str) -> bool {
        self.beneath(name).next().is_some()
    }

    /// `name.1`, `name.2` and so on.
    pub fn list(&self, name: &str) -> Vec<&'a str> {
        let numbered = |(rest, value): (&str, _)| Some((rest.parse::<u32>().ok()?, value));
        self.beneath(name).filter_map(numbered).collect::<BTreeMap<_, _>>().into_values().collect()
    }

    /// `name.1.*`, `name.2.*` and so on.
    pub fn structures(&self, name: &str) -> Vec<Form<'a>> {
        let number = |(rest, _): (&str, _)| rest.split_once('.')?.0.parse::<u32>().ok();
        let numbers: BTreeSet<_> = self.beneath(name).filter_map(number).collect();
        let member =
            |n| Form { params: self.params, prefix: format!("{}{name}.{n}.", self.prefix) };
        numbers.into_iter().map(member).collect()
    }

    fn beneath(&self, name: &str) -> impl Iterator<Item = (&'a str, &'a str)> + use<'a> {
        let prefix = format!("{}{name}.", self.prefix);
        let from = self.params.0.range::<str, _>((Bound::Included(&*prefix), Bound::Unbounded));
        from.map_while(move |(key, value)| Some((key.strip_prefix(&prefix)?, value.as_str())))
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 64,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn nested_lists_come_back_in_order(filters in vec((".*", vec(".*", 0..13)), 0..13)) {
            let mut body = form_urlencoded::Serializer::new(String::new());
            for (i, (name, values)) in filters.iter().enumerate().rev() {
                body.append_pair(&format!("Filter.{}.Name", i + 1), name);
                for (j, value) in values.iter().enumerate() {
                    body.append_pair(&format!("Filter.{}.Value.{}", i + 1, j + 1), value);
                }
            }
            let params = Params::decode(b"", body.finish().as_bytes());
            let read = |filter: &Form| {
                let values = filter.list("Value").into_iter().map(String::from).collect();
                (filter.get("Name").unwrap().to_owned(), values)
            };
            let decoded: Vec<_> = params.form().structures("Filter").iter().map(read).collect();
            prop_assert_eq!(decoded, filters);
        }

        #[test]
        fn any_body_survives_being_recorded(body in "([a%&=+.0-9]|%[0-9a-f]{2}|\\PC){0,60}") {
            let params = Params::decode(b"", body.as_bytes());
            prop_assert_eq!(params.record().to_map(), params.0);
        }
    }

    #[test]
    fn a_fingerprint_tells_where_a_name_ends() {
        let of = |body: &str| Params::decode(b"", body.as_bytes()).fingerprint(&["Zone"]);
        assert_ne!(of("ab=c"), of("a=bc"));
        assert_eq!(of("a=1&b=2&Zone=x"), of("b=2&a=1"));
    }
}
