//! From a command and one look at the plane to what is shown, asked and then done.

pub mod checks;
pub mod deinit;
mod describe;
mod diff;
mod draft;
pub mod etcd;
pub mod init;
mod preview;
pub mod restore;
pub mod upgrade;
pub mod volumes;

pub use self::{
    draft::Draft,
    preview::{ClaimPlan, Deleter, Preview, Verb},
};
use super::Intent;
use crate::{
    failure::Failure,
    pki::Keys,
    state::{Maker, Observed, PlaneId, Record},
};

#[derive(Clone, Debug, Default)]
pub struct Proposal {
    /// Done in order. With none, there is nothing to do.
    pub intents: Vec<Intent>,
    pub preview: Preview,
    pub consent: Consent,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Consent {
    #[default]
    Implied,
    YesOrNo,
    /// Data is destroyed, so the user types this.
    Typed(String),
}

/// Randomness comes from outside, and is used only where a plane needs a new identity or new keys.
#[derive(Clone, Debug)]
pub struct Fresh {
    pub id: PlaneId,
    pub keys: Keys,
}

impl Consent {
    fn to_destroy(seen: &Observed) -> Self {
        Self::Typed(seen.scope.namespace.clone())
    }
}

/// The record of a plane that is to be changed, and not removed.
fn recorded(seen: &Observed) -> Result<&Record, Failure> {
    require_own(seen)?;
    let record: Option<&Record> = seen.record.as_ref().filter(|record| record.spec().is_some());
    record.ok_or_else(|| {
        Failure::refused("the plane has no record")
            .hint(format!("make one again from its claims: {}", seen.scope.command("init")))
    })
}

/// An unfinished `upgrade` is no obstacle, because the next change takes its place.
fn require_idle(record: &Record, seen: &Observed) -> Result<(), Failure> {
    if record.is_installed() && record.task.is_none() { Ok(()) } else { Err(busy(record, seen)) }
}

/// Refuses because of the command that has to finish first.
fn busy(record: &Record, seen: &Observed) -> Failure {
    match super::health::unfinished(record, seen) {
        Some(problem) => {
            Failure::refused(problem.message).hint(format!("first run: {}", problem.remedy.unwrap_or_default()))
        }
        None => Failure::refused("the plane is being changed"),
    }
}

fn protected(what: &str, seen: &Observed) -> Failure {
    let lift: String =
        if seen.spec().is_some() { "upgrade --no-protect".into() } else { "init --reuse-data --no-protect".into() };
    Failure::new(crate::failure::Reason::Protected, format!("the plane is protected, and {what}"))
        .hint(format!("lift the protection first: {}", seen.scope.command(&lift)))
}

fn require_own(seen: &Observed) -> Result<(), Failure> {
    if seen.maker() == Maker::Ctl {
        return Ok(());
    }
    let bring_up: String = seen.scope.command("init --from-backup FILE");
    Err(match seen.is_running() {
        true => Failure::refused(format!(
            "namespace {} has an install that karmadactl made, which ctl can remove or move but not change",
            seen.scope.namespace
        ))
        .hint(format!(
            "to move it, stop it with a backup: {}\nand bring that up: {bring_up}",
            seen.scope.command("deinit --backup FILE")
        )),
        false => Failure::refused(format!(
            "namespace {} has data that karmadactl left, which ctl cannot serve in place",
            seen.scope.namespace
        ))
        .hint(format!(
            "bring up a backup of it: {bring_up}\nor add --discard-data to init, to destroy it and start empty"
        )),
    })
}
