//! What runs inside a probe pod: an echo server, and the attempts that the operator or `podnet check` asks for.

mod calls;

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use calls::ECHO_BYTES;
use futures::StreamExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::time::timeout;

use crate::model::{Attempt, ECHO_PORT, Failures, clip};

/// Each try's deadline in milliseconds. Only an attempt that fails them all has failed.
const TRIES: [u64; 3] = [300, 700, 2000];
/// The same where a name is looked up, and the server may be far away or busy.
const PATIENT_TRIES: [u64; 3] = [2000, 3000, 6000];

/// Tells each caller the address that it came from, and echoes what it sends.
pub async fn serve() -> anyhow::Result<()> {
    let anywhere = [SocketAddr::from((Ipv6Addr::UNSPECIFIED, ECHO_PORT)), (Ipv4Addr::UNSPECIFIED, ECHO_PORT).into()];
    let listener = TcpListener::bind(&anywhere[..]).await?;
    loop {
        let (mut stream, caller) = listener.accept().await?;
        tokio::spawn(timeout(Duration::from_secs(5), async move {
            stream.write_all(format!("{}\n", caller.ip().to_canonical()).as_bytes()).await?;
            let mut payload = vec![0; ECHO_BYTES];
            stream.read_exact(&mut payload).await?;
            stream.write_all(&payload).await
        }));
    }
}

/// Reads a line of attempts, and prints a line with the failure of each.
pub async fn run() -> anyhow::Result<()> {
    let mut line = String::new();
    std::io::stdin().read_line(&mut line)?;
    let attempts: Vec<Attempt> = serde_json::from_str(&line)?;
    let failures: Failures = futures::stream::iter(&attempts).map(retry).buffered(512).collect().await;
    println!("{}", serde_json::json!(failures));
    Ok(())
}

async fn retry(attempt: &Attempt) -> Option<String> {
    let (mut failure, is_named) = (None, matches!(attempt, Attempt::Lookup(_) | Attempt::Get(_) | Attempt::Call(_)));
    for deadline in if is_named { PATIENT_TRIES } else { TRIES } {
        failure = Some(match timeout(Duration::from_millis(deadline), calls::make(attempt)).await {
            Ok(Ok(())) => return None,
            Ok(Err(error)) => {
                tokio::time::sleep(Duration::from_millis(TRIES[0])).await;
                clip(&error.root_cause().to_string(), 120)
            }
            Err(_) => "no answer".into(),
        });
    }
    failure
}
