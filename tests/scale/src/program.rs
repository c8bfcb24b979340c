//! The code of every image: `main`, which calls through a register for ever, and a binary tree of
//! functions.

use coretrail_encoder::program::{self, BLR, NOP, RET, at, b, b_ne, bl};

const MAIN: [u32; 4] = [NOP, NOP, BLR, b(-2)];
/// The index of the top of `main`'s loop.
pub const LOOP: usize = 1;
/// The index after `main`'s call.
pub const AFTER_CALL: usize = 3;

/// They are numbered from 1, and function `n` may call `2n` and `2n + 1`.
pub const FUNCTIONS: usize = 255;
pub const FUNCTION_LEN: usize = 24;
/// The indices of a function's two calls.
pub const CALLS: [usize; 2] = [13, 18];

/// The index of a function's first instruction.
pub const fn start_of(function: usize) -> usize {
    MAIN.len() + (function - 1) * FUNCTION_LEN
}

/// The address of an instruction, in a process's mapping of this number.
pub const fn address(map: u32, index: usize) -> u64 {
    at(index) + map as u64 * MAP_LEN
}

pub const MAP_LEN: u64 = 64 << 10;

fn function(number: usize) -> [u32; FUNCTION_LEN] {
    let mut code = [NOP; FUNCTION_LEN];
    (code[4], code[9], code[FUNCTION_LEN - 1]) = (b_ne(3), b_ne(-7), RET);
    for (callee, index) in (2 * number..=FUNCTIONS).zip(CALLS) {
        code[index - 1] = b_ne(2);
        code[index] = bl((start_of(callee) - start_of(number) - index) as i32);
    }
    code
}

pub fn code() -> Vec<u32> {
    MAIN.into_iter().chain((1..=FUNCTIONS).flat_map(function)).collect()
}

/// The file of every image.
pub fn elf() -> Vec<u8> {
    let named: Vec<_> =
        (1..=FUNCTIONS).map(|number| (format!("f{number}"), function(number))).collect();
    let tree = named.iter().map(|(name, code)| (name.as_str(), &code[..]));
    program::elf(&[("main", &MAIN[..])].into_iter().chain(tree).collect::<Vec<_>>(), 0)
}
