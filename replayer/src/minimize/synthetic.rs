//! Calls that the program never made, in the form that the shim would have recorded them.

use calls::capture::Link;
use calls::content::{Content, Digest};
use calls::cuda::id;
use calls::notes::Note;
use calls::shape::Role;
use calls::{Address, CallId, CallIndex, Handle, Region, Status, ThreadId};
use format::{Body, Call};
use std::ops::Range;
use std::sync::Arc;

/// The index of a call that has no place in the original trace.
pub const NEW: CallIndex = CallIndex(u64::MAX);

/// Stands for the pageable side of a copy. A replay stages such memory wherever it likes.
const PAGEABLE: Address = Address(0x6000_0000_0000);

/// A successful call. The word for an output argument is what the driver wrote there.
pub fn call(id: CallId, words: &[u64]) -> Call {
    let row = id.row().expect("the call is in the table");
    let mut input: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
    let mut output = if row.has_outputs { input.clone() } else { Vec::new() };
    for (field, word) in row.args.fields().iter().zip(words) {
        if let Role::Pointer { .. } = field.shape.role {
            input[field.offset..][..8].copy_from_slice(&PAGEABLE.0.to_le_bytes());
            link(&mut output, field.offset, &word.to_le_bytes());
        }
    }
    let body = Body { call: id, result: Some(Status::CUDA_SUCCESS), input, output, ..Body::default() };
    Call { index: NEW, thread: ThreadId(1), start_ns: 0, end_ns: Some(0), row, body: Arc::new(body) }
}

fn link(copy: &mut Vec<u8>, slot: usize, bytes: &[u8]) {
    let link = Link { offset: copy.len(), len: bytes.len() };
    copy[slot..][..8].copy_from_slice(&link.encode().to_le_bytes());
    copy.extend(bytes);
    copy.resize(copy.len().next_multiple_of(8), 0);
}

pub fn edit(mut call: Call, change: impl FnOnce(&mut Body)) -> Call {
    change(Arc::make_mut(&mut call.body));
    call
}

pub fn wait() -> Call {
    call(id::cuCtxSynchronize, &[])
}

pub fn get_function(function: Handle, module: Handle, name: &str) -> Call {
    let name = [name.as_bytes(), &[0]].concat();
    edit(call(id::cuModuleGetFunction, &[function.0, module.0, 0]), |body| link(&mut body.input, 16, &name))
}

pub fn upload(to: u64, content: Content) -> Call {
    let region = Region::linear(PAGEABLE, content.len());
    edit(call(id::cuMemcpyHtoD_v2, &[to, PAGEABLE.0, content.len()]), |body| {
        body.notes.push(Note::Upload { region, content })
    })
}

pub fn download(from: &Range<u64>) -> Call {
    let region = Region::linear(PAGEABLE, from.end - from.start);
    edit(call(id::cuMemcpyDtoH_v2, &[PAGEABLE.0, from.start, region.width]), |body| {
        body.notes.push(Note::Download { region, digest: Digest([0; 16]), issued: None })
    })
}
