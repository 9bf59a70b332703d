//! Gives root and the declared users their passwords and roles, and drops the ones that have left.

use std::collections::{BTreeMap, BTreeSet};

use nebula_crds::ROOT;
use nebula_meta_client::proto::{Account, Accounts, Role};

use super::{passwords, planner::Planner};
use crate::{
    facts::{Catalogue, Password},
    plan::{
        list::List,
        reason::Reason,
        rules::{
            action::{Action, SpaceRef},
            only_ours,
        },
    },
};

/// Returns whether graphd may be created: not while it could accept the default password.
pub(super) fn keep(p: &mut Planner<'_>, catalogue: Option<&Catalogue>) -> bool {
    let Some(facts) = passwords::review(p) else { return p.desired.spec.auth.is_none() };
    let (catalogue, accounts) = match catalogue.zip(facts.in_metad.as_ref()) {
        Some((catalogue, Ok(accounts))) => (catalogue, accounts),
        Some((_, Err(error))) => {
            p.report(Reason::AccountsUnread(error.clone()));
            return false;
        }
        None => return false,
    };
    let mut changing = BTreeSet::new();
    let former = p.ledger.created_users.clone();
    for user in facts.passwords.keys().chain(&former).collect::<BTreeSet<_>>() {
        let actions = match (facts.passwords.get(user), accounts.users.get(user)) {
            (Some(password), account) => set_up(p, catalogue, user, password, account),
            (None, Some(_)) => only_ours::drop_user(p, user).into_iter().collect(),
            (None, None) => {
                p.ledger.created_users.remove(user);
                continue;
            }
        };
        if actions.iter().any(|action| takes_rights_away(action, accounts)) {
            p.ledger.sign_outs.insert(user.clone(), 0);
        }
        changing.extend((!actions.is_empty()).then(|| user.clone()));
        p.act_in_order(actions);
    }
    await_graphds(p, accounts, &changing);
    warn_of_roles_without_a_space(p, catalogue);

    // Someone may have declared the default password, and is then taken at their word.
    let is_declared = matches!(facts.passwords.get(ROOT), Some(Password::Usable { .. }));
    accounts.users.get(ROOT).is_some_and(|root| {
        !accounts.root_has_default_password || (is_declared && root.password_matches)
    })
}

fn set_up(
    p: &mut Planner<'_>,
    catalogue: &Catalogue,
    user: &str,
    password: &Password,
    account: Option<&Account>,
) -> Vec<Action> {
    let mut actions = Vec::new();
    match (password, account) {
        (Password::Usable { .. }, Some(account)) if !account.password_matches => {
            actions.push(Action::SetPassword { user: user.into() });
        }
        (_, Some(_)) => {}
        (_, None) if user == ROOT => {
            p.report(Reason::AccountsUnread("metad has no root; restart its leader".into()));
        }
        (Password::Usable { .. }, None) => {
            p.ledger.created_users.insert(user.into());
            actions.push(Action::CreateUser { user: user.into() });
        }
        (_, None) => return actions,
    }
    let Some(declared) = p.desired.spec.users().iter().find(|it| it.name == user) else {
        return actions;
    };
    let wanted = declared.roles.iter().flatten();
    let wanted: BTreeMap<_, _> = wanted
        .filter_map(|it| Some((&it.space, Role::from_str_name(&format!("ROLE_{}", it.role))?)))
        .collect();
    for space in &catalogue.spaces {
        let actual = account.and_then(|account| account.get_roles(space.id));
        let wanted = wanted.get(&space.name).copied();
        if wanted != actual {
            let (user, space) = (user.to_owned(), SpaceRef::to(space));
            actions.extend(match wanted {
                Some(role) => Some(Action::GrantRole { user, space, role }),
                None => actual.map(|role| Action::RevokeRole { user, space, role }),
            });
        }
    }
    actions
}

/// A grant does so if it takes the place of another role.
fn takes_rights_away(action: &Action, accounts: &Accounts) -> bool {
    match action {
        Action::DropUser { .. } | Action::RevokeRole { .. } => true,
        Action::GrantRole { user, space, .. } => {
            accounts.users.get(user).is_some_and(|account| account.roles.contains_key(&space.id))
        }
        _ => false,
    }
}

/// A change is done once every graphd has heard of it. A session keeps the roles that it began with,
/// even when its user is dropped, so the sessions that began before then are ended.
fn await_graphds(p: &mut Planner<'_>, accounts: &Accounts, changing: &BTreeSet<String>) {
    let mut changed = std::mem::take(&mut p.ledger.changed_users);
    changed
        .retain(|user| !changing.contains(user) && !p.graphds_have_heard(("changed user", user)));
    changed.extend(changing.iter().cloned());

    let mut sign_outs = std::mem::take(&mut p.ledger.sign_outs);
    sign_outs.retain(|user, newest| {
        if changed.contains(user) {
            return true;
        }
        let mut ids = accounts.sessions.get(user).map(|it| it.ids.clone()).unwrap_or_default();
        if *newest == 0 {
            *newest = ids.iter().copied().max().unwrap_or(0);
        }
        ids.retain(|id| id <= newest);
        let has_any = !ids.is_empty();
        p.act_in_order(has_any.then(|| Action::EndSessions { user: user.clone(), ids }));
        has_any
    });
    let users: BTreeSet<_> = changed.iter().chain(sign_outs.keys()).cloned().collect();
    if !users.is_empty() {
        p.report(Reason::SettingAccounts(users.into_iter().collect()));
    }
    (p.ledger.changed_users, p.ledger.sign_outs) = (changed, sign_outs);
}

/// An application may create its own space once the cluster is Ready, so this holds up nothing.
fn warn_of_roles_without_a_space(p: &mut Planner<'_>, catalogue: &Catalogue) {
    let spec = &p.cluster.desired.spec;
    let named = spec.users().iter().flat_map(|user| user.roles.iter().flatten());
    let mut spaces: BTreeSet<_> = named.map(|role| &role.space).collect();
    spaces.retain(|name| {
        catalogue.space_named(name).is_none()
            && spec.spaces.iter().flatten().all(|declared| declared.name != **name)
    });
    let spaces: List = spaces.iter().map(|name| format!("`{name:.128}`")).collect();
    if !spaces.0.is_empty() {
        p.report(Reason::RolesWait(spaces));
    }
}
