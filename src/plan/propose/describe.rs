//! What a draft would change on the host, for its plan.

use std::collections::BTreeSet;

use super::{ClaimPlan, Deleter, Draft, Verb, diff};
use crate::{
    pki::Credentials,
    plan::fate::{self, Occasion},
    render::{Renderer, Site},
    spec::{Minor, Policy, Spec, Storage, validate},
    state::{Claim, Kind, Manifest, Observed, Ordinal, Record, Survey, Task},
};

impl Draft {
    fn manifests(&self, spec: &Spec, record: &Record, site: &Site) -> anyhow::Result<Vec<Manifest>> {
        Renderer { spec, record, site }.everything(|component| {
            Credentials::new(component, spec, record, &site.namespace, &self.keys).revision().to_owned()
        })
    }

    pub(super) fn hand_edits(&mut self, site: &Site, seen: &Observed) -> anyhow::Result<BTreeSet<(Kind, String)>> {
        let Some((record, spec)) = seen.record.as_ref().zip(seen.spec()).filter(|_| self.purge.is_none()) else {
            return Ok(BTreeSet::new());
        };
        let mut edited: BTreeSet<(Kind, String)> = BTreeSet::new();
        for manifest in self.manifests(spec, record, site)? {
            let mut fields: Vec<String> = seen
                .find(manifest.kind, &manifest.name)
                .map(|live| diff::hand_edits(&manifest, live))
                .unwrap_or_default();
            fields.retain(|field| {
                !field.contains("RetentionPolicy") || self.spec.etcd.pvc_delete_policy == spec.etcd.pvc_delete_policy
            });
            if !fields.is_empty() {
                self.preview
                    .warnings
                    .push(format!("{manifest} was edited by hand, and this overwrites {}", fields.join(", ")));
                edited.insert((manifest.kind, manifest.name));
            }
        }
        Ok(edited)
    }

    pub(super) fn describe_changes(&mut self, site: &Site, seen: &Observed) -> anyhow::Result<()> {
        let before: Option<&Spec> = self.opening.applied.as_ref();
        let known: Vec<String> = before.map(validate::warnings).unwrap_or_default();
        self.preview.warnings.extend(
            validate::warnings(&self.spec).into_iter().filter(|warning| !known.contains(warning) || !seen.is_running()),
        );
        let Some(before) = before else { return Ok(()) };
        self.preview.settings = diff::settings(before, &self.spec);
        let settled = |spec: &Spec| {
            self.opening.with(|record| {
                record.found(spec.members());
                record.target = Some(spec.clone());
            })
        };
        if seen.is_running() {
            self.preview.diff = diff::manifests(
                &self.manifests(before, &settled(before), site)?,
                &self.manifests(&self.spec, &settled(&self.spec), site)?,
            );
        }
        let policy: Policy = self.spec.enforced_policy();
        let lacks_field: bool = seen
            .set()
            .is_some_and(|set| !fate::has_policy_of_ours(set) && !fate::is_retained_by_hand(Occasion::Removal, seen));
        if lacks_field && site.native_retention && self.spec.storage() == Storage::Claims {
            let effect: &str = if policy == Policy::RETAIN {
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

    pub(super) fn describe_claims(&mut self, seen: &Observed, survey: &Survey) {
        let collected: bool = survey.native_retention && self.opening.task.is_none();
        let plan = |claim: &Claim| -> ClaimPlan {
            match &self.opening.task {
                Some(Task::Replace { aside: Some(aside), .. }) if aside.from == *claim.uid() => {
                    ClaimPlan::of(claim, Verb::SetAside, seen)
                }
                _ if self.opening.dooms(claim) => ClaimPlan {
                    deleted_by: Some(if collected { Deleter::Kubernetes } else { Deleter::Ctl }),
                    ..ClaimPlan::of(claim, Verb::Delete, seen)
                },
                _ if self.growing(seen).any(|growing| growing == claim) => ClaimPlan::of(claim, Verb::Grow, seen),
                _ => ClaimPlan::of(claim, Verb::Keep, seen),
            }
        };
        let inherited: Vec<Claim> =
            self.inherited(seen).filter(|object| object.kind == Kind::Claim).map(Claim::from).collect();
        let present: Vec<&Claim> = seen.claims.iter().filter(|_| self.purge.is_none()).chain(&inherited).collect();
        let default: Option<String> =
            survey.classes.iter().flatten().find(|class| class.default).map(|class| class.name.clone());
        let is_new = |ordinal: &Ordinal| {
            !present.iter().any(|claim| claim.ordinal == Some(*ordinal) && !self.opening.dooms(claim))
        };
        let new = Ordinal::first(self.spec.members())
            .filter(|ordinal| self.spec.storage() == Storage::Claims && is_new(ordinal));
        let new = new.map(|ordinal| {
            ClaimPlan::create(
                ordinal.claim(),
                Some(self.spec.etcd.pvc_size),
                self.spec.etcd.storage_class.clone().or(default.clone()),
            )
        });
        let plans: Vec<ClaimPlan> = present.iter().map(|claim| plan(claim)).chain(new).collect();
        self.preview.claims.extend(plans);
        let is_news: bool = !self.opening.doomed.is_empty()
            || self.opening.applied.as_ref().map(Spec::enforced_policy) != Some(self.spec.enforced_policy());
        if is_news
            && !survey.native_retention
            && self.opening.task.is_none()
            && self.spec.storage() == Storage::Claims
            && self.spec.enforced_policy() != Policy::RETAIN
        {
            self.preview.notes.push(why_ctl_deletes(survey));
        }
    }
}

pub(super) fn why_ctl_deletes(survey: &Survey) -> String {
    let why: String = match survey.version {
        Some(version) if version < Minor::NATIVE_RETENTION => {
            format!("runs {version}, older than {}", Minor::NATIVE_RETENTION)
        }
        _ => "has StatefulSetAutoDeletePVC off".into(),
    };
    format!("The host {why}, and drops the retention policy, so ctl deletes the claims itself.")
}
