//! Backups of the cluster's store.

use crate::Cluster;

impl Cluster {
    /// Saves a snapshot of etcd on node 1.
    #[track_caller]
    pub fn back_up_etcd(&self) {
        self.on_node(1, "ETCDCTL_API=3 etcdctl snapshot save /var/lib/etcd.snapshot");
    }

    /// Puts that snapshot back, without a bump of its revision. Returns once the API server is ready again.
    #[track_caller]
    pub fn restore_etcd(&self) {
        ["kube-apiserver", "etcd"].iter().for_each(|service| self.stop_service(1, service));
        let restore = "ETCDCTL_API=3 etcdctl snapshot restore /var/lib/etcd.snapshot --data-dir /var/lib/etcd";
        self.on_node(1, &format!("rm -r /var/lib/etcd; {restore}"));
        ["etcd", "kube-apiserver"].iter().for_each(|service| self.start_service(1, service));
    }
}
