//! The testbed's hosts. Each starts when a test first asks for it, and `scripts/test` stops them.

use std::{
    env,
    io::{BufRead, BufReader, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::LazyLock,
};

use serde_json::Value;

use crate::binary::words;

pub struct Host {
    pub name: String,
    pub kubeconfig: PathBuf,
    pub path: String,
    pub etcd_version: Option<String>,
    /// Whether it takes `persistentVolumeClaimRetentionPolicy`.
    pub native: bool,
}

pub const TESTBED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/testbed/testbed");
const OWN_CLUSTER: &str = "CTL_TEST_KUBECONFIG";

pub fn testbed(arguments: &[&str]) -> String {
    let output = Command::new(TESTBED).args(arguments).output().unwrap();
    assert!(output.status.success(), "testbed {arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn start(name: &str, version: &str, gates: &str, native: bool) -> Host {
    assert!(
        env::var_os(OWN_CLUSTER).is_none(),
        "this test needs the testbed; with {OWN_CLUSTER}, run only the portable ones"
    );
    let name = format!("test-{}", name.trim_start_matches("on_"));
    let kubeconfig = PathBuf::from(testbed(&["up", &name, version, gates]).trim());
    let etcd_version = testbed(&["env", &name])
        .lines()
        .find_map(|line| line.strip_prefix("export CTL_ETCD_VERSION="))
        .map(str::to_owned);
    let path = format!("{}:{}", kubeconfig.with_file_name("bin").display(), env::var("PATH").unwrap());
    Host { name, kubeconfig, path, etcd_version, native }
}

macro_rules! hosts {
    ($($name:ident: $version:literal, $gates:literal, $native:literal;)*) => {$(
        pub fn $name() -> &'static Host {
            static HOST: LazyLock<Host> = LazyLock::new(|| start(stringify!($name), $version, $gates, $native));
            &HOST
        }
    )*};
}

hosts! {
    on_ancient: "1.21.2", "", false;
    on_old: "1.25.3", "", false;
    on_alpha: "1.25.3", "StatefulSetAutoDeletePVC=true", true;
    on_gateoff: "1.29.4", "StatefulSetAutoDeletePVC=false", false;
    on_beta: "1.29.4", "", true;
    on_new: "1.34.3", "", true;
    on_crowded: "1.34.3", "", true;
    on_lost: "1.34.3", "", true;
    on_zoned: "1.34.3", "", true;
    on_aged: "1.25.3", "", false;
}

/// The disposable cluster that was named, or else the testbed. Never the current kubeconfig.
pub fn on_any() -> &'static Host {
    static OWN: LazyLock<Option<Host>> = LazyLock::new(|| {
        let kubeconfig = Path::new(&env::var_os(OWN_CLUSTER)?).canonicalize().unwrap();
        Some(Host {
            name: "own".into(),
            kubeconfig,
            path: env::var("PATH").unwrap(),
            etcd_version: env::var("CTL_ETCD_VERSION").ok(),
            native: true,
        })
    });
    OWN.as_ref().unwrap_or_else(|| on_new())
}

impl Host {
    pub fn try_kubectl(&self, line: &str, input: &str) -> Result<String, String> {
        let mut command = Command::new("kubectl");
        command.env("PATH", &self.path).env("KUBECONFIG", &self.kubeconfig).args(words(line));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
        let output = child.wait_with_output().unwrap();
        if output.status.success() {
            Ok(String::from_utf8(output.stdout).unwrap())
        } else {
            Err(String::from_utf8_lossy(&output.stderr).into_owned())
        }
    }

    #[track_caller]
    pub fn kubectl(&self, line: &str) -> String {
        self.try_kubectl(line, "").unwrap_or_else(|error| panic!("kubectl {line}: {error}"))
    }

    pub fn get(&self, what: &str) -> Value {
        serde_json::from_str(&self.kubectl(&format!("get {what} -o json"))).unwrap()
    }

    /// The folder that holds a volume's data.
    pub fn disk(&self, volume: &str) -> PathBuf {
        let path = self.kubectl(&format!("get pv {volume} -o jsonpath={{.spec.hostPath.path}}"));
        self.kubeconfig.with_file_name("volumes").join(Path::new(&path).file_name().unwrap())
    }

    fn audit_log(&self) -> PathBuf {
        self.kubeconfig.with_file_name("log").join("audit.log")
    }

    pub fn audit_length(&self) -> u64 {
        self.audit_log().metadata().map_or(0, |log| log.len())
    }

    /// The requests since the log had the length `from` whose line holds `needle`, in the order in which they ended.
    pub fn audit(&self, from: u64, needle: &str) -> Vec<Value> {
        let mut log = std::fs::File::open(self.audit_log()).unwrap();
        log.seek(SeekFrom::Start(from)).unwrap();
        BufReader::new(log)
            .lines()
            .map_while(Result::ok)
            .filter(|line| line.contains(needle))
            .filter_map(|line| serde_json::from_str(&line).ok())
            .collect()
    }
}
