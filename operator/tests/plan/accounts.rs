//! Passwords, users and roles.

use std::{sync::Arc, time::Duration};

use nebula_crds::Component::{Graphd, Metad, Storaged};
use nebula_meta_client::proto::{Account, Accounts, Role, Sessions};
use nebula_operator::{
    facts::Password,
    plan::{
        Action,
        Severity::{Degraded, Notice, Progressing},
    },
};
use serde_json::{Value, json};

use crate::cluster::{Cluster, SPACE};

const USABLE: Password = Password::Usable { had_line_break: false };

fn app(roles: Value) -> Value {
    let secret = json!({ "name": "app", "key": "password" });
    json!({ "auth": { "users": [{ "name": "app", "passwordSecret": secret, "roles": roles }] } })
}

/// root and `app`, which the operator created and is DBA of `orders`, are as declared.
fn settled() -> Cluster {
    let mut cluster = Cluster::running(json!({ "networkPolicy": {} }), 3);
    cluster.edit(app(json!([{ "space": "orders", "role": "DBA" }])));
    let account = |roles| Account { password_matches: true, roles };
    let users = [("root", [(0, Role::God.into())]), ("app", [(SPACE, Role::Dba.into())])];
    let users = users.map(|(name, roles)| (name.to_owned(), account(roles.into()))).into();
    let facts = &mut cluster.seen.extra.accounts;
    facts.passwords = ["root", "app"].map(|user| (user.into(), USABLE)).into();
    facts.in_metad = Some(Ok(Accounts { users, ..Accounts::default() }));
    Arc::make_mut(&mut cluster.seen.status).ledger.created_users.insert("app".into());
    store_ledger(&mut cluster);
    cluster
}

fn in_metad(cluster: &mut Cluster) -> &mut Accounts {
    cluster.seen.extra.accounts.in_metad.as_mut().unwrap().as_mut().unwrap()
}

fn store_ledger(cluster: &mut Cluster) {
    Arc::make_mut(&mut cluster.seen.status).ledger = cluster.plan().ledger;
}

fn undeclare_app(cluster: &mut Cluster) {
    cluster.edit(json!({ "auth": { "users": [] } }));
    cluster.seen.extra.accounts.passwords.remove("app");
}

#[test]
fn settled_accounts_need_nothing_and_each_drift_needs_one_write() {
    let plan = settled().plan();
    assert_eq!((plan.steps, plan.reasons), (vec![], vec![]));
    type Drift = fn(&mut Account);
    for (drift, action) in [
        ((|app| app.password_matches = false) as Drift, "SetPassword"),
        (|app| app.roles.clear(), "GrantRole"),
        (|app| _ = app.insert_roles(SPACE, Role::Admin), "GrantRole"),
    ] {
        let mut cluster = settled();
        drift(in_metad(&mut cluster).users.get_mut("app").unwrap());
        assert_eq!(cluster.actions(), [action]);
        cluster.assert_says(Progressing, "SettingAccounts", &["app"]);
    }
    let mut cluster = settled();
    cluster.edit(app(json!([{ "space": "ordrs", "role": "DBA" }])));
    assert_eq!(cluster.actions(), ["RevokeRole"]);
    cluster.assert_says(Notice, "RolesWait", &["`ordrs`"]);
}

#[test]
fn only_a_user_that_the_operator_created_is_dropped() {
    let mut cluster = settled();
    undeclare_app(&mut cluster);
    assert_eq!(cluster.actions(), ["DropUser"]);
    Arc::make_mut(&mut cluster.seen.status).ledger.created_users.clear();
    assert_eq!(cluster.actions(), [""; 0]);

    let mut cluster = settled();
    Arc::make_mut(&mut cluster.seen.status).ledger.created_users.clear();
    in_metad(&mut cluster).users.get_mut("app").unwrap().password_matches = false;
    assert!(cluster.plan().ledger.created_users.is_empty(), "a user made by hand became ours");
}

#[test]
fn the_sessions_of_a_lost_role_end_once_graphd_has_heard_and_later_ones_stay() {
    let mut cluster = settled();
    cluster.edit(app(json!([])));
    store_ledger(&mut cluster);
    in_metad(&mut cluster).users.get_mut("app").unwrap().roles.clear();
    in_metad(&mut cluster).sessions.insert("app".into(), Sessions { ids: vec![5, 7] });
    assert_eq!(cluster.actions(), [""; 0]);
    cluster.wait(Duration::from_secs(20));
    store_ledger(&mut cluster);
    in_metad(&mut cluster).sessions.insert("app".into(), Sessions { ids: vec![7, 9] });
    assert_eq!(cluster.plan().steps, [[Action::EndSessions { user: "app".into(), ids: vec![7] }]]);
    in_metad(&mut cluster).sessions.insert("app".into(), Sessions { ids: vec![9] });
    assert_eq!((cluster.actions(), cluster.reasons()), (vec![], vec![]));
}

#[test]
fn a_missing_secret_changes_no_password_and_holds_up_nothing() {
    for user in ["root", "app"] {
        let mut cluster = settled();
        cluster.seen.extra.accounts.passwords.insert(user.into(), Password::NoSecret);
        in_metad(&mut cluster).users.get_mut(user).unwrap().password_matches = false;
        in_metad(&mut cluster).users.get_mut("app").unwrap().roles.clear();
        cluster.objects(Graphd).workload = None;
        cluster.assert_says(Degraded, "PasswordUnusable", &[user, "there is no Secret"]);
        assert_eq!(cluster.actions(), ["GrantRole", "CreateWorkload"]);
    }
}

#[test]
fn graphd_is_not_created_while_root_could_have_the_default_password() {
    type Doubt = fn(&mut Cluster);
    for doubt in [
        (|cluster| cluster.lose_metad()) as Doubt,
        |cluster| cluster.seen.extra.accounts.in_metad = Some(Err("no answer".into())),
        |cluster| drop(in_metad(cluster).users.remove("root")),
        |cluster| {
            in_metad(cluster).root_has_default_password = true;
            in_metad(cluster).users.get_mut("root").unwrap().password_matches = false;
        },
    ] {
        let mut cluster = settled();
        cluster.objects(Graphd).workload = None;
        doubt(&mut cluster);
        assert!(!cluster.actions().contains(&"CreateWorkload"));
        cluster.assert_says(Progressing, "WaitingForRootPassword", &[]);
    }
}

#[test]
fn auth_restarts_graphd_alone_and_only_if_it_did_not_check_passwords() {
    let hashes = |patch| {
        let desired = Cluster::applied(patch).desired();
        [Metad, Storaged, Graphd].map(|it| desired.components[it].restart_hash.clone())
    };
    let open = hashes(json!({ "graphd": { "config": null } }));
    let closed = hashes(json!({ "graphd": { "config": null }, "auth": {} }));
    assert!(open[..2] == closed[..2] && open[2] != closed[2]);
    assert_eq!(closed, hashes(json!({})));
}

#[test]
fn what_is_open_gets_a_notice() {
    let mut cluster = Cluster::running(json!({ "graphd": { "config": null } }), 3);
    cluster.assert_says(Notice, "RootOpen", &["any password"]);
    let mut cluster = Cluster::running(json!({}), 3);
    let accounts = Accounts { root_has_default_password: true, ..Accounts::default() };
    cluster.seen.extra.accounts.in_metad = Some(Ok(accounts));
    cluster.assert_says(Notice, "RootOpen", &["ships with"]);
    assert_eq!(cluster.actions(), [""; 0]);
    let mut cluster = settled();
    cluster.edit(json!({ "networkPolicy": null }));
    cluster.assert_says(Notice, "MetadOpen", &["hashes"]);
}
