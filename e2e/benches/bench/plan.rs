//! The memory of `podnet plan`, with one and with ten times the data to scan.

use podnet_e2e::{Cluster, secs, wait_for};
use serde_json::{Value, json};

use crate::etcd::Etcd;
use crate::report::{Report, Target};
use crate::{RUNS, process};

/// How many objects of each of three sorts there are at first, and how many lines of 100 bytes each has.
const OBJECTS: usize = 70;
const LINES: usize = 2000;

/// Runs the benchmark.
pub fn run(report: &mut Report) {
    let cluster = Cluster::builder("bench-plan").nodes(0).pod_cidr(None).start();
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let spec = json!({
        "group": "example.com", "scope": "Namespaced", "names": {"plural": "widgets", "kind": "Widget"},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
    });
    let metadata = json!({"name": "widgets.example.com"});
    let definition = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": metadata, "spec": spec});
    cluster.apply(&definition.to_string());
    cluster.stop_service(1, "kube-controller-manager");
    let (etcd, mut stored) = (Etcd::connect(&cluster), 0);
    let [small, large] = [OBJECTS, 10 * OBJECTS].map(|count| {
        for (resource, version, kind, namespace) in [
            ("configmaps", "v1", "ConfigMap", "default"),
            ("configmaps", "v1", "ConfigMap", "kube-system"),
            ("example.com/widgets", "example.com/v1", "Widget", "default"),
        ] {
            let named = |index| json!({"name": format!("data-{index}"), "namespace": namespace});
            let object =
                |index| json!({"apiVersion": version, "kind": kind, "metadata": named(index), "data": data(index)});
            (stored..count).step_by(10).for_each(|first| etcd.put(resource, (first..first + 10).map(object)));
        }
        stored = count;
        let last = format!("widgets/data-{}", count - 1);
        wait_for("the last object to be served", secs(120), || cluster.try_kubectl(&["get", &last]));
        (0..RUNS).map(|_| once(&cluster, 3 * count)).unzip::<_, _, Vec<f64>, Vec<f64>>()
    });
    let megabytes = 3 * OBJECTS * LINES / 10_000;
    let work = format!("scanning {} MB against {megabytes} MB", 10 * megabytes);
    report.add(&format!("Peak memory of `plan`, {work}"), " MiB", &large.0, &small.0, Target::AtMostTimes(1.25));
    report.add("Its time", " s", &large.1, &small.1, Target::None);
}

/// A file with addresses on every tenth line, and one line that admits the old range.
fn data(index: usize) -> Value {
    let line = |n: usize| match n % 10 {
        0 => format!("{:<99}\n", format!("server 198.18.{}.{}:443;", index % 256, n / 10)),
        _ => format!("{:<99}\n", format!("setting_{n} = some words that are no address")),
    };
    json!({"site.conf": String::from_iter((1..LINES).map(line)) + "allow 10.244.0.0/16;"})
}

/// The peak memory of one plan, and its time. It must have read every object.
fn once(cluster: &Cluster, objects: usize) -> (f64, f64) {
    let args = ["plan", "--from", "10.244.0.0/16", "--to", "100.96.0.0/11", "-o", "json"];
    let (peak, seconds, output) = process::measure(&mut cluster.podnet_command(&args));
    let report: Value = output.stdout.parse().unwrap_or_else(|_| panic!("{}", output.stderr));
    let findings = report["findings"].as_array().into_iter().flatten().filter(|it| it["code"] == "NamesOldRange");
    let counted =
        |it: &Value| it["message"].as_str().and_then(|text| text.split(' ').next()?.parse().ok()).unwrap_or(1);
    assert!(findings.map(counted).sum::<usize>() >= objects, "an object was not read: {report:#}");
    (peak, seconds)
}
