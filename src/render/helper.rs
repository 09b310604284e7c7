//! Short-lived pods for what etcd's own image cannot do, having no shell. Values reach a script as
//! arguments, never as part of its text.

use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use super::{
    Renderer, engine,
    etcd::{MOUNT, data_folder},
    images,
};
use crate::{
    format::{DataGeneration, Ordinal, PlaneId, RestoreTask, Source, names},
    observed::Manifest,
    spec::ETCD,
};

#[derive(Serialize)]
struct Step {
    name: &'static str,
    image: String,
    command: Vec<String>,
}

/// How a snapshot gets into the pod that loads it.
pub struct Upload;

impl Upload {
    pub const CONTAINER: &str = "receive";

    /// Reads a known length, because hosts before 1.30 cannot close a command's input.
    pub fn command(id: &PlaneId, size: u64) -> Vec<String> {
        let script = r#"until [ -e "$1/open" ]; do sleep 0.1; done
            dd of="$1/snapshot.db" bs=1048576 count="$2" iflag=count_bytes,fullblock conv=fsync 2>/dev/null
            [ "$(stat -c %s "$1/snapshot.db")" = "$2" ]; echo received; touch "$1/received""#;
        shell(script, [workspace(id), size.to_string()])
    }
}

/// The exit code of `space_check` for a volume that has too little room. It is ENOSPC's number.
pub const NO_SPACE: i32 = 28;
/// etcd allocates one file of its write-ahead log and the next.
const WAL_KIBIBYTES: u64 = 128 << 10;

fn workspace(id: &PlaneId) -> String {
    format!("{MOUNT}/{id}/incoming")
}

fn shell(script: &str, arguments: impl IntoIterator<Item = String>) -> Vec<String> {
    ["sh", "-ec", script, "sh"].into_iter().map(str::to_owned).chain(arguments).collect()
}

impl Renderer<'_> {
    /// The folder gets its name last, so a cut-off attempt leaves nothing that etcd would start from.
    pub fn data_loader(&self, restore: &RestoreTask) -> Result<Manifest> {
        let (id, member) = (&self.record.id, restore.ordinal.name());
        let (work, peer) = (workspace(id), restore.ordinal.peer_url(&self.context.namespace));
        let mut tool = vec![
            images::restore_tool(self.spec).to_owned(),
            "snapshot".into(),
            "restore".into(),
            format!("{work}/snapshot.db"),
            format!("--data-dir={work}/data"),
            format!("--name={member}"),
            format!("--initial-cluster={member}={peer}"),
            format!("--initial-advertise-peer-urls={peer}"),
            format!("--initial-cluster-token={id}-{}", restore.generation.0),
            format!("--bump-revision={}", restore.bump),
            "--mark-compacted".into(),
        ];
        let receive = match restore.source {
            Source::Snapshot(_) => shell(
                r#"rm -rf "$1"; mkdir -p "$1"; touch "$1/open"; until [ -e "$1/received" ]; do sleep 0.1; done"#,
                [work.clone()],
            ),
            Source::Folder(generation) => {
                tool.push("--skip-hash-check".into());
                shell(
                    r#"rm -rf "$1"; mkdir -p "$1"; cp "$2/member/snap/db" "$1/snapshot.db""#,
                    [work.clone(), data_folder(id, generation)],
                )
            }
        };
        let finish = shell(
            r#"rm -rf "$2"; mv "$1/data" "$2"; rm -rf "$1"; sync "$2/..""#,
            [work, data_folder(id, restore.generation)],
        );
        let steps = [
            self.in_helper(Upload::CONTAINER, receive),
            self.in_etcd("restore", tool),
            self.in_helper("finish", finish),
        ];
        self.helper(&steps, Some(&restore.ordinal.claim()), None)
    }

    /// A volume that is in use can be mounted again only on the same `node`.
    pub fn data_dir_pruner(&self, claim: &str, node: &str, keep: &[DataGeneration]) -> Result<Manifest> {
        let script = r#"cd "$1"; shift; for kept; do [ -d "$kept" ] && found=1; done; [ "$found" ]
            for folder in *; do case " $* " in *" $folder "*) ;; *) rm -rf "./$folder" ;; esac; done"#;
        let arguments = [format!("{MOUNT}/{}", self.record.id)]
            .into_iter()
            .chain(keep.iter().map(|generation| generation.0.to_string()));
        self.helper(&[self.in_helper("prune", shell(script, arguments))], Some(claim), Some(node))
    }

    /// Ends well only if the host can run both images that `data_loader` needs.
    pub fn image_check_pod(&self) -> Result<Manifest> {
        let version = vec![images::restore_tool(self.spec).to_owned(), "version".into()];
        self.helper(&[self.in_helper("shell", shell("true", [])), self.in_etcd("tool", version)], None, None)
    }

    /// Ends well only if the volume has room for the database that `restore` starts from: the volume that it
    /// is loaded on for two copies, and any other for one. `size` is that of a backup's snapshot.
    pub fn space_check(
        &self,
        restore: &RestoreTask,
        size: u64,
        ordinal: Ordinal,
        node: Option<&str>,
    ) -> Result<Manifest> {
        let script = r#"size=$3; [ ! -e "$2" ] || size=$(stat -c %s "$2")
            left=0; [ ! -d "$1" ] || left=$(du -sk "$1" | cut -f1)
            free=$(($(stat -fc '%a * %S' "$7") / 1024 + left)); need=$((size * $4 / 1024 + $5))
            [ "$free" -ge "$need" ] || { echo "$((free / 1024)) MiB are free, and $((need / 1024)) MiB are needed"; exit "$6"; }"#;
        let database = match restore.source {
            Source::Folder(generation) => format!("{}/member/snap/db", data_folder(&self.record.id, generation)),
            Source::Snapshot(_) => String::new(),
        };
        let copies = if ordinal == restore.ordinal { 2 } else { 1 };
        let numbers = [size, copies, WAL_KIBIBYTES, NO_SPACE as u64].map(|number| number.to_string());
        let arguments = [workspace(&self.record.id), database].into_iter().chain(numbers).chain([MOUNT.to_owned()]);
        self.helper(&[self.in_helper("space", shell(script, arguments))], Some(&ordinal.claim()), node)
    }

    /// Stands inside the host, from where an external etcd can be reached.
    pub fn relay(&self) -> Result<Manifest> {
        self.helper(&[self.in_helper("relay", shell("exec sleep 21600", []))], None, None)
    }

    fn in_helper(&self, name: &'static str, command: Vec<String>) -> Step {
        Step { name, image: images::helper(self.spec), command }
    }

    fn in_etcd(&self, name: &'static str, command: Vec<String>) -> Step {
        Step { name, image: images::of(&ETCD, self.spec), command }
    }

    /// It is placed and sized like etcd, so it runs wherever a member may, and a new volume is made there.
    fn helper(&self, steps: &[Step], claim: Option<&str>, node: Option<&str>) -> Result<Manifest> {
        let etcd = self.spec.components.of(&ETCD);
        let limits = json!(etcd.resources.as_ref().and_then(|resources| resources.limits.as_ref()));
        let values = json!({
            "labels": self.record.id.labels(names::HELPER),
            "steps": steps,
            "claim": claim,
            "node": node,
            "node_selector": etcd.node_selector,
            "tolerations": etcd.tolerations,
            "node_affinity": etcd.affinity.as_ref().and_then(|affinity| affinity.node_affinity.as_ref()),
            "resources": {"requests": {"cpu": "10m", "memory": "16Mi"}, "limits": limits},
        });
        Ok(Manifest::new(engine::document("etcd/helper.yaml", &self.values(&ETCD, values))?)?)
    }
}
