//! How many metads run, and how many they are told of.
//!
//! A metad takes its raft peers from `--meta_server_addrs` when it starts, and from nowhere else.
//! So the count changes in steps, here from three to five and back:
//!
//! ```text
//! members  3     4     4     5
//! listed   3 <-> 3 <-> 5 <-> 5
//! ```
//!
//! While four run, any majority of the three and any majority of the five have a member in common.
//! So the members can restart from one list to the other in any order, with never two leaders.

use nebula_crds::MetadChange;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MetadGroup {
    pub members: u32,
    /// Always odd.
    pub listed: u32,
    /// Whether the catalogue is being copied to the volume of the next member.
    pub seeding: bool,
    /// Whether the last member is new, and the others are not told of it yet.
    pub joining: bool,
}

impl MetadGroup {
    pub fn new(members: u32, listed: u32) -> Self {
        Self { members, listed, seeding: false, joining: false }
    }

    /// That many, with no change under way.
    pub fn of(count: u32) -> Self {
        Self::new(count, count)
    }

    /// `None` unless the record is one of the steps.
    pub fn recorded(change: &MetadChange) -> Option<Self> {
        let (members, listed) = (change.members.try_into().ok()?, change.listed.try_into().ok()?);
        let (seeding, joining) =
            (change.seeding && members <= listed, change.joining && members > listed);
        let group = Self { members, listed, seeding, joining };
        (members > 0 && listed % 2 == 1 && members.abs_diff(listed) <= 1).then_some(group)
    }

    /// The ordinal of the member that is in the longer list only, while there are two lists.
    pub fn extra(self) -> Option<u32> {
        (self.members != self.listed).then(|| self.members - 1)
    }

    /// How many members are in both lists. They have the catalogue at every step.
    pub fn core(self) -> u32 {
        self.extra().unwrap_or(self.members)
    }
}
