//! What a whole migration of the large cluster and its plan cost, against the first release, a bare client and kubectl.

use std::time::Instant;

use futures::StreamExt;
use kube::Client;
use kube::api::{Patch, PatchParams, PostParams};
use kube::core::Request;
use podnet_e2e::{AuditWrite, Release, tool};
use serde_json::json;

use crate::api::RUNTIME;
use crate::process;
use crate::report::{Report, Target};
use crate::scale::{MANY_PODS, RANGES, Scale};

/// Runs the benchmark.
pub fn run(report: &mut Report) {
    let size = format!("{} nodes and {} pods", crate::nodes(), crate::nodes() * MANY_PODS);
    let release = Release::first_optimised();
    let migrate = |scale: &mut Scale| (scale.migrate(MANY_PODS), process::peak(&scale.operator));
    let mut scale = Scale::loaded(None);
    plan(report, &scale, &size);
    let (cost, peak) = migrate(&mut scale);
    scale.operator.kill();
    let bare = replay(&scale.client, &cost.writes);
    report.add(&format!("A whole migration of {size}"), " s", &[cost.seconds], &[bare], Target::AtMostTimes(1.25));
    drop(scale);
    let (earlier, earlier_peak) = migrate(&mut Scale::loaded(Some(&release)));
    report.add("Operator's CPU in it", " s", &[cost.cpu], &[earlier.cpu], Target::AtMostTimes(2.0));
    report.add("Its peak memory", " MiB", &[peak], &[earlier_peak], Target::AtMost(80.0));
}

fn plan(report: &mut Report, scale: &Scale, size: &str) {
    let (peak, seconds, output) = process::measure(&mut scale.cluster.podnet_command(&["plan", "--to", RANGES[1]]));
    let restarts = format!("{} pods", crate::nodes() * MANY_PODS);
    assert!(output.stdout.contains(&restarts), "{}{}", output.stdout, output.stderr);
    let list = format!("exec {} get nodes,pods -A -o json >/dev/null", tool("kubectl").display());
    let (their_peak, their_seconds, output) =
        process::measure(&mut scale.cluster.command("sh".as_ref(), &["-c", &list]));
    output.into_result().expect("kubectl lists them");
    report.add(&format!("Time of `plan` with {size}"), " s", &[seconds], &[their_seconds], Target::AtMostTimes(0.5));
    report.add("Its peak memory", " MiB", &[peak], &[their_peak], Target::AtMostTimes(0.1));
}

/// The seconds that it takes to evict the same pods, and to write to the same objects as often.
fn replay(client: &Client, writes: &[AuditWrite]) -> f64 {
    let request = |(index, write): (usize, &AuditWrite)| {
        let AuditWrite { name, namespace, .. } = write;
        let collection = match &*write.resource {
            "pods/eviction" => {
                let body = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
                let pods = Request::new(format!("/api/v1/namespaces/{namespace}/pods"));
                return pods.create_subresource("eviction", name, &PostParams::default(), body.to_string().into()).ok();
            }
            "nodes" => "/api/v1/nodes".into(),
            "configmaps" => format!("/api/v1/namespaces/{namespace}/configmaps"),
            "nodenetworks" => "/apis/podnet.dev/v1alpha1/nodenetworks".into(),
            _ => return None,
        };
        let patch = Patch::Merge(json!({"metadata": {"annotations": {"example.com/write": index.to_string()}}}));
        Request::new(collection).patch(name, &PatchParams::default(), &patch).ok()
    };
    let (started, requests) =
        (Instant::now(), writes.iter().filter(|it| it.code < 300).enumerate().filter_map(request));
    let answers = futures::stream::iter(requests).map(|it| client.request_text(it));
    RUNTIME.block_on(
        answers.buffer_unordered(podnet::api::CONCURRENCY).for_each(async |it| drop(it.expect("it is accepted"))),
    );
    started.elapsed().as_secs_f64()
}
