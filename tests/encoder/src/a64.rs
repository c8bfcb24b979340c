//! Which A64 instructions get an atom.

use crate::{Kind, Location, Waypoint};

/// What an opcode says about a waypoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Branch {
    /// The instruction's kind.
    pub kind: Kind,
    /// Whether it may fall through.
    pub conditional: bool,
    /// Whether it writes the link register.
    pub link: bool,
    /// Where it goes when taken, if the opcode says.
    pub target: Option<u64>,
}

impl Branch {
    /// The waypoint for this instruction at `address`, given that `next` ran after it.
    ///
    /// `None` means that it cannot lead there, so something came between the two.
    #[inline]
    pub fn executed(&self, address: u64, next: u64) -> Option<Waypoint> {
        let following = address.wrapping_add(4);
        let taken = self.target.is_none_or(|target| target == next);
        (taken || self.conditional && next == following).then(|| Waypoint {
            kind: self.kind,
            conditional: self.conditional,
            taken,
            link: self.link.then_some(Location::a64(following)),
            next: Location::a64(next),
        })
    }
}

/// Classifies the instruction at `address`, for a unit that does not trace WFI and WFE.
pub fn classify(opcode: u32, address: u64) -> Option<Branch> {
    let direct = |lowest_bit: u32, width: u32, conditional, link| {
        let words = (opcode << (32 - lowest_bit - width)) as i32 >> (32 - width);
        let target = Some(address.wrapping_add_signed(i64::from(words) * 4));
        Some(Branch { kind: Kind::Direct, conditional, link, target })
    };
    let other = |kind, link, target| Some(Branch { kind, conditional: false, link, target });
    match opcode >> 24 {
        0x14..=0x17 => direct(0, 26, false, false), // B
        0x94..=0x97 => direct(0, 26, false, true),  // BL
        0x54 | 0x34 | 0x35 | 0xB4 | 0xB5 => direct(5, 19, true, false), // B.cond, CBZ, CBNZ
        0x36 | 0x37 | 0xB6 | 0xB7 => direct(5, 14, true, false), // TBZ, TBNZ
        0x74 | 0x75 | 0xF4 | 0xF5 => direct(5, 9, true, false), // CB<cc>
        0x55 if opcode & 0x00C0_001F == 0x1F => other(Kind::Indirect, false, None), // RETAASPPC
        0xD6 | 0xD7 if opcode >> 16 & 0x1F == 0x1F => match opcode >> 21 & 7 {
            0 | 2 => other(Kind::Indirect, false, None), // BR, RET
            1 => other(Kind::Indirect, true, None),      // BLR
            4 => other(Kind::ExceptionReturn, false, None),
            _ => None,
        },
        0xD5 if opcode & !0xF00 == 0xD503_30DF => {
            other(Kind::Barrier, false, Some(address.wrapping_add(4))) // ISB
        }
        _ => None,
    }
}

/// Whether this is SVC, HVC or SMC. These get no atom: an exception follows them.
pub fn is_system_call(opcode: u32) -> bool {
    opcode & 0xFFE0_001C == 0xD400_0000 && opcode & 3 != 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn targets_are_sign_extended() {
        let target = |opcode| classify(opcode, 0x1000).and_then(|branch| branch.target);
        assert_eq!(target(0x17FF_FFFF), Some(0xFFC)); // b .-4
        assert_eq!(target(0x54FF_FFC1), Some(0xFF8)); // b.ne .-8
        assert_eq!(target(0x3607_FFE0), Some(0xFFC)); // tbz w0, #0, .-4
        assert_eq!(target(0xB400_0040), Some(0x1008)); // cbz x0, .+8
        assert_eq!(classify(0xD503_201F, 0), None); // nop
    }

    #[test]
    fn a_branch_leads_only_to_its_successors() {
        let branch = classify(0xB400_0040, 0x1000).unwrap();
        let taken = |next| branch.executed(0x1000, next).map(|waypoint| waypoint.taken);
        assert_eq!([taken(0x1008), taken(0x1004), taken(0x2000)], [Some(true), Some(false), None]);
    }
}
