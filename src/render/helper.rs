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
    observed::{Manifest, Pod},
    spec::ETCD,
};
use serde_json::Value;

#[derive(Serialize)]
struct Step {
    name: &'static str,
    image: String,
    command: Vec<String>,
    mounts: bool,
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
/// That of a pod which left a running member's volume alone, because SELinux would have relabelled it. It is EACCES's.
pub const SELINUX: i32 = 13;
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
        self.helper(steps.into(), Some(&restore.ordinal.claim()), None)
    }

    pub fn data_dir_pruner(&self, claim: &str, member: &Pod, keep: &[DataGeneration]) -> Result<Manifest> {
        let script = r#"cd "$1"; shift; for kept; do [ -d "$kept" ] && found=1; done; [ "$found" ]
            for folder in *; do case " $* " in *" $folder "*) ;; *) rm -rf "./$folder" ;; esac; done"#;
        let arguments = [format!("{MOUNT}/{}", self.record.id)]
            .into_iter()
            .chain(keep.iter().map(|generation| generation.0.to_string()));
        self.helper(vec![self.in_helper("prune", shell(script, arguments))], Some(claim), Some(member))
    }

    /// Ends well only if the host can run both images that `data_loader` needs.
    pub fn image_check_pod(&self) -> Result<Manifest> {
        let version = vec![images::restore_tool(self.spec).to_owned(), "version".into()];
        self.helper(vec![self.in_helper("shell", shell("true", [])), self.in_etcd("tool", version)], None, None)
    }

    /// Ends well only if the volume has room for the database that `restore` starts from: the volume that it
    /// is loaded on for two copies, and any other for one. `size` is that of a backup's snapshot.
    pub fn space_check(
        &self,
        restore: &RestoreTask,
        size: u64,
        ordinal: Ordinal,
        member: Option<&Pod>,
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
        self.helper(vec![self.in_helper("space", shell(script, arguments))], Some(&ordinal.claim()), member)
    }

    /// The first consumer of a new claim, which decides where its volume is made.
    pub fn first_consumer(&self, ordinal: Ordinal) -> Result<Manifest> {
        self.helper(vec![self.in_helper("provision", shell("true", []))], Some(&ordinal.claim()), None)
    }

    /// etcd's own, narrowed to the places that are meant for the volume of `claim`.
    fn node_affinity(&self, claim: Option<&str>) -> Value {
        const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
        let mut affinity = json!(self.spec.components.of(&ETCD).affinity)["nodeAffinity"].take();
        let places = claim.and_then(Ordinal::from_claim).and_then(|ordinal| self.context.placement.get(&ordinal));
        let Some(key) = self.spec.failure_tolerance.topology_key() else { return affinity };
        let own = places.map_or(
            json!({"key": key, "operator": "Exists"}),
            |places| json!({"key": key, "operator": "In", "values": places}),
        );
        let mut terms = affinity[REQUIRED]["nodeSelectorTerms"].as_array().cloned().unwrap_or(vec![json!({})]);
        for term in &mut terms {
            let others = term["matchExpressions"].as_array().cloned().unwrap_or_default();
            term["matchExpressions"] = [own.clone()].into_iter().chain(others).collect();
        }
        affinity[REQUIRED] = json!({"nodeSelectorTerms": terms});
        affinity
    }

    /// Stands inside the host, from where an external etcd can be reached.
    pub fn relay(&self) -> Result<Manifest> {
        self.helper(vec![self.in_helper("relay", shell("exec sleep 21600", []))], None, None)
    }

    fn in_helper(&self, name: &'static str, command: Vec<String>) -> Step {
        Step { name, image: images::helper(self.spec), command, mounts: true }
    }

    fn in_etcd(&self, name: &'static str, command: Vec<String>) -> Step {
        Step { name, image: images::of(&ETCD, self.spec), command, mounts: true }
    }

    /// It is placed, labelled and sized like etcd, so whatever admits a member admits it, and a new volume is made
    /// where a member can use it. A volume that `member` uses can be mounted again only on that pod's node.
    fn helper(&self, mut steps: Vec<Step>, claim: Option<&str>, member: Option<&Pod>) -> Result<Manifest> {
        let etcd = self.spec.components.of(&ETCD);
        let level = member.and_then(|pod| pod.se_linux_level.as_ref());
        // A pod without a level gets one at random, and a container that mounts a volume relabels all of it.
        if member.is_some_and(|pod| pod.node.is_some()) && level.is_none() {
            let check = shell(r#"if grep -qs :s0 /proc/self/attr/current; then exit "$1"; fi"#, [SELINUX.to_string()]);
            steps.insert(0, Step { mounts: false, ..self.in_helper("selinux", check) });
        }
        let (mut labels, mut annotations) = (json!(etcd.labels), json!(etcd.annotations));
        json_patch::merge(&mut labels, &self.record.id.labels(names::HELPER));
        annotations[names::CONTAINERS] = json!(Vec::from_iter(steps.iter().map(|step| step.name)).join(","));
        let set = self.workload(&ETCD, json!({"policy": null}))?;
        let values = json!({
            "labels": labels,
            "annotations": annotations,
            "steps": steps,
            "claim": claim,
            "node": member.and_then(|pod| pod.node.as_ref()),
            "level": level.or(self.spec.security.se_linux_level.as_ref()),
            "node_selector": etcd.node_selector,
            "tolerations": etcd.tolerations,
            "priority_class": etcd.priority_class_name,
            "node_affinity": self.node_affinity(claim),
            "resources": set["spec"]["template"]["spec"]["containers"][0]["resources"],
        });
        Ok(Manifest::new(engine::document("etcd/helper.yaml", &self.values(&ETCD, values))?)?)
    }
}
