//! Freed memory, overruns and destroyed handles.

use crate::prelude::*;

#[test]
fn a_launch_with_freed_memory_is_reported_once_with_its_three_calls() {
    let mut script = Script::started();
    let (buffer, kernel) = (script.device_memory(4096), script.kernel("scale", &[8]));
    let (made, freed) = (script.last(), script.call("cuMemFree_v2", &[buffer]));
    let launches: Vec<u64> = (0..100).map(|_| script.launch(kernel, 0, &[buffer + 16])).collect();
    let found = finds(&script.pass(), &["use-after-free"]);
    assert_eq!(named(&found[0]), [launches[0], freed, made]);
    says(&found[0], &["scale", "byte 16 of 4 KiB", "100 times"]);
}

#[test]
fn a_copy_from_freed_memory_and_a_second_free_explain_their_errors() {
    for (name, phrase) in [("cuMemcpyDtoD_v2", "reads memory that"), ("cuMemFree_v2", "frees memory that")] {
        let mut script = Script::started();
        let (to, from) = (script.device_memory(64), script.device_memory(64));
        script.call("cuMemFree_v2", &[from]);
        script.call(name, &if name == "cuMemFree_v2" { vec![from] } else { vec![to, from, 64] });
        script.fails(Status::CUDA_ERROR_INVALID_VALUE);
        says(&finds(&script.end(Ending::Exited(1)), &["use-after-free"])[0], &[phrase]);
    }
}

#[test]
fn memory_that_was_given_out_again_or_only_unregistered_is_not_freed() {
    let mut script = Script::started();
    let (buffer, kernel) = (script.device_memory(4096), script.kernel("scale", &[8]));
    script.call("cuMemFree_v2", &[buffer]);
    script.make("cuMemAlloc_v2", buffer, &[4096]);
    script.launch(kernel, 0, &[buffer]);
    script.call("cuMemHostRegister_v2", &[0x7000_0000, 4096, 0]);
    script.call("cuMemHostUnregister", &[0x7000_0000]);
    script.call("cuMemcpyHtoD_v2", &[buffer, 0x7000_0000, 4096]);
    finds(&script.pass(), &[]);
}

#[test]
fn the_end_of_a_range_is_not_a_pointer_into_its_freed_neighbour() {
    let launch = |third: u64| {
        let mut script = Script::started();
        let (live, freed, kernel) =
            (script.device_memory(4096), script.device_memory(4096), script.kernel("k", &[8, 8, 8]));
        script.call("cuMemFree_v2", &[freed]);
        script.launch(kernel, 0, &[live, freed, third]);
        script
    };
    finds(&launch(7).pass(), &[]);
    finds(&launch(7).fault(), &["fault", "use-after-free?"]);
    // A kernel that is told the length has no use for the end.
    finds(&launch(1024).pass(), &["use-after-free"]);
}

#[test]
fn a_stale_word_in_a_large_struct_counts_only_behind_a_fault() {
    let launch = |waits: bool| {
        let mut script = Script::started();
        let (freed, kernel) = (script.device_memory(4096), script.kernel("k", &[256]));
        script.call("cuMemFree_v2", &[freed]);
        script.launch(kernel, 0, &[freed + 8; 32]);
        waits.then(|| script.sync());
        script
    };
    finds(&launch(false).pass(), &[]);
    finds(&launch(true).fault(), &["fault"]);
    finds(&launch(false).fault(), &["fault", "use-after-free?"]);
}

/// Captures one launch that is given the memory that `memory` returns, and instantiates it as 0xee.
fn graph(script: &mut Script, memory: impl FnOnce(&mut Script, u64) -> u64) -> (u64, u64) {
    let (stream, kernel) = (script.stream(), script.kernel("k", &[8]));
    let memory = capture(script, stream, |script| {
        let memory = memory(script, stream);
        script.launch(kernel, stream, &[memory]);
        memory
    });
    (stream, memory)
}

#[test]
fn a_graph_may_allocate_its_own_memory_again() {
    let mut script = Script::started();
    let (stream, memory) = graph(&mut script, |script, stream| script.allocate("cuMemAllocAsync", &[4096, stream]));
    for _ in 0..2 {
        script.call("cuGraphLaunch", &[0xee, stream]);
        script.call("cuMemFreeAsync", &[memory, stream]);
    }
    finds(&script.fault(), &["fault"]);
}

#[test]
fn a_graph_outlives_its_memory_even_if_a_smaller_allocation_took_the_address() {
    let mut script = Script::started();
    let buffer = script.device_memory(1 << 30);
    let (stream, _) = graph(&mut script, |_, _| buffer);
    let freed = script.call("cuMemFree_v2", &[buffer]);
    script.make("cuMemAlloc_v2", buffer, &[64]);
    script.call("cuGraphLaunch", &[0xee, stream]);
    assert!(named(&finds(&script.fault(), &["use-after-free", "fault"])[0]).contains(&freed));
}

#[test]
fn a_graph_that_has_been_launched_is_looked_at_anew_once_it_changes() {
    let mut script = Script::started();
    let (kept, freed) = (script.device_memory(4096), script.device_memory(4096));
    script.call("cuMemFree_v2", &[freed]);
    let (stream, _) = graph(&mut script, |_, _| kept);
    script.call("cuGraphLaunch", &[0xee, stream]);
    script.sync();
    graph(&mut script, |_, _| freed);
    let launch = script.call("cuGraphLaunch", &[0xee, stream]);
    let found = finds(&script.fault(), &["use-after-free", "fault"]);
    assert_eq!(named(&found[0])[0], launch);
    says(&found[1], &["launch 1 of k"]);
}

#[test]
fn a_copy_may_reach_the_end_of_its_allocation_and_no_further() {
    let copy = |bytes| {
        let mut script = Script::started();
        let (buffer, _neighbour) = (script.device_memory(4096), script.device_memory(4096));
        script.call("cuMemcpyHtoD_v2", &[buffer + 96, 0x7000_0000, bytes]);
        script.pass()
    };
    finds(&copy(4000), &[]);
    says(&finds(&copy(4001), &["out-of-bounds"])[0], &["writes 1 byte past the end of the 4096 bytes"]);
}

#[test]
fn a_memset_may_span_mappings_that_adjoin() {
    let fill = |bytes| {
        let mut script = Script::started();
        let start = script.allocate("cuMemAddressReserve", &[1 << 20, 0, 0, 0]);
        script.call("cuMemMap", &[start, 4096, 0, 1, 0]);
        script.call("cuMemMap", &[start + 4096, 4096, 0, 2, 0]);
        script.call("cuMemsetD8_v2", &[start, 0, bytes]);
        script.pass()
    };
    finds(&fill(8192), &[]);
    finds(&fill(8200), &["out-of-bounds"]);
}

#[test]
fn a_destroyed_stream_is_reported_unless_its_handle_came_back() {
    let run = |comes_back: bool| {
        let mut script = Script::started();
        let (stream, kernel) = (script.stream(), script.kernel("k", &[]));
        script.call("cuStreamDestroy_v2", &[stream]);
        comes_back.then(|| script.make("cuStreamCreate", stream, &[0]));
        script.launch(kernel, stream, &[]);
        script.pass()
    };
    assert_eq!(named(&finds(&run(false), &["destroyed-handle"])[0]), [5, 4, 3]);
    finds(&run(true), &[]);
}

#[test]
fn each_kind_of_handle_is_known_to_be_destroyed() {
    for (noun, makes, destroys) in [
        ("event", "cuEventCreate", "cuEventDestroy_v2"),
        ("graph", "cuGraphCreate", "cuGraphDestroy"),
        ("array", "cuArrayCreate_v2", "cuArrayDestroy"),
        ("memory pool", "cuMemPoolCreate", "cuMemPoolDestroy"),
    ] {
        let mut script = Script::started();
        let handle = script.make(makes, 0x7700, &[0]);
        (0..2).for_each(|_| _ = script.call(destroys, &[handle]));
        script.fails(Status::CUDA_ERROR_INVALID_HANDLE);
        says(&finds(&script.end(Ending::Exited(1)), &["destroyed-handle"])[0], &[&format!("uses {noun} 0x7700")]);
    }
}

#[test]
fn a_reset_and_an_unload_take_their_handles_along() {
    let mut script = Script::started();
    let (stream, module, kernel) = (script.stream(), script.load(b"code"), script.kernel("k", &[]));
    script.function(module, "k", kernel);
    script.call("cuModuleUnload", &[module]);
    script.launch(kernel, 0, &[]);
    script.fails(Status::CUDA_ERROR_INVALID_HANDLE);
    script.call("cuDevicePrimaryCtxReset_v2", &[0]);
    script.call("cuStreamSynchronize", &[stream]);
    let found = finds(&script.end(Ending::Exited(1)), &["destroyed-handle", "destroyed-handle"]);
    says(&found[0], &["uses function", "cuModuleUnload"]);
    says(&found[1], &["uses stream", "cuDevicePrimaryCtxReset"]);
}

#[test]
fn a_stream_that_came_back_in_another_context_outlives_a_reset_of_the_first() {
    for (context, kinds) in [(CONTEXT, &["destroyed-handle"][..]), (CONTEXT + 1, &[])] {
        let mut script = Script::started();
        let stream = script.stream();
        script.call("cuStreamDestroy_v2", &[stream]);
        script.call("cuCtxSetCurrent", &[context]);
        script.make("cuStreamCreate", stream, &[1]);
        script.call("cuDevicePrimaryCtxReset_v2", &[0]);
        script.call("cuStreamSynchronize", &[stream]);
        finds(&script.pass(), kinds);
    }
}

#[test]
fn what_exit_handlers_do_is_no_finding() {
    let mut script = Script::started();
    let (stream, buffer) = (script.stream(), script.device_memory(64));
    script.call("cuDevicePrimaryCtxReset_v2", &[0]);
    script.exits();
    for (name, stale) in [("cuStreamDestroy_v2", stream), ("cuMemFree_v2", buffer)] {
        script.call(name, &[stale]);
        script.fails(Status::CUDA_ERROR_CONTEXT_IS_DESTROYED);
    }
    finds(&script.pass(), &[]);
}
