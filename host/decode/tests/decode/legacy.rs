//! ETMv3 and PTM.

use coretrail_decode::{Config, Etm3Registers};

use crate::support::{flow, words};

const NOP: u32 = 0xe320_f000;

const PROGRAM: [u32; 7] = [
    NOP,         // 1000
    NOP,         // 1004
    0x1a00_0001, // 1008 bne 1014
    0xfa00_0001, // 100c blx 1018
    0xeaff_fffa, // 1010 b 1000
    0xe12f_ff10, // 1014 bx r0
    0x4770_bf00, // 1018 T32: nop; bx lr
];

const SYNC: &str = "0000000000 80";

pub fn ptm(etmcr: u32) -> Config {
    Config::etm3(Etm3Registers { etmcr, etmidr: 0x411c_f312, etmccer: 0x34c0_1ac2 }).unwrap()
}

pub fn etm3(etmcr: u32) -> Config {
    Config::etm3(Etm3Registers { etmcr, etmidr: 0x410c_f250, etmccer: 0x3440_08f2 }).unwrap()
}

/// Starts with a periodic I-sync at 0x1000.
fn run_ptm(config: &Config, packets: &str) -> String {
    flow(config, &words(&PROGRAM), &format!("{SYNC} 08 00100000 09 {packets}"))
}

fn run_etm3(config: &Config, packets: &str) -> String {
    flow(config, &words(&PROGRAM), &format!("{SYNC} 08 09 00100000 {packets}"))
}

#[test]
fn a_ptm_branch_address_stands_for_an_atom_too() {
    let packets = "8c          # N E
                   8990808008  # 0x1010, A32
                   80          # E";
    assert_eq!(run_ptm(&ptm(0), packets), "on, 1000-100c N, 100c-1010 E, 1018-101c E, 1010-1014 E");
}

#[test]
fn a_ptm_return_stack_restores_the_instruction_set() {
    assert_eq!(
        run_ptm(&ptm(1 << 29), "b0 # N E E E"),
        "on, 1000-100c N, 100c-1010 E, 1018-101c E, 1010-1014 E"
    );
}

#[test]
fn a_waypoint_update_says_how_far_execution_came_before_an_exception() {
    let packets = "72 03    # 0x1004 has run
                   8b50 1d  # 0x1014, IRQ
                   80";
    assert_eq!(run_ptm(&ptm(0), packets), "on, 1000-1008, exception 14 at 1008, 1014-1018 E");
}

#[test]
fn a_ptm_branch_with_exception_number_0_is_no_exception() {
    let packets = "8b50 01  # 0x1014, non-secure
                   80";
    assert_eq!(run_ptm(&ptm(0), packets), "on, 1000-100c E, 1014-1018 E");
}

#[test]
fn ptm_1_0_timestamps_are_gray_coded() {
    let old = Config::ptm(Etm3Registers { etmidr: 0x411c_f301, ..Default::default() }).unwrap();
    assert_eq!(run_ptm(&old, "42 0f"), "on, time a");
    assert_eq!(run_ptm(&ptm(0), "42 0f"), "on, time f");
}

#[test]
fn etm3_has_an_atom_for_each_instruction() {
    assert_eq!(
        run_etm3(&etm3(0), "c8 8c # E E N, E E E"),
        "on, 1000-100c N, 100c-1010 E, 1018-101c E"
    );
    assert_eq!(run_etm3(&etm3(0), "88 # E E"), "on, 1000-1008");
}

#[test]
fn an_etm3_exception_can_cancel_the_last_instruction() {
    let after = |info| run_etm3(&etm3(0), &format!("88 8b90808048 {info} 84"));
    assert_eq!(after("1d"), "on, 1000-1008, exception 14 at 1008, 1014-1018 E");
    assert_eq!(after("3d"), "on, 1000-1004, exception 14 at 1004, 1014-1018 E");
}

#[test]
fn etm3_cycles_follow_the_block_that_took_them() {
    let packets = "a8  # three cycles
                   8c  # E E E, a cycle each";
    assert_eq!(run_etm3(&etm3(1 << 12), packets), "on, 3 cycles, 1000-100c E, 3 cycles");
}

#[test]
fn jazelle_is_a_gap() {
    assert_eq!(run_etm3(&etm3(0), "81c0808020 84"), "on, unsupported-isa at 1000");
}
