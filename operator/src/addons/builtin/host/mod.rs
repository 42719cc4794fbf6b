//! The agent as the Builtin addon.

mod audit;
mod config;
mod datapath;
mod gate;
mod nat;
mod policy;
mod retuning;
mod routes;

use async_trait::async_trait;
use config::CONFIG;
use datapath::Built;
use ipnet::IpNet;
use podnet_crds::{Subnet, cidr};

use super::Builtin;
use crate::host::paths::{Access, Attachment};
use crate::host::{
    Disk, Hop, Host, Keeper, Orders, Profile, Resident, Served, Serving, Setback, cni, host_routes, remove,
};
use crate::model::{CONF_DIR, Reason, Repair, serves_as, serving, some_of};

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
        let complete = !serving.is_empty();
        if !complete {
            keeper.close()?;
        }
        report.node.uplink = Some(keeper.uplink(own, &host).map_err(Setback::Unfinished)?);
        let built = datapath::keep(keeper, orders, &serving, host).await.map_err(Setback::Unfinished)?;
        let Built { host, desired, mtu, bad_mtu, trial, report: retuning } = built;
        (report.node.mtu, report.node.retuning) = (Some(mtu), retuning.map(Box::new));
        let unenforced = policy::keep(keeper, orders, &host, report.pods).await?;
        *report.access = Some(Access { attachment: Attachment::Routed(serving.clone()), mtu, ipv6_mtu: None, trial });

        // The CNI config comes last: with it, kubelet turns the node Ready. One misplaced peer does not hold it back.
        let isolated = !desired.unroutable.is_empty() && desired.routes.values().all(|hop| *hop == Hop::Unreachable);
        if complete && !isolated && orders.whole {
            let written = config::open(&keeper.disk, &serving, mtu)?;
            keeper.repairs.settle(Repair::Config, "", (&serving, mtu), written);
        }
        if !desired.unroutable.is_empty() {
            let message =
                format!("no route to {}: fix that node's address, or delete its Node", some_of(&desired.unroutable));
            let reason = if isolated { Reason::Isolated } else { Reason::PeerNotRoutable };
            return Err(Setback::Unfinished(reason.problem(message)));
        }
        report.node.in_use = if header.audit { audit::audit(&host, header, own, &serving).await? } else { Vec::new() };
        let full = config::exhausted(&keeper.disk, &serving).map(|full| {
            let fix = "if the node gets no other subnet, add a range, move pods off, or give nodes larger subnets";
            let message = format!("every address of {} is taken: {fix}", cidr::join(full));
            Reason::AddressesExhausted.problem(message)
        });
        let lacking = (!complete).then(|| Reason::NoSubnet.problem("the node has no Active subnet"));
        let shadow =
            host_routes::shadow(&host, |subnet| desired.routes.get(subnet).is_some_and(|hop| *hop != Hop::Unreachable));
        lacking.or(unenforced).or(full).or(bad_mtu).or(shadow).map_or(Ok(()), |problem| Err(Setback::Faulty(problem)))
    }

    fn has_in_force(&self, disk: &Disk, subnets: &[Subnet]) -> bool {
        serves_as(subnets, &config::configured(disk))
    }

    async fn leave(&self, keeper: &mut Keeper, _: &str) -> anyhow::Result<bool> {
        keeper.repairs.unsettle(Repair::Config, "");
        remove(&keeper.disk.path(CONF_DIR, CONFIG))?;
        policy::remove(keeper).await?;
        datapath::dismantle(keeper).await.map(|()| true)
    }
}
