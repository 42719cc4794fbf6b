//! The health check for Argo CD, on the statuses in `e2e/statuses`.

use std::process::Command;

use podnet_e2e::*;
use serde_json::{Value, json};

use crate::common::given;

const CHECK: &str = "examples/argocd/health.lua";
/// No test without a real addon reaches these. Each stands in with a recorded status of the same state.
const UNRECORDED: [(&str, &str); 3] =
    [("AwaitingReplacement", "ManualRestart"), ("AwaitingPoolOwner", "ManualRestart"), ("AddonRefused", "RangeFull")];

fn lua(value: &Value) -> String {
    match value {
        Value::Null => "nil".into(),
        Value::String(text) => format!("'{}'", text.bytes().map(|byte| format!("\\{byte}")).collect::<String>()),
        Value::Array(items) => format!("{{{}}}", items.iter().map(lua).collect::<Vec<_>>().join(",")),
        Value::Object(fields) => {
            format!(
                "{{{}}}",
                fields.iter().map(|(key, field)| format!("[{key:?}]={}", lua(field))).collect::<Vec<_>>().join(",")
            )
        }
        other => other.to_string(),
    }
}

fn output(command: &mut Command) -> String {
    Background::start(command).finish(secs(60)).into_result().unwrap()
}

/// Argo CD runs the script with `obj` and none of Lua's libraries.
fn by_lua(config: &Value) -> String {
    let (check, config) = (repository().join(CHECK), lua(config));
    let script = format!(
        "print(setfenv(assert(loadfile({check:?})), {{obj = {config}, ipairs = ipairs, pairs = pairs}})().status)"
    );
    output(Command::new(tool("lua")).args(["-e", &script]))
}

fn by_argo(config: &Value) -> String {
    let check = std::fs::read_to_string(repository().join(CHECK)).unwrap();
    let data = json!({"resource.customizations.health.podnet.dev_NetworkConfig": check});
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "argocd-cm"}, "data": data});
    let [map, config] = [("argocd-cm", &map), ("config", config)].map(|(name, content)| {
        let file = format!("{}/{name}.json", env!("CARGO_TARGET_TMPDIR"));
        std::fs::write(&file, content.to_string()).unwrap();
        file
    });
    let args = ["admin", "settings", "resource-overrides", "health", &config, "--argocd-cm-path", &map];
    let said = output(Command::new(given("argocd")).args(args));
    said.lines().find_map(|line| line.strip_prefix("STATUS: ")).expect(&said).into()
}

/// What the check makes of the config as it stands.
pub fn argo_health(cluster: &Cluster) -> String {
    by_lua(&cluster.config())
}

/// Takes each reason's state from docs/status.md, and that state's health from docs/gitops.md.
fn assert_each_reason_has_its_health(health: fn(&Value) -> String) {
    let read = |path: &str| std::fs::read_to_string(repository().join(path)).unwrap();
    let page = read("docs/status.md");
    let table = page.split("## Reasons of Ready").nth(1).unwrap().split("\n## ").next().unwrap();
    let rows = Vec::from_iter(table.lines().skip_while(|line| !line.starts_with("| ---")).skip(1).map_while(|row| {
        let mut cells = row.strip_prefix("| ")?.split(" | ");
        Some((cells.next()?, cells.next()?))
    }));
    assert!(rows.len() > 15, "{table}");
    for (reasons, state) in rows {
        let reasons = if reasons.contains('`') { reasons } else { "InvalidSpec, OverlapsServiceCIDR" };
        for reason in reasons.split(", ").map(|it| it.trim_matches('`')) {
            let recorded = UNRECORDED.iter().find(|it| it.0 == reason).map_or(reason, |it| it.1);
            let mut config: Value =
                read(&format!("e2e/statuses/{recorded}.json")).replace(recorded, reason).parse().unwrap();
            let promised = match (state, reason) {
                ("Ready", _) => "Healthy",
                ("Stalled", _) => "Degraded",
                ("Reconciling", _) | (_, "WaitingForNodes") => "Progressing",
                _ => "Suspended",
            };
            assert_eq!(health(&config), promised, "{reason}");
            config["metadata"]["generation"] = 99.into();
            assert_eq!(health(&config), "Progressing", "{reason}, after an edit");
        }
    }
}

#[test]
#[ignore = "needs Lua: run `make test`"]
fn each_reason_has_its_health_in_lua() {
    assert_each_reason_has_its_health(by_lua);
}

#[test]
#[ignore = "needs Argo CD's command line: set PODNET_ADDONS and run `make test`"]
fn each_reason_has_its_health_in_real_argo_cd() {
    assert_each_reason_has_its_health(by_argo);
}
