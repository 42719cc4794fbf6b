//! The addons that podnet recognises and cannot move, and the engines that enforce policy beside an addon.

use serde_json::Value;

use super::{Program, ProgramContainer};
use crate::model::{Enforcement, ObjectRef, Record, Running, Snapshot, flag, variable};

/// The keys that are kept of ConfigMaps in podnet's namespace. One that has the first key of a row is an addon's.
pub const SETTINGS: [&[&str]; 2] = [
    &["net-conf.json", "cni-conf.json"],
    &[
        "ipam",
        "cluster-pool-ipv4-cidr",
        "cluster-pool-ipv6-cidr",
        "cni-chaining-mode",
        "enable-policy",
        "policy-cidr-match-mode",
    ],
];

const FROM_THE_CLOUD: &str = "add a pod range to the cluster's network, and replace the node pools";

/// Bundles come first.
pub const OTHERS: [Program; 14] = [
    Program {
        beside: &["calico-node", "hardened-calico"],
        possible: "move it to plain Calico with Calico's own migration, after which podnet can change the range",
        inspect: canal,
        ..Program::enforcing("Canal", &["flannel", "flanneld", "kube-flannel"])
    },
    Program {
        enforces: Some(Enforcement::ByIdentity),
        possible: "add a range to its pool, which it can do while it runs, or change the range by its own means",
        inspect: cilium,
        ..Program::network("Cilium", &["cilium", "cilium-agent"])
    },
    Program::enforcing("Antrea", &["antrea-agent", "antrea-agent-ubuntu"]),
    Program::enforcing("Kube-OVN", &["kube-ovn"]),
    Program::enforcing("OVN-Kubernetes", &["ovnkube-node", "ovnkube-controller"]),
    Program::enforcing("OpenShift SDN", &["openshift-sdn-node", "sdn"]),
    Program { inspect: kube_router, ..Program::enforcing("kube-router", &["kube-router"]) },
    Program {
        inspect: |it, found| found.record = it.record("POD_SUBNET", variable(it.container, "POD_SUBNET")),
        ..Program::enforcing("kindnet", &["kindnetd", "kindnet-cni", "kindnet"])
    },
    Program { possible: FROM_THE_CLOUD, ..Program::network("AWS VPC CNI", &["amazon-k8s-cni", "aws-node"]) },
    Program { possible: FROM_THE_CLOUD, ..Program::network("Azure CNI", &["azure-cns"]) },
    Program { possible: FROM_THE_CLOUD, ..Program::network("Terway", &["terway"]) },
    Program {
        inspect: aws_policy_agent,
        ..Program::engine("AWS's network policy agent", &["aws-network-policy-agent"])
    },
    Program::engine("Azure NPM", &["azure-npm"]),
    Program::engine("kube-network-policies", &["kube-network-policies"]),
];

/// The managed clouds whose default network runs no pod, by the start of a label of their Nodes.
const CLOUDS: [(&str, &str); 2] =
    [("cloud.google.com/gke-nodepool", "GKE's own network"), ("kubernetes.azure.com/cluster", "AKS's own network")];

fn is_on(flag: Option<String>, default: bool) -> bool {
    flag.map_or(default, |value| matches!(&*value.to_lowercase(), "true" | "t" | "1"))
}

fn aws_policy_agent(it: &ProgramContainer, found: &mut Running) {
    if !is_on(it.flag("enable-network-policy"), false) {
        found.enforces = None;
    }
}

fn canal(it: &ProgramContainer, found: &mut Running) {
    let maps = it.snapshot.maps.in_namespace(it.namespace()).filter(|(key, _)| key.contains("canal"));
    found.record = maps.into_iter().find_map(|(key, _)| {
        let config: Value = serde_json::from_str(it.snapshot.addon_setting(key, "net-conf.json")?).ok()?;
        let ranges = ["Network", "IPv6Network"].map(|field| config[field].as_str().unwrap_or_default());
        Record::new(ObjectRef::new("ConfigMap", key), "net-conf.json", &ranges.join(","))
    });
}

fn cilium(it: &ProgramContainer, found: &mut Running) {
    let map = format!("{}/cilium-config", it.namespace());
    let setting = |key| it.snapshot.addon_setting(&map, key).unwrap_or_default();
    found.is_network = matches!(setting("cni-chaining-mode"), "" | "none" | "portmap");
    if setting("enable-policy") == "never" {
        found.enforces = None;
    } else if setting("policy-cidr-match-mode").contains("pods") {
        found.enforces = Some(Enforcement::ByAddress);
    }
    let pools = ["cluster-pool-ipv4-cidr", "cluster-pool-ipv6-cidr"].map(setting).join(",");
    let record = Record::new(ObjectRef::new("ConfigMap", &map), "cluster pool", &pools);
    found.record = if setting("ipam") == "cluster-pool" { record } else { None };
    found.is_independent = false;
}

fn kube_router(it: &ProgramContainer, found: &mut Running) {
    found.is_network = is_on(it.flag("run-router"), true);
    if !is_on(it.flag("run-firewall"), true) {
        found.enforces = None;
    }
    found.is_independent = !found.is_network;
}

fn of_node(name: &'static str, node: &str, possible: &'static str) -> Running {
    Running { name, object: ObjectRef::node(node), possible, ..Running::unnamed() }
}

/// What k3s runs inside its own process.
pub fn embedded(snapshot: &Snapshot) -> Vec<Running> {
    let mut servers = snapshot.nodes.iter().filter_map(|(name, node)| Some((name, node.server.as_ref()?)));
    let Some((node, server)) = servers.find(|(_, server)| server.is_k3s) else { return Vec::new() };
    let mut running = Vec::new();
    if flag(&server.words, "flannel-backend") != Some("none") {
        let possible = "start k3s with --flannel-backend=none on a new cluster, and install podnet there";
        running.push(of_node("k3s Flannel", node, possible));
    }
    if !is_on(flag(&server.words, "disable-network-policy").map(String::from), false) {
        running.push(Running {
            is_network: false,
            is_independent: true,
            enforces: Some(Enforcement::ByAddress),
            ..of_node("k3s's policy controller", node, "")
        });
    }
    running
}

/// The network of a managed cloud, for a cluster where no other is seen.
pub fn of_cloud(snapshot: &Snapshot) -> Option<Running> {
    snapshot.nodes.iter().find_map(|(node, found)| {
        let (_, name) = CLOUDS.iter().find(|(label, _)| found.labels.contains_key(label))?;
        Some(of_node(name, node, FROM_THE_CLOUD))
    })
}
