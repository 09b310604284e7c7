//! A change that ends in a serving plane. Each command says what is special about it, and the checks,
//! the claims' fates and the plan follow here.

use std::collections::BTreeSet;

use super::{Consent, Preview, Proposal, checks};
use crate::{
    failure::{Failure, Reason},
    pki::Keys,
    plan::{
        self, Goal, Intent, OnTrouble, Serving, Step,
        fate::{self, Fate, Occasion},
    },
    render::Site,
    spec::{Policy, Retention, Spec, Storage, Version, layer::Request},
    state::{Claim, Doomed, Kind, Object, Observed, Ordinal, Phase, Record, Survey, Task},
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
        let phase: Phase = if record.is_installed() { Phase::Changing } else { Phase::Installing };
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
        let keyless = || Failure::refused("the plane's keys are missing").hint(seen.scope.see_status());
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
}

/// Whether the record would not change, and the loop would find nothing to do.
fn is_reached(intent: &Intent, seen: &Observed) -> bool {
    let mut settled: Record = intent.opening.clone();
    if matches!(intent.goal, Goal::Serve(_)) && settled.task.is_none() && settled.doomed.is_empty() {
        settled.settle();
    }
    seen.record.as_ref() == Some(&settled) && plan::next(intent, seen) == Step::Done
}
