//! One pass of the agent: reads the host, makes the changes, and says how the node stands.

use std::collections::BTreeMap;

use anyhow::Context;
use ipnet::IpNet;
use podnet_crds::{AddonReport, AddonType, Addressing, NodeNetworkStatus, Remnant, cidr};

use crate::addons;
use crate::host::cni::{configs, containerd, plugins};
use crate::host::firewall::{guard, host_ports};
use crate::host::net::flows::Flows;
use crate::host::net::host_routes;
use crate::host::probes::Paths;
use crate::host::transit;
use crate::host::{
    Host, HostDriver, HostReconciler, OrderFile, Orders, PRIMARY, PodRepairs, Serving, SyncError, TRANSIT,
    unmanaged_configs,
};
use crate::model::{Duty, Problem, Reason, Role, clip};

/// The most addresses that an agent reports, as its NodeNetwork's schema has it.
const CLAIM_LIMIT: usize = 512;

/// One host.
pub struct LocalNode {
    pub reconciler: HostReconciler,
    pub pods: PodRepairs,
    pub paths: Paths,
    pub flows: Flows,
    /// The last pass found pods on the host.
    pub had_pods: bool,
}

/// The pods that are attached to the host.
struct Attached {
    count: usize,
    /// With an unmanaged addon, their addresses.
    of_unmanaged: Option<Vec<IpNet>>,
    /// Set if some are in a subnet that a restore of etcd has lost.
    unrecorded: Option<Problem>,
}

/// What came of the addon's part of a pass.
struct DriverOutcome {
    report: AddonReport,
    /// What is wrong with the node's network.
    network: Option<Problem>,
    /// A pod that has lost its link.
    detached: Option<Problem>,
    transit: Option<Problem>,
}

/// The addons that have a side on the host.
pub fn drivers() -> impl Iterator<Item = &'static dyn HostDriver> {
    addons::all().filter_map(|addon| addon.driver)
}

impl LocalNode {
    /// Brings the host in line. `status` keeps its earlier confirmations wherever this pass earns none.
    pub async fn sync(&mut self, orders: &Orders<'_>, status: &mut NodeNetworkStatus) {
        let problem = self.converge(orders, status).await.err();
        self.reconciler.repairs.report(&mut status.repairs);
        status.runtime_cni = containerd::directories(&self.reconciler.disk);
        status.ready = problem.is_none();
        (status.reason, status.message) =
            problem.map(|it| (it.reason.to_string(), clip(&it.message, 1000))).unwrap_or_default();
    }

    async fn converge(&mut self, orders: &Orders<'_>, status: &mut NodeNetworkStatus) -> Result<(), Problem> {
        let Role { addon, duty, .. } = *orders.role;
        let driver =
            addons::of(addon).driver.with_context(|| format!("the agent has no part in {addon:?}'s network"))?;
        let config = self.config_name(addon, driver);
        // Outside a move, all of an unmanaged addon's host is its own.
        let only_watches = addon.is_unmanaged() && !orders.header.transit && duty == Duty::Serve;

        if duty != Duty::Serve {
            configs::hold(&self.reconciler.disk, &config, duty == Duty::Hold || self.had_pods)?;
        }
        let host = self.reconciler.netlink.observe(PRIMARY).await?;
        if !only_watches {
            self.reconciler.keep_basics(orders, &host)?;
            // A removed address or route wakes the agent, so this sees what the last pass did.
            if let Err(error) = self.flows.sweep(&host, &orders.header.pod_ranges).await {
                tracing::warn!("cannot end stale UDP flows: {error:#}");
            }
        }
        let attached = self.watch_health(orders, &host, status);

        let outcome = if duty == Duty::Leave {
            self.obey_leave(driver, orders, &host, attached.count, status).await?
        } else if let Some(remnant) = &status.remnant {
            return Err(wrong_network(remnant));
        } else {
            self.serve(driver, orders, host, &attached, status).await?
        };
        let DriverOutcome { mut report, network, detached, transit } = outcome;
        let problem = network.or(self.reconciler.forwarding.problem()).or(detached).or(attached.unrecorded);

        if !only_watches {
            configs::renew_copy(&self.reconciler.disk, &config)?;
        }
        if !addon.is_unmanaged() {
            configs::remove_first_config(&self.reconciler.disk, &config)?;
        }
        if duty == Duty::Serve {
            configs::release(&self.reconciler.disk)?;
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
            && (duty == Duty::Leave || driver.has_in_force(&self.reconciler.disk, subnets))
        {
            status.observed_generation = generation;
        }
        match self.foreign_config(orders, &config).or(problem).or(transit) {
            Some(problem) => Err(problem),
            None => Ok(()),
        }
    }

    /// The file name of the addon's CNI config.
    fn config_name(&self, addon: AddonType, driver: &dyn HostDriver) -> String {
        if !addon.is_unmanaged() {
            return driver.profile().config.into();
        }
        // Until an unmanaged addon has written its config, the hold has to sort before any that it might.
        unmanaged_configs(&self.reconciler.disk).into_iter().next().unwrap_or_else(|| "00".into())
    }

    /// Reports what is on the host whatever its orders, and finds its pods.
    fn watch_health(&mut self, orders: &Orders, host: &Host, status: &mut NodeNetworkStatus) -> Attached {
        let addon = orders.role.addon;
        let mut count: usize = drivers().map(|it| it.sandboxes(host, &orders.own.subnets)).sum();
        let mut of_unmanaged = None;
        if addon.is_unmanaged() {
            (status.host_routes, status.host_routes_omitted) = Default::default();
            count += of_unmanaged.insert(self.pods.holding(&self.reconciler.disk, host, &orders.role.ranges)).len();
        } else {
            (status.host_routes, status.host_routes_omitted) = host_routes::report(host, orders.header);
        }
        self.had_pods = count > 0;
        let remnant = self.remnant(orders.own.role.as_deref(), addon);
        status.remnant = remnant.map(|(addon, ranges)| Remnant { addon, ranges, unused: count == 0 });
        Attached { count, of_unmanaged, unrecorded: unrecorded_pods(&self.reconciler.name, host, status) }
    }

    /// Has the node's network run. An error means that the pass confirms nothing.
    async fn serve(
        &mut self,
        driver: &dyn HostDriver,
        orders: &Orders<'_>,
        host: Host,
        attached: &Attached,
        status: &mut NodeNetworkStatus,
    ) -> Result<DriverOutcome, Problem> {
        let (addon, profile) = (orders.role.addon, driver.profile());
        let is_own_network = addon.addressing() == Addressing::Agent;
        // What an addon last said stands while it restarts.
        let mut report = if is_own_network { AddonReport::default() } else { status.addon.clone().unwrap_or_default() };
        report.settled = orders.role.duty == Duty::Hold && attached.count == 0;

        if !profile.filters {
            self.reconciler.keep_ranges(&orders.header.pod_ranges, &host, orders.whole).await?;
        }
        // Ahead of the routes, so that a new node is heard as soon as it is answered.
        let open_tunnel = self.reconciler.keep_guard(orders, &profile, &host).await?;
        let detached = self.pods.keep(&mut self.reconciler, &profile, &host).await?;
        // An addon may refuse to start while a route elsewhere covers its range, so the transit turns round first.
        let mut transit = if is_own_network { None } else { self.keep_transit(orders).await };

        let links = Host { links: host.links.clone(), tapped: host.tapped.clone(), ..Host::default() };
        let pods = if self.reconciler.enforcing.is_some() { self.pods.keys(&host) } else { BTreeMap::new() };
        let mut access = None;
        self.paths.end_trial(orders.header);
        let serving = Serving { node: status, addon: &mut report, access: &mut access, pods: &pods };
        let served = driver.serve(&mut self.reconciler, orders, host, serving).await;
        status.paths = self.paths.keep(&self.reconciler, orders, &links, access, &self.pods.occupancy(&links)).await;
        if let Some(retuning) = status.retuning.as_mut().filter(|it| it.trial.is_none()) {
            retuning.trial = self.paths.trial(status.paths.as_ref());
        }
        let network = match served {
            Err(SyncError::Unfinished(problem)) => return Err(problem),
            Err(SyncError::Faulty(problem)) => Some(problem),
            Ok(()) => open_tunnel,
        };

        // The agent's own network has only now given the host the address that the transit goes by.
        if is_own_network {
            transit = self.keep_transit(orders).await;
        }
        if is_own_network || addon.is_unmanaged() {
            self.drop_addon_tables().await?;
        }
        if let Some(addresses) = &attached.of_unmanaged {
            report.claims = addresses.iter().copied().take(CLAIM_LIMIT).collect();
        }
        Ok(DriverOutcome { report, network, detached, transit })
    }

    /// Takes the node's network off the host, unless pods are attached.
    async fn obey_leave(
        &mut self,
        driver: &dyn HostDriver,
        orders: &Orders<'_>,
        host: &Host,
        pods: usize,
        status: &mut NodeNetworkStatus,
    ) -> anyhow::Result<DriverOutcome> {
        let mut report = AddonReport::default();
        // The order may be older than the pods, as after a restore of etcd.
        let problem = if pods > 0 {
            Reason::Moving
                .problem(format!("the network stays on the host for as long as {pods} pods are attached to it"))
        } else {
            status.paths = None;
            report.settled = self.leave(driver, &cidr::join(&orders.role.ranges), host).await?;
            match &status.remnant {
                Some(remnant) => wrong_network(remnant),
                None => Reason::Moving.problem("the node is changing its network"),
            }
        };
        Ok(DriverOutcome { report, network: Some(problem), detached: None, transit: None })
    }

    /// Returns why the transit does not work.
    async fn keep_transit(&mut self, orders: &Orders<'_>) -> Option<Problem> {
        let Problem { message, .. } = self.reconciler.keep_transit(orders).await.err()?;
        Some(
            Reason::TransitFailed
                .problem(format!("{message}: it needs VXLAN and UDP {}", transit::port(orders.header))),
        )
    }

    /// A CNI config that new pods would use instead of the addon's own.
    fn foreign_config(&self, orders: &Orders, own: &str) -> Option<Problem> {
        if orders.role.duty == Duty::Leave || orders.role.addon.is_unmanaged() {
            return None;
        }
        let file = configs::foreign_config(&self.reconciler.disk, own)?;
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
                let present = OrderFile::of(&self.reconciler.disk, kind).present()?;
                let continues = |old: &IpNet| ranges.iter().any(|new| cidr::overlaps(*old, *new));
                (is_answer || kind != addon || !present.iter().all(continues)).then_some((kind, present))
            })
    }

    /// Takes an addon's network off the host. Returns whether it is gone.
    async fn leave(&mut self, driver: &dyn HostDriver, ranges: &str, host: &Host) -> anyhow::Result<bool> {
        self.paths.remove(&self.reconciler, host).await?;
        self.reconciler.keep_ranges(&[], host, true).await?;
        self.reconciler.keep_table(host_ports::TABLE, Vec::new()).await?;
        driver.leave(&mut self.reconciler, ranges).await
    }

    async fn drop_addon_tables(&mut self) -> anyhow::Result<()> {
        for table in drivers().filter_map(|it| it.profile().table) {
            self.reconciler.keep_table(table, Vec::new()).await?;
        }
        Ok(())
    }

    /// Removes everything that podnet put on the host.
    pub async fn clean_up(&mut self) -> anyhow::Result<()> {
        let host = self.reconciler.netlink.observe(PRIMARY).await?;
        // The other addons clean up before this, in containers of their own.
        for driver in addons::all().filter(|it| it.kind.addressing() == Addressing::Agent).filter_map(|it| it.driver) {
            self.leave(driver, "", &host).await?;
        }
        configs::release(&self.reconciler.disk)?;
        plugins::clean_up(&self.reconciler.disk)?;
        self.reconciler.disk.clear_state()?;
        self.drop_addon_tables().await?;
        self.reconciler.keep_table(transit::TABLE, Vec::new()).await?;
        self.reconciler.dismantle(TRANSIT).await?;
        self.reconciler.keep_table(guard::TABLE, Vec::new()).await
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
