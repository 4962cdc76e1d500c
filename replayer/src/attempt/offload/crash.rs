//! A region on the host device runs in this process, so its fault is a crash, and the place has to be noted on the way.

use crate::board::Board;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

static BOARD: OnceLock<&'static Board> = OnceLock::new();

pub fn watch(board: &'static Board) {
    _ = BOARD.set(board);
    for signal in [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL] {
        // SAFETY: the handler ends by raising the signal again.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            (action.sa_sigaction, action.sa_flags) =
                (note_crash as *const () as usize, libc::SA_SIGINFO | libc::SA_ONSTACK);
            libc::sigaction(signal, &action, std::ptr::null_mut());
        }
    }
}

/// Notes where in which file a region crashed, and lets the crash go on.
extern "C" fn note_crash(signal: i32, _: *mut libc::siginfo_t, context: *mut libc::c_void) {
    // SAFETY: the kernel passes the context. The process is about to die, so a lock that `dladdr` wants costs no more.
    unsafe {
        let (pc, mut file) = (arch::interrupted_at(context), std::mem::zeroed::<libc::Dl_info>());
        if let Some(board) = BOARD.get().filter(|_| libc::dladdr(pc as _, &mut file) != 0) {
            board.crash_offset.store(pc - file.dli_fbase as u64, Relaxed);
        }
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}
