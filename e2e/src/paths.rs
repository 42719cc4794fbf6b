//! Where the repository's scripts and the built binaries are.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use crate::command::{TIMEOUT, must, run};

/// The repository's root.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("e2e is inside the repository")
}

/// The local cluster's entry point.
pub fn cluster_script() -> PathBuf {
    repository().join("e2e/cluster/cluster")
}

/// The `traffic` program. Nodes and the LAN can run it by this path too.
pub fn traffic_binary() -> PathBuf {
    built(&profile_dir().join("traffic"), "podnet-e2e")
}

pub(crate) fn built(path: &Path, package: &str) -> PathBuf {
    path.canonicalize().unwrap_or_else(|error| {
        panic!("{}: {error}; run `cargo build -p {package}` with this profile first", path.display())
    })
}

/// Such as `target/release`. Test executables are one level further down, in `deps`.
pub(crate) fn profile_dir() -> PathBuf {
    let mut dir = env::current_exe().expect("the running executable has a path");
    dir.pop();
    if dir.ends_with("deps") {
        dir.pop();
    }
    dir
}

/// One of the programs that `cluster tools` provides.
pub fn tool(name: &str) -> PathBuf {
    static DIR: OnceLock<PathBuf> = OnceLock::new();
    let find = || must(must(run(Command::new(cluster_script()).arg("path"), "", TIMEOUT)).into_result()).into();
    DIR.get_or_init(find).join(name)
}

pub(crate) fn text(path: &Path) -> &str {
    path.to_str().expect("the path is UTF-8")
}
