//! Runs the call frame instructions of one function, up to one address.

use gimli::{DwCfa, Reader, constants::*};

use super::{
    Slice,
    entries::{Common, Description, FrameSection},
    rules::{Base, Rule, Rules},
};
use crate::bytes::Bytes;

/// The most rows that `DW_CFA_remember_state` can hold. Compilers need one or two.
const MAX_REMEMBERED: usize = 64;
/// Android's runtime starts an expression with these operations, which push `DEX1` and drop it, to
/// say that the result is the address of the bytecode that is being interpreted.
const BYTECODE_MARKER: &[u8] = b"\x0cDEX1\x13";

#[derive(Clone, Default)]
struct Row {
    cfa_register: Option<u8>,
    cfa_offset: i64,
    /// If there is an expression, it replaces the register and the offset.
    cfa_expression: Option<Bytes>,
    registers: Vec<(u8, Rule)>,
}

impl Row {
    fn set(&mut self, register: u8, rule: Option<Rule>) {
        self.registers.retain(|(other, _)| *other != register);
        self.registers.extend(rule.map(|rule| (register, rule)));
    }
}

struct Interpreter<'a> {
    section: &'a FrameSection,
    common: &'a Common<'a>,
    location: u64,
    row: Row,
    /// The row after the instructions of the common entry, to which `DW_CFA_restore` goes back.
    initial: Row,
    remembered: Vec<Row>,
}

impl FrameSection {
    /// Returns the rules that hold at a link-time address.
    pub fn rules_at(&self, address: u64) -> Option<Rules> {
        let Description { common, instructions, start } = self.description_at(address)?;
        run(self, &common, instructions, start, address)
    }
}

/// Returns the rules at `address`, in the function that begins at `start`.
fn run(
    section: &FrameSection,
    common: &Common<'_>,
    instructions: Slice<'_>,
    start: u64,
    address: u64,
) -> Option<Rules> {
    let mut interpreter = Interpreter {
        section,
        common,
        location: start,
        row: Row::default(),
        initial: Row::default(),
        remembered: Vec::new(),
    };
    interpreter.run(common.instructions, address)?;
    interpreter.initial = interpreter.row.clone();
    interpreter.run(instructions, address)?;

    let Row { cfa_register, cfa_offset, cfa_expression, registers } = interpreter.row;
    let cfa = match cfa_expression {
        Some(expression) => Rule::Computed(expression),
        None => Rule::Value(Base::Register(cfa_register?), cfa_offset),
    };
    let bytecode = registers.iter().find_map(|(_, rule)| match rule {
        Rule::Computed(expression) if expression.starts_with(BYTECODE_MARKER) => Some(rule.clone()),
        _ => None,
    });
    let Common { return_column, is_signal, .. } = *common;
    Some(Rules { cfa, registers, return_column, is_signal, bytecode })
}

impl Interpreter<'_> {
    fn run(&mut self, mut instructions: Slice<'_>, address: u64) -> Option<()> {
        while !instructions.is_empty() && self.location <= address {
            self.instruction(&mut instructions)?;
        }
        Some(())
    }

    #[allow(non_upper_case_globals)]
    fn instruction(&mut self, from: &mut Slice<'_>) -> Option<()> {
        let byte = from.read_u8().ok()?;
        // Three opcodes hold their first operand in their low six bits.
        let opcode = DwCfa(if byte < 0x40 { byte } else { byte & 0xc0 });
        let factor = self.common.data_factor;
        let unsigned = |from: &mut Slice<'_>| Some(from.read_uleb128().ok()? as i64);
        let scaled = |from: &mut Slice<'_>| Some(unsigned(from)?.wrapping_mul(factor));
        let signed = |from: &mut Slice<'_>| Some(from.read_sleb128().ok()?.wrapping_mul(factor));
        let row = &mut self.row;
        match opcode {
            DW_CFA_advance_loc => self.advance((byte & 0x3f).into()),
            DW_CFA_advance_loc1 => self.advance(from.read_u8().ok()?.into()),
            DW_CFA_advance_loc2 => self.advance(from.read_u16().ok()?.into()),
            DW_CFA_advance_loc4 => self.advance(from.read_u32().ok()?.into()),
            DW_CFA_set_loc => self.location = self.section.address(from, self.common.encoding)?,

            DW_CFA_def_cfa | DW_CFA_def_cfa_sf | DW_CFA_def_cfa_register => {
                row.cfa_register = Some(register(from)?);
                row.cfa_expression = None;
                match opcode {
                    DW_CFA_def_cfa => row.cfa_offset = unsigned(from)?,
                    DW_CFA_def_cfa_sf => row.cfa_offset = signed(from)?,
                    _ => {}
                }
            }
            DW_CFA_def_cfa_offset => row.cfa_offset = unsigned(from)?,
            DW_CFA_def_cfa_offset_sf => row.cfa_offset = signed(from)?,
            DW_CFA_def_cfa_expression => row.cfa_expression = Some(self.section.expression(from)?),

            DW_CFA_remember_state if self.remembered.len() < MAX_REMEMBERED => {
                self.remembered.push(row.clone());
            }
            DW_CFA_restore_state => *row = self.remembered.pop()?,
            DW_CFA_GNU_args_size => from.skip_leb128().ok()?,
            // The last two say whether the return address is signed, which does not matter here.
            // Any signature is removed.
            DW_CFA_nop | DW_CFA_AARCH64_negate_ra_state | DwCfa(0x2c) => {}

            _ => {
                let target = if byte < 0x40 { register(from)? } else { byte & 0x3f };
                let rule = match opcode {
                    DW_CFA_offset | DW_CFA_offset_extended => {
                        Some(Rule::Saved(Base::Cfa, scaled(from)?))
                    }
                    DW_CFA_offset_extended_sf => Some(Rule::Saved(Base::Cfa, signed(from)?)),
                    DW_CFA_GNU_negative_offset_extended => {
                        Some(Rule::Saved(Base::Cfa, scaled(from)?.wrapping_neg()))
                    }
                    DW_CFA_val_offset => Some(Rule::Value(Base::Cfa, scaled(from)?)),
                    DW_CFA_val_offset_sf => Some(Rule::Value(Base::Cfa, signed(from)?)),
                    DW_CFA_register => Some(Rule::Value(Base::Register(register(from)?), 0)),
                    DW_CFA_expression => Some(Rule::SavedAt(self.section.expression(from)?)),
                    DW_CFA_val_expression => Some(Rule::Computed(self.section.expression(from)?)),
                    DW_CFA_undefined => Some(Rule::Undefined),
                    DW_CFA_same_value => None,
                    DW_CFA_restore | DW_CFA_restore_extended => {
                        let mut initial = self.initial.registers.iter();
                        initial.find(|(other, _)| *other == target).map(|(_, rule)| rule.clone())
                    }
                    _ => return None,
                };
                row.set(target, rule);
            }
        }
        Some(())
    }

    fn advance(&mut self, delta: u64) {
        self.location = self.location.saturating_add(delta.saturating_mul(self.common.code_factor));
    }
}

/// Reads a register's number. Numbers above 255 belong to registers that no sample has, so they can
/// all share one.
fn register(from: &mut Slice<'_>) -> Option<u8> {
    Some(from.read_uleb128().ok()?.try_into().unwrap_or(u8::MAX))
}
