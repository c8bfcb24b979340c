//! Between two threads of one family, the kernel swaps their events and leaves them running. Such a
//! switch has no `ITRACE_START` record, and is nothing to the sink.

use std::collections::BTreeMap;

use crate::record::sideband::Transition;

#[derive(Default)]
struct SwapState {
    has_started: bool,
    has_run: bool,
    is_off: bool,
}

#[derive(Default)]
pub struct Swaps {
    cpus: BTreeMap<u32, SwapState>,
    /// A driver may ask for that record only once, so this is checked wherever a start is certain.
    records_every_start: bool,
}

impl Swaps {
    /// The moves between two chunks, without the swaps.
    pub fn remove(&mut self, transitions: &[(u64, u32, Transition)]) -> Vec<(u32, Transition)> {
        let (mut kept, mut outs) = (Vec::new(), BTreeMap::new());
        for &(_, number, how) in transitions {
            let cpu = self.cpus.entry(number).or_default();
            match how {
                Transition::Start => cpu.has_started = true,
                Transition::Out => {
                    (cpu.has_run, cpu.has_started) = (true, false);
                    outs.insert(number, kept.len());
                }
                Transition::In => {
                    let has_started = std::mem::take(&mut cpu.has_started);
                    match outs.remove(&number) {
                        Some(out) if self.records_every_start && !has_started && !cpu.is_off => {
                            kept[out] = None;
                            continue;
                        }
                        None if cpu.has_run && !cpu.is_off => {
                            self.records_every_start = has_started;
                        }
                        _ => {}
                    }
                }
                Transition::On | Transition::Off => {
                    cpu.is_off = how == Transition::Off;
                    outs.remove(&number);
                }
                Transition::Exiting | Transition::Exit => {}
            }
            kept.push(Some((number, how)));
        }
        kept.into_iter().flatten().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Transition::{In, Out, Start};

    #[test]
    fn a_missing_start_shows_a_swap_only_where_starts_are_recorded() {
        for (restart, switches) in [(&[Start, In][..], 2), (&[In], 4)] {
            let mut swaps = Swaps::default();
            let mut remove = |transitions: &[Transition]| {
                let kept =
                    swaps.remove(&Vec::from_iter(transitions.iter().map(|&how| (0, 1, how))));
                kept.iter().filter(|(_, how)| *how != Start).count()
            };
            assert_eq!(remove(&[Start, In, Out]), 2);
            assert_eq!(remove(&[restart, &[Out, In, Out]].concat()), switches);
            assert_eq!(remove(&[restart, &[Out], restart, &[Out]].concat()), 4);
        }
    }
}
