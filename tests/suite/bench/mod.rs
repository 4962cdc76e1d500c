//! The benchmarks. `docs/benchmarks.md` has their method and their figures.

mod cores;
mod overhead;
mod rates;

use anyhow::Result;

pub fn run(is_wanted: &dyn Fn(&str) -> bool) -> Result<()> {
    overhead::run(is_wanted)?;
    rates::run(is_wanted)
}

/// The lower quartile, the median and the upper quartile.
fn quartiles(values: impl IntoIterator<Item = f64>) -> [f64; 3] {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    [1, 2, 3].map(|quarter| values[values.len() * quarter / 4])
}
