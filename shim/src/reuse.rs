//! The driver gives out memory and handles again. A call can get what a call that started after it gave back, and then
//! has to be recorded as starting after that one.

use calls::cuda::Kind;
use calls::op::Verb;
use calls::{Class, Row};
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
    pub fn handed_out_by(row: &'static Row) -> Option<Stock> {
        use Kind::*;
        match row.returned_handle().filter(|_| row.class == Class::Replayed && !row.repeats) {
            _ if matches!(row.verb, Verb::Alloc(_)) => Some(Stock::Memory),
            Some((_, CUcontext | CUmodule | CUlibrary | CUfunction | CUkernel)) => Some(Stock::Code),
            other => other.map(|_| Stock::OtherHandles),
        }
    }

    #[inline(always)]
    fn given_back_by(row: &Row) -> Option<Stock> {
        match row.verb {
            verb if verb.ends_memory() => Some(Stock::Memory),
            verb if verb.ends_functions() => Some(Stock::Code),
            verb => verb.ends_handle().then_some(Stock::OtherHandles),
        }
    }
}

impl Returns {
    /// Follows a call that is about to be made.
    #[inline(always)]
    pub fn note(&self, row: &Row, start: u64) {
        if let Some(stock) = Stock::given_back_by(row) {
            self.0[stock as usize].fetch_max(start, Relaxed);
        }
    }

    /// The start of the latest call that gave back some of this, if that came after `start`.
    #[inline(always)]
    pub fn since(&self, stock: Option<Stock>, start: u64) -> Option<u64> {
        Some(self.0[stock? as usize].load(Relaxed)).filter(|&ticks| ticks > start)
    }
}
