//! Whether the hosts' links and kernels can carry a new backend, MTU or family, by what their agents report.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use podnet_crds::cidr::{self, Family};
use podnet_crds::{Backend, Datapath, NetworkConfigSpec, Severity, Uplink};

use crate::manifests::selects;
use crate::model::{Cluster, Finding, Install, Node, ObjectRef, Reason, State, Template, pod_mtus, some_of};
use crate::plan::Change;

/// A node that has the network, with its agent's word on its host.
struct NodeUplink<'a> {
    name: &'a str,
    node: &'a Node,
    uplink: Option<&'a Uplink>,
}

impl NodeUplink<'_> {
    fn address(&self, family: Family) -> Option<IpAddr> {
        self.node.addresses.iter().copied().find(|address| Family::of(*address) == family)
    }
}

/// One finding for all the nodes that `lack` something. `say` is given their names, and what the first of them lacks.
fn naming<T>(
    sites: &[NodeUplink],
    lack: impl Fn(&NodeUplink) -> Option<T>,
    say: impl FnOnce(ObjectRef, String, T) -> Finding,
) -> Option<Finding> {
    let mut lacking = sites.iter().filter_map(|site| Some((site.name, lack(site)?)));
    let (first, what) = lacking.next()?;
    Some(say(ObjectRef::node(first), some_of([first].into_iter().chain(lacking.map(|(name, _)| name))), what))
}

/// The findings for a change of a network that Builtin carries.
pub fn findings(cluster: &Cluster, spec: &NetworkConfigSpec, change: &Change) -> Vec<Finding> {
    let (added, template) = (change.added_family(), Template::new(spec, &Install::default()));
    if change.from.addon != change.to.addon || added.is_none() && change.datapath.is_none() {
        return Vec::new();
    }
    let datapath = change.datapath.map(|it| it.to).or(cluster.snapshot.state().and_then(State::datapath));
    let datapath = datapath.or(Datapath::from_spec(spec)).unwrap_or_default();
    let nodes =
        cluster.snapshot.nodes.iter().filter(|(_, node)| selects(&template, node) && !node.addresses.is_empty());
    let site = |(name, node)| NodeUplink { name, node, uplink: cluster.report(name).and_then(|it| it.uplink.as_ref()) };
    let sites = Vec::from_iter(nodes.map(site));

    let is_direct = datapath.backend == Backend::HostGateway;
    let switches = change.datapath.is_some_and(|it| it.switches());
    let families = change.to.families().into_iter().filter(|family| added == Some(*family) || is_direct && switches);
    let mut findings = Vec::from_iter(mtu(&sites, datapath, change.to.range(Family::V6).is_some()));
    for family in families {
        findings.extend(no_address(&sites, family, is_direct));
        if is_direct {
            findings.extend(no_shared_link(&sites, family));
        }
    }
    if added == Some(Family::V6) {
        findings.extend(ipv6_disabled(&sites));
    }
    findings.extend(unreported(&sites));
    findings
}

fn ipv6_disabled(sites: &[NodeUplink]) -> Option<Finding> {
    let lacks_ipv6 = |site: &NodeUplink| site.uplink.is_some_and(|it| !it.ipv6).then_some(());
    naming(sites, lacks_ipv6, |node, names, ()| {
        let fix = "set net.ipv6.conf.default.disable_ipv6 to 0, and boot without ipv6.disable=1";
        Reason::IPv6Disabled.error(node, format!("the kernel of {names} gives new interfaces no IPv6: {fix}"))
    })
}

fn unreported(sites: &[NodeUplink]) -> Option<Finding> {
    let is_unreported = |site: &NodeUplink| site.uplink.is_none().then_some(());
    naming(sites, is_unreported, |node, names, ()| {
        let message = format!("unknown: no agent has reported the link of {names}, so it was not checked yet");
        Reason::Unknown.note(node, message)
    })
}

fn mtu(sites: &[NodeUplink], datapath: Datapath, has_ipv6: bool) -> Option<Finding> {
    let misfit = |site: &NodeUplink| {
        let outer = site.address(Family::V4).or(site.address(Family::V6))?;
        let mtus = pod_mtus(site.uplink?.mtu, outer, datapath.backend, has_ipv6);
        (!mtus.contains(&datapath.mtu.unwrap_or(*mtus.end()))).then_some(mtus)
    };
    naming(sites, misfit, |node, names, mtus| {
        let message = format!(
            "{datapath} does not fit {names}, where pods need an MTU of at least {} and the link carries at most {}: \
             fix spec.addon.mtu, or raise the MTU of the nodes' links first",
            mtus.start(),
            mtus.end()
        );
        Reason::InvalidMTU.error(node, message)
    })
}

fn no_address(sites: &[NodeUplink], family: Family, is_direct: bool) -> Option<Finding> {
    naming(
        sites,
        |site| site.address(family).is_none().then_some(()),
        |node, names, ()| {
            let (severity, effect) = if is_direct {
                (Severity::Error, "which HostGateway routes to")
            } else {
                (Severity::Risk, "so pods there may reach only other pods by it, and NodePorts do not answer in it")
            };
            let message =
                format!("the Node {names} has no {family} address, {effect}: give kubelet one with --node-ip");
            Reason::NoAddress.with(severity, node, message)
        },
    )
}

fn no_shared_link(sites: &[NodeUplink], family: Family) -> Option<Finding> {
    // Nodes on one link report the same ranges, so each link is compared with the nodes only once.
    let mut strangers: BTreeMap<&[IpNet], [Option<&str>; 2]> = BTreeMap::new();
    for ranges in sites.iter().filter_map(|site| Some(site.uplink?.ranges.as_slice())) {
        let is_outside =
            |site: &&NodeUplink| site.address(family).is_some_and(|address| !cidr::covers(ranges, address));
        let mut outside = sites.iter().filter(is_outside).map(|site| site.name);
        strangers.entry(ranges).or_insert_with(|| [outside.next(), outside.next()]);
    }
    let stranger = |site: &NodeUplink| {
        site.address(family)?;
        let outside = strangers.get(site.uplink?.ranges.as_slice())?;
        outside.iter().flatten().find(|name| **name != site.name).map(|name| name.to_string())
    };
    naming(sites, stranger, |node, _, other| {
        let message = format!(
            "{} reaches {other} only through a router in {family}, and HostGateway needs every node on one link: use \
             VXLAN, or move the nodes onto one subnet",
            node.key
        );
        Reason::NoSharedLink.error(node, message)
    })
}
