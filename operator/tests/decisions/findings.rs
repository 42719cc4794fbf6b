//! Each finding with its severity, object and fix, beside a near miss that must not raise it.

use crate::common::*;
use podnet::addons;
use podnet::model::Cluster;
use podnet::model::common::sealed::seal;
use podnet_crds::Severity::{self, Error, Note, Risk};
use podnet_crds::{FindingStatus, Phase};
use serde_json::{Value, json};

const CONFIG: &str = "NetworkConfig/cluster";
const WEB: &str = "Deployment/default/web";

impl World {
    fn findings(&mut self, code: &str) -> Vec<FindingStatus> {
        self.clone().status().findings.into_iter().filter(|finding| finding.code == code).collect()
    }

    #[track_caller]
    fn raises_on(&mut self, code: &str, severity: Severity, object: &str, words: &str) -> &mut Self {
        let found = self.findings(code);
        let [finding] = found.as_slice() else { panic!("expected one {code}: {found:#?}") };
        assert_eq!((finding.severity, finding.object.as_str()), (severity, object));
        assert!(finding.message.contains(words), "{}", finding.message);
        self
    }

    #[track_caller]
    fn has_no(&mut self, code: &str) -> &mut Self {
        assert_eq!(self.findings(code), []);
        self
    }

    fn component(&mut self, name: &str, args: &[&str]) -> &mut Self {
        let spec = json!({"hostNetwork": true, "containers": [{"name": name, "args": args}]});
        self.put(&format!("Pod/kube-system/{name}"), json!({"spec": spec}))
    }

    fn proxy_config(&mut self, text: &str) -> &mut Self {
        self.put(PROXY, json!({"data": {"config.conf": text}}))
            .put("DaemonSet/kube-system/kube-proxy", json!({}))
            .component("kube-proxy", &["--config=/var/lib/kube-proxy/config.conf"])
    }

    fn ip_blocks(&mut self, blocks: Value) -> &mut Self {
        let from: Value = blocks.as_array().unwrap().iter().map(|block| json!({"ipBlock": block})).collect();
        self.put(POLICY, json!({"spec": {"ingress": [{"from": from}]}}))
    }
}

const PROXY: &str = "ConfigMap/kube-system/kube-proxy";
const POLICY: &str = "NetworkPolicy/default/guard";

#[test]
fn overlaps_name_both_sides_and_adjacent_ranges_pass() {
    let service = |range: &str| json!({"spec": {"cidrs": [range]}});
    World::planning(3)
        .put("ServiceCIDR/kubernetes", service("100.64.0.0/11"))
        .has_no("OverlapsServiceCIDR")
        .put("ServiceCIDR/kubernetes", service("100.64.0.0/10"))
        .raises_on(
            "OverlapsServiceCIDR",
            Error,
            "ServiceCIDR/kubernetes",
            "100.96.0.0/11 overlaps the Service range 100.64.0.0/10",
        );
    for (field, code) in [("serviceCIDRs", "OverlapsServiceCIDR"), ("reservedCIDRs", "OverlapsReservedCIDR")] {
        World::planning(3)
            .spec(json!({field: ["100.128.0.0/24"]}))
            .has_no(code)
            .spec(json!({field: ["100.127.255.0/24"]}))
            .raises_on(code, Error, CONFIG, "choose a pod range outside it");
    }
    World::ready(1).range("172.31.0.0/16").has_no("OverlapsNodeAddress").range("172.30.0.0/16").raises_on(
        "OverlapsNodeAddress",
        Error,
        "Node/n1",
        "holds 172.30.0.1",
    );
}

#[test]
fn an_error_stalls_an_approved_plan_even_when_its_code_is_accepted() {
    let mut world = World::planning(3);
    let approval = json!({"plan": PLAN, "acceptedRisks": ["OverlapsReservedCIDR"]});
    let status = world.spec(json!({"reservedCIDRs": [NEW], "migration": {"approval": approval}})).status();
    assert!(status.is("Stalled") && status.is("Available"));
    assert_eq!((status.applied, status.migration.unwrap().phase), (Some(network(OLD)), Phase::Preflight));
}

#[test]
fn a_risk_stalls_an_approved_plan_until_it_is_accepted() {
    let mut world = World::planning(3);
    assert_eq!(world.web(1).reason(), "AwaitingApproval");
    assert_eq!(world.spec(json!({"migration": {"approval": {"plan": PLAN}}})).reason(), "RiskNotAccepted");
    assert_eq!(
        world.spec(json!({"migration": {"approval": {"acceptedRisks": ["SingleReplica"]}}})).reason(),
        "Migrating"
    );
}

#[test]
fn host_routes() {
    let route = |cidr: &str| json!({"status": {"hostRoutes": [{"cidr": cidr, "device": "tun0"}]}});
    World::planning(3)
        .put("NodeNetwork/n2", route("100.64.0.0/11"))
        .has_no("OverlapsHostRoute")
        .put("NodeNetwork/n2", route("100.100.0.0/16"))
        .raises_on("OverlapsHostRoute", Risk, "Node/n2", "100.100.0.0/16 through tun0 on n2")
        .put("NodeNetwork/n2", json!({"status": null}))
        .raises_on("OverlapsHostRoute", Note, "Node/n2", "unknown: ");
}

#[test]
fn too_few_subnets_or_addresses() {
    let mask = |bits: u8| json!({"podNetwork": {"nodeMaskSizeIPv4": bits}});
    World::ready(4).range("10.9.0.0/22").has_no("RangeTooSmall");
    World::ready(5).range("10.9.0.0/22").raises_on("RangeTooSmall", Error, CONFIG, "none free for 1 of 5 nodes");
    World::planning(1).spec(mask(25)).has_no("RangeTooSmall").spec(mask(26)).raises_on(
        "RangeTooSmall",
        Error,
        "Node/n1",
        "holds 61 pods, and node n1 may run 110",
    );
    World::planning(1).put("Node/n1", json!({"status": {"capacity": {"pods": "1k"}}})).raises_on(
        "RangeTooSmall",
        Note,
        "Node/n1",
        "may run 1000",
    );
}

#[test]
fn budgets_that_can_never_allow_an_eviction() {
    for (spec, fix) in [
        (json!({"maxUnavailable": 0}), "raise maxUnavailable"),
        (json!({"maxUnavailable": "0%"}), "raise maxUnavailable"),
        (json!({"minAvailable": 3}), "lower minAvailable"),
        (json!({"minAvailable": "67%"}), "lower minAvailable"),
    ] {
        World::planning(3).web(3).budget("b", spec, 0).raises_on(
            "DisruptionBudget",
            Risk,
            "PodDisruptionBudget/default/b",
            fix,
        );
    }
    // These allow nothing now, and will once every pod is healthy.
    for spec in [json!({"maxUnavailable": "1%"}), json!({"minAvailable": 2}), json!({"minAvailable": "66%"})] {
        World::planning(3).web(3).budget("b", spec, 0).has_no("DisruptionBudget");
    }
}

#[test]
fn two_budgets_over_one_pod() {
    World::planning(3)
        .web(3)
        .budget("a", json!({"maxUnavailable": 1}), 1)
        .has_no("DisruptionBudget")
        .budget("b", json!({"maxUnavailable": 1}), 1)
        .raises_on("DisruptionBudget", Risk, WEB, "default/a and default/b");
}

#[test]
fn a_single_replica_is_named_by_its_deployment() {
    World::planning(3).web(1).raises_on("SingleReplica", Risk, WEB, "scale it to 2").web(2).has_no("SingleReplica");
    World::planning(1).pod("default/logs-1", 1, "10.244.1.5", "DaemonSet/logs").has_no("SingleReplica");
}

#[test]
fn pods_that_no_controller_re_creates() {
    let (object, mut world) = ("Pod/default/debug", World::planning(1));
    world.pod("default/debug", 1, "10.244.1.5", "").raises_on("BarePod", Risk, object, "run it from a controller");
    world.has_no("StaticPod");
    world.clone().put(object, json!({"status": {"phase": "Succeeded"}})).has_no("BarePod");
    world.clone().range("10.244.0.0/15").has_no("BarePod");
    world
        .put(object, json!({"metadata": {"annotations": {"kubernetes.io/config.mirror": "1"}}}))
        .raises_on("StaticPod", Risk, object, "take its manifest off the node")
        .has_no("BarePod")
        .put(object, json!({"spec": {"hostNetwork": true}}))
        .has_no("StaticPod");
}

#[test]
fn a_running_job_is_a_note() {
    World::planning(1)
        .pod("default/report-1", 1, "10.244.1.5", "Job/report")
        .raises_on("RunningJob", Note, "Job/default/report", "waits for its end")
        .has_no("SingleReplica")
        .put("Pod/default/report-1", json!({"status": {"phase": "Succeeded"}}))
        .has_no("RunningJob");
}

#[test]
fn empty_dir_data() {
    let volume = |kind: &str| json!({"spec": {"volumes": [{"name": "data", kind: {}}]}});
    World::planning(3)
        .web(3)
        .put("Pod/default/web-2", volume("configMap"))
        .has_no("LocalStorage")
        .put("Pod/default/web-2", volume("emptyDir"))
        .raises_on("LocalStorage", Risk, WEB, "copy out");
}

#[test]
fn ip_blocks_that_will_block_or_open_until_the_advice_is_taken() {
    let code = "NetworkPolicyRange";
    World::planning(1)
        .ip_blocks(json!([{"cidr": "10.0.0.0/8"}]))
        .raises_on(code, Risk, POLICY, "will block: ingress[0]")
        .ip_blocks(json!([{"cidr": "10.0.0.0/8"}, {"cidr": NEW}]))
        .has_no(code)
        .ip_blocks(json!([{"cidr": "0.0.0.0/0", "except": [OLD]}]))
        .raises_on(code, Risk, POLICY, "will open: ingress[0]")
        .ip_blocks(json!([{"cidr": "0.0.0.0/0", "except": [OLD, NEW]}]))
        .has_no(code)
        .ip_blocks(json!([{"cidr": "10.245.0.0/16"}]))
        .has_no(code);
}

#[test]
fn webhooks_that_fail_closed_and_have_only_moving_backends() {
    let mut world = World::planning(2);
    world.web(2).endpoints("default/web", &["10.244.1.10", "10.244.2.10"]).webhook("Ignore").has_no("BlockingWebhook");
    world.webhook("Fail").raises_on(
        "BlockingWebhook",
        Risk,
        "ValidatingWebhookConfiguration/gate",
        "failurePolicy to Ignore",
    );
    world.endpoints("default/web", &["10.244.1.10", "172.30.0.1"]).has_no("BlockingWebhook");
}

#[test]
fn kube_proxys_range_and_mode() {
    let code = "KubeProxyRange";
    World::planning(1)
        .raises_on(code, Note, "DaemonSet/kube-system/kube-proxy", "unknown: ")
        .proxy_config("clusterCIDR: \"\"\n")
        .has_no(code)
        .proxy_config("clusterCIDR: 10.244.0.0/16\ndetectLocalMode: InterfaceNamePrefix\n")
        .has_no(code)
        .proxy_config("clusterCIDR: \"\"\ndetectLocalMode: NodeCIDR\n")
        .raises_on(code, Risk, PROXY, "set detectLocalMode to ClusterCIDR")
        .proxy_config("clusterCIDR: 10.244.0.0/16\n")
        .raises_on(code, Risk, PROXY, "or set spec.migration.kubeProxy to Managed")
        .spec(json!({"migration": {"kubeProxy": "Managed"}}))
        .raises_on(code, Note, PROXY, "podnet clears")
        .component("kube-proxy", &["--cluster-cidr", OLD])
        .raises_on(code, Risk, "Pod/kube-system/kube-proxy", "it is configured by flags");
    World::ready(1).proxy_config("clusterCIDR: 10.0.0.0/8\n").range("10.9.0.0/16").has_no(code);
}

#[test]
fn kube_proxy_pods_older_than_their_config() {
    World::planning(1)
        .proxy_config("clusterCIDR: \"\"\n")
        .put(PROXY, json!({"metadata": {"managedFields": [{"manager": "kubectl-edit", "time": NOW}]}}))
        .raises_on("KubeProxyRange", Risk, PROXY, "rollout restart")
        .put("Pod/kube-system/kube-proxy", json!({"metadata": {"creationTimestamp": NOW}}))
        .has_no("KubeProxyRange");
}

#[test]
fn the_controller_managers_range() {
    let (code, name) = ("ControllerManagerRange", "kube-controller-manager");
    let object = &format!("Pod/kube-system/{name}");
    World::planning(1)
        .put("Node/n1", json!({"spec": {"podCIDRs": ["10.244.1.0/24"]}}))
        .raises_on(code, Note, object, "unknown: ")
        .component(name, &["--allocate-node-cidrs", "--cluster-cidr=10.244.0.0/16"])
        .raises_on(code, Note, object, "leave --cluster-cidr=10.244.0.0/16 as it is")
        .component(name, &["--allocate-node-cidrs=true", "--cluster-cidr=100.96.0.0/11"])
        .raises_on(code, Error, object, "set --allocate-node-cidrs=false")
        .component(name, &["--allocate-node-cidrs=false", "--cluster-cidr=100.96.0.0/11"])
        .has_no(code);
}

#[test]
fn other_places_that_name_the_old_range() {
    let object = "ConfigMap/kube-system/proxy-env";
    World::planning(1)
        .put(object, json!({"data": {"NO_PROXY": ".svc,110.244.0.0/16"}}))
        .has_no("NamesOldRange")
        .put(object, json!({"data": {"NO_PROXY": ".svc,10.244.0.0/16"}}))
        .raises_on("NamesOldRange", Note, object, "add 100.96.0.0/11")
        .put(object, json!({"data": {"NO_PROXY": ".svc,10.244.0.0/16,100.96.0.0/11"}}))
        .has_no("NamesOldRange");
}

#[test]
fn changes_that_are_refused() {
    let backend = |name: &str| json!({"addon": {"builtin": {"backend": name}}});
    World::planning(1).has_no("FamilyChange").range("fd00::/48").raises_on(
        "FamilyChange",
        Error,
        CONFIG,
        "add IPv6 first",
    );
    World::ready(1).spec(backend("HostGateway")).has_no("BackendChange").range(NEW).raises_on(
        "BackendChange",
        Error,
        CONFIG,
        "back to \"VXLAN\", and change it once the ranges have changed",
    );
    World::bare(1).spec(backend("HostGateway")).has_no("BackendChange");
    World::ready(1).has_no("InvalidSpec").range("10.2.2.0/16").raises_on(
        "InvalidSpec",
        Error,
        CONFIG,
        "use 10.2.0.0/16",
    );
    World::ready(1).spec(json!({"addon": {"type": "Future"}})).raises_on("InvalidSpec", Error, CONFIG, "cannot read");
}

#[test]
fn a_first_install_over_another_addons_pods() {
    World::bare(1)
        .pod("default/a", 1, "10.244.1.5", "")
        .raises_on("ForeignNetwork", Error, "Pod/default/a", "remove that addon")
        .put("Pod/default/a", json!({"spec": {"hostNetwork": true}}))
        .has_no("ForeignNetwork");
}

#[test]
fn a_newer_state_is_left_alone() {
    for object in [STATE_MAP, STATE_COPY] {
        let mut world = World::bare(1);
        world.put(object, json!({"data": seal(r#"{"format": 4}"#.into())}));
        assert_eq!(world.raises_on("StateUnreadable", Error, object, "run that release again").decide().state, None);
    }
}

#[test]
fn an_unusable_pod_cidr_is_a_note_and_blocks_no_node() {
    let own = |text: &str| json!({"spec": {"podCIDRs": [text]}});
    World::ready(2).put("Node/n2", own("10.244.2.0/24")).has_no("NodePodCIDR");
    for (text, cause) in
        [("010.244.2.0/24", "is unparseable"), ("10.244.1.0/24", "duplicates"), ("10.9.0.0/24", "out of the pod range")]
    {
        let mut world = World::ready(2);
        assert!(world.put("Node/n2", own(text)).raises_on("NodePodCIDR", Note, "Node/n2", cause).status().is("Ready"));

        let mut world = World::bare(3);
        world.put("Node/n1", own("10.244.1.0/24")).put("Node/n2", own(text)).put("Node/n3", own("10.244.3.0/24"));
        let given = world.decide().actions.into_iter().filter_map(|action| match action {
            podnet::model::Action::PutSubnets { subnets, .. } => Some(subnets[0].cidr.to_string()),
            _ => None,
        });
        assert_eq!(Vec::from_iter(given), ["10.244.1.0/24", "10.244.0.0/24", "10.244.3.0/24"]);
    }
}

#[test]
fn a_full_range_is_a_named_stall() {
    assert_eq!(World::bare(2).range("10.244.0.0/23").reason(), "NodesNotReady");
    let status = World::bare(3).range("10.244.0.0/23").status();
    let stalled = status.condition("Stalled").unwrap();
    assert_eq!(stalled.reason, "RangeFull");
    assert!(stalled.message.contains("Node/n3") && stalled.message.contains("widen"), "{stalled:?}");
}

#[test]
fn a_third_range_waits() {
    let mut world = World::moving(2);
    world.web(2).has_no("MigrationQueued").range("10.9.0.0/16").raises_on(
        "MigrationQueued",
        Note,
        CONFIG,
        "waits until",
    );
    assert_eq!(world.status().migration.unwrap().to, network(NEW));
}

#[test]
fn a_kind_that_cannot_be_listed_is_unknown_and_stops_the_operator() {
    let mut world = World::planning(1);
    world.has_no("Unknown").unlisted = "NetworkPolicy";
    let snapshot = world.snapshot();
    let proposal = addons::propose(
        &Cluster::new(&snapshot, world.now),
        &world.typed_spec(),
        podnet::plan::Change::new(network(OLD), network(NEW), &world.typed_spec()),
    );
    let unknown =
        proposal.findings.into_iter().map(FindingStatus::from).find(|finding| finding.code == "Unknown").unwrap();
    assert_eq!((unknown.severity, unknown.object.as_str()), (Note, "NetworkPolicy"));
    assert!(unknown.message.contains("grant list"));
    assert_eq!(world.decide().status, None);
}
