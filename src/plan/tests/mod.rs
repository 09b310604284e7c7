//! The rules about claims, over seeded random planes and a model of the host's garbage collector.

mod model;

use std::collections::BTreeSet;

use proptest::{prelude::*, test_runner::RngSeed};

use self::model::{ClaimShape, Model, Shape, Tie};
use super::{
    Action, Manner, Step, guard, next,
    propose::{Proposal, deinit, volumes},
};
use crate::{
    failure::Reason,
    spec::{Policy, Retention},
    state::{Kind, Survey, names},
};

fn policies() -> impl Strategy<Value = Policy> {
    let retention = || prop_oneof![Just(Retention::Delete), Just(Retention::Retain)];
    (retention(), retention()).prop_map(|(when_deleted, when_scaled)| Policy { when_deleted, when_scaled })
}

fn shapes() -> impl Strategy<Value = Shape> {
    let tie = prop_oneof![Just(Tie::None), Just(Tie::Set), Just(Tie::Pod)];
    let claim = (tie, prop::bool::weighted(0.1), prop::bool::weighted(0.15))
        .prop_map(|(tie, shared, foreign)| ClaimShape { tie, shared, foreign });
    let rare = || prop::bool::weighted(0.2);
    (policies(), prop::collection::vec(claim, 1..6), rare(), rare(), rare()).prop_map(
        |(policy, claims, protected, retained_by_hand, record_lost)| Shape {
            policy,
            claims,
            protected,
            retained_by_hand,
            record_lost,
        },
    )
}

/// Runs a proposal, but no more than `writes` of it. Gives the step that it ended on, unless it was cut off.
fn run(model: &mut Model, proposal: &Proposal, mut writes: usize) -> Option<Step> {
    let Some(intent) = proposal.intents.first() else { return Some(Step::Done) };
    model.perform(&Action::Save(Box::new(intent.opening.clone())));
    loop {
        let seen = model.look();
        let Step::Do(actions) = next(intent, &seen) else { return Some(next(intent, &seen)) };
        for action in &actions {
            guard::check(intent, &seen, action).unwrap();
            writes = writes.checked_sub(1)?;
            model.perform(action);
        }
    }
}

fn deinit(model: &Model, policy: Option<Policy>) -> Result<Proposal, Reason> {
    deinit::propose(&deinit::Asked { policy, ..Default::default() }, &model.look(), &Survey::default())
        .map_err(|failure| failure.reason)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1500, rng_seed: RngSeed::Fixed(27), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn retain_keeps_and_delete_deletes_wherever_the_run_is_killed(shape in shapes(), flag in prop::option::of(policies()), kills in prop::collection::vec(0usize..14, 0..3)) {
        let mut model = Model::new(&shape);
        let own = |shared: bool| shape.claims.iter().any(|claim| !claim.foreign && claim.shared == shared);
        prop_assume!(own(true) || own(false));
        let before = model.claims();
        let recorded = !shape.record_lost && !shape.retained_by_hand && shape.policy.when_deleted == Retention::Delete;
        let deletes = flag.map_or(recorded, |flag| flag.when_deleted == Retention::Delete);
        if deletes && shape.protected && !shape.record_lost {
            prop_assert_eq!(deinit(&model, flag).err(), Some(Reason::Protected));
            return Ok(());
        }
        let mut end = None;
        for writes in kills.into_iter().chain([1000]) {
            if model.look().id.is_some() {
                let proposal = deinit(&model, flag).unwrap();
                end = run(&mut model, &proposal, writes);
            }
        }
        let stays = |claim: &ClaimShape| !deletes || claim.foreign || claim.shared;
        let expected: BTreeSet<_> = before.into_iter().zip(&shape.claims).filter(|(_, claim)| stays(claim)).map(|(name, _)| name).collect();
        prop_assert_eq!(model.claims(), expected);
        let keeps_data = !deletes || own(true);
        prop_assert_eq!([model.has(Kind::Secret, names::KEYS), model.has(Kind::ConfigMap, names::RECORD)], [keeps_data; 2]);
        prop_assert!(!model.look().is_running());
        prop_assert_eq!(matches!(end, Some(Step::Stuck(_))), deletes && own(true));
        prop_assert!(model.stopped.is_sorted(), "{:?}", model.stopped);
    }

    #[test]
    fn prune_never_takes_a_members_claim(shape in shapes(), mounted in prop::collection::btree_set(0u32..5, 0..2)) {
        let mut model = Model::new(&shape);
        let before = model.claims();
        let names = mounted.iter().map(|ordinal| format!("etcd-data-etcd-{ordinal}")).collect();
        let proposal = volumes::prune(None, &names, &model.look()).unwrap();
        prop_assert_eq!(run(&mut model, &proposal, 1000), Some(Step::Done));
        let stays = |ordinal: u32, claim: &ClaimShape| ordinal == 0 || claim.foreign || claim.shared || mounted.contains(&ordinal) || shape.protected || shape.record_lost;
        let expected: BTreeSet<_> = before.into_iter().zip((0..).zip(&shape.claims)).filter(|(_, (ordinal, claim))| stays(*ordinal, claim)).map(|(name, _)| name).collect();
        prop_assert_eq!(model.claims(), expected);
    }

    #[test]
    fn the_guard_lets_nothing_destroy_what_is_to_stay(shape in shapes()) {
        prop_assume!(shape.claims.iter().any(|claim| !claim.foreign));
        let model = Model::new(&shape);
        let (seen, proposal) = (model.look(), deinit(&model, Some(Policy::RETAIN)).unwrap());
        for object in model.objects.clone() {
            let action = Action::Delete(object.handle(), Manner::Cascade);
            let mut after = model.clone();
            after.perform(&action);
            let harms = after.claims() != model.claims() || !after.has(Kind::Secret, names::KEYS);
            prop_assert!(!harms || guard::check(&proposal.intents[0], &seen, &action).is_err(), "{action}");
        }
    }
}
