//! Unwinds stacks that are made up for unusual tables, and for code without any.

use std::collections::BTreeMap;

use coretrail_analysis::profile::Profile;
use coretrail_code::unwind::{Cut, FrameMark};
use tempfile::TempDir;

use super::*;

const SP: u64 = 0x7_0000_0000;
const BYTECODE: u64 = 0x900_0000;

/// The program `tables.S`, and the addresses of its labels.
struct Program {
    folder: TempDir,
    labels: BTreeMap<String, u64>,
}

/// The result of unwinding one sample.
#[derive(Debug)]
struct Unwound {
    /// The functions, innermost first. A `?` comes before each one that was guessed.
    names: String,
    cut: Option<Cut>,
    /// The code and the message of each finding.
    findings: String,
}

impl Program {
    fn build() -> Option<Self> {
        have(&["aarch64-linux-gnu-gcc"]).then(|| {
            let folder = tempfile::tempdir().unwrap();
            let script = "aarch64-linux-gnu-gcc -static -nostdlib $SOURCES/../unwind/tables.S \
                -o program; aarch64-linux-gnu-nm program";
            let label =
                |line: &str| (line[19..].into(), u64::from_str_radix(&line[..16], 16).unwrap());
            let labels = shell(folder.path(), script).lines().map(label).collect();
            Self { folder, labels }
        })
    }

    fn at(&self, label: &str) -> u64 {
        self.labels[label]
    }

    fn unwind(&self, pc: &str, given: &[(usize, u64)], stack: &[u64]) -> Unwound {
        let mut recording = Recording::of(&self.folder.path().join("program"), AARCH64);
        recording.0.map(USER, [BYTECODE, 0x1000, 0], "/base.vdex");
        let mut registers = [0; 33];
        for &(number, value) in [(31, SP), (32, self.at(pc))].iter().chain(given) {
            registers[number] = value;
        }
        let bytes = recording.0.words(stack);
        recording.sample(2, self.at(pc), &registers, &bytes);
        let input = recording.open(self.folder.path());
        let (_, stack) = samples(&input).remove(0);
        let name = |(index, name)| match stack.mark(index) {
            Some(FrameMark::Guessed(_)) => format!("?{name}"),
            _ => String::from(name),
        };
        let names = named(&input)[0].split('<').enumerate().map(name).collect::<Vec<_>>().join("<");
        let faults = Profile::of_samples(&input, &|_| {}).stack_faults;
        let findings = faults.findings(&input.images, 1).into_iter();
        let findings = findings.map(|it| format!("{}: {}\n", it.code, it.message)).collect();
        Unwound { names, cut: stack.cut, findings }
    }
}

#[test]
fn frames_of_the_android_runtime_are_crossed() {
    let Some(program) = Program::build() else { return };
    let [interpreter, outer, start] =
        ["to_interpreter", "to_outer", "to_start"].map(|it| program.at(it));
    let stack = [0, SP + 32, interpreter, SP + 32, 0, 0, 0, outer, 0, start];
    let found = program.unwind("in_stub", &[(28, SP + 8), (22, BYTECODE + 0x10)], &stack);
    assert!(found.names.starts_with("stub<interpreter<base.vdex+0x"), "{found:?}");
    assert!(found.names.ends_with("0<outer<_start") && found.findings.is_empty(), "{found:?}");

    let found = program.unwind("in_stub", &[(28, SP + 8)], &stack[..7]);
    assert_eq!((found.names.as_str(), found.cut), ("stub<interpreter", Some(Cut::CopyEnded)));
    assert!(found.findings.contains("beyond the part of the stack that was copied"));
}

#[test]
fn signatures_are_removed_for_every_width_of_address() {
    let Some(program) = Program::build() else { return };
    for bits in [36, 39, 42, 47, 48, 52] {
        // Bit 55 says whether an address is the kernel's, so no signature uses it.
        let signed = program.at("to_start") | u64::MAX << bits & !(1 << 55);
        let found = program.unwind("to_outer", &[(32, program.at("to_outer"))], &[0, signed]);
        assert_eq!((found.names.as_str(), found.cut), ("outer<_start", None), "{bits}");
    }
}

#[test]
fn steps_without_a_table_are_marked() {
    let Some(program) = Program::build() else { return };
    let stack = [SP + 32, program.at("to_outer"), 0, 0, 0, program.at("to_start")];
    let found = program.unwind("in_bare", &[(29, SP), (30, program.at("to_outer"))], &stack);
    assert_eq!((found.names.as_str(), found.cut), ("bare<?outer<_start", None));
    assert!(
        found.findings.starts_with("stacks-guessed: 1 of 1") && found.findings.contains("/program")
    );

    // The frame pointer alone would skip the caller of a function that has no frame record.
    let found = program.unwind("in_bare_leaf", &[(29, SP), (30, program.at("to_bare"))], &stack);
    assert_eq!((found.names.as_str(), found.cut), ("bare_leaf<?bare<?outer<_start", None));
}

#[test]
fn no_caller_is_invented() {
    let Some(program) = Program::build() else { return };
    let link = (30, program.at("to_bare"));
    for (record, stack) in [(SP, [0, program.at("not_after_a_call")]), (SP, [0, 0]), (0, [0, 0])] {
        let found = program.unwind("in_bare", &[(29, record), link], &stack);
        assert_eq!(found.names, "bare");
        assert!(found.findings.contains("without an unwind table in /program"), "{found:?}");
    }
    let found = program.unwind("in_stub", &[(28, SP)], &[0, program.at("to_unannotated"), 0, 0]);
    assert_eq!((found.names.as_str(), found.cut.is_some()), ("stub<unannotated", true));

    let found = program.unwind("to_outer", &[], &[0, 0x1234_5678]);
    assert!(found.names == "outer" && matches!(found.cut, Some(Cut::WrongTable(_))), "{found:?}");
}

#[test]
fn a_sample_during_exec_has_no_user_frames_to_lose() {
    let Some(program) = Program::build() else { return };
    let mut recording = Recording::of(&program.folder.path().join("program"), AARCH64);
    let kernel = 0xffff_8000_0000_1000;
    recording.0.sample(KERNEL, kernel, &[&[2], &[SP; 33][..], &[8, 0, 0]].concat());
    let (_, stack) = samples(&recording.open(program.folder.path())).remove(0);
    assert_eq!((stack.frames.len(), stack.cut), (1, None));
}

/// Android's runtime describes each compiled method with an ELF file that has no segments.
#[test]
fn tables_of_generated_code_use_run_time_addresses() {
    let Some(program) = Program::build() else { return };
    let path = program.folder.path().join("program");
    let mut file = fs::read(&path).unwrap();
    let mut recording = Recording::of(&path, AARCH64);
    recording.0.records.clear();
    recording.0.map(USER, [program.at("_start"), 0x100, 0], "/program");
    // This is `e_phnum`.
    file[56] = 0;
    fs::write(path, file).unwrap();
    let mut registers = [SP; 33];
    registers[32] = program.at("to_outer");
    let stack = recording.0.words(&[0, program.at("to_start")]);
    recording.sample(2, registers[32], &registers, &stack);
    let (_, stack) = samples(&recording.open(program.folder.path())).remove(0);
    assert_eq!((stack.frames.len(), stack.cut, stack.marks.len()), (2, None, 0));
}

#[test]
fn calls_in_a_branch_stack_are_a_call_stack() {
    let Some(program) = Program::build() else { return };
    let mut recording = Recording::of(&program.folder.path().join("program"), 0);
    recording.0.sample_type = IP_TID | CALLCHAIN | BRANCH_STACK;
    recording.0.branch_sample_type = 1 << 11 | 1;
    // `_start` calls with its first instruction, so the address before that is not in it.
    let calls = [
        program.at("to_outer") - 4,
        program.at("stub"),
        0,
        program.at("_start"),
        program.at("outer"),
        0,
    ];
    recording.0.sample(USER, program.at("in_stub"), &[&[0, 2], &calls[..]].concat());
    recording.0.sample(
        USER,
        program.at("in_stub"),
        &[&[0, 16], &calls[..3].repeat(16)[..]].concat(),
    );
    let input = recording.open(program.folder.path());
    assert_eq!(named(&input)[0], "stub<outer<_start");
    let cuts: Vec<_> = samples(&input).into_iter().map(|(_, stack)| stack.cut).collect();
    assert_eq!(cuts, [None, Some(Cut::BranchStackFull)]);
    assert!(!input.samples.summary.has_branches);
}

/// Go ends every stack with the address one byte into `runtime.goexit`.
#[test]
fn an_odd_return_address_on_x86_is_not_thumb() {
    if !have(&["x86_64-linux-gnu-gcc"]) {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let script = r"for name in before _start; do
            printf '.global %s\n.type %s, @function\n%s: nop; ret\n.size %s, 2\n' $name $name $name $name
        done | x86_64-linux-gnu-gcc -static -nostdlib -Wl,-Ttext=0x10000 -x assembler - -o program";
    shell(folder.path(), script);
    let mut recording = Recording::of(&folder.path().join("program"), 0);
    recording.0.sample_type = IP_TID | CALLCHAIN;
    recording.0.sample(USER, 0x10000, &[2, 0x10000, 0x10003]);
    assert_eq!(named(&recording.open(folder.path())), ["before<_start"]);
}
