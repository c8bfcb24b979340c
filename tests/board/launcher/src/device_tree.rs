//! What the board adds to the device tree of QEMU's `virt` machine.

use crate::layout::{Cluster, Component, Layout};

/// Returns the source text to append to the machine's own tree, which already has the `cpu-map`.
pub fn additions(layout: Layout) -> String {
    let capacities = (0..layout.cpus()).map(|cpu| {
        let capacity = if layout.cluster_of(cpu) == Cluster::Little { 512 } else { 1024 };
        format!("&{{/cpus/cpu@{cpu}}} {{ capacity-dmips-mhz = <{capacity}>; }};\n")
    });
    let nodes: String = layout.components().map(|component| node(layout, component)).collect();
    format!("/ {{\n{nodes}}};\n{}", capacities.collect::<String>())
}

fn node(layout: Layout, component: Component) -> String {
    let (name, driver, properties) = match component {
        Component::Etm(cpu) => ("etm", "etm4x", format!("cpu = <&{{/cpus/cpu@{cpu}}}>;")),
        Component::ClusterFunnel(_) | Component::MainFunnel => {
            ("funnel", "dynamic-funnel", String::new())
        }
        Component::Etf(_) => ("etf", "tmc", String::new()),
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
