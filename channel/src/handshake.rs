//! One message each way: the process says who it is, and the recorder answers with the shared memory.

use crate::Shared;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
};
use serde::{Deserialize, Serialize};
use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

/// Long enough to start the recorder from a loaded network file system.
const TIMEOUT: Duration = Duration::from_secs(20);
const MAX_MESSAGE: usize = 1 << 20;

/// The layout of the rings is not stable, so both sides must come from the same sources.
fn build(table: &str) -> String {
    let sources = concat!(include_str!("shared.rs"), include_str!("ring.rs"), include_str!("record.rs"));
    let hash = sources.bytes().fold(0u64, |hash, byte| hash.wrapping_mul(1_000_003).wrapping_add(byte.into()));
    format!("{} {hash:x} {} {table}", env!("CARGO_PKG_VERSION"), size_of::<crate::shared::Slot>())
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Hello {
    /// The process's clock when it made its first call.
    pub ticks: u64,
    pub directory: Vec<u8>,
    /// The [variables](crate::variable) that are set.
    pub variables: Vec<(String, Vec<u8>)>,
}

/// A remark for the user, or why there will be no recording.
type Answer = Result<Option<String>, String>;

/// The process's side. `table` identifies its call table. Returns the memory, and a remark for the user.
pub fn connect(socket: &UnixStream, table: &str, hello: &Hello) -> io::Result<(Shared, Option<String>)> {
    peer(socket)?;
    send(socket, &(build(table), hello), None)?;
    let (answer, memory) = receive(socket)?;
    let remark = postcard::from_bytes::<Answer>(&answer).map_err(io::Error::other)?.map_err(io::Error::other)?;
    Ok((Shared::map(memory.ok_or_else(|| io::Error::other("no descriptor is left for the rings"))?)?, remark))
}

/// The recorder's side: returns the process's id and its greeting.
pub fn accept(socket: &UnixStream, table: &str) -> io::Result<(u32, Hello)> {
    let pid = peer(socket)?;
    let (message, _) = receive(socket)?;
    match postcard::take_from_bytes::<String>(&message) {
        Ok((theirs, hello)) if theirs == build(table) => {
            Ok((pid, postcard::from_bytes(hello).map_err(io::Error::other)?))
        }
        _ => Err(io::Error::other(
            "libofftrace.so and offtrace are from different builds; `offtrace shim` prints the right one",
        )),
    }
}

pub fn welcome(socket: &UnixStream, memory: BorrowedFd, remark: Option<String>) -> io::Result<()> {
    send(socket, &Answer::Ok(remark), Some(memory))
}

pub fn refuse(socket: &UnixStream, reason: String) -> io::Result<()> {
    send(socket, &Answer::Err(reason), None)
}

/// The other side's process id, if it belongs to this user. It is 0 if that process is outside our container.
pub fn peer(socket: impl AsFd) -> io::Result<u32> {
    let (mut peer, mut len) = (libc::ucred { pid: 0, uid: 0, gid: 0 }, size_of::<libc::ucred>() as libc::socklen_t);
    let socket = socket.as_fd().as_raw_fd();
    // SAFETY: it fills the struct. rustix has this call too, but its type for the id cannot hold 0.
    if unsafe { libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut len) } != 0 {
        return Err(io::Error::last_os_error());
    }
    if peer.uid != rustix::process::geteuid().as_raw() {
        return Err(io::Error::other("the recorder and the program belong to different users"));
    }
    Ok(peer.pid as u32)
}

fn send(socket: &UnixStream, message: &impl Serialize, descriptor: Option<BorrowedFd>) -> io::Result<()> {
    let bytes = postcard::to_vec(message).map_err(io::Error::other)?;
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if descriptor.is_some() {
        control.push(SendAncillaryMessage::ScmRights(descriptor.as_slice()));
    }
    let len = (bytes.len() as u32).to_ne_bytes();
    let parts = [IoSlice::new(&len), IoSlice::new(&bytes)];
    rustix::io::retry_on_intr(|| rustix::net::sendmsg(socket, &parts, &mut control, SendFlags::NOSIGNAL))?;
    Ok(())
}

fn receive(mut socket: &UnixStream) -> io::Result<(Vec<u8>, Option<OwnedFd>)> {
    socket.set_read_timeout(Some(TIMEOUT))?;
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let mut len = [0; 4];
    let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::WAITALL;
    let got = rustix::io::retry_on_intr(|| {
        rustix::net::recvmsg(socket, &mut [IoSliceMut::new(&mut len)], &mut control, flags)
    });
    if !got.is_ok_and(|got| got.bytes == len.len()) {
        return Err(io::Error::other("the recorder did not answer"));
    }
    let descriptor = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    let mut message = vec![0; MAX_MESSAGE.min(u32::from_ne_bytes(len) as usize)];
    socket.read_exact(&mut message)?;
    Ok((message, descriptor))
}
