//! What `tests/board/qemu/trace-extensions.patch` adds to the plugin interface. The functions are
//! looked up by name, so that the same plugin also loads in the stock QEMU.

use std::ffi::{CStr, c_uint, c_void};
use std::sync::OnceLock;

type Read = extern "C" fn(c_uint, u16) -> u64;
type Write = extern "C" fn(c_uint, u16, u64);

struct Functions {
    set_ppi: extern "C" fn(c_uint, c_uint, bool),
    system_counter: extern "C" fn(c_uint) -> u64,
}

static FUNCTIONS: OnceLock<Functions> = OnceLock::new();

/// # Safety
///
/// `F` must be the type of a pointer to the function `name`.
unsafe fn find<F>(name: &CStr) -> Result<F, &'static str> {
    // SAFETY: the name is a C string.
    let address: *mut c_void = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
    if address.is_null() {
        return Err("this QEMU lacks the patch for the Armv9 board");
    }
    // SAFETY: the caller vouches for the type.
    Ok(unsafe { std::mem::transmute_copy(&address) })
}

/// Gives the CPUs ETE, TRBE and SPE, and has QEMU pass their registers to [`crate::plugin`].
pub fn claim_registers() -> Result<(), &'static str> {
    extern "C" fn read(cpu: c_uint, encoding: u16) -> u64 {
        crate::plugin::read_system_register(cpu as usize, encoding)
    }
    extern "C" fn write(cpu: c_uint, encoding: u16, value: u64) {
        crate::plugin::write_system_register(cpu as usize, encoding, value);
    }
    // SAFETY: these are the types that the patch declares.
    let (claim, functions) = unsafe {
        let claim: extern "C" fn(Read, Write) = find(c"qemu_plugin_arm_claim_trace_registers")?;
        let set_ppi = find(c"qemu_plugin_arm_set_ppi")?;
        (claim, Functions { set_ppi, system_counter: find(c"qemu_plugin_arm_system_counter")? })
    };
    FUNCTIONS.get_or_init(|| functions);
    claim(read, write);
    Ok(())
}

fn functions() -> &'static Functions {
    FUNCTIONS.get().expect("only the Armv9 board has these extensions")
}

/// Sets the level of one of a CPU's own interrupts.
pub fn set_interrupt(cpu: usize, id: u32, level: bool) {
    (functions().set_ppi)(cpu as c_uint, id, level);
}

/// Reads the generic timer's counter, which is the same on all CPUs.
pub fn system_counter() -> u64 {
    (functions().system_counter)(0)
}
