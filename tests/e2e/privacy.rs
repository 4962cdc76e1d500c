//! What a trace must not disclose.

use crate::prelude::*;
use calls::content::{Content, Digest};
use calls::notes::Note;
use std::os::unix::fs::PermissionsExt;

const SECRET: &str = "hunter2!";

/// The places where a trace has the secret, half of it, or a hash of data.
fn leaks(gpu: &Sandbox, name: &str) -> Result<Vec<String>> {
    let trace = open(gpu, name)?;
    let has_secret = |bytes: &[u8]| bytes.windows(4).any(|part| part == &SECRET.as_bytes()[..4]);
    let has_data = |content: &Content| matches!(content, Content::Inline(_)) || !content.digests().is_empty();
    let mut leaks = Vec::new();
    for call in trace.calls() {
        let call = call?;
        let is_leak = |note: &&Note| match note {
            Note::Upload { content, .. } => has_data(content),
            Note::LateWrite(write) => write.before.iter().chain([&write.content]).any(has_data),
            Note::Download { digest, .. } => *digest != Digest([0; 16]),
            _ => false,
        };
        let kind = |note| format!("{note:?}").split(|c: char| !c.is_alphabetic()).take(1).collect::<String>();
        leaks.extend(call.body.notes.iter().filter(is_leak).map(kind));
        leaks.extend(
            (has_secret(&call.body.input) || has_secret(&call.body.output)).then(|| call.row.short_name().into()),
        );
    }
    for digest in trace.digests() {
        leaks.extend(trace.piece(digest)?.filter(|piece| has_secret(piece)).map(|_| "piece".into()));
    }
    leaks.extend(has_secret(format!("{:?}", trace.entries()).as_bytes()).then(|| "entries".into()));
    leaks.sort();
    leaks.dedup();
    Ok(leaks)
}

#[test]
fn a_trace_without_data_has_no_secret_and_still_explains() -> Result<()> {
    let mut gpu = gpu()?;
    let line = format!("canary {SECRET}");
    gpu.record("-o whole.trace", &line)?;
    let everywhere = "Download LateWrite Upload cuLaunchHostFunc cuLaunchKernel cuLaunchKernelEx cuMemsetD32 piece";
    assert_eq!(leaks(&gpu, "whole.trace")?.join(" "), everywhere);

    gpu.record("--no-data -o option.trace", &line)?;
    gpu.set("OFFTRACE_NO_DATA", "1");
    run(&mut gpu.bare(&line)?)?;
    let findings = |name| -> Result<Vec<Value>> {
        let report = gpu.explain(name)?;
        check(&report, json!({"outcome": "fault"}))?;
        let findings = report["findings"].as_array().context("no findings")?;
        Ok(findings.iter().map(|finding| json!([finding["kind"], finding["calls"]])).collect())
    };
    says(json!(findings("whole.trace")?), "free");
    for name in ["option.trace", "run.trace"] {
        assert_eq!(leaks(&gpu, name)?, [""; 0]);
        assert_eq!(open(&gpu, name)?.digests().count(), 2, "only the images are stored");
        says(&gpu.dump(&format!("{name} --name keep"))?[0]["args"]["kernelParams"], "0000000000200000????????????????");
        assert_eq!(findings(name)?, findings("whole.trace")?);
    }
    Ok(())
}

#[test]
fn only_its_owner_can_read_a_trace() -> Result<()> {
    let gpu = recorded("steps")?;
    assert_eq!(fs::metadata(gpu.path("run.trace"))?.permissions().mode() & 0o777, 0o600);
    Ok(())
}

#[test]
fn only_variables_that_bear_on_the_gpu_reach_the_trace() -> Result<()> {
    let mut gpu = gpu()?;
    gpu.set("CUDA_MODULE_LOADING", "EAGER");
    ["API_TOKEN", "CUDA_TOKEN", "OFFTRACE_TOKEN", "NCCL_TOKEN"].iter().for_each(|name| gpu.set(name, "hunter2"));
    gpu.record("", "steps work")?.succeeded()?;
    let context = open(&gpu, "run.trace")?.context;
    assert_eq!(context["env.CUDA_MODULE_LOADING"], "EAGER");
    assert!(!format!("{context:?}").contains("hunter2"), "{context:?}");
    Ok(())
}

#[test]
fn no_variable_is_left_in_memory_for_the_program_to_upload() -> Result<()> {
    let mut gpu = gpu()?;
    (1..80).for_each(|count| gpu.set(&format!("_TOKEN_{count}"), SECRET.repeat(count)));
    gpu.record("", "heap")?.succeeded()?;
    let leaks = leaks(&gpu, "run.trace")?;
    assert!(leaks.contains(&"Upload".into()) && !leaks.contains(&"piece".into()), "{leaks:?}");
    Ok(())
}
