//! The binary, without a cluster.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

const PODNET: &str = env!("CARGO_BIN_EXE_podnet");

const CLEAN: &str = "\
apiVersion: podnet.dev/v1alpha1
kind: NetworkConfig
metadata:
  name: cluster
spec:
  podNetwork:
    cidrs: [10.244.0.0/16]
  agent:
    image: registry.example.com/podnet:1.2
  addon:
    mtu: 1400
    nodeSelector:
      pool: edge
";

/// The exit code, standard output and standard error.
fn run_as(program: impl AsRef<Path>, args: &[&str]) -> (i32, String, String) {
    let output =
        Command::new(program.as_ref()).args(args).env_clear().env("KUBECONFIG", "/nonexistent").output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

fn render(bytes: impl AsRef<[u8]>) -> Result<String, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    match run_as(PODNET, &["render", "-f", file.path().to_str().unwrap()]) {
        (0, output, _) => Ok(output),
        (1, output, error) if output.is_empty() => Err(error),
        other => panic!("{other:?}"),
    }
}

#[track_caller]
fn assert_refused(bytes: impl AsRef<[u8]>, cause: &str) {
    let error = render(bytes).unwrap_err();
    assert!(error.contains(cause) && error.len() < 1000, "{error}");
}

fn clean() -> Value {
    serde_saphyr::from_str(CLEAN).unwrap()
}

/// The clean config as JSON, with one field of its spec set.
fn with(path: &str, value: Value) -> String {
    let mut config = clean();
    *path.split('.').fold(&mut config["spec"], |parent, key| &mut parent[key]) = value;
    config.to_string()
}

#[test]
fn files_as_people_save_them_render_like_a_clean_one() {
    let expected = render(CLEAN).unwrap();
    assert!(["--mtu=1400", "pool: edge", "podnet:1.2"].iter().all(|part| expected.contains(part)), "{expected}");
    let mut dump = clean();
    dump["metadata"] = json!({"name": "cluster", "uid": "1", "resourceVersion": "7", "annotations": {"last": CLEAN}});
    dump["status"] = json!({"observedGeneration": 1, "applied": {"cidrs": ["10.9.0.0/16"]}});
    let yaml = |value: &Value| podnet_crds::to_yaml(value).unwrap();
    let other = "apiVersion: v1\nkind: Namespace\nmetadata: {name: a}\n";
    for text in [
        CLEAN.replace('\n', "\r\n"),
        format!("\u{feff}{CLEAN}"),
        format!("---\n# nothing\n---\n{other}---\n\u{feff}{CLEAN}---\n"),
        format!("{CLEAN}  rollout:\n"),
        yaml(&dump),
        yaml(&json!({"apiVersion": "v1", "kind": "List", "items": [dump]})),
        format!("{dump:#}"),
        yaml(&json!({"networkConfig": {"create": true, "spec": dump["spec"]}})),
    ] {
        assert_eq!(render(&text).as_ref(), Ok(&expected), "{text}");
    }
    for order in [u16::to_le_bytes, u16::to_be_bytes] {
        let bytes = Vec::from_iter(format!("\u{feff}{CLEAN}").encode_utf16().flat_map(order));
        assert_eq!(render(bytes).as_ref(), Ok(&expected));
    }
}

#[test]
fn a_file_that_could_be_misread_is_refused_with_the_cause() {
    for (text, cause) in [
        (String::new(), "no NetworkConfig in it"),
        (format!("{CLEAN}---\n{CLEAN}"), "2 NetworkConfigs"),
        (format!("{CLEAN}    mtu: 1300\n"), "duplicate"),
        (CLEAN.replace("  ", "\t"), "not tabs"),
        (format!("```yaml\n{CLEAN}```\n"), "line 1: remove the Markdown fence"),
        (CLEAN.replace("kind: ", "kind:\u{a0}"), "line 2: replace the no-break space"),
        (CLEAN.replace("NetworkConfig", "networkconfig"), "kind is \"networkconfig\": use NetworkConfig"),
        (CLEAN.replace("  name: cluster\n", ""), "metadata.name is missing"),
        (CLEAN.replace("1400", "'1400'"), "expected an unquoted whole number"),
        (CLEAN.replace("mtu", "MTU"), "unknown field spec.addon.MTU"),
        (format!("{CLEAN}rollout: {{}}\n"), "belong under spec"),
        (CLEAN.replace("name: cluster", "name: default"), "use cluster"),
        (CLEAN.replace("v1alpha1", "v1"), "use podnet.dev/v1alpha1"),
        (CLEAN.replace("10.244.0.0", "10.2.2.0"), "use 10.2.0.0/16"),
        (CLEAN.replace("edge", "true"), "spec.addon.nodeSelector.pool"),
    ] {
        assert_refused(text, cause);
    }
    assert_refused([CLEAN.as_bytes(), b"# caf\xe9\n"].concat(), "save it as UTF-8");
}

#[test]
fn what_the_schema_refuses_is_refused_offline() {
    for (path, good, bad, cause) in [
        ("addon.mtu", json!(576), json!(575), "at least 576"),
        ("addon.mtu", json!(65000), json!(65001), "at most 65000"),
        ("rollout.progressDeadlineSeconds", json!(1), json!(0), "at least 1"),
        ("rollout.maxUnavailable", json!(1), json!(0), "count of at least 1"),
        ("rollout.maxUnavailable", json!(3), json!("3"), "unquoted"),
        ("migration.maxConcurrentNodes", json!("100%"), json!("101%"), "1% to 100%"),
        ("migration.approval.plan", json!("m".repeat(64)), json!("m".repeat(65)), "at most 64"),
        ("reservedCIDRs", json!(vec!["10.0.0.0/24"; 256]), json!(vec!["10.0.0.0/24"; 257]), "at most 256"),
        ("agent.image", json!("podnet:1"), json!("podnet:1\nkind: Pod"), "must match"),
        (
            "addon.cni.binDir",
            json!("/usr/libexec/cni/"),
            json!("/opt/../etc"),
            "an absolute path without spaces or `..`",
        ),
        ("agent.resources.limits.memory", json!("64Mi"), json!("64MB"), "must match"),
    ] {
        assert_eq!(render(with(path, good)).err(), None);
        let error = render(with(path, bad)).unwrap_err();
        assert!(error.contains(&format!("spec.{path}: ")) && error.contains(cause), "{error}");
    }
}

#[test]
fn oversized_nested_and_exploding_files_are_refused_quickly() {
    let level = |n: usize| format!("a{}: &a{0} [{}]\n", n + 1, vec![format!("*a{n}"); 9].join(","));
    let aliases = format!("a0: &a0 [x]\n{}", (0..20).map(level).collect::<String>());
    let indented: String = (0..1000).map(|depth| format!("{}a:\n", " ".repeat(depth))).collect();
    for (text, cause) in [
        (format!("{CLEAN}#{}", "x".repeat(5 << 20)), "larger than 4 MiB"),
        ("[".repeat(100_000), "nested too deeply"),
        (indented, "nested too deeply"),
        (aliases, "not valid YAML"),
    ] {
        let started = Instant::now();
        assert_refused(text, cause);
        assert!(started.elapsed() < Duration::from_secs(20), "{cause}");
    }
}

#[test]
fn a_users_text_stays_text() {
    for text in ["no", "on", "null", "1e3", "0x1F", "010", "1:30", "*a", "a: b # c", "x\n---\nkind: Pod", "{{ .a }}"] {
        let output = render(with("addon.tolerations", json!([{"key": "a", "value": text}]))).unwrap();
        let manifest: Value = serde_saphyr::from_str(&output).unwrap();
        let tolerations = manifest["spec"]["template"]["spec"]["tolerations"].as_array().unwrap();
        assert_eq!(tolerations.last().unwrap()["value"], text);
    }
    // kubectl reads YAML 1.1, where these are not text unless they are quoted.
    for text in ["no", "on", "y", "010", "1_000"] {
        let output = render(with("addon.nodeSelector.pool", json!(text))).unwrap();
        assert!(output.contains(&format!("pool: \"{text}\"")), "{output}");
    }
}

#[test]
fn the_example_is_valid() {
    assert!(render(include_str!("../../examples/networkconfig.yaml")).unwrap().contains("name: podnet-agent"));
}

#[test]
fn crds_and_completions_need_no_cluster() {
    let (code, output, _) = run_as(PODNET, &["crds"]);
    let committed = [include_str!("../../crds/networkconfigs.yaml"), include_str!("../../crds/nodenetworks.yaml")];
    assert_eq!(code, 0);
    assert!(committed.iter().all(|text| output.contains(&text[text.find("apiVersion").unwrap()..])));
    for shell in ["bash", "zsh", "fish"] {
        let (code, script, _) = run_as(PODNET, &["completions", shell]);
        assert!(code == 0 && script.contains("uninstall") && script.contains("kubeconfig"), "{shell}");
    }
}

#[test]
fn bad_usage_exits_with_2_and_a_failure_with_1() {
    for (args, expected, cause) in [
        ("plan", 2, "--to"),
        ("plan --to 10.2.2.0/16", 2, "use 10.2.0.0/16"),
        ("plan --to 10.2.0.0/16 -f a.yaml", 2, "cannot be used with"),
        ("wait --timeout 10", 2, "--timeout"),
        ("wait --nodes 0", 2, "--nodes"),
        ("status -o xml", 2, "json"),
        ("status --wacth", 2, "--watch"),
        ("render -f /nonexistent/a.yaml", 1, "/nonexistent/a.yaml"),
        ("render -f -", 1, "no NetworkConfig"),
    ] {
        let (code, output, error) = run_as(PODNET, &Vec::from_iter(args.split(' ')));
        assert_eq!((code, output.as_str()), (expected, ""), "{args}");
        assert!(error.contains(cause), "{args}: {error}");
    }
}

#[cfg(unix)]
#[test]
fn linked_as_a_plugin_it_calls_itself_kubectl_podnet() {
    let directory = tempfile::tempdir().unwrap();
    let link = directory.path().join("kubectl-podnet");
    std::os::unix::fs::symlink(PODNET, &link).unwrap();
    assert!(run_as(link, &["plan", "--help"]).1.contains("Usage: kubectl podnet plan"));
    assert!(run_as(PODNET, &["plan", "--help"]).1.contains("Usage: podnet plan"));
}
