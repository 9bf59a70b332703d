//! A forecast, for people.

use super::{Forecast, Outcome};
use crate::text::{Colour, Page};

impl Forecast {
    pub(crate) fn write(&self, page: &mut Page) {
        page.line(page.paint(Colour::Bold, &format!("Plan for {}/{}", self.namespace, self.name)));
        for (number, step) in (1..).zip(&self.steps) {
            page.paragraph(&format!("{number:>3}. "), None, &step.summary);
        }
        if self.steps.is_empty() {
            page.line("  No pod, volume or data would be touched.");
        }
        page.line("");
        for replacement in &self.replacements {
            page.paragraph("New volumes: ", Some(Colour::Bold), &replacement.describe());
        }
        for fit in &self.fit {
            let lacking: String = fit.lacking.iter().map(|lack| format!("; {lack}")).collect();
            let words =
                format!("{} of {} {} pods fit{lacking}", fit.fitting, fit.wanted, fit.component);
            page.paragraph("Estimate: ", Some(Colour::Bold), &words);
        }
        page.line(match self.outcome {
            Outcome::Ready => page.paint(Colour::Green, "The cluster would end as the spec asks."),
            Outcome::Refused => page.paint(Colour::Red, "The operator would refuse:"),
            Outcome::StopsShort => page.paint(Colour::Yellow, "It would stop short of the spec:"),
        });
        page.findings(&self.findings);
        for caveat in &self.caveats {
            page.paragraph("Note: ", Some(Colour::Dim), caveat);
        }
    }
}
