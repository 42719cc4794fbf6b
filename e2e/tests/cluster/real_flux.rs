//! Flux's own controllers drive podnet from a git repository. See docs/testing.md for `PODNET_ADDONS`.

use podnet_e2e::*;
use serde_json::{Value, json};

use crate::common::*;

/// The name and the path in `examples/flux/network.yaml`.
const NETWORK: &str = "pod-network";
const CONFIG: &str = "clusters/example/pod-network/config.yaml";

/// The repository's server and the two controllers, all on the LAN.
struct Flux<'a> {
    cluster: &'a Cluster,
    directory: String,
}

impl<'a> Flux<'a> {
    fn start(cluster: &'a Cluster) -> Self {
        cluster.kubectl(&["create", "namespace", "flux-system"]);
        cluster.kubectl(&["apply", "--server-side", "-f", given("flux-crds.yaml").to_str().unwrap()]);
        // Flux's own install lets `view` read its kinds too.
        let metadata = json!({"name": "flux-view", "labels": {"rbac.authorization.k8s.io/aggregate-to-view": "true"}});
        let groups = ["source.toolkit.fluxcd.io", "kustomize.toolkit.fluxcd.io"];
        let rules = json!([{"apiGroups": groups, "resources": ["*"], "verbs": ["list"]}]);
        let version = "rbac.authorization.k8s.io/v1";
        cluster.apply(
            &json!({"apiVersion": version, "kind": "ClusterRole", "metadata": metadata, "rules": rules}).to_string(),
        );
        wait_for("Flux's kinds", secs(60), || cluster.try_kubectl(&["get", "gitrepositories,kustomizations"]));
        let mut access = cluster.kubectl_json(&["config", "view", "--flatten"]);
        access["clusters"][0]["cluster"]["server"] = format!("https://{}:6443", node_ipv4(1)).into();
        let kubeconfig = cluster.write_file("flux-kubeconfig", access.to_string());
        let flux = Self { cluster, directory: cluster.state_dir().join("flux").display().to_string() };
        cluster.on_lan(&format!(
            r#"mkdir -p '{0}' && cd '{0}' && mkdir -p www/cgi-bin storage repo/apps "repo/$(dirname {CONFIG})"
               git -C repo init -q -b main
               printf '#!/bin/sh\nGIT_PROJECT_ROOT=%s GIT_HTTP_EXPORT_ALL=1 exec git http-backend\n' "$PWD" >www/cgi-bin/git
               chmod +x www/cgi-bin/git
               busybox httpd -p 127.0.0.1:8000 -h www >httpd.log 2>&1
               export KUBECONFIG='{kubeconfig}' RUNTIME_NAMESPACE=flux-system
               '{1}' --metrics-addr=0 --health-addr=0 --storage-path="$PWD/storage" \
                 --storage-addr=127.0.0.1:9090 --storage-adv-addr=127.0.0.1:9090 >source.log 2>&1 &
               '{2}' --metrics-addr=0 --health-addr=0 >kustomize.log 2>&1 &"#,
            flux.directory,
            given("source-controller").display(),
            given("kustomize-controller").display(),
        ));
        let source =
            json!({"url": "http://127.0.0.1:8000/cgi-bin/git/repo", "ref": {"branch": "main"}, "interval": "2s"});
        flux.create("source", "GitRepository", "flux-system", source);
        flux
    }

    fn create(&self, group: &str, kind: &str, name: &str, spec: Value) {
        let (version, metadata) =
            (format!("{group}.toolkit.fluxcd.io/v1"), json!({"name": name, "namespace": "flux-system"}));
        self.cluster
            .apply(&json!({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}).to_string());
    }

    /// Runs a git command that makes a commit, and returns the revision as Flux names it.
    fn git(&self, command: &str) -> String {
        let git = format!("git -C '{}/repo' -c user.name=podnet -c user.email=podnet@example.com", self.directory);
        self.cluster.on_lan(&format!("{git} add . && {git} {command} >/dev/null && {git} log -1 --format=main@sha1:%H"))
    }

    fn commit(&self, file: &str, content: &str) -> String {
        std::fs::write(format!("{}/repo/{file}", self.directory), content).unwrap();
        self.git("commit -m change")
    }

    fn status(&self, name: &str) -> Value {
        self.cluster.kubectl_json(&["get", "-n", "flux-system", "kustomization", name])["status"].take()
    }

    #[track_caller]
    fn wait(&self, name: &str, what: &str, accept: impl Fn(&Value) -> bool) {
        wait_for(what, secs(240), || {
            let status = self.status(name);
            anyhow::ensure!(accept(&status), "{status}");
            Ok(())
        });
    }

    /// Waits until Flux counts a revision as done, which it must not before podnet does.
    #[track_caller]
    fn wait_done(&self, revision: &str) -> Value {
        self.wait(NETWORK, "Flux to finish", |status| status["lastAppliedRevision"] == revision);
        let mut config = self.cluster.config();
        assert_eq!(config["status"]["observedGeneration"], config["metadata"]["generation"]);
        assert_eq!(self.cluster.condition("Ready").reason, "NetworkReady");
        config["status"].take()
    }

    /// Has Flux compare the cluster with the repository. It must find nothing to change.
    #[track_caller]
    fn assert_no_drift(&self, occasion: &str) {
        let log = || std::fs::read_to_string(format!("{}/kustomize.log", self.directory)).unwrap();
        let (before, request) = (log().len(), format!("reconcile.fluxcd.io/requestedAt={occasion}"));
        self.cluster.kubectl(&["annotate", "-n", "flux-system", "kustomizations", "--all", "--overwrite", &request]);
        for name in [NETWORK, "apps"] {
            self.wait(name, "Flux to look again", |status| status["lastHandledReconcileAt"] == occasion);
        }
        let said = log().split_off(before);
        assert_mentions(&said, &[r#""NetworkConfig/cluster":"unchanged""#, r#""Deployment/default/shop":"unchanged""#]);
        assert!(!said.contains(r#":"configured""#), "{said}");
    }
}

fn shop() -> String {
    let container = json!({
        "name": "shop", "image": TRAFFIC_IMAGE, "imagePullPolicy": "Never", "args": ["serve", TRAFFIC_PORT.to_string()],
    });
    let template = json!({"metadata": {"labels": {"app": "shop"}}, "spec": {"containers": [container]}});
    let spec = json!({"replicas": 1, "selector": {"matchLabels": {"app": "shop"}}, "template": template});
    let metadata = json!({"name": "shop", "namespace": "default"});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec}).to_string()
}

#[test]
#[ignore = "needs Flux's controllers: set PODNET_ADDONS and run `make test`"]
fn a_commit_migrates_a_revert_rolls_back_and_nothing_drifts() {
    let cluster = Cluster::builder("flux").nodes(2).start();
    cluster.install(&json!({}), &["--set", "networkConfig.create=false,workloads.rollout=true"]);
    cluster.wait_crds();
    let flux = Flux::start(&cluster);
    let wish = |range: &str, approval: Value| {
        config_manifest(&with(spec(&[range]), json!({"migration": {"restart": "Rollout", "approval": approval}})))
    };
    flux.commit("apps/shop.yaml", &shop());
    let first = flux.commit(CONFIG, &wish(OLD, json!({})));
    cluster.kubectl(&["apply", "-f", "examples/flux/network.yaml"]);
    flux.wait_done(&first);

    let workload = Workload::deploy(&cluster);
    let source = json!({"kind": "GitRepository", "name": "flux-system"});
    let apps = json!({"sourceRef": source, "path": "./apps", "interval": "10m", "prune": true});
    flux.create("kustomize", "Kustomization", "apps", apps);
    cluster.wait_pods("default", "app=shop", 1);
    flux.assert_no_drift("at-rest");

    let refused = flux.commit(CONFIG, &wish("10.96.0.0/16", json!({})));
    flux.wait(NETWORK, "Flux to fail on the stall", |status| {
        status["lastAttemptedRevision"] == refused && status["conditions"].to_string().contains("stalled resources")
    });
    flux.wait_done(&flux.git("revert --no-edit HEAD"));

    let file = cluster.write_file("wish.json", wish(NEW, json!({})));
    let plan: Value = cluster.podnet(&["plan", "-f", &file, "-o", "json"]).into_result().unwrap().parse().unwrap();
    let change = wish(NEW, json!({"plan": plan["plan"]}));
    cluster.filter(2, "forward", &format!("ip saddr {NEW} drop"));
    let halted = flux.commit(CONFIG, &change);
    stalled(&cluster, "CheckFailed");
    let status = flux.status(NETWORK);
    assert!(status["lastAttemptedRevision"] == halted && status["lastAppliedRevision"] != halted, "{status}");
    assert_eq!(flux.wait_done(&flux.git("revert --no-edit HEAD"))["migration"]["direction"], "Rollback");
    cluster.mend(2);
    assert_no_trace(&cluster, NEW);

    let status = flux.wait_done(&flux.commit(CONFIG, &change));
    assert_eq!([&status["migration"]["phase"], &status["migration"]["direction"]], ["Completed", "Forward"]);
    let moved = cluster.wait_pods("default", "app=shop", 1);
    assert_all_in(&moved, &[NEW]);
    assert_mentions(&cluster.kubectl(&["get", "deployment", "shop", "-o", "json"]), &["podnet.dev/restarted-for"]);
    flux.assert_no_drift("after-the-move");
    assert_eq!(cluster.pods("default", "app=shop"), moved);
    assert_no_call_lost(&workload);
}
