//! The files through which the agent starts and stops an addon's own pod, and the HTTP that it asks it with.

use std::time::Duration;

use anyhow::{Context, ensure};
use podnet_crds::AddonType;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::disk::Disk;

/// One addon's orders on this host.
pub struct OrderFile<'a>(pub &'a Disk, pub AddonType);

impl OrderFile<'_> {
    fn path(&self, file: &str) -> String {
        format!("{:?}/{file}", self.1).to_lowercase()
    }

    /// The verb, `run` or `clean`, and the ranges of the last order.
    fn last(&self) -> Option<(String, String)> {
        let text = self.0.read_state(&self.path("orders"))?;
        let mut words = text.split_whitespace().map(String::from);
        Some((words.next()?, words.next().unwrap_or_default()))
    }

    /// Has the addon run. `terms` are its ranges, and whatever else its start script reads.
    pub fn run(&self, terms: &str) -> anyhow::Result<()> {
        self.0.write_state(&self.path("orders"), &format!("run {terms}\n"))
    }

    /// Whether it has been told to leave.
    pub fn is_leaving(&self) -> bool {
        self.last().is_some_and(|(verb, _)| verb == "clean")
    }

    /// Has the addon take its network in `ranges` off the host. Returns whether that has happened.
    pub fn clean(&self, ranges: &str) -> anyhow::Result<bool> {
        self.0.write_state(&self.path("orders"), &format!("clean {ranges}\n"))?;
        Ok(self.present().is_none())
    }

    /// The ranges in which the addon may still have a network on this host.
    pub fn present(&self) -> Option<String> {
        let cleaned = self.is_leaving() && self.0.read_state(&self.path("cleaned")).is_some();
        self.last().map(|(_, ranges)| ranges).filter(|_| !cleaned)
    }
}

/// The body of a successful reply from an addon on 127.0.0.1.
pub async fn request(port: u16, method: &str, path: &str) -> anyhow::Result<String> {
    let exchange = async {
        let mut stream = TcpStream::connect(("127.0.0.1", port)).await?;
        stream.write_all(format!("{method} {path} HTTP/1.0\r\nAccept: application/json\r\n\r\n").as_bytes()).await?;
        let mut reply = String::new();
        stream.take(64 << 20).read_to_string(&mut reply).await?;
        let (head, body) = reply.split_once("\r\n\r\n").context("its reply is cut short")?;
        ensure!(
            head.split(' ').nth(1).is_some_and(|code| code.starts_with('2')),
            "{}",
            head.lines().next().unwrap_or_default()
        );
        Ok(body.to_owned())
    };
    tokio::time::timeout(Duration::from_secs(3), exchange).await.context("it does not answer")?
}
