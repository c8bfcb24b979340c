//! Finds the sinks that each trace unit can reach, from `connections/` or else from the device
//! tree.

use super::{CpuTraceUnit, DEVICES, SinkKind, TraceSink, unit::Route};
use crate::{device::tree, kernel::Kernel};

/// The names of two devices, where trace flows from the first to the second.
type Connection = (String, String);

/// Adds its routes to each unit. Returns where they came from, or `None` if nothing describes them.
pub(super) fn describe(
    kernel: &dyn Kernel,
    names: &[String],
    units: &mut [CpuTraceUnit],
    sinks: &[TraceSink],
) -> Option<&'static str> {
    let mut edges = connections(kernel, names);
    let mut from = "sysfs";
    if edges.is_empty() {
        edges = device_tree(kernel, names);
        from = "the device tree";
    }
    let has_shared_sink = sinks.iter().any(|sink| sink.kind != SinkKind::Trbe);
    // A kernel with TRBE has `connections/`, so no edge means no link.
    let has_trbe = sinks.iter().any(|sink| sink.kind == SinkKind::Trbe);
    if edges.is_empty() {
        from = "sysfs";
    }
    let routes_from = (!edges.is_empty() || has_trbe || !has_shared_sink).then_some(from);
    for unit in units {
        let own = format!("trbe{}", unit.cpu);
        let is_sink = |name: &str| sinks.iter().any(|sink| sink.name == name);
        unit.routes.extend(is_sink(&own).then(|| Route { sink: own, via: Vec::new() }));
        // Breadth first, so that nearer sinks come first.
        let mut reached = vec![Route { sink: unit.name.clone(), via: Vec::new() }];
        let mut next = 0;
        while let Some(Route { sink: here, mut via }) = reached.get(next).cloned() {
            via.extend((next > 0).then(|| here.clone()));
            for (_, to) in edges.iter().filter(|edge| edge.0 == here) {
                if reached.iter().all(|route| route.sink != *to) {
                    reached.push(Route { sink: to.clone(), via: via.clone() });
                }
            }
            next += 1;
        }
        unit.routes.extend(reached.into_iter().filter(|route| is_sink(&route.sink)));
    }
    routes_from
}

fn connections(kernel: &dyn Kernel, names: &[String]) -> Vec<Connection> {
    let mut edges = Vec::new();
    for name in names {
        let dir = format!("{DEVICES}/{name}/connections");
        for port in kernel.list(&dir).iter().filter(|port| port.starts_with("out:")) {
            edges.extend(kernel.link_name(&format!("{dir}/{port}")).map(|to| (name.clone(), to)));
        }
    }
    edges
}

struct Endpoint {
    device: String,
    handle: Option<u32>,
    remote: Option<u32>,
    is_input: bool,
}

fn device_tree(kernel: &dyn Kernel, names: &[String]) -> Vec<Connection> {
    let mut endpoints = Vec::new();
    for name in names {
        let mut nodes = vec![format!("{DEVICES}/{name}/../of_node")];
        while let Some(node) = nodes.pop() {
            for child in kernel.list(&node) {
                let path = format!("{node}/{child}");
                if child.starts_with("endpoint") {
                    endpoints.push(Endpoint {
                        device: name.clone(),
                        handle: tree::phandle(kernel, &path),
                        remote: tree::cell(kernel, &format!("{path}/remote-endpoint")),
                        // The new device tree binding marks an input with `in-ports`, and the old
                        // one with `slave-mode`.
                        is_input: path.contains("/in-ports/")
                            || kernel.exists(&format!("{path}/slave-mode")),
                    });
                } else if child.contains("port") {
                    nodes.push(path);
                }
            }
        }
    }
    let edge = |output: &Endpoint| {
        let input = endpoints.iter().find(|input| input.handle == output.remote)?;
        Some((output.device.clone(), input.device.clone()))
    };
    endpoints.iter().filter(|end| !end.is_input && end.remote.is_some()).filter_map(edge).collect()
}
