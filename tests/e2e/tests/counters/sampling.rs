use super::*;

#[track_caller]
fn assert_totals_add_up(report: &Value) {
    assert_eq!(sum(report, "functions", "samples"), number(&report["samples"]));
    assert_eq!(sum(report, "functions", "self"), sum(report, "events", "period"));
}

#[test]
fn hot_functions_and_their_callers_are_found() {
    for user in User::each() {
        let report = user.profile("-g -- ./busy spin 500");
        assert_totals_add_up(&report);
        assert!((0.6..0.85).contains(&share(&report, "heavy", "self")), "{report}");
        assert!((0.15..0.35).contains(&share(&report, "light", "self")), "{report}");
        assert!(share(&report, "main", "total") > 0.9, "{report}");
        let fell_back = report["events"][0]["name"].as_str().unwrap().starts_with("cpu-clock");
        assert_eq!(fell_back, finding_codes(&report).contains(&"event-fallback"));
    }
}

#[test]
fn annotate_shows_the_source_and_says_what_is_there_instead() {
    let Some(user) = User::own() else { return };
    user.install(
        &compile("gcc", "sampling/busy.c", &["-O0", "-g", "-static", "-pthread"]),
        "alone",
    );
    let report = user.profile("-e cpu-clock:u -- ./alone spin 100");
    let annotated = user.run("annotate capture.trail heavy --format json").ok().json();
    assert_eq!(annotated["functions"][0]["self"], function(&report, "heavy")["self"]);
    let text = user.run("annotate capture.trail heavy").ok().stdout;
    assert!(text.contains("x * x + 3"), "{text}");
    for nothing in ["annotate capture.trail absent", "analyze capture.trail --function absent"] {
        let run = user.run(nothing).exits(3);
        assert!(run.stdout.contains("heavy"), "{run}");
    }
}

#[test]
fn every_sample_is_reported_even_without_symbols_or_code() {
    for user in User::each() {
        user.install(&compile("gcc", "sampling/busy.c", &["-O1", "-s", "-pthread"]), "bare");
        let offsets = |report: &Value| -> u64 {
            let functions = report["functions"].as_array().unwrap().iter();
            let bare = functions.filter(|f| f["name"].as_str().unwrap().starts_with("bare+0x"));
            bare.map(|function| number(&function["samples"])).sum()
        };
        let report = user.profile("--no-embed -e cpu-clock -- ./bare spin 200");
        fs::remove_file(user.folder.path().join("bare")).unwrap();
        let deleted = user.run("analyze capture.trail --format json").ok().json();
        assert!(message(&deleted, "image-missing").contains("bare"));
        for report in [report, deleted] {
            assert_totals_add_up(&report);
            assert!(offsets(&report) * 10 > number(&report["samples"]) * 8, "{report}");
        }
    }
}

#[test]
fn no_samples_says_why_and_its_advice_works() {
    for user in User::each() {
        let run = user.run("record -e page-faults:u -c 10000 -- ./busy faults 3000");
        assert!(matches!(run.code, Some(0 | 3)), "{run}");
        let report = user.run("analyze capture.trail --format json").exits(3).json();
        let said = message(&report, "no-samples");
        assert!(said.starts_with("page-faults:u counted 6,"), "{said}");
        assert!(said.ends_with("but the period is 10,000; try -c 100"), "{said}");

        let report = user.profile("-e page-faults:u -c 100 -- ./busy faults 3000");
        assert!((56..=66).contains(&number(&report["samples"])), "{report}");
        assert_eq!(sum(&report, "functions", "self"), 100 * number(&report["samples"]));
    }
}

#[test]
fn several_events_keep_their_own_periods() {
    let Some(user) = User::own() else { return };
    let report =
        user.profile("-e faults/period=1/u,minor-faults:u -c 10 --pin 0 -- ./busy faults 500");
    let touched = |event: &str| {
        let mut functions = report["functions"].as_array().unwrap().iter();
        let found = functions.find(|f| f["name"] == "touch" && f["event"] == event).unwrap();
        number(&found["samples"])
    };
    assert!((1000..1010).contains(&touched("faults/period=1/u")), "{report}");
    assert!((98..=103).contains(&touched("minor-faults:u")), "{report}");
}

#[test]
fn a_result_of_one_event_among_several_says_so() {
    let Some(user) = User::own() else { return };
    user.profile("-e faults:u,minor-faults:u -c 10 -- ./busy faults 500");
    for command in [
        "analyze capture.trail --tree",
        "annotate capture.trail touch",
        "diff capture.trail capture.trail",
        "export capture.trail --to folded -o out.folded",
    ] {
        let said = |flags: &str| user.run(&format!("{command}{flags}")).ok().to_string();
        let omitted = "shows only faults:u, but the input also has samples of minor-faults:u";
        assert!(said("").contains(omitted), "{}", said(""));
        assert!(!said(" -e minor-faults").contains("events-omitted"), "{command}");
    }
}

#[test]
fn events_with_like_names_are_neither_mixed_up_nor_dropped() {
    let Some(user) = User::own() else { return };
    let report = user.profile("-e cpu-clock:u,cpu-clock:uH,cpu-clock:u -- ./busy spin 100");
    let chosen = user.run("analyze capture.trail -e cpu-clock:u --format json").ok().json();
    let [first, _, third] = [0, 1, 2].map(|event| number(&report["events"][event]["samples"]));
    assert_eq!(sum(&chosen, "functions", "samples"), first + third);
    user.run("diff capture.trail capture.trail -e cpu-clock:uH --threshold 0").ok();
}

#[test]
fn lost_samples_are_counted() {
    let Some(user) = User::own() else { return };
    // The command stops its parent, the agent, so that nothing empties the ring meanwhile.
    let script = "kill -STOP $PPID; ./busy faults 2000; kill -CONT $PPID";
    let flags = "record -e page-faults:u -c 1 --call-graph dwarf,16K --pin 0 -- sh -c";
    user.coretrail(flags).arg(script).run().ok();
    let report = user.run("analyze capture.trail --format json").ok().json();
    let (kept, lost) = (number(&report["samples"]), sum(&report, "events", "lost"));
    assert!(lost > 3000 && (4000..4600).contains(&(kept + lost)), "{kept} and {lost}");
    assert!(message(&report, "samples-lost").contains("full ring"));
}

#[test]
fn copied_stacks_are_unwound_and_cut_ones_are_marked() {
    for user in User::each() {
        user.install(&compile("gcc", "sampling/busy.c", NO_FRAME_POINTERS), "lean");
        let report = user.profile("-e cpu-clock:u -F 500 --call-graph dwarf -- ./lean spin 300 20");
        for caller in ["spin", "descend", "main", "_start"] {
            assert!(share(&report, caller, "total") > 0.9, "{caller}: {report}");
        }
        for deep in ["--call-graph dwarf,512 -- ./lean spin 200 20", "-g -- ./busy spin 200 9000"] {
            let report = user.profile(&format!("-e cpu-clock:u -F 500 {deep}"));
            let cut: u64 =
                message(&report, "stacks-cut").split(' ').next().unwrap().parse().unwrap();
            assert!(cut * 10 > number(&report["samples"]) * 8, "{report}");
            assert_totals_add_up(&report);
        }
    }
}

#[test]
fn the_kernel_is_named_where_it_may_be_sampled() {
    for user in User::each() {
        let report = user.profile("-e cpu-clock -- ./busy faults 20000");
        let functions = report["functions"].as_array().unwrap().iter();
        let in_kernel: Vec<_> = functions.filter(|f| f["image"] == "[kernel.kallsyms]").collect();
        let codes = finding_codes(&report);
        if !user.is_root && paranoid() > 1 {
            assert!(in_kernel.is_empty() && codes.contains(&"kernel-excluded"), "{report}");
        } else if !codes.contains(&"kernel-symbols-hidden") {
            let symbols = fs::read_to_string("/proc/kallsyms").unwrap();
            assert!(symbols.contains(&format!(" {}", in_kernel[0]["name"].as_str().unwrap())));
        }
    }
}

#[test]
fn a_sample_with_its_stack_takes_under_five_bytes() {
    let Some(user) = User::own() else { return };
    let report = user.profile("--no-embed -g -e cpu-clock:u -F 10000 -- ./busy spin 1000");
    let bytes = user.folder.path().join("capture.trail").metadata().unwrap().len();
    let samples = number(&report["samples"]);
    // The description of the device and the maps takes about a kilobyte.
    assert!(bytes < 1500 + samples * 46 / 10, "{bytes} bytes for {samples} samples");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn the_agent_for_the_emulator_samples_on_this_host() {
    let Some(user) = User::own() else { return };
    let agent = coretrail_e2e::agent("x86_64");
    if !agent.exists() {
        return skip("the x86-64 agent is not built; run scripts/build-agent");
    }
    user.install(&agent, "agent");
    let report = user.profile("--agent ./agent -g -- ./busy spin 200");
    assert!(share(&report, "main", "total") > 0.9, "{report}");
}
