//! Keys and the mouse lead where they should.

use crate::harness::{Viewer, explain, sample};
use crate::synthetic::{self, Recording};
use calls::cuda::id;
use calls::notes::Note;
use calls::{Region, Status};
use format::Ending;
use ratatui::crossterm::event::{MouseButton, MouseEventKind};

const CLICK: MouseEventKind = MouseEventKind::Down(MouseButton::Left);

/// Opens the six calls of `two_streams`, and those that `more` adds.
fn open(more: impl FnOnce(&mut Recording)) -> Viewer {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut recording = synthetic::two_streams(file.path(), &[]);
    more(&mut recording);
    recording.end(Ending::Exited(0));
    Viewer::open(&[file.path()], (160, 40), explain)
}

#[test]
fn the_free_behind_a_stale_pointer_is_within_three_keys() {
    let open = || Viewer::open(&[&sample("stale_graph")], (80, 24), explain);
    let screen = open().shows("✗ CUDA_ERROR_ILLEGAL_ADDRESS").screen();
    let cited = screen.split_once("] cuMemFree").expect("the diagnosis names the free").0;
    open().keys(&cited[cited.len() - 1..]).shows("cuMemFree took");
    open().keys("p↑↑").shows("cuMemFree took").shows("used !");
}

#[test]
fn the_source_line_shows_if_its_file_lies_beside_the_trace() {
    let folder = tempfile::tempdir().unwrap();
    let trace = folder.path().join("run.trace");
    std::fs::copy(sample("stale_graph"), &trace).unwrap();
    std::fs::copy(sample("").with_file_name("tests/gpu/cases/stale_graph.cu"), folder.path().join("stale_graph.cu"))
        .unwrap();
    Viewer::open(&[&trace], (160, 40), explain).keys("/cuMemFree\n").shows("cudaFree(workspace);");
}

#[test]
fn a_stuck_free_leads_to_the_kernel_that_it_waits_for() {
    Viewer::open(&[&sample("free_deadlock")], (160, 40), explain)
        .shows("waits for collective")
        .keys("w")
        .shows("▸stream");
}

#[test]
fn the_probes_of_a_healthy_pytorch_run_are_no_errors() {
    let mut viewer = Viewer::open(&[&sample("pytorch")], (160, 40), explain);
    viewer.keys("0e").shows("no call failed").lacks("✗").keys("/error\n").shows("result    CUDA_ERROR");
}

#[test]
fn waits_lead_across_streams_and_back() {
    let mut viewer = open(|_| {});
    viewer.keys("G").shows("waits for consume (call 4, stream 1)").keys("w").is_on(4).shows("▸stream 1");
    viewer.shows("follows   produce (call 1, stream 0)").keys("w").is_on(1).keys("w").shows("waits for no queued work");
    viewer.keys("W").is_on(3).keys("b").is_on(1).keys("bb").is_on(5);
}

#[test]
fn a_history_holds_one_allocation_though_its_address_is_used_again() {
    let mut viewer = open(|recording| {
        recording.call(id::cuMemsetD8Async, &[0x10_0010, 0, 16, 0x100]);
        recording.call(id::cuMemcpyDtoHAsync_v2, &[0x7000, 0x10_0000, 64, 0x100]);
        recording.call(id::cuMemFree_v2, &[0x10_0000]);
        recording.launch(1, 0x100, &[0x10_0000, 1]);
        recording.alloc(0x10_0000, 8192);
        recording.launch(1, 0x100, &[0x10_0100, 1]);
    });
    viewer.keys(":4\n").shows("0x100040 → allocation 0 + 64 (4 KiB device)").lacks("freed by");
    let screen = viewer.keys("p").shows("History of allocation 0 4 KiB device, 7 calls").screen();
    let words = ["made", "used", "wrote", "read", "freed", "!"];
    let list = screen.lines().filter_map(|line| Some(line.split_once('│')?.0));
    let touches: Vec<&str> = list.flat_map(str::split_whitespace).filter(|word| words.contains(word)).collect();
    assert_eq!(touches, ["made", "used", "used", "wrote", "read", "freed", "used", "!"]);
    viewer.keys("G").is_on(9).shows("freed by call 8");
    viewer.keys("\x1bG").is_on(11).shows("→ allocation 10 + 256 (8 KiB device)").lacks("freed by");
    viewer.keys(":0x101000\n").shows("History of allocation 10").keys(":0x1\n").shows("no allocation ever held 0x1");
}

#[test]
fn search_filter_errors_and_go_to() {
    let mut viewer = open(|recording| {
        (recording.thread, recording.result) = (2, Some(Status::CUDA_ERROR_OUT_OF_MEMORY));
        recording.alloc(0, 1 << 40);
        recording.result = Some(Status::CUDA_SUCCESS);
        recording.launch(1, 0x100, &[0, 0]);
    });
    viewer.keys("g/PRODUCE\n").is_on(1).shows("2 matches").keys("n").is_on(7).keys("n").is_on(1).keys("N").is_on(7);
    viewer.keys("/absent\n").is_on(7).shows("0 matches");
    viewer.keys("ge").is_on(6).shows("✗ CUDA_ERROR_OUT_OF_MEMORY").keys("E").is_on(6).shows("the only one");
    viewer.keys("flaunch -consume\n").shows("2 of 8").keys("g").is_on(1).keys("↓").is_on(7).keys("↓").is_on(7);
    viewer.keys("fthread:2 stream:0\n").shows("1 of 8").keys("\x1b↑").is_on(6);
    viewer.keys(":16us\n").is_on(3).keys(":99\n").is_on(7).shows("no call 99").keys(":soon\n").shows("is not a call");
}

#[test]
fn a_call_that_repeats_is_labelled_by_its_own_thread_and_by_the_memory_of_its_time() {
    let mut viewer = open(|recording| {
        for thread in [2, 3, 2] {
            recording.thread = thread;
            recording.launch(1, 0x100, &[0, 0]);
        }
        let copy = [0x6000_0000, 0x7000_0000, 64, 0x100];
        recording.call(id::cuMemcpyHtoDAsync_v2, &copy);
        recording.alloc(copy[1], 64);
        recording.call(id::cuMemcpyHtoDAsync_v2, &copy);
    });
    viewer.keys("flaunch thread:2\n").shows("2 of 12").keys("flaunch thread:3\n").shows("1 of 12");
    viewer.keys("fdtod\n").shows("1 of 12");
}

#[test]
fn the_timeline_and_the_list_keep_in_step() {
    let mut viewer = open(|_| {});
    viewer
        .is_on(1)
        .keys("l")
        .is_on(2)
        .keys("hJ")
        .is_on(1)
        .shows("▸stream 0")
        .keys("J")
        .is_on(4)
        .keys("KK")
        .shows("▸t1");
    viewer.keys("gz").shows("8.4 us wide").lacks("▎consume").keys("jjjj").shows("▎consume");
    viewer.keys("LLLLLL").is_on(5).keys("-").shows("16.8 us wide").keys("0").shows("90.3 us wide");
}

#[test]
fn idle_lanes_make_room_for_busy_ones() {
    let mut viewer = open(|recording| (0..100).for_each(|stream| recording.launch(1, 0x1000 + stream, &[0, 0])));
    viewer
        .keys(":56\nz")
        .shows("of 103 lanes")
        .shows("▸t1")
        .shows(" stream 51 ")
        .shows(" stream 52 ")
        .shows(" stream 53 ");
}

#[test]
fn the_mouse_selects_zooms_and_follows_links() {
    let mut viewer = open(|_| {});
    viewer.mouse(CLICK, "▏cuStreamSynchronize").mouse(CLICK, "cuStreamSynchronize").is_on(5);
    viewer.mouse(CLICK, "waits for consume").is_on(4).mouse(CLICK, "cuMemAlloc 4 KiB").is_on(0);
    viewer.mouse(MouseEventKind::ScrollDown, "cuMemAlloc 4 KiB").is_on(3);
    viewer.keys("j").mouse(CLICK, "→ allocation 0").shows("History of allocation 0");
    viewer.keys("0").mouse(MouseEventKind::ScrollUp, "╷").shows("63.2 us wide");
}

#[test]
fn a_drag_keeps_hold_of_what_it_began_on() {
    const DRAG: MouseEventKind = MouseEventKind::Drag(MouseButton::Left);
    let after = |from: &str, over: &str| {
        let mut viewer = open(|_| {});
        let screen = viewer.keys("0++").screen();
        let row = |name| screen.lines().position(|line| line.contains(name)).expect(name) as u16;
        viewer
            .mouse_at(CLICK, 60, row(from))
            .mouse_at(DRAG, 70, row(over))
            .screen()
            .split_once("Timeline")
            .unwrap()
            .1
            .to_owned()
    };
    assert_eq!(after("stream 1", "whole run"), after("stream 1", "stream 1"));
    assert_eq!(after("whole run", "stream 1"), after("whole run", "whole run"));
    assert_ne!(after("stream 1", "stream 1"), after("whole run", "whole run"));
}

#[test]
fn a_result_that_is_no_failure_is_found_but_not_as_an_error() {
    let mut viewer = open(|recording| {
        recording.result = Some(Status::CUDA_ERROR_NOT_READY);
        recording.call(id::cuStreamQuery, &[0x100]);
    });
    viewer.keys("g/not_ready\n").is_on(6).keys("/error\n").shows("0 matches");
}

#[test]
fn notes_that_are_left_out_are_counted() {
    let mut viewer = open(|recording| {
        recording.notes = vec![Note::Unwatched(Region::of(0x1000..0x2000)); 70];
        recording.call(id::cuCtxSynchronize, &[]);
    });
    viewer.resize((160, 100)).keys("G\n").shows("and 6 more notes");
}
