//! Calico's objects. They are read where Calico stores them, since its own API server is optional.

use std::net::IpAddr;

use ipnet::IpNet;
use kube::core::{Expression, ObjectMeta};
use podnet_crds::AddonType;
use podnet_crds::cidr::Family;
use serde_json::Value;

use super::Calico;
use super::objects::{Block, CalicoInstall, CniConfig, DAEMON_SET, IpPool, PoolOwner, Stores};
use crate::addons::Objects;
use crate::api::{Raw, Visitor, annotation, foreign, instant};
use crate::model::{IpBlock, Items, Need, Policy, Selector, Snapshot, Time, WatchedKind, stored_range};

/// The group of the CRDs that Calico stores its objects in.
pub const GROUP: &str = "crd.projectcalico.org";
const POOLS: &str = "ippools.crd.projectcalico.org";

foreign!(NodeSet = "apps", "DaemonSet", "daemonsets";
    |it| &mut own(it).installs => CalicoInstall = install; NAME = DAEMON_SET);
foreign!(ManifestConfig = "", "ConfigMap", "configmaps";
    |it| &mut own(it).manifest_configs => CniConfig = |raw| cni_config(&raw.data["cni_network_config"]);
    NAME = "calico-config"; NEEDS = POOLS);
foreign!(OperatorConfig = "", "ConfigMap", "configmaps";
    |it| &mut own(it).operator_configs => CniConfig = |raw| cni_config(&raw.data["config"]);
    NAME = "cni-config"; NEEDS = POOLS);
foreign!(Namespace = "", "Namespace", "namespaces";
    |it| &mut own(it).namespaces => Vec<String> = |raw| Calico.pins(&raw.metadata); NEEDS = POOLS);
foreign!(Pool = GROUP, "IPPool", "ippools";
    |it| &mut own(it).pools => Option<IpPool> = pool; NEEDS = POOLS);
foreign!(IpamBlock = GROUP, "IPAMBlock", "ipamblocks";
    |it| &mut own(it).blocks => Option<Block> = block; NEEDS = "ipamblocks.crd.projectcalico.org");
foreign!(Affinity = GROUP, "BlockAffinity", "blockaffinities";
    |it| &mut own(it).affinities => Option<IpNet> = |raw| range(&raw.spec["cidr"]);
    NEEDS = "blockaffinities.crd.projectcalico.org");
foreign!(LocalPolicy = GROUP, "NetworkPolicy", "networkpolicies";
    |it| &mut it.addon_policies => Policy = policy; NEEDS = "networkpolicies.crd.projectcalico.org");
foreign!(GlobalPolicy = GROUP, "GlobalNetworkPolicy", "globalnetworkpolicies";
    |it| &mut it.global_policies => Policy = policy; NEEDS = "globalnetworkpolicies.crd.projectcalico.org");
foreign!(LocalSet = GROUP, "NetworkSet", "networksets";
    |it| &mut own(it).network_sets => Policy = policy; NEEDS = "networksets.crd.projectcalico.org");
foreign!(GlobalSet = GROUP, "GlobalNetworkSet", "globalnetworksets";
    |it| &mut own(it).global_network_sets => Policy = policy; NEEDS = "globalnetworksets.crd.projectcalico.org");
foreign!(BgpPeer = GROUP, "BGPPeer", "bgppeers";
    |it| &mut own(it).bgp_peers => () = drop; NEEDS = "bgppeers.crd.projectcalico.org");

fn own(snapshot: &mut Snapshot) -> &mut Stores {
    snapshot.foreign_mut()
}

/// Visits the kinds that a node's readiness rests on.
pub fn for_nodes(visitor: &mut impl Visitor) {
    visitor.visit::<NodeSet>();
    visitor.visit::<Pool>();
}

pub fn each(visitor: &mut impl Visitor) {
    for_nodes(visitor);
    visitor.visit::<ManifestConfig>();
    visitor.visit::<OperatorConfig>();
    visitor.visit::<Namespace>();
    visitor.visit::<IpamBlock>();
    visitor.visit::<Affinity>();
    visitor.visit::<LocalPolicy>();
    visitor.visit::<GlobalPolicy>();
    visitor.visit::<LocalSet>();
    visitor.visit::<GlobalSet>();
    visitor.visit::<BgpPeer>();
}

impl Objects for Calico {
    fn kinds<'a>(&self, snapshot: &'a Snapshot, is_named: bool) -> Vec<WatchedKind<'a>> {
        use Need::{Install, Moves, Readiness};
        let calico = Stores::of(snapshot);
        let tracked: &[Need] = if is_named { &[Readiness, Install, Moves] } else { &[Install] };
        let kinds: [WatchedKind; _] = [
            ("Calico DaemonSet", calico.installs.watch_state(), tracked),
            (
                "Calico ConfigMap",
                calico.manifest_configs.watch_state().max(calico.operator_configs.watch_state()),
                &[Moves],
            ),
            ("IPPool", calico.pools.watch_state(), tracked),
            ("IPAMBlock", calico.blocks.watch_state().max(calico.affinities.watch_state()), &[Moves]),
            ("Calico NetworkPolicy", snapshot.addon_policies.watch_state(), &[Moves]),
            ("GlobalNetworkPolicy", snapshot.global_policies.watch_state(), &[Moves]),
            ("NetworkSet", calico.network_sets.watch_state(), &[Moves]),
            ("GlobalNetworkSet", calico.global_network_sets.watch_state(), &[Moves]),
            ("BGPPeer", calico.bgp_peers.watch_state(), &[Moves]),
            ("Namespace", calico.namespaces.watch_state(), &[Moves]),
        ];
        kinds[..if is_named || calico.install().is_some() { kinds.len() } else { 1 }].into()
    }

    fn accounts_for(&self, group: &str, kind: &str) -> bool {
        // Calico's own API server shows the same objects again.
        let names_others =
            matches!(kind, "BGPPeer" | "BGPConfiguration" | "BGPFilter" | "HostEndpoint" | "FelixConfiguration");
        group == "projectcalico.org" || group == GROUP && !names_others
    }

    /// The pools, by name or range, and the addresses that a Pod or Namespace asks Calico for.
    fn pins(&self, meta: &ObjectMeta) -> Vec<String> {
        let keys = ["ipv4pools", "ipv6pools", "ipAddrs", "ipAddrsNoIpam"];
        let keys = meta.annotations.iter().flat_map(|_| keys).map(|key| format!("cni.projectcalico.org/{key}"));
        let lists = keys.filter_map(|key| serde_json::from_str::<Vec<String>>(annotation(meta, &key)?).ok());
        lists.flatten().collect()
    }

    fn tunnels(&self, node: &ObjectMeta) -> Option<(Vec<IpAddr>, Time)> {
        let addresses = node.annotations.iter().flatten().filter(|(key, _)| is_tunnel(key));
        Some((addresses.filter_map(|(_, text)| text.parse().ok()).collect(), tunnels_written(node)))
    }
}

/// A range, or a single address.
pub fn range(text: &Value) -> Option<IpNet> {
    let text = text.as_str()?;
    stored_range(text).or(text.parse::<IpAddr>().ok().map(IpNet::from))
}

fn is_tunnel(key: &str) -> bool {
    key.contains("projectcalico.org/IPv") && (key.ends_with("TunnelAddr") || key.ends_with("InterfaceAddr"))
}

/// When the writer of its tunnels' addresses last wrote to the Node.
fn tunnels_written(meta: &ObjectMeta) -> Time {
    let writes = meta.managed_fields.iter().flatten().filter(|entry| {
        let annotations =
            entry.fields_v1.iter().filter_map(|fields| fields.0["f:metadata"]["f:annotations"].as_object());
        annotations.flatten().any(|(key, _)| is_tunnel(key))
    });
    writes.filter_map(|entry| instant(entry.time.as_ref())).max().unwrap_or_default()
}

fn install(Raw { metadata, spec, status, .. }: Raw) -> CalicoInstall {
    let node = spec["template"]["spec"]["containers"].items().filter(|container| container["name"] == DAEMON_SET);
    let env: Vec<&Value> = node.flat_map(|container| container["env"].items()).collect();
    let variable = |name: &str| env.iter().find(|variable| variable["name"] == name).map(|it| &it["value"]);
    let count = |field: &str| status[field].as_i64().unwrap_or(0);
    CalicoInstall {
        uses_etcd: variable("DATASTORE_TYPE").map_or(variable("ETCD_ENDPOINTS").is_some(), |kind| kind == "etcdv3"),
        uses_pod_cidrs: variable("USE_POD_CIDR").is_some_and(|value| value == "true"),
        template_generation: annotation(&metadata, "deprecated.daemonset.template.generation")
            .unwrap_or_default()
            .into(),
        all_updated: Some(count("observedGeneration")) >= metadata.generation
            && count("updatedNumberScheduled") >= count("desiredNumberScheduled"),
    }
}

/// The config is a template with placeholders and so no JSON, but its `ipam` object is.
fn cni_config(text: &Value) -> CniConfig {
    let after_key = text.as_str().and_then(|text| text.split_once("\"ipam\"")?.1.split_once(':'));
    let values = after_key.and_then(|(_, rest)| serde_json::Deserializer::from_str(rest).into_iter().next()?.ok());
    let ipam: Value = values.unwrap_or_default();
    let pins = ["ipv4_pools", "ipv6_pools"].iter().flat_map(|key| ipam[key].items()).filter_map(Value::as_str);
    CniConfig { ipam: ipam["type"].as_str().unwrap_or_default().into(), pins: pins.map(String::from).collect() }
}

fn owner(meta: &ObjectMeta) -> Option<PoolOwner> {
    // What was written through Calico's own API has its labels and annotations in this one.
    let inner = annotation(meta, "projectcalico.org/metadata").and_then(|text| serde_json::from_str(text).ok());
    let marks =
        inner.iter().chain([meta]).flat_map(|it: &ObjectMeta| it.labels.iter().chain(&it.annotations).flatten());
    marks.into_iter().find_map(|(key, value)| match (key.as_str(), value.as_str()) {
        ("app.kubernetes.io/managed-by", "tigera-operator") => Some(PoolOwner::Tigera),
        ("app.kubernetes.io/managed-by", "Helm") => Some(PoolOwner::Tool("Helm")),
        ("kustomize.toolkit.fluxcd.io/name", _) => Some(PoolOwner::Tool("Flux")),
        ("argocd.argoproj.io/tracking-id" | "argocd.argoproj.io/instance", _) => Some(PoolOwner::Tool("Argo CD")),
        _ => None,
    })
}

fn pool(Raw { metadata, spec, .. }: Raw) -> Option<IpPool> {
    let cidr = range(&spec["cidr"])?;
    let allows = |wanted: &str| {
        spec["allowedUses"].items().next().is_none() || spec["allowedUses"].items().any(|allowed| allowed == wanted)
    };
    let is_on = |mode: &str| spec[mode] == "Always" || spec[mode] == "CrossSubnet";
    let block_size = spec["blockSize"].as_u64().and_then(|size| size.try_into().ok()).filter(|size| *size > 0);
    Some(IpPool {
        created: instant(metadata.creation_timestamp.as_ref()).unwrap_or_default(),
        cidr,
        block_size: block_size.unwrap_or(AddonType::Calico.default_mask(Family::of_range(cidr))),
        selector: spec["nodeSelector"].as_str().unwrap_or_default().into(),
        disabled: spec["disabled"] == true,
        for_pods: allows("Workload") && spec["assignmentMode"] != "Manual",
        for_tunnels: allows("Tunnel") && (is_on("vxlanMode") || is_on("ipipMode")),
        owner: owner(&metadata),
        spec,
    })
}

fn block(Raw { spec, .. }: Raw) -> Option<Block> {
    let cidr = range(&spec["cidr"])?;
    let allocations = || spec["allocations"].items().enumerate().filter(|(_, attribute)| !attribute.is_null());
    let holder = allocations().next().and_then(|(ordinal, attribute)| {
        let address = cidr.subnets(cidr.max_prefix_len()).ok()?.nth(ordinal)?.addr();
        let about = attribute.as_u64().map_or(&Value::Null, |index| &spec["attributes"][index as usize]);
        let holder = match ["namespace", "pod", "node"].map(|field| about["secondary"][field].as_str()) {
            [Some(namespace), Some(pod), _] => format!("pod {namespace}/{pod}"),
            [.., Some(node)] => format!("node {node}"),
            _ => format!("the handle {}", about["handle_id"]),
        };
        Some(Box::new((address, holder)))
    });
    let node = spec["affinity"].as_str().and_then(|affinity| affinity.strip_prefix("host:")).map(String::from);
    Some(Block { cidr, node, used: allocations().count() as u32, holder })
}

/// A policy or a network set, with each of its lists of ranges as a rule.
fn policy(Raw { spec, .. }: Raw) -> Policy {
    let mut lists = vec![("nets".to_owned(), &spec["nets"])];
    for side in ["ingress", "egress"] {
        for (index, rule) in spec[side].items().enumerate() {
            for (end, list) in ["source", "destination"].into_iter().flat_map(|end| [(end, "nets"), (end, "notNets")]) {
                lists.push((format!("{side}[{index}].{end}.{list}"), &rule[end][list]));
            }
        }
    }
    let blocks =
        |list: &Value| Vec::from_iter(list.items().filter_map(range).map(|cidr| IpBlock { cidr, except: Vec::new() }));
    let texts = lists.iter().flat_map(|(_, list)| list.items()).filter(|text| range(text).is_none());
    let unreadable = texts.filter_map(Value::as_str).map(String::from).collect();
    let rules = lists.into_iter().map(|(name, list)| (name, blocks(list))).filter(|(_, blocks)| !blocks.is_empty());
    let selector = selector(spec["selector"].as_str().unwrap_or_default());
    Policy { selector, rules: rules.collect(), unreadable, ..Policy::default() }
}

/// Selects at least the pods that Calico's selector does: a term that is not a plain test of a label is left out.
fn selector(text: &str) -> Selector {
    let is_key = |key: &str| {
        !["projectcalico.org/", "pcns.", "pcsa."].iter().any(|implicit| key.starts_with(implicit))
            && key.chars().all(|c| c.is_ascii_alphanumeric() || "./-_".contains(c))
    };
    let term = |term: &str| match term.split_once("==") {
        Some((key, value)) => {
            let value = value.trim().trim_matches(['\'', '"']);
            (is_key(key.trim()) && is_key(value)).then(|| Expression::Equal(key.trim().into(), value.into()))
        }
        None => {
            let key = term.trim().strip_prefix("has(")?.strip_suffix(')')?;
            is_key(key).then(|| Expression::Exists(key.into()))
        }
    };
    let is_plain = !text.contains("||") && !text.replace(' ', "").contains("!(");
    if !is_plain {
        return Selector(Some(Default::default()));
    }
    Selector(Some(text.split("&&").filter_map(term).collect()))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_selector_that_is_not_understood_selects_more_and_never_less() {
        let labels = [("app".to_owned(), "web".to_owned())].into();
        for (text, selects) in [
            ("", true),
            ("all()", true),
            ("app == 'web' && has(app)", true),
            ("app == \"db\"", false),
            ("has(host-endpoint)", false),
            ("app == 'db' && tier in {'a'}", false),
            ("app == 'db' || app == 'web'", true),
            ("! (has(a) && app == 'db' && has(b))", true),
            ("projectcalico.org/namespace == 'default'", true),
        ] {
            assert_eq!(super::selector(text).matches(&labels), selects, "{text}");
        }
    }
}
