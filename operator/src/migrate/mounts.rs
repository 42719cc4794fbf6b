//! Finds a successor that mounts something which is not there. Its status is that of any pod that is starting, and only
//! kubelet's events tell the two apart. Watching every event would cost a large cluster too much.

use crate::model::{Action, Cluster, KeyedPod, elapsed};

/// How long a pod goes without a sandbox before its events are read, and between two reads.
const READ_SECONDS: i64 = 10;

/// The read of a pod's events, if one is due.
pub fn read_due(cluster: &Cluster, (key, pod): KeyedPod) -> Option<Action> {
    let last = cluster.snapshot.memory.failed_mounts.get(key).map_or(pod.created.time(), |it| it.read_at);
    let is_due = pod.lacks_sandbox() && elapsed(last, cluster.now, READ_SECONDS);
    is_due.then(|| Action::ReadFailedMounts { key: key.into(), uid: pod.uid.to_string() })
}

/// What kubelet says of a pod's ConfigMap, Secret or host path that is missing. A volume that is slow to attach is not.
pub fn missing<'a>(cluster: &Cluster<'a>, key: &str) -> Option<&'a str> {
    let is_missing = |message: &&String| {
        message.ends_with("\" not found")
            || message.ends_with("\" does not exist")
            || message.contains("references non-existent")
            || message.contains("hostPath type check failed")
    };
    cluster.snapshot.memory.failed_mounts.get(key)?.messages.iter().find(is_missing).map(String::as_str)
}
