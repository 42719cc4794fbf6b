//! What the operator keeps in the `podnet-state` ConfigMap. Nothing owns that, so it outlives the config and CRDs.
//!
//! Every later release must read this whole: add fields with defaults, and never rename one.

use std::collections::BTreeSet;

use ipnet::IpNet;
use podnet_crds::{AddonType, Backend, Datapath, Network, NetworkConfigSpec, Resources, SecretName, Toleration, cidr};
use serde::{Deserialize, Serialize};

use super::{FlannelSettings, Layout, Migration, MigrationKind, Progress, WeaveSettings};
use crate::model::common::sealed;
use crate::model::{Data, Founding, Labels};

/// The format that is written. An operator that finds a higher one refuses to act.
pub const FORMAT: u64 = 3;

/// What is in force, and how far the current work has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct State {
    pub applied: Network,
    pub settings: Settings,
    pub template: Template,
    /// `expectedNodes` has been met once.
    pub reached_expected_nodes: bool,
    /// The running or the last migration.
    pub migration: Option<Migration>,
    /// The last migration's plan id, for as long as the spec still approves it.
    pub spent_approval: Option<String>,
    pub rollout: Option<Progress>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub founding: Option<Founding>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adopted: Option<Adopted>,
    /// An install of Flannel as podnet found it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adopted_flannel: Option<FlannelSettings>,
    /// The UID of its DaemonSet, the only one that podnet may delete.
    #[serde(default, rename = "adoptedFlannelUID", skip_serializing_if = "Option::is_none")]
    pub adopted_flannel_uid: Option<String>,
}

/// An install of Weave as podnet found it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Adopted {
    pub settings: WeaveSettings,
    /// The revision that its pods count as, so that adopting them restarts none.
    pub revision: String,
}

/// The parts of the last accepted spec that take effect at once.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Settings {
    pub backend: Backend,
    /// The MTU that the last such change put in force, or 0 for the detected one. Without it, that is the template's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mtu: Option<u32>,
    pub service_ranges: Vec<IpNet>,
    pub reserved_ranges: Vec<IpNet>,
    pub non_masquerade: Vec<IpNet>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tunnel_sources: Vec<IpNet>,
    /// podnet, and not the controller manager, gives Nodes their `podCIDR`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub sets_pod_cidrs: bool,
    /// The standing checks are turned off.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub skips_checks: bool,
    /// A NetworkPolicy may start Builtin's engine unasked: the install is new, or has no policy that nothing enforces.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub expects_policy: bool,
    /// The key of the DaemonSet of an External addon.
    #[serde(default, rename = "guest", skip_serializing_if = "Option::is_none")]
    pub unmanaged: Option<String>,
}

impl Settings {
    /// The settings that a spec asks for.
    pub fn from_spec(spec: &NetworkConfigSpec) -> Self {
        let sorted = |texts: &[String]| BTreeSet::from_iter(texts.iter().filter_map(|text| cidr::parse(text).ok()));
        let ranges = |texts| Vec::from_iter(sorted(texts));
        let unmanaged = if spec.addon.kind == AddonType::External { spec.addon.external.as_ref() } else { None };
        Self {
            backend: spec.addon.backend(),
            mtu: None,
            service_ranges: ranges(&spec.service_cidrs),
            reserved_ranges: ranges(&spec.reserved_cidrs),
            non_masquerade: ranges(&spec.non_masquerade_cidrs),
            tunnel_sources: ranges(&spec.tunnel_source_cidrs),
            sets_pod_cidrs: spec.addon.node_allocator() == podnet_crds::NodeAllocator::Podnet,
            skips_checks: !spec.checks.continuous,
            expects_policy: false,
            unmanaged: unmanaged.map(|it| format!("{}/{}", it.daemon_set.namespace, it.daemon_set.name)),
        }
    }
}

/// What the chart tells the operator about its install, to pass on to the agent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Install {
    pub image: String,
    pub pull_policy: String,
    pub pull_secrets: Vec<String>,
    pub api_host: String,
    pub api_port: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub json_logs: bool,
}

/// Everything that the addon's DaemonSet is rendered from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Template {
    pub install: Install,
    pub agent_image: String,
    pub resources: Option<Resources>,
    pub mtu: Option<u32>,
    pub node_selector: Labels,
    pub tolerations: Vec<Toleration>,
    pub pull_secrets: Vec<SecretName>,
    #[serde(skip_serializing_if = "Layout::is_usual")]
    pub layout: Layout,
    /// Set for as long as any node may run Weave.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weave: Option<WeaveSettings>,
    /// Likewise for Flannel.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flannel: Option<FlannelSettings>,
    /// The image of Builtin's policy engine, for as long as any node may run that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub engine: Option<String>,
}

impl Template {
    /// The template that a spec asks for, without the addon's own settings.
    pub fn new(spec: &NetworkConfigSpec, install: &Install) -> Self {
        Self {
            install: install.clone(),
            agent_image: spec.agent.image.clone(),
            resources: spec.agent.resources.clone(),
            mtu: spec.addon.mtu,
            node_selector: spec.addon.node_selector.clone(),
            tolerations: spec.addon.tolerations.clone(),
            pull_secrets: spec.addon.image_pull_secrets.clone(),
            layout: Layout::default().with(&spec.addon),

            ..Self::default()
        }
    }
}

/// The user's word on what the nodes run. Each is a network as the status shows it, in JSON or YAML.
#[derive(Clone, Debug, PartialEq)]
pub struct Declared {
    pub from: String,
    /// Set if a migration is under way.
    pub to: Option<String>,
}

/// The ConfigMap, as read.
#[derive(Clone, Debug, PartialEq)]
pub enum Stored {
    Whole(Box<State>),
    /// Edited by hand. It is put back like one that was deleted.
    Damaged,
    /// Made by the user, after every copy was lost.
    Declared(Declared),
    /// Intact but beyond this release, with the reason. It is never overwritten.
    Newer(String),
}

impl State {
    /// The migration that has begun and not completed.
    pub fn running(&self) -> Option<&Migration> {
        self.migration.as_ref().filter(|migration| migration.is_running())
    }

    /// The same, to change.
    pub fn running_mut(&mut self) -> Option<&mut Migration> {
        self.migration.as_mut().filter(|migration| migration.is_running())
    }

    /// The network that every node should end up in.
    pub fn target(&self) -> &Network {
        self.running().map_or(&self.applied, Migration::target)
    }

    /// The backend and MTU in force, if the agent is what carries pod traffic.
    pub fn datapath(&self) -> Option<Datapath> {
        let (backend, mtu) = (self.settings.backend, self.settings.mtu.or(self.template.mtu).filter(|mtu| *mtu > 0));
        (self.applied.addon == AddonType::Builtin).then_some(Datapath { backend, mtu })
    }

    /// Records another backend and MTU as in force. The template stays, so that no agent restarts.
    pub fn put_in_force(&mut self, Datapath { backend, mtu }: Datapath) {
        (self.settings.backend, self.settings.mtu) = (backend, Some(mtu.unwrap_or(0)));
    }

    /// Its ConfigMap's data.
    pub fn encode(&self) -> Data {
        let mut content = serde_json::json!(self);
        content["format"] = FORMAT.into();
        sealed::seal(format!("{content:#}"))
    }

    /// Reads the ConfigMap.
    pub fn decode(data: &Data) -> Stored {
        if let Some(from) = data.get("from") {
            return Stored::Declared(Declared { from: from.clone(), to: data.get("to").cloned() });
        }
        let Some(mut content) =
            sealed::open(data).and_then(|text| serde_json::from_str::<serde_json::Value>(text).ok())
        else {
            return Stored::Damaged;
        };
        let format = &content["format"];
        if format.as_u64().is_none_or(|format| format > FORMAT) {
            return Stored::Newer(format!("it has format {format}, and this release reads up to {FORMAT}"));
        }
        if format.as_u64() < Some(3) {
            add_migration_kind(&mut content["migration"]);
        }
        serde_json::from_value(content).map_or_else(|error| Stored::Newer(error.to_string()), Stored::Whole)
    }
}

/// Formats 1 and 2 tell the kind of a migration only by the fields that it has.
fn add_migration_kind(migration: &mut serde_json::Value) {
    if !migration.is_object() {
        return;
    }
    let kind = if migration["drain"]["by_replacement"] == true {
        MigrationKind::Replacement
    } else if migration["drain"].is_object() {
        MigrationKind::NodeByNode
    } else if migration["datapath"].is_object() {
        MigrationKind::DatapathSwitch
    } else if migration["from"]["addon"] == "Calico" {
        MigrationKind::Pools
    } else {
        MigrationKind::InPlace
    };
    migration["kind"] = serde_json::json!(kind);
}
