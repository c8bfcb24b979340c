//! Lists of CPUs, in the form that the kernel prints.

/// Reads a list in the kernel's form, such as `0,2-3`, into sorted CPU numbers.
pub fn parse_cpu_list(text: &str) -> Option<Vec<u32>> {
    const MOST_CPUS: u32 = 8192;
    let mut listed = [false; MOST_CPUS as usize];
    for part in text.trim().split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let first = first.parse::<u32>().ok()?;
        let last = last.parse::<u32>().ok()?;
        if first > last || last >= MOST_CPUS {
            return None;
        }
        listed[first as usize..=last as usize].fill(true);
    }
    Some((0..MOST_CPUS).filter(|&cpu| listed[cpu as usize]).collect())
}

/// Writes sorted CPU numbers as `0,2-3`.
pub fn cpu_list(cpus: &[u32]) -> String {
    let runs = cpus.chunk_by(|a, b| a.checked_add(1) == Some(*b)).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}

/// Formats sorted CPU numbers as `CPU 3` or `CPUs 0-3`.
pub fn named_cpus(cpus: &[u32]) -> String {
    format!("CPU{} {}", if cpus.len() == 1 { "" } else { "s" }, cpu_list(cpus))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_lists_round_trip() {
        assert_eq!(cpu_list(&parse_cpu_list("7,2-3,0,3\n").unwrap()), "0,2-3,7");
        for bad in ["", "3-1", "1,", "0-4000000000", "big"] {
            assert_eq!(parse_cpu_list(bad), None, "{bad}");
        }
    }
}
