//! The agent as the Builtin addon.

mod audit;
mod config;
mod datapath;
mod nat;
mod policy;
mod retuning;
mod routes;

use async_trait::async_trait;
use config::CONFIG;
use datapath::Built;
use ipnet::IpNet;
use podnet_crds::{Subnet, cidr};

use super::BuiltinAddon;
use crate::host::cni::configs;
use crate::host::net::host_routes;
use crate::host::probes::{Access, PodAttachment};
use crate::host::{Disk, Hop, Host, HostDriver, HostReconciler, Orders, Profile, Served, Serving, SyncError, remove};
use crate::model::{CONF_DIR, Reason, Repair, serves_as, serving, some_of};

#[async_trait(?Send)]
impl HostDriver for BuiltinAddon {
    fn profile(&self) -> Profile {
        Profile {
            config: CONFIG,
            network: configs::NETWORK,
            pod_links: Some("veth"),
            supervisor: Some(&BuiltinAddon),
            ..Profile::default()
        }
    }

    fn sandboxes(&self, host: &Host, subnets: &[IpNet]) -> usize {
        subnets.iter().map(|subnet| host.pods_in(subnet)).sum()
    }

    async fn serve(
        &self,
        reconciler: &mut HostReconciler,
        orders: &Orders<'_>,
        host: Host,
        report: Serving<'_>,
    ) -> Served {
        let Orders { header, own, .. } = *orders;
        let serving = serving(own, orders.spec.map(|(_, subnets)| subnets), &config::configured(&reconciler.disk));
        let complete = !serving.is_empty();
        if !complete {
            reconciler.close()?;
        }
        report.node.uplink = Some(reconciler.uplink(own, &host).map_err(SyncError::Unfinished)?);
        let built = datapath::keep(reconciler, orders, &serving, host).await.map_err(SyncError::Unfinished)?;
        let Built { host, desired, mtu, bad_mtu, trial, report: retuning } = built;
        (report.node.mtu, report.node.retuning) = (Some(mtu), retuning.map(Box::new));
        let unenforced = policy::keep(reconciler, &own.subnets, &host, report.pods).await?;
        *report.access =
            Some(Access { attachment: PodAttachment::Routed(serving.clone()), mtu, ipv6_mtu: None, trial });

        // The CNI config comes last: with it, kubelet turns the node Ready. One misplaced peer does not hold it back.
        let isolated = !desired.unroutable.is_empty() && desired.routes.values().all(|hop| *hop == Hop::Unreachable);
        if complete && !isolated && orders.whole {
            let written = config::open(&reconciler.disk, &serving, mtu)?;
            reconciler.repairs.settle(Repair::Config, "", (&serving, mtu), written);
        }
        if !desired.unroutable.is_empty() {
            let message =
                format!("no route to {}: fix that node's address, or delete its Node", some_of(&desired.unroutable));
            let reason = if isolated { Reason::Isolated } else { Reason::PeerNotRoutable };
            return Err(SyncError::Unfinished(reason.problem(message)));
        }
        report.node.in_use = if header.audit { audit::audit(&host, header, own, &serving).await? } else { Vec::new() };
        let full = config::exhausted(&reconciler.disk, &serving).map(|full| {
            let fix = "if the node gets no other subnet, add a range, move pods off, or give nodes larger subnets";
            let message = format!("every address of {} is taken: {fix}", cidr::join(full));
            Reason::AddressesExhausted.problem(message)
        });
        let lacking = (!complete).then(|| Reason::NoSubnet.problem("the node has no Active subnet"));
        let shadow =
            host_routes::shadow(&host, |subnet| desired.routes.get(subnet).is_some_and(|hop| *hop != Hop::Unreachable));
        lacking.or(unenforced).or(full).or(bad_mtu).or(shadow).map_or(Ok(()), |problem| Err(SyncError::Faulty(problem)))
    }

    fn has_in_force(&self, disk: &Disk, subnets: &[Subnet]) -> bool {
        serves_as(subnets, &config::configured(disk))
    }

    async fn leave(&self, reconciler: &mut HostReconciler, _: &str) -> anyhow::Result<bool> {
        reconciler.repairs.unsettle(Repair::Config, "");
        remove(&reconciler.disk.path(CONF_DIR, CONFIG))?;
        policy::remove(reconciler).await?;
        datapath::dismantle(reconciler).await.map(|()| true)
    }
}
