//! C types as the headers declare them, before the table says what they mean.

use crate::cuda::Kind;

#[derive(Debug)]
pub enum CType {
    Int { size: usize, signed: bool },
    Float,
    Void,
    Char,
    Callback,
    Address,
    Handle(Kind),
    Bytes(usize),
    Pointer { mutable: bool, to: &'static CType },
    Struct { name: &'static str, size: usize, fields: &'static [CField] },
}

impl CType {
    #[inline(always)]
    pub fn size(&self) -> usize {
        match *self {
            CType::Int { size, .. } | CType::Bytes(size) | CType::Struct { size, .. } => size,
            CType::Void | CType::Char => 1,
            CType::Float => 4,
            CType::Callback | CType::Address | CType::Handle(_) | CType::Pointer { .. } => 8,
        }
    }
}

#[derive(Debug)]
pub struct CField {
    pub name: &'static str,
    pub offset: usize,
    pub in_union: bool,
    pub ty: &'static CType,
}

/// A Rust stand-in for a C type, with the same calling convention.
pub trait Described: Copy {
    const TYPE: &'static CType;

    /// The value as one argument word. Structs wider than a word are not recorded.
    fn word(self) -> u64 {
        0
    }
}

macro_rules! integers {
    ($($int:ty),*) => {$(
        impl Described for $int {
            const TYPE: &'static CType = &CType::Int { size: size_of::<$int>(), signed: <$int>::MIN != 0 };

            fn word(self) -> u64 {
                self as u64
            }
        }
    )*};
}
integers!(u8, u16, u32, u64, i32, i64);

impl Described for f32 {
    const TYPE: &'static CType = &CType::Float;

    fn word(self) -> u64 {
        self.to_bits().into()
    }
}

impl<const N: usize> Described for [u8; N] {
    const TYPE: &'static CType = &CType::Bytes(N);
}

impl<T: Described> Described for *const T {
    const TYPE: &'static CType = &CType::Pointer { mutable: false, to: T::TYPE };

    fn word(self) -> u64 {
        self as u64
    }
}

impl<T: Described> Described for *mut T {
    const TYPE: &'static CType = &CType::Pointer { mutable: true, to: T::TYPE };

    fn word(self) -> u64 {
        self as u64
    }
}
