//! Fuzzes the reader of counts files. The input is the unpacked body, because no mutation of a
//! packed one would pass its checksum.

use std::io::{Read, Write};

use coretrail_analysis::{counts::CountedInput, report::Summary};
use coretrail_input::model::{Metric, counts::MergedCounts};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};

use crate::{Target, analysis};

pub const TARGET: Target = Target { name: "counts", run, seeds };

const GOLDEN: &[u8] = include_bytes!("../../../e2e/tests/reports/golden/1.counts");
/// The length of the signature and the version.
const HEADER: usize = 12;

fn run(body: &[u8]) -> bool {
    let mut file = GzEncoder::new(GOLDEN[..HEADER].to_vec(), Compression::none());
    file.write_all(body).unwrap();
    let Some(input) = analysis::explained(analysis::read(file.finish().unwrap())) else {
        return false;
    };
    let counted = CountedInput::of(&input).unwrap();
    let report = counted.report();
    serde_json::to_vec(&Summary::of(&input, &report)).unwrap();
    counted.tree(Metric::Instructions).by_function();
    let mut twice = MergedCounts::default();
    (0..2).for_each(|_| twice.add(input.counts.as_ref().unwrap()));
    !report.is_empty()
}

fn seeds() -> Vec<Vec<u8>> {
    let mut body = Vec::new();
    GzDecoder::new(&GOLDEN[HEADER..]).read_to_end(&mut body).unwrap();
    vec![body]
}
