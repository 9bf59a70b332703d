//! The methods about users, roles and sessions.

use thrift::protocol::TType;

use super::{
    Value,
    methods::{Fault, Request, Response, excuse, executed, respond, rows},
};
use crate::ErrorCode;

impl Request<'_> {
    pub(super) fn serve_accounts(self, method: &str) -> Response {
        let Self { model, metad, fields, .. } = self;
        let (first, second) = (fields.field(1), fields.field(2));
        let (user, space, role) =
            (first.field(1).text(), first.field(2).int(), first.field(3).int());
        let written = match method {
            "listUsers" => {
                let map = |entries| Value::Map(TType::String, TType::String, entries);
                let users = model.read_accounts(metad).map(|all| {
                    map(all
                        .users
                        .iter()
                        .map(|(name, it)| (name.into(), (&it.hash).into()))
                        .collect())
                });
                return respond(users, map(Vec::new()));
            }
            "getUserRoles" => {
                let roles = model.read_accounts(metad).and_then(|all| {
                    Ok(&all.users.get(&first.text()).ok_or(ErrorCode::UserNotFound)?.roles)
                });
                return rows(roles, |(space, role)| {
                    Value::of([(1, first.clone()), (2, (*space).into()), (3, (*role).into())])
                });
            }
            // A session has only the fields that the operator reads.
            "listSessions" => {
                let sessions = model.read_accounts(metad).map(|all| &all.sessions);
                return rows(sessions, |(id, user)| {
                    Value::of([(1, Value::I64(*id)), (4, user.into())])
                });
            }
            "removeSession" => {
                let id = |id: &Value| if let Value::I64(id) = id { *id } else { 0 };
                let ids: Vec<_> = first.items().iter().map(id).collect();
                let list = |ids: Vec<i64>| Value::list(TType::I64, ids.into_iter().map(Value::I64));
                return respond(model.remove_sessions(metad, &ids).map(list), list(Vec::new()));
            }
            "createUser" => {
                let created = model.create_user(metad, &first.text(), second.text());
                excuse(created, ErrorCode::Existed, fields.field(3))
            }
            "alterUser" => model.alter_user(metad, &first.text(), second.text()),
            "dropUser" => {
                excuse(model.drop_user(metad, &first.text()), ErrorCode::UserNotFound, second)
            }
            "grantRole" => model.grant_role(metad, &user, space, role),
            "revokeRole" => model.revoke_role(metad, &user, space, role),
            _ => return Err(Fault::UnknownMethod),
        };
        executed(written, None)
    }
}
