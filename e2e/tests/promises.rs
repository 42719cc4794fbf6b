//! Nothing that a release offered has gone. The cluster tests upgrade from each, and check its metrics.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use podnet_e2e::{Background, Release, secs, tool};
use serde_json::Value;

type Names = BTreeSet<String>;

fn run(command: &mut Command) -> String {
    Background::start(command).finish(secs(60)).into_result().unwrap()
}

/// Checks that `of` finds `example` in each release, and in the working tree all that it finds there.
#[track_caller]
fn assert_kept(example: &str, of: impl Fn(&Release) -> Names) {
    let now = of(&Release::under_test());
    for released in Release::released().map(|release| of(&release)) {
        assert!(released.contains(example), "{example} is not among {released:#?}");
        assert_eq!(Vec::from_iter(released.difference(&now)), [""; 0], "these have gone");
    }
}

/// What a schema allows: each field with its type, each value of a choice, and each field that may be left out.
fn allowed(path: &str, schema: &Value) -> Names {
    let mut names = Names::from([format!("{path}: {}", schema["type"])]);
    names.extend(schema["enum"].as_array().into_iter().flatten().map(|value| format!("{path} = {value}")));
    let required = schema["required"].as_array().cloned().unwrap_or_default();
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        names.extend(allowed(&format!("{path}.{name}"), field));
        names.extend((!required.contains(&name.as_str().into())).then(|| format!("{path}.{name} is optional")));
    }
    for inner in [&schema["items"], &schema["additionalProperties"]].into_iter().filter(|inner| inner.is_object()) {
        names.extend(allowed(&format!("{path}[]"), inner));
    }
    names.insert(format!("{path} requires {}", Value::from(required)));
    names
}

#[test]
#[ignore = "builds the earlier releases: run `make test`"]
fn crd_fields() {
    assert_kept(r#"NetworkConfig/v1alpha1.spec.addon.type = "Weave""#, |release| {
        let crds: Vec<Value> = serde_saphyr::from_multiple(&run(Command::new(&release.binary).arg("crds"))).unwrap();
        let mut names = Names::new();
        for spec in crds.iter().map(|crd| &crd["spec"]) {
            for version in spec["versions"].as_array().unwrap().iter().filter(|version| version["served"] == true) {
                let path = format!("{}/{}", spec["names"]["kind"], version["name"]).replace('"', "");
                names.extend(allowed(&path, &version["schema"]["openAPIV3Schema"]));
            }
        }
        names
    });
}

#[test]
#[ignore = "builds the earlier releases: run `make test`"]
fn chart_values() {
    assert_kept(r#".metrics.port: "integer""#, |release| {
        allowed("", &release.read("charts/podnet/values.schema.json").parse().unwrap())
    });
    // `helm upgrade --reuse-values` gives the new chart the old one's defaults, and none of its own.
    for release in Release::released() {
        let chart = release.tree.join("reused");
        run(Command::new("cp").arg("-rT").arg(Release::under_test().tree.join("charts/podnet")).arg(&chart));
        fs::write(chart.join("values.yaml"), release.read("charts/podnet/values.yaml")).unwrap();
        let everything = "metrics.alerts.enabled=true,metrics.serviceMonitor.enabled=true";
        let rendered = run(Command::new(tool("helm")).arg("template").arg(&chart).args(["--set", everything]));
        assert!(rendered.contains("kind: Deployment") && !rendered.contains("<no value>"));
    }
}

#[test]
#[ignore = "builds the earlier releases: run `make test`"]
fn commands_and_flags() {
    assert_kept("plan --to", |release| {
        // The completions have the hidden ones too.
        let script = run(Command::new(&release.binary).args(["completions", "bash"]));
        let mut command = "";
        let mut names = Names::new();
        for line in script.lines().map(str::trim) {
            command = line.strip_suffix(')').filter(|it| it.starts_with("podnet")).unwrap_or(command);
            let words = line.strip_prefix("opts=").unwrap_or_default().trim_matches('"').split_whitespace();
            names.extend(words.map(|word| format!("{} {word}", command.rsplit('_').next().unwrap())));
        }
        names
    });
}

/// Source text without its comments and unit tests, which make no reason.
fn without_tests(text: &str) -> String {
    let lines = text.lines().take_while(|line| *line != "#[cfg(test)]");
    Vec::from_iter(lines.filter(|line| !line.trim_start().starts_with("//"))).join("\n") + "\n"
}

fn sources(directory: &Path) -> String {
    let read =
        |path: &Path| if path.is_dir() { sources(path) } else { without_tests(&fs::read_to_string(path).unwrap()) };
    fs::read_dir(directory).unwrap().map(|entry| read(&entry.unwrap().path())).collect()
}

/// The condition types, reasons and finding codes that the manual names and that the program still has.
#[test]
#[ignore = "builds the earlier releases: run `make test`"]
fn reasons() {
    assert_kept("RiskNotAccepted", |release| {
        let manual = ["status", "findings", "runbook"].map(|page| release.read(&format!("docs/{page}.md"))).concat();
        let source = ["operator/src", "crds/src"].map(|directory| sources(&release.tree.join(directory))).concat();
        // Whole strings, and the whole name after each `::`.
        let names =
            source.split("::").skip(1).filter_map(|rest| rest.split(|c: char| !c.is_alphanumeric() && c != '_').next());
        let made = BTreeSet::from_iter(names.chain(source.split('"')));
        let is_made = |word: &&str| made.contains(word);
        let is_reason = |word: &&str| word.starts_with(char::is_uppercase) && word.chars().all(char::is_alphanumeric);
        // One whose cause no longer exists may go, if the changelog says so.
        let changelog = Release::under_test().read("CHANGELOG.md");
        let has_a_cause = |word: &&str| !changelog.contains(&format!("`{word}` is gone"));
        manual.split('`').filter(is_reason).filter(is_made).filter(has_a_cause).map(String::from).collect()
    });
}

#[test]
#[ignore = "builds the earlier releases: run `make test`"]
fn documented_metrics_and_alerts() {
    assert_kept("podnet_leader", |release| {
        let text = release.read("docs/monitoring.md") + &release.read("charts/podnet/alerts.yaml");
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        words.filter(|word| word.starts_with("podnet_") || word.starts_with("Podnet")).map(String::from).collect()
    });
}
