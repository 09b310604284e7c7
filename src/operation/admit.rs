//! What an operation does about the command before it, if that did not finish.

use super::{Operation, init::Retained};
use crate::{
    failure::Failure,
    format::{Installer, MemberState, Ordinal, Phase, Record, RestoreTask, Source, Task, VolumeMove},
    observed::{Observed, is_quorum},
    reconcile::{health, versions},
    spec::Storage,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    /// It leaves the other's work as it is, and may finish it on the way.
    Start,
    Resume,
    /// It drops the other's task.
    Supersede,
}

#[derive(Clone, Copy)]
enum Unfinished<'a> {
    Install,
    Upgrade,
    Replace(Ordinal),
    /// Its member votes again or is gone for good, and the rest of the plane has yet to be checked.
    Replaced(Ordinal),
    /// A restore, a recovery, or an install from a backup.
    Restore(&'a RestoreTask),
    /// Also one that has finished: the plane stays stopped until something starts it.
    RetainingDeinit,
    DeletingDeinit,
    /// Also one that has finished.
    Pause,
}

impl<'a> Unfinished<'a> {
    fn of(record: &'a Record) -> Option<Self> {
        Some(match (record.phase, &record.task) {
            (Phase::Purging, _) => Self::DeletingDeinit,
            (Phase::Pausing | Phase::Paused, _) => Self::Pause,
            (Phase::Retaining | Phase::Retained, _) | (_, Some(Task::Backup { .. })) => Self::RetainingDeinit,
            (Phase::Changing, Some(Task::Replace { ordinal, .. })) if is_replaced(*ordinal, record) => {
                Self::Replaced(*ordinal)
            }
            (_, Some(Task::Replace { ordinal, .. })) => Self::Replace(*ordinal),
            (_, Some(Task::Restore(restore))) => Self::Restore(restore),
            (Phase::Installing, None) => Self::Install,
            (Phase::Changing, None) => Self::Upgrade,
            (Phase::Ready, None) => return None,
        })
    }
}

fn is_replaced(ordinal: Ordinal, record: &Record) -> bool {
    let has_surge = record.migration.as_ref().is_some_and(|migration| migration.surge.is_some());
    match record.members.get(&ordinal).map(|member| member.state) {
        Some(MemberState::Voting) => true,
        None | Some(MemberState::Vacant) => !has_surge && record.spec().is_some_and(|spec| ordinal.0 >= spec.members()),
        Some(MemberState::Bootstrapping | MemberState::Joining | MemberState::Leaving) => false,
    }
}

/// `None` refuses. No arm is a catch-all, so a new operation or a new task does not compile without its cells.
fn cell(unfinished: Unfinished<'_>, asked: &Operation, seen: &Observed) -> Option<Admission> {
    use Admission::{Resume, Start, Supersede};
    use Unfinished::{DeletingDeinit, Install, Pause, Replace, Replaced, Restore, RetainingDeinit, Upgrade};
    let resumes_if = |same: bool| Some(if same { Resume } else { Supersede });
    let is_from =
        |restore: &RestoreTask, snapshot: &str| matches!(&restore.source, Source::Snapshot(own) if own == snapshot);
    match asked {
        Operation::Init(init) => match unfinished {
            Install | Upgrade | Replace(_) | Replaced(_) => Some(Resume),
            Restore(restore) => restore.loaded.then_some(Resume),
            RetainingDeinit => Some(Supersede),
            Pause => Some(Start),
            DeletingDeinit => (init.retained == Some(Retained::Discard)).then_some(Supersede),
        },
        Operation::InitFromBackup(asked) => match unfinished {
            Restore(restore) if is_from(restore, &asked.backup.snapshot) => Some(Resume),
            // It looks for itself whether the namespace is free.
            Install | Upgrade | Replace(_) | Replaced(_) | Restore(_) | RetainingDeinit | DeletingDeinit | Pause => {
                Some(Start)
            }
        },
        // What keeps another command from finishing may be a setting.
        Operation::Upgrade(_) => match unfinished {
            Upgrade => Some(Start),
            Replaced(_) => Some(Supersede),
            Restore(restore) => (restore.loaded && has_failing_component(seen)).then_some(Supersede),
            Install | Replace(_) | RetainingDeinit | DeletingDeinit | Pause => None,
        },
        Operation::Renew(_) | Operation::StartRotation(_) | Operation::FinishRotation(_) | Operation::Defrag => {
            match unfinished {
                Upgrade => Some(Start),
                Replaced(_) => Some(Supersede),
                Install | Replace(_) | Restore(_) | RetainingDeinit | DeletingDeinit | Pause => None,
            }
        }
        Operation::Snapshot => match unfinished {
            Upgrade | Replace(_) | Replaced(_) => Some(Start),
            Install | Restore(_) | RetainingDeinit | DeletingDeinit | Pause => None,
        },
        // A revocation must not have to wait for anything else. It needs an API server that answers.
        Operation::Access(_) => match unfinished {
            Install | Upgrade | Replace(_) | Replaced(_) => Some(Start),
            Restore(restore) => restore.loaded.then_some(Start),
            RetainingDeinit | DeletingDeinit | Pause => None,
        },
        Operation::Pause => match unfinished {
            Pause => Some(Resume),
            Install | Upgrade | Replace(_) | Replaced(_) | Restore(_) | RetainingDeinit | DeletingDeinit => None,
        },
        // What it leaves unfinished is a start, or for a plane that was scaled to zero a change.
        Operation::Resume => match unfinished {
            Pause => Some(Supersede),
            Install | Upgrade => Some(Resume),
            Replace(_) | Replaced(_) | Restore(_) | RetainingDeinit | DeletingDeinit => None,
        },
        Operation::Amend(_) => match unfinished {
            Install | Upgrade | Replace(_) | Replaced(_) | Restore(_) | RetainingDeinit | Pause => Some(Start),
            DeletingDeinit => None,
        },
        Operation::Replace(ordinal, _) => match unfinished {
            Install | Upgrade => Some(Start),
            Replace(begun) | Replaced(begun) => resumes_if(begun == *ordinal),
            Restore(restore) => restore.loaded.then_some(Supersede),
            RetainingDeinit | DeletingDeinit | Pause => None,
        },
        Operation::Restore(asked) => match unfinished {
            Restore(restore) => resumes_if(is_from(restore, &asked.backup.snapshot)),
            Install | Upgrade | Replace(_) | Replaced(_) | RetainingDeinit | Pause => Some(Supersede),
            DeletingDeinit => None,
        },
        Operation::Recover(survivor) => match unfinished {
            Restore(restore) => resumes_if(
                matches!(restore.source, Source::Folder(_)) && survivor.is_none_or(|named| named == restore.ordinal),
            ),
            Install | Upgrade | Replace(_) | Replaced(_) | RetainingDeinit | Pause => Some(Supersede),
            DeletingDeinit => None,
        },
        Operation::Deinit(_) => match unfinished {
            Install | Upgrade | Replace(_) | Replaced(_) | Restore(_) | Pause => Some(Supersede),
            RetainingDeinit | DeletingDeinit => Some(Resume),
        },
        Operation::RecoverVolumes(_) => match unfinished {
            Install | Upgrade | Replace(_) | Replaced(_) | Restore(_) | RetainingDeinit | Pause => Some(Start),
            DeletingDeinit => None,
        },
        // They pass over what is in use.
        Operation::Prune(_) | Operation::PruneVolumes(_) => match unfinished {
            Install | Upgrade | Replace(_) | Replaced(_) | Restore(_) | RetainingDeinit | Pause => Some(Start),
            DeletingDeinit => Some(Resume),
        },
    }
}

/// Whether a plane that once served has a pod with an error, other than etcd's.
fn has_failing_component(seen: &Observed) -> bool {
    seen.record.as_ref().is_some_and(Record::is_installed)
        && seen.pods.iter().any(|pod| pod.ordinal.is_none() && pod.error.is_some())
}

pub fn admit(asked: &Operation, seen: &Observed) -> Result<Admission, Failure> {
    let (needs_own, needs_record) = match asked {
        Operation::Init(init) => (init.retained != Some(Retained::Discard) || seen.is_running(), false),
        Operation::Upgrade(_)
        | Operation::Renew(_)
        | Operation::StartRotation(_)
        | Operation::FinishRotation(_)
        | Operation::Access(_)
        | Operation::Defrag
        | Operation::Snapshot
        | Operation::Pause
        | Operation::Resume
        | Operation::Replace(..) => (true, true),
        // Without a quorum, `init` cannot make the record again.
        Operation::Restore(_) | Operation::Recover(_) | Operation::Amend(_) => {
            (true, seen.best_record().is_none_or(|record| record.spec().is_none()))
        }
        Operation::InitFromBackup(_)
        | Operation::Deinit(_)
        | Operation::Prune(_)
        | Operation::PruneVolumes(_)
        | Operation::RecoverVolumes(_) => (false, false),
    };
    if needs_own && seen.installer() == Installer::Karmadactl {
        return Err(made_by_karmadactl(seen));
    }
    if needs_record && seen.spec().is_none() {
        let hint = format!("make one again from its claims: {}", seen.scope.command("init"));
        return Err(Failure::refused("the plane has no record").hint(hint));
    }
    let Some((record, unfinished)) = seen.record.as_ref().and_then(|record| Some((record, Unfinished::of(record)?)))
    else {
        return Ok(Admission::Start);
    };
    cell(unfinished, asked, seen).ok_or_else(|| busy(record, seen))
}

/// Refuses because of the command that has to finish first.
pub fn busy(record: &Record, seen: &Observed) -> Failure {
    health::unfinished(record, seen).map_or_else(|| Failure::refused("the plane is being changed"), Failure::from)
}

fn made_by_karmadactl(seen: &Observed) -> Failure {
    let (namespace, bring_up) = (&seen.scope.namespace, seen.scope.command("init --from-backup FILE"));
    if seen.is_running() {
        let message = format!(
            "namespace {namespace} has an install that karmadactl made, which ctl can remove or move but not change"
        );
        let stop = seen.scope.command("deinit --backup FILE");
        return Failure::refused(message)
            .hint(format!("to move it, stop it with a backup: {stop}\nand bring that up: {bring_up}"));
    }
    Failure::refused(format!("namespace {namespace} has data that karmadactl left, which ctl cannot serve in place"))
        .hint(format!(
            "bring up a backup of it: {bring_up}\nwithout one, have karmadactl serve it again, and back that up"
        ))
}

/// The record with the versions that its data has by now, and without a task that is superseded.
pub fn record_to_go_on_from(asked: &Operation, admission: Admission, seen: &Observed) -> Option<Record> {
    let mut record = seen.best_record()?;
    record.last_run = versions::may_have_run(&record, seen);
    // An API server can serve before the record says that the first members do. Without them it must not start empty.
    let first = Vec::from_iter(record.in_state(MemberState::Bootstrapping));
    let claimed = first.iter().filter(|ordinal| seen.claim(**ordinal).is_some()).count();
    let is_on_claims = record.applied.is_none() && record.spec().is_some_and(|spec| spec.storage() == Storage::Claims);
    if is_on_claims && record.has_served() && !is_quorum(claimed, first.len()) {
        first
            .into_iter()
            .for_each(|ordinal| record.admit(ordinal, seen.storage_uid(ordinal, Storage::Claims).cloned()));
    }
    if admission == Admission::Supersede {
        drop_task(&mut record);
    }
    // Only a restore that follows a restore still knows the members that it could go back to.
    if record.restore().is_none() && !matches!(asked, Operation::Restore(_)) {
        record.history.last_restore.iter_mut().for_each(|restore| restore.replaced = None);
    }
    // A volume that is gone cannot be kept any more.
    let exists = |moving: &VolumeMove| seen.volumes.is_none() || seen.volume(&moving.volume).is_some();
    record.volume_moves.retain(exists);
    if let Some(Task::Replace { detach, .. }) = &mut record.task {
        detach.take_if(|moving| !exists(moving));
    }
    if record.restore().is_none_or(|restore| restore.loaded) {
        catch_up(&mut record);
    }
    Some(record)
}

pub fn catch_up(record: &mut Record) {
    let Some(mut spec) = record.spec().cloned() else { return };
    spec.catch_up(record.last_run);
    if record.spec() != Some(&spec) {
        record.target = Some(spec);
    }
}

pub fn drop_task(record: &mut Record) {
    match record.task.take() {
        // The members are still the old ones, and so the old versions are theirs.
        Some(Task::Restore(restore)) if !restore.loaded && record.applied.is_some() => record.target = None,
        Some(Task::Replace { detach: Some(moving), .. }) => {
            record.to_delete.remove(&moving.from);
            record.volume_moves.push(moving);
        }
        Some(Task::Restore(_) | Task::Replace { detach: None, .. } | Task::Backup { .. }) | None => {}
    }
}
