//! Finds out what the checks before a change need. Nothing here stores anything.

use std::net::IpAddr;

use futures::future::try_join_all;
use kube::api::ListParams;
use serde_json::{Value, json};

use super::{ApiError, Host, Write, access::denied, nodes, unless_forbidden};
use crate::{
    observed::{HostFacts, HostQuery, Kind, Object, Observed, StorageClass},
    render::RenderContext,
    spec::{Minor, Route},
};

impl Host {
    /// A host that emulates an older release has that release's gates.
    pub fn release(&self) -> Option<Minor> {
        let text = |key: &str| self.version[key].as_str().unwrap_or_default();
        Minor::from_parts(text("emulationMajor"), text("emulationMinor"))
            .or_else(|| text("gitVersion").parse().ok().filter(|minor: &Minor| minor.0 > 0))
            .or_else(|| Minor::from_parts(text("major"), text("minor")))
    }
}

pub async fn take(host: &Host, seen: &Observed, asked: &HostQuery) -> Result<HostFacts, ApiError> {
    let tls_route_version = if asked.tls_route_version { host.tls_route_version().await? } else { None };
    let route_parent = match &asked.route {
        Some(route) => route_parent(host, route).await?,
        None => None,
    };
    // Dry runs need a namespace that exists.
    let existing_namespace = if seen.namespace_is_absent { host.within("default") } else { host.clone() };
    let exists = async |(kind, name): &(Kind, String)| unless_forbidden(host.get(*kind, name).await);
    let (service_address, nodes, native, ids, node_address, classes, port, denied, unused, required) = tokio::try_join!(
        async { if asked.service_address { service_address(&existing_namespace).await } else { Ok(None) } },
        async { if asked.nodes { nodes::list(host, |_| false).await } else { Ok(None) } },
        async { if asked.context { native_retention(&existing_namespace, seen).await } else { Ok(Some(false)) } },
        async { if asked.context { ids(host, seen).await } else { Ok(None) } },
        async { if asked.node_address { node_address(host).await } else { Ok(None) } },
        async { if asked.classes { unless_forbidden(classes(host).await) } else { Ok(None) } },
        port_refusal(&existing_namespace, asked.node_port),
        denied(host, &asked.permissions),
        try_join_all(asked.unused.iter().map(exists)),
        try_join_all(asked.required.iter().map(exists)),
    )?;
    let skipped = [
        (asked.classes && classes.is_none(), "the storage class, because you may not list storage classes"),
        (asked.nodes && nodes.is_none(), "the nodes, because you may not list them"),
        (port.is_none(), "the node port, because you may not try out a Service"),
        (denied.is_none(), "your permissions, because you may not ask about them"),
        (native.is_none(), "whether the host takes the retention policy, so its version decides"),
        (seen.namespace.is_none() && !seen.namespace_is_absent, "the namespace, because you may not read it"),
    ];
    Ok(HostFacts {
        version: host.release(),
        native_retention: native.unwrap_or(host.release() >= Some(Minor::NATIVE_RETENTION)),
        ids,
        node_address,
        service_address,
        tls_route_version,
        route_parent,
        nodes,
        classes,
        port_refusal: port.flatten(),
        denied: denied.unwrap_or_default(),
        // A controller may have made one of the plane's own since the observation.
        foreign: unused
            .iter()
            .flatten()
            .flatten()
            .filter(|found| seen.id.is_none() || found.plane() != seen.id)
            .map(Object::object_ref)
            .collect(),
        written: asked
            .required
            .iter()
            .zip(&required)
            .filter_map(|(name, found)| Some((name.clone(), found.as_ref()?.as_ref()?.data_written()?)))
            .collect(),
        missing: asked
            .required
            .iter()
            .zip(required)
            .filter(|(_, found)| matches!(found, Some(None)))
            .map(|(name, _)| name.clone())
            .collect(),
        skipped: skipped.into_iter().filter(|(skipped, _)| *skipped).map(|(_, what)| what.to_owned()).collect(),
        ..HostFacts::default()
    })
}

/// The gate can be off after 1.27 and on before, so the host is asked: it echoes the field only if it takes it.
async fn native_retention(host: &Host, seen: &Observed) -> Result<Option<bool>, ApiError> {
    const FIELD: &str = "/spec/persistentVolumeClaimRetentionPolicy";
    let labels = json!({"ctl.internal/probe": "retention"});
    let probe = json!({
        "apiVersion": "apps/v1",
        "kind": "StatefulSet",
        "metadata": {"generateName": "ctl-probe-"},
        "spec": {
            "replicas": 0,
            "serviceName": "probe",
            "selector": {"matchLabels": labels},
            "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete", "whenScaled": "Delete"},
            "template": {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "probe", "image": "probe"}]}},
        },
    });
    match host.create(Kind::StatefulSet, probe, Write::DryRun).await {
        Ok(echo) => Ok(Some(echo.body.pointer(FIELD).is_some())),
        Err(ApiError::Status { .. }) => Ok(seen.set().map(|set| set.body.pointer(FIELD).is_some())),
        Err(error) => Err(error),
    }
}

async fn ids(host: &Host, seen: &Observed) -> Result<Option<(u32, u32)>, ApiError> {
    if unless_forbidden(host.api.get("/apis/security.openshift.io/v1").await)?.flatten().is_some() {
        return Ok(None);
    }
    let first = |range: &str| -> Option<u32> {
        seen.namespace
            .as_ref()?
            .annotation(&format!("openshift.io/sa.scc.{range}"))?
            .split(['/', '-'])
            .next()?
            .parse()
            .ok()
    };
    Ok(Some(
        first("uid-range")
            .map_or(RenderContext::DEFAULT_IDS, |user| (user, first("supplemental-groups").unwrap_or(user))),
    ))
}

async fn route_parent(host: &Host, route: &Route) -> Result<Option<Option<Value>>, ApiError> {
    let path = match route.gateway() {
        Some((namespace, name)) => format!("/apis/gateway.networking.k8s.io/v1/namespaces/{namespace}/gateways/{name}"),
        None => {
            format!("/apis/networking.k8s.io/v1/ingressclasses/{}", route.ingress_class.as_deref().unwrap_or_default())
        }
    };
    unless_forbidden(host.api.get(&path).await)
}

async fn node_address(host: &Host) -> Result<Option<String>, ApiError> {
    let nodes = nodes::list(host, |node| node.ready).await?.unwrap_or_default();
    let of_type = |kind: &str| nodes.iter().filter(|node| node.ready).find_map(|node| node.address(kind));
    Ok(of_type("ExternalIP").or(of_type("InternalIP")).map(str::to_owned))
}

/// For a user who may not read Service `kubernetes`, a dry run gives an address from the same range.
async fn service_address(host: &Host) -> Result<Option<IpAddr>, ApiError> {
    let probe = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"generateName": "ctl-probe-"}, "spec": {"ports": [{"port": 1}]}});
    let service = match unless_forbidden(host.within("default").get(Kind::Service, "kubernetes").await)?.flatten() {
        Some(service) => Some(service),
        None => host.create(Kind::Service, probe, Write::DryRun).await.ok(),
    };
    Ok(service.and_then(|service| service.part("/spec/clusterIP")))
}

async fn classes(host: &Host) -> Result<Vec<StorageClass>, ApiError> {
    let marks = ["storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"];
    let read = |class: &Object| StorageClass {
        name: class.name().to_owned(),
        default: marks.iter().any(|mark| class.annotation(mark) == Some("true")),
        grows: class.part("/allowVolumeExpansion"),
    };
    Ok(host.list(Kind::StorageClass, ListParams::default()).await?.iter().map(read).collect())
}

/// `None` if it could not be tried. A dry run knows the host's range, and on some releases not what is taken.
async fn port_refusal(host: &Host, port: Option<u16>) -> Result<Option<Option<String>>, ApiError> {
    let Some(port) = port else { return Ok(Some(None)) };
    let takes = |service: &mut Object| service.items("/spec/ports").iter().any(|entry| entry["nodePort"] == port);
    let users = unless_forbidden(host.within("").list_where(Kind::Service, ListParams::default(), takes).await)?;
    if let Some(user) = users.as_ref().and_then(|(users, _)| users.first()) {
        return Ok(Some(Some(format!("Service {}/{} has it", user.namespace(), user.name()))));
    }
    let spec = json!({"type": "NodePort", "ports": [{"port": 1, "nodePort": port}]});
    let probe =
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"generateName": "ctl-probe-"}, "spec": spec});
    match host.create(Kind::Service, probe, Write::DryRun).await {
        Err(ApiError::Status { code: 422, message, .. }) => Ok(Some(message.rsplit(": ").next().map(str::to_owned))),
        Ok(_) | Err(ApiError::Status { .. }) => Ok(users.map(|_| None)),
        Err(error) => Err(error),
    }
}
