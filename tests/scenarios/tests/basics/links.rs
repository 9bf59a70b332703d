//! Every link in the manual leads to a file, and to a heading in it.

use std::{fs, path::Path};

use anyhow::{Result, ensure};

use crate::manual::pages;

/// The lines outside code blocks.
fn prose(page: &str) -> impl Iterator<Item = &str> {
    page.split("```").step_by(2).flat_map(str::lines)
}

/// The anchor that GitHub gives a heading.
fn anchor(heading: &str) -> String {
    // A heading may itself be a link.
    let text = heading.split("](").next().unwrap_or(heading).trim_start_matches('#').trim();
    let kept = text.chars().filter(|c| c.is_alphanumeric() || " -_".contains(*c));
    kept.collect::<String>().to_lowercase().replace(' ', "-")
}

fn resolves(page: &Path, link: &str) -> bool {
    let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { page.to_owned() } else { page.with_file_name(file) };
    let has_heading =
        |text: String| prose(&text).any(|line| line.starts_with('#') && anchor(line) == wanted);
    target.exists() && (wanted.is_empty() || fs::read_to_string(target).is_ok_and(has_heading))
}

#[test]
fn every_link_in_the_manual_resolves() -> Result<()> {
    let (mut count, mut broken) = (0, Vec::new());
    for page in pages()? {
        let text = fs::read_to_string(&page)?;
        let rests = prose(&text).flat_map(|line| line.split("](").skip(1));
        let links = rests.filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            count += 1;
            if !resolves(&page, link) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
        ensure!(!resolves(&page, "#no-such-heading") && !resolves(&page, "no-such-page.md"));
    }
    ensure!(count > 100 && broken.is_empty(), "of {count} links, these are broken: {broken:#?}");
    Ok(())
}
