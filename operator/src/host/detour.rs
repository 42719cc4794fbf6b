//! A second set of routes into the tunnel, which only marked packets take.
//!
//! Strict `rp_filter` drops a packet unless the route back to its source leaves by the interface that it came in on. So
//! while a node accepts both backends, its main table has the direct routes, which suits the node's own link. What comes
//! by the tunnel is marked, and finds its way back in the second table. No setting of the host's own link changes.

use anyhow::{Context, ensure};
use ipnet::IpNet;
use netlink_packet_netfilter::nftables::InetHookNumber;
use podnet_crds::Backend;
use podnet_crds::cidr::Family;
use rtnetlink::packet_route::rule::RuleAttribute;

use super::net::{routing_rules, sysctl};
use super::probes::wire::FROM_PORT;
use super::{Chain, DETOUR, Desired, Effect, HostReconciler, PRIMARY, Plane, Rule, TAP, Test, UDP, not, of_family};

const TABLE: &str = "podnet-detour";
/// kube-proxy, portmap and kube-router use higher bits.
const MARK: u32 = 0x1000;

/// Which packets take the second table.
pub struct Detour<'a> {
    pub pod_ranges: &'a [IpNet],
    /// The node's subnets.
    pub own: &'a [IpNet],
    /// Set while the main table has direct routes: the backend that the node sends by.
    pub sends_by: Option<Backend>,
    /// The backend that trial probes go by.
    pub tries: Backend,
}

impl Detour<'_> {
    /// The rules for what the node sends to other nodes' pods.
    ///
    /// A connection that has the host's address at this end keeps its backend. The kernel ends a masqueraded one whose
    /// interface changes, and the far node would refuse the address of the node's link from the tunnel.
    fn outgoing(&self, family: Family) -> Vec<Rule> {
        let (pods, mark) = (of_family(self.pod_ranges, family), [Effect::SetMark(MARK), Effect::Accept]);
        let own = self.own.iter().copied().filter(|subnet| Family::of_range(*subnet) == family);
        let mut rules = Vec::from_iter(own.clone().map(|own| Rule::new(family, [Test::To(own)], [Effect::Accept])));
        match self.sends_by {
            None => return Vec::new(),
            Some(Backend::Vxlan) => {
                let outside = pods.iter().map(|pods| not(Test::AnsweredTo(*pods)));
                rules.push(Rule::new(
                    family,
                    Vec::from_iter([not(Test::IsNew)].into_iter().chain(outside)),
                    [Effect::Accept],
                ));
                rules.extend(pods.iter().map(|pods| Rule::new(family, [Test::To(*pods)], mark)));
            }
            Some(Backend::HostGateway) => rules.extend(own.map(|subnet| {
                Rule::new(family, [Test::IsTranslated, Test::AnsweredTo(subnet.network().into())], mark)
            })),
        }
        rules
    }

    fn families(&self) -> Vec<Family> {
        [Family::V4, Family::V6].into_iter().filter(|it| !of_family(self.pod_ranges, *it).is_empty()).collect()
    }

    fn chains(&self) -> Vec<Chain> {
        let (mut arriving, mut own) = (Vec::new(), Vec::new());
        for family in self.families() {
            let by_tunnel = |is_so: bool| {
                Vec::from_iter(is_so.then_some(Effect::SetMark(MARK)).into_iter().chain([Effect::Accept]))
            };
            let trial = [Test::ArrivesBy(TAP.device), Test::Protocol(UDP), Test::Port(FROM_PORT)];
            arriving.push(Rule::new(family, [Test::ArrivesBy(PRIMARY.device)], by_tunnel(true)));
            arriving.push(Rule::new(family, trial, by_tunnel(self.tries == Backend::Vxlan)));
            arriving.extend(self.outgoing(family));
            own.extend(self.outgoing(family));
        }
        // After a Service's address has become a pod's.
        let chain = |name, kind, hook, rules| Chain { name, kind, hook, priority: -90, rules };
        vec![
            chain("arriving", "filter", InetHookNumber::PreRouting, arriving),
            chain("own", "route", InetHookNumber::LocalOut, own),
        ]
    }
}

impl HostReconciler {
    /// Puts the routes of `tunnel` in the second table, and then sends packets there.
    pub async fn keep_detour(&mut self, detour: &Detour<'_>, mut tunnel: Desired, prune: bool) -> anyhow::Result<()> {
        self.lacks_detour = false;
        // With the tunnel in the main table too, only trial probes come here, and the device keeps the pods' MTU.
        let host = self.netlink.observe(Plane { is_unbounded: detour.sends_by.is_none(), ..DETOUR }).await?;
        tunnel.routes.retain(|subnet, _| !detour.own.contains(subnet));
        self.build(&mut tunnel, host, prune).await?;
        sysctl::validate_by_mark(&self.disk, PRIMARY.device)?;
        self.keep_detour_rules(&detour.families()).await?;
        self.keep_table(TABLE, detour.chains()).await
    }

    /// Undoes that, once the main table is all that is needed.
    pub async fn remove_detour(&mut self) -> anyhow::Result<()> {
        if !self.lacks_detour {
            self.keep_table(TABLE, Vec::new()).await?;
            self.keep_detour_rules(&[]).await?;
            self.remove_routes(DETOUR).await?;
            self.lacks_detour = true;
        }
        Ok(())
    }

    async fn keep_detour_rules(&self, families: &[Family]) -> anyhow::Result<()> {
        let (table, marked) =
            (DETOUR.table.unwrap_or_default(), [RuleAttribute::FwMark(MARK), RuleAttribute::FwMask(MARK)]);
        let is_kept = routing_rules::keep(self.netlink.handle(), families, table, &marked).await;
        ensure!(is_kept.context("cannot change a routing rule")?, "the kernel cannot route by mark");
        Ok(())
    }
}
