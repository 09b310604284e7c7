//! The CronJob, and the pods that run restic.

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{
    Renderer, engine, images,
    pod::{Step, Volume, shell},
};
use crate::{
    format::{SnapshotCause, names},
    observed::{Manifest, digest},
    spec::{ETCD, Minor, Repository, RepositoryUrl, SNAPSHOT},
};

const SCRIPT: &str = include_str!("../../templates/snapshots/restic.sh");

/// How long a scheduled run may take: until the next is due, within these limits.
const DEADLINE: (Duration, Duration) = (Duration::from_secs(600), Duration::from_secs(6 * 3600));

/// How long a Job of `ctl`'s outlives the last sign of life from `ctl`.
pub const JOB_DEADLINE: Duration = Duration::from_secs(45);

/// Calls a function of the script.
pub fn restic_command(function: &str, arguments: impl IntoIterator<Item = String>) -> Vec<String> {
    shell(SCRIPT, [function.to_owned()].into_iter().chain(arguments))
}

impl Renderer<'_> {
    /// The container is named after the script's function.
    pub(super) fn in_restic(
        &self,
        function: &'static str,
        repository: &Repository,
        arguments: impl IntoIterator<Item = String>,
    ) -> Step {
        // A Secret that is missing shows in the pod's status through `envFrom`, and not through a mount.
        let files =
            Volume::new("restic", "/secret", json!({"secret": {"secretName": repository.secret, "optional": true}}));
        let mut volumes = vec![Volume::empty("tmp", "/tmp"), files];
        let url = match &repository.url {
            // The kubelet would expand `$(NAME)`.
            RepositoryUrl::Store(url) => url.replace('$', "$$"),
            RepositoryUrl::Claim(claim) => {
                volumes.push(Volume::claim("repository", "/repository", claim));
                "/repository".into()
            }
        };
        let more = json!({
            "envFrom": [{"secretRef": {"name": repository.secret}}],
            "env": [{"name": "RESTIC_REPOSITORY", "value": url}, {"name": "RESTIC_CACHE_DIR", "value": "/tmp/cache"}],
        });
        Step {
            name: function,
            image: images::restic(self.spec),
            command: restic_command(function, arguments),
            volumes,
            more: Some(more),
        }
    }

    pub fn snapshot_service(&self) -> Result<Vec<Manifest>> {
        self.manifests("snapshots/service.yaml", &ETCD, json!({"service": names::ETCD_CLIENT}))
    }

    /// `keys` is the revision of its credentials, which stands for all of the plane's keys too.
    pub fn cron_job(&self, keys: &str) -> Result<Option<Manifest>> {
        let Some(schedule) = &self.spec.snapshots.schedule else { return Ok(None) };
        let mut pod = template(self.take(SnapshotCause::Routine, "2m")?);
        pod["metadata"]["labels"][names::COMPONENT] = json!(SNAPSHOT.name);
        pod["metadata"]["annotations"][names::REVISION] = json!(digest(&json!([pod, keys])));
        let (prefix, time_zone) = match self.context.host_version {
            Some(version) if version < Minor::CRON_TZ => ("", None),
            Some(version) if version < Minor::CRON_JOB_TIME_ZONE => ("CRON_TZ=UTC ", None),
            _ => ("", Some("Etc/UTC")),
        };
        let deadline = schedule.period().clamp(DEADLINE.0, DEADLINE.1).as_secs();
        let values = json!({"schedule": format!("{prefix}{schedule}"), "time_zone": time_zone, "deadline": deadline, "pod": pod});
        Ok(self.manifests("snapshots/cronjob.yaml", &SNAPSHOT, values)?.pop())
    }

    /// Someone waits for it, so it leaves old snapshots to the next run if the repository is busy.
    pub fn snapshot_pod(&self, cause: SnapshotCause) -> Result<Manifest> {
        Ok(Manifest::new(self.take(cause, "0s")?)?)
    }

    fn take(&self, cause: SnapshotCause, patience: &str) -> Result<Value> {
        let (repository, namespace) =
            (self.spec.repository().context("the plane has no repository")?, &self.context.namespace);
        let endpoint = format!("--endpoints=https://{}.{namespace}.svc:2379", names::ETCD_CLIENT);
        let save = [
            "etcdctl",
            &endpoint,
            "--cacert=/pki/etcd-ca.crt",
            "--cert=/pki/etcd-client.crt",
            "--key=/pki/etcd-client.key",
            "--dial-timeout=30s",
            "snapshot",
            "save",
            "/snapshot/snapshot.db",
        ];
        let folder = Volume::empty("snapshot", "/snapshot");
        let certificates = Volume::secret("certs", "/pki", &names::certificates_secret(SNAPSHOT.name));
        let save = self.in_etcd("save", save.map(str::to_owned).into()).mounting([folder.clone(), certificates]);
        let tags = format!(
            "ctl,namespace={namespace}{}",
            if cause == SnapshotCause::BeforeUpgrade { ",before-upgrade" } else { "" }
        );
        let keep = self.spec.snapshots.keep.clone().unwrap_or_default().flags();
        let field = json!({"fieldPath": format!("metadata.annotations['{}']", names::BACKUP_CONTENTS)});
        let contents = Volume::new(
            "plane",
            "/plane",
            json!({"downwardAPI": {"items": [{"path": "plane.json", "fieldRef": field}]}}),
        );
        let take = self.in_restic(
            "take",
            &repository,
            [self.record.id.0.clone(), tags, patience.to_owned()].into_iter().chain(keep),
        );
        let take = take.mounting([folder, contents, Volume::secret("keys", "/keys", names::KEYS)]);
        let mut pod = self.pod(&[save], &[take], None, None)?;
        pod["metadata"]["annotations"][names::BACKUP_CONTENTS] = json!(self.contents().to_string());
        pod["spec"]["terminationGracePeriodSeconds"] = json!(10);
        if let Some(resources) = &self.spec.snapshots.resources {
            for list in ["initContainers", "containers"] {
                pod["spec"][list][0]["resources"] = json!(resources);
            }
        }
        Ok(pod)
    }

    /// A backup's `plane.json`, but for the time and the keys, which the pod adds. It cannot ask etcd anything, and
    /// may run during an upgrade, so the revision is a lower bound and the versions an upper one.
    fn contents(&self) -> Value {
        json!({
            "format": if self.record.encryption.is_some() || self.record.rotation.is_some() { 2 } else { self.spec.oldest_format() },
            "id": self.record.id,
            "namespace": self.context.namespace,
            "revision": self.record.revision_floor,
            "ran": self.record.last_run.or_newer(self.spec),
            "spec": self.spec,
            "joined": self.spec.profile.member_clusters().map_or(json!([]), |_| Value::Null),
        })
    }

    /// Ends well only if the repository is there, or could be made, and takes writes.
    pub fn repository_check(&self, repository: &Repository) -> Result<Manifest> {
        self.helper(vec![self.in_restic("prepare", repository, [])], None, None)
    }

    /// Its pod waits for commands.
    pub fn repository_reader(&self, name: &str, repository: &Repository) -> Result<Manifest> {
        self.job(name, self.pod(&[], &[self.in_restic("idle", repository, [])], None, None)?)
    }

    /// It is no part of any plane, so it needs no lock and no command waits for it.
    pub(super) fn job(&self, name: &str, pod: Value) -> Result<Manifest> {
        let mut pod = template(pod);
        json_patch::merge(&mut pod["metadata"]["labels"], &json!({names::PLANE_ID: null}));
        let values = json!({"job": name, "deadline": JOB_DEADLINE.as_secs(), "pod": pod});
        Ok(Manifest::new(engine::document("snapshots/job.yaml", &values)?)?)
    }
}

/// A mesh's proxy would keep the Job from ending, and does not run yet while the first steps do.
fn template(mut pod: Value) -> Value {
    let mut template = json!({"metadata": {"labels": {"sidecar.istio.io/inject": "false"}, "annotations": {"linkerd.io/inject": "disabled"}}});
    pod["metadata"]["name"] = Value::Null;
    json_patch::merge(&mut template, &json!({"metadata": pod["metadata"], "spec": pod["spec"]}));
    template
}
