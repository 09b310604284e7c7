//! The rules on nodes: a command that one would block is refused before its first write.

use std::collections::{BTreeMap, BTreeSet};

use super::RuleInput;
use crate::{
    failure::Failure,
    format::{KeyKind, MemberState, Ordinal, RotationStage, Source, VolumeMove},
    observed::{Claim, HostFacts, Node, Observed, Pod, Volume, is_quorum},
    operation::{
        diff::restarts_etcd,
        draft::{Draft, Purpose},
    },
    reconcile::{LostNodes, health},
    spec::{Component, ETCD, FailureTolerance, Spec, Storage},
    words::{count, listed},
};

fn stops_all(draft: &Draft) -> bool {
    matches!(draft.purpose, Purpose::Remove(_) | Purpose::Pause)
        || draft.purge.is_some()
        || (draft.target().is_some() && draft.initial_record.stops_all())
}

fn restarts_members(draft: &Draft) -> bool {
    let record = &draft.initial_record;
    let rotates = record.retiring.contains(&KeyKind::Authorities)
        || record.rotation_of_authorities().is_some_and(|rotation| rotation.stage == RotationStage::Trusting);
    let changes = draft.initial_record.applied.as_ref().zip(draft.target());
    stops_all(draft) || rotates || changes.is_some_and(|(from, to)| restarts_etcd(from, to))
}

fn state(ordinal: Ordinal, draft: &Draft) -> Option<MemberState> {
    draft.initial_record.members.get(&ordinal).map(|member| member.state)
}

fn replace_hint(ordinal: Ordinal, seen: &Observed) -> Option<String> {
    let replace = seen.scope.command(&format!("etcd replace {}", ordinal.0));
    seen.etcd.has_quorum().then(|| format!("or replace its member: {replace}"))
}

/// A member that leaves etcd is fenced by that, and an API server or a controller just gets a successor.
pub fn no_pod_on_a_dead_node_is_awaited(draft: &mut Draft, input: &RuleInput) -> Result<(), Failure> {
    let seen = &input.seen;
    let is_needed = |ordinal: Ordinal| {
        let is_moving =
            |claim: &Claim| draft.initial_record.volume_moves.iter().any(|moving| moving.from == *claim.uid());
        match state(ordinal, draft) {
            // Only a quorum shows that it is fenced, and volumes move before etcd is started.
            None | Some(MemberState::Vacant) => !seen.etcd.has_quorum() && seen.claim(ordinal).is_some_and(is_moving),
            Some(MemberState::Leaving) => !seen.etcd.has_quorum() || seen.claim(ordinal).is_some_and(is_moving),
            Some(MemberState::Bootstrapping | MemberState::Joining | MemberState::Voting) => true,
        }
    };
    let blocks = |pod: &&Pod| stops_all(draft) || (draft.target().is_some() && pod.ordinal.is_some_and(is_needed));
    let blocking =
        Vec::from_iter(seen.pods.iter().filter(|pod| pod.unreachable && !input.lost_nodes.hold(pod)).filter(blocks));
    let nodes = BTreeSet::from_iter(blocking.iter().filter_map(|pod| pod.down_node()));
    let (subject, they) = match nodes.len() {
        0 => return Ok(()),
        1 => (format!("node {} is", listed(&nodes)), "it is"),
        _ => (format!("nodes {} are", listed(&nodes)), "they are"),
    };
    let pods = listed(blocking.iter().map(|pod| pod.name()));
    let failure = Failure::refused(format!("{subject} not ready, and this would wait for {pods} there"))
        .hint(format!("if {they} off for good, add {}", LostNodes::flags(nodes)));
    let member = blocking.iter().find_map(|pod| pod.ordinal).filter(|_| !stops_all(draft));
    Err(member.and_then(|ordinal| replace_hint(ordinal, seen)).into_iter().fold(failure, Failure::and_hint))
}

/// The claims that members are to use as they are, with volumes that only some nodes can reach.
fn node_bound<'a>(draft: &'a Draft, seen: &'a Observed) -> impl Iterator<Item = (Ordinal, &'a Claim, &'a Volume)> {
    let members = draft.target().filter(|_| draft.purge.is_none()).map_or(0, Spec::members);
    let record = &draft.initial_record;
    let surge = record.migration.as_ref().is_some_and(|migration| migration.surge.is_some());
    draft.claims(seen).filter_map(move |claim| {
        let ordinal = claim.ordinal?;
        let is_source = record.restore().is_some_and(|restore| restore.ordinal == ordinal);
        // A voter serves from its claim until its turn has come, even if that is to be replaced.
        let votes = seen.needed_members(record).contains(&ordinal) && (is_source || !stops_all(draft));
        // Until a restore is proven, a member joins on the claim that it is to migrate from.
        let migrates_later =
            record.has_unproven_restore() && record.migrates(claim).is_some() && !record.is_to_delete(claim);
        let is_wanted = ordinal.0 < members + u32::from(surge) && (migrates_later || !draft.replaces(claim));
        let is_moving = record.moves().any(|moving| moving.from == *claim.uid() && moving.member().is_none());
        (members > 0 && !is_moving && (votes || is_wanted)).then_some((
            ordinal,
            claim,
            seen.volume_of(claim).filter(|volume| volume.node_affinity.is_some())?,
        ))
    })
}

pub fn may_detach(draft: &Draft, input: &RuleInput) -> bool {
    !input.lost_nodes.0.is_empty() && node_bound(draft, &input.seen).next().is_some()
}

/// A large host has thousands, so they are listed only where the answer can matter.
pub fn are_needed(draft: &Draft, input: &RuleInput) -> bool {
    let seen = &input.seen;
    let is_settled = |ordinal: Ordinal| {
        let node = seen.member_pod(ordinal).and_then(|pod| seen.node_of(pod));
        node.zip(draft.target()).is_some_and(|(node, spec)| node.obstacle(spec.components.of(&ETCD)).is_none())
    };
    // A migration is decided anew, so a member that was to leave its volume may stay on it.
    let migrating = seen.claims.iter().filter(|claim| draft.initial_record.migrates(claim).is_some());
    let may_stay = migrating.filter_map(|claim| claim.ordinal).filter(|at| seen.node_bound_volume(*at).is_some());
    !input.lost_nodes.0.is_empty()
        || draft.target().is_some_and(|spec| !spec.failure_tolerance.is_none())
        || node_bound(draft, seen).map(|(ordinal, ..)| ordinal).chain(may_stay).any(|ordinal| !is_settled(ordinal))
}

pub fn lost_nodes_are_down(_: &mut Draft, input: &RuleInput, host_facts: &HostFacts) -> Result<(), Failure> {
    let named = &input.lost_nodes.0;
    let listed = host_facts.nodes.iter().flatten().filter(|node| node.ready).map(|node| &node.name);
    // For a user who may not list nodes, a ready pod speaks for its node.
    let mut ready = listed.chain(input.seen.pods.iter().filter(|pod| pod.ready).filter_map(|pod| pod.node.as_ref()));
    match ready.find(|node| named.contains(*node)) {
        Some(node) => Err(Failure::refused(format!("node {node} is Ready, so it is not lost")).hint(
            "the host takes up to a minute to notice a node that is off; to empty one that runs, use kubectl drain",
        )),
        None => Ok(()),
    }
}

/// The nodes that can reach `volume`, and their names. A local volume names its node even when that is gone.
fn reach<'a>(volume: &'a Volume, nodes: &'a [Node]) -> (Vec<&'a Node>, Vec<&'a String>) {
    let matching =
        Vec::from_iter(nodes.iter().filter(|node| volume.node_affinity.iter().all(|selector| node.matches(selector))));
    let names = match matching.is_empty() {
        true => FailureTolerance::Node.topology_key().into_iter().flat_map(|key| volume.bound_to(key)).collect(),
        false => matching.iter().map(|node| &node.name).collect(),
    };
    (matching, names)
}

/// A member whose volume went with a lost node is replaced, and its claim is set aside.
pub fn every_member_can_reach_its_volume(
    draft: &mut Draft,
    input: &RuleInput,
    host_facts: &HostFacts,
) -> Result<(), Failure> {
    let (seen, nodes) = (&input.seen, host_facts.nodes.as_deref().unwrap_or_default());
    let Some(spec) = draft.target() else { return Ok(()) };
    let (settings, mut lost) = (spec.components.of(&ETCD), Vec::new());
    for (ordinal, claim, volume) in node_bound(draft, seen) {
        let (matching, names) = reach(volume, nodes);
        let stays = seen.member_pod(ordinal).is_some_and(|pod| pod.node.is_some() && !pod.unreachable)
            && !restarts_members(draft);
        if !names.is_empty() && names.iter().all(|name| input.lost_nodes.0.contains(*name)) {
            lost.push((ordinal, Some(VolumeMove::detach(claim, seen)?)));
        } else if !stays
            && host_facts.nodes.is_some()
            && !names.is_empty()
            && matching.iter().all(|node| node.obstacle(settings).is_some())
        {
            let why = matching
                .iter()
                .find_map(|node| node.obstacle(settings))
                .unwrap_or_else(|| format!("node {} is gone", listed(&names)));
            let way = match matching.iter().any(|node| node.ready) {
                true => "let the node take pods again".into(),
                false => {
                    format!("if it is off for good, add {}", LostNodes::flags(names.iter().map(|name| name.as_str())))
                }
            };
            let failure =
                Failure::refused(format!("{ordinal} cannot start where its volume is, because {why}")).hint(way);
            let is_member = state(ordinal, draft).is_some() && !stops_all(draft);
            return Err(replace_hint(ordinal, seen).filter(|_| is_member).into_iter().fold(failure, Failure::and_hint));
        }
    }
    let in_pods = seen.pods.iter().filter(|pod| spec.storage() == Storage::EmptyDir && input.lost_nodes.hold(pod));
    lost.extend(in_pods.filter_map(|pod| Some((pod.ordinal?, None))));
    replace(draft, lost, input)
}

fn replace(draft: &mut Draft, lost: Vec<(Ordinal, Option<VolumeMove>)>, input: &RuleInput) -> Result<(), Failure> {
    let (record, seen) = (&mut draft.initial_record, &input.seen);
    let is_lost = |ordinal: &Ordinal| lost.iter().any(|(at, _)| at == ordinal);
    let voters = if seen.etcd.has_quorum() { seen.voters(record) } else { seen.needed_members(record) };
    let is_left =
        |voter: &Ordinal| !is_lost(voter) && !seen.is_crashing(*voter) && !seen.lost_members(record).contains(voter);
    let left = voters.iter().filter(|voter| is_left(voter)).count();
    let is_loading = record.restore().is_some_and(|restore| !restore.loaded);
    let has_enough = match record.restore().filter(|_| is_loading) {
        Some(restore) => matches!(restore.source, Source::Snapshot(_)) || !is_lost(&restore.ordinal),
        None => !voters.iter().any(is_lost) || is_quorum(left, voters.len()),
    };
    if !has_enough {
        let flags = LostNodes::flags(input.lost_nodes.0.iter().map(String::as_str));
        let command = |words: &str| seen.scope.command(&format!("{words} {flags}"));
        let mut candidates =
            health::best_survivor(record, seen).into_iter().chain(record.in_state(MemberState::Voting));
        let survivor = candidates.find(|voter| is_left(voter) && !seen.etcd.is_corrupt(*voter));
        let rebuild = survivor.map(|at| {
            format!("rebuild from what is left: {}\nor ", command(&format!("etcd recover --from-member {}", at.0)))
        });
        let members = listed(lost.iter().map(|(ordinal, _)| ordinal));
        let failure =
            Failure::refused(format!("the data of {members} went with the lost nodes, and this cannot do without it"));
        return Err(failure.hint(format!("{}use a backup: {}", rebuild.unwrap_or_default(), command("restore FILE"))));
    }
    for (ordinal, moving) in lost {
        let state = record.members.get(&ordinal).map(|member| member.state);
        if !is_loading && matches!(state, Some(MemberState::Voting | MemberState::Joining)) {
            record.set_state(ordinal, MemberState::Leaving);
        }
        draft.preview.notes.push(format!("The volume of {ordinal} is on a lost node, so the member gets a new one."));
        let Some(moving) = moving else { continue };
        record.to_delete.remove(&moving.from);
        if let Some(migration) = &mut record.migration {
            migration.claims.remove(&moving.from);
        }
        record.volume_moves.retain(|other| other.from != moving.from);
        record.volume_moves.push(moving);
    }
    Ok(())
}

pub fn the_spread_can_be_met(draft: &mut Draft, input: &RuleInput, host_facts: &HostFacts) -> Result<(), Failure> {
    let Some((spec, nodes)) = draft.target().zip(host_facts.nodes.as_deref()) else { return Ok(()) };
    let (Some(spread), seen, kind) = (spec.spread(&ETCD), &input.seen, spec.failure_tolerance) else { return Ok(()) };
    let settings = spec.components.of(&ETCD);
    // The members that cannot leave their node or zone, and then those that need not.
    let mut taken = BTreeMap::<&str, Vec<Ordinal>>::new();
    let bound = Vec::from_iter(
        node_bound(draft, seen).filter(|(at, claim, _)| at.0 < spec.members() && !draft.replaces(claim)),
    );
    for (ordinal, _, volume) in &bound {
        let (matching, _) = reach(volume, nodes);
        let domains = BTreeSet::from_iter(matching.iter().map(|node| node.label(spread.topology_key)));
        let [domain] = Vec::from_iter(domains)[..] else { continue };
        let beside = domain.map(|domain| taken.entry(domain).or_default());
        let why = match beside {
            Some(beside) if beside.len() < spread.max_skew as usize => {
                beside.push(*ordinal);
                continue;
            }
            Some(beside) => format!(
                "the volumes of {} are all in {kind} {}",
                listed(beside.iter().chain([ordinal])),
                domain.unwrap_or_default()
            ),
            None => format!("the volume of {ordinal} is on a node that is in no {kind}"),
        };
        let replace = seen.scope.command(&format!("etcd replace {}", ordinal.0));
        let failure = Failure::refused(format!("the plane cannot survive the loss of a {kind}, because {why}"));
        let less = seen.scope.command("upgrade --failure-tolerance none");
        return Err(failure.hint(match seen.is_running() {
            true => format!("move that member first, with its node cordoned: {replace}\nor ask for less: {less}"),
            false => format!("a member can move only while the plane runs, so ask for less until then: {less}"),
        }));
    }
    // One that has yet to migrate starts on its old volume first.
    let is_due =
        |claim: &Claim| draft.initial_record.migrates(claim).is_some() && !draft.initial_record.is_to_delete(claim);
    let mut waiting = Vec::new();
    for (ordinal, _, volume) in
        node_bound(draft, seen).filter(|(at, claim, _)| is_due(claim) && seen.member_pod(*at).is_none())
    {
        let domain =
            reach(volume, nodes).0.into_iter().find(|node| node.ready).and_then(|node| node.label(spread.topology_key));
        if let Some(beside) = domain
            .map(|domain| taken.entry(domain).or_default())
            .filter(|beside| beside.len() < spread.max_skew as usize)
        {
            beside.push(ordinal);
            waiting.push(ordinal);
        }
    }
    let placed = BTreeSet::from_iter(taken.values().flatten().copied());
    for ordinal in Ordinal::first(spec.members()).filter(|ordinal| !placed.contains(ordinal)) {
        let stays = |node: &&Node| node.ready && (!restarts_members(draft) || node.obstacle(settings).is_none());
        let domain = seen
            .member_pod(ordinal)
            .and_then(|pod| seen.node_of(pod))
            .filter(stays)
            .and_then(|node| node.label(spread.topology_key));
        let beside = domain.map(|domain| taken.entry(domain).or_default());
        beside
            .filter(|beside| beside.len() < spread.max_skew as usize)
            .into_iter()
            .for_each(|beside| beside.push(ordinal));
    }
    let open = usable_domains(&ETCD, spec, nodes);
    let places = open.len() * spread.max_skew as usize
        + taken.iter().filter(|(domain, _)| !open.contains(*domain)).map(|(_, members)| members.len()).sum::<usize>();
    let servers = spec.profile.api_server();
    if places < spec.members() as usize {
        return Err(too_few(&ETCD, 3, spec, nodes, seen));
    } else if usable_domains(servers, spec, nodes).len() < 2 {
        return Err(too_few(servers, 2, spec, nodes, seen));
    }
    // The scheduler counts pods, so a new volume could take the place of one whose pod is yet to come.
    let has_no_pod =
        |at: &Ordinal| stops_all(draft) || seen.member_pod(*at).is_none_or(|pod| pod.node.is_none() || pod.unreachable);
    let is_new = |at: &Ordinal| {
        placed.iter().any(has_no_pod)
            && !waiting.contains(at)
            && draft
                .claims(seen)
                .find(|claim| claim.ordinal == Some(*at))
                .is_none_or(|claim| !claim.bound || draft.replaces(claim))
    };
    let new = Vec::from_iter(Ordinal::first(spec.members()).filter(is_new));
    let room = |domain: &str| {
        spread.max_skew as usize - taken.get(domain).into_iter().flatten().filter(|at| !new.contains(at)).count()
    };
    let free = Vec::from_iter(open.iter().flat_map(|domain| std::iter::repeat_n(domain.to_string(), room(domain))));
    // Each gets its own share of the free places, so that no two take the same.
    let share = |turn: usize| BTreeSet::from_iter(free.iter().skip(turn).step_by(new.len()).cloned());
    draft.placement = new
        .iter()
        .enumerate()
        .map(|(turn, ordinal)| (*ordinal, share(turn)))
        .filter(|(_, domains)| !domains.is_empty())
        .collect();
    Ok(())
}

/// The nodes or zones that can take a new pod of `component`.
fn usable_domains<'a>(component: &Component, spec: &Spec, nodes: &'a [Node]) -> BTreeSet<&'a str> {
    let settings = spec.components.of(component);
    let usable = nodes.iter().filter(|node| node.is_selected_by(settings) && node.obstacle(settings).is_none());
    usable.filter_map(|node| node.label(spec.failure_tolerance.topology_key()?)).collect()
}

fn too_few(component: &Component, needed: usize, spec: &Spec, nodes: &[Node], seen: &Observed) -> Failure {
    let (kind, settings, usable) =
        (spec.failure_tolerance, spec.components.of(component), usable_domains(component, spec, nodes));
    let names = if usable.is_empty() { String::new() } else { format!(": {}", listed(&usable)) };
    let causes = nodes.iter().filter(|node| node.is_selected_by(settings)).filter_map(|node| {
        let is_in_none = kind.topology_key().is_some_and(|key| node.label(key).is_none());
        node.obstacle(settings).or(is_in_none.then(|| format!("node {} is in no {kind}", node.name)))
    });
    let message = format!(
        "--failure-tolerance {kind} needs {} for {}, and the host has {} that can take its pods{names}{}",
        count(needed, &kind.to_string()),
        component.name,
        usable.len(),
        String::from_iter(causes.take(5).map(|cause| format!("\n- {cause}")))
    );
    let less = if kind == FailureTolerance::Zone { FailureTolerance::Node } else { FailureTolerance::None };
    let lower = match seen.spec().is_some_and(|recorded| recorded.failure_tolerance == kind) {
        true => format!("or ask for less: {}", seen.scope.command(&format!("upgrade --failure-tolerance {less}"))),
        false => format!("or ask for less, with --failure-tolerance {less}"),
    };
    Failure::refused(message)
        .hint(format!("add a node{}\n{lower}", if kind == FailureTolerance::Zone { " in another zone" } else { "" }))
}
