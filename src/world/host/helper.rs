//! Running a short-lived pod, and commands in it.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use kube::api::AttachParams;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{
    Host, Write,
    api::root_cause,
    diagnose,
    tunnel::{self, Tunnel},
};
use crate::{
    failure::{Failure, Reason},
    format::names,
    observed::{Kind, Manifest, Object, ObjectRef, Observed, Pod, PodError},
    reconcile::DeleteMode,
    render::SELINUX,
};

pub struct Helper {
    pub(super) host: Host,
    pub(super) object_ref: ObjectRef,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct OverQuota(String);

/// It needs next to nothing, and may have to fit beside a member on a full node.
fn smallest(pod: &Value) -> Value {
    let mut pod = pod.clone();
    for list in ["initContainers", "containers"] {
        for container in pod["spec"].get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
            json_patch::merge(container, &json!({"resources": {"requests": {"cpu": "10m", "memory": "16Mi"}}}));
        }
    }
    pod["spec"]["activeDeadlineSeconds"] = json!(21_600);
    pod
}

/// `None` if it exists, as after a lost reply.
pub(super) async fn create_pod(host: &Host, body: Value, write: Write) -> Result<Option<Object>> {
    // A LimitRange, a quota's scope or a policy can refuse what differs from etcd's own pods.
    let created = match host.create(Kind::Pod, smallest(&body), write).await {
        Err(error) if matches!(error.code(), Some(400 | 403 | 422)) => host.create(Kind::Pod, body, write).await,
        other => other,
    };
    match created {
        // A quota counts the pods that have just stopped for a moment longer.
        Err(error) if error.to_string().contains("exceeded quota") => Err(OverQuota(error.to_string()).into()),
        Err(error) if error.code() == Some(409) => Ok(None),
        // A new namespace has no service account yet. The refusal is a plain Forbidden, with no cause.
        Err(error) if error.is_retryable() || error.to_string().contains("service account") => Err(error.into()),
        other => Ok(Some(other.map_err(Failure::from)?)),
    }
}

pub fn random_name() -> Result<String> {
    let bytes: [u8; 6] = ring::rand::generate(&ring::rand::SystemRandom::new())
        .map_err(|_| anyhow!("the system gives no randomness"))?
        .expose();
    Ok(hex::encode(bytes))
}

impl Helper {
    /// The record owns it, or before there is one the lock, so that it cannot outlive the plane.
    pub async fn start(host: &Host, manifest: &Manifest) -> Result<Self> {
        let name = format!("{}-{}", manifest.name, random_name()?);
        let mut body = manifest.body.clone();
        body["metadata"]["name"] = json!(name);
        for (version, kind, owner) in
            [("v1", Kind::ConfigMap, names::RECORD), ("coordination.k8s.io/v1", Kind::Lease, names::LOCK)]
        {
            if let Some(owner) = host.get(kind, owner).await? {
                body["metadata"]["ownerReferences"] =
                    json!([{"apiVersion": version, "kind": kind, "name": owner.name(), "uid": owner.uid()}]);
                break;
            }
        }
        let pod = match create_pod(host, body, Write::Real).await? {
            Some(pod) => pod,
            None => host.get(Kind::Pod, &name).await?.context("the helper pod is gone")?,
        };
        Ok(Self { host: host.clone(), object_ref: pod.object_ref() })
    }

    pub fn name(&self) -> &str {
        &self.object_ref.name
    }

    pub async fn running(&self) -> Result<()> {
        self.until("to start", async |pod| pod.running).await
    }

    pub async fn finished(&self) -> Result<()> {
        self.until("to finish", async |pod| pod.succeeded).await
    }

    pub async fn pod(&self) -> Result<Pod> {
        Ok(Pod::from(&self.host.get(Kind::Pod, &self.object_ref.name).await?.context("the helper pod was deleted")?))
    }

    pub async fn last_line(&self, container: &str) -> Option<String> {
        Some(
            diagnose::last_lines(&self.host, &self.object_ref.name, container).await?.lines().last()?.trim().to_owned(),
        )
    }

    /// Fails as soon as the pod does.
    pub async fn until(&self, what: &str, reached: impl AsyncFn(&Pod) -> bool) -> Result<()> {
        let (deadline, mut failing) = (Instant::now() + self.host.api.timeout, None);
        loop {
            let pod = self.pod().await?;
            if reached(&pod).await {
                return Ok(());
            }
            anyhow::ensure!(!pod.evicted, "the helper pod was evicted");
            let grace = match &pod.error {
                Some(PodError::Crash { .. }) => Some(Duration::ZERO),
                error => error.as_ref().and_then(PodError::grace),
            };
            // A back-off no longer says that the pull was throttled.
            let (since, longest) = failing.unwrap_or((Instant::now(), Duration::ZERO));
            failing = grace.map(|grace| (since, longest.max(grace)));
            let failed = pod.ended
                || grace == Some(Duration::ZERO)
                || failing.is_some_and(|(since, grace)| since.elapsed() > grace);
            if failed || Instant::now() > deadline {
                let what = pod.message().unwrap_or_else(|| format!("gave up waiting for pod {} {what}", pod.name()));
                let causes = diagnose::causes(
                    &self.host,
                    &Observed { pods: vec![pod], ..Observed::default() },
                    std::slice::from_ref(&self.object_ref),
                )
                .await;
                let failure = Failure::new(
                    if failed { Reason::Stuck } else { Reason::TimedOut },
                    [vec![what], causes].concat().join("\n- "),
                );
                return Err(failure.into());
            }
            sleep(Duration::from_millis(150)).await;
        }
    }

    /// Whether it has left a running member's volume alone, because of SELinux.
    pub async fn has_met_selinux(&self) -> bool {
        self.pod().await.is_ok_and(|pod| matches!(pod.error, Some(PodError::Crash { exit_code: SELINUX, .. })))
    }

    /// The command's input and output, as one stream.
    pub async fn exec(&self, container: &str, command: Vec<String>) -> Result<Tunnel> {
        let parameters = AttachParams::default()
            .container(container)
            .stdin(true)
            .stderr(false)
            .max_stdin_buf_size(256 << 10)
            .max_stdout_buf_size(64 << 10);
        let started = tunnel::pods(&self.host).exec(&self.object_ref.name, command, &parameters).await;
        let mut process =
            started.map_err(|error| anyhow!("no command can be run in {}: {}", self.object_ref, root_cause(&error)))?;
        let (output, input) = process.stdout().zip(process.stdin()).context("the command has no streams")?;
        Ok(Tunnel {
            stream: Box::new(tokio::io::join(output, input)),
            keeper: Box::new(std::sync::Mutex::new(process)),
        })
    }

    /// Runs `work`, and removes the pod whatever comes of it.
    pub async fn with<T>(host: &Host, manifest: &Manifest, work: impl AsyncFnOnce(&Self) -> Result<T>) -> Result<T> {
        let helper = Self::start(host, manifest).await?;
        let outcome = work(&helper).await;
        // One that stays is removed by the loop, or by the next run.
        let _ = host.delete(&helper.object_ref, DeleteMode::ShortGrace).await;
        outcome
    }
}
