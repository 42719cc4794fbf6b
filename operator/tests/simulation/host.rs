//! A machine: its kubelet and its CNI.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use podnet::addons::weave::settings as weave;
use podnet::model::{Kubelet, Node, Pod, PodTemplate, Uid};
use podnet::names;
use podnet_crds::Phase;

use crate::adoption;
use crate::agent::Agent;
use crate::controllers::{image, is_broken};
use crate::live::{Carrying, RELEASED};
use crate::mesh::Weave;
use crate::restore::Recollection;
use crate::unmanaged::{self, UnmanagedHost};
use crate::world::World;

#[derive(Default)]
pub struct Host {
    /// The Node that it registers.
    pub node: Node,
    /// The subnets in its CNI config.
    pub configured: Vec<IpNet>,
    /// Whether its CNI hands out addresses.
    pub open: bool,
    pub routes: BTreeSet<IpNet>,
    /// Its CNI refuses every new pod.
    pub held: bool,
    /// The node that each route of the transit leads to.
    pub transit: BTreeMap<IpNet, String>,
    pub weave: Weave,
    pub unmanaged: UnmanagedHost,
    /// Its ready pods on the host network.
    pub running: Vec<Arc<PodTemplate>>,
    pub carrying: Option<Carrying>,
    /// The resizer has been at its pods in this change.
    pub was_resized: bool,
    /// Its agent is of the first release.
    pub is_released: bool,
    /// When Builtin started on it, if that was in a turn.
    pub joined_in_turn: Option<u32>,
    /// Until this second the operator may take it for unreachable or absent, and so not wait for it.
    pub unsteady_until: u32,
    /// The addresses of each sandbox, by pod key.
    pub sandboxes: BTreeMap<String, Sandbox>,
    /// The sandboxes that are being set up, by pod UID: the config that was read, and the second when each is done.
    pub starting: HashMap<Uid, (Vec<IpNet>, u32)>,
    pub agent: Option<Agent>,
    /// Until this second it cannot reach the API server.
    pub cut_off_until: u32,
    /// Until this second its agent does not run.
    pub agent_down_until: u32,
    /// An addon runs here of which podnet's agent has not had the records yet.
    pub is_foreign: bool,
    /// Its subnet is a lease of Flannel's.
    pub is_leased: bool,
    /// Its routes are flanneld's, which has not been at work since the agent's last pass.
    pub has_stale_leases: bool,
    /// What its agent keeps on disk, where etcd is restored.
    pub memory: Option<Recollection>,
    /// When its deleted Node is created again.
    pub returns_at: Option<u32>,
}

pub struct Sandbox {
    pub uid: Uid,
    pub addresses: Vec<IpAddr>,
    /// It was begun by a CNI config that the host no longer had when it was done.
    pub is_late: bool,
}

impl Host {
    /// Whether a pod of this DaemonSet runs here.
    pub fn runs(&self, name: &str) -> bool {
        self.running.iter().any(|template| template.owner.as_ref().is_some_and(|owner| owner.name == name))
    }

    /// The lowest free address in each configured family, or none if one is full.
    fn free_addresses(&self, configured: &[IpNet]) -> Vec<IpAddr> {
        let is_free = |address: &IpAddr| !self.sandboxes.values().any(|it| it.addresses.contains(address));
        let of_subnet = |subnet: &IpNet| subnet.hosts().skip(if subnet.addr().is_ipv4() { 1 } else { 2 }).find(is_free);
        let families = configured.chunk_by(|a, b| a.addr().is_ipv4() == b.addr().is_ipv4());
        families.map(|subnets| subnets.iter().find_map(of_subnet)).collect::<Option<_>>().unwrap_or_default()
    }
}

impl World {
    pub fn run_kubelet(&mut self, name: &str) {
        let (second, pods) = (self.second, &self.api.pods);
        let Some(host) = self.hosts.get_mut(name).filter(|host| host.cut_off_until <= second) else { return };
        host.sandboxes.retain(|key, sandbox| pods.get(key).is_some_and(|pod| pod.uid == sandbox.uid));
        host.agent.take_if(|agent| !pods.iter().any(|(_, pod)| pod.uid == agent.status.agent_uid));
        if host.weave.pod.take_if(|uid| !pods.iter().any(|(_, pod)| pod.uid == *uid)).is_some() {
            host.weave.router = None;
        }
        host.unmanaged.pod.take_if(|uid| !pods.iter().any(|(_, pod)| pod.uid == *uid));
        let here = pods.iter().filter(|(_, pod)| pod.node == name && pod.ready && pod.template.host_network);
        host.running = here.map(|(_, pod)| pod.template.clone()).collect();
        let kubelet =
            if host.configured.is_empty() && !host.weave.exposed && !host.held && host.unmanaged.address.is_none() {
                Kubelet::NotReady("no CNI config".into())
            } else {
                Kubelet::Ready
            };
        self.api.nodes.edit_if(name, |node| node.kubelet != kubelet, |node| node.kubelet = kubelet.clone());
        for key in self.api.pods.find(|pod| pod.node == name) {
            let mut pod = self.api.pods.get(&key).unwrap().clone();
            if pod.deletion.is_none() {
                let ready = self.run_pod(&key, &mut pod);
                if pod.ready != ready {
                    (pod.ready, pod.since) = (ready, self.now().into());
                }
                self.api.pods.put(&key, pod);
            } else if !self.one_in(3) {
                let host = self.hosts.get_mut(name).unwrap();
                host.sandboxes.remove(&key);
                host.unmanaged.pod.take_if(|uid| *uid == pod.uid);
                self.api.pods.delete(&key);
            }
        }
    }

    /// Does what the status asks for a pod whose sandbox outlasted its node's turn.
    pub fn delete_late_pods(&mut self) {
        let blockers =
            self.api.config().and_then(|it| it.status.migration.as_ref()).into_iter().flat_map(|it| &it.blockers);
        let named = blockers.filter(|it| it.reason == "NodeExcluded").filter_map(|it| it.object.strip_prefix("Pod/"));
        let is_late = |key: &&str| self.hosts.values().any(|it| it.sandboxes.get(*key).is_some_and(|it| it.is_late));
        for key in Vec::from_iter(named.filter(is_late).map(String::from)) {
            self.api.pods.delete(&key);
            self.ledger.last_outage = self.api.pods.latest();
        }
    }

    /// Takes a pod one step on. Returns whether it is ready. Its address shows in its status a step after it has one.
    fn run_pod(&mut self, key: &str, pod: &mut Pod) -> bool {
        let host = self.hosts.get_mut(pod.node.as_str()).unwrap();
        if is_broken(pod) {
            pod.waiting = Some(Box::new(podnet::model::Waiting {
                reason: "ImagePullBackOff".into(),
                message: "no such image".into(),
            }));
            return false;
        }
        if pod.template.host_network {
            pod.addresses = host.node.addresses[..].into();
            if pod.is(weave::NAME) {
                if host.weave.pod.as_ref().is_none_or(|uid| *uid == pod.uid) {
                    self.run_weave(&pod.node, &pod.uid, adoption::is_unsupervised(pod));
                }
                return true;
            }
            if pod.template == *unmanaged::SHAPE {
                // kubelet refuses a pod whose selector the Node no longer meets.
                let node = self.api.nodes.get(&pod.node);
                let is_admitted =
                    host.unmanaged.pod.is_some() || node.is_some_and(|it| self.unmanaged.as_ref().unwrap().selects(it));
                is_admitted.then(|| self.run_unmanaged(&pod.node, &pod.uid));
                return is_admitted && self.hosts[pod.node.as_str()].unmanaged.address.is_some();
            }
            if !pod.is(names::AGENT) {
                return true;
            }
            if host.agent_down_until > self.second {
                return false;
            }
            host.is_released = image(&pod.template) == RELEASED;
            return host.agent.get_or_insert_with(|| Agent::new(pod)).ready;
        }
        if let Some(addresses) = host.sandboxes.get(key).map(|sandbox| sandbox.addresses[..].into()) {
            if self.stormy && self.random.u8(..4) == 0 {
                return pod.ready;
            }
            pod.addresses = addresses;
            return !self.holds_back(pod) && (pod.ready || self.random.bool());
        }
        // One that nothing has looked after since has failed.
        host.starting.retain(|_, (_, done)| *done + 1 >= self.second);
        if self.stormy && host.open && !host.held && !host.starting.contains_key(&pod.uid) && self.random.u8(..4) == 0 {
            host.starting.insert(pod.uid.clone(), (host.configured.clone(), self.second + self.random.u32(1..20)));
            // kubelet reports no address from before a reboot.
            pod.addresses = Default::default();
        }
        // Only its pod shows a sandbox that is starting. So the watch of pods is assumed not to hide that for all the
        // time that it takes, or as Verifying ends.
        let seen = &self.operator.snapshot.pods;
        let is_hidden = seen.is_listed() && seen.get(key).is_none_or(|pod| !pod.addresses.is_empty());
        let migration = self.ledger.state.as_ref().and_then(|state| state.running());
        if is_hidden && migration.is_some_and(|migration| migration.phase == Phase::Retiring) {
            host.starting.remove(&pod.uid);
        }
        if host.starting.get(&pod.uid).is_some_and(|(_, done)| *done > self.second) {
            return false;
        }
        let read = host.starting.remove(&pod.uid).filter(|_| !is_hidden);
        let read = read.map_or_else(|| host.configured.clone(), |(read, _)| read);
        let addresses = match (host.held, host.open) {
            (true, _) => Vec::new(),
            (_, true) => host.free_addresses(&read),
            _ if host.unmanaged.address.is_some() => {
                Vec::from_iter(self.unmanaged_address(&pod.node, &pod.template.pins))
            }
            _ => Vec::from_iter(self.weave_address(&pod.node)),
        };
        if !addresses.is_empty() {
            let host = self.hosts.get_mut(pod.node.as_str()).unwrap();
            let is_late = read != host.configured;
            host.sandboxes.insert(key.into(), Sandbox { uid: pod.uid.clone(), addresses: addresses.clone(), is_late });
            self.log(format_args!("{key} on {} gets {addresses:?}", pod.node));
            self.check_new_sandbox(&pod.node);
        }
        false
    }
}
