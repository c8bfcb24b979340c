//! Core names, by the implementer and part number in MIDR_EL1.

/// One `IIPPP name` per line, as text, which takes less room than a table of pointers.
const CORES: &str = "\
41c05 Cortex-A5\n41c07 Cortex-A7\n41c08 Cortex-A8\n41c09 Cortex-A9\n41c0d Cortex-A12
41c0e Cortex-A17\n41c0f Cortex-A15\n41d01 Cortex-A32\n41d02 Cortex-A34\n41d03 Cortex-A53
41d04 Cortex-A35\n41d05 Cortex-A55\n41d06 Cortex-A65\n41d07 Cortex-A57\n41d08 Cortex-A72
41d09 Cortex-A73\n41d0a Cortex-A75\n41d0b Cortex-A76\n41d0c Neoverse-N1\n41d0d Cortex-A77
41d0e Cortex-A76AE\n41d40 Neoverse-V1\n41d41 Cortex-A78\n41d42 Cortex-A78AE\n41d44 Cortex-X1
41d46 Cortex-A510\n41d47 Cortex-A710\n41d48 Cortex-X2\n41d49 Neoverse-N2\n41d4a Neoverse-E1
41d4b Cortex-A78C\n41d4c Cortex-X1C\n41d4d Cortex-A715\n41d4e Cortex-X3\n41d4f Neoverse-V2
41d80 Cortex-A520\n41d81 Cortex-A720\n41d82 Cortex-X4\n41d84 Neoverse-V3\n41d85 Cortex-X925
41d87 Cortex-A725\n41d8e Neoverse-N3\n430a1 ThunderX\n430af ThunderX2\n46001 A64FX
48d01 TaiShan-v110\n4e003 Denver 2\n4e004 Carmel\n51001 Oryon\n5104d Krait\n5106f Krait
51201 Kryo\n51205 Kryo\n51211 Kryo\n51800 Kryo 2xx Gold\n51801 Kryo 2xx Silver
51802 Kryo 3xx Gold\n51803 Kryo 3xx Silver\n51804 Kryo 4xx Gold\n51805 Kryo 4xx Silver
51c00 Falkor\n53001 Exynos-M1\n53002 Exynos-M3\n53003 Exynos-M4\n53004 Exynos-M5
c0ac3 AmpereOne";

/// The implementer and the part number, without the revision.
pub fn identity(midr: u64) -> u32 {
    (midr >> 12 & 0xff000 | midr >> 4 & 0xfff) as u32
}

pub fn name(midr: u64) -> String {
    let key = format!("{:05x} ", identity(midr));
    match CORES.lines().find_map(|line| line.strip_prefix(&key)) {
        Some(name) => name.into(),
        None => format!("implementer 0x{} part 0x{}", &key[..2], &key[2..5]),
    }
}

/// Ranks clusters on kernels that publish no capacity: in-order cores are the little ones.
pub fn is_out_of_order(midr: u64) -> bool {
    const IN_ORDER: [u32; 12] = [
        0x41c05, 0x41c07, 0x41d01, 0x41d02, 0x41d03, 0x41d04, 0x41d05, 0x41d46, 0x41d80, 0x51801,
        0x51803, 0x51805,
    ];
    !IN_ORDER.contains(&identity(midr))
}
