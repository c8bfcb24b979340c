//! Which instructions end a block, and how.

use coretrail_decode::BranchKind::{self, Call, ExceptionReturn, Jump, Other, Return};
use coretrail_decode::Target::{self, Direct, Indirect, Next};
use coretrail_decode::{Block, Config, Decoder, Etm4Registers, FileOffset, Graph};

use crate::support::{Log, halves, hex, memory, registers, words};

type Ending = Option<(BranchKind, Target, bool)>;

const A64: &str = "82 00080000 30";
const A32: &str = "82 00080000 20";
const T32: &str = "83 00100000 20";

/// The block that an E atom runs, on a unit that traces WFI.
fn first_block(entry: &str, code: &[u8]) -> Block {
    let config = Config::ete(Etm4Registers { trcidr2: 1 << 31, ..registers() }).unwrap();
    let trace = hex(&format!("0000000000000000000000 80 0100 {entry} f7"));
    let mut graph = Graph::new();
    Decoder::new(&config).decode(&trace, &mut graph, &mut memory(code), &mut Log::default());
    graph.blocks()[0]
}

fn check(entry: &str, cases: &[(u32, &str, Ending)]) {
    for &(opcode, name, expected) in cases {
        let code = match (entry, opcode) {
            (T32, ..=0xffff) => halves(&[opcode as u16]),
            (T32, _) => halves(&[(opcode >> 16) as u16, opcode as u16]),
            _ => words(&[opcode]),
        };
        let branch = first_block(entry, &code).branch;
        let found = branch.map(|branch| (branch.kind, branch.target, branch.conditional));
        assert_eq!(found, expected, "{name}");
    }
}

fn always(kind: BranchKind, target: Target) -> Ending {
    Some((kind, target, false))
}

fn maybe(displacement: i32) -> Ending {
    Some((Jump, Direct(displacement), true))
}

#[test]
fn a64() {
    check(
        A64,
        &[
            (0x17ff_ffff, "b", always(Jump, Direct(-4))),
            (0x9400_0010, "bl", always(Call, Direct(64))),
            (0x5400_0050, "bc.eq", maybe(8)),
            (0xb5ff_ffc0, "cbnz", maybe(-8)),
            (0x3607_ffe0, "tbz", maybe(-4)),
            (0x7400_3fe0, "cbgt", maybe(-4)),
            (0xd71f_0801, "braa", always(Jump, Indirect)),
            (0xd63f_081f, "blraaz", always(Call, Indirect)),
            (0xd65f_0fff, "retab", always(Return, Indirect)),
            (0x5500_003f, "retaasppc", always(Return, Indirect)),
            (0xd69f_0bff, "eretaa", always(ExceptionReturn, Indirect)),
            (0xd503_3fdf, "isb", always(Other, Next)),
            (0xd503_207f, "wfi", always(Other, Next)),
            (0xd503_1000, "wfet", always(Other, Next)),
            (0xd523_3060, "tstart", always(Other, Next)),
            (0xd503_3f9f, "dsb", None),
            (0xd400_0001, "svc", None),
        ],
    );
}

#[test]
fn a32() {
    check(
        A32,
        &[
            (0x0aff_fffe, "beq", maybe(0)),
            (0xfb00_0000, "blx label", always(Call, Direct(10))),
            (0xe12f_ff33, "blx r3", always(Call, Indirect)),
            (0x112f_ff1e, "bxne lr", Some((Return, Indirect, true))),
            (0xe8bd_8010, "pop {r4, pc}", always(Return, Indirect)),
            (0xe49d_f004, "pop {pc}", always(Return, Indirect)),
            (0xe79f_f100, "ldr pc, [pc, r0, lsl 2]", always(Jump, Indirect)),
            (0xe08f_f100, "add pc, pc, r0, lsl 2", always(Jump, Indirect)),
            (0xe25e_f004, "subs pc, lr, 4", always(ExceptionReturn, Indirect)),
            (0xe160_006e, "eret", always(ExceptionReturn, Indirect)),
            (0xf8bd_0a00, "rfe", always(ExceptionReturn, Indirect)),
            (0xee07_0f95, "mcr p15, 0, r0, c7, c5, 4", always(Other, Next)),
            (0xe121_f000, "msr", None),
            (0xe710_f110, "sdiv", None),
            (0xf5d0_f000, "pld", None),
        ],
    );
}

#[test]
fn t32() {
    check(
        T32,
        &[
            (0xd1fe, "bne", maybe(0)),
            (0xb100, "cbz", maybe(4)),
            (0xf47f_affe, "bne.w", maybe(0)),
            (0xf7ff_bffe, "b.w", always(Jump, Direct(0))),
            (0xf000_f802, "bl", always(Call, Direct(8))),
            (0xf000_e802, "blx label", always(Call, Direct(8))),
            (0xf00f_c003, "le", maybe(0)),
            (0xf040_c003, "wls", maybe(8)),
            (0x4798, "blx r3", always(Call, Indirect)),
            (0xbd10, "pop {r4, pc}", always(Return, Indirect)),
            (0xe8bd_8ff0, "pop.w {.., pc}", always(Return, Indirect)),
            (0xf85d_fb04, "pop.w {pc}", always(Return, Indirect)),
            (0xe8df_f000, "tbb", always(Jump, Indirect)),
            (0xf3de_8f00, "eret", always(ExceptionReturn, Indirect)),
            (0xf3bf_8f6f, "isb", always(Other, Next)),
            (0xdf00, "svc", None),
            (0xf040_e001, "dls", None),
            (0xe89f_8001, "clrm", None),
        ],
    );
}

#[test]
fn a_t32_block_knows_its_instructions_and_its_it_block() {
    // itt eq; moveq.w r0, 0; bxeq lr
    let code = halves(&[0xbf04, 0xf04f, 0x0000, 0x4770]);
    let block = first_block(T32, &code);
    assert!(block.branch.unwrap().conditional);
    assert_eq!(block.instruction_offsets(&code).collect::<Vec<_>>(), [0, 2, 6].map(FileOffset));
}

#[test]
fn t32_blx_counts_from_a_word_boundary() {
    let block = first_block(T32, &halves(&[0xbf00, 0xf000, 0xe802]));
    assert_eq!(block.branch.unwrap().target, Direct(6));
}
