//! The checks that need a pod. They run under the lock, before anything is stored or stopped.

use super::draft::Draft;
use crate::{
    format::{Keys, PlaneId, SnapshotId, Source},
    observed::{Claim, Manifest, Observed},
    reconcile::prefix::Expect,
    render::{RenderContext, Renderer},
    spec::Spec,
};

#[derive(Clone, Debug)]
pub enum Preflight {
    ExternalEtcd(Box<ExternalCheck>),
    /// The pod ends well if the host can run the images that loading data needs.
    Images(Manifest),
    /// And if the snapshot is whole.
    Snapshot(Manifest),
    /// The pod ends well if snapshots can be saved.
    Repository(Manifest),
    /// The pod ends well if the claim has room for that data.
    FreeSpace {
        claim: String,
        pod: Manifest,
    },
}

/// All of `servers` are one cluster, which holds under `prefix` what is expected.
#[derive(Clone, Debug)]
pub struct ExternalCheck {
    pub relay: Manifest,
    pub id: PlaneId,
    pub servers: Vec<String>,
    pub keys: Keys,
    pub prefix: String,
    pub expect: Expect,
    /// The servers so far, and the files for them. If one still answers, it is of the same cluster.
    pub former: Option<(Vec<String>, Keys)>,
}

pub fn checks_external_etcd(draft: &Draft) -> bool {
    draft.target().is_some() && (draft.initial_record.enters_external_etcd() || draft.expect == Expect::Own)
}

pub fn of(draft: &Draft, context: &RenderContext, seen: &Observed) -> anyhow::Result<Vec<Preflight>> {
    let Some(spec) = draft.target() else { return Ok(Vec::new()) };
    let (renderer, mut checks) = (Renderer { spec, record: &draft.initial_record, context }, Vec::new());
    let servers = |spec: &Spec| spec.etcd.external.as_ref().map(|external| external.servers.clone());
    if let Some(wanted) = servers(spec).filter(|_| checks_external_etcd(draft)) {
        checks.push(Preflight::ExternalEtcd(Box::new(ExternalCheck {
            relay: renderer.relay()?,
            id: draft.initial_record.id.clone(),
            servers: wanted,
            keys: draft.keys.clone(),
            prefix: spec.etcd.key_prefix.clone(),
            expect: draft.expect,
            former: draft.initial_record.applied.as_ref().and_then(servers).zip(seen.keys().map(Keys::from)),
        })));
    }
    if let Some(repository) = draft.new_repository() {
        checks.push(Preflight::Repository(renderer.repository_check(&repository)?));
    }
    let Some(restore) = draft.initial_record.restore().filter(|restore| !restore.loaded) else { return Ok(checks) };
    if seen.is_running() {
        let snapshot = match &restore.source {
            Source::Snapshot(source) => SnapshotId::from_source(source).zip(draft.source.as_ref()),
            Source::Folder(_) => None,
        };
        let check = if snapshot.is_some() { Preflight::Snapshot } else { Preflight::Images };
        checks.push(check(renderer.image_check_pod(snapshot)?));
    }
    let is_detached = |claim: &Claim| draft.initial_record.move_from(claim).is_some();
    for claim in draft.members_claims(seen).filter(|claim| claim.bound && !claim.terminating && !is_detached(claim)) {
        let Some(ordinal) = claim.ordinal else { continue };
        let pod = seen.member_pod(ordinal);
        // Another member's volume may be out of reach, and is then replaced later.
        let is_known = matches!(restore.source, Source::Snapshot(_)) && pod.is_some_and(|pod| pod.is_up());
        // Its volume cannot be mounted elsewhere until that pod is gone.
        let is_held = pod.is_some_and(|pod| pod.unreachable);
        if (ordinal == restore.ordinal && !is_held) || is_known {
            let pod = renderer.space_check(restore, draft.snapshot_size, ordinal, pod)?;
            checks.push(Preflight::FreeSpace { claim: claim.name().to_owned(), pod });
        }
    }
    Ok(checks)
}

/// A volume that a lost node holds, or that is between two claims, can be measured only once the plane has stopped.
pub fn unchecked_size(draft: &Draft, checks: &[Preflight], seen: &Observed) -> Option<u64> {
    let record = &draft.initial_record;
    let ordinal = record.restore().filter(|restore| !restore.loaded)?.ordinal;
    let is_its = |check: &Preflight| matches!(check, Preflight::FreeSpace { claim, .. } if *claim == ordinal.claim());
    let has_volume = seen.claim(ordinal).is_some_and(|claim| claim.volume.is_some())
        || record.moves().any(|moving| moving.member() == Some(ordinal));
    (has_volume && !checks.iter().any(is_its)).then_some(draft.snapshot_size)
}
