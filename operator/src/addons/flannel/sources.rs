//! The installs of Flannel that podnet did not make, and their files.

use std::sync::LazyLock;

use serde_json::Value;

use super::FlannelAddon;
use crate::addons::Objects;
use crate::api::{Visitor, foreign};
use crate::manifests::is_live;
use crate::model::{HostDaemonSet, Need, Snapshot, Store, WatchedKind, command_words, config_file, flag};
use crate::names;

/// Its name among the programs of a DaemonSet.
pub const PROGRAM: &str = "Flannel";

/// The DaemonSets that the chart lets podnet delete: those of Flannel's manifest and chart, kOps, Kubespray and Talos.
pub const DELETABLE: [&str; 2] = ["kube-flannel-ds", "kube-flannel"];

/// Their ConfigMap, which podnet may read in any namespace.
const USUAL_CONFIG: &str = "kube-flannel-cfg";

/// The data of each ConfigMap with that name.
#[derive(Clone, Debug, Default)]
pub struct Configs(Store<Value>);

fn configs(snapshot: &Snapshot) -> &Store<Value> {
    static NONE: LazyLock<Configs> = LazyLock::new(Configs::default);
    &snapshot.foreign.get().unwrap_or(&*NONE).0
}

foreign!(UsualConfig = "", "ConfigMap", "configmaps";
    |it| &mut it.foreign_mut::<Configs>().0 => Value = |raw| raw.data; NAME = USUAL_CONFIG);

pub fn each(visitor: &mut impl Visitor) {
    visitor.visit::<UsualConfig>();
}

impl Objects for FlannelAddon {
    fn kinds<'a>(&self, snapshot: &'a Snapshot, is_named: bool) -> Vec<WatchedKind<'a>> {
        let needs: &[Need] = if is_named { &[Need::Install, Need::Moves] } else { &[Need::Install] };
        vec![("Flannel ConfigMap", configs(snapshot).watch_state(), needs)]
    }
}

/// Their DaemonSets that select some node, each with its key.
pub fn installs(snapshot: &Snapshot) -> impl Iterator<Item = (&str, &HostDaemonSet)> {
    snapshot.host_sets().filter(|(_, set)| !set.managed && set.runs.contains(&PROGRAM) && is_live(snapshot, set.pod()))
}

/// A JSON file that a container of the DaemonSet `key` takes from a ConfigMap.
pub struct File {
    /// The ConfigMap's key.
    pub map: String,
    entry: String,
    /// The operator may read that ConfigMap. `podnet plan` can see others too.
    is_in_reach: bool,
}

impl File {
    /// The one that is mounted at `path`.
    pub fn at(key: &str, pod: &Value, container: &Value, path: &str) -> Self {
        let usual = || (USUAL_CONFIG.into(), path.rsplit('/').next().unwrap_or(path).into());
        let (name, entry) = config_file(pod, container, path).unwrap_or_else(usual);
        let namespace = key.split('/').next().unwrap_or_default();
        let is_in_reach = name == USUAL_CONFIG || namespace == names::NAMESPACE;
        Self { map: format!("{namespace}/{name}"), entry, is_in_reach }
    }

    /// flanneld's net-conf.json.
    pub fn net_conf(key: &str, pod: &Value, daemon: &Value) -> Self {
        let words = command_words(daemon);
        Self::at(key, pod, daemon, flag(&words, "net-config-path").unwrap_or("/etc/kube-flannel/net-conf.json"))
    }

    /// What it says, if that is in the snapshot.
    pub fn content(&self, snapshot: &Snapshot) -> Option<Value> {
        let usual = configs(snapshot).get(&self.map).and_then(|data| data[&self.entry].as_str());
        let text = usual.or(snapshot.addon_setting(&self.map, &self.entry))?;
        serde_json::from_str::<Value>(text).ok().filter(Value::is_object)
    }

    /// What it says to the operator, or why that cannot adopt it.
    pub fn adopt(&self, snapshot: &Snapshot) -> Result<Value, String> {
        let Self { map, entry, is_in_reach } = self;
        if !is_in_reach {
            return Err(format!("podnet may not read its ConfigMap {map}: name that {USUAL_CONFIG}"));
        }
        self.content(snapshot).ok_or(format!("the ConfigMap {map} has no readable {entry}"))
    }
}
