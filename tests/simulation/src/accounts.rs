//! The Secrets of `auth`, and the operator's reads and writes of accounts and spaces.

use std::collections::BTreeMap;

use nebula_crds::ROOT;
use nebula_meta_client::proto::{self, Account};
use nebula_operator::{
    facts::{AccountFacts, Password},
    plan::Action,
};
use nebula_stand_in::{Accounts, Addr, Reply, SpaceSpec};

use crate::{
    Step,
    manifest::APP,
    world::{Resource, World},
};

#[derive(Default)]
pub(crate) struct Secrets {
    pub has_root: bool,
    rotations: u32,
    /// The roles that each session began with, which it keeps.
    pub session_roles: BTreeMap<i64, BTreeMap<i32, i32>>,
}

impl Secrets {
    pub(crate) fn password_of(&self, user: &str) -> String {
        format!("{user} {}", self.rotations)
    }
}

impl World {
    /// Returns false if the step is of another kind.
    pub(crate) fn befall_accounts(&mut self, step: Step) -> bool {
        match step {
            Step::Rotate => self.secrets.rotations += 1,
            Step::SignIn => {
                let (accounts, sessions) =
                    (self.nebula.accounts_mut(), &mut self.secrets.session_roles);
                if let Some(account) = accounts.users.get(APP) {
                    let id = sessions.keys().last().map_or(1, |last| last + 1);
                    sessions.insert(id, account.roles.clone());
                    accounts.sessions.insert(id, APP.into());
                }
            }
            _ => return false,
        }
        true
    }

    pub(crate) fn read_accounts(&self, resource: &Resource) -> AccountFacts {
        let (ledger, mut facts) = (&resource.status.ledger, AccountFacts::default());
        for user in resource.desired.spec.password_secrets("g").into_keys() {
            let state = match user == ROOT && !self.secrets.has_root {
                true => Password::NoSecret,
                false => Password::Usable { had_line_break: false },
            };
            facts.passwords.insert(user, state);
        }
        let (all, mut found) = (self.nebula.accounts(), proto::Accounts::default());
        for user in facts.passwords.keys().chain(&ledger.created_users) {
            let Some(account) = all.users.get(user) else { continue };
            let password_matches = all.accepts(user, &self.secrets.password_of(user));
            found
                .users
                .insert(user.clone(), Account { password_matches, roles: account.roles.clone() });
        }
        for (id, user) in all.sessions.iter().filter(|it| ledger.sign_outs.contains_key(it.1)) {
            found.sessions.entry(user.clone()).or_default().ids.push(*id);
        }
        found.root_has_default_password = all.accepts(ROOT, "nebula");
        facts.generated_secret = self.secrets.has_root.then(|| "secret".into());
        facts.in_metad = self.answering_metad().map(|_| Ok(found));
        facts
    }

    pub(crate) fn write_accounts(&mut self, metad: &Addr, action: &Action) -> Reply<()> {
        let (nebula, secrets) = (&mut self.nebula, &self.secrets);
        let hash = |user| Accounts::hash(&secrets.password_of(user));
        match action {
            Action::CreateSpace { space, .. } => {
                let partitions = space.partitions.map_or(0, |count| count as usize);
                nebula.create_space(metad, SpaceSpec::new(&space.name, partitions, 1)).map(drop)
            }
            Action::CreateUser { user } => nebula.create_user(metad, user, hash(user)),
            Action::SetPassword { user } => nebula.alter_user(metad, user, hash(user)),
            Action::DropUser { user, .. } => nebula.drop_user(metad, user),
            Action::GrantRole { user, space, role } => {
                nebula.grant_role(metad, user, space.id, *role as i32)
            }
            Action::RevokeRole { user, space, role } => {
                nebula.revoke_role(metad, user, space.id, *role as i32)
            }
            Action::EndSessions { ids, .. } => nebula.remove_sessions(metad, ids).map(drop),
            _ => panic!("no story calls for {action:?}"),
        }
    }
}
