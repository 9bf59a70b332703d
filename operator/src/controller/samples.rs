//! Keeps the gauges that each cluster has, and gives their text in small parts.

use std::{
    borrow::Cow,
    collections::BTreeMap,
    fmt,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, text::encode_registry},
    metrics::MetricType,
    registry::Registry,
};

use crate::live::cache::Key;

/// The whole text of thousands of clusters would take megabytes at each scrape.
const CLUSTERS_IN_A_PART: usize = 100;

#[derive(Debug)]
pub(super) struct Series {
    pub(super) name: &'static str,
    pub(super) help: &'static str,
    /// Besides the cluster's namespace and name.
    pub(super) labels: &'static [&'static str],
}

/// Kept small, because each cluster has over twenty.
#[derive(Debug)]
pub(super) struct Sample {
    series: &'static Series,
    labels: [Option<Label>; 2],
    value: f64,
}

pub(super) type Label = Cow<'static, str>;
pub(super) type Samples = Vec<Sample>;

impl Series {
    pub(super) fn sample(
        &'static self,
        labels: impl IntoIterator<Item = Label>,
        value: f64,
    ) -> Sample {
        let mut labels = labels.into_iter();
        Sample { series: self, labels: [labels.next(), labels.next()], value }
    }
}

/// Each cluster's samples are replaced whole, so a series disappears when its finding or host does.
#[derive(Clone, Debug)]
pub(super) struct Clusters {
    series: &'static [Series],
    samples: Arc<Mutex<BTreeMap<Key, Samples>>>,
}

/// One series of some clusters.
#[derive(Debug)]
struct Part {
    all: Clusters,
    series: &'static Series,
    keys: Arc<[Key]>,
}

impl Clusters {
    pub(super) fn of(series: &'static [Series]) -> Self {
        Self { series, samples: Arc::default() }
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, BTreeMap<Key, Samples>> {
        self.samples.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Each part is encoded only when it is asked for.
    pub(super) fn texts(&self) -> impl Iterator<Item = String> + use<> {
        let keys: Vec<Key> = self.lock().keys().cloned().collect();
        let groups: Vec<Arc<[Key]>> = keys.chunks(CLUSTERS_IN_A_PART).map(Arc::from).collect();
        let all = self.clone();
        self.series.iter().flat_map(move |series| {
            let all = all.clone();
            let text_of = move |keys| Part { all: all.clone(), series, keys }.text();
            // The encoder begins every part with the series' description, which must come only once.
            let description = text_of(Arc::default());
            let length = description.len();
            let samples = groups.clone().into_iter().map(text_of);
            [description].into_iter().chain(samples.map(move |mut text| text.split_off(length)))
        })
    }
}

impl Part {
    fn text(self) -> String {
        let (mut registry, mut text) = (Registry::default(), String::new());
        registry.register_collector(Box::new(self));
        // Writing to a String cannot fail.
        let _ = encode_registry(&mut text, &registry);
        text
    }
}

impl Collector for Part {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let (clusters, series) = (self.all.lock(), self.series);
        let mut family =
            encoder.encode_descriptor(series.name, series.help, None, MetricType::Gauge)?;
        for key @ (namespace, name) in self.keys.iter() {
            let samples = clusters.get(key).into_iter().flatten();
            for sample in samples.filter(|it| it.series.name == series.name) {
                // The label is not called `cluster`, which many Prometheus setups use for the
                // Kubernetes cluster.
                let mut all = vec![("namespace", &**namespace), ("nebula_cluster", &**name)];
                let values = sample.labels.iter().flatten().map(Label::as_ref);
                all.extend(series.labels.iter().copied().zip(values));
                family.encode_family(&all)?.encode_gauge(&sample.value)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: Series = Series { name: "first", help: "One", labels: &[] };
    const SECOND: Series = Series { name: "second", help: "Two", labels: &[] };

    #[test]
    fn the_parts_give_each_series_one_description_and_then_every_cluster() {
        let (clusters, count) = (Clusters::of(&[FIRST, SECOND]), CLUSTERS_IN_A_PART * 2 + 1);
        for n in 0..count {
            let samples = vec![SECOND.sample([], 1.0), FIRST.sample([], 1.0)];
            clusters.lock().insert(("ns".into(), format!("c{n:03}")), samples);
        }
        let expected = [FIRST, SECOND].map(|Series { name, help, .. }| {
            let line = |n| format!("{name}{{namespace=\"ns\",nebula_cluster=\"c{n:03}\"}} 1.0\n");
            let lines: String = (0..count).map(line).collect();
            format!("# HELP {name} {help}\n# TYPE {name} gauge\n{lines}")
        });
        assert_eq!(clusters.texts().collect::<String>(), expected.concat());
    }
}
