//! Flannel's usual install, which lives in a namespace of its own.

use std::sync::LazyLock;

use super::Flannel;
use crate::addons::Objects;
use crate::api::{Raw, Visitor, foreign, instant};
use crate::prelude::*;

/// The DaemonSet of Flannel's own manifest and chart.
pub const USUAL_DAEMON_SET: &str = "kube-flannel-ds";

/// Their ConfigMap.
pub const USUAL_CONFIG: &str = "kube-flannel-cfg";

/// The DaemonSet of Flannel's own manifest or chart.
#[derive(Clone, Debug, PartialEq)]
pub struct UsualFlannel {
    pub uid: String,
    pub created: Time,
    pub pod: serde_json::Value,
}

/// Its DaemonSet, and the data of its ConfigMap.
#[derive(Clone, Debug, Default)]
pub struct Stores {
    pub sets: Store<UsualFlannel>,
    pub configs: Store<Value>,
}

pub fn usual(snapshot: &Snapshot) -> &Stores {
    static NONE: LazyLock<Stores> = LazyLock::new(Stores::default);
    snapshot.foreign.get().unwrap_or(&NONE)
}

foreign!(UsualDaemonSet = "apps", "DaemonSet", "daemonsets";
    |it| &mut it.foreign_mut::<Stores>().sets => UsualFlannel = read; NAME = USUAL_DAEMON_SET);
foreign!(UsualConfig = "", "ConfigMap", "configmaps";
    |it| &mut it.foreign_mut::<Stores>().configs => Value = |raw| raw.data; NAME = USUAL_CONFIG);

fn read(Raw { metadata, spec, .. }: Raw) -> UsualFlannel {
    let created = instant(metadata.creation_timestamp.as_ref()).unwrap_or_default();
    UsualFlannel { created, uid: metadata.uid.unwrap_or_default(), pod: spec["template"]["spec"].clone() }
}

pub fn each(visitor: &mut impl Visitor) {
    visitor.visit::<UsualDaemonSet>();
    visitor.visit::<UsualConfig>();
}

impl Objects for Flannel {
    fn kinds<'a>(&self, snapshot: &'a Snapshot, is_named: bool) -> Vec<Seen<'a>> {
        let needs: &[Need] = if is_named { &[Need::Install, Need::Moves] } else { &[Need::Install] };
        let Stores { sets, configs } = usual(snapshot);
        vec![("Flannel DaemonSet", sets.sight(), needs), ("Flannel ConfigMap", configs.sight(), needs)]
    }
}
