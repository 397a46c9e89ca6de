//! Reads and unpacks a call's one request message, within a limit on its size and one on all of
//! them together.

use std::{io::Read, sync::Arc};

use axum::body::Body;
use flate2::bufread::MultiGzDecoder;
use futures::TryStreamExt;

use super::budget::{Budget, Share};
use crate::{Error, Reason};

pub(in crate::server) const MAX_MESSAGE_BYTES: usize = 4 << 20;
/// gRPC puts a compression flag and a 32-bit length before each message.
pub(in crate::server) const PREFIX: usize = 5;
/// Each call's part of the budget: enough for the most user data that EC2 takes, and a usual spec.
const BYTES_PER_CALL: usize = 32 << 10;
const MIN_BUDGET: usize = 64 << 20;
const LARGE_REQUESTS_BUDGET: usize = 32 << 20;
/// Each call is charged this for its headers and its stream, so that callers who send no message are bounded too.
const STREAM_BYTES: usize = 4 << 10;
const UNPACKING_STEP: usize = 16 << 10;

#[derive(Debug)]
pub(in crate::server) enum Unread {
    Refused(Error),
    CallerLeft,
}

impl From<Error> for Unread {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

/// The budget for the requests of this many calls.
pub(in crate::server) fn budget(calls: u32) -> Arc<Budget> {
    let all = MIN_BUDGET.max(BYTES_PER_CALL.saturating_mul(calls as usize));
    Budget::new("requests in flight", all, LARGE_REQUESTS_BUDGET)
}

/// Returns the message with its prefix, and its share of `budget`.
pub(in crate::server) async fn read(
    body: Body,
    budget: &Arc<Budget>,
) -> Result<(Vec<u8>, Share), Unread> {
    let mut share = budget.take(STREAM_BYTES)?;
    let mut chunks = body.into_data_stream().map_err(|_| Unread::CallerLeft);
    let mut message = Vec::new();
    let length = loop {
        if let [_, a, b, c, d, ..] = message[..] {
            break u32::from_be_bytes([a, b, c, d]) as usize;
        }
        message.extend_from_slice(&chunks.try_next().await?.ok_or_else(not_one_message)?);
    };
    if length > MAX_MESSAGE_BYTES {
        return Err(too_large().into());
    }
    share.grow(length)?;

    let whole = PREFIX + length;
    message.reserve_exact(whole.saturating_sub(message.len()));
    while let Some(chunk) = chunks.try_next().await? {
        if message.len() + chunk.len() > whole {
            return Err(not_one_message());
        }
        message.extend_from_slice(&chunk);
    }
    if message.len() == whole { Ok((message, share)) } else { Err(not_one_message()) }
}

pub(in crate::server) fn is_compressed(message: &[u8]) -> bool {
    message.first() != Some(&0)
}

/// Unpacks a message that was sent with gzip. tonic would do so too, but straight into the decoder.
pub(in crate::server) fn unpack(packed: &[u8], share: &mut Share) -> Result<Vec<u8>, Error> {
    let not_gzip = |_| Error::new(Reason::InvalidRequest, "the request is not valid gzip");
    let mut unpacking = MultiGzDecoder::new(&packed[PREFIX..]);
    let (mut message, mut step) = (vec![0; PREFIX], [0; UNPACKING_STEP]);
    while let length @ 1.. = unpacking.read(&mut step).map_err(not_gzip)? {
        if message.len() + length > PREFIX + MAX_MESSAGE_BYTES {
            return Err(too_large());
        }
        share.grow(length)?;
        message.extend_from_slice(&step[..length]);
    }
    let length = (message.len() - PREFIX) as u32;
    message[1..PREFIX].copy_from_slice(&length.to_be_bytes());
    message.shrink_to_fit();
    Ok(message)
}

fn too_large() -> Error {
    let problem = format!("the request is larger than {} MiB", MAX_MESSAGE_BYTES >> 20);
    Error::new(Reason::MessageTooLarge, problem)
}

fn not_one_message() -> Unread {
    Unread::Refused(Error::new(Reason::InvalidRequest, "the request is not one whole gRPC message"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn in_chunks(bytes: &[u8], size: usize) -> Body {
        let chunks: Vec<std::io::Result<_>> = bytes.chunks(size).map(|c| Ok(c.to_vec())).collect();
        Body::from_stream(futures::stream::iter(chunks))
    }

    #[tokio::test]
    async fn only_one_whole_message_is_read_however_it_is_cut() {
        let budget = budget(1);
        let two = [0, 0, 0, 0, 3, 7, 8, 9].repeat(2);
        for size in 1..=two.len() {
            for end in 0..=two.len() {
                match read(in_chunks(&two[..end], size), &budget).await {
                    Ok((message, _)) => assert_eq!((end, &message[..]), (8, &two[..8])),
                    Err(Unread::Refused(error)) if end != 8 => {
                        assert!(error.is(Reason::InvalidRequest), "{error}");
                    }
                    Err(other) => panic!("{end} bytes in chunks of {size}: {other:?}"),
                }
            }
        }
    }

    #[tokio::test]
    async fn messages_in_flight_share_one_budget() {
        let budget = Budget::new("tests", 2 * STREAM_BYTES + 5, 0);
        let three_bytes = || read(in_chunks(&[0, 0, 0, 0, 3, 7, 8, 9], 8), &budget);
        let first = three_bytes().await.unwrap();
        let second = three_bytes().await;
        assert!(matches!(second, Err(Unread::Refused(error)) if error.is(Reason::Overloaded)));
        drop(first);
        assert!(three_bytes().await.is_ok());
    }
}
