//! The users and spaces that a spec declares.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Component, NebulaClusterSpec, SecretKey, validate::Faults};

/// The user that may do everything.
pub const ROOT: &str = "root";
/// The roles that a declared user can have, with the most rights first.
pub(crate) const ROLES: &[&str] = &["ADMIN", "DBA", "USER", "GUEST"];

/// Each user costs a Secret and a call to metad at every look.
const MOST_USERS: usize = 100;
const MOST_SPACES: usize = 1000;
const MOST_PARTITIONS: i32 = 10_000;
/// nGQL refuses to name a longer one.
const LONGEST_USER: usize = 16;
const LONGEST_SPACE: usize = 128;

/// Who may sign in.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Auth {
    /// root's password. Default: one that is generated into the Secret `<cluster>-root`, key `password`.
    pub root_password_secret: Option<SecretKey>,
    /// Users that get exactly these passwords and roles. Other users are not touched.
    pub users: Option<Vec<User>>,
}

/// A database user.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct User {
    /// Its name, of at most 16 bytes.
    pub name: String,
    /// Its password. Line breaks at the end are left out.
    pub password_secret: SecretKey,
    /// Its roles, at most one in each space.
    pub roles: Option<Vec<SpaceRole>>,
}

/// What a user may do in one space.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SpaceRole {
    /// The space's name.
    pub space: String,
    /// ADMIN can also grant roles, DBA change the schema, USER write data, and GUEST only read.
    pub role: String,
}

/// A space that is created if it does not exist.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DeclaredSpace {
    /// Its name.
    pub name: String,
    /// The number of partitions. Default: metad's `default_parts_num`, which is 10.
    pub partitions: Option<i32>,
    /// The copies of each partition. Default: metad's `default_replica_factor`, which is 1.
    pub replica_factor: Option<i32>,
    /// The type of its vertex ids: `INT64`, or such as `FIXED_STRING(32)`.
    pub vid_type: String,
}

impl DeclaredSpace {
    /// The length of its string ids, or 0 for integers. `None` if `vidType` is not a type.
    pub fn vid_length(&self) -> Option<u16> {
        let written = self.vid_type.to_uppercase().replace(' ', "");
        if ["INT", "INT64"].contains(&written.as_str()) {
            return Some(0);
        }
        let length: i16 = written.strip_prefix("FIXED_STRING(")?.strip_suffix(')')?.parse().ok()?;
        u16::try_from(length).ok().filter(|length| *length > 0)
    }
}

impl NebulaClusterSpec {
    /// The users of `auth`.
    pub fn users(&self) -> &[User] {
        self.auth.as_ref().and_then(|auth| auth.users.as_deref()).unwrap_or_default()
    }

    /// Where the password of root and of each declared user is. Empty without `auth`.
    pub fn password_secrets(&self, cluster: &str) -> BTreeMap<String, SecretKey> {
        let generated = || SecretKey { name: format!("{cluster}-root"), key: "password".into() };
        let root = self.auth.iter().map(|auth| auth.root_password_secret.clone());
        let root = root.map(|named| (ROOT.to_owned(), named.unwrap_or_else(generated)));
        let users =
            self.users().iter().map(|user| (user.name.clone(), user.password_secret.clone()));
        root.chain(users).collect()
    }

    /// Whether root's password is the operator's to generate.
    pub fn generates_password(&self) -> bool {
        self.auth.as_ref().is_some_and(|auth| auth.root_password_secret.is_none())
    }

    pub(crate) fn check_users(&self, faults: &mut Faults) {
        let Some(auth) = &self.auth else { return };
        let graphd = self.config(Component::Graphd);
        faults.unless(
            graphd.get("enable_authorize").is_none() || graphd.is_on("enable_authorize"),
            "spec.graphd.config.enable_authorize",
            "spec.auth turns this flag on; remove one of the two",
        );
        if let Some(secret) = &auth.root_password_secret {
            check_secret("spec.auth.rootPasswordSecret", secret, faults);
        }
        if self.users().len() > MOST_USERS {
            let problem =
                format!("at most {MOST_USERS} can be declared; create the others in nGQL");
            return faults.unless(false, "spec.auth.users", problem);
        }
        let mut names = BTreeSet::new();
        for (index, user) in self.users().iter().enumerate() {
            let field = format!("spec.auth.users[{index}]");
            let name = format!("{field}.name");
            check_name(&name, &user.name, LONGEST_USER, faults);
            faults.unless(user.name != ROOT, &name, "for root, set spec.auth.rootPasswordSecret");
            faults.unless(names.insert(&user.name), &name, "is listed twice; keep one");
            check_secret(&format!("{field}.passwordSecret"), &user.password_secret, faults);
            let mut spaces = BTreeSet::new();
            for (index, SpaceRole { space, role }) in user.roles.iter().flatten().enumerate() {
                let field = format!("{field}.roles[{index}]");
                let twice = "a user has one role in a space; keep one";
                faults.unless(spaces.insert(space), format_args!("{field}.space"), twice);
                faults.one_of(format_args!("{field}.role"), Some(role), ROLES);
            }
        }
    }

    pub(crate) fn check_spaces(&self, faults: &mut Faults) {
        let (spaces, mut names) = (self.spaces.as_deref().unwrap_or_default(), BTreeSet::new());
        if spaces.len() > MOST_SPACES {
            let problem =
                format!("at most {MOST_SPACES} can be declared; create the others in nGQL");
            return faults.unless(false, "spec.spaces", problem);
        }
        for (index, space) in spaces.iter().enumerate() {
            let field = |name| format!("spec.spaces[{index}].{name}");
            check_name(&field("name"), &space.name, LONGEST_SPACE, faults);
            faults.unless(names.insert(&space.name), field("name"), "is listed twice; keep one");
            faults.unless(
                space.partitions.is_none_or(|count| (1..=MOST_PARTITIONS).contains(&count)),
                field("partitions"),
                format_args!("must be from 1 to {MOST_PARTITIONS}"),
            );
            faults.unless(
                space.replica_factor.is_none_or(|copies| copies >= 1),
                field("replicaFactor"),
                "must be 1 or more; 3 survives the loss of a host",
            );
            faults.unless(
                space.vid_length().is_some(),
                field("vidType"),
                "write INT64, or FIXED_STRING with a length up to 32767, as in FIXED_STRING(32)",
            );
        }
    }
}

/// metad takes any name, and nGQL could then not spell some of them.
fn check_name(field: &str, name: &str, longest: usize, faults: &mut Faults) {
    faults.unless(
        (1..=longest).contains(&name.len())
            && name.chars().all(|c| c.is_alphanumeric() || "_-".contains(c)),
        field,
        format_args!("use letters, digits, `_` and `-`, in at most {longest} bytes"),
    );
}

/// The name goes into a request's path.
fn check_secret(field: &str, SecretKey { name, key }: &SecretKey, faults: &mut Faults) {
    let is_name = name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "-.".contains(c));
    let problem = "not a Secret's name; name one in the cluster's namespace";
    faults.unless(is_name, format_args!("{field}.name"), problem);
    faults.unless(!key.is_empty(), format_args!("{field}.key"), "name a key, such as `password`");
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn faulty_fields(mut spec: Value) -> Vec<String> {
        for component in Component::ALL {
            spec[component.name()]["image"] = json!("nebula");
        }
        let spec: NebulaClusterSpec = serde_json::from_value(spec).unwrap();
        spec.validate("n").into_iter().map(|fault| fault.field).collect()
    }

    #[test]
    fn each_faulty_user_is_named() {
        let user = |name: &str, roles: Value| json!({ "name": name, "passwordSecret": { "name": "s", "key": "k" }, "roles": roles });
        let role = |role| json!({ "space": "a", "role": role });
        for (users, field) in [
            (vec![user("root", json!([]))], "[0].name"),
            (vec![user("a`b", json!([]))], "[0].name"),
            (vec![user(&"a".repeat(17), json!([]))], "[0].name"),
            (vec![user("äpp", json!([])); 2], "[1].name"),
            (vec![user("app", json!([role("GOD")]))], "[0].roles[0].role"),
            (vec![user("app", json!([role("DBA"), role("USER")]))], "[0].roles[1].space"),
            (vec![user("app", json!([])); 101], ""),
        ] {
            let found = faulty_fields(json!({ "auth": { "users": users } }));
            assert_eq!(found, [format!("spec.auth.users{field}")]);
        }
        let elsewhere = json!({ "rootPasswordSecret": { "name": "../../x", "key": "k" } });
        assert_eq!(
            faulty_fields(json!({ "auth": elsewhere })),
            ["spec.auth.rootPasswordSecret.name"]
        );
        let off = json!({ "auth": {}, "graphd": { "config": { "enable_authorize": false } } });
        assert_eq!(faulty_fields(off), ["spec.graphd.config.enable_authorize"]);
    }

    #[test]
    fn a_vid_type_is_read_as_ngql_reads_it() {
        for (written, length) in [
            ("INT64", Some(0)),
            ("int", Some(0)),
            ("fixed_string( 32 )", Some(32)),
            ("FIXED_STRING(0)", None),
            ("FIXED_STRING(32768)", None),
            ("STRING", None),
        ] {
            let space = json!({ "name": "a", "vidType": written });
            assert_eq!(DeclaredSpace::deserialize(&space).unwrap().vid_length(), length);
            assert_eq!(faulty_fields(json!({ "spaces": [space] })).is_empty(), length.is_some());
        }
    }
}
