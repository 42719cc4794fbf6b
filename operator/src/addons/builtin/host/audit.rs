//! What still depends on something that a migration is about to remove. The host knows before the API server does.

use std::net::IpAddr;

use ipnet::IpNet;
use podnet_crds::cidr::{self, Family};
use podnet_crds::{Backend, SubnetUse};

use super::config::by_family;
use crate::host::Host;
use crate::host::system::command;
use crate::model::{Header, Peer};

const CONNECTION_LIMIT: usize = 256;

/// The uses of the subnets that no longer serve, or of the backend that the node no longer sends by.
pub async fn audit(host: &Host, header: &Header, own: &Peer, serving: &[IpNet]) -> anyhow::Result<Vec<SubnetUse>> {
    let mut uses = Vec::new();
    for subnet in own.subnets.iter().copied() {
        let (sandboxes, mut connections_to) = match header.retuning {
            Some(retuning) if retuning.other.backend != header.backend => (0, pinned(header, own, subnet).await?),
            Some(_) => continue,
            None if serving.contains(&subnet) => (lacking_a_family(host, own, serving, subnet), Vec::new()),
            None => (host.pods_in(&subnet), command::connections_from(subnet.network(), false).await?),
        };
        connections_to.truncate(CONNECTION_LIMIT);
        if sandboxes > 0 || !connections_to.is_empty() {
            uses.push(SubnetUse { cidr: subnet, sandboxes: sandboxes as u32, connections_to });
        }
    }
    Ok(uses)
}

/// How many more pods have an address in the family of `subnet` than in the other, counted on that family's first subnet.
fn lacking_a_family(host: &Host, own: &Peer, serving: &[IpNet], subnet: IpNet) -> usize {
    let pods = |family: &[IpNet]| -> usize {
        let held = own.subnets.iter().filter(|it| Family::of_range(**it) == Family::of_range(family[0]));
        held.map(|it| host.pods_in(it)).sum()
    };
    let here = by_family(serving).find(|family| family[0] == subnet).map_or(0, pods);
    here.saturating_sub(by_family(serving).map(pods).min().unwrap_or(0))
}

/// The other nodes' pods to which a connection stays on the earlier backend, as the [`Detour`](crate::host::Detour) has it.
async fn pinned(header: &Header, own: &Peer, subnet: IpNet) -> anyhow::Result<Vec<IpAddr>> {
    let of_link = own.addresses.iter().copied().find(|address| Family::of(*address) == Family::of_range(subnet));
    let mut ends = match (header.backend, of_link) {
        (Backend::HostGateway, _) => command::connections_from(subnet.network(), true).await?,
        (Backend::Vxlan, Some(address)) => command::connections_from(address, false).await?,
        (Backend::Vxlan, None) => Vec::new(),
    };
    ends.retain(|end| cidr::covers(&header.pod_ranges, *end) && !cidr::covers(&own.subnets, *end));
    Ok(ends)
}
