//! The parts of a profile that a plane has only if it asks for them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Mutex, PoisonError},
};

use super::{
    Addon, Component, ETCD, Grant, Mount, ReadinessCheck, Spec, Test, Tier,
    keyword::keywords,
    profile::{AGGREGATED_SERVER, CONTROLLER_MANAGER, KARMADA_CONTROLLER, KARMADA_KUBECONFIG},
};

keywords!(
    /// The words are stored inside the plane.
    #[derive(PartialOrd, Ord)]
    Feature, "a feature": Workers = "workers", KubeProxy = "kube-proxy", CoreDns = "coredns",
    Descheduler = "descheduler", Search = "search", MetricsAdapter = "metrics-adapter"
);

pub struct FeatureDefinition {
    pub feature: Feature,
    pub components: &'static [Component],
    /// The template of the objects to make inside the plane.
    pub setup: Option<&'static str>,
    pub readiness_checks: &'static [ReadinessCheck],
}

const fn inside(feature: Feature, template: &'static str) -> FeatureDefinition {
    FeatureDefinition { feature, components: &[], setup: Some(template), readiness_checks: &[] }
}

pub const OF_KUBERNETES: &[FeatureDefinition] = &[
    FeatureDefinition {
        components: &[Component {
            name: "kube-scheduler",
            key: "kube-scheduler",
            template: "workers/scheduler.yaml",
            repository: "registry.k8s.io/kube-scheduler",
            port: 10259,
            grants: &[Grant::Trust, Grant::Serving, Grant::Kubeconfig { group: None }],
            lease: Some("kube-scheduler"),
            ..CONTROLLER_MANAGER
        }],
        ..inside(Feature::Workers, "workers/join.yaml")
    },
    inside(Feature::KubeProxy, "workers/kube-proxy.yaml"),
    inside(Feature::CoreDns, "workers/coredns.yaml"),
];

pub const OF_KARMADA: &[FeatureDefinition] = &[
    FeatureDefinition {
        feature: Feature::Descheduler,
        components: &[Component {
            name: "karmada-descheduler",
            key: "karmada-descheduler",
            template: "karmada/descheduler.yaml",
            repository: "docker.io/karmada/karmada-descheduler",
            port: 10358,
            grants: &[Grant::Trust, Grant::Estimators, KARMADA_KUBECONFIG],
            lease: Some("karmada-descheduler"),
            ..KARMADA_CONTROLLER
        }],
        setup: None,
        readiness_checks: &[],
    },
    FeatureDefinition {
        components: &[Component {
            name: "karmada-search",
            key: "karmada-search",
            template: "karmada/aggregated-apiserver.yaml",
            repository: "docker.io/karmada/karmada-search",
            ..AGGREGATED_SERVER
        }],
        readiness_checks: &[ReadinessCheck {
            of: Tier::Extension,
            path: "/apis/search.karmada.io/v1alpha1/resourceregistries?limit=1",
            test: Test::Exists,
            what: "the search API to be available",
        }],
        ..inside(Feature::Search, "karmada/search-api.yaml")
    },
    FeatureDefinition {
        components: &[Component {
            name: "karmada-metrics-adapter",
            key: "karmada-metrics-adapter",
            template: "karmada/metrics-adapter.yaml",
            repository: "docker.io/karmada/karmada-metrics-adapter",
            grants: &[Grant::Trust, Grant::Serving, Grant::ProxyTrust, KARMADA_KUBECONFIG],
            ..AGGREGATED_SERVER
        }],
        readiness_checks: &[ReadinessCheck {
            of: Tier::Extension,
            path: "/apis/metrics.k8s.io/v1beta1",
            test: Test::Exists,
            what: "the metrics API to be available",
        }],
        ..inside(Feature::MetricsAdapter, "karmada/metrics-api.yaml")
    },
];

/// What the estimators of all member clusters have in common. They only read those.
pub const ESTIMATOR: Component = Component {
    name: "karmada-scheduler-estimator",
    key: "karmada-scheduler-estimator",
    template: "karmada/estimator.yaml",
    repository: "docker.io/karmada/karmada-scheduler-estimator",
    port: 10352,
    service_port: Some(10352),
    grants: &[Grant::Trust, Grant::Serving],
    lease: None,
    acts_on_member_clusters: false,
    ..KARMADA_CONTROLLER
};

/// The scheduler finds it by this name. Each is made once, and then lives as long as the built-in ones do.
pub fn estimator(cluster: &str) -> &'static Component {
    static MADE: Mutex<BTreeMap<String, &'static Component>> = Mutex::new(BTreeMap::new());
    let make =
        || &*Box::leak(Box::new(Component { name: format!("{}-{cluster}", ESTIMATOR.name).leak(), ..ESTIMATOR }));
    MADE.lock().unwrap_or_else(PoisonError::into_inner).entry(cluster.to_owned()).or_insert_with(make)
}

impl Spec {
    pub fn features(&self) -> BTreeSet<Feature> {
        let of_workers = self.workers.iter().flat_map(|workers| {
            [(true, Feature::Workers), (workers.kube_proxy, Feature::KubeProxy), (workers.core_dns, Feature::CoreDns)]
        });
        let addons = self.karmada.iter().flat_map(|karmada| &karmada.addons).map(|addon| match addon {
            Addon::Descheduler => Feature::Descheduler,
            Addon::Search => Feature::Search,
            Addon::MetricsAdapter => Feature::MetricsAdapter,
        });
        of_workers.filter(|(is_on, _)| *is_on).map(|(_, feature)| feature).chain(addons).collect()
    }

    fn feature_definitions(&self) -> impl Iterator<Item = &'static FeatureDefinition> + use<> {
        let features = self.features();
        self.profile.features().iter().filter(move |definition| features.contains(&definition.feature))
    }

    /// The components that run as Deployments, in starting order.
    pub fn deployments(&self) -> impl Iterator<Item = &'static Component> {
        let optional = self.feature_definitions().flat_map(|definition| definition.components);
        self.profile.deployments().chain(optional).chain(self.estimators().map(|each| estimator(&each.cluster)))
    }

    /// Those and etcd.
    pub fn workloads(&self) -> impl Iterator<Item = &'static Component> {
        std::iter::once(&ETCD).chain(self.deployments())
    }

    pub fn readiness_checks(&self) -> impl Iterator<Item = &'static ReadinessCheck> {
        let optional = self.feature_definitions().flat_map(|definition| definition.readiness_checks);
        self.profile.readiness_checks().iter().chain(optional)
    }

    /// The user's own Secrets and ConfigMaps that its pods mount.
    pub fn mounts_of(&self, component: &Component) -> Vec<Mount> {
        let member = self.estimator_of(component).map(|estimator| Mount {
            mount_path: "/member".into(),
            secret: Some(estimator.secret.clone()),
            config_map: None,
        });
        self.components.of(component).extra_mounts.iter().cloned().chain(member).collect()
    }
}
