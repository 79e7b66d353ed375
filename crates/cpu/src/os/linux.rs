//! Linux: huge pages, memory limits, cores and `fork`.

mod cpus;
mod fork;

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use memmap2::{Advice, MmapMut};

pub use cpus::{Affinity, current_cpu, move_to};
pub use fork::{PerProcess, generation};

/// The size of a transparent huge page.
pub const HUGE_PAGE_BYTES: usize = 2 << 20;

/// A lasting folder among the temporary files, in which no other user can put anything.
pub fn private_folder(name: &str) -> io::Result<PathBuf> {
    let user = rustix::process::geteuid().as_raw();
    let parent = precast_access::temporary_folders().next().ok_or(io::ErrorKind::PermissionDenied)?;
    let path = parent.join(format!("{name}-{user}"));
    DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
    let found = fs::symlink_metadata(&path)?;
    match found.is_dir() && found.uid() == user && found.mode() & 0o077 == 0 {
        true => Ok(path),
        false => Err(io::Error::other(format!("{} is not private", path.display()))),
    }
}

/// Asks for huge pages in a range of a mapping. Without them it works all the same.
pub fn prefer_huge_pages(map: &MmapMut, offset: usize, bytes: usize) {
    let _ = map.advise_range(Advice::HugePage, offset, bytes);
}

/// The machine's memory, or the limit of a control group that this process is in, if that is less.
pub fn memory_bytes() -> usize {
    // SAFETY: these calls have no conditions.
    let (pages, page) = unsafe { (libc::sysconf(libc::_SC_PHYS_PAGES), libc::sysconf(libc::_SC_PAGESIZE)) };
    let physical = usize::try_from(pages.saturating_mul(page)).unwrap_or(usize::MAX);
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    group_memory_limit(&groups, Path::new("/sys/fs/cgroup")).map_or(physical, |limit| limit.min(physical))
}

/// The least limit of the groups listed, in either version of the hierarchy, and of their ancestors.
fn group_memory_limit(groups: &str, root: &Path) -> Option<usize> {
    let limit = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let (root, file) = match controllers {
            "" => (root.to_owned(), "memory.max"),
            "memory" => (root.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        let read = |group| fs::read_to_string(root.join(group).join(file)).ok()?.trim().parse().ok();
        Path::new(group).ancestors().filter_map(read).min()
    };
    groups.lines().filter_map(limit).min()
}

/// The processor's name for itself.
pub fn processor_name() -> Option<String> {
    // The whole file takes milliseconds to make on a large machine, and the name is near its start.
    let lines = io::BufRead::lines(io::BufReader::with_capacity(512, File::open("/proc/cpuinfo").ok()?));
    let line = lines.map_while(Result::ok).take(8).find(|line| line.starts_with("model name"))?;
    Some(line.split_once(':')?.1.trim().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_limit_among_a_group_and_its_ancestors_holds() {
        let root = tempfile::tempdir().unwrap();
        let write = |path: &str, limit: &str| {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, limit).unwrap();
        };
        write("pod/memory.max", "1000\n");
        write("pod/job/memory.max", "max\n");
        write("memory/memory.limit_in_bytes", "500\n");
        assert_eq!(group_memory_limit("0::/pod/job\n", root.path()), Some(1000));
        assert_eq!(group_memory_limit("4:memory:/hidden\n0::/pod/job\n", root.path()), Some(500));
        assert_eq!(group_memory_limit("3:cpu:/pod\n0::/\n", root.path()), None);
    }
}
