//! What is known of passwords and users. No password or hash is among these facts.

use std::collections::BTreeMap;

use nebula_meta_client::proto::Accounts;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct AccountFacts {
    /// The Secret of root and of each declared user, by the user's name.
    pub passwords: BTreeMap<String, Password>,
    /// The UID of root's Secret, if the operator generated it.
    pub generated_secret: Option<String>,
    /// Those users, and those in the ledger. `None` if metad was not asked.
    pub in_metad: Option<Result<Accounts, String>>,
}

/// What a Secret holds.
#[derive(Clone, Debug, PartialEq)]
pub enum Password {
    Usable {
        had_line_break: bool,
    },
    NoSecret,
    /// What is wrong with it, and the remedy.
    Unusable(String),
    /// The API server did not answer.
    Unread(String),
}
