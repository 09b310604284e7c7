//! The manual's commands are run: those of `sh` blocks here, on one plane, and those of `console` blocks,
//! which need an accident or Karmada, by the tests of their subject.

use std::fs;

use crate::support::{
    Plane,
    examples::{self, blocks},
    on_new,
};

#[test]
#[ignore = "runs with --all"]
fn its_commands_work() {
    let plane = Plane::install(on_new(), "");
    fs::write(plane.file("plane.yaml"), &blocks("docs/configuration.md", "yaml")[0]).unwrap();
    for page in ["configuration", "scripting", "storage", "backup", "upgrades"] {
        let script = blocks(&format!("docs/{page}.md"), "sh").concat();
        assert!(!script.is_empty(), "{page}");
        for line in script.lines().map(|line| line.strip_prefix("ctl ").unwrap()) {
            let ran = plane.ctl(line);
            if ran.stderr.contains("add --yes") { plane.ctl(&format!("{line} --yes")) } else { ran }.ok();
        }
    }
    plane.assert_serves(3);
}

#[test]
fn every_console_command_is_given_to_the_test_of_its_subject() {
    let docs = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/docs")).unwrap();
    let pages = docs.map(|page| format!("docs/{}", page.unwrap().file_name().display()));
    for page in pages.filter(|page| page.ends_with(".md")).chain(["README.md".to_owned()]) {
        let listed = examples::ALL.iter().filter(|(of, _)| *of == page);
        let given = listed.map(|(page, start)| examples::line(page, start)).collect::<Vec<_>>();
        assert_eq!(given, examples::lines(&page), "list each command of {page} in support/examples.rs, in order");
    }
}
