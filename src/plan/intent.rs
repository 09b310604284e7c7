//! What the user confirmed.

use std::collections::BTreeSet;

use crate::{
    pki::Keys,
    render::Site,
    spec::Retention,
    state::{Claim, Kind, PlaneId, Record},
};

#[derive(Clone, Debug)]
pub struct Intent {
    pub goal: Goal,
    /// The first write. It names the claims that may be destroyed, and lets a later run carry on.
    pub opening: Record,
}

#[derive(Clone, Debug)]
pub enum Goal {
    /// Bring the plane to the record's target.
    Serve(Serving),
    Remove(Removal),
}

#[derive(Clone, Debug)]
pub struct Serving {
    pub site: Site,
    pub keys: Keys,
    /// Objects that were edited by hand, and are applied again although their digest matches.
    pub overwrite: BTreeSet<(Kind, String)>,
    pub on_trouble: OnTrouble,
}

/// What to do when a new pod crashes or cannot be pulled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnTrouble {
    /// Nothing serves yet, and someone may fix the cause meanwhile.
    KeepWaiting,
    Stop,
}

#[derive(Clone, Debug)]
pub struct Removal {
    pub data: Retention,
    pub purge_namespace: bool,
}

impl Intent {
    pub fn id(&self) -> &PlaneId {
        &self.opening.id
    }

    pub fn dooms(&self, claim: &Claim) -> bool {
        self.opening.dooms(claim)
    }
}
