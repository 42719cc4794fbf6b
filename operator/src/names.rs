//! The names of everything podnet creates. Released clusters hold these, so they never change.

/// Where podnet's workloads and ConfigMaps live.
pub const NAMESPACE: &str = "kube-system";
/// The field manager of every write.
pub const MANAGER: &str = "podnet";
/// The operator's Deployment and Lease.
pub const OPERATOR: &str = "podnet-operator";
/// The agent's DaemonSet, ServiceAccount and RBAC.
pub const AGENT: &str = "podnet-agent";
/// The DaemonSet, ServiceAccount and RBAC of the policy engine.
pub const POLICY: &str = "podnet-policy";
/// The DaemonSet that changes the MTU inside running pods. It exists only during such a change.
pub const RESIZER: &str = "podnet-mtu";
/// The DaemonSet that `podnet uninstall` runs.
pub const CLEANUP: &str = "podnet-cleanup";
/// The chart's admission policies, and their bindings.
pub const ADMISSION_POLICIES: [&str; 5] =
    [AGENT, "podnet-operator-pods", "podnet-operator-objects", "podnet-operator-edits", "podnet-operator-spec"];
/// The probe pod that starts on the old range.
pub const CONTROL_PROBE: &str = "podnet-probe-control";
/// The probe pod that starts on the new range.
pub const CANARY_PROBE: &str = "podnet-probe-canary";
/// The ConfigMap that holds what is applied and the running migration.
pub const STATE_MAP: &str = "podnet-state";
/// The ConfigMap that holds the same again.
pub const STATE_COPY_MAP: &str = "podnet-state-copy";
/// Both, in the order in which they are written.
pub const STATE_MAPS: [&str; 2] = [STATE_MAP, STATE_COPY_MAP];
/// The ConfigMap that holds a Node between its deletion and its re-creation.
pub const SAVED_NODE_MAP: &str = "podnet-saved-node";
/// The ConfigMap that holds the state between two runs of `podnet uninstall`, while hosts remain to be cleaned.
pub const UNINSTALL_MAP: &str = "podnet-uninstall";
/// The peer table's header. Its shards add `-0`, `-1` and so on.
pub const PEERS_MAP: &str = "podnet-peers";
/// kubeadm's ConfigMap and DaemonSet for kube-proxy.
pub const KUBE_PROXY: &str = "kube-proxy";
/// kubeadm's record of the cluster.
pub const KUBEADM_MAP: &str = "kubeadm-config";

/// The label that tells podnet's pods apart.
pub const NAME_LABEL: &str = "app.kubernetes.io/name";
/// The label on the peer table's ConfigMaps.
pub const PEERS_LABEL: &str = "podnet.dev/peer-table";
/// The label on a Node that says which pool it takes addresses from. Its value is a migration's plan id.
pub const POOL_LABEL: &str = "podnet.dev/pool";
/// The label that lets a DaemonSet which podnet does not install onto a Node. Its value is the addon's type.
pub const ADDON_LABEL: &str = "podnet.dev/addon";
/// The label on the Nodes that `podnet uninstall` has yet to clean.
pub const CLEANUP_LABEL: &str = "podnet.dev/clean-up";
/// The label on what one run of `podnet check` or `podnet support-bundle` has made. Its value names the run.
pub const RUN_LABEL: &str = "podnet.dev/run";
/// The label that holds the hash of an agent pod's template.
pub const REVISION_LABEL: &str = "podnet.dev/revision";
/// The label that holds the hash of the image that an addon's pod takes its supervisor from.
pub const SUPERVISOR_LABEL: &str = "podnet.dev/supervisor";
/// The annotation, on Nodes and NodeNetworks, that holds the node's subnets.
pub const SUBNETS_ANNOTATION: &str = "podnet.dev/subnets";
/// The annotation with which a pod's owner keeps its restart for themselves, by the value `manual`.
pub const HOLD_ANNOTATION: &str = "podnet.dev/restart";
/// The annotation on a Node that podnet has cordoned.
pub const CORDON_ANNOTATION: &str = "podnet.dev/cordoned";
/// Kubernetes' label that takes a Node out of load balancers.
pub const UNBALANCED_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
/// The annotation on a Node that has that label from podnet. It holds the time.
pub const UNBALANCED_ANNOTATION: &str = "podnet.dev/out-of-load-balancers";
/// The annotation on the pod template of kube-proxy or a Deployment that podnet changes to restart it.
pub const RESTART_ANNOTATION: &str = "podnet.dev/restarted-for";
/// The annotation on kube-proxy's DaemonSet that holds its settings from before a migration.
pub const ORIGINAL_ANNOTATION: &str = "podnet.dev/original";
/// The annotation on a Node that names the pods which `podnet uninstall` left without a network.
pub const CUT_OFF_ANNOTATION: &str = "podnet.dev/cut-off";
/// The annotation on the NetworkConfig in which the user names the hosts that are gone for good after a restore.
pub const GONE_ANNOTATION: &str = "podnet.dev/gone";
/// On the operator's Lease: when a holder last took etcd for restored.
pub const RESTORED_ANNOTATION: &str = "podnet.dev/restored-at";
/// The annotation on an addon's DaemonSet that holds its settings, in case the stored state is lost.
pub const SETTINGS_ANNOTATION: &str = "podnet.dev/settings";
/// The taint that a node may register with, to hold every workload until its network works.
pub const STARTUP_TAINT: &str = "podnet.dev/not-ready";

/// The taint that keeps new pods off the node whose turn it is in a node-by-node migration.
pub const MOVING_TAINT: &str = "podnet.dev/moving";
/// The soft taint that steers evicted pods away from nodes that are still to move.
pub const UNMOVED_TAINT: &str = "podnet.dev/unmoved";

/// The store key of an object in podnet's namespace.
pub fn key(name: &str) -> String {
    [NAMESPACE, "/", name].concat()
}
