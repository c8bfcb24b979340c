//! The agent brings what names the code, when that is not in an ordinary file.

use super::*;

const FLAGS: &[&str] = &["-O1", "-g", "-w", "-Wl,--build-id"];
const RECORD: &str = "record -e cpu-clock:u -F 1000";

fn with_workload(user: User) -> User {
    user.install(&compile("gcc", "sampling/elsewhere.c", FLAGS), "elsewhere");
    user
}

/// Records a shell script that runs in a container with its own process IDs and its own `/tmp`.
fn in_container(user: &User, script: &str) -> Option<Value> {
    let unshare = "unshare --map-root-user --mount --pid --fork";
    if user.command("sh").args(["-c", &format!("{unshare} true")]).run().code != Some(0) {
        skip("this user may not create namespaces");
        return None;
    }
    let script = format!("mount -t tmpfs none /tmp; {script}");
    user.coretrail(&format!("{RECORD} -- {unshare} sh -ec")).arg(script).run().ok();
    Some(user.run("analyze capture.trail --format json").ok().json())
}

#[test]
fn a_jitdump_is_followed_as_it_grows() {
    let Some(user) = User::own().map(with_workload) else { return };
    let report = user.profile("-e cpu-clock:u -F 1000 -- ./elsewhere jitdump");
    for name in ["first", "second"] {
        assert!(share(&report, name, "self") > 0.3, "{report}");
    }
    assert!(!finding_codes(&report).contains(&"image-not-embedded"), "{report}");
}

#[test]
fn a_jit_map_is_found_in_a_container_that_has_ended() {
    let Some(user) = User::own().map(with_workload) else { return };
    let Some(report) = in_container(&user, "exec ./elsewhere map") else { return };
    assert!(share(&report, "generated", "self") > 0.8, "{report}");
}

#[test]
fn a_debug_link_is_followed_inside_a_container() {
    let Some(user) = User::own().map(with_workload) else { return };
    user.install(
        &compile("gcc", "sampling/elsewhere.c", &["-O1", "-g", "-w", "-Wl,--build-id=none"]),
        "bare",
    );
    for program in ["elsewhere", "bare"] {
        let script = format!(
            "mkdir /tmp/.debug; objcopy --only-keep-debug {program} /tmp/.debug/app.debug
            objcopy --strip-all --add-gnu-debuglink=/tmp/.debug/app.debug {program} /tmp/app
            rm {program}; exec /tmp/app file"
        );
        let Some(report) = in_container(&user, &script) else { return };
        assert!(share(&report, "hot", "self") > 0.7, "{report}");
    }
}

#[test]
fn an_elf_file_in_a_memfd_is_named() {
    for user in User::each().into_iter().map(with_workload) {
        user.install(
            &compile("gcc", "sampling/elsewhere.c", &["-O1", "-w", "-shared", "-fPIC"]),
            "lib.so",
        );
        // The copy of the program has its build ID, so the two are one image.
        for (place, image) in [("memfd", "elsewhere"), ("library lib.so", "memfd:copy")] {
            let report = user.profile(&format!("-e cpu-clock:u -F 1000 -- ./elsewhere {place}"));
            assert!(share(&report, "hot", "self") > 0.8, "{report}");
            assert!(function(&report, "hot")["image"].as_str().unwrap().ends_with(image));
        }
    }
}

#[test]
fn text_that_was_moved_keeps_its_names_and_other_code_does_not_get_them() {
    for user in User::each().into_iter().map(with_workload) {
        let report = user.profile("-e cpu-clock:u -F 1000 -- ./elsewhere moved");
        assert!(share(&report, "hot", "self") > 0.8, "{report}");

        let running = user.command("./elsewhere").args(["moved", "for long"]).start();
        wait_until("the text to move", || running.stdout().contains("moved"));
        let report = user.profile(&format!("-e cpu-clock:u -p {} --duration 500ms", running.id()));
        assert!(share(&report, "hot", "self") > 0.8, "{report}");
        drop(running);

        let report = user.profile("-e cpu-clock:u -F 1000 -- ./elsewhere reused");
        assert_eq!(report["functions"][0]["image"], "//anon", "{report}");
    }
}
