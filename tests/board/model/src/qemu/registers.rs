//! Reads a CPU's registers from within a callback.

use std::ffi::{CStr, c_char, c_int, c_uint};
use std::sync::OnceLock;

/// The start of GLib's `GArray` and `GByteArray`.
#[repr(C)]
struct Array<T> {
    data: *const T,
    len: c_uint,
}

#[repr(C)]
struct RegisterDescriptor {
    handle: usize,
    name: *const c_char,
    feature: *const c_char,
}

unsafe extern "C" {
    safe fn qemu_plugin_get_registers() -> *const Array<RegisterDescriptor>;
    fn qemu_plugin_read_register(handle: usize, into: *mut Array<u8>) -> c_int;
    safe fn g_byte_array_new() -> *mut Array<u8>;
}

/// The registers that the model reads. System registers are those of the kernel's exception level.
#[derive(Clone, Copy)]
pub enum Register {
    /// A general-purpose register, where 31 is the stack pointer.
    X(u32),
    Pc,
    Pstate,
    Vbar,
    Elr,
    Esr,
    Spsr,
    Contextidr,
    Ttbr0,
    Ttbr1,
}

impl Register {
    /// Lists the names by which QEMU knows the registers, in the order of [`index`](Self::index).
    fn names() -> Vec<String> {
        let level = crate::plugin::soc().kernel_level();
        let vbar = if level == 1 { "VBAR".into() } else { format!("VBAR_EL{level}") };
        let banked = ["ELR", "ESR", "SPSR", "CONTEXTIDR", "TTBR0", "TTBR1"];
        let general = (0..31).map(|number| format!("x{number}"));
        let special = ["sp".into(), "pc".into(), "cpsr".into(), vbar];
        general.chain(special).chain(banked.map(|name| format!("{name}_EL{level}"))).collect()
    }

    fn index(self) -> usize {
        match self {
            Self::X(number) => number as usize,
            Self::Pc => 32,
            Self::Pstate => 33,
            Self::Vbar => 34,
            Self::Elr => 35,
            Self::Esr => 36,
            Self::Spsr => 37,
            Self::Contextidr => 38,
            Self::Ttbr0 => 39,
            Self::Ttbr1 => 40,
        }
    }

    /// Reads the register of the CPU on whose behalf QEMU is calling.
    pub fn read(self) -> u64 {
        static HANDLES: OnceLock<Vec<usize>> = OnceLock::new();
        thread_local!(static BUFFER: *mut Array<u8> = g_byte_array_new());

        let handles = HANDLES.get_or_init(|| Self::names().iter().map(|it| find(it)).collect());
        // SAFETY: the buffer is this thread's own, and QEMU appends `len` bytes to it.
        let bytes = BUFFER.with(|&buffer| unsafe {
            (*buffer).len = 0;
            qemu_plugin_read_register(handles[self.index()], buffer);
            std::slice::from_raw_parts((*buffer).data, (*buffer).len as usize)
        });
        match *bytes {
            [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
            _ => u64::from_le_bytes(bytes.try_into().expect("a register has 4 or 8 bytes")),
        }
    }
}

fn find(name: &str) -> usize {
    // SAFETY: QEMU returns an array of `len` descriptors with static names. It is never freed.
    let found = unsafe {
        let array = &*qemu_plugin_get_registers();
        let registers = std::slice::from_raw_parts(array.data, array.len as usize);
        registers.iter().find(|it| CStr::from_ptr(it.name).to_bytes() == name.as_bytes())
    };
    found.unwrap_or_else(|| panic!("QEMU offers no register {name}")).handle
}
