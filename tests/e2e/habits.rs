//! Programs with awkward habits run as they would untraced, and are recorded whole.

use crate::prelude::*;

fn is_unchanged_and_replays(line: &str, expected: Value) -> Result<()> {
    let gpu = gpu()?;
    let (untraced, traced) = (gpu.untraced(line)?.succeeded()?, run(&mut gpu.bare(line)?)?.succeeded()?);
    assert_eq!((traced.out, traced.err), (untraced.out, untraced.err));
    assert_eq!(gpu.traces(), ["run.trace"]);
    replays(&gpu, "", expected).map(drop)
}

#[test]
fn closing_all_descriptors() -> Result<()> {
    is_unchanged_and_replays("steps work close upload=8 close work", clean(3))
}

#[test]
fn starting_without_standard_streams() -> Result<()> {
    let gpu = gpu()?;
    run(gpu.preloaded("sh")?.args(["-c", r#"exec "$@" <&- >&- 2>&-"#, "-"]).args(words("steps work")?))?.succeeded()?;
    replays(&gpu, "", clean(1)).map(drop)
}

#[test]
fn forking_while_other_threads_are_in_calls() -> Result<()> {
    says(gpu()?.untraced("steps forks")?.out, "0 children failed");
    is_unchanged_and_replays("steps forks work", clean(1))
}

#[test]
fn a_thousand_short_threads() -> Result<()> {
    is_unchanged_and_replays("threads 1000 10", clean(1000))
}

#[test]
fn threads_with_the_smallest_stacks() -> Result<()> {
    (16..=40).step_by(4).try_for_each(|kib| is_unchanged_and_replays(&format!("threads 4 2 {kib}"), clean(4)))
}

#[test]
fn having_a_malloc_of_its_own() -> Result<()> {
    says(gpu()?.untraced("heap")?.out, "some calls of malloc, 0 by offtrace");
    is_unchanged_and_replays("heap", all_equal())
}

#[test]
fn being_checked_for_leaks() -> Result<()> {
    let (gpu, source) = (gpu()?, built::repository().join("tests/programs/pending_function.c"));
    let built = run(gpu.command("cc").arg(source).args("-fsanitize=leak -o checked -ldl -pthread".split(' ')))?;
    if !built.status.success() || !run(&mut gpu.command("./checked"))?.status.success() {
        skipped("LeakSanitizer does not work here");
        return Ok(());
    }
    run(&mut gpu.recording("", "./checked"))?.succeeded()?;
    assert_eq!(gpu.dump("run.trace --name cuLaunchHostFunc")?.len(), 2);
    Ok(())
}

#[test]
fn calling_the_driver_from_an_exit_handler() -> Result<()> {
    is_unchanged_and_replays("steps work-at-exit work", clean(2))
}

#[test]
fn calling_the_driver_from_a_threads_last_destructor() -> Result<()> {
    let calls = calls(&recorded("late_destructor")?)?;
    assert!(calls.iter().all(|call| call.succeeded() && call.body.depth == 0), "{calls:#?}");
    assert_eq!(calls.iter().filter(|call| call.row.name == "cuCtxSynchronize").count(), 2);
    Ok(())
}

#[test]
fn making_the_first_call_from_a_constructor_inside_dlopen() -> Result<()> {
    let gpu = gpu()?;
    let job = Job::start(gpu.bare("loader")?.arg(built::library("plugin")?))?;
    job.finish()?.succeeded()?;
    replays(&gpu, "", clean(1)).map(drop)
}

#[test]
fn another_preloaded_library_on_either_side() -> Result<()> {
    for is_first in [true, false] {
        let gpu = gpu()?;
        let mut libraries = [built::library("other_tool")?, gpu.shim()?];
        libraries.rotate_left(usize::from(!is_first));
        let ran = run(gpu.bare("pipeline")?.env("LD_PRELOAD", std::env::join_paths(libraries)?))?.succeeded()?;
        says(ran.out, "the other tool saw 10 launches");
        replays(&gpu, "", clean(4))?;
    }
    Ok(())
}

#[test]
fn record_keeps_the_users_own_preload() -> Result<()> {
    let ran = run(gpu()?.under_record("", "pipeline")?.env("LD_PRELOAD", built::library("other_tool")?))?;
    says(ran.succeeded()?.out, "the other tool saw 10 launches");
    Ok(())
}

#[test]
fn shells_compilers_and_python_run_unchanged() -> Result<()> {
    let gpu = gpu()?;
    fs::write(gpu.path("seven.c"), "int main(void) { return 7; }")?;
    let python = "import ctypes, multiprocessing, subprocess, sys\n\
        print(ctypes.CDLL(None).abs(-3), hasattr(ctypes.CDLL(None), 'cuInit'), multiprocessing.Pool(2).map(abs, [-1]))\n\
        sys.exit(subprocess.run('exit 4', shell=True).returncode)";
    for (command, code) in [
        (["bash", "-c", "trap 'echo bye' EXIT; seq 5 | (head -2; exit 3) | sort -r; ls /proc/self/fd; exit 9"], 9),
        (["sh", "-c", "cc -O2 seven.c -o seven && cksum seven && ./seven"], 7),
        (["python3", "-c", python], 4),
    ] {
        let Ok(untraced) = run(gpu.command(command[0]).args(&command[1..])) else {
            skipped(&format!("{} is not installed", command[0]));
            continue;
        };
        let traced = run(gpu.preloaded(command[0])?.args(&command[1..]))?;
        assert_eq!((traced.code(), untraced.code()), (Some(code), Some(code)), "{traced:?}");
        assert_eq!((traced.out, traced.err), (untraced.out, untraced.err));
    }
    assert!(gpu.traces().is_empty());
    Ok(())
}

#[test]
fn a_folder_with_a_percent_sign_in_its_name() -> Result<()> {
    let gpu = gpu()?;
    fs::create_dir(gpu.path("100%p"))?;
    run(gpu.under_record("", "steps work")?.current_dir(gpu.path("100%p")))?.succeeded()?;
    check(&gpu.replay("100%p/run.trace")?, clean(1))
}
