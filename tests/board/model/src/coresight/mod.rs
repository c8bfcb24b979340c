//! The CoreSight components: a trace unit for each core, then a funnel and an ETF for each
//! cluster, then one more funnel and the ETR.

mod buffer;
mod etm;
mod fifo;
mod tmc;
mod view_inst;

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, MutexGuard};

use coretrail_board::layout::{Cluster, Component, Layout};

pub use etm::{Etm, Output};
use tmc::Tmc;

use crate::ram::{Ram, Registers};

// The management registers, which every component has.
const CLAIMSET: usize = 0xFA0;
const CLAIMCLR: usize = 0xFA4;
const AUTHSTATUS: usize = 0xFB8;
const DEVTYPE: usize = 0xFCC;
const PIDR0: usize = 0xFE0;
const CIDR0: usize = 0xFF0;

const CLAIM_TAGS: u32 = 0xF;
const CORESIGHT_CLASS: u32 = 0xB105_900D;

/// The components that the trace units share.
pub struct Fabric {
    ram: Ram,
    claims: [AtomicU32; Component::SLOTS],
    etfs: [Mutex<Tmc>; 2],
    etr: Mutex<Tmc>,
}

impl Fabric {
    pub fn new(layout: Layout, ram: Ram) -> Self {
        // An ETE is not memory-mapped, but the model keeps its registers in the same place.
        for component in layout.components().chain((0..layout.cpus()).map(Component::Etm)) {
            identify(ram.registers(component), component);
        }
        Self {
            ram,
            claims: Default::default(),
            etfs: Cluster::ALL
                .map(|cluster| Mutex::new(Tmc::etf(ram.registers(Component::Etf(cluster))))),
            etr: Mutex::new(Tmc::etr(ram.registers(Component::Etr), ram)),
        }
    }

    /// Carries a trace unit's bytes to its cluster's ETF, or through it to the ETR.
    fn carry(&self, cluster: Cluster, trace_id: u8, bytes: &[u8]) {
        let mut etf = lock(&self.etfs[cluster as usize]);
        if etf.is_link() {
            lock(&self.etr).capture(trace_id, bytes);
        } else {
            etf.capture(trace_id, bytes);
        }
    }

    pub fn access(&self, component: Component, offset: usize, store: bool) {
        match (component, offset) {
            (_, CLAIMSET | CLAIMCLR) if store => self.claim(component, offset),
            (Component::Etf(cluster), _) => {
                lock(&self.etfs[cluster as usize]).access(offset, store)
            }
            (Component::Etr, _) => lock(&self.etr).access(offset, store),
            _ => {}
        }
    }

    fn claim(&self, component: Component, offset: usize) {
        let (registers, claimed) = (self.ram.registers(component), &self.claims[component.slot()]);
        let (old, written) = (claimed.load(Ordering::Relaxed), registers.get(offset));
        let tags = if offset == CLAIMSET { old | written } else { old & !written } & CLAIM_TAGS;
        claimed.store(tags, Ordering::Relaxed);
        registers.set(CLAIMSET, CLAIM_TAGS);
        registers.set(CLAIMCLR, tags);
    }
}

fn lock(tmc: &Mutex<Tmc>) -> MutexGuard<'_, Tmc> {
    tmc.lock().expect("a panic ends QEMU")
}

/// Fills in the registers by which the AMBA bus finds a component's driver.
fn identify(registers: Registers, component: Component) {
    // The peripheral ID, the device type, and which kinds of debug are allowed.
    let (peripheral, device_type, authentication): (u32, _, _) = match component {
        Component::Etm(_) => (0xB_B95D, 0x13, 0xCC),
        Component::ClusterFunnel(_) | Component::MainFunnel => (0xB_B908, 0x12, 0),
        Component::Etf(_) => (0xB_B961, 0x32, 0x03),
        Component::Etr => (0xB_B961, 0x21, 0x03),
    };
    for byte in 0..4 {
        registers.set(PIDR0 + 4 * byte, peripheral.to_le_bytes()[byte].into());
        registers.set(CIDR0 + 4 * byte, CORESIGHT_CLASS.to_le_bytes()[byte].into());
    }
    registers.set(DEVTYPE, device_type);
    registers.set(AUTHSTATUS, authentication);
    registers.set(CLAIMSET, CLAIM_TAGS);
}
