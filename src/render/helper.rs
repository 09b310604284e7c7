//! Short-lived pods for what etcd's own image cannot do, having no shell. Values reach a script as
//! arguments, never as part of its text.

use anyhow::Result;

use super::{
    Renderer,
    etcd::{MOUNT, data_folder},
    images,
    pod::{Step, shell},
};
use crate::{
    format::{DataGeneration, Ordinal, PlaneId, RestoreTask, SnapshotId, Source},
    observed::{Manifest, Pod},
    spec::Repository,
};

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

pub(super) fn workspace(id: &PlaneId) -> String {
    format!("{MOUNT}/{id}/incoming")
}

impl Renderer<'_> {
    /// The folder gets its name last, so a cut-off attempt leaves nothing that etcd would start from.
    pub fn data_loader(&self, restore: &RestoreTask, repository: Option<&Repository>) -> Result<Manifest> {
        let (id, member) = (&self.record.id, restore.ordinal.name());
        let (work, peer, claim) =
            (workspace(id), restore.ordinal.peer_url(&self.context.namespace), restore.ordinal.claim());
        let mut flags = vec![
            format!("--initial-cluster-token={id}-{}", restore.generation.0),
            format!("--bump-revision={}", restore.bump),
            "--mark-compacted".into(),
        ];
        let receive = match &restore.source {
            Source::Snapshot(source) => self.receive(source, repository),
            Source::Folder(generation) => {
                flags.push("--skip-hash-check".into());
                let script = r#"rm -rf "$1"; mkdir -p "$1"; cp "$2/member/snap/db" "$1/snapshot.db""#;
                self.in_helper("copy", shell(script, [work.clone(), data_folder(id, *generation)]))
            }
        };
        let finish = shell(
            r#"rm -rf "$2"; mv "$1/data" "$2"; rm -rf "$1"; sync "$2/..""#,
            [work, data_folder(id, restore.generation)],
        );
        let steps = [receive, self.restore_step(&member, &peer, flags), self.in_helper("finish", finish)];
        self.helper(steps.into(), Some(&claim), None)
    }

    /// Puts the database of a backup file, or of a snapshot, into the workspace.
    pub(super) fn receive(&self, source: &str, repository: Option<&Repository>) -> Step {
        let work = workspace(&self.record.id);
        match SnapshotId::from_source(source).zip(repository) {
            Some((id, repository)) => self.in_restic("fetch", repository, [id.0, work]),
            None => {
                let script =
                    r#"rm -rf "$1"; mkdir -p "$1"; touch "$1/open"; until [ -e "$1/received" ]; do sleep 0.1; done"#;
                self.in_helper(Upload::CONTAINER, shell(script, [work]))
            }
        }
    }

    /// Makes a data folder of that database, in the workspace too.
    pub(super) fn restore_step(&self, member: &str, peer: &str, flags: Vec<String>) -> Step {
        let work = workspace(&self.record.id);
        let tool = [
            images::restore_tool(self.spec).to_owned(),
            "snapshot".into(),
            "restore".into(),
            format!("{work}/snapshot.db"),
            format!("--data-dir={work}/data"),
            format!("--name={member}"),
            format!("--initial-cluster={member}={peer}"),
            format!("--initial-advertise-peer-urls={peer}"),
        ];
        self.in_etcd("restore", tool.into_iter().chain(flags).collect())
    }

    pub fn data_dir_pruner(&self, claim: &str, member: &Pod, keep: &[DataGeneration]) -> Result<Manifest> {
        let script = r#"cd "$1"; shift; for kept; do [ -d "$kept" ] && found=1; done; [ "$found" ]
            for folder in *; do case " $* " in *" $folder "*) ;; *) rm -rf "./$folder" ;; esac; done"#;
        let arguments = [format!("{MOUNT}/{}", self.record.id)]
            .into_iter()
            .chain(keep.iter().map(|generation| generation.0.to_string()));
        self.helper(vec![self.in_helper("prune", shell(script, arguments))], Some(claim), Some(member))
    }

    /// Ends well only if the host can run the images that `data_loader` needs, and a snapshot can be read to its end.
    pub fn image_check_pod(&self, snapshot: Option<(SnapshotId, &Repository)>) -> Result<Manifest> {
        let version = vec![images::restore_tool(self.spec).to_owned(), "version".into()];
        let mut steps = vec![self.in_helper("shell", shell("true", [])), self.in_etcd("tool", version)];
        steps.extend(snapshot.map(|(id, repository)| self.in_restic("check", repository, [id.0])));
        self.helper(steps, None, None)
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

    /// Stands inside the host, from where an external etcd can be reached.
    pub fn relay(&self) -> Result<Manifest> {
        self.helper(vec![self.in_helper("relay", shell("exec sleep 21600", []))], None, None)
    }
}
