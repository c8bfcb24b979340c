//! Follows 32-bit Arm code from one instruction to a place where its caller is known.
//!
//! A function's stack has the same shape at an instruction whichever way it got there. So any path
//! onwards will do, and conditions need not be evaluated.

use rustc_hash::FxHashSet;

use super::{
    IndexEntry, a32,
    operations::{Flow, IP, LR, Operation, SP},
    t32,
};
use crate::unwind::instructions::{halfword, word};

/// The most instructions that are read for one address.
const MAX_INSTRUCTIONS: usize = 1024;
/// The most instructions that are read to get out of a prologue or an epilogue.
const FEW_INSTRUCTIONS: usize = 32;

/// The way from an instruction to its function's caller.
pub enum Route {
    /// These operations lead to the caller.
    Certain(Vec<Operation>),
    /// These do too, unless a call on the way never returns.
    Likely(Vec<Operation>),
    Outermost,
}

#[derive(Clone, Copy)]
struct Position {
    offset: usize,
    is_thumb: bool,
    /// How many operations lie on the path to here.
    operations: usize,
    has_called: bool,
}

/// Finds a route from the instruction at the file offset `start`. `entry_at` looks up the unwind
/// table for a file offset, and `begins_function` says whether a function begins at one.
pub fn follow(
    code: &[u8],
    start: usize,
    is_thumb: bool,
    entry_at: impl Fn(usize) -> Option<IndexEntry>,
    begins_function: impl Fn(usize) -> bool,
) -> Option<Route> {
    search(code, start, is_thumb, MAX_INSTRUCTIONS, entry_at, begins_function)
}

/// Works like [`follow`], but only if a return, or a call that has a table, comes soon.
pub fn follow_briefly(
    code: &[u8],
    start: usize,
    is_thumb: bool,
    entry_at: impl Fn(usize) -> Option<IndexEntry>,
) -> Option<Vec<Operation>> {
    match search(code, start, is_thumb, FEW_INSTRUCTIONS, entry_at, |_| true)? {
        Route::Certain(operations) => Some(operations),
        _ => None,
    }
}

fn search(
    code: &[u8],
    start: usize,
    is_thumb: bool,
    limit: usize,
    entry_at: impl Fn(usize) -> Option<IndexEntry>,
    begins_function: impl Fn(usize) -> bool,
) -> Option<Route> {
    let mut operations = Vec::new();
    let mut seen = FxHashSet::default();
    let mut waiting = vec![Position { offset: start, is_thumb, operations: 0, has_called: false }];
    while let Some(here) = waiting.pop().filter(|_| seen.len() < limit) {
        if !seen.insert(here.offset) {
            continue;
        }
        operations.truncate(here.operations);
        let Some((flow, len)) = decode(code, here.offset, here.is_thumb, &mut operations) else {
            continue;
        };
        let mut next = Position { offset: here.offset + len, operations: operations.len(), ..here };
        let target = |distance: i32| Position {
            offset: here.offset.wrapping_add_signed(distance as isize),
            ..next
        };
        let route = if here.has_called { Route::Likely } else { Route::Certain };
        match flow {
            Flow::Return => return Some(route(operations)),
            // A jump through a register is a tail call if the return address is in LR. Stubs
            // and veneers jump through IP. Other such jumps stay within their function.
            Flow::Indirect(register) => {
                if register == IP
                    || pops_link(&operations)
                    || follows_pop(code, here)
                    || avoids_prologue(code, here)
                {
                    return Some(route(operations));
                }
                continue;
            }
            Flow::Call => match entry_at(here.offset) {
                Some(IndexEntry::Outermost) => return Some(Route::Outermost),
                Some(IndexEntry::Unwind(rest)) => return Some(route([operations, rest].concat())),
                None => {
                    operations.push(Operation::Forget(LR));
                    next = Position { operations: operations.len(), has_called: true, ..next };
                }
            },
            Flow::Jump(distance) => {
                waiting.push(target(distance));
                continue;
            }
            Flow::Branch(distance) => waiting.push(target(distance)),
            Flow::IfThen(count) => {
                for _ in 0..count {
                    let (flow, len) = decode(code, next.offset, true, &mut Vec::new())?;
                    if let Flow::Jump(distance) = flow {
                        let offset = next.offset.wrapping_add_signed(distance as isize);
                        waiting.push(Position { offset, ..next });
                    }
                    next.offset += len;
                }
            }
            Flow::ToA32 => {
                next = Position { offset: (here.offset + 4) & !3, is_thumb: false, ..next }
            }
            Flow::Stop => continue,
            Flow::Next => {}
        }
        // Only a call that never returns is followed by the next function.
        if !(next.has_called && begins_function(next.offset)) {
            waiting.push(next);
        }
    }
    None
}

/// Adds the effects of one instruction to `out`, and returns its flow and its length.
fn decode(
    code: &[u8],
    offset: usize,
    is_thumb: bool,
    out: &mut Vec<Operation>,
) -> Option<(Flow, usize)> {
    if !is_thumb {
        return Some((a32::decode(word(code, offset)?, out), 4));
    }
    Some(match halfword(code, offset)? {
        first if t32::is_wide(first) => (t32::wide(first, halfword(code, offset + 2)?, out), 4),
        half => (t32::narrow(half, out), 2),
    })
}

/// Returns whether the operations pop the link register. A plain load does not count, because a
/// function may use that register for any value once it has saved it.
fn pops_link(operations: &[Operation]) -> bool {
    operations
        .windows(2)
        .any(|pair| matches!(pair, [Operation::Load(LR, _), Operation::Add { to: SP, .. }]))
}

/// Returns whether one of the last few instructions before `here` pops the link register.
fn follows_pop(code: &[u8], here: Position) -> bool {
    (4..=16).step_by(if here.is_thumb { 2 } else { 4 }).any(|distance| {
        let mut operations = Vec::new();
        decode(code, here.offset.wrapping_sub(distance), here.is_thumb, &mut operations);
        pops_link(&operations)
    })
}

/// Returns whether a branch shortly before `here` chooses between it and the function's prologue.
/// Compilers do that for an early exit that needs no frame.
fn avoids_prologue(code: &[u8], here: Position) -> bool {
    // This gives the offset at which a straight run ends, and whether it pushes the link register.
    let run = |mut offset: usize| {
        let mut operations = Vec::new();
        for _ in 0..FEW_INSTRUCTIONS {
            match decode(code, offset, here.is_thumb, &mut operations) {
                Some((Flow::Next, len)) => offset += len,
                _ => break,
            }
        }
        let moves_stack =
            operations.iter().any(|it| matches!(it, Operation::Add { to: SP, amount: ..0, .. }));
        (offset, moves_stack && operations.iter().any(|it| matches!(it, Operation::Store(LR, _))))
    };
    let earlier = (here.offset.saturating_sub(1024)..here.offset).step_by(2);
    earlier.filter(|offset| here.is_thumb || offset % 4 == 0).any(|offset| {
        let Some((Flow::Branch(distance), len)) =
            decode(code, offset, here.is_thumb, &mut Vec::new())
        else {
            return false;
        };
        let sides = [offset + len, offset.wrapping_add_signed(distance as isize)].map(run);
        sides.contains(&(here.offset, false)) && sides.iter().any(|&(_, pushes)| pushes)
    })
}
