//! A pod that belongs to no plane. It has a Job, so that the host removes it if `ctl` is killed.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use anyhow::{Result, bail};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{Helper, Host, Write, diagnose, helper::create_pod, with_labels};
use crate::{
    failure::Failure,
    observed::{Kind, Manifest, Object, ObjectRef, Observed},
    reconcile::DeleteMode,
    render::JOB_DEADLINE,
};

/// The Jobs that this run has made, each with its namespace.
pub type Jobs = Arc<Mutex<Vec<(String, ObjectRef)>>>;

pub fn selector(job: &str) -> String {
    format!("job-name={job}")
}

/// Runs `work` on the Job's pod. `secret` goes when the Job does.
pub async fn with<T>(
    host: &Host,
    job: &Manifest,
    secret: Option<&Manifest>,
    work: impl AsyncFnOnce(&Helper) -> Result<T>,
) -> Result<T> {
    let mut body = job.body.clone();
    // The Job's controller would report a refusal only in an event.
    let pod = &mut body["spec"]["template"];
    let mut trial = json!({"apiVersion": "v1", "kind": "Pod", "metadata": pod["metadata"], "spec": pod["spec"]});
    trial["metadata"]["name"] = json!(job.name);
    if let Some(admitted) = create_pod(host, trial, Write::DryRun).await? {
        for list in ["initContainers", "containers"] {
            for container in pod["spec"].get_mut(list).and_then(|list| list.as_array_mut()).into_iter().flatten() {
                let same =
                    admitted.items(&format!("/spec/{list}")).iter().find(|other| other["name"] == container["name"]);
                same.into_iter().for_each(|same| container["resources"] = same["resources"].clone());
            }
        }
    }
    let job = create(host, Kind::Job, body).await?.object_ref();
    host.jobs.lock().unwrap_or_else(PoisonError::into_inner).push((host.namespace.clone(), job.clone()));
    let run = async {
        if let Some(mut secret) = secret.map(|secret| secret.body.clone()) {
            secret["metadata"]["ownerReferences"] =
                json!([{"apiVersion": "batch/v1", "kind": "Job", "name": job.name, "uid": job.uid}]);
            create(host, Kind::Secret, secret).await?;
        }
        work(&pod_of(host, &job).await?).await
    };
    let outcome =
        tokio::select! { outcome = Box::pin(run) => outcome, never = keep_alive(host, &job) => match never {} };
    let _ = host.delete(&job, DeleteMode::Cascade).await;
    outcome
}

/// The name is random, so one that exists is from a request whose reply was lost.
async fn create(host: &Host, kind: Kind, body: serde_json::Value) -> Result<Object> {
    let name = body["metadata"]["name"].as_str().unwrap_or_default().to_owned();
    match host.create(kind, body, Write::Real).await {
        Ok(created) => Ok(created),
        Err(error) => Ok(host.get(kind, &name).await.ok().flatten().ok_or_else(|| Failure::from(error))?),
    }
}

async fn pod_of(host: &Host, job: &ObjectRef) -> Result<Helper> {
    let deadline = Instant::now() + host.api.timeout.min(Duration::from_secs(60));
    while Instant::now() < deadline {
        if let Some(pod) = host.list(Kind::Pod, with_labels(&selector(&job.name))).await?.first() {
            return Ok(Helper { host: host.clone(), object_ref: pod.object_ref() });
        }
        sleep(Duration::from_millis(50)).await;
    }
    let causes = diagnose::causes(host, &Observed::default(), std::slice::from_ref(job)).await;
    bail!(Failure::stuck([vec![format!("{job} has got no pod")], causes].concat().join("\n- ")))
}

async fn keep_alive(host: &Host, job: &ObjectRef) -> std::convert::Infallible {
    let started = Instant::now();
    loop {
        sleep(JOB_DEADLINE / 4).await;
        let _ = host
            .patch(job, &json!({"spec": {"activeDeadlineSeconds": (started.elapsed() + JOB_DEADLINE).as_secs()}}))
            .await;
    }
}

/// Deletes them all, also after a signal, and returns once their pods are gone.
pub async fn remove_all(host: &Host) {
    let jobs = std::mem::take(&mut *host.jobs.lock().unwrap_or_else(PoisonError::into_inner));
    for (namespace, job) in jobs {
        let host = host.within(&namespace);
        let _ = host.delete(&job, DeleteMode::Cascade).await;
        while host.list(Kind::Pod, with_labels(&selector(&job.name))).await.is_ok_and(|pods| !pods.is_empty()) {
            sleep(Duration::from_millis(100)).await;
        }
    }
}
