//! Reads commands from the manual, and runs them as a reader would.

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use nebula_scenarios::Bucket;

use crate::{operator_images::workspace, site::Site};

/// A file of the checkout.
pub(crate) fn read(path: &str) -> Result<String> {
    fs::read_to_string(workspace().join(path)).context(path.to_owned())
}

/// The code blocks of one language, except for those indented in a list.
pub(crate) fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    let fenced = page.split("\n```").skip(1).step_by(2);
    fenced.filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

/// Puts our store in place of the one at Amazon that the manual shows.
pub(crate) fn with_our_store(text: &str, endpoint: &str) -> Result<String> {
    let bucket = Bucket::NAME;
    let text = text
        .replace("my-backups/graph --region eu-west-1", &format!("{bucket} --endpoint {endpoint}"))
        .replace(
            "my-backups/graph, region: eu-west-1",
            &format!("{bucket}, endpoint: '{endpoint}'"),
        );
    ensure!(!text.contains("my-backups"), "the manual names a store in a new way");
    Ok(text)
}

/// Runs the shell blocks of `text` in `folder`. They must succeed, and print all of `words`.
pub(crate) async fn run(site: &Site, text: &str, folder: &Path, words: &[&str]) -> Result<()> {
    // Nobody is here to answer the plugin's question, to close an editor, or to end a wait that
    // would last for hours.
    let commands = blocks(text, "sh").map(|block| format!("{block}\n")).collect::<String>();
    let commands = commands.replace(" --wait\n", " --wait --yes\n");
    ensure!(!commands.is_empty(), "there are no commands");
    fs::write(folder.join("page.sh"), commands)?;
    let (access_key, secret_key) = (Bucket::ACCESS_KEY, Bucket::SECRET_KEY);
    let output = site
        .run(&format!(
            "cd '{}'; export KUBE_EDITOR=true ACCESS_KEY='{access_key}' SECRET_KEY='{secret_key}'
            timeout 10m bash -e -o pipefail page.sh",
            folder.display()
        ))
        .await?;
    println!("{output}");
    for word in words {
        ensure!(output.contains(word), "nothing printed `{word}`");
    }
    Ok(())
}
