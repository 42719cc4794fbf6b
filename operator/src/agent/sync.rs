//! One pass of the agent: reads the host, makes the changes, and says how the node stands.

use ipnet::IpNet;
use podnet_crds::{AddonReport, AddonType, NodeNetworkStatus, Remnant, Subnet, SubnetState, cidr};

use super::disk::Disk;
use super::forward::Forwarding;
use super::host::{BUILTIN, Host, TRANSIT};
use super::netlink::Netlink;
use super::nftables::Tables;
use super::orders::OrderFile;
use super::plugins::Bundle;
use super::pods::Pods;
use super::repairs::Repairs;
use super::{Problem, builtin, cni, containerd, flannel, host_ports, host_routes, plugins, transit, weave};
use crate::model::clip;
use crate::model::peers::{Header, Peer, Table};
use crate::model::reason::Reason;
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
    pub tables: Tables,
    pub forwarding: Forwarding,
    pub disk: Disk,
    pub plugins: Bundle,
    pub pods: Pods,
    pub repairs: Repairs,
    /// The last pass found pods on the host.
    pub had_pods: bool,
}

impl Node {
    /// Brings the host in line. `status` keeps its earlier confirmations wherever this pass earns none.
    pub async fn sync(&mut self, orders: &Orders<'_>, status: &mut NodeNetworkStatus) {
        let problem = self.converge(orders, status).await.err();
        self.repairs.report(&mut status.repairs);
        status.runtime_cni = containerd::directories(&self.disk);
        status.ready = problem.is_none();
        (status.reason, status.message) =
            problem.map(|it| (it.reason.to_string(), clip(&it.message, 1000))).unwrap_or_default();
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
        if duty != Duty::Serve {
            self.disk.hold(config, duty == Duty::Hold || self.had_pods)?;
        }
        let host = self.netlink.observe(BUILTIN).await?;
        self.keep_basics(orders, &host)?;
        (status.host_routes, status.host_routes_omitted) = host_routes::report(&host, orders.header);
        let pods = weave::sandboxes(&host)
            + flannel::sandboxes(&host)
            + orders.own.subnets.iter().map(|it| builtin::sandboxes(&host, it)).sum::<usize>();
        self.had_pods = pods > 0;
        let unrecorded = unrecorded_pods(&self.name, &host, status);
        // What an addon last said stands while it restarts, but not once the node has left its side.
        let earlier =
            status.addon.clone().filter(|_| duty != Duty::Leave && addon != AddonType::Builtin).unwrap_or_default();
        let mut report = AddonReport { settled: duty == Duty::Hold && pods == 0, ..earlier };

        status.remnant = self.remnant(role, addon).map(|(addon, ranges)| Remnant { addon, ranges, unused: pods == 0 });
        if let Some(remnant) = status.remnant.as_ref().filter(|_| duty != Duty::Leave) {
            return Err(wrong_network(remnant));
        }
        let (mut transit, mut detached) = (Ok(()), None);
        if duty != Duty::Leave {
            // Weave has its own rules for both, and accepting its traffic without them would lift its policies.
            if addon != AddonType::Weave {
                self.keep_ranges(&orders.header.pod_ranges, &host, orders.whole).await?;
            }
            detached = self.keep_pods(config, &host).await?;
        }
        let verdict = match role {
            // The order may be older than the pods, as after a restore of etcd.
            _ if duty == Duty::Leave && pods > 0 => Err(Problem::new(
                Reason::Moving,
                format!("the network stays on the host for as long as {pods} pods are attached to it"),
            )),
            Some(role) if duty == Duty::Leave => {
                report.settled = self.leave(addon, &cidr::join(&role.ranges), &host).await?;
                Err(status
                    .remnant
                    .as_ref()
                    .map_or(Problem::new(Reason::Moving, "the node is changing its network"), wrong_network))
            }
            Some(role) if addon == AddonType::Flannel => {
                transit = self.keep_transit(orders, Some(role)).await;
                flannel::serve(&self.disk, orders, role, &host, &mut report).await?
            }
            Some(role) if addon == AddonType::Weave => {
                // Weave refuses to start while a route elsewhere covers its range, so the transit turns round first.
                transit = self.keep_transit(orders, Some(role)).await;
                self.keep_table(weave::TABLE, weave::chains(orders, role)).await?;
                weave::serve(&self.disk, orders, role, &host, &mut report).await
            }
            _ => {
                let verdict = self.serve_builtin(orders, host, status).await?;
                self.keep_table(weave::TABLE, Vec::new()).await?;
                transit = self.keep_transit(orders, role).await;
                verdict
            }
        };
        let verdict = verdict.and(self.forwarding.problem().or(detached).or(unrecorded).map_or(Ok(()), Err));
        self.disk.renew_copy(config)?;
        self.disk.remove_first_config(config)?;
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
                Err(Problem::new(Reason::TransitFailed, format!("{message}: it needs VXLAN and UDP 4789")))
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
                Reason::ForeignCNIConfig,
                format!(
                    "{file} sorts before {config}, so new pods use it: remove it, or if it is Multus's, restart Multus"
                ),
            )),
            None => verdict,
        }
    }

    /// A network on the host other than the node's own, as when a machine comes back under a new Node.
    fn remnant(&self, role: Option<&Role>, addon: AddonType) -> Option<(AddonType, Vec<IpNet>)> {
        // An order to leave outside a turn is the answer to this very report.
        let is_answer = role.is_some_and(|role| role.duty == Duty::Leave && role.turn.is_empty());
        let ranges = role.map(|role| role.ranges.as_slice()).unwrap_or_default();
        [AddonType::Weave, AddonType::Flannel].into_iter().find_map(|kind| {
            let present = cidr::split(&OrderFile(&self.disk, kind).present()?);
            let continues = |old: &IpNet| ranges.iter().any(|new| cidr::overlaps(*old, *new));
            (is_answer || kind != addon || !present.iter().all(continues)).then_some((kind, present))
        })
    }

    /// Takes an addon's network off the host. Returns whether it is gone.
    async fn leave(&mut self, addon: AddonType, ranges: &str, host: &Host) -> anyhow::Result<bool> {
        self.keep_ranges(&[], host, true).await?;
        self.keep_table(host_ports::TABLE, Vec::new()).await?;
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
        let chains = role.map(|role| transit::chains(&orders.header.pod_ranges, role));
        self.keep_table(transit::TABLE, chains.unwrap_or_default()).await?;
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

    /// Removes everything that podnet put on the host.
    pub async fn clean_up(&mut self) -> anyhow::Result<()> {
        let host = self.netlink.observe(BUILTIN).await?;
        self.leave(AddonType::Builtin, "", &host).await?;
        self.disk.release()?;
        plugins::clean_up(&self.disk)?;
        self.disk.clear_state()?;
        self.keep_table(weave::TABLE, Vec::new()).await?;
        self.keep_table(transit::TABLE, Vec::new()).await?;
        self.dismantle(TRANSIT).await
    }
}

fn wrong_network(Remnant { addon, ranges, .. }: &Remnant) -> Problem {
    let fix = "drain the node, then delete its pod of that addon; if it has none, delete /var/lib/podnet and the addon's CNI config, and reboot";
    Problem::new(Reason::WrongRange, format!("the host still has {addon:?} in {}: {fix}", cidr::join(ranges)))
}

/// Counts the pods in subnets that a restore of etcd lost. They work, but a node that joins has no route to them.
fn unrecorded_pods(node: &str, host: &Host, status: &mut NodeNetworkStatus) -> Option<Problem> {
    let restored = status.restored.as_mut()?;
    let own = &restored.hosts.iter().find(|it| it.node == node)?.subnets;
    let (pods, subnets) = (own.iter().map(|subnet| builtin::sandboxes(host, subnet)).sum::<usize>(), cidr::join(own));
    restored.sandboxes = pods as u32;
    let message = format!(
        "{pods} pods have addresses in {subnets}, which a restore of etcd has lost the record of: migrate to that range \
         again, or restart the node's kubelet and delete the pods that keep such an address"
    );
    (pods > 0).then(|| Problem::new(Reason::StoreRestored, message))
}
