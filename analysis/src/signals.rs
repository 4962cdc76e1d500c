//! Linux's signals, by what they say about a process that dies of one.

const NAMES: [&str; 15] = [
    "SIGHUP", "SIGINT", "SIGQUIT", "SIGILL", "SIGTRAP", "SIGABRT", "SIGBUS", "SIGFPE", "SIGKILL", "SIGUSR1", "SIGSEGV",
    "SIGUSR2", "SIGPIPE", "SIGALRM", "SIGTERM",
];

pub(crate) fn name(signal: i32) -> Option<&'static str> {
    NAMES.get((signal as usize).wrapping_sub(1)).copied()
}

pub(crate) fn is_abort(signal: i32) -> bool {
    name(signal) == Some("SIGABRT")
}

/// The process died where it stood, of an instruction that it ran.
pub(crate) fn is_crash(signal: i32) -> bool {
    matches!(name(signal), Some("SIGILL" | "SIGBUS" | "SIGFPE" | "SIGSEGV"))
}

/// The process died of its own doing, and nobody killed it.
pub(crate) fn is_own_doing(signal: i32) -> bool {
    is_crash(signal) || is_abort(signal) || name(signal) == Some("SIGTRAP")
}
