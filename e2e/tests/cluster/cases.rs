//! The small clusters in `e2e/cases`, each on a real API server whose controllers leave it alone. See docs/testing.md.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use kube::Client;
use kube::api::{DeleteParams, Patch, PatchParams};
use podnet::api::locate;
use podnet_e2e::*;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::common::*;

/// What the operator may create.
const OPERATORS_KINDS: [(&str, &str); 4] = [
    ("apps/v1", "DaemonSet"),
    ("v1", "ConfigMap"),
    ("podnet.dev/v1alpha1", "NodeNetwork"),
    ("podnet.dev/v1alpha1", "NetworkConfig"),
];

struct Case {
    path: PathBuf,
    run: String,
    expect: String,
    objects: Vec<Value>,
}

struct Stage {
    client: Client,
    runtime: Runtime,
    cluster: Cluster,
}

fn read(path: PathBuf) -> Case {
    let text = fs::read_to_string(&path).unwrap();
    let line = |start: &str| text.lines().find_map(|line| line.strip_prefix(start)).expect(start).to_owned();
    let list: Value = serde_saphyr::from_str(&text).unwrap_or_else(|error| panic!("{path:?}: {error}"));
    Case { run: line("# run: "), expect: line("# expect: "), objects: list["items"].as_array().unwrap().clone(), path }
}

fn cases() -> Vec<Case> {
    let inside = |path: PathBuf| fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path());
    let wanted = std::env::var("PODNET_CASES").unwrap_or_default();
    let paths = BTreeSet::from_iter(inside(repository().join("e2e/cases")).flat_map(inside));
    paths.into_iter().filter(|path| path.to_string_lossy().contains(&wanted)).map(read).collect()
}

impl Stage {
    fn start() -> Self {
        let cluster = Cluster::builder("cases")
            .nodes(0)
            .busy_as(3)
            .pod_cidr(None)
            .controllers("serviceaccount-controller")
            .start();
        Self { client: cluster.client().unwrap(), runtime: Runtime::new().unwrap(), cluster }
    }

    fn list(&self, (version, kind): (&str, &str)) -> Vec<Value> {
        let (api, _) = locate(&self.client, &json!({"apiVersion": version, "kind": kind}));
        let objects = self.runtime.block_on(api.list(&Default::default())).unwrap().items;
        objects.iter().map(|object| with(json!(object), json!({"apiVersion": version, "kind": kind}))).collect()
    }

    /// Creates an object with its status. A new kind or namespace takes a moment to be usable.
    fn create(&self, object: &Value) {
        let mut object = object.clone();
        let is_global = |kind: &str| {
            let definitions = self.list(("apiextensions.k8s.io/v1", "CustomResourceDefinition"));
            definitions.iter().any(|it| it["spec"]["names"]["kind"] == kind && it["spec"]["scope"] == "Cluster")
        };
        let kind = object["kind"].as_str().unwrap().to_owned();
        let global = ["Node", "Namespace", "CustomResourceDefinition", "PersistentVolume", "NetworkConfig"];
        if object["metadata"]["namespace"].is_null() && !global.contains(&&*kind) && !is_global(&kind) {
            object["metadata"]["namespace"] = "default".into();
        }
        let ((api, name), params) = (locate(&self.client, &object), PatchParams::apply("case").force());
        wait_for(&format!("{kind} {name}"), secs(30), || {
            Ok(self.runtime.block_on(api.patch(name, &params, &Patch::Apply(&object)))?)
        });
        let patch = |patch: Value| Patch::Merge(patch);
        if object["status"].is_object() {
            let status = patch(json!({"status": object["status"]}));
            // A custom resource without the subresource has its status already.
            let written = self.runtime.block_on(api.patch_status(name, &Default::default(), &status));
            assert!(
                written.as_ref().err().is_none_or(|error| podnet::api::status_code(error) == Some(404)),
                "{written:?}"
            );
        }
        if kind == "Node" {
            let taints = patch(json!({"spec": {"taints": object["spec"]["taints"]}}));
            self.runtime.block_on(api.patch(name, &Default::default(), &taints)).unwrap();
        }
    }

    /// Every object of the kinds that a case or the operator creates. Namespaces and CRDs are shared between cases.
    fn census(&self, case: &Case) -> Vec<Value> {
        let kinds = case.objects.iter().map(|it| (it["apiVersion"].as_str().unwrap(), it["kind"].as_str().unwrap()));
        let kinds = kinds.chain(OPERATORS_KINDS.into_iter().filter(|_| case.run.starts_with("operate")));
        let kinds = kinds.filter(|(_, kind)| !["Namespace", "CustomResourceDefinition"].contains(kind));
        BTreeSet::from_iter(kinds).into_iter().flat_map(|kind| self.list(kind)).collect()
    }

    fn delete(&self, object: &Value) {
        let (api, name) = locate(&self.client, object);
        if object["metadata"]["finalizers"].is_array() {
            let free = Patch::Merge(json!({"metadata": {"finalizers": null}}));
            self.runtime.block_on(api.patch(name, &Default::default(), &free)).unwrap();
        }
        self.runtime.block_on(api.delete_opt(name, &DeleteParams::background().grace_period(0))).unwrap();
    }

    /// The JSON that a command prints, or its complaint.
    fn shell(&self, line: &str) -> Value {
        let script = format!("podnet() {{ \"$0\" \"$@\"; }}; {line}");
        let binary = Release::under_test().binary;
        let mut command = self.cluster.command(Path::new("bash"), &["-c", &script, binary.to_str().unwrap()]);
        let output = Background::start(&mut command).finish(secs(120));
        output.stdout.parse().unwrap_or(json!({"error": output.stderr}))
    }

    /// Runs the operator, with the chart's rights, on a config that adopts an addon. `podnet plan` must have said the same.
    fn operate(&self, addon: &str, range: &str, kubeconfig: &str) -> Value {
        let config =
            config_manifest(&with(spec(&[range]), json!({"addon": {"type": addon, "adopt": addon != "Builtin"}})));
        let plan = self.shell(&format!("podnet plan -o json -f {}", self.cluster.write_file("config.json", &config)));
        let id = |set: &Value| (set["metadata"]["uid"].clone(), set["metadata"]["generation"].clone());
        let before = Vec::from_iter(self.list(OPERATORS_KINDS[0]).iter().map(id));
        self.create(&config.parse().unwrap());
        let args = ["operator", "--image=podnet:case", "--identity=case", "--kubeconfig", kubeconfig];
        let operator = Background::start(&mut self.cluster.podnet_command(&args));
        let observed = |generation: u32| {
            wait_for("the operator's status", secs(60), || {
                let config = self.list(OPERATORS_KINDS[3]).remove(0);
                anyhow::ensure!(config["status"]["observedGeneration"] == generation, "{}", operator.stderr());
                Ok(config)
            })
        };
        let config = observed(1);
        // A status does not wait for its pass's other writes. The next pass does.
        self.cluster.patch_spec(&json!({"rollout": {"progressDeadlineSeconds": 601}}));
        observed(2);
        drop(operator);
        let written =
            Vec::from_iter(self.list(OPERATORS_KINDS[0]).into_iter().filter(|set| !before.contains(&id(set))));
        let errors = |report: &Value| {
            let errors = report["findings"].as_array().into_iter().flatten().filter(|it| it["severity"] == "Error");
            Vec::from_iter(errors.map(|it| it["message"].as_str().unwrap().to_owned())).join("\n")
        };
        let refusal = if config["status"]["applied"].is_null() && written.is_empty() {
            errors(&config["status"])
        } else {
            String::new()
        };
        if addon != "Builtin" {
            assert_eq!(errors(&plan), refusal, "podnet plan and the operator disagree: {plan:#}");
        }
        json!({"config": config, "written": written, "refusal": refusal})
    }

    /// Runs a case. Returns what it printed if that falls short.
    fn attempt(&self, case: &Case, kubeconfig: &str) -> Option<String> {
        let is_early = |object: &&Value| object["kind"] == "Namespace" || object["kind"] == "CustomResourceDefinition";
        case.objects.iter().filter(is_early).for_each(|object| self.create(object));
        case.objects.iter().filter(|object| object["kind"] == "CustomResourceDefinition").for_each(|definition| {
            let (group, plural) = (&definition["spec"]["group"], &definition["spec"]["names"]["plural"]);
            let path = format!(
                "/apis/{}/{}",
                group.as_str().unwrap(),
                definition["spec"]["versions"][0]["name"].as_str().unwrap()
            );
            wait_for("a kind to be discovered", secs(30), || {
                let served =
                    self.runtime.block_on(self.client.request_text(hyper::Request::get(&path).body(Vec::new())?))?;
                anyhow::ensure!(served.contains(&plural.to_string()), "{served}");
                Ok(())
            });
        });
        let before = Vec::from_iter(self.census(case).into_iter().map(|mut object| object["metadata"]["uid"].take()));
        case.objects.iter().filter(|object| !is_early(object)).for_each(|object| self.create(object));
        let (first, then) = case.run.split_once("; ").unwrap_or((&case.run, ""));
        let printed = match Vec::from_iter(first.split(' '))[..] {
            ["operate", addon, range, ..] => Some(self.operate(addon, range, kubeconfig)).filter(|_| then.is_empty()),
            _ => Some(self.shell(&case.run)),
        };
        let printed = format!("{:#}", printed.unwrap_or_else(|| self.shell(then)));
        self.census(case).iter().filter(|it| !before.contains(&it["metadata"]["uid"])).for_each(|it| self.delete(it));
        let args = ["-e", &format!("({}) == true", case.expect), &self.cluster.write_file("printed.json", &printed)];
        let judged = Background::start(&mut self.cluster.command(Path::new("jq"), &args)).finish(secs(30));
        (!judged.success()).then(|| format!("{:?} falls short: {}{printed}", case.path, judged.stderr))
    }
}

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn every_case_gets_what_its_user_is_owed() {
    let (stage, (operated, planned)) =
        (Stage::start(), cases().into_iter().partition::<Vec<_>, _>(|it| it.run.starts_with("operate")));
    assert!(!operated.is_empty() || !planned.is_empty(), "no case is selected");
    let mut short = Vec::from_iter(planned.iter().filter_map(|case| stage.attempt(case, "")));
    let chart = ["template", "podnet", "charts/podnet", "--include-crds", "--set", "operator.replicas=0"];
    stage.cluster.apply(&stage.cluster.helm(&chart));
    stage.cluster.wait_crds();
    let kubeconfig = stage.cluster.kubeconfig_of("podnet-operator");
    short.extend(operated.iter().filter_map(|case| stage.attempt(case, &kubeconfig)));
    assert!(short.is_empty(), "{}\n{} cases fall short", short.join("\n"), short.len());
}

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn a_plan_reads_what_its_user_may_and_names_the_rest() {
    let stage = Stage::start();
    read(repository().join("e2e/cases/adoption/clean-flannel.yaml")).objects.iter().for_each(|it| stage.create(it));
    let kubectl = |line: &str| stage.cluster.kubectl(&Vec::from_iter(line.split(' ')));
    for line in [
        "create namespace theirs",
        "create configmap mine --from-literal=allow=10.244.0.0/16",
        "create configmap hidden -n theirs --from-literal=allow=10.244.0.0/16",
        "create secret generic keys --from-literal=allow=10.244.0.0/16",
        "annotate secret keys allow=10.244.0.0/16",
        "create serviceaccount viewer -n kube-system",
        "create clusterrole viewer --verb=list --resource=nodes,pods,secrets,daemonsets.apps",
        "create clusterrolebinding viewer --clusterrole=viewer --serviceaccount=kube-system:viewer",
        "create role maps --verb=list --resource=configmaps",
        "create rolebinding maps --role=maps --serviceaccount=kube-system:viewer",
    ] {
        kubectl(line);
    }
    let viewer = stage.cluster.kubeconfig_of("viewer");
    let plan = stage.shell(&format!("podnet plan --from {OLD} --to {NEW} -o json --kubeconfig {viewer}"));
    let of = |code: &str| Vec::from_iter(plan["findings"].as_array().unwrap().iter().filter(|it| it["code"] == code));
    assert_eq!(
        Vec::from_iter(of("NamesOldRange").iter().map(|it| &it["object"])),
        ["ConfigMap/default/mine"],
        "{plan:#}"
    );
    assert_mentions(&json!(of("Unknown")).to_string(), &["configmaps outside default", "ingresses.networking.k8s.io"]);
    assert_eq!(plan["from"]["addon"], "Flannel");
}
