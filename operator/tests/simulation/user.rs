//! The person who edits the NetworkConfig.

use fastrand::Rng;
use podnet::model::Config;
use podnet::plan::plan_id;
use podnet_crds::*;

use crate::api::CONFIG_DEFINITION;
use crate::world::{Story, World};
use crate::{live, unmanaged};

/// Among each family's ranges some are disjoint, some wider and some narrower.
pub const IPV4: [&str; 5] = ["10.244.0.0/19", "10.244.0.0/20", "10.244.16.0/20", "100.96.0.0/20", "172.20.0.0/19"];
pub const IPV6: [&str; 4] = ["fd00:a::/59", "fd00:a::/60", "fd00:b::/60", "fd00:c::/59"];
const RISKS: [&str; 7] = [
    "Downtime",
    "SingleReplica:Namespace/default",
    "DisruptionBudget",
    "KubeProxyRange",
    "WavesNotKept",
    "NodeRecreation",
    "ControllerManagerRange",
];

pub struct User {
    pub spec: NetworkConfigSpec,
    /// Whether the controller manager gives Nodes a `podCIDR`.
    pub allocates_node_cidrs: bool,
    /// The last pod network asked for that could be accepted.
    pub valid: PodNetwork,
}

fn pod_network(network: &Network) -> PodNetwork {
    PodNetwork {
        cidrs: network.cidrs.iter().map(ToString::to_string).collect(),
        node_mask_size_ipv4: network.node_mask_size_ipv4,
        node_mask_size_ipv6: network.node_mask_size_ipv6,
    }
}

impl User {
    pub fn new(random: &mut Rng, Story { addon, changes_live, replaces, adopts, .. }: Story) -> Self {
        let families = [&[IPV4[0]][..], &[IPV4[1]], &[IPV6[0]], &[IPV4[0], IPV6[0]]];
        let mut spec = NetworkConfigSpec::default();
        spec.pod_network.cidrs = random.choice(families).unwrap().iter().map(ToString::to_string).collect();
        spec.addon.adopt = adopts;
        if addon != AddonType::Builtin {
            (spec.addon.kind, spec.pod_network.cidrs) = (addon, vec![IPV4[0].into()]);
            spec.expected_nodes = random.bool().then_some(2);
        }
        if addon == AddonType::Flannel {
            let migrate_by = if replaces { MigrateBy::Replacement } else { MigrateBy::default() };
            spec.addon.flannel =
                Some(Flannel { node_allocator: NodeAllocator::Podnet, migrate_by, ..Flannel::default() });
        }
        spec.migration.max_concurrent_nodes = Amount::Count(random.u32(1..=3));
        spec.migration.progress_deadline_seconds = random.choice([15, 600]).unwrap();
        spec.rollout.progress_deadline_seconds = random.choice([15, 600]).unwrap();
        if random.u8(..4) == 0 {
            spec.migration.kube_proxy = KubeProxyMode::Managed;
        }
        if changes_live {
            let second = live::ADDED[usize::from(spec.pod_network.cidrs[0].contains(':'))];
            spec.pod_network.cidrs.extend(random.bool().then(|| second.into()));
            spec.pod_network.node_mask_size_ipv4 = (random.u8(..3) == 0).then_some(29);
            spec.addon.mtu = random.bool().then_some(1400);
            spec.agent.image = if random.u8(..6) == 0 { live::RELEASED.into() } else { String::new() };
        }
        Self {
            valid: spec.pod_network.clone(),
            spec,
            allocates_node_cidrs: random.bool() && addon != AddonType::Flannel,
        }
    }

    pub fn network(&self) -> Network {
        Network::from_spec(&self.spec).unwrap()
    }

    pub fn ask_for(&mut self, network: PodNetwork) {
        (self.spec.pod_network, self.valid) = (network.clone(), network);
    }

    fn return_to(&mut self, network: &Network) {
        self.spec.addon.kind = network.addon;
        self.ask_for(pod_network(network));
    }

    fn set_datapath(&mut self, datapath: Option<Datapath>) {
        if let Some(Datapath { backend, mtu }) = datapath {
            (self.spec.addon.builtin.get_or_insert_default().backend, self.spec.addon.mtu) = (backend, mtu);
        }
    }

    fn approve(&mut self, plan: String) {
        self.spec.migration.approval = Some(Approval { plan, accepted_risks: RISKS.map(String::from).into() });
    }
}

impl World {
    /// Applies the user's spec, creating the config if it is gone.
    pub fn apply_spec(&mut self) {
        let is_applied = self.api.config().is_some_and(|config| config.spec.as_ref() == Ok(&self.user.spec));
        if is_applied || self.api.definitions.get(CONFIG_DEFINITION).is_none() {
            return;
        }
        let spec = Ok(self.user.spec.clone());
        let config = match self.api.config() {
            Some(config) => Config { generation: config.generation + 1, spec, ..config.clone() },
            None => Config {
                uid: self.api.uid(),
                generation: 1,
                spec,
                status: NetworkConfigStatus::default(),
                gone: Vec::new(),
            },
        };
        self.api.configs.put(CONFIG_NAME, config);
        let MigrationSpec { paused, pause_before, .. } = &self.user.spec.migration;
        let plan = self.user.spec.migration.approved_plan();
        self.ledger.spent.take_if(|spent| spent != plan);
        self.log(format!("spec: {}, approves {plan:?}, paused {paused} {pause_before:?}", self.user.network()));
    }

    /// One second of a restless user.
    pub fn meddle(&mut self) {
        if let Some(applied) = self.ledger.state.as_ref().map(|state| state.applied.clone()) {
            self.edit_range(&applied);
            self.edit_controls();
            self.tend_process();
            self.answer_for_workloads();
        }
        if self.api.config().is_some() || self.one_in(4) {
            self.apply_spec();
        }
    }

    fn edit_range(&mut self, applied: &Network) {
        let last = self.ledger.state.as_ref().and_then(|state| state.migration.clone());
        let in_force = self.ledger.state.as_ref().and_then(|state| state.datapath());
        match last {
            Some(running) if running.phase != Phase::Completed => {
                if self.one_in(if running.phase == Phase::Verifying {
                    10
                } else if running.drain.is_some() {
                    70
                } else if self.story.changes_live {
                    20
                } else {
                    35
                }) {
                    self.user.return_to(&running.from);
                    self.user.set_datapath(running.datapath.map(|it| it.from));
                } else if self.one_in(90) {
                    self.note("third-range", "");
                    self.pick_range();
                }
            }
            _ if (self.user.network() != *applied
                || Datapath::from_spec(&self.user.spec).is_some_and(|it| Some(it) != in_force))
                && !self.one_in(15) =>
            {
                let approves = self.one_in(3);
                if approves {
                    self.approve_what_waits();
                }
            }
            // Asks again for what was rolled back, with the approval still in place.
            Some(last) if !last.is_forward() && self.one_in(3) => self.user.return_to(&last.to),
            _ if self.one_in(5) => {
                self.pick_range();
                if self.random.bool() {
                    self.user.approve(plan_id(applied, &self.user.network()));
                }
            }
            _ => {}
        }
    }

    fn pick_range(&mut self) {
        if self.story.restores {
            return;
        }
        if let Some(install) = self.unmanaged.as_ref().filter(|it| !it.is_applied) {
            (self.user.spec.addon.kind, self.user.spec.addon.external) = (install.kind, Some(unmanaged::named()));
            return self.user.ask_for(PodNetwork { cidrs: vec![unmanaged::RANGE.into()], ..PodNetwork::default() });
        }
        if self.story.changes_live && !self.one_in(6) && self.pick_live_change() {
            return;
        }
        let mut network = self.user.valid.clone();
        if self.one_in(5) {
            network.node_mask_size_ipv4 = Some(self.random.u8(24..=25));
            network.node_mask_size_ipv6 = Some(self.random.u8(64..=65));
        } else {
            for range in network.cidrs.iter_mut().filter(|range| !live::is_added(range)) {
                let choices = if range.contains(':') { &IPV6[..] } else { &IPV4[..] };
                *range = self.random.choice(choices).unwrap().to_string();
            }
        }
        self.user.ask_for(network);
        if self.user.spec.addon.kind.holds_one_range() && !self.story.replaces && self.one_in(3) {
            self.user.spec.addon.kind = AddonType::Builtin;
            // It is asked for once and for all, so that the model knows what each node owes.
            let network_policy = self.second.is_multiple_of(2).then_some(true);
            self.user.spec.addon.builtin.get_or_insert(Builtin { network_policy, ..Builtin::default() });
        }
        if self.one_in(12) {
            self.user.spec.pod_network.cidrs[0] = "10.96.0.0/16".into();
            self.user.spec.pod_network.cidrs.truncate(1);
            self.note("refused-range", "");
        }
    }

    fn edit_controls(&mut self) {
        let spec = &mut self.user.spec;
        let what = match self.random.u32(..240) {
            0..4 => {
                spec.migration.paused = true;
                "pause"
            }
            4..7 => {
                spec.migration.pause_before.extend(self.random.choice([PausePoint::Moving, PausePoint::Retiring]));
                "pause-before"
            }
            7..9 => {
                spec.migration.approval = None;
                "withdraw-approval"
            }
            9..12 => {
                spec.agent.image = format!("broken:{}", self.second);
                "broken-image"
            }
            12..14 => {
                spec.agent.image = format!("podnet:{}", self.second);
                "new-image"
            }
            14 => {
                spec.rollout.paused = true;
                "pause-rollout"
            }
            15..17 => {
                spec.reserved_cidrs = vec!["10.244.0.0/21".into(), "fd00:a::/61".into()];
                "reserve"
            }
            17..19 => {
                self.controllers.strict_budget = true;
                "strict-budget"
            }
            19..25 => return self.relent(),
            25..50 => {
                spec.migration.paused = false;
                return self.approve_what_waits();
            }
            50 if spec.addon.kind == AddonType::Weave => {
                spec.addon.weave.get_or_insert_default().image = Some(format!("weave:{}", self.second));
                "weave-image"
            }
            _ => return,
        };
        self.note(what, "");
    }

    /// Takes back everything that holds the operator up, but for a wave's pause, which ends once the status shows it.
    pub fn relent(&mut self) {
        let spec = &mut self.user.spec;
        (spec.migration.paused, spec.rollout.paused, self.controllers.strict_budget) = (false, false, false);
        spec.migration.pause_before.clear();
        spec.reserved_cidrs.clear();
        spec.pod_network = self.user.valid.clone();
        spec.agent.image = spec.agent.image.replace("broken", "podnet").replace("released", "podnet");
    }

    /// Does what a current status that awaits approval asks for, and gives up a move that the addon cannot make.
    pub fn approve_what_waits(&mut self) {
        let current = self.api.config().filter(|config| config.status.observed_generation == config.generation);
        let reason = current.and_then(|config| config.status.condition("Ready")).map(|ready| &*ready.reason);
        if matches!(
            reason,
            Some("NestedRange" | "UnsupportedAddonChange" | "BackendChange" | "FamilyChange" | "OverlapsPool")
        ) {
            let state = self.ledger.state.as_ref().unwrap();
            self.user.return_to(&state.applied);
            self.user.set_datapath(state.datapath());
        } else if reason == Some("AwaitingReplacement") {
            self.replace_node();
        } else if let Some(shown) = current.and_then(|config| config.status.migration.as_ref())
            && shown.blockers.iter().any(|it| it.reason == "WavePaused")
        {
            self.user.spec.migration.waves.iter_mut().for_each(|wave| wave.pause_after = false);
        } else if let Some(shown) = current.and_then(|config| config.status.migration.as_ref())
            && shown.blockers.iter().any(|it| it.reason == "SingleReplica")
        {
            // Its entry went with the approval, and the state that remembered it was lost.
            self.user.approve(shown.plan.clone());
        } else if let Some(status) = current.map(|config| &config.status)
            && status
                .condition("Ready")
                .is_some_and(|ready| ["AwaitingApproval", "RiskNotAccepted"].contains(&&*ready.reason))
            && let Some(shown) = &status.migration
        {
            match self.user.spec.migration.approved_plan() == shown.plan {
                true => self.user.spec.migration.approval = None,
                false => {
                    self.user.approve(shown.plan.clone());
                    self.accept_bare_pods();
                }
            }
        }
        self.apply_spec();
    }
}
