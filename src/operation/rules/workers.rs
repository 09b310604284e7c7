//! The rules on the nodes that have joined a plane.

use super::{RuleInput, retires_authorities};
use crate::{
    failure::Failure,
    format::{KeyKind, Record, names},
    observed::{HostFacts, Worker},
    operation::{
        Operation,
        draft::{Draft, Purpose},
    },
    spec::{Minor, Release, Spec},
    words::{at_most, listed},
};

const REJOIN: &str = "token create --rejoin";

/// The settings under which nodes may have joined: also those of a change that did not finish.
fn present<'a>(draft: &Draft, input: &'a RuleInput) -> Option<(&'a Record, &'a Spec)> {
    let record = input.served(draft)?;
    Some((record, record.applied.iter().chain(&record.target).find(|spec| spec.workers.is_some())?))
}

pub fn are_needed(draft: &Draft, input: &RuleInput) -> bool {
    matches!(draft.purpose, Purpose::Serve | Purpose::Remove(_) | Purpose::Pause)
        && present(draft, input).is_some()
        && input.seen.is_running()
}

/// Its Nodes have their ranges, and the controller manager exits on one that is outside its own.
pub fn old_data_keeps_its_pod_range(draft: &mut Draft, input: &RuleInput) -> Result<(), Failure> {
    let old = input.loaded().and_then(|contents| contents.spec.workers.as_ref());
    let Some((workers, old)) = draft.initial_record.target.as_mut().and_then(|spec| spec.workers.as_mut()).zip(old)
    else {
        return Ok(());
    };
    if workers.pod_cidr != old.pod_cidr && input.names("workers.podCidr") {
        return Err(Failure::refused(format!("the backup's nodes have their pods in {}", old.pod_cidr))
            .hint("leave out --pod-cidr"));
    }
    workers.pod_cidr = old.pod_cidr;
    Ok(())
}

/// Up to ten of them. `None` if none is chosen.
fn named(workers: &[Worker], is_chosen: impl Fn(&Worker) -> bool) -> Option<String> {
    let chosen = Vec::from_iter(workers.iter().filter(|worker| is_chosen(worker)).map(|worker| worker.name.clone()));
    (!chosen.is_empty()).then(|| listed(at_most(10, &chosen)))
}

/// A kubelet is never newer than its API server, and at most three minors older, or two before 1.28.
fn suits(kubelet: Minor, server: Minor) -> bool {
    kubelet <= server && kubelet.1 + if server >= Minor(1, 28) { 3 } else { 2 } >= server.1
}

pub fn no_worker_is_cut_off_unasked(
    draft: &mut Draft,
    input: &RuleInput,
    host_facts: &HostFacts,
) -> Result<(), Failure> {
    let Some((before, present)) = present(draft, input) else { return Ok(()) };
    let workers = host_facts.workers.as_deref();
    if matches!(draft.purpose, Purpose::Remove(_)) && input.seen.is_running() {
        let orphans = workers.map_or(Some("any that have joined".into()), |workers| named(workers, |_| true));
        draft.preview.warnings.extend(orphans.map(|names| {
            format!("these nodes lose their control plane, and their pods go on running unmanaged: {names}; kubeadm reset clears one")
        }));
    }
    let waiting = named(workers.unwrap_or_default(), |_| matches!(draft.purpose, Purpose::Pause));
    draft.preview.warnings.extend(
        waiting.map(|names| {
            format!("these nodes have no control plane until resume, and their pods go on running: {names}")
        }),
    );
    let Some(target) = draft.target().cloned() else { return Ok(()) };
    if input.loaded().is_none() {
        require_no_workers(present, &target, input, workers)?;
    }
    if retires_authorities(draft, input) {
        require_next_authority(draft, input, workers)?;
    }
    let line = target.running_version(Release::Kubernetes).line;
    if before.last_run.kubernetes.is_some_and(|version| version.line != line) {
        check_skew(draft, input, line, workers)?;
    }
    let (workers, record) = (workers.unwrap_or_default(), &draft.initial_record);
    let address = |record: &Record, spec: &Spec| {
        let service = (
            spec.service.kind,
            spec.service.port.number().or(record.assigned.node_port),
            spec.service.advertise_address.clone(),
        );
        let routed = spec.route.as_ref().map(|route| (route.hostname.clone(), route.port()));
        routed.ok_or((service, record.assigned.address.clone()))
    };
    let rejoin = format!("run on each what this prints: {}", input.seen.scope.command(REJOIN));
    let is_moved = address(before, present) != address(record, &target);
    let is_starting =
        matches!(input.operation, Some(Operation::StartRotation(_))) && draft.changes_etcds_trust(&input.seen);
    let taken = input.loaded().map(|contents| contents.taken);
    let warnings = [
        named(workers, |_| is_moved)
            .map(|names| format!("these nodes go on calling the old address: {names}; afterwards {rejoin}")),
        named(workers, |_| is_starting)
            .map(|names| format!("these nodes need the new authority: {names}; afterwards {rejoin}")),
        named(workers, |worker| taken.is_some() && worker.joined > taken).map(|names| {
            format!("these nodes joined after the backup, and register again once their kubelets restart: {names}")
        }),
    ];
    draft.preview.warnings.extend(warnings.into_iter().flatten());
    Ok(())
}

fn cannot_be_asked(what: &str, input: &RuleInput) -> Failure {
    Failure::refused(format!("{what}, and the plane does not say which nodes it has"))
        .hint(format!("bring it up as it is first: {}", input.seen.scope.command("init")))
}

/// For the changes that no node survives.
fn require_no_workers(
    present: &Spec,
    target: &Spec,
    input: &RuleInput,
    workers: Option<&[Worker]>,
) -> Result<(), Failure> {
    let range = |spec: &Spec| spec.workers.as_ref().map(|workers| workers.pod_cidr);
    // One that was confirmed before and cut off has to be able to finish.
    let is_begun = input
        .before
        .as_ref()
        .and_then(|record| record.target.as_ref())
        .is_some_and(|begun| range(begun) == range(target));
    let what = match range(target) {
        wanted if wanted == range(present) || (is_begun && workers.is_none()) => return Ok(()),
        Some(_) => "the pod range is fixed once a node has joined",
        None => "nodes cannot do without --workers",
    };
    match named(workers.ok_or_else(|| cannot_be_asked(what, input))?, |_| true) {
        Some(names) => Err(Failure::refused(format!("{what}, and the plane has {names}"))
            .hint("drain them and delete their Nodes first")),
        None => Ok(()),
    }
}

fn require_next_authority(draft: &mut Draft, input: &RuleInput, workers: Option<&[Worker]>) -> Result<(), Failure> {
    let workers =
        workers.ok_or_else(|| cannot_be_asked("a node that lacks the new authority would be cut off", input))?;
    let rejoin = input.seen.scope.command(REJOIN);
    if let Some(names) = named(workers, |worker| !worker.has_next_authority) {
        let id = draft.keys.clone().promoted(KeyKind::ALL).authority_id().unwrap_or_default();
        return Err(Failure::refused(format!("these nodes lack the new authority, and would be cut off: {names}")).hint(format!(
            "run on each what this prints: {rejoin}\ndelete the Node of one that is gone; mark one that you have moved by hand: kubectl annotate --overwrite node NAME {}={id}",
            names::AUTHORITY
        )));
    }
    if !workers.is_empty() {
        draft.preview.warnings.push(
            "pods from before their node got the new authority may lose the API; restart those that use it first"
                .into(),
        );
        draft.preview.notes.push(format!(
            "The kubelets accept the old authority too, until each has run once more what this prints: {rejoin}"
        ));
    }
    Ok(())
}

fn check_skew(draft: &mut Draft, input: &RuleInput, line: Minor, workers: Option<&[Worker]>) -> Result<(), Failure> {
    let Some(workers) = workers.filter(|workers| workers.iter().all(|worker| worker.joined.is_some())) else {
        draft
            .preview
            .warnings
            .push("the kubelets' versions were not checked, because the plane does not answer".into());
        return Ok(());
    };
    let Some(names) = named(workers, |worker| worker.kubelet.is_some_and(|kubelet| !suits(kubelet, line))) else {
        return Ok(());
    };
    let message = format!("Kubernetes {line} does not support the kubelets of {names}");
    // Old data comes with its own version, whatever the nodes run.
    if input.loaded().is_some() {
        draft.preview.warnings.push(message);
        return Ok(());
    }
    Err(Failure::refused(message).hint(
        "upgrade those first: a kubelet may be three minors older than the plane, or two before 1.28, and never newer",
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kubelets_suit_as_upstream_says() {
        let suited =
            |server: u32| Vec::from_iter((20..40).filter(|kubelet| suits(Minor(1, *kubelet), Minor(1, server))));
        assert_eq!(
            (suited(27), suited(28), suited(34)),
            (vec![25, 26, 27], vec![25, 26, 27, 28], vec![31, 32, 33, 34])
        );
    }
}
