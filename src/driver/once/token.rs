//! Client tokens, which every driver derives alike. The derivation is a stored format, set out in
//! testdata/formats/README.md: a change would let a new release launch a second VM.

use std::{collections::BTreeMap, fmt, str::FromStr};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use prost::Message;
use prost_reflect::{DynamicMessage, MapKey, Value};
use sha2::{Digest, Sha256};

use crate::{
    driver::scope::tags::{MAX_TAGS, Tags},
    ec2::Instance,
    v1,
};

pub(crate) const HASH_TAG: &str = "vmdriver:spec";
const NUMBER_TAG: &str = "vmdriver:launch";
/// A VM with more other tags than this cannot also have the two that hold its token.
pub(super) const MAX_OTHER_TAGS: usize = MAX_TAGS - 2;

/// A hash of a cluster, name, uid, scope tags and spec.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::driver) struct SpecHash([u8; 16]);

/// The `n`th launch of a spec.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::driver) struct Token {
    pub hash: SpecHash,
    pub n: u64,
}

impl SpecHash {
    pub fn of(
        cluster: &str,
        scope_tags: &BTreeMap<String, String>,
        name: &str,
        uid: &str,
        spec: &v1::VmSpec,
    ) -> Self {
        let scope =
            v1::Scope { cluster: cluster.into(), tags: scope_tags.clone(), ..Default::default() };
        let request = v1::CreateVmRequest {
            scope: Some(scope),
            name: name.into(),
            uid: uid.into(),
            // A manifest converted to a spec without this field when its first VMs were launched,
            // and must keep their tokens.
            spec: Some(v1::VmSpec { defaults: String::new(), ..spec.clone() }),
            ..Default::default()
        };
        // Walking the contract, rather than the struct, leaves no field to be forgotten.
        let request =
            DynamicMessage::decode(v1::descriptor("CreateVmRequest"), &*request.encode_to_vec());
        let request = request.expect("a message fits its own descriptor");

        let mut hasher = Sha256::new();
        feed(&mut hasher, "", &Value::Message(request));
        Self::from_hasher(hasher)
    }

    fn from_hasher(hasher: Sha256) -> Self {
        let mut hash = Self::default();
        hash.0.copy_from_slice(&hasher.finalize()[..16]);
        hash
    }

    /// The part of the hash that a batch's roster has room for.
    pub fn check(self) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(&self.0[..6])
    }
}

/// Feeds each value that is set, after its path of field numbers. An unset field adds nothing, so
/// a field that a later release adds changes no hash.
fn feed(hasher: &mut Sha256, path: &str, value: &Value) {
    let mut leaf = |bytes: &[u8]| {
        hasher.update(format!("{}:{path}{}:", path.len(), bytes.len()));
        hasher.update(bytes);
    };
    match value {
        Value::Message(message) => {
            for (field, value) in message.fields() {
                feed(hasher, &format!("{path}/{}", field.number()), value);
            }
        }
        Value::List(items) => {
            // The length tells an item with nothing set from no item.
            leaf(items.len().to_string().as_bytes());
            for (index, item) in items.iter().enumerate() {
                feed(hasher, &format!("{path}/{index}"), item);
            }
        }
        Value::Map(entries) => {
            let mut entries: Vec<(&MapKey, &Value)> = entries.iter().collect();
            entries.sort_by_key(|(key, _)| *key);
            for (key, value) in entries {
                feed(hasher, &format!("{path}/{}", key.as_str().unwrap_or_default()), value);
            }
        }
        Value::String(text) => leaf(text.as_bytes()),
        Value::Bytes(bytes) => leaf(bytes),
        // Numbers in decimal, and "true" or "false".
        scalar => leaf(scalar.to_string().as_bytes()),
    }
}

impl Token {
    /// A token that no other launch has had, for a batch. One member's hash goes into it, so that it
    /// does not depend on the random numbers alone.
    pub fn unique(member: SpecHash) -> Self {
        let random = fastrand::u128(..).to_be_bytes();
        let hasher = Sha256::new().chain_update(member.0).chain_update(random);
        Self { hash: SpecHash::from_hasher(hasher), n: 0 }
    }

    /// The token that a vmdriver launched `instance` with.
    pub fn of(instance: &Instance) -> Option<Self> {
        match (instance.tag(HASH_TAG), instance.tag(NUMBER_TAG)) {
            (Some(hash), Some(n)) => Self::from_parts(hash, n),
            // Other programs set client tokens too, so one counts only if the two tags did not fit.
            _ if instance.vm.tags.len() > MAX_OTHER_TAGS => instance.client_token.parse().ok(),
            _ => None,
        }
    }

    pub fn tags(self) -> [(String, String); 2] {
        [(HASH_TAG.to_owned(), self.hash.to_string()), (NUMBER_TAG.to_owned(), self.n.to_string())]
    }

    /// Adds the token's own tags to a launch's, if they fit.
    pub fn add_to(self, mut tags: Tags) -> Tags {
        if tags.len() <= MAX_OTHER_TAGS {
            tags.extend(self.tags());
        }
        tags
    }

    /// From the two parts as they are written in a token or in tags.
    fn from_parts(hex_hash: &str, n: &str) -> Option<Self> {
        let mut hash = SpecHash::default();
        hex::decode_to_slice(hex_hash, &mut hash.0).ok()?;
        Some(Self { hash, n: n.parse().ok()? })
    }

    pub fn next(self) -> Self {
        Self { n: self.n.wrapping_add(1), ..self }
    }
}

impl fmt::Display for SpecHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.hash, self.n)
    }
}

impl FromStr for Token {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        text.split_once('-').and_then(|(hash, n)| Self::from_parts(hash, n)).ok_or(())
    }
}
