//! What a draft would change on the host, for its plan.

use super::{
    ClaimPlan, Deleter, Verb, diff,
    draft::{Draft, Purpose},
};
use crate::{
    format::{MemberState, Ordinal, Reclaim, Record, Surge},
    observed::{Claim, HostFacts, Kind, Manifest, Observed},
    pki::Credentials,
    reconcile::{
        Removal,
        fate::{self, RetentionTrigger},
    },
    render::{RenderContext, Renderer},
    spec::{Minor, Policy, Release, Retention, Spec, Storage, validate},
};

impl Draft {
    pub(super) fn describe(
        &mut self,
        context: &RenderContext,
        seen: &Observed,
        host_facts: &HostFacts,
    ) -> anyhow::Result<()> {
        self.preview.skipped_checks.clone_from(&host_facts.skipped);
        match (self.purpose.clone(), self.initial_record.spec().cloned()) {
            (Purpose::Serve | Purpose::Amend | Purpose::Defragment, Some(spec)) => {
                self.describe_changes(&spec, context, seen)?;
                self.describe_claims(&spec, seen, host_facts);
                self.describe_controllers(seen);
            }
            (Purpose::Remove(removal), _) => self.describe_removal(&removal, seen, host_facts),
            (Purpose::Pause, _) => {
                self.preview.claims = seen.claims.iter().map(|claim| ClaimPlan::of(claim, Verb::Keep, seen)).collect();
            }
            (Purpose::Prune, _) => {
                self.preview.claims =
                    self.destroyed(seen).map(|claim| ClaimPlan::of(claim, Verb::Delete, seen)).collect();
            }
            _ => {}
        }
        Ok(())
    }

    fn describe_controllers(&mut self, seen: &Observed) {
        match (seen.record.as_ref().is_some_and(|record| record.controllers_paused), self.initial_record.controllers_paused) {
            (_, true) => self.preview.notes.push("Karmada's controllers stay stopped until --resume-controllers, so that they do not act on the member clusters.".into()),
            (true, false) => self.preview.steps.push("start Karmada's controllers, which then act on the member clusters".into()),
            (false, false) => {}
        }
    }

    /// What a move makes of a claim.
    fn moved(&self, claim: &Claim) -> Option<Verb> {
        let moving = self.initial_record.move_from(claim)?;
        Some(if moving.member().is_some() && self.initial_record.migrates(claim).is_none() {
            Verb::Keep
        } else {
            Verb::Detach
        })
    }

    fn describe_removal(&mut self, removal: &Removal, seen: &Observed, host_facts: &HostFacts) {
        let collects = host_facts.native_retention && fate::may_cascade(&self.initial_record, seen);
        let plan = |claim: &Claim| {
            let is_in_the_way = self.initial_record.is_to_delete(claim) && !claim.terminating;
            let verb = self
                .moved(claim)
                .or(is_in_the_way.then_some(Verb::Delete))
                .filter(|_| removal.data == Retention::Retain);
            let plan = ClaimPlan::of(claim, verb.unwrap_or(fate::fate(claim, removal.data, seen).into()), seen);
            let is_collected = collects && seen.set().is_some_and(|set| claim.is_owned_by(&set.uid()));
            ClaimPlan {
                deleted_by: plan.deleted_by.map(|by| if is_collected { Deleter::Kubernetes } else { by }),
                ..plan
            }
        };
        let rescued =
            self.initial_record.moves().filter(|moving| moving.member().is_some_and(|at| seen.claim(at).is_none()));
        let rescued = rescued.map(|moving| ClaimPlan {
            volume: Some(moving.volume.clone()),
            ..ClaimPlan::create(moving.to.clone(), None, None)
        });
        let claims: Vec<_> = seen.claims.iter().map(plan).chain(rescued).collect();
        let preview = &mut self.preview;
        if let Some(to) = &removal.backup {
            preview.steps.insert(preview.steps.len().min(1), format!("write a backup to {}", to.name()));
        }
        let deleted = || claims.iter().filter(|claim| claim.fate == Verb::Delete);
        if deleted().any(|claim| claim.reclaim_policy == Some(Reclaim::Retain)) {
            preview
                .notes
                .push("A volume whose reclaim policy is Retain outlives its claim, with the data on it.".into());
        }
        if !host_facts.native_retention && deleted().next().is_some() && seen.is_running() {
            preview.notes.push(why_ctl_deletes(host_facts));
        }
        preview.claims = claims;
        match (&host_facts.joined, seen.spec().and_then(|spec| spec.profile.member_clusters())) {
            (Some(joined), _) if !joined.is_empty() => preview.warnings.push(format!("member clusters are still joined, and keep their workloads and Karmada's credentials: {}; karmadactl unjoin takes one out", joined.join(", "))),
            (None, Some(_)) if seen.is_running() => preview.warnings.push("member clusters may still be joined; etcd could not be asked".into()),
            _ => {}
        }
        preview.warnings.extend(host_facts.add_ons.iter().map(|name| {
            format!(
                "the add-on {name} stays behind, and loses its kubeconfig; remove it with karmadactl addons disable"
            )
        }));
    }

    pub(super) fn manifests(
        &self,
        spec: &Spec,
        record: &Record,
        context: &RenderContext,
    ) -> anyhow::Result<Vec<Manifest>> {
        Renderer { spec, record, context }.everything(|component| {
            Credentials::new(component, spec, record, &context.namespace, &self.keys).revision().to_owned()
        })
    }

    fn describe_changes(&mut self, spec: &Spec, context: &RenderContext, seen: &Observed) -> anyhow::Result<()> {
        // As it is stored, so that the plan shows what the rules have changed too.
        let stored = seen.record.as_ref().filter(|_| self.purge.is_none()).and_then(|record| record.applied.as_ref());
        let before = stored.or(self.initial_record.applied.as_ref());
        let known = before.map(validate::warnings).unwrap_or_default();
        self.preview.warnings.extend(
            validate::warnings(spec).into_iter().filter(|warning| !known.contains(warning) || !seen.is_running()),
        );
        let is_new =
            |of: fn(&Spec) -> Vec<u32>| !seen.is_running() || before.is_none_or(|before| of(before) != of(spec));
        if is_new(|spec| Release::ALL.map(|release| spec.running_version(release).line.1).into()) {
            self.preview.warnings.extend(spec.ended_releases(seen.now));
        }
        if spec.members() == 1 && spec.storage() == Storage::Claims && is_new(|spec| vec![spec.members()]) {
            self.preview.notes.push("etcd has one member, so a drain of its node interrupts the plane: until the pod has moved, or with a local volume until the node is back.".into());
        }
        let Some(before) = before else { return Ok(()) };
        self.preview.settings = diff::settings(before, spec);
        let settled = |spec: &Spec| {
            self.initial_record.with(|record| {
                record.bootstrap(spec.members());
                record.target = Some(spec.clone());
            })
        };
        if seen.is_running() {
            self.preview.diff = diff::manifests(
                &self.manifests(before, &settled(before), context)?,
                &self.manifests(spec, &settled(spec), context)?,
            );
        }
        let policy = spec.enforced_policy();
        let lacks_field = seen.set().is_some_and(|set| {
            !fate::has_policy_of_ours(set) && !fate::is_retained_by_hand(RetentionTrigger::Removal, seen)
        });
        if lacks_field && context.native_retention && spec.storage() == Storage::Claims {
            let effect = if policy == Policy::RETAIN {
                "which changes nothing"
            } else {
                "so from now on kubectl delete or kubectl scale on etcd can destroy data too"
            };
            self.preview
                .notes
                .push(format!("The host now takes the retention policy. The StatefulSet gets {policy}, {effect}."));
        }
        Ok(())
    }

    fn describe_claims(&mut self, spec: &Spec, seen: &Observed, host_facts: &HostFacts) {
        let collected = host_facts.native_retention && self.initial_record.task.is_none();
        // What an unfinished command was to do with a claim is no part of an amendment.
        let acts = self.target().is_some();
        let surge = self.initial_record.migration.as_ref().filter(|migration| acts && migration.surge.is_some());
        let of_surge = if self.initial_record.is_protected() { Verb::Keep } else { Verb::Temporary };
        let plan = |claim: &Claim| match self.moved(claim) {
            _ if !acts => ClaimPlan::of(claim, Verb::Keep, seen),
            _ if self.initial_record.is_temporary(claim) && !self.replaces(claim) => {
                ClaimPlan::of(claim, of_surge, seen)
            }
            Some(verb) => ClaimPlan::of(claim, verb, seen),
            _ if self.initial_record.is_to_delete(claim) => ClaimPlan {
                deleted_by: Some(if collected { Deleter::Kubernetes } else { Deleter::Ctl }),
                ..ClaimPlan::of(claim, Verb::Delete, seen)
            },
            _ if self.initial_record.migrates(claim) == Some(Retention::Delete) => {
                ClaimPlan::of(claim, Verb::Delete, seen)
            }
            _ if self.initial_record.migrates(claim).is_some() => ClaimPlan::of(claim, Verb::Detach, seen),
            _ if self.growing(seen).any(|growing| growing == claim) => ClaimPlan::of(claim, Verb::Grow, seen),
            _ => ClaimPlan::of(claim, Verb::Keep, seen),
        };
        let inherited: Vec<_> =
            self.inherited(seen).filter(|object| object.kind == Kind::Claim).map(Claim::from).collect();
        let present: Vec<_> = seen.claims.iter().filter(|_| self.purge.is_none()).chain(&inherited).collect();
        let default = host_facts.classes.iter().flatten().find(|class| class.default).map(|class| class.name.clone());
        let is_new =
            |ordinal: &Ordinal| !present.iter().any(|claim| claim.ordinal == Some(*ordinal) && !self.replaces(claim));
        // A StatefulSet has no gaps, so a lost member below one that has yet to leave gets a claim too.
        let voters = self.initial_record.in_state(MemberState::Voting).last().map_or(0, |last| last.0 + 1);
        let new = Ordinal::first(spec.members())
            .chain((spec.members()..voters).map(Ordinal).filter(|ordinal| seen.claim(*ordinal).is_none()))
            .filter(|ordinal| acts && spec.storage() == Storage::Claims && is_new(ordinal));
        let new = new.map(|ordinal| {
            ClaimPlan::create(
                ordinal.claim(),
                Some(spec.etcd.pvc_size),
                spec.etcd.storage_class.clone().or(default.clone()),
            )
        });
        let mut plans: Vec<_> = present.iter().map(|claim| plan(claim)).chain(new).collect();
        // The StatefulSet makes another in place of one that someone has deleted.
        let is_deleted = |claim: &Claim| claim.terminating && self.moved(claim).is_none();
        if surge.is_some() && (is_new(&Surge::ORDINAL) || seen.claim(Surge::ORDINAL).is_some_and(is_deleted)) {
            let class = spec.etcd.storage_class.clone().or(default.clone());
            let created = ClaimPlan::create(Surge::ORDINAL.claim(), Some(spec.etcd.pvc_size), class);
            plans.push(ClaimPlan { fate: if of_surge == Verb::Keep { Verb::Create } else { of_surge }, ..created });
        }
        let purged = seen.claims.iter().filter(|_| self.purge.is_some());
        self.preview.claims = purged
            .map(|claim| ClaimPlan::of(claim, fate::fate(claim, Retention::Delete, seen).into(), seen))
            .chain(plans)
            .collect();
        let is_news = !self.initial_record.to_delete.is_empty()
            || self.initial_record.applied.as_ref().map(Spec::enforced_policy) != Some(spec.enforced_policy());
        if is_news
            && !host_facts.native_retention
            && self.initial_record.task.is_none()
            && spec.storage() == Storage::Claims
            && spec.enforced_policy() != Policy::RETAIN
        {
            self.preview.notes.push(why_ctl_deletes(host_facts));
        }
    }
}

fn why_ctl_deletes(host_facts: &HostFacts) -> String {
    let why = match host_facts.version {
        Some(version) if version < Minor::NATIVE_RETENTION => {
            format!("runs {version}, older than {}", Minor::NATIVE_RETENTION)
        }
        _ => "has StatefulSetAutoDeletePVC off".into(),
    };
    format!("The host {why}, and drops the retention policy, so ctl deletes the claims itself.")
}
