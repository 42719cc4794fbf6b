//! A second copy of the pods' host ports. No I/O.
//!
//! portmap writes its rules once, as a pod starts, so a reload of the firewall ends them for good. These come after
//! portmap's, and so see only the connections that it no longer translates.

use std::net::IpAddr;

use ipnet::IpNet;
use netlink_packet_netfilter::nftables::InetHookNumber;
use podnet_crds::cidr::Family;
use serde_json::Value;

use super::{Chain, Effect, Rule, SCTP, TCP, Test, UDP};
use crate::host::cni::attachments::{Attachment, HostPort};
use crate::model::Items;

pub const TABLE: &str = "podnet-host-ports";

/// Whether a CNI config has host ports, with no condition on them that the copy would leave out.
pub fn is_plain(config: &Value) -> bool {
    let mut plugins = config["plugins"].items();
    plugins.any(|it| it["type"] == "portmap" && it["conditionsV4"].is_null() && it["conditionsV6"].is_null())
}

fn translation(port: &HostPort, pod: IpAddr) -> Option<Rule> {
    let protocol = match port.protocol.to_lowercase().as_str() {
        "tcp" | "" => TCP,
        "udp" => UDP,
        "sctp" => SCTP,
        _ => return None,
    };
    let mut tests = vec![Test::Protocol(protocol), Test::Port(port.host_port), Test::ToHost];
    if !port.host_ip.is_empty() {
        let own: IpAddr = port.host_ip.parse().ok().filter(|own| Family::of(*own) == Family::of(pod))?;
        if !own.is_unspecified() {
            tests.push(Test::To(own.into()));
        }
    }
    if port.host_port == 0 {
        return None;
    }
    Some(Rule::new(Family::of(pod), tests, [Effect::SetDestination((pod, port.container_port).into())]))
}

/// The chains for these pods. There are none while no pod has a host port.
pub fn chains<'a>(pods: impl Iterator<Item = &'a Attachment>) -> Vec<Chain> {
    let (mut translations, mut hairpins) = (Vec::new(), Vec::new());
    for (pod, address) in pods.flat_map(|pod| pod.addresses().iter().map(move |it| (pod, it.address.addr()))) {
        let own: Vec<Rule> = pod.host_ports().filter_map(|port| translation(port, address)).collect();
        if own.is_empty() {
            continue;
        }
        // The pod could not answer a call from itself, or from the host's loopback address.
        let mut sources = vec![IpNet::from(address)];
        if address.is_ipv4() {
            sources.push(IpNet::new_assert([127, 0, 0, 0].into(), 8));
        }
        for source in sources {
            let tests = [Test::From(source), Test::To(address.into())];
            hairpins.push(Rule::new(Family::of(address), tests, [Effect::Masquerade]));
        }
        translations.extend(own);
    }
    if translations.is_empty() {
        return Vec::new();
    }
    let chain = |name, hook, priority, rules| Chain { name, kind: "nat", hook, priority, rules };
    vec![
        chain("inbound", InetHookNumber::PreRouting, -95, translations.clone()),
        chain("local", InetHookNumber::LocalOut, -95, translations),
        chain("hairpin", InetHookNumber::PostRouting, 103, hairpins),
    ]
}
