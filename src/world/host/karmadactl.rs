//! Finds what `karmadactl init` made.

use futures::future::try_join_all;
use kube::api::ListParams;

use super::{ApiError, Host, unless_forbidden, with_labels};
use crate::{
    compat::karmadactl,
    observed::{Kind, Object},
    spec::Profile,
};

async fn labelled(host: &Host, kinds: &[Kind], selector: &str) -> Result<Vec<Object>, ApiError> {
    let list = async |kind: &Kind| unless_forbidden(host.list(*kind, with_labels(selector)).await);
    Ok(try_join_all(kinds.iter().map(list)).await?.into_iter().flatten().flatten().collect())
}

/// The workloads and claims only, which is enough to list it.
pub async fn outline(host: &Host) -> Result<Vec<Object>, ApiError> {
    labelled(host, &[Kind::Deployment, Kind::StatefulSet, Kind::Claim], karmadactl::LABEL).await.map(karmadactl::adopt)
}

pub async fn find(host: &Host) -> Result<Vec<Object>, ApiError> {
    let mut found = labelled(host, &karmadactl::KINDS, karmadactl::LABEL).await?;
    if found.iter().any(|object| matches!(object.kind, Kind::Deployment | Kind::StatefulSet)) {
        let names: Vec<_> = Profile::Karmada.components().map(|component| component.name).collect();
        found.extend(labelled(host, &karmadactl::OWNED_KINDS, &format!("app in ({})", names.join(","))).await?);
    }
    Ok(karmadactl::adopt(found))
}

/// `karmadactl addons` marks what it makes with no label of its own. They are only ever reported.
pub async fn add_ons(host: &Host) -> Result<Vec<String>, ApiError> {
    let is_add_on = |object: &mut Object| {
        object.plane().is_none()
            && ["descheduler", "search", "metrics-adapter", "scheduler-estimator"]
                .iter()
                .any(|name| object.name().starts_with(&format!("karmada-{name}")))
    };
    let (found, _) = host.list_where(Kind::Deployment, ListParams::default(), is_add_on).await?;
    Ok(found.iter().map(|object| object.name().to_owned()).collect())
}
