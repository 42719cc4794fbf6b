//! Lets as many tests run at once as the cores can carry, the longest first, and records the time of each.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fs::{self, OpenOptions};
use std::io::Write;
use std::sync::{LazyLock, Mutex, MutexGuard};
use std::time::{Duration, Instant};
use std::{env, thread};

use crate::paths::profile_dir;
use crate::{secs, wait_until};

/// A test's load is one for its control plane and one for each node.
/// With more, the cores are never idle, and Kubernetes' own timeouts begin to fail tests.
const LOAD_PER_CORE: u32 = 7;
const LOAD_PER_GIB: u32 = 2;
/// A cluster is busiest as it starts, so starts are kept this far apart.
const SPACING: Duration = secs(2);

/// Found once, before any cluster has taken memory.
static CAPACITY: LazyLock<u32> = LazyLock::new(capacity);

/// The time that a test is expected to take, and its name.
type Place = (Reverse<u64>, String);

struct Queue {
    waiting: BTreeSet<Place>,
    load: u32,
    last_start: Option<Instant>,
}

fn queue() -> MutexGuard<'static, Queue> {
    static QUEUE: Mutex<Queue> = Mutex::new(Queue { waiting: BTreeSet::new(), load: 0, last_start: None });
    QUEUE.lock().expect("no holder panics")
}

impl Queue {
    fn admit(&mut self, place: &Place, load: u32, capacity: u32) -> bool {
        let has_room = self.load == 0 || self.load + load <= capacity;
        let is_spaced = self.last_start.is_none_or(|start| start.elapsed() >= SPACING);
        if self.waiting.first() != Some(place) || !has_room || !is_spaced {
            return false;
        }
        self.waiting.remove(place);
        self.load += load;
        self.last_start = Some(Instant::now());
        true
    }
}

/// A running test. It ends with the test's thread.
struct Turn {
    test: String,
    load: u32,
    start: Instant,
}

thread_local! {
    static TURN: RefCell<Option<Turn>> = const { RefCell::new(None) };
}

impl Drop for Turn {
    fn drop(&mut self) {
        queue().load -= self.load;
        let line = format!("{} {}\n", self.test, self.start.elapsed().as_secs());
        let path = profile_dir().with_file_name("e2e-times");
        let file = OpenOptions::new().create(true).append(true).open(&path);
        if let Err(error) = file.and_then(|mut file| file.write_all(line.as_bytes())) {
            eprintln!("cannot write {}: {error}", path.display());
        }
    }
}

/// The test that this thread runs, which gives the thread its name. The demo and the benchmarks have none.
pub(crate) fn current_test() -> Option<String> {
    thread::current().name().filter(|name| name.contains("::")).map(str::to_owned)
}

/// Waits until the machine has room for this test, with a cluster of that many nodes. Starting a
/// [`Cluster`](crate::Cluster) does so too. A test that has its turn keeps it.
pub fn take_turn(nodes: u32) {
    let Some(test) = current_test() else { return };
    if TURN.with_borrow(Option::is_some) {
        return count_nodes(nodes);
    }
    let (place, load, capacity) = ((Reverse(expected_seconds(&test)), test.clone()), 1 + nodes, *CAPACITY);
    queue().waiting.insert(place.clone());
    // Tests that start together must all be in the queue before the first leaves it.
    thread::sleep(Duration::from_millis(200));
    wait_until("the test's turn", secs(3 * 3600), || queue().admit(&place, load, capacity));
    TURN.set(Some(Turn { test, load, start: Instant::now() }));
}

/// Raises this test's load to that of so many nodes. It never waits, since the test's deadlines are running.
pub(crate) fn count_nodes(nodes: u32) {
    TURN.with_borrow_mut(|turn| {
        let Some(turn) = turn else { return };
        let more = (1 + nodes).saturating_sub(turn.load);
        turn.load += more;
        queue().load += more;
    });
}

fn capacity() -> u32 {
    if let Ok(load) = env::var("PODNET_LOAD") {
        return load.parse().expect("PODNET_LOAD is a number");
    }
    let cores = thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
    (LOAD_PER_CORE * cores).min(LOAD_PER_GIB * available_gib().unwrap_or(cores))
}

fn available_gib() -> Option<u32> {
    let memory = fs::read_to_string("/proc/meminfo").ok()?;
    let line = memory.lines().find(|line| line.starts_with("MemAvailable:"))?;
    let kib: u64 = line.split_whitespace().nth(1)?.parse().ok()?;
    u32::try_from(kib >> 20).ok()
}

/// A test that `e2e/times` lacks may be long.
fn expected_seconds(test: &str) -> u64 {
    for line in include_str!("../times").lines() {
        if let Some((name, seconds)) = line.split_once(' ')
            && name == test
        {
            return seconds.parse().expect("each line of e2e/times is a name and seconds");
        }
    }
    u64::MAX
}
