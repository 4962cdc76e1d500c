//! Snapshots of whole screens. `INSTA_UPDATE=always cargo test -p offtrace-viewer` renews them.

use crate::harness::{Viewer, sample};
use crate::synthetic::{self, Recording};
use calls::cuda::id;
use calls::omp::{Construct, Map, Region, map};
use format::{Ending, Timings, Trace};
use insta::assert_snapshot;
use offtrace_viewer::{Diagnosis, Finding};

/// The real diagnosis in fixed words, so that rewording a finding changes no snapshot.
fn diagnose(traces: &[&Trace]) -> Result<Diagnosis, format::Error> {
    let diagnosis = crate::harness::explain(traces)?;
    let finding = diagnosis.failure.map(|spot| Finding {
        observed: true,
        message: "what went wrong, in a sentence that is too long for one line of a narrow terminal".into(),
        advice: "What to do about it.".into(),
        evidence: vec![("seen at".into(), vec!["one line".into(), "another".into()])],
        calls: vec![spot],
    });
    Ok(Diagnosis { findings: finding.into_iter().collect(), ..diagnosis })
}

#[test]
fn a_fault() {
    let mut viewer = Viewer::open(&[&sample("stale_graph")], (80, 24), diagnose);
    assert_snapshot!("fault_80x24", viewer.screen());
    assert_snapshot!("fault_200x50", viewer.resize((200, 50)).screen());
    assert_snapshot!("fault_40x10", viewer.resize((40, 10)).screen());
    assert_snapshot!("history", viewer.resize((100, 30)).keys("wp").screen());
    assert_snapshot!("diagnosis", viewer.resize((80, 14)).keys("d").screen());
    assert_snapshot!("help", viewer.resize((80, 24)).keys("?").screen());
}

#[test]
fn a_hang() {
    assert_snapshot!("hang", Viewer::open(&[&sample("lost_signal-hang")], (100, 30), diagnose).screen());
}

#[test]
fn crowds_show_as_density() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("training.trace");
    let mut recording = Recording::new(&path);
    recording.train(3_000);
    recording.end(Ending::Exited(0));
    assert_snapshot!("density", Viewer::open(&[&path], (100, 36), diagnose).screen());
}

#[test]
fn streams_show_device_times_once_they_are_measured() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run.trace");
    synthetic::two_streams(&path, &[]).end(Ending::Exited(0));
    Viewer::open(&[&path], (100, 24), diagnose).shows("streams show submission").lacks("ran for");

    let spans = [(1, 12_000, 52_000), (4, 52_000, 80_000)].map(|(call, from, to)| (calls::CallIndex(call), from, to));
    let file = std::fs::File::create(Timings::path(&path)).unwrap();
    Timings { spans: spans.into() }.write(&Trace::open(&path).unwrap(), file).unwrap();
    assert_snapshot!("device_times", Viewer::open(&[&path], (100, 24), diagnose).keys(":4\n").screen());
}

#[test]
fn openmp_constructs_lie_above_their_driver_calls_and_name_their_variables() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run.trace");
    let (mut recording, host) = (Recording::new(&path), calls::Address(0x7000_0000));
    recording.kernel(1, "__omp_offloading_fe00_1a2b_main_l12", 1);
    let (kind, name) = (map::TO | map::PARAMETER, ";field[0:n];solver.c;7;3;;");
    let construct = Construct {
        location: ";/src/solver.c;main;12;1;;",
        devices: 1,
        region: Some(Region { kernel: calls::KernelId(1), ..Region::default() }),
        maps: vec![Map { base: host, begin: host, size: 4096, kind, name, components: None }],
        ..Construct::default()
    };
    recording.duration_ns = 22_000;
    recording.push(calls::omp::id::__tgt_target_kernel, postcard::to_vec(&construct).unwrap(), Vec::new());
    (recording.now_ns, recording.duration_ns, recording.depth) = (1_000, 4_000, 1);
    recording.alloc(0x10_0000, 1 << 20);
    recording.call(id::cuMemcpyHtoDAsync_v2, &[0x10_0400, host.0, 4096, 0x100]);
    recording.launch(1, 0x100, &[0x10_0400]);
    recording.call(id::cuMemcpyDtoHAsync_v2, &[host.0 + 64, 0x10_0440, 8, 0x100]);
    recording.end(Ending::Exited(0));

    let mut viewer = Viewer::open(&[&path], (120, 28), diagnose);
    assert_snapshot!("openmp", viewer.keys("0").screen());
    viewer.keys("p").shows("History of allocation 1").keys("G").shows("within    target solver.c:12 (call 0)");
    viewer.shows("0x100440 → field[0:n] + 64 (4 KiB device)").shows("0x70000040 → field[0:n] + 64 (4 KiB host)");
}

#[test]
fn ranks_share_one_time_axis() {
    let folder = tempfile::tempdir().unwrap();
    let paths = ["a.trace", "b.trace"].map(|name| folder.path().join(name));
    synthetic::two_streams(&paths[0], &[("rank", "0"), ("started_ns", "1000000")]).end(Ending::Exited(0));
    let mut late = synthetic::two_streams(&paths[1], &[("rank", "1"), ("started_ns", "1040000")]);
    late.result = Some(calls::Status::CUDA_ERROR_ILLEGAL_ADDRESS);
    late.call(id::cuCtxSynchronize, &[]);
    late.end(Ending::Exited(1));
    let mut viewer = Viewer::open(&[&paths[0], &paths[1]], (100, 36), diagnose);
    assert_snapshot!("ranks", viewer.keys("0").screen());
    viewer.keys("[g").shows("of rank 0").shows("0.000000 s").keys("]g").shows("of rank 1").shows("0.000040 s");
    viewer.keys("[e").shows("of rank 1").is_on(6);
}
