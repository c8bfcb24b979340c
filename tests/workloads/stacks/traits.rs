//! Trait objects, closures, drops and recursion. It links with the guest's C library.

#![no_std]

use core::hint::black_box;

unsafe extern "C" {
    safe fn probe();
    safe fn abort() -> !;
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    abort()
}

trait Expression {
    fn value(&self) -> u64;
}

struct Literal(u64);
struct Sum<'a>(&'a dyn Expression, &'a dyn Expression);
struct Guard;

impl Expression for Literal {
    fn value(&self) -> u64 {
        probe();
        self.0
    }
}

impl Expression for Sum<'_> {
    fn value(&self) -> u64 {
        let _guard = Guard;
        self.0.value() + self.1.value()
    }
}

impl Drop for Guard {
    #[inline(never)]
    fn drop(&mut self) {
        probe();
    }
}

#[inline(never)]
fn apply(action: &dyn Fn() -> u64) -> u64 {
    action()
}

#[unsafe(no_mangle)]
extern "C" fn main() -> i32 {
    let (one, two) = (Literal(1), Literal(2));
    let three = Sum(&one, &two);
    let six = Sum(&three, &three);
    let total = apply(black_box(&|| black_box::<&dyn Expression>(&six).value()));
    probe();
    i32::from(total != 6)
}
