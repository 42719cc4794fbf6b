//! The kernel's queues from which the policy engines read packets.

/// A queue, with the names of the gate's chains that fill it: before routing, after it, and for the host itself.
#[derive(Clone, Copy)]
pub struct Queue {
    pub number: u16,
    pub chains: [&'static str; 3],
}

/// In the order in which they are tried. A pod has two engines, and in a rollout a node has two pods.
pub const QUEUES: [Queue; 4] = [
    Queue { number: 9750, chains: ["prerouting-0", "postrouting-0", "input-0"] },
    Queue { number: 9751, chains: ["prerouting-1", "postrouting-1", "input-1"] },
    Queue { number: 9752, chains: ["prerouting-2", "postrouting-2", "input-2"] },
    Queue { number: 9753, chains: ["prerouting-3", "postrouting-3", "input-3"] },
];

/// A queue that an engine reads. An engine begins to once it has listed the pods, the namespaces and the policies.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reader {
    pub queue: u16,
    /// How many packets wait for a verdict.
    pub waiting: u32,
    /// A count of the verdicts so far, which wraps.
    pub answered: u32,
}

/// Those of [`QUEUES`] that are read now.
pub fn readers() -> Vec<Reader> {
    // The kernel makes the file when the first program opens a queue.
    let listing = std::fs::read_to_string("/proc/net/netfilter/nfnetlink_queue").unwrap_or_default();
    listing.lines().filter_map(parse).filter(|it| QUEUES.iter().any(|queue| queue.number == it.queue)).collect()
}

fn parse(line: &str) -> Option<Reader> {
    let columns = Vec::from_iter(line.split_whitespace());
    let [queue, _port, waiting, _mode, _range, _dropped, _undelivered, sent, ..] = columns[..] else { return None };
    let (waiting, sent): (u32, u32) = (waiting.parse().ok()?, sent.parse().ok()?);
    Some(Reader { queue: queue.parse().ok()?, waiting, answered: sent.wrapping_sub(waiting) })
}
