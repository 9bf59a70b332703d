//! Keeps metad's planner from spinning.
//!
//! A job across zones first hands out the copies of the zones that it names. If no kept zone is then
//! below the average, rounded down, while one is two or more above it, the planner loops for ever
//! and no job of any space starts again. Who gets which copy depends on an unstable sort, so it cannot be
//! replayed; this rule needs only the present counts.

/// Whether a job that keeps zones with these `kept` counts, and adds `moving` copies to them, ends.
pub(super) fn is_safe(kept: &[u32], moving: u32, replica_factor: usize) -> bool {
    let zones = kept.len() as u32;
    if kept.is_empty() || kept.len() < replica_factor {
        return false;
    }
    let total = kept.iter().sum::<u32>() + moving;
    let (average, remainder) = (total / zones, total % zones);
    // Too few copies arrive to lift every zone to the average.
    let one_stays_below =
        kept.iter().map(|count| count.saturating_sub(average)).sum::<u32>() > remainder;
    // A zone gets two above only if every lighter one has that partition, and at most RF - 1 do.
    let none_gets_two_above = kept.iter().all(|count| *count <= average + 1)
        && (moving == 0 || remainder as usize + replica_factor <= kept.len() + 1);
    one_stays_below || none_gets_two_above
}

/// The fewest copies that must move to bring all counts within one of each other.
pub(super) fn unevenness(counts: &[u32]) -> u32 {
    let Some(low) = counts.iter().sum::<u32>().checked_div(counts.len() as u32) else { return 0 };
    let lacking = counts.iter().map(|count| low.saturating_sub(*count)).sum::<u32>();
    lacking.max(counts.iter().map(|count| count.saturating_sub(low + 1)).sum())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refuses_the_jobs_that_hung_a_real_metad() {
        // 8 partitions of 3 copies, from 6 hosts to 5; and 12 of 3, from 3 hosts to 40.
        assert!(!is_safe(&[4; 5], 4, 3));
        assert!(!is_safe(&[vec![12; 3], vec![0; 37]].concat(), 0, 3));
    }

    #[test]
    fn passes_them_once_padded() {
        assert!(is_safe(&[4; 4], 8, 3));
        assert!(is_safe(&[vec![12; 3], vec![0; 33]].concat(), 0, 3));
    }

    #[test]
    fn counts_what_must_move() {
        assert_eq!([&[][..], &[4, 5, 4], &[3, 3, 5], &[6, 6, 0]].map(unevenness), [0, 0, 1, 4]);
    }
}
