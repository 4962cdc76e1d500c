//! A subset of PTX: unsigned integers, global memory, scalar variables, branches and the clock.
//! A kernel's threads run one after another, so they cannot wait for each other.

mod parse;
mod run;

pub use parse::parse;

use std::ffi::CString;
use std::ops::Range;

pub struct Kernel {
    pub name: CString,
    pub params: Vec<Range<usize>>,
    registers: usize,
    code: Vec<Instruction>,
}

struct Instruction {
    /// It runs only if this register has this truth.
    guard: Option<(usize, bool)>,
    operation: Operation,
    /// Of its type, in bytes.
    size: usize,
    /// The destination comes first.
    operands: Vec<Operand>,
}

#[derive(Clone, Copy)]
enum Operation {
    Move,
    Compute(fn(u64, u64) -> u64),
    MultiplyWide,
    MultiplyAdd,
    LoadParam,
    Load,
    Store,
    AtomicAdd,
    Branch,
    Return,
    Trap,
}

#[derive(Clone, Copy)]
enum Operand {
    /// A register, plus an offset if it is an address.
    Register(usize, u64),
    /// Also a label's position, a variable's address and a parameter's offset.
    Number(u64),
    Thread,
    Threads,
    Block,
    Clock,
}
