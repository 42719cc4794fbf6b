//! The callers. None of them retries.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use podnet_e2e::{Mark, interrupt};

use crate::{postgres, protocol};

const INTERVAL: Duration = Duration::from_millis(50);

pub fn call(target: SocketAddr, size: usize) -> Result<()> {
    println!("{}", protocol::call(target, size)?);
    Ok(())
}

/// Exchanges `size` bytes again and again over one connection, until the time is up or SIGTERM arrives.
pub fn hold(target: SocketAddr, duration: Duration, size: usize) -> Result<()> {
    let stream = protocol::connect(target)?;
    let start = Instant::now();
    println!("holding {}", protocol::exchange(&stream, 0, start)?);
    while start.elapsed() < duration && !interrupt::requested() {
        thread::sleep(INTERVAL);
        protocol::exchange(&stream, size, Instant::now())
            .with_context(|| format!("broke after {:?}", start.elapsed()))?;
    }
    println!("held for {:?}", start.elapsed());
    Ok(())
}

/// Calls until `until` or SIGTERM, each call in its own thread, then lets those in flight finish.
pub fn load(log: &str, until: SystemTime, targets: &[SocketAddr]) -> Result<()> {
    let log = &open_log(log)?;
    let interval = match std::env::var("TRAFFIC_INTERVAL_MS") {
        Ok(millis) => Duration::from_millis(millis.parse().context("TRAFFIC_INTERVAL_MS")?),
        Err(_) => INTERVAL,
    };
    thread::scope(|scope| {
        let mut next = Instant::now();
        while SystemTime::now() < until && !interrupt::requested() {
            for &target in targets {
                scope.spawn(move || log_call(log, target, |own| call_by_port(target, own)));
            }
            // After a stall, carry on at the same rate rather than catch up in a burst.
            next = Instant::now().max(next + interval);
            thread::sleep(next.saturating_duration_since(Instant::now()));
        }
    });
    Ok(())
}

/// Sends datagrams from one socket until `until` or SIGTERM, as a metrics or syslog client does.
pub fn flow(log: &str, until: SystemTime, target: SocketAddr) -> Result<()> {
    let (log, socket) = (open_log(log)?, udp_socket(target)?);
    while SystemTime::now() < until && !interrupt::requested() {
        log_call(&log, target, |_| protocol::exchange_datagram(&socket, target));
        thread::sleep(INTERVAL);
    }
    Ok(())
}

/// A stock server does not tell the source that it saw, so its answer begins with the caller's `own` address.
fn call_by_port(target: SocketAddr, own: &str) -> Result<String> {
    match target.port() {
        80 | 30080 => protocol::ask(target, "GET / HTTP/1.0\r\n\r\n", "HTTP/1.1 200").map(|_| format!("{own} page")),
        5432 => postgres::count_up(target).map(|count| format!("{own} {count}")),
        6379 => protocol::ask(target, "INCR count\r\n", ":").map(|count| format!("{own} {count}")),
        _ => protocol::call(target, 0),
    }
}

fn open_log(path: &str) -> Result<File> {
    OpenOptions::new().create(true).append(true).open(path).with_context(|| format!("open {path}"))
}

/// Appends the call's line in one write, so that lines never interleave.
fn log_call(mut log: &File, target: SocketAddr, call: impl FnOnce(&str) -> Result<String>) {
    let start = Mark::now().millis();
    let own = own_address(target).map_or("-".to_owned(), |address| address.to_string());
    let answer = call(&own);
    let outcome = answer.map_or_else(|error| format!("lost {error:#}"), |line| format!("ok {line}"));
    log.write_all(format!("{start} {target} {own} {outcome}\n").as_bytes()).expect("the log is writable");
}

/// The source address that the kernel picks for a target. Connecting a UDP socket sends nothing.
fn own_address(target: SocketAddr) -> io::Result<IpAddr> {
    let socket = udp_socket(target)?;
    socket.connect(target)?;
    Ok(socket.local_addr()?.ip())
}

fn udp_socket(target: SocketAddr) -> io::Result<UdpSocket> {
    UdpSocket::bind(if target.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" })
}
