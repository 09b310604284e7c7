//! Carries out one action.

use anyhow::Context;

use super::{
    Cluster, backup,
    etcd::{Client, send_change},
    external, preflight, repository, retry, rewrite,
};
use crate::{
    engine::{ActionError, Outcome},
    event::Event,
    failure::Failure,
    format::{Authority, Keys, Record},
    observed::{CompletedStep, Kind, Observed},
    reconcile::{Action, DeleteMode, Intent, Patch, PlaneApiChange},
    world::host::{ApiError, Write, unless_stale},
};

impl From<ApiError> for ActionError {
    fn from(error: ApiError) -> Self {
        if error.is_stale() { Self::Retryable(error.to_string()) } else { Self::Fatal(error.into()) }
    }
}

impl From<Failure> for ActionError {
    fn from(failure: Failure) -> Self {
        Self::Fatal(failure)
    }
}

/// Tunnels break, and etcd refuses changes for a few seconds after the last one.
impl From<anyhow::Error> for ActionError {
    fn from(error: anyhow::Error) -> Self {
        error.downcast::<Failure>().map_or_else(|error| Self::Retryable(format!("{error:#}")), Self::Fatal)
    }
}

pub async fn perform(cluster: &Cluster, intent: &Intent, seen: &Observed, action: &Action) -> Outcome {
    let (observer, host) = (&cluster.observer, cluster.host());
    let keys = || seen.keys().map(Keys::from).unwrap_or_default();
    let serving = || intent.serving().context("the plane is not being served");
    let warn = |text: String| (host.api.events)(Event::Warning(text));
    match action {
        Action::SaveRecord(record) => {
            let (mut body, read) = (record.to_object(), seen.stored_record());
            // What is stored is merged with what was read, where other people's labels stay.
            let before =
                read.and_then(|read| Record::read(read).ok()?).map(|before| before.labels()).unwrap_or_default();
            for dropped in before.keys().filter(|key| !record.labels().contains_key(*key)) {
                body["metadata"]["labels"][dropped] = serde_json::Value::Null;
            }
            drop(host.store(Kind::ConfigMap, body, read).await?)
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
                if error.code() == Some(403)
                    && target.kind == Kind::Volume
                    && matches!(patch, Patch::Annotate { .. }) =>
            {
                warn("you may not edit volumes, so they carry no metadata to be recovered by".into());
                return Ok(Some(CompletedStep::DeniedVolumes));
            }
            other => other?,
        },
        Action::Delete(target, mode) => match host.delete(target, *mode).await {
            Err(error) if error.code() == Some(403) && target.kind == Kind::ControllerRevision => {
                return Ok(Some(CompletedStep::DeniedRevisions));
            }
            other => unless_stale(other)?,
        },
        Action::RestartApiServer(pod) => host.delete(pod, DeleteMode::Cascade).await?,
        Action::Etcd { via, change } => {
            let members = observer.members.as_ref().context("etcd cannot be reached")?;
            let call = send_change(members, seen, *via, *change, &host.namespace);
            return Ok(tokio::time::timeout(host.api.timeout, call).await.context("etcd does not answer")??);
        }
        Action::PlaneApi(change) => {
            let plane = observer.plane_api()?;
            match change {
                PlaneApiChange::SetUp(setup) => {
                    plane.set_up(setup, &host.namespace, keys().trust(Authority::Plane)?).await?
                }
                PlaneApiChange::FreeLease { name, held } => plane.free_lease(name, held).await?,
                PlaneApiChange::ResetTrust(bundles) => plane.reset_trust(bundles).await?,
                PlaneApiChange::ReadAll { resources, hint } => plane.read_all(resources, hint).await?,
                PlaneApiChange::RenewTokens(key_ids) => plane.renew_tokens(key_ids).await?,
                PlaneApiChange::Grant(grant) => plane.grant(grant).await?,
                PlaneApiChange::Revoke(name) => plane.revoke(name).await?,
                PlaneApiChange::CreateToken(token, secret) => plane.apply(&token.to_object(secret)).await?,
                PlaneApiChange::DeleteToken(id) => plane.delete_token(id).await?,
            }
        }
        Action::Rewrite { resources, writer, relay } => {
            let spec = seen.spec().context("the plane has no settings")?;
            let counts = rewrite::rewrite(observer.plane_api()?, resources).await?;
            let verify =
                async |etcd: &Client| rewrite::verify(etcd, &spec.etcd.key_prefix, &counts, writer.as_ref()).await;
            match relay {
                Some(relay) => external::with_external(host, relay, spec, &keys(), verify).await?,
                None => {
                    let own = async { verify(&observer.best_member(seen).await?).await };
                    tokio::time::timeout(host.api.timeout, own).await.context("etcd does not answer")??;
                }
            }
        }
        Action::Backup(to) => {
            return Ok(Some(CompletedStep::BackedUp(
                backup::try_to_back_up(observer, seen, to, backup::Source::Quorum).await?.0,
            )));
        }
        Action::Snapshot(pod) => return Ok(Some(CompletedStep::SavedSnapshot(repository::save(host, pod).await?))),
        Action::LoadData { pod, space_check, claim, .. } => {
            if let Some(check) = space_check {
                preflight::has_room(host, claim, check).await?;
            }
            backup::load_data(host, pod, intent, cluster.archive.as_ref()).await?
        }
        Action::PruneDataDirs { pod, .. } => {
            if let Err(error) = retry::run_pod(host, pod).await {
                warn(format!("old data folders stay on the volumes until the next change: {error}"));
                return Ok(Some(CompletedStep::KeptDataDirs));
            }
        }
        Action::Provision(pod) => retry::run_pod(host, pod).await?,
        Action::Compare(relay) => external::compare(observer, seen, relay, serving()?).await?,
        Action::MarkPrefix(relay) => external::mark_prefix(host, relay, serving()?, &intent.initial_record).await?,
    }
    Ok(None)
}
