//! One protocol over every transport, and links that fail.

use std::fs;

use coretrail_e2e::{RunExt, analyze, compile, finding, finding_codes, wait_until};

use crate::support::*;

#[test]
fn arguments_arrive_unchanged_locally_and_over_tcp() {
    let lab = Lab::new();
    let (_server, port) = lab.serve();
    assert_arguments_arrive(lab.coretrail("stat --device local"));
    let mut by_variable = lab.coretrail("stat");
    by_variable.env("CORETRAIL_DEVICE", tcp(port));
    assert_arguments_arrive(by_variable);
}

#[test]
fn ssh_pushes_the_agent_once_and_replaces_a_damaged_one() {
    let lab = Lab::new();
    let Some(_sshd) = lab.sshd() else { return };
    lab.record("ssh:lab", BUSY).run().ok().says(&["Pushing the"]);
    assert!(analyze(&lab.path("run.trail"))["samples"].as_u64() > Some(0));

    let agents = fs::read_dir(lab.path("home/.cache/coretrail")).unwrap();
    let [agent] = &agents.map(|entry| entry.unwrap().path()).collect::<Vec<_>>()[..] else {
        panic!()
    };
    let pushed = fs::metadata(agent).unwrap().modified().unwrap();
    assert_arguments_arrive(lab.coretrail("stat --device ssh:lab"));
    assert_eq!(fs::metadata(agent).unwrap().modified().unwrap(), pushed);

    fs::remove_file(agent).unwrap();
    fs::write(agent, b"\x7fELF").unwrap();
    set_mode(agent, 0o755);
    lab.record("ssh:lab", BUSY).run().ok().says(&["Pushing the"]);
    lab.record("ssh:stranger@lab", BUSY)
        .run()
        .exits(1)
        .says(&["Permission denied", "ssh stranger@lab true"]);
}

#[test]
fn an_image_crosses_the_link_once() {
    let lab = Lab::new();
    let (_server, port) = lab.serve();
    let relay = Relay::to(port);
    let record = || {
        relay.state().to_host.clear();
        let run = lab.record(&tcp(relay.port), BUSY).run().ok();
        (relay.state().to_host.len(), run)
    };
    let whole_images = || {
        let records = lab.coretrail("dump --records run.trail").run().ok().stdout;
        records.lines().filter(|line| line.contains(r#""last":true"#)).count()
    };
    let (cold, _) = record();
    let whole = whole_images();
    let (warm, _) = record();
    assert!(warm < cold / 4, "{warm} bytes after {cold}");
    assert!(whole > 2 && whole_images() == whole);
    assert!(
        !finding_codes(&analyze(&lab.path("run.trail")))
            .iter()
            .any(|code| code.starts_with("capture-"))
    );

    for entry in fs::read_dir(lab.path("cache/images-2")).unwrap() {
        fs::File::options().write(true).open(entry.unwrap().path()).unwrap().set_len(100).unwrap();
    }
    record().1.says(&["[cache-damaged]"]);
    record();
    assert_eq!(whole_images(), whole);
}

#[test]
fn a_cut_or_silent_link_ends_both_sides() {
    std::thread::scope(|scope| {
        for (silent, phrase) in
            [(false, "lost the link"), (true, "nothing was received for 8 seconds")]
        {
            scope.spawn(move || {
                let lab = Lab::new();
                let (_server, port) = lab.serve();
                let relay = Relay::to(port);
                let (host, command) = {
                    let mut record = lab.record(&tcp(relay.port), ENDLESS);
                    lab.await_samples(record.env_remove("CORETRAIL_LINK_TIMEOUT").start())
                };
                let agent = agent_of(command);
                // Stop the command, so that it does not use a CPU while the two sides wait.
                kill(command, "STOP");
                if silent {
                    relay.state().silent = true
                } else {
                    relay.cut()
                }
                host.wait().exits(1).says(&[phrase, "[capture-truncated]"]);
                wait_for_end_of(command);
                wait_for_end_of(agent);
                assert!(
                    finding_codes(&analyze(&lab.path("run.trail"))).contains(&"capture-truncated")
                );
            });
        }
    });
}

#[test]
fn a_throttled_link_gives_counted_loss_and_a_bounded_agent() {
    let lab = Lab::new();
    // Whatever the agent writes passes at 100 KiB a second, until the test lets it go.
    let agent = coretrail_e2e::coretrail_path().display();
    let throttle = "while [ ! -e fast ]; do dd bs=10240 count=1 status=none; sleep 0.1; done; cat";
    lab.stand_in("slow-agent", &format!("'{agent}' agent stdio | {{ {throttle}; }}"));
    let flags = format!(
        "record --device local --agent bin/slow-agent -e {CLOCK} --no-embed -F 500 --call-graph dwarf,32K \
         --spool-memory 4M --spool-disk 0"
    );
    let noise = compile("gcc", "lab/noise.c", &["-O1"]);
    let mut host =
        lab.coretrail(&flags).args(["--", "sh", "-c", "echo $$ >pid; exec $0"]).arg(noise).start();
    wait_until("the command to start", || lab.read("pid").contains('\n'));
    let command: u32 = lab.read("pid").trim().parse().unwrap();
    let heap = || status_of(agent_of(command), "RssAnon").unwrap().parse::<u64>().unwrap() << 10;
    let ticks = || {
        let stat = fs::read_to_string(format!("/proc/{command}/stat")).unwrap();
        stat.split(' ').nth(13).unwrap().parse::<u64>().unwrap()
    };
    wait_until("the agent's spool to fill", || heap() > 5 << 20);
    // Without a bound, it would now grow to five times that.
    let filled = ticks().max(10);
    wait_until("more samples", || {
        assert!(heap() < 16 << 20, "the agent holds {} bytes", heap());
        ticks() >= 5 * filled
    });
    lab.write("fast", "");
    host.signal(libc::SIGINT);
    host.wait().ok().says(&["[samples-lost]"]);
    let report = analyze(&lab.path("capture.trail"));
    assert!(report["events"][0]["lost"].as_u64() > Some(0), "{}", report["events"]);
    let message = finding(&report, "samples-lost")["message"].as_str().unwrap();
    assert!(message.contains("to a slow link") && !message.contains(", 0 to a slow"), "{message}");
}

#[test]
fn something_that_is_no_agent_gets_one_message() {
    let lab = Lab::new();
    lab.stand_in("broken", "echo 'Exec format error' >&2; exit 126");
    let run = lab.coretrail("stat --device local --agent bin/broken -- true").run();
    run.exits(1).says(&["the agent did not start on local: Exec format error"]);
}
