//! Deleting released volumes. They are in no namespace, and so under no lock and no record.

use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::{
    event::Event,
    failure::{Failure, Reason},
    host::{Host, unless_stale},
    state::{Kind, Reclaim, Volume},
};

/// Deleting the object would leave the disk behind, so its provisioner is asked to delete both.
pub async fn delete(host: &Host, volume: &Volume, timeout: Duration) -> Result<(), Failure> {
    let deadline: Instant = Instant::now() + timeout;
    (host.api.events)(Event::Doing(format!("deleting {} with its disk", volume.handle)));
    loop {
        let found: Option<Volume> = host.get(Kind::Volume, &volume.handle.name).await?.as_ref().map(Volume::from);
        let Some(now) = found.filter(|now| now.handle.uid == volume.handle.uid) else { return Ok(()) };
        if !now.released || now.claim != volume.claim {
            return Err(Failure::stuck(format!("{} was left, because it has been bound again", now.handle)));
        }
        match (now.reclaim, &now.failure) {
            (Reclaim::Retain, _) => {
                let patch = json!({"metadata": {"resourceVersion": now.handle.version}, "spec": {"persistentVolumeReclaimPolicy": Reclaim::Delete}});
                unless_stale(host.patch(&now.handle, &patch).await)?;
            }
            (Reclaim::Delete, Some(why)) => {
                return Err(Failure::stuck(format!("the host cannot delete {}: {why}", now.handle))
                    .hint("delete its disk yourself, and then the volume with kubectl"));
            }
            (Reclaim::Delete, None) => (host.api.events)(Event::Waiting(format!("{} to go", now.handle))),
        }
        if Instant::now() > deadline {
            return Err(Failure::new(
                Reason::TimedOut,
                format!("timed out waiting for the provisioner of {} to delete it", now.handle),
            ));
        }
        sleep(Duration::from_millis(200)).await;
    }
}
