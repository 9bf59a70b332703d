//! Which backup is due, and which are too old.

use nebula_crds::TransferStatus;
use nebula_operator::schedule::{Decision, Earlier, Facts, decide};
use serde_json::{Value, json};

/// A schedule that was created on 1 March 2026. Each backup is its day in March and its phase.
fn at(now: &str, mut spec: Value, last_due: Option<&str>, backups: &[(u8, &str)]) -> Decision {
    spec["backupTemplate"] = json!({ "config": { "clusterName": "n", "s3": { "bucket": "b" } } });
    let earlier = |(day, phase): &(u8, &str)| Earlier {
        name: format!("day-{day}"),
        uid: String::new(),
        created: format!("2026-03-{day:02}T03:00:00Z").parse().unwrap(),
        is_deleted: false,
        status: TransferStatus { phase: (*phase).into(), ..TransferStatus::default() },
    };
    decide(&Facts {
        now: format!("2026-{now}:00Z").parse().unwrap(),
        name: "nightly",
        created: "2026-03-01T00:00:00Z".parse().unwrap(),
        spec: &serde_json::from_value(spec).unwrap(),
        spec_error: None,
        status: &serde_json::from_value(
            json!({ "lastScheduleTime": last_due.map(|it| format!("2026-{it}:00Z")) }),
        )
        .unwrap(),
        backups: backups.iter().map(earlier).collect(),
    })
}

#[test]
fn only_the_latest_missed_run_is_made_up() {
    for (schedule, zone, now, last_due, due) in [
        ("0 3 * * *", None, "03-01T02:59", None, None),
        ("0 3 * * *", None, "03-01T03:00", None, Some("0301t030000")),
        ("0 3 * * *", None, "03-01T03:01", Some("03-01T03:00"), None),
        ("0 3 * * *", None, "03-20T12:00", Some("03-01T03:00"), Some("0320t030000")),
        (" 0  3 * * MON\n", None, "03-20T12:00", None, Some("0316t030000")),
        ("@midnight", None, "03-05T12:00", None, Some("0305t000000")),
        ("@every 7h", None, "03-01T22:00", None, Some("0301t210000")),
        ("0 3 * * *", Some("Europe/Berlin"), "03-28T12:00", None, Some("0328t020000")),
        ("0 3 * * *", Some("Europe/Berlin"), "03-30T12:00", None, Some("0330t010000")),
        ("CRON_TZ=Asia/Tokyo 0 3 * * *", None, "03-05T12:00", None, Some("0304t180000")),
        // That day has no 02:30 there, and this one has two.
        (
            "30 2 * * *",
            Some("Europe/Berlin"),
            "03-29T12:00",
            Some("03-28T01:30"),
            Some("0329t010000"),
        ),
        ("30 2 * * *", Some("Europe/Berlin"), "10-25T12:00", Some("10-25T00:30"), None),
    ] {
        let decision = at(now, json!({ "schedule": schedule, "timeZone": zone }), last_due, &[]);
        assert_eq!(
            decision.create,
            due.map(|due| format!("nightly-2026{due}")),
            "{schedule} at {now}"
        );
        assert!(decision.next.is_some() && decision.status.message.is_none(), "{decision:?}");
    }
}

#[test]
fn none_is_made_during_a_pause_or_beside_another() {
    let paused = at(
        "03-20T12:00",
        json!({ "schedule": "@daily", "pause": true, "maxBackups": 1 }),
        None,
        &[(1, "Complete"), (2, "Complete")],
    );
    assert_eq!((paused.create, paused.delete), (None, vec![]));
    for phase in ["", "Pending", "Running"] {
        let busy = at("03-20T12:00", json!({ "schedule": "@daily" }), None, &[(19, phase)]);
        assert_eq!((busy.create, busy.status.last_schedule_time), (None, None));
        assert_eq!(busy.status.message.unwrap(), "waiting for day-19 to end");
    }
}

#[test]
fn retention_never_removes_the_newest_good_backup() {
    let backups = [
        (1, "Complete"),
        (2, "Failed"),
        (3, "Complete"),
        (4, "Complete"),
        (5, "Invalid"),
        (6, "Failed"),
        (7, "Running"),
    ];
    for (limits, deleted) in [
        (json!({}), vec![]),
        (json!({ "maxReservedTime": "0s" }), vec![]),
        (json!({ "maxBackups": 2 }), vec![2, 1]),
        (json!({ "maxBackups": 1 }), vec![5, 3, 2, 1]),
        (json!({ "maxReservedTime": "192h" }), vec![2, 1]),
        (json!({ "maxReservedTime": "1s", "maxBackups": 9 }), vec![5, 3, 2, 1]),
    ] {
        let mut spec = limits.clone();
        spec["schedule"] = json!("@yearly");
        let names: Vec<_> =
            at("03-10T12:00", spec, None, &backups).delete.into_iter().map(|it| it.0).collect();
        assert_eq!(
            names,
            deleted.iter().map(|day: &u8| format!("day-{day}")).collect::<Vec<_>>(),
            "{limits}"
        );
    }
}

#[test]
fn a_faulty_schedule_is_named_and_deletes_nothing() {
    for (spec, words) in [
        (json!({ "schedule": "" }), "five fields"),
        (json!({ "schedule": "0 0 3 * * *" }), "five fields"),
        (json!({ "schedule": "61 * * * *" }), "five fields"),
        (json!({ "schedule": "@every 0s" }), "@every 6h"),
        (json!({ "schedule": "0 0 30 2 *" }), "never comes"),
        (json!({ "schedule": "@daily", "timeZone": "Mars/Olympus" }), "Europe/Berlin"),
        (json!({ "schedule": "@daily", "maxReservedTime": "7d" }), "168h"),
    ] {
        let decision = at("03-20T12:00", spec.clone(), None, &[(1, "Complete"), (2, "Complete")]);
        assert!(
            decision.status.message.as_ref().is_some_and(|it| it.contains(words)),
            "{spec}: {decision:?}"
        );
        assert_eq!((decision.create, decision.delete), (None, vec![]));
    }
}
