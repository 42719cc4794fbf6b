//! Weave's findings.

use std::collections::BTreeSet;

use podnet_crds::{AddonType, Network, NetworkConfigSpec};

use super::WeaveAddon;
use super::adoption::running;
use super::settings::{fixed_change, object, wanted};
use crate::model::{CONFIG, Cluster, Finding, ObjectRef, Reason, State};
use crate::plan::{Preflight, Proposal};

impl Preflight for WeaveAddon {
    fn carrier(&self, _: &State) -> String {
        "TCP 6783 and UDP 6783-6784, and ESP with a password,".into()
    }

    fn enforces_policy(&self, state: &State) -> bool {
        state.template.weave.as_ref().is_some_and(|settings| settings.network_policy)
    }

    fn is_bare(&self) -> bool {
        true
    }

    fn fixed_settings(&self, spec: &NetworkConfigSpec, state: &State) -> Vec<Finding> {
        let refusal = |(field, value, why)| {
            let message =
                format!("spec.addon.{field} cannot change on a running Weave, since {why}: set it to {value}");
            Reason::AddonSettingChange.error(CONFIG, message)
        };
        state.template.weave.iter().filter_map(|it| fixed_change(it, &wanted(spec, state))).map(refusal).collect()
    }

    /// Addresses that Weave keeps for peers whose Node is gone.
    fn check_at_rest(&self, cluster: &Cluster, _: &NetworkConfigSpec, _: &Network) -> Vec<Finding> {
        let reports = cluster.snapshot.nodes.iter().filter_map(|(name, _)| cluster.addon_report(name));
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
        let (snapshot, next) = (cluster.snapshot, proposal.change.to.addon);
        let stays = next == AddonType::Weave;
        let stored = snapshot.state().and_then(|state| state.template.weave.clone());
        let Some(settings) = stored.or_else(|| Some(running(snapshot)?.1.ok()?.1)) else { return Vec::new() };
        let mut findings = Vec::new();
        if settings.password_secret.is_some() {
            let afterwards = format!("and {next:?} encrypts nothing afterwards");
            let until = if stays { "until the migration ends" } else { &afterwards };
            let message = format!(
                "Weave encrypts pod traffic, but traffic between the two sides is in the clear, {until}: secure the \
                 nodes' network"
            );
            findings.push(Reason::UnencryptedTransit.risk(object(), message));
        }
        findings
    }
}
