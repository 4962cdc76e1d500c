//! Chaos exposes bugs in runs that passed, names their cause, and leaves correct programs alone.

use crate::prelude::*;

fn exposed(gpu: &Sandbox) -> Result<Value> {
    let expected = json!({"recorded": "clean", "outcome": "fault", "exit": 1, "culprit": {"kernel": "lookup"}});
    replays(gpu, "--chaos", expected)
}

#[test]
fn a_race_is_exposed_and_its_two_calls_are_named() -> Result<()> {
    let report = exposed(&recorded("latent race")?)?;
    says_all(&report["cause"], &["(mix, stream 1) runs after", "(lookup, stream 2)", "nothing orders them"]);
    Ok(())
}

#[test]
fn a_read_of_fresh_memory_is_exposed_and_its_seed_repeats() -> Result<()> {
    let gpu = recorded("latent unset")?;
    replays(&gpu, "", clean(0))?;
    let report = exposed(&gpu)?;
    says(&report["cause"], "fresh memory of cuMemAlloc");
    replays(&gpu, &format!("--seed {} --runs 3", report["seed"]), json!({"failed": 3})).map(drop)
}

#[test]
fn correct_programs_never_fail() -> Result<()> {
    let expected = json!({"outcome": "clean", "runs": 10, "failed": 0});
    ["latent fixed", "pipeline", "handshake kernel", "threads 4 2"].iter().try_for_each(|line| {
        replays(&recorded(line)?, "--chaos --runs 10 --hang-after 20", expected.clone()).map(drop).context(*line)
    })
}

#[test]
fn each_rank_under_mpirun_takes_seeds_of_its_own() -> Result<()> {
    let Some(launcher) = built::mpirun() else { return Ok(()) };
    let gpu = recorded("latent unset")?;
    let mut mpirun = gpu.command("env");
    mpirun.args(launcher.split(' ')).args(["3", "sh", "-c"]);
    // A rank that exits with 1 would have the others killed.
    mpirun.arg(r#""$0" replay run.trace --chaos --json >"$OMPI_COMM_WORLD_RANK.json"; true"#).arg(built::offtrace());
    run(&mut mpirun)?.succeeded()?;
    for rank in 0..3 {
        let report: Value = serde_json::from_slice(&fs::read(gpu.path(&format!("{rank}.json")))?)?;
        let runs = report["runs"].as_u64().context("no runs")?;
        check(&report, json!({"outcome": "fault", "seed": rank * 1_000_000 + runs}))?;
        replays(&gpu, &format!("--seed {}", report["seed"]), json!({"outcome": "fault"}))?;
    }
    Ok(())
}
