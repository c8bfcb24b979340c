//! A piece of flow inside one function.

use coretrail_decode::FileOffset;

use super::role::Role;
use crate::{
    calls::{event::Call, moves::Move},
    profile::FunctionId,
};

/// Says how control leaves a leg. Calls and returns each have a bit of their own, because testing
/// bits is faster than the table of jumps that the compiler makes of several comparisons.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Departure {
    /// By a direct jump, or without a taken branch.
    Direct = 0,
    Indirect = 1,
    /// By a jump back to the function's first instruction.
    Loop = 2,
    ExceptionReturn = 3,
    Call = 4,
    Return = 8,
}

/// The code to which control has come. It has only two fields, so that it is passed in registers.
#[derive(Clone, Copy)]
pub(crate) struct Destination {
    /// From the top: one bit for [`Self::enters`], [`Self::home`] in 31 bits, and the function.
    packed: u64,
    pub role: Role,
}

impl Destination {
    const ENTERS: u64 = 1 << 63;

    #[inline]
    fn new(function: FunctionId, home: FunctionId, enters: bool, role: Role) -> Self {
        let enters = if enters { Self::ENTERS } else { 0 };
        Self { packed: enters | u64::from(home.0) << u32::BITS | u64::from(function.0), role }
    }

    /// Returns as much of the destination of a shortcut's step as the rules for such steps need.
    pub fn of_ordinary(call: Call, role: Role) -> Self {
        Self::new(call.function, call.function, call.entered, role)
    }

    #[inline]
    pub fn function(self) -> FunctionId {
        FunctionId(self.packed as u32)
    }

    /// The function in whose frame the code runs. For a cold part such as `f.cold`, this is the
    /// function that it was split from.
    pub fn home(self) -> FunctionId {
        FunctionId(((self.packed & !Self::ENTERS) >> u32::BITS) as u32)
    }

    /// Whether control has come to the function's first instruction.
    #[inline]
    pub fn enters(self) -> bool {
        self.packed & Self::ENTERS != 0
    }

    /// Notes that control came by a jump back to the start of `function`, which is no entry.
    #[inline]
    pub fn loop_in(&mut self, function: FunctionId) {
        if function == self.function() {
            self.packed &= !Self::ENTERS;
        }
    }
}

/// Instructions that ran one after the other in one function, without a call or a return between
/// them. Two legs and their path's counts must fit in a cache line, so the fields are small.
#[derive(Clone, Copy)]
pub(crate) struct Leg {
    /// The offset of the first block.
    pub(super) offset: FileOffset,
    /// The function and the counts, which include a taken branch that ends the leg. It changes no
    /// frame, but it is [marked](Move::marked) as if it entered one.
    pub run: Move,
    pub(super) home: FunctionId,
    /// The distance in bytes from `offset` to the end of the last block. That is even, so bit 0 says
    /// whether the last instruction is two bytes long, and not four.
    pub(super) extent: i16,
    pub role: Role,
    /// The [`Departure`] in bits 3 to 0, and the flags below.
    pub(super) flags: u8,
}

const _: () = assert!(size_of::<Leg>() == 24);

impl Leg {
    const DEPARTURE: u8 = 0b1111;
    /// The leg is in the kernel's image.
    pub(super) const KERNEL: u8 = 1 << 5;
    /// The leg begins at its image's entry point.
    pub(super) const STARTS_PROGRAM: u8 = 1 << 6;

    /// The leg is inlined code, or has the role [`Role::Inlined`]. A leg of inlined code follows one
    /// leg with that role for each function that it is in, outermost first.
    pub(super) const INLINED: u8 = 1 << 7;

    /// Fills unused places in tables. No step from it is ordinary.
    pub(super) const NONE: Self = Self {
        offset: FileOffset(0),
        run: Move::NOTHING,
        home: FunctionId(0),
        extent: 0,
        role: Role::Plain,
        flags: Departure::ExceptionReturn as u8,
    };

    /// Makes a leg of two instructions.
    #[cfg(test)]
    pub fn made_up(
        function: FunctionId,
        role: Role,
        offset: FileOffset,
        enters: bool,
        departure: Departure,
    ) -> Self {
        let run = Move::running(function, 2, true).marked(enters, role.is_stub());
        Self { offset, run, home: function, extent: 8, role, flags: departure as u8 }
    }

    #[inline]
    pub fn function(&self) -> FunctionId {
        self.run.function()
    }

    #[inline]
    pub fn destination(&self) -> Destination {
        Destination::new(self.function(), self.home, self.enters(), self.role)
    }

    #[inline]
    pub fn departure(&self) -> Departure {
        match self.flags & Self::DEPARTURE {
            0 => Departure::Direct,
            1 => Departure::Indirect,
            2 => Departure::Loop,
            4 => Departure::Call,
            8 => Departure::Return,
            _ => Departure::ExceptionReturn,
        }
    }

    #[inline]
    pub fn departs_by(&self, departure: Departure) -> bool {
        match departure {
            Departure::Call | Departure::Return => self.has(departure as u8),
            _ => self.flags & Self::DEPARTURE == departure as u8,
        }
    }

    /// Returns whether the departure is [`Departure::Direct`] or [`Departure::Indirect`].
    #[inline]
    pub fn jumps(&self) -> bool {
        !self.has(Self::DEPARTURE & !(Departure::Indirect as u8))
    }

    /// Returns whether the leg begins with its function's first instruction.
    #[inline]
    pub fn enters(&self) -> bool {
        self.run.entered()
    }

    /// Returns the offset after the last instruction.
    #[inline]
    pub fn end(&self) -> FileOffset {
        FileOffset(self.offset.0.wrapping_add_signed((self.extent & !1).into()))
    }

    /// Returns the offset of the last instruction.
    #[inline]
    pub fn last(&self) -> FileOffset {
        FileOffset(self.end().0.wrapping_sub(if self.extent & 1 != 0 { 2 } else { 4 }))
    }

    #[inline]
    pub fn is_kernel(&self) -> bool {
        self.has(Self::KERNEL)
    }

    /// Returns whether the leg only names an inlined function of the leg that follows.
    #[inline]
    pub fn names_inlined(&self) -> bool {
        self.role == Role::Inlined
    }

    pub fn starts_program(&self) -> bool {
        self.has(Self::STARTS_PROGRAM)
    }

    pub(super) fn set_departure(&mut self, departure: Departure) {
        self.flags = self.flags & !Self::DEPARTURE | departure as u8;
    }

    /// Returns this leg with `next` as a part of it, if the step between them changes no stack.
    #[inline]
    pub(super) fn joined(&self, next: &Self) -> Option<Self> {
        let stays = match self.departure() {
            Departure::Direct | Departure::Indirect => !next.enters(),
            departure => departure == Departure::Loop,
        };
        if !stays
            || self.function() != next.function()
            || (self.flags | next.flags) & Self::INLINED != 0
        {
            return None;
        }
        Some(Self {
            extent: i16::try_from(next.end().0.wrapping_sub(self.offset.0) as i64).ok()?
                | next.extent & 1,
            run: self.run.joined(next.run)?,
            flags: self.flags & !Self::DEPARTURE | next.flags & Self::DEPARTURE,
            ..*self
        })
    }

    #[inline]
    fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }
}

/// A leg as it ran.
#[derive(Clone, Copy)]
pub(crate) struct PlacedLeg {
    pub leg: Leg,
    /// The distance from its file offsets to its addresses.
    pub bias: u64,
}

impl PlacedLeg {
    pub(super) const NONE: Self = Self { leg: Leg::NONE, bias: 0 };

    /// Returns the address of the first block.
    #[inline]
    pub fn address(&self) -> u64 {
        self.leg.offset.0.wrapping_add(self.bias)
    }

    /// Returns the address after the last instruction.
    #[inline]
    pub fn end(&self) -> u64 {
        self.leg.end().0.wrapping_add(self.bias)
    }
}
