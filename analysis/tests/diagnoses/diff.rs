//! Comparing two runs.

use crate::prelude::*;
use offtrace_analysis::{Change, diff};

fn change(what: &str, good: &str, bad: &str) -> Change {
    Change { what: what.into(), good: Some(good.into()), bad: Some(bad.into()) }
}

/// Two workers, which start in the order given. `salt` moves every handle and address, and adds polls.
fn run(salt: u64, workers: [u64; 2], last_offset: u64) -> Trace {
    let mut script = Script::started();
    script.set("pid", &salt.to_string());
    let kernel = script.kernel("k", &[8, 8, 8]);
    for worker in workers {
        script.thread += 1;
        let stream = script.make("cuStreamCreate", 0x5000 + salt * 16 + worker, &[1]);
        let buffer = script.make("cuMemAlloc_v2", (salt + 1) << 40 | worker << 20, &[4096 * worker]);
        for offset in [0, if worker == 2 { last_offset } else { 8 }] {
            script.launch(kernel, stream, &[buffer + offset, 0x7ffd_0000_0000 + salt, worker]);
            (0..salt).for_each(|_| _ = script.call("cuStreamQuery", &[stream]));
        }
    }
    script.pass()
}

#[test]
fn handles_addresses_polls_and_the_order_of_threads_are_no_difference() {
    let difference = diff(&run(0, [1, 2], 8), &run(3, [2, 1], 8)).unwrap();
    assert!(difference.is_empty() && difference.data.is_none(), "{difference:#?}");
}

#[test]
fn a_pointer_differs_by_its_place_in_its_allocation() {
    let at = diff(&run(0, [1, 2], 8), &run(3, [2, 1], 24)).unwrap().divergence.unwrap();
    assert_eq!(at.changes, [change("argument 0", "byte 8 of allocation 1", "byte 24 of allocation 1")]);
}

#[test]
fn a_call_that_repeats_means_something_new_once_its_memory_or_its_stream_has_changed() {
    // The runs make the same calls but for the address or the handle that comes back, which is not compared.
    let run = |address: u64, handle: u64| {
        let mut script = Script::started();
        let (kernel, stream) = (script.kernel("k", &[8]), script.make("cuStreamCreate", 0x50, &[1]));
        let buffer = script.make("cuMemAlloc_v2", 1 << 40, &[4096]);
        script.launch(kernel, stream, &[buffer]);
        script.make("cuMemAlloc_v2", address, &[4096]);
        script.launch(kernel, stream, &[buffer]);
        script.make("cuStreamCreate", handle, &[1]);
        script.launch(kernel, stream, &[buffer]);
        script.pass()
    };
    let changes = |bad: Trace| diff(&run(2 << 40, 0x60), &bad).unwrap().divergence.unwrap().changes;
    assert_eq!(changes(run(1 << 40, 0x60)), [change("argument 0", "byte 0 of allocation 1", "byte 0 of allocation 2")]);
    assert_eq!(changes(run(2 << 40, 0x50)), [change("hStream", "stream 1", "stream 2")]);
}

#[test]
fn what_either_trace_lacks_is_not_compared() {
    let run = |no_data: bool, value: u64, offset: u64| {
        let mut script = Script::started();
        no_data.then(|| script.set("no_data", "1"));
        let (kernel, buffer) = (script.kernel("k", &[8, 8, 4, 4]), script.device_memory(4096));
        script.call("cuMemsetD32_v2", &[buffer, value, 16]);
        script.launch(kernel, 0, &[buffer + offset, value, value]);
        script.pass()
    };
    assert!(diff(&run(false, 7, 0), &run(true, 0, 0)).unwrap().is_empty());
    let at = diff(&run(false, 7, 0), &run(true, 0, 8)).unwrap().divergence.unwrap();
    assert_eq!(at.changes, [change("argument 0", "byte 0 of allocation 1", "byte 8 of allocation 1")]);
}

#[test]
fn real_runs_diverge_where_their_bugs_are() {
    let against_twin = |name: &str| diff(&sample(&format!("{name}-fixed")), &sample(name)).unwrap().divergence.unwrap();
    assert_eq!(against_twin("wild_write").changes, [change("argument 1", "7", "68719476736")]);
    assert!(against_twin("stale_graph").bad.summary.starts_with("cuMemFree"));
    assert!(against_twin("unset_counts").good.summary.starts_with("cuMemsetD8"));
}

#[test]
fn the_environment_and_the_images_are_compared() {
    let good = sample("wild_write-fixed");
    let hidden = Change { what: "CUDA_VISIBLE_DEVICES".into(), good: None, bad: Some("0,0".into()) };
    assert!(diff(&good, &sample("device_twice")).unwrap().environment.contains(&hidden));
    let images = diff(&good, &sample("wrong_architecture")).unwrap().images;
    let holds = |side: &Option<String>, target| side.as_ref().is_some_and(|image| image.contains(target));
    assert!(images.len() == 1 && holds(&images[0].good, "sm_90") && holds(&images[0].bad, "sm_80"), "{images:?}");
}
