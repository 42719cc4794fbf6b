//! One pass of the agent: reads the host, makes the changes, and says how the node stands.

use crate::addons;
use crate::host::flows::Flows;
use crate::host::paths::Paths;
use crate::host::{
    Host, Keeper, OrderFile, Orders, PRIMARY, Pods, Resident, Serving, Setback, TRANSIT, cni, containerd,
    guest_configs, host_ports, host_routes, plugins, transit,
};
use crate::prelude::*;

/// The most addresses that an agent reports, as its NodeNetwork's schema has it.
const CLAIM_LIMIT: usize = 512;

/// One host.
pub struct Node {
    pub keeper: Keeper,
    pub pods: Pods,
    pub paths: Paths,
    pub flows: Flows,
    /// The last pass found pods on the host.
    pub had_pods: bool,
}

/// The addons that have a side on the host.
pub fn residents() -> impl Iterator<Item = &'static dyn Resident> {
    addons::all().filter_map(|addon| addon.resident)
}

impl Node {
    /// Brings the host in line. `status` keeps its earlier confirmations wherever this pass earns none.
    pub async fn sync(&mut self, orders: &Orders<'_>, status: &mut NodeNetworkStatus) {
        let problem = self.converge(orders, status).await.err();
        self.keeper.repairs.report(&mut status.repairs);
        status.runtime_cni = containerd::directories(&self.keeper.disk);
        status.ready = problem.is_none();
        (status.reason, status.message) =
            problem.map(|it| (it.reason.to_string(), clip(&it.message, 1000))).unwrap_or_default();
    }

    async fn converge(&mut self, orders: &Orders<'_>, status: &mut NodeNetworkStatus) -> Result<(), Problem> {
        let (role, &Role { addon, duty, .. }) = (orders.own.role.as_deref(), orders.role);
        let resident =
            addons::of(addon).resident.with_context(|| format!("the agent has no part in {addon:?}'s network"))?;
        let (profile, addressing) = (resident.profile(), addons::addressing(addon));
        // Until a guest has written its config, the hold has to sort before any that it might.
        let of_guest = addon.is_guest().then(|| guest_configs(&self.keeper.disk).into_iter().next());
        let config = of_guest.as_ref().map_or(profile.config, |name| name.as_deref().unwrap_or("00"));
        // Outside a move, all of a guest's host is its own.
        let is_watching = addon.is_guest() && !orders.header.transit && duty == Duty::Serve;
        if duty != Duty::Serve {
            cni::hold(&self.keeper.disk, config, duty == Duty::Hold || self.had_pods)?;
        }
        let host = self.keeper.netlink.observe(PRIMARY).await?;
        if !is_watching {
            self.keeper.keep_basics(orders, &host)?;
            // A removed address or route wakes the agent, so this sees what the last pass did.
            if let Err(error) = self.flows.sweep(&host, &orders.header.pod_ranges).await {
                tracing::warn!("cannot end stale UDP flows: {error:#}");
            }
        }
        (status.host_routes, status.host_routes_omitted) =
            if addon.is_guest() { Default::default() } else { host_routes::report(&host, orders.header) };
        let lodged = addon.is_guest().then(|| self.pods.holding(&self.keeper.disk, &host, &orders.role.ranges));
        let known = residents().map(|it| it.sandboxes(&host, &orders.own.subnets));
        let pods: usize = known.chain(lodged.as_ref().map(Vec::len)).sum();
        self.had_pods = pods > 0;
        let unrecorded = unrecorded_pods(&self.keeper.name, &host, status);
        // What an addon last said stands while it restarts, but not once the node has left its side.
        let earlier =
            status.addon.clone().filter(|_| duty != Duty::Leave && addressing != Addressing::Agent).unwrap_or_default();
        let mut report = AddonReport { settled: duty == Duty::Hold && pods == 0, ..earlier };

        status.remnant = self.remnant(role, addon).map(|(addon, ranges)| Remnant { addon, ranges, unused: pods == 0 });
        if let Some(remnant) = status.remnant.as_ref().filter(|_| duty != Duty::Leave) {
            return Err(wrong_network(remnant));
        }
        if duty != Duty::Leave && !profile.filters {
            self.keeper.keep_ranges(&orders.header.pod_ranges, &host, orders.whole).await?;
        }
        let (mut transit, mut detached) = (Ok(()), None);
        let verdict = if duty != Duty::Leave {
            detached = self.pods.keep(&mut self.keeper, &profile, &host).await?;
            // An addon may refuse to start while a route elsewhere covers its range, so the transit turns round first.
            if addressing != Addressing::Agent {
                transit = self.keeper.keep_transit(orders).await;
            }
            let (mut access, links) =
                (None, Host { links: host.links.clone(), tapped: host.tapped.clone(), ..Host::default() });
            let pods = &if self.keeper.enforces { self.pods.namespaces(&host) } else { Vec::new() };
            let serving = Serving { node: status, addon: &mut report, access: &mut access, pods };
            self.paths.end_trial(orders.header);
            let served = resident.serve(&mut self.keeper, orders, host, serving).await;
            status.paths = self.paths.keep(&self.keeper, orders, &links, access, &self.pods.occupancy(&links)).await;
            if let Some(retuning) = status.retuning.as_mut().filter(|it| it.trial.is_none()) {
                retuning.trial = self.paths.trial(status.paths.as_ref());
            }
            let verdict = match served {
                Err(Setback::Unfinished(problem)) => return Err(problem),
                Err(Setback::Faulty(problem)) => Err(problem),
                Ok(()) => Ok(()),
            };
            // The agent's own network has only now given the host the address that the transit goes by.
            if addressing == Addressing::Agent {
                transit = self.keeper.keep_transit(orders).await;
            }
            if addressing == Addressing::Agent || addon.is_guest() {
                self.drop_addon_tables().await?;
            }
            report.claims = lodged.map_or(report.claims, |all| all.into_iter().take(CLAIM_LIMIT).collect());
            verdict
        } else if pods > 0 {
            // The order may be older than the pods, as after a restore of etcd.
            let message = format!("the network stays on the host for as long as {pods} pods are attached to it");
            Err(Reason::Moving.problem(message))
        } else {
            status.paths = None;
            report.settled = self.leave(resident, &cidr::join(&orders.role.ranges), &host).await?;
            let moving = Reason::Moving.problem("the node is changing its network");
            Err(status.remnant.as_ref().map_or(moving, wrong_network))
        };
        let verdict = verdict.and(self.keeper.forwarding.problem().or(detached).or(unrecorded).map_or(Ok(()), Err));
        if !is_watching {
            cni::renew_copy(&self.keeper.disk, config)?;
        }
        if !addon.is_guest() {
            cni::remove_first_config(&self.keeper.disk, config)?;
        }
        if duty == Duty::Serve {
            cni::release(&self.keeper.disk)?;
        }
        report.claims.retain(|_| orders.header.transit || addressing == Addressing::PodCidr);
        status.addon = role.map(|role| AddonReport { role: role.id(), ..report });
        // The node's own side still works without the transit, so this only holds the migration.
        let verdict = verdict.and(match transit {
            Ok(()) if status.retuning.as_ref().is_some_and(|it| it.resizing) => Ok(()),
            Ok(()) => {
                status.checkpoint.clone_from(&orders.header.checkpoint);
                Ok(())
            }
            Err(Problem { message, .. }) => {
                let port = transit::port(orders.header);
                Err(Reason::TransitFailed.problem(format!("{message}: it needs VXLAN and UDP {port}")))
            }
        });
        if let Some((generation, subnets)) = orders.spec
            && (duty == Duty::Leave || resident.has_in_force(&self.keeper.disk, subnets))
        {
            status.observed_generation = generation;
        }
        match cni::foreign_config(&self.keeper.disk, config).filter(|_| duty != Duty::Leave && !addon.is_guest()) {
            Some(file) => Err(Reason::ForeignCNIConfig.problem(format!(
                "{file} sorts before {config}, so new pods use it: remove it, or if it is Multus's, restart Multus"
            ))),
            None => verdict,
        }
    }

    /// A network on the host other than the node's own, as when a machine comes back under a new Node.
    fn remnant(&self, role: Option<&Role>, addon: AddonType) -> Option<(AddonType, Vec<IpNet>)> {
        // An order to leave outside a turn is the answer to this very report.
        let is_answer = role.is_some_and(|role| role.duty == Duty::Leave && role.turn.is_empty());
        let ranges = role.map(|role| role.ranges.as_slice()).unwrap_or_default();
        addons::all()
            .filter(|it| it.manifests.is_some() && it.addressing != Addressing::Agent)
            .map(|it| it.kind)
            .find_map(|kind| {
                let present = OrderFile::of(&self.keeper.disk, kind).present()?;
                let continues = |old: &IpNet| ranges.iter().any(|new| cidr::overlaps(*old, *new));
                (is_answer || kind != addon || !present.iter().all(continues)).then_some((kind, present))
            })
    }

    /// Takes an addon's network off the host. Returns whether it is gone.
    async fn leave(&mut self, resident: &dyn Resident, ranges: &str, host: &Host) -> anyhow::Result<bool> {
        self.paths.remove(&self.keeper, host).await?;
        self.keeper.keep_ranges(&[], host, true).await?;
        self.keeper.keep_table(host_ports::TABLE, Vec::new()).await?;
        resident.leave(&mut self.keeper, ranges).await
    }

    async fn drop_addon_tables(&mut self) -> anyhow::Result<()> {
        for table in residents().filter_map(|it| it.profile().table) {
            self.keeper.keep_table(table, Vec::new()).await?;
        }
        Ok(())
    }

    /// Removes everything that podnet put on the host.
    pub async fn clean_up(&mut self) -> anyhow::Result<()> {
        let host = self.keeper.netlink.observe(PRIMARY).await?;
        // The other addons clean up before this, in containers of their own.
        for resident in addons::all().filter(|it| it.addressing == Addressing::Agent).filter_map(|it| it.resident) {
            self.leave(resident, "", &host).await?;
        }
        cni::release(&self.keeper.disk)?;
        plugins::clean_up(&self.keeper.disk)?;
        self.keeper.disk.clear_state()?;
        self.drop_addon_tables().await?;
        self.keeper.keep_table(transit::TABLE, Vec::new()).await?;
        self.keeper.dismantle(TRANSIT).await
    }
}

fn wrong_network(Remnant { addon, ranges, .. }: &Remnant) -> Problem {
    let fix = "drain the node, then delete its pod of that addon; if it has none, delete /var/lib/podnet and the addon's CNI config, and reboot";
    Reason::WrongRange.problem(format!("the host still has {addon:?} in {}: {fix}", cidr::join(ranges)))
}

/// Counts the pods in subnets that a restore of etcd lost. They work, but a node that joins has no route to them.
fn unrecorded_pods(node: &str, host: &Host, status: &mut NodeNetworkStatus) -> Option<Problem> {
    let restored = status.restored.as_mut()?;
    let own = &restored.hosts.iter().find(|it| it.node == node)?.subnets;
    let (pods, subnets) = (own.iter().map(|subnet| host.pods_in(subnet)).sum::<usize>(), cidr::join(own));
    restored.sandboxes = pods as u32;
    let message = format!(
        "{pods} pods have addresses in {subnets}, which a restore of etcd has lost the record of: migrate to that range \
         again, or restart the node's kubelet and delete the pods that keep such an address"
    );
    (pods > 0).then(|| Reason::StoreRestored.problem(message))
}
