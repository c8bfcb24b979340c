use serde_json::json;

use super::*;

#[test]
fn groups_of_different_sizes_follow_a_fork_and_print_apart() {
    let events = "-e {page-faults,task-clock},{page-faults} \
                  -e {task-clock,minor-faults,page-faults,page-faults},page-faults";
    for user in User::each() {
        let report =
            user.run(&format!("stat --format json {events} -- ./busy faults 3000")).ok().json();
        assert_eq!(json!(column(&report, "counters", "group")), json!([0, 0, 1, 2, 2, 2, 2, 3]));
        let values = column(&report, "counters", "value");
        assert!((6000..6600).contains(&number(values[0])), "{report}");
        for same in [2, 5, 6, 7] {
            assert_eq!(values[same], values[0], "{report}");
        }
        assert!(number(values[1]) > 100_000, "{report}");
        assert!(column(&report, "counters", "running_fraction").iter().all(|&part| part == 1.0));
        assert_eq!(report["workload"]["exit_code"], 0);

        let text = user.run(&format!("stat {events} -- ./busy faults 10")).ok().stdout;
        let sizes = text.split(" group ").skip(1).map(|group| {
            group.lines().take_while(|line| !line.is_empty()).filter(|l| l.contains('-')).count()
        });
        assert_eq!(sizes.collect::<Vec<_>>(), [2, 1, 4, 1], "{text}");

        let alone =
            user.run("stat --format json -i -e page-faults -- ./busy faults 3000").ok().json();
        assert!((3000..3300).contains(&sum(&alone, "counters", "value")), "{alone}");
    }
}

#[test]
fn an_error_names_the_event_that_failed() {
    for user in User::each() {
        let run = user.run("stat -e {task-clock,page-faults},{page-faults,page-falts} -- true");
        let run = run.exits(2).says(&["no event `page-falts`", "did you mean `page-faults`"]);
        assert!(!run.stderr.contains("task-clock"), "{run}");
        user.run("stat -e task-clock,UOPS_RETIRED.ALL -- true")
            .exits(2)
            .says(&["UOPS_RETIRED", "rNNN"]);
        user.run("stat -e cycles:x -- true").exits(2).says(&["`x`", "is not a modifier"]);

        // No kernel has this software event.
        let run = user.run("stat --format json -e {task-clock,software/config=99/,faults} -- true");
        let report = run.ok().json();
        let values = column(&report, "counters", "value");
        assert!(number(values[0]) > 0 && values[1].is_null() && number(values[2]) > 0, "{report}");
        let said = message(&report, "event-unsupported");
        assert!(said.contains("software/config=99/") && !said.contains("task-clock"), "{said}");
    }
}

#[test]
fn a_killed_command_is_reported_and_its_counts_are_partial() {
    for user in User::each() {
        for target in ["-e page-faults", "-C 0 --pin 0 -e page-faults:u"] {
            let line = |format| format!("stat --format {format} {target} -- ./busy crash 500");
            if target.starts_with("-C") && !user.may_observe_cpus() {
                let run = user.run(&line("json")).exits(1);
                let run = run.says(&["whole CPUs", "perf_event_paranoid", "root"]);
                assert_eq!(run.stdout, "");
                continue;
            }
            let report = user.run(&line("json")).exits(4).json();
            let end = json!({"exit_code": null, "signal": "SIGSEGV", "core_dumped": false});
            assert_eq!((&report["workload"], &report["partial"]), (&end, &json!(true)));
            assert!(sum(&report, "counters", "value") >= 500, "{report}");
            assert!(message(&report, "workload-killed").contains("SIGSEGV (no core dump)"));
            let text = user.run(&line("text")).exits(4).stdout;
            assert!(text.contains("SIGSEGV") && text.contains("(partial)"), "{text}");
            assert!(
                user.run(&line("csv")).exits(4).says(&["SIGSEGV"]).stdout.contains(",partial,")
            );
        }
    }
}

#[test]
fn repeats_leave_a_killed_run_out() {
    let second_dies =
        "echo >>runs; [ $(wc -l <runs) = 2 ] && exec ./busy crash 20000; exec ./busy faults 9";
    for user in User::each() {
        let mut command = user.coretrail("stat --format json -r 4 -e page-faults -- sh -c");
        let report = command.arg(second_dies).run().exits(4).json();
        let counter = &report["counters"][0];
        assert_eq!((number(&report["runs"]), number(&report["failed_runs"])), (4, 1));
        assert_eq!(counter["values"].as_array().unwrap().len(), 3);
        assert!(number(&counter["value"]) < 2000 && counter["stddev"].is_number(), "{report}");
        assert!(message(&report, "workload-killed").contains("run 2 of 4"));
    }
}

#[test]
fn what_a_user_cannot_see_is_not_shown_as_zero() {
    for user in User::each() {
        let report = user.run("stat --format json -e context-switches -- sleep 0.01").ok().json();
        if user.is_root || paranoid() < 2 {
            assert!(sum(&report, "counters", "value") > 0, "{report}");
        } else {
            assert_eq!(report["counters"][0]["value"], Value::Null);
            assert_eq!(finding_codes(&report), ["kernel-excluded", "event-needs-kernel"]);
        }
    }
}

#[test]
fn intervals_and_cpus_add_up() {
    let Some(user) = User::own() else { return };
    let report = user.run("stat --format json -I 20 -e task-clock -- ./busy spin 150").ok().json();
    let intervals = report["intervals"].as_array().unwrap();
    let parts = intervals.iter().filter_map(|interval| interval["counters"][0]["value"].as_u64());
    assert!(intervals.len() > 1, "{report}");
    assert_eq!(parts.sum::<u64>(), sum(&report, "counters", "value"));

    let report =
        user.run("stat --format json -A --pin 0 -e faults -- ./busy faults 1000").ok().json();
    let values = column(&report, "counters", "value");
    assert_eq!(report["counters"][0]["cpu"], 0);
    assert!((2000..2400).contains(&number(values[0])), "{report}");
    assert!(values[1..].iter().all(|value| value.is_null()), "{report}");
}

#[test]
fn running_threads_are_counted_apart() {
    let Some(user) = User::own() else { return };
    let busy = user.command("./busy").args(["threads", "600000"]).start();
    wait_until("the threads", || busy.stdout().contains("ready"));
    let line =
        format!("stat --format json --per-thread -e task-clock -p {} --duration 0.5", busy.id());
    let report = user.run(&line).ok().json();
    assert_eq!(json!(column(&report, "counters", "thread")), json!(["busy", "worker", "worker"]));
    assert!(column(&report, "counters", "value")[1..].iter().all(|&value| number(value) > 0));
}

#[test]
fn the_commands_output_goes_where_it_should() {
    let Some(user) = User::own() else { return };
    let run = user.run("stat -v -e faults:u -- echo hello").ok();
    let run = run.says(&["faults:u: software type=1 config=0x2", "exclude_kernel", "on CPU"]);
    assert!(run.stdout.starts_with("hello\n"), "{run}");
    user.run("stat --format json -- echo hello").ok().says(&["hello"]).json();
    let run = user.run("stat --no-cmd-output -- echo he llo").ok();
    assert!(run.stdout.starts_with("Counts for") && !run.stderr.contains("llo"), "{run}");
}

#[test]
fn every_listed_generic_event_can_be_asked_for() {
    for user in User::each() {
        let list = user.run("list software --format json").ok().json();
        let names = column(&list["pmus"][0], "events", "name");
        let names: Vec<_> = names.iter().map(|name| name.as_str().unwrap()).collect();
        assert!(names.contains(&"task-clock"), "{list}");
        let report =
            user.run(&format!("stat --format json -e {} -- true", names.join(","))).ok().json();
        assert!(!finding_codes(&report).contains(&"event-unsupported"), "{report}");
    }
}

#[test]
fn work_that_escapes_the_measurement_is_reported() {
    let Some(user) = User::own() else { return };
    let codes = |script: &str| {
        let mut stat = user.coretrail("stat --format json -e page-faults:u -- sh -c");
        finding_codes(&stat.arg(script).run().ok().json()).join(" ")
    };
    assert_eq!(codes("sleep 1000 &"), "children-outlived");
    assert_eq!(codes("sleep 1000 >&- 2>&- &"), "children-outlived");
    assert_eq!(codes("setsid sleep 2 >&- 2>&- & sleep 0.1"), "children-outlived");
    assert_eq!(codes("sleep 0.01 & wait"), "");
}

#[test]
fn repeats_keep_their_runs_when_the_process_exits() {
    let Some(user) = User::own() else { return };
    let sleeper = user.command("sleep").arg("1000").start();
    let pid = sleeper.id();
    let line = format!("stat -v -e task-clock -r 10000 --duration 50ms -p {pid}");
    let stat = user.coretrail(&line).start();
    wait_until("the first run", || stat.stderr().contains("task-clock"));
    drop(sleeper);
    let run = stat.wait().ok();
    assert!(run.stdout.contains("[interrupted]"), "{run}");
}
