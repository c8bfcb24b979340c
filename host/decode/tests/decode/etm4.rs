//! ETMv4 and ETE.

use coretrail_decode::{Config, ConfigError, Etm4Registers, Protocol};

use crate::support::{etm4, flow, halves, hex, listing, registers, words};

const NOP: u32 = 0xd503_201f;

const PROGRAM: [u32; 9] = [
    NOP,         // 1000
    NOP,         // 1004
    0x5400_0061, // 1008 b.ne 1014
    0x9400_0004, // 100c bl 101c
    0x17ff_fffc, // 1010 b 1000
    NOP,         // 1014
    0xd61f_0000, // 1018 br x0
    NOP,         // 101c
    0xd65f_03c0, // 1020 ret
];

const SYNC: &str = "0000000000000000000000 80";
/// Address 0x1000, with the context EL0, AArch64, non-secure.
const ENTRY: &str = "82 00080000 30";

fn run(config: &Config, packets: &str) -> String {
    flow(config, &words(&PROGRAM), &format!("{SYNC} 0100 {ENTRY} {packets}"))
}

fn plain() -> Config {
    etm4(registers())
}

fn checked() -> Config {
    plain().with_code_checks(true)
}

fn ete() -> Config {
    Config::ete(registers()).unwrap()
}

fn speculating() -> Config {
    etm4(Etm4Registers { trcidr0: 0x0800_0ca1, trcidr8: 6, ..registers() })
}

fn with_return_stack() -> Config {
    etm4(Etm4Registers { trcconfigr: 1 << 12, ..registers() })
}

#[test]
fn atoms_follow_direct_branches_and_addresses_indirect_ones() {
    let packets = "fe    # N E E
                   9504  # 0x1010
                   f7    # E";
    assert_eq!(run(&plain(), packets), "1000-100c N, 100c-1010 E, 101c-1024 E, 1010-1014 E");
}

#[test]
fn an_exception_may_lie_inside_a_32_bit_thumb_instruction() {
    // These are NOP, LDM.W, NOP, and a POP.W that loads the PC.
    let code = halves(&[0xbf00, 0xe890, 0x001e, 0xbf00, 0xe8bd, 0x8010]);
    for config in [plain(), checked()] {
        for (halfwords, ran) in [(2, "1000-1006"), (5, "1000-1008")] {
            let trace = format!("{SYNC} 0100 83 00100000 20 061d 9b {halfwords:02x} 100000");
            let expected = format!("{ran}, exception 14 at {:x}", 0x1000 + 2 * halfwords);
            assert_eq!(flow(&config, &code, &trace), expected);
        }
    }
}

#[test]
fn an_exception_cuts_its_block() {
    assert_eq!(run(&plain(), "061d 9501  9507 f7"), "1000-1004, exception 14 at 1004, 101c-1024 E");
}

#[test]
fn only_committed_atoms_are_followed() {
    assert_eq!(run(&speculating(), "fe"), "");
    assert_eq!(run(&speculating(), "fe 2d02"), "1000-100c N, 100c-1010 E");
    // Seven are one more than the unit can hold.
    assert_eq!(run(&speculating(), "fe dc"), "1000-100c N");
}

#[test]
fn a_mispredict_flips_the_newest_atom_that_a_cancel_leaves() {
    let packets = "fe 9504  # N E E, 0x1010
                   0205     # a timestamp, which survives
                   2f02     # cancel two, and mispredict
                   f7 2d02";
    assert_eq!(run(&speculating(), packets), "1000-100c E, time 5, 1014-101c E");
}

#[test]
fn a_cycle_count_commits_unless_commopt_is_set() {
    assert_eq!(run(&speculating(), "da 17"), "1000-100c N, 100c-1010 E, 3 cycles");
    assert_eq!(run(&etm4(Etm4Registers { trcidr8: 6, ..registers() }), "da 17"), "3 cycles");
}

#[test]
fn elements_from_before_the_sync_point_are_committed_unseen() {
    let trace = format!("{SYNC} 010402 {ENTRY} f7 2d02");
    assert_eq!(flow(&speculating(), &words(&PROGRAM), &trace), "");
    assert_eq!(flow(&speculating(), &words(&PROGRAM), &format!("{trace} 2d01")), "1000-100c E");
}

#[test]
fn a_commit_of_more_than_was_sent_is_damage() {
    assert_eq!(run(&speculating(), "f7 2d02"), "1000-100c E, bad-packet at 1014");
}

#[test]
fn a_discard_breaks_the_flow_without_a_gap() {
    let packets = format!("da 2d01 0003 {SYNC} 0100 {ENTRY} f7 2d01");
    assert_eq!(run(&speculating(), &packets), "1000-100c N, on at 100c, 1000-100c E");
}

#[test]
fn the_return_stack_gives_the_target_that_the_trace_leaves_out() {
    assert_eq!(
        run(&with_return_stack(), "dc"),
        "1000-100c N, 100c-1010 E, 101c-1024 E, 1010-1014 E"
    );
    assert_eq!(run(&with_return_stack(), "ff"), "1000-100c E, 1014-101c E, empty-return-stack");
}

#[test]
fn decoding_resumes_at_the_address_after_missing_code() {
    assert_eq!(
        run(&plain(), "db 9540 ff 9507 f7"),
        "1000-100c E, 1014-101c E, no-image at 1100, 101c-1024 E"
    );
}

#[test]
fn decoding_resumes_at_the_sync_point_after_damage() {
    for (damage, gap) in [("08", "bad-packet"), ("0005", "overflow")] {
        let packets = format!("f7 {damage} 9507 f7 {SYNC} 0100 {ENTRY} f6");
        assert_eq!(run(&plain(), &packets), format!("1000-100c E, {gap} at 1014, 1000-100c N"));
    }
}

#[test]
fn padding_before_the_first_sync_point_is_no_gap() {
    let flow =
        |before| flow(&plain(), &words(&PROGRAM), &format!("{before} {SYNC} 0100 {ENTRY} f7"));
    assert_eq!(flow("70707000"), "1000-100c E");
    assert_eq!(flow("7070f700"), "unsynced, 1000-100c E");
}

#[test]
fn code_checks_catch_an_n_atom_on_an_unconditional_branch() {
    assert_eq!(run(&checked(), "d8"), "1000-100c N, code-mismatch at 100c");
    assert_eq!(run(&plain(), "d8"), "1000-100c N, disagreement at 100c, 100c-1010 N");
}

#[test]
fn code_checks_catch_an_address_that_the_branch_does_not_lead_to() {
    assert_eq!(run(&checked(), "f7 9505 f7"), "1000-100c E, 1014-101c E");
    assert_eq!(run(&checked(), "f7 9507 f7"), "1000-100c E, code-mismatch at 1014, 101c-1024 E");
    assert_eq!(run(&plain(), "f7 9507 f7"), "1000-100c E, redirect 1014 to 101c, 101c-1024 E");
}

#[test]
fn an_address_that_no_instruction_follows_is_no_mismatch() {
    let packets = format!("f7 {SYNC} 0100 9d 0c0a960880ffffff 04 85 0008000000000000 30 f6");
    assert_eq!(run(&checked(), &packets), "1000-100c E, on at 1014, 1000-100c N");
}

#[test]
fn code_checks_catch_an_exception_beyond_a_branch() {
    assert_eq!(run(&checked(), "061d 9504"), "code-mismatch at 1000, exception 14 at 1010");
}

#[test]
fn an_indirect_branch_without_a_target_is_always_a_gap() {
    assert_eq!(run(&plain(), "ff"), "1000-100c E, 1014-101c E, code-mismatch");
    assert_eq!(
        run(&plain(), "db 061d 9508"),
        "1000-100c E, 1014-101c E, code-mismatch, exception 14 at 1020"
    );
}

#[test]
fn a_source_address_passes_branches_that_were_not_taken() {
    assert_eq!(run(&ete(), "b403 f7"), "1000-100c N, 100c-1010 E, 101c-1024 E");
    assert_eq!(run(&ete().with_code_checks(true), "b401"), "code-mismatch at 1000");
}

#[test]
fn a_q_element_is_flow_only_if_one_path_fits() {
    assert_eq!(run(&plain(), "a5 05 03 f7"), "1000-100c E, 1014-101c E");
    assert_eq!(run(&plain(), "a5 02 02"), "1000-1008");
    assert_eq!(run(&plain(), "a5 07 04 f7"), "q Some(4) at 1000, 101c-1024 E");
    assert_eq!(run(&plain(), "af 9507 f7"), "q None at 1000, 101c-1024 E");
}

#[test]
fn the_instructions_of_a_failed_transaction_ran() {
    assert_eq!(
        run(&ete(), "0a f7 063170 9a07080000 f7"),
        "Transaction(Start), 1000-100c E, Transaction(Fail), 101c-1024 E"
    );
}

#[test]
fn without_a_context_the_state_is_assumed_and_a_stray_kernel_address_is_not_followed() {
    let packets = "9d 0c0a960880ffffff  # a kernel address
                   fa fc
                   9d 0008000000000000  # 0x1000
                   f7";
    assert_eq!(
        flow(&plain(), &words(&PROGRAM), &format!("{SYNC} 0100 {packets}")),
        "unsynced, EL0 AArch64 non-secure assumed, 1000-100c E"
    );
}

#[test]
fn the_listing_shows_whole_addresses_even_without_a_context() {
    let trace = hex(&format!("f7 {SYNC} 0100 9d540d4af676000000 9a30715ef6 9501 91 fb 08 55 "));
    assert_eq!(
        listing(&plain(), trace.chunks(3)),
        [
            "0 skipped 1 bytes without sync",
            "1 a-sync",
            "13 trace-info 0x0 speculative=0 cycle-threshold=0",
            "15 address 0x76f64a1b50",
            "24 address 0x76f65ee2c0",
            "29 address 0x76f65ee204",
            "31 address 0x76f65ee2c0",
            "32 atoms EEN",
            "33 bad-packet",
            "34 skipped 1 bytes without sync",
        ]
    );
}

#[test]
fn registers_give_the_protocol_or_a_refusal() {
    let ete = etm4(Etm4Registers { trcidr1: 0x4100_fff0, trcdevarch: 0x4771_5a13, ..registers() });
    assert_eq!((ete.protocol(), ete.to_string().as_str()), (Protocol::Ete, "ETE 1.1"));
    assert_eq!(plain().to_string(), "ETMv4.2");
    let loads = Etm4Registers { trcidr0: 0x6, trcconfigr: 0x2, ..registers() };
    assert_eq!(Config::etm4(loads), Err(ConfigError::DataTrace));
}
