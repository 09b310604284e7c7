//! Planes and their volumes across namespaces, in few requests and little memory.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join_all;
use kube::api::ListParams;
use serde_json::json;

use super::{ApiError, Host, karmadactl, unless_forbidden, with_labels};
use crate::{
    failure::Failure,
    format::{Scope, names},
    observed::{Kind, Object, Observed, Volume},
};

/// Whether anything of a plane is in the namespace. What the user may not list counts as nothing.
pub async fn holds_plane(host: &Host) -> Result<bool, ApiError> {
    let any = async |kind: Kind| -> Result<bool, ApiError> {
        let call = host.collection(kind).list(&with_labels(names::PLANE_ID).limit(1));
        Ok(unless_forbidden(host.api.find(call).await)?.flatten().is_some_and(|list| list["items"].get(0).is_some()))
    };
    let kinds = [Kind::ConfigMap, Kind::Claim, Kind::StatefulSet, Kind::Deployment, Kind::Secret, Kind::Lease];
    let (own, adopted) = tokio::try_join!(try_join_all(kinds.map(any)), karmadactl::outline(host))?;
    Ok(own.contains(&true) || !adopted.is_empty())
}

/// Each plane's record, claims and StatefulSet, or for one with a newer record why it cannot be read.
pub async fn planes(host: &Host, scope: &Scope) -> Result<Vec<(String, Result<Observed, Failure>)>, ApiError> {
    let records = format!("{},{}=record", names::PLANE_ID, names::COMPONENT);
    let list = async |(kind, selector): (Kind, &str)| host.list_where(kind, with_labels(selector), slim).await;
    let lists = try_join_all(
        [(Kind::ConfigMap, records.as_str()), (Kind::Claim, names::PLANE_ID), (Kind::StatefulSet, names::PLANE_ID)]
            .map(list),
    )
    .await?;
    let mut namespaces: BTreeMap<String, Vec<Object>> = BTreeMap::new();
    for object in lists.into_iter().flat_map(|(objects, _)| objects).chain(karmadactl::outline(host).await?) {
        namespaces.entry(object.namespace().to_owned()).or_default().push(object);
    }
    let observe = |(namespace, objects): (String, Vec<Object>)| {
        (
            namespace.clone(),
            crate::compat::karmadactl::observe(
                Scope { namespace, ..scope.clone() },
                jiff::Timestamp::now(),
                None,
                objects,
            ),
        )
    };
    Ok(namespaces.into_iter().map(observe).collect())
}

/// Keeps of a StatefulSet only its retention policy, and who set that.
fn slim(object: &mut Object) -> bool {
    const FIELD: &str = "persistentVolumeClaimRetentionPolicy";
    if object.kind == Kind::StatefulSet {
        object.body = json!({"spec": {FIELD: object.body["spec"][FIELD]}}).into();
        for fields in object.meta.managed_fields.iter_mut().flatten().filter_map(|entry| entry.fields_v1.as_mut()) {
            fields.0 = json!({"f:spec": {format!("f:{FIELD}"): fields.0["f:spec"][format!("f:{FIELD}")]}});
        }
    } else {
        object.meta.managed_fields = None;
    }
    true
}

/// Every volume that carries a plane's metadata. `None` if the user may not list volumes.
pub async fn volumes(host: &Host) -> Result<Option<Vec<Volume>>, ApiError> {
    let mut found = Vec::new();
    let collect = |object: &mut Object| {
        found.push(Volume::from(&*object));
        false
    };
    Ok(unless_forbidden(host.list_where(Kind::Volume, with_labels(names::PLANE_ID), collect).await)?.map(|_| found))
}

/// The names of the claims that any pod of the namespace uses.
pub async fn mounted_claims(host: &Host) -> Result<BTreeSet<String>, ApiError> {
    let mut mounted = BTreeSet::new();
    let collect = |pod: &mut Object| {
        mounted.extend(pod.mounted_claims().map(str::to_owned));
        false
    };
    host.list_where(Kind::Pod, ListParams::default(), collect).await?;
    Ok(mounted)
}

/// The names of the first few objects of each kind that `is_wanted`.
pub async fn sample(host: &Host, kinds: &[Kind], is_wanted: impl Fn(&Object) -> bool) -> Result<Vec<String>, ApiError> {
    let of = async |kind: &Kind| -> Result<Vec<Object>, ApiError> {
        let mut room = 0..5;
        Ok(host.list_where(*kind, ListParams::default(), |object| is_wanted(object) && room.next().is_some()).await?.0)
    };
    Ok(try_join_all(kinds.iter().map(of))
        .await?
        .iter()
        .flatten()
        .map(|object| object.object_ref().to_string())
        .collect())
}
