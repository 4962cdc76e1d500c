//! Arguments that have a meaning only with their neighbours, as a replay or an export has to pass them again.

use crate::shape::Role;
use crate::{KernelId, Value};

/// A kernel's parameters, which the program passed either in `kernelParams` or in `extra`.
pub struct Params<'a> {
    pub kernel: KernelId,
    pub bytes: &'a [u8],
    /// They were one buffer in `extra`, and not one pointer for each.
    pub is_packed: bool,
    /// The argument that had them.
    pub holder: Value<'a>,
    /// Where the other one lies, which must be null. Some structs have no `extra`.
    pub unused: Option<usize>,
}

/// An option list of the JIT or of a library.
pub struct Options<'a> {
    pub keys: Value<'a>,
    pub count: Value<'a>,
    /// The key and the value of each option that is a number. The others point into the recorded program.
    pub plain: Vec<(u64, u64)>,
}

impl<'a> Params<'a> {
    /// `list` is the `kernelParams` of `parent`. `None` if the driver did not know the kernel.
    pub fn of(list: Value<'a>, parent: Value<'a>) -> Option<Params<'a>> {
        let Role::Params { extra, .. } = list.shape.role else { return None };
        let is_packed = list.link().is_none();
        let (holder, unused) = match is_packed {
            true => (parent.field_by_offset(extra?), Some(list.at)),
            false => (list, extra.map(|offset| parent.at + offset)),
        };
        let (kernel, bytes) = holder.params()?;
        Some(Params { kernel, bytes, is_packed, holder, unused })
    }
}

impl<'a> Options<'a> {
    /// `None` unless `values` are the option values of `parent`.
    pub fn of(values: Value<'a>, parent: Value<'a>) -> Option<Options<'a>> {
        let Role::Options { keys, count, plain } = values.shape.role else { return None };
        let (keys, count) = (parent.field_by_offset(keys), parent.field_by_offset(count.offset));
        let words = values.pointee().as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
        let all = keys.items().map(Value::number).zip(words).take(count.number() as usize);
        Some(Options { keys, count, plain: all.filter(|&(key, _)| key < 64 && plain >> key & 1 == 1).collect() })
    }
}
