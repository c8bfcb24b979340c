//! Sweeps over agents on this machine.

use std::{fs, process::Command};

use coretrail_e2e::{RunExt, free_port, have, repository, wait_until};

use crate::support::*;

fn plan(lab: &Lab, devices: &[&str], rest: &str) {
    lab.write("plan.toml", &format!("devices = {devices:?}\nevents = [\"{CLOCK}\"]\n{rest}"));
}

#[test]
fn failure_is_data() {
    let lab = Lab::new();
    // It has no key, so no connection is tried.
    let away = tcp(free_port().unwrap());
    let workloads = r#"repeats = 2
        workload = [
            { name = "=<b>&", command = ["true"] },
            { name = "crash", command = "echo last words; kill -SEGV $$" },
            { name = "exit", command = ["false"] },
            { name = "hang", command = ["sleep", "1000"], timeout = "100ms" },
            { name = "missing", command = ["/no/such/program"] },
            { name = "setup", command = ["true"], setup = "echo no disk; [ -e disk ]" },
        ]"#;
    plan(&lab, &["local", &away], workloads);
    let run = lab.coretrail("sweep plan.toml -o out --format json").run().exits(1);
    let rows = lab.rows("out");
    let expected = [
        "=<b>& ok",
        "crash crashed",
        "exit failed",
        "hang timeout",
        "missing error",
        "setup setup-failed",
    ];
    assert_eq!(
        columns(&rows[..12], &["workload", "status"]),
        expected.map(|row| [row; 2]).concat()
    );
    assert_eq!(
        columns(&rows[12..], &["device", "status", "event"]),
        vec![format!("{away} unreachable {CLOCK}"); 12]
    );
    assert!(rows.iter().all(|row| row["value"].is_null() == (row["status"] != "ok")));
    assert_eq!(lab.read(&format!("out/{}", rows[2]["log"].as_str().unwrap())), "last words\n");
    assert!(rows[10]["reason"].as_str().unwrap().ends_with("exited with 1: no disk"));
    let summary = run.json();
    assert!(
        summary["series"].as_array().unwrap().iter().all(|series| series["workload"] == "=<b>&")
    );
    assert!(
        lab.read("out/results.csv").contains("local,'=<b>&,")
            && !lab.read("out/report.html").contains("<b>")
    );
    if have("xmllint") {
        let counts =
            "concat(count(//testcase), ' ', count(//failure), ' ', sum(//testsuite/@errors))";
        let run =
            lab.aim(Command::new("xmllint")).args(["--xpath", counts, "out/junit.xml"]).run().ok();
        assert_eq!(run.stdout.trim(), "24 6 16");
    }

    // Resuming repeats only the runs whose command was never started.
    lab.write("disk", "");
    lab.coretrail("sweep plan.toml -o out --device local").run().exits(1);
    let resumed = lab.rows("out");
    assert_eq!((&resumed[..8], &resumed[10]["status"]), (&rows[..8], &"ok".into()));
    lab.coretrail("sweep plan.toml -o out --device local --retry-failed").run().exits(1);
    assert_eq!(columns(&lab.rows("out")[..4], &["attempts"]), ["1", "1", "2", "2"]);
}

#[test]
fn the_matrix_is_pushed_set_up_warmed_measured_and_torn_down() {
    let lab = Lab::new();
    fs::create_dir(lab.path("build")).unwrap();
    lab.write("build/work", &format!("#!/bin/sh\necho \"$1\" >>order; {BUSY}\n"));
    fs::write(lab.path("build/data"), vec![7; 5 << 20]).unwrap();
    let there = lab.path("device").display().to_string();
    let rest = format!(
        r#"push = {{ from = "build", to = "{there}" }}
        setup = "echo setup >>order"
        teardown = "echo teardown >>order"
        cooldown = {{ celsius = 40, zone = "no such zone" }}
        [[workload]]
        name = "counted"
        command = ["{there}/work", "counted"]
        warmup = 1
        pins = ["any", "all"]
        event_sets = {{ time = ["task-clock"], both = ["task-clock,page-faults:u"] }}
        teardown = "echo done >>order"
        [[workload]]
        name = "sampled"
        command = ["{there}/work", "sampled"]
        mode = "sample"
        flags = ["-F", "2000"]"#
    );
    plan(&lab, &["local"], &rest);
    let matrix = lab.coretrail("sweep plan.toml -o out --dry-run --format json").run().ok().json();
    assert_eq!(matrix["runs"].as_array().unwrap().len(), 5);
    assert!(!lab.path("out").exists() && !lab.path("order").exists());

    lab.coretrail("sweep plan.toml -o out").run().ok();
    assert_eq!(
        lab.read("order"),
        format!("setup\n{}done\nsampled\nteardown\n", "counted\n".repeat(5))
    );
    assert!(
        fs::read(lab.path("device/data")).unwrap() == fs::read(lab.path("build/data")).unwrap()
    );
    let rows = lab.rows("out");
    assert_eq!(rows.len(), 7);
    assert!(rows.iter().all(|row| row["value"].as_u64() > Some(0) && row["kernel"] != ""));
    assert!(rows[0]["findings"].as_str().unwrap().contains("no-thermal-zone"));
    let report =
        coretrail_e2e::analyze(&lab.path("out").join(rows[6]["capture"].as_str().unwrap()));
    assert_eq!(report["events"][0]["period"], rows[6]["value"]);

    lab.write("build/work", "#!/bin/sh\n# another build\n");
    lab.coretrail("sweep plan.toml -o out")
        .run()
        .exits(1)
        .says(&["holds runs of counted with another"]);
}

#[test]
fn a_killed_or_interrupted_sweep_resumes_and_a_lost_run_is_retried() {
    let lab = Lab::new();
    // Every second start hangs, so that the test can kill the sweep in the middle of a run.
    let script = "echo $$ >>starts; [ $(($(wc -l <starts) % 2)) = 1 ] || exec sleep 1000";
    plan(&lab, &["local"], &format!("repeats = 4\n[[workload]]\nname = 'w'\ncommand = '{script}'"));
    let hanging = |starts| {
        wait_until("a run to hang", || lab.read("starts").lines().count() == starts);
        lab.read("starts").lines().last().unwrap().parse::<u32>().unwrap()
    };
    let sweep = lab.coretrail("sweep plan.toml -o out").start();
    let command = hanging(2);
    lab.coretrail("sweep plan.toml -o out").run().exits(1).says(&["another sweep is writing"]);
    drop(sweep);
    wait_for_end_of(command);

    let mut sweep = lab.coretrail("sweep plan.toml -o out").start();
    hanging(4);
    sweep.signal(libc::SIGINT);
    sweep.wait().exits(1).says(&["1 of 4 runs are finished already"]);
    assert_eq!(columns(&lab.rows("out"), &["status"]), ["ok", "ok", "not-run", "not-run"]);

    let sweep = lab.coretrail("sweep plan.toml -o out").start();
    kill(agent_of(hanging(6)), "KILL");
    sweep.wait().ok().says(&["it will be tried again"]);
    assert_eq!(
        columns(&lab.rows("out"), &["repeat", "status", "attempts"]),
        ["1 ok 1", "2 ok 1", "3 ok 1", "4 ok 2"]
    );
    lab.coretrail("sweep plan.toml -o out").run().ok();
    assert_eq!(lab.read("starts").lines().count(), 7);
}

#[test]
fn shards_merge_to_the_rows_of_the_whole() {
    let lab = Lab::new();
    let rest = "repeats = 4\nworkload = [{ name = 'a', command = 'echo a' }, { name = 'b', command = ['true'] }]";
    plan(&lab, &["local:1", "local:2"], rest);
    lab.coretrail("sweep plan.toml -o whole").run().ok();
    for i in 1..=3 {
        lab.coretrail(&format!("sweep plan.toml -o part{i} --shard {i}/3")).run().ok();
        assert!((5..=6).contains(&lab.rows(&format!("part{i}")).len()));
    }
    let run = lab.coretrail("sweep --merge part3 part1 -o merged").run().exits(1);
    assert!(run.stdout.contains("[shard-missing] the results lack 1 shard: 2/3"), "{run}");
    assert!(lab.read("merged/junit.xml").contains(r#"<error type="shard-missing""#));
    lab.coretrail("sweep --merge part2 part1 -o merged").run().ok();
    let identities = |folder| {
        columns(&lab.rows(folder), &["device", "workload", "repeat", "status", "event", "log"])
    };
    assert_eq!(identities("merged"), identities("whole"));
    let merged = lab.rows("merged");
    assert!(lab.rows("part2").iter().all(|row| merged.contains(row)));
    assert_eq!(lab.read(&format!("merged/{}", merged[0]["log"].as_str().unwrap())), "a\n");

    // More repeats move runs from shard to shard.
    plan(&lab, &["local:1", "local:2"], &rest.replace("repeats = 4", "repeats = 5"));
    lab.coretrail("sweep plan.toml -o part1 --shard 1/3").run().ok();
    let run = lab.coretrail("sweep --merge part1 part2 part3 -o mixed").run();
    run.exits(1).says(&["the shards do not add up"]);
}

#[test]
fn runs_of_different_builds_never_share_a_name() {
    let lab = Lab::new();
    let sweep = |device: &str, command: &str| {
        plan(&lab, &[device], &format!("[[workload]]\nname = 'w'\ncommand = '{command}'"));
        lab.coretrail("sweep plan.toml -o out").run()
    };
    sweep("local:1", "exit 1").exits(4);
    sweep("local:1", "echo old").ok();
    // The old run is still there after the folder's plan no longer lists it.
    lab.write("other.toml", "devices = 'local:2'\n[[workload]]\nname = 'other'\ncommand = 'true'");
    lab.coretrail("sweep other.toml -o out").run().ok();
    sweep("local:2", "echo new").ok();
    sweep("local:1", "echo new").exits(1).says(&["holds runs of w with another"]);

    let push =
        |from| format!("push = {{ from = '{from}', to = '{}' }}", lab.path("there").display());
    lab.write("one", "1");
    lab.write("two", "2");
    let workload = format!("[[workload]]\nname = 'w'\ncommand = 'true'\n{}", push("two"));
    plan(&lab, &["local"], &format!("{}\n{workload}", push("one")));
    let run = lab.coretrail("sweep plan.toml --dry-run").run();
    assert!(run.code != Some(0) && run.stderr.contains("w replaces the plan's"), "{run}");

    plan(&lab, &["local"], &format!("setup = 'echo rebuilt >two'\n{workload}"));
    lab.coretrail("sweep plan.toml -o rebuilt").run().exits(1);
    assert!(lab.rows("rebuilt")[0]["reason"].as_str().unwrap().contains("two has changed"));
}

#[test]
fn an_interrupted_run_takes_the_groups_of_its_descendants_along() {
    let lab = Lab::new();
    lab.write("inner", "echo $$ >pid.part; mv pid.part pid; exec sleep 1000");
    plan(&lab, &["local"], "[[workload]]\nname = 'w'\ncommand = 'timeout 1000 sh inner; true'");
    let mut sweep = lab.coretrail("sweep plan.toml -o out").start();
    wait_until("the inner command", || lab.path("pid").exists());
    sweep.signal(libc::SIGINT);
    sweep.wait().exits(1);
    wait_for_end_of(lab.read("pid").trim().parse().unwrap());
}

#[test]
fn only_a_significant_regression_fails() {
    let lab = Lab::new();
    // Page faults follow the memory that is touched, however busy the machine is.
    let sweep = |folder: &str, megabytes: u32, flags: &str| {
        // The script stands for the build, which may differ from the baseline's.
        let dd = format!("dd if=/dev/zero of=/dev/null count=1 bs={megabytes}M conv=swab");
        lab.write("build.sh", &format!("exec {dd} status=none"));
        let plan = format!(
            "devices = 'local'\nrepeats = 5\nevents = 'page-faults'\n[[workload]]\nname = 'dd'\ncommand = ['sh', {:?}]",
            lab.path("build.sh")
        );
        lab.write("plan.toml", &plan);
        lab.coretrail(&format!("sweep plan.toml -o {folder} --format json {flags}")).run()
    };
    let verdict =
        |run: coretrail_e2e::Run| run.json()["series"][0]["comparison"]["verdict"].clone();
    sweep("old", 0, "").exits(4);
    assert!(sweep("same", 1, "--baseline old").exits(1).stdout.contains("not-compared"));
    sweep("small", 1, "").ok();
    sweep("small", 1, "--baseline ./small").exits(2).says(&["compared with itself"]);
    assert_eq!(verdict(sweep("same", 1, "--baseline small")), "no-change");
    assert_eq!(verdict(sweep("large", 2, "--baseline small").exits(1)), "regression");
    assert!(lab.read("large/junit.xml").contains(r#"<failure type="regression""#));
    sweep("large", 2, "--baseline small --threshold 100000").ok();
    assert_eq!(
        verdict(lab.coretrail("sweep --merge small --baseline large --format json").run()),
        "improvement"
    );
}

#[test]
fn a_baseline_with_another_command_or_a_failed_run_is_refused() {
    let lab = Lab::new();
    let sweep = |folder: &str, command: &str, flags: &str| {
        let plan = format!(
            "devices = 'local'\nrepeats = 3\nevents = 'page-faults'\n\
             [[workload]]\nname = 'same'\ncommand = ['true']\n\
             [[workload]]\nname = 'other'\ncommand = {command}"
        );
        lab.write("plan.toml", &plan);
        lab.coretrail(&format!("sweep plan.toml -o {folder} --format json {flags}")).run()
    };
    let refusal = |run: coretrail_e2e::Run| {
        coretrail_e2e::finding(&run.exits(1).json(), "not-comparable")["message"].to_string()
    };
    sweep("long", "['sleep', '0.02']", "").ok();
    let short = sweep("short", "['sleep', '0.01']", "--baseline long");
    assert_eq!(short.json()["series"][0]["comparison"]["verdict"], "not-comparable");
    assert!(refusal(short).contains("its command changed"));

    let check = format!("['test', '-e', {:?}]", lab.path("present"));
    sweep("failed", &check, "").exits(4);
    lab.write("present", "");
    let baseline = "--baseline failed --threshold 100000";
    assert!(refusal(sweep("fixed", &check, baseline)).contains("the baseline cannot be judged"));
    sweep("fixed", &check, &format!("{baseline} --allow-incomplete")).ok();
}

#[test]
fn a_command_gets_its_variables_folder_and_input_also_when_it_warms_up() {
    let lab = Lab::new();
    fs::create_dir_all(lab.path("kit/out")).unwrap();
    lab.write("kit/input", "text");
    lab.write("kit/run", "#!/bin/sh\necho \"$A $B $(cat)\" >> out/log");
    let there = lab.path("there");
    let plan = format!(
        "devices = 'local'\nevents = 'page-faults'\nwarmup = 1\nenv = {{ A = 'a b', B = 1 }}\n\
         cwd = {there:?}\npush = {{ from = 'kit', to = {there:?} }}\n\
         [[workload]]\nname = 'run'\ncommand = ['./run']\nenv = {{ B = 2 }}\nstdin = 'input'"
    );
    lab.write("plan.toml", &plan);
    lab.coretrail("sweep plan.toml -o out").run().ok();
    assert_eq!(lab.read("there/out/log"), "a b 2 text\na b 2 text\n");

    let stat = |flags: &str| lab.coretrail(&format!("stat --device local {flags}")).run();
    stat("--cwd there --env A=x=y --env B= --stdin input -- ./run").ok();
    assert!(lab.read("there/out/log").ends_with("\nx=y  text\n"));
    stat("--cwd absent -- true").exits(1).says(&["absent"]);
    stat("--stdin there -- true").exits(1).says(&["there", "folder"]);
    stat("--env A -- true").exits(2);
    stat("--env A=1 -a").exits(2).says(&["apply to a command"]);
}

#[test]
fn stat_divides_the_time_of_a_command_into_user_and_system() {
    let mut stat = Lab::new().coretrail("stat --device local --format json -e task-clock --");
    let report = stat.current_dir("/").args(["sh", "-c", BUSY]).run().ok().json();
    let [user, system] = ["user_ns", "system_ns"].map(|key| report[key].as_u64().unwrap());
    let clock = report["counters"][0]["value"].as_u64().unwrap();
    assert!(user > 0 && (clock / 2..clock * 2).contains(&(user + system)), "{report}");
}

#[test]
fn a_folder_of_the_first_format_still_reads_and_resumes() {
    let (lab, golden) = (Lab::new(), repository().join("tests/e2e/tests/lab/golden"));
    lab.coretrail("sweep -o out --merge").arg(golden.join("format-1")).run().exits(4);
    for name in ["results.csv", "summary.csv"] {
        assert_eq!(
            lab.read(&format!("out/{name}")),
            fs::read_to_string(golden.join(name)).unwrap()
        );
    }
    lab.coretrail("sweep -o out")
        .arg(golden.join("plan.toml"))
        .run()
        .exits(4)
        .says(&["6 of 6 runs are finished"]);

    lab.write("out/sweep.json", r#"{"format": 2, "runs": 7}"#);
    lab.coretrail("sweep --merge out").run().exits(1).says(&["newer sweep format 2"]);
}
