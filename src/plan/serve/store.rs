//! etcd's StatefulSet and pods: starting them, and restarting them one at a time.

use serde_json::json;

use super::Plane;
use crate::{
    failure::Failure,
    pki::{certificates, secret_files},
    plan::{
        Action, Manner, Wait, claims, data,
        fate::{self, Occasion},
        guard,
        step::{Stage, perform, save, until, until_gone},
        stop,
    },
    render,
    spec::{ETCD, Milestone, Policy, Retention, Size, Storage},
    state::{Kind, Manifest, MemberState, Object, Ordinal, Pod, Trouble, names},
};

impl Plane<'_> {
    pub fn store(&self) -> Stage {
        data::require_quorum(self.record, self.seen)?;
        perform(self.new_claims()?.into_iter().chain(self.apply(self.renderer().etcd_config()?)))?;
        self.claim_sizes()?;
        let wanted: Manifest = self.stateful_set()?;
        let revision: Option<&str> = wanted.pod_revision();
        self.unstick(revision)?;
        self.refresh_certificates()?;
        self.found()?;
        self.same_cluster()?;
        self.depart()?;
        self.join()?;
        self.all_healthy()?;
        self.restart(revision)?;
        self.clear_alarm()?;
        self.grow()
    }

    /// Left to the StatefulSet, a claim races its own pod: the scheduler backs off, and a binder that
    /// loses a write to the set's controller tries again only after 15 seconds.
    fn new_claims(&self) -> Stage<Vec<Action>> {
        let starting = self.record.in_state(MemberState::Founding).chain(self.record.in_state(MemberState::Joining));
        let claimless =
            starting.filter(|ordinal| self.spec.storage() == Storage::Claims && self.seen.claim(*ordinal).is_none());
        claimless.map(|ordinal| self.create_claim(ordinal)).collect()
    }

    pub fn create_claim(&self, ordinal: Ordinal) -> Stage<Action> {
        let (size, class): (Size, Option<&str>) = (self.spec.etcd.pvc_size, self.spec.etcd.storage_class.as_deref());
        Ok(Action::Create(render::claim(&self.record.id, &ordinal.claim(), size, class, None, json!({}))?))
    }

    /// A claim template cannot change, so the set is made anew around its running pods.
    fn claim_sizes(&self) -> Stage {
        let size: Size = self.spec.etcd.pvc_size;
        let members = self
            .seen
            .claims
            .iter()
            .filter(|claim| claim.ordinal.is_some_and(|ordinal| ordinal.0 < self.spec.members()));
        let small = members
            .filter(|claim| claim.bound && !self.record.dooms(claim) && claim.size.is_some_and(|has| has < size));
        let patch = || json!({"spec": {"resources": {"requests": {"storage": size}}}});
        let grows: bool = self.record.applied.as_ref().is_some_and(|applied| applied.etcd.pvc_size < size);
        perform(small.filter(|_| grows).map(|claim| Action::Patch {
            target: claim.handle.clone(),
            patch: patch(),
            purpose: "growing",
        }))?;
        let template: Option<Size> =
            self.seen.set().and_then(|set| set.part("/spec/volumeClaimTemplates/0/spec/resources/requests/storage"));
        if template.is_some_and(|has| has != size) || self.seen.set().is_none_or(Object::is_terminating) {
            stop::release_set(self.record, self.seen)?;
        }
        Ok(())
    }

    fn stateful_set(&self) -> Stage<Manifest> {
        let policy: Option<Policy> = self.renderer().set_policy();
        // The smaller size and Retain go in one write, so the controller never sees one without the other.
        let spares: bool = guard::condemned(self.seen, self.record.set_size()).any(|claim| !self.record.dooms(claim));
        let for_now: Option<Policy> =
            policy.map(|policy| if spares { Policy { when_scaled: Retention::Retain, ..policy } } else { policy });
        let wanted: Manifest = self.renderer().etcd_set(for_now)?;
        perform(self.apply(wanted.clone()))?;
        let Some(live) = self.seen.set() else { return Ok(wanted) };
        until(live.is_synced(), || Wait::new("etcd").on([live.handle()]))?;
        let when_deleted: Option<Retention> = policy.map(|policy| policy.when_deleted);
        claims::follow_policy(self.record, live, when_deleted, self.seen)?;
        Ok(wanted)
    }

    /// Changes the policy and nothing else, so that it works on a plane in any state.
    pub fn policy(&self) -> Stage {
        let (Some(set), Some(policy)) = (self.seen.set(), self.renderer().set_policy()) else { return Ok(()) };
        let differs = |occasion: Occasion| -> bool { fate::live(occasion, set) != Some(occasion.of(policy)) };
        let patch = json!({"spec": {"persistentVolumeClaimRetentionPolicy": {"whenDeleted": policy.when_deleted, "whenScaled": policy.when_scaled}}});
        let due: bool = differs(Occasion::Removal) || differs(Occasion::ScaleDown);
        perform(due.then(|| Action::Patch { target: set.handle(), patch, purpose: "setting the policy of" }))?;
        until(set.is_synced(), || Wait::new("etcd").on([set.handle()]))?;
        claims::follow_policy(self.record, set, Some(policy.when_deleted), self.seen)
    }

    pub fn is_outdated(&self, pod: &Pod, revision: Option<&str>) -> bool {
        let edited: bool = self.serving.overwrite.contains(&(Kind::StatefulSet, names::ETCD_SET.to_owned()));
        let template: Option<&str> = self.seen.set().and_then(|set| set.text("/status/updateRevision"));
        pod.revision.as_deref() != revision || (edited && pod.template.as_deref() != template)
    }

    /// Deletes pods that serve nobody and would not get better by themselves.
    fn unstick(&self, revision: Option<&str>) -> Stage {
        let configured: Option<jiff::Timestamp> =
            self.seen.find(Kind::ConfigMap, names::ETCD_CONFIG).and_then(Object::written);
        let is_stuck = |ordinal: Ordinal, state: MemberState, pod: &Pod| -> bool {
            let has_joined: bool = state == MemberState::Voting
                || self.seen.etcd.peer(ordinal).is_some_and(|peer| peer.started)
                || (state == MemberState::Joining && pod.running);
            let holds_data: bool = self.spec.storage() == Storage::EmptyDir
                && state != MemberState::Founding
                && has_joined
                && !pod.pending;
            let down: bool = !pod.ready && !self.seen.etcd.is_healthy(ordinal);
            let unneeded: bool = !pod.running || state != MemberState::Voting || self.seen.etcd.roster.is_some();
            // A crashing pod backs off for minutes, although its configuration is right by now.
            let misconfigured: bool = matches!(pod.trouble, Some(Trouble::Crash { .. }))
                && pod.created <= configured
                && state != MemberState::Vacant;
            // Before 1.27, a claim is only made together with a pod.
            let claimless: bool =
                pod.pending && self.spec.storage() == Storage::Claims && self.seen.claim(ordinal).is_none();
            !pod.terminating
                && !holds_data
                && (down || matches!(state, MemberState::Founding | MemberState::Vacant))
                && unneeded
                && (self.is_outdated(pod, revision) || misconfigured || claimless)
        };
        let stuck = self.record.members.iter().filter_map(|(ordinal, member)| {
            self.seen
                .member_pod(*ordinal)
                .filter(|pod| member.state != MemberState::Leaving && is_stuck(*ordinal, member.state, pod))
        });
        perform(stuck.map(|pod| Action::Delete(pod.handle.clone(), Manner::Promptly)))
    }

    /// etcd reads its certificates at each handshake, so new ones need only reach its pods.
    fn refresh_certificates(&self) -> Stage {
        let secret: Option<&Object> = self.seen.find(Kind::Secret, &names::certificates_secret(ETCD.name));
        let issued: Option<Vec<u8>> =
            secret.and_then(|secret| certificates(secret_files(secret).get("tls.crt")?).into_iter().next());
        let is_behind = |ordinal: Ordinal| -> bool {
            let refused: bool = self.seen.etcd.silent.get(&ordinal).is_some_and(|why| why.contains("certificate"));
            refused
                || self
                    .seen
                    .etcd
                    .reports
                    .get(&ordinal)
                    .is_some_and(|report| Some(&report.certificate) != issued.as_ref())
        };
        let behind: Vec<&Pod> = self.seen.pods.iter().filter(|pod| pod.ordinal.is_some_and(is_behind)).collect();
        // Repeated, because the kubelet may not have seen the new Secret the first time.
        let round: String = (self.seen.now.as_second() / 2).to_string();
        // One that started on expired certificates has no quorum, and so does not say what it has.
        let is_mute = |pod: &&Pod| {
            pod.ordinal.is_some_and(|ordinal| self.seen.etcd.silent.contains_key(&ordinal))
                && pod.created < secret.and_then(Object::written)
        };
        let due = self
            .seen
            .pods
            .iter()
            .filter(|pod| behind.contains(pod) || is_mute(pod))
            .filter(|pod| pod.refresh.as_ref() != Some(&round));
        perform(due.map(|pod| {
            Action::annotate(&pod.handle, json!({names::REFRESH: round}), "refreshing the certificates of")
        }))?;
        until(behind.is_empty(), || {
            Wait::new("etcd to take up its new certificates").because(self.seen.etcd.silent.values().cloned())
        })
    }

    /// Once the first members serve, none of them may ever start a cluster again.
    fn found(&self) -> Stage {
        let founders: Vec<Ordinal> = self.record.in_state(MemberState::Founding).collect();
        // An API server takes longer to start than running members take to elect a leader.
        if !founders.is_empty()
            && founders
                .iter()
                .all(|ordinal| self.seen.member_pod(*ordinal).is_some_and(|pod| pod.running && !pod.terminating))
        {
            self.address()?;
            self.launch(Milestone::Store)?;
        }
        self.until_healthy("etcd", &founders)?;
        save(self.record, |record| {
            for ordinal in founders {
                record.admit(ordinal, self.seen.store(ordinal, self.spec.storage()).cloned());
                record.cluster_id = self.seen.etcd.reports.get(&ordinal).map(|report| report.cluster_id.clone());
                record.ran = data::ran(record, self.seen);
            }
        })
    }

    fn same_cluster(&self) -> Stage {
        let voters = self
            .record
            .in_state(MemberState::Voting)
            .filter_map(|ordinal| Some((ordinal, self.seen.etcd.reports.get(&ordinal)?)));
        for (ordinal, report) in voters {
            save(self.record, |record| {
                record.cluster_id = record.cluster_id.take().or(Some(report.cluster_id.clone()))
            })?;
            if self.record.cluster_id.as_ref() != Some(&report.cluster_id) {
                let message: String = format!(
                    "{ordinal} belongs to etcd cluster {}, and not to the plane's: its volume holds other data",
                    report.cluster_id
                );
                return Err(Failure::stuck(message)
                    .hint(self.seen.scope.command(&format!("etcd replace {}", ordinal.0)))
                    .into());
            }
        }
        Ok(())
    }

    pub fn all_healthy(&self) -> Stage {
        if let Some(lost) = self.seen.lost_members(self.record).first() {
            let hint: String = format!("run: {}", self.seen.scope.command(&format!("etcd replace {}", lost.0)));
            return Err(Failure::stuck(format!("{lost} has lost its data")).hint(hint).into());
        }
        self.until_healthy("etcd", &self.record.in_state(MemberState::Voting).collect::<Vec<Ordinal>>())
    }

    pub fn until_healthy(&self, what: &str, members: &[Ordinal]) -> Stage {
        let ailing: Vec<Ordinal> =
            members.iter().copied().filter(|ordinal| !self.seen.etcd.is_healthy(*ordinal)).collect();
        until(ailing.is_empty(), || self.wait_for_members(what, &ailing))
    }

    pub fn wait_for_members(&self, what: &str, members: &[Ordinal]) -> Wait {
        let pods: Vec<&Pod> = members.iter().filter_map(|ordinal| self.seen.member_pod(*ordinal)).collect();
        let unbound = members.iter().filter_map(|ordinal| self.seen.claim(*ordinal)).filter(|claim| !claim.bound);
        let set: Option<&Object> = self.seen.set().filter(|_| pods.len() < members.len());
        let silent =
            pods.iter().filter(|pod| pod.ready).filter_map(|pod| self.seen.etcd.silent.get(&pod.ordinal?)).cloned();
        self.wait_for(what.to_owned(), pods.clone())
            .because(silent)
            .on(unbound.map(|claim| claim.handle.clone()))
            .on(set.map(Object::handle))
    }

    pub fn etcd_is_ready(&self) -> Stage {
        let unready: Vec<Ordinal> = self
            .record
            .members
            .keys()
            .copied()
            .filter(|ordinal| !self.seen.member_pod(*ordinal).is_some_and(|pod| pod.ready))
            .collect();
        until(unready.is_empty(), || self.wait_for_members("etcd", &unready))
    }

    /// Every voter is healthy here. The leader goes last, and hands over first.
    fn restart(&self, revision: Option<&str>) -> Stage {
        // With emptyDir a restart is a replacement, and the last one must be back first.
        if self.record.in_state(MemberState::Vacant).next().is_some() {
            return Ok(());
        }
        let leader: Option<Ordinal> = self.seen.etcd.leader();
        let outdated = self
            .record
            .in_state(MemberState::Voting)
            .filter_map(|ordinal| Some((ordinal, self.seen.member_pod(ordinal)?)));
        let outdated = outdated.filter(|(_, pod)| self.is_outdated(pod, revision));
        let Some((ordinal, pod)) = outdated.max_by_key(|(ordinal, _)| (Some(*ordinal) != leader, *ordinal)) else {
            return Ok(());
        };
        until_gone("etcd", self.seen.of(Kind::Pod).filter(|pod| pod.component() == ETCD.name && pod.is_terminating()))?;
        self.etcd_is_ready()?;
        self.hand_over(ordinal)?;
        match (self.spec.storage(), self.record.members.len()) {
            (Storage::EmptyDir, 1) => {
                Err(Failure::stuck("etcd's only member keeps its data in its pod, which a restart would lose").into())
            }
            (Storage::EmptyDir, _) => save(self.record, |record| record.set_state(ordinal, MemberState::Leaving)),
            _ => perform([Action::Delete(pod.handle.clone(), Manner::Cascade)]),
        }
    }
}
