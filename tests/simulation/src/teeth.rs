//! Guards of the planner, and how to disable each, to show that the simulation notices.

use crate::Rule::{self, *};

/// One expression in `operator/src/plan`, and another to evaluate in its place.
#[derive(Clone, Copy, Debug)]
pub struct Tooth {
    /// The rule that must then be found broken.
    pub rule: Rule,
    /// What the planner does without the guard.
    pub effect: &'static str,
    /// The file's name.
    pub file: &'static str,
    /// Text that occurs exactly once in it, with the expression between `«` and `»`.
    pub guard: &'static str,
    /// What takes the expression's place.
    pub instead: &'static str,
}

impl Tooth {
    /// The source in which the guard is off whenever `condition` holds, if it occurs exactly once.
    pub fn loosen(&self, source: &str, condition: &str) -> Option<String> {
        let original = self.guard.replace(['«', '»'], "");
        let opening = format!("(if {condition} {{ {} }} else {{ ", self.instead);
        let switched = self.guard.replace('«', &opening).replace('»', " })");
        (source.matches(&original).count() == 1).then(|| source.replace(&original, &switched))
    }
}

/// One or two for each rule.
pub const TEETH: &[Tooth] = &[
    Tooth {
        rule: DrainFirst,
        effect: "Drops an empty host while data moves",
        file: "movement.rs",
        guard: "if «jobs.data_is_moving()» {\n        return Vec::new();",
        instead: "jobs.any_unplanned()",
    },
    Tooth {
        rule: DrainFirst,
        effect: "Scales a pod away when metad cannot be read",
        file: "scale.rs",
        guard: "«storage.is_some_and(|storage| storage.is_retired(p, *ordinal))»",
        instead: "storage.is_none_or(|storage| storage.is_retired(p, *ordinal))",
    },
    Tooth {
        rule: SameCatalogue,
        effect: "Believes a metad that has forgotten joined hosts",
        file: "register.rs",
        guard: "«forgotten.is_empty()»",
        instead: "true",
    },
    Tooth {
        rule: EnoughHosts,
        effect: "Never refuses a scale-in for want of hosts",
        file: "drain.rs",
        guard: "«falls_short(wanted)»",
        instead: "None",
    },
    Tooth {
        rule: RegisterRunning,
        effect: "Registers a pod as soon as it has a node",
        file: "register.rs",
        guard: "«pod.running_since().is_some()»",
        instead: "pod.node.is_some()",
    },
    Tooth {
        rule: SafeJobs,
        effect: "Does not pad a job that could spin",
        file: "spin.rs",
        guard: "«one_stays_below || none_gets_two_above»",
        instead: "true",
    },
    Tooth {
        rule: SafeJobs,
        effect: "Does not wait three heartbeats between jobs",
        file: "submit.rs",
        guard: "«jobs.calm»",
        instead: "true",
    },
    Tooth {
        rule: KeepMajority,
        effect: "Restarts a metad before the others have caught up",
        file: "roll.rs",
        guard: "«extra.raft.metad_caught_up(ordinal)»",
        instead: "true",
    },
    Tooth {
        rule: KeepMajority,
        effect: "Opens the budget before a member has caught up",
        file: "budgets.rs",
        guard: "|| «has_caught_up(p, component, ordinal)»",
        instead: "true",
    },
    Tooth {
        rule: OnlyOurs,
        effect: "Deletes a claim that an earlier cluster left",
        file: "claims.rs",
        guard: "|(_, claim)| «register::is_inherited(p, claim)»",
        instead: "false",
    },
    Tooth {
        rule: OnlyOurs,
        effect: "Deletes a Service that it does not own",
        file: "objects.rs",
        guard: "if «is_ours» &&",
        instead: "key.0 == Kind::Service",
    },
    Tooth {
        rule: HonestReady,
        effect: "Does not report volumes that are still growing",
        file: "volumes.rs",
        guard: "«growing.is_empty()»",
        instead: "true",
    },
    Tooth {
        rule: Converges,
        effect: "Never probes a job that a metad failover orphaned",
        file: "jobs.rs",
        guard: "«self.stalled_for == 0»",
        instead: "true",
    },
    Tooth {
        rule: Quiet,
        effect: "Labels a pod that already has the label",
        file: "budgets.rs",
        guard: "«pod.caught_up != since»",
        instead: "pod.caught_up != since || p.seen.now.as_second() % 7 == 0",
    },
];
