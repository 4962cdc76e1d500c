//! Pending uploads, and streams that share a buffer.

use crate::prelude::*;
use calls::content::Content;
use calls::notes::{LateWrite, Note, Ticket};
use calls::{Address, Region};

struct Staged {
    script: Script,
    stream: u64,
    pinned: u64,
    device: u64,
}

/// An upload of 64 zeros is pending.
fn staged() -> Staged {
    let mut script = Script::started();
    let (stream, pinned, device) =
        (script.stream(), script.allocate("cuMemHostAlloc", &[128, 0]), script.device_memory(128));
    script.call("cuMemcpyHtoDAsync_v2", &[device, pinned, 64, stream]);
    script.note(Note::Upload { region: Region::linear(Address(pinned), 64), content: Content::Inline(vec![0; 64]) });
    Staged { script, stream, pinned, device }
}

fn late(address: u64, bytes: Vec<u8>, during: bool) -> Note {
    let (region, content) = (Region::linear(Address(address), bytes.len() as u64), Content::Inline(bytes));
    Note::LateWrite(LateWrite { region, content, pending: Ticket(0), before: None, during })
}

#[test]
fn a_source_that_changes_is_reported_unless_a_host_function_changed_it() {
    for (during, kinds) in [(false, &["pinned-changed"][..]), (true, &[])] {
        let Staged { mut script, pinned, .. } = staged();
        script.sync();
        script.note(late(pinned, vec![1; 64], during));
        finds(&script.pass(), kinds);
    }
}

#[test]
fn a_second_upload_from_part_of_the_source_is_a_change_only_if_the_bytes_differ() {
    for (byte, kinds) in [(1, &["pinned-changed"][..]), (0, &[])] {
        let Staged { mut script, stream, pinned, device } = staged();
        script.call("cuMemcpyHtoDAsync_v2", &[device + 64, pinned + 8, 16, stream]);
        script.note(late(pinned + 8, vec![byte; 16], false));
        finds(&script.pass(), kinds);
    }
}

#[test]
fn a_source_may_be_freed_only_after_a_wait_or_a_callback() {
    let free = |between: fn(&mut Script, u64)| {
        let Staged { mut script, stream, pinned, .. } = staged();
        between(&mut script, stream);
        script.call("cuMemFreeHost", &[pinned]);
        script.pass()
    };
    says(&finds(&free(|_, _| {}), &["pinned-freed"])[0], &["cuMemFreeHost", "cuMemcpyHtoDAsync"]);
    finds(&free(|script, stream| _ = script.call("cuStreamQuery", &[stream])), &[]);
    let callback = |script: &mut Script, stream| {
        script.call("cuLaunchHostFunc", &[stream, 1, 0]);
        script.note(Note::Callback(Ticket(7)));
        script.call("cuHostFn", &[7]);
    };
    finds(&free(callback), &[]);
}

/// One stream clears the first `bytes` of a buffer, and then another launches a kernel on it.
fn clear_then_launch(bytes: u64, between: fn(&mut Script, u64, u64)) -> Script {
    let mut script = Script::started();
    let (first, second, buffer, kernel) =
        (script.stream(), script.stream(), script.device_memory(4096), script.kernel("sum", &[8]));
    script.call("cuMemsetD8Async", &[buffer, 0, bytes, first]);
    between(&mut script, first, second);
    script.launch(kernel, second, &[buffer]);
    script
}

#[test]
fn a_memset_and_a_kernel_race_unless_something_orders_them() {
    let found = finds(&clear_then_launch(4096, |_, _, _| {}).pass(), &["unordered-streams"]);
    says(&found[0], &["cuMemsetD8Async (call 6) writes it", "sum (call 7) is given it"]);
    let orderings: [fn(&mut Script, u64, u64); 3] = [
        Script::order,
        |script, first, _| _ = script.call("cuStreamSynchronize", &[first]),
        |script, first, second| {
            script.call("cuStreamWriteValue32_v2", &[first, 0x9000, 1, 0]);
            script.call("cuStreamWaitValue32_v2", &[second, 0x9000, 1, 0]);
        },
    ];
    orderings.into_iter().for_each(|between| _ = finds(&clear_then_launch(4096, between).fault(), &["fault"]));
}

#[test]
fn the_latest_launch_of_a_graph_races_with_another_stream_until_it_is_waited_for() {
    for (launches, waits) in [(1, false), (1, true), (1500, false), (1500, true)] {
        let mut script = Script::started();
        let (first, second, buffer, kernel) =
            (script.stream(), script.stream(), script.device_memory(4096), script.kernel("sum", &[8]));
        capture(&mut script, first, |script| script.launch(kernel, first, &[buffer]));
        (0..launches).for_each(|_| _ = script.call("cuGraphLaunch", &[0xee, first]));
        let latest = script.last();
        waits.then(|| script.call("cuStreamSynchronize", &[first]));
        script.call("cuMemsetD8Async", &[buffer, 0, 4096, second]);
        for finding in finds(&script.pass(), if waits { &[] } else { &["unordered-streams"] }) {
            says(&finding, &[&format!("sum (call {latest}) is given it")]);
        }
    }
}

#[test]
fn a_graph_races_with_what_another_stream_has_not_finished() {
    let mut script = Script::started();
    let (first, second, buffer, kernel) =
        (script.stream(), script.stream(), script.device_memory(4096), script.kernel("sum", &[8]));
    capture(&mut script, first, |script| script.launch(kernel, first, &[buffer]));
    script.call("cuMemsetD8Async", &[buffer, 0, 4096, second]);
    let launch = script.call("cuGraphLaunch", &[0xee, first]);
    says(&finds(&script.pass(), &["unordered-streams"])[0], &[&format!("and sum (call {launch}) is given it")]);
}

#[test]
fn a_kernel_may_work_on_another_part_of_the_buffer() {
    finds(&clear_then_launch(2048, |_, _, _| {}).pass(), &[]);
    finds(&clear_then_launch(2048, |_, _, _| {}).fault(), &["fault", "unordered-streams?"]);
}

#[test]
fn two_copies_race_only_where_one_writes_what_the_other_uses() {
    for (to, from, kinds) in [(2048, 1000, &["unordered-streams"][..]), (2048, 1024, &[]), (3072, 3072 + 512, &[])] {
        let mut script = Script::started();
        let (first, second, buffer) = (script.stream(), script.stream(), script.device_memory(8192));
        script.call("cuMemcpyDtoDAsync_v2", &[buffer, buffer + 3072 + 512, 1024, first]);
        script.call("cuMemcpyDtoDAsync_v2", &[buffer + to, buffer + from, 512, second]);
        finds(&script.pass(), kinds);
    }
}

#[test]
fn two_kernels_are_suspected_only_if_they_bear_on_a_failure_and_one_may_write() {
    let pair = |name: &str, waits: bool| {
        let mut script = Script::started();
        let (buffer, kernel) = (script.device_memory(4096), script.kernel(name, &[8]));
        for stream in [script.stream(), script.stream()] {
            script.launch(kernel, stream, &[buffer]);
        }
        waits.then(|| script.sync());
        script
    };
    finds(&pair("_Z5writePl", false).fault(), &["fault", "unordered-streams?"]);
    finds(&pair("_Z5writePl", false).pass(), &[]);
    finds(&pair("_Z5writePl", true).fault(), &["fault"]);
    finds(&pair("_Z4readPKl", false).fault(), &["fault"]);
}
