//! Finds the code through which an arm64 kernel with KPTI is entered and left.
//!
//! That code lies outside the kernel's text, and runs at an alias whose address depends on the
//! kernel's version and configuration. Most kernels have a symbol for neither, so both are read from
//! the instructions themselves.

/// Each table of vectors has 16 entries of 128 bytes. Only the second half, for EL0, is filled.
const TABLE_BYTES: u64 = 0x800;
const FIRST_EL0_VECTOR: u64 = 0x400;
/// `msr tpidrro_el0, x30`, with which each of those vectors frees a register.
const VECTOR_START: u32 = 0xd51b_d07e;

/// The trampoline is aligned to at least this, and the code after its tables is no longer.
const PAGE: u64 = 4096;
/// Older kernels keep it just before `_etext`, and newer ones after the read-only data.
const SEARCHED_BEFORE: u64 = 256 << 10;
const SEARCHED_AFTER: u64 = 64 << 20;
/// `ret_to_user` loads the alias within this many instructions.
const RETURN_INSTRUCTIONS: u64 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Trampoline {
    /// Where its bytes can be read.
    pub address: u64,
    /// Where it runs.
    pub alias: u64,
    /// The offset of the code that returns to EL0.
    pub exit: u64,
}

impl Trampoline {
    /// `word` reads the kernel's memory. The other two arguments are addresses of symbols.
    pub fn find(word: &dyn Fn(u64) -> Option<u32>, etext: u64, ret_to_user: u64) -> Option<Self> {
        let instructions =
            (0..RETURN_INSTRUCTIONS).map_while(|index| word(ret_to_user + 4 * index));
        let (constant, is_base) = loaded_alias(&instructions.collect::<Vec<_>>())?;
        let is_table =
            |at: u64| word(at + FIRST_EL0_VECTOR) == Some(VECTOR_START) && word(at) == Some(0);
        let first = etext.checked_sub(SEARCHED_BEFORE)? / PAGE * PAGE;
        let mut pages = (first..etext.checked_add(SEARCHED_AFTER)?).step_by(PAGE as usize);
        let address = pages.find(|&page| is_table(page))?;
        let exit = (0..).map(|index| index * TABLE_BYTES).find(|at| !is_table(address + at))?;
        Some(Self { address, alias: if is_base { constant } else { constant - exit }, exit })
    }

    pub fn len(&self) -> u64 {
        (self.exit + 1).next_multiple_of(PAGE)
    }
}

/// Finds the first kernel address that is loaded by MOVN and two MOVK instructions. Returns it, and
/// whether it is the start of the alias. It is if an ADRP follows, which begins to add the offset of
/// the exit. Otherwise it includes that offset.
fn loaded_alias(instructions: &[u32]) -> Option<(u64, bool)> {
    const MOVE_MASK: u32 = 0xffe0_0000;
    const MOVES: [u32; 3] = [0x92c0_0000, 0xf2a0_0000, 0xf280_0000];
    let moves =
        instructions.windows(4).find(|it| (0..3).all(|at| it[at] & MOVE_MASK == MOVES[at]))?;
    let [high, middle, low] = [0, 1, 2].map(|at| u64::from(moves[at] >> 5 & 0xffff));
    let is_adrp = moves[3] & 0x9f00_0000 == 0x9000_0000;
    Some((!high << 32 | middle << 16 | low, is_adrp))
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT_END: u64 = 0xffff_8000_8100_0000;
    const RET_TO_USER: u64 = 0xffff_8000_8001_1000;

    /// A kernel with `tables` at `address`, whose `ret_to_user` loads 0xffff_fbff_fddf_a000.
    fn find(address: u64, tables: u64, after_moves: u32) -> Option<Trampoline> {
        let code = [0xd503_201f, 0x92c0_801d, 0xf2bf_bbfd, 0xf294_001d, after_moves];
        let word = |at: u64| {
            let in_tables = at.checked_sub(address).filter(|&at| at < tables * TABLE_BYTES);
            Some(match in_tables.map(|at| at % TABLE_BYTES) {
                Some(FIRST_EL0_VECTOR) => VECTOR_START,
                Some(_) => 0,
                None => *code.get((at.wrapping_sub(RET_TO_USER) / 4) as usize).unwrap_or(&1),
            })
        };
        Trampoline::find(&word, TEXT_END, RET_TO_USER)
    }

    #[test]
    fn the_alias_is_found_whether_or_not_the_constant_includes_the_exit() {
        let (adrp, branch) = (0x9000_001e, 0xd61f_03a0);
        let address = TEXT_END + (9 << 20);
        let found = |alias| Some(Trampoline { address, alias, exit: 0x2000 });
        assert_eq!(find(address, 4, adrp), found(0xffff_fbff_fddf_a000));
        assert_eq!(find(address, 4, branch), found(0xffff_fbff_fddf_8000));
    }

    #[test]
    fn an_old_kernel_has_one_table_inside_its_text_and_another_has_none() {
        let found = find(TEXT_END - 0x3000, 1, 0).unwrap();
        assert_eq!((found.address, found.exit, found.len()), (TEXT_END - 0x3000, 0x800, 0x1000));
        assert_eq!(find(TEXT_END, 0, 0), None);
    }
}
