//! Runs programs, and reads the connections that the kernel tracks.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, ensure};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

/// A program that ended badly.
#[derive(Debug, thiserror::Error)]
#[error("{program} failed: {complaint}")]
pub struct Failed {
    program: String,
    pub code: Option<i32>,
    complaint: String,
}

/// What a program prints.
pub async fn run(program: &str, args: &[&str], input: &str) -> anyhow::Result<String> {
    let mut command = Command::new(program);
    command.args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().with_context(|| format!("cannot run {program}"))?;
    let finish = async {
        child.stdin.take().context("no stdin")?.write_all(input.as_bytes()).await?;
        anyhow::Ok(child.wait_with_output().await?)
    };
    let output =
        tokio::time::timeout(Duration::from_secs(20), finish).await.with_context(|| format!("{program} hangs"))??;
    let complaint = String::from_utf8_lossy(&output.stderr).trim().into();
    ensure!(output.status.success(), Failed { program: program.into(), code: output.status.code(), complaint });
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// An address's family, as `conntrack` names it.
pub fn family_of(address: IpAddr) -> &'static str {
    if address.is_ipv4() { "ipv4" } else { "ipv6" }
}

/// The far ends of the open TCP connections whose replies come to `own`, or only of those with a `translated` source.
pub async fn connections_from(own: IpAddr, translated: bool) -> anyhow::Result<Vec<IpAddr>> {
    let family = family_of(own);
    let args = ["-L", "-f", family, "-p", "tcp", "--state", "ESTABLISHED", "--reply-dst", &own.to_string()];
    let listing = run("conntrack", &args, "").await?;
    let is_wanted =
        |line: &&str| !translated || line.split(' ').find(|it| it.starts_with("src=")) != Some(&format!("src={own}"));
    let replier = |line: &str| line.split(' ').filter_map(|word| word.strip_prefix("src=")).nth(1)?.parse().ok();
    Ok(Vec::from_iter(BTreeSet::from_iter(listing.lines().filter(is_wanted).filter_map(replier))))
}

/// The sources that have lately sent to a UDP port of the host.
pub async fn udp_senders(own: IpAddr, port: u16) -> anyhow::Result<Vec<IpAddr>> {
    let (address, port) = (own.to_string(), port.to_string());
    let args = ["-L", "-f", family_of(own), "-p", "udp", "--orig-dst", &address, "--orig-port-dst", &port];
    let sender = |line: &str| line.split(' ').find_map(|word| word.strip_prefix("src="))?.parse().ok();
    Ok(run("conntrack", &args, "").await?.lines().filter_map(sender).collect())
}
