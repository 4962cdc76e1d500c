use crate::Random;
use crate::process::{Made, Process};
use offtrace_calls::cuda::id;
use offtrace_calls::graphs::Graphs;
use offtrace_calls::op::{Op, Space, Stream, Work};
use offtrace_calls::order::Order;
use offtrace_calls::passed::{Options, Params};
use offtrace_calls::{Address, Handle, KernelId, Region, ThreadId};
use serde_json::json;

#[test]
fn inputs_are_copied_on_entry_and_outputs_on_exit() {
    let mut process = Process::new();
    let name = process.put(b"scatter\0");
    let made = process.create(id::cuModuleGetFunction, 0xf00, &[0x50, name]);
    assert_eq!(json!(made.view().to_json()), json!({"hfunc": "0xf00", "hmod": "0x50", "name": "scatter"}));
    let open = Made { output: Vec::new(), ..made };
    assert_eq!(json!(open.view().to_json()), json!({"hfunc": null, "hmod": "0x50", "name": "scatter"}));
}

#[test]
fn an_array_is_as_long_as_its_count_says_unless_that_is_absurd() {
    let mut process = Process::new();
    let nodes = process.put_words(&[0x11, 0x22, 0x33]);
    let mut dependencies = |count| {
        let made = process.create(id::cuGraphAddEmptyNode, 1, &[9, nodes, count]);
        made.view().arg("dependencies").items().map(|node| node.number()).collect::<Vec<_>>()
    };
    assert_eq!([2, 0, 1 << 40, u64::MAX].map(&mut dependencies), [vec![0x11, 0x22], vec![], vec![], vec![]]);
}

#[test]
fn a_launch_means_the_same_with_either_form_of_parameters() {
    let mut process = Process::new();
    let value = process.put_words(&[0xabcd]);
    let (params, extra) = (process.put_words(&[value]), process.put_words(&[1, value, 0]));
    for [params, extra] in [[params, 0], [0, extra]] {
        let made = process.call(id::cuLaunchKernel, &[7, 2, 3, 4, 5, 6, 7, 0, 0x90, params, extra]);
        let Op::Enqueue(Work::Kernel(launch)) = made.view().op() else { panic!("it is no launch") };
        assert_eq!((launch.kernel, launch.words().collect::<Vec<_>>()), (KernelId(7), vec![0xabcd]));
        assert_eq!((launch.grid(), launch.block()), ([2, 3, 4], [5, 6, 7]));
        assert_eq!(made.view().stream(), Stream::Created(Handle(0x90)));
    }
}

#[test]
fn parameters_are_found_in_the_argument_that_had_them() {
    let mut process = Process::new();
    let value = process.put_words(&[0xabcd]);
    let (params, extra) = (process.put_words(&[value]), process.put_words(&[1, value, 0]));
    let found = [[params, 0], [0, extra], [params, extra]].map(|[params, extra]| {
        let made = process.call(id::cuLaunchKernelEx, &[0, 7, params, extra]);
        let found = Params::of(made.view().arg("kernelParams"), made.view().inputs()).unwrap();
        (found.is_packed, found.holder.at, found.unused)
    });
    assert_eq!(found, [(false, 16, Some(24)), (true, 24, Some(16)), (false, 16, Some(24))]);
}

#[test]
fn only_options_that_are_numbers_are_passed_again() {
    let mut process = Process::new();
    // The most registers, a log buffer, a key of the future, line information, and one past the count.
    let keys = process.put(&[0u32, 3, 64, 13, 7].map(u32::to_le_bytes).concat());
    let values = process.put_words(&[32, 0x7f00, 5, 1, 4]);
    let made = process.create(id::cuModuleLoadDataEx, 0x50, &[8, 4, keys, values]);
    let options = Options::of(made.view().arg("optionValues"), made.view().inputs()).unwrap();
    assert_eq!((options.plain, options.count.number(), options.keys.at), (vec![(0, 32), (13, 1)], 4, 24));
}

#[test]
fn the_null_stream_depends_on_the_variant() {
    let stream = |id, handle| Process::new().call(id, &[handle]).view().stream();
    assert_eq!(
        [0, 1, 2].map(|handle| stream(id::cuStreamQuery, handle)),
        [Stream::Legacy, Stream::Legacy, Stream::PerThread]
    );
    assert_eq!([0, 1].map(|handle| stream(id::cuStreamQuery_ptsz, handle)), [Stream::PerThread, Stream::Legacy]);
}

#[test]
fn an_allocation_and_a_pitched_copy_name_their_memory() {
    let mut process = Process::new();
    let made = process.create(id::cuMemAlloc_v2, 0x7000, &[256]);
    assert!(
        matches!(made.view().op(), Op::Alloc { space: Space::Device, region } if region.span() == (0x7000..0x7100))
    );
    // x, y, memory type, host pointer, device pointer, array and pitch of each side, then width and height.
    let copy = process.put_words(&[4, 2, 1, 0x1000, 0xbad, 0, 100, 0, 0, 2, 0xbad, 0x7000, 0, 64, 16, 3]);
    let made = process.call(id::cuMemcpy2D_v2, &[copy]);
    let Op::Enqueue(Work::Copy(transfers)) = made.view().op() else { panic!("it is no copy") };
    let runs = |region: Region| region.runs().map(|run| (Address(run.start), run.end - run.start)).collect::<Vec<_>>();
    assert_eq!(runs(transfers[0].from.unwrap().region), [204, 304, 404].map(|at| (Address(0x1000 + at), 16)));
    assert_eq!(runs(transfers[0].to.unwrap().region), [0, 64, 128].map(|at| (Address(0x7000 + at), 16)));
}

/// Checksums do not stop a trace that was made to do harm, so every reader has to bear any bytes.
#[test]
fn random_and_damaged_copies_of_every_call_are_read_without_a_panic() {
    let (mut random, mut work) = (Random(1), 0);
    for _ in 0..30 {
        let (mut order, mut graphs) = (Order::default(), Graphs::default());
        for row in offtrace_calls::rows() {
            // Small words serve as pointers, counts, tags and handles that meet each other.
            let mut process = Process::new();
            process.put_words(&[0; 64].map(|_| random.below(16) * [1, 8][random.below(2) as usize]));
            let mut made = process.call(row.id, &[0; 16].map(|_| random.below(16) * 8));
            let shown = made.view().to_json();
            assert!(made.view().inputs().fields().all(|(field, _)| shown.contains_key(field.name)), "{}", row.name);
            for copy in [&mut made.input, &mut made.output].into_iter().filter(|copy| !copy.is_empty()) {
                for _ in 0..random.below(4) {
                    let at = random.below(copy.len() as u64) as usize;
                    copy[at..].iter_mut().take(1 + random.below(8) as usize).for_each(|byte| *byte ^= 0xff);
                }
                copy.truncate(random.below(8 * copy.len() as u64) as usize);
            }
            let (view, op) = (made.view(), made.view().op());
            view.to_json();
            work += usize::from(op.work().is_some());
            graphs.apply(&op, order.apply(ThreadId(1), view, &op), || Some(()));
        }
    }
    assert!(work > 1000, "only {work} calls were read as work");
}
