//! Debian's PostgreSQL with a streaming replica, under writes.

use anyhow::{Result, ensure};
use serde_json::json;

use crate::{Caller, Cluster, Mark, secs, wait_for};

const NAMESPACE: &str = "database";
const PRIMARY: &str = "postgres-0";
const REPLICA: &str = "postgres-1";

/// In namespace `database`: the StatefulSet `postgres`, with its primary on node 2 and a replica on node 1. The
/// ConfigMap `postgres` holds their `pg_hba.conf`.
pub struct Postgres<'a> {
    cluster: &'a Cluster,
    /// Has the primary count up.
    pub writes: Caller<'a>,
}

impl<'a> Postgres<'a> {
    /// Deploys it to admit the nodes and these pod ranges, and returns once writes reach the replica.
    #[track_caller]
    pub fn deploy(cluster: &'a Cluster, ranges: &[&str]) -> Self {
        cluster.load_traffic_image();
        cluster.load_once("local/postgres", || drop(cluster.script(&["postgres", "local/postgres"])));
        cluster.kubectl(&["create", "namespace", NAMESPACE]);
        write_hba(cluster, ranges);
        cluster.apply(include_str!("../manifests/postgres.yaml"));
        cluster.wait_pods(NAMESPACE, "app=postgres", 2);
        let table = "CREATE TABLE IF NOT EXISTS counter AS SELECT 0 AS count";
        wait_for("the counter's table", secs(30), || query(cluster, PRIMARY, table));
        let postgres = Self { cluster, writes: Caller::start(cluster, NAMESPACE, "primary") };
        postgres.wait_replicated();
        postgres
    }

    /// Edits `pg_hba.conf` to admit these pod ranges, and has both servers load it again.
    #[track_caller]
    pub fn admit(&self, ranges: &[&str]) {
        let hba = write_hba(self.cluster, ranges);
        // An edit of a pod has kubelet renew its volumes at once, and not within a minute.
        let edit = format!("example.com/edited={}", Mark::now().millis());
        self.cluster.kubectl(&["annotate", "pods", "-n", NAMESPACE, "--all", "--overwrite", &edit]);
        for pod in [PRIMARY, REPLICA] {
            wait_for(&format!("{pod} to load pg_hba.conf again"), secs(120), || {
                let mounted = self.cluster.try_in_pod(NAMESPACE, pod, &["cat", "/config/pg_hba.conf"])?;
                ensure!(mounted == hba.trim_end(), "it still has {mounted}");
                query(self.cluster, pod, "SELECT pg_reload_conf()")
            });
        }
    }

    /// Waits until the primary takes writes, and the replica has each that was acknowledged by then.
    #[track_caller]
    pub fn wait_replicated(&self) {
        self.writes.wait_answers(secs(60));
        let acknowledged = self.writes.highest_count();
        wait_for("the replica to catch up", secs(60), || {
            let count: u64 = query(self.cluster, REPLICA, "SELECT count FROM counter")?.parse()?;
            ensure!(count >= acknowledged, "it has {count} of {acknowledged} writes, and logs {}", self.replica_log());
            Ok(())
        });
    }

    /// The last lines of the replica's log.
    pub fn replica_log(&self) -> String {
        self.cluster.try_kubectl(&["logs", "-n", NAMESPACE, REPLICA, "-c", "postgres", "--tail=3"]).unwrap_or_default()
    }
}

fn query(cluster: &Cluster, pod: &str, sql: &str) -> Result<String> {
    cluster.try_in_pod(NAMESPACE, pod, &["psql", "--no-align", "--tuples-only", "--command", sql])
}

#[track_caller]
fn write_hba(cluster: &Cluster, ranges: &[&str]) -> String {
    let mut hba = String::from("local all all trust\nhost all all 172.30.0.0/24 trust\n");
    for range in ranges {
        hba += &format!("host all all {range} trust\nhost replication all {range} trust\n");
    }
    let metadata = json!({"name": "postgres", "namespace": NAMESPACE});
    let config = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"pg_hba.conf": hba}});
    cluster.apply(&config.to_string());
    hba
}
