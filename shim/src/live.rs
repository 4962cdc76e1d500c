//! Reads the program's memory: what the driver is about to read, or has just written.

use crate::params::{Buffer, Params};
use crate::thread::Thread;
use arch::{Mesh, Sieve};
use calls::capture::{self, Memory, Phase};
use calls::content::Content;
use calls::{Handle, Region, Row};
use std::ffi::{CStr, OsStr};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;

/// # Safety
/// The range must be readable for as long as the slice is used.
pub unsafe fn bytes<'a>(range: Range<u64>) -> &'a [u8] {
    if range.is_empty() {
        return &[];
    }
    // SAFETY: the caller vouches for the range.
    unsafe { std::slice::from_raw_parts(range.start as *const u8, (range.end - range.start) as usize) }
}

/// # Safety
/// As for [`bytes`], for each run.
pub unsafe fn runs<'a>(region: Region) -> impl Iterator<Item = &'a [u8]> {
    // SAFETY: the caller vouches for the region.
    region.runs().map(|run| unsafe { bytes(run) })
}

/// # Safety
/// `size` bytes at `address` must be readable.
#[inline]
pub unsafe fn number(address: u64, size: usize) -> u64 {
    // SAFETY: the caller vouches for the address.
    unsafe {
        match size {
            8 => (address as *const u64).read_unaligned(),
            4 => (address as *const u32).read_unaligned().into(),
            2 => (address as *const u16).read_unaligned().into(),
            _ => (address as *const u8).read().into(),
        }
    }
}

/// Whether all of a range is still mapped. The program may have freed memory of its own that it had lent the driver.
pub fn is_mapped(range: &Range<u64>) -> bool {
    let start = range.start & !(rustix::param::page_size() as u64 - 1);
    // SAFETY: an asynchronous `msync` only checks the range.
    unsafe { libc::msync(start as _, (range.end - start) as usize, libc::MS_ASYNC) == 0 }
}

/// Replaces `out` with the deep copy of a call's arguments.
/// Returns the function whose parameters were left out because it has not been described yet, if there is one.
///
/// # Safety
/// The words must be arguments that the driver is about to be given (`Entry`), or has accepted (`Exit`).
#[inline]
pub unsafe fn capture(
    thread: &mut Thread,
    row: &Row,
    words: &[u64],
    phase: Phase,
    out: &mut Vec<u8>,
) -> Option<Handle> {
    out.clear();
    let mut live = Live { thread, undescribed: None };
    capture::capture(row, words.as_ptr() as u64, phase, &mut live, out);
    live.undescribed
}

/// Only [`capture`] makes one, so each address is one that the driver follows too.
struct Live<'a> {
    thread: &'a mut Thread,
    undescribed: Option<Handle>,
}

impl images::Window for Live<'_> {
    fn number(&self, address: u64, size: usize) -> u64 {
        // SAFETY: see `Live`.
        unsafe { number(address, size) }
    }

    fn text_len(&self, address: u64) -> u64 {
        // SAFETY: see `Live`.
        unsafe { libc::strlen(address as _) as u64 }
    }
}

impl Memory for Live<'_> {
    #[inline]
    fn number(&mut self, address: u64, size: usize) -> u64 {
        images::Window::number(self, address, size)
    }

    #[inline]
    fn bytes(&mut self, address: u64, len: usize, out: &mut Vec<u8>) {
        // SAFETY: see `Live`.
        out.extend_from_slice(unsafe { bytes(address..address + len as u64) });
    }

    fn text(&mut self, address: u64, out: &mut Vec<u8>) {
        self.bytes(address, images::Window::text_len(self, address) as usize + 1, out);
    }

    fn code(&mut self, address: u64, is_file: bool, out: &mut Vec<u8>) {
        let file;
        let image = if is_file {
            // SAFETY: see `Live`.
            let path = std::path::Path::new(OsStr::from_bytes(unsafe { CStr::from_ptr(address as _) }.to_bytes()));
            // A pipe can be read only once, and that is for the driver to do.
            let Some(read) = path.is_file().then(|| std::fs::read(path).ok()).flatten() else { return };
            file = read;
            &file[..]
        } else {
            // A broken header, which the driver will refuse, can claim any length.
            let Some(extent) = Some(images::extent(self, address)).filter(is_mapped) else { return };
            // SAFETY: see `Live`.
            unsafe { bytes(extent) }
        };
        let is_old = crate::doors::driver().is_some_and(|driver| !driver.describes_kernels());
        self.thread.image = is_old.then(|| image.to_vec());
        Content::encode_image(image, |piece| self.thread.piece(piece, channel::Payload::Code), out);
    }

    #[inline]
    fn params(&mut self, function: u64, params: u64, extra: u64, out: &mut Vec<u8>) {
        let Some(kernel) = self.thread.session.handles.layout(Handle(function)) else {
            self.undescribed = Some(Handle(function));
            return;
        };
        out.extend_from_slice(&u64::from(kernel.id.0).to_le_bytes());
        // SAFETY: see `Live`.
        unsafe {
            let (mut buffer, start) = (Buffer::uninit(), out.len());
            let params = Params::of(&kernel, params, extra, &mut buffer);
            out.resize(start + params.len + 8, 0);
            params.copy_to(out[start..].as_mut_ptr(), &mut Sieve::new(Mesh::default()));
            out.truncate(start + params.len);
        }
    }
}
