//! The driver gives out memory and handles again. A call can get what a call that started after it gave back, and then
//! has to be recorded as starting after that one.

use calls::Row;
use calls::cuda::Kind;
use calls::op::Verb;
use calls::shape::{Flow, Role};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// These are kept apart, since a later start can make a call that waits for the device wait for more.
#[derive(Clone, Copy)]
pub enum Stock {
    Memory,
    /// Contexts too.
    Code,
    OtherHandles,
}

/// When the latest call started that gives back each stock.
#[derive(Default)]
pub struct Returns([AtomicU64; 3]);

impl Stock {
    pub fn handed_out_by(row: &Row) -> Option<Stock> {
        use Kind::*;
        let handle = row.args.fields().iter().find_map(|field| match &field.shape.role {
            Role::Pointer { flow: Flow::Out, to, .. } if let Role::Handle(kind) = to.role => Some(kind),
            _ => None,
        });
        match handle {
            _ if matches!(row.verb, Verb::Alloc(_)) => Some(Stock::Memory),
            Some(CUcontext | CUmodule | CUlibrary | CUfunction | CUkernel) => Some(Stock::Code),
            other => other.map(|_| Stock::OtherHandles),
        }
    }

    fn given_back_by(verb: Verb) -> Option<Stock> {
        match verb {
            Verb::Free | Verb::Unmap | Verb::Unreserve => Some(Stock::Memory),
            Verb::Destroy | Verb::DestroyStream | Verb::DestroyEvent | Verb::DestroyGraph => Some(Stock::OtherHandles),
            _ => verb.ends_functions().then_some(Stock::Code),
        }
    }
}

impl Returns {
    /// Follows a call that is about to be made.
    #[inline(always)]
    pub fn note(&self, verb: Verb, start: u64) {
        if let Some(stock) = Stock::given_back_by(verb) {
            self.0[stock as usize].fetch_max(start, Relaxed);
        }
    }

    /// The start of the latest call that gave back some of this, if that came after `start`.
    #[inline(always)]
    pub fn since(&self, stock: Option<Stock>, start: u64) -> Option<u64> {
        Some(self.0[stock? as usize].load(Relaxed)).filter(|&ticks| ticks > start)
    }
}
