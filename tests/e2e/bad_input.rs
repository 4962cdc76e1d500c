//! Files and options that are wrong get one clear sentence, and text from a trace stays text.

use crate::prelude::*;

#[test]
fn a_file_that_is_no_usable_trace_is_refused_by_name() -> Result<()> {
    let gpu = recorded("steps work")?;
    let good = fs::read(gpu.path("run.trace"))?;
    let after = |text: &[u8]| good.windows(text.len()).position(|own| own == text).unwrap() + text.len();
    let changed = |at: usize, byte: u8| [&good[..at], &[byte], &good[at + 1..]].concat();
    let in_calls = after(b"\x05\0\0\0calls") + 40;
    for (name, bytes, phrase) in [
        ("empty", Vec::new(), "is empty"),
        ("foreign", b"#!/bin/sh\necho this is a script\n".to_vec(), "is not an offtrace trace"),
        ("newer", changed(after(b"offtrace/"), b'9'), "was written by a newer offtrace"),
        ("damaged", changed(in_calls, !good[in_calls]), "is damaged at byte"),
    ] {
        fs::write(gpu.path(name), bytes)?;
        for command in
            ["replay", "dump", "explain", "stats --json", "export --format perfetto -o out", "diff run.trace"]
        {
            refuses(&gpu.offtrace(&format!("{command} {name}"))?, &format!("{name} {phrase}"));
        }
    }
    refuses(&gpu.offtrace("replay missing")?, "missing does not exist");
    refuses(&gpu.offtrace("replay /")?, "is not a regular file");
    Ok(())
}

#[test]
fn a_truncated_trace_is_used_as_far_as_it_goes_and_says_so() -> Result<()> {
    let gpu = recorded("steps work launches=3000")?;
    let (bytes, whole) = (fs::read(gpu.path("run.trace"))?, gpu.dump("run.trace")?);
    fs::write(gpu.path("cut.trace"), &bytes[..bytes.len() * 3 / 4])?;
    let part = gpu.dump("cut.trace")?;
    assert!((100..whole.len()).contains(&part.len()), "{} of {} calls", part.len(), whole.len());
    assert_eq!(part[50]["args"], whole[50]["args"]);
    let report = gpu.replay("cut.trace")?;
    check(&report, json!({"outcome": "clean", "truncated": true, "readbacks": {"same": 1, "different": 0}}))?;
    says(&report["notes"], "truncated");
    Ok(())
}

#[test]
fn record_refuses_an_unwritable_output_before_the_program_starts() -> Result<()> {
    let gpu = gpu()?;
    refuses(&gpu.record("-o nowhere/run.trace", "steps work")?, "the folder nowhere does not exist");
    refuses(&gpu.record("-o /proc/run.trace", "steps work")?, "cannot write a trace in /proc");
    Ok(())
}

#[test]
fn a_preloaded_program_with_a_bad_setting_runs_on_after_one_warning() -> Result<()> {
    let gpu = gpu()?;
    let untraced = gpu.untraced("steps work")?;
    for (name, value, phrase) in [
        ("OFFTRACE_OUTPUT", "nowhere/run.trace", "cannot write"),
        ("OFFTRACE_HANG_AFTER", "soon", "OFFTRACE_HANG_AFTER is \"soon\""),
        ("OFFTRACE_MAX_SIZE", "12", "OFFTRACE_MAX_SIZE is \"12\""),
    ] {
        let ran = run(gpu.bare("steps work")?.env(name, value))?.succeeded()?;
        assert_eq!((&ran.out, ran.err.lines().count()), (&untraced.out, 1), "{ran:?}");
        says(&ran.err, phrase);
    }
    assert!(gpu.traces().is_empty());
    Ok(())
}

#[test]
fn a_program_that_finds_no_device_fails_as_it_would_untraced() -> Result<()> {
    let mut gpu = gpu()?;
    gpu.set("TEST_DRIVER_DEVICES", "0");
    let ran = gpu.record("", "steps")?;
    assert_eq!((ran.code(), ran.out.as_str()), (Some(1), "CUDA_ERROR_NO_DEVICE\n"));
    says(ran.err, "got CUDA_ERROR_NO_DEVICE from cuInit");
    Ok(())
}

#[test]
fn escape_codes_in_a_kernels_name_never_reach_the_terminal() -> Result<()> {
    let (gpu, name) = (gpu()?, "red\u{1b}[31m\u{7}\u{9b}2J\"end");
    let recording = gpu.record("", &format!("named {name}"))?;
    let commands =
        ["replay", "dump --stacks", "explain", "stats"].map(|words| [words.into(), format!("{words} --json")]);
    for ran in commands
        .iter()
        .flatten()
        .map(|words: &String| gpu.offtrace(&format!("{words} run.trace")))
        .chain([Ok(recording)])
    {
        let ran = ran?;
        std::assert_matches!(ran.code(), Some(0 | 1), "{ran:?}");
        assert!(!(ran.out.clone() + &ran.err).contains(['\u{1b}', '\u{7}', '\u{9b}']), "{ran:?}");
    }
    says(gpu.offtrace("replay run.trace")?.out, "launch 1 of red");
    replays(&gpu, "", json!({"culprit": {"kernel": name}})).map(drop)
}
