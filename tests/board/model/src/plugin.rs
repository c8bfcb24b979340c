//! What QEMU calls, and how guest code is instrumented.

use std::error::Error;
use std::path::Path;
use std::sync::OnceLock;

use coretrail_board::Soc;
use coretrail_board::layout::{Component, Layout};

use crate::armv9::{self, MemoryAccess};
use crate::cpu::{Block, Mode};
use crate::machine::Machine;
use crate::qemu::{self, Entered, Translation};
use crate::ram::Ram;

/// The lowest address of kernel modules.
const MODULES_START: u64 = 0xFFFF_8000_0000_0000;

struct Plugin {
    machine: Machine,
    modules_end: u64,
}

static PLUGIN: OnceLock<Plugin> = OnceLock::new();

fn plugin() -> &'static Plugin {
    PLUGIN.get().expect("QEMU installs a plugin before it calls it")
}

/// Takes `ram=FILE`, `folder=FOLDER`, `soc=NAME`, `cpus=COUNT`, `modules-end=HEX` and
/// `slow-bus=true|false`.
pub fn install(arguments: &[String]) -> Result<(), Box<dyn Error>> {
    let argument = |name: &str| {
        let mut values =
            arguments.iter().filter_map(|text| text.strip_prefix(name)?.strip_prefix('='));
        values.next().ok_or_else(|| format!("the argument {name} is missing"))
    };
    let soc = Soc::from_name(argument("soc")?).ok_or("the chip is unknown")?;
    let layout =
        Layout::new(soc, argument("cpus")?.parse()?).ok_or("the CPU count is out of range")?;
    if soc == Soc::Armv9 {
        qemu::extensions::claim_registers()?;
    }
    let ram = Ram::map(Path::new(argument("ram")?))?;
    let machine = Machine::new(layout, ram, argument("slow-bus")?.parse()?);
    let modules_end = u64::from_str_radix(argument("modules-end")?, 16)?;
    let plugin = PLUGIN.get_or_init(|| Plugin { machine, modules_end });
    Ok(crate::truth::serve(&plugin.machine, Path::new(argument("folder")?))?)
}

pub fn translated(code: Translation) {
    let Plugin { machine, modules_end } = plugin();

    if machine.soc == Soc::Armv9 {
        (0..code.instructions())
            .filter(|&index| MemoryAccess::is_made_by(code.opcode(index)))
            .for_each(|index| code.watch_if_selected(index, machine.selected));
    } else if (MODULES_START..*modules_end).contains(&code.address()) {
        // The CoreSight drivers are modules, so no other code needs the cost of a memory callback.
        (0..code.instructions())
            .filter(|&index| is_word_access(code.opcode(index)))
            .for_each(|index| code.watch_accesses(index));
    }

    // The block is leaked, because QEMU does not say when it drops a single translation.
    let block: &'static Block = Box::leak(Box::new(Block::new(&code)));
    // An exception ends user code, so a vector matters even while the kernel is not followed.
    let kernel_only = block.mode == Mode::Kernel && block.vector.is_none();
    code.on_entry(if kernel_only { machine.follows_kernel } else { machine.follows }, block);
    if block.waypoint.is_some() {
        code.flag_before(code.instructions() - 1, machine.reached_waypoint);
    }
}

impl Entered for Block {
    fn entered(&'static self, cpu: usize) {
        plugin().machine.enter(cpu, self);
    }
}

pub fn soc() -> Soc {
    plugin().machine.soc
}

/// A CPU is about to execute the load or store that SPE has selected.
pub fn selected(cpu: usize, opcode: u32) {
    plugin().machine.sample_access(cpu, MemoryAccess::of(opcode));
}

pub fn read_system_register(cpu: usize, encoding: u16) -> u64 {
    plugin().machine.read_system_register(cpu, armv9::SystemRegister::of(encoding))
}

pub fn write_system_register(cpu: usize, encoding: u16, value: u64) {
    plugin().machine.write_system_register(cpu, armv9::SystemRegister::of(encoding), value);
}

pub fn accessed(physical: u64, store: bool) {
    if let Some((component, offset)) = Component::at(physical) {
        plugin().machine.access(component, offset, store);
    }
}

/// Whether this is a 32-bit LDR, STR or a related instruction.
fn is_word_access(opcode: u32) -> bool {
    opcode & 0xFE00_0000 == 0xB800_0000
}
