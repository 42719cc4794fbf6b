//! Changes of a running Builtin network: its ranges, its families, its MTU and its backend.

use podnet_e2e::*;
use serde_json::{Value, json};

use crate::common::*;

/// Three subnets of five pods each for the nodes, and one to spare.
const SMALL: &str = "10.244.0.0/27";

/// Two nodes under traffic and a third without, under an operator that can be killed.
struct Stage<'a> {
    cluster: &'a Cluster,
    operator: Background,
    workload: Workload<'a>,
}

impl<'a> Stage<'a> {
    fn new(cluster: &'a Cluster, spec: &Value) -> Self {
        cluster.install(spec, &["--set", "operator.replicas=0"]);
        let operator = outside_operator(cluster);
        ready(cluster);
        let workload = Workload::deploy(cluster);
        cluster.join_with_taints(3, &format!("{SPARE_TAINT}=true:NoSchedule"));
        cluster.wait_config("three ready nodes", secs(120), |config| config["status"]["nodes"]["ready"] == 3);
        Self { cluster, operator, workload }
    }

    fn kill_operator(&mut self) {
        self.operator.kill();
        self.operator = outside_operator(self.cluster);
    }

    /// Makes an edit, and approves its plan if that is asked for.
    fn begin(&self, edit: &Value, pause_before: Option<&str>) {
        let pace = json!({"migration": {"approval": null, "pauseBefore": pause_before.map(|phase| [phase])}});
        self.cluster.patch_spec(&with(edit.clone(), pace));
        let config = self.cluster.wait_config("a plan", secs(60), |config| {
            let phase = config["status"]["migration"]["phase"].as_str();
            phase.is_some_and(|phase| !["Preflight", "Completed"].contains(&phase))
        });
        if config["status"]["migration"]["phase"] == "AwaitingApproval" {
            self.cluster.approve(&[]);
        }
    }

    /// The same while node 3 is down: the change names it and waits, also under a new operator, until it is back.
    fn begin_without_a_node(&mut self, edit: &Value, pause_before: Option<&str>) {
        self.cluster.halt(3);
        self.begin(edit, pause_before);
        self.kill_operator();
        self.cluster.wait_config("the change to wait for node 3 alone", secs(120), |config| {
            let (phase, blockers) =
                (&config["status"]["migration"]["phase"], &config["status"]["migration"]["blockers"]);
            *phase == "Preparing" && blockers[0]["object"] == "Node/node3" && blockers[1].is_null()
        });
        self.cluster.join(3);
    }

    fn wait_held_in(&mut self, phase: &str) {
        self.cluster.wait_phase(phase, secs(180));
        self.kill_operator();
        waiting(self.cluster, "MigrationPaused");
    }

    fn end(&self, edit: &Value, direction: &str) -> Value {
        self.cluster.patch_spec(&with(edit.clone(), json!({"migration": {"pauseBefore": null}})));
        let status = completed(self.cluster);
        assert_eq!(status["migration"]["direction"], direction);
        status
    }

    /// Checks what the pods' links accept, and any smaller size that their routes send.
    #[track_caller]
    fn assert_mtu(&self, accepts: u32, sends: Option<u32>) {
        for pod in ["near", "far"] {
            let seen = self.cluster.in_pod("default", pod, &["cat", "/sys/class/net/eth0/mtu"]);
            assert_eq!(seen, accepts.to_string(), "{pod}");
        }
        for node in [1, 2] {
            let script = "for pod in /var/run/netns/*; do nsenter --net=$pod ip route show default; done";
            for route in self.cluster.on_node(node, script).lines() {
                assert_eq!(route.split_once(" mtu ").map(|(_, mtu)| mtu.trim().parse().unwrap()), sends, "{route}");
            }
            let links = self.cluster.on_node(node, "cat /sys/class/net/veth*/mtu | sort -u");
            assert_eq!(links, accepts.to_string());
        }
    }

    #[track_caller]
    fn assert_at_rest(&self, kind: &str, mtu: u32) {
        self.assert_mtu(mtu, None);
        assert_eq!(self.cluster.config()["status"]["mtu"], mtu);
        assert_eq!(
            self.cluster.kubectl(&["get", "ds", "-A", "-l", "app.kubernetes.io/name=podnet-mtu", "-o", "name"]),
            ""
        );
        for node in 1..=3 {
            assert_mentions(&self.cluster.on_node(node, "ip -d link show podnet0"), &[kind]);
            let left =
                "(ip link; ip rule; ip route show table all; nft list tables) | grep -E 'spare|7073|detour' || true";
            assert_eq!(self.cluster.on_node(node, left), "");
        }
        assert_eq!(self.cluster.on_node(1, "sysctl -n net.ipv4.conf.all.rp_filter"), "1");
    }

    /// How many packets the busy nodes have found too large to forward, in each family, or dropped by `rp_filter`.
    fn refusals(&self) -> [String; 2] {
        let counters = "nstat -asz IpFragFails IpFragOKs Icmp6OutPktTooBigs TcpExtIPReversePathFilter";
        [1, 2].map(|node| self.cluster.on_node(node, counters))
    }

    /// Holds a connection from the LAN through node 1's NodePort, which kube-proxy masquerades. Returns its process.
    fn hold_node_port(&self, port: &Value) -> String {
        let (traffic, node) = (traffic_binary(), node_ipv4(1));
        let held = self
            .cluster
            .on_lan(&format!("'{}' hold {node}:{port} 900 8000 >/run/hold.log 2>&1 & echo $!", traffic.display()));
        wait_until("the connection", secs(30), || self.cluster.on_lan("cat /run/hold.log").contains("holding"));
        held
    }

    #[track_caller]
    fn release(&self, held: &str) {
        self.cluster.on_lan(&format!("kill {held} || cat /run/hold.log >&2"));
        wait_until("the connection to end", secs(10), || self.cluster.on_lan("cat /run/hold.log").contains("held for"));
    }
}

fn add_a_range(stage: &mut Stage) {
    let cluster = stage.cluster;
    let before = cluster.subnets();
    cluster.filter(2, "forward", &format!("ip saddr {ADDED} drop"));
    stage.begin_without_a_node(&spec(&[ADDED, SMALL]), None);
    assert_mentions(&stalled(cluster, "CheckFailed"), &["100.96.0."]);
    assert_eq!(cluster.phase(), "Canary");
    cluster.patch_spec(&spec(&[SMALL]));
    assert_eq!(cluster.wait_phase("Completed", secs(60))["status"]["migration"]["direction"], "Rollback");
    cluster.mend(2);
    assert_eq!(cluster.subnets(), before);
    assert_no_trace(cluster, ADDED);

    stage.begin(&spec(&[ADDED, SMALL]), None);
    let status = stage.end(&json!({}), "Forward");
    wait_until("the full node to get another subnet", secs(30), || {
        cluster.config()["status"]["ranges"][1]["used"] == 1
    });
    assert!(cluster.subnets().iter().all(|(node, subnets)| subnets.starts_with(&before[node])));
    cluster.patch_spec(&spec(&[SMALL, ADDED]));
    assert_eq!(completed(cluster)["migration"], status["migration"]);
}

fn lower_and_raise_the_mtu(stage: &mut Stage) {
    let cluster = stage.cluster;
    let wish = with(cluster.config()["spec"].take(), mtu(Some(1300)));
    let file = cluster.write_file("wish.json", config_manifest(&wish));
    let plan = |format: &str| cluster.podnet(&["plan", "-f", &file, "-o", format]).into_result().unwrap();
    assert_mentions(&plan("text"), &["to VXLAN with MTU 1300", "Restarts:  0 pods", "needs no approval"]);
    assert_mentions(&plan("markdown"), &["mtu: null", "SYS", "needs no approval"]);
    stage.begin_without_a_node(&mtu(Some(1300)), Some("Retiring"));
    stage.wait_held_in("Verifying");
    stage.assert_mtu(1450, Some(1300));
    stage.end(&mtu(None), "Rollback");
    stage.assert_mtu(1450, None);
    stage.begin(&mtu(Some(1300)), None);
    stage.end(&json!({}), "Forward");
    stage.assert_at_rest("vxlan", 1300);

    cluster.inflict(2, Fault::SmallMtu);
    stage.begin(&mtu(None), None);
    cluster.wait_config("the trial to name node 2", secs(90), |config| {
        let first = &config["status"]["migration"]["blockers"][0];
        first["object"] == "Node/node2" && first["message"].to_string().contains("of 1450 bytes are lost")
    });
    stalled(cluster, "CheckFailed");
    stage.assert_mtu(1450, Some(1300));
    cluster.mend(2);
    stage.end(&json!({}), "Forward");
    stage.assert_at_rest("vxlan", 1450);
}

fn go_to_host_routes_and_back(stage: &mut Stage) {
    let cluster = stage.cluster;
    cluster.kubectl(&["expose", "pod", "far", "--type=NodePort", "--port=8080"]);
    let port = cluster.kubectl_json(&["get", "service", "far"])["spec"]["ports"][0]["nodePort"].take();
    wait_for("the NodePort", secs(30), || cluster.call_from_lan((node_ipv4(1), port.as_u64().unwrap() as u16), 0));

    let held = stage.hold_node_port(&port);
    cluster.filter(2, "prerouting", &format!("iifname eth0 ip saddr {{ {SMALL}, {ADDED} }} drop"));
    stage.begin_without_a_node(&backend("HostGateway"), None);
    assert_mentions(&stalled(cluster, "CheckFailed"), &["in a trial of HostGateway", "packets with pod addresses"]);
    cluster.mend(2);
    assert_mentions(&blocker(cluster, "ConnectionOpen").to_string(), &["Node/node1", "default/far"]);
    stage.kill_operator();
    stage.end(&backend("VXLAN"), "Rollback");
    stage.assert_at_rest("vxlan", 1450);

    stage.begin(&backend("HostGateway"), None);
    blocker(cluster, "ConnectionOpen");
    stage.release(&held);
    stage.end(&json!({}), "Forward");
    stage.assert_at_rest("bridge", 1500);

    let held = stage.hold_node_port(&port);
    stage.begin(&backend("VXLAN"), None);
    blocker(cluster, "ConnectionOpen");
    stage.assert_mtu(1500, Some(1450));
    stage.release(&held);
    stage.end(&json!({}), "Forward");
    stage.assert_at_rest("vxlan", 1450);
    assert_mentions(&cluster.podnet(&["report"]).stdout, &["From HostGateway with the detected MTU to VXLAN"]);
}

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn a_range_the_mtu_and_the_backend_change_with_no_restart_and_no_loss() {
    let cluster = Cluster::builder("changes").nodes(2).pod_cidr(None).start();
    let mut stage = Stage::new(&cluster, &json!({"podNetwork": {"cidrs": [SMALL], "nodeMaskSizeIPv4": 29}}));
    let agents = [1, 2].map(|node| agent_on(&cluster, node));
    // These fill their nodes. One gets the last subnet, and the other has to wait for the new range.
    let (_, far) = (cluster.start_server_pod("near", 1, None), cluster.start_server_pod("far", 2, None));
    let target = format!("{}:{TRAFFIC_PORT}", far.ips[0]);
    let bulk = ["exec", "near", "--", "traffic", "hold", &target, "1500", "200000"];
    let mut stream = Background::start(&mut cluster.kubectl_command(&bulk));
    assert_mentions(&finding(&cluster, "RangeNearlyFull").to_string(), &["4 of 4"]);

    add_a_range(&mut stage);
    let late = cluster.start_server_pod("late", 2, None);
    assert_all_in(std::slice::from_ref(&late), &[ADDED]);
    assert_eq!(cluster.call_from_pod("near", (late.ips[0], TRAFFIC_PORT), 64 * 1024).unwrap().server, "late");
    let refusals = stage.refusals();
    lower_and_raise_the_mtu(&mut stage);
    go_to_host_routes_and_back(&mut stage);
    assert_eq!(stage.refusals(), refusals);

    assert!(stream.is_running() && stream.stdout().contains("holding"), "{}", stream.stderr());
    stage.workload.assert_none_restarted();
    assert_eq!([1, 2].map(|node| agent_on(&cluster, node)), agents);

    stream.kill();
    cluster.kubectl(&["delete", "pod", "near", "far", "--now"]);
    stage.begin(&spec(&[ADDED]), None);
    stage.end(&json!({}), "Forward");
    stage.workload.assert_each_restarted_once();
    assert_eq!(cluster.pods("default", "app=late"), [late]);
    assert_no_trace(&cluster, SMALL);
    assert_no_call_lost(&stage.workload);
}

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn a_cluster_goes_to_dual_stack_and_back() {
    let cluster =
        Cluster::builder("families").nodes(2).dual_stack().pod_cidr(None).proxy_mode(ProxyMode::Nftables).start();
    let mut stage = Stage::new(&cluster, &with(spec(&[OLD]), json!({"migration": {"maxConcurrentNodes": "100%"}})));
    let families = |stage: &Stage| Vec::from_iter(stage.workload.wait_ready().iter().map(|pod| pod.ips.len()));
    let turn_round_midway = |stage: &mut Stage, edit: &Value| {
        let restarted = stage.workload.pods_restarted();
        wait_until("a pod to restart", secs(180), || stage.workload.pods_restarted() > restarted);
        stage.kill_operator();
        stage.end(edit, "Rollback");
    };

    stage.begin_without_a_node(&spec(&[OLD, V6]), None);
    turn_round_midway(&mut stage, &spec(&[OLD]));
    assert_eq!(families(&stage), [1; SERVERS + 2]);
    assert_no_trace(&cluster, V6);

    let restarted = stage.workload.pods_restarted();
    stage.begin(&spec(&[OLD, V6]), None);
    stage.end(&json!({}), "Forward");
    let pods = stage.workload.wait_ready();
    assert_all_in(&pods, &[OLD, V6]);
    assert_eq!(stage.workload.pods_restarted() - restarted, pods.len());
    let on = |node: &str| pods.iter().find(|pod| pod.node == node && pod.name.starts_with("server")).unwrap();
    let reply = cluster.call_from_pod(&on("node1").name, (on("node2").ips[1], TRAFFIC_PORT), 64 * 1024).unwrap();
    assert_eq!(reply.source, on("node1").ips[1]);

    // IPv6 has rules of its own for a route's MTU.
    let (target, refusals) = (format!("[{}]:{TRAFFIC_PORT}", on("node2").ips[1]), stage.refusals());
    let script = format!("echo $$; exec traffic hold '{target}' 600 200000");
    let bulk = ["exec", &on("node1").name, "--", "sh", "-c", &script];
    let mut stream = Background::start(&mut cluster.kubectl_command(&bulk));
    for (name, mtu) in [("HostGateway", None), ("VXLAN", Some(1300))] {
        stage.begin(&json!({"addon": {"mtu": mtu, "builtin": {"backend": name}}}), None);
        assert_eq!(stage.end(&json!({}), "Forward")["mtu"], mtu.unwrap_or(1500));
    }
    assert!(stream.is_running() && stream.stdout().contains("holding"), "{}", stream.stderr());
    assert_eq!(stage.refusals(), refusals);
    cluster.in_pod("default", &on("node1").name, &["kill", stream.stdout().lines().next().unwrap()]);

    let spec_of_both =
        json!({"ipFamilyPolicy": "RequireDualStack", "selector": {"app": "server"}, "ports": [{"port": 8080}]});
    cluster.apply(
        &json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "both"}, "spec": spec_of_both}).to_string(),
    );
    cluster.patch_spec(&spec(&[OLD]));
    assert_eq!(finding(&cluster, "FamilyInUse")["object"], "Service/default/both");
    cluster.kubectl(&["delete", "service", "both"]);
    cluster.approve(&[]);
    turn_round_midway(&mut stage, &spec(&[OLD, V6]));
    assert_eq!(families(&stage), [2; SERVERS + 2]);

    stage.begin(&spec(&[OLD]), None);
    stage.end(&json!({}), "Forward");
    assert_eq!(families(&stage), [1; SERVERS + 2]);
    assert_no_trace(&cluster, V6);
    assert_no_call_lost(&stage.workload);
}
