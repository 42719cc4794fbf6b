//! `make bench`: each figure beside its baseline from the same run. docs/performance.md has the method.

mod agent;
mod allocator;
mod api;
mod etcd;
mod fleet;
mod live;
mod pace;
mod plan;
mod process;
mod reaction;
mod report;
mod scale;
mod standing;
mod stock;
mod throughput;

use std::process::ExitCode;

use report::Report;

/// How many runs make a median.
const RUNS: usize = 3;

type Bench = fn(&mut Report);

const BENCHES: [(&str, Bench); 11] = [
    ("allocator", allocator::run),
    ("live", live::run),
    ("stock", stock::run),
    ("throughput", throughput::run),
    ("plan", plan::run),
    ("detection", standing::detection),
    ("scale", scale::growth),
    ("agent", scale::agent),
    ("large", reaction::run),
    ("pace", pace::run),
    ("soak", standing::soak),
];

/// The size of the large cluster.
fn nodes() -> usize {
    let given = std::env::var("PODNET_BENCH_NODES").map(|text| text.parse().ok().filter(|n| (1000..=8000).contains(n)));
    given.unwrap_or(Some(5000)).expect("PODNET_BENCH_NODES must be a number from 1000 to 8000")
}

fn main() -> ExitCode {
    let wanted: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    if let Some(unknown) = wanted.iter().find(|word| BENCHES.iter().all(|(name, _)| name != word)) {
        eprintln!("there is no benchmark {unknown}: choose from {}", BENCHES.map(|(name, _)| name).join(", "));
        return ExitCode::from(2);
    }
    let mut report = Report::default();
    for (name, run) in BENCHES.into_iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|it| it == name)) {
        eprintln!("==> {name}");
        run(&mut report);
    }
    println!("\n{report}");
    ExitCode::SUCCESS
}
