//! Users, their roles and their sessions. The hashes that metad hands out go no further than here.

use std::collections::BTreeMap;

use md5::{Digest, Md5};

use super::{
    Gateway,
    replies::payload,
    requests::{Request, fields, read, write},
};
use crate::{proto::*, thrift::Reply};

const ROOT: &str = "root";
const DEFAULT_PASSWORD: &str = "nebula";

/// Marks each request that comes over a socket on which accounts are not served.
#[derive(Clone)]
pub(crate) struct NoAccounts;

/// The message of a request about accounts, if its sender may ask that.
pub(super) fn admitted<T>(request: tonic::Request<T>) -> Result<T, Failure> {
    match request.extensions().get::<NoAccounts>() {
        None => Ok(request.into_inner()),
        Some(NoAccounts) => Err(Failure::bad_request(
            "this gateway does not serve accounts; start it with mutual TLS and --serve-accounts",
        )),
    }
}

/// A password as metad stores it.
fn hash(password: &str) -> String {
    hex::encode(Md5::digest(password))
}

pub(super) fn list_users() -> Request {
    read("listUsers", fields())
}

pub(super) fn get_roles(user: &str) -> Request {
    read("getUserRoles", fields().text(1, user))
}

pub(super) fn list_sessions() -> Request {
    read("listSessions", fields())
}

pub(super) fn create_user(Credentials { user, password }: &Credentials) -> Request {
    write("createUser", fields().text(1, user).text(2, &hash(password)).bool(3, false))
}

pub(super) fn set_password(Credentials { user, password }: &Credentials) -> Request {
    write("alterUser", fields().text(1, user).text(2, &hash(password)))
}

/// A metad that starts and finds no GOD creates root again, with the default password.
pub(super) fn drop_user(user: &str) -> Result<Request, Failure> {
    if user == ROOT {
        return Err(Failure::bad_request("root cannot be dropped"));
    }
    Ok(write("dropUser", fields().text(1, user).bool(2, true)))
}

pub(super) fn change_role(method: &'static str, grant: &Grant) -> Result<Request, Failure> {
    if matches!(grant.role(), Role::Unknown | Role::God) {
        return Err(Failure::bad_request("the role must be ADMIN, DBA, USER or GUEST"));
    }
    let role = fields().text(1, &grant.user).i32(2, grant.space).i32(3, grant.role);
    Ok(write(method, fields().nested(1, &role)))
}

pub(super) fn end_sessions(ids: &[i64]) -> Request {
    write("removeSession", fields().i64s(1, ids))
}

/// The users that were asked for, without their roles. Names are compared as bytes, because a user
/// that someone else made need not have a name in UTF-8.
pub(super) fn users(reply: &Reply, asked: &[Credentials]) -> Result<Accounts, Failure> {
    let mut accounts = Accounts::default();
    for entry in payload(reply)?.entries()? {
        let (name, stored) = entry?;
        let (name, stored) = (name.bytes()?, stored.bytes()?);
        let is = |password: &str| stored == hash(password).as_bytes();
        accounts.root_has_default_password |= name == ROOT.as_bytes() && is(DEFAULT_PASSWORD);
        if let Some(given) = asked.iter().find(|given| given.user.as_bytes() == name) {
            let account = Account { password_matches: is(&given.password), ..Account::default() };
            accounts.users.insert(given.user.clone(), account);
        }
    }
    Ok(accounts)
}

pub(super) fn roles(reply: &Reply) -> Result<BTreeMap<i32, i32>, Failure> {
    let mut roles = BTreeMap::new();
    for item in payload(reply)?.items()? {
        let item = item?;
        roles.insert(item.field(2)?.i32()?, item.field(3)?.i32()?);
    }
    Ok(roles)
}

pub(super) fn sessions(
    reply: &Reply,
    of: &[String],
) -> Result<BTreeMap<String, Sessions>, Failure> {
    let mut found = BTreeMap::<_, Sessions>::new();
    for session in payload(reply)?.items()? {
        let session = session?;
        let name = session.field(4)?.bytes()?;
        if let Some(user) = of.iter().find(|user| user.as_bytes() == name) {
            found.entry(user.clone()).or_default().ids.push(session.field(1)?.i64()?);
        }
    }
    Ok(found)
}

impl Gateway {
    pub(super) async fn read_accounts(&self, asked: &AccountsRequest) -> Result<Accounts, Failure> {
        let mut accounts = users(&self.ask_meta(&list_users()).await?, &asked.users)?;
        for (user, account) in &mut accounts.users {
            account.roles = roles(&self.ask_meta(&get_roles(user)).await?)?;
        }
        if !asked.sessions_of.is_empty() {
            accounts.sessions =
                sessions(&self.ask_meta(&list_sessions()).await?, &asked.sessions_of)?;
        }
        Ok(accounts)
    }
}
