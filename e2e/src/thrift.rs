//! What makes a test's cluster cheap. The demo and the benchmarks do without, since it would change their figures.

use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::sync::OnceLock;
use std::{env, fs};

use crate::command::{TIMEOUT, must, run};
use crate::paths::{cluster_script, text, traffic_binary};
use crate::{Release, TRAFFIC_IMAGE, secs};

/// For Kubernetes, etcd and containerd: fewer threads that spin for work, and fewer collections.
pub(crate) const GO_SETTINGS: &str = "GOMAXPROCS=1 GOGC=400";

/// The images that [`store`] has, beside those of every cluster.
pub(crate) const STORED_IMAGES: [&str; 2] = ["podnet:dev", TRAFFIC_IMAGE];

const MEMORY: &str = "/dev/shm";
/// The nodes of the kubeadm cluster take most of this.
const ROOM_NEEDED: u64 = 10 << 30;

/// Where the script keeps clusters by default.
pub(crate) fn usual_directory() -> PathBuf {
    env::var_os("PODNET_STATE").unwrap_or_else(|| "/tmp/podnet-clusters".into()).into()
}

/// Where tests keep clusters: in memory if possible, since etcd and containerd wait for the disk at every write.
pub(crate) fn directory() -> &'static Path {
    static DIRECTORY: OnceLock<PathBuf> = OnceLock::new();
    DIRECTORY.get_or_init(|| {
        if env::var_os("PODNET_STATE").is_none() && memory_can_hold_disks() {
            Path::new(MEMORY).join("podnet-clusters")
        } else {
            usual_directory()
        }
    })
}

fn memory_can_hold_disks() -> bool {
    let mounts = fs::read_to_string("/proc/self/mounts").unwrap_or_default();
    let mount = mounts.lines().rfind(|line| line.split(' ').nth(1) == Some(MEMORY));
    let runs_programs = mount.is_some_and(|line| !line.contains("noexec"));
    runs_programs && free_bytes(MEMORY).is_some_and(|free| free >= ROOM_NEEDED)
}

fn free_bytes(path: &str) -> Option<u64> {
    let listing = run(Command::new("df").args(["--block-size=1", "--output=avail", path]), "", secs(10)).ok()?;
    listing.stdout.lines().last()?.trim().parse().ok()
}

/// The name of the store of unpacked images, which is made once and ends with this process.
pub(crate) fn store() -> &'static str {
    static NAME: OnceLock<String> = OnceLock::new();
    NAME.get_or_init(|| {
        let name = format!("store-{}", process::id());
        let script = |args: &[&str]| {
            let mut command = Command::new(cluster_script());
            command.args(args).env("PODNET_CLUSTER", &name).env("PODNET_STATE", directory());
            command.env("PODNET_OWNER", process::id().to_string()).env_remove("PODNET_STORE");
            must(must(run(&mut command, "", TIMEOUT)).into_result());
        };
        // An earlier test may have failed halfway through this.
        script(&["down"]);
        script(&["store"]);
        script(&["load", text(&Release::under_test().image_archive("dev"))]);
        script(&["image", TRAFFIC_IMAGE, text(&traffic_binary())]);
        script(&["halt", "1"]);
        name
    })
}
