//! The rules on a plane's addresses.

use serde_json::Value;

use super::RuleInput;
use crate::{
    failure::Failure,
    observed::HostFacts,
    operation::{Operation, draft::Draft},
    reconcile::health,
    spec::{Cidrs, Profile, Route},
};

pub fn a_lost_address_moves(draft: &mut Draft, input: &RuleInput) -> Result<(), Failure> {
    let may_move =
        draft.target().is_some() && matches!(input.operation, Some(Operation::Upgrade(_) | Operation::Init(_)));
    if let Some(lost) = health::lost_address(&input.seen).filter(|_| may_move) {
        draft.initial_record.assigned.address = None;
        let fetch = input.seen.scope.command("kubeconfig");
        draft.preview.steps.push("give the plane the address of a node that is ready".into());
        draft
            .preview
            .warnings
            .push(format!("{lost}, so the address changes; afterwards get new kubeconfigs with {fetch}"));
    }
    Ok(())
}

pub fn is_first_start(draft: &Draft, input: &RuleInput) -> bool {
    draft.target().is_some() && input.served(draft).is_none()
}

pub fn the_service_range_suits_the_host(
    draft: &mut Draft,
    input: &RuleInput,
    host_facts: &HostFacts,
) -> Result<(), Failure> {
    let is_open = !input.names("serviceCidr") && draft.initial_record.origin.is_none();
    let Some((spec, host)) = draft.initial_record.target.as_mut().zip(host_facts.service_address) else {
        return Ok(());
    };
    if is_open && host.is_ipv6() && spec.service_cidr == Cidrs::SERVICES_IPV4 {
        spec.service_cidr = Cidrs::SERVICES_IPV6;
        draft.preview.notes.push(format!("The host uses IPv6, so the plane's Service range is {}.", spec.service_cidr));
    }
    // An API server exits unless it can put its own address behind Service kubernetes, or is told not to.
    if spec.service_cidr.primary.addr().is_ipv6() != host.is_ipv6() {
        let arguments = &mut spec.components.edit(spec.profile.api_server()).extra_args;
        arguments.entry("endpoint-reconciler-type".into()).or_insert_with(|| "none".into());
        let range = spec.service_cidr.primary;
        draft.preview.warnings.push(format!("{range} is of another IP family than the host's pods, so Service kubernetes inside the plane gets no endpoints"));
    }
    // Karmada's API server holds Services for other clusters, and calls none of them.
    let shared = spec.service_cidr.ranges().find(|range| range.contains(&host) && spec.profile == Profile::Kubernetes);
    draft.preview.warnings.extend(shared.map(|range| {
        format!("the host's Services are in {range} too, so the plane's calls to a webhook's Service can reach one of the host's; only an install can name another --service-cidr")
    }));
    Ok(())
}

/// The route that the plane is about to get.
pub fn new_route(draft: &Draft) -> Option<&Route> {
    let present = draft.initial_record.applied.as_ref().and_then(|spec| spec.route.as_ref());
    draft.target()?.route.as_ref().filter(|route| Some(*route) != present)
}

/// The proxy is someone else's and may come later, so only a host that cannot store the route refuses.
pub fn the_route_has_a_proxy(draft: &mut Draft, _: &RuleInput, host_facts: &HostFacts) -> Result<(), Failure> {
    let has_gateway = draft.target().and_then(|spec| spec.route.as_ref()).is_some_and(|route| route.gateway.is_some());
    if has_gateway && host_facts.tls_route_version.is_none() {
        return Err(Failure::refused("the host does not serve TLSRoutes")
            .hint("install the Gateway API 1.5 or later, or the experimental channel of an earlier one; or use --ingress-class"));
    }
    let Some((route, parent)) = new_route(draft).zip(host_facts.route_parent.as_ref()) else { return Ok(()) };
    let passes = |listener: &Value| listener["tls"]["mode"] == "Passthrough" && listener["port"] == route.port();
    let warning = match (&route.gateway, parent) {
        (Some(name), None) => format!("there is no Gateway {name} so far"),
        (Some(name), Some(gateway)) if !gateway["spec"]["listeners"].as_array().into_iter().flatten().any(passes) => {
            format!("Gateway {name} has no TLS listener in mode Passthrough on port {}", route.port())
        }
        (None, None) => {
            format!("there is no ingress class {} so far", route.ingress_class.as_deref().unwrap_or_default())
        }
        (None, Some(class)) if class["spec"]["controller"] == "k8s.io/ingress-nginx" => {
            "ingress-nginx passes TLS through only if it runs with --enable-ssl-passthrough".into()
        }
        (None, Some(class)) if class["spec"]["controller"] == "traefik.io/ingress-controller" => {
            "Traefik does not pass TLS through for an Ingress; use --gateway".into()
        }
        (_, Some(_)) => return Ok(()),
    };
    draft.preview.warnings.push(warning);
    Ok(())
}
