use nebula_crds::Finding;

use super::{
    report::{HostRow, Report},
    screen,
};
use crate::text::{Page, WIDTH};

/// 300 hosts on cloud nodes with long names: one crashes, one is overloaded, four have no node.
fn large() -> Report {
    let host = |ordinal: u32| {
        let runs = ordinal < 296;
        HostRow {
            name: format!("nebula-storaged-{ordinal}"),
            ordinal: Some(ordinal),
            zone: runs.then(|| format!("ap-southeast-2{}", ["a", "b", "c"][ordinal as usize % 3])),
            node: runs.then(|| format!("ip-10-120-14-{ordinal}.ap-southeast-2.compute.internal")),
            pod: if ordinal == 17 {
                "Crashing"
            } else if runs {
                "Ready"
            } else {
                "Pending"
            },
            meta: runs.then(|| if ordinal == 17 { "OFFLINE" } else { "ONLINE" }.into()),
            leaving: false,
            partitions: if ordinal == 123 { 900 } else { u32::from(runs) * (200 + ordinal % 2) },
            leaders: u32::from(runs) * 67,
        }
    };
    let message = "no node has room for this pod or that one; ".repeat(6);
    Report {
        state: "Degraded",
        hosts: (0..300).map(host).collect(),
        findings: vec![Finding { severity: "Degraded".into(), reason: "NoRoom".into(), message }],
        ..Report::default()
    }
}

fn shown(every_host: bool) -> String {
    let mut page = Page::default();
    screen::one(&mut page, &large(), every_host.then(|| Ok(Default::default())).as_ref());
    assert!(page.text.lines().all(|line| line.chars().count() <= WIDTH), "{}", page.text);
    page.text
}

#[test]
fn three_hundred_hosts_fit_one_screen_and_the_odd_ones_stand_out() {
    let text = shown(false);
    assert!(text.lines().count() <= 21, "three lines must be left for the components:\n{text}");
    for (label, word) in
        [("17 ", "OFFLINE"), ("123 ", "████████ 900"), ("296-299 ", "Pending"), ("0,3,", "200-201")]
    {
        assert!(
            text.lines().any(|line| line.starts_with(label) && line.contains(word)),
            "{label}\n{text}"
        );
    }
}

#[test]
fn wide_output_gives_each_host_a_row() {
    assert_eq!(shown(true).lines().filter(|line| line.starts_with(char::is_numeric)).count(), 300);
}
