//! Wraps the host functions that the program gives to streams and graphs, so that each run of one is a call in the trace.
//! A program may learn from one that its work has finished, and may write to the GPU's memory in one.

use crate::thread::{self, Thread};
use crate::{live, session};
use calls::cuda::id;
use calls::notes::{Note, Ticket};
use calls::order::Clock;
use calls::shape::Role;
use calls::{CallId, StackId, Status, Value, View};
use std::alloc::{GlobalAlloc, Layout, System, handle_alloc_error};
use std::ptr::NonNull;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

struct Callback {
    function: usize,
    data: u64,
    ticket: Ticket,
    /// The work that has finished when it runs. `None` in a graph, where it can run any number of times.
    after: Option<Clock>,
    /// The one that was put into a graph before it.
    previous: *mut Callback,
}

/// The latest that was put into a graph. Those are never freed, and this keeps a leak checker from reporting them.
static IN_GRAPHS: AtomicPtr<Callback> = AtomicPtr::new(std::ptr::null_mut());

impl Callback {
    /// Puts it into the program's heap. It may hold the only pointer to the data, and a leak checker looks only there.
    fn store(mut self) -> *mut Callback {
        let layout = Layout::new::<Callback>();
        // SAFETY: the block is new, and made for this type.
        unsafe {
            let block = NonNull::new(System.alloc(layout)).unwrap_or_else(|| handle_alloc_error(layout)).cast();
            if self.after.is_none() {
                self.previous = IN_GRAPHS.swap(block.as_ptr(), Relaxed);
            }
            block.write(self);
            block.as_ptr()
        }
    }
}

/// A call's arguments with the program's function and data replaced by ours.
pub struct Wrapped {
    words: Vec<u64>,
    /// A copy of the struct that held them, and the argument that points to it.
    holder: Option<(usize, Vec<u64>)>,
}

/// `None` if the call has no host function.
pub fn wrap(thread: &mut Thread, view: View, words: &[u64]) -> Option<Wrapped> {
    let mut wrapped = Wrapped { words: words.to_vec(), holder: None };
    let (cells, base, (function, data)) = match places(view.inputs()) {
        Some(places) => (&mut wrapped.words, 0, places),
        None => {
            let (argument, holder) = (view.arg("nodeParams"), view.arg("nodeParams").target());
            let places = places(holder).or_else(|| places(holder.field("host")))?;
            let (position, start) = (argument.at / 8, words[argument.at / 8]);
            // SAFETY: the struct has just been captured from there.
            let copy =
                (start..start + holder.shape.size as u64).step_by(8).map(|word| unsafe { live::number(word, 8) });
            (&mut wrapped.holder.insert((position, copy.collect())).1, holder.at, places)
        }
    };
    let (function, data) = ((function - base) / 8, (data - base) / 8);
    let ours = if view.row.short_name() == id::cuStreamAddCallback.symbol() {
        stream_callback as *const ()
    } else {
        host_function as _
    };
    if cells[function] == 0 || cells[function] == ours as u64 {
        return None;
    }
    let (ticket, after) = thread.session.watch.expect_callback(thread.id, view);
    thread.notes.push(Note::Callback(ticket));
    let previous = std::ptr::null_mut();
    cells[data] =
        Callback { function: cells[function] as usize, data: cells[data], ticket, after, previous }.store() as u64;
    cells[function] = ours as u64;
    Some(wrapped)
}

/// Where a struct has its function and the data for it.
fn places(holder: Value) -> Option<(usize, usize)> {
    let (_, function) = holder.fields().find(|(field, _)| matches!(field.shape.role, Role::Callback))?;
    Some((function.at, holder.field("userData").at))
}

impl Wrapped {
    /// # Safety
    /// `entry` must be the function whose arguments were wrapped.
    pub unsafe fn call(&mut self, entry: usize) -> Status {
        if let Some((position, holder)) = &mut self.holder {
            self.words[*position] = holder.as_mut_ptr() as u64;
        }
        // SAFETY: the caller vouches for the function.
        unsafe { driver::invoke(entry, &self.words) }
    }
}

unsafe extern "C" fn host_function(callback: *mut Callback) {
    // SAFETY: `wrap` stored it, and the program gave a function of this type.
    unsafe { run(callback, |function, data| std::mem::transmute::<usize, unsafe extern "C" fn(u64)>(function)(data)) }
}

unsafe extern "C" fn stream_callback(stream: u64, status: i32, callback: *mut Callback) {
    type Function = unsafe extern "C" fn(u64, i32, u64);
    // SAFETY: `wrap` stored it, and the program gave a function of this type.
    unsafe { run(callback, |function, data| std::mem::transmute::<usize, Function>(function)(stream, status, data)) }
}

unsafe fn run(pointer: *mut Callback, call: impl FnOnce(usize, u64)) {
    // SAFETY: it is freed only below, after its only run.
    let callback = unsafe { &*pointer };
    let record = |step: &dyn Fn(&mut Thread)| session::current().and_then(|_| thread::claim(false)?.guard(step));
    record(&|thread| {
        thread.enter(CallId::HOST_FUNCTION, arch::ticks(), StackId(0), &callback.ticket.0.to_le_bytes());
        thread.session.watch.callback_starts(thread, callback.after.as_ref());
        thread.send_notes();
    });
    call(callback.function, callback.data);
    record(&|thread| {
        thread.session.watch.callback_ends(thread);
        thread.exit(Status::CUDA_SUCCESS, arch::ticks(), StackId(0), &[]);
    });
    if callback.after.is_some() {
        // SAFETY: a stream runs it once.
        unsafe {
            pointer.drop_in_place();
            System.dealloc(pointer.cast(), Layout::new::<Callback>());
        }
    }
}
