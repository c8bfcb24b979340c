//! The part of QEMU 10's plugin interface that the model uses. Debian ships no header for it.

#![allow(unsafe_code)]

pub mod extensions;
mod registers;

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::marker::PhantomData;

pub use registers::Register;

type Handle = *mut c_void;
type ExecuteCallback = extern "C" fn(c_uint, *const c_void);
type AccessCallback = extern "C" fn(c_uint, u32, u64, *const c_void);

/// A number for each CPU that translated code can test and set without a call.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct PerCpu {
    scoreboard: usize,
    offset: usize,
}

const NO_REGISTERS: c_int = 0;
const READS_REGISTERS: c_int = 1;
const EQUAL: c_int = 2;
const NOT_EQUAL: c_int = 3;
const INLINE_STORE: c_int = 1;
const LOADS_AND_STORES: c_int = 3;

unsafe extern "C" {
    fn qemu_plugin_register_vcpu_tb_trans_cb(id: u64, callback: extern "C" fn(u64, Handle));
    fn qemu_plugin_register_vcpu_tb_exec_cond_cb(
        block: Handle,
        callback: ExecuteCallback,
        flags: c_int,
        condition: c_int,
        entry: PerCpu,
        operand: u64,
        data: *const c_void,
    );
    fn qemu_plugin_register_vcpu_insn_exec_cond_cb(
        instruction: Handle,
        callback: ExecuteCallback,
        flags: c_int,
        condition: c_int,
        entry: PerCpu,
        operand: u64,
        data: *const c_void,
    );
    fn qemu_plugin_register_vcpu_insn_exec_inline_per_vcpu(
        instruction: Handle,
        operation: c_int,
        entry: PerCpu,
        operand: u64,
    );
    fn qemu_plugin_register_vcpu_mem_cb(
        instruction: Handle,
        callback: AccessCallback,
        flags: c_int,
        accesses: c_int,
        data: *const c_void,
    );
    fn qemu_plugin_tb_vaddr(block: Handle) -> u64;
    fn qemu_plugin_tb_n_insns(block: Handle) -> usize;
    fn qemu_plugin_tb_get_insn(block: Handle, index: usize) -> Handle;
    fn qemu_plugin_insn_data(instruction: Handle, into: *mut u8, size: usize) -> usize;
    fn qemu_plugin_get_hwaddr(access: u32, address: u64) -> Handle;
    fn qemu_plugin_hwaddr_phys_addr(address: Handle) -> u64;
    safe fn qemu_plugin_mem_is_store(access: u32) -> bool;
    safe fn qemu_plugin_scoreboard_new(size: usize) -> usize;
    fn qemu_plugin_u64_get(entry: PerCpu, cpu: c_uint) -> u64;
    fn qemu_plugin_u64_set(entry: PerCpu, cpu: c_uint, value: u64);
}

#[unsafe(export_name = "qemu_plugin_version")]
static VERSION: c_int = 4;

#[unsafe(export_name = "qemu_plugin_install")]
extern "C" fn install(id: u64, _: Handle, count: c_int, values: *const *const c_char) -> c_int {
    // SAFETY: QEMU passes `count` C strings.
    let argument = |index| unsafe { CStr::from_ptr(*values.add(index)) }.to_string_lossy();
    let arguments: Vec<_> = (0..count as usize).map(|index| argument(index).into_owned()).collect();
    if let Err(error) = crate::plugin::install(&arguments) {
        eprintln!("board model: {error}");
        return 1;
    }

    extern "C" fn translated(_: u64, handle: Handle) {
        crate::plugin::translated(Translation { handle, lifetime: PhantomData });
    }
    // SAFETY: `id` is this plugin's.
    unsafe { qemu_plugin_register_vcpu_tb_trans_cb(id, translated) };
    0
}

/// What a translated block calls when it is entered.
pub trait Entered: Sync + 'static {
    fn entered(&'static self, cpu: usize);
}

/// A block of guest code, while QEMU translates it.
pub struct Translation<'a> {
    handle: Handle,
    lifetime: PhantomData<&'a ()>,
}

impl Translation<'_> {
    /// Where the block is now. QEMU reuses it wherever else the same page is mapped.
    pub fn address(&self) -> u64 {
        // SAFETY: the handle lives as long as `self`.
        unsafe { qemu_plugin_tb_vaddr(self.handle) }
    }

    pub fn instructions(&self) -> usize {
        // SAFETY: the handle lives as long as `self`.
        unsafe { qemu_plugin_tb_n_insns(self.handle) }
    }

    pub fn opcode(&self, index: usize) -> u32 {
        let mut bytes = [0; 4];
        // SAFETY: QEMU writes no more than the size given.
        unsafe { qemu_plugin_insn_data(self.instruction(index), bytes.as_mut_ptr(), bytes.len()) };
        u32::from_le_bytes(bytes)
    }

    /// Tells `listener` of each entry to the block by a CPU whose `condition` is not 0.
    pub fn on_entry<T: Entered>(&self, condition: PerCpu, listener: &'static T) {
        extern "C" fn entered<T: Entered>(cpu: c_uint, listener: *const c_void) {
            // SAFETY: this is the `&'static T` that was registered below.
            unsafe { &*listener.cast::<T>() }.entered(cpu as usize);
        }
        let data = std::ptr::from_ref(listener).cast();
        // SAFETY: the handle lives as long as `self`, and the scoreboard is never freed.
        unsafe {
            qemu_plugin_register_vcpu_tb_exec_cond_cb(
                self.handle,
                entered::<T>,
                READS_REGISTERS,
                NOT_EQUAL,
                condition,
                0,
                data,
            );
        }
    }

    /// Sets `flag` to 1 whenever an instruction is about to execute.
    pub fn flag_before(&self, index: usize, flag: PerCpu) {
        let instruction = self.instruction(index);
        // SAFETY: the instruction lives as long as `self`, and the scoreboard is never freed.
        unsafe {
            qemu_plugin_register_vcpu_insn_exec_inline_per_vcpu(instruction, INLINE_STORE, flag, 1);
        }
    }

    /// Calls [`crate::plugin::selected`] before an instruction, if `selected` is its index plus 1.
    pub fn watch_if_selected(&self, index: usize, selected: PerCpu) {
        extern "C" fn is_selected(cpu: c_uint, opcode: *const c_void) {
            crate::plugin::selected(cpu as usize, opcode.addr() as u32);
        }
        // SAFETY: the instruction lives as long as `self`, and the scoreboard is never freed.
        unsafe {
            qemu_plugin_register_vcpu_insn_exec_cond_cb(
                self.instruction(index),
                is_selected,
                READS_REGISTERS,
                EQUAL,
                selected,
                index as u64 + 1,
                std::ptr::without_provenance(self.opcode(index) as usize),
            );
        }
    }

    /// Calls [`crate::plugin::accessed`] after each memory access by an instruction.
    pub fn watch_accesses(&self, index: usize) {
        extern "C" fn accessed(_: c_uint, access: u32, address: u64, _: *const c_void) {
            // SAFETY: these two calls are valid within a memory callback.
            let physical = unsafe {
                let handle = qemu_plugin_get_hwaddr(access, address);
                (!handle.is_null()).then(|| qemu_plugin_hwaddr_phys_addr(handle))
            };
            if let Some(physical) = physical {
                crate::plugin::accessed(physical, qemu_plugin_mem_is_store(access));
            }
        }
        let (instruction, data) = (self.instruction(index), std::ptr::null());
        // SAFETY: the instruction lives as long as `self`.
        unsafe {
            qemu_plugin_register_vcpu_mem_cb(
                instruction,
                accessed,
                NO_REGISTERS,
                LOADS_AND_STORES,
                data,
            );
        }
    }

    fn instruction(&self, index: usize) -> Handle {
        assert!(index < self.instructions());
        // SAFETY: the index is in range.
        unsafe { qemu_plugin_tb_get_insn(self.handle, index) }
    }
}

impl PerCpu {
    pub fn new() -> Self {
        // Each value gets its own cache line, because the CPUs' threads write them all the time.
        Self { scoreboard: qemu_plugin_scoreboard_new(64), offset: 0 }
    }

    pub fn get(self, cpu: usize) -> bool {
        // SAFETY: the scoreboard is never freed, and QEMU checks the index.
        unsafe { qemu_plugin_u64_get(self, cpu as c_uint) != 0 }
    }

    pub fn set(self, cpu: usize, value: impl Into<u64>) {
        // SAFETY: the scoreboard is never freed, and QEMU checks the index.
        unsafe { qemu_plugin_u64_set(self, cpu as c_uint, value.into()) }
    }
}
