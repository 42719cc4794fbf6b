//! The agent as the Builtin addon.

use ipnet::IpNet;
use podnet_crds::cidr::Family;
use podnet_crds::{NodeNetworkStatus, SubnetUse};

use super::desired::{Desired, Identity};
use super::host::{BUILTIN, Hop, Host, LinkKind};
use super::sync::{Node, Orders};
use super::{Problem, command, desired, host_routes, nat};
use crate::model::peers::Peer;
use crate::model::reason::Reason;
use crate::model::repairs::Repair;
use crate::model::some_of;

const CONNECTION_LIMIT: usize = 256;

impl Node {
    /// Sets Builtin up. The outer error stops the pass. The inner one is a problem of a node that has done its part.
    pub(super) async fn serve_builtin(
        &mut self,
        orders: &Orders<'_>,
        host: Host,
        status: &mut NodeNetworkStatus,
    ) -> Result<Result<(), Problem>, Problem> {
        let Orders { header, own, .. } = *orders;
        let serving = desired::serving(own, orders.spec.map(|(_, subnets)| subnets), &self.disk.configured());
        let serves = |held: &IpNet| serving.iter().any(|subnet| Family::of_range(*subnet) == Family::of_range(*held));
        let complete = !serving.is_empty() && own.subnets.iter().all(serves);
        if !complete {
            self.close()?;
        }
        let identity = Identity { node: &self.name, own, serving: &serving, mtu: self.mtu };
        let mut desired = Desired::new(&identity, header, &orders.table, &host)?;
        status.mtu = Some(desired.device.mtu);
        let host = self.build(&mut desired, host, orders.whole).await?;
        self.keep_table(nat::TABLE, nat::chains(header, &own.subnets, &serving)).await?;

        // The CNI config comes last: with it, kubelet turns the node Ready. One misplaced peer does not hold it back.
        let isolated = !desired.unroutable.is_empty() && desired.routes.values().all(|hop| *hop == Hop::Unreachable);
        if complete && !isolated && orders.whole {
            let written = self.disk.open(&serving, desired.device.mtu)?;
            self.repairs.settle(Repair::Config, "", (&serving, desired.device.mtu), written);
        }
        if !desired.unroutable.is_empty() {
            let message =
                format!("no route to {}: fix that node's address, or delete its Node", some_of(&desired.unroutable));
            return Err(Problem::new(if isolated { Reason::Isolated } else { Reason::PeerNotRoutable }, message));
        }
        status.in_use = if header.audit { audit(&host, own, &serving).await? } else { Vec::new() };
        let full = serving.iter().find(|subnet| self.disk.is_exhausted(**subnet)).map(|full| {
            let message = format!("every address of {full} is taken: move pods off, or give nodes larger subnets");
            Problem::new(Reason::AddressesExhausted, message)
        });
        let lacking = (!complete).then(|| Problem::new(Reason::NoSubnet, "the node has no Active subnet"));
        let shadow =
            host_routes::shadow(&host, |subnet| desired.routes.get(subnet).is_some_and(|hop| *hop != Hop::Unreachable));
        Ok(lacking.or(full).or(desired.bad_mtu).or(shadow).map_or(Ok(()), Err))
    }

    /// Stops new pods from getting an address.
    pub(super) fn close(&mut self) -> anyhow::Result<()> {
        self.repairs.unsettle(Repair::Config, "");
        self.disk.close()
    }

    /// Takes Builtin's network off the host.
    pub(super) async fn leave_builtin(&mut self) -> anyhow::Result<()> {
        self.repairs.unsettle(Repair::Config, "");
        self.disk.remove_config()?;
        self.keep_table(nat::TABLE, Vec::new()).await?;
        self.dismantle(BUILTIN).await
    }
}

/// How many pods on the host hold an address in `subnet`.
pub fn sandboxes(host: &Host, subnet: &IpNet) -> usize {
    host.other_routes.iter().filter(|route| subnet.contains(&route.0) && is_pod_route(host, route)).count()
}

/// ptp gives each pod a host route through its veth.
pub fn is_pod_route(host: &Host, (to, link): &(IpNet, u32)) -> bool {
    to.prefix_len() == to.max_prefix_len() && host.link(*link).is_some_and(|link| link.kind == LinkKind::Veth)
}

/// What still uses the subnets that no longer serve. The host knows before the API server does.
async fn audit(host: &Host, own: &Peer, serving: &[IpNet]) -> anyhow::Result<Vec<SubnetUse>> {
    let mut uses = Vec::new();
    for subnet in own.subnets.iter().filter(|subnet| !serving.contains(subnet)) {
        let sandboxes = sandboxes(host, subnet);
        let mut connections_to = command::connections_from(subnet.network()).await?;
        connections_to.truncate(CONNECTION_LIMIT);
        if sandboxes > 0 || !connections_to.is_empty() {
            uses.push(SubnetUse { cidr: *subnet, sandboxes: sandboxes as u32, connections_to });
        }
    }
    Ok(uses)
}
