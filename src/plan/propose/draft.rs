//! A change that ends in a serving plane. Each command says what is special about it, and the checks,
//! the claims' fates and the plan follow here.

use std::collections::BTreeSet;

use super::{ClaimPlan, Consent, Deleter, Preview, Proposal, Verb, checks, diff};
use crate::{
    failure::{Failure, Reason},
    pki::{Credentials, Keys},
    plan::{
        self, Goal, Intent, OnTrouble, Serving, Step,
        fate::{self, Fate, Occasion},
    },
    render::{Renderer, Site},
    spec::{Minor, Policy, Retention, Spec, Storage, Version, layer::Request, validate},
    state::{Claim, Doomed, Kind, Manifest, Object, Observed, Ordinal, Phase, Record, Survey, Task},
};

#[derive(Clone, Debug)]
pub struct Draft {
    pub opening: Record,
    pub spec: Spec,
    pub keys: Keys,
    pub preview: Preview,
    pub consent: Consent,
    /// The removal that has to come first.
    pub purge: Option<Intent>,
    pub(super) aim: Aim,
    pub on_trouble: OnTrouble,
    pub take_over: bool,
}

/// Only `Serve` applies manifests, and so only it depends on what else is on the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Aim {
    Serve,
    Amend,
    Defragment,
}

impl Draft {
    /// Heads for `spec` from `record`. Destruction that an earlier run confirmed stays confirmed.
    pub(super) fn new(summary: String, record: &Record, spec: Spec, keys: Keys) -> Self {
        let phase: Phase =
            if matches!(record.phase, Phase::Ready | Phase::Changing) { Phase::Changing } else { Phase::Installing };
        let opening: Record = Record { phase, target: Some(spec.clone()), ..record.clone() };
        let on_trouble: OnTrouble = if phase == Phase::Changing { OnTrouble::Stop } else { OnTrouble::KeepWaiting };
        Self {
            opening,
            spec,
            keys,
            preview: Preview::new(summary),
            consent: Consent::YesOrNo,
            purge: None,
            aim: Aim::Serve,
            on_trouble,
            take_over: false,
        }
    }

    /// A change that keeps the settings.
    pub(super) fn in_place(summary: String, record: &Record, seen: &Observed) -> Result<Self, Failure> {
        let keyless =
            || Failure::refused("the plane's keys are missing").hint(format!("see: {}", seen.scope.command("status")));
        let spec: Spec = record.spec().ok_or_else(keyless)?.clone();
        let mut draft: Self = Self::new(summary, record, spec, seen.keys().map(Keys::from).ok_or_else(keyless)?);
        draft.respect_hand(&Request::default(), seen);
        Ok(draft)
    }

    /// Retain that someone set on the StatefulSet becomes the policy, unless this command names one.
    pub(super) fn respect_hand(&mut self, request: &Request, seen: &Observed) {
        let before: Policy = self.spec.etcd.pvc_delete_policy;
        let kept = |occasion: Occasion| {
            if fate::is_retained_by_hand(occasion, seen) { Retention::Retain } else { occasion.of(before) }
        };
        let policy: Policy = Policy { when_deleted: kept(Occasion::Removal), when_scaled: kept(Occasion::ScaleDown) };
        if policy != before && !request.names("etcd.pvcDeletePolicy") {
            self.preview
                .notes
                .push(format!("Someone set Retain on the StatefulSet by hand, so the policy becomes {policy}."));
            self.spec.etcd.pvc_delete_policy = policy;
            self.opening.target = Some(self.spec.clone());
        }
    }

    /// Decides the fate of the claims of the members that go.
    pub(super) fn scale_down(&mut self, flag: Option<Policy>, seen: &Observed) {
        let (members, had): (u32, u32) = (self.spec.members(), self.opening.set_size());
        let is_surplus = |claim: &Claim| {
            claim.ordinal.is_some_and(|ordinal| ordinal.0 >= members) && self.spec.storage() == Storage::Claims
        };
        let leaving: Vec<&Claim> = seen
            .claims
            .iter()
            .filter(|claim| is_surplus(claim) && (claim.ordinal < Some(Ordinal(had)) || self.opening.dooms(claim)))
            .collect();
        let retention: Retention = fate::ruling(Occasion::ScaleDown, flag, seen).retention;
        if self.opening.task.is_none() {
            self.opening.doomed.clear();
        }
        for claim in leaving {
            match fate::fate(claim, retention, seen) {
                Fate::Delete if !self.spec.protect => self.opening.doomed.extend([Doomed::entry(claim)]),
                Fate::Shared(owner) => self
                    .preview
                    .notes
                    .push(format!("Claim {} stays, because it is also owned by {owner}.", claim.name())),
                Fate::Protected | Fate::Delete => {
                    self.preview.notes.push(format!("Claim {} stays, because the plane is protected.", claim.name()))
                }
                Fate::Keep => {}
            }
        }
    }

    pub(super) fn inherited<'a>(&'a self, seen: &'a Observed) -> impl Iterator<Item = &'a Object> {
        let predecessor = self.opening.predecessor.as_ref().map(|record| record.id.clone());
        seen.others.iter().filter(move |object| predecessor.is_some() && object.plane() == predecessor)
    }

    pub(super) fn growing<'a>(&'a self, seen: &'a Observed) -> impl Iterator<Item = &'a Claim> {
        let raised: bool = self.purge.is_none()
            && self.opening.applied.as_ref().is_some_and(|applied| applied.etcd.pvc_size < self.spec.etcd.pvc_size);
        let members = Ordinal::first(self.spec.members()).filter_map(|ordinal| seen.claim(ordinal));
        members.filter(move |claim| raised && claim.size.is_some_and(|size| size < self.spec.etcd.pvc_size))
    }

    /// The release of Karmada whose CRDs have to be fetched: the data lacks them, and they are not with the keys.
    pub fn lacks_crds(&self) -> Option<Version> {
        let version: Version = self.spec.karmada.as_ref()?.version;
        let in_data: Option<Version> = self.opening.seed().map_or(self.opening.ran, |seed| seed.ran).karmada;
        (in_data != Some(version) && self.keys.crds(version).is_none()).then_some(version)
    }

    pub fn complete(mut self, seen: &Observed, survey: &Survey) -> Result<Proposal, Failure> {
        Failure::all_of(Reason::CheckFailed, checks::problems(&self, seen, survey))?;
        if let Some((port, why)) =
            self.opening.assigned.node_port.zip(survey.port_refusal.as_ref()).filter(|_| self.aim == Aim::Serve)
        {
            self.preview
                .warnings
                .push(format!("the plane gets a new node port, because {port} cannot be had again ({why})"));
            self.opening.assigned.node_port = None;
        }
        let site: Site = Site {
            namespace: seen.scope.namespace.clone(),
            native_retention: survey.native_retention,
            ids: survey.ids,
            node_address: survey.node_address.clone(),
        };
        let overwrite: BTreeSet<(Kind, String)> =
            if self.aim == Aim::Serve { self.hand_edits(&site, seen)? } else { BTreeSet::new() };
        self.describe_changes(&site, seen)?;
        self.describe_claims(seen, survey);
        self.preview.skipped_checks.clone_from(&survey.skipped);
        match (seen.record.as_ref().is_some_and(|record| record.held), self.opening.held) {
            (_, true) => self.preview.notes.push("Karmada's controllers stay stopped until --resume-controllers, so that they do not act on the member clusters.".into()),
            (true, false) => self.preview.steps.push("start Karmada's controllers, which then act on the member clusters".into()),
            (false, false) => {}
        }
        let serving: Serving =
            Serving { site, keys: self.keys, overwrite, on_trouble: self.on_trouble, take_over: self.take_over };
        let goal: Goal = match self.aim {
            Aim::Serve => Goal::Serve(serving),
            Aim::Amend => Goal::Amend(serving),
            Aim::Defragment => Goal::Defragment(serving),
        };
        let intent: Intent = Intent { goal, opening: self.opening };
        if is_reached(&intent, seen) {
            return Ok(Proposal::default());
        }
        let destroys: bool = seen.claims.iter().any(|claim| intent.dooms(claim))
            && !matches!(intent.opening.task, Some(Task::Replace { aside: Some(_), .. }));
        let consent: Consent = if destroys { Consent::to_destroy(seen) } else { self.consent };
        Ok(Proposal { intents: self.purge.into_iter().chain([intent]).collect(), preview: self.preview, consent })
    }

    fn manifests(&self, spec: &Spec, record: &Record, site: &Site) -> anyhow::Result<Vec<Manifest>> {
        Renderer { spec, record, site }.everything(|component| {
            Credentials::new(component, spec, record, &site.namespace, &self.keys).revision().to_owned()
        })
    }

    fn hand_edits(&mut self, site: &Site, seen: &Observed) -> anyhow::Result<BTreeSet<(Kind, String)>> {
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

    fn describe_changes(&mut self, site: &Site, seen: &Observed) -> anyhow::Result<()> {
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

    fn describe_claims(&mut self, seen: &Observed, survey: &Survey) {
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
            self.preview.notes.push(format!("{}, so ctl deletes the claims itself.", why_not_native(survey)));
        }
    }
}

pub(super) fn why_not_native(survey: &Survey) -> String {
    match survey.version {
        Some(version) if version < Minor::NATIVE_RETENTION => {
            format!("The host runs {version}, older than {}, and drops the retention policy", Minor::NATIVE_RETENTION)
        }
        _ => "The host has StatefulSetAutoDeletePVC off, and drops the retention policy".into(),
    }
}

/// Whether the record would not change, and the loop would find nothing to do.
fn is_reached(intent: &Intent, seen: &Observed) -> bool {
    let mut settled: Record = intent.opening.clone();
    if matches!(intent.goal, Goal::Serve(_)) && settled.task.is_none() && settled.doomed.is_empty() {
        settled.settle();
    }
    seen.record.as_ref() == Some(&settled) && plan::next(intent, seen) == Step::Done
}
