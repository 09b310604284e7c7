//! Finds out what the checks before a change need. Nothing here stores anything.

use std::collections::BTreeSet;

use futures::future::try_join_all;
use http::Method;
use serde_json::{Value, json};

use super::{ApiError, Call, Host, Write, unless_forbidden, with_query};
use crate::{
    render::Site,
    spec::Minor,
    state::{Kind, Object, Observed, Permission, Questions, StorageClass, Survey},
};

impl Host {
    /// A host that emulates an older release has that release's gates.
    pub fn release(&self) -> Option<Minor> {
        let text = |key: &str| -> &str { self.version[key].as_str().unwrap_or_default() };
        Minor::from_parts(text("emulationMajor"), text("emulationMinor"))
            .or_else(|| text("gitVersion").parse().ok().filter(|minor: &Minor| minor.0 > 0))
            .or_else(|| Minor::from_parts(text("major"), text("minor")))
    }
}

pub async fn take(host: &Host, seen: &Observed, questions: &Questions) -> Result<Survey, ApiError> {
    // Dry runs need a namespace that exists.
    let stand_in: Host = if seen.namespace_is_absent { host.within("default") } else { host.clone() };
    let exists = async |(kind, name): &(Kind, String)| unless_forbidden(host.get(*kind, name).await);
    let (native, ids, node_address, classes, port, denied, unused, required) = tokio::try_join!(
        native_retention(&stand_in, seen),
        ids(host, seen),
        async { if questions.node_address { node_address(host).await } else { Ok(None) } },
        async { if questions.classes { unless_forbidden(classes(host).await) } else { Ok(None) } },
        port_refusal(&stand_in, questions.node_port),
        denied(host, &questions.permissions),
        try_join_all(questions.unused.iter().map(exists)),
        try_join_all(questions.required.iter().map(exists)),
    )?;
    let skipped: [(bool, &str); 5] = [
        (questions.classes && classes.is_none(), "the storage class, because you may not list storage classes"),
        (port.is_none(), "the node port, because you may not try out a Service"),
        (denied.is_none(), "your permissions, because you may not ask about them"),
        (native.is_none(), "whether the host takes the retention policy, so its version decides"),
        (seen.namespace.is_none() && !seen.namespace_is_absent, "the namespace, because you may not read it"),
    ];
    Ok(Survey {
        version: host.release(),
        native_retention: native.unwrap_or(host.release() >= Some(Minor::NATIVE_RETENTION)),
        ids,
        node_address,
        classes,
        port_refusal: port.flatten(),
        denied: denied.unwrap_or_default(),
        // A controller may have made one of the plane's own since the look.
        foreign: unused
            .iter()
            .flatten()
            .flatten()
            .filter(|found| seen.id.is_none() || found.plane() != seen.id)
            .map(Object::handle)
            .collect(),
        missing: questions
            .required
            .iter()
            .zip(required)
            .filter(|(_, found)| matches!(found, Some(None)))
            .map(|(name, _)| name.clone())
            .collect(),
        skipped: skipped.into_iter().filter(|(skipped, _)| *skipped).map(|(_, what)| what.to_owned()).collect(),
    })
}

/// The gate can be off after 1.27 and on before, so the host is asked: it echoes the field only if it takes it.
async fn native_retention(host: &Host, seen: &Observed) -> Result<Option<bool>, ApiError> {
    const FIELD: &str = "/spec/persistentVolumeClaimRetentionPolicy";
    let labels: Value = json!({"ctl.internal/probe": "retention"});
    let probe: Value = json!({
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
    Ok(Some(first("uid-range").map_or(Site::DEFAULT_IDS, |user| (user, first("supplemental-groups").unwrap_or(user)))))
}

async fn node_address(host: &Host) -> Result<Option<String>, ApiError> {
    let page: Option<Value> =
        unless_forbidden(host.api.call(Call::get(with_query(&host.collection(Kind::Node), &[("limit", "10")]))).await)?;
    let nodes = page.iter().filter_map(|page| page["items"].as_array()).flatten();
    let addresses: Vec<&Value> = nodes.filter_map(|node| node["status"]["addresses"].as_array()).flatten().collect();
    let of_type =
        |kind: &str| -> Option<&str> { addresses.iter().find(|address| address["type"] == kind)?["address"].as_str() };
    Ok(of_type("ExternalIP").or(of_type("InternalIP")).map(str::to_owned))
}

async fn classes(host: &Host) -> Result<Vec<StorageClass>, ApiError> {
    let marks: [&str; 2] =
        ["storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"];
    let read = |class: &Object| StorageClass {
        name: class.name().to_owned(),
        default: marks.iter().any(|mark| class.annotation(mark) == Some("true")),
        grows: class.part("/allowVolumeExpansion"),
    };
    Ok(host.list(Kind::StorageClass, &[]).await?.iter().map(read).collect())
}

/// `None` if it could not be tried. A dry run knows the host's range, and on some releases not what is taken.
async fn port_refusal(host: &Host, port: Option<u16>) -> Result<Option<Option<String>>, ApiError> {
    let Some(port) = port else { return Ok(Some(None)) };
    let takes = |service: &mut Object| service.items("/spec/ports").iter().any(|entry| entry["nodePort"] == port);
    let users: Option<(Vec<Object>, String)> =
        unless_forbidden(host.within("").list_where(Kind::Service, &[], takes).await)?;
    if let Some(user) = users.as_ref().and_then(|(users, _)| users.first()) {
        return Ok(Some(Some(format!("Service {}/{} has it", user.namespace(), user.name()))));
    }
    let spec: Value = json!({"type": "NodePort", "ports": [{"port": 1, "nodePort": port}]});
    let probe: Value =
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"generateName": "ctl-probe-"}, "spec": spec});
    match host.create(Kind::Service, probe, Write::DryRun).await {
        Err(ApiError::Status { code: 422, message }) => Ok(Some(message.rsplit(": ").next().map(str::to_owned))),
        Ok(_) | Err(ApiError::Status { .. }) => Ok(users.map(|_| None)),
        Err(error) => Err(error),
    }
}

/// One request lists the rules that RBAC knows. Only what they do not cover is asked about singly.
pub async fn denied(host: &Host, needed: &[Permission]) -> Result<Option<BTreeSet<Permission>>, ApiError> {
    let review = async |kind: &str, spec: Value| -> Result<Option<Value>, ApiError> {
        let path: String = format!("/apis/authorization.k8s.io/v1/{}s", kind.to_lowercase());
        let body: Value = json!({"apiVersion": "authorization.k8s.io/v1", "kind": kind, "spec": spec});
        unless_forbidden(host.api.call(Call::send(Method::POST, path, body)).await)
    };
    let listed: Value =
        review("SelfSubjectRulesReview", json!({"namespace": host.namespace})).await?.unwrap_or_default();
    let rules = || {
        listed["status"]["resourceRules"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|rule| rule["resourceNames"].is_null())
    };
    let names = |list: &Value, word: &str| -> bool {
        list.as_array().into_iter().flatten().any(|entry| entry == word || entry == "*")
    };
    let is_listed = |needed: &Permission| -> bool {
        let allows = |rule: &Value| {
            names(&rule["verbs"], needed.verb)
                && names(&rule["apiGroups"], needed.kind.resource().0)
                && names(&rule["resources"], &needed.resource())
        };
        needed.kind.is_namespaced() && rules().any(allows)
    };
    let ask = async |needed: &Permission| -> Result<Option<Option<Permission>>, ApiError> {
        let (group, resource): (&str, &str) = needed.kind.resource();
        let namespace: Option<&str> =
            (needed.kind.is_namespaced() || needed.verb == "delete").then_some(&host.namespace);
        let name: Option<&str> = namespace.filter(|_| needed.kind == Kind::Namespace);
        let attributes: Value = json!({"namespace": namespace, "name": name, "verb": needed.verb, "group": group, "resource": resource, "subresource": needed.subresource});
        let answer: Option<Value> =
            review("SelfSubjectAccessReview", json!({"resourceAttributes": attributes})).await?;
        Ok(answer.map(|answer| (answer["status"]["allowed"] != true).then_some(*needed)))
    };
    let answers: Option<Vec<Option<Permission>>> =
        try_join_all(needed.iter().filter(|needed| !is_listed(needed)).map(ask)).await?.into_iter().collect();
    Ok(answers.map(|answers| answers.into_iter().flatten().collect()))
}

/// A few of the workloads, claims and Secrets in the namespace that are not the plane's.
pub async fn strangers(host: &Host, seen: &Observed, spared: &[String]) -> Result<Vec<Object>, ApiError> {
    const KINDS: [Kind; 10] = [
        Kind::Deployment,
        Kind::StatefulSet,
        Kind::DaemonSet,
        Kind::CronJob,
        Kind::Job,
        Kind::ReplicaSet,
        Kind::ReplicationController,
        Kind::Pod,
        Kind::Claim,
        Kind::Secret,
    ];
    let of = async |kind: Kind| -> Result<Vec<Object>, ApiError> {
        let mut room: usize = 5;
        let keep = |object: &mut Object| -> bool {
            let own: bool = seen.objects.iter().any(|own| own.uid() == object.uid())
                || (seen.id.is_some() && object.plane() == seen.id);
            let token: bool = object.text("/type") == Some("kubernetes.io/service-account-token");
            let minor: bool = kind == Kind::Secret && (token || spared.iter().any(|name| name == object.name()));
            !own && !minor && room.checked_sub(1).map(|left| room = left).is_some()
        };
        Ok(host.list_where(kind, &[], keep).await?.0)
    };
    Ok(try_join_all(KINDS.map(of)).await?.concat())
}
