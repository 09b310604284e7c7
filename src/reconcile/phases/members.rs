//! etcd's membership, changed one member at a time:
//!
//! ```text
//! (add a learner) ─▶ Joining ─▶ Voting ─▶ Leaving ─▶ Vacant ─▶ joins anew, or is dropped
//! ```

use super::Plane;
use crate::{
    failure::Failure,
    format::{Member, MemberState, Ordinal, Task},
    observed::{CompletedStep, Kind, ListedMember, Pod, is_quorum},
    reconcile::{
        Action, DeleteMode, EtcdChange, Wait, moves,
        step::{Stage, perform, save, until, until_gone},
    },
    spec::ETCD,
};

impl Plane<'_> {
    fn member_list(&self) -> Stage<&[ListedMember]> {
        let voters: Vec<_> =
            self.record.in_state(MemberState::Voting).filter(|ordinal| !self.seen.etcd.is_healthy(*ordinal)).collect();
        self.seen.etcd.member_list.as_deref().ok_or_else(|| self.wait_for_members("etcd", &voters).into())
    }

    /// Sends a change through a healthy voter that stays, the leader if possible.
    pub fn ask(&self, change: EtcdChange) -> Stage {
        let voters = self.record.in_state(MemberState::Voting).filter(|ordinal| self.seen.etcd.is_healthy(*ordinal));
        match voters.max_by_key(|ordinal| Some(*ordinal) == self.seen.etcd.leader()) {
            Some(via) => perform([Action::Etcd { via, change }]),
            None => Err(Wait::new("etcd").into()),
        }
    }

    /// Members that take each other for inactive refuse every change of membership, until one of them restarts.
    fn change_membership(&self, change: EtcdChange) -> Stage {
        if self.seen.completed.contains(&CompletedStep::RefusedAsUnhealthy(self.seen.member_pod_uids())) {
            let members = self.seen.of(Kind::Pod).filter(|pod| pod.component() == ETCD.name);
            until_gone("etcd", members.filter(|pod| pod.is_terminating()))?;
            perform(self.spare_follower().map(|pod| Action::Delete(pod.object_ref.clone(), DeleteMode::Cascade)))?;
        }
        self.ask(change)
    }

    /// One that stays, that the quorum can do without, and that is sure to come back with its data.
    fn spare_follower(&self) -> Option<&Pod> {
        let seen = self.seen;
        let voters = Vec::from_iter(seen.etcd.member_list.iter().flatten().filter(|peer| !peer.learner));
        let are_healthy = voters.iter().all(|peer| peer.ordinal.is_some_and(|ordinal| seen.etcd.is_healthy(ordinal)));
        if !are_healthy || !is_quorum(voters.len().saturating_sub(1), voters.len()) {
            return None;
        }
        let keeps_data = |ordinal: &Ordinal| {
            seen.claim(*ordinal).is_some_and(|claim| self.record.has_data_on(claim) && !claim.terminating)
        };
        let can_return =
            |pod: &&Pod| seen.node_of(pod).is_some_and(|node| node.obstacle(self.spec.components.of(&ETCD)).is_none());
        let followers =
            self.record.in_state(MemberState::Voting).filter(|ordinal| Some(*ordinal) != seen.etcd.leader());
        followers.filter(keeps_data).filter_map(|ordinal| seen.member_pod(ordinal)).find(can_return)
    }

    pub fn move_leader(&self, from: Ordinal) -> Stage {
        let mut successors = self
            .record
            .in_state(MemberState::Voting)
            .filter(|ordinal| *ordinal != from && self.seen.etcd.is_healthy(*ordinal));
        let successor = successors.find_map(|ordinal| Some((ordinal, self.seen.etcd.peer(ordinal)?)));
        let successor = successor.filter(|_| self.seen.etcd.leader() == Some(from));
        perform(
            successor
                .map(|(ordinal, peer)| Action::Etcd { via: from, change: EtcdChange::MoveLeader(ordinal, peer.id) }),
        )
    }

    pub fn remove_members(&self) -> Stage {
        let member_list = self.member_list()?;
        let is_wanted = |ordinal: Ordinal| ordinal.0 < self.spec.members();
        save(self.record, |record| {
            for ordinal in self.record.in_state(MemberState::Joining).filter(|ordinal| !is_wanted(*ordinal)) {
                record.set_state(ordinal, MemberState::Leaving);
            }
            for ordinal in self.seen.removed_members(self.record) {
                record.set_state(ordinal, MemberState::Vacant);
            }
        })?;
        // A run that was killed after adding a learner may have been heading for another size.
        if let Some(stray) = member_list
            .iter()
            .find(|peer| peer.learner && !peer.started && peer.ordinal.is_some_and(|ordinal| !is_wanted(ordinal)))
        {
            return self.ask(EtcdChange::Remove(stray.ordinal, stray.id));
        }
        // One that serves stays until every other that is to be replaced is back.
        let is_coming = |state: MemberState| self.record.in_state(state).any(is_wanted);
        let is_short = is_coming(MemberState::Vacant) || is_coming(MemberState::Joining);
        let serves = |ordinal: &Ordinal| self.seen.etcd.is_healthy(*ordinal);
        let leaving = self
            .record
            .in_state(MemberState::Leaving)
            .filter(|ordinal| !(serves(ordinal) && is_short && is_wanted(*ordinal)));
        let Some(ordinal) = leaving.min_by_key(serves) else { return self.drop_vacant() };
        let Some(peer) = self.seen.etcd.peer(ordinal) else {
            return save(self.record, |record| record.set_state(ordinal, MemberState::Vacant));
        };
        let staying: Vec<_> = member_list.iter().filter(|other| !other.learner && other.id != peer.id).collect();
        let healthy =
            staying.iter().filter_map(|other| other.ordinal).filter(|other| self.seen.etcd.is_healthy(*other)).count();
        let others: Vec<_> = staying.iter().filter_map(|other| other.ordinal).collect();
        until(is_quorum(healthy, staying.len()), || {
            self.wait_for_members(&format!("a quorum without {ordinal}"), &others)
        })?;
        self.move_leader(ordinal)?;
        self.change_membership(EtcdChange::Remove(Some(ordinal), peer.id))
    }

    fn drop_vacant(&self) -> Stage {
        save(self.record, |record| {
            while let Some(last) = record
                .members
                .last_entry()
                .filter(|last| last.key().0 >= self.spec.members() && last.get().state == MemberState::Vacant)
            {
                last.remove();
            }
        })
    }

    pub fn join(&self) -> Stage {
        let Some(ordinal) = self.record.in_state(MemberState::Joining).next() else { return Ok(()) };
        let store = self.seen.storage_uid(ordinal, self.spec.storage()).cloned();
        if self.seen.etcd.peer(ordinal).is_some_and(|peer| peer.started) {
            // etcd remembers how far it had got, so without its data it can only start over.
            save(self.record, |record| match record.members.get_mut(&ordinal) {
                Some(member) if member.storage_uid.is_none() => member.storage_uid.clone_from(&store),
                Some(member) if member.storage_uid != store => member.state = MemberState::Leaving,
                _ => {}
            })?;
        }
        match self.seen.etcd.peer(ordinal) {
            None => save(self.record, |record| record.set_state(ordinal, MemberState::Vacant)),
            Some(peer) if !peer.started => Err(self.wait_for_members(&format!("{ordinal} to join"), &[ordinal]).into()),
            Some(peer) if peer.learner => self.ask(EtcdChange::Promote(ordinal, peer.id)),
            Some(_) => {
                self.until_healthy(&format!("{ordinal} to join"), &[ordinal])?;
                save(self.record, |record| record.admit(ordinal, store))
            }
        }
    }

    pub fn grow(&self) -> Stage {
        let is_open = |ordinal: &Ordinal| {
            self.record.members.get(ordinal).is_none_or(|member| member.state == MemberState::Vacant)
        };
        let Some(ordinal) = Ordinal::first(self.spec.members()).find(is_open) else { return Ok(()) };
        self.retire_old_claim(ordinal)?;
        self.delete_old_claim(ordinal)?;
        // While another member joins, the replaced one may still run on that volume.
        if let Some(Task::Replace { detach: Some(moving), ordinal: replaced }) = &self.record.task
            && *replaced == ordinal
        {
            moves::bind(moving, self.seen)?;
        }
        match self.seen.etcd.peer(ordinal) {
            None => self.change_membership(EtcdChange::AddLearner(ordinal)),
            Some(peer) if peer.started => {
                Err(Failure::stuck(format!("etcd has a member {ordinal} that ctl did not add"))
                    .hint("remove that member with etcdctl, then run this command again")
                    .into())
            }
            Some(_) => save(self.record, |record| {
                let generation = record.next_generation();
                record.members.insert(ordinal, Member { state: MemberState::Joining, generation, storage_uid: None });
            }),
        }
    }

    /// The set makes both claim and pod again, so the claim goes first, and is waited for by its UID.
    fn delete_old_claim(&self, ordinal: Ordinal) -> Stage {
        let Some(claim) = self.seen.claim(ordinal).filter(|claim| claim.terminating || self.record.is_to_delete(claim))
        else {
            return Ok(());
        };
        perform((!claim.terminating).then(|| Action::Delete(claim.object_ref.clone(), DeleteMode::Cascade)))?;
        let user = self.seen.member_pod(ordinal).filter(|pod| !pod.terminating && pod.node.is_some());
        perform(user.map(|pod| Action::Delete(pod.object_ref.clone(), DeleteMode::ShortGrace)))?;
        until_gone(&format!("the old claim of {ordinal} to go"), self.seen.find(Kind::Claim, claim.name()))
    }

    pub fn shrink(&self) -> Stage {
        // A member that does not come back leaves the volume that was to be set aside to `move_volumes`.
        save(self.record, |record| {
            if let Some(Task::Replace { ordinal, detach }) = &mut record.task
                && let Some(moving) = detach.take_if(|_| ordinal.0 >= self.spec.members())
            {
                record.to_delete.remove(&moving.from);
                record.volume_moves.push(moving);
            }
        })?;
        let surplus =
            self.record.in_state(MemberState::Voting).filter(|ordinal| ordinal.0 >= self.spec.members()).last();
        save(self.record, |record| {
            surplus.into_iter().for_each(|ordinal| record.set_state(ordinal, MemberState::Leaving))
        })?;
        let removed = self
            .seen
            .of(Kind::Pod)
            .filter(|pod| Ordinal::from_name(pod.name()).is_some_and(|ordinal| ordinal.0 >= self.record.set_size()));
        let removed: Vec<_> = removed.collect();
        // A set that was made anew does not know the pods of an earlier one beyond its size.
        perform(
            removed
                .iter()
                .filter(|pod| pod.owners().is_empty() && !pod.is_terminating())
                .map(|pod| Action::delete(pod)),
        )?;
        until_gone("the removed members to stop", removed)
    }
}
