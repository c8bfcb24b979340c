//! Rust functions with frames of several shapes. A test stops at every instruction of `work`.
#![no_std]

use core::hint::black_box;

#[repr(align(64))]
struct Aligned([u8; 4]);

#[inline(never)]
fn recursive(depth: u32, step: &dyn Fn(u32) -> u32) -> u32 {
    if depth == 0 { step(1) } else { black_box(recursive(depth - 1, step)) + step(depth) }
}

#[inline(never)]
fn realigned(seed: u8) -> u32 {
    let local = Aligned([seed; 4]);
    let step = |x| u32::from(black_box(&local).0[1]) + x;
    recursive(black_box(2), black_box(&step))
}

#[inline(never)]
fn floating(factor: f64) -> f64 {
    black_box(realigned(black_box(3)));
    factor * black_box(2.0)
}

#[unsafe(no_mangle)]
extern "C" fn work() {
    black_box(floating(black_box(1.5)));
}
