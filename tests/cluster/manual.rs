//! Runs each `ctl` line of the manual's `sh` blocks on one plane. Those in `console` blocks need an
//! accident or Karmada: they are parsed by a unit test, and run by the tests of their own subject.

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
