//! The plane's own API, reached through a tunnel.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result};
use kube::{
    api::{GetParams, ListParams, Patch, PatchParams, PostParams},
    config::{KubeConfigOptions, Kubeconfig},
    core::Request,
};
use serde_json::{Value, json};

use super::{
    Api, ApiError, Host,
    api::{Call, get},
    continue_token,
    setup::{collection, name},
    tunnel::Gateway,
};
use crate::{
    failure::Failure,
    format::{Authority, Keys, Phase, PlaneId, names},
    observed::{Damage, Leadership, Observed, PlaneApiStatus},
    pki::{Subject, certificates, kubeconfig},
    render::{RenderContext, Renderer},
    spec::{HumanDuration, Profile, ReadinessCheck, Spec, Test},
};

const CONFIG_MAPS: &str = "/api/v1/namespaces/kube-system/configmaps";
/// Aggregated servers learn from it whom to trust. API servers add their authorities to it, and remove none.
const TRUST: &str = "extension-apiserver-authentication";
const PROXY_TRUST: &str = "requestheader-client-ca-file";
const CONTROLLER_MANAGER: &str = "system:kube-controller-manager";
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";

/// What has to be in place inside a plane.
pub struct Expected {
    objects: Vec<Value>,
    /// By its key in `TRUST`.
    bundles: Vec<(&'static str, String)>,
    uses_rbac: bool,
    /// Until then, a plane without the set-up's digest simply has not been set up.
    is_ready: bool,
}

impl Expected {
    pub fn of(seen: &Observed) -> Result<Option<Self>> {
        let Some(((record, spec), keys)) = seen.record.as_ref().zip(seen.spec()).zip(seen.keys().map(Keys::from))
        else {
            return Ok(None);
        };
        let context = RenderContext { namespace: seen.scope.namespace.clone(), ..RenderContext::default() };
        let arguments = &spec.components.of(spec.profile.api_server()).extra_args;
        let mut bundles = vec![("client-ca-file", keys.trust(Authority::Plane)?.to_owned())];
        if !arguments.contains_key(PROXY_TRUST) {
            bundles.push((PROXY_TRUST, keys.trust(Authority::FrontProxy)?.to_owned()));
        }
        Ok(Some(Self {
            objects: Renderer { spec, record, context: &context }.setup(&keys)?,
            bundles,
            uses_rbac: arguments
                .get("authorization-mode")
                .is_none_or(|modes| modes.0.iter().any(|mode| mode.contains("RBAC"))),
            is_ready: record.phase == Phase::Ready,
        }))
    }
}

pub struct PlaneApi {
    pub api: Api,
    pub gateway: Gateway,
}

impl PlaneApi {
    pub async fn connect(host: &Host, id: &PlaneId, profile: Profile, keys: &Keys) -> Result<Self> {
        let gateway = Gateway::start(host, id, profile.api_server()).await.context("listening on loopback")?;
        Self::through(gateway, host, keys).await
    }

    pub async fn through(gateway: Gateway, host: &Host, keys: &Keys) -> Result<Self> {
        // RBAC may not be set up yet. This certificate never leaves the process.
        let pair = keys.issue(
            Authority::Plane,
            &Subject::client("ctl", Some("system:masters")),
            jiff::Timestamp::now(),
            HumanDuration::days(1),
        )?;
        let server = format!("https://127.0.0.1:{}", gateway.port);
        let file: Kubeconfig =
            serde_json::from_value(kubeconfig("plane", &server, keys.trust(Authority::Plane)?, "ctl", &pair))?;
        let mut config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
        config.proxy_url = None;
        let api = Api::new(config, "the plane".into(), Duration::from_secs(10), host.api.events.clone())?;
        Ok(Self { api, gateway })
    }

    /// One attempt each: an error here is an answer, and the loop asks again.
    async fn ask(&self, call: Call) -> Result<Option<Value>, ApiError> {
        match self.api.fetch(call, |_| false).await {
            Err(error) if error.code() == Some(404) => Ok(None),
            other => other.map(|bytes| serde_json::from_slice(&bytes).ok()),
        }
    }

    /// A server takes connections seconds before it answers, and meanwhile there is more to look at.
    pub async fn answers(&self, path: &str) -> bool {
        self.api.with_timeout(Duration::from_secs(1)).fetch(get(path), |_| false).await.is_ok()
    }

    pub async fn require_ready(&self) -> Result<(), String> {
        match self.api.fetch(get("/readyz"), |_| false).await {
            Ok(_) => Ok(()),
            Err(ApiError::Status { code, .. }) => Err(format!("the API server's /readyz answers {code}")),
            Err(error) => Err(self.gateway.failure().unwrap_or_else(|| error.to_string())),
        }
    }

    pub async fn observe(&self, spec: &Spec, expected: Option<&Expected>) -> Result<PlaneApiStatus, String> {
        let look = async {
            let setup = self.ask(get(&format!("{CONFIG_MAPS}/ctl-setup"))).await?.unwrap_or_default();
            let text = |key: &str| setup["data"][key].as_str();
            let mut plane_api = PlaneApiStatus {
                setup: text("digest").map(str::to_owned),
                features: text("features").and_then(|list| serde_json::from_str(list).ok()).unwrap_or_default(),
                leases: self.leases(spec).await?,
                ..PlaneApiStatus::default()
            };
            if let Some(expected) = expected.filter(|expected| expected.is_ready || plane_api.setup.is_some()) {
                plane_api.damage = self.damage(expected).await?;
            }
            for check in spec.readiness_checks() {
                plane_api.missing.extend(self.failure_of(check).await?.map(|answer| (check, answer)));
            }
            Ok::<PlaneApiStatus, ApiError>(plane_api)
        };
        look.await.map_err(|error| self.gateway.failure().unwrap_or_else(|| error.to_string()))
    }

    async fn damage(&self, expected: &Expected) -> Result<Damage, ApiError> {
        let mut damage = Damage::default();
        for object in &expected.objects {
            match self.api.fetch(collection(object).get(name(object), &GetParams::default()), |_| false).await {
                Err(error) if error.code() == Some(404) => {
                    damage.missing.push(format!("{} {}", object["kind"].as_str().unwrap_or_default(), name(object)));
                }
                other => drop(other?),
            }
        }
        if expected.uses_rbac {
            let lease = json!({"verb": "get", "group": "coordination.k8s.io", "resource": "leases", "namespace": "kube-system", "name": "kube-controller-manager"});
            let leads = self.allows(json!({"user": CONTROLLER_MANAGER, "resourceAttributes": lease})).await?;
            let rights = [(names::ADMINS, self.allows_admins().await?), (CONTROLLER_MANAGER, leads)];
            damage.denied = rights.into_iter().filter(|(_, allowed)| !allowed).map(|(who, _)| who).collect();
        }
        let trusted = self.ask(get(&format!("{CONFIG_MAPS}/{TRUST}"))).await?.unwrap_or_default();
        for (key, own) in &expected.bundles {
            let found = certificates(trusted["data"][key].as_str().unwrap_or_default());
            if !found.iter().all(|authority| certificates(own).contains(authority)) {
                damage.foreign_trust.insert(key, own.clone());
            }
        }
        Ok(damage)
    }

    pub async fn allows_admins(&self) -> Result<bool, ApiError> {
        let everything = json!({"verb": "*", "group": "*", "resource": "*"});
        self.allows(json!({"user": names::ADMIN, "groups": [names::ADMINS], "resourceAttributes": everything})).await
    }

    async fn allows(&self, spec: Value) -> Result<bool, ApiError> {
        let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": spec});
        let call = collection(&review).create(&PostParams::default(), review.to_string().into());
        Ok(self.ask(call).await?.is_some_and(|answer| answer["status"]["allowed"] == true))
    }

    pub async fn reset_trust(&self, bundles: &BTreeMap<&str, String>) -> Result<()> {
        self.merge(Request::new(CONFIG_MAPS), TRUST, &json!({"data": bundles})).await
    }

    /// A paged list is read from etcd or from a cache that has read all of it, and so decrypts every object.
    pub async fn read_all(&self, resources: &[&str], hint: &str) -> Result<()> {
        // Until etcd answers this too, an error says nothing about the data.
        self.ask(get("/api/v1/namespaces?limit=1")).await?;
        for resource in resources {
            match self.count(&format!("/api/v1/{resource}")).await {
                Err(ApiError::Status { code: 500, message, .. }) => {
                    let failure = Failure::stuck(format!("the backup's {resource} cannot be read here: {message}"));
                    return Err(failure.hint(hint).into());
                }
                other => other?,
            };
        }
        Ok(())
    }

    /// The objects of a collection, read a page at a time.
    pub async fn count(&self, path: &str) -> Result<u64, ApiError> {
        let mut count = 0;
        self.each(ListParams::default().limit(250), |params| Request::new(path).list_metadata(params), |_| count += 1)
            .await?;
        Ok(count)
    }

    /// What `read` makes of each object of a collection. Only one page is held at a time.
    pub(super) async fn collect<T>(
        &self,
        path: &str,
        params: ListParams,
        read: impl Fn(&Value) -> Option<T>,
    ) -> Result<Vec<T>, ApiError> {
        let mut found = Vec::new();
        self.each(params.limit(50), |params| Request::new(path).list(params), |object| found.extend(read(object)))
            .await?;
        Ok(found)
    }

    async fn each(
        &self,
        mut params: ListParams,
        list: impl Fn(&ListParams) -> Call,
        mut take: impl FnMut(&Value),
    ) -> Result<(), ApiError> {
        loop {
            let page = self.api.call(list(&params)).await?;
            page["items"].as_array().into_iter().flatten().for_each(&mut take);
            params.continue_token = continue_token(&page);
            if params.continue_token.is_none() {
                return Ok(());
            }
        }
    }

    async fn leases(&self, spec: &Spec) -> Result<BTreeMap<String, Leadership>, ApiError> {
        let mut held = BTreeMap::new();
        for name in spec.deployments().filter_map(|component| component.lease) {
            let lease = self.ask(get(&format!("{LEASES}/{name}"))).await?.unwrap_or_default();
            // A holder is its pod's name, an underscore and something random.
            let holder = lease["spec"]["holderIdentity"].as_str().and_then(|holder| holder.split('_').next());
            if let (Some(holder), Some(version)) =
                (holder.filter(|holder| !holder.is_empty()), lease["metadata"]["resourceVersion"].as_str())
            {
                held.insert(name.to_owned(), Leadership { holder: holder.to_owned(), version: version.to_owned() });
            }
        }
        Ok(held)
    }

    async fn failure_of(&self, check: &ReadinessCheck) -> Result<Option<String>, ApiError> {
        let dry_run = PostParams { dry_run: true, field_manager: None };
        let call = match check.test {
            Test::Exists => get(check.path),
            Test::Admits(object) => Request::new(check.path).create(&dry_run, object.into()),
        };
        match self.api.fetch(call, |_| false).await {
            Ok(_) => Ok(None),
            Err(ApiError::Status { message, .. }) => Ok(Some(message)),
            Err(error) => Err(error),
        }
    }

    pub async fn free_lease(&self, name: &str, held: &Leadership) -> Result<()> {
        let patch = json!({"metadata": {"resourceVersion": held.version}, "spec": {"holderIdentity": ""}});
        self.merge(Request::new(LEASES), name, &patch).await
    }

    pub(super) async fn merge(&self, collection: Request, name: &str, patch: &Value) -> Result<()> {
        Ok(self.api.call(collection.patch(name, &PatchParams::default(), &Patch::Merge(patch))).await.map(drop)?)
    }
}
