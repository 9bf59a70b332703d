//! Generates root's Secret, and says what is wrong with any Secret, or open to anyone.

use std::collections::BTreeMap;

use nebula_crds::{Component::Graphd, ROOT};

use super::planner::Planner;
use crate::{
    desired::talks_tls,
    facts::{AccountFacts, Need, Password},
    plan::{list::List, reason::Reason, rules::action::Action},
};

/// `None` without `auth`.
pub(super) fn review<'a>(p: &mut Planner<'a>) -> Option<&'a AccountFacts> {
    let spec = &p.cluster.desired.spec;
    p.ledger.has_root_secret &= spec.generates_password();
    if spec.auth.is_none() {
        warn_of_open_root(p);
        return None;
    }
    // Only the enterprise edition checks client certificates, and only it takes this Secret.
    let checks_clients = talks_tls(spec)
        && spec.ssl_certs.as_ref().is_some_and(|certs| certs.client_ca_secret.is_some());
    if spec.network_policy.is_none() && !checks_clients {
        p.report(Reason::MetadOpen);
    }
    let facts = &p.cluster.read(Need::Accounts)?.accounts;
    let (mut trimmed, mut problems) = (List::default(), BTreeMap::<_, List>::new());
    for (user, secret) in spec.password_secrets(&p.desired.names.cluster) {
        let is_generated = user == ROOT && spec.generates_password();
        let problem = match facts.passwords.get(&user) {
            None => continue,
            Some(Password::Usable { had_line_break }) => {
                p.ledger.has_root_secret |= is_generated;
                trimmed.0.extend(had_line_break.then_some(user));
                continue;
            }
            Some(Password::Unread(error)) => {
                p.report(Reason::AccountsUnread(format!("Secret {}: {error}", secret.name)));
                continue;
            }
            Some(Password::NoSecret) if is_generated && !p.ledger.has_root_secret => {
                p.act(Action::GenerateRootSecret);
                p.report(Reason::SettingAccounts(List(vec![user])));
                continue;
            }
            // Applications may still be using the password of a generated Secret that is lost.
            Some(Password::NoSecret) => format!(
                "there is no Secret {}; create it, with the key `{}`",
                secret.name, secret.key
            ),
            Some(Password::Unusable(problem)) => problem.clone(),
        };
        problems.entry(problem).or_default().0.push(user);
    }
    for (problem, users) in problems {
        p.report(Reason::PasswordUnusable { users, problem });
    }
    if !trimmed.0.is_empty() {
        p.report(Reason::PasswordTrimmed(trimmed));
    }
    Some(facts)
}

fn warn_of_open_root(p: &mut Planner<'_>) {
    if !p.desired.spec.config(Graphd).is_on("enable_authorize") {
        return p.report(Reason::RootOpen("anyone can sign in as root, with any password"));
    }
    let accounts =
        p.read(Need::Accounts).and_then(|it| it.accounts.in_metad.as_ref()?.as_ref().ok());
    if accounts.is_some_and(|accounts| accounts.root_has_default_password) {
        p.report(Reason::RootOpen("root still has the password that NebulaGraph ships with"));
    }
}
