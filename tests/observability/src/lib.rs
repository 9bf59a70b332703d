//! Runs the plugin as a user would, and holds its plans against what then happens.

use std::{collections::BTreeSet, path::PathBuf, process::Stdio};

use anyhow::{Context, Result, ensure};
use nebula_local_cluster::{ApiRequest, service_account_user};
use nebula_scenarios::{Cluster, Stage, patience};
use nebula_stand_in::{Addr, JobKind, Write};
use serde_json::{Value, json};
use tokio::process::Command;

/// The name of `kubectl-nebula` as it is built for these tests.
pub const PLUGIN: &str = "plugin-under-test";

/// Tests are in a folder beside the programs that cargo built for them.
pub fn program(name: &str) -> Result<PathBuf> {
    Ok(std::env::current_exe()?.ancestors().nth(2).context("no target folder")?.join(name))
}

/// A stage with a running operator, and room for that many storaged.
pub async fn stage(room: u32, operator_arguments: &[&str]) -> Result<Stage> {
    let mut stage = Stage::with_all_crds().await?;
    stage.program = program("observed-operator")?;
    stage.add_room(room).await?;
    stage.local.run_jobs_with(&stage.program)?;
    stage.start_operator(&[&[Stage::BACKUP_IMAGE], operator_arguments].concat())?;
    Ok(stage)
}

/// A person with an account of their own, so that the audit log tells their requests apart.
pub struct User {
    name: &'static str,
    /// Their credentials.
    pub kubeconfig: PathBuf,
}

impl User {
    /// May do anything.
    pub async fn admin(stage: &Stage) -> Result<Self> {
        Self::with_rights(stage, "admin", "Cluster", json!(["*"])).await
    }

    /// May read in `default`, and nothing else.
    pub async fn reader(stage: &Stage) -> Result<Self> {
        Self::with_rights(stage, "reader", "", json!(["get", "list"])).await
    }

    async fn with_rights(
        stage: &Stage,
        name: &'static str,
        scope: &str,
        verbs: Value,
    ) -> Result<Self> {
        let (rbac, role) = ("rbac.authorization.k8s.io", format!("{scope}Role"));
        let mut metadata = json!({ "name": format!("plugin-{name}") });
        if scope.is_empty() {
            metadata["namespace"] = json!("default");
        }
        let objects = [
            json!({ "apiVersion": "v1", "kind": "ServiceAccount", "metadata": { "name": name, "namespace": "default" } }),
            json!({
                "apiVersion": format!("{rbac}/v1"), "kind": role, "metadata": metadata,
                "rules": [{ "apiGroups": ["*"], "resources": ["*"], "verbs": verbs }],
            }),
            json!({
                "apiVersion": format!("{rbac}/v1"), "kind": format!("{role}Binding"), "metadata": metadata,
                "roleRef": { "apiGroup": rbac, "kind": role, "name": metadata["name"] },
                "subjects": [{ "kind": "ServiceAccount", "name": name, "namespace": "default" }],
            }),
        ];
        for object in &objects {
            stage.apply(object).await?;
        }
        Ok(Self {
            name,
            kubeconfig: stage.local.service_account_kubeconfig("default", name).await?,
        })
    }

    /// Runs a command line that must end with that exit code and print all those words.
    pub async fn run(&self, line: &str, code: i32, words: &[&str]) -> Result<String> {
        let mut command = Command::new(program(PLUGIN)?);
        command.args(line.split(' ')).arg("--kubeconfig").arg(&self.kubeconfig);
        command.env_remove("HTTPS_PROXY").env_remove("https_proxy");
        let output = command.stdin(Stdio::null()).kill_on_drop(true).output();
        let output = tokio::time::timeout(patience(), output).await;
        let output = output.with_context(|| format!("`{line}` did not end"))??;
        let text = String::from_utf8([output.stdout, output.stderr].concat())?;
        println!("$ kubectl nebula {line}\n{text}");
        ensure!(output.status.code() == Some(code), "`{line}` gave {}:\n{text}", output.status);
        ensure!(!text.contains(['\x1b', '\r']), "`{line}` piped escape codes:\n{text:?}");
        let unwrapped = text.split_whitespace().collect::<Vec<_>>().join(" ");
        for word in words {
            ensure!(unwrapped.contains(word), "`{line}` does not say `{word}`:\n{text}");
        }
        Ok(text)
    }

    /// Like [`Self::run`], with `-o json`.
    pub async fn json(&self, line: &str, code: i32) -> Result<Value> {
        Ok(serde_json::from_str(&self.run(&format!("{line} -o json"), code, &[]).await?)?)
    }

    /// Every write that they have tried.
    pub fn writes(&self, stage: &Stage) -> Result<Vec<ApiRequest>> {
        let requests = stage.local.requests_of(&service_account_user("default", self.name))?;
        ensure!(!requests.is_empty(), "the audit log has nothing of {}", self.name);
        Ok(requests.into_iter().filter(ApiRequest::is_write).collect())
    }
}

/// The targets of a plan's steps of one kind, in order.
pub fn targets(plan: &Value, action: &str) -> Vec<String> {
    let steps =
        plan["steps"].as_array().into_iter().flatten().filter(|step| step["action"] == action);
    let targets = steps.flat_map(|step| step["targets"].as_array().into_iter().flatten());
    targets.filter_map(Value::as_str).map(str::to_owned).collect()
}

/// A place in the audit log and in metad's call log.
pub struct Bookmark {
    requests: usize,
    calls: usize,
}

impl Bookmark {
    /// The present end of both.
    pub fn now(stage: &Stage, cluster: &Cluster) -> Result<Self> {
        Ok(Self {
            requests: stage.operator_requests()?.len(),
            calls: cluster.model(|m| m.calls().len()),
        })
    }

    /// The objects of the operator's granted requests of one kind since, in order.
    fn granted(&self, stage: &Stage, kind: [&str; 3]) -> Result<Vec<String>> {
        let requests = stage.operator_requests()?.into_iter().skip(self.requests);
        let granted =
            requests.filter(|r| r.code < 300 && [&*r.verb, &*r.resource, &*r.subresource] == kind);
        Ok(granted.map(|request| request.name).collect())
    }

    /// Fails unless the plan named exactly the hosts, spaces, claims and pods that were touched since.
    pub fn ensure_followed(&self, stage: &Stage, cluster: &Cluster, plan: &Value) -> Result<()> {
        let mut happened = BTreeSet::new();
        cluster.model(|model| {
            let pods = |action, hosts: &[Addr]| {
                let pod = |host: &Addr| host.to_string().split('.').next().map(str::to_owned);
                hosts.iter().filter_map(pod).map(|pod| (action, pod)).collect::<Vec<_>>()
            };
            for call in model.calls()[self.calls..].iter().filter(|call| call.result.is_ok()) {
                match &call.write {
                    Write::DropHosts(hosts) => happened.extend(pods("DropHost", hosts)),
                    Write::AddHosts(hosts) | Write::AddHostsIntoZone { hosts, .. } => {
                        happened.extend(pods("RegisterHost", hosts));
                    }
                    Write::AddJob { kind: JobKind::LeaderBalance, .. } => {}
                    Write::AddJob { space, .. } => {
                        happened.extend(
                            model.space(*space).map(|space| ("MoveData", space.name.clone())),
                        );
                    }
                    _ => {}
                }
            }
        });
        let deleted = self.granted(stage, ["delete", "persistentvolumeclaims", ""])?;
        happened.extend(deleted.into_iter().map(|claim| ("DeleteClaim", claim)));
        let replaced = self.granted(stage, ["delete", "pods", ""])?;
        happened.extend(replaced.into_iter().map(|pod| ("DeletePod", pod)));

        let kinds = ["DropHost", "RegisterHost", "MoveData", "DeleteClaim", "DeletePod"];
        let planned = kinds
            .into_iter()
            .flat_map(|kind| targets(plan, kind).into_iter().map(move |t| (kind, t)));
        let planned: BTreeSet<_> = planned.collect();
        ensure!(planned == happened, "planned {planned:?}\nbut saw {happened:?}");

        let mut evicted = self.granted(stage, ["create", "pods", "eviction"])?;
        evicted.dedup();
        ensure!(
            targets(plan, "EvictPod") == evicted,
            "the restarts were {evicted:?}, unlike {plan:#}"
        );
        Ok(())
    }
}
