//! The three ways to the driver lead to the same trace.

use crate::prelude::*;

/// The names of the calls that `pipeline` makes through a door. Its results and its replay are checked on the way.
fn calls_through(door: Door) -> Result<Vec<String>> {
    let (gpu, program) = (gpu()?, built::program_through("pipeline", door)?);
    let untraced = run(gpu.command(&program).arg("5"))?.succeeded()?;
    let traced = run(gpu.preloaded(&program)?.arg("5"))?.succeeded()?;
    assert_eq!((traced.out, traced.err), (untraced.out, untraced.err));
    replays(&gpu, "", clean(4))?;
    // A poll that says "not ready" is logged only now and then.
    let calls = gpu.dump("run.trace")?.into_iter().filter(|call| call["result"] == "CUDA_SUCCESS");
    Ok(calls.filter_map(|call| Some(call["name"].as_str()?.to_owned())).collect())
}

#[test]
fn symbols_dlsym_and_proc_address_show_the_same_calls() -> Result<()> {
    let linked = calls_through(Door::Linked)?;
    assert_eq!(linked.iter().filter(|name| *name == "cuLaunchKernel").count(), 10);
    assert_eq!(calls_through(Door::Dlsym)?, linked);
    assert_eq!(calls_through(Door::ProcAddress)?, linked);
    Ok(())
}

#[test]
fn per_thread_variants_are_recorded_as_themselves() -> Result<()> {
    let calls = calls_through(Door::PerThread)?;
    assert_eq!(calls.iter().filter(|name| *name == "cuLaunchKernel_ptsz").count(), 10);
    assert!(calls.iter().any(|name| name == "cuMemcpyDtoH_v2_ptds"), "{calls:?}");
    Ok(())
}

#[test]
fn an_entry_point_newer_than_the_table_passes_through_and_is_noted() -> Result<()> {
    let ran = gpu()?.record("", "steps future")?.succeeded()?;
    says(ran.err, "cuFutureFeature");
    Ok(())
}
