//! Sends replies so that a caller who reads slowly, or not at all, holds a bounded amount of memory.
//!
//! The HTTP/2 library takes whatever it is given, and keeps it until the caller's flow control lets it send.

use std::{io, sync::Arc, time::Duration};

use axum::{
    body::{Body, Bytes, HttpBody},
    response::Response,
};
use futures::{StreamExt, stream};
use http_body_util::{BodyExt, BodyStream, StreamBody};
use hyper::body::Frame;
use tokio::sync::{Semaphore, mpsc};
use tonic::Status;

use super::budget::{Budget, Share};
use crate::{Error, Reason};

/// A reply up to this size, such as one VM, is covered by its call's permit and is never refused.
pub(in crate::server) const SMALL_REPLY_BYTES: usize = 8 << 10;
const PIECE_BYTES: usize = 32 << 10;
/// After this a reply that has not been read gives its memory back.
const TIME_TO_READ: Duration = Duration::from_secs(30);

pub(in crate::server) fn budget() -> Arc<Budget> {
    Budget::new("replies that callers have not read", 40 << 20, 32 << 20)
}

/// Keeps `held` until the reply, or a watch's stream, has been written to the connection.
pub(in crate::server) fn hold_until_sent(
    response: Response,
    held: impl Send + Sync + 'static,
) -> Response {
    let held = Arc::new(held);
    response.map(|body| {
        Body::new(body.map_frame(move |frame| frame.map_data(|data| tie(data, Arc::clone(&held)))))
    })
}

/// Hands over each frame only once the one before it has been written to the connection.
pub(in crate::server) fn one_frame_at_a_time(body: Body) -> Body {
    // A refusal has its status in its headers, which must then be seen to end the stream.
    if body.is_end_stream() {
        return body;
    }
    let state = (body, Arc::new(Semaphore::new(1)));
    let frames = stream::unfold(state, async |(mut body, permits)| {
        let permit = Arc::clone(&permits).acquire_owned().await.ok()?;
        let frame = body.frame().await?.map(|frame| frame.map_data(|data| tie(data, permit)));
        Some((frame, (body, permits)))
    });
    Body::new(StreamBody::new(frames))
}

/// Sends a large reply in pieces, from a task that gives up on a caller who does not read them.
pub(in crate::server) fn in_pieces(body: Body, share: Arc<Share>) -> Body {
    let (pieces, mut received) = mpsc::channel(1);
    let send_all = async move {
        let _share = share;
        let mut frames = BodyStream::new(body);
        while let Some(Ok(frame)) = frames.next().await {
            match frame.into_data() {
                // The pieces are copies, since a slice would keep all of the reply alive.
                Ok(data) => {
                    for piece in data.chunks(PIECE_BYTES) {
                        pieces.send(Frame::data(Bytes::copy_from_slice(piece))).await.ok()?;
                    }
                }
                Err(trailers) => pieces.send(trailers).await.ok()?,
            }
        }
        Some(())
    };
    tokio::spawn(tokio::time::timeout(TIME_TO_READ, send_all));

    // Nothing is sent after trailers, so these are reached only if the task gave up.
    let frames = stream::poll_fn(move |cx| received.poll_recv(cx));
    let frames = frames.chain(stream::once(async { not_read_in_time() }));
    one_frame_at_a_time(Body::new(StreamBody::new(frames.map(io::Result::Ok))))
}

fn not_read_in_time() -> Frame<Bytes> {
    let problem = format!("the caller did not read the reply within {TIME_TO_READ:?}");
    let status = Status::from(Error::new(Reason::DeadlineExceeded, problem));
    let mut trailers = http::HeaderMap::new();
    // Every status of ours fits in headers, and a caller takes trailers with none for a failure.
    let _ = status.add_header(&mut trailers);
    Frame::trailers(trailers)
}

/// The same bytes, which drop `guard` when they are freed.
fn tie(data: Bytes, guard: impl Send + 'static) -> Bytes {
    struct Tied<G> {
        data: Bytes,
        _guard: G,
    }
    impl<G> AsRef<[u8]> for Tied<G> {
        fn as_ref(&self) -> &[u8] {
            &self.data
        }
    }
    Bytes::from_owner(Tied { data, _guard: guard })
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use tokio::time::sleep;

    use super::*;

    #[tokio::test]
    async fn a_frame_waits_until_the_one_before_it_is_freed() {
        let two = stream::iter(["a", "b"].map(io::Result::Ok));
        let mut body = one_frame_at_a_time(Body::from_stream(two));
        let first = body.frame().await;
        assert!(body.frame().now_or_never().is_none());
        drop(first);
        assert_eq!(body.frame().await.unwrap().unwrap().into_data().unwrap(), "b");
    }

    #[tokio::test(start_paused = true)]
    async fn a_reply_that_is_not_read_in_time_gives_its_share_back() {
        let budget = Budget::new("tests", 1, 1);
        let share = Arc::new(budget.take(1).unwrap());
        let mut body = in_pieces(vec![0; 4 * PIECE_BYTES].into(), share);
        sleep(TIME_TO_READ - Duration::from_millis(10)).await;
        assert!(budget.take(1).is_err());
        sleep(Duration::from_millis(20)).await;
        assert!(budget.take(1).is_ok());

        assert!(body.frame().await.unwrap().unwrap().is_data());
        let trailers = body.frame().await.unwrap().unwrap().into_trailers().unwrap();
        let error = Error::from(Status::from_header_map(&trailers).unwrap());
        assert!(error.is(Reason::DeadlineExceeded) && error.is_retryable(), "{error}");
    }
}
