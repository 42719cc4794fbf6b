//! Makes one attempt, once.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use anyhow::{Context, Result, ensure};
use http_body_util::Empty;
use hyper::body::Bytes;
use hyper::header::USER_AGENT;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use kube::client::ConfigExt;
use podnet_crds::cidr::Family;
use rustix::net::sockopt;
use socket2::{Domain, Protocol, SockRef, Socket, Type};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpStream, UdpSocket};

use crate::host::probes::wire::{Message, POD_PORTS, TO_PORT};
use crate::model::{Attempt, ECHO_PORT};

/// Enough for several full segments at any MTU in use.
pub const ECHO_BYTES: usize = 32 * 1024;
/// The most that is read of a target's reply. Its headers must fit, and its body is never looked at.
const REPLY_BYTES: usize = 64 * 1024;
/// A query for the root's name servers, without recursion, so that the DNS server answers by itself.
const DNS_QUERY: [u8; 17] = [0x70, 0x6e, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 2, 0, 1];

pub async fn make(attempt: &Attempt) -> Result<()> {
    match attempt {
        Attempt::Connect(socket) => drop(TcpStream::connect(socket).await?),
        Attempt::Call(address) => drop(TcpStream::connect(address).await?),
        Attempt::Get(url) => get(url).await?,
        Attempt::Lookup(name) => drop(tokio::net::lookup_host((name.as_str(), 0)).await?),
        Attempt::Resolve(socket) => exchange(*socket, Protocol::UDP, None, &DNS_QUERY).await?,
        Attempt::Ping(address) => {
            // The kernel fills in the identifier and checksum, and forbids fragmenting until a router asks for it.
            let (protocol, echo_request, header) =
                if address.is_ipv4() { (Protocol::ICMPV4, 8, 20) } else { (Protocol::ICMPV6, 128, 40) };
            let mut packet = vec![0; usize::from(sends(*address)?) - header];
            packet[0] = echo_request;
            exchange((*address, 0).into(), protocol, None, &packet).await?;
        }
        Attempt::Reach(address) => {
            let message = Message { is_answer: false, is_full: true, accepts: accepts()?, token: 0 };
            let (port, payload) = (fastrand::u16(POD_PORTS), message.encode(Family::of(*address), sends(*address)?));
            exchange((*address, TO_PORT).into(), Protocol::UDP, Some(port), &payload).await?;
        }
        Attempt::Echo(address) => visit(*address, ECHO_BYTES).await?.check()?,
        Attempt::Transfer(address) => _ = visit(*address, ECHO_BYTES).await?,
        Attempt::Source(address) => visit(*address, 0).await?.check()?,
    }
    Ok(())
}

fn bounded(mtu: u32) -> u16 {
    mtu.clamp(576, 65000) as u16
}

/// The largest packet that this pod takes.
fn accepts() -> Result<u16> {
    Ok(bounded(std::fs::read_to_string("/sys/class/net/eth0/mtu")?.trim().parse()?))
}

/// The largest that it sends to an address in one piece, which is less while the MTU changes.
fn sends(address: IpAddr) -> Result<u16> {
    let peer = SocketAddr::new(address, TO_PORT);
    let socket = Socket::new(Domain::for_address(peer), Type::DGRAM, None)?;
    socket.connect(&peer.into())?;
    Ok(bounded(if address.is_ipv4() { sockopt::ip_mtu(socket) } else { sockopt::ipv6_mtu(socket) }?))
}

async fn exchange(peer: SocketAddr, protocol: Protocol, port: Option<u16>, packet: &[u8]) -> Result<()> {
    let socket = Socket::new(Domain::for_address(peer), Type::DGRAM, Some(protocol))?;
    socket.set_nonblocking(true)?;
    if let Some(port) = port {
        let any: IpAddr = if peer.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        socket.set_reuse_address(true)?;
        socket.bind(&SocketAddr::new(any, port).into())?;
    }
    socket.connect(&peer.into())?;
    let socket = UdpSocket::from_std(socket.into())?;
    socket.send(packet).await?;
    Ok(socket.recv(&mut [0; 64]).await.map(drop)?)
}

/// This pod's address, and the one that a probe pod saw a call come from.
struct SourceAddresses {
    own: IpAddr,
    seen: IpAddr,
}

impl SourceAddresses {
    fn check(self) -> Result<()> {
        ensure!(self.seen == self.own, "the source address was rewritten to {}", self.seen);
        Ok(())
    }
}

/// Has a probe pod echo so many bytes.
///
/// It sends before it reads, since the probe pods of an earlier release say nothing until they have it all.
async fn visit(address: IpAddr, bytes: usize) -> Result<SourceAddresses> {
    let (mut stream, mut payload) = (TcpStream::connect((address, ECHO_PORT)).await?, vec![0; bytes]);
    // One full segment goes alone. With offloads, a burst crosses virtual links in one piece, whatever their MTU.
    let (first, rest) = payload.split_at(bytes.min(SockRef::from(&stream).tcp_mss()? as usize));
    stream.set_nodelay(true)?;
    stream.write_all(first).await?;
    stream.write_all(rest).await?;
    let (own, mut stream, mut line) = (stream.local_addr()?.ip(), BufReader::new(stream), String::new());
    (&mut stream).take(64).read_line(&mut line).await?;
    let seen: IpAddr = line.trim().parse().ok().context("something other than a probe pod answered")?;
    stream.read_exact(&mut payload).await?;
    Ok(SourceAddresses { own, seen })
}

/// As kubelet's probes do, it checks no certificate: it sends nothing secret, and asks only whether it is let in.
async fn get(url: &str) -> Result<()> {
    let uri: hyper::Uri = url.parse()?;
    let mut tls = kube::Config::new(uri.clone());
    (tls.accept_invalid_certs, tls.root_cert) = (true, Some(Vec::new()));
    let client =
        Client::builder(TokioExecutor::new()).http1_max_buf_size(REPLY_BYTES).build(tls.rustls_https_connector()?);
    let request = hyper::Request::get(uri).header(USER_AGENT, "podnet-probe").body(Empty::<Bytes>::new())?;
    let status = client.request(request).await?.status();
    ensure!(status.as_u16() < 400, "HTTP {}", status.as_u16());
    Ok(())
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    /// The outcome of a GET from a server that sends `start`, and then `more` for as long as it is read.
    async fn reply(start: &'static str, more: &'static str) -> Result<(), String> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/healthz#top", listener.local_addr().unwrap());
        tokio::spawn(async move {
            let (mut stream, _) = listener.accept().await?;
            let _request = stream.read(&mut [0; 1024]).await?;
            stream.write_all(start.as_bytes()).await?;
            while stream.write_all(more.repeat(1000).as_bytes()).await.is_ok() {}
            anyhow::Ok(())
        });
        get(&url).await.map_err(|error| error.root_cause().to_string())
    }

    #[tokio::test]
    async fn only_the_status_counts_and_nothing_that_the_server_wrote_is_repeated() {
        assert_eq!(reply("HTTP/1.1 200 OK\r\n\r\n", "secret").await, Ok(()));
        assert_eq!(reply("HTTP/1.1 302 Found\r\nLocation: /x\r\n\r\n", "secret").await, Ok(()));
        assert_eq!(reply("HTTP/1.1 403 secret\r\n\r\n", "secret").await, Err("HTTP 403".into()));
        for endless in ["HTTP/1.1 200 OK\r\nX: ", "SSH-2.0-"] {
            assert!(!reply(endless, "secret").await.unwrap_err().contains("secret"));
        }
    }
}
