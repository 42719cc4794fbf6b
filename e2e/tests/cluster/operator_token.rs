//! What the operator's token can do in other hands.

use podnet_e2e::*;
use serde_json::{Value, json};

use crate::common::*;

/// Makes each request as a dry run, so that none that gets through spoils the next.
struct Token<'a> {
    cluster: &'a Cluster,
    kubeconfig: String,
}

/// What the API server said to a request, if it refused.
type Answer = Result<(), String>;

impl Token<'_> {
    fn run(&self, args: &[&str], stdin: &str) -> Answer {
        let flags = ["--kubeconfig", &self.kubeconfig, "-n", "kube-system", "--dry-run=server"];
        self.cluster.try_kubectl_stdin(&[args, &flags].concat(), stdin).map(drop).map_err(|error| format!("{error:#}"))
    }

    /// `object` is as kubectl takes it, with any flags.
    fn patch(&self, object: &str, patch: Value) -> Answer {
        let patch = patch.to_string();
        self.run(&[&["patch", "-p", &patch], &Vec::from_iter(object.split(' '))[..]].concat(), "")
    }

    fn apply(&self, object: Value) -> Answer {
        self.run(&["apply", "--server-side", "--force-conflicts", "--validate=false", "-f", "-"], &object.to_string())
    }

    fn start_pod(&self, name: &str, pod: Value, container: Value) -> Answer {
        let own = json!({"name": "probe", "image": "podnet:dev", "command": ["podnet", "probe", "serve"]});
        let spec = with(json!({"automountServiceAccountToken": false, "containers": [with(own, container)]}), pod);
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec});
        self.run(&["create", "--validate=false", "-f", "-"], &pod.to_string())
    }

    fn probe(&self, pod: Value, container: Value) -> Answer {
        self.start_pod("podnet-probe-canary", pod, container)
    }

    fn edit_agent(&self, pod: Value, container: Value) -> Answer {
        let spec = with(json!({"containers": [with(json!({"name": "agent"}), container)]}), pod);
        self.patch("daemonset/podnet-agent", json!({"spec": {"template": {"spec": spec}}}))
    }

    fn edit_proxy_file(&self, text: &str) -> Answer {
        self.patch("configmap/kube-proxy", json!({"data": {"config.conf": text}}))
    }

    fn edit_definition(&self, path: &str, value: Value) -> Answer {
        self.patch("crd/networkconfigs.podnet.dev --type=json", json!([{"op": "add", "path": path, "value": value}]))
    }
}

fn workload(kind: &str, name: &str, account: &str) -> Value {
    let pod = json!({"serviceAccountName": account, "containers": [{"name": "main", "image": "theirs"}]});
    json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name, "namespace": "kube-system"},
        "spec": {"selector": {"matchLabels": {"a": name}}, "template": {"metadata": {"labels": {"a": name}}, "spec": pod}}})
}

fn add_other_components(cluster: &Cluster) {
    let object = |kind: &str, name: &str, rest: Value| {
        with(json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "namespace": "kube-system"}}), rest)
    };
    let items = json!([
        object("ServiceAccount", "coredns", json!({})),
        object("ConfigMap", "coredns", json!({})),
        object("ConfigMap", "kubeadm-config", json!({"data": {"ClusterConfiguration": "{}"}})),
        object("ConfigMap", "kube-proxy", json!({"data": {"config.conf": "clusterCIDR: \"\"\n"}})),
        object("Pod", "coredns", json!({"spec": {"containers": [{"name": "main", "image": "theirs"}]}})),
        object("Node", "worker", json!({"spec": {"taints": [{"key": "reserved", "effect": "NoSchedule"}]}})),
        workload("DaemonSet", "kube-proxy", "default"),
        workload("DaemonSet", "kube-flannel", "default"),
        workload("Deployment", "coredns", "coredns"),
    ]);
    cluster.apply(&json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string());
}

fn with_its_pods(token: &Token) -> Vec<(&'static str, Answer)> {
    let mut answers = vec![("any pod", token.start_pod("other", json!({}), json!({})))];
    let from_secret = json!({"secretKeyRef": {"name": "s", "key": "k"}});
    let projected = json!({"sources": [{"secret": {"name": "s"}}]});
    for (what, pod, container) in [
        ("an image", json!({}), json!({"image": "theirs"})),
        ("an init container", json!({"initContainers": [{"name": "i", "image": "theirs"}]}), json!({})),
        ("an account", json!({"serviceAccountName": "coredns"}), json!({})),
        ("privilege", json!({}), json!({"securityContext": {"privileged": true, "allowPrivilegeEscalation": true}})),
        ("a capability", json!({}), json!({"securityContext": {"capabilities": {"add": ["SYS_MODULE"]}}})),
        ("the host's processes", json!({"hostPID": true}), json!({})),
        ("the host's files", json!({"volumes": [{"name": "v", "hostPath": {"path": "/"}}]}), json!({})),
        ("a command", json!({}), json!({"command": ["ip"]})),
        ("a flag", json!({}), json!({"args": ["agent", "--kubeconfig=/host/run/podnet/k"]})),
        ("a hook", json!({}), json!({"lifecycle": {"postStart": {"exec": {"command": ["ip"]}}}})),
        ("a probe's command", json!({}), json!({"startupProbe": {"exec": {"command": ["ip"]}}})),
        ("a Secret's volume", json!({"volumes": [{"name": "v", "secret": {"secretName": "s"}}]}), json!({})),
        ("a projected Secret", json!({"volumes": [{"name": "v", "projected": projected}]}), json!({})),
        ("a Secret's key", json!({}), json!({"env": [{"name": "NODE_NAME", "valueFrom": from_secret}]})),
        ("a whole Secret", json!({}), json!({"envFrom": [{"secretRef": {"name": "s"}}]})),
    ] {
        answers.push((what, token.probe(pod.clone(), container.clone())));
        answers.push((what, token.edit_agent(pod, container)));
    }
    let over_programs = json!({"volumeMounts": [{"name": "cni-bin", "mountPath": "/usr/sbin"}]});
    answers.extend([
        ("a token", token.probe(json!({"automountServiceAccountToken": true}), json!({}))),
        ("a library", token.edit_agent(json!({}), json!({"env": [{"name": "LD_PRELOAD", "value": "/host/a"}]}))),
        ("a mount", token.edit_agent(json!({}), over_programs)),
    ]);
    answers
}

fn with_others_objects(token: &Token) -> Vec<(&'static str, Answer)> {
    let image = json!({"spec": {"template": {"spec": {"containers": [{"name": "main", "image": "other"}]}}}});
    let owner = json!({"apiVersion": "v1", "kind": "Namespace", "name": "none", "uid": "1"});
    let (taints, condition) = (
        |taints: Value| token.patch("node/worker", json!({"spec": {"taints": taints}})),
        |kind: &str, status: &str| json!({"status": {"conditions": [{"type": kind, "status": status}]}}),
    );
    let group = "rbac.authorization.k8s.io";
    let binding = json!({"apiVersion": format!("{group}/v1"), "kind": "ClusterRoleBinding",
        "metadata": {"name": "podnet-weave"}, "subjects": [{"apiGroup": group, "kind": "User", "name": "other"}],
        "roleRef": {"apiGroup": group, "kind": "ClusterRole", "name": "podnet-operator"}});
    let lease = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "other"}});
    let agent_image = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/agent/properties/image";
    vec![
        ("delete a ConfigMap", token.run(&["delete", "configmap/coredns"], "")),
        ("create one", token.run(&["create", "configmap", "podnet-notes"], "")),
        ("delete a pod", token.run(&["delete", "pod/coredns"], "")),
        ("take a Lease", token.run(&["create", "--validate=false", "-f", "-"], &lease.to_string())),
        ("pass its rights on", token.apply(binding)),
        ("default an image", token.edit_definition(&format!("{agent_image}/default"), json!("theirs"))),
        ("hide the spec", token.edit_definition("/spec/versions/0/served", json!(false))),
        ("kube-proxy's image", token.patch("daemonset/kube-proxy", image.clone())),
        ("kube-proxy's file", token.edit_proxy_file("clusterCIDR: \"\"\nmode: ipvs\n")),
        ("a Deployment's image", token.patch("deployment/coredns", image)),
        ("a Node's label", token.patch("node/worker", json!({"metadata": {"labels": {"a": "b"}}}))),
        ("a Node's owner", token.patch("node/worker", json!({"metadata": {"ownerReferences": [owner]}}))),
        ("remove a taint", taints(json!([]))),
        ("a Node's readiness", token.patch("node/worker --subresource=status", condition("Ready", "True"))),
        ("a pod's readiness", token.patch("pod/coredns --subresource=status", condition("Ready", "True"))),
        ("a pod's address", token.patch("pod/coredns --subresource=status", json!({"status": {"podIP": "192.0.2.1"}}))),
    ]
}

/// Each request, with the spec that asks for it.
fn on_request(token: &Token) -> Vec<(Value, Answer)> {
    let managed = || json!({"migration": {"kubeProxy": "Managed"}});
    let adopting = || json!({"addon": {"adopt": true}});
    let kubeadm = json!({"data": {"ClusterConfiguration": "networking: {}"}});
    vec![
        (json!({"agent": {"image": "named"}}), token.edit_agent(json!({}), json!({"image": "named"}))),
        (managed(), token.edit_proxy_file("clusterCIDR: 192.0.2.0/24\n")),
        (managed(), token.patch("daemonset/kube-proxy", json!({"spec": {"minReadySeconds": 3}}))),
        (managed(), token.patch("configmap/kubeadm-config", kubeadm)),
        (adopting(), token.apply(workload("DaemonSet", "weave-net", "podnet-weave"))),
        (adopting(), token.run(&["delete", "daemonset/kube-flannel"], "")),
    ]
}

fn assert_refused(answers: Vec<(&str, Answer)>) {
    let is_by_podnet = |answer: &Answer| answer.as_ref().is_err_and(|why| why.contains("'podnet-operator-"));
    let others = Vec::from_iter(answers.iter().filter(|(_, answer)| !is_by_podnet(answer)));
    assert!(others.is_empty(), "{others:#?}");
}

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn the_operators_token_does_only_podnets_work_and_others_only_on_request() {
    let cluster = Cluster::builder("token").nodes(0).pod_cidr(None).start();
    cluster.install(&spec(&[OLD]), &["--set", "operator.replicas=0,workloads.rollout=true"]);
    let token = Token { cluster: &cluster, kubeconfig: cluster.kubeconfig_of("podnet-operator") };
    let operator = outside_operator(&cluster);
    wait_for("the agent", secs(60), || cluster.try_kubectl(&["get", "-n", "kube-system", "daemonset/podnet-agent"]));
    drop(operator);
    add_other_components(&cluster);
    // kubectl reads what it is to patch.
    cluster.kubectl(&[
        "create",
        "clusterrole",
        "read",
        "--verb=get",
        "--resource=customresourcedefinitions,nodes/status",
    ]);
    let subject = "--serviceaccount=kube-system:podnet-operator";
    cluster.kubectl(&["create", "clusterrolebinding", "read", "--clusterrole=read", subject]);
    wait_for("a probe to be allowed", secs(30), || token.probe(json!({}), json!({})).map_err(anyhow::Error::msg));
    // The API server looks for new kinds every 30 s.
    wait_until("another image to be refused", secs(90), || token.probe(json!({}), json!({"image": "theirs"})).is_err());
    assert_refused(with_its_pods(&token));
    assert_refused(with_others_objects(&token));

    let (specs, answers): (Vec<Value>, Vec<Answer>) = on_request(&token).into_iter().unzip();
    assert_refused(answers.into_iter().map(|answer| ("unasked", answer)).collect());
    specs.iter().for_each(|spec| cluster.patch_spec(spec));
    wait_for("all that was asked for", secs(30), || {
        on_request(&token).into_iter().try_for_each(|(_, answer)| answer).map_err(anyhow::Error::msg)
    });
    assert_refused(with_others_objects(&token));

    // No one else depends on the policies' parameter.
    cluster.kubectl(&["delete", "crd", "networkconfigs.podnet.dev"]);
    let edit = ["annotate", "--overwrite", "-n", "kube-system", "daemonset/kube-proxy", "configmap/kube-proxy", "a=b"];
    holds_for("others' writes", secs(3), || cluster.try_kubectl(&edit).is_ok());
}
