//! The environment variables that set up the machine. Calls are named without `_v2` or `_ptsz`.

use std::fs::File;
use std::str::FromStr;
use std::sync::LazyLock;

pub struct Knobs {
    /// `TEST_DRIVER_DEVICES`: how many there are, which may be 0.
    pub devices: usize,
    /// `TEST_DRIVER_ARCHITECTURE`: the number in `sm_90`.
    pub architecture: i32,
    /// `TEST_DRIVER_MEMORY`: bytes on each device.
    pub memory: u64,
    /// `TEST_DRIVER_VERSION`: as `12020` for CUDA 12.2. Newer entry points are not found, and fail if called.
    pub version: i32,
    /// `TEST_DRIVER_MPS`, `TEST_DRIVER_COMPUTE_MODE` and `TEST_DRIVER_PAGEABLE`: the values of those attributes.
    pub mps: i32,
    pub compute_mode: i32,
    pub pageable: i32,
    /// `TEST_DRIVER_MOVE`: this many reservations are made at start, which moves every later address.
    pub moves: u32,
    /// `TEST_DRIVER_HANG=NAME` or `NAME:SECONDS`: that call blocks, for a minute unless told.
    pub hang: Option<(String, f64)>,
    /// `TEST_DRIVER_FAIL=NAME` or `NAME:CODE`: that call fails, with 999 unless told.
    pub fail: Option<(String, i32)>,
    /// `TEST_DRIVER_LOG`: a file that gets a line with each call's symbol, as the call arrives.
    pub log: Option<File>,
}

pub static KNOBS: LazyLock<Knobs> = LazyLock::new(|| Knobs {
    devices: number("DEVICES", 1),
    architecture: number("ARCHITECTURE", 90),
    memory: number("MEMORY", 8 << 30),
    version: number("VERSION", 13000),
    mps: number("MPS", 0),
    compute_mode: number("COMPUTE_MODE", 0),
    pageable: number("PAGEABLE", 0),
    moves: number("MOVE", 0),
    hang: call("HANG", 60.0),
    fail: call("FAIL", 999),
    log: text("LOG").map(|path| File::options().create(true).append(true).open(path).expect("the log can be written")),
});

fn text(name: &str) -> Option<String> {
    std::env::var(format!("TEST_DRIVER_{name}")).ok()
}

fn parse<T: FromStr>(name: &str, text: &str) -> T {
    text.parse().unwrap_or_else(|_| panic!("TEST_DRIVER_{name} has {text:?} where a number should be"))
}

fn number<T: FromStr>(name: &str, default: T) -> T {
    text(name).map_or(default, |text| parse(name, &text))
}

fn call<T: FromStr>(name: &str, default: T) -> Option<(String, T)> {
    let text = text(name)?;
    Some(text.split_once(':').map_or((text.clone(), default), |(call, number)| (call.into(), parse(name, number))))
}
