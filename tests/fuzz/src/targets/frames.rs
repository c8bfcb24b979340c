//! Fuzzes the splitting of CoreSight formatter frames. The input is the framing, the size of the
//! pieces to feed, and then the frames.

use std::collections::BTreeMap;

use coretrail_decode::{Deframed, Deframer, Framing, Streams, frame_alignment};
use coretrail_encoder::Formatter;

use crate::{Target, parts::take, program};

pub const TARGET: Target = Target { name: "frames", run, seeds };

fn run(mut input: &[u8]) -> bool {
    let [framing, size] = take(&mut input).map(usize::from);
    let Some(&framing) = [Framing::Memory, Framing::Port, Framing::Dstream].get(framing) else {
        // Finding the alignment takes a thousand times as long, so only one value of the first byte
        // selects it.
        return framing == 3 && frame_alignment(input).inspect(|&at| assert!(at < 16)).is_some();
    };
    let mut slow = Deframer::new(framing);
    let mut fast = Deframer::new(framing);
    let mut sources: BTreeMap<u8, Vec<u8>> = BTreeMap::new();
    slow.push(input, |found| {
        if let Deframed::Data { offset, id, bytes } = found {
            assert!(offset < input.len() as u64 && (1..0x70).contains(&id));
            sources.entry(id).or_default().extend(bytes);
        }
    });
    let mut streams = Streams::new();
    input.chunks(size + 1).for_each(|piece| fast.split(piece, &mut streams));
    slow.finish();
    fast.finish();

    assert_eq!(slow.statistics(), fast.statistics());
    let split = streams.iter().map(|(id, stream)| (id, stream.bytes()));
    assert!(split.eq(sources.iter().map(|(&id, bytes)| (id, &bytes[..]))));
    for (_, stream) in streams.iter() {
        assert!(stream.losses().iter().chain([&stream.bytes().len()]).is_sorted());
    }
    !sources.is_empty()
}

fn seeds() -> Vec<Vec<u8>> {
    let seed = |framing: u8, formatter| {
        [vec![framing, 40], program::framed(program::units()[0], formatter)].concat()
    };
    let port = || Formatter::with_sync_words(2);
    vec![seed(0, Formatter::new()), seed(1, port()), seed(2, port())]
}
