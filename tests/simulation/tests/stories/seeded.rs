//! Two thousand stories made from seeds.

use std::{ops::ControlFlow, thread};

use nebula_simulation::search;

const RUNS: u64 = 2000;

#[test]
fn seeded_stories_keep_every_rule() {
    let (threads, mut failure) = (thread::available_parallelism().map_or(1, usize::from), None);

    let stats = search(0..RUNS, threads, |first| {
        failure.get_or_insert(first);
        ControlFlow::Break(())
    });

    if let Some(failure) = failure {
        let seed = failure.story.seed;
        panic!("{}\nfor a trace, run `simulate --seed {seed}`", failure.shrunk());
    }
    assert_eq!(stats.runs, RUNS);
    assert!(stats.ready > RUNS * 9 / 10, "too few stories can be repaired: {stats:?}");
}
