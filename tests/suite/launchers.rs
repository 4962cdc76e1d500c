//! Real launchers give each rank a trace of its own, which replays.

use crate::Check;
use crate::cases::program;
use anyhow::{Result, ensure};
use offtrace_tests::{Sandbox, check, run};
use serde_json::json;

const RANKS: usize = 4;
/// Each ends in its option for the number of ranks.
const LAUNCHERS: [(&str, &str); 2] =
    [("mpirun", "--allow-run-as-root --oversubscribe -n"), ("torchrun", "--standalone --no-python --nproc-per-node")];

pub fn checks() -> Vec<Check> {
    LAUNCHERS
        .map(|(name, options)| Check::new(format!("launcher {name}"), move |sandbox| ranks(sandbox, name, options)))
        .into()
}

fn ranks(sandbox: &Sandbox, launcher: &str, options: &str) -> Result<String> {
    let mut command = sandbox.recording("", launcher);
    run(command.args(options.split(' ')).arg(RANKS.to_string()).arg(program("wild_write")).arg("fixed"))?
        .succeeded()?;
    let expected: Vec<String> = (0..RANKS).map(|rank| format!("run.rank{rank}.trace")).collect();
    // A launcher that asks the driver about its devices has a trace too.
    let traces: Vec<String> = sandbox.traces().into_iter().filter(|trace| trace != "run.trace").collect();
    ensure!(traces == expected, "the traces are {traces:?}");
    expected.iter().try_for_each(|trace| check(&sandbox.replay(trace)?, json!({"outcome": "clean"})))?;
    Ok(format!("{RANKS} traces, which replay clean"))
}
