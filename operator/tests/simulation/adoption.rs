//! A Weave or a Flannel that runs, with pods, before podnet comes.

use std::sync::Arc;

use ipnet::IpNet;
use podnet::addons::flannel::{settings as flannel, sources::UsualConfig};
use podnet::addons::{self, weave::settings as weave};
use podnet::api::Source;
use podnet::model::{DaemonSet, HostDaemonSet, Owner, Pod, PodTemplate, Snapshot};
use podnet::names;
use podnet_crds::AddonType;
use serde_json::json;

use crate::controllers::own_shape;
use crate::user::IPV4;
use crate::world::{Story, World};

const FLANNEL: [&str; 2] = ["kube-flannel", "kube-flannel-ds"];
const WEAVE_IMAGE: &str = "example.com/weave-kube:2.9.0";
/// How long the addon has to itself.
const HEAD_START: u32 = 12;

pub fn range() -> IpNet {
    IPV4[0].parse().unwrap()
}

/// Whether a pod of Weave is from before podnet came.
pub fn is_unsupervised(pod: &Pod) -> bool {
    !pod.template.labels.contains_key(names::REVISION_LABEL)
}

/// Puts Flannel's ConfigMap, which never changes, into an operator's snapshot.
pub fn show_files(snapshot: &mut Snapshot, story: Story) {
    let files = UsualConfig::store(snapshot);
    if story.adopts && story.addon == AddonType::Flannel && !files.is_listed() {
        let net_conf = json!({"Network": range(), "Backend": {"Type": "vxlan"}}).to_string();
        let data = json!({"net-conf.json": net_conf, "cni-conf.json": r#"{"name": "cbr0"}"#});
        files.observe("kube-flannel/kube-flannel-cfg", 1, Some(data));
    }
    files.end_list();
}

impl World {
    /// Installs it, and lets pods start.
    pub fn install_earlier_addon(&mut self) {
        let (key, container) = match self.story.addon {
            _ if !self.story.adopts => return,
            AddonType::Weave => (names::key(weave::NAME), self.install_weave()),
            _ => (FLANNEL.join("/"), self.install_flannel()),
        };
        let pod = json!({"hostNetwork": true, "containers": [container]});
        let (uid, runs, spec) = (self.api.uid(), addons::programs_of(&pod), json!({"template": {"spec": pod}}));
        self.api.host_sets.put(&key, Some(HostDaemonSet { uid, runs, spec, ..HostDaemonSet::default() }));
        self.hosts.values_mut().for_each(|host| host.is_foreign = true);
        self.operator.down_until = HEAD_START;
        (1..HEAD_START).for_each(|_| self.tick());
        assert!(self.hosts.values().any(|host| !host.sandboxes.is_empty()), "no pod has started");
        self.count(&format!("adopted/{:?}", self.story.addon));
    }

    fn install_weave(&mut self) -> serde_json::Value {
        self.controllers.weave = own_shape(weave::NAME, "", WEAVE_IMAGE);
        Arc::make_mut(&mut self.controllers.weave).labels.remove(names::REVISION_LABEL);
        let set = DaemonSet { uid: self.api.uid(), shared: true, ..DaemonSet::default() };
        self.api.daemon_sets.put(&names::key(weave::NAME), set);
        self.untaint();
        json!({"name": "weave", "image": WEAVE_IMAGE, "env": [{"name": "IPALLOC_RANGE", "value": range()}]})
    }

    fn install_flannel(&mut self) -> serde_json::Value {
        let owner = Some(Owner { kind: "DaemonSet".into(), name: FLANNEL[1].into() });
        let template =
            PodTemplate { namespace: FLANNEL[0].into(), owner, host_network: true, ..PodTemplate::default() };
        self.controllers.adopted = Some(Arc::new(template));
        let leases = Vec::from_iter(range().subnets(24).unwrap().skip(8).step_by(3).take(self.hosts.len()));
        for ((name, host), lease) in self.hosts.iter_mut().zip(&leases) {
            (host.open, host.is_leased, host.configured) = (true, true, vec![*lease]);
            host.routes.extend(&leases);
            self.api.nodes.edit(name, |node| node.pod_cidrs = vec![lease.to_string()]);
        }
        self.untaint();
        json!({"name": "kube-flannel", "image": "example.com/flannel:1", "args": ["--kube-subnet-mgr"]})
    }

    fn untaint(&mut self) {
        self.hosts.keys().for_each(|name| self.api.nodes.edit(name, |node| node.taints.clear()));
    }

    /// Deletes the adopted Flannel, which no node may need any more.
    pub fn remove_adopted(&mut self, key: &str) {
        for (name, host) in self.hosts.iter().filter(|(_, host)| host.unsteady_until <= self.second) {
            let has_own = self.api.pods.iter().any(|(_, pod)| pod.node == *name && pod.is(flannel::NAME));
            assert!(has_own || !host.is_leased, "{name} is left without a Flannel");
        }
        let (now, template) = (self.now(), self.controllers.adopted.take().unwrap());
        self.api.host_sets.delete(key);
        for key in self.api.pods.find(|pod| pod.template == template) {
            self.api.pods.edit(&key, |pod| pod.deletion = Some(now.into()));
        }
    }
}
