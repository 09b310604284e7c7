//! What each kind of plane consists of. A new component is an entry here and a template.

use serde::Serialize;

use super::{
    Minor, Version,
    features::{self, FeatureDefinition},
    keyword::keywords,
};

keywords!(Profile, "a profile": Kubernetes = "kubernetes", Karmada = "karmada");

/// A component is changed after the tiers before it, and stops before they do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    Etcd,
    ApiServer,
    /// Serves part of the API: an aggregated server or a webhook.
    Extension,
    Controller,
}

/// What must work before a component's first start, or it would crash and be held back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Milestone {
    Keys,
    Etcd,
    ApiServer,
    /// The set-up inside the plane, and every extension.
    WholeApi,
}

/// A request to the plane that succeeds only once a tier does its work.
#[derive(Debug, PartialEq, Eq)]
pub struct ReadinessCheck {
    pub of: Tier,
    pub path: &'static str,
    pub test: Test,
    /// Completes "waiting for".
    pub what: &'static str,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Test {
    Exists,
    /// A dry run of creating this object passes admission.
    Admits(&'static str),
}

/// Which version setting gives an image its tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Release {
    Etcd,
    Kubernetes,
    Karmada,
}

/// Keys that a component's pods are given. They get no others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Grant {
    EtcdMember,
    EtcdClient,
    /// The plane's trust bundle.
    Trust,
    /// A serving certificate for the component's Service.
    Serving,
    FrontProxy,
    /// The authority of the front proxy, to believe what the API server says of a user.
    ProxyTrust,
    /// A client certificate for Karmada's scheduler estimators.
    Estimators,
    /// The key that signs service account tokens.
    Tokens,
    /// The key of the plane's authority, to answer signing requests.
    Signing,
    /// With workers, a client certificate for their kubelets.
    Kubelets,
    /// The files for encryption at rest, OIDC and the audit log, where those are on.
    Configuration,
    /// For the user `system:NAME`.
    Kubeconfig {
        group: Option<&'static str>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Component {
    /// The name of its workload, container and Service, and its component label.
    pub name: &'static str,
    /// Its key under `components` in the spec.
    pub key: &'static str,
    pub tier: Tier,
    pub starts_after: Milestone,
    pub template: &'static str,
    pub repository: &'static str,
    pub release: Release,
    pub port: u16,
    /// Of its Service, for a client that others call.
    pub service_port: Option<u16>,
    pub grants: &'static [Grant],
    /// The Lease inside the plane that its leader holds.
    pub lease: Option<&'static str>,
    /// Whether it acts on member clusters, and so must not run in a copy of the plane unasked.
    pub acts_on_member_clusters: bool,
}

pub const ETCD: Component = Component {
    name: "etcd",
    key: "etcd",
    tier: Tier::Etcd,
    starts_after: Milestone::Keys,
    template: "etcd/statefulset.yaml",
    repository: "registry.k8s.io/etcd",
    release: Release::Etcd,
    port: 2379,
    service_port: None,
    grants: &[Grant::EtcdMember],
    lease: None,
    acts_on_member_clusters: false,
};

/// The pods that take snapshots. No profile lists it, since it has a CronJob or nothing.
pub const SNAPSHOT: Component = Component {
    name: "snapshot",
    key: "snapshot",
    tier: Tier::Controller,
    template: "snapshots/cronjob.yaml",
    repository: "docker.io/restic/restic",
    grants: &[Grant::EtcdClient],
    ..ETCD
};

const API_SERVER: Component = Component {
    name: "kube-apiserver",
    key: "apiserver",
    tier: Tier::ApiServer,
    starts_after: Milestone::Etcd,
    template: "kubernetes/apiserver.yaml",
    repository: "registry.k8s.io/kube-apiserver",
    release: Release::Kubernetes,
    port: 6443,
    service_port: None,
    grants: &[
        Grant::Trust,
        Grant::Serving,
        Grant::EtcdClient,
        Grant::FrontProxy,
        Grant::Tokens,
        Grant::Configuration,
        Grant::Kubelets,
    ],
    lease: None,
    acts_on_member_clusters: false,
};

pub(super) const CONTROLLER_MANAGER: Component = Component {
    name: "kube-controller-manager",
    key: "kube-controller-manager",
    tier: Tier::Controller,
    // Started earlier, its first request fails, and the next comes seconds after the API server is ready.
    starts_after: Milestone::ApiServer,
    template: "kubernetes/controller-manager.yaml",
    repository: "registry.k8s.io/kube-controller-manager",
    release: Release::Kubernetes,
    port: 10257,
    service_port: None,
    grants: &[Grant::Trust, Grant::Serving, Grant::Tokens, Grant::Signing, Grant::Kubeconfig { group: None }],
    lease: Some("kube-controller-manager"),
    acts_on_member_clusters: false,
};

struct Definition {
    namespace: &'static str,
    /// With one, the API server's Service is a NodePort by default.
    node_port: Option<u16>,
    api_server: &'static Component,
    /// Everything that is a client of the API server.
    clients: &'static [Component],
    /// Templates of the objects to make inside the plane.
    setup: &'static [&'static str],
    readiness_checks: &'static [ReadinessCheck],
    /// Where in etcd, under the key prefix, the member clusters are.
    member_clusters: Option<&'static str>,
    /// The resources that hold the contents of Secrets.
    secret_resources: &'static [&'static str],
    features: &'static [FeatureDefinition],
    /// The group of its bootstrap tokens.
    bootstrappers: &'static str,
}

const KUBERNETES: Definition = Definition {
    namespace: "ctl-system",
    node_port: None,
    api_server: &API_SERVER,
    clients: &[CONTROLLER_MANAGER],
    setup: &["common/admins.yaml"],
    readiness_checks: &[ReadinessCheck {
        of: Tier::Controller,
        path: "/api/v1/namespaces/default/serviceaccounts/default",
        test: Test::Exists,
        what: "the controllers to make the default service account",
    }],
    member_clusters: None,
    secret_resources: &["secrets"],
    features: features::OF_KUBERNETES,
    bootstrappers: "system:bootstrappers:kubeadm:default-node-token",
};

pub(super) const KARMADA_CONTROLLER: Component = Component {
    name: "karmada-controller-manager",
    key: "karmada-controller-manager",
    tier: Tier::Controller,
    starts_after: Milestone::WholeApi,
    template: "karmada/controller-manager.yaml",
    repository: "docker.io/karmada/karmada-controller-manager",
    release: Release::Karmada,
    port: 10357,
    service_port: None,
    grants: &[KARMADA_KUBECONFIG],
    lease: Some("karmada-controller-manager"),
    acts_on_member_clusters: true,
};

/// Karmada's components read and write every kind, and some start before any RBAC is set up.
pub(super) const KARMADA_KUBECONFIG: Grant = Grant::Kubeconfig { group: Some("system:masters") };

pub(super) const AGGREGATED_SERVER: Component = Component {
    name: "karmada-aggregated-apiserver",
    key: "karmada-aggregated-apiserver",
    tier: Tier::Extension,
    starts_after: Milestone::ApiServer,
    template: "karmada/aggregated-apiserver.yaml",
    repository: "docker.io/karmada/karmada-aggregated-apiserver",
    release: Release::Karmada,
    port: 8443,
    service_port: Some(443),
    grants: &[Grant::Trust, Grant::Serving, Grant::EtcdClient, Grant::ProxyTrust, KARMADA_KUBECONFIG],
    lease: None,
    acts_on_member_clusters: false,
};

const KARMADA: Definition = Definition {
    namespace: "karmada-system",
    node_port: Some(32443),
    api_server: &Component { name: "karmada-apiserver", template: "karmada/apiserver.yaml", port: 5443, ..API_SERVER },
    clients: &[
        AGGREGATED_SERVER,
        Component {
            name: "karmada-webhook",
            key: "karmada-webhook",
            tier: Tier::Extension,
            starts_after: Milestone::Keys,
            template: "karmada/webhook.yaml",
            repository: "docker.io/karmada/karmada-webhook",
            release: Release::Karmada,
            port: 8443,
            service_port: Some(443),
            grants: &[Grant::Serving, KARMADA_KUBECONFIG],
            lease: None,
            acts_on_member_clusters: false,
        },
        Component { template: "karmada/kube-controller-manager.yaml", ..CONTROLLER_MANAGER },
        KARMADA_CONTROLLER,
        Component {
            name: "karmada-scheduler",
            key: "karmada-scheduler",
            template: "karmada/scheduler.yaml",
            repository: "docker.io/karmada/karmada-scheduler",
            port: 10351,
            grants: &[Grant::Trust, Grant::Estimators, KARMADA_KUBECONFIG],
            lease: Some("karmada-scheduler"),
            ..KARMADA_CONTROLLER
        },
    ],
    setup: &["common/admins.yaml", "karmada/api.yaml", "karmada/admission.yaml", "karmada/access.yaml"],
    readiness_checks: &[
        ReadinessCheck {
            of: Tier::Extension,
            path: "/apis/cluster.karmada.io/v1alpha1/clusters?limit=1",
            test: Test::Exists,
            what: "the Cluster API to be available",
        },
        ReadinessCheck {
            of: Tier::Extension,
            path: "/apis/policy.karmada.io/v1alpha1/namespaces/default/propagationpolicies",
            test: Test::Admits(
                r#"{"apiVersion": "policy.karmada.io/v1alpha1", "kind": "PropagationPolicy", "metadata": {"generateName": "ctl-probe-"},
                "spec": {"resourceSelectors": [{"apiVersion": "v1", "kind": "ConfigMap", "name": "ctl-probe"}]}}"#,
            ),
            what: "the webhook to admit a policy",
        },
    ],
    member_clusters: Some("cluster.karmada.io/clusters"),
    secret_resources: &["secrets", "works.work.karmada.io"],
    features: features::OF_KARMADA,
    bootstrappers: "system:bootstrappers:karmada:default-cluster-token",
};

impl Profile {
    pub const ALL: [Self; 2] = [Self::Kubernetes, Self::Karmada];

    fn definition(self) -> &'static Definition {
        match self {
            Self::Kubernetes => &KUBERNETES,
            Self::Karmada => &KARMADA,
        }
    }

    pub fn default_namespace(self) -> &'static str {
        self.definition().namespace
    }

    pub fn default_node_port(self) -> Option<u16> {
        self.definition().node_port
    }

    pub fn runs(self, release: Release) -> bool {
        self.components().any(|component| component.release == release)
    }

    pub fn api_server(self) -> &'static Component {
        self.definition().api_server
    }

    pub fn setup(self) -> &'static [&'static str] {
        self.definition().setup
    }

    pub fn member_clusters(self) -> Option<&'static str> {
        self.definition().member_clusters
    }

    pub fn secret_resources(self) -> &'static [&'static str] {
        self.definition().secret_resources
    }

    pub fn readiness_checks(self) -> &'static [ReadinessCheck] {
        self.definition().readiness_checks
    }

    pub fn features(self) -> &'static [FeatureDefinition] {
        self.definition().features
    }

    pub fn bootstrappers(self) -> &'static str {
        self.definition().bootstrappers
    }

    /// The Deployments that every plane has, in starting order.
    pub(super) fn deployments(self) -> impl Iterator<Item = &'static Component> {
        std::iter::once(self.api_server()).chain(self.definition().clients)
    }

    pub fn components(self) -> impl Iterator<Item = &'static Component> {
        std::iter::once(&ETCD).chain(self.deployments())
    }

    /// Also those that only some planes have.
    pub fn possible_components(self) -> impl Iterator<Item = &'static Component> {
        let estimator = self.runs(Release::Karmada).then_some(&features::ESTIMATOR);
        self.components().chain(self.features().iter().flat_map(|feature| feature.components)).chain(estimator)
    }
}

impl Release {
    pub const ALL: [Self; 3] = [Self::Etcd, Self::Kubernetes, Self::Karmada];
}

impl Component {
    /// Needs no record.
    pub fn named(name: &str) -> Option<&'static Self> {
        let known = Profile::ALL.into_iter().flat_map(Profile::possible_components).find(|known| known.name == name);
        known.or_else(|| Some(features::estimator(name.strip_prefix(features::ESTIMATOR.name)?.strip_prefix('-')?)))
    }

    /// The version that an image's tag, or the argument `--emulated-version`, gives this component. A tag
    /// that is no release of it, such as a private build's 1.0.0, gives none.
    pub fn named_version(&self, image: Option<&str>, emulated: Option<&str>) -> Option<Version> {
        let lines = match self.release {
            Release::Etcd => Minor(3, 0)..Minor(4, 0),
            Release::Kubernetes | Release::Karmada => Minor(1, 10)..Minor(2, 0),
        };
        let tagged = image.and_then(Version::of_image).filter(|version| lines.contains(&version.line));
        let line = emulated.and_then(|text| text.trim_start_matches("kube=").parse::<Minor>().ok());
        match line.filter(|line| tagged.is_none_or(|tagged| tagged.line != *line)) {
            Some(line) => Some(Version { line, patch: 0 }),
            None => tagged,
        }
    }
}

impl Tier {
    /// What is not known is taken for a client, and so stops first.
    pub fn of(component: &str) -> Self {
        Component::named(component).map_or(Self::Controller, |known| known.tier)
    }
}
