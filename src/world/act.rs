//! Carries out one action.

use anyhow::Context;

use super::{Cluster, chores, external, snapshots};
use crate::{
    engine::{Outcome, Setback},
    event::Event,
    failure::Failure,
    format::{Authority, Keys},
    observed::{Deed, Kind, Observed},
    reconcile::{Action, InsideChange, Intent, Manner, Patch},
    world::host::{ApiError, Write, unless_stale},
};

impl From<ApiError> for Setback {
    fn from(error: ApiError) -> Self {
        if error.is_stale() { Self::Passing(error.to_string()) } else { Self::Lasting(error.into()) }
    }
}

impl From<Failure> for Setback {
    fn from(failure: Failure) -> Self {
        Self::Lasting(failure)
    }
}

/// Tunnels break, and etcd refuses changes for a few seconds after the last one.
impl From<anyhow::Error> for Setback {
    fn from(error: anyhow::Error) -> Self {
        error.downcast::<Failure>().map_or_else(|error| Self::Passing(format!("{error:#}")), Self::Lasting)
    }
}

pub async fn perform(cluster: &Cluster, intent: &Intent, seen: &Observed, action: &Action) -> Outcome {
    let (observer, host) = (&cluster.observer, cluster.host());
    let keys = || seen.keys().map(Keys::from).unwrap_or_default();
    let serving = || intent.serving().context("the plane is not being served");
    let warn = |text: String| (host.api.events)(Event::Warning(text));
    match action {
        Action::SaveRecord(record) => {
            drop(host.store(Kind::ConfigMap, record.to_object(), seen.stored_record()).await?)
        }
        Action::Create(manifest) => drop(host.create(manifest.kind, manifest.body.clone(), Write::Real).await?),
        Action::Apply(manifest) | Action::ApplyEtcdSet { manifest, .. } => {
            host.apply(manifest, seen.find(manifest.kind, &manifest.name)).await?;
        }
        Action::Issue(credentials) => {
            let secret = credentials.issue(&keys(), seen.now).map_err(Failure::from)?;
            host.apply(&secret, seen.find(secret.kind, &secret.name)).await?;
        }
        Action::Patch(target, patch) => match host.patch(target, &patch.to_json(target)).await {
            Err(error)
                if error.code() == Some(403) && target.kind == Kind::Volume && matches!(patch, Patch::Stamp { .. }) =>
            {
                warn("you may not edit volumes, so they carry no stamp to be recovered by".into());
                return Ok(Some(Deed::DeniedVolumes));
            }
            other => other?,
        },
        Action::Delete(target, manner) => match host.delete(target, *manner).await {
            Err(error) if error.code() == Some(403) && target.kind == Kind::ControllerRevision => {
                return Ok(Some(Deed::DeniedRevisions));
            }
            other => unless_stale(other)?,
        },
        Action::RestartApiServer(pod) => host.delete(pod, Manner::Cascade).await?,
        Action::Etcd { via, change } => {
            let (members, pod) =
                observer.members.as_ref().zip(seen.member_pod(*via)).context("etcd cannot be reached")?;
            let call = async { members.client(pod).await?.change(*change, &host.namespace).await };
            tokio::time::timeout(host.api.patience, call).await.context("etcd does not answer")??;
        }
        Action::Inside(change) => {
            let plane = observer.plane.as_ref().context("no API server answers")?;
            match change {
                InsideChange::SetUp(setup) => {
                    plane.set_up(setup, &host.namespace, keys().trust(Authority::Plane)?).await?
                }
                InsideChange::FreeLease { name, held } => plane.free_lease(name, held).await?,
                InsideChange::ResetTrust(bundles) => plane.reset_trust(bundles).await?,
                InsideChange::ReadAll(resources) => plane.read_all(resources).await?,
            }
        }
        Action::Backup(to) => {
            return Ok(Some(Deed::BackedUp(
                snapshots::try_to_back_up(observer, seen, to, snapshots::Source::Quorum).await?.0,
            )));
        }
        Action::LoadData { pod, .. } => snapshots::plant(host, pod, intent, cluster.archive.as_ref()).await?,
        Action::PruneDataDirs { pod, .. } => {
            if let Err(error) = chores::run_to_its_end(host, pod).await {
                warn(format!("old data folders stay on the volumes until the next change: {error}"));
                return Ok(Some(Deed::LeftUntidy));
            }
        }
        Action::Compare(relay) => external::compare(observer, seen, relay, serving()?).await?,
        Action::MarkPrefix(relay) => external::mark_prefix(host, relay, serving()?, &intent.opening).await?,
    }
    Ok(None)
}
