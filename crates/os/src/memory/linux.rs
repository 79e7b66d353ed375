//! Linux and Android: control groups, and `/proc`.

use std::fs;
use std::path::Path;

pub fn limit_bytes() -> Option<usize> {
    // SAFETY: these calls have no conditions.
    let (pages, page) = unsafe { (libc::sysconf(libc::_SC_PHYS_PAGES), libc::sysconf(libc::_SC_PAGESIZE)) };
    let physical = usize::try_from(pages.saturating_mul(page)).ok();
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    physical.into_iter().chain(group_memory_limit(&groups, Path::new("/sys/fs/cgroup"))).min()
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

pub fn peak_bytes() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.split_whitespace().next()?;
    Some(kibibytes.parse::<u64>().ok()? * 1024)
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
