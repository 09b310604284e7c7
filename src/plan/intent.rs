//! What the user confirmed.

use std::collections::BTreeSet;

use crate::{
    pki::Keys,
    render::Site,
    spec::Retention,
    state::{Claim, Kind, PlaneId, Record, Volume},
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
    /// Put a change of protection or policy into effect, whatever state the plane is in.
    Amend(Serving),
    Defragment(Serving),
    Remove(Removal),
    /// Delete the doomed claims of a plane that lives on.
    Prune,
    /// Bind these released volumes to members' claims again.
    Rebind(Vec<Volume>),
    /// See a namespace go that is already being deleted, and so takes no lock and no record.
    Vanish,
}

#[derive(Clone, Debug)]
pub struct Serving {
    pub site: Site,
    pub keys: Keys,
    /// Objects that were edited by hand, and are applied again although their digest matches.
    pub overwrite: BTreeSet<(Kind, String)>,
    pub on_trouble: OnTrouble,
    /// Whether a key prefix in an external etcd may be one that another plane used.
    pub take_over: bool,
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

    pub fn serving(&self) -> Option<&Serving> {
        match &self.goal {
            Goal::Serve(serving) | Goal::Amend(serving) | Goal::Defragment(serving) => Some(serving),
            Goal::Remove(_) | Goal::Prune | Goal::Rebind(_) | Goal::Vanish => None,
        }
    }

    /// Whether `next` has to know what etcd and the API server say.
    pub fn looks_inside(&self) -> bool {
        matches!(self.goal, Goal::Serve(_) | Goal::Defragment(_)) || self.opening.task.is_some()
    }

    pub fn stores_record(&self) -> bool {
        !matches!(self.goal, Goal::Rebind(_) | Goal::Vanish)
    }

    pub fn dooms(&self, claim: &Claim) -> bool {
        self.opening.dooms(claim)
    }
}
