//! `restore`, `etcd recover` and `init --from-backup`: all start one member from old data, and grow from it.

use super::{Consent, Draft, Fresh, busy, etcd::require_member, init, protected, recorded};
use crate::{
    failure::{Failure, Reason},
    pki::Keys,
    plan::{OnTrouble, fate, health},
    spec::{
        Spec, Storage, StorageMode,
        layer::Request,
        skew::{self, Ran},
    },
    state::{
        Backup, Contents, Kind, Member, MemberState, Observed, Ordinal, Origin, Phase, PlaneId, Record, Seed, Source,
        Task, karmadactl,
    },
};

/// More writes than a plane makes between a backup and its restore.
const REVISION_LEAP: u64 = 1_000_000_000;

/// `revision` is that of the source, as far as it is known.
fn sow(draft: &mut Draft, source: Source, ordinal: Ordinal, revision: u64, ran: Ran) {
    let record: &mut Record = &mut draft.opening;
    draft.on_trouble = OnTrouble::KeepWaiting;
    if record.seed().is_some_and(|seed| seed.source == source && seed.ordinal == ordinal) {
        return;
    }
    // An earlier restore may have leapt far beyond this source.
    record.revision_floor = record.revision_floor.max(revision) + REVISION_LEAP;
    let seed: Seed =
        Seed { source, ordinal, life: record.next_life(), bump: record.revision_floor - revision, ran, planted: false };
    record.task = Some(Task::Seed(seed));
    record.doomed.clear();
}

/// Controllers that start from old data would undo on the member clusters whatever has changed since.
fn hold(draft: &mut Draft, contents: &Contents) {
    draft.opening.held |= !contents.joined.is_empty();
    if draft.opening.held {
        draft.preview.notes.push(format!("The backup has joined member clusters: {}.", contents.joined.join(", ")));
    }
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

fn stoppable(seen: &Observed) -> Result<&Record, Failure> {
    let record: &Record = recorded(seen)?;
    if record.phase == Phase::Purging || matches!(record.task, Some(Task::Replace { aside: Some(_), .. })) {
        return Err(busy(record, seen));
    }
    record.spec().map_or(Ok(()), |spec| require_claims(spec, seen)).map(|()| record)
}

fn steps(from: &str, spec: &Spec) -> Vec<String> {
    let grow = (spec.members() > 1).then(|| format!("grow it to {} members", spec.members()));
    [format!("start a new etcd from {from}, in a new data folder")]
        .into_iter()
        .chain(grow)
        .chain(["start the API servers and the controllers".into()])
        .collect()
}

pub fn restore(backup: &Backup, seen: &Observed) -> Result<Draft, Failure> {
    let (record, contents): (&Record, &Contents) = (stoppable(seen)?, &backup.contents);
    if contents.id != record.id && record.origin.as_ref().is_none_or(|origin| origin.id != contents.id) {
        let message: String = format!(
            "the backup is of plane {} in namespace {}, and this is plane {}",
            contents.id, contents.namespace, record.id
        );
        return Err(Failure::refused(message).hint(format!("bring it up beside this one: {}", elsewhere(seen))));
    }
    if fate::is_protected(seen) {
        return Err(protected("a restore replaces its data", seen));
    }
    let mut spec: Spec = record.present_spec().unwrap_or(&contents.spec).clone();
    spec.take_versions(&contents.spec, contents.ran);
    let keys: Keys = seen.keys().map(Keys::from).unwrap_or_default().with_belongings_of(&contents.keys);
    let mut draft: Draft = Draft::new(format!("Put the plane back to {:.0}", contents.taken), record, spec, keys);
    draft.respect_hand(&Request::default(), seen);
    sow(&mut draft, Source::Snapshot(backup.snapshot.clone()), Ordinal(0), contents.revision, contents.ran);
    draft.preview.steps =
        [vec!["stop the controllers, the API servers and etcd".into()], steps("the backup", &draft.spec)].concat();
    draft.preview.warnings.push("everything written since the backup leaves the plane; its data folder stays on the volumes until the next restore".into());
    draft.consent = Consent::to_destroy(seen);
    hold(&mut draft, contents);
    Ok(draft)
}

pub fn recover(survivor: Ordinal, seen: &Observed) -> Result<Draft, Failure> {
    let record: &Record = stoppable(seen)?;
    let mut draft: Draft = Draft::in_place(format!("Rebuild etcd from the data of {survivor}"), record, seen)?;
    draft.preview.steps =
        [vec!["stop the controllers, the API servers and etcd".into()], steps("a copy of that data", &draft.spec)]
            .concat();
    draft.preview.warnings.push(format!("the last writes may be missing, if they had not reached {survivor}"));
    draft.on_trouble = OnTrouble::KeepWaiting;
    if record.seed().is_some_and(|seed| matches!(seed.source, Source::Folder(_)) && seed.ordinal == survivor) {
        return Ok(draft);
    }
    require_member(survivor, record)?;
    let member: Option<&Member> = record
        .members
        .get(&survivor)
        .filter(|member| member.state == MemberState::Voting && !seen.lost_members(record).contains(&survivor));
    let member: &Member = member.ok_or_else(|| {
        Failure::refused(format!("{survivor} has no data to rebuild from")).hint(seen.scope.see_status())
    })?;
    if seen.etcd.roster.is_some() {
        let remedy: Option<String> = health::of_etcd(record, seen).into_iter().find_map(|problem| problem.remedy);
        let failure: Failure =
            Failure::refused("etcd has a quorum, and rebuilding it from one member could lose writes");
        return Err(failure.hint(format!("run: {}", remedy.unwrap_or_else(|| seen.scope.command("status")))));
    }
    // The folder is at least where the last restore left it.
    sow(&mut draft, Source::Folder(member.life), survivor, record.revision_floor, record.ran);
    Ok(draft)
}

/// Whether `init --from-backup` has already begun here with this backup.
pub fn is_from(backup: &Backup, seen: &Observed) -> bool {
    let record: Option<&Record> =
        seen.record.as_ref().filter(|record| !record.is_retained() && record.phase != Phase::Purging);
    record.and_then(|record| record.origin.as_ref()).is_some_and(|origin| origin.snapshot == backup.snapshot)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Authorities {
    Same,
    New,
}

/// The record of the stopped plane that is in the namespace, if there is one.
pub fn predecessor(seen: &Observed) -> Result<Option<Record>, Failure> {
    let Some(id) = &seen.id else { return Ok(None) };
    if seen.is_running() || seen.record.as_ref().is_some_and(|record| record.phase != Phase::Retained) {
        let hint: String = format!(
            "put the backup into that plane: {}\nor choose another namespace with -n",
            seen.scope.command("restore FILE")
        );
        return Err(Failure::refused(format!("namespace {} has a plane already", seen.scope.namespace)).hint(hint));
    }
    if fate::is_protected(seen) {
        return Err(protected("its claims would pass to the new one", seen));
    }
    Ok(Some(seen.best_record(id)))
}

/// `seen` is of the new plane, so a predecessor's objects are among its `others`.
pub fn from_backup(
    request: &Request,
    backup: &Backup,
    authorities: Authorities,
    fresh: Fresh,
    predecessor: Option<Record>,
    seen: &Observed,
) -> Result<Draft, Failure> {
    let contents: &Contents = &backup.contents;
    let mut base: Spec = contents.spec.clone();
    base.take_versions(&contents.spec, contents.ran);
    base.etcd.storage_mode = StorageMode::Pvc;
    let spec: Spec = request.resolve(Some(seen.spec().unwrap_or(&base)))?;
    require_claims(&spec, seen)?;
    // What belongs to the old host's storage does not bind the new one.
    base.etcd = crate::spec::Etcd { key_prefix: base.etcd.key_prefix, ..spec.etcd.clone() };
    Failure::all_of(
        Reason::CheckFailed,
        [skew::fixed_problems(&base, &spec), skew::version_problems(contents.ran, &spec)].concat(),
    )?;
    let chosen: Keys = if authorities == Authorities::New {
        fresh.keys.with_belongings_of(&contents.keys)
    } else {
        contents.keys.clone()
    };
    let keys: Keys = seen.keys().map_or(chosen, Keys::from);
    let origin: Origin = Origin { id: contents.id.clone(), snapshot: backup.snapshot.clone() };
    let new: Record = Record { origin: Some(origin), predecessor: predecessor.map(Box::new), ..Record::new(fresh.id) };
    let summary: String = format!("Bring up the backup of {:.0} as a new plane", contents.taken);
    let mut draft: Draft = Draft::new(summary, seen.record.as_ref().unwrap_or(&new), spec, keys);
    sow(&mut draft, Source::Snapshot(backup.snapshot.clone()), Ordinal(0), contents.revision, contents.ran);
    draft.preview.steps = steps("the backup", &draft.spec);
    draft.preview.warnings.extend((authorities == Authorities::New).then(|| init::NEW_KEYS.to_owned()));
    if let Some(old) = &draft.opening.predecessor {
        let id: &PlaneId = &old.id;
        let note: String = match draft.inherited(seen).any(|object| object.kind == Kind::Claim) {
            true => format!(
                "The retained data of plane {id} is neither served nor destroyed: it stays on the claims, and its keys in Secret ctl-keys-{id}. A deleting deinit of the new plane takes both."
            ),
            false => format!(
                "The keys of plane {id} stay in Secret ctl-keys-{id}, until a deleting deinit of the new plane."
            ),
        };
        draft.preview.notes.push(note);
    }
    // The install that it came from is stopped, here, and so has no clusters to fight over.
    let moves: bool = draft
        .inherited(seen)
        .any(|object| object.is(Kind::Secret, karmadactl::KEYS) && Keys::from(object) == contents.keys);
    if !moves && seen.record.is_none() {
        hold(&mut draft, contents);
    }
    draft.consent = Consent::Implied;
    Ok(draft)
}
