//! Builtin with real kube-router as its policy engine. See docs/testing.md for `PODNET_ADDONS`.

use podnet_e2e::*;
use serde_json::{Value, json};

use crate::common::*;
use crate::policy;
use crate::real_weave::{self, WEAVE, assert_no_weave};

const ENGINES: &str = "app.kubernetes.io/name=podnet-policy";
const DUAL: [&str; 2] = [OLD, "fd00:10:244::/56"];

fn enforcing(is_on: bool) -> Value {
    json!({"addon": {"type": "Builtin", "weave": null, "builtin": {"networkPolicy": is_on}}})
}

fn policy(name: &str, spec: Value) -> String {
    json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": name}, "spec": spec})
        .to_string()
}

#[test]
#[ignore = "needs the real kube-router image: set PODNET_ADDONS and run `make test`"]
fn the_engine_comes_and_goes_under_traffic_and_guards_a_pod_from_its_first_packet() {
    let cluster = Cluster::builder("engine").dual_stack().start();
    cluster.load_archive(&given("kube-router.tar"));
    let workload = running(&cluster, &spec(&DUAL));
    cluster.patch_spec(&enforcing(true));
    ready(&cluster);
    assert_check_passes(&cluster);

    let [near, far, closed] =
        [("near", 1), ("far", 2), ("closed", 1)].map(|(name, node)| cluster.start_server_pod(name, node, None));
    let app = |name: &str| json!({"matchLabels": {"app": name}});
    cluster.apply(&policy(
        "in",
        json!({"podSelector": app("closed"), "ingress": [{"from": [{"podSelector": app("far")}]}]}),
    ));
    let reaches = |from: &Pod, to: &Pod| {
        Vec::from_iter(to.ips.iter().map(|ip| cluster.call_from_pod(&from.name, (*ip, TRAFFIC_PORT), 0).is_ok()))
    };
    wait_until("ingress to be enforced", secs(30), || reaches(&near, &closed) == [false; 2]);
    assert_eq!(reaches(&far, &closed), [true; 2]);
    let egress = json!({"policyTypes": ["Egress"], "egress": [{"to": [{"podSelector": app("closed")}]}]});
    let selector = json!({"matchExpressions": [{"key": "app", "operator": "In", "values": ["far", "hasty"]}]});
    cluster.apply(&policy("out", with(egress, json!({"podSelector": selector}))));
    wait_until("egress to be enforced", secs(30), || reaches(&far, &near) == [false; 2]);
    assert_eq!((reaches(&far, &closed), reaches(&near, &far)), (vec![true; 2], vec![true; 2]));

    // It calls a pod of its own node and one of another from the moment that it starts.
    let targets = near.ips.iter().chain(&far.ips).map(|ip| std::net::SocketAddr::new(*ip, TRAFFIC_PORT).to_string());
    let until = (std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() + 15).to_string();
    let container = json!({
        "name": "hasty", "image": TRAFFIC_IMAGE, "imagePullPolicy": "Never",
        "args": ["load", "/dev/stdout", until, Vec::from_iter(targets).join(",")],
    });
    let pod = json!({"nodeName": "node1", "restartPolicy": "Never", "containers": [container]});
    let metadata = json!({"name": "hasty", "labels": {"app": "hasty"}});
    cluster.apply(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod}).to_string());
    cluster.kubectl(&["wait", "pod/hasty", "--for=jsonpath={.status.phase}=Succeeded", "--timeout=60s"]);
    let tally = Tally::whole(&cluster.kubectl(&["logs", "hasty"]));
    assert!(tally.calls > 100 && tally.lost == tally.calls, "{tally}");

    let engine = cluster.pods("kube-system", ENGINES).into_iter().find(|pod| pod.node == "node1").unwrap();
    cluster.on_node(1, "pkill -STOP -x kube-router");
    assert_mentions(&wait_reason(&cluster, "Degraded", "True", "AddonDown"), &["Node/node1", "policy engine"]);
    assert_eq!((reaches(&near, &closed), reaches(&far, &closed)), (vec![false; 2], vec![true; 2]));
    cluster.signal_pod("kube-system", &engine.name, Signal::Kill);
    ready(&cluster);

    cluster.patch_spec(&enforcing(false));
    ready(&cluster);
    cluster.wait_pods("kube-system", ENGINES, 0);
    assert_eq!((reaches(&near, &closed), reaches(&far, &near)), (vec![true; 2], vec![true; 2]));
    let look = "(iptables-save; ip6tables-save; nft list tables; ipset list -name) |
                grep -E 'KUBE-(ROUTER|POD-FW|NWPLCY|SRC|DST)|kube-router|podnet-policy' || true";
    (1..=3).for_each(|node| assert_eq!(cluster.on_node(node, look), ""));
    workload.assert_none_restarted();
    assert_no_call_lost(&workload);
}

#[test]
#[ignore = "needs the real kube-router image: set PODNET_ADDONS and run `make test`"]
fn policy_holds_while_the_backend_changes_and_a_family_is_added() {
    let cluster = Cluster::builder("engine-changes").dual_stack().start();
    cluster.load_archive(&given("kube-router.tar"));
    let workload = running(&cluster, &with(spec(&[OLD]), enforcing(true)));
    policy::deploy(&cluster);
    policy::deploy_allowed(&cluster);
    for change in [json!({"addon": {"builtin": {"backend": "HostGateway"}}}), spec(&DUAL)] {
        migrate(&cluster, &change);
        policy::assert_in_force(&cluster);
    }
    let (guarded, denied) = (&cluster.pods("default", "app=guarded")[0], &cluster.pods("default", "app=denied")[0]);
    let call = |from: &Pod| cluster.call_from_pod(&from.name, (guarded.ips[1], TRAFFIC_PORT), 0).is_ok();
    assert_eq!([call(&cluster.pods("default", "app=caller")[0]), call(denied)], [true, false]);
    policy::assert_never_passed(&cluster);
    assert_no_call_lost(&workload);
}

#[test]
#[ignore = "needs the real Weave and kube-router images: set PODNET_ADDONS and run `make test`"]
fn weave_to_builtin_keeps_policy_and_raises_no_risk() {
    let cluster = real_weave::cluster("weave-engine", 3);
    cluster.load_archive(&given("kube-router.tar"));
    let workload = running(&cluster, &real_weave::weave(WEAVE));
    policy::deploy(&cluster);
    policy::deploy_allowed(&cluster);
    cluster.patch_spec(&with(with(spec(&[NEW]), enforcing(true)), json!({"migration": {"pauseBefore": ["Moving"]}})));
    cluster.approve(&[]);
    waiting(&cluster, "MigrationPaused");
    policy::assert_in_force(&cluster);
    cluster.patch_spec(&json!({"migration": {"pauseBefore": null}}));
    assert_eq!(completed(&cluster)["applied"]["addon"], "Builtin");
    assert_all_in(&cluster.wait_pods("default", "", SERVERS + 12), &[NEW]);
    assert_no_weave(&cluster);
    policy::assert_never_passed(&cluster);
    assert_no_call_lost(&workload);
    policy::assert_never_failed(&cluster);
}

/// How the names of the cases begin that fail for a cause of `PolicyWidened`.
const WIDENED: [&str; 3] =
    ["open a named port that ", "Create/update policy", "set pod selector to [&#34;MatchLabels&#34;,[],"];

/// Cyclonus' default cases, without those that need SCTP. Each probe is a `kubectl exec`, so only the cases about ports
/// and protocols probe more than one port.
#[test]
#[ignore = "needs the real kube-router image and Cyclonus: set PODNET_ADDONS and run `make test`"]
fn cyclonus_finds_only_the_faults_that_podnet_reports() {
    let cluster = Cluster::builder("cyclonus").nodes(2).start();
    ["kube-router.tar", "agnhost.tar"].iter().for_each(|image| cluster.load_archive(&given(image)));
    cluster.install(&with(spec(&[OLD]), json!({"addon": {"builtin": {"networkPolicy": true}}})), &[]);
    ready(&cluster);
    let (skipped, ports) = (
        "--exclude=sctp,multi-peer,upstream-e2e,example,end-port,namespaces-by-default-label",
        "named-port,numbered-port,udp,multi-port/protocol",
    );
    let runs = [
        [skipped, &format!("--include={ports}"), "--server-protocol=TCP,UDP"].map(String::from),
        [&format!("{skipped},{ports}"), "--server-port=80", "--server-protocol=TCP"].map(String::from),
    ];
    let mut failed = Vec::new();
    for choice in runs {
        let results = cluster.write_file("results.xml", "");
        let pace = "--perturbation-wait-seconds=2 --job-timeout-seconds=1 --pod-creation-timeout-seconds=180";
        let mut command = cluster.command(&given("cyclonus"), &["generate", "--junit-results-file", &results]);
        command.args(["--destination-type=pod-ip", "--ignore-loopback", "--cleanup-namespaces"]).args(pace.split(' '));
        let output = Background::start(command.args(choice)).finish(secs(3600)).into_result().unwrap();
        // It exits with 0 whatever it finds.
        let results = std::fs::read_to_string(results).unwrap();
        let cases = Vec::from_iter(results.split("<testcase ").skip(1));
        let mut lost = Vec::from_iter(cases.iter().filter(|case| case.contains("<failure")).map(|it| it.to_string()));
        println!("{} of {} cases pass", cases.len() - lost.len(), cases.len());
        lost.retain(|case| !WIDENED.iter().any(|name| case.contains(name)));
        assert!(!cases.is_empty(), "{output}");
        lost.first().inspect(|_| println!("{output}"));
        failed.extend(lost);
        cluster.kubectl(&["delete", "namespace", "x", "y", "z", "--ignore-not-found"]);
    }
    assert_eq!(failed, [""; 0]);
}
