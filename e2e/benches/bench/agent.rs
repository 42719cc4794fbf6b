//! What the real agent on node1 holds, receives and does.

use std::sync::{Arc, Mutex};

use kube::Client;
use podnet_e2e::{Cluster, secs, wait_for};
use tokio::task::JoinSet;

use crate::fleet::{self, Fleet};
use crate::{api, process};

/// The agent's peak memory in MiB since the last call.
pub fn take_peak(cluster: &Cluster) -> f64 {
    process::peak_in(&cluster.on_node(1, "cd /proc/$(pgrep -f '^podnet agent'); cat status; echo 5 >clear_refs"))
}

/// How many packets that agent sends in a second, over 20 s: probes, answers, and knocks at its peers' hosts.
pub fn probes_a_second(cluster: &Cluster) -> f64 {
    let script = "nft 'table inet count { chain knocks { type filter hook output priority 0; oif != lo ct state new tcp dport 10250 counter; }; }'
        sent() { ip -json -statistics link show podnet-check1 | sed 's/.*\"tx\":{[^}]*\"packets\":\\([0-9]*\\).*/\\1/'; }
        before=$(sent); sleep 20; echo $(($(sent) - before)) $(nft list table inet count | sed -n 's/.*packets \\([0-9]*\\).*/\\1/p')
        nft delete table inet count";
    cluster
        .on_node(1, script)
        .split(' ')
        .map(|count| count.parse::<f64>().expect("the script prints counts"))
        .sum::<f64>()
        / 20.0
}

/// The same two watches that the agent has.
pub struct Inbox {
    received: Arc<Mutex<(usize, usize)>>,
    watches: [JoinSet<()>; 2],
}

impl Inbox {
    /// Starts counting.
    pub fn open(client: &Client) -> Self {
        let received = Arc::new(Mutex::new((0, 0)));
        let own = format!("{}fieldSelector=metadata.name=node1", api::NODE_NETWORKS);
        let watches = [api::PEER_TABLE, &own].map(|path| {
            let received = received.clone();
            api::watch(client, path, move |event| {
                let mut received = received.lock().expect("no holder panics");
                *received = (received.0 + 1, received.1 + event.len() + 1);
            })
        });
        Self { received, watches }
    }

    /// The events so far, and their size in KiB.
    pub fn close(mut self) -> (f64, f64) {
        assert!(self.watches.iter_mut().all(|watch| watch.try_join_next().is_none()), "a watch ended early");
        let (events, bytes) = *self.received.lock().expect("no holder panics");
        (events as f64, bytes as f64 / 1024.0)
    }
}

/// Adds one peer. Returns how many changes the kernel then announces on podnet's device, and how many are not that peer's.
pub fn add_peer(cluster: &Cluster, fleet: &mut Fleet) -> (f64, f64) {
    let (index, log) = (fleet.nodes, format!("/run/monitor-{}", fleet.nodes));
    let monitor = cluster.on_node(1, &format!("timeout 120 ip monitor route neigh address >{log} 2>&1 & echo $!"));
    fleet.grow(index + 1);
    let subnet = wait_for("the new peer's route", secs(90), || {
        let subnet =
            cluster.try_kubectl(&["get", "nodenetwork", &fleet::node_name(index), "-o", "jsonpath={..cidr}"])?;
        cluster.try_on_node(1, &format!("grep -q '^{subnet} ' {log}")).map(|_| subnet)
    });
    // Longer than the agent's resync, which must find nothing more to do.
    let changes = cluster.on_node(1, &format!("sleep 7; kill {monitor}; grep podnet0 {log}"));
    let own = [&subnet, subnet.trim_end_matches("/24"), &fleet::node_address(index)].map(|start| format!("{start} "));
    let others = changes.lines().filter(|line| !own.iter().any(|start| line.starts_with(start)));
    (changes.lines().count() as f64, others.inspect(|line| eprintln!("    not this peer's: {line}")).count() as f64)
}
