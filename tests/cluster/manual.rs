//! The manual's commands are run: those of `sh` blocks here, on one plane, and those of `console` blocks,
//! which need an accident or Karmada, by the tests of their subject. The tutorial runs here, on a plane of its own.

use std::fs;

use crate::support::{
    Plane,
    examples::{self, blocks},
    on_new,
};

const TUTORIAL: &str = "docs/getting-started.md";

/// Answers with `--yes` where the reader would be asked.
fn run_confirmed(plane: &Plane, line: &str) {
    let ran = plane.ctl(line);
    if ran.stderr.contains("add --yes") { plane.ctl(&format!("{line} --yes")) } else { ran }.ok();
}

#[test]
#[ignore = "runs with --all"]
fn getting_started_works_from_start_to_end() {
    let plane = Plane::new(on_new());
    for line in examples::lines(TUTORIAL) {
        run_confirmed(&plane, &line);
    }
    assert!(plane.file("demo.tar").exists());
    assert!(plane.host.try_kubectl(&format!("get namespace {}", plane.namespace), "").is_err());
}

#[test]
#[ignore = "runs with --all"]
fn its_commands_work() {
    let plane = Plane::install(on_new(), "");
    fs::write(plane.file("plane.yaml"), &blocks("docs/configuration.md", "yaml")[0]).unwrap();
    for page in ["configuration", "scripting", "storage", "backup", "upgrades"] {
        let script = blocks(&format!("docs/{page}.md"), "sh").concat();
        assert!(!script.is_empty(), "{page}");
        for line in script.lines().map(|line| line.strip_prefix("ctl ").unwrap()) {
            run_confirmed(&plane, line);
        }
    }
    plane.assert_serves(3);
}

#[test]
fn every_console_command_is_given_to_the_test_of_its_subject() {
    let docs = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/docs")).unwrap();
    let pages = docs.map(|page| format!("docs/{}", page.unwrap().file_name().display()));
    for page in pages.filter(|page| page.ends_with(".md") && page != TUTORIAL).chain(["README.md".to_owned()]) {
        let listed = examples::ALL.iter().filter(|(of, _)| *of == page);
        let given = listed.map(|(page, start)| examples::line(page, start)).collect::<Vec<_>>();
        assert_eq!(given, examples::lines(&page), "list each command of {page} in support/examples.rs, in order");
    }
}
