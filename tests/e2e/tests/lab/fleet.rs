//! The fleet of `docs/guides/sweeps.md`: shards and a tree of merges under GNU parallel, over ssh.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use coretrail_e2e::{RunExt, coretrail_path, have};

use crate::support::*;

#[test]
fn a_tree_of_merges_over_ssh_gives_the_bytes_of_one_merge() {
    let lab = Lab::new();
    if !have("parallel") {
        return;
    }
    let Some(_sshd) = lab.sshd_without_greeting() else { return };
    // The user of the test's sshd may be unable to enter the checkout.
    let shared = lab.path("shared");
    fs::create_dir(&shared).unwrap();
    fs::set_permissions(&shared, fs::Permissions::from_mode(0o777)).unwrap();
    Command::new("cp").arg(coretrail_path()).arg(&shared).run().ok();
    let plan = format!(
        "devices = 'local'\nrepeats = 4\nmode = 'sample'\nevents = '{CLOCK}'\nflags = '-g'\n\
         [[workload]]\nname = 'busy'\ncommand = '{BUSY}'"
    );
    lab.write("shared/plan.toml", &plan);
    let script = r#"
        set -e
        spread="parallel --will-cite --sshlogin 2/lab --workdir $PWD"
        $spread ./coretrail sweep plan.toml --shard {}/4 -o part{} ::: 1 2 3 4
        $spread ./coretrail merge part{} -o part{}.counts ::: 1 2 3 4
        $spread -N2 ./coretrail merge {1} {2} -o pair{#}.counts ::: part?.counts
        ./coretrail merge pair?.counts -o all.counts
        ./coretrail merge part4 part3 part2 part1 -o direct.counts
        cmp all.counts direct.counts"#;
    let mut shell = lab.aim(Command::new("sh"));
    shell.args(["-c", script]).current_dir(&shared).env("HOME", &shared).run().ok();

    let rows = (1..=4).flat_map(|part| lab.rows(&format!("shared/part{part}")));
    let periods: u64 = rows.map(|row| row["value"].as_u64().unwrap()).sum();
    let report = coretrail_e2e::analyze(&shared.join("all.counts"));
    assert_eq!([&report["input"]["recordings"], &report["events"][0]["period"]], [4, periods]);
}
