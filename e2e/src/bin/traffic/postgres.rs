//! As much of PostgreSQL's protocol as one write needs, for a server that trusts the caller.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use anyhow::{Context, Result, bail};
use podnet_e2e::CALL_DEADLINE;

use crate::protocol;

/// Protocol 3.0, and the user.
const STARTUP: &[u8] = b"\0\x03\0\0user\0postgres\0\0";
const QUERY: &[u8] = b"UPDATE counter SET count = count + 1 RETURNING count\0";

/// Adds one to the counter over a new connection. Returns the count once the write is committed.
pub fn count_up(target: SocketAddr) -> Result<String> {
    let stream = protocol::connect(target)?;
    stream.set_read_timeout(Some(CALL_DEADLINE))?;
    send(&stream, b"", STARTUP)?;
    read_until_ready(&stream)?;
    send(&stream, b"Q", QUERY)?;
    let count = read_until_ready(&stream)?.context("the answer has no row")?;
    send(&stream, b"X", b"").ok();
    Ok(count)
}

fn send(mut stream: &TcpStream, kind: &[u8], body: &[u8]) -> Result<()> {
    let length = (body.len() as u32 + 4).to_be_bytes();
    stream.write_all(&[kind, &length, body].concat()).context("send")
}

/// Reads messages until the server is ready for a query. Returns the value of the row among them, if any.
fn read_until_ready(mut stream: &TcpStream) -> Result<Option<String>> {
    let mut value = None;
    loop {
        let mut header = [0; 5];
        stream.read_exact(&mut header).context("receive")?;
        let [kind, length @ ..] = header;
        let mut body = vec![0; u32::from_be_bytes(length).saturating_sub(4) as usize];
        stream.read_exact(&mut body).context("receive")?;
        match kind {
            b'Z' => return Ok(value),
            // A row has the number of its columns and the first one's length before that column's text.
            b'D' => value = body.get(6..).map(|text| String::from_utf8_lossy(text).into_owned()),
            b'E' => bail!("the server said {}", String::from_utf8_lossy(&body).replace(['\0', '\n'], " ")),
            _ => {}
        }
    }
}
