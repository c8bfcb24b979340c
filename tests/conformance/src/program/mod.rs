//! Random programs: real opcodes in random order, with what each does to the flow.
//!
//! Nothing is computed. Whoever runs a program decides its conditions and indirect targets.

mod forms;

use coretrail_decode::Isa;
use coretrail_encoder::{Location, Random};

pub use forms::{Effect, Offset};
use forms::{Form, plain};

use crate::Code;

/// The privilege and the execution state that an image's code runs in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum World {
    User64,
    /// A32 and T32 functions that call each other.
    User32,
    Kernel,
}

#[derive(Clone, Copy, Debug)]
pub struct Instruction {
    pub location: Location,
    pub size: u64,
    pub effect: Effect,
    pub conditional: bool,
    /// The index of a direct branch's target.
    pub target: usize,
    opcode: u32,
    in_it_block: bool,
}

impl Instruction {
    pub fn end(&self) -> u64 {
        self.location.address + self.size
    }
}

/// Consecutive instructions, of which the last never falls through.
#[derive(Clone, Debug)]
pub struct Function {
    pub world: World,
    pub isa: Isa,
    pub instructions: std::ops::Range<usize>,
}

#[derive(Clone, Debug)]
struct Image {
    address: u64,
    bytes: Vec<u8>,
    /// The offset of some instruction.
    seam: usize,
}

#[derive(Clone, Debug, Default)]
pub struct Program {
    pub instructions: Vec<Instruction>,
    pub functions: Vec<Function>,
    images: Vec<Image>,
    armv9: bool,
}

impl Program {
    /// A kernel, a 64-bit executable with a library, and a 32-bit executable.
    pub fn new(random: &mut Random, armv9: bool) -> Self {
        let mut program = Self { armv9, ..Self::default() };
        // The second address puts the executable across a 4 GiB boundary.
        let executable = random.pick(&[0x40_0000, 0x55_FFFF_FF00, 0xAAAA_C123_0000]);
        program.add_image(random, World::Kernel, 0xFFFF_8000_8001_0000);
        program.add_image(random, World::User64, executable);
        program.add_image(random, World::User64, 0x76_F64A_0000);
        let executable = random.pick(&[0x100_8000, 0xF701_0000]);
        program.add_image(random, World::User32, executable);
        program
    }

    pub fn code(&self) -> Vec<Code<'_>> {
        self.images
            .iter()
            .map(|image| Code { address: image.address, bytes: &image.bytes })
            .collect()
    }

    /// The same code with each image cut in two, so that blocks and branches cross mappings.
    pub fn split_code(&self) -> Vec<Code<'_>> {
        let mut code = Vec::new();
        for Image { address, bytes, seam } in &self.images {
            code.push(Code { address: *address, bytes: &bytes[..*seam] });
            code.push(Code { address: address + *seam as u64, bytes: &bytes[*seam..] });
        }
        code
    }

    fn add_image(&mut self, random: &mut Random, world: World, address: u64) {
        let (first_function, first) = (self.functions.len(), self.instructions.len());
        let mut end = address;
        for index in 0..4 + random.below(6) {
            let isa = match world {
                World::User32 if index % 2 == 0 => Isa::A32,
                World::User32 => Isa::T32,
                _ => Isa::A64,
            };
            let padding = random.pick(&[1, 1, 1, 64, 4096, 0x3_0000]);
            let alignment = if isa == Isa::T32 { 2 } else { 4 };
            let start = (end + u64::from(random.below(padding))).next_multiple_of(alignment);
            end = self.add_function(random, world, isa, start);
        }
        self.aim_branches(random, first_function);

        // OpenCSD reads four bytes even for a narrow last instruction.
        let mut bytes = vec![0; (end - address) as usize + 4];
        for instruction in &self.instructions[first..] {
            let Instruction { location, size, opcode, .. } = *instruction;
            let opcode = if location.thumb && size == 4 { opcode.rotate_left(16) } else { opcode };
            bytes[(location.address - address) as usize..][..size as usize]
                .copy_from_slice(&opcode.to_le_bytes()[..size as usize]);
        }
        let seam =
            (random.pick(&self.instructions[first + 1..]).location.address - address) as usize;
        self.images.push(Image { address, bytes, seam });
    }

    /// Returns the address after the function.
    fn add_function(&mut self, random: &mut Random, world: World, isa: Isa, start: u64) -> u64 {
        let forms = forms::of(isa);
        let armv9 = self.armv9;
        let pick = |random: &mut Random, forms: &[Form]| loop {
            let form = random.pick(forms);
            if armv9 || !form.armv9 {
                break form;
            }
        };

        // Each form, and whether an IT instruction governs it.
        let mut body = Vec::new();
        if random.one_in(60) {
            body.extend((0..random.below(1500)).map(|_| (pick(random, forms.plain), false)));
        }
        for _ in 0..random.below(40) {
            let mut form = match random.below(20) {
                0..11 => pick(random, forms.plain),
                11..16 => pick(random, forms.conditional),
                16..19 => pick(random, forms.other),
                _ => pick(random, forms.returns),
            };
            let predicable = !form.conditional
                && !matches!(form.effect, Effect::SystemCall | Effect::Barrier | Effect::Wait);
            let predicated = predicable && random.one_in(4);
            if predicated && isa == Isa::A32 && form.opcode >> 28 == 0xE {
                form.opcode = form.opcode & 0x0FFF_FFFF | random.below(14) << 28;
                form.conditional = true;
            } else if predicated && isa == Isa::T32 {
                let before = random.below(4);
                let mask = (random.below(8) << 1 | 1) << (3 - before) & 0xF;
                body.push((plain(0xBF00 | random.below(14) << 4 | mask, 0), false));
                body.extend((0..before).map(|_| (pick(random, forms.plain), true)));
                form.conditional = true;
            }
            body.push((form, predicated && isa == Isa::T32));
        }
        let leaves_kernel = world == World::Kernel && random.one_in(2);
        let exits = if leaves_kernel { forms::A64_EXCEPTION_RETURNS } else { forms.returns };
        body.push((pick(random, exits), false));

        let first = self.instructions.len();
        let mut address = start;
        for (form, in_it_block) in body {
            let size = if isa == Isa::T32 && form.opcode <= 0xFFFF { 2 } else { 4 };
            self.instructions.push(Instruction {
                location: Location { address, thumb: isa == Isa::T32 },
                size,
                effect: form.effect,
                conditional: form.conditional,
                target: 0,
                opcode: form.opcode | random.bits() as u32 & form.free,
                in_it_block,
            });
            address += size;
        }
        self.functions.push(Function { world, isa, instructions: first..self.instructions.len() });
        address
    }

    /// Gives each direct branch of the newest image a target within its reach.
    fn aim_branches(&mut self, random: &mut Random, first_function: usize) {
        let functions = &self.functions[first_function..];
        for function in functions {
            for index in function.instructions.clone() {
                let branch = self.instructions[index];
                let (Effect::Jump(offset) | Effect::Call(offset)) = branch.effect else { continue };
                let aimed = (0..50).find_map(|_| {
                    let target = if matches!(branch.effect, Effect::Call(_)) || random.one_in(8) {
                        functions[random.below(functions.len() as u32) as usize].instructions.start
                    } else {
                        // Only a conditional branch may close a loop.
                        let std::ops::Range { start, end } = function.instructions;
                        let start = if branch.conditional { start } else { index + 1 };
                        start + random.below((end - start) as u32) as usize
                    };
                    let Instruction { location: to, in_it_block, .. } = self.instructions[target];
                    let bits = offset.bits(branch.location.address, to.address)?;
                    let exchanges = to.thumb != branch.location.thumb;
                    (exchanges == offset.exchanges() && !in_it_block).then_some((target, bits))
                });
                let branch = &mut self.instructions[index];
                if let Some((target, bits)) = aimed {
                    branch.target = target;
                    branch.opcode |= bits;
                } else {
                    branch.effect = Effect::Plain;
                    branch.opcode = match (function.isa, branch.size) {
                        (Isa::A64, _) => 0xD503_201F,
                        (Isa::A32, _) => 0xE320_F000,
                        (Isa::T32, 2) => 0xBF00,
                        (Isa::T32, _) => 0xF3AF_8000,
                    };
                }
            }
        }
    }
}
