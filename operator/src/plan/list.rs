//! Names in a message.

use std::fmt;

use crate::names::{pod_ranges, split_pod_name};

/// Some names, of which a message shows the first few. Pods of one StatefulSet, and their claims,
/// are written as ranges: `nebula-storaged-[0-2,5]`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct List(pub Vec<String>);

impl fmt::Display for List {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 6;
        // Each entry is a name, or what several names have before their ordinals.
        let mut entries: Vec<(&str, Vec<u32>)> = Vec::new();
        let mut more = 0;
        for name in &self.0 {
            let ordinal = split_pod_name(name).map(|(_, _, ordinal)| ordinal);
            let stem = ordinal.and(name.rsplit_once('-')).map_or(name.as_str(), |(stem, _)| stem);
            let is_group = |(other, ordinals): &(&str, Vec<u32>)| {
                *other == stem && ordinal.is_some() && !ordinals.is_empty()
            };
            match entries.iter().position(is_group) {
                Some(index) => entries[index].1.extend(ordinal),
                None if entries.len() < SHOWN => entries.push((stem, Vec::from_iter(ordinal))),
                None => more += 1,
            }
        }
        let mut texts = Vec::new();
        for (stem, mut ordinals) in entries {
            // Every third of 300 pods, as in one zone, would leave no room for the remedy.
            ordinals.sort_unstable();
            let runs = ordinals.chunk_by(|low, high| low + 1 == *high);
            let shown = runs.take(2 * SHOWN).map(<[u32]>::len).sum();
            more += ordinals.split_off(shown).len();
            texts.push(if ordinals.is_empty() { stem.into() } else { pod_ranges(stem, ordinals) });
        }
        f.write_str(&texts.join(", "))?;
        match more {
            0 => Ok(()),
            more => write!(f, " and {more} more"),
        }
    }
}

impl FromIterator<String> for List {
    fn from_iter<I: IntoIterator<Item = String>>(names: I) -> Self {
        Self(names.into_iter().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pods_and_claims_are_named_in_ranges() {
        let text = |names: &str| names.split(' ').map(String::from).collect::<List>().to_string();
        assert_eq!(
            text("a-graphd-4 a-metad-0 a-graphd-1 a-graphd-2"),
            "a-graphd-[1-2,4], a-metad-0"
        );
        assert_eq!(text("metad-data-a-metad-0 metad-data-a-metad-1"), "metad-data-a-metad-[0-1]");
        assert_eq!(text("zone-1 zone-2 a-metad a-metad-1"), "zone-1, zone-2, a-metad, a-metad-1");
        assert_eq!(text("a b c d e f g h"), "a, b, c, d, e, f and 2 more");
    }

    #[test]
    fn many_pods_make_a_short_message() {
        let pods =
            |step| (0..300).step_by(step).map(|n| format!("a-storaged-{n}")).collect::<List>();
        assert_eq!(pods(1).to_string(), "a-storaged-[0-299]");
        assert_eq!(pods(3).to_string(), "a-storaged-[0,3,6,9,12,15,18,21,24,27,30,33] and 88 more");
    }
}
