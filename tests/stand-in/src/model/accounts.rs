//! Users, roles and sessions.

use std::collections::BTreeMap;

use md5::{Digest, Md5};
use serde::{Deserialize, Serialize};

use super::{ErrorCode, Model, Reply, SpaceId, Write};
use crate::Addr;

const GOD: i32 = 1;

/// Who may sign in, and who has.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Accounts {
    /// By name.
    pub users: BTreeMap<String, Account>,
    /// The user of each session, by its id. A session outlasts its user.
    pub sessions: BTreeMap<i64, String>,
}

/// One user.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Account {
    /// The hash of its password.
    pub hash: String,
    /// Its role in each space: 1 is GOD, 2 ADMIN, 3 DBA, 4 USER and 5 GUEST.
    pub roles: BTreeMap<SpaceId, i32>,
}

impl Default for Accounts {
    fn default() -> Self {
        let root = Account { hash: Self::hash("nebula"), roles: [(0, GOD)].into() };
        Self { users: [("root".into(), root)].into(), sessions: BTreeMap::new() }
    }
}

impl Accounts {
    /// A password as metad stores it.
    pub fn hash(password: &str) -> String {
        hex::encode(Md5::digest(password))
    }

    /// Whether that user exists and has that password.
    pub fn accepts(&self, user: &str, password: &str) -> bool {
        self.users.get(user).is_some_and(|account| account.hash == Self::hash(password))
    }

    fn user(&mut self, name: &str) -> Reply<&mut Account> {
        Ok(self.users.get_mut(name).ok_or(ErrorCode::UserNotFound)?)
    }
}

impl Model {
    /// The accounts in the catalogue.
    pub fn accounts(&self) -> &Accounts {
        &self.catalogue.accounts
    }

    /// The same, to change them as someone would in nGQL.
    pub fn accounts_mut(&mut self) -> &mut Accounts {
        &mut self.catalogue.accounts
    }

    /// `listUsers`, `getUserRoles` and `listSessions`.
    pub fn read_accounts(&self, metad: &Addr) -> Reply<&Accounts> {
        self.admit_read(metad).map(|()| self.accounts())
    }

    fn write_accounts(
        &mut self,
        metad: &Addr,
        change: impl FnOnce(&mut Accounts) -> Reply<()>,
    ) -> Reply<()> {
        self.write(metad, Write::Accounts, |model| change(model.accounts_mut()))
    }

    /// `createUser`.
    pub fn create_user(&mut self, metad: &Addr, user: &str, hash: String) -> Reply<()> {
        self.write_accounts(metad, |accounts| {
            if accounts.users.contains_key(user) {
                return Err(ErrorCode::Existed.into());
            }
            accounts.users.insert(user.into(), Account { hash, ..Account::default() });
            Ok(())
        })
    }

    /// `alterUser`.
    pub fn alter_user(&mut self, metad: &Addr, user: &str, hash: String) -> Reply<()> {
        self.write_accounts(metad, |accounts| accounts.user(user).map(|it| it.hash = hash))
    }

    /// `dropUser`.
    pub fn drop_user(&mut self, metad: &Addr, user: &str) -> Reply<()> {
        self.write_accounts(metad, |accounts| {
            accounts.users.remove(user).map(drop).ok_or(ErrorCode::UserNotFound.into())
        })
    }

    /// `grantRole`.
    pub fn grant_role(&mut self, metad: &Addr, user: &str, space: SpaceId, role: i32) -> Reply<()> {
        let exists = self.space(space).map(drop).ok_or(ErrorCode::SpaceNotFound);
        self.write_accounts(metad, |accounts| {
            exists?;
            accounts.user(user)?.roles.insert(space, role);
            Ok(())
        })
    }

    /// `revokeRole`.
    pub fn revoke_role(
        &mut self,
        metad: &Addr,
        user: &str,
        space: SpaceId,
        role: i32,
    ) -> Reply<()> {
        self.write_accounts(metad, |accounts| {
            let roles = &mut accounts.user(user)?.roles;
            if *roles.get(&space).ok_or(ErrorCode::RoleNotFound)? != role {
                return Err(ErrorCode::ImproperRole.into());
            }
            roles.remove(&space);
            Ok(())
        })
    }

    /// `removeSession`. Returns those that existed.
    pub fn remove_sessions(&mut self, metad: &Addr, ids: &[i64]) -> Reply<Vec<i64>> {
        self.write(metad, Write::Accounts, |model| {
            let sessions = &mut model.accounts_mut().sessions;
            Ok(ids.iter().copied().filter(|id| sessions.remove(id).is_some()).collect())
        })
    }
}
