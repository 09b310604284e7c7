//! `restore`, `etcd recover` and `init --from-backup`: all start one member from old data, and grow from it.

use std::collections::BTreeMap;

use super::{
    Consent, Context, Settings,
    admit::{Admission, catch_up},
    draft::Draft,
    etcd::require_member,
    init,
};
use crate::{
    failure::{Failure, Reason},
    format::{
        Authority, Backup, Contents, DataGeneration, Keys, LastRestore, Member, MemberState, Ordinal, Origin, Phase,
        PlaneId, Record, RestoreTask, Source, Task, names,
    },
    observed::{Kind, Observed},
    reconcile::health,
    spec::{
        Etcd, Spec, Storage, StorageMode,
        skew::{self, LastRunVersions},
    },
    words::listed,
};

/// More writes than a plane makes between a backup and its restore.
const REVISION_LEAP: u64 = 1_000_000_000;

#[derive(Clone, Debug)]
pub struct Restore {
    pub backup: Backup,
    pub resume_controllers: bool,
    pub unreadable: Unreadable,
}

#[derive(Clone, Debug)]
pub struct FromBackup {
    pub settings: Settings,
    pub backup: Backup,
    pub authorities: Authorities,
    pub unreadable: Unreadable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Authorities {
    Same,
    New,
}

/// What to do if the API server cannot read some of the objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unreadable {
    Fail,
    Allow,
}

/// The first data folder that is newer than those of all `members`.
fn after_all(members: &BTreeMap<Ordinal, Member>) -> Option<DataGeneration> {
    members.values().map(|member| DataGeneration(member.generation.0 + 1)).max()
}

/// `revision` is that of the source, as far as it is known.
fn begin(draft: &mut Draft, source: Source, ordinal: Ordinal, revision: u64, last_run: LastRunVersions) {
    let record = &mut draft.initial_record;
    // An earlier restore may have leapt far beyond this source.
    record.revision_floor = record.revision_floor.max(revision) + REVISION_LEAP;
    let (generation, bump) = (record.next_generation(), record.revision_floor - revision);
    // A repeat, or a second try after one that never served, replaces the same data as the first did.
    // The load that installed the plane replaced nothing.
    let is_repeat = |last: &LastRestore| last.source == source && !(record.origin.is_some() && last.first.0 == 1);
    let ends_install = record.origin.is_some() && record.applied.is_none() && record.history.last_restore.is_some();
    let earlier = record.history.last_restore.take().filter(|last| is_repeat(last) || !last.verified);
    let served = |last: &LastRestore| last.replaced.as_ref().and_then(|before| after_all(&before.members));
    // Clients can write to restored data before it is noted as read, so either it or the data before served last.
    let is_in_doubt = matches!(source, Source::Snapshot(_))
        && earlier.as_ref().is_some_and(|last| {
            last.ends_install
                || (last.source != source && after_all(&record.members) > served(last).or(Some(last.first)))
        });
    let keeps_all = is_in_doubt || earlier.as_ref().is_some_and(|earlier| earlier.keeps_all);
    // A recovery's copy is only as proven as the folder that it is made from.
    let is_unproven =
        |folder: DataGeneration| earlier.as_ref().is_some_and(|last| !last.verified && folder >= last.first);
    let verified = matches!(source, Source::Folder(folder) if !is_unproven(folder));
    let (first, replaced) = earlier.map_or((generation, None), |earlier| {
        // After a repeat that never served, another backup replaces the data that served last.
        let after = served(&earlier).filter(|_| earlier.source != source);
        (if is_in_doubt { generation } else { after.unwrap_or(earlier.first) }, earlier.replaced)
    });
    record.history.last_restore =
        Some(LastRestore { source: source.clone(), first, keeps_all, ends_install, verified, replaced });
    record.task = Some(Task::Restore(RestoreTask { source, ordinal, generation, bump, last_run, loaded: false }));
    record.to_delete.clear();
}

fn load(draft: &mut Draft, backup: &Backup, unreadable: Unreadable, (admission, seen): (Admission, &Observed)) {
    let contents = &backup.contents;
    let record = &draft.initial_record;
    let is_lost = record.restore().is_some_and(|begun| begun.loaded) && health::require_quorum(record, seen).is_err();
    if admission != Admission::Resume || is_lost {
        begin(draft, Source::Snapshot(backup.snapshot.clone()), Ordinal(0), contents.revision, contents.last_run);
    }
    if let Some(restore) =
        draft.initial_record.history.last_restore.as_mut().filter(|_| unreadable == Unreadable::Allow)
    {
        (restore.verified, restore.replaced) = (true, None);
    }
    (draft.snapshot_size, draft.source) = (backup.size, backup.repository.clone());
}

/// Controllers that start from old data would undo on the member clusters whatever has changed since.
fn hold(draft: &mut Draft, contents: &Contents) {
    let note = match &contents.joined {
        Some(joined) if joined.is_empty() => return,
        Some(joined) => format!("The backup has joined member clusters: {}.", joined.join(", ")),
        None => "The snapshot may have joined member clusters.".into(),
    };
    draft.initial_record.controllers_paused = true;
    draft.preview.notes.push(note);
}

fn without_record(seen: &Observed) -> Option<String> {
    let warning = "the plane's record is missing; its versions and size come from the claims, and its other settings are the defaults";
    seen.spec().is_none().then(|| warning.into())
}

fn elsewhere(seen: &Observed) -> String {
    seen.scope.within("NAMESPACE").command("init --from-backup FILE")
}

fn require_claims(spec: &Spec, seen: &Observed) -> Result<(), Failure> {
    match spec.storage() {
        Storage::Claims => Ok(()),
        Storage::EmptyDir => Err(Failure::refused("old data can only be put on claims, and this plane uses emptyDir")
            .hint(format!("bring a backup up on claims: {}", elsewhere(seen)))),
        Storage::External => Err(Failure::refused("the plane uses an external etcd, which ctl does not change")
            .hint("restore that with its own tools")),
    }
}

fn steps(from: &str, draft: &Draft, seen: &Observed) -> Vec<String> {
    let members = draft.target().map_or(1, Spec::members);
    [
        seen.is_running().then(|| "stop the controllers, the API servers and etcd".into()),
        Some(format!("start a new etcd from {from}, in a new data folder")),
        (members > 1).then(|| format!("grow it to {members} members")),
        Some("start the API servers and the controllers".into()),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// Every install of karmadactl has the same ID, so there the token key tells them apart.
fn require_own(backup: &Backup, record: &Record, seen: &Observed) -> Result<(), Failure> {
    let (contents, origin) = (&backup.contents, record.origin.as_ref());
    let token_key = |keys: &Keys| keys.0.get(Keys::TOKEN_KEY).cloned();
    let mut kept_keys = seen.of(Kind::Secret).filter(|secret| names::goes_with_the_data(secret.name())).map(Keys::from);
    let whose = match origin.filter(|origin| origin.id == contents.id) {
        _ if contents.id == record.id => return Ok(()),
        Some(origin) if contents.id != PlaneId::karmadactl() || origin.snapshot == backup.snapshot => return Ok(()),
        Some(_) if kept_keys.any(|keys| token_key(&keys) == token_key(&contents.keys)) => return Ok(()),
        Some(_) => "another install of karmadactl".to_owned(),
        None => format!("plane {}", contents.id),
    };
    let message =
        format!("the backup is of {whose} in namespace {}, and this is plane {}", contents.namespace, record.id);
    Err(Failure::refused(message).hint(format!("bring it up beside this one: {}", elsewhere(seen))))
}

pub(super) fn restore(asked: &Restore, context: &Context<'_>) -> Result<Draft, Failure> {
    let (record, seen, contents) = (context.record()?, context.seen, &asked.backup.contents);
    let mut spec = record.present_spec().unwrap_or(&contents.spec).clone();
    require_claims(record.spec().unwrap_or(&spec), seen)?;
    require_own(&asked.backup, record, seen)?;
    spec.take_versions(&contents.spec, contents.last_run);
    let keys = seen.keys().map_or_else(|| contents.keys.clone(), Keys::from).with_missing_files_from(&contents.keys);
    let mut draft = Draft::serve(format!("Put the plane back to {:.0}", contents.taken), record, spec, keys);
    load(&mut draft, &asked.backup, asked.unreadable, (context.admission, seen));
    // An init that was to finish it may have started newer versions on the loaded data.
    if draft.initial_record.restore().is_some_and(|restore| restore.loaded) {
        catch_up(&mut draft.initial_record);
    }

    // A record that was made from the claims does not know which folder served last, until the plane has run again.
    let may_be_rebuilt = record.history.last_restore.is_none() && !record.is_installed() && !record.is_paused();
    draft
        .initial_record
        .history
        .last_restore
        .iter_mut()
        .for_each(|restore| restore.keeps_all |= may_be_rebuilt || seen.spec().is_none());

    // Without the keys etcd cannot be asked, and a ready pod has served a read that needs a quorum.
    let has_quorum = seen.etcd.has_sound_quorum() || (seen.keys().is_none() && seen.has_ready_member());
    let serves = has_quorum || ((record.is_retained() || record.is_paused()) && seen.lost_members(record).is_empty());
    let is_sound =
        context.admission != Admission::Resume && serves && record.applied.is_some() && !record.needs_restart;
    if let Some(restore) =
        draft.initial_record.history.last_restore.as_mut().filter(|restore| is_sound && !restore.verified)
    {
        restore.replaced.get_or_insert_with(|| seen.membership(record));
    }
    let replaced = draft.initial_record.history.last_restore.as_mut().and_then(|restore| restore.replaced.as_mut());
    replaced.filter(|_| has_quorum).into_iter().for_each(|before| seen.drop_failed_members(before, record));
    draft.preview.steps = steps(&asked.backup.name(), &draft, seen);
    draft.preview.warnings.push("everything written since the backup leaves the plane; its data folder stays on the volumes until another backup is restored".into());
    draft.preview.warnings.extend(without_record(seen));
    hold(&mut draft, contents);
    Ok(draft)
}

/// Where no raft index is known, only a lone candidate is a safe choice.
fn choose_survivor(record: &Record, seen: &Observed) -> Result<Ordinal, Failure> {
    let lost = seen.lost_members(record);
    let best = health::best_survivor(record, seen).ok_or_else(|| {
        Failure::refused("no member has data that is sound and within reach").hint(format!(
            "name one all the same with --from-member N\nor use a backup: {}",
            seen.scope.command("restore FILE")
        ))
    })?;
    let is_rival = |other: &Ordinal| {
        *other != best
            && !lost.contains(other)
            && seen.member_pod(*other).is_none_or(|pod| !pod.unreachable && pod.error.is_none())
    };
    match seen.etcd.raft_index(best).is_none() && record.in_state(MemberState::Voting).any(|other| is_rival(&other)) {
        true => Err(Failure::refused("no member says how far its data goes").hint("name one with --from-member N")),
        false => Ok(best),
    }
}

fn what_may_be_lost(survivor: Ordinal, record: &Record, seen: &Observed) -> Vec<String> {
    let own = seen.etcd.raft_index(survivor);
    let others = || record.in_state(MemberState::Voting).filter(|other| *other != survivor);
    let unknown = Vec::from_iter(others().filter(|other| seen.etcd.raft_index(*other).is_none()));
    let mut warning = format!("the last writes may be missing, if they had not reached {survivor}");
    warning.extend(own.map(|index| format!(", which is at raft index {index}")));
    warning.extend((!unknown.is_empty()).then(|| format!("; {} cannot be asked", listed(unknown))));
    let ahead = others().filter_map(|other| {
        let lead = seen.etcd.raft_index(other)?.checked_sub(own?).filter(|lead| *lead > 0)?;
        Some(format!("{other} is ahead of {survivor} by {lead} in the raft log, and those writes are lost; --from-member {} keeps them", other.0))
    });
    [warning].into_iter().chain(ahead).collect()
}

pub(super) fn recover(named: Option<Ordinal>, context: &Context<'_>) -> Result<Draft, Failure> {
    let (record, seen) = (context.record()?, context.seen);
    record.spec().map_or(Ok(()), |spec| require_claims(spec, seen))?;
    let begun = record.restore().filter(|_| context.admission == Admission::Resume).map(|restore| restore.ordinal);
    let survivor = named.or(begun).map_or_else(|| choose_survivor(record, seen), Ok)?;
    let summary = format!("Rebuild etcd from the data of {survivor}");
    let mut draft = match record.spec().filter(|_| seen.keys().is_none()) {
        // They went with the namespace, and without a quorum init cannot make new ones.
        Some(spec) => {
            let mut draft = Draft::serve(summary, record, spec.clone(), context.new_identity.keys.clone());
            init::allow_new_keys(&mut draft, seen)?;
            draft
        }
        None => context.in_place(summary)?,
    };
    draft.preview.steps = steps("a copy of that data", &draft, seen);
    draft.preview.warnings.extend(what_may_be_lost(survivor, record, seen).into_iter().chain(without_record(seen)));
    if context.admission == Admission::Resume {
        return Ok(draft);
    }
    require_member(survivor, record)?;
    let has_data = !seen.lost_members(record).contains(&survivor) && !seen.etcd.is_corrupt(survivor);
    let member = record.members.get(&survivor).filter(|member| member.state == MemberState::Voting && has_data);
    let member = member.ok_or_else(|| {
        Failure::refused(format!("{survivor} has no data to rebuild from")).hint(seen.scope.see_status())
    })?;
    // A record that was made from the claims can count a learner, and then init sees no quorum where etcd has one.
    if seen.etcd.has_sound_quorum()
        && !(seen.etcd.leader() == Some(survivor) && health::require_quorum(record, seen).is_err())
    {
        let remedy = health::problems(seen).into_iter().find_map(|problem| problem.remedy);
        let failure = Failure::refused("etcd has a quorum, and rebuilding it from one member could lose writes");
        return Err(failure.hint(format!("run: {}", remedy.unwrap_or_else(|| seen.scope.command("status")))));
    }
    // The folder is at least where the last restore left it.
    begin(&mut draft, Source::Folder(member.generation), survivor, record.revision_floor, record.last_run);
    Ok(draft)
}

/// Whether this backup has been brought up here already, and may have been written to since.
pub(super) fn is_loaded(asked: &FromBackup, seen: &Observed) -> Result<bool, Failure> {
    let record = seen.record.as_ref().filter(|record| !record.is_retained() && record.phase != Phase::Purging);
    let Some(record) =
        record.filter(|record| record.origin.as_ref().is_some_and(|origin| origin.snapshot == asked.backup.snapshot))
    else {
        return Ok(false);
    };
    let authority = |keys: &Keys| keys.0.get(&Authority::Etcd.key_file()).cloned();
    let has_the_same =
        seen.keys().is_some_and(|keys| authority(&Keys::from(keys)) == authority(&asked.backup.contents.keys));
    if asked.authorities == Authorities::New && has_the_same {
        let failure = Failure::refused(
            "this backup was brought up here without --new-keys, and a plane's keys are fixed at install",
        );
        return Err(failure.hint("leave that flag out, or choose another namespace with -n"));
    }
    Ok(record.applied.is_some() || record.restore().is_none())
}

/// The record of the stopped plane that is in the namespace, if there is one.
fn predecessor(context: &Context<'_>) -> Result<Option<Record>, Failure> {
    let seen = context.seen;
    if seen.is_running() || seen.record.as_ref().is_some_and(|record| record.phase != Phase::Retained) {
        let restore = seen.scope.command("restore FILE");
        let failure = Failure::refused(format!("namespace {} has a plane already", seen.scope.namespace));
        return Err(
            failure.hint(format!("put the backup into that plane: {restore}\nor choose another namespace with -n"))
        );
    }
    // Its history is not stored with it.
    Ok(context.record.map(|record| record.with(|record| record.history = Default::default())))
}

pub(super) fn from_backup(asked: &FromBackup, context: Context<'_>) -> Result<Draft, Failure> {
    let (seen, contents) = (context.seen, &asked.backup.contents);
    let begun = context.record.filter(|record| context.admission == Admission::Resume && record.applied.is_none());
    let predecessor = if begun.is_some() { None } else { predecessor(&context)? };

    let mut base = contents.spec.clone();
    base.take_versions(&contents.spec, contents.last_run);
    base.etcd.storage_mode = StorageMode::Pvc;
    // A copy must not write to the original's repository unasked.
    let schedule = std::mem::take(&mut base.snapshots).schedule;
    // Nor may it answer to the original's name.
    let hostname = base.route.take().and_then(|route| route.hostname);
    let spec = asked.settings.request.resolve(Some(begun.and_then(Record::spec).unwrap_or(&base)))?;
    require_claims(&spec, seen)?;
    // What belongs to the old host's storage does not bind the new one.
    base.etcd = Etcd { key_prefix: base.etcd.key_prefix, ..spec.etcd.clone() };
    Failure::all_of(Reason::CheckFailed, skew::fixed_problems(&base, &spec))?;

    let unscheduled = schedule.filter(|_| spec.snapshots.schedule.is_none());
    let unrouted = hostname.filter(|_| spec.route.is_none());
    let keys = match (seen.keys().filter(|_| begun.is_some()), asked.authorities) {
        (Some(stored), _) => Keys::from(stored),
        (None, Authorities::Same) => contents.keys.clone(),
        (None, Authorities::New) => {
            context.new_identity.keys.with(&asked.settings.supplied).with_missing_files_from(&contents.keys)
        }
    };
    let origin = Origin { id: contents.id.clone(), snapshot: asked.backup.snapshot.clone() };
    let new =
        Record { origin: Some(origin), predecessor: predecessor.map(Box::new), ..Record::new(context.new_identity.id) };
    let summary = format!("Bring up {} of {:.0} as a new plane", asked.backup.name(), contents.taken);
    let mut draft = Draft::serve(summary, begun.unwrap_or(&new), spec, keys);
    load(&mut draft, &asked.backup, asked.unreadable, (context.admission, seen));

    draft.preview.steps = steps(&asked.backup.name(), &draft, &Observed::default());
    draft.preview.warnings.extend((asked.authorities == Authorities::New).then(|| init::NEW_KEYS.to_owned()));
    draft.preview.notes.extend(new.predecessor.iter().map(|old| match (&old.id, seen.claims.is_empty()) {
        (id, false) => format!("The retained data of plane {id} is neither served nor destroyed: it stays on the claims, and its keys in Secret ctl-keys-{id}. A deleting deinit of the new plane takes both."),
        (id, true) => format!("The keys of plane {id} stay in Secret ctl-keys-{id}, until a deleting deinit of the new plane."),
    }));
    draft.preview.notes.extend(unscheduled.map(|schedule| {
        format!(
            "The original's snapshots, at {schedule}, are not taken of this plane unless you add --snapshot-schedule."
        )
    }));
    draft
        .preview
        .notes
        .extend(unrouted.map(|name| {
            format!("The original's name, {name}, does not lead to this plane unless you add --hostname.")
        }));
    // The install that it came from is stopped, here, and so has no clusters to fight over.
    let moves = seen.find(Kind::Secret, names::KARMADACTL_KEYS).is_some_and(|keys| Keys::from(keys) == contents.keys);
    if !moves && begun.is_none() {
        hold(&mut draft, contents);
    }
    Ok(Draft { consent: Consent::Implied, ..draft })
}
