//! The plan as the user sees it.

use serde::Serialize;

use crate::{
    format::{Reclaim, Uid},
    observed::{Claim, Observed},
    reconcile::fate::Fate,
    spec::{Size, layer::Difference},
};

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Preview {
    pub summary: String,
    pub steps: Vec<String>,
    pub settings: Vec<Difference>,
    /// A unified diff of the workloads and Services.
    pub diff: String,
    pub claims: Vec<ClaimPlan>,
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
    pub skipped_checks: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClaimPlan {
    pub name: String,
    pub uid: Option<Uid>,
    pub size: Option<Size>,
    pub class: Option<String>,
    pub volume: Option<String>,
    pub reclaim_policy: Option<Reclaim>,
    pub fate: Verb,
    pub deleted_by: Option<Deleter>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Verb {
    Create,
    Keep,
    Grow,
    #[serde(rename = "setAside")]
    Detach,
    Delete,
    /// It is made for a member that stands in for a lone one, and is deleted afterwards.
    Temporary,
    /// It should go, and cannot.
    Leave,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Deleter {
    Kubernetes,
    Ctl,
}

impl From<Fate> for Verb {
    fn from(fate: Fate) -> Self {
        match fate {
            Fate::Delete => Self::Delete,
            Fate::Shared(_) => Self::Leave,
            Fate::Keep | Fate::Protected => Self::Keep,
        }
    }
}

impl Preview {
    /// Whether whoever has confirmed this has confirmed all that `later` would change in the settings and the data.
    pub fn covers(&self, later: &Self) -> bool {
        let is_named =
            |claim: &ClaimPlan| self.claims.iter().any(|own| (&own.uid, own.fate) == (&claim.uid, claim.fate));
        later.settings.iter().all(|change| self.settings.contains(change))
            && later.claims.iter().filter(|claim| claim.fate != Verb::Keep).all(is_named)
            && later.warnings.iter().all(|warning| self.warnings.contains(warning))
    }

    pub fn new(summary: impl Into<String>) -> Self {
        Self { summary: summary.into(), ..Self::default() }
    }
}

impl ClaimPlan {
    pub fn of(claim: &Claim, fate: Verb, seen: &Observed) -> Self {
        Self {
            name: claim.name().to_owned(),
            uid: Some(claim.uid().clone()),
            size: claim.size,
            class: claim.class.clone(),
            volume: claim.volume.clone(),
            reclaim_policy: seen.volume_of(claim).map(|volume| volume.reclaim),
            fate,
            deleted_by: (fate == Verb::Delete).then_some(Deleter::Ctl),
        }
    }

    pub fn create(name: String, size: Option<Size>, class: Option<String>) -> Self {
        Self { name, uid: None, size, class, volume: None, reclaim_policy: None, fate: Verb::Create, deleted_by: None }
    }
}
