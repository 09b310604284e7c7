//! `deinit`.

use super::{ClaimPlan, Consent, Deleter, Preview, Proposal, Verb, checks, describe::why_ctl_deletes, protected};
use crate::{
    failure::{Failure, Reason},
    plan::{
        Goal, Intent, Removal,
        fate::{self, Fate, Ground, Occasion, Ruling},
    },
    spec::{Minor, Policy, Retention, Storage, Version},
    state::{
        Claim, Doomed, Kind, Object, Observed, Permission, Phase, Questions, Reclaim, Record, Survey, Task, karmadactl,
    },
};

#[derive(Clone, Debug, Default)]
pub struct Asked {
    pub policy: Option<Policy>,
    pub purge_namespace: bool,
    pub backup: Option<String>,
    /// Other people's objects in the namespace, if it is to go.
    pub strangers: Vec<String>,
    /// The Deployments of Karmada's add-ons.
    pub add_ons: Vec<String>,
}

pub fn questions(asked: &Asked) -> Questions {
    let namespace: Vec<Permission> =
        Permission::on(Kind::Namespace, None, if asked.purge_namespace { &["delete"] } else { &[] });
    Questions { permissions: [checks::to_remove(), namespace].concat(), ..Questions::default() }
}

/// What `--purge-namespace` must not take from anyone else.
pub const VALUABLE: [Kind; 10] = [
    Kind::Deployment,
    Kind::StatefulSet,
    Kind::DaemonSet,
    Kind::CronJob,
    Kind::Job,
    Kind::ReplicaSet,
    Kind::ReplicationController,
    Kind::Pod,
    Kind::Claim,
    Kind::Secret,
];

/// The plane's pull secrets, and service accounts' tokens, are of no use without it.
pub fn is_stranger(object: &Object, seen: &Observed) -> bool {
    let is_own: bool =
        seen.objects.iter().any(|own| own.uid() == object.uid()) || (seen.id.is_some() && object.plane() == seen.id);
    let is_token: bool = object.text("/type") == Some("kubernetes.io/service-account-token");
    let pulls: bool = seen.spec().is_some_and(|spec| spec.images.pull_secrets.iter().any(|name| name == object.name()));
    !is_own && !(object.kind == Kind::Secret && (is_token || pulls))
}

/// What `--backup` comes to, after what earlier runs have done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BackupDue {
    New,
    /// The file may be replaced: the user said so, or a run that was cut off wrote it.
    Again,
    /// The file that is there has to be this plane's backup, because no new one can be taken.
    Taken,
}

pub fn backup_due(path: &str, file: BackupFile, seen: &Observed) -> BackupDue {
    let task: Option<&Task> = seen.record.as_ref().and_then(|record| record.task.as_ref());
    match file {
        BackupFile::Absent => BackupDue::New,
        _ if is_past_backup(seen) && (seen.etcd.reports.is_empty() || file == BackupFile::Present) => BackupDue::Taken,
        BackupFile::Replaceable => BackupDue::Again,
        BackupFile::Present if matches!(task, Some(Task::Backup { path: owed }) if owed == path) => BackupDue::Again,
        BackupFile::Present => BackupDue::New,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BackupFile {
    Absent,
    Present,
    /// Present, with `--overwrite`.
    Replaceable,
}

/// Whether an earlier run has got beyond the point at which a backup is taken.
fn is_past_backup(seen: &Observed) -> bool {
    seen.record.as_ref().map_or(!seen.is_running(), |record| {
        (record.is_retained() || record.phase == Phase::Purging) && record.task.is_none()
    })
}

/// Where nothing of the data could be kept, keeping the keys and the record would only leave litter.
fn ruling(policy: Option<Policy>, seen: &Observed) -> Ruling {
    let ruling: Ruling = fate::ruling(Occasion::Removal, policy, seen);
    let elsewhere: bool = seen.record.as_ref().is_some_and(|record| {
        record.has_served() && record.spec().is_some_and(|spec| spec.storage() != Storage::EmptyDir)
    });
    if seen.claims.is_empty() && !elsewhere { Ruling { retention: Retention::Delete, ..ruling } } else { ruling }
}

pub fn propose(asked: &Asked, seen: &Observed, survey: &Survey) -> Result<Proposal, Failure> {
    let ruling: Ruling = ruling(asked.policy, seen);
    let deletes: bool = ruling.retention == Retention::Delete;
    if seen.namespace.as_ref().is_some_and(Object::is_terminating) {
        return outlast(deletes, seen);
    }
    let (mut intent, mut claims): (Intent, Vec<ClaimPlan>) = removal(ruling.retention, asked.purge_namespace, seen)?;
    let mut problems: Vec<String> = checks::denials(&survey.denied);
    if asked.purge_namespace && !deletes {
        problems.push("--purge-namespace would take the retained data with it; add --etcd-pvc-delete-policy=Delete, or leave the namespace".into());
    }
    problems.extend(asked.strangers.iter().map(|stranger| {
        format!("--purge-namespace would take {stranger} with it, which is not the plane's; move or delete that first")
    }));
    if asked.backup.is_some() && (seen.etcd.reports.is_empty() || seen.keys().is_none()) {
        problems.push("--backup needs the plane's own etcd to be running, and no member answers; start the plane with init, or leave it out".into());
    }
    let karmada: Option<Version> = seen.spec().and_then(|spec| Some(spec.karmada.as_ref()?.version));
    if let Some(version) = karmada.filter(|version| asked.backup.is_some() && version.line < Minor::OLDEST_KARMADA) {
        problems.push(format!("this is Karmada {version}, and ctl can bring up a backup only of {} or later; upgrade it first, or leave --backup out", Minor::OLDEST_KARMADA));
    }
    Failure::all_of(Reason::CheckFailed, problems)?;
    if !deletes && !seen.is_running() && seen.record.as_ref().is_some_and(|record| record.phase == Phase::Retained) {
        return Ok(Proposal::default());
    }
    intent.opening.task = asked.backup.clone().map(|path| Task::Backup { path });
    let collects: bool = survey.native_retention && fate::may_cascade(&intent.opening, seen);
    for (plan, claim) in claims.iter_mut().zip(&seen.claims) {
        if plan.fate == Verb::Delete && collects && seen.set().is_some_and(|set| claim.is_owned_by(&set.uid())) {
            plan.deleted_by = Some(Deleter::Kubernetes);
        }
    }
    let mut preview: Preview =
        Preview { claims, skipped_checks: survey.skipped.clone(), ..describe(asked, ruling, seen) };
    if !survey.native_retention && preview.claims.iter().any(|claim| claim.fate == Verb::Delete) {
        preview.notes.push(why_ctl_deletes(survey));
    }
    let destroys: bool = deletes
        && (!seen.claims.is_empty()
            || fate::is_in_pods(seen)
            || seen.keys().is_some_and(|_| seen.record.as_ref().is_some_and(Record::has_served)));
    Ok(Proposal {
        intents: vec![intent],
        preview,
        consent: if destroys { Consent::to_destroy(seen) } else { Consent::YesOrNo },
    })
}

/// The removal of everything, for commands that have one as a part.
pub(super) fn purge(seen: &Observed) -> Result<(Intent, Vec<ClaimPlan>), Failure> {
    removal(Retention::Delete, false, seen)
}

fn removal(data: Retention, purge_namespace: bool, seen: &Observed) -> Result<(Intent, Vec<ClaimPlan>), Failure> {
    let id = seen
        .id
        .clone()
        .ok_or_else(|| Failure::new(Reason::NotFound, format!("namespace {} holds no plane", seen.scope.namespace)))?;
    if data == Retention::Delete
        && fate::is_protected(seen)
        && (!seen.claims.is_empty() || fate::is_in_pods(seen) || seen.record.as_ref().is_some_and(Record::has_served))
    {
        let failure: Failure = protected("this would destroy its data", seen);
        let keep: String =
            format!("or keep the data: {}", seen.scope.command("deinit --etcd-pvc-delete-policy=Retain"));
        return Err(if fate::is_in_pods(seen) { failure } else { failure.and_hint(keep) });
    }
    if data == Retention::Delete
        && !seen.claims.is_empty()
        && seen.others.iter().any(|other| other.kind == Kind::StatefulSet)
    {
        return Err(Failure::refused("another install's etcd runs in the namespace, and has the plane's claims")
            .hint("remove that install first"));
    }
    let mut opening: Record = seen.best_record(&id);
    // The recorded members are still the old ones, and so the old versions are theirs.
    if opening.seed().is_some_and(|seed| !seed.planted) && opening.applied.is_some() {
        opening.target = None;
    }
    opening.task = None;
    opening.phase = if data == Retention::Delete { Phase::Purging } else { Phase::Retaining };
    // Those that are gone stay named, so that their volumes are still reported.
    opening.doomed.retain(|uid, _| data == Retention::Delete && !seen.claims.iter().any(|claim| claim.uid() == uid));
    let mut plan = |claim: &Claim| -> ClaimPlan {
        let verb: Verb = fate::fate(claim, data, seen).into();
        opening.doomed.extend((verb == Verb::Delete).then(|| Doomed::entry(claim)));
        ClaimPlan::of(claim, verb, seen)
    };
    let claims: Vec<ClaimPlan> = seen.claims.iter().map(&mut plan).collect();
    Ok((Intent { goal: Goal::Remove(Removal { data, purge_namespace }), opening }, claims))
}

fn describe(asked: &Asked, ruling: Ruling, seen: &Observed) -> Preview {
    let deletes: bool = ruling.retention == Retention::Delete;
    let external: bool = seen.spec().is_some_and(|spec| spec.storage() == Storage::External);
    let is_elsewhere: bool = seen.claims.is_empty() && (external || karmadactl::host_path(seen).is_some());
    let mut preview: Preview = Preview::new(match (deletes, is_elsewhere) {
        (_, true) => "Remove the plane",
        (true, false) => "Remove the plane and DESTROY its data",
        (false, false) => "Remove the plane and keep its data",
    });
    let ground: Ground = ruling.ground;
    let claims: &str = if seen.claims.is_empty() { "" } else { "the claims, " };
    let steps: [(bool, String); 7] = [
        (seen.is_running(), "stop the controllers, then the API servers".into()),
        (asked.backup.is_some(), format!("write a backup to {}", asked.backup.as_deref().unwrap_or_default())),
        (seen.is_running() && !external, "stop etcd".into()),
        (deletes && !seen.claims.is_empty(), format!("delete the claims, {ground}")),
        (deletes, "delete the keys, then the record".into()),
        (!deletes, format!("keep {claims}the keys and the record, {ground}")),
        (asked.purge_namespace, format!("delete namespace {}", seen.scope.namespace)),
    ];
    preview.steps = steps.into_iter().filter(|(due, _)| *due).map(|(_, step)| step).collect();
    if external {
        preview.notes.push("The external etcd is not touched: the plane's keys and values stay in it.".into());
    }
    match (&seen.joined, seen.spec().and_then(|spec| spec.profile.member_clusters())) {
        (Some(joined), _) if !joined.is_empty() => preview.warnings.push(format!("member clusters are still joined, and keep their workloads and Karmada's credentials: {}; karmadactl unjoin takes one out", joined.join(", "))),
        (None, Some(_)) if seen.is_running() => preview.warnings.push("member clusters may still be joined; etcd could not be asked".into()),
        _ => {}
    }
    preview.warnings.extend(
        karmadactl::host_path(seen)
            .map(|path| format!("etcd's data is in {path} on its node, and stays behind whatever the policy")),
    );
    preview.warnings.extend(asked.add_ons.iter().map(|name| {
        format!("the add-on {name} stays behind, and loses its kubeconfig; remove it with karmadactl addons disable")
    }));
    if fate::is_in_pods(seen) {
        preview.warnings.push("the data is in emptyDir volumes, and goes with etcd's pods whatever the policy".into());
    }
    if let (None, Some(Task::Backup { path })) =
        (&asked.backup, seen.record.as_ref().and_then(|record| record.task.as_ref()))
    {
        preview.warnings.push(format!("the backup to {path} that an earlier deinit was asked for has not been taken"));
    }
    for claim in &seen.claims {
        match fate::fate(claim, ruling.retention, seen) {
            Fate::Shared(owner) => preview.warnings.push(format!(
                "claim {} is also owned by {owner}, so it is left and deinit ends in failure",
                claim.name()
            )),
            Fate::Keep if claim.terminating => preview
                .warnings
                .push(format!("claim {} is already being deleted, and goes once etcd stops", claim.name())),
            _ => {}
        }
    }
    if deletes
        && seen.claims.iter().any(|claim| seen.volume_of(claim).is_some_and(|volume| volume.reclaim == Reclaim::Retain))
    {
        preview.notes.push("A volume whose reclaim policy is Retain outlives its claim, with the data on it.".into());
    }
    preview
}

fn outlast(deletes: bool, seen: &Observed) -> Result<Proposal, Failure> {
    if !deletes {
        let failure: Failure = Failure::refused(format!(
            "namespace {} is being deleted, and takes the plane's claims and keys with it",
            seen.scope.namespace
        ));
        return Err(failure.hint(format!(
            "volumes whose reclaim policy is Retain survive; afterwards run: {}",
            seen.scope.command("volumes recover")
        )));
    }
    let intent = seen.id.clone().map(|id| Intent { goal: Goal::Vanish, opening: Record::new(id) });
    Ok(Proposal {
        intents: intent.into_iter().collect(),
        preview: Preview::new("Wait for the namespace, which is being deleted already"),
        consent: Consent::Implied,
    })
}
