//! Sets run-time flags on running daemons, and reads them back.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use nebula_crds::Component;

use super::planner::Planner;
use crate::{
    desired::flags::{runtime_value, same_value},
    facts::Need,
    plan::{
        reason::Reason,
        rules::action::{Action, PodRef},
    },
};

/// For how long status mentions a flag that changed back and was set again.
const DRIFT_SHOWN: Duration = Duration::from_secs(600);

pub(super) fn set(p: &mut Planner<'_>, component: Component) {
    // A flag is in the file before it is sent, so a daemon that restarts does not lose it.
    let Some(files) =
        p.objects(component).flag_files.as_ref().filter(|files| !files.runtime_flags.is_empty())
    else {
        return;
    };
    let spec = &p.desired.spec;
    let wanted = files
        .runtime_flags
        .iter()
        .filter_map(|flag| Some((flag, runtime_value(spec, component, flag)?)));
    let wanted: BTreeMap<_, _> = wanted.collect();
    if wanted.is_empty() {
        return;
    }
    let Some(extra) = p.read(Need::Flags) else { return };

    let (mut setting, mut drifting, mut lasting) = (Vec::new(), Vec::new(), false);
    let (mut unset_flags, mut drifting_flags) = (BTreeSet::new(), BTreeSet::new());
    for (ordinal, pod) in p.staying_pods(component).filter(|(_, pod)| pod.daemon_is_up()) {
        let Some(actual) = extra.flags.get(&(component, ordinal)) else {
            // What cannot be read back does not count as set.
            unset_flags.extend(wanted.keys().map(|flag| (*flag).clone()));
            setting.push(ordinal);
            continue;
        };
        let mut values = BTreeMap::new();
        for (flag, value) in &wanted {
            let about = |what| (what, &pod.identity.uid, pod.running_since(), flag, value);
            let differs = actual.get(*flag).is_none_or(|actual| !same_value(actual, value));
            // It had the value once, and has lost it.
            let was_right = p.met_before(about("right"));
            if !differs || was_right {
                p.lasted(about("right"));
            }
            let will_not_hold = differs && p.lasted(about("differs")) >= p.settle_time();
            let has_drifted = (differs && was_right || p.met_before(about("drifted")))
                && p.lasted(about("drifted")) < DRIFT_SHOWN;
            if !has_drifted {
                p.forget(about("drifted"));
            }
            if will_not_hold || has_drifted {
                lasting |= will_not_hold;
                drifting_flags.insert((*flag).clone());
                drifting.push(ordinal);
            }
            if differs {
                values.insert((*flag).clone(), (*value).to_owned());
            }
        }
        if !values.is_empty() {
            unset_flags.extend(values.keys().cloned());
            setting.push(ordinal);
            p.act(Action::SetFlags { pod: PodRef::to(component, ordinal, pod), values });
        }
    }
    drifting.dedup();
    p.report_pods(component, drifting, |pods| Reason::FlagDrift {
        flags: drifting_flags.into_iter().collect(),
        pods,
        lasting,
    });
    p.report_pods(component, setting, |pods| Reason::SettingFlags {
        flags: unset_flags.into_iter().collect(),
        pods,
    });
}
