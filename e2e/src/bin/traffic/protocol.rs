//! A request is a 32-bit length and that many bytes. Its answer is the line `SOURCE NAME`, then the same
//! bytes. A connection carries any number of requests. Any UDP datagram is answered with that line alone.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream, UdpSocket};
use std::sync::mpsc::SyncSender;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use podnet_e2e::CALL_DEADLINE;

const MAX_PAYLOAD: usize = 16 << 20;
/// Short, so that a flow with no answers still keeps its conntrack entry busy.
const DATAGRAM_DEADLINE: Duration = Duration::from_millis(250);

/// Answers one connection until the caller closes it or falls silent.
pub fn answer(mut stream: TcpStream, name: &str, answered: &SyncSender<()>) -> Result<()> {
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(Duration::from_secs(30)))?;
    stream.set_write_timeout(Some(Duration::from_secs(30)))?;
    let header = format!("{} {name}\n", stream.peer_addr()?.ip().to_canonical());
    loop {
        let mut length = [0; 4];
        stream.read_exact(&mut length)?;
        let length = u32::from_be_bytes(length) as usize;
        ensure!(length <= MAX_PAYLOAD, "the payload is too large");
        let mut reply = header.clone().into_bytes();
        reply.resize(header.len() + length, 0);
        stream.read_exact(&mut reply[header.len()..])?;
        stream.write_all(&reply)?;
        answered.try_send(()).ok();
    }
}

/// Answers each datagram, for ever.
pub fn answer_datagrams(socket: &UdpSocket, name: &str) {
    loop {
        if let Ok((_, caller)) = socket.recv_from(&mut [0; 1]) {
            socket.send_to(format!("{} {name}", caller.ip().to_canonical()).as_bytes(), caller).ok();
        }
    }
}

/// Sends one datagram, and returns the next answer.
pub fn exchange_datagram(socket: &UdpSocket, target: SocketAddr) -> Result<String> {
    let mut answer = [0; 512];
    socket.set_read_timeout(Some(DATAGRAM_DEADLINE))?;
    socket.send_to(b"?", target).context("send")?;
    let length = socket.recv(&mut answer).context("receive")?;
    Ok(String::from_utf8_lossy(&answer[..length]).into_owned())
}

pub fn connect(target: SocketAddr) -> Result<TcpStream> {
    let stream = TcpStream::connect_timeout(&target, CALL_DEADLINE).context("connect")?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

/// Sends one request, and returns the answer's line if all of it arrives within the deadline from `start`.
pub fn exchange(mut stream: &TcpStream, size: usize, start: Instant) -> Result<String> {
    ensure!(size <= MAX_PAYLOAD, "a payload is at most {MAX_PAYLOAD} bytes");
    let left = || CALL_DEADLINE.checked_sub(start.elapsed()).context("the deadline passed");
    let payload: Vec<u8> = (0..size).map(|index| (index % 251) as u8).collect();
    stream.set_write_timeout(Some(left()?))?;
    stream.write_all(&[&(size as u32).to_be_bytes(), &payload[..]].concat()).context("send")?;

    stream.set_read_timeout(Some(left()?))?;
    let mut reader = BufReader::new(stream);
    let (mut line, mut echo) = (String::new(), vec![0; size]);
    reader.read_line(&mut line).context("receive")?;
    ensure!(line.pop() == Some('\n'), "the server closed the connection");
    reader.read_exact(&mut echo).context("receive")?;
    ensure!(echo == payload, "the payload came back changed");
    left()?;
    Ok(line)
}

/// Makes one request over a new connection.
pub fn call(target: SocketAddr, size: usize) -> Result<String> {
    let start = Instant::now();
    exchange(&connect(target)?, size, start)
}

/// Sends a request of another protocol over a new connection. Returns what follows `start` in the answer's first line.
pub fn ask(target: SocketAddr, request: &str, start: &str) -> Result<String> {
    let (mut stream, mut line) = (connect(target)?, String::new());
    stream.set_read_timeout(Some(CALL_DEADLINE))?;
    stream.write_all(request.as_bytes()).context("send")?;
    BufReader::new(stream).read_line(&mut line).context("receive")?;
    Ok(line.strip_prefix(start).with_context(|| format!("the answer is {line:?}"))?.trim().into())
}
