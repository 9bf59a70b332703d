//! Numbers in messages.

use std::fmt::Display;

/// A number with its noun, which is given in the singular: "1 copy", "3 copies".
pub fn counted(count: impl Display, noun: &str) -> String {
    let count = count.to_string();
    match noun.strip_suffix('y') {
        _ if count == "1" => format!("1 {noun}"),
        Some(stem) => format!("{count} {stem}ies"),
        None if noun.ends_with('x') => format!("{count} {noun}es"),
        None => format!("{count} {noun}s"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_one_takes_the_singular() {
        assert_eq!([0, 1, 11].map(|count| counted(count, "pod")), ["0 pods", "1 pod", "11 pods"]);
        assert_eq!([1, 3].map(|count| counted(count, "copy")), ["1 copy", "3 copies"]);
        assert_eq!([1, 2].map(|count| counted(count, "index")), ["1 index", "2 indexes"]);
    }
}
