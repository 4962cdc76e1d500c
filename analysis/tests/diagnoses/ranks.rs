//! Jobs of four ranks.

use crate::prelude::*;

/// A rank that began at `started_ns` and has launched this many steps.
fn rank(number: usize, started_ns: u64, steps: u64) -> Script {
    let mut script = Script::started();
    script.set("rank", &number.to_string());
    script.set("host", &format!("node{number}"));
    script.set("started_ns", &started_ns.to_string());
    let kernel = script.kernel("all_reduce", &[8]);
    (0..steps).for_each(|_| _ = script.launch(kernel, 0, &[number as u64]));
    script
}

fn waits(mut script: Script) -> Trace {
    script.sync();
    script.hangs();
    script.hang()
}

fn job(each: impl Fn(usize) -> Trace) -> (Outcome, Vec<Finding>) {
    let traces = [0, 1, 2, 3].map(each);
    let explanation = explain(&traces.each_ref()).unwrap();
    (explanation.outcome, explanation.findings)
}

#[test]
fn the_rank_that_faults_comes_first_though_the_others_began_to_wait_before_it() {
    let (outcome, found) =
        job(|number| if number == 2 { rank(2, 5_000_000_000, 3).fault() } else { waits(rank(number, 0, 3)) });
    let kinds: Vec<_> = found.iter().map(|finding| (finding.kind, finding.trace)).collect();
    assert_eq!(
        (outcome, kinds),
        (Outcome::Fault, vec![("ranks", 2), ("fault", 2), ("hang", 0), ("hang", 1), ("hang", 3)])
    );
    says(&found[0], &["rank 2 failed first", "rank 0, rank 1 and rank 3 hung in cuCtxSynchronize", "5 s earlier"]);
}

#[test]
fn of_two_faults_the_earlier_is_first_as_far_as_clocks_can_tell() {
    for (gap_ns, certainty) in [(1_000_000_000, Certainty::Observed), (1_000_000, Certainty::Suspected)] {
        let (_, found) = job(|number| rank(number, if number == 3 { 0 } else { gap_ns }, 1).fault());
        assert_eq!((found[0].trace, found[0].certainty), (3, certainty));
    }
}

#[test]
fn among_ranks_that_hang_the_one_that_skipped_a_step_differs() {
    let (outcome, found) = job(|number| waits(rank(number, 0, if number == 1 { 2 } else { 3 })));
    assert_eq!((outcome, found[0].trace), (Outcome::Hang, 1));
    says(&found[0], &["rank 1 differs", "rank 1: cuCtxSynchronize (call 5)", "cuLaunchKernel (call 5) of all_reduce"]);
    says(
        &job(|number| if number == 3 { rank(3, 0, 2).pass() } else { waits(rank(number, 0, 3)) }).1[0],
        &["rank 3 differs", "exited"],
    );
    says(&job(|number| waits(rank(number, 0, 3))).1[0], &["no rank stands out"]);
}

#[test]
fn ranks_that_all_end_well_may_differ() {
    let (outcome, found) = job(|number| rank(number, 0, number as u64).pass());
    assert_eq!((outcome, found.len()), (Outcome::Clean, 0));
}
