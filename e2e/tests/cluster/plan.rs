//! `podnet plan` on a cluster that another addon runs, and a first install there.

use podnet_e2e::*;
use serde_json::{Value, json};

use crate::common::*;

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn plan_works_without_podnet_and_an_install_over_another_addon_is_refused() {
    let cluster = Cluster::builder("plan").nodes(1).proxy_daemonset().proxy_cidr(OLD).start();
    let other = json!({"cniVersion": "1.0.0", "name": "other", "plugins": [{"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.244.0.0/24"}}]});
    cluster.on_node(1, &format!("cp /usr/lib/cni/ptp /usr/lib/cni/host-local /usr/lib/cni/loopback /opt/cni/bin/ && cd /etc/cni/net.d && echo '{other}' >new && mv new 20-other.conflist"));
    cluster.start_server_pod("bare", 1, None);
    cluster.kubectl(&["create", "configmap", "proxy-settings", &format!("--from-literal=NO_PROXY=.svc,{OLD}")]);
    let plan = |args: &[&str]| {
        let output = cluster.podnet(&[&["plan", "-o", "json"], args].concat());
        (output.code, serde_json::from_str::<Value>(&output.stdout).expect(&output.stderr))
    };
    let finding = |report: &Value, code: &str| {
        report["findings"].as_array().unwrap().iter().find(|f| f["code"] == code).cloned().unwrap_or_default()
    };

    let mark = cluster.audit_mark();
    let (code, report) = plan(&["--to", NEW]);
    assert_eq!((code, &report["plan"], &report["podsToRestart"]), (Some(4), &Value::Null, &json!(["default/bare"])));
    assert_eq!(
        (&report["from"]["addon"], &finding(&report, "UnknownAddon")["severity"]),
        (&json!("Unknown"), &json!("Error"))
    );
    assert_eq!((&report["from"]["cidrs"], &report["capacity"][0]["subnets"]), (&json!([OLD]), &json!(8192)));
    assert_eq!(finding(&report, "BarePod")["object"], "Pod/default/bare");
    assert_eq!(finding(&report, "NamesOldRange")["object"], "ConfigMap/default/proxy-settings");
    assert_eq!(finding(&report, "KubeProxyRange")["severity"], "Risk");
    assert_eq!(finding(&plan(&["--to", "10.96.0.0/12"]).1, "OverlapsServiceCIDR")["severity"], "Error");
    assert_mentions(
        &cluster.podnet(&["plan", "--to", NEW]).stdout,
        &["Addon:     Unknown", "Restarts:  1 pods", "Blocked"],
    );

    let approval = json!({"migration": {"approval": {"acceptedRisks": ["BarePod", "KubeProxyRange"]}}});
    let clean = config_manifest(&with(spec(&[NEW]), approval));
    let saved = format!("\u{feff}kind: Namespace\r\n---\r\n{clean}\r\n---\r\n");
    let from_file = plan(&["-f", &cluster.write_file("clean.yaml", clean)]);
    assert_eq!((from_file.0, &from_file.1["findings"]), (Some(4), &report["findings"]));
    assert_eq!(plan(&["-f", &cluster.write_file("saved.yaml", saved)]), from_file);
    // The test's own write shows that the log has caught up, and that this is the caller's name in it.
    cluster.kubectl(&["create", "configmap", "sentinel"]);
    let own = || Vec::from_iter(cluster.writes_since(mark).into_iter().filter(|write| write.user == "admin"));
    wait_until("the audit log to have the sentinel", secs(30), || own().iter().any(|write| write.name == "sentinel"));
    assert_eq!(own().len(), 1, "{:#?}", own());

    // Left to the user, kube-proxy counts as done only once it has restarted.
    set_proxy_config(&cluster, &proxy_config(&cluster).replace(OLD, ""));
    assert_mentions(
        &finding(&plan(&["--to", NEW, "--from", OLD]).1, "KubeProxyRange").to_string(),
        &["Risk", "rollout restart"],
    );
    cluster.kubectl(&["rollout", "restart", "-n", "kube-system", "daemonset/kube-proxy"]);
    wait_until("the Risk to go", secs(60), || {
        finding(&plan(&["--to", NEW, "--from", OLD]).1, "KubeProxyRange").is_null()
    });

    // Rendered and applied, as Argo CD does.
    cluster.load_podnet_image("dev");
    let values =
        ["--set", "networkConfig.create=true", "--set", &format!("networkConfig.spec.podNetwork.cidrs={{{OLD}}}")];
    let rendered = cluster
        .helm(&[&["template", "podnet", "charts/podnet", "--set", "apiServer.host=172.30.0.11"], &values[..]].concat());
    assert!(!rendered.contains("helm.sh/hook"));
    let objects: Vec<Value> = serde_saphyr::from_multiple(&rendered).unwrap();
    let roles = Vec::from_iter(objects.iter().filter(|object| object["rules"].is_array()));
    assert!(!roles.is_empty() && roles.iter().all(|role| !role["rules"].to_string().contains('*')));
    cluster.kubectl(&["apply", "-f", "charts/podnet/crds"]);
    cluster.wait_crds();
    cluster.apply(&rendered);
    assert_mentions(&stalled(&cluster, "ForeignNetwork"), &["default/bare", "another network addon"]);
    assert!(cluster.pods("kube-system", AGENTS).is_empty());
    cluster.kubectl(&["delete", "pod", "bare"]);
    ready(&cluster);

    cluster.on_node(
        1,
        "ip link add docker0 type bridge && ip link set docker0 up && ip addr add 100.100.0.1/16 dev docker0",
    );
    wait_until("the host route to be reported", secs(30), || {
        finding(&plan(&["--to", NEW]).1, "OverlapsHostRoute")["severity"] == "Risk"
    });
    let text = cluster.podnet(&["plan", "--to", NEW]);
    assert_eq!(text.code, Some(3));
    assert_mentions(&text.stdout, &["plan: m-bc6d17a9", "[OverlapsHostRoute]"]);
    let accepted = json!({"migration": {"approval": {"acceptedRisks": ["OverlapsHostRoute"]}}});
    assert_eq!(
        plan(&["-f", &cluster.write_file("accepted.yaml", config_manifest(&with(spec(&[NEW]), accepted)))]).0,
        Some(0)
    );
    cluster.patch_spec(&spec(&[NEW]));
    let shown = cluster.wait_phase("AwaitingApproval", secs(30))["status"].clone();
    let (_, dumped) =
        plan(&["-f", &cluster.write_file("dump.yaml", cluster.kubectl(&["get", "networkconfigs", "-o", "yaml"]))]);
    assert_eq!(
        (&dumped["plan"], finding(&dumped, "OverlapsHostRoute")),
        (&shown["migration"]["plan"], finding(&shown, "OverlapsHostRoute"))
    );
    cluster.approve(&["OverlapsHostRoute"]);
    completed(&cluster);
}
