//! etcd's StatefulSet and its claims: their size, and the policy that ties the two together.

use std::time::Duration;

use serde_json::json;

use super::Plane;
use crate::{
    format::{Member, MemberState, Ordinal},
    observed::{Manifest, Object},
    reconcile::{
        Action, Patch, Wait, claims,
        fate::{self, RetentionTrigger},
        guard,
        step::{Stage, perform, until},
        stop,
    },
    render,
    spec::{ETCD, Policy, Retention, Size, Storage},
};

const BINDING_TIMEOUT: Duration = Duration::from_millis(400);

impl Plane<'_> {
    fn new_members(&self) -> impl Iterator<Item = Ordinal> {
        let joining = self.record.in_state(MemberState::Joining).filter(|ordinal| ordinal.0 < self.spec.members());
        self.record.in_state(MemberState::Bootstrapping).chain(joining)
    }

    /// A member on its way out gets no pod that it lacks, because the set would make a claim along with it.
    fn replicas(&self) -> u32 {
        let needs_pod = |(ordinal, member): &(&Ordinal, &Member)| {
            ordinal.0 < self.spec.members()
                || matches!(member.state, MemberState::Bootstrapping | MemberState::Voting)
                || self.seen.member_pod(**ordinal).is_some()
        };
        self.record.members.iter().rfind(needs_pod).map_or(0, |(last, _)| last.0 + 1)
    }

    /// Left to the StatefulSet, a claim races its own pod: the scheduler backs off, and a binder that
    /// loses a write to the set's controller tries again only after 15 seconds.
    pub fn new_claims(&self) -> Stage<Vec<Action>> {
        let claimless = self
            .new_members()
            .filter(|ordinal| self.spec.storage() == Storage::Claims && self.seen.claim(*ordinal).is_none());
        claimless.map(|ordinal| self.create_claim(ordinal)).collect()
    }

    /// A kubelet that meets a half-bound claim backs off for ten seconds. Only a quick binder can be in that
    /// race, and some bind nothing until there is a pod, so the wait is short.
    pub fn let_claims_bind(&self) -> Stage {
        let podless = self.new_members().filter(|ordinal| self.seen.member_pod(*ordinal).is_none());
        let unbound = podless.filter_map(|ordinal| self.seen.claim(ordinal)).filter(|claim| !claim.bound);
        Wait::new("the claims to bind")
            .on(unbound.map(|claim| claim.object_ref.clone()))
            .for_at_most(BINDING_TIMEOUT, self.seen)
    }

    pub fn place_volumes(&self) -> Stage {
        for ordinal in self.serving.context.placement.keys().filter(|ordinal| ordinal.0 < self.spec.members()) {
            match self.seen.claim(*ordinal) {
                _ if self.seen.member_pod(*ordinal).is_some() => {}
                None => perform([self.create_claim(*ordinal)?])?,
                // It may be of a class that provisions nothing.
                Some(claim) if self.record.migrates(claim).is_some() || self.record.is_to_delete(claim) => {}
                Some(claim) if claim.volume.is_none() && !claim.terminating => {
                    perform([Action::Provision(self.renderer().first_consumer(*ordinal)?)])?;
                }
                Some(_) => {}
            }
        }
        Ok(())
    }

    pub fn create_claim(&self, ordinal: Ordinal) -> Stage<Action> {
        let (size, class) = (self.spec.etcd.pvc_size, self.spec.etcd.storage_class.as_deref());
        Ok(Action::Create(render::claim(&self.record.id, &ordinal.claim(), size, class, None, json!({}))?))
    }

    /// A claim template cannot change, so the set is made anew around its running pods.
    pub fn claim_sizes(&self) -> Stage {
        let size = self.spec.etcd.pvc_size;
        let members = self
            .seen
            .claims
            .iter()
            .filter(|claim| claim.ordinal.is_some_and(|ordinal| ordinal.0 < self.spec.members()));
        let small = members.filter(|claim| {
            claim.bound
                && !self.record.is_to_delete(claim)
                && self.record.migrates(claim).is_none()
                && claim.size.is_some_and(|has| has < size)
        });

        let grows = self.record.applied.as_ref().is_some_and(|applied| applied.etcd.pvc_size < size);
        perform(small.filter(|_| grows).map(|claim| Action::Patch(claim.object_ref.clone(), Patch::Grow(size))))?;
        let template: Option<Size> =
            self.seen.set().and_then(|set| set.part("/spec/volumeClaimTemplates/0/spec/resources/requests/storage"));
        // A record that was made from the claims names their class, where the template may name none.
        let class = self.seen.set().map(|set| set.text("/spec/volumeClaimTemplates/0/spec/storageClassName"));
        let is_of_another_class = template.is_some() && class != Some(self.spec.etcd.storage_class.as_deref());
        if is_of_another_class
            || template.is_some_and(|has| has != size)
            || self.seen.set().is_none_or(Object::is_terminating)
        {
            stop::release_set(self.record, self.seen)?;
        }
        Ok(())
    }

    pub fn stateful_set(&self) -> Stage<Manifest> {
        let (policy, replicas) = (self.renderer().set_policy(), self.replicas());
        // The smaller size and Retain go in one write, so the controller never sees one without the other.
        let spares = guard::deleted_by_scale_down(self.seen, replicas).any(|claim| !self.record.is_to_delete(claim));
        let for_now =
            policy.map(|policy| if spares { Policy { when_scaled: Retention::Retain, ..policy } } else { policy });
        let wanted = self.renderer().etcd_set(replicas, for_now)?.with_version(self.spec.version_of(&ETCD));
        perform(self.is_due(&wanted).then(|| Action::ApplyEtcdSet {
            manifest: wanted.clone(),
            replicas,
            policy: for_now,
        }))?;
        let Some(live) = self.seen.set() else { return Ok(wanted) };
        until(live.is_synced(), || Wait::new("etcd").on([live.object_ref()]))?;
        let when_deleted = policy.map(|policy| policy.when_deleted);
        claims::follow_policy(self.record, live, when_deleted, self.seen)?;
        Ok(wanted)
    }

    /// Changes the policy and nothing else, so that it works on a plane in any state.
    pub fn policy(&self) -> Stage {
        let (Some(set), Some(policy)) = (self.seen.set(), self.renderer().set_policy()) else { return Ok(()) };
        let differs = |trigger: RetentionTrigger| fate::live(trigger, set) != Some(trigger.of(policy));
        if differs(RetentionTrigger::Removal) || differs(RetentionTrigger::ScaleDown) {
            let leaving = guard::deleted_by_scale_down(self.seen, set.count("/spec/replicas"))
                .filter(|claim| !self.record.is_to_delete(claim));
            let is_safe = policy.when_scaled == Retention::Retain || leaving.count() == 0;
            until(is_safe, || Wait::new("the removed members to stop"))?;
            return perform([Action::Patch(set.object_ref(), Patch::Retention(policy))]);
        }
        until(set.is_synced(), || Wait::new("etcd").on([set.object_ref()]))?;
        claims::follow_policy(self.record, set, Some(policy.when_deleted), self.seen)
    }
}
