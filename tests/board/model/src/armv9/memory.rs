//! Translates virtual addresses through the guest's page tables, which have four levels and pages
//! of 4 KiB.

use crate::qemu::Register;
use crate::ram::Ram;

const PAGE: u64 = 4096;
/// The bits of a descriptor or a TTBR that hold an address.
const ADDRESS: u64 = 0xFFFF_FFFF_F000;

/// Returns the physical address of `address` on the calling CPU, if it is mapped.
pub fn translate(ram: Ram, address: u64) -> Option<u64> {
    let root = if address >> 55 & 1 == 0 { Register::Ttbr0 } else { Register::Ttbr1 };
    let mut table = root.read() & ADDRESS;
    for shift in [39, 30, 21, 12] {
        let descriptor = ram.double_word(table + 8 * (address >> shift & 0x1FF))?;
        table = descriptor & ADDRESS;
        match descriptor & 3 {
            3 if shift > 12 => {}
            1 | 3 => return Some(table >> shift << shift | address & ((1 << shift) - 1)),
            _ => break,
        }
    }
    None
}

/// Writes to a buffer that the driver has mapped.
pub fn write(ram: Ram, mut address: u64, mut bytes: &[u8]) {
    while !bytes.is_empty() {
        let (in_page, rest) = bytes.split_at(bytes.len().min((PAGE - address % PAGE) as usize));
        ram.write(translate(ram, address).expect("the driver maps its buffer"), in_page);
        (address, bytes) = (address + in_page.len() as u64, rest);
    }
}
