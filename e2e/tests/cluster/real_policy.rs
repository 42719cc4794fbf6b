//! Builtin with real kube-network-policies, on emulated nodes that boot Debian's kernel. See docs/testing.md for
//! `PODNET_ADDONS`.

use std::net::{IpAddr, SocketAddr};

use podnet_e2e::*;
use serde_json::{Value, json};

use crate::common::*;
use crate::policy::{self, ENGINES, enforcing};
use crate::real_weave::{self, WEAVE, assert_no_weave};

const IMAGE: &str = "registry.k8s.io/networking/kube-network-policies:v1.1.1";
/// A file that keeps a node's kernel from loading the engine's module.
const NO_QUEUE: &str = "/etc/modprobe.d/no-queue.conf";
const DUAL: [&str; 2] = [OLD, V6];

fn start(options: Options) -> Cluster {
    let cluster = options.nodes(2).emulated().start();
    cluster.load_archive(&given("policy-engine.tar"));
    cluster
}

fn policy(name: &str, spec: Value) -> String {
    json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": name}, "spec": spec})
        .to_string()
}

fn app(name: &str) -> Value {
    json!({"matchLabels": {"app": name}})
}

/// Starts a pod that runs the traffic program once.
fn run_once(cluster: &Cluster, name: &str, node: u32, args: &[&str]) {
    let container = json!({"name": name, "image": TRAFFIC_IMAGE, "imagePullPolicy": "Never", "args": args});
    let pod = json!({"nodeName": format!("node{node}"), "restartPolicy": "Never", "containers": [container]});
    let metadata = json!({"name": name, "labels": {"app": name}});
    cluster.apply(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod}).to_string());
}

/// Waits until both engines of the newest pod, and no others, read their queues on each node.
fn wait_engines(cluster: &Cluster) {
    cluster.wait_pods("kube-system", ENGINES, 2);
    for node in 1..=2 {
        let readers = || cluster.on_node(node, "cat /proc/net/netfilter/nfnetlink_queue || true").lines().count();
        wait_until("two engines on each node", secs(60), || readers() == 2);
    }
    ready(cluster);
}

/// On node 1. All that an engine hears from the API server goes through its supervisor.
fn signal_supervisors(cluster: &Cluster, signal: &str) {
    cluster.on_node(1, &format!("pkill -{signal} -f '[s]upervise builtin Follow'"));
}

/// A pod on node 1 that serves from a native sidecar, whose port has the name `side`.
fn start_sidecar_pod(cluster: &Cluster) -> Pod {
    let server = |name: &str, port: u16| {
        let (args, ports) = (json!(["serve", port.to_string()]), json!([{"name": name, "containerPort": port}]));
        json!({"name": name, "image": TRAFFIC_IMAGE, "imagePullPolicy": "Never", "args": args, "ports": ports})
    };
    let sidecar = with(server("side", TRAFFIC_PORT), json!({"restartPolicy": "Always"}));
    let pod =
        json!({"nodeName": "node1", "initContainers": [sidecar], "containers": [server("main", TRAFFIC_PORT + 1)]});
    let metadata = json!({"name": "meshed", "labels": {"app": "meshed"}});
    cluster.apply(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod}).to_string());
    cluster.wait_pods("default", "app=meshed", 1).remove(0)
}

#[test]
#[ignore = "needs the real kube-network-policies image: set PODNET_ADDONS and run `make test`"]
fn the_first_policy_starts_the_engine_which_guards_a_pod_from_its_first_packet() {
    let cluster = start(Cluster::builder("engine").dual_stack());
    cluster.install(&spec(&DUAL), &[]);
    ready(&cluster);
    let [near, far, closed] =
        [("near", 1), ("far", 2), ("closed", 1)].map(|(name, node)| cluster.start_server_pod(name, node, None));
    let calls = |from: &Pod, to: IpAddr| cluster.call_from_pod(&from.name, (to, TRAFFIC_PORT), 0).is_ok();
    let reaches = |from: &Pod, to: &Pod| Vec::from_iter(to.ips.iter().map(|ip| calls(from, *ip)));

    // A connection from before the engine, whose answers the policies would deny if they were calls.
    let held = SocketAddr::new(closed.ips[0], TRAFFIC_PORT).to_string();
    run_once(&cluster, "holder", 2, &["hold", &held, "3600"]);
    wait_until("the connection", secs(30), || {
        cluster.try_kubectl(&["logs", "holder"]).is_ok_and(|it| it.contains("holding"))
    });
    cluster.on_node(2, &format!("mkdir -p /etc/modprobe.d; echo 'install nft_queue /bin/false' >{NO_QUEUE}"));
    cluster.apply(&policy("holder", json!({"podSelector": app("holder")})));
    let callers = json!([{"podSelector": app("far")}, {"podSelector": app("holder")}]);
    cluster.apply(&policy("in", json!({"podSelector": app("closed"), "ingress": [{"from": callers}]})));
    wait_until("the missing module to be named", secs(120), || {
        let degraded = cluster.condition("Degraded");
        degraded.reason == "PolicyNotEnforced" && degraded.message.contains("nft_queue")
    });
    cluster.on_node(2, &format!("rm {NO_QUEUE}"));
    wait_engines(&cluster);
    assert_eq!((reaches(&near, &closed), reaches(&far, &closed)), (vec![false; 2], vec![true; 2]));
    // Kubernetes lets a pod's own node reach it, as any user.
    cluster.on_node(1, &format!("setpriv --reuid 65534 socat -u /dev/null TCP:{held},connect-timeout=5"));

    cluster.apply(&policy("named", json!({"podSelector": app("meshed"), "ingress": [{"ports": [{"port": "side"}]}]})));
    let meshed = start_sidecar_pod(&cluster);
    wait_until("the sidecar's named port to open", secs(30), || reaches(&far, &meshed) == [true; 2]);
    assert!(cluster.call_from_pod("far", (meshed.ips[0], TRAFFIC_PORT + 1), 0).is_err());
    // The supervisors' ports serve no other process of the host.
    let ask = r#"ss -Htlnp | awk '/"ld.so"/ { print $4 }' | xargs -I @ curl -s -o /dev/null -w '%{http_code} ' @/api/v1/pods"#;
    assert_eq!(cluster.on_node(1, ask).trim(), "403 403");
    // A pod that has finished still shows its address, which the next pod may have.
    run_once(&cluster, "finished", 2, &["call", &SocketAddr::new(near.ips[0], TRAFFIC_PORT).to_string(), "0"]);
    cluster.kubectl(&["wait", "pod/finished", "--for=jsonpath={.status.phase}=Succeeded", "--timeout=60s"]);
    let relay = "jq -r '.clusters[0].cluster.server' /proc/$(pgrep -n -x netpol)/root/kubeconfig";
    let shown = cluster.on_node(1, &format!("curl -s $({relay})/api/v1/pods | grep -aoE 'finished|meshed' | sort -u"));
    assert_eq!(shown, "meshed");

    let egress = |to: Value| {
        let selector = json!({"matchExpressions": [{"key": "app", "operator": "In", "values": ["far", "hasty"]}]});
        cluster
            .apply(&policy("out", json!({"podSelector": selector, "policyTypes": ["Egress"], "egress": [{"to": to}]})));
    };
    egress(json!([{"podSelector": app("closed")}]));
    wait_until("egress to be enforced", secs(30), || reaches(&far, &near) == [false; 2]);
    assert_eq!((reaches(&far, &closed), reaches(&near, &far)), (vec![true; 2], vec![true; 2]));

    // It calls from the moment that it starts, while the engines of its node hear nothing from the API server.
    let targets = Vec::from_iter(near.ips.iter().map(|ip| SocketAddr::new(*ip, TRAFFIC_PORT).to_string()));
    signal_supervisors(&cluster, "STOP");
    let until = (std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() + 3600).to_string();
    run_once(&cluster, "hasty", 1, &["load", "/dev/stdout", &until, &targets.join(",")]);
    let tally = || Tally::whole(&cluster.try_kubectl(&["logs", "hasty"]).unwrap_or_default());
    wait_until("its first calls", secs(30), || tally().calls > 100);
    signal_supervisors(&cluster, "CONT");
    let hasty = cluster.wait_pods("default", "app=hasty", 1).remove(0);
    let is_open =
        |ip: &IpAddr| cluster.on_node(1, "nft list table inet podnet-policy").matches(&format!(" {ip}")).count() > 1;
    wait_until("the engines to learn of it", secs(60), || hasty.ips.iter().all(is_open));
    let tally = tally();
    assert_eq!(tally.lost, tally.calls, "{tally}");
    cluster.kubectl(&["delete", "pod", "hasty"]);

    // `::/0` takes in NAT64, and one block's exception leaves another block alone.
    let nat64: IpAddr = "64:ff9b::c000:201".parse().unwrap();
    cluster.on_lan(&format!("ip address add {nat64}/128 dev br0 nodad"));
    cluster.serve_on_lan();
    assert_eq!([calls(&far, nat64), calls(&far, LAN_IPV4)], [false; 2]);
    let others = json!({"cidr": "172.30.0.0/16", "except": ["172.30.0.0/24"]});
    egress(json!([{"ipBlock": {"cidr": "::/0"}}, {"ipBlock": others}, {"ipBlock": {"cidr": "172.30.0.0/25"}}]));
    wait_until("both blocks to allow", secs(30), || calls(&far, nat64) && calls(&far, LAN_IPV4));

    // With no engine left, a pod that no policy selects still works.
    signal_supervisors(&cluster, "STOP");
    cluster.on_node(1, "pkill -KILL -x netpol");
    assert_mentions(&wait_reason(&cluster, "Degraded", "True", "AddonDown"), &["Node/node1", "policy engine"]);
    assert_eq!((reaches(&near, &closed), reaches(&near, &far)), (vec![false; 2], vec![true; 2]));
    signal_supervisors(&cluster, "CONT");
    wait_engines(&cluster);

    cluster.patch_spec(&enforcing(false));
    cluster.wait_pods("kube-system", ENGINES, 0);
    ready(&cluster);
    assert_eq!((reaches(&near, &closed), reaches(&far, &near)), (vec![true; 2], vec![true; 2]));
    (1..=2).for_each(|node| assert_eq!(cluster.on_node(node, "nft list tables | grep polic || true"), ""));
    assert!(cluster.pods("default", "app=holder")[0].ready, "{}", cluster.kubectl(&["logs", "holder"]));
}

/// Installs podnet on a cluster that has a policy, and starts both callers.
fn guarded_traffic(cluster: &Cluster, install: impl FnOnce()) {
    install();
    ready(cluster);
    cluster.wait_schedulable();
    policy::deploy(cluster);
    policy::deploy_allowed(cluster);
}

fn assert_policy_held(cluster: &Cluster) {
    policy::assert_never_passed(cluster);
    policy::assert_never_failed(cluster);
}

#[test]
#[ignore = "needs the real kube-router and kube-network-policies images: set PODNET_ADDONS and run `make test`"]
fn policy_holds_in_the_change_from_kube_router_and_while_pods_start_and_engines_are_killed_and_upgraded() {
    let cluster = start(Cluster::builder("engine-faults"));
    cluster.load_archive(&given("kube-router.tar"));
    let released = Release::of_format(2);
    guarded_traffic(&cluster, || cluster.install_release(&released, &with(spec(&[OLD]), enforcing(true)), &[]));
    let traces = "(iptables-save; ipset list -name) | grep -cE 'KUBE-(ROUTER|POD-FW|NWPLCY|SRC|DST)' || true";
    assert_ne!(cluster.on_node(1, traces), "0");

    upgrade_release(&cluster);
    for node in 1..=2 {
        wait_until("kube-router's rules to go", secs(240), || cluster.on_node(node, traces) == "0");
    }

    for _ in 0..2 {
        wait_engines(&cluster);
        // The one on the lowest queue judges.
        (1..=2).for_each(|node| {
            _ = cluster.on_node(node, "kill -KILL $(pgrep -a -x netpol | sort -t= -k8 | awk 'NR == 1 { print $1 }')")
        });
        let before = cluster.pods("default", "app=guarded");
        cluster.kubectl(&["delete", "pod", &before[0].name]);
        cluster.wait_pods("default", "app=guarded", 2);
    }

    let before = cluster.wait_pods("kube-system", ENGINES, 2);
    (1..=2)
        .for_each(|node| _ = cluster.on_node(node, &format!("ctr -n k8s.io images tag {IMAGE} example.com/engine:2")));
    cluster.patch_spec(&json!({"addon": {"builtin": {"policyImage": "example.com/engine:2"}}}));
    wait_until("the new engines", secs(180), || {
        cluster.pods("kube-system", ENGINES).iter().all(|pod| before.iter().all(|old| old.uid != pod.uid))
    });
    wait_engines(&cluster);
    cluster.kubectl(&["delete", "pod", "-n", "kube-system", &cluster.pods("kube-system", ENGINES)[0].name]);
    wait_engines(&cluster);
    assert_policy_held(&cluster);
}

#[test]
#[ignore = "needs the real kube-network-policies image: set PODNET_ADDONS and run `make test`"]
fn policy_holds_with_ipvs_while_the_range_and_the_backend_change_and_a_family_is_added() {
    let cluster = start(Cluster::builder("engine-ipvs").dual_stack().proxy_mode(ProxyMode::Ipvs));
    guarded_traffic(&cluster, || cluster.install(&with(spec(&[OLD]), enforcing(true)), &[]));
    assert_eq!(cluster.on_node(1, "stat -f -c %T /sys/fs/cgroup; grep -c 1F90 /proc/net/ip_vs"), "cgroup2fs\n3");
    for change in [spec(&[NEW]), json!({"addon": {"builtin": {"backend": "HostGateway"}}}), spec(&[NEW, V6])] {
        migrate(&cluster, &change);
    }
    assert_all_in(&cluster.wait_pods("default", "", 6), &[NEW, V6]);
    let guarded = &cluster.pods("default", "app=guarded")[0];
    let calls =
        |app| cluster.call_from_pod(&cluster.pods("default", app)[0].name, (guarded.ips[1], TRAFFIC_PORT), 0).is_ok();
    assert_eq!([calls("app=allowed"), calls("app=denied")], [true, false]);
    assert_policy_held(&cluster);
}

#[test]
#[ignore = "needs the real Weave and kube-network-policies images: set PODNET_ADDONS and run `make test`"]
fn weave_on_its_fast_datapath_moves_to_builtin_with_policy_kept_and_no_risk() {
    let cluster = start(Cluster::builder("weave-engine").pod_cidr(None));
    ["weave-kube.tar", "weave-npc.tar"].iter().for_each(|image| cluster.load_archive(&given(image)));
    guarded_traffic(&cluster, || cluster.install(&with(spec(&[WEAVE]), json!({"addon": {"type": "Weave"}})), &[]));
    assert_mentions(&real_weave::report(&cluster, 1)["Router"]["Connections"].to_string(), &["fastdp"]);

    migrate(&cluster, &with(spec(&[NEW]), json!({"addon": {"type": "Builtin"}})));
    assert_all_in(&cluster.wait_pods("default", "", 6), &[NEW]);
    assert_no_weave(&cluster);
    assert_policy_held(&cluster);
}

/// Cyclonus' default cases, without those that need SCTP.
#[test]
#[ignore = "needs the real kube-network-policies image and Cyclonus: set PODNET_ADDONS and run `make test`"]
fn cyclonus_finds_no_fault() {
    let cluster = start(Cluster::builder("cyclonus"));
    cluster.load_archive(&given("agnhost.tar"));
    cluster.install(&with(spec(&[OLD]), enforcing(true)), &[]);
    ready(&cluster);
    let results = cluster.write_file("results.xml", "");
    let mut command = cluster.command(&given("cyclonus"), &["generate", "--junit-results-file", &results]);
    command.arg("--exclude=sctp,multi-peer,upstream-e2e,example,end-port,namespaces-by-default-label");
    command.args(["--server-protocol=TCP,UDP", "--destination-type=pod-ip", "--ignore-loopback"]);
    command.args(["--perturbation-wait-seconds=1", "--pod-creation-timeout-seconds=600"]);
    Background::start_visible(&mut command).finish(secs(3600)).into_result().unwrap();

    // It exits with 0 whatever it finds.
    let results = std::fs::read_to_string(results).unwrap();
    let cases = Vec::from_iter(results.split("<testcase ").skip(1));
    let failed = Vec::from_iter(cases.iter().filter(|case| case.contains("<failure")));
    println!("{} of {} cases pass", cases.len() - failed.len(), cases.len());
    assert!(cases.len() >= 102 && failed.is_empty(), "{failed:#?}");
}
