//! Asks the host why a wait goes on. Whatever cannot be read is left out.

use std::time::Duration;

use futures::future::join_all;
use kube::api::{ListParams, LogParams};

use super::{ApiError, Host};
use crate::{
    observed::{Kind, Object, ObjectRef, Observed, Pod, PodError},
    words,
};

pub async fn causes(host: &Host, seen: &Observed, objects: &[ObjectRef]) -> Vec<String> {
    let host = Host { api: host.api.with_timeout(Duration::from_secs(6)), ..host.clone() };
    let about = async |object: &ObjectRef| -> Option<String> {
        let pod = seen.pods.iter().find(|pod| pod.object_ref.uid == object.uid);
        let error = pod.and_then(|pod| pod.error.as_ref());
        let leaving = seen.find(object.kind, &object.name).is_some_and(Object::is_terminating);
        match (object.kind, error) {
            _ if pod.is_some_and(|pod| pod.unreachable) => None,
            (_, Some(PodError::Crash { container, .. })) => {
                match pod.and_then(|pod| pod.termination_message.as_deref()) {
                    Some(message) => Some(words::last_lines(message).join("\n  ")),
                    None => last_lines(&host, &object.name, container).await,
                }
            }
            (_, Some(PodError::Image { detail, .. })) => {
                Some(detail.clone()).filter(|detail| !detail.starts_with("Back-off"))
            }
            (_, Some(_)) | (Kind::Namespace, _) => None,
            (Kind::Claim, _) if leaving => holders(&host, &object.name).await,
            (Kind::Pod, _) if leaving => None,
            (Kind::Claim, _) => Some(format!(
                "{object} is not bound{}",
                event(&host, object).await.map(|why| format!(": {why}")).unwrap_or_default()
            )),
            _ => Some(format!("{object}: {}", event(&host, object).await?)),
        }
    };
    join_all(objects.iter().take(8).map(about)).await.into_iter().flatten().collect()
}

pub async fn last_lines(host: &Host, pod: &str, container: &str) -> Option<String> {
    let mut params = LogParams { tail_lines: Some(60), limit_bytes: Some(128 << 10), ..LogParams::default() };
    params.container = Some(container.to_owned());
    for previous in [false, true] {
        let call = host.collection(Kind::Pod).logs(pod, &LogParams { previous, ..params.clone() });
        let Ok(log) = host.api.fetch(call, ApiError::is_retryable).await else { continue };
        let lines = words::last_lines(&String::from_utf8_lossy(&log));
        if !lines.is_empty() {
            return Some(format!("the last lines of {pod}:\n  {}", lines.join("\n  ")));
        }
    }
    None
}

/// What a member logs as it starts from its data.
pub async fn commit_index(host: &Host, pod: &Pod) -> Option<u64> {
    let params =
        LogParams { container: Some(pod.component.clone()), limit_bytes: Some(256 << 10), ..LogParams::default() };
    let call = host.collection(Kind::Pod).logs(pod.name(), &params);
    let log = host.api.with_timeout(Duration::from_secs(3)).fetch(call, |_| false).await.ok()?;
    let index = |line: &[u8]| serde_json::from_slice::<serde_json::Value>(line).ok()?["commit-index"].as_u64();
    log.split(|byte| *byte == b'\n').find_map(index)
}

/// The newest event that says what is wrong. A claim's are not warnings, and failed probes are part of starting.
async fn event(host: &Host, about: &ObjectRef) -> Option<String> {
    let params = ListParams::default().fields(&format!("involvedObject.uid={}", about.uid.0));
    let events = host.list(Kind::Event, params).await.ok()?;
    let telling = |event: &&Object| {
        let routine = event.text("/reason") == Some("Unhealthy") && event.count("/count") < 20;
        !routine && (about.kind == Kind::Claim || event.text("/type") == Some("Warning"))
    };
    let newest =
        events.iter().filter(telling).max_by_key(|event| event.text("/lastTimestamp").or(event.text("/eventTime")))?;
    newest.text("/message").map(str::to_owned)
}

async fn holders(host: &Host, claim: &str) -> Option<String> {
    let mounts = |pod: &mut Object| pod.mounted_claims().any(|name| name == claim);
    let (pods, _) = host.list_where(Kind::Pod, ListParams::default(), mounts).await.ok()?;
    let names: Vec<_> = pods.iter().map(Object::name).collect();
    (!names.is_empty()).then(|| format!("claim {claim} is held by pod {}", names.join(" and pod ")))
}
