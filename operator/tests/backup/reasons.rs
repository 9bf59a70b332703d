//! The manual explains every reason.

use nebula_operator::{store::Cause, transfer::Activity};
use strum::VariantNames;

#[test]
fn the_manual_has_every_reason_of_a_backup_or_a_restore() {
    let manual = include_str!("../../../docs/backup.md");
    for reason in Cause::VARIANTS.iter().chain(Activity::VARIANTS) {
        assert!(manual.contains(&format!("`{reason}`")), "docs/backup.md lacks {reason}");
    }
}
