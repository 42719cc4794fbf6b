//! Keeps the parts of the host that every addon relies on, and counts what had to be put back.

use std::collections::BTreeMap;
use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Instant;

use ipnet::IpNet;
use netlink_packet_netfilter::nftables::InetHookNumber;
use podnet_crds::Uplink;
use podnet_crds::cidr::Family;

use super::cni::plugins::Bundle;
use super::firewall::forward::Forwarding;
use super::firewall::nftables::Tables;
use super::net::netlink::Netlink;
use super::net::sysctl;
use super::repairs::Repairs;
use super::senders::Senders;
use super::transit;
use super::{
    Chain, Desired, Disk, Effect, Hop, Host, Link, NetlinkChange, Orders, Plane, Rule, SPARE, TAP, TCP, TRANSIT, Test,
    has_link, mac, not, outer_address, remove, underlay,
};
use crate::manifests::RUN_DIR;
use crate::model::{NodePolicies, Peer, Problem, Repair};

/// The table that refuses calls to unused addresses.
const UNUSED_TABLE: &str = "podnet-unused";

/// The chain of [`UNUSED_TABLE`]. The routes refuse such a call too, but the kernel sends that answer only once a second.
fn unused(pod_ranges: &[IpNet]) -> Vec<Chain> {
    let rule = |range: &IpNet| {
        let tests = [Test::Protocol(TCP), Test::Opens, Test::To(*range), Test::Unrouted, not(Test::ToHost)];
        Rule::new(Family::of_range(*range), tests, [Effect::ResetConnection])
    };
    let rules: Vec<Rule> = pod_ranges.iter().map(rule).collect();
    let chain = Chain { name: "refuse", kind: "filter", hook: InetHookNumber::PreRouting, priority: 0, rules };
    if pod_ranges.is_empty() { Vec::new() } else { vec![chain] }
}

/// A change as text. Few are ever named, and a large cluster's would take megabytes, so none is kept as text.
fn words(change: &NetlinkChange) -> String {
    format!("{change:?}")
}

/// What the agent of a policy engine keeps between passes.
pub struct Enforcing {
    /// What was last read of the policies, or why nothing has been.
    pub policies: Result<NodePolicies, String>,
    pub last_answer: Option<Instant>,
    /// The pods that the engine has yet to learn of.
    pub held_since: BTreeMap<String, Instant>,
    /// The next pass should come soon.
    pub awaits_engine: bool,
}

/// The means to change one host.
pub struct HostReconciler {
    /// Its Node's name.
    pub name: String,
    /// The MTU for a peer table that names none.
    pub mtu: Option<u32>,
    /// Set if the agent's own network has a policy engine.
    pub enforcing: Option<Enforcing>,
    pub netlink: Netlink,
    pub tables: Tables,
    pub forwarding: Forwarding,
    pub disk: Disk,
    pub plugins: Bundle,
    pub repairs: Repairs,
    pub senders: Senders,
    /// The host is known to have no second routing table.
    pub lacks_detour: bool,
    /// When the order came to take an unmanaged addon off the host.
    pub unmanaged_dismissed: Option<Instant>,
}

impl HostReconciler {
    /// Stops new pods from getting an address. Running pods are untouched.
    pub fn close(&mut self) -> anyhow::Result<()> {
        self.repairs.unsettle(Repair::Config, "");
        remove(&self.disk.path(RUN_DIR, "ready"))
    }

    /// The plugins, and forwarding on the links that pod traffic arrives by.
    pub fn keep_basics(&mut self, orders: &Orders, host: &Host) -> anyhow::Result<()> {
        let written = self.plugins.ensure(&self.disk)?;
        self.repairs.settle(Repair::Plugins, "", (), written);
        let ranges = &orders.header.pod_ranges;
        let carries = |address| orders.own.addresses.contains(address) || podnet_crds::cidr::covers(ranges, *address);
        let links =
            host.addresses.iter().filter(|(_, address)| carries(address)).filter_map(|(link, _)| host.link(*link));
        let links: Vec<&Link> = links.filter(|link| link.name != "lo").chain(host.named(TAP.device)).collect();
        let changed = sysctl::ensure_forwarding(&self.disk, ranges, &links)?;
        self.repairs.settle(Repair::Sysctls, "", ranges, changed);
        Ok(())
    }

    /// Has the host forward traffic of these ranges, and refuse calls to their unused addresses. Without `prune`, no
    /// earlier range stops being refused.
    pub async fn keep_ranges(&mut self, ranges: &[IpNet], host: &Host, prune: bool) -> anyhow::Result<()> {
        let mended = self.forwarding.ensure(ranges).await?;
        self.repairs.settle(Repair::Forwarding, "", ranges, mended);
        let missing = ranges.iter().filter(|range| !host.fences.contains(range)).copied().map(NetlinkChange::Fence);
        let stale =
            host.fences.iter().filter(|range| prune && !ranges.contains(range)).copied().map(NetlinkChange::Unfence);
        let changes = Vec::from_iter(missing.chain(stale));
        for change in &changes {
            self.change(change, host).await?;
        }
        self.repairs.settle(Repair::Routes, "fences", (ranges, prune), changes.iter().map(words));
        // Kernels before 5.11 cannot reject this early. The fences still answer there.
        if let Err(error) = self.keep_table(UNUSED_TABLE, unused(ranges)).await {
            tracing::debug!("{error:#}");
        }
        Ok(())
    }

    /// Gives one of podnet's nftables tables these chains. No chain means no table.
    pub async fn keep_table(&mut self, table: &'static str, chains: Vec<Chain>) -> anyhow::Result<()> {
        let was_changed = self.tables.ensure(table, chains).await?;
        self.repairs.count(Repair::Rules, Vec::from_iter(was_changed.then(|| format!("the nftables table {table}"))));
        Ok(())
    }

    /// Keeps the transit for as long as the table asks for it.
    pub async fn keep_transit(&mut self, orders: &Orders<'_>) -> Result<(), Problem> {
        let role = if orders.header.transit { orders.own.role.as_deref() } else { None };
        let Some(role) = role else {
            self.keep_table(transit::TABLE, Vec::new()).await?;
            if has_link(TRANSIT.device) {
                self.dismantle(TRANSIT).await?;
            }
            return Ok(());
        };
        let host = self.netlink.observe(TRANSIT).await?;
        let chains = transit::chains(&orders.header.pod_ranges, role, &transit::sources(&host, role));
        self.keep_table(transit::TABLE, chains).await?;
        self.build(&mut transit::desired(&self.name, orders, role, &host)?, host, orders.whole).await?;
        Ok(())
    }

    /// Makes a plane as desired. A direct route that the kernel refuses moves to `desired.unroutable`.
    pub async fn build(&mut self, desired: &mut Desired, mut host: Host, prune: bool) -> anyhow::Result<Host> {
        self.senders.defer_new_source(&mut desired.device, &host, Instant::now());
        let of_device = Vec::from_iter(desired.device_changes(&host));
        if of_device.contains(&NetlinkChange::DeleteDevice) {
            self.park(&desired.addresses).await?;
        }
        for change in &of_device {
            self.change(change, &host).await?;
            host = self.netlink.observe(host.plane).await?;
        }
        let changes = desired.changes(&host, prune);
        for change in &changes {
            match (self.change(change, &host).await, change) {
                (Err(_), NetlinkChange::PutRoute(subnet, Hop::Direct(address))) => {
                    desired.routes.remove(subnet);
                    desired.unroutable.push(format!("{address} (HostGateway needs it on this node's link)"));
                }
                (result, _) => result?,
            }
        }
        if has_link(SPARE.device) {
            self.dismantle(SPARE).await?;
        }
        let is_made = |it: &&NetlinkChange| !matches!(it, NetlinkChange::PutRoute(subnet, _) if !desired.routes.contains_key(subnet));
        let made = of_device.iter().chain(changes.iter().filter(is_made)).map(words);
        self.repairs.settle(Repair::Routes, host.plane.device, (desired.identity(), prune), made);
        Ok(host)
    }

    /// Puts addresses on the [`SPARE`] device.
    async fn park(&self, addresses: &BTreeSet<IpAddr>) -> anyhow::Result<()> {
        if !has_link(SPARE.device) {
            let spare = Link { name: SPARE.device.into(), mac: mac(SPARE.device), mtu: 1500, ..Link::default() };
            self.change(&NetlinkChange::CreateDevice(spare), &Host::default()).await?;
        }
        let host = Host { plane: SPARE, links: self.netlink.links().await?, ..Host::default() };
        for address in addresses {
            self.change(&NetlinkChange::AddAddress(*address), &host).await?;
        }
        Ok(())
    }

    /// Removes a plane's routes. Returns the host as it was.
    pub(super) async fn remove_routes(&self, plane: Plane) -> anyhow::Result<Host> {
        let host = self.netlink.observe(plane).await?;
        for subnet in host.routes.keys() {
            self.change(&NetlinkChange::RemoveRoute(*subnet), &host).await?;
        }
        Ok(host)
    }

    /// Removes its device too.
    pub async fn dismantle(&mut self, plane: Plane) -> anyhow::Result<()> {
        self.repairs.unsettle(Repair::Routes, plane.device);
        let host = self.remove_routes(plane).await?;
        if host.device().is_some() {
            self.change(&NetlinkChange::DeleteDevice, &host).await?;
        }
        Ok(())
    }

    /// What the host has to carry pod traffic over.
    pub fn uplink(&self, own: &Peer, host: &Host) -> Result<Uplink, Problem> {
        let around = host.neighbourhoods.iter().filter(|range| own.addresses.iter().any(|it| range.contains(it)));
        let ranges = IpNet::aggregate(&around.copied().collect());
        Ok(Uplink { mtu: underlay(host, outer_address(own)?)?.mtu, ranges, ipv6: sysctl::has_ipv6(&self.disk) })
    }

    async fn change(&self, change: &NetlinkChange, host: &Host) -> anyhow::Result<()> {
        self.netlink.apply(change, host).await.map_err(|error| error.context(format!("cannot apply {change:?}")))?;
        tracing::debug!(?change);
        Ok(())
    }
}
