//! Programs that never ran. In all but the first four, the named thing grows in number with the calls.

use super::script::{CONTEXT, Script, bytes};
use calls::content::{Content, Digest};
use calls::notes::Note;
use calls::{Address, Region, Status};
use format::Ending;
use tempfile::NamedTempFile;

/// Where the program's own memory, the pool's memory and new handles lie.
const HOST: u64 = 0x7f00_0000_0000;
const POOL: u64 = 0x3_0000_0000;
const HANDLES: u64 = 0x5600_0000_0000;

pub struct Shape {
    pub name: &'static str,
    /// Adds the calls of the step with this number.
    step: fn(&mut Script, &Parts, u64),
}

pub const SHAPES: [Shape; 10] = [
    Shape { name: "mixed", step: mixed },
    Shape { name: "training", step: training },
    Shape { name: "unwaited", step: unwaited },
    Shape { name: "graphs", step: graphs },
    Shape { name: "allocations", step: allocations },
    Shape { name: "streams", step: streams },
    Shape { name: "abandoned", step: abandoned },
    Shape { name: "events", step: events },
    Shape { name: "kernels", step: kernels },
    Shape { name: "threads", step: threads },
];

/// What every program sets up.
struct Parts {
    streams: Vec<u64>,
    buffers: Vec<u64>,
    kernels: Vec<u64>,
    /// A kernel that takes a large struct, as PyTorch's do.
    wide_kernel: u64,
}

impl Shape {
    /// A trace of about this many calls. One that faults differs from one that does not only in its last two.
    pub fn write(&self, calls: u64, rank: u64, faults: bool) -> NamedTempFile {
        let mut script = Script::started();
        script.set("rank", &rank.to_string());
        script.within("/opt/solver");
        let parts = Parts {
            streams: (0..8).map(|_| script.stream()).collect(),
            buffers: (0..1024).map(|_| script.device_memory(1 << 20)).collect(),
            kernels: (0..40).map(|number| kernel(&mut script, number)).collect(),
            wide_kernel: script.kernel("_Z11elementwisePfS_S_l6Layout", &[8, 8, 8, 8, 512]),
        };
        for step in 0.. {
            (self.step)(&mut script, &parts, step);
            if script.last() >= calls {
                break;
            }
        }
        parts.launch(&mut script, 0, parts.buffers[0], u64::from(faults) << 36);
        script.sync();
        if faults {
            script.fails(Status::CUDA_ERROR_ILLEGAL_ADDRESS);
        }
        script.into_file(Ending::Exited(faults.into()))
    }
}

impl Parts {
    fn launch(&self, script: &mut Script, stream: u64, buffer: u64, scalar: u64) {
        script.launch(
            self.kernels[scalar as usize % self.kernels.len()],
            stream,
            &[buffer, self.buffers[1023], scalar],
        );
    }
}

/// `void net::layer<NUMBER>(float*, float const*, long)`.
fn kernel(script: &mut Script, number: u64) -> u64 {
    script.kernel(&format!("_ZN3net5layerILi{number}EEEvPfPKfl"), &[8, 8, 8])
}

/// Four threads with two streams each, which upload, launch, order their streams by events, and download.
fn mixed(script: &mut Script, parts: &Parts, step: u64) {
    let lane = step as usize % 4;
    let (copying, computing, buffer) = (parts.streams[2 * lane], parts.streams[2 * lane + 1], parts.buffers[lane]);
    let (region, digest) = (Region::linear(Address(HOST), 4096), Digest::of(&bytes(&[step])));
    script.thread = 1 + lane as u32;
    script.call("cuCtxSetCurrent", &[CONTEXT]);
    script.call("cuMemcpyHtoDAsync_v2", &[buffer, HOST, 4096, copying]);
    script.note(Note::Upload { region, content: Content::Pieces { len: 4096, digests: vec![digest] } });
    script.order(copying, computing);
    let scratch = script.make("cuMemAllocAsync", POOL + ((lane as u64) << 24), &[(1 + step % 512) << 10, computing]);
    for launch in 0..20 {
        let scalar = if launch % 4 == 0 { step * 20 + launch } else { launch };
        parts.launch(script, computing, [buffer, scratch][launch as usize % 2], scalar);
    }
    script.call("cuMemFreeAsync", &[scratch, computing]);
    script.call("cuMemcpyDtoHAsync_v2", &[HOST, buffer, 4096, computing]);
    script.note(Note::Download { region, digest, issued: None });
    script.call("cuStreamSynchronize", &[computing]);
}

/// The same 280 launches, with 544 bytes of parameters, and a wait.
fn training(script: &mut Script, parts: &Parts, _: u64) {
    let mut params = [0x3f80_0000; 68];
    for buffers in parts.buffers.chunks(3).take(280) {
        params[..3].copy_from_slice(buffers);
        script.launch(parts.wide_kernel, parts.streams[0], &params);
    }
    script.call("cuStreamSynchronize", &[parts.streams[0]]);
}

/// No two launches alike, and never a wait.
fn unwaited(script: &mut Script, parts: &Parts, step: u64) {
    parts.launch(script, parts.streams[0], parts.buffers[0], step);
}

/// One graph of 100 kernels, launched and waited for.
fn graphs(script: &mut Script, parts: &Parts, step: u64) {
    let (stream, graph, executable) = (parts.streams[0], HANDLES, HANDLES + 1);
    if step == 0 {
        script.call("cuStreamBeginCapture_v2", &[stream, 0]);
        (0..100).for_each(|node| parts.launch(script, stream, parts.buffers[node], node as u64));
        let out = script.point(&bytes(&[graph]));
        script.call("cuStreamEndCapture", &[stream, out]);
        script.make("cuGraphInstantiateWithFlags", executable, &[graph, 0]);
    }
    script.call("cuGraphLaunch", &[executable, stream]);
    script.call("cuStreamSynchronize", &[stream]);
}

/// Each allocation has new addresses, and only every fourth is freed.
fn allocations(script: &mut Script, parts: &Parts, step: u64) {
    let buffer = script.device_memory(256 << (step % 8));
    parts.launch(script, parts.streams[0], buffer, step % 40);
    script.call("cuStreamSynchronize", &[parts.streams[0]]);
    if step.is_multiple_of(4) {
        script.call("cuMemFree_v2", &[buffer]);
    }
}

/// A stream for each task. They are waited for together, a hundred at a time.
fn streams(script: &mut Script, parts: &Parts, step: u64) {
    let stream = script.stream();
    (0..8).for_each(|launch| parts.launch(script, stream, parts.buffers[step as usize % 100], launch));
    script.call("cuStreamDestroy_v2", &[stream]);
    if step % 100 == 99 {
        script.sync();
    }
}

/// A stream for each task, which nobody waits for, beside one that is waited for all the time.
fn abandoned(script: &mut Script, parts: &Parts, step: u64) {
    let stream = script.stream();
    parts.launch(script, stream, parts.buffers[1 + step as usize % 99], 0);
    script.call("cuStreamDestroy_v2", &[stream]);
    parts.launch(script, parts.streams[0], parts.buffers[0], 1);
    script.call("cuStreamSynchronize", &[parts.streams[0]]);
}

/// Work goes round the streams, each time through an event that is never destroyed.
fn events(script: &mut Script, parts: &Parts, step: u64) {
    let [from, to] = [step, step + 1].map(|turn| parts.streams[turn as usize % 8]);
    let event = script.make("cuEventCreate", HANDLES + step * 64, &[2]);
    parts.launch(script, from, parts.buffers[0], step % 40);
    script.call("cuEventRecord", &[event, from]);
    script.call("cuStreamWaitEvent", &[to, event, 0]);
    if step % 1000 == 999 {
        script.call("cuEventSynchronize", &[event]);
    }
}

/// As a just-in-time compiler leaves them: each with a module and a call stack of its own.
fn kernels(script: &mut Script, parts: &Parts, step: u64) {
    script.within("/opt/solver");
    let (module, kernel) = (script.load(format!(".target sm_90 // {step}\0").as_bytes()), kernel(script, 40 + step));
    script.function(module, "layer", kernel);
    (0..27).for_each(|launch| _ = script.launch(kernel, parts.streams[0], &[parts.buffers[0], 0, launch]));
    script.sync();
}

/// A thread for each task, in its own default stream.
fn threads(script: &mut Script, parts: &Parts, step: u64) {
    let stream = calls::cuda::STREAM_PER_THREAD;
    script.thread = 2 + step as u32;
    script.call("cuCtxSetCurrent", &[CONTEXT]);
    (0..98).for_each(|launch| parts.launch(script, stream, parts.buffers[0], if launch == 97 { step } else { launch }));
    script.call("cuStreamSynchronize", &[stream]);
}
