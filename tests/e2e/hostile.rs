//! Traces whose checksums are right and whose contents are nonsense. Every command that only reads has to bear them.

mod mangle;

use crate::prelude::*;
use mangle::{SAMPLES, mangle};

const COMMANDS: [&str; 6] = [
    "dump run.trace --stacks",
    "explain run.trace",
    "explain run.trace original.trace",
    "stats run.trace",
    "export run.trace --format perfetto -o out",
    "diff original.trace run.trace",
];

/// `HOSTILE_TRACES=N` tries more.
#[test]
fn no_command_panics_hangs_or_takes_all_memory() -> Result<()> {
    for seed in 0..std::env::var("HOSTILE_TRACES").map_or(Ok(100), |count| count.parse())? {
        let (gpu, name) = (gpu()?, SAMPLES[seed as usize % SAMPLES.len()]);
        fs::copy(built::repository().join(format!("traces/{name}.trace")), gpu.path("original.trace"))?;
        mangle(&gpu.path("original.trace"), &gpu.path("run.trace"), seed)?;
        // An export to C may refuse a trace.
        let commands = COMMANDS.iter().map(|&words| (words, 1)).chain([("export run.trace --format cuda -o c", 2)]);
        for (words, worst) in commands {
            let mut capped = gpu.command("sh");
            capped.args(["-c", &format!(r#"ulimit -d 1000000; ulimit -t 20; exec "$0" {words}"#)]);
            let ran = run(capped.arg(built::offtrace()))?;
            assert!(ran.code().is_some_and(|code| code <= worst), "seed {seed}, {words}: {}, {}", ran.status, ran.err);
        }
    }
    Ok(())
}
