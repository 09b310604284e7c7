//! Every decision, as pure functions. `propose` turns a command into an intent, and `next` says what
//! an intent needs now. `fate` decides what becomes of a claim, and `guard` holds every action to it.

mod claims;
pub mod fate;
pub mod guard;
mod intent;
pub mod propose;
mod remove;
mod serve;
mod step;
mod stop;

pub use self::{
    intent::{Goal, Intent, OnTrouble, Removal, Serving},
    step::{Action, EtcdChange, Manner, Step, Wait},
    stop::PROMPT_SECONDS,
};
use self::step::Stage;
use crate::state::Observed;

pub fn next(intent: &Intent, seen: &Observed) -> Step {
    let stages: Stage = stop::helpers(seen).and_then(|()| match &intent.goal {
        Goal::Serve(serving) => serve::stages(serving, seen),
        Goal::Remove(removal) => remove::stages(intent, removal, seen),
    });
    stages.err().unwrap_or(Step::Done)
}
