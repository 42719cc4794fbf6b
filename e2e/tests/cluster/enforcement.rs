//! When the policy engine starts. Its image is not here, so a policy never comes into force.

use podnet_e2e::*;
use serde_json::json;

use crate::common::*;
use crate::policy::{ENGINES, enforcing};

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn a_dormant_policy_waits_for_the_user_and_a_first_one_starts_the_engine() {
    let cluster = Cluster::builder("enforcement").nodes(1).start();
    cluster.install_release(&Release::of_format(2), &spec(&[OLD]), &[]);
    ready(&cluster);
    cluster.apply(&default_deny("default"));
    upgrade_release(&cluster);
    assert_mentions(&waiting(&cluster, "PolicyNotEnforced"), &["default/deny", "spec.addon.builtin.networkPolicy"]);
    assert_eq!(cluster.pods("kube-system", ENGINES), []);
    cluster.patch_spec(&enforcing(false));
    ready(&cluster);

    cluster.kubectl(&["delete", "networkpolicy", "deny"]);
    cluster.patch_spec(&json!({"addon": {"builtin": null}}));
    ready(&cluster);
    let agent = agent_on(&cluster, 1);
    cluster.apply(&default_deny("default"));
    assert_mentions(&wait_reason(&cluster, "Degraded", "True", "ImagePull"), &["podnet-policy"]);
    assert_eq!(cluster.condition("Ready").status, "False");
    assert_eq!(agent_on(&cluster, 1).uid, agent.uid, "the agent waits for an engine that runs");
    cluster.start_server_pod("server", 1, None);

    cluster.kubectl(&["delete", "networkpolicy", "deny"]);
    cluster.wait_pods("kube-system", ENGINES, 0);
    ready(&cluster);
}
