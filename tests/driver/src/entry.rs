//! What every entry point has in common: its export, the knobs that act on it, its pointers and its result.

use crate::knobs::KNOBS;
use std::cell::Cell;
use std::ffi::{CStr, c_char};
use std::io::Write;
use std::time::Duration;

/// A `CUresult` other than success.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Error(pub i32);

pub type Result<T = ()> = std::result::Result<T, Error>;

macro_rules! errors {
    ($($name:ident = $code:literal,)*) => {
        $(pub const $name: Error = Error($code);)*

        pub fn error_name(code: i32) -> Option<*const c_char> {
            let name = match code {
                0 => "CUDA_SUCCESS\0",
                $($code => concat!("CUDA_ERROR_", stringify!($name), "\0"),)*
                999 => "CUDA_ERROR_UNKNOWN\0",
                _ => return None,
            };
            Some(name.as_ptr().cast())
        }
    };
}
errors! {
    INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_INITIALIZED = 3, DEVICE_UNAVAILABLE = 46, NO_DEVICE = 100,
    INVALID_DEVICE = 101, INVALID_CONTEXT = 201, NO_BINARY_FOR_GPU = 209, INVALID_PTX = 218, INVALID_HANDLE = 400,
    ILLEGAL_STATE = 401, NOT_FOUND = 500, NOT_READY = 600, ILLEGAL_ADDRESS = 700, HOST_MEMORY_ALREADY_REGISTERED = 712,
    LAUNCH_FAILED = 719, NOT_SUPPORTED = 801, STREAM_CAPTURE_UNSUPPORTED = 900,
}

/// An entry point's symbol and address.
pub type Export = (&'static str, *const ());

/// Exports each body under each of its names, and lists them in `EXPORTS`.
macro_rules! entry_points {
    ($(fn $($name:ident)|+ ($($params:tt)*) $body:block)*) => {
        $(entry_points!(@each [$($name)+] ($($params)*) $body);)*
        pub const EXPORTS: &[crate::entry::Export] = &[$($((stringify!($name), $name as *const ()),)+)*];
    };
    (@each [$($name:ident)+] $params:tt $body:block) => {
        $(entry_points!(@one $name $params $body);)+
    };
    (@one $name:ident ($($param:ident: $ty:ty),* $(,)?) $body:block) => {
        #[unsafe(no_mangle)]
        extern "C" fn $name($($param: $ty),*) -> i32 {
            crate::entry::enter(stringify!($name), move || $body)
        }
    };
}

thread_local! {
    static PER_THREAD: Cell<bool> = const { Cell::new(false) };
}

/// `cuMemcpyHtoD_v2_ptds` is `cuMemcpyHtoD`.
pub fn plain_name(symbol: &str) -> &str {
    symbol.split('_').next().unwrap_or(symbol)
}

pub fn is_per_thread(symbol: &str) -> bool {
    symbol.ends_with("_ptsz") || symbol.ends_with("_ptds")
}

/// Whether the current call is a variant in which the null stream is the thread's own.
pub fn in_per_thread_call() -> bool {
    PER_THREAD.get()
}

/// The CUDA version that brought an entry point, where that is recent enough to matter.
pub fn since(symbol: &str) -> i32 {
    match symbol {
        "cuGetProcAddress_v2" => 12000,
        "cuFuncGetName" | "cuKernelGetName" => 12030,
        "cuFuncGetParamInfo" | "cuKernelGetParamInfo" | "cuFuncGetModule" => 12040,
        "cuCtxSynchronize_v2" | "cuCtxGetDevice_v2" => 13000,
        _ => 0,
    }
}

pub fn enter(symbol: &str, body: impl FnOnce() -> Result) -> i32 {
    admit(symbol).and_then(|()| body()).err().map_or(0, |error| error.0)
}

fn admit(symbol: &str) -> Result {
    let name = plain_name(symbol);
    if let Some(mut log) = KNOBS.log.as_ref() {
        _ = log.write(format!("{symbol}\n").as_bytes());
    }
    if let Some((_, seconds)) = KNOBS.hang.as_ref().filter(|(call, _)| call == name) {
        std::thread::sleep(Duration::from_secs_f64(*seconds));
    }
    if let Some((_, code)) = KNOBS.fail.as_ref().filter(|(call, _)| call == name) {
        return Err(Error(*code));
    }
    require(since(symbol) <= KNOBS.version, NOT_SUPPORTED)?;
    PER_THREAD.set(is_per_thread(symbol));
    let needs_no_init = name.starts_with("cuGet") || matches!(name, "cuInit" | "cuDriverGetVersion");
    require(needs_no_init || crate::devices::is_initialised(), NOT_INITIALIZED)
}

pub fn require(holds: bool, otherwise: Error) -> Result {
    if holds { Ok(()) } else { Err(otherwise) }
}

/// A pointer argument. The program vouches for it, unless it is null.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Pointer<T>(*mut T);

impl<T: Copy> Pointer<T> {
    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    pub fn get(self, index: usize) -> Result<T> {
        // SAFETY: see `Pointer`.
        require(!self.is_null(), INVALID_VALUE).map(|()| unsafe { self.0.add(index).read_unaligned() })
    }

    pub fn set(self, value: T) -> Result {
        self.fill(&[value])
    }

    pub fn read(self, len: usize) -> Result<Vec<T>> {
        // SAFETY: see `Pointer`.
        require(!self.is_null(), INVALID_VALUE).map(|()| unsafe { std::slice::from_raw_parts(self.0, len) }.to_vec())
    }

    pub fn fill(self, values: &[T]) -> Result {
        // SAFETY: see `Pointer`.
        require(!self.is_null(), INVALID_VALUE).map(|()| unsafe { self.0.copy_from(values.as_ptr(), values.len()) })
    }
}

impl Pointer<u8> {
    /// A pointer that the program passed as a number.
    pub fn at(address: u64) -> Self {
        Pointer(address as *mut u8)
    }

    pub fn text(self) -> Result<String> {
        require(!self.is_null(), INVALID_VALUE)?;
        // SAFETY: see `Pointer`.
        Ok(unsafe { CStr::from_ptr(self.0.cast()) }.to_string_lossy().into_owned())
    }
}
