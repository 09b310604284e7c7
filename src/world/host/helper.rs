//! Running a short-lived pod, and commands in it.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use kube::api::{AttachParams, AttachedProcess};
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
    observed::{Handle, Kind, Manifest, Object, Observed, Pod, Trouble},
    reconcile::Manner,
};

pub struct Helper {
    host: Host,
    handle: Handle,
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
        let name: String = format!("{}-{}", manifest.name, random_name()?);
        let mut body: Value = manifest.body.clone();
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
        let pod: Object = match host.create(Kind::Pod, body, Write::Real).await {
            Err(error) if error.code() == Some(409) => {
                host.get(Kind::Pod, &name).await?.context("the helper pod is gone")?
            }
            // A new namespace has no service account yet.
            Err(error) if error.may_pass() || error.to_string().contains("service account") => return Err(error.into()),
            other => other.map_err(Failure::from)?,
        };
        Ok(Self { host: host.clone(), handle: pod.handle() })
    }

    pub async fn running(&self) -> Result<()> {
        self.until("to start", |pod| pod.running).await
    }

    pub async fn finished(&self) -> Result<()> {
        self.until("to finish", |pod| pod.succeeded).await
    }

    pub async fn pod(&self) -> Result<Pod> {
        Ok(Pod::from(&self.host.get(Kind::Pod, &self.handle.name).await?.context("the helper pod was deleted")?))
    }

    pub async fn last_line(&self, container: &str) -> Option<String> {
        Some(diagnose::last_lines(&self.host, &self.handle.name, container).await?.lines().last()?.trim().to_owned())
    }

    async fn until(&self, what: &str, reached: fn(&Pod) -> bool) -> Result<()> {
        let deadline: Instant = Instant::now() + self.host.api.patience;
        loop {
            let pod = self.pod().await?;
            if reached(&pod) {
                return Ok(());
            }
            let failed: bool =
                pod.ended || pod.trouble.as_ref().is_some_and(|trouble| !matches!(trouble, Trouble::Unschedulable(_)));
            if failed || Instant::now() > deadline {
                let what: String =
                    pod.complaint().unwrap_or_else(|| format!("gave up waiting for pod {} {what}", pod.name()));
                let causes: Vec<String> = diagnose::causes(
                    &self.host,
                    &Observed { pods: vec![pod], ..Observed::default() },
                    std::slice::from_ref(&self.handle),
                )
                .await;
                let failure: Failure = Failure::new(
                    if failed { Reason::Stuck } else { Reason::TimedOut },
                    [vec![what], causes].concat().join("\n- "),
                );
                return Err(failure.into());
            }
            sleep(Duration::from_millis(150)).await;
        }
    }

    /// The command's input and output, as one stream.
    pub async fn exec(&self, container: &str, command: Vec<String>) -> Result<Tunnel> {
        let parameters: AttachParams = AttachParams::default()
            .container(container)
            .stdin(true)
            .stderr(false)
            .max_stdin_buf_size(256 << 10)
            .max_stdout_buf_size(64 << 10);
        let started = tunnel::pods(&self.host).exec(&self.handle.name, command, &parameters).await;
        let mut process: AttachedProcess =
            started.map_err(|error| anyhow!("no command can be run in {}: {}", self.handle, root_cause(&error)))?;
        let (output, input) = process.stdout().zip(process.stdin()).context("the command has no streams")?;
        Ok(Tunnel {
            stream: Box::new(tokio::io::join(output, input)),
            keeper: Box::new(std::sync::Mutex::new(process)),
        })
    }

    /// Runs `work`, and removes the pod whatever comes of it.
    pub async fn with<T>(host: &Host, manifest: &Manifest, work: impl AsyncFnOnce(&Self) -> Result<T>) -> Result<T> {
        let helper: Self = Self::start(host, manifest).await?;
        let outcome: Result<T> = work(&helper).await;
        // One that stays is removed by the loop, or by the next run.
        let _ = host.delete(&helper.handle, Manner::Promptly).await;
        outcome
    }
}
