//! The times that a schedule names.

use croner::{
    Cron,
    parser::{CronParser, Seconds, Year},
};
use jiff::{SignedDuration, Timestamp, tz::TimeZone};
use nebula_crds::GoDuration;

pub(super) enum Times {
    Cron(Box<Cron>, TimeZone),
    /// Counted from the object's creation.
    Every(SignedDuration, Timestamp),
}

impl Times {
    pub(super) fn parse(
        schedule: &str,
        zone: Option<&str>,
        created: Timestamp,
    ) -> Result<Self, String> {
        let (mut schedule, mut zone) = (schedule.trim(), zone.map(str::trim));
        // The official operator takes the time zone in this form.
        if let Some(rest) =
            ["CRON_TZ=", "TZ="].iter().find_map(|prefix| schedule.strip_prefix(prefix))
        {
            let (named, rest) = rest.split_once(' ').unwrap_or((rest, ""));
            (schedule, zone) = (rest.trim(), zone.or(Some(named)));
        }
        let zone = zone.map_or(Ok(TimeZone::UTC), TimeZone::get);
        let zone = zone.map_err(|_| "timeZone is not known; write one such as Europe/Berlin")?;
        if let Some(interval) = schedule.strip_prefix("@every") {
            let interval = GoDuration(interval.trim().into()).get().map(|it| it.as_secs());
            let seconds = interval.and_then(|it| u32::try_from(it).ok()).filter(|it| *it > 0);
            let seconds = seconds.ok_or("schedule: write an interval as in `@every 6h`")?;
            return Ok(Self::Every(SignedDuration::from_secs(seconds.into()), created));
        }
        let parser =
            CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).build();
        let cron = parser.parse(&schedule.replace("@midnight", "@daily"));
        let cron = cron.map_err(|error| {
            format!(
                "schedule: {}; write five fields, as in `0 3 * * *`",
                error.to_string().trim_end_matches('.')
            )
        })?;
        Ok(Self::Cron(Box::new(cron), zone))
    }

    /// The last time that is not after `now`, and the first that is.
    pub(super) fn around(&self, now: Timestamp) -> (Option<Timestamp>, Option<Timestamp>) {
        match self {
            Self::Cron(cron, zone) => {
                let now =
                    Timestamp::from_second(now.as_second()).unwrap_or(now).to_zoned(zone.clone());
                let found = [
                    cron.find_previous_occurrence(&now, true),
                    cron.find_next_occurrence(&now, false),
                ];
                found.map(|time| Some(time.ok()?.timestamp())).into()
            }
            Self::Every(interval, start) => {
                let passed = now.duration_since(*start).as_secs().max(0) / interval.as_secs();
                let at = |count: i64| {
                    start.checked_add(SignedDuration::from_secs(count * interval.as_secs())).ok()
                };
                (at(passed), at(passed + 1))
            }
        }
    }
}
