//! What a thread remembers of its call sites never gives a launch another's kernel, parameters or stack.

use crate::prelude::*;
use calls::op::Work;

/// Checks each launch of `sites.c` against what its first parameter tells, and counts them.
fn right_launches(gpu: &Sandbox) -> Result<usize> {
    let (trace, mut count) = (open(gpu, "run.trace")?, 0);
    for call in trace.calls() {
        let call = call?;
        let op = call.view().op();
        let Some(Work::Kernel(launch)) = op.work() else { continue };
        let params: Vec<u64> = launch.params.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
        let first = *params.first().context("no parameters")?;
        assert_eq!(trace.kernel_name(launch.kernel), format!("k{}", first >> 32), "{call:?}");
        assert_eq!(params, Vec::from_iter(first..=first + (first >> 32) % 3), "{call:?}");
        let route = (0..14).rev().map(|bit| if first >> bit & 1 == 0 { "left" } else { "right" });
        let expected: Vec<&str> = ["arrive"].into_iter().chain(route).chain(["go"]).collect();
        let functions = trace.stack(call.body.stack).filter_map(|frame| Some(frame.symbols.last()?.function.as_str()));
        assert_eq!(functions.take(expected.len()).collect::<Vec<_>>(), expected, "{call:?}");
        count += 1;
    }
    Ok(count)
}

#[test]
fn thousands_of_kernels_from_one_stack() -> Result<()> {
    assert_eq!(right_launches(&recorded("sites kernels")?)?, 9000);
    Ok(())
}

#[test]
fn more_stacks_than_a_thread_remembers() -> Result<()> {
    assert_eq!(right_launches(&recorded("sites stacks")?)?, 27_000);
    Ok(())
}

#[test]
fn a_loop_whose_order_changes() -> Result<()> {
    assert_eq!(right_launches(&recorded("sites order")?)?, 10_000);
    Ok(())
}

#[test]
fn a_handle_that_comes_back_as_another_kernel() -> Result<()> {
    let gpu = recorded("sites reloads")?;
    assert_eq!(right_launches(&gpu)?, 72);
    replays(&gpu, "", clean(0)).map(drop)
}

#[test]
fn a_handle_that_comes_back_before_the_unload_has_returned() -> Result<()> {
    // The older driver cannot describe a kernel, so the shim needs the new module's image.
    for version in ["13000", "12020"] {
        let gpu = gpu()?;
        run(bare_before(&gpu, "late_unload", "sites overlap")?.env("TEST_DRIVER_VERSION", version))?.succeeded()?;
        assert_eq!(right_launches(&gpu)?, 18);
    }
    Ok(())
}

#[test]
fn a_stack_ends_at_a_signal_handler() -> Result<()> {
    let gpu = recorded("sites signals")?;
    assert_eq!(right_launches(&gpu)?, 3);
    let trace = open(&gpu, "run.trace")?;
    let symbols = trace.stack(launches(&gpu)?[0].body.stack).flat_map(|frame| &frame.symbols);
    let functions: Vec<&str> = symbols.map(|symbol| symbol.function.as_str()).collect();
    assert!(functions.contains(&"launch_at_signal") && !functions.contains(&"main"), "{functions:?}");
    Ok(())
}
