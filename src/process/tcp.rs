//! The one way in which this project's programs listen on TCP.

use std::{
    fmt, io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
};

use socket2::SockRef;
use tokio::net::{TcpListener, TcpSocket};

/// How many connections may wait to be accepted.
pub const BACKLOG: u32 = 1024;

/// Listens on `address`, where up to `backlog` connections may wait to be accepted.
///
/// `[::]` means every address that the host has, of either family. A manifest cannot know whether its
/// pod will get IPv4, IPv6 or both, or run on a kernel without IPv6, so one address must suit them all.
/// `0.0.0.0` stays IPv4 alone.
pub fn listen(mut address: SocketAddr, backlog: u32) -> io::Result<TcpListener> {
    let socket = if address.ip() == Ipv6Addr::UNSPECIFIED {
        dual_stack_socket().or_else(|_| {
            address.set_ip(Ipv4Addr::UNSPECIFIED.into());
            TcpSocket::new_v4()
        })
    } else if address.is_ipv6() {
        TcpSocket::new_v6()
    } else {
        TcpSocket::new_v4()
    }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(backlog)
}

/// Adds the address to the error of a failed bind.
pub fn cannot_listen(address: &dyn fmt::Display, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot listen on {address}: {error}"))
}

/// Fails on a kernel without IPv6.
fn dual_stack_socket() -> io::Result<TcpSocket> {
    let socket = TcpSocket::new_v6()?;
    // The default is a setting of the host: net.ipv6.bindv6only.
    SockRef::from(&socket).set_only_v6(false)?;
    Ok(socket)
}
