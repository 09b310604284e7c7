//! The binary without a cluster.

#[path = "../support/mod.rs"]
mod binary;
mod command_line;
mod files;
mod karmada;

use std::fs;

use binary::Ran;
use serde_json::Value;
use tempfile::TempDir;

struct Home(TempDir);

impl Home {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn with(name: &str, content: impl AsRef<[u8]>) -> Self {
        let home = Self::new();
        home.write(name, content);
        home
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), content).unwrap();
    }

    fn command(&self, line: &str) -> std::process::Command {
        let mut command = binary::ctl(self.0.path());
        command.args(binary::words(line));
        command
    }

    fn ctl(&self, line: &str) -> Ran {
        binary::run(&mut self.command(line))
    }

    fn render(&self, flags: &str) -> Value {
        self.ctl(&format!("render -o json {flags}")).ok().json()["items"].take()
    }
}

fn find<'a>(manifests: &'a Value, kind: &str, name: &str) -> &'a Value {
    manifests
        .as_array()
        .unwrap()
        .iter()
        .find(|manifest| manifest["kind"] == kind && manifest["metadata"]["name"] == name)
        .unwrap()
}
