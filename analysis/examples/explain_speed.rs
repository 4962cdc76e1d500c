//! Times `explain` on traces of ten million calls: `cargo run --release -p offtrace-analysis --example explain_speed`.

#[allow(dead_code)]
#[path = "../tests/diagnoses/script.rs"]
mod script;

use calls::cuda::id;
use script::Script;
use std::time::Instant;

const CALLS: u64 = 10_000_000;
const LAUNCHES_A_STEP: u64 = 280;

/// Each shape writes one step of a program, given its streams, buffers and kernels.
type Shape = fn(&mut Script, &Parts, u64);

struct Parts {
    streams: Vec<u64>,
    buffers: Vec<u64>,
    kernels: Vec<u64>,
}

fn main() {
    let shapes: [(&str, Shape); 3] = [
        ("training: 544-byte parameters, one wait a step", training),
        ("no two launches alike, and never a wait", unwaited),
        ("pipeline: 4 streams, copies, events and pool memory", pipeline),
    ];
    for (name, shape) in shapes {
        let mut script = Script::started();
        let parts = Parts {
            streams: (0..4).map(|_| script.stream()).collect(),
            buffers: (0..1024).map(|_| script.device_memory(1 << 20)).collect(),
            kernels: (0..40).map(|number| script.kernel(&format!("kernel{number}"), &[8, 8, 8, 8, 512])).collect(),
        };
        while script.last() < CALLS {
            let step = script.last();
            shape(&mut script, &parts, step);
        }
        let trace = script.fault();
        let start = Instant::now();
        let explanation = offtrace_analysis::explain(&[&trace]).expect("the trace is sound");
        assert_eq!(explanation.findings.iter().map(|finding| finding.kind).collect::<Vec<_>>(), ["fault"]);
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or("?").trim();
        println!("{name}: {} calls in {:.2?}, peak memory so far {peak}", trace.call_count(), start.elapsed());
    }
}

fn training(script: &mut Script, parts: &Parts, _: u64) {
    let mut params = [0x3f80_0000; 68];
    for launch in 0..LAUNCHES_A_STEP as usize {
        (0..3).for_each(|param| params[param] = parts.buffers[launch * 3 + param] + 512);
        script.launch(parts.kernels[launch % parts.kernels.len()], parts.streams[0], &params);
    }
    script.call_row(id::cuStreamSynchronize.row().unwrap(), &[parts.streams[0]]);
}

fn unwaited(script: &mut Script, parts: &Parts, step: u64) {
    script.launch(parts.kernels[0], parts.streams[0], &[parts.buffers[0], parts.buffers[2], step, 0]);
}

fn pipeline(script: &mut Script, parts: &Parts, step: u64) {
    let row = |id: calls::CallId| id.row().unwrap();
    for (lane, &stream) in parts.streams.iter().enumerate() {
        let scratch = 0x3_0000_0000 + ((lane as u64) << 20);
        let out = script.point(&scratch.to_le_bytes());
        script.call_row(row(id::cuMemAllocAsync), &[out, 4096, stream]);
        script.call_row(row(id::cuMemcpyDtoDAsync_v2), &[scratch, parts.buffers[lane], 4096, stream]);
        script.call_row(row(id::cuStreamWaitEvent), &[stream, 0xe0, 0]);
        script.launch(parts.kernels[lane], stream, &[scratch, parts.buffers[100], 4096, 0]);
        script.call_row(row(id::cuEventRecord), &[0xe0, stream]);
        script.call_row(row(id::cuMemFreeAsync), &[scratch, stream]);
    }
    if step % 1000 < 24 {
        script.call_row(row(id::cuCtxSynchronize), &[]);
    }
}
