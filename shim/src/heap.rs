//! The shim's own heap. In the program's, it would change what `malloc` hands out and what is left lying there, and how
//! the driver's data falls on cache lines. The program may also have a `malloc` that calls the driver.
//!
//! Nothing here waits: a lock may be held for good, by a thread that `fork` left behind or that a signal handler exits.

use dlmalloc::Dlmalloc;
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};
use std::alloc::{GlobalAlloc, Layout};
use std::ptr::null_mut;
use std::sync::Mutex;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// From this size on a block is a mapping of its own, which goes back to the system when it is freed. Pools grow by
/// this much: they search a list of their parts, and a smaller block is worth using again.
const LARGE: usize = 32 << 20;

#[global_allocator]
static HEAP: Heap = Heap([const { Pool::new() }; _]);

/// A block comes from the first pool that is not in use.
struct Heap([Pool; 16]);

struct Pool {
    blocks: Mutex<Dlmalloc>,
    /// A list of the blocks that the next allocation gives back first.
    freed: AtomicPtr<Header>,
}

#[repr(C, align(16))]
struct Header {
    /// `None` for a mapping.
    pool: Option<&'static Pool>,
    next_freed: *mut Header,
}

/// The layout with a header in front, and where the caller's part starts.
fn with_header(layout: Layout) -> (Layout, usize) {
    Layout::new::<Header>().extend(layout).unwrap_or_else(|_| std::alloc::handle_alloc_error(layout))
}

impl Pool {
    const fn new() -> Pool {
        let mut blocks = Dlmalloc::new();
        assert!(blocks.set_granularity(LARGE));
        Pool { blocks: Mutex::new(blocks), freed: AtomicPtr::new(null_mut()) }
    }

    /// `None` if the pool is in use, or cannot grow.
    fn try_take(&self, layout: Layout) -> Option<*mut u8> {
        let mut blocks = self.blocks.try_lock().ok()?;
        let mut freed = self.freed.swap(null_mut(), Acquire);
        // SAFETY: the list holds blocks of this pool that nobody uses.
        unsafe {
            while !freed.is_null() {
                let next = (*freed).next_freed;
                blocks.c_free(std::mem::replace(&mut freed, next).cast());
            }
            Some(blocks.malloc(layout.size(), layout.align())).filter(|block| !block.is_null())
        }
    }
}

#[unsafe(link_section = hot!())]
fn allocate(layout: Layout, zeroed: bool) -> *mut u8 {
    let (whole, offset) = with_header(layout);
    let pools = if whole.size() < LARGE { &HEAP.0[..] } else { &[] };
    // SAFETY: the block is new, and has room for the header and the layout. The shim aligns nothing past a page.
    unsafe {
        let (pool, block) =
            pools.iter().find_map(|pool| Some((Some(pool), pool.try_take(whole)?))).unwrap_or_else(|| {
                let mapping =
                    mmap_anonymous(null_mut(), whole.size(), ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE);
                (None, mapping.unwrap_or_default().cast())
            });
        if block.is_null() {
            return block;
        }
        block.cast::<Header>().write(Header { pool, next_freed: null_mut() });
        if zeroed && pool.is_some() {
            block.add(offset).write_bytes(0, layout.size());
        }
        block.add(offset)
    }
}

// SAFETY: each block is the caller's alone until it is freed, and its header says where it goes then.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        allocate(layout, false)
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        allocate(layout, true)
    }

    #[inline(never)]
    #[unsafe(link_section = hot!())]
    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        let (whole, offset) = with_header(layout);
        // SAFETY: `allocate` has made the block for this layout.
        unsafe {
            let header = pointer.sub(offset).cast::<Header>();
            let Some(pool) = (*header).pool else { return munmap(header.cast(), whole.size()).unwrap_or_default() };
            pool.freed.update(Release, Relaxed, |first| {
                (*header).next_freed = first;
                header
            });
        }
    }
}
