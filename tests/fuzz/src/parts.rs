//! Splits and joins fuzz inputs that consist of several parts.
//!
//! The parts are separated by a marker instead of having lengths, so that a mutation can resize one
//! part without breaking the others.

const MARK: &[u8] = b"\n~~\n";

pub fn split(input: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = Some(input);
    std::iter::from_fn(move || {
        let bytes = rest?;
        let mark = find_mark(bytes);
        rest = mark.map(|at| &bytes[at + MARK.len()..]);
        Some(&bytes[..mark.unwrap_or(bytes.len())])
    })
}

/// Finds the first marker. `contains` reads a word at a time, which saves the fuzzer from
/// instrumenting a comparison for each byte.
fn find_mark(bytes: &[u8]) -> Option<usize> {
    let mut blocks = (0..bytes.len()).step_by(64).map(|at| at..bytes.len().min(at + 64));
    blocks.find_map(|block| match bytes[block.clone()].contains(&MARK[1]) {
        true => {
            (block.start.saturating_sub(1)..block.end).find(|&at| bytes[at..].starts_with(MARK))
        }
        false => None,
    })
}

/// Returns the first `N` parts. Parts that the input lacks are empty.
pub fn first<const N: usize>(input: &[u8]) -> [&[u8]; N] {
    let mut parts = split(input);
    [(); N].map(|()| parts.next().unwrap_or_default())
}

pub fn join<P: AsRef<[u8]>>(parts: impl IntoIterator<Item = P>) -> Vec<u8> {
    let parts: Vec<P> = parts.into_iter().collect();
    parts.iter().map(AsRef::as_ref).collect::<Vec<_>>().join(MARK)
}

/// Removes `N` bytes from the front, and returns them. Missing bytes are returned as zeros.
pub fn take<const N: usize>(bytes: &mut &[u8]) -> [u8; N] {
    std::array::from_fn(|_| bytes.split_off_first().copied().unwrap_or(0))
}

pub fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

pub fn longs(longs: &[u64]) -> Vec<u8> {
    longs.iter().flat_map(|long| long.to_le_bytes()).collect()
}
