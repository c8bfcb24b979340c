use coretrail_format::records::{Fork, Switch, ThreadExit};

use super::*;

fn map(time: u64, pid: u32, start: u64, len: u64, image: u32) -> Map {
    Map { time, pid, start, len, file_offset: 0, image }
}

fn comm(time: u64, tid: u32, name: &str, exec: bool) -> Comm {
    Comm { time, pid: tid, tid, name: name.into(), exec }
}

/// Returns the image and the file offset of `address`.
fn lookup(tasks: &Tasks, tid: u32, time: u64, address: u64) -> Option<(u32, u64)> {
    let view = tasks.view(tasks.thread_at(tid, time), time);
    let mapping = tasks.resolve(view, Address(address))?;
    Some((mapping.image.0, mapping.offset_of(Address(address)).0))
}

fn shell_runs_a_program() -> Tasks {
    Tasks::new(&Sideband {
        comms: vec![comm(30, 2, "work", true), comm(0, 1, "sh", false)],
        forks: vec![Fork { time: 10, pid: 2, tid: 2, parent_pid: 1, parent_tid: 1 }],
        maps: vec![
            map(31, 2, 0x1000, 0x100, 2),
            map(20, 1, 0x1080, 0x10, 1),
            map(0, 1, 0x1000, 0x1000, 0),
            map(0, KERNEL_PID, 0xf000, 0x100, 9),
        ],
        exits: vec![ThreadExit { time: 40, pid: 2, tid: 2 }],
        ..Sideband::default()
    })
}

#[test]
fn a_later_mapping_covers_only_its_own_addresses_and_only_from_then_on() {
    let tasks = shell_runs_a_program();
    assert_eq!(lookup(&tasks, 1, 19, 0x1084), Some((0, 0x84)));
    assert_eq!(lookup(&tasks, 1, 20, 0x1084), Some((1, 4)));
    assert_eq!(lookup(&tasks, 1, 20, 0x1090), Some((0, 0x90)));
    let thread = tasks.thread_at(1, 0);
    let both = tasks.resolve_during(tasks.view(thread, 0), tasks.view(thread, 99), Address(0x1084));
    assert_eq!(both.iter().map(|mapping| mapping.image.0).collect::<Vec<_>>(), [0, 1]);
}

#[test]
fn fork_copies_the_maps_and_exec_drops_them() {
    let tasks = shell_runs_a_program();
    assert_eq!(lookup(&tasks, 2, 25, 0x1084), Some((0, 0x84)));
    assert_eq!(lookup(&tasks, 2, 35, 0x1084), Some((2, 0x84)));
    assert_eq!(lookup(&tasks, 2, 35, 0x1800), None);
    assert_eq!(lookup(&tasks, 2, 35, 0xf010), Some((9, 0x10)));
    let names = tasks.holders(2, &(0..=99)).iter().map(|&id| tasks.thread(id).name.as_str());
    assert_eq!(names.collect::<Vec<_>>(), ["sh", "work"]);
    assert!(tasks.has_handover(&(29..=30)) && !tasks.has_handover(&(30..=99)));
}

#[test]
fn a_thread_that_calls_exec_is_known_by_both_its_ids() {
    let born = |tid| Fork { time: 10, pid: 1, tid, parent_pid: 1, parent_tid: 1 };
    let tasks = Tasks::new(&Sideband {
        comms: vec![comm(0, 1, "sh", false), comm(30, 1, "work", true)],
        forks: vec![born(2), born(3)],
        maps: vec![map(0, 1, 0x1000, 0x100, 0), map(31, 1, 0x1000, 0x100, 1)],
        exits: [1, 3].map(|tid| ThreadExit { time: 20, pid: 1, tid }).into(),
        ..Sideband::default()
    });
    assert_eq!(lookup(&tasks, 2, 25, 0x1000), Some((0, 0)));
    assert_eq!(tasks.thread_at(2, 35), tasks.thread_at(1, 35));
    assert_eq!([2, 3].map(|tid| lookup(&tasks, tid, 35, 0x1000)), [Some((1, 0)), Some((0, 0))]);
    assert_eq!(tasks.survivors(50).comms, [comm(0, 1, "work", false)]);
}

#[test]
fn exec_may_move_its_first_mapping_down_or_map_one_page_twice() {
    let first_stays = |second| {
        let maps = vec![map(2, 1, 0x5000, 0x1000, 0), map(3, 1, second, 0x1000, 0)];
        let comms = vec![comm(1, 1, "work", true)];
        lookup(&Tasks::new(&Sideband { comms, maps, ..Sideband::default() }), 1, 9, 0x5000)
            .is_some()
    };
    assert_eq!([0x1000, 0x9000].map(first_stays), [false, true]);
}

#[test]
fn survivors_leave_out_what_has_exited() {
    let tasks = Tasks::new(&shell_runs_a_program().survivors(50));
    assert_eq!(tasks.threads().count(), 1);
    assert_eq!(lookup(&tasks, 1, 0, 0x1084), Some((1, 4)));
    assert_eq!(lookup(&tasks, 1, 0, 0x1090), Some((0, 0x90)));
}

#[test]
fn a_switch_out_alone_still_makes_a_run() {
    let switch = |time, tid, out| Switch { time, cpu: 0, pid: tid, tid, out };
    let switches = vec![switch(5, 1, true), switch(6, 2, false), switch(9, 2, true)];
    let tasks = Tasks::new(&Sideband { switches, ..Sideband::default() });
    let tids = |window| tasks.schedule.on(0, &window).iter().map(|run| run.tid).collect::<Vec<_>>();
    assert_eq!(tids(0..=99), [1, 2]);
    assert_eq!(tids(7..=8), [2]);
    assert!(tids(10..=99).is_empty());
}

#[test]
fn a_kernel_map_of_every_address_ends_where_the_process_has_its_own() {
    let maps = vec![map(0, KERNEL_PID, 0, u64::MAX, 0), map(0, 7, 0x1000, 0x1000, 1)];
    let tasks = Tasks::new(&Sideband { maps, ..Sideband::default() });
    let view = tasks.view(tasks.thread_at(7, 0), 0);
    let kernel = tasks.resolve(view, Address(0x3000)).unwrap();
    assert_eq!((kernel.image.0, kernel.start), (0, Address(0x2000)));
}
