//! Running the built binary as a user would, cut off from the machine's own kubeconfig and home.

pub mod crds;

use std::{
    path::Path,
    process::{Command, Output, Stdio},
};

use serde_json::Value;

pub fn words(line: &str) -> Vec<String> {
    shlex::split(line).unwrap()
}

/// `CTL_TEST_BINARY` names another build to test, such as an installed one.
pub fn path() -> std::path::PathBuf {
    std::env::var_os("CTL_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_ctl").into()).into()
}

pub fn ctl(home: &Path) -> Command {
    let mut command = Command::new(path());
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", home).env("USER", "tester");
    command.current_dir(home).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

#[track_caller]
pub fn openssl(folder: &Path, line: &str) {
    let output = Command::new("openssl").args(line.split(' ')).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "openssl {line}: {}", String::from_utf8_lossy(&output.stderr));
}

pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let ran = Self { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) };
        assert!(!ran.stderr.contains("panicked at"), "{ran}");
        // "PRIVATE KEY" in PEM, and in base64 at the start of a file.
        assert!(
            !ran.stderr.contains("PRIVATE KEY") && !ran.stderr.contains("LS0tLS1CRUdJTiBQUklWQVRF"),
            "a key was shown"
        );
        ran
    }
}

impl std::fmt::Display for Ran {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "exit {:?}\n{}{}", self.code, self.stderr, self.stdout)
    }
}

/// Prints the command and its output, which a failing test then shows.
pub fn run(command: &mut Command) -> Ran {
    let ran = Ran::from(command.output().unwrap());
    let shown: String = ran.to_string().chars().take(6000).collect();
    println!("$ ctl {}\n{shown}", command.get_args().map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" "));
    ran
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{self}");
        self
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stdout.contains(text) || self.stderr.contains(text), "expected {text:?} in: {self}");
        self
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        assert!(!self.stdout.contains(text) && !self.stderr.contains(text), "did not expect {text:?} in: {self}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        let object: Value = serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self}"));
        assert!(object["formatVersion"] == 1 && object["reason"].is_string(), "{self}");
        object
    }
}
