//! The order of the folders, which docs/architecture.md explains.

use std::{fs, path::Path};

/// Each may import only those before it, and these three.
const LAYERS: [&str; 14] = [
    "spec",
    "format",
    "observed",
    "pki",
    "render",
    "compat",
    "reconcile",
    "operation",
    "report",
    "engine",
    "world",
    "ui",
    "cli",
    "sim",
];
const OPEN_TO_ALL: [&str; 3] = ["failure", "event", "words"];
const I_O: [&str; 8] =
    ["tokio::", "kube::", "std::fs", "std::env", "std::process", "Instant::now", "Timestamp::now", "println!"];

/// Without the unit tests.
fn sources(folder: &Path) -> Vec<(String, String)> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let read =
        |path: &Path| fs::read_to_string(path).unwrap().split("#[cfg(test)]\nmod tests {").next().unwrap().to_owned();
    paths
        .filter(|path| !path.ends_with("tests.rs"))
        .flat_map(|path| if path.is_dir() { sources(&path) } else { vec![(path.display().to_string(), read(&path))] })
        .collect()
}

/// The first name of each path that starts at `crate`.
fn imports(source: &str) -> Vec<String> {
    let first_name =
        |path: &str| path.trim_start().chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect::<String>();
    let mut found = Vec::new();
    for rest in source.split("crate::").skip(1) {
        let mut depth = 0;
        found.push(first_name(rest));
        for (at, character) in rest.char_indices().take_while(|_| rest.starts_with('{')) {
            depth += i32::from(character == '{') - i32::from(character == '}');
            match (depth, character) {
                (0, _) => break,
                (1, '{' | ',') => found.push(first_name(&rest[at + 1..])),
                _ => {}
            }
        }
    }
    found.retain(|name| !name.is_empty());
    found
}

#[test]
fn imports_are_found_in_every_spelling() {
    assert_eq!(imports("use crate::{a::{x, y}, b, c::z};\nfn f() { crate::d::g({ 1 }, e) }"), ["a", "b", "c", "d"]);
}

#[test]
fn a_folder_imports_only_those_above_it_and_the_pure_ones_do_no_io() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    for entry in fs::read_dir(&root).unwrap().map(Result::unwrap).filter(|entry| entry.path().is_dir()) {
        let name = entry.file_name().into_string().unwrap();
        assert!(LAYERS.contains(&&*name) || name == "tests", "{name} has no place in the order");
    }
    let mut faults = Vec::new();
    for (index, layer) in LAYERS.into_iter().enumerate() {
        for (path, source) in sources(&root.join(layer)) {
            let is_allowed = |name: &str| {
                (LAYERS[..=index].contains(&name) || OPEN_TO_ALL.contains(&name))
                    && (name != "compat" || layer == "world")
            };
            faults.extend(
                imports(&source).iter().filter(|name| !is_allowed(name)).map(|name| format!("{path} imports {name}")),
            );
            let is_pure = !["world", "ui", "cli", "sim"].contains(&layer);
            faults.extend(
                I_O.iter().filter(|word| is_pure && source.contains(*word)).map(|word| format!("{path} uses {word}")),
            );
        }
    }
    assert_eq!(faults, [] as [String; 0]);
}
