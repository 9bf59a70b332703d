//! The proof that a safety rule has allowed an action.

use crate::plan::assess::Cluster;

/// Every action that can lose data or take a pod away holds one, and only `rules` can make one. So
/// an operation that forgets to ask the rules does not compile:
///
/// ```compile_fail,E0423
/// use nebula_operator::plan::{Action, Permit};
/// let _ = Action::DropHost { ordinal: 0, permit: Permit(()) };
/// ```
///
/// ```compile_fail,E0624
/// let _ = nebula_operator::plan::Permit::grant;
/// ```
///
/// Such an action can only be passed on:
///
/// ```
/// use nebula_operator::plan::{Action, Permit};
/// let _ = |permit: Permit| Action::DropHost { ordinal: 0, permit };
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Permit(());

impl Permit {
    /// A plan with a permit is made again from live reads, and only that second plan is executed.
    pub(super) fn grant(cluster: &Cluster<'_>) -> Self {
        cluster.asked.has_permit.set(true);
        Self(())
    }
}
