//! What each kind of plane consists of. A new component is an entry here and a template.

use serde::Serialize;

use super::keyword::keywords;

keywords!(Profile, "a profile": Kubernetes = "kubernetes");

/// A component is changed after the tiers before it, and stops before they do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    Store,
    ApiServer,
    /// Serves part of the API: an aggregated server or a webhook.
    Extension,
    Controller,
}

/// What must work before a component's first start, or it would crash and be held back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Milestone {
    Keys,
    Store,
    ApiServer,
    /// The set-up inside the plane, and every extension.
    WholeApi,
}

/// A request to the plane that succeeds only once a tier does its work.
#[derive(Debug, PartialEq, Eq)]
pub struct Proof {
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
    /// The key that signs service account tokens.
    Tokens,
    /// The key of the plane's authority, to answer signing requests.
    Signing,
    Kubeconfig {
        user: &'static str,
        group: Option<&'static str>,
    },
}

#[derive(Debug, PartialEq, Eq)]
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
    pub grants: &'static [Grant],
    /// The Lease inside the plane that its leader holds.
    pub lease: Option<&'static str>,
}

pub const ETCD: Component = Component {
    name: "etcd",
    key: "etcd",
    tier: Tier::Store,
    starts_after: Milestone::Keys,
    template: "etcd/statefulset.yaml",
    repository: "registry.k8s.io/etcd",
    release: Release::Etcd,
    port: 2379,
    grants: &[Grant::EtcdMember],
    lease: None,
};

const API_SERVER: Component = Component {
    name: "kube-apiserver",
    key: "apiserver",
    tier: Tier::ApiServer,
    starts_after: Milestone::Store,
    template: "kubernetes/apiserver.yaml",
    repository: "registry.k8s.io/kube-apiserver",
    release: Release::Kubernetes,
    port: 6443,
    grants: &[Grant::Trust, Grant::Serving, Grant::EtcdClient, Grant::FrontProxy, Grant::Tokens],
    lease: None,
};

const CONTROLLER_MANAGER: Component = Component {
    name: "kube-controller-manager",
    key: "kube-controller-manager",
    tier: Tier::Controller,
    starts_after: Milestone::Store,
    template: "kubernetes/controller-manager.yaml",
    repository: "registry.k8s.io/kube-controller-manager",
    release: Release::Kubernetes,
    port: 10257,
    grants: &[
        Grant::Trust,
        Grant::Serving,
        Grant::Tokens,
        Grant::Signing,
        Grant::Kubeconfig { user: "system:kube-controller-manager", group: None },
    ],
    lease: Some("kube-controller-manager"),
};

struct Definition {
    namespace: &'static str,
    api_server: &'static Component,
    /// Everything that is a client of the API server.
    clients: &'static [Component],
    /// Templates of the objects to make inside the plane.
    setup: &'static [&'static str],
    proofs: &'static [Proof],
}

const KUBERNETES: Definition = Definition {
    namespace: "ctl-system",
    api_server: &API_SERVER,
    clients: &[CONTROLLER_MANAGER],
    setup: &["common/admins.yaml"],
    proofs: &[Proof {
        of: Tier::Controller,
        path: "/api/v1/namespaces/default/serviceaccounts/default",
        test: Test::Exists,
        what: "the controllers to make the default service account",
    }],
};

impl Profile {
    pub const KARMADACTL_NAMESPACE: &str = "karmada-system";
    pub const ALL: [Self; 1] = [Self::Kubernetes];

    fn definition(self) -> &'static Definition {
        match self {
            Self::Kubernetes => &KUBERNETES,
        }
    }

    pub fn default_namespace(self) -> &'static str {
        self.definition().namespace
    }

    pub fn api_server(self) -> &'static Component {
        self.definition().api_server
    }

    pub fn setup(self) -> &'static [&'static str] {
        self.definition().setup
    }

    pub fn proofs(self) -> &'static [Proof] {
        self.definition().proofs
    }

    /// The components that run as Deployments, in starting order.
    pub fn deployments(self) -> impl Iterator<Item = &'static Component> {
        std::iter::once(self.api_server()).chain(self.definition().clients)
    }

    pub fn components(self) -> impl Iterator<Item = &'static Component> {
        std::iter::once(&ETCD).chain(self.deployments())
    }
}

impl Tier {
    /// Needs no record. What is not known is taken for a client, and so stops first.
    pub fn of(component: &str) -> Self {
        let mut known = Profile::ALL.into_iter().flat_map(Profile::components);
        known.find(|known| known.name == component).map_or(Self::Controller, |known| known.tier)
    }
}
