//! All that is particular to the processor. A port starts, and should end, here.
#![allow(unsafe_code)]

#[cfg(not(all(target_arch = "x86_64", target_os = "linux")))]
compile_error!("offtrace runs on Linux on x86-64 only, so far");

mod sieve;

use std::ffi::CStr;
use std::ops::Range;

pub use framehop::x86_64::{CacheX86_64 as UnwindCache, UnwindRegsX86_64 as Registers, UnwinderX86_64 as Unwinder};

pub use sieve::{Mesh, Sieve};

pub type UnwindRules = framehop::SharedCache<framehop::x86_64::ArchX86_64>;

/// Where the driver's address reservations go. Linux puts nothing here by itself.
pub const ARENA: Range<u64> = 0x2000_0000_0000..0x4000_0000_0000;

/// Where they go in a placed replay, which needs [`ARENA`] for itself.
pub const SPARE_ARENA: Range<u64> = 0x4000_0000_0000..0x5000_0000_0000;

/// The oldest version of glibc's `dlsym`, which every later glibc keeps.
pub const DLSYM_VERSION: &CStr = c"GLIBC_2.2.5";

/// Where Debian and Ubuntu keep this processor's libraries.
pub const MULTIARCH_LIBRARIES: &str = "/usr/lib/x86_64-linux-gnu";

/// Where LLVM keeps them, below its prefix.
pub const LLVM_LIBRARIES: &str = "lib/x86_64-unknown-linux-gnu";

/// This processor's number in an ELF header.
pub const ELF_MACHINE: u16 = 62;

/// The address of the instruction that a signal interrupted.
///
/// # Safety
/// `context` must be the third argument of a signal handler.
pub unsafe fn interrupted_at(context: *mut std::ffi::c_void) -> u64 {
    // SAFETY: the caller vouches for the context.
    unsafe { (*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs[libc::REG_RIP as usize] as u64 }
}

/// A counter that all cores share and that runs at a constant rate.
#[inline(always)]
pub fn ticks() -> u64 {
    // SAFETY: every x86-64 processor has this instruction.
    unsafe { std::arch::x86_64::_rdtsc() }
}

pub const CACHE_LINE: usize = 64;

macro_rules! for_lines {
    ($instruction:literal, $start:expr, $lines:expr) => {
        // SAFETY: a prefetch has no effect that a program can see, whatever the address.
        unsafe {
            std::arch::asm!(
                ".set .Lahead, 0", ".rept {}", concat!($instruction, " .Lahead({})"), ".set .Lahead, .Lahead + 64", ".endr",
                const $lines, in(reg) $start, options(att_syntax, nostack, preserves_flags, readonly),
            )
        }
    };
}

/// Starts to bring some cache lines in.
#[inline(always)]
pub fn prefetch<const LINES: usize>(start: *const u8) {
    for_lines!("prefetcht0", start, LINES);
}

/// Starts to take some cache lines from the core that read them last.
#[inline(always)]
pub fn prefetch_to_write<const LINES: usize>(start: *const u8) {
    for_lines!("prefetchw", start, LINES);
}

/// Keeps the compiler from unrolling a loop or making a library call of it. In cold code both cost more than they save.
#[inline(always)]
pub fn keep_rolled() {
    // SAFETY: it is empty.
    unsafe { std::arch::asm!("", options(nostack, preserves_flags)) };
}

/// Where a function is. It is small, unlike the [`Registers`] that unwinding starts from.
#[derive(Clone, Copy)]
pub struct Here {
    pub ip: u64,
    pub sp: u64,
    bp: u64,
}

impl Here {
    pub fn registers(self) -> Registers {
        Registers::new(self.ip, self.sp, self.bp)
    }
}

#[inline(always)]
pub fn here() -> Here {
    let (ip, sp, bp): (u64, u64, u64);
    // SAFETY: it only reads registers.
    unsafe {
        std::arch::asm!("mov rdx, rbp", "mov rcx, rsp", "lea rax, [rip]", out("rax") ip, out("rcx") sp, out("rdx") bp,
            options(nomem, nostack, preserves_flags));
    }
    Here { ip, sp, bp }
}

/// The body of a naked function of two arguments. It calls `$choose` with them, and jumps to the function that this
/// returns, which then sees the original arguments and the original caller.
#[macro_export]
macro_rules! jump_to_choice {
    ($choose:path) => {
        ::std::arch::naked_asm!(
            "push rdi", "push rsi", "sub rsp, 8", "call {}", "add rsp, 8", "pop rsi", "pop rdi", "jmp rax", sym $choose
        )
    };
}

/// Defines `mod $name`, with `get` and `set` for a pointer of the calling thread's own that starts as null.
/// In a shared library `thread_local!` calls into the loader each time, and this is two instructions.
#[macro_export]
macro_rules! thread_pointer {
    ($name:ident: $type:ty) => {
        ::std::arch::global_asm!(
            ".pushsection .tbss, \"awT\", @nobits",
            ".balign 8",
            concat!(".globl offtrace_", stringify!($name)),
            concat!(".hidden offtrace_", stringify!($name)),
            concat!("offtrace_", stringify!($name), ": .zero 8"),
            ".popsection",
        );

        mod $name {
            use super::*;

            #[inline(always)]
            pub fn get() -> *mut $type {
                let pointer: usize;
                // SAFETY: this is the ABI's initial-exec access to a thread-local variable.
                unsafe {
                    ::std::arch::asm!(
                        concat!("mov {0}, qword ptr [rip + offtrace_", stringify!($name), "@gottpoff]"),
                        "mov {0}, qword ptr fs:[{0}]",
                        out(reg) pointer,
                        options(readonly, nostack, preserves_flags),
                    );
                }
                pointer as *mut $type
            }

            #[inline(always)]
            pub fn set(pointer: *mut $type) {
                // SAFETY: as for `get`.
                unsafe {
                    ::std::arch::asm!(
                        concat!("mov {0}, qword ptr [rip + offtrace_", stringify!($name), "@gottpoff]"),
                        "mov qword ptr fs:[{0}], {1}",
                        out(reg) _,
                        in(reg) pointer as usize,
                        options(nostack, preserves_flags),
                    );
                }
            }
        }
    };
}
