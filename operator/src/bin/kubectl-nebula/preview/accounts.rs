//! Keeps users and spaces out of a forecast: status has too little of them to compare.

use std::sync::Arc;

use nebula_crds::{NebulaCluster, NebulaClusterSpec, ROOT};
use nebula_meta_client::proto::{Account, Accounts};
use nebula_operator::{facts::Observed, live::fold::ClusterObject};

/// Returns a caveat if the change has any. `auth` itself stays, because it restarts graphd.
pub(super) fn leave_accounts_out(
    wanted: &mut NebulaCluster,
    live: Option<&ClusterObject>,
) -> Option<String> {
    let declared = |spec: &NebulaClusterSpec| (spec.auth.clone(), spec.spaces.clone());
    let before = live.and_then(|live| live.parse().ok()).map(|live| declared(&live.spec));
    let is_changed = before.unwrap_or_default() != declared(&wanted.spec);
    // An invalid entry stays, so that the plan is refused for it.
    if wanted.spec.validate(wanted.metadata.name.as_deref().unwrap_or_default()).is_empty() {
        wanted.spec.spaces = None;
        wanted.spec.auth.iter_mut().for_each(|auth| auth.users = None);
    }
    is_changed.then(|| "The steps for passwords, users and spaces are not shown.".into())
}

pub(super) fn take_root_as_set(seen: &mut Observed) {
    let users = [(ROOT.to_owned(), Account::default())].into();
    seen.extra.accounts.in_metad = Some(Ok(Accounts { users, ..Accounts::default() }));
    Arc::make_mut(&mut seen.status).ledger.created_users.clear();
}
