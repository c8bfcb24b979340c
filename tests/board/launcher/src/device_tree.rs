//! What the board adds to the device tree of QEMU's `virt` machine.

use crate::Soc;
use crate::layout::{Cluster, Component, Layout, SPE_INTERRUPT, TRBE_INTERRUPT};

/// Returns the source text to append to the machine's own tree, which already has the `cpu-map`.
pub fn additions(layout: Layout, scatter_gather: bool) -> String {
    let capacities = (0..layout.cpus()).map(|cpu| {
        let capacity = if layout.cluster_of(cpu) == Cluster::Little { 512 } else { 1024 };
        format!("&{{/cpus/cpu@{cpu}}} {{ capacity-dmips-mhz = <{capacity}>; }};\n")
    });
    let nodes: String = match layout.soc() {
        Soc::Armv8 => layout.components().map(|it| node(layout, it, scatter_gather)).collect(),
        Soc::Armv9 => core_extensions(layout),
    };
    format!("/ {{\n{nodes}}};\n{}", capacities.collect::<String>())
}

/// Describes the extensions that a core reaches through its system registers.
fn core_extensions(layout: Layout) -> String {
    const FIRST_PPI: u32 = 16;
    const LEVEL_HIGH: u32 = 4;
    let unit = |cpu| {
        format!(
            r#"ete-{cpu} {{ compatible = "arm,embedded-trace-extension"; cpu = <&{{/cpus/cpu@{cpu}}}>; }};"#
        )
    };
    let buffer = |name, driver, interrupt: u32| {
        let (ppi, flags) = (interrupt - FIRST_PPI, ((1 << layout.cpus()) - 1) << 8 | LEVEL_HIGH);
        format!(r#"{name} {{ compatible = "arm,{driver}"; interrupts = <1 {ppi} {flags}>; }};"#)
    };
    let buffers = [
        buffer("trbe", "trace-buffer-extension", TRBE_INTERRUPT),
        buffer("spe", "statistical-profiling-extension-v1", SPE_INTERRUPT),
    ];
    (0..layout.cpus()).map(unit).chain(buffers).map(|node| node + "\n").collect()
}

fn node(layout: Layout, component: Component, scatter_gather: bool) -> String {
    let (name, driver, properties) = match component {
        Component::Etm(cpu) => ("etm", "etm4x", format!("cpu = <&{{/cpus/cpu@{cpu}}}>;")),
        Component::ClusterFunnel(_) | Component::MainFunnel => {
            ("funnel", "dynamic-funnel", String::new())
        }
        Component::Etf(_) => ("etf", "tmc", String::new()),
        Component::Etr if scatter_gather => {
            ("etr", "tmc", "dma-coherent; arm,scatter-gather;".to_owned())
        }
        Component::Etr => ("etr", "tmc", "dma-coherent;".to_owned()),
    };
    let (address, inputs, output) =
        (component.address(), inputs(layout, component), output(layout, component));
    format!(
        r#"{name}@{address:x} {{
            compatible = "arm,coresight-{driver}", "arm,primecell";
            reg = <0 {address:#x} 0 0x1000>;
            clocks = <&{{/apb-pclk}}>;
            clock-names = "apb_pclk";
            {properties}
            {inputs}
            {output}
        }};
        "#
    )
}

// The two ends of the link that leaves the component in slot N are labelled fromN and toN.

fn inputs(layout: Layout, component: Component) -> String {
    let sources = layout.components().filter(|&source| layout.output_of(source) == Some(component));
    let port = |(port, source): (usize, Component)| {
        let slot = source.slot();
        format!(
            "port@{port} {{ reg = <{port}>; to{slot}: endpoint {{ remote-endpoint = <&from{slot}>; }}; }};"
        )
    };
    let ports: String = sources.enumerate().map(port).collect();
    if ports.is_empty() {
        return ports;
    }
    format!("in-ports {{ #address-cells = <1>; #size-cells = <0>; {ports} }};")
}

fn output(layout: Layout, component: Component) -> String {
    let slot = component.slot();
    let port = format!(
        "out-ports {{ port {{ from{slot}: endpoint {{ remote-endpoint = <&to{slot}>; }}; }}; }};"
    );
    layout.output_of(component).map_or_else(String::new, |_| port)
}
