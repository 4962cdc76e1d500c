//! The benchmarks. `docs/benchmarks.md` has their method and their figures.

mod commands;
mod cores;
mod overhead;
mod rates;

use anyhow::{Result, ensure};
use std::cell::Cell;

pub fn run(filters: &[String]) -> Result<()> {
    let shapes = filters.strip_prefix(&["commands".to_owned()]);
    let has_matched = Cell::new(false);
    let is_wanted = |name: &str| {
        let is_wanted = crate::is_wanted(shapes.unwrap_or(filters), name);
        has_matched.update(|before| before || is_wanted);
        is_wanted
    };
    match shapes {
        Some(_) => commands::run(&is_wanted)?,
        None => overhead::run(&is_wanted).and_then(|()| rates::run(&is_wanted))?,
    }
    ensure!(has_matched.get(), "no benchmark matches {filters:?}");
    Ok(())
}

/// The lower quartile, the median and the upper quartile.
fn quartiles(values: impl IntoIterator<Item = f64>) -> [f64; 3] {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    [1, 2, 3].map(|quarter| values[values.len() * quarter / 4])
}
