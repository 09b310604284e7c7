//! What an intent needs now, as pure functions. `fate` decides what becomes of a claim, and `guard` holds
//! every action to the intent.

mod action;
mod additions;
mod backup;
mod claims;
pub mod fate;
pub mod guard;
pub mod health;
mod intent;
mod moves;
mod nodes;
mod phases;
pub mod prefix;
mod released;
mod remove;
pub mod spread;
mod step;
mod stop;
pub mod versions;

use self::step::{Stage, save};
pub use self::{
    action::{Action, DeleteMode, EtcdChange, Patch, PlaneApiChange, Setup},
    additions::Addition,
    backup::contents as backup_contents,
    intent::{Goal, Intent, LostNodes, OnPodError, Removal, Serving},
    step::{Step, Wait},
    stop::SHORT_GRACE_SECONDS,
};
use crate::observed::{CompletedStep, Observed};

pub fn next(intent: &Intent, seen: &Observed) -> Step {
    match stages(intent, seen) {
        Ok(()) => Step::Done,
        Err(Step::Wait(wait)) => nodes::explain(wait, seen).into(),
        Err(step) => step,
    }
}

fn stages(intent: &Intent, seen: &Observed) -> Stage {
    if let Some(record) = seen.record.as_ref().filter(|_| intent.stores_record()) {
        // Someone may edit the StatefulSet while this run waits.
        if !intent.names_policy {
            save(record, |record| fate::keep_retain_set_by_hand(record, seen))?;
        }
        moves::retain_volumes(record, seen)?;
    }
    if intent.stores_record() {
        stop::helpers(seen)?;
        nodes::force_delete(intent, seen)?;
        nodes::evict(intent, seen)?;
    }
    match &intent.goal {
        Goal::Serve(serving) => phases::stages(serving, seen),
        Goal::Amend(serving) => phases::amend(serving, seen),
        Goal::Defragment(serving) => phases::defragment(serving, seen),
        Goal::Pause(serving) => phases::pause(serving, seen),
        Goal::Backup { to, start } => {
            start.iter().try_for_each(|serving| phases::etcd_alone(serving, seen))?;
            backup::take(to, seen).map(drop)
        }
        Goal::Snapshot { serving, cause, starts_etcd } => {
            if *starts_etcd {
                phases::etcd_alone(serving, seen)?;
            }
            phases::snapshot(serving, *cause, seen)
        }
        Goal::Inside(change) => step::perform(
            (!seen.completed.contains(&CompletedStep::ChangedInside)).then(|| Action::PlaneApi(change.clone())),
        ),
        Goal::Remove(removal) => remove::stages(intent, removal, seen),
        Goal::Prune => remove::prune(intent, seen),
        Goal::Rebind(volumes) => released::rebind(intent.id(), volumes, seen),
        Goal::DeleteVolumes(volumes) => released::delete(volumes, seen),
        Goal::Vanish => remove::namespace(seen),
    }
}
