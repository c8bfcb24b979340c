//! A stack machine, whose hot opcodes only a profile can tell from its cold ones.

use std::hint::black_box;

#[derive(Clone, Copy)]
enum Op {
    Push(u8),
    Add,
    Mix,
    Swap,
    Sort,
    Show,
    Loop,
    Halt,
}

struct Machine {
    stack: Vec<u64>,
    rounds: u32,
    at: usize,
}

fn step(machine: &mut Machine, code: &[Op]) -> bool {
    let top = machine.stack.len() - 1;
    machine.at += 1;
    match code[machine.at - 1] {
        Op::Push(value) => machine.stack.push(value.into()),
        Op::Add => machine.stack[top - 1] += machine.stack.pop().unwrap(),
        Op::Mix => machine.stack[top] = (machine.stack[top] ^ machine.stack[top] >> 7) >> 1,
        Op::Swap => machine.stack.swap(top, top - 1),
        Op::Sort => machine.stack.reverse(),
        Op::Show => println!("{:x?}", machine.stack),
        Op::Loop if machine.rounds > 1 => {
            machine.rounds -= 1;
            machine.at = 0;
        }
        Op::Loop => {}
        Op::Halt => return false,
    }
    true
}

fn main() {
    use Op::*;
    let mut machine = Machine { stack: vec![0, 0], rounds: 5000, at: 0 };
    // With a second caller, the compiler does not inline `step` unless it knows that it is hot.
    step(&mut machine, black_box(&[Swap]));
    machine.at = 0;
    let program = black_box(&[Push(3), Add, Mix, Push(9), Add, Mix, Loop, Sort, Show, Halt][..]);
    while step(&mut machine, program) {}
}
