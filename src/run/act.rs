//! Carries out one action.

use anyhow::Context;

use super::{
    Files, Observer, chores, {external, snapshots},
};
use crate::{
    event::Event,
    failure::Failure,
    host::{ApiError, Host, Write, unless_stale},
    pki::{Authority, Keys},
    plan::{Action, Chore, EtcdChange, Intent},
    state::{Deed, Kind, Manifest, Observed},
};

pub enum Setback {
    /// Look again, and try again if it is still due.
    Passing(String),
    Lasting(Failure),
}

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

pub async fn perform(
    observer: &Observer,
    files: &Files,
    intent: &Intent,
    seen: &Observed,
    action: &Action,
) -> Result<Option<Deed>, Setback> {
    let host: &Host = &observer.host;
    let plane = || observer.plane.as_ref().context("no API server is ready");
    match action {
        Action::Save(record) => drop(host.store(Kind::ConfigMap, record.to_object(), seen.stored_record()).await?),
        Action::Create(manifest) => drop(host.create(manifest.kind, manifest.body.clone(), Write::Real).await?),
        Action::Apply(manifest) => {
            host.apply(manifest, seen.find(manifest.kind, &manifest.name)).await?;
            return Ok(Some(Deed::Applied(manifest.kind, manifest.name.clone())));
        }
        Action::Issue(credentials) => {
            let secret: Manifest =
                credentials.issue(&seen.keys().map(Keys::from).unwrap_or_default(), seen.now).map_err(Failure::from)?;
            host.apply(&secret, seen.find(secret.kind, &secret.name)).await?;
        }
        Action::Patch { target, patch, .. } => match host.patch(target, patch).await {
            Err(error) if error.code() == Some(403) && target.kind == Kind::Volume && patch.get("spec").is_none() => {
                (host.api.events)(Event::Warning(
                    "you may not edit volumes, so they carry no stamp to be recovered by".into(),
                ));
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
        Action::Etcd { via, change } => {
            let (members, pod) =
                observer.members.as_ref().zip(seen.member_pod(*via)).context("etcd cannot be reached")?;
            let call = async { members.client(pod).await?.change(*change, &host.namespace).await };
            tokio::time::timeout(host.api.patience, call).await.context("etcd does not answer")??;
            return Ok(match change {
                EtcdChange::Compact => Some(Deed::Compacted),
                EtcdChange::Defragment(ordinal) => Some(Deed::Defragmented(*ordinal)),
                _ => None,
            });
        }
        Action::Chore(chore) => return Ok(Some(work(observer, files, intent, seen, chore).await?)),
        Action::SetUp(setup) => {
            let keys: Keys = seen.keys().map(Keys::from).unwrap_or_default();
            plane()?.set_up(setup, &host.namespace, keys.trust(Authority::Plane)?).await?;
        }
        Action::FreeLease { name, held } => plane()?.free_lease(name, held).await?,
    }
    Ok(None)
}

async fn work(
    observer: &Observer,
    files: &Files,
    intent: &Intent,
    seen: &Observed,
    chore: &Chore,
) -> anyhow::Result<Deed> {
    let host: &Host = &observer.host;
    let serving = || intent.serving().context("the plane is not being served");
    match chore {
        Chore::Plant(pod) => snapshots::plant(host, pod, intent, files.archive.as_ref()).await.map(|()| Deed::Planted),
        Chore::Backup => snapshots::try_to_back_up(observer, seen, files.sink.as_ref().context("no file was named")?)
            .await
            .map(|_| Deed::BackedUp),
        Chore::Compare(relay) => external::compare(observer, seen, relay, serving()?).await.map(|()| Deed::Compared),
        Chore::MarkPrefix(relay) => {
            external::mark_prefix(host, relay, serving()?, &intent.opening).await.map(|()| Deed::MarkedPrefix)
        }
        Chore::Tidy(claim, pod) => Ok(match chores::run_to_its_end(host, pod).await {
            Ok(()) => Deed::Tidied(claim.clone()),
            Err(error) => {
                (host.api.events)(Event::Warning(format!(
                    "old data folders stay on the volumes until the next change: {error}"
                )));
                Deed::LeftUntidy
            }
        }),
    }
}
