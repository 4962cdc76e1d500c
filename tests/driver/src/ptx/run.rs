//! Interprets a kernel.

use super::{Kernel, Operand, Operation};
use crate::contexts::Context;
use crate::entry::{ILLEGAL_ADDRESS, LAUNCH_FAILED, Result};
use crate::space;
use parking_lot::Mutex;
use std::time::{Duration, SystemTime};

/// A loop that reads the clock is waiting for something, and leaves the processor to others meanwhile.
const NAP: Duration = Duration::from_micros(200);

static ATOMICS: Mutex<()> = Mutex::new(());

impl Kernel {
    pub fn run(&self, context: &Context, blocks: u32, threads: u32, params: &[u8]) -> Result {
        let mut places = (0..blocks).flat_map(|block| (0..threads).map(move |thread| [block, thread, threads]));
        let start = SystemTime::now();
        places.try_for_each(|place| self.run_thread(context, place.map(u64::from), params, start))
    }

    fn run_thread(
        &self,
        context: &Context,
        [block, thread, threads]: [u64; 3],
        params: &[u8],
        start: SystemTime,
    ) -> Result {
        let readings = std::cell::Cell::new(0);
        let (mut registers, mut next) = (vec![0u64; self.registers], 0);
        while let Some(instruction) = self.code.get(next) {
            next += 1;
            if instruction.guard.is_some_and(|(register, truth)| (registers[register] != 0) != truth) {
                continue;
            }
            let size = instruction.size;
            let word = |position: usize| match instruction.operands[position] {
                Operand::Register(register, offset) => registers[register].wrapping_add(offset),
                Operand::Number(number) => number,
                Operand::Thread => thread,
                Operand::Threads => threads,
                Operand::Block => block,
                // Threads run in turn, but each is told that it began with the launch, so that their delays overlap.
                Operand::Clock => {
                    let earlier: u64 = readings.replace(readings.get() + 1);
                    if earlier > 1 {
                        std::thread::sleep(NAP);
                    }
                    let now = if earlier == 0 { start } else { SystemTime::now() };
                    now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos() as u64
                }
            };
            let narrow = |value: u64| value & u64::MAX >> (64 - 8 * size);
            let store = |address, value: u64| space::write(address, &value.to_le_bytes()[..size]);
            let result = match instruction.operation {
                Operation::Move => narrow(word(1)),
                Operation::Compute(compute) => narrow(compute(word(1), word(2))),
                Operation::MultiplyWide => word(1).wrapping_mul(word(2)),
                Operation::MultiplyAdd => narrow(word(1).wrapping_mul(word(2)).wrapping_add(word(3))),
                Operation::LoadParam => {
                    let bytes = params.get(word(1) as usize..word(1) as usize + size).ok_or(ILLEGAL_ADDRESS)?;
                    bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
                }
                Operation::Load => space::load(word(1), size)?,
                Operation::AtomicAdd => {
                    let (_turn, old) = (ATOMICS.lock(), space::load(word(1), size)?);
                    store(word(1), old.wrapping_add(word(2))).map(|()| old)?
                }
                Operation::Store => {
                    store(word(0), word(1))?;
                    continue;
                }
                Operation::Branch => {
                    // A fault elsewhere in the context ends this kernel too.
                    context.health()?;
                    next = word(0) as usize;
                    continue;
                }
                Operation::Return => break,
                Operation::Trap => return Err(LAUNCH_FAILED),
            };
            let Operand::Register(destination, _) = instruction.operands[0] else { return Err(LAUNCH_FAILED) };
            registers[destination] = result;
        }
        Ok(())
    }
}
