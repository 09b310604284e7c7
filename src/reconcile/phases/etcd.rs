//! etcd's pods: starting them, and restarting them one at a time.

use super::Plane;
use crate::{
    failure::Failure,
    format::{MemberState, Ordinal, names},
    observed::{Kind, Manifest, Object, Pod, PodError, secret_files},
    pki::certificates,
    reconcile::{
        Action, DeleteMode, Patch, Wait, health, spread,
        step::{Stage, perform, save, until, until_gone},
        versions,
    },
    spec::{ETCD, Milestone, Storage},
};

impl Plane<'_> {
    /// Gives the StatefulSet as it is wanted.
    pub fn start_etcd(&self) -> Stage<Manifest> {
        health::require_quorum(self.record, self.seen)?;
        perform(self.new_claims()?.into_iter().chain(self.apply(self.renderer().etcd_config()?)))?;
        self.claim_sizes()?;
        self.let_claims_bind()?;
        self.place_volumes()?;
        let wanted = self.stateful_set()?;
        self.delete_stuck_pods(wanted.pod_revision())?;
        self.refresh_certificates()?;
        Ok(wanted)
    }

    pub fn etcd(&self) -> Stage {
        let wanted = self.start_etcd()?;
        let revision = wanted.pod_revision();
        self.bootstrap()?;
        self.same_cluster()?;
        self.adopt_claims()?;
        self.remove_members()?;
        self.clear_corrupt_alarm()?;
        self.join()?;
        self.all_healthy()?;
        self.cancel_downgrade()?;
        self.restart(revision)?;
        self.clear_alarm()?;
        self.grow()
    }

    pub fn is_outdated(&self, pod: &Pod, revision: Option<&str>) -> bool {
        let edited = self.serving.overwrite.contains(&(Kind::StatefulSet, names::ETCD_SET.to_owned()));
        let can_move = pod.ordinal.is_some_and(|ordinal| self.seen.node_bound_volume(ordinal).is_none());
        let is_misplaced = pod.node.is_none() || (can_move && spread::is_misplaced(pod, &ETCD, self.spec, self.seen));
        // The spread is part of the StatefulSet's template, and not of the revision.
        let template = self.seen.set().and_then(|set| set.text("/status/updateRevision"));
        pod.revision.as_deref() != revision
            || self.has_old_mounts(pod)
            || ((edited || is_misplaced) && pod.template.as_deref() != template)
    }

    /// Deletes pods that serve nobody and would not get better by themselves.
    fn delete_stuck_pods(&self, revision: Option<&str>) -> Stage {
        let configured = self.seen.find(Kind::ConfigMap, names::ETCD_CONFIG).and_then(Object::written);
        let is_stuck = |ordinal: Ordinal, state: MemberState, pod: &Pod| {
            let has_joined = state == MemberState::Voting
                || self.seen.etcd.peer(ordinal).is_some_and(|peer| peer.started)
                || (state == MemberState::Joining && pod.running);
            let holds_data = self.spec.storage() == Storage::EmptyDir
                && state != MemberState::Bootstrapping
                && has_joined
                && !pod.pending;
            let down = !pod.ready && !self.seen.etcd.is_voting(ordinal);
            // Without a quorum, a voter that runs may be what the others need to get one.
            let unneeded = !pod.running
                || state != MemberState::Voting
                || self.seen.etcd.has_quorum()
                || self.record.members.len() == 1;
            // A crashing pod backs off for minutes, although its configuration is right by now.
            let misconfigured = matches!(pod.error, Some(PodError::Crash { .. }))
                && pod.created <= configured
                && state != MemberState::Vacant;
            // Before 1.27, a claim is only made together with a pod.
            let claimless = pod.pending
                && self.spec.storage() == Storage::Claims
                && self.seen.claim(ordinal).is_none()
                && ordinal.0 < self.spec.members();
            // A deleted claim is not mounted, and stays for as long as the pod waits for it.
            let holds_deleted_claim = pod.pending
                && state == MemberState::Joining
                && !has_joined
                && self.seen.claim(ordinal).is_some_and(|claim| claim.terminating);
            !pod.terminating
                && !pod.unreachable
                && !holds_data
                && (down || matches!(state, MemberState::Bootstrapping | MemberState::Vacant))
                && unneeded
                && (self.is_outdated(pod, revision) || misconfigured || claimless || holds_deleted_claim)
        };
        let stuck = self.record.members.iter().filter_map(|(ordinal, member)| {
            self.seen
                .member_pod(*ordinal)
                .filter(|pod| member.state != MemberState::Leaving && is_stuck(*ordinal, member.state, pod))
        });
        perform(stuck.map(|pod| Action::Delete(pod.object_ref.clone(), DeleteMode::ShortGrace)))
    }

    /// etcd reads its certificates at each handshake, so new ones need only reach its pods.
    pub fn refresh_certificates(&self) -> Stage {
        let secret = self.seen.find(Kind::Secret, &names::certificates_secret(ETCD.name));
        let issued = secret.and_then(|secret| certificates(secret_files(secret).get("tls.crt")?).into_iter().next());
        let is_behind = |ordinal: Ordinal| {
            let refused = self.seen.etcd.errors.get(&ordinal).is_some_and(|why| why.contains("certificate"));
            refused
                || self
                    .seen
                    .etcd
                    .reports
                    .get(&ordinal)
                    .is_some_and(|report| Some(&report.certificate) != issued.as_ref())
        };
        let behind: Vec<_> = self.seen.pods.iter().filter(|pod| pod.ordinal.is_some_and(is_behind)).collect();
        // Repeated, because the kubelet may not have seen the new Secret the first time.
        let round = self.seen.now.as_second() / 2;
        // One that started on expired certificates has no quorum, and so does not say what it has.
        let is_unresponsive = |pod: &&Pod| {
            pod.ordinal.is_some_and(|ordinal| self.seen.etcd.errors.contains_key(&ordinal))
                && pod.created < secret.and_then(Object::written)
        };
        let due = self
            .seen
            .pods
            .iter()
            .filter(|pod| behind.contains(pod) || is_unresponsive(pod))
            .filter(|pod| pod.refresh != Some(round.to_string()));
        perform(due.map(|pod| Action::Patch(pod.object_ref.clone(), Patch::Refresh(round))))?;
        until(behind.is_empty(), || {
            Wait::new("etcd to take up its new certificates").because(self.seen.etcd.errors.values().cloned())
        })
    }

    /// Once the first members serve, none of them may ever start a cluster again.
    fn bootstrap(&self) -> Stage {
        let initial_members: Vec<_> = self.record.in_state(MemberState::Bootstrapping).collect();
        // An API server takes longer to start than running members take to elect a leader.
        if !initial_members.is_empty()
            && initial_members.iter().all(|ordinal| self.seen.member_pod(*ordinal).is_some_and(|pod| pod.is_up()))
        {
            self.address()?;
            self.launch(Milestone::Etcd)?;
        }
        self.until_healthy("etcd", &initial_members)?;
        save(self.record, |record| {
            for ordinal in initial_members {
                record.admit(ordinal, self.seen.storage_uid(ordinal, self.spec.storage()).cloned());
                record.cluster_id = self.seen.etcd.reports.get(&ordinal).map(|report| report.cluster_id.clone());
                record.last_run = versions::last_run(record, self.seen);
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
                let message = format!(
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

    /// A claim with a new UID is a member's only once that member serves the recorded cluster from it.
    fn adopt_claims(&self) -> Stage {
        let returned = self.seen.returned_members(self.record).into_iter();
        save(self.record, |record| {
            for ordinal in returned.filter(|ordinal| self.seen.is_in_cluster(*ordinal, self.record)) {
                record.admit(ordinal, self.seen.storage_uid(ordinal, Storage::Claims).cloned());
            }
        })
    }

    pub fn all_healthy(&self) -> Stage {
        if let Some(lost) = self.seen.lost_members(self.record).first() {
            let hint = format!("run: {}", self.seen.scope.command(&format!("etcd replace {}", lost.0)));
            return Err(Failure::stuck(format!("{lost} has lost its data")).hint(hint).into());
        }
        self.until_healthy("etcd", &self.record.in_state(MemberState::Voting).collect::<Vec<Ordinal>>())
    }

    pub fn until_healthy(&self, what: &str, members: &[Ordinal]) -> Stage {
        let unhealthy: Vec<_> =
            members.iter().copied().filter(|ordinal| !self.seen.etcd.is_healthy(*ordinal)).collect();
        until(unhealthy.is_empty(), || self.wait_for_members(what, &unhealthy))
    }

    pub fn wait_for_members(&self, what: &str, members: &[Ordinal]) -> Wait {
        let pods: Vec<_> = members.iter().filter_map(|ordinal| self.seen.member_pod(*ordinal)).collect();
        let unbound = members.iter().filter_map(|ordinal| self.seen.claim(*ordinal)).filter(|claim| !claim.bound);
        let set = self.seen.set().filter(|_| pods.len() < members.len());
        let errors =
            pods.iter().filter(|pod| pod.ready).filter_map(|pod| self.seen.etcd.errors.get(&pod.ordinal?)).cloned();
        self.wait_for(what.to_owned(), pods.clone())
            .because(errors)
            .on(unbound.map(|claim| claim.object_ref.clone()))
            .on(set.map(Object::object_ref))
    }

    pub fn etcd_is_ready(&self) -> Stage {
        self.members_are_ready()?;
        until(self.record.volume_moves.is_empty(), || Wait::new("etcd"))
    }

    pub fn members_are_ready(&self) -> Stage {
        self.until_ready(|_| true)
    }

    fn until_ready(&self, is_awaited: impl Fn(&Pod) -> bool) -> Stage {
        let is_unready =
            |ordinal: &Ordinal| self.seen.member_pod(*ordinal).is_none_or(|pod| !pod.ready && is_awaited(pod));
        let unready: Vec<_> = self.record.members.keys().copied().filter(is_unready).collect();
        until(unready.is_empty(), || self.wait_for_members("etcd", &unready))
    }

    /// Every voter is healthy here. A pod that is not ready goes first, and the leader last, after handing over.
    fn restart(&self, revision: Option<&str>) -> Stage {
        // With emptyDir a restart is a replacement, and the last one must be back first.
        if self.record.in_state(MemberState::Vacant).next().is_some() || !self.record.volume_moves.is_empty() {
            return Ok(());
        }
        // Two voters need each other. A plane only passes through that size, so the restart comes after.
        if self.record.in_state(MemberState::Voting).count() == 2 {
            return Ok(());
        }
        let leader = self.seen.etcd.leader();
        let outdated = self
            .record
            .in_state(MemberState::Voting)
            .filter_map(|ordinal| Some((ordinal, self.seen.member_pod(ordinal)?)));
        let outdated = outdated.filter(|(_, pod)| self.is_outdated(pod, revision));
        let Some((ordinal, pod)) =
            outdated.max_by_key(|(ordinal, pod)| (!pod.ready, Some(*ordinal) != leader, *ordinal))
        else {
            return Ok(());
        };
        until_gone("etcd", self.seen.of(Kind::Pod).filter(|pod| pod.component() == ETCD.name && pod.is_terminating()))?;
        self.until_ready(|pod| !self.is_outdated(pod, revision))?;
        self.move_leader(ordinal)?;
        match (self.spec.storage(), self.record.members.len()) {
            (Storage::EmptyDir, 1) => {
                Err(Failure::stuck("etcd's only member keeps its data in its pod, which a restart would lose").into())
            }
            (Storage::EmptyDir, _) => save(self.record, |record| record.set_state(ordinal, MemberState::Leaving)),
            _ => perform([Action::Delete(pod.object_ref.clone(), DeleteMode::Cascade)]),
        }
    }
}
