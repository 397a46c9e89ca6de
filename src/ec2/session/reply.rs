//! Bounds the memory that AWS's replies take: the size of one, and how many large ones are read at
//! once.
//!
//! The SDK reads a reply whole before it parses it, and EC2 does not say in advance how large one
//! will be. If replies drew on one pool of bytes as they grew, they could all wait for each other,
//! half read. So a reply that outgrows its buffer waits for one of a few larger ones. The holder of
//! a buffer of the largest size waits for nothing, and a small reply never waits at all.

use std::{sync::Arc, time::Duration};

use aws_config::SdkConfig;
use aws_smithy_runtime_api::{
    box_error::BoxError,
    client::{
        http::{
            HttpClient, HttpConnector, HttpConnectorFuture, SharedHttpClient, SharedHttpConnector,
            http_client_fn,
        },
        orchestrator::HttpRequest,
    },
};
use aws_smithy_types::body::SdkBody;
use bytes::Bytes;
use futures::{future, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Body, Frame};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

use crate::{Error, Reason, classify::REPLY_TOO_LARGE};

/// Holds a launch's reply, or a look-up of a few VMs.
const SMALL_BYTES: usize = 64 << 10;
/// Holds a page of 1,000 ordinary VMs. For larger ones the driver asks for a shorter page.
const MAX_BYTES: usize = 16 << 20;
/// The size of each kind of buffer, and how many there are.
const BUFFERS: [(usize, usize); 4] = [(512 << 10, 32), (2 << 20, 4), (8 << 20, 2), (MAX_BYTES, 1)];
/// How many replies may wait for a buffer. Each holds a connection, and what it has read so far.
const MAX_WAITING: usize = 128;
/// Below the time-out of a request, so that a wait here is not blamed on AWS.
const MAX_WAIT: Duration = Duration::from_secs(20);

/// The same settings, with an HTTP client that keeps to these bounds.
pub(in crate::ec2) fn bounded(aws: SdkConfig) -> SdkConfig {
    let Some(client) = aws.http_client() else { return aws };
    aws.into_builder().http_client(bounded_client(client)).build()
}

pub(in crate::ec2) fn bounded_client(client: SharedHttpClient) -> SharedHttpClient {
    let buffers = Arc::new(Buffers::new());
    http_client_fn(move |settings, components| {
        let inner = client.http_connector(settings, components);
        SharedHttpConnector::new(Bounded { inner, buffers: Arc::clone(&buffers) })
    })
}

#[derive(Debug)]
struct Bounded {
    inner: SharedHttpConnector,
    buffers: Arc<Buffers>,
}

impl HttpConnector for Bounded {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let (sent, buffers) = (self.inner.call(request), Arc::clone(&self.buffers));
        HttpConnectorFuture::new(async move {
            let mut reply = sent.await?;
            *reply.body_mut() = match buffers.read(reply.take_body()).await {
                Ok((bytes, buffer)) => {
                    // The SDK keeps the reply until it has parsed it.
                    reply.add_extension(buffer.map(Arc::new));
                    SdkBody::from(bytes)
                }
                // Fail the body instead, so that the SDK's error has the status and request id.
                Err(error) => {
                    let failure = future::ready(Err::<Frame<Bytes>, _>(error));
                    SdkBody::from_body_1_x(StreamBody::new(stream::once(failure)))
                }
            };
            Ok(reply)
        })
    }
}

/// The right to hold a buffer of some size. The memory itself is allocated when it is needed.
#[derive(Debug)]
struct Buffers {
    by_size: [(usize, Arc<Semaphore>); BUFFERS.len()],
    waiting: Semaphore,
}

impl Buffers {
    fn new() -> Self {
        Self {
            by_size: BUFFERS.map(|(size, count)| (size, Arc::new(Semaphore::new(count)))),
            waiting: Semaphore::new(MAX_WAITING),
        }
    }

    async fn read(
        &self,
        mut body: SdkBody,
    ) -> Result<(Vec<u8>, Option<OwnedSemaphorePermit>), BoxError> {
        let declared = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
        let (mut bytes, mut limit, mut buffer) = (Vec::new(), SMALL_BYTES, None);
        while let Some(frame) = body.frame().await {
            let Ok(data) = frame?.into_data() else { continue };
            let needed = declared.max(bytes.len() + data.len());
            if needed > limit {
                let (size, larger) = self.take(needed).await?;
                // Reserve exactly, or the vector would double to up to twice the size.
                bytes.reserve_exact(if needed == declared { needed } else { size } - bytes.len());
                (limit, buffer) = (size, Some(larger));
            }
            bytes.extend_from_slice(&data);
        }
        Ok((bytes, buffer))
    }

    /// Waits for the smallest buffer that holds `needed` bytes, and returns it with its size.
    async fn take(&self, needed: usize) -> Result<(usize, OwnedSemaphorePermit), Error> {
        let Some((size, free)) = self.by_size.iter().find(|(size, _)| needed <= *size) else {
            return Err(Error::new(Reason::UnreadableReply, REPLY_TOO_LARGE));
        };
        let overloaded = || {
            Error::new(Reason::Overloaded, "the driver is at its limit of large replies from AWS")
        };
        let _waiting = self.waiting.try_acquire().map_err(|_| overloaded())?;
        match timeout(MAX_WAIT, Arc::clone(free).acquire_owned()).await {
            Ok(Ok(buffer)) => Ok((*size, buffer)),
            _ => Err(overloaded()),
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, StreamExt, future::join_all};
    use tokio::time::{Instant, sleep};

    use super::*;

    /// A body as EC2 sends it: in chunks, with no length.
    fn chunked(bytes: usize) -> SdkBody {
        static ZEROS: [u8; 32 << 10] = [0; 32 << 10];
        let starts = stream::iter((0..bytes).step_by(ZEROS.len()));
        let chunks = starts.then(move |start| async move {
            tokio::task::yield_now().await;
            let chunk = Bytes::from_static(&ZEROS[..ZEROS.len().min(bytes - start)]);
            Ok::<_, BoxError>(Frame::data(chunk))
        });
        SdkBody::from_body_1_x(StreamBody::new(chunks))
    }

    fn driver_error<T>(result: Result<T, BoxError>) -> Error {
        *result.err().unwrap().downcast().unwrap()
    }

    #[tokio::test]
    async fn a_reply_may_have_16_mib_whether_or_not_it_says_its_length() {
        let buffers = Buffers::new();
        for body in [chunked, |bytes| SdkBody::from(vec![0; bytes])] {
            let (bytes, _) = buffers.read(body(MAX_BYTES)).await.unwrap();
            assert_eq!((bytes.len(), bytes.capacity()), (MAX_BYTES, MAX_BYTES));
            assert!(crate::classify::is_reply_too_large(&driver_error(
                buffers.read(body(MAX_BYTES + 1)).await
            )));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn more_replies_than_there_are_buffers_take_turns() {
        let buffers = Buffers::new();
        let read_and_parse = async |_| {
            let _reply = buffers.read(chunked(5 << 20)).await.unwrap();
            sleep(Duration::from_millis(100)).await;
        };
        let began = Instant::now();
        join_all((0..40).map(read_and_parse)).await;
        assert_eq!(began.elapsed(), Duration::from_secs(2), "two at a time");
    }

    #[tokio::test(start_paused = true)]
    async fn with_every_buffer_taken_a_small_reply_is_read_and_others_wait_within_limits() {
        let buffers = Buffers::new();
        let _taken = join_all((0..BUFFERS[0].1).map(|_| buffers.take(1))).await;
        buffers.read(chunked(SMALL_BYTES)).await.unwrap();

        let one_more = || buffers.read(SdkBody::from(vec![0; SMALL_BYTES + 1]));
        let mut waiting: Vec<_> = (0..MAX_WAITING).map(|_| Box::pin(one_more())).collect();
        assert!(waiting.iter_mut().all(|reply| reply.now_or_never().is_none()));
        let began = Instant::now();
        assert!(driver_error(one_more().await).is(Reason::Overloaded) && began.elapsed().is_zero());
        assert!(driver_error(waiting.remove(0).await).is(Reason::Overloaded));
        assert_eq!(began.elapsed(), MAX_WAIT);
    }
}
