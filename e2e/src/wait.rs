//! Named waits with a deadline.

use std::cell::Cell;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::interrupt;

const POLL: Duration = Duration::from_millis(300);

thread_local! {
    static PATIENCE: Cell<u32> = const { Cell::new(1) };
}

/// Multiplies the timeout of each later wait of this test.
pub(crate) fn lengthen_waits(factor: u32) {
    PATIENCE.set(factor);
}

/// Shorthand for [`Duration::from_secs`].
pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// Polls until `attempt` succeeds, and returns its value. At the timeout, panics with its last error.
#[track_caller]
pub fn wait_for<T>(name: &str, timeout: Duration, mut attempt: impl FnMut() -> Result<T>) -> T {
    let (start, timeout) = (Instant::now(), timeout * PATIENCE.get());
    loop {
        interrupt::unwind_if_requested();
        match attempt() {
            Ok(value) => return value,
            Err(error) if start.elapsed() >= timeout => {
                panic!("timed out after {timeout:?} waiting for {name}: {error:#}")
            }
            Err(_) => sleep(POLL),
        }
    }
}

/// Polls until `condition` is true, and panics at the timeout.
#[track_caller]
pub fn wait_until(name: &str, timeout: Duration, mut condition: impl FnMut() -> bool) {
    wait_for(name, timeout, || {
        ensure!(condition(), "it never happened");
        Ok(())
    });
}

/// Polls for the whole duration, and panics the first time that `condition` is false.
#[track_caller]
pub fn holds_for(name: &str, duration: Duration, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    loop {
        interrupt::unwind_if_requested();
        assert!(condition(), "\"{name}\" stopped holding after {:?} of {duration:?}", start.elapsed());
        if start.elapsed() >= duration {
            return;
        }
        sleep(POLL);
    }
}
