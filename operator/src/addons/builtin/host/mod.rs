//! The agent as the Builtin addon.

mod config;
mod gate;
mod nat;
mod policy;
mod routes;

use async_trait::async_trait;

use super::Builtin;
use crate::host::paths::{Access, Attachment};
use crate::host::{
    Disk, Hop, Host, Keeper, Orders, PRIMARY, Profile, Resident, Served, Serving, Setback, cni, command, host_routes,
    remove,
};
use crate::prelude::*;
use config::CONFIG;
use routes::Identity;

const CONNECTION_LIMIT: usize = 256;

#[async_trait(?Send)]
impl Resident for Builtin {
    fn profile(&self) -> Profile {
        Profile { config: CONFIG, network: cni::NETWORK, supervisor: Some(&Builtin), ..Profile::default() }
    }

    fn sandboxes(&self, host: &Host, subnets: &[IpNet]) -> usize {
        subnets.iter().map(|subnet| host.pods_in(subnet)).sum()
    }

    async fn serve(&self, keeper: &mut Keeper, orders: &Orders<'_>, host: Host, report: Serving<'_>) -> Served {
        let Orders { header, own, .. } = *orders;
        let serving = serving(own, orders.spec.map(|(_, subnets)| subnets), &config::configured(&keeper.disk));
        let serves = |held: &IpNet| serving.iter().any(|subnet| Family::of_range(*subnet) == Family::of_range(*held));
        let complete = !serving.is_empty() && own.subnets.iter().all(serves);
        if !complete {
            keeper.close()?;
        }
        let identity = Identity { node: &keeper.name, own, serving: &serving, mtu: keeper.mtu };
        let mut desired = routes::desired(&identity, header, &orders.table, &host).map_err(Setback::Unfinished)?;
        report.node.mtu = Some(desired.device.mtu);
        let host = keeper.build(&mut desired, host, orders.whole).await?;
        keeper.keep_table(nat::TABLE, nat::chains(header, &own.subnets, &serving)).await?;
        let unenforced = policy::keep(keeper, orders, &host, report.pods).await?;
        *report.access =
            Some(Access { attachment: Attachment::Routed(serving.clone()), mtu: desired.device.mtu, ipv6_mtu: None });

        // The CNI config comes last: with it, kubelet turns the node Ready. One misplaced peer does not hold it back.
        let isolated = !desired.unroutable.is_empty() && desired.routes.values().all(|hop| *hop == Hop::Unreachable);
        if complete && !isolated && orders.whole {
            let written = config::open(&keeper.disk, &serving, desired.device.mtu)?;
            keeper.repairs.settle(Repair::Config, "", (&serving, desired.device.mtu), written);
        }
        if !desired.unroutable.is_empty() {
            let message =
                format!("no route to {}: fix that node's address, or delete its Node", some_of(&desired.unroutable));
            let reason = if isolated { Reason::Isolated } else { Reason::PeerNotRoutable };
            return Err(Setback::Unfinished(reason.problem(message)));
        }
        report.node.in_use = if header.audit { audit(&host, own, &serving).await? } else { Vec::new() };
        let full = serving.iter().find(|subnet| config::is_exhausted(&keeper.disk, **subnet)).map(|full| {
            let message = format!("every address of {full} is taken: move pods off, or give nodes larger subnets");
            Reason::AddressesExhausted.problem(message)
        });
        let lacking = (!complete).then(|| Reason::NoSubnet.problem("the node has no Active subnet"));
        let shadow =
            host_routes::shadow(&host, |subnet| desired.routes.get(subnet).is_some_and(|hop| *hop != Hop::Unreachable));
        lacking
            .or(unenforced)
            .or(full)
            .or(desired.bad_mtu)
            .or(shadow)
            .map_or(Ok(()), |problem| Err(Setback::Faulty(problem)))
    }

    fn has_in_force(&self, disk: &Disk, subnets: &[Subnet]) -> bool {
        subnets.iter().all(|it| it.state != SubnetState::Active || config::configured(disk).contains(&it.cidr))
    }

    async fn leave(&self, keeper: &mut Keeper, _: &str) -> anyhow::Result<bool> {
        keeper.repairs.unsettle(Repair::Config, "");
        remove(&keeper.disk.path(CONF_DIR, CONFIG))?;
        keeper.keep_table(nat::TABLE, Vec::new()).await?;
        policy::remove(keeper).await?;
        keeper.dismantle(PRIMARY).await.map(|()| true)
    }
}

/// What still uses the subnets that no longer serve. The host knows before the API server does.
async fn audit(host: &Host, own: &Peer, serving: &[IpNet]) -> anyhow::Result<Vec<SubnetUse>> {
    let mut uses = Vec::new();
    for subnet in own.subnets.iter().filter(|subnet| !serving.contains(subnet)) {
        let sandboxes = host.pods_in(subnet);
        let mut connections_to = command::connections_from(subnet.network()).await?;
        connections_to.truncate(CONNECTION_LIMIT);
        if sandboxes > 0 || !connections_to.is_empty() {
            uses.push(SubnetUse { cidr: *subnet, sandboxes: sandboxes as u32, connections_to });
        }
    }
    Ok(uses)
}
