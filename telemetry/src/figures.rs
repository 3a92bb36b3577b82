//! Metrics that are read from a program's state at each scrape, so that no series outlives its subject.

use std::collections::BTreeMap;
use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::encoding::NoLabelSet;
use prometheus_client::metrics::MetricType;

type Labels = Vec<(&'static str, String)>;

#[derive(Debug, Default)]
pub struct Figures(BTreeMap<&'static str, Family>);

#[derive(Debug)]
struct Family {
    help: &'static str,
    kind: MetricType,
    /// A map, since Prometheus refuses a series that appears twice.
    series: BTreeMap<Labels, f64>,
}

impl Figures {
    pub fn gauge(&mut self, name: &'static str, help: &'static str, labels: &[(&'static str, &str)], value: u64) {
        self.add(name, help, MetricType::Gauge, labels, value as f64);
    }

    pub fn counter(&mut self, name: &'static str, help: &'static str, labels: &[(&'static str, &str)], value: f64) {
        self.add(name, help, MetricType::Counter, labels, value);
    }

    fn add(
        &mut self,
        name: &'static str,
        help: &'static str,
        kind: MetricType,
        labels: &[(&'static str, &str)],
        value: f64,
    ) {
        // The encoder writes a label's value as it is.
        let escaped = |value: &str| value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let labels = labels.iter().map(|&(key, value)| (key, escaped(value))).collect();
        self.0
            .entry(name)
            .or_insert_with(|| Family { help, kind, series: BTreeMap::new() })
            .series
            .insert(labels, value);
    }
}

impl Collector for Figures {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for (name, family) in &self.0 {
            let mut encoder = encoder.encode_descriptor(name, family.help, None, family.kind)?;
            for (labels, value) in &family.series {
                let mut encoder = encoder.encode_family(labels)?;
                match family.kind {
                    MetricType::Counter => encoder.encode_counter::<NoLabelSet, _, u64>(value, None)?,
                    _ => encoder.encode_gauge(value)?,
                }
            }
        }
        Ok(())
    }
}

#[test]
fn a_users_text_stays_inside_its_label() -> fmt::Result {
    let mut figures = Figures::default();
    figures.gauge("size", "Its size", &[("claim", "a\"} 1\nforged{b=\"\\")], 7);
    let mut registry = prometheus_client::registry::Registry::default();
    registry.register_collector(Box::new(figures));
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry)?;
    assert_eq!(text.lines().nth(2), Some(r#"size{claim="a\"} 1\nforged{b=\"\\"} 7.0"#));
    Ok(())
}
