//! Figures, their targets, and the samples behind them.

use std::{collections::BTreeMap, fmt, path::PathBuf};

use anyhow::Result;
use comfy_table::{Table, presets};
use keelstone_tests::target_path;
use serde_json::{Value, json};

#[derive(Clone, Copy)]
pub enum Target {
    AtMost(f64),
    AtLeast(f64),
}

impl Target {
    fn verdict(self, value: f64) -> String {
        let (side, limit, is_met) = match self {
            Self::AtMost(limit) => ("most", limit, value <= limit),
            Self::AtLeast(limit) => ("least", limit, value >= limit),
        };
        format!("at {side} {limit}: {}", if is_met { "met" } else { "MISSED" })
    }
}

struct Figure {
    name: String,
    value: f64,
    target: Option<Target>,
    detail: String,
}

#[derive(Default)]
pub struct Report {
    figures: Vec<Figure>,
    samples: BTreeMap<String, Value>,
}

/// One kind of timing, in milliseconds, for both sides.
#[derive(Default)]
pub struct Timings {
    pub floor: Vec<f64>,
    pub keelstone: Vec<f64>,
}

fn sorted(samples: &[f64]) -> Vec<f64> {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted
}

pub fn median(samples: &[f64]) -> f64 {
    let sorted = sorted(samples);
    f64::midpoint(sorted[(sorted.len() - 1) / 2], sorted[sorted.len() / 2])
}

/// With 95% confidence, whatever the distribution: each sample falls below the true median as a fair coin falls.
pub fn bounds_of_median(samples: &[f64]) -> [f64; 2] {
    let (sorted, count) = (sorted(samples), samples.len() as f64);
    let outside = ((count - 1.96 * count.sqrt() - 1.0) / 2.0) as usize;
    [sorted[outside], sorted[sorted.len() - 1 - outside]]
}

impl Report {
    pub fn figure(&mut self, name: &str, value: f64, target: Option<Target>, detail: String) {
        self.figures.push(Figure { name: name.into(), value, target, detail });
    }

    pub fn samples(&mut self, name: &str, samples: Value) {
        self.samples.insert(name.into(), samples);
    }

    /// Adds the ratio of the medians, and returns it.
    pub fn ratio(&mut self, name: &'static str, timings: &Timings, at_most: f64) -> f64 {
        let (ours, floor, count) = (median(&timings.keelstone), median(&timings.floor), timings.floor.len());
        self.figure(
            name,
            ours / floor,
            Some(Target::AtMost(at_most)),
            format!("{ours:.1} ms against {floor:.1} ms, medians of {count}"),
        );
        self.samples(name, json!({"keelstone_ms": timings.keelstone, "floor_ms": timings.floor}));
        ours / floor
    }

    pub fn save(&self, name: &str) -> Result<PathBuf> {
        let figures: BTreeMap<_, _> = self.figures.iter().map(|figure| (&figure.name, figure.value)).collect();
        let path = target_path(&format!("bench/{name}.json"));
        std::fs::create_dir_all(target_path("bench"))?;
        std::fs::write(&path, format!("{:#}\n", json!({"figures": figures, "samples": self.samples})))?;
        Ok(path)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mut table = Table::new();
        table.load_preset(presets::ASCII_MARKDOWN).set_header(["Figure", "Value", "Target", "From"]);
        for Figure { name, value, target, detail } in &self.figures {
            let target = target.map(|target| target.verdict(*value));
            table.add_row([name.clone(), format!("{value:.2}"), target.unwrap_or_default(), detail.clone()]);
        }
        table.fmt(out)
    }
}

#[test]
fn the_median_of_an_even_count_is_between_the_middle_two() {
    assert_eq!(median(&[9.0, 1.0, 2.0]), 2.0);
    assert_eq!(median(&[9.0, 1.0, 2.0, 4.0]), 3.0);
}

#[test]
fn the_bounds_of_a_median_are_the_ranks_that_the_binomial_distribution_gives() {
    for (count, ranks) in [(10, [2.0, 9.0]), (40, [14.0, 27.0]), (100, [40.0, 61.0])] {
        assert_eq!(bounds_of_median(&(1..=count).rev().map(f64::from).collect::<Vec<_>>()), ranks);
    }
}
