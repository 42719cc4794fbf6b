//! The server.

use std::net::{Ipv6Addr, TcpListener, UdpSocket};
use std::sync::mpsc;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result};
use podnet_e2e::interrupt;

use crate::protocol;

/// kube-proxy sends calls to a pod for a moment after its SIGTERM, so a well-behaved server waits for this long without one.
/// It counts ticks, so that time in which it got no CPU, and so answered nothing, is not taken for quiet.
const QUIET_TICKS: u32 = 20;
const TICK: Duration = Duration::from_millis(100);

pub fn serve(port: u16) -> Result<()> {
    let name = fs::read_to_string("/proc/sys/kernel/hostname")?.trim().to_owned();
    let listener = TcpListener::bind((Ipv6Addr::UNSPECIFIED, port)).with_context(|| format!("listen on {port}"))?;
    let socket = UdpSocket::bind((Ipv6Addr::UNSPECIFIED, port)).with_context(|| format!("bind UDP port {port}"))?;
    let own_name = name.clone();
    thread::spawn(move || protocol::answer_datagrams(&socket, &own_name));
    let (answered, calls) = mpsc::sync_channel(1);
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let (name, answered) = (name.clone(), answered.clone());
            thread::spawn(move || protocol::answer(stream, &name, &answered));
        }
    });
    while !interrupt::requested() {
        thread::sleep(TICK);
    }
    while (0..QUIET_TICKS).any(|_| calls.recv_timeout(TICK).is_ok()) {}
    Ok(())
}
