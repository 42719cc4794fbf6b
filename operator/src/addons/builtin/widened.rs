//! The policies under which kube-router lets through more than Kubernetes does.

use podnet_crds::NetworkConfigSpec;

use crate::model::{Finding, Labels, NAMESPACE_LABEL, ObjectRef, Party, Permit, Reason, Snapshot};

/// Where no pod has any of a rule's named ports, kube-router takes the rule for one without ports.
const NAMED_PORTS: &str = "a rule gives its ports only by name, and while no pod has such a port, the policy engine opens \
                           every port between the rule's pods: add the port's number to the rule";

/// kube-router keeps a policy's two directions in one chain, so a rule of either answers for both.
const BOTH_WAYS: &str = "it restricts ingress and egress, and between two pods that it selects, the policy engine allows \
                         what either direction allows: split it into one policy for each direction";

/// A finding for each such policy and cause, if the spec asks for the engine.
pub fn widened(
    snapshot: &Snapshot,
    spec: &NetworkConfigSpec,
    weigh: fn(Reason, ObjectRef, &'static str) -> Finding,
) -> Vec<Finding> {
    if spec.addon.policy_engine().is_none() {
        return Vec::new();
    }
    let mut findings = Vec::new();
    for (key, policy) in snapshot.policies.iter() {
        let permits = || policy.ingress.iter().chain(&policy.egress).flatten();
        let namespace = key.split('/').next().unwrap_or_default();
        let has_both = policy.ingress.is_some() && policy.egress.is_some();
        let causes = [
            (NAMED_PORTS, permits().any(has_only_named_ports)),
            (BOTH_WAYS, has_both && permits().any(|permit| may_admit_from(permit, namespace))),
        ];
        for (message, _) in causes.into_iter().filter(|(_, holds)| *holds) {
            findings.push(weigh(Reason::PolicyWidened, ObjectRef::new("NetworkPolicy", key), message));
        }
    }
    findings
}

fn has_only_named_ports(permit: &Permit) -> bool {
    let has_pods = permit.parties.iter().any(|party| matches!(party, Party::Pods(..) | Party::PodsSomewhere(_)));
    has_pods && !permit.ports.is_empty() && permit.ports.iter().all(|(_, numbers)| numbers.is_none())
}

/// Whether a rule's other end can be a pod of the policy's own namespace.
fn may_admit_from(permit: &Permit, namespace: &str) -> bool {
    let labels = Labels::from([(NAMESPACE_LABEL.into(), namespace.into())]);
    let is_elsewhere = |party: &Party| matches!(party, Party::Pods(Some(named), _) if !named.matches(&labels));
    permit.parties.is_empty() || !permit.parties.iter().all(is_elsewhere)
}
