//! The user's own targets in a migration.

use podnet_e2e::*;
use serde_json::{Value, json};

use crate::common::*;

/// Runs a script in a pod on every node.
fn run_script(cluster: &Cluster, name: &str, script: &str) {
    let container =
        json!({"name": name, "image": TRAFFIC_IMAGE, "imagePullPolicy": "Never", "command": ["sh", "-c", script]});
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": {"terminationGracePeriodSeconds": 1, "containers": [container]}});
    let spec = json!({"selector": {"matchLabels": {"app": name}}, "template": template});
    cluster.apply(
        &json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": name}, "spec": spec}).to_string(),
    );
    cluster.wait_pods("default", &format!("app={name}"), 3);
}

/// busybox's httpd outside the cluster, which admits only these ranges and logs each answer.
fn admit(cluster: &Cluster, ranges: &[&str]) {
    let rules = String::from_iter(ranges.iter().map(|range| format!("A:{range}\n"))) + "D:*\n";
    let (config, page) =
        (cluster.write_file("httpd.conf", rules), cluster.write_file("index.html", "body-of-the-shop"));
    let home = page.trim_end_matches("/index.html");
    cluster.on_lan(&format!(
        "if [ -e {home}/pid ]; then kill -HUP $(cat {home}/pid); exit; fi
         timeout 900 sh -c 'echo $$ >{home}/pid; exec busybox httpd -f -vv -p {LAN_IPV4}:8081 -h {home} -c {config}' >{home}/log 2>&1 &"
    ));
}

fn answers(cluster: &Cluster, status: &str) -> Vec<String> {
    let log = std::fs::read_to_string(cluster.state_dir().join("files/log")).unwrap();
    log.lines().filter(|line| line.ends_with(&format!("response:{status}"))).map(String::from).collect()
}

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn a_server_that_admits_only_the_old_range_halts_the_move_with_no_call_lost() {
    let cluster = Cluster::start("targets");
    // The move must need no ICMP.
    (1..=3).for_each(|node| {
        ["input", "forward"].into_iter().for_each(|hook| cluster.filter(node, hook, "meta l4proto icmp drop"))
    });
    let shop = format!("http://{LAN_IPV4}:8081/");
    let targets = |extra: &[Value]| {
        let own = [
            json!({"name": "shop", "http": shop}),
            json!({"name": "api", "http": "https://kubernetes.default.svc/healthz"}),
            json!({"name": "api-port", "tcp": "kubernetes.default.svc:443"}),
        ];
        json!({"checks": {"targets": ([&own, extra].concat())}})
    };
    let outside =
        json!({"nonMasqueradeCIDRs": [format!("{LAN_IPV4}/32")], "migration": {"maxConcurrentNodes": "100%"}});
    cluster.install(&with(with(spec(&[OLD]), outside), targets(&[])), &[]);
    ready(&cluster);
    cluster.deploy_dns();
    let route_back = || {
        for (node, subnets) in cluster.subnets() {
            let via = node_ipv4(node.trim_start_matches("node").parse().unwrap());
            subnets
                .iter()
                .for_each(|subnet| drop(cluster.on_lan(&format!("ip route replace {} via {via}", subnet.cidr))));
        }
    };
    route_back();
    admit(&cluster, &[OLD]);
    cluster.load_traffic_image();
    run_script(
        &cluster,
        "customer",
        &format!("while :; do timeout 5 wget -q -O /dev/null {shop} || echo lost; usleep 100000; done"),
    );
    let customers = cluster.pods("default", "app=customer");

    cluster.patch_spec(&spec(&[NEW]));
    cluster.approve(&[]);
    cluster.wait_phase("Canary", secs(60));
    route_back();
    let halt = |phrase: &str| {
        let is_so = |it: &Value| {
            it["type"] == "Stalled" && it["reason"] == "CheckFailed" && it["message"].to_string().contains(phrase)
        };
        cluster.wait_config(phrase, secs(120), |config| {
            config["status"]["conditions"].as_array().unwrap().iter().any(is_so)
        })["status"]
            .to_string()
    };
    assert_mentions(&halt("HTTP 403"), &["target shop answers the old range and refuses the new", "Canary"]);
    assert_eq!(cluster.pods("default", "app=customer"), customers);
    assert!(
        customers.iter().all(|pod| cluster.kubectl(&["logs", &pod.name]).is_empty())
            && answers(&cluster, "200").len() > 30
    );

    cluster.patch_spec(&targets(&[json!({"name": "gone", "tcp": format!("{LAN_IPV4}:1")})]));
    halt("HTTP 403");
    admit(&cluster, &[OLD, NEW]);
    assert!(!halt("target gone fails from both the old and the new range").contains("body-of-the-shop"));
    assert_eq!(finding(&cluster, "CheckInconclusive")["severity"], "Risk");
    let refused = answers(&cluster, "403").len();
    cluster.patch_spec(&json!({"migration": {"approval": {"acceptedRisks": ["CheckInconclusive"]}}}));
    completed(&cluster);
    assert_all_in(&cluster.wait_pods("default", "app=customer", 3), &[NEW]);
    assert_eq!(answers(&cluster, "403").len(), refused);
}

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn the_api_server_and_the_command_line_refuse_the_same_targets_with_the_field_named() {
    let cluster = shared_control_plane();
    let verdicts = |targets: Value| {
        let file = cluster
            .write_file("config.json", config_manifest(&with(spec(&[OLD]), json!({"checks": {"targets": targets}}))));
        let applied = cluster.try_kubectl(&["create", "--dry-run=server", "-f", &file]);
        [applied, cluster.podnet(&["render", "-f", &file]).into_result()]
            .map(|it| it.err().map(|error| format!("{error:#}")))
    };
    let good = [
        ("http", "http://shop.default.svc./a?b=c#d"),
        ("http", "https://[fd00::7]:65535"),
        ("tcp", "10.20.0.7:1"),
        ("tcp", "3com:80"),
    ];
    let all = good.iter().enumerate().map(|(index, (kind, value))| json!({"name": format!("t{index}"), *kind: value}));
    assert_eq!(verdicts(all.collect()), [None, None]);
    for (kind, value, cause) in [
        ("http", "shop.default.svc/healthz", "begin it with http://"),
        ("http", "ftp://shop/", "begin it with http://"),
        ("http", "http://shop/a b", "space"),
        ("http", "http://shop/\r\nHost: other", "space"),
        ("http", "http://me:word@shop/", "credentials"),
        ("http", "http:///healthz", "neither a name nor an address"),
        ("http", "http://shop:99999/", "1 to 65535"),
        ("tcp", "10.20.0.7", "no port"),
        ("tcp", "db:0", "no port"),
        ("tcp", "db:postgres", "no port"),
        ("tcp", "tcp://db:5432", "scheme"),
        ("tcp", "010.20.0.7:5432", "leading"),
        ("tcp", "10.20.0.256:5432", "up to 255"),
        ("tcp", "fd00::7:5432", "brackets"),
    ] {
        for refusal in verdicts(json!([{"name": "a", "tcp": "db:1"}, {"name": "b", kind: value}])) {
            assert_mentions(
                &refusal.unwrap_or(format!("{value} is accepted")),
                &[&format!("spec.checks.targets[1].{kind}"), cause],
            );
        }
    }
    for second in [
        json!({"name": "b"}),
        json!({"name": "b", "tcp": "db:1", "http": "http://db"}),
        json!({"name": "a", "tcp": "db:2"}),
        json!({"name": "a b", "tcp": "db:2"}),
    ] {
        verdicts(json!([{"name": "a", "tcp": "db:1"}, second]))
            .into_iter()
            .for_each(|it| assert_mentions(&it.unwrap(), &["spec.checks.targets[1]"]));
    }
}
