//! The testbed's S3 server, and a repository in it.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    process::Command,
    sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard},
};

use serde_json::{Value, json};

use super::{Host, Plane, testbed};
use crate::binary::words;

static SERVER: RwLock<()> = RwLock::new(());

pub struct Store {
    host: &'static Host,
    variables: BTreeMap<String, String>,
    folder: String,
    _turn: Result<RwLockReadGuard<'static, ()>, RwLockWriteGuard<'static, ()>>,
}

impl Store {
    /// A repository that is named after the plane's namespace, where its Secret is made.
    pub fn of(plane: &Plane) -> Self {
        Self::new(plane, Ok(SERVER.read().unwrap_or_else(PoisonError::into_inner)))
    }

    /// For a test that harms the server.
    pub fn alone(plane: &Plane) -> Self {
        Self::new(plane, Err(SERVER.write().unwrap_or_else(PoisonError::into_inner)))
    }

    fn new(plane: &Plane, turn: Result<RwLockReadGuard<'static, ()>, RwLockWriteGuard<'static, ()>>) -> Self {
        let exports = words(&testbed(&["s3", &plane.host.name]));
        let variables = exports.iter().filter_map(|word| word.split_once('='));
        let variables = variables.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        let store = Self { host: plane.host, variables, folder: plane.namespace.clone(), _turn: turn };
        store.act("heal");
        store.give_secret(plane, "restic", "password");
        store
    }

    pub fn give_secret(&self, plane: &Plane, name: &str, password: &str) {
        let mut data = json!({"RESTIC_PASSWORD": password});
        for variable in ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"] {
            data[variable] = json!(self.variables[variable]);
        }
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data});
        plane.host.try_kubectl(&format!("-n {} apply -f -", plane.namespace), &secret.to_string()).unwrap();
    }

    pub fn url(&self) -> String {
        format!("s3:{}/{}/{}", self.variables["AWS_ENDPOINT_URL"], self.variables["S3_BUCKET"], self.folder)
    }

    pub fn flags(&self) -> String {
        format!("--snapshot-repository {} --snapshot-secret restic", self.url())
    }

    /// A line of the manual, for this repository.
    pub fn in_line(&self, line: &str) -> String {
        line.replace("s3:s3.example.com/backups/planes", &self.url())
    }

    /// Where the repository's objects are, as files.
    pub fn path(&self) -> PathBuf {
        self.host.kubeconfig.with_file_name("s3/buckets").join(&self.variables["S3_BUCKET"]).join(&self.folder)
    }

    /// stop, start, cut or heal.
    pub fn act(&self, action: &str) {
        testbed(&["s3", action, &self.host.name]);
    }

    /// With restic on its path, and the repository in its environment.
    pub fn shell(&self, script: &str) -> Command {
        let mut command = Command::new("sh");
        let path = self.variables["PATH"].replace("$PATH", &self.host.path);
        command.env_clear().envs(&self.variables).env("PATH", path).args(["-ec", script]);
        command.env("RESTIC_REPOSITORY", self.url()).env("RESTIC_PASSWORD", "password");
        command.env("RESTIC_CACHE_DIR", self.host.kubeconfig.with_file_name("restic-cache"));
        command
    }

    #[track_caller]
    pub fn restic(&self, line: &str) -> String {
        let output = self.shell(&format!("restic {line}")).output().unwrap();
        assert!(output.status.success(), "restic {line}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// Oldest first, as restic itself lists them.
    pub fn ids(&self) -> Vec<String> {
        let listed: Vec<Value> = serde_json::from_str(&self.restic("snapshots --no-lock --json")).unwrap();
        listed.iter().map(|snapshot| snapshot["id"].as_str().unwrap().to_owned()).collect()
    }
}
