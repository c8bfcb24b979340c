//! OpenCSD, Arm's reference decoder, behind a safe interface.

#![allow(unsafe_code, non_upper_case_globals)]

use std::ffi::{CStr, c_int, c_void};
use std::ptr;
use std::sync::{Mutex, MutexGuard, PoisonError};

use coretrail_decode::{Framing, GapReason, Profile, Security, Transaction};
use opencsd_sys::*;

use crate::{Code, Flow, Registers, State, Step, Unit};

/// OpenCSD keeps its trees and its logger in unguarded globals.
static LIBRARY: Mutex<()> = Mutex::new(());

/// The version of the linked library, such as `1.8.0`.
pub fn version() -> String {
    // SAFETY: the function returns a static C string.
    unsafe { CStr::from_ptr(ocsd_get_version_str()) }.to_string_lossy().into_owned()
}

/// Decodes the trace of one source. `framing` is `None` for raw trace.
pub fn decode(unit: &Unit, code: &[Code], framing: Option<Framing>, trace: &[u8]) -> Flow {
    let mut flow = Flow::default();
    let mut tree = Tree::new(framing, code);
    tree.add_decoder(unit);
    tree.run(trace, |element| {
        let steps = [attached_cycles(element), step(element)];
        steps.into_iter().flatten().for_each(|step| flow.push(step));
    });
    flow
}

/// Decodes all sources at once, and does nothing but count their instructions.
pub fn count(units: &[Unit], code: &[Code], framing: Option<Framing>, trace: &[u8]) -> u64 {
    let mut instructions = 0;
    let mut tree = Tree::new(framing, code);
    for unit in units {
        tree.add_decoder(unit);
    }
    tree.run(trace, |element| {
        if element.elem_type == _ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_INSTR_RANGE {
            instructions += u64::from(payload(element));
        }
    });
    instructions
}

/// A packet of raw trace.
#[derive(Clone, Debug)]
pub struct Packet {
    pub offset: usize,
    pub bytes: Vec<u8>,
}

/// Cuts raw trace into packets.
pub fn packets(unit: &Unit, trace: &[u8]) -> Vec<Packet> {
    unsafe extern "C" fn monitor(
        context: *const c_void,
        operation: ocsd_datapath_op_t,
        offset: ocsd_trc_index_t,
        _: *const c_void,
        size: u32,
        data: *const u8,
    ) {
        if operation == _ocsd_datapath_op_t_OCSD_OP_DATA && size != 0 {
            // SAFETY: `data` holds `size` bytes, and `context` is the vector below.
            let (bytes, packets) = unsafe {
                (std::slice::from_raw_parts(data, size as usize), &mut *(context as *mut Vec<_>))
            };
            packets.push(Packet { offset: offset as usize, bytes: bytes.to_vec() });
        }
    }

    let mut packets: Vec<Packet> = Vec::new();
    let mut tree = Tree::new(None, &[]);
    let id = tree.add(unit, OCSD_CREATE_FLG_PACKET_PROC);
    // SAFETY: the callback has the monitor's signature, and `packets` outlives the tree.
    check(unsafe {
        ocsd_dt_attach_packet_callback(
            tree.handle,
            id,
            _ocsd_c_api_cb_types_OCSD_C_API_CB_PKT_MON,
            monitor as *mut c_void,
            (&raw mut packets).cast(),
        )
    });
    tree.run(trace, |_| {});
    packets
}

/// A decode tree, which borrows the code that it was given.
struct Tree<'a> {
    handle: dcd_tree_handle_t,
    framing: Option<Framing>,
    _code: &'a [Code<'a>],
    _lock: MutexGuard<'static, ()>,
}

impl<'a> Tree<'a> {
    fn new(framing: Option<Framing>, code: &'a [Code<'a>]) -> Self {
        let lock = LIBRARY.lock().unwrap_or_else(PoisonError::into_inner);
        let formatted = _ocsd_dcd_tree_src_t_OCSD_TRC_SRC_FRAME_FORMATTED;
        let (source, flags) = match framing {
            None => (_ocsd_dcd_tree_src_t_OCSD_TRC_SRC_SINGLE, 0),
            Some(Framing::Memory) => {
                (formatted, OCSD_DFRMTR_FRAME_MEM_ALIGN | OCSD_DFRMTR_RESET_ON_4X_FSYNC)
            }
            Some(_) => (formatted, OCSD_DFRMTR_HAS_FSYNCS | OCSD_DFRMTR_HAS_HSYNCS),
        };
        // SAFETY: the lock is held.
        let handle = unsafe { ocsd_create_dcd_tree(source, flags) };
        assert!(!handle.is_null(), "OpenCSD made no decode tree");
        let tree = Self { handle, framing, _code: code, _lock: lock };
        // OpenCSD will not start without any memory.
        let placeholder =
            code.is_empty().then_some(&Code { address: u64::MAX - 7, bytes: &[0; 4] });
        for Code { address, bytes } in code.iter().chain(placeholder) {
            let space = _ocsd_mem_space_acc_t_OCSD_MEM_SPACE_ANY;
            let length = bytes.len().try_into().expect("an image is below 4 GiB");
            // SAFETY: the tree borrows the bytes for as long as it lives.
            check(unsafe {
                ocsd_dt_add_buffer_mem_acc(handle, *address, space, bytes.as_ptr(), length)
            });
        }
        tree
    }

    fn add_decoder(&mut self, unit: &Unit) {
        self.add(unit, OCSD_CREATE_FLG_FULL_DECODER);
    }

    /// Returns the ID that the tree knows the source by.
    fn add(&mut self, unit: &Unit, flags: u32) -> u8 {
        let core_prof = match unit.profile {
            Profile::A => _ocsd_core_profile_profile_CortexA,
            Profile::R => _ocsd_core_profile_profile_CortexR,
            Profile::M => _ocsd_core_profile_profile_CortexM,
        };
        let trace_id = u32::from(unit.trace_id);
        let (v7, newest) = (_ocsd_arch_version_ARCH_V7, _ocsd_arch_version_ARCH_AA64);
        let create = |name: &[u8], config: *const c_void| {
            let mut id = 0;
            // SAFETY: `name` ends in a zero, and `config` points to that protocol's registers.
            check(unsafe {
                let name = name.as_ptr().cast();
                ocsd_dt_create_decoder(self.handle, name, flags as c_int, config, &raw mut id)
            });
            id
        };
        match unit.registers {
            Registers::Etm3(registers) => {
                let config = ocsd_etmv3_cfg {
                    reg_idr: registers.etmidr,
                    reg_ctrl: registers.etmcr,
                    reg_ccer: registers.etmccer,
                    reg_trc_id: trace_id,
                    arch_ver: v7,
                    core_prof,
                };
                create(OCSD_BUILTIN_DCD_ETMV3, (&raw const config).cast())
            }
            Registers::Ptm(registers) => {
                let config = ocsd_ptm_cfg {
                    reg_idr: registers.etmidr,
                    reg_ctrl: registers.etmcr,
                    reg_ccer: registers.etmccer,
                    reg_trc_id: trace_id,
                    arch_ver: v7,
                    core_prof,
                };
                create(OCSD_BUILTIN_DCD_PTM, (&raw const config).cast())
            }
            Registers::Etm4(registers) => {
                let config = ocsd_etmv4_cfg {
                    reg_idr0: registers.trcidr0,
                    reg_idr1: registers.trcidr1,
                    reg_idr2: registers.trcidr2,
                    reg_idr8: registers.trcidr8,
                    reg_idr9: 0,
                    reg_idr10: 0,
                    reg_idr11: 0,
                    reg_idr12: 0,
                    reg_idr13: 0,
                    reg_configr: registers.trcconfigr,
                    reg_traceidr: trace_id,
                    arch_ver: newest,
                    core_prof,
                };
                create(OCSD_BUILTIN_DCD_ETMV4I, (&raw const config).cast())
            }
            Registers::Ete(registers) => {
                let config = ocsd_ete_cfg {
                    reg_idr0: registers.trcidr0,
                    reg_idr1: registers.trcidr1,
                    reg_idr2: registers.trcidr2,
                    reg_idr8: registers.trcidr8,
                    reg_devarch: registers.trcdevarch,
                    reg_configr: registers.trcconfigr,
                    reg_traceidr: trace_id,
                    arch_ver: newest,
                    core_prof,
                };
                create(OCSD_BUILTIN_DCD_ETE, (&raw const config).cast())
            }
        }
    }

    /// Feeds the whole trace, or as much as OpenCSD takes before a fatal error.
    fn run<F: FnMut(&ocsd_generic_trace_elem)>(self, trace: &[u8], mut visit: F) {
        unsafe extern "C" fn receive<F: FnMut(&ocsd_generic_trace_elem)>(
            context: *const c_void,
            _: ocsd_trc_index_t,
            _: u8,
            element: *const ocsd_generic_trace_elem,
        ) -> ocsd_datapath_resp_t {
            // SAFETY: `context` is `visit`, and the element is valid during the call.
            unsafe { (*(context as *mut F))(&*element) };
            _ocsd_datapath_resp_t_OCSD_RESP_CONT
        }

        // SAFETY: the tree is destroyed when this function ends, and calls back only before that.
        check(unsafe {
            ocsd_dt_set_gen_elem_outfn(self.handle, Some(receive::<F>), (&raw mut visit).cast())
        });
        // OpenCSD leaves it to its caller to drop the probe's 8 bytes from each 512.
        let stripped: Vec<u8>;
        let mut rest = trace;
        if self.framing == Some(Framing::Dstream) {
            stripped =
                trace.chunks(512).flat_map(|block| block.iter().take(504)).copied().collect();
            rest = &stripped;
        }
        let mut offset = 0;
        while !rest.is_empty() {
            let mut used = 0;
            let length = rest.len().min(1 << 20) as u32;
            let data = _ocsd_datapath_op_t_OCSD_OP_DATA;
            // SAFETY: `rest` holds at least `length` bytes.
            let response = unsafe {
                ocsd_dt_process_data(
                    self.handle,
                    data,
                    offset,
                    length,
                    rest.as_ptr(),
                    &raw mut used,
                )
            };
            if response >= _ocsd_datapath_resp_t_OCSD_RESP_FATAL_NOT_INIT || used == 0 {
                break;
            }
            offset += used;
            rest = &rest[used as usize..];
        }
        let end = _ocsd_datapath_op_t_OCSD_OP_EOT;
        // SAFETY: this operation takes no data.
        unsafe { ocsd_dt_process_data(self.handle, end, 0, 0, ptr::null(), ptr::null_mut()) };
    }
}

impl Drop for Tree<'_> {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and the lock is still held.
        unsafe { ocsd_destroy_dcd_tree(self.handle) };
    }
}

#[track_caller]
fn check(error: ocsd_err_t) {
    assert_eq!(error, _ocsd_err_t_OCSD_OK, "OpenCSD refused its set-up");
}

/// The first word of the element's union: a count, a number or a reason, as its type says.
fn payload(element: &ocsd_generic_trace_elem) -> u32 {
    // SAFETY: OpenCSD zeroes the union for each element, and any bits make a `u32`.
    unsafe { element.__bindgen_anon_2.num_instr_range }
}

/// For ETMv3 and PTM, OpenCSD puts cycle counts on ranges and other elements.
fn attached_cycles(element: &ocsd_generic_trace_elem) -> Option<Step> {
    // SAFETY: both members of this union are plain bits.
    let counted = unsafe { element.__bindgen_anon_1.__bindgen_anon_1 }.has_cc() != 0;
    let own_step = matches!(
        element.elem_type,
        _ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_TIMESTAMP
            | _ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_CYCLE_COUNT
    );
    (counted && !own_step).then_some(Step::Cycles(element.cycle_count))
}

fn step(element: &ocsd_generic_trace_elem) -> Option<Step> {
    // SAFETY: both members of this union are plain bits.
    let flags = unsafe { element.__bindgen_anon_1.__bindgen_anon_1 };
    let payload = payload(element);
    Some(match element.elem_type {
        _ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_INSTR_RANGE => Step::Range {
            start: element.st_addr,
            end: element.en_addr,
            instructions: payload.into(),
        },
        _ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_I_RANGE_NOPATH => {
            Step::UnknownPath { instructions: payload }
        }
        _ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_TRACE_ON => Step::TraceOn,
        _ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_PE_CONTEXT => Step::Context(state(&element.context)),
        _ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_EXCEPTION => Step::Exception {
            number: payload as u16,
            return_address: (flags.excep_ret_addr() != 0).then_some(element.en_addr),
        },
        _ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_EXCEPTION_RET => Step::ExceptionReturn,
        _ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_TIMESTAMP => Step::Timestamp {
            value: element.timestamp,
            cycles: if flags.has_cc() == 0 { 0 } else { element.cycle_count },
        },
        _ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_CYCLE_COUNT => Step::Cycles(element.cycle_count),
        _ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_EVENT => {
            // SAFETY: the element's type says which member is in use.
            Step::Event(unsafe { element.__bindgen_anon_2.trace_event }.ev_number as u8)
        }
        _ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_INSTRUMENTATION => {
            // SAFETY: the element's type says which member is in use.
            let fields = unsafe { element.__bindgen_anon_2.sw_ite };
            Step::Instrumentation { el: fields.el, value: fields.value }
        }
        _ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_MEMTRANS => Step::Transaction(match payload {
            _memtrans_t_OCSD_MEM_TRANS_START => Transaction::Start,
            _memtrans_t_OCSD_MEM_TRANS_COMMIT => Transaction::Commit,
            _memtrans_t_OCSD_MEM_TRANS_FAIL => Transaction::Fail,
            _ => return None,
        }),
        _ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_ADDR_NACC => Step::Gap(GapReason::NoImage),
        _ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_NO_SYNC => Step::Gap(match payload {
            _unsync_info_t_UNSYNC_OVERFLOW => GapReason::Overflow,
            _unsync_info_t_UNSYNC_BAD_PACKET => GapReason::BadPacket,
            _ => return None,
        }),
        _ => return None,
    })
}

fn state(context: &ocsd_pe_context) -> State {
    let flags = &context.__bindgen_anon_1;
    State {
        el: (flags.el_valid() != 0).then_some(context.exception_level as u8),
        security: match context.security_level {
            _ocsd_sec_level_ocsd_sec_secure => Security::Secure,
            _ocsd_sec_level_ocsd_sec_root => Security::Root,
            _ocsd_sec_level_ocsd_sec_realm => Security::Realm,
            _ => Security::NonSecure,
        },
        aarch64: flags.bits64() != 0,
        context_id: (flags.ctxt_id_valid() != 0).then_some(context.context_id),
        vmid: (flags.vmid_valid() != 0).then_some(context.vmid),
    }
}
