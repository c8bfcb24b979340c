//! Connects each core to its trace unit and to the ground truth, and the trace units to the sinks.

use std::sync::{Arc, LazyLock, Mutex, MutexGuard};
use std::time::Instant;

use coretrail_board::Soc;
use coretrail_board::layout::{Component, Layout};

use crate::armv9::{MemoryAccess, Spe, SystemRegister, Trbe};
use crate::coresight::{Etm, Fabric, Output};
use crate::cpu::{Block, Follower, Mode};
use crate::qemu::PerCpu;
use crate::ram::Ram;
use crate::truth::Log;

struct Core {
    follower: Follower,
    etm: Etm,
    spe: Spe,
    truth: Option<Log>,
}

pub struct Machine {
    pub soc: Soc,
    ram: Ram,
    cores: Vec<Mutex<Core>>,
    fabric: Arc<Fabric>,
    /// Whether a CPU is being traced, sampled or logged. If it is not, it runs at full speed.
    pub follows: PerCpu,
    /// Whether the CPU's kernel code is being traced, sampled or logged.
    pub follows_kernel: PerCpu,
    /// Whether the CPU got as far as the waypoint that ends its current block.
    pub reached_waypoint: PerCpu,
    /// The position in the current block, from 1, of the instruction that SPE samples, or 0.
    pub selected: PerCpu,
}

impl Machine {
    pub fn new(layout: Layout, ram: Ram, has_slow_bus: bool) -> Self {
        let fabric = Arc::new(Fabric::new(layout, ram));
        let core = |cpu| {
            let registers = ram.registers(Component::Etm(cpu));
            let output = match layout.soc() {
                Soc::Armv8 => Output::Funnel(Arc::clone(&fabric)),
                Soc::Armv9 => Output::Trbe(Trbe::new(cpu, ram)),
            };
            let etm = Etm::new(layout.cluster_of(cpu), registers, output, has_slow_bus);
            let spe = Spe::new(cpu, ram);
            Mutex::new(Core { follower: Follower::default(), etm, spe, truth: None })
        };
        Self {
            soc: layout.soc(),
            ram,
            cores: (0..layout.cpus()).map(core).collect(),
            fabric,
            follows: PerCpu::new(),
            follows_kernel: PerCpu::new(),
            reached_waypoint: PerCpu::new(),
            selected: PerCpu::new(),
        }
    }

    pub fn cpus(&self) -> usize {
        self.cores.len()
    }

    /// A CPU is about to execute `block`.
    pub fn enter(&self, cpu: usize, block: &'static Block) {
        let core = &mut *self.core(cpu);
        let reached_waypoint = self.reached_waypoint.get(cpu);
        self.reached_waypoint.set(cpu, false);

        let step = core.follower.enter(block, reached_waypoint);
        if let Some(truth) = &mut core.truth {
            truth.step(&step);
        }
        core.etm.step(&step);
        if core.spe.is_enabled() {
            self.selected.set(cpu, core.spe.step(&step));
        }

        let follows = if block.mode == Mode::Kernel { self.follows_kernel } else { self.follows };
        if !follows.get(cpu) {
            core.follower.lose_track();
        }
    }

    /// A driver has read or written a register.
    pub fn access(&self, component: Component, offset: usize, store: bool) {
        self.fabric.access(component, offset, store);
        if let (Component::Etm(cpu), true) = (component, store) {
            let core = &mut *self.core(cpu);
            if core.etm.written(offset) {
                self.listeners_changed(cpu, core);
            }
        }
    }

    pub fn sample_access(&self, cpu: usize, access: MemoryAccess) {
        self.core(cpu).spe.access = Some(access);
    }

    pub fn read_system_register(&self, cpu: usize, register: SystemRegister) -> u64 {
        let core = &*self.core(cpu);
        match (register, &core.etm.output) {
            (SystemRegister::Ete(offset), _) => {
                self.ram.registers(Component::Etm(cpu)).get(offset).into()
            }
            (SystemRegister::Trbe(register), Output::Trbe(trbe)) => trbe.read(register),
            (SystemRegister::Spe(register), _) => core.spe.read(register),
            _ => 0,
        }
    }

    pub fn write_system_register(&self, cpu: usize, register: SystemRegister, value: u64) {
        match register {
            SystemRegister::Ete(offset) => {
                let registers = self.ram.registers(Component::Etm(cpu));
                registers.set(offset, value as u32);
                if SystemRegister::COMPARATORS.contains(&offset) {
                    registers.set(offset + 4, (value >> 32) as u32);
                }
                self.access(Component::Etm(cpu), offset, true);
            }
            SystemRegister::Trbe(register) => {
                let etm = &mut self.core(cpu).etm;
                if Trbe::starts_or_stops(register) {
                    etm.synchronize();
                }
                if let Output::Trbe(trbe) = &mut etm.output {
                    trbe.write(register, value);
                }
            }
            SystemRegister::Spe(register) => {
                let core = &mut *self.core(cpu);
                core.spe.write(register, value);
                self.selected.set(cpu, 0u64);
                self.listeners_changed(cpu, core);
            }
        }
    }

    /// Starts or ends the logging of a CPU, and returns the log that it had.
    pub fn replace_truth(&self, cpu: usize, log: Option<Log>) -> Option<Log> {
        let core = &mut *self.core(cpu);
        let old = std::mem::replace(&mut core.truth, log);
        self.listeners_changed(cpu, core);
        old
    }

    fn listeners_changed(&self, cpu: usize, core: &mut Core) {
        let any = core.etm.is_enabled() || core.spe.is_enabled() || core.truth.is_some();
        let kernel = core.etm.traces_kernel()
            || core.spe.samples_kernel()
            || core.truth.as_ref().is_some_and(Log::includes_kernel);
        self.follows.set(cpu, any);
        self.follows_kernel.set(cpu, kernel);
        if !any || !kernel && core.follower.is_in_kernel() {
            core.follower.lose_track();
        }
    }

    fn core(&self, cpu: usize) -> MutexGuard<'_, Core> {
        self.cores[cpu].lock().expect("a panic ends QEMU")
    }
}

/// The board's one clock, which all CPUs share: nanoseconds of the host's monotonic time.
pub fn now() -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_nanos() as u64 + 1
}
