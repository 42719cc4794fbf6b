//! What Ready must mean, and when a cluster has settled.

use std::collections::BTreeSet;

use ipnet::IpNet;
use podnet::model::{Pod, State, misses};
use podnet::names;
use podnet_crds::cidr::Family;
use podnet_crds::{Datapath, Network, NetworkConfigSpec, NetworkConfigStatus, cidr};

use crate::controllers::{image, is_serving};
use crate::faults::FOREIGN_TAINT;
use crate::host::Host;
use crate::world::World;

impl World {
    pub fn check_status(&mut self, status: &NetworkConfigStatus) {
        let ready = status.condition("Ready").unwrap();
        if self.api.config().and_then(|it| it.status.condition("Ready")).is_none_or(|it| it.message != ready.message) {
            self.log(format_args!("status {}: {}", ready.reason, ready.message));
        }
        let holding = ["Ready", "Reconciling", "Stalled"].into_iter().filter(|kind| status.is(kind));
        assert!(holding.count() <= 1, "more than one of Ready, Reconciling and Stalled");
        if !status.is("Ready") && !status.is("Reconciling") {
            self.count(&format!("{}/{}", if status.is("Stalled") { "stalled" } else { "waiting" }, ready.reason));
        }
        status
            .migration
            .iter()
            .flat_map(|it| &it.blockers)
            .for_each(|it| self.count(&format!("blocked/{}", it.reason)));
        (ready.reason == "CheckFailed" && ready.message.contains("trial")).then(|| self.count("failed-trial"));
        if status.is("Ready") {
            let spec = self.api.config().unwrap().spec.as_ref().unwrap();
            assert_eq!(self.pending(spec), None, "Ready while something is pending");
        }
    }

    /// What of `spec` is not in force.
    fn pending(&self, spec: &NetworkConfigSpec) -> Option<String> {
        let wanted = Network::from_spec(spec).unwrap();
        let is_applied = |state: &State| state.applied == wanted && state.datapath() == Datapath::from_spec(spec);
        if !self.ledger.state.as_ref().is_some_and(|state| is_applied(state) && state.running().is_none()) {
            return Some("a migration".into());
        }
        let families = wanted.families().len();
        let mut sandboxes = self.hosts.values().flat_map(|host| &host.sandboxes);
        if let Some((key, _)) = sandboxes.find(|(key, it)| {
            self.api.pods.get(key).is_some_and(|pod| pod.uid == it.uid) && it.addresses.len() != families
        }) {
            return Some(format!("the families of {key}"));
        }
        let is_stale = |pod: &Pod| !spec.agent.image.is_empty() && image(&pod.template) != spec.agent.image;
        let agents = self.api.pods.iter().filter(|(_, pod)| pod.is(names::AGENT) && is_serving(pod) && is_stale(pod));
        let mut agents =
            agents.filter(|(_, pod)| self.hosts.contains_key(pod.node.as_str())).map(|(key, _)| key.clone());
        let old = self.live_addresses().find(|(_, address)| !cidr::covers(&wanted.cidrs, *address));
        agents.next().or(old.map(|(node, address)| format!("{address} on {node}")))
    }

    /// What keeps the cluster from being settled.
    pub fn unsettled(&self) -> Option<String> {
        let Some(config) = self.api.config() else { return Some("there is no config".into()) };
        if !config.status.is("Ready") || config.status.observed_generation != config.generation {
            return Some(format!("{:?}", config.status.condition("Ready").map(|ready| &ready.message)));
        }
        let wanted = self.user.network();
        let published: BTreeSet<IpNet> = self.ledger.subnets().map(|(_, subnet)| subnet).collect();
        let is_tidy = |(name, host): (&String, &Host)| {
            let held = self.api.node_networks.get(name).map_or(&[][..], |network| &network.subnets);
            held.iter().map(|subnet| subnet.cidr).collect::<BTreeSet<_>>() == host.configured.iter().copied().collect()
                && self.api.nodes.get(name).is_some_and(|node| node.mirror == held)
                && self.api.nodes.get(name).is_some_and(|node| {
                    node.taints.iter().eq(host.node.taints.iter().filter(|it| it.key == FOREIGN_TAINT))
                })
                && self.api.nodes.get(name).is_some_and(|node| !node.labels.contains_key(names::UNBALANCED_LABEL))
                && host.routes == published
                && host.carries_only(Datapath::from_spec(&self.user.spec))
                && self.has_only_wanted_addon(host)
        };
        let has_one_of_each_family = |name: &String| {
            wanted.subnet_families().into_iter().all(|family| {
                let own = self.ledger.subnets().filter(|(node, it)| *node == name && Family::of_range(*it) == family);
                let (extras, firsts): (Vec<_>, Vec<_>) = own.partition(|(_, it)| self.ledger.extras.contains(it));
                firsts.len() == 1 || firsts.is_empty() && !extras.is_empty()
            })
        };
        let promises = [
            (config.status.applied.as_ref() == Some(&wanted), "the status does not show the spec as applied"),
            (self.api.state().is_some(), "the state is not stored"),
            (self.api.daemon_sets.get(&names::key(names::RESIZER)).is_none(), "the resizer is left over"),
            (published.iter().all(|subnet| wanted.fits(*subnet)), "an old subnet is published"),
            (self.hosts.keys().all(has_one_of_each_family), "a node has too many or too few subnets"),
            (self.ledger.subnets().all(|(node, _)| self.hosts.contains_key(node)), "a node that is gone has a subnet"),
            (
                self.api.node_networks.iter().count() == if wanted.addon.is_tracked() { 0 } else { self.hosts.len() },
                "a NodeNetwork is left over or missing",
            ),
            (self.has_only_wanted_pool(), "a pool, a block or a label is left over"),
            (self.hosts.iter().all(is_tidy), "a node's records, taints, routes and CNI config disagree"),
            (self.api.pods.iter().all(|(_, pod)| pod.ready && !pod.is_probe()), "a pod is unready or left over"),
            (!misses(&self.controllers.proxy_range, &wanted.cidrs), "kube-proxy has the wrong range"),
        ];
        self.pending(&self.user.spec).or(promises.iter().find(|(holds, _)| !holds).map(|(_, what)| what.to_string()))
    }
}
