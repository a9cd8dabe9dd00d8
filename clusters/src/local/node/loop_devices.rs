//! Loop devices belong to no namespace, so one that a driver attached would outlive the node.

use std::collections::HashSet;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::libc;
use walkdir::WalkDir;

use super::device_mapper;

/// An attached loop device. Holding it open keeps it from being given to someone else.
struct Loop {
    device: File,
    number: u64,
    /// The disk and inode of its file. The path was one within a container, and says nothing here.
    file: (u64, u64),
    /// The device that its file stands for, if the file is a device.
    lower: u64,
}

/// Detaches each loop device whose file lies below `root`, and those stacked on them by the
/// kubelet. Logical volumes on them are removed first.
pub fn detach_below(root: &Path) {
    let mut others: Vec<_> = attached().collect();
    if others.is_empty() {
        return;
    }
    let files = WalkDir::new(root).into_iter().flatten().filter_map(|file| file.metadata().ok());
    let files: HashSet<_> = files.map(|file| (file.dev(), file.ino())).collect();
    let mut ours: Vec<_> = others.extract_if(.., |other| files.contains(&other.file)).collect();
    while let Some(lower) = ours.pop() {
        ours.extend(others.extract_if(.., |other| other.lower == lower.number));
        device_mapper::remove_holders(lower.number);
        lower.detach();
    }
}

fn attached() -> impl Iterator<Item = Loop> {
    let disks = fs::read_dir("/sys/block").into_iter().flatten().flatten();
    disks
        .filter(|disk| disk.path().join("loop").exists())
        .filter_map(|disk| Loop::open(&Path::new("/dev").join(disk.file_name())))
}

#[expect(unsafe_code, reason = "loop devices are only reached through ioctl")]
impl Loop {
    fn open(path: &Path) -> Option<Self> {
        const LOOP_GET_STATUS64: libc::Ioctl = 0x4C05;
        let device = File::open(path).ok()?;
        let mut info = [0_u64; 29];
        // SAFETY: the kernel writes one `loop_info64`, which has the size and alignment of `info`.
        let status =
            unsafe { libc::ioctl(device.as_raw_fd(), LOOP_GET_STATUS64, info.as_mut_ptr()) };
        let [disk, inode, lower, ..] = info;
        let number = device.metadata().ok()?.rdev();
        (status == 0).then_some(Self { device, number, file: (disk, inode), lower })
    }

    /// A device that is still in use goes when its last user does.
    fn detach(self) {
        const LOOP_CLR_FD: libc::Ioctl = 0x4C01;
        // SAFETY: this request touches no memory of ours.
        unsafe { libc::ioctl(self.device.as_raw_fd(), LOOP_CLR_FD, 0) };
    }
}
