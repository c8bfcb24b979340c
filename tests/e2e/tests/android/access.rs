//! Reaching each kind of app without root. The steps of a test share a phone, because a boot is slow.

use coretrail_e2e::wait_until;

use crate::phone::Phone;

#[test]
fn a_debuggable_app_is_observed_through_run_as() {
    let Some(phone) = Phone::boot() else { return };
    assert!(phone.shell("echo $(id -u) $KSH_VERSION").stdout.starts_with("2000 @(#)MIRBSD KSH"));
    assert!(phone.run("doctor --app dev.coretrail.sample").ok().stdout.contains("is debuggable"));

    // The app is launched, and a service that it starts later is added.
    let mut recording = phone.start("record --app dev.coretrail.sample --duration 8s");
    wait_until("the recording", || {
        recording.stderr().contains("Recording") || recording.has_ended()
    });
    phone.shell("am start-service --user 0 -n dev.coretrail.sample/.Sync").ok();
    recording.wait().ok();
    assert_eq!(phone.sampled_processes(), ["dev.coretrail.sample", "dev.coretrail.sample:sync"]);
    assert_eq!(phone.traces_left(), "");

    // The PMU's files cannot be read, but Arm's own name for an event still opens.
    let counts =
        phone.ask("stat --app dev.coretrail.sample -e cpu_cycles:u,task-clock --duration 1s");
    assert!(
        counts["counters"].as_array().unwrap().iter().all(|it| it["value"].as_f64() > Some(0.0)),
        "{counts:#}"
    );

    // A cached app is frozen, and has to be brought to the front.
    let freeze = "pkill -l KILL -f ^dev.coretrail.sample:; app=$(pgrep -f \"^dev.coretrail.sample *$\"); echo 900 >/proc/$app/oom_score_adj; kill -STOP $app";
    phone.shell(&format!("/system/xbin/as-user 0 sh -c '{freeze}'")).ok();
    phone.run("record --app dev.coretrail.sample --duration 3s").ok().says(&["is cached"]);
    assert!(phone.samples() > 0);

    // This app is installed only in the work profile.
    phone.run("record --app dev.coretrail.notes --duration 1s").ok();
    assert_eq!(phone.sampled_processes(), ["dev.coretrail.notes"]);

    let mut killed = phone.start("record --app dev.coretrail.sample");
    wait_until("the recording", || killed.stderr().contains("Recording") || killed.has_ended());
    assert_ne!(phone.traces_left(), "");
    killed.signal(libc::SIGKILL);
    wait_until("the agents to put everything back", || phone.traces_left().is_empty());
}

#[test]
fn a_release_app_is_recorded_by_simpleperf_or_refused_with_the_line_to_add() {
    let Some(phone) = Phone::boot() else { return };
    assert!(phone.run("doctor --app dev.coretrail.shop").ok().stdout.contains("is profileable"));
    phone.run("record --app dev.coretrail.shop -g --duration 2s").ok().says(&["simpleperf"]);
    assert!(phone.samples() > 0);

    let mut stopped = phone.start("record --app dev.coretrail.shop -o capture.trail");
    wait_until("the stand-in to begin", || {
        stopped.has_ended() || phone.shell("pgrep -f '^sleep 3600'").code == Some(0)
    });
    phone.shell("sleep 2").ok();
    stopped.signal(libc::SIGINT);
    stopped.wait().ok().says(&["Recorded"]);
    assert!(phone.samples() > 0);
    phone
        .run("stat --app dev.coretrail.shop")
        .exits(1)
        .says(&["not debuggable", "coretrail record"]);

    let line = "<profileable android:shell=\"true\" />";
    phone.run("record --app dev.coretrail.bank").exits(1).says(&["neither", line]);
    assert!(phone.run("doctor --app dev.coretrail.bank").exits(1).stdout.contains(line));
    phone
        .run("record --app dev.coretrail.typo")
        .exits(1)
        .says(&["not installed", "pm list packages"]);
    assert_eq!(phone.traces_left(), "");
}
