//! Turns a recorded deep copy back into arguments that the driver can follow.
//!
//! The call table decides what is a pointer, never the trace, so every pointer that reaches the driver leads to memory
//! of ours that is as long as the driver will take it to be.
#![allow(unsafe_code)]

use super::handles::Recent;
use super::staging::Staging;
use super::{Shared, callbacks};
use crate::plan::Stop;
use calls::capture::{self, Link, MAX_POINTEE, Memory, Phase};
use calls::content::Content;
use calls::cuda::{EXTRA_BUFFER, EXTRA_END, EXTRA_SIZE, Kind};
use calls::passed::{Options, Params};
use calls::shape::{Count, Flow, Role};
use calls::{Status, Value};
use driver::Driver;
use format::Call;
use std::io::Write;
use std::os::fd::AsRawFd;
use zerocopy::IntoBytes;

const INCOMPLETE: &str = "its arguments are incomplete in the trace";
/// A buffer with more words is not kept for the next call.
const SMALL_WORDS: usize = 1024;

#[derive(Default)]
pub struct Arguments {
    /// The deep copy with its links made pointers again. It starts with the argument words.
    copy: Vec<u64>,
    /// Whatever else those pointers lead to.
    buffers: Vec<Vec<u64>>,
    /// Emptied buffers, so that a launch allocates nothing.
    spare: Vec<Vec<u64>>,
    files: Vec<std::fs::File>,
    pub handles: Recent,
    /// Where the copy will lie, if it is a draft: arguments that are built long before their call's turn.
    origin: Option<u64>,
    /// A draft's handles need not exist yet, so they stay as recorded, and are listed here.
    listed: Vec<Listed>,
}

/// Where a handle lies in the copy.
pub type Listed = (usize, Kind);

struct Builder<'a> {
    shared: &'static Shared,
    call: &'a Call,
    out: &'a mut Arguments,
    /// Links must lead past this, so that no two share bytes and none leads backwards.
    used: usize,
}

impl Arguments {
    pub(super) fn build(&mut self, shared: &'static Shared, call: &Call, staging: &Staging) -> Result<(), Stop> {
        self.fill(shared, call, None)?;
        staging.pointers().for_each(|(slot, pointer)| self.set(slot, 8, pointer));
        Ok(())
    }

    /// A launch's arguments and all that they point to, as they are to lie at `origin`.
    pub(super) fn draft(
        &mut self,
        shared: &'static Shared,
        call: &Call,
        origin: u64,
    ) -> Result<(&[u64], &[Listed]), Stop> {
        self.fill(shared, call, Some(origin))?;
        Ok((&self.copy, &self.listed))
    }

    fn fill(&mut self, shared: &'static Shared, call: &Call, origin: Option<u64>) -> Result<(), Stop> {
        let input = &call.body.input;
        self.origin = origin;
        self.listed.clear();
        self.spare.extend(self.buffers.drain(..).filter(|buffer| buffer.capacity() <= SMALL_WORDS));
        self.files.clear();
        self.copy.clear();
        self.copy.resize(input.len().max(call.row.args.size).div_ceil(8), 0);
        self.copy.as_mut_bytes()[..input.len()].copy_from_slice(input);
        let args = call.view().inputs();
        Builder { shared, call, out: self, used: call.row.args.size }.value(args, args)
    }

    pub fn call(&mut self, driver: &Driver, call: &Call) -> Result<Status, Stop> {
        let entry = driver
            .entry(call.row.id)
            .ok_or_else(|| Stop::unable(call.index, "this machine's driver is too old to have it"))?;
        // SAFETY: `build` has made every pointer lead to memory of ours, and every handle one that the driver gave us.
        Ok(unsafe { driver::invoke(entry, &self.copy[..call.row.args.size / 8]) })
    }

    /// The deep copy of what the driver has written, in a call that has just succeeded.
    pub fn output(&self, call: &Call) -> Vec<u8> {
        let mut output = Vec::new();
        capture::capture(call.row, self.copy.as_ptr() as u64, Phase::Exit, &mut Written, &mut output);
        output
    }

    /// An argument as the driver would be given it.
    pub fn word(&self, call: &Call, name: &str) -> u64 {
        self.copy.get(call.view().inputs().field(name).at / 8).copied().unwrap_or(0)
    }

    fn set(&mut self, at: usize, size: usize, number: u64) {
        if let Some(place) = self.copy.as_mut_bytes().get_mut(at..at + size) {
            place.copy_from_slice(&number.to_le_bytes()[..size]);
        }
    }

    /// Keeps these words until the next call, and returns their address.
    fn keep(&mut self, words: impl IntoIterator<Item = u64>) -> u64 {
        if let Some(origin) = self.origin {
            let address = origin + 8 * self.copy.len() as u64;
            self.copy.extend(words);
            return address;
        }
        let mut buffer = self.spare.pop().unwrap_or_default();
        buffer.clear();
        buffer.extend(words);
        self.buffers.push(buffer);
        self.buffers.last_mut().map_or(0, |buffer| buffer.as_mut_ptr() as u64)
    }

    fn pointer(&mut self, link: Link) -> u64 {
        self.origin.unwrap_or(self.copy.as_mut_ptr() as u64) + link.offset as u64
    }
}

impl Builder<'_> {
    fn fail<T>(&self, reason: impl ToString) -> Result<T, Stop> {
        Err(Stop::unable(self.call.index, reason))
    }

    fn value(&mut self, value: Value, parent: Value) -> Result<(), Stop> {
        let number = match value.shape.role {
            Role::Int { .. } | Role::Float | Role::Bytes | Role::Extra => return Ok(()),
            Role::Struct { .. } => return self.fields(value),
            Role::Params { .. } => return self.params(value, parent),
            Role::Dropped => 0,
            _ if value.number() == 0 => return Ok(()),
            Role::Address => self.shared.host.live_address(value.address()).0,
            Role::Handle(kind) if self.out.origin.is_some() => {
                self.out.listed.push((value.at, kind));
                return Ok(());
            }
            Role::Handle(kind) => match self.out.handles.get(&self.shared.handles, kind, value.handle()) {
                Some(live) => live.0,
                None => {
                    return self
                        .fail(format!("it takes a {kind:?} ({}) that no recorded call returned", value.handle()));
                }
            },
            Role::Callback => callbacks::entry(self.call.row),
            Role::Pointer { flow, count, ref to } => {
                let len = self.count(count, parent).saturating_mul(to.size);
                match flow {
                    Flow::In | Flow::InOut => {
                        let link = self.link(value, len)?;
                        value.items().try_for_each(|item| self.value(item, parent))?;
                        self.out.pointer(link)
                    }
                    _ if len > MAX_POINTEE => return self.fail(INCOMPLETE),
                    _ => self.out.keep(std::iter::repeat_n(0, len / 8 + 1)),
                }
            }
            Role::Text if value.pointee().last() != Some(&0) => return self.fail(INCOMPLETE),
            Role::Text => self.link(value, 1).map(|link| self.out.pointer(link))?,
            Role::Image | Role::File => self.code(value)?,
            Role::Options { .. } => self.options(value, parent)?,
        };
        self.out.set(value.at, 8, number);
        Ok(())
    }

    fn fields(&mut self, parent: Value) -> Result<(), Stop> {
        for (field, value) in parent.fields() {
            if field.only.as_ref().is_some_and(|only| !only.accepts(value.number())) {
                return self.fail(format!("its {} is {}, which offtrace cannot replay", field.name, value.number()));
            }
            match value.shape.role {
                Role::Int { .. } => {}
                _ if field.result => self.out.set(value.at, value.shape.size.min(8), 0),
                _ if field.name == "userData" => self.out.set(value.at, 8, callbacks::data(self.shared, self.call)),
                _ => self.value(value, parent)?,
            }
        }
        Ok(())
    }

    fn link(&mut self, value: Value, len: usize) -> Result<Link, Stop> {
        match value.link().filter(|link| link.offset >= self.used && link.offset % 8 == 0 && link.len >= len) {
            Some(link) => {
                self.used = link.offset + link.len;
                Ok(link)
            }
            None => self.fail(INCOMPLETE),
        }
    }

    fn count(&self, count: Count, parent: Value) -> usize {
        match count {
            Count::Fixed(count) => count,
            Count::Field(place) => parent.read(place) as usize,
            Count::Behind(place) => parent.field_by_offset(place.offset).target().number() as usize,
        }
    }

    fn code(&mut self, value: Value) -> Result<u64, Stop> {
        let Some(content) = Content::decode_image(value.pointee()).filter(|content| self.shared.trace.holds(content))
        else {
            return self.fail("its device code is not in the trace");
        };
        // A spare word ends PTX text that came from a file.
        let mut image = vec![0u64; content.len() as usize / 8 + 1];
        let mut rest = image.as_mut_bytes();
        self.shared.trace.stream(&content, |piece| _ = rest.write(piece))?;
        if let Role::Image = value.shape.role {
            // The driver may load lazily from these bytes for as long as the module exists.
            return Ok(image.leak().as_ptr() as u64);
        }
        let file = rustix::fs::memfd_create("image", rustix::fs::MemfdFlags::CLOEXEC)
            .map(std::fs::File::from)
            .map_err(std::io::Error::from);
        let file = file
            .and_then(|mut file| file.write_all(&image.as_bytes()[..content.len() as usize]).map(|()| file))
            .or_else(|error| self.fail(error))?;
        let mut path = [0u64; 4];
        _ = write!(path.as_mut_bytes(), "/proc/self/fd/{}", file.as_raw_fd());
        self.out.files.push(file);
        Ok(self.out.keep(path))
    }

    /// Keeps the options that are numbers. Those that point into the program go, with their keys.
    fn options(&mut self, values: Value, parent: Value) -> Result<u64, Stop> {
        let Some(Options { keys, count, plain }) = Options::of(values, parent) else { return self.fail(INCOMPLETE) };
        let (link, first_key) = (self.link(values, 0)?, keys.link().map_or(0, |link| link.offset));
        for (position, &(key, value)) in plain.iter().enumerate() {
            self.out.set(first_key + 4 * position, 4, key);
            self.out.set(link.offset + 8 * position, 8, value);
        }
        self.out.set(count.at, count.shape.size, plain.len() as u64);
        Ok(self.out.pointer(link))
    }

    /// Passes a kernel's parameters the way that the program did.
    fn params(&mut self, list: Value, parent: Value) -> Result<(), Stop> {
        let Some(Params { kernel, bytes, is_packed, holder, unused }) = Params::of(list, parent) else {
            return self.fail("the kernel's parameters are not in the trace, since the driver did not know the kernel");
        };
        let link = self.link(holder, 8)?;
        self.shared.host.relocate_words(&mut self.out.copy[link.offset / 8 + 1..][..bytes.len() / 8]);
        let start = self.out.pointer(link) + 8;
        let pointer = if is_packed {
            let size = self.out.keep([bytes.len() as u64]);
            self.out.keep([EXTRA_BUFFER, start, EXTRA_SIZE, size, EXTRA_END])
        } else {
            let fits = |&(offset, size): &(u32, u32)| offset as usize + size as usize <= bytes.len();
            match self.shared.trace.kernels.get(&kernel).and_then(|kernel| kernel.params.as_ref()) {
                Some(layout) if layout.iter().all(fits) => {
                    self.out.keep(layout.iter().map(|&(offset, _)| start + u64::from(offset)).chain([0]))
                }
                // The program passed no parameters, and the driver refused the launch for it.
                Some(_) if bytes.is_empty() => 0,
                _ => return self.fail("the layout of the kernel's parameters is not in the trace"),
            }
        };
        self.out.set(holder.at, 8, pointer);
        unused.into_iter().for_each(|at| self.out.set(at, 8, 0));
        Ok(())
    }
}

/// Our own buffers, and what the driver has made them point to. Outputs hold nothing but numbers and pointers.
struct Written;

impl Memory for Written {
    fn number(&mut self, address: u64, size: usize) -> u64 {
        let mut bytes = Vec::new();
        self.bytes(address, size, &mut bytes);
        analysis::arguments::number(&bytes)
    }

    fn bytes(&mut self, address: u64, len: usize, out: &mut Vec<u8>) {
        // SAFETY: see `Written`.
        out.extend_from_slice(unsafe { std::slice::from_raw_parts(address as *const u8, len) });
    }

    fn text(&mut self, _: u64, _: &mut Vec<u8>) {}
    fn code(&mut self, _: u64, _: bool, _: &mut Vec<u8>) {}
    fn params(&mut self, _: u64, _: u64, _: u64, _: &mut Vec<u8>) {}
}
