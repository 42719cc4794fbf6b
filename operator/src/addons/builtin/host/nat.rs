//! Builtin's address translation. No I/O.

use ipnet::IpNet;
use netlink_packet_netfilter::nftables::InetHookNumber;
use podnet_crds::cidr::{self, Family};

use crate::host::{Chain, Effect, PRIMARY, Rule, Test, not, of_family};
use crate::model::Header;

/// The table that translates addresses.
pub const TABLE: &str = "podnet";
/// The mark with which kube-proxy asks for a masquerade.
const PROXY_MARK: u32 = 0x4000;

/// The chains of [`TABLE`].
///
/// kube-proxy masquerades some Service traffic to the tunnel's first address, which stays the old subnet's until that
/// is removed, and removing it ends those connections. So while a node has two subnets, the `handover` chain gives
/// such traffic the address of the serving subnet.
///
/// The host's own call to a Service chooses its source before it has a pod as its destination. With the node's address
/// it would come by the tunnel and be answered by the link, which strict `rp_filter` drops at either end.
pub fn chains(header: &Header, own: &[IpNet], serving: &[IpNet], has_tunnel: bool) -> Vec<Chain> {
    let (mut outbound, mut handover) = (Vec::new(), Vec::new());
    for (family, multicast) in [(Family::V4, "224.0.0.0/4"), (Family::V6, "ff00::/8")] {
        let pods = of_family(&header.pod_ranges, family);
        if pods.is_empty() {
            continue;
        }
        let own: Vec<IpNet> = own.iter().copied().filter(|subnet| Family::of_range(*subnet) == family).collect();
        if let Some(subnet) = serving.iter().find(|subnet| has_tunnel && Family::of_range(**subnet) == family) {
            let (tunnel, source) = (Test::LeavesBy(PRIMARY.device), Effect::SetSource(subnet.network()));
            if own.len() > 1 {
                let tests = [tunnel.clone(), Test::Mark(PROXY_MARK, PROXY_MARK)];
                handover.push(Rule::new(family, tests, [Effect::FlipMark(PROXY_MARK), source]));
            }
            let outside = own.iter().map(|subnet| not(Test::From(*subnet)));
            let tests = Vec::from_iter([tunnel].into_iter().chain(outside).chain([Test::FromHost]));
            outbound.push(Rule::new(family, tests, [source]));
        }
        let spared = of_family(&[&pods[..], &header.non_masquerade, &cidr::split(multicast)].concat(), family);
        outbound.extend(spared.into_iter().map(|range| Rule::new(family, [Test::To(range)], [Effect::Accept])));
        outbound.extend(pods.into_iter().map(|range| Rule::new(family, [Test::From(range)], [Effect::Masquerade])));
    }
    // kube-proxy's chain has priority 100. It goes before the masquerade, so that it still clears its own mark.
    let chain = |name, priority, rules| Chain { name, kind: "nat", hook: InetHookNumber::PostRouting, priority, rules };
    vec![chain("handover", 95, handover), chain("outbound", 105, outbound)]
}
