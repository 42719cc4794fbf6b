//! `podnet check` and `podnet support-bundle`.

use podnet_e2e::*;
use serde_json::{Value, json};

use crate::common::*;

fn wait_nothing_is_left(cluster: &Cluster) {
    wait_for("the command's objects to go", secs(30), || {
        let left = cluster.try_kubectl(&["get", "pods,services,jobs", "-A", "-l", "podnet.dev/run", "-o", "name"])?;
        anyhow::ensure!(left.is_empty(), "{left}");
        Ok(())
    });
}

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn check_names_each_cause_and_leaves_nothing_behind() {
    let cluster = Cluster::start("check");
    let targets = json!([{"name": "api", "tcp": "kubernetes.default.svc:443"}]);
    cluster.install(&with(spec(&[OLD]), json!({"checks": {"continuous": false, "targets": targets}})), &[]);
    ready(&cluster);
    cluster.deploy_dns();
    let healthy = assert_check_passes(&cluster);
    assert!(healthy["checks"].as_array().unwrap().iter().all(|it| it["passed"].as_u64() >= Some(3)), "{healthy}");
    wait_nothing_is_left(&cluster);

    cluster.inflict(3, Fault::SmallMtu);
    cluster.on_node(2, "nft 'table inet trouble { chain out { type nat hook postrouting priority 50; oifname podnet0 tcp dport 9744 masquerade; }; }'");
    cluster.patch_spec(&json!({"checks": {"targets": [{"name": "gone", "tcp": format!("{LAN_IPV4}:1")}]}}));
    let broken = cluster.podnet(&["check"]);
    println!("{}{}", broken.stderr, broken.stdout);
    assert_eq!(broken.code, Some(4));
    assert_mentions(&broken.stderr, &["Starting pods on 3 nodes"]);
    assert_mentions(
        &broken.stdout,
        &["Likely cause: node3: small IPv4 packets pass", "masquerades", "fails from every node"],
    );
    assert_eq!(broken.stdout.matches("Likely cause").count(), 3);

    let mut interrupted = Background::start(&mut cluster.podnet_command(&["check"]));
    wait_until("its pods", secs(60), || !cluster.pods("kube-system", "podnet.dev/run").is_empty());
    cluster.command("kill".as_ref(), &["-INT", &interrupted.id().to_string()]).status().unwrap();
    assert_mentions(&interrupted.finish(secs(60)).stderr, &["interrupted"]);
    wait_nothing_is_left(&cluster);

    // A run that is killed leaves its Job, whose deadline is brought forward here.
    let mut killed = Background::start(&mut cluster.podnet_command(&["check", "--max-nodes=1"]));
    wait_until("its pods", secs(60), || cluster.pods("kube-system", "podnet.dev/run").len() == 3);
    killed.kill();
    let job = cluster.kubectl(&["get", "jobs", "-n", "kube-system", "-o", "name"]);
    cluster.kubectl(&["patch", &job, "-n", "kube-system", "-p", r#"{"spec": {"activeDeadlineSeconds": 1}}"#]);
    wait_nothing_is_left(&cluster);
}

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn a_bundle_has_every_node_that_answers_no_secret_and_a_list_of_what_it_lacks() {
    let cluster = Cluster::start("bundle");
    cluster.install(
        &with(spec(&[OLD]), json!({"checks": {"targets": [{"name": "a", "http": "http://a/hush-0?key=hush-1"}]}})),
        &["--set", "operator.replicas=0"],
    );
    let mut operator = outside_operator(&cluster);
    ready(&cluster);
    operator.kill();
    cluster.kubectl(&[
        "create",
        "secret",
        "generic",
        "podnet-extra",
        "-n",
        "kube-system",
        "--from-literal=password=hush-2",
    ]);
    cluster.kubectl(&[
        "set",
        "env",
        "-n",
        "kube-system",
        "deployment/podnet-operator",
        "HTTPS_PROXY=http://me:hush-3@proxy",
        "ODD=hush-4",
    ]);
    let system = |args: &[&str]| cluster.kubectl(&[args, &["-n", "kube-system"]].concat());
    for name in ["podnet-notes", "podnet-peers-9"] {
        system(&["create", "configmap", name, "--from-literal=content=hush-5"]);
    }
    system(&[
        "annotate",
        "node/node1",
        "daemonset/podnet-agent",
        "configmap/podnet-state",
        "networkconfig/cluster",
        "a=hush-6",
    ]);
    system(&["label", "node/node1", "a=hush-7"]);
    let argument = r#"[{"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": "--with=hush-8"}]"#;
    system(&["patch", "deployment/podnet-operator", "--type=json", "-p", argument]);
    system(&["create", "deployment", "podnet-hush-9", "--image=none", "--replicas=0"]);
    cluster
        .on_node(1, "ip link set lo alias hush-10; nft 'table inet own { chain c { counter comment \"hush-11\"; }; }'");
    // One node has no agent that runs, and one does not answer.
    cluster.kubectl(&["set", "image", "-n", "kube-system", "daemonset/podnet-agent", "agent=podnet:none"]);
    cluster.kubectl(&["delete", "pod", "-n", "kube-system", &agent_on(&cluster, 2).name]);
    cluster.stop_service(3, "kubelet");

    let bundle = |name: &str| {
        let file = cluster.state_dir().join(name).display().to_string();
        let said = cluster.podnet(&["support-bundle", "-o", &file]).into_result().unwrap();
        let read = |members: &str| {
            Background::start(&mut cluster.command("tar".as_ref(), &["-xzOf", &file, "--wildcards", members]))
                .finish(secs(20))
                .stdout
        };
        (
            said,
            ["*", "*/missing.txt", "*/nodes/node1/*", "*/nodes/node2/*", "*/logs/*", "*/networkconfigs.json"].map(read),
        )
    };
    let (said, [all, missing, node1, node2, logs, config]) = bundle("first.tar.gz");
    assert_eq!(Vec::from_iter(all.lines().filter(|line| line.contains("hush") || line.contains("eyJ"))), [""; 0]);
    [node1, node2].iter().for_each(|host| {
        assert_mentions(host, &["vxlan id 7070", "dev podnet0", "lookup 7072", "table inet podnet", "masquerade"])
    });
    assert_mentions(&logs, &["the node's network works"]);
    assert_mentions(
        &all,
        &["\"kind\": \"NetworkConfig\"", "podnet-state", "\"format\"", "\"podRanges\"", "nodes are ready"],
    );
    assert_eq!(serde_json::from_str::<Value>(&config).unwrap()[0]["status"]["applied"]["cidrs"], json!([OLD]));
    assert!(
        missing.contains("nodes/node3") && !missing.contains("nodes/node1") && !missing.contains("objects/"),
        "{missing}"
    );
    assert_mentions(&said, &["first.tar.gz", "nodes/node3"]);
    wait_nothing_is_left(&cluster);

    cluster.stop_service(1, "kube-apiserver");
    assert_mentions(&bundle("second.tar.gz").1[1], &["objects/nodes.json: cannot reach the API server"]);
}
