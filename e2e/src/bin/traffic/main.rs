//! Test traffic: a server that reports the source address it sees, and four kinds of caller.

mod callers;
mod postgres;
mod protocol;
mod server;

use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, bail};
use podnet_e2e::interrupt;

const USAGE: &str = "usage:
  traffic serve PORT                  answer TCP and UDP on both families; after SIGTERM, exit once calls stop
  traffic call ADDRESS:PORT [BYTES]   make one call; print the source that the server saw, and its name
  traffic hold ADDRESS:PORT SECONDS [BYTES]
                                      keep calling over one connection; fail if it breaks
  traffic load LOG UNTIL TARGET,...   call each target 20 times a second until the Unix time UNTIL;
                                      one on port 80 or 30080 is asked for a page, and one on 5432 or 6379 to count up;
                                      TRAFFIC_INTERVAL_MS sets another pace
  traffic flow LOG UNTIL TARGET       the same with UDP datagrams, all from one source port";

fn main() -> ExitCode {
    interrupt::catch();
    let args: Vec<String> = std::env::args().skip(1).collect();
    match run(&args.iter().map(String::as_str).collect::<Vec<_>>()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("traffic: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(args: &[&str]) -> Result<()> {
    match *args {
        ["serve", port] => server::serve(port.parse().context("PORT")?),
        ["call", target] => callers::call(address(target)?, 0),
        ["call", target, size] => callers::call(address(target)?, size.parse().context("BYTES")?),
        ["hold", target, time] => callers::hold(address(target)?, seconds(time)?, 0),
        ["hold", target, time, size] => callers::hold(address(target)?, seconds(time)?, size.parse().context("BYTES")?),
        ["load", log, until, targets] => {
            let targets = targets.split(',').map(address).collect::<Result<Vec<_>>>()?;
            callers::load(log, UNIX_EPOCH + seconds(until)?, &targets)
        }
        ["flow", log, until, target] => callers::flow(log, UNIX_EPOCH + seconds(until)?, address(target)?),
        _ => bail!(USAGE),
    }
}

fn address(text: &str) -> Result<SocketAddr> {
    text.parse().with_context(|| format!("{text} is not ADDRESS:PORT"))
}

fn seconds(text: &str) -> Result<Duration> {
    let seconds: u32 = text.parse().with_context(|| format!("{text} is not a number of seconds"))?;
    Ok(Duration::from_secs(seconds.into()))
}
