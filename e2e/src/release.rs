//! The podnet that a test runs: the working tree's, or an earlier release.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::{self, Command};
use std::sync::{Mutex, PoisonError};
use std::{env, fs};

use crate::command::{TIMEOUT, must, run};
use crate::paths::{built, profile_dir, repository};
use crate::secs;

/// One version of podnet.
#[derive(Debug, Clone)]
pub struct Release {
    /// Its files, such as the chart.
    pub tree: PathBuf,
    /// Its program.
    pub binary: PathBuf,
}

impl Release {
    /// The commit in `PODNET_RELEASE`. Otherwise the working tree, with `PODNET_BIN` or the `podnet` that was built with
    /// the running executable's cargo profile.
    pub fn under_test() -> Self {
        if let Ok(commit) = env::var("PODNET_RELEASE") {
            return Self::at(&[&commit]);
        }
        let binary = env::var_os("PODNET_BIN").map_or_else(|| profile_dir().join("podnet"), PathBuf::from);
        Self { tree: repository().into(), binary: built(&binary, "podnet") }
    }

    /// Each released format version, oldest first.
    pub fn released() -> impl Iterator<Item = Self> {
        include_str!("../releases").lines().map(|commit| Self::at(&[commit]))
    }

    /// The release of one format, counted from 1.
    pub fn of_format(format: usize) -> Self {
        Self::at(&[include_str!("../releases").lines().nth(format - 1).expect("that format is released")])
    }

    /// The first release, built as it was shipped. The others are built for a short build.
    pub fn first_optimised() -> Self {
        let Self { tree, .. } =
            Self::at(&[include_str!("../releases").lines().next().unwrap_or_default(), "--optimised"]);
        Self { binary: tree.join("podnet-optimised"), tree }
    }

    /// A commit of this repository, which is built the first time.
    fn at(args: &[&str]) -> Self {
        let output = must(run(Command::new(repository().join("e2e/released")).args(args), "", secs(1800)));
        let tree = PathBuf::from(must(output.into_result()));
        Self { binary: tree.join("podnet"), tree }
    }

    /// The tag of an earlier release's image, which is its commit.
    pub fn tag(&self) -> &str {
        self.tree.file_name().and_then(|name| name.to_str()).expect("a release is named by its commit")
    }

    /// One of its files.
    #[track_caller]
    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.tree.join(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    /// Packs its image under a tag, once in this process. A tag must always mean the same release.
    pub(crate) fn image_archive(&self, tag: &str) -> PathBuf {
        static PACKED: Mutex<BTreeMap<String, PathBuf>> = Mutex::new(BTreeMap::new());
        let pack = || {
            // Another test process may be reading the archive, so it is replaced in one step.
            let archive = profile_dir().join(format!("e2e-images/podnet-{tag}.tar"));
            let fresh = archive.with_extension(process::id().to_string());
            let mut build = Command::new(self.tree.join("image/build"));
            build.arg(&self.binary).arg(&fresh).arg(format!("podnet:{tag}"));
            must(must(run(&mut build, "", TIMEOUT)).into_result());
            fs::rename(&fresh, &archive).expect("the target directory is writable");
            archive
        };
        let mut packed = PACKED.lock().unwrap_or_else(PoisonError::into_inner);
        packed.entry(tag.to_owned()).or_insert_with(pack).clone()
    }
}
