//! The last check before every write: no destruction that the intent does not name. `next` should never
//! ask for one, so a refusal here is a fault in `ctl` that costs no data. The exception is a claim that
//! someone deletes during the run.
//!
//! No match here has a catch-all arm, so a new kind of write does not compile until it is judged.

use super::{
    Action, DeleteMode, EtcdChange, Goal, Intent, Patch, PlaneApiChange,
    fate::{self, RetentionTrigger},
    health, nodes,
};
use crate::{
    failure::Failure,
    format::{ClaimToDelete, DataGeneration, Keys, MemberState, Ordinal, Phase, Reclaim, Record, Uid, names},
    observed::{Claim, Kind, MemberId, Object, ObjectRef, Observed, Pod, is_quorum},
    spec::{Policy, Release, Retention, Tier},
};

type Check = Result<(), &'static str>;

fn require(holds: bool, otherwise: &'static str) -> Check {
    if holds { Ok(()) } else { Err(otherwise) }
}

pub fn check(intent: &Intent, seen: &Observed, action: &Action) -> Result<(), Failure> {
    let guard = Guard { intent, seen, record: seen.record.as_ref().unwrap_or(&intent.initial_record) };
    guard.keeps_terminating_claims(action)?;
    guard.action(action).map_err(|why| Failure::stuck(format!("stopped before {action}, because {why}")))
}

struct Guard<'a> {
    intent: &'a Intent,
    seen: &'a Observed,
    record: &'a Record,
}

impl Guard<'_> {
    fn action(&self, action: &Action) -> Check {
        match action {
            Action::SaveRecord(record) => self.save(record),
            Action::Apply(manifest) if manifest.kind == Kind::CronJob => {
                require(!self.record.stops_all(), "no job may run while the data is replaced")
            }
            Action::Apply(manifest) => require(
                !matches!(manifest.kind, Kind::StatefulSet | Kind::Claim) && !names::goes_with_the_data(&manifest.name),
                "it holds or governs data",
            ),
            Action::ApplyEtcdSet { replicas, policy, .. } => {
                // While a cluster is bootstrapped, whoever answers belongs to the one that it replaces.
                let is_replaced = self.record.in_state(MemberState::Bootstrapping).next().is_some();
                let has_stopped = |voter: Ordinal| {
                    self.record.in_state(MemberState::Leaving).any(|leaving| leaving == voter)
                        && self.seen.member_pod(voter).is_none()
                };
                let stops_none = self.voters().all(|voter| voter.0 < *replicas || has_stopped(voter));
                require(is_replaced || stops_none, "that would stop a voter")?;
                policy.map_or(Ok(()), |policy| self.policy(policy, *replicas))
            }
            Action::Patch(target, patch) => self.patch(target, patch),
            Action::Delete(target, mode) => self.delete(target, *mode),
            Action::RestartApiServer(pod) => self.delete(pod, DeleteMode::Cascade),
            Action::Etcd { change, .. } => match change {
                EtcdChange::Remove(_, member) => self.remove(*member),
                EtcdChange::Defragment(ordinal) | EtcdChange::CompactAndDefragment(ordinal) => self.take_down(*ordinal),
                EtcdChange::AddLearner(_)
                | EtcdChange::Promote(..)
                | EtcdChange::MoveLeader(..)
                | EtcdChange::Compact
                | EtcdChange::ClearSpaceAlarm => Ok(()),
                EtcdChange::EnableDowngrade(line) => require(
                    self.intent
                        .initial_record
                        .target
                        .as_ref()
                        .is_some_and(|spec| spec.running_version(Release::Etcd).line == *line),
                    "the confirmed plan has another version",
                ),
                EtcdChange::CancelDowngrade => {
                    require(!self.record.is_downgrading_etcd(), "older members are to start on that data")
                }
                EtcdChange::ClearCorruptAlarm(member) => require(
                    self.seen
                        .etcd
                        .member_list
                        .as_ref()
                        .is_some_and(|peers| peers.iter().all(|peer| peer.id != *member)),
                    "the member that it names is still in etcd",
                ),
            },
            Action::Backup(_) | Action::Snapshot(_) => require(self.seen.etcd.has_quorum(), "etcd has no quorum"),
            Action::LoadData { generation, .. } => {
                require(self.seen.cron_job().is_none(), "a snapshot could be taken meanwhile")?;
                require(
                    self.record.members.values().all(|member| member.generation != *generation),
                    "a member has that folder",
                )
            }
            Action::PruneDataDirs { claim, keep, .. } => self.prune_data_dirs(claim, keep),
            Action::Rewrite { writer, .. } => require(
                self.record.encryption.as_ref().is_some_and(|state| state.writer == *writer),
                "the API servers write otherwise",
            ),
            Action::PlaneApi(
                change @ (PlaneApiChange::Grant(_)
                | PlaneApiChange::Revoke(_)
                | PlaneApiChange::CreateToken(..)
                | PlaneApiChange::DeleteToken(_)),
            ) => require(
                matches!(&self.intent.goal, Goal::Inside(asked) if asked == change),
                "the confirmed plan does not name it",
            ),
            Action::PlaneApi(PlaneApiChange::RenewTokens(ids)) => require(
                !ids.is_empty() && self.seen.keys().is_some_and(|keys| Keys::from(keys).token_key_ids() == *ids),
                "that would end tokens that work",
            ),
            Action::PlaneApi(PlaneApiChange::SetUp(setup)) => require(
                self.intent
                    .initial_record
                    .spec()
                    .is_some_and(|spec| spec.features().is_disjoint(&setup.former_features)),
                "that would remove what the confirmed plan keeps",
            ),
            // None of these replaces or removes any of the plane's data.
            Action::Create(_)
            | Action::Issue(_)
            | Action::Provision(_)
            | Action::Compare(_)
            | Action::MarkPrefix(_)
            | Action::PlaneApi(
                PlaneApiChange::FreeLease { .. } | PlaneApiChange::ResetTrust(_) | PlaneApiChange::ReadAll { .. },
            ) => Ok(()),
        }
    }

    fn keeps_terminating_claims(&self, action: &Action) -> Result<(), Failure> {
        let Action::Delete(pod @ ObjectRef { kind: Kind::Pod, .. }, _) = action else { return Ok(()) };
        let mut at_risk = self.seen.terminating_claims(self.record).filter(|claim| !self.is_safe_to_move(claim.uid()));
        match at_risk.find(|claim| claim.ordinal.is_some_and(|ordinal| ordinal.name() == pod.name)) {
            Some(claim) => Err(health::terminating(claim, self.record, self.seen).into()),
            None => Ok(()),
        }
    }

    fn is_safe_to_move(&self, claim: &Uid) -> bool {
        let mut moves = self.record.moves().filter(|moving| moving.from == *claim);
        moves.any(|moving| self.seen.volume(&moving.volume).is_some_and(|volume| volume.reclaim == Reclaim::Retain))
    }

    fn is_confirmed(&self, uid: &Uid, claim: &ClaimToDelete) -> bool {
        let confirmed = &self.intent.initial_record;
        confirmed.to_delete.contains_key(uid)
            || confirmed.migration.as_ref().is_some_and(|migration| migration.may_delete(uid, claim))
    }

    /// A migration names a claim in the record only when its turn has come.
    fn is_going(&self, claim: &Claim) -> bool {
        let (uid, entry) = ClaimToDelete::entry(claim);
        self.intent.is_to_delete(claim) || (self.record.is_to_delete(claim) && self.is_confirmed(&uid, &entry))
    }

    fn save(&self, record: &Record) -> Check {
        let confirmed = &self.intent.initial_record;
        let is_named = |(uid, entry): (&Uid, &ClaimToDelete)| {
            self.is_confirmed(uid, entry) || self.record.to_delete.contains_key(uid)
        };
        let purges = record.phase == Phase::Purging && ![confirmed.phase, self.record.phase].contains(&Phase::Purging);
        require(record.to_delete.iter().all(is_named) && !purges, "that adds to what may be deleted")
    }

    fn policy(&self, policy: Policy, replicas: u32) -> Check {
        let is_protected = self.record.spec().is_some_and(|spec| spec.protect);
        require(!is_protected || policy == Policy::RETAIN, "the plane is protected")?;
        let takes_kept = deleted_by_scale_down(self.seen, replicas).any(|claim| !self.is_going(claim));
        require(policy.when_scaled == Retention::Retain || !takes_kept, "that would delete a claim that is to stay")
    }

    fn patch(&self, target: &ObjectRef, patch: &Patch) -> Check {
        let named = self.intent.volumes().iter().find(|volume| volume.object_ref.uid == target.uid);
        let volume = self.seen.volume(&target.name);
        match patch {
            Patch::Retention(policy) => {
                self.policy(*policy, self.seen.set().map_or(0, |set| set.count("/spec/replicas")))
            }
            Patch::Owners { set: Some(_), .. } => require(
                self.record.spec().is_some_and(|spec| spec.enforced_policy().when_deleted == Retention::Delete),
                "the claim is to outlive the StatefulSet",
            ),
            Patch::Reclaim(Reclaim::Delete) => {
                let is_confirmed = matches!(self.intent.goal, Goal::DeleteVolumes(_))
                    && named.zip(volume).is_some_and(|(named, now)| now.released && now.claim == named.claim);
                let mut holders = self.seen.claims.iter().filter(|claim| claim.bound && !claim.terminating);
                let is_held = holders.any(|claim| volume.and_then(|volume| volume.claim.as_ref()) == Some(claim.uid()));
                require(is_confirmed || is_held, "the host would delete that volume")
            }
            Patch::Bind { .. } => {
                let is_moving = self.record.moves().any(|moving| moving.volume == target.name);
                require(named.is_some() || is_moving, "the confirmed plan does not name it")
            }
            Patch::RemoveAdditions(_) => require(
                self.intent
                    .serving()
                    .is_some_and(|serving| serving.additions.contains_key(&(target.kind, target.name.clone()))),
                "the confirmed plan does not name it",
            ),
            Patch::Keys { keys, .. } => {
                let state = self.record.encryption.as_ref();
                require(
                    self.intent.serving().is_some_and(|serving| serving.keys.pruned(state) == *keys),
                    "those are other keys",
                )?;
                let is_own = self.seen.keys().is_some_and(|live| live.uid() == target.uid);
                let dropped = &self.seen.keyring().names() - &keys.keyring().names();
                let is_unused = state.is_some_and(|state| state.verified && state.in_use.is_disjoint(&dropped));
                require(!is_own || dropped.is_empty() || is_unused, "some of the data may be under a key that would go")
            }
            Patch::Owners { set: None, .. }
            | Patch::Reclaim(Reclaim::Retain)
            | Patch::Grow(_)
            | Patch::Annotate { .. }
            | Patch::Refresh(_)
            | Patch::Restart(_)
            | Patch::LastSnapshot(_)
            | Patch::Label { .. } => Ok(()),
        }
    }

    fn delete(&self, target: &ObjectRef, mode: DeleteMode) -> Check {
        let (intent, seen) = (self.intent, self.seen);
        let emptied = intent.initial_record.phase == Phase::Purging && seen.claims.is_empty();
        let is_own = seen.objects.iter().any(|object| object.uid() == target.uid);
        require(is_own || target.kind == Kind::Namespace, "it is not the plane's")?;
        let is_harmless = |pod: &Pod| {
            pod.object_ref.uid == target.uid
                && pod.unreachable
                && (intent.lost_nodes.hold(pod) || nodes::is_fenced(pod, self.record, seen))
        };
        require(mode != DeleteMode::Force || seen.pods.iter().any(is_harmless), "its process may still be at work")?;
        match target.kind {
            Kind::Namespace => {
                let asked = matches!(&intent.goal, Goal::Remove(removal) if removal.purge_namespace);
                require(asked && emptied, "the namespace holds data that is to stay")
            }
            Kind::Claim if self.record.moves().any(|moving| moving.from == target.uid) => {
                require(self.is_safe_to_move(&target.uid), "its volume is to stay, and would go with it")
            }
            Kind::Claim => {
                let claim =
                    seen.claims.iter().find(|claim| *claim.uid() == target.uid).ok_or("it is not the plane's")?;
                let is_in_use = self.record.has_data_on(claim);
                require(!is_in_use || matches!(intent.goal, Goal::Remove(_)), "a voter's data is on it")?;
                require(
                    self.is_confirmed(&target.uid, &ClaimToDelete::entry(claim).1),
                    "the confirmed plan does not name it",
                )
            }
            Kind::StatefulSet => require(
                target.name != names::ETCD_SET || mode == DeleteMode::Orphan || fate::may_cascade(self.record, seen),
                "that could take a claim with it that is to stay",
            ),
            Kind::Pod => {
                let mut kept = seen.claims.iter().filter(|claim| !self.is_going(claim)).chain(&seen.foreign_claims);
                require(!kept.any(|claim| claim.is_owned_by(&target.uid)), "it owns a claim that is to stay")?;
                Ordinal::from_name(&target.name).map_or(Ok(()), |ordinal| self.take_down(ordinal))
            }
            Kind::Secret | Kind::ConfigMap => {
                require(
                    emptied
                        || !(names::goes_with_the_data(&target.name)
                            || seen.spare_keyring().is_some_and(|secret| secret.uid() == target.uid)),
                    "some of the plane's data is still there",
                )?;
                require(target.name != names::RECORD || seen.keys().is_none(), "the keys are still there")
            }
            Kind::Deployment
            | Kind::ReplicaSet
            | Kind::ControllerRevision
            | Kind::CronJob
            | Kind::Job
            | Kind::NetworkPolicy
            | Kind::Ingress
            | Kind::TlsRoute
            | Kind::Service
            | Kind::PodDisruptionBudget => Ok(()),
            Kind::Volume
            | Kind::Lease
            | Kind::Event
            | Kind::Node
            | Kind::StorageClass
            | Kind::DaemonSet
            | Kind::ReplicationController => Err("no plane has such an object"),
        }
    }

    /// As a quorum confirmed them.
    fn voters(&self) -> impl Iterator<Item = Ordinal> {
        self.seen.etcd.member_list.iter().flatten().filter(|peer| !peer.learner).filter_map(|peer| peer.ordinal)
    }

    /// Once the API servers are gone, all of etcd may stop.
    fn take_down(&self, ordinal: Ordinal) -> Check {
        let has_clients =
            self.seen.pods.iter().any(|pod| Tier::of(&pod.component) == Tier::ApiServer && !pod.has_stopped());
        require(!has_clients || !self.seen.etcd.quorum_needs(ordinal), "the quorum needs that member")
    }

    fn remove(&self, member: MemberId) -> Check {
        let staying = || self.seen.etcd.member_list.iter().flatten().filter(|peer| !peer.learner && peer.id != member);
        let healthy = staying().filter_map(|peer| peer.ordinal).filter(|voter| self.seen.etcd.is_healthy(*voter));
        require(is_quorum(healthy.count(), staying().count()), "the others would be no quorum")
    }

    fn prune_data_dirs(&self, claim: &Uid, keep: &[DataGeneration]) -> Check {
        let claim = self.seen.claims.iter().find(|found| found.uid() == claim && self.record.has_data_on(found));
        let metadata =
            claim.and_then(|claim| claim.metadata.as_ref()).ok_or("it is not known what that volume holds")?;
        let current = self.record.members.get(&metadata.ordinal).map(|member| &member.generation);
        let mut last = metadata.generations.iter().rev().take(2).chain(current);
        require(last.all(|generation| keep.contains(generation)), "the last two data folders are to stay")
    }
}

/// The claims that `whenScaled: Delete` would take if the StatefulSet had `replicas`.
pub fn deleted_by_scale_down(seen: &Observed, replicas: u32) -> impl Iterator<Item = &Claim> {
    // Until the controller has caught up with a scale-down under Retain, it may have pods that were not seen yet.
    let lags =
        |set: &Object| !set.is_synced() && fate::live(RetentionTrigger::ScaleDown, set) == Some(Retention::Retain);
    let reach = seen.set().map_or(0, |set| if lags(set) { u32::MAX } else { set.count("/spec/replicas") });
    let is_deleted = move |claim: &&Claim| {
        claim
            .ordinal
            .is_some_and(|ordinal| ordinal.0 >= replicas && (ordinal.0 < reach || seen.member_pod(ordinal).is_some()))
    };
    seen.claims.iter().chain(&seen.foreign_claims).filter(is_deleted)
}
