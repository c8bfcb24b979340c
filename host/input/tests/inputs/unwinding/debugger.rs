//! Holds the unwinder to gdb. gdb steps through a program under QEMU, and gives the registers, the
//! stack and its own backtrace at every instruction, so prologues and epilogues are all covered.

use std::process::{Child, Command, Stdio};

use coretrail_code::unwind::{FrameMark, SampledStack};

use super::*;

#[derive(Clone, Copy, PartialEq)]
enum Target {
    Aarch64,
    Arm,
    X86_64,
}

impl Target {
    fn triple(self) -> &'static str {
        match self {
            Self::Aarch64 => "aarch64-linux-gnu",
            Self::Arm => "arm-linux-gnueabihf",
            Self::X86_64 => "x86_64-linux-gnu",
        }
    }

    fn emulator(self) -> String {
        format!("qemu-{}", self.triple().split('-').next().unwrap())
    }

    /// Returns gdb's names for the registers, in perf's order.
    fn registers(self) -> Vec<String> {
        let numbered = |letter, numbers: std::ops::Range<u32>| {
            numbers.map(|number| format!("{letter}{number} ")).collect::<String>()
        };
        // No table refers to the flags of x86, which gdb cannot print as a number.
        let names = match self {
            Self::Aarch64 => numbered('x', 0..31) + "sp pc",
            Self::Arm => numbered('r', 0..13) + "sp lr pc",
            Self::X86_64 => {
                format!("rax rbx rcx rdx rsi rdi rbp rsp rip cs cs ss {}", numbered('r', 8..16))
            }
        };
        names.split_whitespace().map(String::from).collect()
    }
}

/// What gdb saw at one instruction.
struct Stop {
    registers: Vec<u64>,
    stack: Vec<u8>,
    frames: Vec<u64>,
}

struct Emulator(Child);

impl Drop for Emulator {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Steps through the function `work` of the file `whole` in `folder`.
fn step_through(folder: &Path, target: Target) -> Vec<Stop> {
    let names = target.registers();
    let values: String = names.iter().map(|name| format!(", (unsigned long) ${name}")).collect();
    let formats = " %lx".repeat(names.len());
    let script = format!(
        r#"target remote socket
        handle SIGUSR1 SIGUSR2 nostop noprint pass
        break *main
        continue
        set $top = (char *) $sp + 768
        break *work
        continue
        delete
        set $base = (char *) $sp
        dump binary memory outer $base $top
        up
        set $return = $pc
        down
        while (char *) $sp <= $base && $pc != $return
            printf "\nstop %lx{formats} :", $base - (char *) $sp{values}
            frame apply all -q printf " %lx", $pc
            printf "\n"
            append binary memory inner $sp $base+1
            stepi
        end
        kill"#
    );
    fs::write(folder.join("script"), script).unwrap();
    let mut emulator = Command::new(target.emulator());
    // This CPU has no SVE, whose registers would make the signal frames very large.
    if target == Target::Aarch64 {
        emulator.args(["-cpu", "cortex-a57"]);
    }
    emulator.args(["-g", "socket", "whole"]).current_dir(folder).env("PADDING", " ".repeat(1024));
    let mut emulator = Emulator(emulator.stderr(Stdio::null()).spawn().unwrap());
    while !folder.join("socket").exists() {
        assert!(emulator.0.try_wait().unwrap().is_none(), "QEMU did not start");
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    let printed = shell(folder, "gdb-multiarch -nx -batch -x script whole");

    let outer = fs::read(folder.join("outer")).unwrap();
    let inner = fs::read(folder.join("inner")).unwrap();
    let mut inner = &inner[..];
    let numbers = |text: &str| -> Vec<u64> {
        text.split_whitespace().map(|word| u64::from_str_radix(word, 16).unwrap()).collect()
    };
    let stop = |line: &str| {
        let (registers, frames) = line.split_once(':').unwrap();
        let mut registers = numbers(registers);
        let len = registers.remove(0) as usize;
        let stack = [&inner.split_off(..=len).unwrap()[..len], &outer].concat();
        Stop { registers, stack, frames: numbers(frames) }
    };
    printed.lines().filter_map(|line| line.strip_prefix("stop")).map(stop).collect()
}

/// The forms in which a program's tables can reach us. Each script turns `whole` into `program`.
const AS_BUILT: &str = "cp whole program";
const STRIPPED: &str = "$OBJCOPY --strip-all whole program";
/// Android's compiled Java has its `.debug_frame` only inside `.gnu_debugdata`.
const PACKED: &str = "$OBJCOPY --only-keep-debug whole mini && xz -0f mini
    $OBJCOPY --strip-all --add-section .gnu_debugdata=mini.xz whole program";

/// Builds `work.o` with the script `compile`, and checks each of `forms` against gdb.
fn check(target: Target, compile: &str, forms: &[&str]) {
    let triple = target.triple();
    let compiler = format!("{triple}-gcc");
    if !have(&["gdb-multiarch", "clang-19", "xz", &target.emulator(), &compiler]) {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let run = |script: &str| {
        let tools = format!("GCC={compiler} OBJCOPY={triple}-objcopy");
        let clang = format!("CLANG='clang-19 --target={triple}'");
        shell(folder, &format!("{tools} {clang} SOURCES=$SOURCES/../unwind\n{script}"))
    };
    // Without `.debug_info`, gdb shows no frames for inlined functions and tail calls.
    run(&format!(
        "{compile}
        $GCC -O2 -g -funwind-tables -static $SOURCES/handlers.c work.o -o whole
        $OBJCOPY -R .debug_info -R .debug_aranges whole"
    ));
    let mut stops = step_through(folder, target);
    assert!(stops.len() > 60, "gdb stopped only {} times", stops.len());

    let masks: &[u64] = match target {
        Target::Aarch64 => &[AARCH64],
        Target::Arm => &[ARM, AARCH64],
        Target::X86_64 => &[X86_64],
    };
    run(AS_BUILT);
    complete(folder, target, masks[0], &mut stops);
    for form in forms {
        run(form);
        for &mask in masks {
            compare(folder, target, mask, &stops, &format!("{compile}\n{form}"));
        }
    }
}

/// Adds the outermost frames to gdb's backtraces. gdb stops at `main`, and on 32-bit Arm it gets
/// lost at the first signal frame. These frames are therefore our own, and are checked by name.
fn complete(folder: &Path, target: Target, mask: u64, stops: &mut [Stop]) {
    let input = record(folder, target, mask, &stops[..1]);
    let names = named(&input).remove(0);
    let own =
        names.split('<').filter(|name| ["work", "inner", "outer", "main", "_start"].contains(name));
    assert_eq!(own.collect::<Vec<_>>(), ["work", "inner", "outer", "main", "_start"], "{names}");

    let ours = addresses(target, &samples(&input)[0].1);
    if target == Target::Arm {
        return replace_by_execution(stops, &ours[1..]);
    }
    let outermost = &ours[stops[0].frames.len()..];
    stops.iter_mut().for_each(|stop| stop.frames.extend(outermost));
}

/// The compilers' DWARF tables for 32-bit Arm are wrong in epilogues, and gdb is then wrong too. So
/// the callers are taken from the calls and returns that ran, and gdb must agree elsewhere.
fn replace_by_execution(stops: &mut [Stop], outermost: &[u64]) {
    let mut callers = outermost.to_vec();
    let mut previous = 0;
    let mut agreed = 0;
    for stop in stops.iter_mut() {
        let link = stop.registers[14] & !1;
        let pc = stop.registers[15];
        if pc == callers[0] {
            callers.remove(0);
        } else if pc != link && [previous + 2, previous + 4].contains(&link) {
            callers.insert(0, link);
        }
        previous = pc;
        let frames = [&[pc], &callers[..]].concat();
        agreed +=
            usize::from(stop.frames.starts_with(&frames[..frames.len() - outermost.len() + 2]));
        stop.frames = frames;
    }
    assert!(agreed * 10 > stops.len() * 8, "gdb agrees at {agreed} of {} stops", stops.len());
}

fn addresses(target: Target, stack: &SampledStack) -> Vec<u64> {
    stack.frames.iter().map(|frame| frame.0 & !u64::from(target == Target::Arm)).collect()
}

fn record(folder: &Path, target: Target, mask: u64, stops: &[Stop]) -> Input {
    let mut recording = Recording::of(&folder.join("program"), mask);
    // On AArch64, handlers return through code that is not in the program.
    for &outside in stops[0].frames.iter().filter(|&&frame| frame >> 32 != 0) {
        recording.0.map(USER, [outside & !0xfff, 0x1000, 0], "[vdso]");
    }
    for stop in stops {
        let mut registers = stop.registers.clone();
        if target == Target::Arm && mask == AARCH64 {
            // A 64-bit kernel has the PC of a 32-bit program in its own place, and not in X15.
            registers.resize(33, 0);
            registers.swap(15, 32);
        }
        let abi = if target == Target::Arm { 1 } else { 2 };
        recording.sample(abi, stop.frames[0], &registers, &stop.stack);
    }
    recording.open(folder)
}

fn compare(folder: &Path, target: Target, mask: u64, stops: &[Stop], case: &str) {
    let mut wrong = Vec::new();
    for (stop, (_, stack)) in stops.iter().zip(samples(&record(folder, target, mask, stops))) {
        let ours = addresses(target, &stack);
        let is_guessed = stack.marks.iter().any(|(_, it)| matches!(it, FrameMark::Guessed(_)));
        if ours != stop.frames || stack.cut.is_some() || is_guessed {
            let SampledStack { cut, marks, .. } = stack;
            wrong.push(format!("gdb:  {:x?}\nours: {ours:x?} {cut:?} {marks:?}", stop.frames));
        }
    }
    assert!(wrong.is_empty(), "{case}\n{} stops differ:\n{:.2500}", wrong.len(), wrong.join("\n"));
}

fn c(compiler: &str, flags: &str) -> String {
    format!("{compiler} -g {flags} -c $SOURCES/frames.c -o work.o")
}

fn rust(target: &str) -> String {
    let script = r#"source scripts/lib/common.sh; source scripts/lib/debian.sh
        source scripts/lib/rust-target.sh; target_sysroot $0"#;
    format!(
        "sysroot=$(cd $SOURCES/../../.. && bash -ec '{script}' {target})
        rustc --edition 2024 --crate-type lib --emit obj --target {target} --sysroot $sysroot \
            -O -g -Cpanic=abort -Cforce-unwind-tables $SOURCES/frames.rs -o work.o"
    )
}

#[test]
fn aarch64_matches_gdb() {
    let without_tables = "-O2 -fno-asynchronous-unwind-tables -fno-unwind-tables";
    check(Target::Aarch64, &c("$GCC", without_tables), &[AS_BUILT, PACKED]);
    check(Target::Aarch64, &c("$CLANG", "-O2 -fomit-frame-pointer"), &[STRIPPED]);
    check(Target::Aarch64, &rust("aarch64-unknown-linux-musl"), &[STRIPPED]);
}

#[test]
fn x86_64_matches_gdb() {
    check(Target::X86_64, &c("$GCC", "-O2"), &[STRIPPED]);
    check(
        Target::X86_64,
        &c("$CLANG", "-O2 -fno-asynchronous-unwind-tables -fno-unwind-tables"),
        &[AS_BUILT, PACKED],
    );
    check(Target::X86_64, &rust("x86_64-unknown-linux-gnu"), &[STRIPPED]);
}

/// A stripped program has only `.ARM.exidx`, and no symbols that say which code is Thumb.
#[test]
fn thumb_matches_gdb() {
    check(Target::Arm, &c("$GCC", "-O2 -mthumb -funwind-tables"), &[AS_BUILT, STRIPPED]);
    check(Target::Arm, &c("$CLANG", "-O2 -mthumb -funwind-tables"), &[AS_BUILT, STRIPPED]);
}

#[test]
fn a32_matches_gdb() {
    check(Target::Arm, &c("$GCC", "-O2 -marm -funwind-tables"), &[AS_BUILT, STRIPPED]);
    check(Target::Arm, &c("$CLANG", "-O2 -marm -funwind-tables"), &[AS_BUILT, STRIPPED]);
    check(Target::Arm, &rust("armv7-unknown-linux-musleabihf"), &[STRIPPED]);
}
