//! Small A64 programs to trace, and their ELF files.

/// Where every program is linked, as static programs are.
pub const BASE: u64 = 0x40_0000;
const TEXT: u64 = 0x100;

/// The instruction that does nothing.
pub const NOP: u32 = 0xd503_201f;
/// A return.
pub const RET: u32 = 0xd65f_03c0;
/// A call through X0.
pub const BLR: u32 = 0xd63f_0000;
/// A system call.
pub const SVC: u32 = 0xd400_0001;

/// A jump, by a number of instructions.
pub const fn b(by: i32) -> u32 {
    0x1400_0000 | by as u32 & 0x3ff_ffff
}

/// A call, by a number of instructions.
pub const fn bl(by: i32) -> u32 {
    b(by) | 1 << 31
}

/// A conditional jump, by a number of instructions.
pub const fn b_ne(by: i32) -> u32 {
    0x5400_0001 | (by as u32 & 0x7_ffff) << 5
}

/// The address of the instruction at `index`.
pub const fn at(index: usize) -> u64 {
    BASE + TEXT + 4 * index as u64
}

/// An ELF file of one segment, with a symbol table. `entry` is the index of an instruction.
pub fn elf(functions: &[(&str, &[u32])], entry: usize) -> Vec<u8> {
    fn put(file: &mut Vec<u8>, fields: &[(u64, usize)]) {
        fields.iter().for_each(|&(value, len)| file.extend(&value.to_le_bytes()[..len]));
    }
    let (mut names, mut symbols, mut index) = (vec![0], vec![0; 24], 0);
    for (name, code) in functions {
        let size = 4 * code.len() as u64;
        put(&mut symbols, &[(names.len() as u64, 4), (0x12, 2), (1, 2), (at(index), 8), (size, 8)]);
        names.extend(name.bytes().chain([0]));
        index += code.len();
    }
    let code = functions.iter().flat_map(|(_, code)| *code);
    let text: Vec<u8> = code.flat_map(|word| word.to_le_bytes()).collect();
    let lens = [&text, &symbols, &names].map(|part| part.len() as u64);
    let offsets = [TEXT, TEXT + lens[0], TEXT + lens[0] + lens[1], TEXT + lens.iter().sum::<u64>()];

    let mut file = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec();
    put(&mut file, &[(2, 2), (183, 2), (1, 4), (at(entry), 8), (64, 8), (offsets[3], 8), (0, 4)]);
    put(&mut file, &[64, 56, 1, 64, 4, 3].map(|value| (value, 2)));
    put(
        &mut file,
        &[
            (1, 4),
            (5, 4),
            (0, 8),
            (BASE, 8),
            (BASE, 8),
            (offsets[1], 8),
            (offsets[1], 8),
            (4096, 8),
        ],
    );
    file.resize(TEXT as usize, 0);
    file.extend([text, symbols, names, vec![0; 64]].concat());
    for (i, (kind, flags, address, link, size)) in
        [(1, 6, at(0), 0, 0), (2, 0, 0, 3, 24), (3, 0, 0, 0, 0)].into_iter().enumerate()
    {
        put(
            &mut file,
            &[(0, 4), (kind, 4), (flags, 8), (address, 8), (offsets[i], 8), (lens[i], 8)],
        );
        put(&mut file, &[(link, 4), (1, 4), (4, 8), (size, 8)]);
    }
    file
}
