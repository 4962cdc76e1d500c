//! Small windows, plain terminals, strange names and damaged files.

use crate::harness::{Viewer, explain, sample};
use crate::mangle::{SAMPLES, mangle};
use crate::synthetic::{self, Recording};
use calls::cuda::id;
use format::Ending;
use ratatui::crossterm::event::{MouseButton, MouseEventKind};
use ratatui::style::{Color, Modifier};
use std::path::Path;

/// Every key and every page.
const TOUR: &str = "jk gGhlJK][+-0zHL1eEwWpjp\x1bbn/cu\nNfe\n\x1b:3\nF?jG\x1bdG\x1b\nj\x1b++++++++++++++++++++++++L";

fn tour(path: &Path, size: (u16, u16)) -> Viewer {
    let mut viewer = Viewer::open(&[path], size, explain);
    viewer.keys(TOUR);
    for kind in
        [MouseEventKind::Down(MouseButton::Left), MouseEventKind::Drag(MouseButton::Left), MouseEventKind::ScrollUp]
    {
        (1..size.1.saturating_sub(1)).step_by(3).for_each(|row| _ = viewer.mouse_at(kind, size.0 / 2, row));
    }
    viewer
}

#[test]
fn every_size_of_window_works() {
    let mut viewer = Viewer::open(&[&sample("stale_graph")], (80, 24), explain);
    for page in ["", "p", "?", "d", "\x1b\n"] {
        viewer.keys(page);
        for size in [0, 1, 19, 20, 21, 36, 37, 63, 64, 65, 77].into_iter().flat_map(|x| (0..22).map(move |y| (x, y))) {
            let screen = viewer.resize(size).screen();
            assert_eq!(screen.contains("offtrace"), size.0 >= 20 && size.1 >= 5, "{size:?}:\n{screen}");
        }
    }
    for size in [(1, 1), (20, 5), (36, 14)] {
        tour(&sample("stale_graph"), size).resize((80, 24)).keys("?\x1bg").shows("offtrace");
    }
}

#[test]
fn every_sample_can_be_toured() {
    let paths = std::fs::read_dir(sample("any").parent().unwrap()).unwrap().map(|entry| entry.unwrap().path());
    let traces: Vec<_> = paths.filter(|path| path.extension().is_some_and(|extension| extension == "trace")).collect();
    assert!(traces.len() > 10);
    for path in traces {
        tour(&path, (80, 24)).keys("?\x1b\x1b\x1bg").is_on(0);
    }
}

#[test]
fn nonsense_can_be_toured() {
    for (seed, name) in (0..30).zip(SAMPLES.iter().cycle()) {
        let folder = tempfile::tempdir().unwrap();
        mangle(&sample(name), &folder.path().join("run.trace"), seed).unwrap();
        tour(&folder.path().join("run.trace"), (80, 24)).keys("?\x1b\x1b\x1bg").is_on(0);
    }
}

#[test]
fn without_colours_the_selection_and_the_failure_still_stand_out() {
    let mut viewer = Viewer::open(&[&sample("stale_graph")], (80, 24), explain);
    viewer.app.colours = false;
    let cells = viewer.buffer().content;
    assert!(cells.iter().all(|cell| (cell.fg, cell.bg) == (Color::Reset, Color::Reset)));
    let reversed: String =
        cells.iter().filter(|cell| cell.modifier.contains(Modifier::REVERSED)).map(|cell| cell.symbol()).collect();
    assert!(reversed.contains("✗ fault") && reversed.contains("ms ✗ cuCtxSynchronize"), "{reversed}");
}

#[test]
fn every_colour_reads_on_black_and_on_white() {
    let luminance = |index: u8| {
        let cube = |place: u8| [0, 95, 135, 175, 215, 255][usize::from((index - 16) / place % 6)];
        let rgb = if index >= 232 { [8 + 10 * (index - 232); 3] } else { [36, 6, 1].map(cube) };
        let linear = rgb.map(|channel| ((f64::from(channel) / 255.0 + 0.055) / 1.055).powf(2.4));
        0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]
    };
    for cell in Viewer::open(&[&sample("pinned_reuse")], (200, 50), explain).buffer().content {
        assert_eq!(cell.bg, Color::Reset);
        if let Color::Indexed(index @ 16..) = cell.fg {
            let contrasts = [(luminance(index) + 0.05) / 0.05, 1.05 / (luminance(index) + 0.05)];
            assert!(contrasts.iter().all(|&contrast| contrast >= 2.8), "colour {index}: {contrasts:?}");
        } else {
            assert_eq!(cell.fg, Color::Reset);
        }
    }
}

#[test]
fn without_data_only_a_kernels_pointers_are_shown() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut recording = synthetic::two_streams(file.path(), &[("no_data", "1")]);
    recording.launch(1, 0x100, &[0x10_0000, 0]);
    recording.call(id::cuMemsetD32_v2, &[0x10_0000, 0, 16]);
    recording.end(Ending::Exited(0));
    let mut viewer = Viewer::open(&[file.path()], (120, 40), explain);
    viewer.keys(":6\n").shows("0x100000 → allocation 0 + 0").shows("1 long  ?").keys("j").shows("ui=? N=16");
}

#[test]
fn names_stay_text_however_long_or_strange() {
    const ESCAPES: &str = "\x1b[2J\x07\u{9b}\u{202e}\r\n宽";
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut recording =
        synthetic::two_streams(file.path(), &[("program", ESCAPES), ("host", ESCAPES), ("rank", ESCAPES)]);
    recording.kernel(1, &format!("{ESCAPES}evil({ESCAPES}, long)"), 2);
    recording.kernel(2, &format!("{}_the_end", "k".repeat(4000)), 2);
    recording
        .writer
        .entry(format::Entry::Thread(calls::ThreadId(1), format::Thread { os_id: 1, name: ESCAPES.into() }));
    recording.end(Ending::Exited(0));

    let mut viewer = Viewer::open(&[file.path(), file.path()], (80, 24), explain);
    for key in TOUR.chars() {
        let screen = viewer.keys(&key.to_string()).screen();
        assert!(!screen.contains(|c: char| (c.is_control() && c != '\n') || c == '\u{202e}'), "{screen:?}");
    }
    viewer
        .keys(":1\n")
        .shows("\\u{1b}[2J")
        .keys("/the_end\n")
        .is_on(4)
        .shows("kkkk…")
        .keys("\nG")
        .shows("end <<<128,256>>>");
}

#[test]
fn a_trace_without_calls_and_one_with_absurd_times_open() {
    let file = tempfile::NamedTempFile::new().unwrap();
    Recording::new(file.path()).end(Ending::Exited(0));
    tour(file.path(), (80, 24)).keys("?\x1b").shows("no calls");

    let mut recording = synthetic::two_streams(file.path(), &[]);
    recording.now_ns = u64::MAX - 200_000;
    recording.call(id::cuMemFree_v2, &[u64::MAX]);
    recording.alloc(u64::MAX - 8, u64::MAX);
    recording.end(Ending::Signalled(9));
    tour(file.path(), (80, 24)).keys("?\x1b\x1b\x1b0Gz").is_on(7);
}

#[test]
fn a_damaged_trace_shows_what_comes_before_the_damage() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut recording = synthetic::two_streams(file.path(), &[]);
    recording.flush();
    let second_batch = recording.writer.size().unwrap() as usize;
    recording.call(id::cuCtxSynchronize, &[]);
    recording.end(Ending::Exited(0));
    let mut bytes = std::fs::read(file.path()).unwrap();
    bytes[second_batch + 70] ^= 0xff;
    std::fs::write(file.path(), bytes).unwrap();
    tour(file.path(), (200, 40)).keys("?\x1b\x1b\x1bG").shows("is damaged at byte").is_on(5);
}
