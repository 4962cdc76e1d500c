//! Traces that are too long to read before the first frame, and traces that are still growing.

use crate::harness::{Viewer, explain};
use crate::synthetic::{self, Recording};
use calls::cuda::id;
use calls::{CallIndex, Status};
use format::{Body, Ending, Entry};
use offtrace_viewer::{App, Run};
use ratatui::crossterm::event::{Event, KeyCode};
use std::path::Path;
use std::time::{Duration, Instant};

#[test]
fn the_last_calls_show_before_the_rest_is_read() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut recording = Recording::new(file.path());
    recording.train(70_000);
    recording.result = None;
    recording.call(id::cuCtxSynchronize, &[]);
    recording.abandon();

    let mut viewer = Viewer::start(&[file.path()], (120, 40), explain);
    viewer.shows("reading 0%").shows("working out").is_on(70_000).shows("never returned");
    ":0x1"
        .chars()
        .map(KeyCode::Char)
        .chain([KeyCode::Enter])
        .for_each(|key| _ = viewer.app.handle(&Event::Key(key.into())));
    viewer.shows("no allocation ever held 0x1, in the part read so far");
    viewer
        .comes_to_show("✗ killed")
        .comes_to_show("truncated")
        .is_on(70_000)
        .keys("g")
        .is_on(0)
        .shows("cuMemAlloc took");
}

#[test]
fn of_very_many_traces_none_is_read_before_the_first_frame() {
    let file = tempfile::NamedTempFile::new().unwrap();
    synthetic::two_streams(file.path(), &[]).end(Ending::Exited(0));
    let mut viewer = Viewer::start(&[file.path()], (120, 40), explain);
    viewer.app = App::new(vec![Run::open(file.path(), 100_000).unwrap()], explain);
    viewer.shows("reading…").lacks("cuLaunchKernel").keys("jp").comes_to_show("✓ clean").keys("g").is_on(0);
}

#[test]
fn ranks_that_are_being_read_do_not_each_get_a_frame() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut recording = Recording::new(file.path());
    recording.train(2_000);
    recording.end(Ending::Exited(0));
    let mut viewer = Viewer::start(&[file.path()], (120, 40), explain);
    viewer.app = App::new((0..40).map(|_| Run::open(file.path(), 100_000).unwrap()).collect(), explain);
    let (start, mut frames, mut screen) = (Instant::now(), 0, String::new());
    while viewer.app.is_busy() {
        std::thread::sleep(Duration::from_millis(1));
        if viewer.app.poll() {
            (frames, screen) = (frames + 1, viewer.screen());
        }
    }
    // The selected rank, the diagnosis and the last rank each get one at once.
    assert!(frames <= 3 + start.elapsed().as_millis() / 250, "{frames} frames in {:?}", start.elapsed());
    assert!(screen.contains("✓ clean") && !screen.contains("reading"), "{screen}");
}

fn live(path: &Path) -> Recording {
    let (host, pid) = (std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap(), std::process::id().to_string());
    let mut recording = synthetic::two_streams(path, &[("host", host.trim()), ("pid", &pid)]);
    recording.flush();
    recording
}

#[test]
fn a_kill_shows_though_another_trace_is_still_written() {
    let [running, killed] = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
    let _recording = live(running.path());
    synthetic::two_streams(killed.path(), &[("pid", "77")]).end(Ending::Signalled(9));
    let mut viewer = Viewer::open(&[running.path(), killed.path()], (120, 40), explain);
    viewer.shows("✗ killed  process 77 ended").lacks("nothing has failed").keys("]").shows("(2 of 2) · process 77");
}

#[test]
fn a_history_says_when_the_trace_has_grown_past_it() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut recording = live(file.path());
    let mut viewer = Viewer::open(&[file.path()], (200, 40), explain);
    viewer.keys("p").shows("3 calls").lacks("up to call");
    recording.launch(1, 0x100, &[0x10_0000, 0]);
    recording.flush();
    viewer.comes_to_show("3 calls up to call 5").keys("p").shows("4 calls").lacks("up to call");
}

#[test]
fn a_trace_is_followed_while_it_is_written() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut recording = live(file.path());
    let mut viewer = Viewer::open(&[file.path()], (120, 40), explain);
    viewer.shows("live, following").shows("running").lacks("killed").is_on(5);

    recording.result = None;
    let open = recording.call(id::cuCtxSynchronize, &[]);
    recording.flush();
    viewer.comes_to_show("has not returned yet").is_on(6);

    (recording.result, recording.duration_ns) = (Some(Status::CUDA_SUCCESS), 5_000);
    let body = Body { result: recording.result, ..open }.into();
    recording.writer.entry(Entry::Returned { index: CallIndex(6), end_ns: recording.now_ns - 1_000, body });
    recording.flush();
    viewer.comes_to_show("cuCtxSynchronize took 60 us").lacks("»");

    recording.launch(1, 0x100, &[0, 0]);
    recording.flush();
    viewer.keys("g").comes_to_show("8 calls").is_on(0).keys("F").is_on(7);

    recording.result = Some(Status::CUDA_ERROR_ILLEGAL_ADDRESS);
    recording.call(id::cuCtxSynchronize, &[]);
    recording.flush();
    viewer.comes_to_show("✗ fault").is_on(8);
    recording.end(Ending::Exited(1));
    viewer.comes_to_show("9 calls · 159 us").keys("F").shows("nothing is being written").lacks("● live");
}

#[test]
fn a_trace_that_grows_is_followed_though_its_lock_does_not_show() {
    let (written, seen) = (tempfile::NamedTempFile::new().unwrap(), tempfile::NamedTempFile::new().unwrap());
    let catch_up =
        || std::io::Write::write_all(&mut seen.reopen().unwrap(), &std::fs::read(written.path()).unwrap()).unwrap();
    let mut recording = synthetic::two_streams(written.path(), &[]);
    recording.flush();
    catch_up();
    let mut viewer = Viewer::open(&[seen.path()], (120, 40), explain);
    viewer.shows("truncated");

    recording.launch(1, 0x100, &[0, 0]);
    recording.flush();
    catch_up();
    viewer.comes_to_show("live, following").comes_to_show("running").comes_to_show("─ Call 6 ");
    recording.end(Ending::Exited(0));
    catch_up();
    viewer.comes_to_show("✓ clean").lacks("● live");
}
