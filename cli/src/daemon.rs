//! The recorder's process: detached, and holding nothing of the program's but the socket on its standard input.

use anyhow::Result;
use std::io::Write;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;

pub fn run() -> Result<()> {
    detach();
    let socket = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    // `record` reads this to learn where the trace is.
    recorder::serve(socket, |path| {
        _ = std::io::stdout().write_all(path.as_os_str().as_bytes()).and_then(|()| std::io::stdout().flush())
    })
}

/// The recorder ends when its program has. A signal to the whole job must not end it first.
#[allow(unsafe_code)]
fn detach() {
    _ = rustix::process::setsid();
    _ = std::env::set_current_dir("/");
    let inherited = std::fs::read_dir("/proc/self/fd")
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    for descriptor in inherited.filter(|&descriptor| descriptor > 2).collect::<Vec<i32>>() {
        // SAFETY: nothing in this process has opened a descriptor yet.
        unsafe { libc::close(descriptor) };
    }
    for signal in
        [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGUSR1, libc::SIGUSR2, libc::SIGXFSZ]
    {
        // SAFETY: it installs no handler.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
}
