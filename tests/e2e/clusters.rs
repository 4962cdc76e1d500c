//! Each rank of a parallel job gets a trace of its own, whoever starts it.

use crate::prelude::*;
use std::ffi::OsString;
use std::process::Command;

const TORCHRUN: &str = "torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node 4 --no-python";

/// The words of `prefix`, where `offtrace` is ours, and then the line.
fn launch(gpu: &Sandbox, prefix: &str, line: &str) -> Result<Command> {
    let word = |word| if word == "offtrace" { built::offtrace().into() } else { OsString::from(word) };
    let mut command = gpu.command("env");
    command.args(prefix.split_whitespace().map(word)).args(words(line)?);
    Ok(command)
}

fn gives_a_trace_to_each_rank(launcher: &str) -> Result<()> {
    let shim = gpu()?;
    let preload = format!("LD_PRELOAD={}", shim.shim()?.display());
    let inside_and_out = [
        format!("{launcher} offtrace record --"),
        format!("offtrace record -- {launcher}"),
        format!("{preload} {launcher}"),
    ];
    for prefix in &inside_and_out {
        let gpu = gpu()?;
        let ran = run(&mut launch(&gpu, prefix, "pipeline")?)?.succeeded()?;
        assert_eq!(gpu.traces(), [0, 1, 2, 3].map(|rank| format!("run.rank{rank}.trace")), "{prefix}: {ran:?}");
        for (rank, name) in gpu.traces().iter().enumerate() {
            assert_eq!(open(&gpu, name)?.context["rank"], rank.to_string());
            check(&gpu.replay(name)?, clean(4))?;
        }
    }
    Ok(())
}

#[test]
fn mpirun() -> Result<()> {
    built::mpirun().map_or(Ok(()), |mpirun| gives_a_trace_to_each_rank(&format!("{mpirun} 4")))
}

#[test]
fn torchrun() -> Result<()> {
    if run(Command::new("torchrun").arg("--help")).is_err() {
        skipped("torchrun is not installed; the GPU suite runs it");
        return Ok(());
    }
    gives_a_trace_to_each_rank(TORCHRUN)
}

#[test]
fn processes_that_all_want_one_name_do_not_clash() -> Result<()> {
    let gpu = gpu()?;
    let script = r#"for n in 1 2 3 4 5 6; do "$@" & done; wait"#;
    let ran = run(gpu.recording("", "sh").args(["-c", script, "-"]).args(words("pipeline")?))?.succeeded()?;
    assert_eq!((gpu.traces().len(), ran.err.matches("recorded").count()), (6, 6), "{ran:?}");
    gpu.traces().iter().try_for_each(|name| check(&gpu.replay(name)?, clean(4)))
}

#[test]
fn a_folder_that_is_named_after_the_job_is_made() -> Result<()> {
    let mut gpu = gpu()?;
    gpu.set("SLURM_JOB_ID", "77");
    gpu.set("RANK", "2");
    gpu.record("-o traces/%j/", "steps work")?.succeeded()?;
    check(&gpu.replay("traces/77/run.77.rank2.trace")?, clean(1))
}

#[test]
fn a_program_in_a_container_of_its_own_is_recorded() -> Result<()> {
    // With its own processes it still reaches `record`. With its own network it does not, and starts a recorder.
    for namespaces in ["--pid --fork --mount-proc", "--net"].iter().filter(|_| has_namespaces()) {
        let (gpu, prefix) = (gpu()?, format!("offtrace record -- unshare --map-root-user {namespaces}"));
        run(&mut launch(&gpu, &prefix, "pipeline")?)?.succeeded()?;
        replays(&gpu, "", clean(4)).context(*namespaces)?;
    }
    Ok(())
}

#[test]
fn a_container_that_ends_with_its_program_keeps_the_last_calls() -> Result<()> {
    if !has_namespaces() {
        return Ok(());
    }
    // The wait at exit is short, and a loaded machine can miss it now and then.
    let has_fault = |_| {
        let gpu = gpu()?;
        let mut container = gpu.preloaded("unshare")?;
        run(container.args(["--map-root-user", "--pid", "--fork", "--mount-proc"]).args(words("wild_write")?))?;
        anyhow::Ok(!gpu.dump("run.trace --errors")?.is_empty())
    };
    let kept = (0..5).map(has_fault).collect::<Result<Vec<bool>>>()?;
    assert!(kept.iter().filter(|&&kept| kept).count() >= 4, "{kept:?}");
    Ok(())
}

#[test]
fn until_failure_refuses_inside_a_rank_and_works_around_the_launcher() -> Result<()> {
    let gpu = gpu()?;
    let ran = run(gpu.under_record("--until-failure 3", "steps")?.envs([("RANK", "1"), ("WORLD_SIZE", "4")]))?;
    refuses(&ran, "wrap the launcher");
    if let Some(mpirun) = built::mpirun() {
        let inside = run(&mut launch(&gpu, &format!("{mpirun} 4 offtrace record --until-failure 2 --"), "steps")?)?;
        says(inside.err, "wrap the launcher");
        run(&mut launch(&gpu, &format!("offtrace record --until-failure 2 -- {mpirun} 4"), "steps")?)?.succeeded()?;
        assert_eq!(gpu.traces(), [0, 1, 2, 3].map(|rank| format!("run.rank{rank}.good.trace")));
    }
    Ok(())
}
