//! The rules that every change passes before its first write, a rollback too. The fields of `Checked` and
//! `Proposal` are private, so nothing else can make what the engine runs.

mod backups;
mod data;
mod flags;
mod karmada;
mod keys;
mod migration;
mod network;
mod nodes;
mod workers;

use std::path::PathBuf;

use super::{
    Operation, Preflight, Preview, Settings, checks,
    draft::{Draft, PriorBackup, Purpose},
    drift::OnAddition,
    preflight,
};
use crate::{
    failure::Failure,
    format::{Contents, Destination, KeyKind, Keys, Record, SnapshotCause},
    observed::{HostFacts, HostQuery, Observed},
    reconcile::{self, Goal, Intent, LostNodes, PlaneApiChange, Removal, Serving, Step},
    render::RenderContext,
    spec::{OptionalKind, Retention, layer::Unnamed},
};

/// A rule refuses a draft, or makes it safe.
type Rule = fn(&mut Draft, &RuleInput) -> Result<(), Failure>;

const RULES: &[Rule] = &[
    data::retain_set_by_hand_stays,
    data::protection_holds,
    data::terminating_claims_keep_their_pods,
    data::a_replacement_keeps_an_unconfirmed_volume,
    data::members_claims_can_bind,
    nodes::no_pod_on_a_dead_node_is_awaited,
    data::the_data_suits_the_settings,
    migration::only_upgrade_changes_the_storage,
    network::a_lost_address_moves,
    data::an_external_etcd_holds_the_data,
    keys::keys_come_from_a_backup,
    keys::the_rotation_follows_the_keys,
    keys::a_key_opens_the_data,
    keys::what_old_data_revives_is_named,
    workers::old_data_keeps_its_pod_range,
    flags::supplied_files_are_used,
    flags::storage_flags_are_used,
    flags::controllers_resume_if_asked,
    backups::a_change_of_version_has_a_backup,
    backups::a_snapshot_has_a_ready_member,
    data::optional_objects_are_looked_for,
];

/// Those that need the host's answers.
type HostRule = fn(&mut Draft, &RuleInput, &HostFacts) -> Result<(), Failure>;

const HOST_RULES: &[HostRule] = &[
    nodes::lost_nodes_are_down,
    migration::members_move_to_the_storage_asked_for,
    nodes::every_member_can_reach_its_volume,
    nodes::the_spread_can_be_met,
    network::the_service_range_suits_the_host,
    |draft, input, host_facts| checks::the_host_allows_it(draft, &input.seen, host_facts),
    network::the_route_has_a_proxy,
    workers::no_worker_is_cut_off_unasked,
    karmada::the_data_suits_the_new_crds,
    karmada::pull_mode_members_are_named,
    flags::crds_go_with_the_keys,
    keys::grants_are_as_asked,
    keys::a_changed_mount_restarts_its_pods,
    data::pruning_spares_mounted_claims,
    backups::a_requested_backup_is_of_a_quorum,
    backups::what_no_backup_holds_is_named,
    backups::what_stays_in_a_repository_is_named,
    data::destruction_needs_consent,
];

/// Whether this very command ends the trust in the old authorities.
fn retires_authorities(draft: &Draft, input: &RuleInput) -> bool {
    let retires = |record: &Record| record.retiring.contains(&KeyKind::Authorities);
    draft.target().is_some() && retires(&draft.initial_record) && !input.before.as_ref().is_some_and(retires)
}

/// What the rules judge a draft by.
struct RuleInput {
    /// `None` for a rollback.
    operation: Option<Operation>,
    /// The record that the operation goes on from.
    before: Option<Record>,
    seen: Observed,
    lost_nodes: LostNodes,
}

impl RuleInput {
    fn settings(&self) -> Option<&Settings> {
        self.operation.as_ref()?.settings()
    }

    fn names(&self, setting: &str) -> bool {
        self.settings().is_some_and(|settings| settings.request.names(setting))
    }

    /// The backup that the operation loads.
    fn loaded(&self) -> Option<&Contents> {
        match &self.operation {
            Some(Operation::Restore(asked)) => Some(&asked.backup.contents),
            Some(Operation::InitFromBackup(asked)) => Some(&asked.backup.contents),
            _ => None,
        }
    }

    /// The record of the data that `draft` is going to serve, if clients may have written any.
    fn served(&self, draft: &Draft) -> Option<&Record> {
        self.before.as_ref().filter(|before| before.id == draft.initial_record.id && before.has_served())
    }
}

/// A draft that has passed `RULES`.
pub struct Checked {
    draft: Draft,
    input: RuleInput,
}

pub(super) fn check(
    mut draft: Draft,
    operation: Option<Operation>,
    before: Option<Record>,
    seen: &Observed,
    lost_nodes: &LostNodes,
) -> Result<Checked, Failure> {
    let takes_over = draft.initial_record.predecessor.is_some() && seen.id.as_ref() != Some(&draft.initial_record.id);
    let seen = if takes_over { seen.as_new_plane(&draft.initial_record.id) } else { seen.clone() };
    let input = RuleInput { operation, before, seen, lost_nodes: lost_nodes.clone() };
    RULES.iter().try_for_each(|rule| rule(&mut draft, &input))?;
    Ok(Checked { draft, input })
}

#[derive(Clone, Debug, Default)]
pub struct Proposal {
    intents: Vec<Intent>,
    preflights: Vec<Preflight>,
    pub preview: Preview,
    pub consent: Consent,
    /// Files on the user's machine that hold what is about to be destroyed.
    pub local_backups: Vec<PathBuf>,
    leaves_additions: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Consent {
    #[default]
    Implied,
    YesOrNo,
    /// Data is destroyed, so the user types this.
    Typed(String),
}

impl Proposal {
    /// Done in order. With none, there is nothing to do.
    pub fn intents(&self) -> &[Intent] {
        &self.intents
    }

    /// The checks that need a pod, and so the lock.
    pub fn preflights(&self) -> &[Preflight] {
        &self.preflights
    }

    /// Whether the plane differs from what was asked.
    pub fn has_drifted(&self) -> bool {
        !self.intents.is_empty() || self.leaves_additions
    }

    pub fn takes_snapshot(&self) -> bool {
        self.intents.iter().any(|intent| matches!(intent.goal, Goal::Snapshot { .. }))
    }

    pub fn backup(&self) -> Option<&Destination> {
        self.intents.iter().find_map(|intent| match &intent.goal {
            Goal::Backup { to, .. } => Some(to),
            Goal::Remove(removal) => removal.backup.as_ref(),
            _ => None,
        })
    }
}

impl Checked {
    pub fn is_empty(&self) -> bool {
        matches!(self.draft.purpose, Purpose::Nothing)
            && self.draft.rebind.is_empty()
            && self.requested_backup().is_none()
    }

    fn requested_backup(&self) -> Option<&Destination> {
        backups::requested(&self.input)
    }

    /// The plane as the host is to be asked about it.
    pub fn seen(&self) -> &Observed {
        &self.input.seen
    }

    pub fn query(&self) -> Result<HostQuery, Failure> {
        let (draft, seen) = (&self.draft, &self.input.seen);
        let is_taken_perhaps = seen.record.as_ref().is_none_or(|record| record.history.final_backup.is_some());
        let mut query = checks::query(draft, seen)?;
        if migration::is_asked_for(draft) {
            query.permissions.extend(checks::to_remove());
        }
        if migration::may_detach(draft, &self.input) || nodes::may_detach(draft, &self.input) {
            query.permissions.extend([checks::to_remove(), checks::to_bind_volumes()].concat());
        }
        Ok(HostQuery {
            nodes: nodes::are_needed(draft, &self.input),
            service_address: network::is_first_start(draft, &self.input),
            crds: flags::crds_to_fetch(draft, &self.input),
            mounted_claims: matches!(self.input.operation, Some(Operation::Prune(_))),
            grants: keys::needs_grants(draft),
            tokens: matches!(
                draft.purpose,
                Purpose::Inside(PlaneApiChange::CreateToken(..) | PlaneApiChange::DeleteToken(_))
            ),
            workers: workers::are_needed(draft, &self.input),
            old_purge_modes: karmada::needs_a_scan(draft, &self.input),
            karmada: query.karmada || karmada::needs_members(draft, &self.input),
            tls_route_version: draft.initial_record.optional_kinds.contains(&OptionalKind::TlsRoute),
            route: network::new_route(draft).cloned(),
            new_grant: match &draft.purpose {
                Purpose::Inside(PlaneApiChange::Grant(grant)) => Some(grant.clone()),
                _ => None,
            },
            local_backups: draft.purging().is_some(),
            backup_file: self.requested_backup().cloned(),
            reads_backup_file: is_taken_perhaps,
            ..query
        })
    }

    pub fn propose(mut self, host_facts: &HostFacts) -> Result<Proposal, Failure> {
        HOST_RULES.iter().try_for_each(|rule| rule(&mut self.draft, &self.input, host_facts))?;
        let (draft, seen) = (&mut self.draft, &self.input.seen);
        let context = RenderContext {
            namespace: seen.scope.namespace.clone(),
            host_version: host_facts.version,
            native_retention: host_facts.native_retention,
            ids: host_facts.ids,
            node_address: host_facts.node_address.clone(),
            placement: draft.placement.clone(),
            tls_route_version: host_facts.tls_route_version,
        };
        let preflights = preflight::of(draft, &context, seen)?;
        let on_addition = match &self.input.operation {
            Some(Operation::Upgrade(settings)) if settings.request.unnamed == Unnamed::Defaults => OnAddition::Remove,
            Some(Operation::Upgrade(_)) => OnAddition::Warn,
            _ => OnAddition::Ignore,
        };
        let drift = draft.drift(on_addition, &context, seen)?;
        draft.describe(&context, seen, host_facts)?;
        let serving = Serving {
            context,
            keys: draft.keys.clone(),
            overwrite: drift.edited,
            additions: drift.additions,
            restart_before: draft.restart_before.clone(),
            on_pod_error: draft.on_pod_error,
            expect: draft.expect,
            source: draft.source.clone(),
            unchecked_size: preflight::unchecked_size(draft, &preflights, seen),
        };
        let intents = self.intents(serving);
        if intents.iter().all(|intent| is_reached(intent, &self.input.seen)) {
            // Of a plan that is empty, only the additions and what was said about the backup's file are still news.
            let warnings =
                if self.requested_backup().is_some() { self.draft.preview.warnings } else { drift.left.clone() };
            let preview = Preview { warnings, ..Preview::default() };
            return Ok(Proposal { preview, leaves_additions: !drift.left.is_empty(), ..Proposal::default() });
        }
        let Draft { preview, consent, .. } = self.draft;
        Ok(Proposal {
            intents,
            preflights,
            preview,
            consent,
            local_backups: host_facts.local_backups.clone(),
            leaves_additions: !drift.left.is_empty(),
        })
    }

    /// For a rollback, which has the host's answers from the change that failed, and asks nobody.
    pub(super) fn continuing(self, failed: &Serving) -> Proposal {
        let serving =
            Serving { keys: self.draft.keys.clone(), on_pod_error: self.draft.on_pod_error, ..failed.clone() };
        Proposal { intents: self.intents(serving), ..Proposal::default() }
    }

    fn intents(&self, serving: Serving) -> Vec<Intent> {
        let draft = &self.draft;
        let intent = |goal: Goal, initial_record: &Record| Intent {
            goal,
            initial_record: initial_record.clone(),
            names_policy: self.input.names("etcd.pvcDeletePolicy"),
            lost_nodes: self.input.lost_nodes.clone(),
        };
        let everything = Removal { data: Retention::Delete, purge_namespace: false, backup: None };
        let purge = draft.purge.as_ref().map(|record| intent(Goal::Remove(everything), record));
        let rebind =
            (!draft.rebind.is_empty()).then(|| intent(Goal::Rebind(draft.rebind.clone()), &draft.initial_record));
        let backup = draft.backup.clone().map(|backup| {
            let (serving, starts_etcd) = (
                Serving { on_pod_error: reconcile::OnPodError::KeepWaiting, ..serving.clone() },
                draft.backup_spec.is_some(),
            );
            let goal = match backup {
                PriorBackup::File(to) => Goal::Backup { to, start: starts_etcd.then_some(serving) },
                PriorBackup::Snapshot => {
                    // What runs keeps its keys until the snapshot is saved.
                    let keys = self.input.seen.keys().filter(|_| !starts_etcd).map_or(serving.keys.clone(), Keys::from);
                    Goal::Snapshot {
                        serving: Serving { keys, ..serving },
                        cause: SnapshotCause::BeforeUpgrade,
                        starts_etcd,
                    }
                }
            };
            intent(goal, &Record { target: draft.backup_spec.clone(), ..draft.initial_record.clone() })
        });
        let goal = match &draft.purpose {
            Purpose::Nothing => None,
            Purpose::Serve => Some(Goal::Serve(serving)),
            Purpose::Amend => Some(Goal::Amend(serving)),
            Purpose::Defragment => Some(Goal::Defragment(serving)),
            Purpose::Pause => Some(Goal::Pause(serving)),
            Purpose::Snapshot => Some(Goal::Snapshot { serving, cause: SnapshotCause::Routine, starts_etcd: false }),
            Purpose::Remove(removal) => Some(Goal::Remove(removal.clone())),
            Purpose::Prune => Some(Goal::Prune),
            Purpose::Inside(change) => Some(Goal::Inside(change.clone())),
            Purpose::DeleteVolumes(volumes) => Some(Goal::DeleteVolumes(volumes.clone())),
            Purpose::Vanish => Some(Goal::Vanish),
        };
        [purge, rebind, backup, goal.map(|goal| intent(goal, &draft.initial_record))].into_iter().flatten().collect()
    }
}

/// Whether the record would not change, and the loop would find nothing to do.
fn is_reached(intent: &Intent, seen: &Observed) -> bool {
    let mut settled = intent.initial_record.clone();
    let has_work = settled.task.is_some() || settled.migration.is_some() || !settled.to_delete.is_empty();
    if matches!(intent.goal, Goal::Serve(_)) && !has_work {
        settled.settle();
    }
    intent.stores_record() && seen.record.as_ref() == Some(&settled) && reconcile::next(intent, seen) == Step::Done
}
