//! Turns instructions into text for people to read. The trace decoder does not depend on this,
//! because it classifies branches itself.

use std::{
    cell::{OnceCell, RefCell},
    fmt::Write,
    ops::Range,
    sync::RwLock,
};

use capstone::{
    Capstone,
    arch::{self, BuildsCapstone, BuildsCapstoneExtraMode, BuildsCapstoneSyntax},
};
use coretrail_code::{
    elf::{ElfAddress, ElfMachine},
    images::Image,
    symbols::CodeEncoding,
};
use coretrail_decode::{FileOffset, Isa};
use coretrail_input::Input;
use rustc_hash::FxHashMap;

/// So many bytes hold the address and the name of most targets.
const ROOM_FOR_A_TARGET: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
enum InstructionSet {
    A64,
    A32,
    T32,
    X86_64,
    X86,
}

/// One instruction, or one unit of data in the code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Disassembled {
    /// Its length in bytes.
    pub len: u64,
    /// The mnemonic and the operands.
    pub text: String,
    /// Whether it is an Arm branch with a condition of its own.
    pub conditional: bool,
}

/// What is known of an instruction without its text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// Its length in bytes.
    pub len: u64,
    /// Whether it is an Arm branch with a condition of its own.
    pub conditional: bool,
}

/// Returns whether an A64 instruction is `CBZ`, `CBNZ`, `TBZ`, `TBNZ`, or `B.cond` or `BC.cond` with a
/// condition that can fail.
fn is_conditional_a64(word: u32) -> bool {
    word & 0x7c00_0000 == 0x3400_0000 || word >> 24 == 0x54 && word & 0xf < 14
}

/// The text that disassemblers have made. Capstone and demangling are slow, and programs repeat
/// themselves.
#[derive(Default)]
pub struct KnownInstructions {
    /// The text of A64 instructions, without any address that they lead to.
    words: RwLock<FxHashMap<u32, Disassembled>>,
    /// The demangled form of each name.
    names: RwLock<FxHashMap<String, String>>,
}

impl KnownInstructions {
    /// Names an offset as `function` or `function+0x10`.
    pub(crate) fn symbolic(&self, image: &Image, offset: FileOffset) -> Option<String> {
        let mut text = String::new();
        self.function_at(image, offset)?.append_place(offset, &mut text);
        Some(text)
    }

    fn function_at(&self, image: &Image, offset: FileOffset) -> Option<NamedFunction> {
        let symbol = image.symbols().at(offset)?;
        let known = self.names.read().ok()?.get(&symbol.name).cloned();
        let name = known.or_else(|| {
            let name = symbol.demangled().into_owned();
            self.names.write().ok()?.insert(symbol.name.clone(), name.clone());
            Some(name)
        })?;
        Some(NamedFunction { name, extent: image.symbols().extent_at(offset)? })
    }
}

struct NamedFunction {
    name: String,
    extent: Range<FileOffset>,
}

impl NamedFunction {
    fn append_place(&self, offset: FileOffset, text: &mut String) {
        text.push_str(&self.name);
        if let within @ 1.. = offset.0 - self.extent.start.0 {
            // Writing to a string cannot fail.
            _ = write!(text, "+{within:#x}");
        }
    }
}

/// An A64 instruction that holds a distance from its own address.
struct Relative {
    /// The instruction with a distance of 0.
    form: u32,
    target: u64,
}

impl Relative {
    fn of(word: u32, address: u64) -> Option<Self> {
        let field =
            |low: u32, bits: u32| i64::from((word << (32 - low - bits)) as i32 >> (32 - bits));
        let (bits, target) = if word & 0x1f00_0000 == 0x1000_0000 {
            // ADR counts bytes, and ADRP counts pages.
            let shift = if word >> 31 == 0 { 0 } else { 12 };
            let distance = field(5, 19) << 2 | i64::from(word >> 29 & 3);
            (0x60ff_ffe0, (address >> shift).wrapping_add_signed(distance) << shift)
        } else {
            let (low, len) = match word {
                // B and BL, CBZ and CBNZ, TBZ and TBNZ, B.cond and BC.cond, and the load of a literal.
                _ if word & 0x7c00_0000 == 0x1400_0000 => (0, 26),
                _ if word & 0x7e00_0000 == 0x3400_0000 => (5, 19),
                _ if word & 0x7e00_0000 == 0x3600_0000 => (5, 14),
                _ if word & 0xff00_0000 == 0x5400_0000 => (5, 19),
                _ if word & 0x3b00_0000 == 0x1800_0000 => (5, 19),
                _ => return None,
            };
            (((1 << len) - 1) << low, address.wrapping_add_signed(field(low, len) * 4))
        };
        Some(Self { form: word & !bits, target })
    }
}

/// Disassembles the code of one image.
pub struct Disassembler<'a> {
    image: &'a Image,
    /// The instruction set to assume where neither a mapping symbol nor the trace gives one.
    usual: InstructionSet,
    engines: [OnceCell<Option<Capstone>>; 5],
    known: Option<&'a KnownInstructions>,
    /// This keeps the names of targets if nothing is shared.
    own: KnownInstructions,
    /// The function of the last branch that stayed in its own, as most do.
    function: RefCell<Option<NamedFunction>>,
}

impl<'a> Disassembler<'a> {
    /// Makes a disassembler for `image`, which belongs to `input`.
    pub fn new(image: &'a Image, input: &Input) -> Self {
        let device = input.device.machine.as_str();
        let usual = match image.machine() {
            Some(ElfMachine::X86_64) => InstructionSet::X86_64,
            Some(ElfMachine::X86) => InstructionSet::X86,
            Some(ElfMachine::Arm) => InstructionSet::T32,
            None if device == "x86_64" => InstructionSet::X86_64,
            None if device.starts_with("armv") => InstructionSet::T32,
            _ => InstructionSet::A64,
        };
        let (engines, own, function) = Default::default();
        Self { image, usual, engines, known: None, own, function }
    }

    /// Makes it share its work with other disassemblers.
    pub fn sharing(self, known: &'a KnownInstructions) -> Self {
        Self { known: Some(known), ..self }
    }

    /// Returns the instruction or the data at `offset`, or `None` if the image has no bytes there.
    /// `isa` is the instruction set that ran nearby, and is used for code without mapping symbols.
    pub fn at(&self, offset: FileOffset, isa: Option<Isa>) -> Option<Disassembled> {
        let code = self.code_at(offset)?;
        let Some(set) = self.set_at(offset, isa) else { return Some(raw(".word", code, 4)) };
        Some(self.recall_or_decode(set, code, offset).unwrap_or_else(|| match set {
            InstructionSet::X86_64 | InstructionSet::X86 => raw(".byte", code, 1),
            InstructionSet::T32 if code.get(1).is_none_or(|&high| high < 0xe8) => {
                raw(".inst.n", code, 2)
            }
            _ => raw(".inst", code, 4),
        }))
    }

    /// Does the same as [`Self::at`] without making the text, which for A64 takes nearly all the time.
    pub fn shape_at(&self, offset: FileOffset, isa: Option<Isa>) -> Option<Shape> {
        match (self.set_at(offset, isa), self.code_at(offset)?.first_chunk()) {
            (Some(InstructionSet::A64), Some(&word)) => {
                Some(Shape { len: 4, conditional: is_conditional_a64(u32::from_le_bytes(word)) })
            }
            _ => self.at(offset, isa).map(|it| Shape { len: it.len, conditional: it.conditional }),
        }
    }

    fn code_at(&self, offset: FileOffset) -> Option<&'a [u8]> {
        self.image.code()?.get(usize::try_from(offset.0).ok()?..).filter(|code| !code.is_empty())
    }

    /// Returns `None` for data.
    fn set_at(&self, offset: FileOffset, isa: Option<Isa>) -> Option<InstructionSet> {
        Some(match (self.image.symbols().encoding_at(offset), isa) {
            (Some(CodeEncoding::Data), _) => return None,
            (Some(CodeEncoding::A64), _) | (None, Some(Isa::A64)) => InstructionSet::A64,
            (Some(CodeEncoding::A32), _) | (None, Some(Isa::A32)) => InstructionSet::A32,
            (Some(CodeEncoding::T32), _) | (None, Some(Isa::T32)) => InstructionSet::T32,
            (None, None) => self.usual,
        })
    }

    fn recall_or_decode(
        &self,
        set: InstructionSet,
        code: &[u8],
        offset: FileOffset,
    ) -> Option<Disassembled> {
        let word = code.first_chunk().map(|&bytes| u32::from_le_bytes(bytes));
        let word = word.filter(|_| set == InstructionSet::A64);
        let address = self.image.shown_address(offset);
        let Some((word, KnownInstructions { words: known, .. })) = word.zip(self.known) else {
            return Some(self.with_target(self.decode(set, code, address)?, offset));
        };
        let relative = Relative::of(word, address);
        let form = relative.as_ref().map_or(word, |it| it.form);
        // A target and its name may follow, and growing the text would take as long as all the rest.
        let with_room = |it: &Disassembled| {
            let room = if relative.is_some() { ROOM_FOR_A_TARGET } else { 0 };
            Disassembled { text: String::with_capacity(it.text.len() + room) + &it.text, ..*it }
        };
        let recalled = known.read().ok()?.get(&form).map(with_room);
        let mut decoded = recalled.or_else(|| {
            let mut decoded = self.decode(set, &form.to_le_bytes(), 0)?;
            if relative.is_some() {
                decoded.text.truncate(decoded.text.rfind('#')?);
            }
            known.write().ok()?.insert(form, decoded.clone());
            Some(decoded)
        })?;
        let Some(Relative { target, .. }) = relative else { return Some(decoded) };
        // Capstone writes the smallest numbers in decimal.
        match target {
            0..=9 => write!(decoded.text, "#{target}").ok()?,
            _ => write!(decoded.text, "#{target:#x}").ok()?,
        }
        Some(self.with_target(decoded, offset))
    }

    fn decode(&self, set: InstructionSet, code: &[u8], address: u64) -> Option<Disassembled> {
        let engine = self.engines[set as usize].get_or_init(|| engine(set)).as_ref()?;
        let decoded = engine.disasm_count(&code[..code.len().min(16)], address, 1).ok()?;
        let instruction = decoded.first()?;
        let (mnemonic, operands) =
            (instruction.mnemonic()?, instruction.op_str().unwrap_or_default());
        let conditional = is_conditional_branch(mnemonic);
        let text = format!("{mnemonic:<7} {operands}").trim_end().to_owned();
        Some(Disassembled { len: instruction.len() as u64, text, conditional })
    }

    /// Adds the name of the target, if the instruction at `offset` is a direct branch.
    fn with_target(&self, mut decoded: Disassembled, offset: FileOffset) -> Disassembled {
        let Some(target) = self.target(&decoded) else { return decoded };
        let mut own = self.function.borrow_mut();
        let mut other = None;
        let mut function = own.as_ref().filter(|it| it.extent.contains(&target));
        if function.is_none() {
            let found = self.known.unwrap_or(&self.own).function_at(self.image, target);
            let is_own = found.as_ref().is_some_and(|it| it.extent.contains(&offset));
            let place = if is_own { &mut *own } else { &mut other };
            *place = found;
            function = place.as_ref();
        }
        if let Some(function) = function {
            decoded.text.push_str(" <");
            function.append_place(target, &mut decoded.text);
            decoded.text.push('>');
        }
        decoded
    }

    fn target(&self, Disassembled { text, conditional, .. }: &Disassembled) -> Option<FileOffset> {
        let mnemonic = text.split(' ').next().unwrap_or_default();
        let is_branch = *conditional
            || ["b", "b.w", "bl", "blx", "callq", "calll"].contains(&mnemonic)
            || mnemonic.starts_with('j');
        let last = text.rsplit(' ').next().filter(|_| is_branch)?.trim_start_matches('#');
        let address = u64::from_str_radix(last.strip_prefix("0x")?, 16).ok()?;
        Some(self.image.file_offset(ElfAddress(address)).unwrap_or(FileOffset(address)))
    }
}

fn engine(set: InstructionSet) -> Option<Capstone> {
    let arm = |mode| {
        Capstone::new()
            .arm()
            .mode(mode)
            .extra_mode([arch::arm::ArchExtraMode::V8].into_iter())
            .build()
    };
    let x86 = |mode| Capstone::new().x86().mode(mode).syntax(arch::x86::ArchSyntax::Att).build();
    match set {
        InstructionSet::A64 => Capstone::new().arm64().mode(arch::arm64::ArchMode::Arm).build(),
        InstructionSet::A32 => arm(arch::arm::ArchMode::Arm),
        InstructionSet::T32 => arm(arch::arm::ArchMode::Thumb),
        InstructionSet::X86_64 => x86(arch::x86::ArchMode::Mode64),
        InstructionSet::X86 => x86(arch::x86::ArchMode::Mode32),
    }
    .ok()
}

fn raw(directive: &str, code: &[u8], len: usize) -> Disassembled {
    let bytes = &code[..len.min(code.len())];
    let digits: String = bytes.iter().rev().map(|byte| format!("{byte:02x}")).collect();
    Disassembled {
        len: bytes.len() as u64,
        text: format!("{directive:<7} 0x{digits}"),
        conditional: false,
    }
}

fn is_conditional_branch(mnemonic: &str) -> bool {
    const CONDITIONS: [&str; 16] = [
        "eq", "ne", "hs", "cs", "lo", "cc", "mi", "pl", "vs", "vc", "hi", "ls", "ge", "lt", "gt",
        "le",
    ];
    let mnemonic = mnemonic.trim_end_matches(".w");
    let has_condition =
        |stem| mnemonic.strip_prefix(stem).is_some_and(|rest| CONDITIONS.contains(&rest));
    ["cbz", "cbnz", "tbz", "tbnz"].contains(&mnemonic)
        || ["b.", "bc.", "b", "bl", "bx", "blx"].into_iter().any(has_condition)
}

#[cfg(test)]
mod tests {
    use coretrail_code::images::{ImageSearch, Images};
    use coretrail_input::model::InputKind;

    use super::*;

    fn disassemble(machine: &str, isa: Option<Isa>, code: &[u8]) -> (u64, String, bool) {
        let mut input = Input::new(InputKind::Capture, Images::new(ImageSearch::default()));
        input.device.machine = machine.into();
        let id = input.images.add("//anon".into(), Vec::new());
        input.images.embed(id, code.to_vec().into());
        let decoded =
            Disassembler::new(input.images.get(id), &input).at(FileOffset(0), isa).unwrap();
        (decoded.len, decoded.text, decoded.conditional)
    }

    #[test]
    fn each_instruction_set_is_read() {
        let a64 = 0x5400_0101_u32.to_le_bytes();
        assert_eq!(disassemble("aarch64", None, &a64), (4, "b.ne    #0x20".into(), true));
        let a32 = 0x012f_ff1e_u32.to_le_bytes();
        assert_eq!(disassemble("aarch64", Some(Isa::A32), &a32), (4, "bxeq    lr".into(), true));
        assert_eq!(disassemble("armv7l", None, &[0x70, 0x47]), (2, "bx      lr".into(), false));
        assert_eq!(
            disassemble("x86_64", None, &[0x48, 0x89, 0xe5]),
            (3, "movq    %rsp, %rbp".into(), false)
        );
    }

    #[test]
    fn the_quick_ways_to_read_an_instruction_agree_with_the_full_one() {
        let words = (0..20_000_u32).map(|index| index.wrapping_mul(0x9e37_79b9));
        let code: Vec<u8> = words.flat_map(|word| [word.to_le_bytes(); 2].concat()).collect();
        let mut input = Input::new(InputKind::Capture, Images::new(ImageSearch::default()));
        let id = input.images.add("//anon".into(), Vec::new());
        input.images.embed(id, code.clone().into());
        let known = KnownInstructions::default();
        let [alone, sharing] = [(); 2].map(|()| Disassembler::new(input.images.get(id), &input));
        let sharing = sharing.sharing(&known);
        for offset in (0..code.len() as u64).step_by(4).map(FileOffset) {
            let decoded = alone.at(offset, None).unwrap();
            assert_eq!(sharing.at(offset, None).as_ref(), Some(&decoded));
            // Capstone does not know `BC.cond`.
            if !decoded.text.starts_with(".inst   0x54") {
                let shape = Shape { len: decoded.len, conditional: decoded.conditional };
                assert_eq!(alone.shape_at(offset, None), Some(shape), "{}", decoded.text);
            }
        }
        assert!(known.words.read().unwrap().len() > 1000);
    }

    #[test]
    fn bytes_that_are_not_an_instruction_are_shown_raw() {
        assert_eq!(
            disassemble("aarch64", None, &[0xff; 4]),
            (4, ".inst   0xffffffff".into(), false)
        );
    }
}
