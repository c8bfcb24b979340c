//! Reads the first part of a fuzz input that holds trace. It gives the protocol, the options, the
//! size of the pieces to feed, and the registers.

use coretrail_decode::{Config, Etm3Registers, Etm4Registers, Profile, Protocol};

use crate::{
    parts::{take, words},
    program,
};

pub const PROTOCOLS: [Protocol; 4] = [Protocol::Etm4, Protocol::Ete, Protocol::Etm3, Protocol::Ptm];

/// Returns a configuration for one of `protocols`, and the size of the pieces to feed.
pub fn read(mut part: &[u8], protocols: &[Protocol]) -> Option<(Config, usize)> {
    let [protocol, options, size] = take(&mut part).map(usize::from);
    let [trcconfigr, trcidr0, trcidr1, trcidr2, trcidr8, trcdevarch] =
        [(); 6].map(|()| u32::from_le_bytes(take(&mut part)));
    let etm4 = Etm4Registers { trcconfigr, trcidr0, trcidr1, trcidr2, trcidr8, trcdevarch };
    let etm3 = Etm3Registers { etmcr: trcconfigr, etmidr: trcidr0, etmccer: trcidr1 };
    let config = match protocols[protocol % protocols.len()] {
        Protocol::Etm3 => Config::etm3(etm3),
        Protocol::Ptm => Config::ptm(etm3),
        Protocol::Ete => Config::ete(etm4),
        _ => Config::etm4(etm4),
    };
    let config = config.ok().filter(|config| protocols.contains(&config.protocol()))?;
    let profile = if options & 2 == 0 { Profile::A } else { Profile::M };
    Some((config.with_profile(profile).with_code_checks(options & 1 != 0), size + 1))
}

/// Returns trace units that use `protocol`, each with its trace and its code.
pub fn seeds(protocol: Protocol) -> Vec<[Vec<u8>; 3]> {
    const SYNC: [u8; 6] = [0, 0, 0, 0, 0, 0x80];
    // The A32 code is `nop; nop; bne 1014; blx 1018; b 1000; bx r0`, and the T32 code is `nop; bx
    // lr`.
    const A32: [u32; 7] =
        [0xe320_f000, 0xe320_f000, 0x1a00_0001, 0xfa00_0001, 0xeaff_fffa, 0xe12f_ff10, 0x4770_bf00];
    let number = PROTOCOLS.iter().position(|&known| known == protocol).unwrap() as u8;
    let part = |registers: &[u32]| [&[number, 0, 2], &words(registers)[..]].concat();
    let legacy = |registers: [u32; 3], packets: &[u8]| {
        vec![[part(&registers), [&SYNC, packets].concat(), words(&A32)]]
    };
    match protocol {
        // The packets are an I-sync, atoms, a branch address and an exception.
        Protocol::Etm3 => legacy(
            [0, 0x410c_f250, 0x3440_08f2],
            b"\x08\x09\x00\x10\0\0\xc8\x8c\x8b\x90\x80\x80\x48\x1d\x84",
        ),
        Protocol::Ptm => legacy(
            [1 << 29, 0x411c_f312, 0x34c0_1ac2],
            b"\x08\x00\x10\0\0\x09\xb0\x72\x03\x8b\x50\x1d\x80\x42\x0f",
        ),
        _ => Vec::from(program::units().map(|unit| {
            let registers =
                [unit.trcconfigr, unit.trcidr0, unit.trcidr1, unit.trcidr2, unit.trcidr8, 0];
            [part(&registers), program::trace(unit), program::code()]
        })),
    }
}
