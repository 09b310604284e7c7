//! The manual's commands are run: those of `sh` blocks here, on one plane, and those of `console` blocks,
//! which need an accident or Karmada, by the tests of their subject.

use std::fs;

use crate::support::{Plane, on_new};

fn blocks(page: &str, language: &str) -> Vec<String> {
    let text = fs::read_to_string(format!("{}/docs/{page}.md", env!("CARGO_MANIFEST_DIR"))).unwrap();
    text.split(&format!("```{language}\n")).skip(1).map(|rest| rest.split("```").next().unwrap().to_owned()).collect()
}

#[test]
#[ignore = "runs with --all"]
fn its_commands_work() {
    let plane = Plane::install(on_new(), "");
    fs::write(plane.file("plane.yaml"), &blocks("configuration", "yaml")[0]).unwrap();
    for page in ["configuration", "scripting", "storage", "backup", "upgrades"] {
        let script = blocks(page, "sh").concat();
        assert!(!script.is_empty(), "{page}");
        for line in script.lines().map(|line| line.strip_prefix("ctl ").unwrap()) {
            let ran = plane.ctl(line);
            if ran.stderr.contains("add --yes") { plane.ctl(&format!("{line} --yes")) } else { ran }.ok();
        }
    }
    plane.assert_serves(3);
}

#[test]
fn the_tests_of_each_subject_run_its_other_commands() {
    let sources = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster")).unwrap();
    let flat =
        |text: &str| text.replace("\\\n", " ").split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
    let tests = flat(&sources.filter_map(|file| fs::read_to_string(file.unwrap().path()).ok()).collect::<String>());
    for page in ["../README", "backup", "karmada", "upgrades"] {
        let session = flat(&blocks(page, "console").concat());
        let lines: Vec<&str> = session.lines().filter_map(|line| line.strip_prefix("$ ctl ")).collect();
        assert!(!lines.is_empty(), "{page}");
        for line in lines {
            // Each test has a namespace of its own.
            let namespace = line.split_once(" -n ").map(|(_, rest)| format!(" -n {}", rest.split(' ').next().unwrap()));
            let line = namespace.map_or(line.to_owned(), |flag| line.replace(&flag, ""));
            assert!(tests.contains(&format!("\"{line}")), "no test runs this line of {page}: {line}");
        }
    }
}
