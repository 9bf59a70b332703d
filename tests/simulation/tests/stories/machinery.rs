//! The simulation itself.

use std::{fs, path::Path};

use nebula_simulation::{
    Component::Storaged, Failure, Rule, Setup, Step::*, Story, mutation_check::MUTATIONS,
    shared::STORIES,
};

#[test]
fn a_seed_always_tells_the_same_story() {
    for seed in 0..10 {
        assert_eq!(Story::random(seed).run(), Story::random(seed).run());
    }
}

/// No ordinary story has a pod of that ordinal, so the step panics.
#[test]
fn a_failure_shrinks_to_the_steps_that_matter() {
    let setup = Setup::hosts(3).zones(3).space("orders", 4, 3).retain();
    let story = setup.then([Scale(4), Wait(20), Kill(Storaged, 99), Scale(3)]).seed(7);
    let violation = story.run().unwrap_err();
    assert_eq!(violation.rule, Rule::NoPanic);

    let shrunk = Failure { story, violation }.shrunk().story;

    assert_eq!(
        shrunk.to_string(),
        "Setup::hosts(3)\n    .then([Kill(Storaged, 99)])\n    .seed(7)"
    );
}

#[test]
fn shared_stories_end_alike_whatever_the_timing() {
    let ends = STORIES.map(|story| {
        let end = story.simulate(0);
        (1..10).for_each(|seed| assert_eq!(story.simulate(seed), end, "{}", story.name));
        (end.hosts.len(), end.claims.len(), end.degraded)
    });

    let refused = Some("TooFewHosts".to_owned());
    assert_eq!(ends, [(3, 3, None), (4, 4, None), (5, 6, None), (3, 3, refused)]);
}

#[test]
fn each_guard_that_is_to_be_disabled_is_found_exactly_once() {
    let planner = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../operator/src");
    for mutation in MUTATIONS {
        let source = fs::read_to_string(planner.join(mutation.file)).unwrap();
        assert!(mutation.apply(&source, "true").is_some(), "{mutation:?}");
    }
}
