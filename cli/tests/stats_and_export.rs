//! `offtrace stats` and `offtrace export`, against what `offtrace dump` and the sample programs say.

#[allow(dead_code, reason = "the export writes more than is checked here")]
#[path = "../src/export/perfetto/schema.rs"]
mod schema;

use calls::CallIndex;
use format::{Timings, Trace};
use prost::Message;
use serde_json::{Value, json};
use std::collections::HashMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

fn sample(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../traces").join(name).with_extension("trace")
}

fn offtrace(words: &str, paths: &[&Path]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_offtrace")).args(words.split(' ')).args(paths).output().unwrap()
}

fn dump(trace: &Path) -> Vec<Value> {
    serde_json::Deserializer::from_slice(&offtrace("dump --json", &[trace]).stdout)
        .into_iter()
        .map(Result::unwrap)
        .collect()
}

fn stats_row(trace: &Path, table: &str, name: &str) -> Value {
    let stats: Value = serde_json::from_slice(&offtrace("stats --json", &[trace]).stdout).unwrap();
    let mut rows = stats[table].as_array().unwrap().iter();
    rows.find(|row| row["name"].as_str().unwrap().starts_with(name))
        .unwrap_or_else(|| panic!("no {name} in {stats}"))
        .clone()
}

/// A copy of a sample whose `n`th launch ran for `n` microseconds.
fn timed(name: &str, folder: &Path) -> (PathBuf, u64) {
    let path = folder.join("run.trace");
    std::fs::copy(sample(name), &path).unwrap();
    let launches = dump(&path).into_iter().filter(|call| call["name"] == "cuLaunchKernel");
    let span = |(n, call): (u64, Value)| {
        let start_ns = call["start_ns"].as_u64().unwrap();
        (CallIndex(call["index"].as_u64().unwrap()), start_ns, start_ns + 1000 * n)
    };
    let timings = Timings { spans: (1..).zip(launches).map(span).collect() };
    timings.write(&Trace::open(&path).unwrap(), std::fs::File::create(Timings::path(&path)).unwrap()).unwrap();
    (path, timings.spans.len() as u64)
}

#[test]
fn calls_add_up_to_what_dump_lists() {
    let trace = sample("stale_graph");
    let calls = dump(&trace).into_iter().filter(|call| call["name"] == "cuMemAlloc_v2");
    let times: Vec<u64> =
        calls.map(|call| call["end_ns"].as_u64().unwrap() - call["start_ns"].as_u64().unwrap()).collect();
    let total: u64 = times.iter().sum();
    let expected = json!({"name": "cuMemAlloc", "count": 2, "timed": 2, "total_ns": total, "mean_ns": total / 2,
        "min_ns": times.iter().min(), "max_ns": times.iter().max()});
    assert_eq!(stats_row(&trace, "calls", "cuMemAlloc"), expected);
}

#[test]
fn a_captured_kernel_counts_once_for_each_launch_of_its_graph() {
    let row = stats_row(&sample("stale_graph"), "kernels", "attend(Plan)");
    assert_eq!((&row["count"], &row["timed"], &row["mean_ns"]), (&json!(2), &json!(0), &Value::Null));
    let text = String::from_utf8(offtrace("stats", &[&sample("stale_graph")]).stdout).unwrap();
    assert!(text.contains("Kernels (time to submit)") && text.contains("2*"), "{text}");
}

#[test]
fn a_region_counts_each_of_its_runs() {
    let trace = sample("region_overrun-fixed");
    let runs = dump(&trace).into_iter().filter(|call| call["name"] == "__tgt_target_kernel").count();
    assert!(runs > 1);
    assert_eq!(stats_row(&trace, "regions", "target region_overrun.c:")["count"], runs);
}

#[test]
fn transfers_have_their_bytes() {
    let trace = sample("pinned_reuse-fixed");
    let uploads = dump(&trace).into_iter().filter(|call| call["name"].as_str().unwrap().contains("HtoD"));
    let bytes: u64 = uploads.map(|call| call["args"]["ByteCount"].as_u64().unwrap()).sum();
    assert!(bytes > 0);
    assert_eq!(stats_row(&trace, "transfers", "memcpy HtoD")["bytes"], bytes);
}

#[test]
fn kernels_have_their_device_times_once_those_are_measured() {
    let folder = tempfile::tempdir().unwrap();
    let (trace, launches) = timed("wild_write-fixed", folder.path());
    // `scatter` is every other launch, from the first.
    let (row, count) = (stats_row(&trace, "kernels", "scatter"), launches / 2);
    let found = ["count", "min_ns", "max_ns", "total_ns"].map(|key| row[key].as_u64().unwrap());
    assert_eq!(found, [count, 1000, 1000 * (launches - 1), 1000 * count * count]);
}

/// How many slices begin, end and are instants, by category, in a trace's export.
fn exported(trace: &Path) -> HashMap<(i32, String), usize> {
    let out = tempfile::NamedTempFile::new().unwrap();
    assert!(offtrace("export --format perfetto -o", &[out.path(), trace]).status.success());
    let (mut categories, mut tracks, mut counts) = (HashMap::new(), Vec::new(), HashMap::new());
    for packet in schema::Trace::decode(&std::fs::read(out.path()).unwrap()[..]).unwrap().packet {
        let defined = packet.interned_data.into_iter().flat_map(|data| data.event_categories);
        categories.extend(defined.map(|category| (category.iid, category.text)));
        tracks.extend(packet.track_descriptor.map(|track| track.uuid));
        if let Some(event) = packet.track_event {
            assert!(tracks.contains(&event.track_uuid));
            let category = event.category_iid.map_or_default(|iid| categories[&iid].clone());
            *counts.entry((event.r#type, category)).or_default() += 1;
        }
    }
    counts
}

#[test]
fn the_export_has_a_slice_for_each_call_and_leaves_a_hung_one_open() {
    let trace = sample("lost_signal-hang");
    let (calls, counts) = (dump(&trace), exported(&trace));
    let count = |kind, category: &str| counts[&(kind, category.to_owned())];
    assert_eq!(count(schema::SLICE_BEGIN, "call") + count(schema::SLICE_BEGIN, "failed call"), calls.len());
    assert_eq!(count(schema::SLICE_END, ""), calls.len() - 1);
    let is_work = |call: &&Value| {
        ["cuLaunch", "cuMemset", "cuMemcpy"].iter().any(|name| call["name"].as_str().unwrap().starts_with(name))
    };
    assert_eq!(count(schema::INSTANT, "work"), calls.iter().filter(is_work).count());
}

#[test]
fn the_export_has_a_slice_for_each_measured_launch() {
    let folder = tempfile::tempdir().unwrap();
    let (trace, launches) = timed("wild_write-fixed", folder.path());
    assert_eq!(exported(&trace)[&(schema::SLICE_BEGIN, "work".to_owned())] as u64, launches);
}

#[test]
fn the_export_says_why_it_cannot_write_and_spares_the_trace() {
    let folder = tempfile::tempdir().unwrap();
    let (trace, _) = timed("wild_write-fixed", folder.path());
    for (out, cause) in [(trace.clone(), "is the trace itself"), (folder.path().join("no/such"), "No such file")] {
        let output = offtrace("export --format perfetto -o", &[&out, &trace]);
        assert_eq!(output.status.code(), Some(2));
        assert!(String::from_utf8_lossy(&output.stderr).contains(cause), "{output:?}");
    }
    assert_eq!(std::fs::read(trace).unwrap(), std::fs::read(sample("wild_write-fixed")).unwrap());
}

#[test]
fn an_export_replaces_an_old_file_only_when_whole_and_is_private() {
    let folder = tempfile::tempdir().unwrap();
    let [old, link, damaged] = ["old", "link", "damaged.trace"].map(|name| folder.path().join(name));
    std::fs::write(&old, "the old export").unwrap();
    std::fs::set_permissions(&old, PermissionsExt::from_mode(0o666)).unwrap();
    std::os::unix::fs::symlink("old", &link).unwrap();
    let mut bytes = std::fs::read(sample("stale_graph")).unwrap();
    let in_calls = bytes.windows(9).rposition(|name| name == b"\x05\0\0\0calls").unwrap() + 60;
    bytes[in_calls] ^= 1;
    std::fs::write(&damaged, bytes).unwrap();

    let failed = offtrace("export --format perfetto -o", &[&link, &damaged]);
    assert!(String::from_utf8_lossy(&failed.stderr).contains("damaged.trace is damaged"), "{failed:?}");
    assert_eq!(std::fs::read(&old).unwrap(), b"the old export");
    assert_eq!(folder.path().read_dir().unwrap().count(), 3);

    assert!(offtrace("export --format perfetto -o", &[&link, &sample("stale_graph")]).status.success());
    assert!(link.is_symlink() && old.metadata().unwrap().permissions().mode() & 0o777 == 0o600);
    let piped = offtrace("export --format perfetto -o /dev/stdout", &[&sample("stale_graph")]);
    assert!(piped.stdout == std::fs::read(&old).unwrap());
}
