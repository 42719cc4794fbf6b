//! Stock PostgreSQL, a long Job and nginx behind a Local NodePort, in one migration with default settings.

use podnet_e2e::*;

use crate::common::*;

/// What the callers have lost since a mark, once both get answers again.
fn losses_since(mark: Mark, postgres: &Postgres, visitor: &Caller) -> String {
    postgres.wait_replicated();
    visitor.wait_answers(secs(60));
    let (pages, writes) = (visitor.tally_since(mark), postgres.writes.tally_since(mark));
    let pause = postgres.writes.longest_pause_since(mark);
    format!(
        "nginx lost {} of {} calls; PostgreSQL refused {} of {} writes, with a longest pause of {pause:.1?}",
        pages.lost, pages.calls, writes.lost, writes.calls
    )
}

/// Deletes the two pods of a workload, each once the other is ready.
fn delete_in_turn(cluster: &Cluster, namespace: &str, selector: &str) {
    for pod in cluster.pods(namespace, selector).iter().rev() {
        cluster.kubectl(&["delete", "pod", "-n", namespace, &pod.name, "--timeout=90s"]);
        cluster.wait_pods(namespace, selector, 2);
    }
}

fn delete_each_pod(cluster: &Cluster) {
    let work = deploy(cluster, &job("deleted"), 1).remove(0);
    cluster.kubectl(&["delete", "pod", &work.name, "--wait=false"]);
    delete_in_turn(cluster, "default", "app=edge");
    delete_in_turn(cluster, "database", "app=postgres");
    wait_job(cluster, "deleted", "Failed");
}

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn postgres_a_long_job_and_nginx_behind_a_local_node_port_move_unharmed() {
    let cluster = installed("database", 2);
    let visitor = Stock::deploy_edge(&cluster);
    let postgres = Postgres::deploy(&cluster, &[OLD]);
    let mark = Mark::now();
    delete_each_pod(&cluster);
    println!("plain deletion: {}; the Job failed", losses_since(mark, &postgres, &visitor));

    let work = deploy(&cluster, &job("import"), 1).remove(0);
    let mark = Mark::now();
    propose(&cluster, NEW);
    cluster.approve(&[]);
    assert!(stops_at_a_risk(&cluster), "the migration began, with a pg_hba.conf that admits only the old range");
    let risk = risks(&cluster, "NamesOldRange").pop().expect("the Risk is in the status");
    assert_mentions(&risk.to_string(), &["ConfigMap/database/postgres", "load it again"]);

    postgres.admit(&[OLD, NEW]);
    wait_until("only the Job to be left", secs(240), || cluster.condition("Ready").reason == "JobRunning");
    finish_work(&cluster, &work);
    wait_job(&cluster, "import", "Complete");
    completed(&cluster);
    println!("migration: {}; the Job finished", losses_since(mark, &postgres, &visitor));

    assert_all_in(&cluster.wait_pods("database", "app=postgres", 2), &[NEW]);
    assert_all_in(&cluster.wait_pods("default", "app=edge", 2), &[NEW]);
    postgres.writes.assert_no_write_lost();
}
