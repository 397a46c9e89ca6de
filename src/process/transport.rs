//! Addresses, and the connections that come in on them.

pub mod tls;
mod unix;

use std::{
    fmt, io,
    net::{SocketAddr, ToSocketAddrs},
    path::PathBuf,
    pin::Pin,
    str::FromStr,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures::{Stream, StreamExt};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpListener,
    sync::{OwnedSemaphorePermit, Semaphore},
};
use tonic::transport::server::Connected;

use super::tcp::{self, BACKLOG, cannot_listen};

/// Lack of file descriptors lasts a while, and trying again at once would spin.
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(250);

/// `HOST:PORT` or `unix:///path`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

pub enum Listener {
    Tcp(TcpListener),
    Unix(unix::Socket),
}

pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

/// A connection, which holds one of its listener's permits until it closes.
pub struct Connection {
    io: Box<dyn Io>,
    _permit: OwnedSemaphorePermit,
}

impl Address {
    /// Whether only this host, or this pod, can reach it.
    pub fn is_local(&self) -> bool {
        match self {
            Self::Tcp(address) => address.ip().to_canonical().is_loopback(),
            Self::Unix(_) => true,
        }
    }
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let address = match text.strip_prefix("unix:") {
            Some(path) => {
                let path = path.strip_prefix("//").unwrap_or(path);
                std::path::absolute(path).ok().map(Self::Unix)
            }
            None => {
                let resolved = text.to_socket_addrs().into_iter().flatten();
                resolved.min_by_key(SocketAddr::is_ipv6).map(Self::Tcp)
            }
        };
        address.ok_or("expected HOST:PORT, such as 127.0.0.1:50051, or unix:///path")
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix(path) => write!(f, "unix://{}", path.display()),
        }
    }
}

impl Listener {
    pub async fn bind(address: &Address) -> io::Result<Self> {
        let bound = match address {
            Address::Tcp(socket) => tcp::listen(*socket, BACKLOG).map(Self::Tcp),
            Address::Unix(path) => unix::Socket::bind(path).await.map(Self::Unix),
        };
        bound.map_err(|error| cannot_listen(address, &error))
    }

    pub fn address(&self) -> io::Result<Address> {
        match self {
            Self::Tcp(listener) => listener.local_addr().map(Address::Tcp),
            Self::Unix(socket) => Ok(Address::Unix(socket.path().to_owned())),
        }
    }

    /// Connections that are ready for HTTP, at most `limit` open at once. Others wait to be accepted.
    pub fn incoming(
        self,
        tls: Option<tls::Acceptor>,
        limit: usize,
    ) -> impl Stream<Item = io::Result<Connection>> + Send {
        let tls = tls.map(Arc::new);
        let permits = Arc::new(Semaphore::new(limit));
        let accepted = futures::stream::unfold((self, permits), async |(listener, permits)| {
            let permit = permits.clone().acquire_owned().await.ok()?;
            Some(((listener.accept().await, permit), (listener, permits)))
        });
        let handshakes = accepted.map(move |((io, peer), permit)| {
            let tls = tls.clone();
            async move {
                let io = match tls {
                    Some(tls) => tls.accept(io, peer).await?,
                    None => io,
                };
                Ok(Connection { io, _permit: permit })
            }
        });
        // Handshakes run concurrently, so that a peer that stalls in one delays no other.
        handshakes.buffer_unordered(limit)
    }

    async fn accept(&self) -> (Box<dyn Io>, Option<SocketAddr>) {
        loop {
            let error = match self {
                Self::Tcp(listener) => match listener.accept().await {
                    Ok((stream, peer)) => {
                        // It fails only for a peer that has gone, which the first read will show.
                        let _ = stream.set_nodelay(true);
                        return (Box::new(stream), Some(peer));
                    }
                    Err(error) => error,
                },
                Self::Unix(socket) => match socket.accept().await {
                    Ok(stream) => return (Box::new(stream), None),
                    Err(error) => error,
                },
            };
            if error.kind() != io::ErrorKind::ConnectionAborted {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
            }
        }
    }
}

impl Connected for Connection {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_and_sockets_are_local() {
        for (text, local) in [
            ("127.0.0.1:1", true),
            ("localhost:1", true),
            ("[::1]:1", true),
            ("[::ffff:127.0.0.1]:1", true),
            ("unix:///run/driver.sock", true),
            ("unix:driver.sock", true),
            ("0.0.0.0:1", false),
            ("[::]:1", false),
            ("192.0.2.1:1", false),
        ] {
            assert_eq!(text.parse::<Address>().unwrap().is_local(), local, "{text}");
        }
        for text in ["", "50051", "127.0.0.1", "127.0.0.1:70000", "unix://", "/run/driver.sock"] {
            assert!(text.parse::<Address>().is_err(), "{text}");
        }
    }
}
