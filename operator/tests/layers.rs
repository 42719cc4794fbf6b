//! The shape of the source: which module may import which, and where an addon or a phase may be named.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use regex::Regex;

/// A module imports only those in the rows before its own.
const LAYERS: [&[&str]; 11] = [
    &["names"],
    &["model"],
    &["api", "manifests"],
    &["host", "fleet"],
    &["plan"],
    &["migrate"],
    &["addons"],
    &["observe", "decide", "agent", "probe", "scan"],
    &["runtime"],
    &["cli"],
    &["lib", "main"],
];

/// Source files by their path, without comments and inline tests.
type Files = BTreeMap<String, String>;

fn sources() -> Files {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut files, mut pending) = (Files::new(), vec![root.clone()]);
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            pending.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
            continue;
        }
        let text = fs::read_to_string(&path).unwrap();
        let lines = text.split("#[cfg(test)]\nmod").next().unwrap().lines();
        let code = Vec::from_iter(lines.filter(|line| !line.trim_start().starts_with("//"))).join("\n");
        files.insert(path.strip_prefix(&root).unwrap().to_str().unwrap().into(), code);
    }
    files
}

fn matches<'a>(pattern: &str, text: &'a str) -> Vec<&'a str> {
    Regex::new(&format!("(?-u){pattern}").replace("[^;]", "(?u:[^;])"))
        .unwrap()
        .captures_iter(text)
        .map(|found| found.get(1).unwrap().as_str())
        .collect()
}

/// Every word in the paths that start from `root`, whether in a `use` or written out.
fn reached<'a>(root: &str, code: &'a str) -> BTreeSet<&'a str> {
    let paths = matches(&format!(r"\b{root}::((?:\w+::)*(?:\{{[^;]*\}}|\w+))"), code);
    paths.into_iter().flat_map(|path| path.split(|c: char| !c.is_alphanumeric() && c != '_')).collect()
}

fn upward_imports(files: &Files) -> Vec<String> {
    let row = |module: &str| LAYERS.iter().position(|row| row.contains(&module));
    let mut found = Vec::new();
    for (path, code) in files {
        let own = path.split(['/', '.']).next().unwrap();
        let own_row = row(own).unwrap_or_else(|| panic!("give {own} a row in LAYERS"));
        let roots = matches(r"\b(?:crate|super::super)::(\{[^;]*\}|\w+)", code);
        let roots = roots.into_iter().chain(matches(r"\bsuper::(\{[^;]*\}|\w+)", code).into_iter().filter(|_| {
            // From here, `super` is the crate.
            path.trim_end_matches("/mod.rs").split('/').count() == 1
        }));
        let above = roots.flat_map(|root| matches(r"(?:^|[{,])\s*(\w+)", root));
        let above = above.filter(|other| *other != own && row(other).is_some_and(|row| row >= own_row));
        found.extend(above.map(|other| format!("{path} imports {other}")));
    }
    found
}

/// The modules of each folder that import each other in a circle, or import one that does.
fn circles(files: &Files) -> Vec<String> {
    let folders = BTreeSet::from_iter(files.keys().filter_map(|path| path.strip_suffix("mod.rs")));
    let mut found = Vec::new();
    for folder in folders {
        let mut modules: BTreeMap<&str, String> = BTreeMap::new();
        for (path, code) in files.iter().filter_map(|(path, code)| Some((path.strip_prefix(folder)?, code))) {
            // Deeper down, `super` means another folder.
            let is_near = path.trim_end_matches("/mod.rs").split('/').count() == 1;
            let code = if is_near { code.clone() } else { code.replace("super::", "") };
            *modules.entry(path.split(['/', '.']).next().unwrap()).or_default() += &code;
        }
        modules.remove("mod");
        let facade = &files[&format!("{folder}mod.rs")];
        let offered = |(name, code): (&&str, &String)| {
            let items = matches(r"(?m)^pub (?:async )?(?:fn|struct|enum|trait|type|const) (\w+)", code);
            let items = items.into_iter().filter(|_| facade.contains(&format!("{name}::*")));
            (name.to_string(), BTreeSet::from_iter(items.chain([*name]).map(String::from)))
        };
        let offers = BTreeMap::from_iter(modules.iter().map(offered));
        let mut imports: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        for (name, code) in &modules {
            let words = &reached("super", code) | &reached(&format!("crate::{}", folder.trim_end_matches('/')), code);
            let used =
                modules.keys().filter(|other| *other != name && words.iter().any(|it| offers[**other].contains(*it)));
            imports.insert(name, used.copied().collect());
        }
        while let Some(leaf) = imports.iter().find(|(_, used)| used.iter().all(|it| !imports.contains_key(it))) {
            imports.remove(*leaf.0);
        }
        found.extend(imports.iter().map(|(name, used)| format!("{folder}{name} imports {used:?}")));
    }
    found
}

#[test]
fn imports_point_one_way() {
    assert_eq!(upward_imports(&sources()), [""; 0]);
}

#[test]
fn no_modules_import_each_other() {
    assert_eq!(circles(&sources()), [""; 0]);
}

#[test]
fn both_checks_notice_a_wrong_import() {
    let files = |list: &[(&str, &str)]| list.iter().map(|(path, code)| (path.to_string(), code.to_string())).collect();
    for code in ["use crate::plan::Change;", "use crate::{names, plan};", "fn f() { crate::plan::codes() }"] {
        assert_eq!(upward_imports(&files(&[("fleet/a.rs", code)])), ["fleet/a.rs imports plan"]);
    }
    let (a, b) = ("use super::B;\npub struct A;", "use super::a::A;\npub struct B;");
    let circle = files(&[("plan/mod.rs", "pub use b::*;"), ("plan/a.rs", a), ("plan/b.rs", b)]);
    assert_eq!(circles(&circle), [r#"plan/a imports ["b"]"#, r#"plan/b imports ["a"]"#]);
}

#[test]
fn an_addon_is_named_only_in_its_folder_the_registry_and_the_stored_format() {
    let files = sources();
    let addons = files.keys().filter_map(|path| path.strip_prefix("addons/")?.strip_suffix("/mod.rs"));
    for addon in addons.filter(|name| !name.contains('/')) {
        let allowed = [
            "addons/mod.rs",
            "addons/registry.rs",
            "addons/others.rs",
            "cli/bundle/fields.yaml",
            "model/state/stored.rs",
            "model/state/addons.rs",
        ];
        let others = files.iter().filter(|(path, _)| !path.starts_with(&format!("addons/{addon}/")));
        // A message may name a field of the spec, or a way out. Kubernetes has its own uses for one word.
        let advice =
            Regex::new(&format!("(spec.addon.|move to ){addon}|external(_?ip|_?name|-dns|-load|_traffic|.metrics)"))
                .unwrap();
        let names_it = |code: &str| advice.replace_all(&code.to_lowercase(), "").contains(addon);
        let strays = others.filter(|(path, code)| !allowed.contains(&path.as_str()) && names_it(code));
        assert_eq!(Vec::from_iter(strays.map(|(path, _)| path)), [""; 0], "these name {addon}");
    }
}

#[test]
fn only_the_machine_and_the_strategies_match_on_a_phase() {
    let has_arm = Regex::new(r"(?m)^[\s(|]*Phase::[^\n]*=>|matches!\([^;]*\bPhase::").unwrap();
    let matching = sources().into_iter().filter(|(_, code)| has_arm.is_match(code)).map(|(path, _)| path);
    let strays = matching.filter(|path| path != "migrate/machine.rs" && !path.starts_with("migrate/strategy/"));
    assert_eq!(Vec::from_iter(strays), [""; 0]);
}
