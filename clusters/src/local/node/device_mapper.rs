//! Logical volumes belong to no namespace, and would keep a node's loop devices attached for ever.

use std::fs::{self, File};
use std::os::fd::AsRawFd;

use nix::libc;
use nix::sys::stat::{major, makedev, minor};

/// The kernel's `dm_ioctl`.
#[repr(C)]
struct Request {
    version: [u32; 3],
    data_size: u32,
    unused: [u32; 3],
    flags: u32,
    event: [u32; 2],
    device: u64,
    name_and_uuid: [u8; 264],
}

/// Removes the mapped devices that are built on `device`, the uppermost first.
pub fn remove_holders(device: u64) {
    let holders = format!("/sys/dev/block/{}:{}/holders", major(device), minor(device));
    for holder in fs::read_dir(holders).into_iter().flatten().flatten() {
        let number = fs::read_to_string(holder.path().join("dev")).ok().and_then(|text| {
            let (major, minor) = text.trim().split_once(':')?;
            Some(makedev(major.parse().ok()?, minor.parse().ok()?))
        });
        if let Some(number) = number {
            remove_holders(number);
            remove(number);
        }
    }
}

/// A device that is still in use goes when its last user does.
#[expect(unsafe_code, reason = "the machine need not have dmsetup")]
fn remove(device: u64) {
    const DM_DEV_REMOVE: libc::Ioctl = 0xC138_FD04_u32 as libc::Ioctl;
    const DM_DEFERRED_REMOVE: u32 = 1 << 17;
    let Ok(control) = File::open("/dev/mapper/control") else { return };
    let mut request = Request {
        version: [4, 0, 0],
        data_size: size_of::<Request>() as u32,
        unused: [0; 3],
        flags: DM_DEFERRED_REMOVE,
        event: [0; 2],
        device,
        name_and_uuid: [0; 264],
    };
    // SAFETY: the kernel reads and writes at most `data_size` bytes of `request`.
    unsafe { libc::ioctl(control.as_raw_fd(), DM_DEV_REMOVE, &raw mut request) };
}
