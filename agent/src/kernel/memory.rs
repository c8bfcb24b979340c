//! How much memory the agent can take without harm to the programs that it observes.

/// This much stays free, or a sixteenth of all memory if that is more.
const RESERVE: u64 = 128 << 20;

/// Returns the bytes that can be spared, or 0 if that is unknown. `read` returns a file's text.
pub fn spare_memory(read: &dyn Fn(&str) -> Option<String>) -> u64 {
    let field = |text: &str, name: &str| {
        let value = text.lines().find_map(|line| line.strip_prefix(name))?;
        value.split_ascii_whitespace().next()?.parse::<u64>().ok()
    };
    let system = read("/proc/meminfo").unwrap_or_default();
    let bytes = |name| field(&system, name).map(|kib| kib << 10);
    // Kernels before 3.14 make no estimate of what could be freed.
    let available = bytes("MemAvailable:").or_else(|| bytes("MemFree:")).unwrap_or(0);
    let spare = available.saturating_sub(RESERVE.max(bytes("MemTotal:").unwrap_or(0) / 16));

    // A command that the agent starts shares the limits of the agent's control group and its parents.
    let groups = read("/proc/self/cgroup").unwrap_or_default();
    let own = groups.lines().find_map(|line| line.strip_prefix("0::"));
    let parents = std::iter::successors(own, |group| Some(group.rsplit_once('/')?.0));
    let room = |group| {
        let file = |name| read(&format!("/sys/fs/cgroup{group}/memory.{name}"));
        let limit = field(&file("max")?, "")?;
        Some(limit.saturating_sub(field(&file("stat")?, "anon ")? + RESERVE))
    };
    parents.filter_map(room).fold(spare, u64::min)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_limit_counts() {
        let spare = |limit: &str| {
            let text = |path: &str| match path {
                "/proc/meminfo" => Some("MemTotal:  8388608 kB\nMemAvailable:  4194304 kB\n"),
                "/proc/self/cgroup" => Some("0::/lab/job\n"),
                "/sys/fs/cgroup/lab/memory.max" => Some(limit),
                "/sys/fs/cgroup/lab/memory.stat" => Some("anon_thp 0\nanon 134217728\n"),
                _ => None,
            };
            spare_memory(&|path| text(path).map(String::from)) >> 20
        };
        assert_eq!([spare("max\n"), spare("1073741824\n"), spare("4096\n")], [3584, 768, 0]);
        assert_eq!(spare_memory(&|_| None), 0);
    }
}
