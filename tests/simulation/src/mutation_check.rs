//! Guards of the planner, and how to disable each, to show that the simulation notices.

use crate::Rule::{self, *};

/// One expression in `operator/src`, and another to evaluate in its place.
#[derive(Clone, Copy, Debug)]
pub struct Mutation {
    /// The rule that must then be found broken.
    pub rule: Rule,
    /// What the planner does without the guard.
    pub effect: &'static str,
    /// The file's path in that folder.
    pub file: &'static str,
    /// Text that occurs exactly once in it, with the expression between `«` and `»`.
    pub guard: &'static str,
    /// What takes the expression's place.
    pub instead: &'static str,
}

impl Mutation {
    /// The source in which the guard is off whenever `condition` holds, if it occurs exactly once.
    pub fn apply(&self, source: &str, condition: &str) -> Option<String> {
        let original = self.guard.replace(['«', '»'], "");
        let opening = format!("(if {condition} {{ {} }} else {{ ", self.instead);
        let switched = self.guard.replace('«', &opening).replace('»', " })");
        (source.matches(&original).count() == 1).then(|| source.replace(&original, &switched))
    }
}

/// At least one for each rule.
pub const MUTATIONS: &[Mutation] = &[
    Mutation {
        rule: DrainFirst,
        effect: "Drops an empty host while data moves",
        file: "plan/rules/drain_first.rs",
        guard: "&& !«jobs.data_is_moving()»",
        instead: "jobs.any_unplanned()",
    },
    Mutation {
        rule: DrainFirst,
        effect: "Scales a pod away when metad cannot be read",
        file: "plan/rules/drain_first.rs",
        guard: "«storage.is_some_and(|storage| is_retired(cluster, storage, *ordinal))»",
        instead: "storage.is_none_or(|storage| is_retired(cluster, storage, *ordinal))",
    },
    Mutation {
        rule: DrainFirst,
        effect: "Creates a declared space beside a leaving host",
        file: "plan/rules/new_space.rs",
        guard: "«leaving.0.is_empty()»",
        instead: "true",
    },
    Mutation {
        rule: PasswordFirst,
        effect: "Starts graphd before root has its password",
        file: "plan/ops/mod.rs",
        guard: "!«graphd_may_start»",
        instead: "true",
    },
    Mutation {
        rule: Converges,
        effect: "Leaves a user's sessions with a role that it has lost",
        file: "plan/ops/accounts.rs",
        guard: "|action| «takes_rights_away(action, accounts)»",
        instead: "false",
    },
    Mutation {
        rule: SameCatalogue,
        effect: "Believes a metad that has forgotten joined hosts",
        file: "plan/rules/same_catalogue.rs",
        guard: "«forgotten.0.is_empty()»",
        instead: "true",
    },
    Mutation {
        rule: SameCatalogue,
        effect: "Resumes a suspended cluster on another data path",
        file: "plan/rules/same_catalogue.rs",
        guard: "«cluster.objects(component).layout()»?",
        instead: "cluster.objects(component).workload.as_ref().map(|it| it.layout())",
    },
    Mutation {
        rule: SameCatalogue,
        effect: "Resumes with a majority of empty metads",
        file: "plan/rules/same_catalogue.rs",
        guard: "«with.len() < without.len()»",
        instead: "false",
    },
    Mutation {
        rule: EnoughHosts,
        effect: "Never refuses a scale-in for want of hosts",
        file: "plan/rules/enough_hosts.rs",
        guard: "«falls_short(wanted)»",
        instead: "None",
    },
    Mutation {
        rule: RegisterRunning,
        effect: "Registers a pod as soon as it has a node",
        file: "plan/rules/register_running.rs",
        guard: "«pod.running_since().is_some()»",
        instead: "pod.node.is_some()",
    },
    Mutation {
        rule: SafeJobs,
        effect: "Does not pad a job that could spin",
        file: "plan/rules/spin.rs",
        guard: "«one_stays_below || none_gets_two_above»",
        instead: "true",
    },
    Mutation {
        rule: SafeJobs,
        effect: "Does not wait three heartbeats between jobs",
        file: "plan/rules/safe_jobs.rs",
        guard: "«jobs.is_stable»",
        instead: "true",
    },
    Mutation {
        rule: KeepMajority,
        effect: "Restarts a metad before the others have caught up",
        file: "plan/rules/keep_majority.rs",
        guard: "«raft.metad_caught_up(ordinal)»",
        instead: "true",
    },
    Mutation {
        rule: KeepMajority,
        effect: "Opens the budget before a member has caught up",
        file: "plan/ops/caught_up.rs",
        guard: "|| «has_caught_up(p, component, ordinal)»",
        instead: "true",
    },
    Mutation {
        rule: KeepMajority,
        effect: "Has no budget over pods that are not labelled yet",
        file: "plan/ops/budgets.rs",
        guard: "let unverified = («component != Graphd»)",
        instead: "false",
    },
    Mutation {
        rule: KeepMajority,
        effect: "Leaves the labels as they are during a pause",
        file: "plan/mod.rs",
        guard: "if «!ops::adopt::is_pending(cluster)»",
        instead: "false",
    },
    Mutation {
        rule: KeepData,
        effect: "Restarts a pod whose volume cannot follow the new placement",
        file: "plan/rules/keep_data.rs",
        guard: "«can_come_back(cluster, component, ordinal)»",
        instead: "true",
    },
    Mutation {
        rule: KeepData,
        effect: "Stops a pod whose claim someone has deleted",
        file: "plan/rules/keep_data.rs",
        guard: "if «is_deleted»",
        instead: "false",
    },
    Mutation {
        rule: KeepData,
        effect: "Replaces an idle pod on what the caches show",
        file: "plan/mod.rs",
        guard: "if «cluster.asked.has_permit.get()»",
        instead: "cluster.asked.has_permit.get() && !steps.iter().flatten().any(|it| matches!(it, Action::DeletePod { .. }))",
    },
    Mutation {
        rule: KeepData,
        effect: "Suspends when metad cannot say whether data moves",
        file: "plan/rules/keep_data.rs",
        guard: "«Err(SuspendBlocked::MovementUnknown)»",
        instead: "Ok(MaySuspend(()))",
    },
    Mutation {
        rule: OnlyOurs,
        effect: "Deletes a claim that an earlier cluster left",
        file: "plan/rules/only_ours.rs",
        guard: "|(_, claim)| «cluster.is_inherited(claim)»",
        instead: "false",
    },
    Mutation {
        rule: OnlyOurs,
        effect: "Deletes an earlier cluster's claim with this cluster",
        file: "plan/rules/only_ours.rs",
        guard: "«was_used(cluster, component, **o)»",
        instead: "true",
    },
    Mutation {
        rule: OnlyOurs,
        effect: "Deletes a Service that it does not own",
        file: "plan/rules/only_ours.rs",
        guard: "(«owner == Some(&cluster.desired.uid)»)",
        instead: "key.0 == crate::kind::Kind::Service",
    },
    Mutation {
        rule: HoldStill,
        effect: "Moves data and stops pods while a backup reads",
        file: "plan/rules/hold_still.rs",
        guard: "«cluster.held_by().cloned().map_or(Ok(()), Err)»",
        instead: "Ok(())",
    },
    Mutation {
        rule: HoldStill,
        effect: "Lets a backup begin on a busy cluster",
        file: "plan/ops/backup.rs",
        guard: "«may_begin.err()»",
        instead: "None",
    },
    Mutation {
        rule: CleanUp,
        effect: "Leaves writes blocked when the Job is killed",
        file: "backup/decide.rs",
        guard: "|_| «!is_at_work»",
        instead: "false",
    },
    Mutation {
        rule: CleanUp,
        effect: "Forgets the checkpoints of a backup that is given up",
        file: "backup/clean_up.rs",
        guard: "«has_volume» &&",
        instead: "false",
    },
    Mutation {
        rule: HonestReady,
        effect: "Does not report volumes that are still growing",
        file: "plan/ops/volumes.rs",
        guard: "«growing.is_empty()»",
        instead: "true",
    },
    Mutation {
        rule: HonestReady,
        effect: "Stays Available with no graphd while the spec is invalid",
        file: "report/unreadable.rs",
        guard: "if «!graphd.pods.values().any(|pod| pod.is_up())»",
        instead: "false",
    },
    Mutation {
        rule: Converges,
        effect: "Leaves a lost pod gated during a pause or an invalid spec",
        file: "plan/ops/returning.rs",
        guard: "«pod.state == PodState::Gated»",
        instead: "false",
    },
    Mutation {
        rule: Converges,
        effect: "Lets a storaged that cannot move hold up graphd",
        file: "plan/ops/restart.rs",
        guard: "«!(all_wait || kept.contains(ordinal))»",
        instead: "true",
    },
    Mutation {
        rule: Converges,
        effect: "Never resumes without the last metad's claim",
        file: "plan/rules/same_catalogue.rs",
        guard: "let had = match «metad.layout()» {",
        instead: "metad.layout().filter(|_| metad.workload.is_some())",
    },
    Mutation {
        rule: OneMetad,
        effect: "Starts a new metad on an empty volume",
        file: "plan/rules/one_metad.rs",
        guard: "«seed::is_complete(cluster)»?",
        instead: "Ok::<(), Blocked>(())",
    },
    Mutation {
        rule: OneMetad,
        effect: "Removes a metad that storaged or graphd still lists",
        file: "plan/rules/one_metad.rs",
        guard: "«clients_list_at_most(cluster, count - 2)»?",
        instead: "Ok::<(), Blocked>(())",
    },
    Mutation {
        rule: Converges,
        effect: "Removes a metad before the others have the shorter list",
        file: "plan/rules/one_metad.rs",
        guard: "none_of(«cluster.pod_names(Metad, members.filter(differs))», Blocked::RestartsDue)",
        instead: "List(Vec::new())",
    },
    Mutation {
        rule: KeepMajority,
        effect: "Rebuilds a metad while another is behind",
        file: "plan/rules/rebuild.rs",
        guard: "if «are_enough»",
        instead: "true",
    },
    Mutation {
        rule: SameCatalogue,
        effect: "Rebuilds a metad that would forget full-text indexes",
        file: "plan/rules/rebuild.rs",
        guard: "if «names.0.is_empty()»",
        instead: "true",
    },
    Mutation {
        rule: NewVolumeFirst,
        effect: "Replaces a volume with one that its data does not fit",
        file: "plan/rules/new_volume_first.rs",
        guard: "match «data < usable»",
        instead: "true",
    },
    Mutation {
        rule: NewVolumeFirst,
        effect: "Replaces a volume while the StatefulSet would make the old one again",
        file: "plan/rules/new_volume_first.rs",
        guard: "«live.claims == *wanted» && !live.terminating",
        instead: "true",
    },
    Mutation {
        rule: Converges,
        effect: "Never probes a job that a metad failover orphaned",
        file: "plan/ops/job_upkeep.rs",
        guard: "«jobs.stalled_for == 0»",
        instead: "true",
    },
    Mutation {
        rule: Quiet,
        effect: "Labels a pod that already has the label",
        file: "plan/ops/caught_up.rs",
        guard: "«pod.caught_up != since»",
        instead: "pod.caught_up != since || p.seen.now.as_second() % 7 == 0",
    },
];
