//! Fuzzes the demangling, the shortening and the matching of names. The input is one symbol.
//! It is also read as a mapping file of R8.

use coretrail_code::symbols::{JavaNames, demangle, is_form_of, shortened};

use crate::Target;

pub const TARGET: Target = Target { name: "names", run, seeds };

fn run(input: &[u8]) -> bool {
    let symbol = String::from_utf8_lossy(input);
    let name = demangle(&symbol);
    let short = shortened(&name);
    assert!(is_form_of(&short, &name), "{short} is not accepted for {name}");
    let mut java = JavaNames::default();
    let is_restored = java.add_mapping(&symbol).is_ok() && java.restored("a.b") != "a.b";
    name != symbol || is_restored
}

fn seeds() -> Vec<Vec<u8>> {
    let symbols = [
        "_ZN5UnionIJiEED2EvQoontu7trivialT_Entu7trivialNS_IJDpT0_EEEE",
        "_ZZ1fITkSt8integraliEDaT_ENKUlTyS1_E_clIiEEDaS1_.cold",
        "_Z1fIiQrQT__XplfL0p_Li1ERSt7same_asIS0_EEEDTcl1gfp_EES0_",
        "_ZNSt3mapISsSsSt4lessISsESaISt4pairIKSsSsEEEixERS3_@plt",
        "_ZN4core3ptr42drop_in_place$LT$alloc..string..String$GT$17h0123456789abcdefE",
        "app.Shop -> a:\n    1:4:int app.Cart.sum():10:13 -> b\n    1:4:void pay(int):20 -> b\n",
    ];
    symbols.map(Vec::from).into()
}
