//! Evaluates the DWARF expressions of call frame rules.

use gimli::{Encoding, EvaluationResult, Expression, Format, LittleEndian, Location, Value};

use super::{Slice, caller::Caller};
use crate::unwind::{Cut, Registers, memory::StackMemory};

/// The most operations that one expression may run, because an expression can loop.
const MAX_OPERATIONS: u32 = 256;

/// Returns the result of an expression. If there is a `cfa`, it is pushed first.
pub(super) fn evaluate(
    expression: &[u8],
    cfa: Option<u64>,
    registers: &Registers,
    memory: &StackMemory<'_>,
) -> Result<u64, Caller> {
    let encoding =
        Encoding { address_size: registers.roles.word, format: Format::Dwarf32, version: 4 };
    let mut evaluation = Expression(Slice::new(expression, LittleEndian)).evaluation(encoding);
    evaluation.set_max_iterations(MAX_OPERATIONS);
    if let Some(cfa) = cfa {
        evaluation.set_initial_value(cfa);
    }
    let register = |gimli::Register(number)| {
        let value = u8::try_from(number).ok().and_then(|number| registers.get(number));
        value.ok_or(Caller::Lost(Cut::MissingRegister))
    };
    let mut state = evaluation.evaluate();
    loop {
        state = match state.or(Err(Caller::Unknown))? {
            EvaluationResult::Complete => break,
            EvaluationResult::RequiresRegister { register: number, .. } => {
                evaluation.resume_with_register(Value::Generic(register(number)?))
            }
            EvaluationResult::RequiresMemory { address, size, .. } => {
                let value = memory.read(address, size).map_err(Caller::Lost)?;
                evaluation.resume_with_memory(Value::Generic(value))
            }
            _ => return Err(Caller::Unknown),
        };
    }
    match evaluation.as_result().first().map(|piece| piece.location) {
        Some(Location::Address { address }) => Ok(address),
        Some(Location::Register { register: number }) => register(number),
        _ => Err(Caller::Unknown),
    }
}
