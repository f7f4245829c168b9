//! A sweep's points: every combination of its values, on every fabric.

use std::path::Path;
use std::str::FromStr;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use softib_plan::grouped;
use softib_sim::traffic::Pattern;
use softib_topo::{printable, quoted};

use super::Setting;

const MAX_POINTS: usize = 100_000;

/// What a sweep runs. In the order of points, the last varied name changes fastest, and the fabric slowest.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct Grid {
    /// The version of softib that ran the sweep, since another version's model may differ.
    pub softib: String,
    pub fabrics: Vec<String>,
    pub settings: Vec<Setting>,
    pub varied: Vec<(String, Vec<String>)>,
    /// The checksum of the files that were read.
    pub checksum: u32,
}

/// One of several equal parts of a sweep, counted from 1.
#[derive(Clone, Copy)]
pub struct Shard {
    index: usize,
    count: usize,
}

impl Grid {
    /// A grid whose fabrics and checksum are yet to be filled in.
    pub fn new(settings: Vec<Setting>, vary: &[Setting], fabrics: usize) -> Result<Self> {
        let mut varied = Vec::<(String, Vec<String>)>::new();
        for (name, list) in vary {
            let values = if is_one_value(name, list) { vec![list.clone()] } else { expand(list) };
            ensure!(
                !values.is_empty(),
                "--vary gives {} no value; write it as in seed=1,2,3 or seed=1..3",
                quoted(name)
            );
            match varied.iter_mut().find(|(earlier, _)| earlier == name) {
                Some((_, earlier)) => earlier.extend(values),
                None => varied.push((name.clone(), values)),
            }
        }
        let grid = Self {
            softib: env!("CARGO_PKG_VERSION").to_owned(),
            fabrics: Vec::new(),
            settings,
            varied,
            checksum: 0,
        };
        grid.check_size(fabrics).map(|()| grid)
    }

    pub fn check_size(&self, fabrics: usize) -> Result<()> {
        let limit = grouped(MAX_POINTS as u64);
        ensure!(
            self.combinations().saturating_mul(fabrics) <= MAX_POINTS,
            "the sweep has over {limit} points, which is the limit; vary fewer values"
        );
        Ok(())
    }

    pub fn combinations(&self) -> usize {
        self.varied.iter().map(|(_, values)| values.len()).fold(1, usize::saturating_mul)
    }

    pub fn len(&self) -> usize {
        self.combinations().saturating_mul(self.fabrics.len())
    }

    pub fn fabric(&self, point: usize) -> &str {
        &self.fabrics[point / self.combinations()]
    }

    pub fn values(&self, point: usize) -> Vec<Setting> {
        let mut stride = self.combinations();
        let pick = |(name, values): &(String, Vec<String>)| {
            stride /= values.len();
            (name.clone(), values[point / stride % values.len()].clone())
        };
        self.varied.iter().map(pick).collect()
    }

    pub fn describe(&self, point: usize) -> String {
        let values: String =
            self.values(point).iter().map(|(name, value)| format!(", {name}={value}")).collect();
        printable(&format!("{}{values}", self.fabric(point)))
    }
}

/// Lists of hosts and some patterns have commas of their own, so each is given by a `--vary` to itself.
fn is_one_value(name: &str, list: &str) -> bool {
    let are_patterns = || list.split(',').all(|item| matches!(Pattern::parse(item.trim()), Some(Ok(_))));
    let is_file = |item: &str| Path::new(item).is_file();
    name == "hosts" || name == "traffic" && !are_patterns() && !list.split(',').all(is_file)
}

/// Splits a list of values, in which `1..3` stands for 1, 2 and 3. It stops once there are too many.
fn expand(list: &str) -> Vec<String> {
    let values = list.split(',').map(str::trim).filter(|item| !item.is_empty()).flat_map(|item| {
        let range =
            item.split_once("..").and_then(|(low, high)| Some(low.parse::<u64>().ok()?..=high.parse().ok()?));
        // A range that runs backwards stays as it is, to be refused as a value.
        let range = range.filter(|range| !range.is_empty());
        range
            .is_none()
            .then(|| item.to_owned())
            .into_iter()
            .chain(range.into_iter().flatten().map(|number| number.to_string()))
    });
    values.take(MAX_POINTS + 1).collect()
}

impl Shard {
    pub fn has(self, point: usize) -> bool {
        point % self.count == self.index - 1
    }
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let shard = text
            .split_once('/')
            .and_then(|(index, count)| Some(Self { index: index.parse().ok()?, count: count.parse().ok()? }));
        shard
            .filter(|shard| (1..=shard.count).contains(&shard.index))
            .ok_or("give I/N, with I from 1 to N; for Slurm, use --array=1-N")
    }
}
