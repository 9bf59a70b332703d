//! A large graph whose rows follow from their ids, so that each can be compared.

use std::{collections::BTreeSet, ops::Range, time::Instant};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use nebula_local_cluster::{QueryService, wait_for};
use nebula_scenarios::patience;
use serde_json::{Value, json};

const ROWS_PER_QUERY: u64 = 1000;
const QUERIES_AT_ONCE: usize = 3;
const AGES: u64 = 1000;

/// Each vertex has one edge.
pub(crate) struct Graph {
    vertices: u64,
}

fn friend_of(id: u64) -> u64 {
    id * 7 / 11
}

fn list(ids: Range<u64>, item: impl Fn(u64) -> String) -> String {
    ids.map(item).collect::<Vec<_>>().join(",")
}

/// A busy machine loses a leader now and then, and each of these statements can be sent again.
async fn run(service: &QueryService, statement: &str) -> Result<Vec<Vec<Value>>> {
    let statements = format!("USE {}; {statement}", Graph::SPACE);
    wait_for(&format!("{statement:.40}"), patience(), || service.execute(&statements)).await
}

async fn in_batches(ids: Range<u64>, work: impl AsyncFn(Range<u64>) -> Result<()>) -> Result<()> {
    let batches = ids
        .clone()
        .step_by(ROWS_PER_QUERY as usize)
        .map(|first| first..ids.end.min(first + ROWS_PER_QUERY));
    stream::iter(batches)
        .map(|batch| work(batch))
        .buffer_unordered(QUERIES_AT_ONCE)
        .try_collect()
        .await
}

impl Graph {
    pub(crate) const SPACE: &str = "social";

    pub(crate) async fn create(service: &QueryService) -> Result<Self> {
        service
            .execute(&format!(
                "CREATE SPACE {}(partition_num = 8, replica_factor = 3, vid_type = INT64)",
                Self::SPACE
            ))
            .await?;
        run(service, "CREATE TAG IF NOT EXISTS person(name string, age int); CREATE EDGE IF NOT EXISTS knows(since int)").await?;
        run(service, "CREATE TAG INDEX IF NOT EXISTS by_age ON person(age)").await?;
        // A storaged that has yet to hear of the index would not write to it. This asks them all.
        run(service, "LOOKUP ON person WHERE person.age == 0 YIELD id(vertex)").await?;
        Ok(Self { vertices: 0 })
    }

    pub(crate) async fn grow(&mut self, service: &QueryService, more: u64) -> Result<()> {
        let start = Instant::now();
        in_batches(self.vertices..self.vertices + more, async |ids| {
            let vertices = list(ids.clone(), |id| format!("{id}:(\"person {id}\",{})", id % AGES));
            run(service, &format!("INSERT VERTEX person(name, age) VALUES {vertices}")).await?;
            let edges = list(ids, |id| format!("{id}->{}:({})", friend_of(id), id + 1));
            run(service, &format!("INSERT EDGE knows(since) VALUES {edges}")).await.map(drop)
        })
        .await?;
        self.vertices += more;
        println!("wrote {more} vertices and as many edges in {} s", start.elapsed().as_secs());
        Ok(())
    }

    /// Reads every vertex, every edge from both its ends, and some values of the index.
    pub(crate) async fn compare(&self, service: &QueryService) -> Result<()> {
        let ensure_rows = async |query: String, expected: Vec<Value>| {
            let found: BTreeSet<_> =
                run(service, &query).await?.iter().map(|row| json!(row).to_string()).collect();
            let expected: BTreeSet<_> = expected.iter().map(Value::to_string).collect();
            let odd = found.symmetric_difference(&expected).next();
            ensure!(odd.is_none(), "{odd:?} is missing or surplus in {query:.60}");
            Ok(())
        };
        // One batch lies beyond the last row.
        in_batches(0..self.vertices + ROWS_PER_QUERY, async |ids| {
            let (asked, present) =
                (list(ids.clone(), |id| id.to_string()), ids.start..ids.end.min(self.vertices));
            let people = present.clone().map(|id| json!([id, format!("person {id}"), id % AGES]));
            ensure_rows(
                format!("FETCH PROP ON person {asked} YIELD id(vertex), person.name, person.age"),
                people.collect(),
            )
            .await?;
            let sources = (ids.start * 11 / 7..(ids.end + 1) * 11 / 7)
                .filter(|id| *id < self.vertices && ids.contains(&friend_of(*id)));
            let edges = present.chain(sources).map(|id| json!([id, friend_of(id), id + 1]));
            ensure_rows(
                format!(
                    "GO FROM {asked} OVER knows BIDIRECT YIELD src(edge), dst(edge), knows.since"
                ),
                edges.collect(),
            )
            .await
        })
        .await?;
        for age in [0, 1, AGES - 1] {
            let people = (age..self.vertices).step_by(AGES as usize).map(|id| json!([id]));
            ensure_rows(
                format!("LOOKUP ON person WHERE person.age == {age} YIELD id(vertex)"),
                people.collect(),
            )
            .await?;
        }
        Ok(())
    }
}
