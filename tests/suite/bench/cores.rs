//! Keeps a benchmark on a few cores, since times vary far more when threads wander.

use anyhow::Result;
use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use std::path::PathBuf;

/// Confines every thread of every process that we have started, recorders and profilers included, to the same cores.
/// They start unconfined only because that is quicker. The agent that nsys detaches works in `/`, and is not found.
pub fn pin_descendants(cores: usize, folders: &[PathBuf]) -> Result<()> {
    let (allowed, mut chosen) = (sched_getaffinity(None)?, CpuSet::new());
    (0..CpuSet::MAX_CPU).rev().filter(|&core| allowed.is_set(core)).take(cores).for_each(|core| chosen.set(core));
    let mut processes = children(&std::process::id().to_string());
    let is_nsys_helper = |pid: &String| {
        std::fs::read_link(format!("/proc/{pid}/exe")).is_ok_and(|program| program.to_string_lossy().contains("nsys"))
    };
    let is_our_own =
        |pid: &String| std::fs::read_link(format!("/proc/{pid}/cwd")).is_ok_and(|folder| folders.contains(&folder));
    // nsys detaches the process that runs the program, so that one is found by its name and by working in one of `folders`.
    processes.extend(
        std::fs::read_dir("/proc")?
            .filter_map(|entry| entry.ok()?.file_name().into_string().ok())
            .filter(|pid| is_nsys_helper(pid) && is_our_own(pid)),
    );
    while let Some(pid) = processes.pop() {
        processes.extend(children(&pid));
        let threads = tasks(&pid).filter_map(|task| Pid::from_raw(task.file_name().to_str()?.parse().ok()?));
        threads.for_each(|thread| _ = sched_setaffinity(Some(thread), &chosen));
    }
    Ok(())
}

/// A process's children, the oldest of each of its threads first.
pub fn children(pid: &str) -> Vec<String> {
    let lists: String =
        tasks(pid).filter_map(|task| std::fs::read_to_string(task.path().join("children")).ok()).collect();
    lists.split_whitespace().map(str::to_owned).collect()
}

fn tasks(pid: &str) -> impl Iterator<Item = std::fs::DirEntry> + use<> {
    std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten()
}
