//! The backups that a change takes, and what they leave out.

use super::{Draft, Operation, Purpose, RuleInput};
use crate::{
    failure::Failure,
    format::{BackupDir, Destination, Task},
    observed::{BackupFile, HostFacts, Observed},
    operation::{Backups, draft::PriorBackup},
    reconcile::health,
    spec::{Minor, Release, Repository, Spec, Storage},
};

/// A restore needs none, having one.
pub fn a_change_of_version_has_a_backup(draft: &mut Draft, input: &RuleInput) -> Result<(), Failure> {
    let before =
        input.served(draft).filter(|before| !before.members.is_empty() && draft.initial_record.restore().is_none());
    let Some(((before, spec), settings)) = before.zip(draft.target()).zip(input.settings()) else { return Ok(()) };
    let (Some(asked_before), Some(present)) = (before.spec(), before.present_spec()) else { return Ok(()) };
    let versions = |spec: &Spec, release: Release| (spec.version(release), spec.running_version(release));
    let mut of_the_data = spec.clone();
    of_the_data.take_versions(present, before.last_run);
    of_the_data.etcd.external = None;
    // An unfinished change to the same versions has its backup, and so has a return to the data's own.
    let is_new = |release: Release| {
        [asked_before, &of_the_data].iter().all(|known| versions(known, release) != versions(spec, release))
    };
    let repository = present.repository().filter(|known| {
        [present, spec]
            .iter()
            .all(|spec| spec.snapshots.schedule.is_some() && spec.repository().as_ref() == Some(known))
    });
    let seen = &input.seen;
    let (backup, step) = match (&settings.backups, repository) {
        _ if !Release::ALL.into_iter().any(is_new) => return Ok(()),
        (Backups::Skip, _) => return Ok(()),
        (Backups::Usual(_) | Backups::Homeless, Some(repository)) => {
            (PriorBackup::Snapshot, format!("save a snapshot in {}", repository.url))
        }
        (Backups::In(folder) | Backups::Usual(folder), _) => {
            let to = BackupDir { folder: folder.clone(), id: before.id.clone() }.next(&seen.scope.namespace, seen.now);
            (PriorBackup::File(to.clone()), format!("write a backup to {}", to.name()))
        }
        (Backups::Homeless, None) => {
            return Err(Failure::invalid("there is no home folder for the backup; name one with --backup-dir"));
        }
    };
    draft.preview.steps.insert(0, step);
    draft.backup = Some(backup);
    if !has_quorum(seen) {
        draft.preview.steps.insert(0, format!("start etcd {} alone", of_the_data.running_version(Release::Etcd)));
        draft.backup_spec = Some(of_the_data);
    }
    Ok(())
}

/// The CORRUPT alarm makes every member unready, and a snapshot's pod reaches only ready ones.
pub fn a_snapshot_has_a_ready_member(draft: &mut Draft, input: &RuleInput) -> Result<(), Failure> {
    let seen = &input.seen;
    let takes_one = matches!(draft.purpose, Purpose::Snapshot) || matches!(draft.backup, Some(PriorBackup::Snapshot));
    if !takes_one || seen.etcd.corrupt().is_empty() || seen.has_ready_member() {
        return Ok(());
    }
    Err(Failure::refused("etcd has a CORRUPT alarm, so no member is ready to give a snapshot")
        .hint(health::first_remedy(seen)))
}

fn has_quorum(seen: &Observed) -> bool {
    seen.etcd.has_quorum() && seen.keys().is_some() && seen.record.as_ref().is_some_and(|record| !record.needs_restart)
}

pub fn requested(input: &RuleInput) -> Option<&Destination> {
    match &input.operation {
        Some(Operation::Deinit(asked)) => asked.backup.as_ref(),
        _ => None,
    }
}

/// `deinit --backup`. A file that is there counts only if `deinit` took it and nothing has been written since.
pub fn a_requested_backup_is_of_a_quorum(
    draft: &mut Draft,
    input: &RuleInput,
    host_facts: &HostFacts,
) -> Result<(), Failure> {
    let seen = &input.seen;
    let owed = seen.record.as_ref().and_then(|record| match &record.task {
        Some(Task::Backup { path }) => Some(path),
        _ => None,
    });
    let Some(asked) = requested(input) else {
        let untaken = owed.filter(|_| matches!(draft.purpose, Purpose::Remove(_)));
        let warn = |path| format!("the backup to {path} that an earlier deinit was asked for has not been taken");
        draft.preview.warnings.extend(untaken.map(warn));
        return Ok(());
    };
    if let BackupFile::Backup(found) = &host_facts.backup_file {
        let is_final = draft.initial_record.history.final_backup.as_ref() == Some(&found.snapshot);
        // A run that was killed near its end has left nothing to back up.
        let is_all_that_is_left = seen.objects.is_empty() && found.contents.id == draft.initial_record.id;
        if is_final || is_all_that_is_left {
            let warning = format!("no new backup is taken: {} is the one of {:.0}", asked.name(), found.contents.taken);
            draft.preview.warnings.push(warning);
            return Ok(());
        }
    }
    require_backup_possible(seen)?;
    let to = match (asked, &host_facts.backup_file) {
        (Destination::New(path), _) if owed == Some(&asked.name()) => Destination::Replacing(path.clone()),
        (Destination::New(path), BackupFile::Other | BackupFile::Backup(_)) => {
            let failure = Failure::refused(format!("{} exists already", path.display()));
            return Err(failure.hint("choose another name, or add --overwrite"));
        }
        _ => asked.clone(),
    };
    let Purpose::Remove(removal) = &mut draft.purpose else {
        return Err(Failure::refused("the plane is not removed by this command, so --backup takes none")
            .hint(format!("run: {}", seen.scope.command("backup FILE"))));
    };
    draft.initial_record.task = Some(Task::Backup { path: to.name() });
    removal.backup = Some(to);
    Ok(())
}

fn require_backup_possible(seen: &Observed) -> Result<(), Failure> {
    let karmada = seen.spec().and_then(|spec| Some(spec.karmada.as_ref()?.version));
    if let Some(version) = karmada.filter(|version| version.line < Minor::OLDEST_KARMADA) {
        let message = format!(
            "this is Karmada {version}, and ctl can bring up a backup only of {} or later",
            Minor::OLDEST_KARMADA
        );
        return Err(Failure::refused(message).hint("upgrade it first, or leave --backup out"));
    }
    if seen.spec().is_some_and(|spec| spec.storage() == Storage::External) {
        return Err(Failure::refused("the plane uses an external etcd")
            .hint("back that up with its own tools, and leave --backup out"));
    }
    if has_quorum(seen) {
        return Ok(());
    }
    Err(if seen.is_paused() {
        Failure::refused("--backup needs etcd to be running, and the plane is paused")
            .hint(format!("first run: {}", seen.start_command()))
    } else if seen.etcd.reports.is_empty() && seen.record.as_ref().is_some_and(|record| !record.is_installed()) {
        let stop = seen.scope.command("deinit --etcd-pvc-delete-policy=Retain");
        let first = if seen.is_running() { format!("keep the data: {stop}\nthen ") } else { String::new() };
        Failure::refused(
            "--backup needs etcd to be running, and no file that is there is known to hold its last writes",
        )
        .hint(format!("{first}start the plane again: {}", seen.scope.command("init --reuse-data")))
    } else {
        Failure::refused("etcd has no quorum, so a backup might lack acknowledged writes")
            .hint(health::first_remedy(seen))
            .and_hint(format!(
                "or take what one member has, and leave --backup out: {}",
                seen.scope.command("backup FILE")
            ))
    })
}

pub fn what_no_backup_holds_is_named(
    draft: &mut Draft,
    input: &RuleInput,
    host_facts: &HostFacts,
) -> Result<(), Failure> {
    let taken =
        draft.backup.is_some() || matches!(&draft.purpose, Purpose::Remove(removal) if removal.backup.is_some());
    let loaded = match &input.operation {
        Some(Operation::Restore(asked)) => Some(&asked.backup.contents.spec),
        Some(Operation::InitFromBackup(asked)) => Some(&asked.backup.contents.spec),
        _ => None,
    };
    let spec = loaded.or(input.seen.spec().filter(|_| taken));
    draft.preview.warnings.extend(spec.and_then(Spec::missing_from_backups));
    let files: Vec<_> = host_facts.local_backups.iter().map(|path| path.display().to_string()).collect();
    if !files.is_empty() {
        draft.preview.warnings.push(format!("the plane's keys and data stay on this machine, in {}", files.join(", ")));
    }
    Ok(())
}

pub fn what_stays_in_a_repository_is_named(
    draft: &mut Draft,
    input: &RuleInput,
    host_facts: &HostFacts,
) -> Result<(), Failure> {
    let is_removed = matches!(draft.purpose, Purpose::Remove(_)) || draft.purge.is_some();
    let left = input.before.as_ref().and_then(|before| Some((&before.id, before.present_spec()?.repository()?)));
    let is_left = |(_, old): &(_, Repository)| {
        is_removed || draft.target().is_some_and(|spec| spec.snapshots.repository.as_ref() != Some(&old.url))
    };
    if let Some((id, Repository { url, secret })) = left.filter(is_left) {
        draft.preview.notes.push(format!("The snapshots of plane {id} stay in {url}, with its keys and data, and none is forgotten any more. Secret {secret} stays too."));
    }
    let is_scheduled = draft.new_repository().and(draft.target()).is_some_and(|spec| spec.snapshots.schedule.is_some());
    if is_scheduled && host_facts.version.is_some_and(|version| version < Minor::CRON_TZ) {
        draft
            .preview
            .warnings
            .push("this host reads the schedule in its controller manager's time zone, which may not be UTC".into());
    }
    Ok(())
}
