//! The cloud on a TCP port: AWS's APIs and the control API side by side.

use std::{io, net::SocketAddr, time::Duration};

use axum::{Router, body::Body};
use http::{Request, Response};
use http_body_util::{BodyExt, Limited};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpListener, task::JoinSet};
use tokio_util::task::AbortOnDropHandle;
use tower::ServiceExt;

use crate::testkit::mock::{Cloud, control::routes};

const MAX_BODY: usize = 1 << 20;
/// A thousand clients that connect at once must not wait for their SYNs to be sent again.
const BACKLOG: u32 = 4096;

/// A cloud that is being served. Dropping it closes the port and every connection.
#[derive(Debug)]
pub struct Server {
    addr: SocketAddr,
    _task: AbortOnDropHandle<()>,
}

impl Server {
    /// Where it listens.
    pub fn addr(&self) -> SocketAddr {
        self.addr
    }

    /// Its endpoint, for `AWS_ENDPOINT_URL`.
    pub fn url(&self) -> String {
        format!("http://{}", self.addr)
    }
}

impl Cloud {
    /// Serves the cloud on `addr`. Port 0 picks a free one.
    pub async fn spawn(&self, addr: SocketAddr) -> io::Result<Server> {
        let listener = crate::process::tcp::listen(addr, BACKLOG)?;
        let addr = listener.local_addr()?;
        let task = AbortOnDropHandle::new(tokio::spawn(accept(self.clone(), listener)));
        Ok(Server { addr, _task: task })
    }
}

async fn accept(cloud: Cloud, listener: TcpListener) {
    let control = routes::router(cloud.clone());
    let mut connections = JoinSet::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of file descriptors, most likely.
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        let _ = stream.set_nodelay(true);
        let (cloud, control) = (cloud.clone(), control.clone());
        let service = service_fn(move |request| route(cloud.clone(), control.clone(), request));
        connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        while connections.try_join_next().is_some() {}
    }
}

/// An error makes hyper close the connection with no reply.
async fn route(
    cloud: Cloud,
    control: Router,
    request: Request<Incoming>,
) -> io::Result<Response<Body>> {
    if request.uri().path().starts_with(routes::PREFIX) {
        let Ok(response) = control.oneshot(request).await;
        return Ok(response);
    }
    let (head, body) = request.into_parts();
    let body = Limited::new(body, MAX_BODY).collect().await.map_err(io::Error::other)?;
    let response = cloud.answer(Request::from_parts(head, body.to_bytes())).await;
    Ok(response.ok_or(io::ErrorKind::ConnectionAborted)?.map(Body::from))
}
