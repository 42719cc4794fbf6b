//! Weave Net's adoption, settings and findings.

use std::collections::BTreeSet;

use ipnet::IpNet;
use podnet_crds::{AddonType, Network, NetworkConfigSpec};

use super::{Addon, Found, remove_unused};
use crate::addon::weave::{self, NAME};
use crate::decide::cluster::Cluster;
use crate::decide::findings::Proposal;
use crate::decide::fleet::Fleet;
use crate::decide::{Action, roles};
use crate::model::object_ref::{CONFIG, ObjectRef};
use crate::model::reason::{Finding, Reason};
use crate::model::snapshot::Snapshot;
use crate::model::some_of;
use crate::model::state::{Adopted, State, Template};
use crate::names;

pub struct Weave;

fn object() -> ObjectRef {
    ObjectRef::new("DaemonSet", names::key(NAME))
}

fn installed_settings(snapshot: &Snapshot) -> Option<&weave::Settings> {
    snapshot.installed_weave()?.as_ref().ok().map(|(_, settings)| settings)
}

/// What the spec asks for. Its unset fields take an adopted install's values.
fn wanted(spec: &NetworkConfigSpec, state: &State) -> weave::Settings {
    state.adopted.as_ref().map(|adopted| adopted.settings.clone()).unwrap_or_default().with(&spec.addon)
}

impl Addon for Weave {
    fn find(&self, snapshot: &Snapshot, _: &[IpNet]) -> Option<Found> {
        let network = |(range, _)| Network { cidrs: vec![range], addon: AddonType::Weave, ..Network::default() };
        let mut found = Found::adoptable("Weave Net", object(), snapshot.installed_weave()?.clone().map(network));
        found.needs_consent.take_if(|_| snapshot.daemon_sets.get(&names::key(NAME)).is_some_and(|it| it.managed));
        Some(found)
    }

    fn take_over(&self, snapshot: &Snapshot, state: &mut State) {
        if let Some(settings) = installed_settings(snapshot) {
            let revision = weave::workload(&state.template, settings, &[]).revision;
            state.template.weave = Some(settings.clone());
            state.adopted = Some(Adopted { settings: settings.clone(), revision });
        }
    }

    fn forget(&self, state: &mut State) {
        (state.template.weave, state.adopted) = (None, None);
    }

    fn configure(&self, spec: &NetworkConfigSpec, state: &State, template: &mut Template) {
        let named = spec.addon.kind == AddonType::Weave;
        template.weave = state.template.weave.clone().map(|last| if named { wanted(spec, state) } else { last });
    }

    fn tidy(&self, cluster: &Cluster, state: &State, fleet: &Fleet) -> Vec<Action> {
        Vec::from_iter(remove_unused(cluster, fleet, NAME, || {
            weave::workload(&state.template, &Default::default(), &[])
        }))
    }

    fn fixed_settings(&self, spec: &NetworkConfigSpec, state: &State) -> Vec<Finding> {
        let refusal = |(field, value, why)| {
            let message =
                format!("spec.addon.{field} cannot change on a running Weave, since {why}: set it to {value}");
            Reason::AddonSettingChange.error(CONFIG, message)
        };
        state
            .template
            .weave
            .iter()
            .filter_map(|running| running.fixed_change(&wanted(spec, state)))
            .map(refusal)
            .collect()
    }

    /// Addresses that Weave keeps for peers whose Node is gone.
    fn check_at_rest(&self, cluster: &Cluster, _: &NetworkConfigSpec, _: &Network) -> Vec<Finding> {
        let reports = cluster.snapshot.nodes.iter().filter_map(|(name, _)| roles::report(cluster, name));
        let owners = reports.flat_map(|report| &report.absent_owners).filter_map(|owner| owner.split_once(' '));
        let dead: BTreeSet<(&str, &str)> =
            owners.filter(|(_, node)| cluster.snapshot.nodes.get(node).is_none()).collect();
        let note = |(peer, node): (&str, &str)| {
            let message = format!(
                "Weave still keeps addresses for the peer {peer}, whose Node is gone: if the machine is gone for good, \
                 run `/home/weave/weave --local rmpeer {peer}` in one weave-net pod, and only one"
            );
            Reason::DeadPeer.note(ObjectRef::node(node), message)
        };
        dead.into_iter().map(note).collect()
    }

    fn check_origin(&self, cluster: &Cluster, proposal: &Proposal) -> Vec<Finding> {
        let (snapshot, stays) = (cluster.snapshot, proposal.to.addon == AddonType::Weave);
        let stored = snapshot.state().and_then(|state| state.template.weave.as_ref());
        let Some(settings) = stored.or(installed_settings(snapshot)) else { return Vec::new() };
        let mut findings = Vec::new();
        if settings.password_secret.is_some() {
            let until = if stays { "until the migration ends" } else { "and Builtin encrypts nothing afterwards" };
            let message = format!(
                "Weave encrypts pod traffic, but traffic between the two sides is in the clear, {until}: secure the \
                 nodes' network"
            );
            findings.push(Reason::UnencryptedTransit.risk(object(), message));
        }
        let policies: Vec<&str> = snapshot.policies.iter().map(|(key, _)| key).collect();
        if settings.network_policy && !stays && !policies.is_empty() {
            let message = format!(
                "Builtin enforces no NetworkPolicy, so {} stop protecting each pod as it moves: install a policy engine, \
                 or stay on Weave",
                some_of(policies)
            );
            findings.push(Reason::NetworkPolicyEnforcement.risk(object(), message));
        }
        findings
    }
}
