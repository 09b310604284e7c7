//! Every decision, as pure functions. `propose` turns a command into an intent, and `next` says what
//! an intent needs now. `fate` decides what becomes of a claim, and `guard` holds every action to it.

mod claims;
pub mod data;
pub mod fate;
pub mod guard;
pub mod health;
mod intent;
pub mod prefix;
pub mod propose;
mod rebind;
mod remove;
pub mod retreat;
mod serve;
mod step;
mod stop;
#[cfg(test)]
mod tests;

use self::step::Stage;
pub use self::{
    intent::{Goal, Intent, OnTrouble, Removal, Serving},
    step::{Action, Chore, EtcdChange, Manner, Setup, Step, Wait},
    stop::PROMPT_SECONDS,
};
use crate::state::Observed;

pub fn next(intent: &Intent, seen: &Observed) -> Step {
    stages(intent, seen).err().unwrap_or(Step::Done)
}

fn stages(intent: &Intent, seen: &Observed) -> Stage {
    if intent.stores_record() {
        stop::helpers(seen)?;
    }
    match &intent.goal {
        Goal::Serve(serving) => serve::stages(serving, seen),
        Goal::Amend(serving) => serve::amend(serving, seen),
        Goal::Defragment(serving) => serve::defragment(serving, seen),
        Goal::Remove(removal) => remove::stages(intent, removal, seen),
        Goal::Prune => remove::prune(intent, seen),
        Goal::Rebind(volumes) => rebind::stages(intent.id(), volumes, seen),
        Goal::Vanish => remove::namespace(seen),
    }
}
