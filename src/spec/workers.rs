//! `--workers`: machines that join the plane with kubeadm.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{Cidrs, Profile, ServiceType, Spec};

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Workers {
    /// The range of the pods' addresses, or one for each IP family. Fixed once a node has joined.
    pub pod_cidr: Cidrs,
    /// The IP address and port behind Service kubernetes. Unset means the plane's outside address.
    #[schemars(with = "Option<String>")]
    pub endpoint: Option<SocketAddr>,
    /// False leaves it out, for a CNI that replaces it.
    pub kube_proxy: bool,
    /// False leaves it out, for a DNS of your own.
    pub core_dns: bool,
}

impl Default for Workers {
    fn default() -> Self {
        let pod_cidr = Cidrs::single(IpAddr::V4(Ipv4Addr::new(10, 244, 0, 0)), 16);
        Self { pod_cidr, endpoint: None, kube_proxy: true, core_dns: true }
    }
}

impl Spec {
    /// As with kubeadm, the tenth address of the Service range.
    pub fn dns_address(&self) -> Option<IpAddr> {
        let range = self.service_cidr.primary;
        range.hosts().filter(|address| *address != range.network()).nth(9)
    }

    pub(super) fn worker_problems(&self) -> Vec<String> {
        let Some(workers) = &self.workers else { return Vec::new() };
        if self.profile != Profile::Kubernetes {
            return vec![format!("the {} profile has no workers; leave out --workers and --pod-cidr", self.profile)];
        }
        let families = |cidrs: Cidrs| Vec::from_iter(cidrs.ranges().map(|range| range.addr().is_ipv4()));
        let overlap = |one: IpNet| self.service_cidr.ranges().any(|other| one.contains(&other) || other.contains(&one));
        // Each node gets a /24 or a /64, and the controller manager counts them in 16 bits.
        let has_size =
            |range: IpNet| if range.addr().is_ipv4() { 8..=24 } else { 48..=64 }.contains(&range.prefix_len());
        let (pods, advertised) = (workers.pod_cidr, self.service.advertise_address.as_ref());
        let is_exposed = self.service.kind != ServiceType::ClusterIp;
        let is_named = advertised.is_some() || self.route.is_some();
        let has_ip = workers.endpoint.is_some() || advertised.is_some_and(|address| address.parse::<IpAddr>().is_ok());
        let problems = [
            (!is_exposed && !is_named, "workers need an outside address; add --port auto, or --service-type LoadBalancer".into()),
            (
                !is_exposed && is_named && !has_ip,
                "pods on workers call the API by an IP address, with no name to route by; add --port auto, or --service-type LoadBalancer".into(),
            ),
            (!pods.ranges().all(has_size), format!("nodes cannot share the pod range {pods}; use /8 to /24, or /48 to /64 for IPv6")),
            (pods.ranges().any(overlap), format!("the pod range {pods} overlaps the Service range {}; name another --pod-cidr", self.service_cidr)),
            (
                families(pods) != families(self.service_cidr),
                format!("the pod range {pods} must have the IP families of the Service range {}; name another --pod-cidr", self.service_cidr),
            ),
            (self.dns_address().is_none(), format!("the Service range {} has no tenth address for the DNS", self.service_cidr)),
        ];
        problems.into_iter().filter(|(holds, _)| *holds).map(|(_, problem)| problem).collect()
    }
}
