//! The rules on a plane's addresses.

use super::RuleInput;
use crate::{
    failure::Failure,
    observed::HostFacts,
    operation::{Operation, draft::Draft},
    reconcile::health,
    spec::{Profile, ServiceCidr},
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
    if is_open && host.is_ipv6() && spec.service_cidr == ServiceCidr::IPV4 {
        spec.service_cidr = ServiceCidr::IPV6;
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
