//! The operator's search for what names the old range.

use podnet_e2e::*;
use serde_json::json;

use crate::common::*;

fn admit(cluster: &Cluster, ranges: &[&str]) {
    let hba = String::from_iter(ranges.iter().map(|range| format!("host replication all {range} scram-sha-256\n")));
    let metadata = json!({"name": "postgres", "namespace": "billing"});
    let config = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"pg_hba.conf": hba}});
    cluster.apply(&config.to_string());
}

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn no_approval_gets_past_an_unread_kind_or_a_config_made_just_before_it() {
    let cluster = installed("scan", 1);
    cluster.kubectl(&["create", "namespace", "billing"]);
    define_workflows(&cluster);
    propose(&cluster, NEW);
    cluster.wait_phase("AwaitingApproval", secs(90));
    wait_until("a Risk for the kind that `view` cannot read", secs(60), || !risks(&cluster, "Unknown").is_empty());
    let unknown = risks(&cluster, "Unknown");
    assert_eq!(unknown.len(), 1, "{unknown:#?}");
    assert_mentions(&unknown[0].to_string(), &["workflows"]);
    let_view_read_workflows(&cluster);
    wait_until("that Risk to go", secs(120), || risks(&cluster, "Unknown").is_empty());

    admit(&cluster, &[OLD]);
    cluster.approve(&[]);
    assert!(stops_at_a_risk(&cluster), "the migration began, with a pg_hba.conf that admits only the old range");
    assert_mentions(
        &json!(risks(&cluster, "NamesOldRange")).to_string(),
        &["ConfigMap/billing/postgres", "load it again"],
    );
    holds_for("the stop", secs(5), || cluster.phase() == "AwaitingApproval");

    admit(&cluster, &[OLD, NEW]);
    wait_until("the migration to begin", secs(60), || cluster.phase() != "AwaitingApproval");
    completed(&cluster);
}
