//! Starts the programs that are compared, and reads what they use.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use podnet_e2e::{Background, Cluster, Output, Release, secs, tool};

/// The peak resident memory in a `/proc/PID/status`, in MiB.
pub fn peak_in(status: &str) -> f64 {
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).expect("the process is alive");
    line.trim_end_matches("kB").trim().parse::<f64>().expect("VmHWM is a number") / 1024.0
}

/// A process's peak resident memory, in MiB.
pub fn peak(process: &Background) -> f64 {
    peak_in(&fs::read_to_string(format!("/proc/{}/status", process.id())).expect("the process exists"))
}

/// A process's user and system time, in seconds.
pub fn cpu(process: &Background) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{}/stat", process.id())).expect("the process exists");
    let fields = stat.rsplit(") ").next().unwrap_or_default().split(' ').skip(11).take(2);
    fields.map(|ticks| ticks.parse::<f64>().expect("a time is a number")).sum::<f64>() / 100.0
}

/// The operator, outside the cluster and with the rights that the chart gives it.
pub fn operator(cluster: &Cluster) -> Background {
    operator_of(cluster, None)
}

/// The same of an earlier release, if one is given.
pub fn operator_of(cluster: &Cluster, release: Option<&Release>) -> Background {
    let binary = release.map_or_else(|| Release::under_test().binary, |it| it.binary.clone());
    let mut command = cluster.command(&binary, &["operator", "--identity=bench", "--kubeconfig"]);
    command.arg(cluster.kubeconfig_of("podnet-operator"));
    Background::start(command.args(release.map(|it| format!("--image=podnet:{}", it.tag()))))
}

/// A controller manager that runs one controller, with no limit on its requests.
pub fn controller_manager(cluster: &Cluster, controller: &str, flags: &[&str]) -> Background {
    let mut command = cluster.command(&tool("kube-controller-manager"), flags);
    command.args(["--leader-elect=false", "--secure-port=0", "--kube-api-qps=100000", "--kube-api-burst=100000"]);
    Background::start(command.args(["--controllers", controller, "--kubeconfig"]).arg(cluster.kubeconfig()))
}

/// Runs a command to its end. Returns its peak memory, its time and its output.
pub fn measure(command: &mut Command) -> (f64, f64, Output) {
    let (started, mut process, mut peak) = (Instant::now(), Background::start(command), 0.0);
    while process.is_running() && started.elapsed() < secs(1200) {
        let status = fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap_or_default();
        peak = if status.contains("VmHWM") { peak_in(&status) } else { peak };
        std::thread::sleep(Duration::from_millis(1));
    }
    (peak, started.elapsed().as_secs_f64(), process.finish(secs(1)))
}
