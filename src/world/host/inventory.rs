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
/// The host matches `selector` against the record's labels.
pub async fn planes(
    host: &Host,
    scope: &Scope,
    selector: Option<&str>,
) -> Result<Vec<(String, Result<Observed, Failure>)>, ApiError> {
    let more = selector.map(|selector| format!(",{selector}")).unwrap_or_default();
    let records = format!("{},{}=record{more}", names::PLANE_ID, names::COMPONENT);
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
    namespaces.retain(|_, objects| selector.is_none() || objects.iter().any(|object| object.kind == Kind::ConfigMap));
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

/// Keeps of a StatefulSet only its size, its retention policy, and who set that.
fn slim(object: &mut Object) -> bool {
    const FIELD: &str = "persistentVolumeClaimRetentionPolicy";
    if object.kind == Kind::StatefulSet {
        object.body =
            json!({"spec": {"replicas": object.body["spec"]["replicas"], FIELD: object.body["spec"][FIELD]}}).into();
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

/// What the pods of a namespace mean for its claims.
#[derive(Default)]
pub struct PodSummary {
    pub mounted_claims: BTreeSet<String>,
    /// Whether any of them is a plane's.
    pub has_planes: bool,
}

/// By namespace.
pub async fn pods(host: &Host) -> Result<BTreeMap<String, PodSummary>, ApiError> {
    let mut all = BTreeMap::<String, PodSummary>::new();
    let collect = |pod: &mut Object| {
        let summary = all.entry(pod.namespace().to_owned()).or_default();
        summary.mounted_claims.extend(pod.mounted_claims().map(str::to_owned));
        summary.has_planes |= pod.plane().is_some();
        false
    };
    host.list_where(Kind::Pod, ListParams::default(), collect).await?;
    Ok(all)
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
