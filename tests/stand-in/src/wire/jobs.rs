//! `runAdminJob`, whose five operations share one request and one result.

use std::time::Duration;

use thrift::protocol::TType;

use super::{
    Value,
    methods::{Fault, Request, Response, respond},
};
use crate::{ErrorCode, Job, JobId, JobKind, Task};

const ADD: i32 = 1;
const SHOW_ALL: i32 = 2;
const SHOW: i32 = 3;
const STOP: i32 = 4;
const RECOVER: i32 = 5;

impl Request<'_> {
    pub(super) fn run_admin_job(self) -> Response {
        let Self { model, metad, fields, epoch } = self;
        let (space, paras) = (fields.field(1).int(), fields.field(4).texts());
        let ids: Option<Vec<JobId>> = paras.iter().map(|para| para.parse().ok()).collect();
        // No job has id 0, and the model refuses it as metad refuses a malformed one.
        let only_id = if let Some(&[id]) = ids.as_deref() { id } else { 0 };
        let result = match fields.field(2).int() {
            ADD => {
                let kind = JobKind::from_number(fields.field(3).int());
                model.add_job(metad, space, kind, paras).map(|id| Value::of([(1, id.into())]))
            }
            SHOW_ALL => model.show_jobs(metad, space).map(|jobs| {
                let jobs = jobs.into_iter().map(|job| describe(job, submitted_paras(job), epoch));
                Value::of([(2, Value::list(TType::Struct, jobs))])
            }),
            SHOW => match model.show_job(metad, space, only_id) {
                Ok(job) => Ok(Value::of([
                    (
                        2,
                        Value::list(
                            TType::Struct,
                            [describe(job, shown_paras(job, epoch)?, epoch)],
                        ),
                    ),
                    (3, Value::List(TType::Struct, Vec::new())),
                ])),
                Err(error) => Err(error),
            },
            STOP => model.stop_job(metad, space, only_id).map(|()| Value::of([])),
            RECOVER => match (ids, model.show_jobs(metad, space).err()) {
                (Some(ids), _) => model
                    .recover_jobs(metad, space, &ids)
                    .map(|count| Value::of([(4, count.into())])),
                (None, Some(error)) => Err(error),
                (None, None) => return Err(Fault::Exception("std::invalid_argument: stoi")),
            },
            _ => model.show_jobs(metad, space).and(Err(ErrorCode::InvalidParm.into())),
        };
        respond(result, Value::of([]))
    }
}

fn describe(job: &Job, paras: Vec<Value>, epoch: Duration) -> Value {
    Value::of([
        (1, job.space.into()),
        (2, job.id.into()),
        (3, job.kind.number().into()),
        (4, Value::List(TType::String, paras)),
        (5, (job.status as i32).into()),
        (6, unix_seconds(job.started, epoch)),
        (7, unix_seconds(job.stopped, epoch)),
        (8, (job.code as i32).into()),
    ])
}

fn submitted_paras(job: &Job) -> Vec<Value> {
    job.paras.iter().map(Value::from).collect()
}

/// A data job's tasks travel among its paras, followed by the count of the real ones.
fn shown_paras(job: &Job, epoch: Duration) -> Result<Vec<Value>, Fault> {
    let mut paras = submitted_paras(job);
    if job.kind.moves_data() {
        for task in &job.tasks {
            let packed = describe_task(job.id, task, epoch).to_compact();
            paras.push(Value::Bytes(packed.map_err(|_| Fault::Exception("cannot encode a task"))?));
        }
        paras.push((&job.paras.len().to_string()).into());
    }
    Ok(paras)
}

fn describe_task(job: JobId, task: &Task, epoch: Duration) -> Value {
    let movement = &task.movement;
    Value::of([
        (1, (&format!("{job}, {}:{}", movement.space, movement.part)).into()),
        (2, (&format!("{}->{}", movement.source, movement.target)).into()),
        (3, (task.result as i32).into()),
        (4, unix_seconds(task.started, epoch)),
        (5, unix_seconds(task.stopped, epoch)),
    ])
}

fn unix_seconds(at: Option<Duration>, epoch: Duration) -> Value {
    Value::I64(at.map_or(0, |at| (epoch + at).as_secs().cast_signed()))
}
