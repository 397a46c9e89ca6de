//! The page tokens of ListVms. They hold all of a listing's state, so any driver can go on with it.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use prost::Message;
use sha2::{Digest, Sha256};

use crate::{Error, driver::provider_id, ec2::MAX_PAGE};

const CHECK_BYTES: usize = 8;

#[derive(Clone, PartialEq, Message)]
pub(super) struct PageToken {
    /// VMs of EC2's last page that did not fit ours. Asking for that page again could miss some,
    /// since EC2's order is not stable.
    #[prost(string, repeated, tag = "1")]
    pub left_over: Vec<String>,
    /// EC2's token for the page after those.
    #[prost(string, optional, tag = "2")]
    pub next: Option<String>,
    /// How many VMs fitted, once a page has reached its limit in bytes before its `page_size`.
    #[prost(uint32, optional, tag = "3")]
    pub most_that_fit: Option<u32>,
    /// How far the listing has come, in VMs asked of EC2, so that one that never ends is noticed.
    #[prost(uint32, tag = "4")]
    pub asked_for: u32,
    /// How many of EC2's latest pages in a row were empty.
    #[prost(uint32, tag = "5")]
    pub empty_pages: u32,
}

impl PageToken {
    pub fn is_at_the_end(&self) -> bool {
        self.left_over.is_empty() && self.next.is_none()
    }

    /// Encodes the token, which is empty after the last page. `listing` is an encoding of the request's
    /// other fields, which must not change between pages.
    pub fn seal(&self, listing: &[u8]) -> String {
        if self.is_at_the_end() {
            return String::new();
        }
        let body = self.encode_to_vec();
        BASE64_URL_SAFE_NO_PAD.encode([&check(listing, &body), &body[..]].concat())
    }

    pub fn open(text: &str, listing: &[u8]) -> Result<Self, Error> {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(text).unwrap_or_default();
        let parts = bytes.split_at_checked(CHECK_BYTES);
        let body = parts.filter(|(sum, body)| *sum == check(listing, body)).map(|(_, body)| body);
        let plausible = |token: &Self| {
            let is_id = |id: &String| provider_id::instance_id(id, "") == Ok(id);
            token.left_over.len() <= 10 * MAX_PAGE && token.left_over.iter().all(is_id)
        };
        body.and_then(|body| Self::decode(body).ok()).filter(plausible).ok_or_else(|| {
            Error::invalid("page_token", "is not from a listing with this scope and these options")
        })
    }
}

/// A checksum against mistakes. No signature is needed, since each page checks the scope anyway.
fn check(listing: &[u8], body: &[u8]) -> Vec<u8> {
    Sha256::new().chain_update(listing).chain_update(body).finalize()[..CHECK_BYTES].to_vec()
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    prop_compose! {
        fn tokens()(left_over in vec("i-[0-9a-f]{17}", 0..5), next in ".{1,40}") -> PageToken {
            PageToken { left_over, next: Some(next), ..PageToken::default() }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_token_opens_for_its_own_listing_alone(token in tokens()) {
            let sealed = token.seal(b"one");
            prop_assert_eq!(PageToken::open(&sealed, b"one"), Ok(token));
            prop_assert!(PageToken::open(&sealed, b"two").is_err());
        }

        #[test]
        fn a_token_that_was_cut_or_added_to_is_refused(
            token in tokens(),
            keep in any::<prop::sample::Index>(),
            junk in ".{0,8}",
        ) {
            let sealed = token.seal(b"one");
            let damaged = format!("{}{junk}", &sealed[..keep.index(sealed.len())]);
            prop_assume!(damaged != sealed);
            let error = PageToken::open(&damaged, b"one").unwrap_err();
            prop_assert_eq!(error.field(), "page_token");
        }
    }
}
