//! Rollouts of the addon.

use podnet_e2e::*;
use serde_json::json;

use crate::common::*;

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn broken_images_stop_at_one_node_and_a_revert_recovers() {
    let cluster = Cluster::start("rollout");
    let workload =
        running(&cluster, &with(spec(&[OLD]), json!({"rollout": {"progressDeadlineSeconds": 8, "maxUnavailable": 2}})));
    let agents = || cluster.pods("kube-system", AGENTS);
    let original = agents();
    let untouched = || agents().iter().filter(|pod| original.contains(pod)).count();

    for (image, cause) in
        [("podnet:missing", "ImagePull"), (TRAFFIC_IMAGE, "CrashLoop"), ("podnet:missing-too", "ImagePull")]
    {
        cluster.patch_spec(&json!({"agent": {"image": image}}));
        wait_reason(&cluster, "Degraded", "True", cause);
        assert_mentions(&stalled(&cluster, "RolloutDeadlineExceeded"), &["Node/node1", cause]);
        assert_eq!((untouched(), cluster.condition("Available").status.as_str()), (2, "True"));
    }
    cluster.patch_spec(&json!({"agent": {"image": null}, "rollout": {"progressDeadlineSeconds": 600}}));
    ready(&cluster);
    assert_eq!(untouched(), 2);

    let agent = json!({"resources": {"requests": {"cpu": "20m"}}});
    cluster.patch_spec(&json!({"addon": {"mtu": 1400}, "agent": agent, "rollout": {"paused": true}}));
    waiting(&cluster, "RolloutPaused");
    holds_for("the pause", secs(2), || untouched() == 2);
    cluster.patch_spec(&json!({"rollout": {"paused": false}}));
    ready(&cluster);
    assert_eq!(untouched(), 0);

    // The MTU has changed beside the rollout, for pods from before and after it.
    let (new, old) = (cluster.start_server_pod("new", 1, None), workload.pods());
    assert_eq!(cluster.in_pod("default", "new", &["cat", "/sys/class/net/eth0/mtu"]), "1400");
    let on = |node: &str| old.iter().find(|pod| pod.node == node && pod.name.starts_with("server")).unwrap();
    assert_eq!(cluster.in_pod("default", &on("node2").name, &["cat", "/sys/class/net/eth0/mtu"]), "1400");
    for target in [new.ips[0], on("node3").ips[0]] {
        cluster.call_from_pod(&on("node2").name, (target, TRAFFIC_PORT), 64 * 1024).unwrap();
    }
    workload.tally().assert_clean();
    workload.assert_none_restarted();
}
