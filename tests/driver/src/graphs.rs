//! Graphs, as far as capturing one stream and launching the result.

use crate::entry::*;
use crate::handles::Handles;
use crate::queue::Work;
use crate::streams::Stream;

static GRAPHS: Handles<Vec<Work>> = Handles::new();
static EXECUTABLES: Handles<Vec<Work>> = Handles::new();

entry_points! {
    fn cuStreamBeginCapture_v2 | cuStreamBeginCapture_v2_ptsz(stream: u64, _mode: u32) {
        require(Stream::of(stream)?.queue.capture.lock().replace(Vec::new()).is_none(), ILLEGAL_STATE)
    }

    fn cuStreamEndCapture | cuStreamEndCapture_ptsz(stream: u64, out: Pointer<u64>) {
        out.set(GRAPHS.add(Stream::of(stream)?.queue.capture.lock().take().ok_or(ILLEGAL_STATE)?))
    }

    fn cuStreamIsCapturing | cuStreamIsCapturing_ptsz(stream: u64, out: Pointer<u32>) {
        out.set(Stream::of(stream)?.queue.capture.lock().is_some().into())
    }

    fn cuGraphInstantiateWithFlags(out: Pointer<u64>, graph: u64, _flags: u64) {
        out.set(EXECUTABLES.add(GRAPHS.get(graph)?.to_vec()))
    }

    fn cuGraphLaunch | cuGraphLaunch_ptsz(executable: u64, stream: u64) {
        let nodes = EXECUTABLES.get(executable)?;
        Stream::of(stream)?.enqueue(move |context| nodes.iter().try_for_each(|node| node(context)))
    }

    fn cuGraphDestroy(graph: u64) {
        GRAPHS.remove(graph).map(drop)
    }

    fn cuGraphExecDestroy(executable: u64) {
        EXECUTABLES.remove(executable).map(drop)
    }
}
