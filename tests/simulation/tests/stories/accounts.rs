//! Declared users and spaces among the other operations.

use nebula_operator::plan::Action;
use nebula_simulation::{Moment::*, Setup, Step, Step::*};

use crate::finding;

#[test]
fn accounts_end_as_declared_whichever_write_goes_wrong() {
    let story = [
        Declare(Some("DBA")),
        Until(Ready),
        SignIn,
        Rotate,
        Declare(Some("GUEST")),
        Until(Ready),
        SignIn,
        Declare(None),
    ];
    let mut calm = Setup::hosts(3).start();
    let before = calm.writes();
    let writes = u32::try_from(calm.take(story).settle().writes() - before).unwrap();
    assert!(writes > 20, "the story has only {writes} writes");

    for mishap in [CrashAfter as fn(u32) -> Step, LoseReply, LoseRequest] {
        for nth in 1..=writes {
            let mut cluster = Setup::hosts(3).start();
            cluster.take([mishap(nth)]).take(story).settle();
            let accounts = cluster.nebula().accounts();
            assert!(accounts.users.keys().eq(["root"]), "{:?}", mishap(nth));
            assert!(accounts.sessions.is_empty(), "{:?}", mishap(nth));
        }
    }
}

#[test]
fn a_space_waits_for_a_scale_in_and_no_data_of_it_moves() {
    let mut cluster = Setup::hosts(5).space("orders", 10, 3).start();
    cluster.take([Scale(3), Declare(None), Until(DataMoves)]);
    assert!(finding(&cluster, "CreatingSpaces").contains("g-storaged-[3-4] to leave"));
    let actions = cluster.settle().new_actions();
    let mut moved = actions.iter().filter_map(|action| match action {
        Action::MoveData { space, .. } => Some(&space.name),
        _ => None,
    });
    assert!(moved.all(|space| space == "orders") && cluster.nebula().spaces().count() == 2);
}
