//! Unwinds the program's stack, by the tables of the files that are loaded.

use crate::files::each_module;
use crate::thread::Thread;
use channel::{Kind, Location, Module};
use framehop::{ExplicitModuleSectionInfo, FrameAddress};
use rustc_hash::FxHashMap;
use std::ffi::CStr;
use std::ops::Range;
use std::sync::Arc;

const MAX_FRAMES: usize = 32;
/// With room for the shim's own frames.
pub const MAX_SLOTS: usize = 40;

/// Reading the tables can take 20 KiB of stack. A thread with less than this left is not unwound.
const ROOM: u64 = 24 << 10;

/// Where a return address lies above the stack pointer, and its low half.
#[derive(Clone, Copy)]
pub struct Slot(pub u32, pub u32);

/// What a thread needs for unwinding, from the first time on.
#[derive(Default)]
pub struct Unwinding {
    cache: Option<arch::UnwindCache>,
    /// Of the thread's own stack.
    extent: Option<Range<u64>>,
}

/// The files that are loaded.
#[derive(Default)]
pub struct Modules {
    unwinder: arch::Unwinder<&'static [u8]>,
    /// What all threads have worked out from the tables. It is too large for each to have its own.
    rules: Arc<arch::UnwindRules>,
    /// Each file's extent, load bias and id, by address.
    loaded: Vec<(Range<u64>, u64, u32)>,
    ids: FxHashMap<Vec<u8>, u32>,
    /// How many files the loader had added and removed when this was read.
    generation: (u64, u64),
}

/// The slots of all frames and the locations of the program's, innermost first.
#[inline(never)]
pub fn unwind(thread: &mut Thread, mut registers: arch::Registers) -> (Vec<Slot>, Vec<Location>) {
    let (extent, sp) = (thread.unwinding.extent.get_or_insert_with(own_stack).clone(), registers.sp());
    if extent.contains(&sp) && sp - extent.start < ROOM {
        return Default::default();
    }
    refresh_modules(thread);
    let modules = thread.session.modules.read();
    let cache = thread.unwinding.cache.get_or_insert_with(|| arch::UnwindCache::with_shared(modules.rules.clone()));
    let own_module = modules.locate(unwind as *const () as u64).map(|location| location.module);
    let (mut slots, mut locations) = (Vec::new(), Vec::new());
    let mut address = FrameAddress::from_instruction_pointer(registers.ip());
    while locations.len() < MAX_FRAMES && slots.len() < MAX_SLOTS {
        let mut reads = Vec::new();
        let mut read = |slot| read_stack(slot, &extent).inspect(|&value| reads.push((slot, value)));
        // Not past a signal handler: the frames that it interrupted may be on another stack, which no slot can vouch for.
        let next = modules.unwinder.unwind_frame(address, &mut registers, cache, &mut read);
        let Some(next) = next.ok().flatten().filter(|next| next.is_return_address()) else { break };
        let caller = next.address();
        let Some(&(slot, _)) = reads.iter().rfind(|&&(_, value)| value == caller) else { break };
        let offset = slot.checked_sub(sp).and_then(|offset| u32::try_from(offset).ok()).filter(|_| slot % 4 == 0);
        let Some(offset) = offset else { break };
        slots.push(Slot(offset, caller as u32));
        // Code outside every file has been compiled at run time, and nothing says how to unwind through it.
        let Some(location) = modules.locate(caller) else { break };
        locations.extend(Some(location).filter(|location| Some(location.module) != own_module));
        address = next;
    }
    (slots, locations)
}

/// A wrong guess of the unwinder's must not crash the program, and a fibre's stack can be anywhere.
fn read_stack(address: u64, extent: &Range<u64>) -> Result<u64, ()> {
    let mut value = 0u64;
    let local = libc::iovec { iov_base: (&raw mut value).cast(), iov_len: 8 };
    // SAFETY: the thread's stack is mapped from here up, and the kernel checks any other address.
    unsafe {
        let here = local.iov_base as u64;
        if extent.contains(&here) && (here..extent.end - 7).contains(&address) {
            return Ok((address as *const u64).read_unaligned());
        }
        let remote = libc::iovec { iov_base: address as _, iov_len: 8 };
        if libc::process_vm_readv(libc::getpid(), &local, 1, &remote, 1, 0) == 8 { Ok(value) } else { Err(()) }
    }
}

fn own_stack() -> Range<u64> {
    // SAFETY: the attributes are read only if they were filled in, and are then destroyed.
    unsafe {
        let (mut attributes, mut start, mut len) = (std::mem::zeroed(), std::ptr::null_mut(), 0);
        if libc::pthread_getattr_np(libc::pthread_self(), &mut attributes) == 0 {
            libc::pthread_attr_getstack(&attributes, &mut start, &mut len);
            libc::pthread_attr_destroy(&mut attributes);
        }
        start as u64..start as u64 + len as u64
    }
}

impl Modules {
    fn locate(&self, address: u64) -> Option<Location> {
        let position = self.loaded.partition_point(|(extent, ..)| extent.end <= address);
        let (_, bias, module) = self.loaded.get(position).filter(|(extent, ..)| extent.contains(&address))?;
        Some(Location { module: *module, offset: address - bias })
    }
}

fn refresh_modules(thread: &mut Thread) {
    let mut generation = (0, 0);
    each_module(|info| {
        generation = (info.dlpi_adds, info.dlpi_subs);
        false
    });
    let session = thread.session;
    if session.modules.read().generation == generation {
        return;
    }
    // Listed before our lock is taken, since the loader's lock may be held by a thread that wants ours.
    let mut found = Vec::new();
    each_module(|info| {
        found.extend(read_module(info));
        true
    });
    let mut modules = session.modules.write();
    (modules.unwinder, modules.loaded, modules.generation) = (Default::default(), Vec::new(), generation);
    for (path, bias, module) in found {
        let next = modules.ids.len() as u32;
        let id = *modules.ids.entry(path.clone()).or_insert(next);
        if id == next {
            thread.send_value(Kind::Module, &Module { id, path });
        }
        modules.loaded.push((module.avma_range(), bias, id));
        modules.unwinder.add_module(module);
    }
    modules.loaded.sort_by_key(|(extent, ..)| extent.start);
}

type Tables = framehop::Module<&'static [u8]>;

/// A file's path, load bias and unwind tables, which are used in place.
fn read_module(info: &libc::dl_phdr_info) -> Option<(Vec<u8>, u64, Tables)> {
    /// The first bytes of an `.eh_frame_hdr` whose pointer to `.eh_frame` is relative and 4 bytes long.
    const USUAL_HEADER: [u8; 2] = [1, 0x1b];
    let bias = info.dlpi_addr;
    // SAFETY: the loader's own description of a loaded file. The tables are read only for addresses on a live stack,
    // whose files are therefore loaded, and the list is renewed whenever a file has been removed.
    unsafe {
        let headers = std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
        let of_type =
            |kind| headers.iter().filter(move |header| header.p_type == kind).map(|h| h.p_vaddr..h.p_vaddr + h.p_memsz);
        let extent = of_type(libc::PT_LOAD).reduce(|all, next| all.start.min(next.start)..all.end.max(next.end))?;
        let loaded = |range: &Range<u64>| crate::live::bytes(bias + range.start..bias + range.end);
        let index = of_type(libc::PT_GNU_EH_FRAME)
            .find(|index| index.end - index.start >= 8 && loaded(index).starts_with(&USUAL_HEADER));
        let tables = index.as_ref().and_then(|index| {
            let start =
                (index.start + 4).wrapping_add_signed((crate::live::number(bias + index.start + 4, 4) as i32).into());
            of_type(libc::PT_LOAD).find(|segment| segment.contains(&start)).map(|segment| start..segment.end)
        });
        let sections = ExplicitModuleSectionInfo {
            eh_frame_hdr: index.as_ref().map(loaded),
            eh_frame: tables.as_ref().map(loaded),
            eh_frame_hdr_svma: index,
            eh_frame_svma: tables,
            ..Default::default()
        };
        let module = framehop::Module::new(String::new(), bias + extent.start..bias + extent.end, bias, sections);
        Some((CStr::from_ptr(info.dlpi_name).to_bytes().to_vec(), bias, module))
    }
}
