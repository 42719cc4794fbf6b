//! Gives libFuzzer's texts to the check that `PODNET_FUZZ` names. `fuzz/run` builds and starts it.

#![no_main]

#[allow(dead_code)]
#[path = "../tests/decisions/common.rs"]
mod common;
#[path = "../tests/decisions/parsers.rs"]
mod parsers;

use std::sync::LazyLock;

static CHECK: LazyLock<parsers::Check> = LazyLock::new(|| {
    let wanted = std::env::var("PODNET_FUZZ").unwrap_or_default();
    parsers::CHECKS.iter().find(|(name, _)| *name == wanted).expect("PODNET_FUZZ names a check").1
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(text) = str::from_utf8(bytes) {
        CHECK(text);
    }
});
