//! A page of metrics as plain rows, and Prometheus's text format for it.

use std::fmt::{self, Display};

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use crate::metrics::{BOUNDS, Histogram};

type Labels<'a> = &'a [(&'static str, &'a dyn Display)];

#[derive(Debug, Default)]
pub(super) struct Page(Vec<Family>);

/// A metric, which is on the page even while it has no series.
#[derive(Debug)]
pub(super) struct Family {
    name: &'static str,
    help: &'static str,
    kind: MetricType,
    series: Vec<Series>,
}

#[derive(Debug)]
struct Series {
    labels: Vec<(&'static str, String)>,
    /// For a histogram, its sum.
    value: f64,
    /// Each upper bound with the count of its own bucket.
    buckets: Vec<(f64, u64)>,
}

impl Page {
    /// Its name gets `_total`. Every name gets `corelog_`.
    pub(super) fn counter(&mut self, name: &'static str, help: &'static str) -> &mut Family {
        self.family(name, help, MetricType::Counter)
    }

    pub(super) fn gauge(&mut self, name: &'static str, help: &'static str) -> &mut Family {
        self.family(name, help, MetricType::Gauge)
    }

    pub(super) fn histogram(&mut self, name: &'static str, help: &'static str) -> &mut Family {
        self.family(name, help, MetricType::Histogram)
    }

    fn family(&mut self, name: &'static str, help: &'static str, kind: MetricType) -> &mut Family {
        self.0.push(Family { name, help, kind, series: Vec::new() });
        self.0.last_mut().expect("it was just added")
    }

    pub(super) fn into_text(self) -> String {
        let (mut registry, mut text) = (Registry::with_prefix("corelog"), String::new());
        registry.register_collector(Box::new(self));
        prometheus_text::encode(&mut text, &registry).expect("a string takes all that is written");
        text
    }
}

impl Family {
    /// The only series, if its value is known.
    pub(super) fn set(&mut self, value: impl Into<Option<f64>>) {
        if let Some(value) = value.into() {
            self.add(&[], value);
        }
    }

    pub(super) fn add(&mut self, labels: Labels, value: f64) {
        self.push(labels, value, Vec::new());
    }

    pub(super) fn add_histogram(&mut self, labels: Labels, histogram: &Histogram) {
        let bounds = BOUNDS.iter().map(|bound| bound.as_secs_f64()).chain([f64::INFINITY]);
        self.push(labels, histogram.sum.as_secs_f64(), bounds.zip(histogram.counts).collect());
    }

    fn push(&mut self, labels: Labels, value: f64, buckets: Vec<(f64, u64)>) {
        let labels = labels.iter().map(|(name, text)| (*name, text.to_string())).collect();
        self.series.push(Series { labels, value, buckets });
    }
}

impl Collector for Page {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for Family { name, help, kind, series } in &self.0 {
            let mut family = encoder.encode_descriptor(name, help, None, *kind)?;
            for Series { labels, value, buckets } in series {
                let mut line = family.encode_family(labels)?;
                match kind {
                    MetricType::Counter => line.encode_counter::<NoLabelSet, f64, f64>(value, None)?,
                    MetricType::Histogram => {
                        let count = buckets.iter().map(|(_, count)| count).sum();
                        line.encode_histogram::<NoLabelSet>(*value, count, buckets, None)?;
                    }
                    _ => line.encode_gauge(value)?,
                }
            }
        }
        Ok(())
    }
}
