//! Instruction encodings, each with what it does to the flow.
//!
//! The plain ones are mostly near misses of branches, to catch a mask that is too wide.

use coretrail_decode::Isa;

/// What an instruction does to the flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Effect {
    Plain,
    SystemCall,
    Jump(Offset),
    Call(Offset),
    IndirectJump,
    IndirectCall,
    Return,
    ExceptionReturn,
    Barrier,
    /// A waypoint only on units with TRCIDR2.WFXMODE set.
    Wait,
    TransactionStart,
}

/// How a direct branch holds its target.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Offset {
    /// The lowest bit and the width of a count of words.
    A64(u32, u32),
    A32,
    /// BLX, to T32.
    A32Exchange,
    /// The width of a count of halfwords.
    Narrow(u32),
    /// CBZ and CBNZ, which reach only forwards.
    NarrowCompare,
    WideConditional,
    Wide,
    /// BLX, to A32.
    WideExchange,
}

impl Offset {
    /// The opcode bits that take a branch at `from` to `to`, if it reaches that far.
    pub fn bits(self, from: u64, to: u64) -> Option<u32> {
        let field = |base: u64, shift: u32, width: u32| {
            let units = to.wrapping_sub(base) as i64 >> shift;
            let reach = 1 << (width - 1);
            (-reach..reach).contains(&units).then_some(units as u32 & ((1 << width) - 1))
        };
        let wide = |units: u32| {
            let sign = units >> 23;
            let [j1, j2] = [22, 21].map(|bit| !(units >> bit ^ sign) & 1);
            sign << 26 | (units >> 11 & 0x3FF) << 16 | j1 << 13 | j2 << 11 | units & 0x7FF
        };
        match self {
            Self::A64(low, width) => field(from, 2, width).map(|units| units << low),
            Self::A32 => field(from + 8, 2, 24),
            Self::A32Exchange => field(from + 8, 1, 25).map(|units| units >> 1 | (units & 1) << 24),
            Self::Narrow(width) => field(from + 4, 1, width),
            Self::NarrowCompare => field(from + 4, 1, 8)
                .filter(|&units| units < 64)
                .map(|units| (units >> 5) << 9 | (units & 0x1F) << 3),
            Self::WideConditional => field(from + 4, 1, 20).map(|units| {
                let [j1, j2, sign] = [17, 18, 19].map(|bit| units >> bit & 1);
                sign << 26 | (units >> 11 & 0x3F) << 16 | j1 << 13 | j2 << 11 | units & 0x7FF
            }),
            Self::Wide => field(from + 4, 1, 24).map(wide),
            Self::WideExchange => field((from + 4) & !3, 1, 24).map(wide),
        }
    }

    pub fn exchanges(self) -> bool {
        matches!(self, Self::A32Exchange | Self::WideExchange)
    }
}

/// An encoding. A T32 opcode is a halfword, or two with the first on top.
#[derive(Clone, Copy, Debug)]
pub struct Form {
    pub opcode: u32,
    /// Bits that may take any value.
    pub free: u32,
    pub effect: Effect,
    pub conditional: bool,
    /// Only a core with ETE has it.
    pub armv9: bool,
}

const fn form(opcode: u32, free: u32, effect: Effect) -> Form {
    Form { opcode, free, effect, conditional: false, armv9: false }
}

pub const fn plain(opcode: u32, free: u32) -> Form {
    form(opcode, free, Effect::Plain)
}

const fn jump_if(opcode: u32, free: u32, offset: Offset) -> Form {
    Form { conditional: true, ..form(opcode, free, Effect::Jump(offset)) }
}

const fn armv9(form: Form) -> Form {
    Form { armv9: true, ..form }
}

/// The encodings of one instruction set.
pub struct Forms {
    pub plain: &'static [Form],
    pub conditional: &'static [Form],
    pub other: &'static [Form],
    pub returns: &'static [Form],
}

pub fn of(isa: Isa) -> &'static Forms {
    match isa {
        Isa::A64 => &A64,
        Isa::A32 => &A32,
        Isa::T32 => &T32,
    }
}

pub const A64_EXCEPTION_RETURNS: &[Form] = &[
    form(0xD69F_03E0, 0, Effect::ExceptionReturn), // ERET
    form(0xD69F_0BFF, 0x400, Effect::ExceptionReturn), // ERETAA
];

const A64: Forms = Forms {
    plain: &[
        plain(0xD503_201F, 0),           // NOP
        plain(0x9100_0000, 0x003F_FFFF), // ADD
        plain(0xF940_0000, 0x003F_FFFF), // LDR
        plain(0x1000_0000, 0xE0FF_FFFF), // ADR, ADRP
        plain(0x5800_0000, 0x00FF_FFFF), // LDR (literal)
        plain(0x3200_0000, 0x003F_03FF), // ORR
        plain(0xD503_3B9F, 0x20),        // DSB, DMB
        plain(0xD503_30FF, 0),           // SB
        plain(0xD503_233F, 0xC0),        // PACIASP, AUTIASP
        plain(0xD503_241F, 0xC0),        // BTI
        plain(0xD503_203F, 0),           // YIELD
        plain(0xD53B_D040, 0x1F),        // MRS
    ],
    conditional: &[
        jump_if(0x5400_0000, 0x17, Offset::A64(5, 19)), // B.cond, BC.cond
        jump_if(0x5400_0008, 0x03, Offset::A64(5, 19)),
        jump_if(0x3400_0000, 0x8100_001F, Offset::A64(5, 19)), // CBZ
        jump_if(0x3600_0000, 0x81F8_001F, Offset::A64(5, 14)), // TBZ
        armv9(jump_if(0x7400_0000, 0x807F_001F, Offset::A64(5, 9))), // CB<cc> (register)
        armv9(jump_if(0x7500_0000, 0x807F_801F, Offset::A64(5, 9))), // CB<cc> (immediate)
        armv9(jump_if(0x7400_8000, 0x007F_401F, Offset::A64(5, 9))), // CBB<cc>, CBH<cc>
    ],
    other: &[
        form(0x1400_0000, 0, Effect::Jump(Offset::A64(0, 26))),
        form(0x9400_0000, 0, Effect::Call(Offset::A64(0, 26))),
        form(0x9400_0000, 0, Effect::Call(Offset::A64(0, 26))),
        form(0x9400_0000, 0, Effect::Call(Offset::A64(0, 26))),
        form(0xD61F_0000, 0x1E0, Effect::IndirectJump), // BR
        form(0xD71F_0800, 0x5FF, Effect::IndirectJump), // BRAA
        form(0xD61F_081F, 0x5E0, Effect::IndirectJump), // BRAAZ
        form(0xD63F_0000, 0x1E0, Effect::IndirectCall), // BLR
        form(0xD73F_0800, 0x5FF, Effect::IndirectCall), // BLRAA
        form(0xD63F_081F, 0x5E0, Effect::IndirectCall), // BLRAAZ
        form(0xD503_3FDF, 0, Effect::Barrier),          // ISB
        form(0xD503_205F, 0x20, Effect::Wait),          // WFE, WFI
        form(0xD400_0001, 0x001F_FFE0, Effect::SystemCall),
        armv9(form(0xD503_1000, 0x2F, Effect::Wait)), // WFET, WFIT
        armv9(form(0xD523_3060, 0xF, Effect::TransactionStart)),
    ],
    returns: &[
        form(0xD65F_03C0, 0, Effect::Return),                  // RET
        form(0xD65F_0BFF, 0x400, Effect::Return),              // RETAA
        armv9(form(0x5500_001F, 0x003F_FFE0, Effect::Return)), // RETAASPPC
        armv9(form(0xD65F_0BE0, 0x40F, Effect::Return)),       // RETAASPPCR
    ],
};

/// All with the condition AL, which the generator replaces at times.
const A32: Forms = Forms {
    plain: &[
        plain(0xE320_F000, 0),           // NOP
        plain(0xE280_0000, 0x000F_7FFF), // ADD
        plain(0xE590_0000, 0x000F_7FFF), // LDR
        plain(0xE58D_F000, 0xFF),        // STR PC
        plain(0xE92D_C000, 0xFF),        // PUSH {.., LR, PC}
        plain(0xE8BD_4000, 0xFF),        // POP {.., LR}
        plain(0xE1A0_000F, 0x7000),      // MOV Rd, PC
        plain(0xE128_F000, 0x7),         // MSR
        plain(0xE328_F000, 0xFF),        // MSR (immediate)
        plain(0xE16F_0F10, 0x7007),      // CLZ
        plain(0xE180_0F90, 0x7007),      // STREX
        plain(0xE710_F010, 0x0007_0707), // SDIV
        plain(0xF5D0_F000, 0x0007_0FFF), // PLD
        plain(0xF57F_F04F, 0x10),        // DSB, DMB
    ],
    conditional: &[
        jump_if(0x0A00_0000, 0x7000_0000, Offset::A32),
        jump_if(0x8A00_0000, 0x5000_0000, Offset::A32),
    ],
    other: &[
        form(0xEA00_0000, 0, Effect::Jump(Offset::A32)),
        form(0xEB00_0000, 0, Effect::Call(Offset::A32)),
        form(0xEB00_0000, 0, Effect::Call(Offset::A32)),
        form(0xFA00_0000, 0, Effect::Call(Offset::A32Exchange)),
        form(0xFA00_0000, 0, Effect::Call(Offset::A32Exchange)),
        form(0xE12F_FF30, 0x7, Effect::IndirectCall), // BLX
        form(0xE12F_FF10, 0x7, Effect::IndirectJump), // BX
        form(0xE590_F000, 0x0007_0FFC, Effect::IndirectJump), // LDR PC
        form(0xE79F_F100, 0x7, Effect::IndirectJump), // LDR PC, [PC, Rm, LSL #2]
        form(0xE08F_F100, 0x7, Effect::IndirectJump), // ADD PC, PC, Rm, LSL #2
        form(0xE240_F000, 0x0007_00FF, Effect::IndirectJump), // SUB PC
        form(0xE890_8000, 0x0007_00FF, Effect::IndirectJump), // LDM {.., PC}
        form(0xF57F_F06F, 0, Effect::Barrier),        // ISB
        form(0xE320_F002, 1, Effect::Wait),           // WFE, WFI
        form(0xEF00_0000, 0xFF, Effect::SystemCall),
    ],
    returns: &[
        form(0xE12F_FF1E, 0, Effect::Return),    // BX LR
        form(0xE1A0_F00E, 0, Effect::Return),    // MOV PC, LR
        form(0xE8BD_8010, 0xFF, Effect::Return), // POP {.., PC}
        form(0xE49D_F004, 0, Effect::Return),    // LDR PC, [SP], #4
    ],
};

const T32: Forms = Forms {
    plain: &[
        plain(0xBF00, 0),                // NOP
        plain(0x2000, 0x1FFF),           // MOVS, CMP, ADDS, SUBS
        plain(0x6000, 0x1FFF),           // LDR, STR
        plain(0x4678, 0x7),              // MOV Rd, PC
        plain(0x4478, 0x7),              // ADD Rd, PC
        plain(0x4587, 0x38),             // CMP (high registers)
        plain(0xB500, 0xFF),             // PUSH {.., LR}
        plain(0xBC01, 0xFF),             // POP
        plain(0xB200, 0xFF),             // SXTH and its kin
        plain(0xF240_0000, 0x040F_77FF), // MOVW
        plain(0xF8D0_0000, 0x0007_7FFF), // LDR.W
        plain(0xF8D0_E000, 0x0007_0FFF), // LDR.W LR, whose second half looks like a B
        plain(0xF890_F000, 0x0007_0FFF), // PLD
        plain(0xE8BD_4010, 0xFF),        // POP.W {.., LR}
        plain(0xF3BF_8F4F, 0x10),        // DSB, DMB
        plain(0xF3AF_8000, 0),           // NOP.W
        plain(0xF3EF_8000, 0x0700),      // MRS
        plain(0xFB90_F0F0, 0x0007_0707), // SDIV
    ],
    conditional: &[
        jump_if(0xD000, 0x0700, Offset::Narrow(8)),
        jump_if(0xD800, 0x0500, Offset::Narrow(8)),
        jump_if(0xB100, 0x0807, Offset::NarrowCompare),
        jump_if(0xF000_8000, 0x01C0_0000, Offset::WideConditional),
        jump_if(0xF200_8000, 0x0140_0000, Offset::WideConditional),
    ],
    other: &[
        form(0xE000, 0, Effect::Jump(Offset::Narrow(11))),
        form(0xF000_9000, 0, Effect::Jump(Offset::Wide)),
        form(0xF000_D000, 0, Effect::Call(Offset::Wide)),
        form(0xF000_D000, 0, Effect::Call(Offset::Wide)),
        form(0xF000_C000, 0, Effect::Call(Offset::WideExchange)),
        form(0xF000_C000, 0, Effect::Call(Offset::WideExchange)),
        form(0x4780, 0x38, Effect::IndirectCall),      // BLX
        form(0x4700, 0x38, Effect::IndirectJump),      // BX
        form(0x4687, 0x38, Effect::IndirectJump),      // MOV PC
        form(0x4487, 0x38, Effect::IndirectJump),      // ADD PC
        form(0xE8DF_F000, 0x17, Effect::IndirectJump), // TBB, TBH
        form(0xF8D0_F000, 0x0007_0FFC, Effect::IndirectJump), // LDR.W PC
        form(0xF85F_F000, 0x0080_0FFC, Effect::IndirectJump), // LDR.W PC (literal)
        form(0xF850_F020, 0x0007_0007, Effect::IndirectJump), // LDR.W PC (register)
        form(0xF3BF_8F6F, 0, Effect::Barrier),         // ISB
        form(0xBF20, 0x10, Effect::Wait),              // WFE, WFI
        form(0xF3AF_8002, 1, Effect::Wait),
        form(0xDF00, 0xFF, Effect::SystemCall),
    ],
    returns: &[
        form(0x4770, 0, Effect::Return),         // BX LR
        form(0x46F7, 0, Effect::Return),         // MOV PC, LR
        form(0xBD00, 0xFF, Effect::Return),      // POP {.., PC}
        form(0xE8BD_8010, 0xFF, Effect::Return), // POP.W {.., PC}
        form(0xF85D_FB04, 0, Effect::Return),    // LDR PC, [SP], #4
    ],
};
