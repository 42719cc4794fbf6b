//! One pass of the agent: reads the host, makes the changes, and says how the node stands.

use anyhow::Context;
use ipnet::IpNet;
use podnet_crds::{AddonReport, AddonType, Addressing, NodeNetworkStatus, Remnant, cidr};

use crate::addons;
use crate::host::flows::Flows;
use crate::host::paths::Paths;
use crate::host::{
    Host, Keeper, OrderFile, Orders, PRIMARY, Pods, Resident, Serving, Setback, TRANSIT, cni, containerd,
    guest_configs, host_ports, host_routes, plugins, transit,
};
use crate::model::{Duty, Problem, Reason, Role, clip};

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

/// The pods that are attached to the host.
struct Attached {
    count: usize,
    /// With a guest addon, their addresses.
    of_guest: Option<Vec<IpNet>>,
    /// Set if some are in a subnet that a restore of etcd has lost.
    unrecorded: Option<Problem>,
}

/// What came of the addon's part of a pass.
struct Outcome {
    report: AddonReport,
    /// What is wrong with the node's network.
    network: Option<Problem>,
    /// A pod that has lost its link.
    detached: Option<Problem>,
    transit: Option<Problem>,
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
        let Role { addon, duty, .. } = *orders.role;
        let resident =
            addons::of(addon).resident.with_context(|| format!("the agent has no part in {addon:?}'s network"))?;
        let config = self.config_name(addon, resident);
        // Outside a move, all of a guest's host is its own.
        let only_watches = addon.is_guest() && !orders.header.transit && duty == Duty::Serve;

        if duty != Duty::Serve {
            cni::hold(&self.keeper.disk, &config, duty == Duty::Hold || self.had_pods)?;
        }
        let host = self.keeper.netlink.observe(PRIMARY).await?;
        if !only_watches {
            self.keeper.keep_basics(orders, &host)?;
            // A removed address or route wakes the agent, so this sees what the last pass did.
            if let Err(error) = self.flows.sweep(&host, &orders.header.pod_ranges).await {
                tracing::warn!("cannot end stale UDP flows: {error:#}");
            }
        }
        let attached = self.survey(orders, &host, status);

        let outcome = if duty == Duty::Leave {
            self.obey_leave(resident, orders, &host, attached.count, status).await?
        } else if let Some(remnant) = &status.remnant {
            return Err(wrong_network(remnant));
        } else {
            self.serve(resident, orders, host, &attached, status).await?
        };
        let Outcome { mut report, network, detached, transit } = outcome;
        let problem = network.or(self.keeper.forwarding.problem()).or(detached).or(attached.unrecorded);

        if !only_watches {
            cni::renew_copy(&self.keeper.disk, &config)?;
        }
        if !addon.is_guest() {
            cni::remove_first_config(&self.keeper.disk, &config)?;
        }
        if duty == Duty::Serve {
            cni::release(&self.keeper.disk)?;
        }

        if !orders.header.transit && addon.addressing() != Addressing::PodCidr {
            report.claims.clear();
        }
        status.addon = orders.own.role.as_ref().map(|role| AddonReport { role: role.id(), ..report });
        // The node's own side still works without the transit, so its failure only holds the migration.
        let is_resizing = status.retuning.as_ref().is_some_and(|it| it.resizing);
        if transit.is_none() && !is_resizing {
            status.checkpoint.clone_from(&orders.header.checkpoint);
        }
        if let Some((generation, subnets)) = orders.spec
            && (duty == Duty::Leave || resident.has_in_force(&self.keeper.disk, subnets))
        {
            status.observed_generation = generation;
        }
        match self.foreign_config(orders, &config).or(problem).or(transit) {
            Some(problem) => Err(problem),
            None => Ok(()),
        }
    }

    /// The file name of the addon's CNI config.
    fn config_name(&self, addon: AddonType, resident: &dyn Resident) -> String {
        if !addon.is_guest() {
            return resident.profile().config.into();
        }
        // Until a guest has written its config, the hold has to sort before any that it might.
        guest_configs(&self.keeper.disk).into_iter().next().unwrap_or_else(|| "00".into())
    }

    /// Reports what is on the host whatever its orders, and finds its pods.
    fn survey(&mut self, orders: &Orders, host: &Host, status: &mut NodeNetworkStatus) -> Attached {
        let addon = orders.role.addon;
        let mut count: usize = residents().map(|it| it.sandboxes(host, &orders.own.subnets)).sum();
        let mut of_guest = None;
        if addon.is_guest() {
            (status.host_routes, status.host_routes_omitted) = Default::default();
            count += of_guest.insert(self.pods.holding(&self.keeper.disk, host, &orders.role.ranges)).len();
        } else {
            (status.host_routes, status.host_routes_omitted) = host_routes::report(host, orders.header);
        }
        self.had_pods = count > 0;
        let remnant = self.remnant(orders.own.role.as_deref(), addon);
        status.remnant = remnant.map(|(addon, ranges)| Remnant { addon, ranges, unused: count == 0 });
        Attached { count, of_guest, unrecorded: unrecorded_pods(&self.keeper.name, host, status) }
    }

    /// Has the node's network run. An error means that the pass confirms nothing.
    async fn serve(
        &mut self,
        resident: &dyn Resident,
        orders: &Orders<'_>,
        host: Host,
        attached: &Attached,
        status: &mut NodeNetworkStatus,
    ) -> Result<Outcome, Problem> {
        let (addon, profile) = (orders.role.addon, resident.profile());
        let is_own_network = addon.addressing() == Addressing::Agent;
        // What an addon last said stands while it restarts.
        let mut report = if is_own_network { AddonReport::default() } else { status.addon.clone().unwrap_or_default() };
        report.settled = orders.role.duty == Duty::Hold && attached.count == 0;

        if !profile.filters {
            self.keeper.keep_ranges(&orders.header.pod_ranges, &host, orders.whole).await?;
        }
        let detached = self.pods.keep(&mut self.keeper, &profile, &host).await?;
        // An addon may refuse to start while a route elsewhere covers its range, so the transit turns round first.
        let mut transit = if is_own_network { None } else { self.keep_transit(orders).await };

        let links = Host { links: host.links.clone(), tapped: host.tapped.clone(), ..Host::default() };
        let pods = if self.keeper.enforces { self.pods.namespaces(&host) } else { Vec::new() };
        let mut access = None;
        self.paths.end_trial(orders.header);
        let serving = Serving { node: status, addon: &mut report, access: &mut access, pods: &pods };
        let served = resident.serve(&mut self.keeper, orders, host, serving).await;
        status.paths = self.paths.keep(&self.keeper, orders, &links, access, &self.pods.occupancy(&links)).await;
        if let Some(retuning) = status.retuning.as_mut().filter(|it| it.trial.is_none()) {
            retuning.trial = self.paths.trial(status.paths.as_ref());
        }
        let network = match served {
            Err(Setback::Unfinished(problem)) => return Err(problem),
            Err(Setback::Faulty(problem)) => Some(problem),
            Ok(()) => None,
        };

        // The agent's own network has only now given the host the address that the transit goes by.
        if is_own_network {
            transit = self.keep_transit(orders).await;
        }
        if is_own_network || addon.is_guest() {
            self.drop_addon_tables().await?;
        }
        if let Some(addresses) = &attached.of_guest {
            report.claims = addresses.iter().copied().take(CLAIM_LIMIT).collect();
        }
        Ok(Outcome { report, network, detached, transit })
    }

    /// Takes the node's network off the host, unless pods are attached.
    async fn obey_leave(
        &mut self,
        resident: &dyn Resident,
        orders: &Orders<'_>,
        host: &Host,
        pods: usize,
        status: &mut NodeNetworkStatus,
    ) -> anyhow::Result<Outcome> {
        let mut report = AddonReport::default();
        // The order may be older than the pods, as after a restore of etcd.
        let problem = if pods > 0 {
            Reason::Moving
                .problem(format!("the network stays on the host for as long as {pods} pods are attached to it"))
        } else {
            status.paths = None;
            report.settled = self.leave(resident, &cidr::join(&orders.role.ranges), host).await?;
            match &status.remnant {
                Some(remnant) => wrong_network(remnant),
                None => Reason::Moving.problem("the node is changing its network"),
            }
        };
        Ok(Outcome { report, network: Some(problem), detached: None, transit: None })
    }

    /// Returns why the transit does not work.
    async fn keep_transit(&mut self, orders: &Orders<'_>) -> Option<Problem> {
        let Problem { message, .. } = self.keeper.keep_transit(orders).await.err()?;
        Some(
            Reason::TransitFailed
                .problem(format!("{message}: it needs VXLAN and UDP {}", transit::port(orders.header))),
        )
    }

    /// A CNI config that new pods would use instead of the addon's own.
    fn foreign_config(&self, orders: &Orders, own: &str) -> Option<Problem> {
        if orders.role.duty == Duty::Leave || orders.role.addon.is_guest() {
            return None;
        }
        let file = cni::foreign_config(&self.keeper.disk, own)?;
        Some(Reason::ForeignCNIConfig.problem(format!(
            "{file} sorts before {own}, so new pods use it: remove it, or if it is Multus's, restart Multus"
        )))
    }

    /// A network on the host other than the node's own, as when a machine comes back under a new Node.
    fn remnant(&self, role: Option<&Role>, addon: AddonType) -> Option<(AddonType, Vec<IpNet>)> {
        // An order to leave outside a turn is the answer to this very report.
        let is_answer = role.is_some_and(|role| role.duty == Duty::Leave && role.turn.is_empty());
        let ranges = role.map(|role| role.ranges.as_slice()).unwrap_or_default();
        addons::all()
            .filter(|it| it.manifests.is_some() && it.kind.addressing() != Addressing::Agent)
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
        for resident in
            addons::all().filter(|it| it.kind.addressing() == Addressing::Agent).filter_map(|it| it.resident)
        {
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
