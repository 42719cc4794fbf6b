//! One pass of the agent: reads the host, makes the changes, and says how the node stands.

use ipnet::IpNet;
use podnet_crds::{AddonReport, AddonType, NodeNetworkStatus, Subnet, SubnetState, cidr};

use super::cni::{self, Disk};
use super::desired::Desired;
use super::host::{BUILTIN, Change, Hop, Host, Plane, TRANSIT};
use super::netfilter::Firewall;
use super::netlink::Netlink;
use super::orders::OrderFile;
use super::{Problem, builtin, flannel, host_routes, transit, weave};
use crate::model::clip;
use crate::model::peers::{Header, Peer, Table};
use crate::model::roles::{Duty, Role};

/// What the operator has asked of this node.
pub struct Orders<'a> {
    pub table: Table<'a>,
    pub header: &'a Header,
    pub own: &'a Peer,
    /// No part of the table is missing, so what it does not list may be removed.
    pub whole: bool,
    /// The NodeNetwork's generation and subnets, if it exists.
    pub spec: Option<(i64, &'a [Subnet])>,
}

/// The means to change one host.
pub struct Node {
    pub name: String,
    pub mtu: Option<u32>,
    pub netlink: Netlink,
    pub firewall: Firewall,
    pub disk: Disk,
}

impl Node {
    /// Brings the host in line. `status` keeps its earlier confirmations wherever this pass earns none.
    pub async fn sync(&mut self, orders: &Orders<'_>, status: &mut NodeNetworkStatus) {
        let problem = self.converge(orders, status).await.err();
        status.ready = problem.is_none();
        (status.reason, status.message) =
            problem.map(|it| (it.reason.into(), clip(&it.message, 1000))).unwrap_or_default();
    }

    async fn converge(&mut self, orders: &Orders<'_>, status: &mut NodeNetworkStatus) -> Result<(), Problem> {
        let role = orders.own.role.as_deref();
        let (addon, duty) = role.map_or((AddonType::Builtin, Duty::Serve), |role| (role.addon, role.duty));
        let config = match addon {
            AddonType::Builtin => cni::CONFIG,
            AddonType::Weave => weave::CONFIG,
            AddonType::Flannel => flannel::CONFIG,
            AddonType::Calico => return Err(anyhow::anyhow!("the agent has no part in Calico's network").into()),
        };
        self.disk.ensure_plugins(false)?;
        self.disk.ensure_forwarding(&orders.header.pod_ranges)?;
        if duty != Duty::Serve {
            self.disk.hold(Some(config).filter(|_| duty == Duty::Hold))?;
        }
        let host = self.netlink.observe(BUILTIN).await?;
        (status.host_routes, status.host_routes_omitted) = host_routes::report(&host, orders.header);
        let pods = weave::sandboxes(&host)
            + flannel::sandboxes(&host)
            + orders.own.subnets.iter().map(|it| builtin::sandboxes(&host, it)).sum::<usize>();
        // What an addon last said stands while it restarts, but not once the node has left its side.
        let earlier =
            status.addon.clone().filter(|_| duty != Duty::Leave && addon != AddonType::Builtin).unwrap_or_default();
        let mut report = AddonReport { settled: duty == Duty::Hold && pods == 0, ..earlier };

        // A machine that comes back under a new Node may still hold a network that the cluster has left.
        let ranges = role.map(|role| role.ranges.as_slice()).unwrap_or_default();
        let remnant = [AddonType::Weave, AddonType::Flannel].into_iter().find_map(|kind| {
            let present = OrderFile(&self.disk, kind).present()?;
            let continues = |old: &IpNet| ranges.iter().any(|new| cidr::overlaps(*old, *new));
            (kind != addon || !cidr::split(&present).iter().all(continues)).then_some((kind, present))
        });
        let mut transit = Ok(());
        let verdict = match role {
            _ if duty == Duty::Leave => {
                report.settled = self.leave(addon, &cidr::join(ranges)).await?;
                Err(Problem::new("Moving", "the node is changing its network"))
            }
            _ if let Some((kind, present)) = remnant => {
                self.leave(kind, &present).await?;
                let fix = "delete the node's pod of that addon; if it has none, delete /var/lib/podnet and the addon's CNI config, and reboot";
                return Err(Problem::new("WrongRange", format!("the host still has {kind:?} in {present}: {fix}")));
            }
            Some(role) if addon == AddonType::Flannel => {
                transit = self.keep_transit(orders, Some(role)).await;
                flannel::serve(&self.disk, orders, role, &host, &mut report).await?
            }
            Some(role) if addon == AddonType::Weave => {
                // Weave refuses to start while a route elsewhere covers its range, so the transit turns round first.
                transit = self.keep_transit(orders, Some(role)).await;
                self.firewall.ensure(weave::TABLE, weave::chains(orders, role)).await?;
                weave::serve(&self.disk, orders, role, &host, &mut report).await
            }
            _ => {
                let verdict = self.serve_builtin(orders, host, status).await?;
                self.firewall.ensure(weave::TABLE, None).await?;
                transit = self.keep_transit(orders, role).await;
                verdict
            }
        };
        if duty == Duty::Serve {
            self.disk.release()?;
        }
        report.claims.retain(|_| orders.header.transit || addon == AddonType::Flannel);
        status.addon = role.map(|role| AddonReport { role: role.id(), ..report });
        // The node's own side still works without the transit, so this only holds the migration.
        let verdict = verdict.and(match transit {
            Ok(()) => {
                status.checkpoint.clone_from(&orders.header.checkpoint);
                Ok(())
            }
            Err(Problem { message, .. }) => {
                Err(Problem::new("TransitFailed", format!("{message}: it needs VXLAN and UDP 4789")))
            }
        });
        let serves =
            |subnet: &Subnet| subnet.state != SubnetState::Active || self.disk.configured().contains(&subnet.cidr);
        if let Some((generation, subnets)) = orders.spec
            && (addon != AddonType::Builtin || duty == Duty::Leave || subnets.iter().all(serves))
        {
            status.observed_generation = generation;
        }
        match self.disk.foreign_config(config).filter(|_| duty != Duty::Leave) {
            Some(file) => Err(Problem::new(
                "ForeignCNIConfig",
                format!("{file} sorts before {config}, so new pods use it: remove it"),
            )),
            None => verdict,
        }
    }

    /// Takes an addon's network off the host. Returns whether it is gone.
    async fn leave(&mut self, addon: AddonType, ranges: &str) -> anyhow::Result<bool> {
        match addon {
            AddonType::Builtin => self.leave_builtin().await.map(|()| true),
            AddonType::Weave => weave::leave(&self.disk, ranges).await,
            AddonType::Flannel => OrderFile(&self.disk, addon).clean(ranges),
            AddonType::Calico => Ok(true),
        }
    }

    /// Keeps the transit for as long as the table asks for it.
    async fn keep_transit(&mut self, orders: &Orders<'_>, role: Option<&Role>) -> Result<(), Problem> {
        let role = role.filter(|_| orders.header.transit);
        self.firewall.ensure(transit::TABLE, role.map(|role| transit::chains(&orders.header.pod_ranges, role))).await?;
        match role {
            Some(role) => {
                let host = self.netlink.observe(TRANSIT).await?;
                self.build(&mut transit::desired(&self.name, orders, role, &host)?, host, orders.whole).await?;
            }
            None if std::path::Path::new("/sys/class/net").join(TRANSIT.device).exists() => {
                self.dismantle(TRANSIT).await?
            }
            None => {}
        }
        Ok(())
    }

    /// Makes a plane as desired. A direct route that the kernel refuses moves to `desired.unroutable`.
    pub(super) async fn build(&self, desired: &mut Desired, mut host: Host, prune: bool) -> anyhow::Result<Host> {
        for change in desired.device_changes(&host) {
            self.change(&change, &host).await?;
            host = self.netlink.observe(host.plane).await?;
        }
        for change in desired.changes(&host, prune) {
            match (self.change(&change, &host).await, change) {
                (Err(_), Change::PutRoute(subnet, Hop::Direct(address))) => {
                    desired.routes.remove(&subnet);
                    desired.unroutable.push(format!("{address} (HostGateway needs it on this node's link)"));
                }
                (result, _) => result?,
            }
        }
        Ok(host)
    }

    /// Removes a plane's routes and device.
    pub(super) async fn dismantle(&self, plane: Plane) -> anyhow::Result<()> {
        let host = self.netlink.observe(plane).await?;
        let routes = host.routes.keys().copied().map(Change::RemoveRoute);
        for change in routes.chain(host.device().map(|_| Change::DeleteDevice)) {
            self.change(&change, &host).await?;
        }
        Ok(())
    }

    async fn change(&self, change: &Change, host: &Host) -> anyhow::Result<()> {
        self.netlink.apply(change, host).await.map_err(|error| error.context(format!("cannot apply {change:?}")))?;
        tracing::debug!(?change);
        Ok(())
    }

    /// Removes everything that podnet put on the host.
    pub async fn clean_up(&mut self) -> anyhow::Result<()> {
        self.disk.clean_up()?;
        self.leave_builtin().await?;
        self.firewall.ensure(weave::TABLE, None).await?;
        self.firewall.ensure(transit::TABLE, None).await?;
        self.dismantle(TRANSIT).await
    }
}
