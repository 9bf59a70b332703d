//! The promises about declared users and spaces.

use nebula_crds::{
    Component::{Graphd, Storaged},
    ROOT,
};
use nebula_operator::plan::Action;

use super::{Rule::*, Verdict};
use crate::{
    manifest::{APP, DECLARED, ordinal_of},
    world::World,
};

impl World {
    pub(super) fn judge_accounts(&self, action: &Action, raced: bool) -> Verdict {
        let declared = self.resource.manifest.declared;
        match action {
            Action::CreateWorkload { component: Graphd, .. } => PasswordFirst.demands(
                declared.is_none() || !self.nebula.accounts().accepts(ROOT, "nebula"),
                "graphd was started while root has the default password",
            ),
            Action::CreateSpace { .. } if !raced => {
                let hosts = self.nebula.hosts().filter(|host| host.online);
                let mut ours = hosts.filter_map(|host| ordinal_of(Storaged, host.addr));
                let leaving = ours.find(|ordinal| {
                    let claim = self.kubernetes.data_claim((Storaged, *ordinal));
                    *ordinal >= self.wanted(Storaged) || claim.is_some_and(|it| it.terminating)
                });
                DrainFirst
                    .demands(leaving.is_none(), format_args!("a space was put on {leaving:?}"))
            }
            Action::DropUser { user, .. } => OnlyOurs.demands(
                user == APP && declared == Some(None),
                format_args!("user `{user}` was dropped"),
            ),
            _ => Ok(()),
        }
    }

    /// The first difference between the accounts and a spec that has settled.
    pub(super) fn accounts_differ(&self) -> Option<String> {
        let (role, accounts) = (self.resource.manifest.declared?, self.nebula.accounts());
        let Some(space) = self.nebula.spaces().find(|space| space.name == DECLARED) else {
            return Some("the declared space is missing".into());
        };
        let number = |role| (2..).zip(["ADMIN", "DBA", "USER", "GUEST"]).find(|it| it.1 == role);
        let roles = role.and_then(number).map(|(number, _)| [(space.id, number)].into());
        let mut users = [Some(ROOT), role.map(|_| APP)].into_iter().flatten();
        // A session that began before its user had any role has no right to lose.
        let is_stale = |id: &i64| {
            let its_own = &self.secrets.session_roles[id];
            roles.as_ref().is_none_or(|roles| its_own != roles && !its_own.is_empty())
        };
        let is_right = accounts.users.get(APP).map(|app| &app.roles) == roles.as_ref()
            && users.all(|user| accounts.accepts(user, &self.secrets.password_of(user)))
            && !accounts.sessions.keys().any(is_stale);
        (!is_right).then(|| format!("the accounts are {accounts:?}"))
    }
}
