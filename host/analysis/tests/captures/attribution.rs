//! Whose trace it is, when programs share their addresses.

use coretrail_encoder::Config;
use coretrail_format::records::TraceClock;

use crate::recording::*;

const SHELL: Program = Program {
    path: "/sh",
    entry: 0,
    functions: &[("shell", &[NOP, SVC, NOP, NOP, SVC, NOP, NOP, NOP])],
};
const WORK: Program = Program {
    path: "/work",
    entry: 2,
    functions: &[("leaf", &[NOP, RET]), ("start", &[bl(-2), NOP, SVC, NOP, NOP, NOP])],
};

#[test]
fn two_processes_are_told_apart_by_context_id_or_vmid() {
    for option in [Config::CONTEXT_ID, Config::VMID] {
        let mut recording = Recording::new(option);
        recording.exec(1, &SHELL);
        recording.exec(2, &WORK);
        recording.run(0, 1, &SHELL, &[0, 1], 2);
        recording.run(0, 2, &WORK, &[2, 0, 1], 3);
        recording.run(0, 1, &SHELL, &[2, 3, 4], 5);
        let counts = [("1 sh shell", 5, 1), ("2 work leaf", 2, 1), ("2 work start", 1, 1)];
        Analysis::of(recording.finish()).assert(&counts, &[]);
    }
}

#[test]
fn exec_inside_a_chunk_is_found_at_the_entry_point() {
    let mut recording = Recording::new(Config::CONTEXT_ID);
    recording.exec(1, &SHELL);
    recording.run(0, 1, &SHELL, &[0, 1], 2);
    // The shell comes back from a system call at the very address where the next program starts.
    recording.run(0, 1, &SHELL, &[2, 3, 4], 5);
    recording.exec(1, &WORK);
    recording.run(0, 1, &WORK, &[2, 0, 1, 3, 4], 5);
    recording.run(0, 1, &WORK, &[5, 6], 7);
    let counts = [("1 sh shell", 5, 1), ("1 work leaf", 2, 1), ("1 work start", 5, 1)];
    Analysis::of(recording.finish()).assert(&counts, &[]);
}

#[test]
fn a_thread_that_execs_on_another_cpu_comes_back_as_the_new_program() {
    let mut recording = Recording::new(Config::CONTEXT_ID);
    recording.exec(1, &SHELL);
    recording.switch(0, 1, false);
    recording.run(0, 1, &SHELL, &[0, 1], 2);
    recording.switch(0, 1, true);
    recording.switch(1, 1, false);
    recording.exec(1, &WORK);
    recording.run(1, 1, &WORK, &[2, 0, 1, 3, 4], 5);
    recording.switch(1, 1, true);
    recording.switch(0, 1, false);
    recording.run(0, 1, &WORK, &[5, 6], 7);
    let counts = [("1 sh shell", 2, 1), ("1 work leaf", 2, 1), ("1 work start", 5, 1)];
    Analysis::of(recording.finish()).assert(&counts, &[]);
}

#[test]
fn a_visit_to_a_cpu_that_runs_no_user_code_does_not_shift_the_exec() {
    let mut recording = Recording::new(Config::CONTEXT_ID);
    recording.exec(1, &SHELL);
    // Inside `execve`, the kernel moves the thread from CPU to CPU.
    recording.switch(0, 1, false);
    recording.switch(0, 1, true);
    recording.switch(1, 1, false);
    recording.exec(1, &WORK);
    recording.run(1, 1, &WORK, &[2, 0], 1);
    recording.switch(1, 1, true);
    recording.switch(0, 1, false);
    recording.run(0, 1, &WORK, &[1, 3, 4], 5);
    let counts = [("1 work leaf", 2, 1), ("1 work start", 3, 1)];
    Analysis::of(recording.finish()).assert(&counts, &[]);
}

#[test]
fn a_signal_before_a_static_program_execs_itself_is_not_taken_for_the_exec() {
    const BOX: Program = Program {
        path: "/box",
        entry: 0,
        functions: &[("main", &[NOP, SVC, NOP, NOP]), ("handler", &[RET]), ("rest", &[NOP; 1100])],
    };
    let mut recording = Recording::new(Config::CONTEXT_ID);
    recording.exec(1, &BOX);
    // Like the vDSO, this page is somewhere else after the `exec`.
    recording.map(1, &BOX);
    recording.sideband.maps[1].start += 0x1000;
    recording.sideband.maps[1].file_offset = 0x1000;
    recording.switch(0, 1, false);
    recording.run(0, 1, &BOX, &[0, 1], 2);
    recording.run(0, 1, &BOX, &[4, 1090], 1091);
    recording.switch(0, 1, true);
    recording.switch(1, 1, false);
    recording.exec(1, &BOX);
    recording.switch(1, 1, true);
    recording.switch(0, 1, false);
    let counts = [("1 box main", 2, 1), ("1 box handler", 1, 1), ("1 box rest", 1, 0)];
    Analysis::of(recording.finish()).assert(&counts, &[]);
}

#[test]
fn the_mapping_that_finds_room_for_a_static_pie_is_no_rival_to_the_real_one() {
    let mut recording = Recording::new(Config::CONTEXT_ID);
    recording.exec(1, &SHELL);
    recording.sideband.maps[0].start += 0x10;
    recording.map(1, &SHELL);
    recording.run(0, 1, &SHELL, &[0, 1], 2);
    Analysis::of(recording.finish()).assert(&[("1 sh shell", 2, 1)], &[]);
}

#[test]
fn trace_that_wrapped_past_an_exec_belongs_to_the_new_program() {
    let mut recording = Recording::new(Config::CONTEXT_ID);
    recording.exec(1, &SHELL);
    recording.switch(0, 1, false);
    recording.exec(1, &WORK);
    recording.run(0, 1, &WORK, &[5, 6], 7);
    recording.chunk(true);
    let analysis = Analysis::of(recording.finish());
    analysis.assert(&[("1 work start", 2, 0)], &["trace-lost"]);
    // CPU 1 shares the sink, but ran nothing that could be lost.
    assert_eq!(analysis.report.health.total().gap_count(), 1);
}

#[test]
fn without_context_ids_a_thread_is_named_only_if_no_other_can_have_run() {
    let record = |share_a_cpu: bool| {
        let mut recording = Recording::new(0);
        recording.exec(1, &SHELL);
        recording.exec(2, &WORK);
        recording.switch(0, 1, false);
        recording.run(0, 1, &SHELL, &[0, 1], 2);
        recording.switch(0, 1, true);
        let cpu = usize::from(!share_a_cpu);
        recording.switch(cpu as u32, 2, false);
        recording.run(cpu, 2, &WORK, &[5, 6], 7);
        Analysis::of(recording.finish())
    };
    record(false).assert(&[("1 sh shell", 2, 1), ("2 work start", 2, 0)], &[]);
    record(true).assert(&[], &["thread-unknown", "no-instructions"]);
}

fn plugins(options: u32) -> Recording {
    let mut recording = Recording::new(Config::CONTEXT_ID | options);
    recording.exec(1, &SHELL);
    recording.run(0, 1, &SHELL, &[0, 1], 2);
    recording.chunk(false);
    recording.run(0, 1, &SHELL, &[2, 3, 4], 5);
    recording.map(1, &WORK);
    recording.run(0, 1, &WORK, &[5, 6], 7);
    recording.chunk(false);
    recording.run(0, 1, &WORK, &[0, 1], 3);
    recording
}

#[test]
fn code_replaced_during_a_chunk_is_not_guessed_at() {
    let counts = [("1 sh shell", 2, 1), ("1 sh leaf", 2, 1)];
    Analysis::of(plugins(0).finish()).assert(&counts, &["mapping-ambiguous"]);
}

#[test]
fn timestamps_on_the_perf_clock_settle_which_code_ran() {
    let mut recording = plugins(Config::TIMESTAMPS);
    recording.push(&TraceClock { time_mult: 1, time_mask: u64::MAX, ..TraceClock::default() }, &[]);
    let counts = [("1 sh shell", 5, 1), ("1 sh start", 2, 0), ("1 sh leaf", 2, 1)];
    Analysis::of(recording.finish()).assert(&counts, &[]);
}

#[test]
fn calls_of_mmap_settle_which_code_ran_only_if_none_is_missing() {
    const OLD: Program =
        Program { path: "/old", entry: 0, functions: &[("old", &[NOP, SVC, NOP])] };
    const NEW: Program = Program { path: "/new", functions: &[("new", &[NOP, SVC, NOP])], ..OLD };
    let record = |is_whole: bool| {
        let mut recording = Recording::new(Config::CONTEXT_ID);
        recording.exec(1, &OLD);
        recording.call_mmap(1, &OLD, &[0, 1], is_whole);
        recording.call_mmap(1, &OLD, &[0, 1], true);
        recording.map(1, &NEW);
        // A loader runs this part from its own code. Here it cannot be told whose it is.
        recording.call_mmap(1, &NEW, &[1], true);
        recording.run(0, 1, &NEW, &[2], 3);
        Analysis::of(recording.finish())
    };
    record(true).assert(&[("1 old old", 4, 2), ("1 old new", 1, 0)], &["mapping-ambiguous"]);
    record(false).assert(&[], &["mapping-ambiguous", "no-instructions"]);
}
