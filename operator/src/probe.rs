//! What runs inside a probe pod: an echo server, and the checks that the operator asks for.

use std::io::{Error, ErrorKind, Result};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use futures::StreamExt;
use socket2::{Domain, Protocol, Socket, Type};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::time::timeout;

use crate::prelude::*;

/// Enough for several full segments at any MTU in use.
const ECHO_BYTES: usize = 32 * 1024;
/// Each try's deadline. Only an attempt that fails them all has failed.
const TRIES: [Duration; 3] = [Duration::from_millis(300), Duration::from_millis(700), Duration::from_millis(2000)];
/// A query for the root's name servers, without recursion, so that the DNS server answers by itself.
const DNS_QUERY: [u8; 17] = [0x70, 0x6e, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 2, 0, 1];

/// Tells each caller the address that it came from, and echoes what it sends.
pub async fn serve() -> Result<()> {
    let anywhere = [SocketAddr::from((Ipv6Addr::UNSPECIFIED, ECHO_PORT)), (Ipv4Addr::UNSPECIFIED, ECHO_PORT).into()];
    let listener = TcpListener::bind(&anywhere[..]).await?;
    loop {
        let (mut stream, caller) = listener.accept().await?;
        tokio::spawn(timeout(Duration::from_secs(5), async move {
            let mut payload = vec![0; ECHO_BYTES];
            stream.read_exact(&mut payload).await?;
            stream.write_all(format!("{}\n", caller.ip().to_canonical()).as_bytes()).await?;
            stream.write_all(&payload).await
        }));
    }
}

/// Reads a line of attempts, and prints a line with the failure of each.
pub async fn run() -> anyhow::Result<()> {
    let mut line = String::new();
    std::io::stdin().read_line(&mut line)?;
    let attempts: Vec<Attempt> = serde_json::from_str(&line)?;
    let mtu: usize = std::fs::read_to_string("/sys/class/net/eth0/mtu")?.trim().parse()?;
    let failures: Failures =
        futures::stream::iter(attempts).map(|attempt| retry(attempt, mtu)).buffered(512).collect().await;
    println!("{}", serde_json::json!(failures));
    Ok(())
}

async fn retry(attempt: Attempt, mtu: usize) -> Option<String> {
    let mut failure = None;
    for deadline in TRIES {
        failure = Some(match timeout(deadline, try_once(attempt, mtu)).await {
            Ok(Ok(())) => return None,
            Ok(Err(error)) => {
                tokio::time::sleep(TRIES[0]).await;
                error.to_string()
            }
            Err(_) => "no answer".into(),
        });
    }
    failure
}

async fn try_once(attempt: Attempt, mtu: usize) -> Result<()> {
    match attempt {
        Attempt::Connect(socket) => TcpStream::connect(socket).await.map(drop),
        Attempt::Resolve(socket) => exchange(socket, Protocol::UDP, &DNS_QUERY).await,
        Attempt::Ping(address) => {
            // The kernel fills in the identifier and checksum, and forbids fragmenting until a router asks for it.
            let (protocol, echo_request, header) =
                if address.is_ipv4() { (Protocol::ICMPV4, 8, 20) } else { (Protocol::ICMPV6, 128, 40) };
            let mut packet = vec![0; mtu.clamp(576, 65000) - header];
            packet[0] = echo_request;
            exchange((address, 0).into(), protocol, &packet).await
        }
        Attempt::Echo(address) => echo(address).await,
    }
}

async fn exchange(peer: SocketAddr, protocol: Protocol, packet: &[u8]) -> Result<()> {
    let socket = Socket::new(Domain::for_address(peer), Type::DGRAM, Some(protocol))?;
    socket.set_nonblocking(true)?;
    socket.connect(&peer.into())?;
    let socket = UdpSocket::from_std(socket.into())?;
    socket.send(packet).await?;
    socket.recv(&mut [0; 64]).await.map(drop)
}

async fn echo(address: IpAddr) -> Result<()> {
    let mut stream = BufReader::new(TcpStream::connect((address, ECHO_PORT)).await?);
    let (own, mut payload, mut seen) = (stream.get_ref().local_addr()?.ip(), vec![0; ECHO_BYTES], String::new());
    stream.write_all(&payload).await?;
    stream.read_line(&mut seen).await?;
    stream.read_exact(&mut payload).await?;
    if seen.trim().parse() == Ok(own) {
        return Ok(());
    }
    Err(Error::new(ErrorKind::InvalidData, format!("the source address was rewritten to {}", seen.trim())))
}
