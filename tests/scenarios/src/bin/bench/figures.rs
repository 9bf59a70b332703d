//! What was measured, as a Markdown table.

use std::{collections::BTreeMap, fmt};

#[derive(Default)]
pub(crate) struct Figures {
    contenders: Vec<&'static str>,
    current: &'static str,
    rows: Vec<(String, BTreeMap<&'static str, f64>)>,
}

impl Figures {
    /// The figures that follow are this contender's.
    pub(crate) fn turn_to(&mut self, contender: &'static str) {
        if !self.contenders.contains(&contender) {
            self.contenders.push(contender);
        }
        self.current = contender;
    }

    /// Tells it at once too, so that a run that is cut short is not lost.
    pub(crate) fn add(&mut self, name: impl Into<String>, value: f64) {
        let name = name.into();
        eprintln!("{}: {name}: {}", self.current, rounded(value));
        match self.rows.iter_mut().find(|(known, _)| *known == name) {
            Some((_, values)) => drop(values.insert(self.current, value)),
            None => self.rows.push((name, [(self.current, value)].into())),
        }
    }
}

fn rounded(value: f64) -> String {
    match value {
        f64::INFINITY => "no answer in time".into(),
        _ if value.fract() == 0.0 || value >= 100.0 => format!("{value:.0}"),
        10.0.. => format!("{value:.1}"),
        1.0.. => format!("{value:.2}"),
        _ => format!("{value:.3}"),
    }
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "| Figure | {} |", self.contenders.join(" | "))?;
        writeln!(f, "| --- |{}", " ---: |".repeat(self.contenders.len()))?;
        for (name, values) in &self.rows {
            let cell = |contender| values.get(contender).copied().map(rounded).unwrap_or_default();
            let cells: Vec<_> = self.contenders.iter().map(cell).collect();
            writeln!(f, "| {name} | {} |", cells.join(" | "))?;
        }
        Ok(())
    }
}

/// By nearest rank, so it is one of the samples.
pub(crate) fn percentile(samples: &[f64], percent: usize) -> Option<f64> {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted.get((sorted.len() * percent).div_ceil(100).checked_sub(1)?).copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_is_a_sample_and_counts_the_unanswered() {
        let mut samples: Vec<f64> = (1..=100).rev().map(f64::from).collect();
        assert_eq!((percentile(&samples, 50), percentile(&samples, 99)), (Some(50.0), Some(99.0)));
        samples[50..52].fill(f64::INFINITY);
        assert_eq!(percentile(&samples, 99), Some(f64::INFINITY));
        assert_eq!(percentile(&[], 99), None);
    }

    #[test]
    fn a_figure_that_one_contender_lacks_is_left_empty() {
        let mut figures = Figures::default();
        figures.turn_to("Ours");
        figures.add("Memory", 12.345);
        figures.add("Floor", 2.0);
        figures.turn_to("Other");
        figures.add("Memory", 120.4);
        let table = figures.to_string();
        assert!(table.ends_with("| Memory | 12.3 | 120 |\n| Floor | 2 |  |\n"), "{table}");
    }
}
