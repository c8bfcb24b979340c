use super::{Cutter, Worker};
use crate::flow::{
    Visitor,
    attribute::SpaceIds,
    testing::{BLOCKS, Entry, Log, input, small, whole},
};

#[test]
fn guessed_parts_give_the_flow_and_the_health_of_a_whole_decode() {
    let mut right = 0;
    let mut wrong = 0;
    for seed in 0..12 {
        let input = &input(seed);
        let trace = input.trace.as_ref().unwrap();
        let sizes = small(700 + 100 * seed as usize, false);
        let ids = SpaceIds::default();
        let mut workers = [(); 2].map(|()| Worker::new(input, trace, ids.clone(), sizes));
        let mut cutter = Cutter::new(input, trace, trace.chunks()[0], sizes);
        let mut log = Log::default();
        while let Some(mut part) = cutter.next_part() {
            let worker = &mut workers[part.id.index % 2];
            let strands = part.strands.iter().filter(|(_, strand)| strand.is_worth_a_guess());
            let guesses: Vec<_> = strands
                .map(|(&source, strand)| worker.guess(source, strand, log.detail()))
                .collect();
            let lanes = part.before.take_if_ready().unwrap();
            right += guesses.iter().filter(|guess| guess.is_right(&lanes)).count();
            wrong += guesses.iter().filter(|guess| !guess.is_right(&lanes)).count();
            worker.complete(part, lanes, guesses, &mut log);
        }
        let [mut health, other] = workers.map(|worker| worker.finish(&mut log));
        health.merge(other);

        let (expected, expected_health) = whole(input);
        assert!(log.0.keys().eq(expected.0.keys()));
        for (source, flow) in &log.0 {
            let expected = &expected.0[source];
            let same = flow.iter().zip(expected).take_while(|(a, b)| a == b).count();
            assert_eq!(flow.get(same), expected.get(same), "seed {seed}, {source:?}, entry {same}");
        }
        assert_eq!(health, expected_health, "seed {seed}");
        let blocks = log.0.values().flatten().filter(|entry| matches!(entry, Entry::Edge(..)));
        assert!(seed % 4 != 0 || blocks.count() == BLOCKS);
    }
    assert!(0 < wrong && wrong < right, "{right} guesses were right, and {wrong} were wrong");
}
