//! The flow of an ignored address space is passed over, and all other flow stays as it was.

use coretrail_decode::{
    Address, Config, Event, FlatMemory, GapReason, ImageId, Memory, Region, Resume, SpaceId,
};

use crate::support::{Step, decode, etm4, hex, memory, registers, words};

/// A `RET` at 0x1000, which only the process with the context ID 1 has.
struct TwoProcesses {
    code: FlatMemory,
    ignores: bool,
}

impl Memory for TwoProcesses {
    fn select(&mut self, resume: &Resume) -> SpaceId {
        SpaceId(resume.context.context_id.unwrap())
    }

    fn locate(&mut self, space: SpaceId, address: Address) -> Option<Region> {
        self.code.locate(space, address).filter(|_| space == SpaceId(1))
    }

    fn code(&mut self, image: ImageId) -> &[u8] {
        self.code.code(image)
    }

    fn ignores(&mut self, space: SpaceId) -> bool {
        self.ignores && space != SpaceId(1)
    }
}

fn is_gap(step: &Step) -> bool {
    matches!(step, Step::Event(Event::Gap(gap)) if gap.reason == GapReason::NoImage)
}

fn run(config: &Config, trace: &[u8], ignores: bool, piece: usize) -> (Vec<Step>, usize) {
    let mut memory = TwoProcesses { code: memory(&words(&[0xd65f_03c0])), ignores };
    let mut steps = decode(config, &mut memory, trace.chunks(piece));
    let gaps = steps.iter().filter(|step| is_gap(step)).count();
    let is_foreign =
        |step: &_| matches!(step, Step::Event(Event::Resume { space: SpaceId(2), .. }));
    steps.retain(|step| !is_gap(step) && !is_foreign(step));
    (steps, gaps)
}

#[test]
fn an_ignored_space_has_one_gap_for_each_visit() {
    let config =
        etm4(coretrail_decode::Etm4Registers { trcconfigr: 1 << 6 | 1 << 11, ..registers() });
    let context = |id: u8| format!("81 b0 {id:02x}000000");
    // Each round is an E atom, and then the address 0x1000.
    let rounds = "f7 9500 ".repeat(50);
    // The last address of a visit is where the next context begins.
    let visits =
        format!("{} {rounds} {} {rounds} 0205 {rounds} 061d 9500 9500", context(1), context(2));
    let trace = hex(&format!("0000000000000000000000 80 0100 9a 00080000 {}", visits.repeat(3)));
    let (expected, gaps) = run(&config, &trace, false, trace.len());
    assert_eq!(expected.iter().filter(|step| matches!(step, Step::Block { .. })).count(), 150);
    assert_eq!(gaps, 300);
    for piece in [1, 77, trace.len()] {
        assert_eq!(run(&config, &trace, true, piece), (expected.clone(), 3));
    }
}
