//! Faults, hangs, failed calls and failures to start.

use crate::prelude::*;

#[test]
fn only_work_since_the_last_good_wait_is_in_flight() {
    let mut script = Script::started();
    let (done, busy) = (script.stream(), script.stream());
    let (innocent, suspect) = (script.kernel("innocent", &[]), script.kernel("suspect", &[]));
    script.launch(suspect, busy, &[]);
    script.sync();
    let launch = script.launch(suspect, busy, &[]);
    script.launch(innocent, done, &[]);
    script.call("cuStreamSynchronize", &[done]);
    let found = finds(&script.fault(), &["fault"]);
    says(&found[0], &["the only kernel in flight was launch 2 of suspect", "cuStreamSynchronize"]);
    assert_eq!(named(&found[0])[1..], [launch]);
}

#[test]
fn a_long_queue_keeps_both_its_ends() {
    let mut script = Script::started();
    let kernel = script.kernel("step", &[]);
    (0..70_000).for_each(|_| _ = script.launch(kernel, 0, &[]));
    says(&finds(&script.fault(), &["fault"])[0], &["launches 1 to 70000 of step"]);
}

#[test]
fn a_live_stream_is_kept_among_very_many_destroyed_ones() {
    let mut script = Script::started();
    let (step, lone, kept) = (script.kernel("step", &[]), script.kernel("lone", &[]), script.stream());
    for number in 0..70_000 {
        let stream = script.stream();
        script.launch(step, stream, &[]);
        script.call("cuStreamDestroy_v2", &[stream]);
        (number == 30_000).then(|| script.launch(lone, kept, &[]));
    }
    says(&finds(&script.fault(), &["fault"])[0], &["launches 1 to 70000 of step", "launch 1 of lone"]);
}

#[test]
fn launches_from_graphs_are_numbered_with_the_others() {
    let mut script = Script::started();
    let (stream, twice, once) = (script.stream(), script.kernel("twice", &[]), script.kernel("once", &[]));
    capture(&mut script, stream, |script| [once, twice, twice].map(|kernel| script.launch(kernel, stream, &[])));
    script.launch(twice, stream, &[]);
    script.call("cuGraphLaunch", &[0xee, stream]);
    script.sync();
    script.call("cuGraphLaunch", &[0xee, stream]);
    script.launch(twice, stream, &[]);
    says(&finds(&script.fault(), &["fault"])[0], &["launch 2 of once", "launches 4 to 6 of twice"]);
}

#[test]
fn a_hang_follows_an_event_that_many_later_ones_have_overtaken() {
    let mut script = Script::started();
    let (stuck, healthy, waiting, kernel) =
        (script.stream(), script.stream(), script.stream(), script.kernel("k", &[]));
    script.launch(kernel, stuck, &[]);
    script.call("cuEventRecord", &[0xe0, stuck]);
    for event in 0x1000..0x1100 {
        script.launch(kernel, healthy, &[]);
        script.call("cuEventRecord", &[event, healthy]);
        script.call("cuEventSynchronize", &[event]);
    }
    script.call("cuStreamWaitEvent", &[waiting, 0xe0, 0]);
    script.call("cuStreamSynchronize", &[waiting]);
    script.hangs();
    says(&finds(&script.hang(), &["hang"])[0], &[&format!("stream {waiting:#x} waits for stream {stuck:#x}")]);
}

#[test]
fn under_mps_a_fault_may_be_another_clients() {
    let run = |mps| {
        let mut script = Script::started();
        script.set("device.0.mps", mps);
        script
    };
    says(&finds(&run("true").fault(), &["fault", "mps?"])[1], &["another client's", "no work in flight"]);
    finds(&run("false").fault(), &["fault"]);
    finds(&run("true").pass(), &[]);
}

#[test]
fn a_hang_follows_events_to_the_kernel_and_lists_the_other_threads() {
    let mut script = Script::started();
    let (first, second, third) = (script.stream(), script.stream(), script.stream());
    let (spin, bystander) = (script.kernel("spin", &[]), script.kernel("bystander", &[]));
    script.launch(spin, first, &[]);
    script.launch(bystander, third, &[]);
    script.order(first, second);
    script.thread = 2;
    script.call("cuEventSynchronize", &[0xe0]);
    script.hangs();
    script.thread = 1;
    script.call("cuStreamSynchronize", &[second]);
    script.hangs();
    let found = finds(&script.hang(), &["hang"]);
    let link = format!("stream {second:#x} waits for stream {first:#x}");
    says(&found[0], &["after 60 s: it waits for launch 1 of spin", &link, "thread 2 is in cuEventSynchronize"]);
    assert!(!format!("{found:?}").contains("bystander"));
}

#[test]
fn a_first_launch_behind_a_running_kernel_is_a_lazy_load() {
    let run = |loading: &str, is_first: bool| {
        let mut script = Script::started();
        script.set("env.CUDA_MODULE_LOADING", loading);
        let (spin, signal) = (script.kernel("spin", &[]), script.kernel("signal", &[]));
        for kernel in [spin, if is_first { signal } else { spin }] {
            let stream = script.stream();
            script.launch(kernel, stream, &[]);
        }
        script.hangs();
        finds(&script.hang(), &["hang"]).remove(0)
    };
    says(&run("LAZY", true), &["has code to load", "launch 1 of spin", "CUDA_MODULE_LOADING=EAGER"]);
    assert!([run("EAGER", true), run("LAZY", false)].iter().all(|finding| !finding.message.contains("load")));
}

#[test]
fn a_host_function_that_never_returns_is_what_its_stream_waits_for() {
    let mut script = Script::started();
    script.call("cuLaunchHostFunc", &[0, 1, 0]);
    script.thread = 2;
    script.call("cuHostFn", &[7]);
    script.hangs();
    script.thread = 1;
    script.sync();
    script.hangs();
    says(&finds(&script.hang(), &["hang"])[0], &["cuLaunchHostFunc", "must not call CUDA", "thread 2 is in cuHostFn"]);
}

#[test]
fn a_start_up_hang_compares_the_library_with_the_kernel_module() {
    let run = |library: &str| {
        let mut script = Script::empty();
        script.set("driver.library", library);
        script.set("driver.kernel_module", "550.54.15");
        script.set("driver.copies", "/opt/a/libcuda.so.1:/opt/b/libcuda.so.1");
        script.make("cuDevicePrimaryCtxRetain", CONTEXT, &[0]);
        script.hangs();
        finds(&script.hang(), &["start-up-hang"]).remove(0)
    };
    let phrases = [
        "is version 535.104.05, but the kernel module is 550.54.15",
        "/opt/b/libcuda.so.1",
        "compute mode default, MPS off",
    ];
    says(&run("/opt/libcuda.so.535.104.05"), &phrases);
    for sound in
        ["/usr/lib/libcuda.so.550.54.15", "/usr/local/cuda/compat/libcuda.so.580.65.06", "/usr/lib/libcuda.so.1.1"]
    {
        assert!(!run(sound).message.contains("kernel module"), "{sound}");
    }
}

fn second_context(mode: &str, device: u64, is_released: bool) -> Finding {
    let mut script = Script::empty();
    script.set("device.0.compute_mode", mode);
    script.within("/opt/libmpi.so");
    script.make("cuDevicePrimaryCtxRetain", CONTEXT, &[0]);
    is_released.then(|| script.call("cuDevicePrimaryCtxRelease_v2", &[0]));
    script.within("/opt/solver");
    script.make("cuCtxCreate_v2", 0, &[0, device]);
    script.fails(Status::CUDA_ERROR_INVALID_DEVICE);
    finds(&script.end(Ending::Exited(1)), &["start-up"]).remove(0)
}

#[test]
fn a_refused_context_is_traced_to_its_cause_and_to_no_other() {
    says(&second_context("3", 0, false), &["exclusive-process", "libmpi.so made the primary context on device 0"]);
    says(&second_context("3", 0, true), &["another may hold it", "none yet"]);
    says(&second_context("0", 3, false), &["asks for device 3, and the process sees 1 device"]);
    says(&second_context("2", 0, true), &["prohibited"]);
    assert_eq!(second_context("0", 0, false).message, "cuCtxCreate (call 1) fails with CUDA_ERROR_INVALID_DEVICE");
}

#[test]
fn an_error_is_a_finding_only_if_the_program_did_not_recover() {
    let run = |recovers: bool| {
        let mut script = Script::started();
        let held = script.device_memory(3 << 30);
        script.device_memory(1 << 40);
        script.fails(Status::CUDA_ERROR_OUT_OF_MEMORY);
        recovers.then(|| script.call("cuMemsetD8_v2", &[held, 0, 8]));
        script.end(Ending::Exited(1))
    };
    says(&finds(&run(false), &["error"])[0], &["CUDA_ERROR_OUT_OF_MEMORY", "the program holds 3 GiB"]);
    finds(&run(true), &[]);
}

#[test]
fn a_crash_is_laid_on_a_call_only_if_it_came_inside_one() {
    let run = |is_inside: bool| {
        let mut script = Script::started();
        script.call("cuMemcpyHtoD_v2", &[8, 8, 8]);
        is_inside.then(|| script.hangs());
        script.end(Ending::Signalled(11))
    };
    says(&finds(&run(true), &["crash"])[0], &["SIGSEGV inside cuMemcpyHtoD"]);
    says(&finds(&run(false), &["killed"])[0], &["no GPU call had failed"]);
}

#[test]
fn text_from_a_trace_stays_text() {
    let mut script = Script::started();
    script.within("/opt/\x1b[2J.so");
    let kernel = script.kernel("evil\x1b[2J\n", &[]);
    script.launch(kernel, 0, &[]);
    let found = finds(&script.fault(), &["fault"]);
    says(&found[0], &["evil\\u{1b}[2J\\n", "in \\u{1b}[2J.so"]);
}
