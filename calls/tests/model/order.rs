use crate::Random;
use crate::process::{Made, Process};
use offtrace_calls::cuda::id;
use offtrace_calls::op::Op;
use offtrace_calls::order::{self, Blocking, Order, Placement, Residence, Stamp};
use offtrace_calls::{CallId, ThreadId};
use std::collections::BTreeSet;

const LEGACY: u64 = 1;
const PER_THREAD: u64 = 2;
const BLOCKING: [u64; 2] = [0x10, 0x20];
const NON_BLOCKING: [u64; 2] = [0x30, 0x40];

/// A program with a current context and the streams above.
struct Program {
    order: Order,
    thread: ThreadId,
}

impl Program {
    fn new() -> Program {
        let mut program = Program { order: Order::default(), thread: ThreadId(1) };
        program.call(id::cuCtxSetCurrent, &[0xc0]);
        for (flags, streams) in [(0, BLOCKING), (1, NON_BLOCKING)] {
            streams
                .iter()
                .for_each(|&stream| _ = program.apply(Process::new().create(id::cuStreamCreate, stream, &[flags])));
        }
        program
    }

    fn apply(&mut self, made: Made) -> Placement {
        let (view, op) = (made.view(), made.view().op());
        if let Op::Wait(scope) = op {
            let awaited = self.order.awaited(self.thread, view.stream(), scope);
            self.order.finish(&awaited);
        }
        self.order.apply(self.thread, view, &op)
    }

    fn call(&mut self, id: CallId, words: &[u64]) -> Placement {
        self.apply(Process::new().call(id, words))
    }

    fn fill(&mut self, stream: u64) -> Placement {
        self.call(id::cuMemsetD8Async, &[0x7000, 0, 1, stream])
    }

    fn work(&mut self, stream: u64) -> Stamp {
        let Placement::Queued(stamp) = self.fill(stream) else { panic!("it was not queued") };
        stamp
    }
}

/// The oracle keeps, for each stream and event, the whole set of the work that it follows.
#[test]
fn vector_clocks_agree_with_plain_sets_on_random_programs() {
    let streams = [LEGACY, PER_THREAD, BLOCKING[0], BLOCKING[1], NON_BLOCKING[0], NON_BLOCKING[1]];
    let joined = |stream: usize| [1..4, 0..1, 0..1, 0..1, 0..0, 0..0][stream].clone();
    for seed in 0..300 {
        let (mut program, mut random, mut stamps) = (Program::new(), Random(seed), Vec::new());
        let (mut follows, mut finished): ([BTreeSet<usize>; 6], BTreeSet<usize>) = Default::default();
        let mut events: [Option<BTreeSet<usize>>; 3] = Default::default();
        for step in 0..60 {
            let (stream, event) = (random.below(6) as usize, random.below(3) as usize);
            let (handle, event_handle) = (streams[stream], 0xe0 + event as u64);
            let ahead: BTreeSet<usize> = joined(stream).chain([stream]).flat_map(|own| follows[own].clone()).collect();
            match random.below(20) {
                0..9 => {
                    let stamp = program.work(handle);
                    for (number, &earlier) in stamps.iter().enumerate() {
                        let expected = ahead.contains(&number) || finished.contains(&number);
                        assert_eq!(program.order.precedes(earlier, stamp.lane), expected, "seed {seed}, step {step}");
                    }
                    follows[stream] = ahead.into_iter().chain([stamps.len()]).collect();
                    stamps.push(stamp);
                }
                9..13 => {
                    program.call(id::cuEventRecord, &[event_handle, handle]);
                    (events[event], follows[stream]) = (Some(ahead.clone()), ahead);
                }
                13..17 => {
                    program.call(id::cuStreamWaitEvent, &[handle, event_handle, 0]);
                    if let Some(recorded) = &events[event] {
                        follows[stream].extend(recorded.iter().chain(ahead.iter().filter(|_| handle == LEGACY)));
                    }
                }
                17 => {
                    program.call(id::cuStreamSynchronize, &[handle]);
                    finished.extend(if handle == LEGACY { &ahead } else { &follows[stream] });
                }
                18 => {
                    program.call(id::cuEventSynchronize, &[event_handle]);
                    finished.extend(events[event].iter().flatten());
                }
                _ => {
                    program.call(id::cuCtxSynchronize, &[]);
                    finished.extend(0..stamps.len());
                }
            }
            let known = (0..stamps.len()).filter(|&number| program.order.is_finished(stamps[number]));
            assert_eq!(known.collect::<BTreeSet<_>>(), finished, "seed {seed}, step {step}");
        }
    }
}

/// With many streams, finished ones are pruned late. The oracle looks at every lane.
#[test]
fn late_pruning_changes_no_answer() {
    for seed in 0..20 {
        let (mut program, mut random) = (Program::new(), Random(seed));
        let streams: Vec<u64> = (0..10 + 5 * seed).map(|number| 0x1000 + 16 * number).collect();
        for &stream in &streams {
            program.apply(Process::new().create(id::cuStreamCreate, stream, &[random.below(2)]));
        }
        for step in 0..400 {
            let (stream, event) = (streams[random.below(streams.len() as u64) as usize], 0xe0 + random.below(4));
            match random.below(200) {
                0..100 => program.fill(stream),
                100..120 => program.call(id::cuEventRecord, &[event, stream]),
                120..140 => program.call(id::cuStreamWaitEvent, &[stream, event, 0]),
                140..190 => program.call(id::cuStreamSynchronize, &[stream]),
                190..197 => program.call(id::cuEventSynchronize, &[event]),
                197..199 => program.fill(LEGACY),
                _ => program.call(id::cuCtxSynchronize, &[]),
            };
            let order = &program.order;
            let lanes = (0..order.lanes().len() as u32).map(order::Lane);
            let latest = lanes.clone().map(|lane| Stamp { lane, position: order.info(lane).queued });
            let unfinished: Vec<Stamp> = latest.filter(|&stamp| !order.is_finished(stamp)).collect();
            assert_eq!(order.unfinished(None).stamps(), unfinished, "seed {seed}, step {step}");
            for alone in lanes.filter(|&lane| order.is_alone(lane)) {
                assert!(unfinished.iter().all(|stamp| stamp.lane == alone), "seed {seed}, step {step}");
            }
        }
    }
}

#[test]
fn waiting_for_an_event_in_the_legacy_stream_orders_the_blocking_streams() {
    let mut program = Program::new();
    let (blocking, recorded) = (program.work(BLOCKING[0]), program.work(NON_BLOCKING[0]));
    program.call(id::cuEventRecord, &[0xe0, NON_BLOCKING[0]]);
    program.call(id::cuStreamWaitEvent, &[LEGACY, 0xe0, 0]);
    for (stream, follows) in [(BLOCKING[1], true), (NON_BLOCKING[1], false)] {
        let lane = program.work(stream).lane;
        assert_eq!([blocking, recorded].map(|earlier| program.order.precedes(earlier, lane)), [follows; 2]);
    }
}

#[test]
fn each_thread_and_each_context_has_default_streams_of_its_own() {
    let mut program = Program::new();
    let first = program.work(PER_THREAD);
    program.thread = ThreadId(2);
    program.call(id::cuCtxSetCurrent, &[0xc0]);
    let second = program.work(PER_THREAD);
    assert!(!program.order.precedes(first, second.lane));
    program.call(id::cuCtxPushCurrent_v2, &[0xc1]);
    let elsewhere = program.work(LEGACY);
    assert!(!program.order.precedes(second, elsewhere.lane));
    program.call(id::cuCtxPopCurrent_v2, &[0]);
    program.call(id::cuCtxSynchronize, &[]);
    assert_eq!([first, second, elsewhere].map(|stamp| program.order.is_finished(stamp)), [true, true, false]);
}

#[test]
fn a_stream_that_reuses_a_handle_is_another_stream() {
    let mut program = Program::new();
    let old = program.work(NON_BLOCKING[0]);
    program.call(id::cuStreamDestroy_v2, &[NON_BLOCKING[0]]);
    program.apply(Process::new().create(id::cuStreamCreate, NON_BLOCKING[0], &[1]));
    program.call(id::cuStreamSynchronize, &[NON_BLOCKING[0]]);
    assert!(!program.order.is_finished(old));
}

#[test]
fn a_capture_spreads_through_events_and_ends_for_all_its_streams() {
    let ([origin, forked], mut program) = (NON_BLOCKING, Program::new());
    let capture = program.call(id::cuStreamBeginCapture_v2, &[origin, 0]);
    std::assert_matches!((capture, program.fill(forked)), (Placement::Captured(_), Placement::Queued(_)));
    program.call(id::cuEventRecord, &[0xe0, origin]);
    program.call(id::cuStreamWaitEvent, &[forked, 0xe0, 0]);
    assert_eq!([program.fill(origin), program.fill(forked)], [capture; 2]);
    program.call(id::cuStreamEndCapture, &[origin, 0]);
    assert_eq!((program.work(forked).position, program.order.is_capturing()), (2, false));
}

#[test]
fn a_copy_keeps_its_caller_as_the_documentation_says() {
    use Residence::*;
    for (call, to, from, expected) in [
        (id::cuMemcpy, Device, Pageable, Blocking::UntilStarted),
        (id::cuMemcpy, Device, Pinned, Blocking::UntilFinished),
        (id::cuMemcpy, Pinned, Device, Blocking::UntilFinished),
        (id::cuMemcpy, Device, Device, Blocking::No),
        (id::cuMemcpyAsync, Device, Pinned, Blocking::No),
        (id::cuMemcpyAsync, Pinned, Device, Blocking::No),
        (id::cuMemcpyAsync, Pageable, Device, Blocking::UntilFinished),
        (id::cuMemcpyAsync, Pinned, Pinned, Blocking::UntilFinished),
    ] {
        let made = Process::new().call(call, &[0x1000, 0x2000, 8, 0]);
        let residence = |side: &offtrace_calls::op::Side| if side.pointer.0 == 0x1000 { to } else { from };
        let found = order::blocking(made.view(), made.view().op().work().unwrap(), residence);
        assert_eq!(found, expected, "{} from {from:?} to {to:?}", made.row.name);
    }
}

#[test]
fn a_call_follows_only_what_was_ahead_of_it_when_it_started() {
    let mut program = Program::new();
    let earlier = program.work(LEGACY);
    let mut process = Process::new();
    let fill = process.call(id::cuMemsetD8Async, &[0x7000, 0, 1, BLOCKING[0]]);
    let record = process.call(id::cuEventRecord, &[0xe0, BLOCKING[0]]);
    let ahead = program.order.ahead(program.thread, fill.view().stream());
    let meanwhile = program.work(LEGACY);
    for made in [fill, record] {
        program.order.apply_behind(program.thread, made.view(), &made.view().op(), Some(&ahead));
    }
    program.call(id::cuEventSynchronize, &[0xe0]);
    program.call(id::cuStreamSynchronize, &[BLOCKING[0]]);
    assert!(program.order.is_finished(earlier) && !program.order.is_finished(meanwhile));
}
