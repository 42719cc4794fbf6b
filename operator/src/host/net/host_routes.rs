//! Other people's routes that clash with a pod range, or would with a new one.

use std::collections::BTreeSet;

use ipnet::IpNet;
use podnet_crds::HostRoute;

use super::{Host, PRIMARY, TRANSIT};
use crate::model::{Header, Problem, Reason};

const LIMIT: usize = 64;

/// Other software's routes, widest first. Default routes say nothing, nor do the halves that VPNs use for one.
/// The count is of those left out.
pub fn report(host: &Host, header: &Header) -> (Vec<HostRoute>, Option<u32>) {
    let mut routes = BTreeSet::new();
    for route @ (to, link) in &host.other_routes {
        let is_link_local = matches!(to, IpNet::V6(to) if to.addr().is_unicast_link_local());
        if to.prefix_len() <= 1 || is_link_local {
            continue;
        }
        if host.is_pod_route(route) && header.pod_ranges.iter().any(|range| range.contains(to)) {
            continue;
        }
        let device = host.link(*link).map_or("none", |link| &link.name);
        // The kernel adds a route of its own for each IPv6 address on podnet's devices.
        if device != PRIMARY.device && device != TRANSIT.device {
            routes.insert((to.prefix_len(), HostRoute { cidr: *to, device: device.into() }));
        }
    }
    let omitted = routes.len().checked_sub(LIMIT).filter(|rest| *rest > 0).map(|rest| rest as u32);
    (routes.into_iter().take(LIMIT).map(|(_, route)| route).collect(), omitted)
}

/// Someone else's route that takes some addresses of a peer's subnet elsewhere.
pub fn shadow(host: &Host, is_peers: impl Fn(&IpNet) -> bool) -> Option<Problem> {
    host.other_routes.iter().find_map(|(to, link)| {
        let subnet = std::iter::successors(to.supernet(), IpNet::supernet).find(&is_peers)?;
        let device = host.link(*link).map_or("no device", |link| &link.name);
        let message =
            format!("a route to {to} through {device} hides some of another node's pods in {subnet}: remove it");
        (device != TRANSIT.device).then(|| Reason::RouteConflict.problem(message))
    })
}

#[cfg(test)]
mod tests {
    use podnet_crds::cidr::split;

    use super::*;
    use crate::host::{Link, LinkKind};

    fn reported(routes: &[(&str, &str)]) -> (Vec<String>, Option<u32>) {
        let mut host = Host::default();
        for (index, (to, device)) in (1..).zip(routes) {
            let kind = if device.starts_with("veth") { LinkKind::Veth } else { LinkKind::Other };
            host.links.push(Link { index, name: device.to_string(), kind, ..Link::default() });
            host.other_routes.push((to.parse().unwrap(), index));
        }
        let (routes, omitted) = report(&host, &Header { pod_ranges: split("10.244.0.0/16"), ..Header::default() });
        (routes.iter().map(|route| format!("{} {}", route.cidr, route.device)).collect(), omitted)
    }

    #[test]
    fn only_other_softwares_routes_are_reported() {
        let (routes, omitted) = reported(&[
            ("0.0.0.0/0", "eth0"),
            ("128.0.0.0/1", "tun0"),
            ("fe80::/64", "eth0"),
            ("fd00:1::/128", PRIMARY.device),
            ("fd00:2::/128", TRANSIT.device),
            ("10.244.1.5/32", "veth1"),
            ("10.9.0.5/32", "veth2"),
            ("10.244.8.0/24", "tun0"),
        ]);
        assert_eq!(routes, ["10.244.8.0/24 tun0", "10.9.0.5/32 veth2"]);
        assert_eq!(omitted, None);
    }

    #[test]
    fn the_widest_are_kept_and_the_rest_counted() {
        let narrow = Vec::from_iter((0..70).map(|n| format!("10.1.{n}.0/24")));
        let all = Vec::from_iter(narrow.iter().map(|to| (to.as_str(), "tun0")).chain([("192.168.0.0/16", "eth0")]));
        let (routes, omitted) = reported(&all);
        assert_eq!((routes[0].as_str(), routes.len(), omitted), ("192.168.0.0/16 eth0", 64, Some(7)));
    }
}
