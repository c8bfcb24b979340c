use super::*;

/// These flags sample by a clock, so the interval limits how many samples a screen can have.
const FLAGS: &str = "-e cpu-clock -F 500 -d 0.5";

/// The total in a screen's title.
fn total(screen: &str) -> Option<u64> {
    let title = screen.split_once("coretrail top: ")?.1;
    title.split(' ').next()?.replace(',', "").parse().ok()
}

fn has_row(screen: &str, word: &str) -> bool {
    screen.lines().filter(|line| line.contains('%')).any(|line| line.split(' ').any(|w| w == word))
}

/// `./stayer` runs until the test ends, and `./leaver` until it is dropped.
fn two_processes(user: &User) -> (Running, Running, String) {
    let start = |name: &str| {
        let program = user.install(&user.folder.path().join("busy"), name);
        user.command(program).args(["spin", "600000"]).start()
    };
    let (stayer, leaver) = (start("stayer"), start("leaver"));
    let target = format!("-p {},{}", stayer.id(), leaver.id());
    (stayer, leaver, target)
}

fn screens(top: &Running) -> Vec<String> {
    let text = top.stdout();
    text.split_inclusive("\n\n").filter(|screen| screen.ends_with("\n\n")).map(Into::into).collect()
}

fn wait_for_screens(top: &Running, count: usize) -> Vec<String> {
    wait_until("more screens", || screens(top).len() >= count);
    screens(top)
}

#[test]
fn zeroing_shows_each_sample_once_and_drops_a_process_that_exited() {
    for user in User::each() {
        let (_stayer, leaver, target) = two_processes(&user);
        let mut top = user.coretrail(&format!("top --stdio -z {FLAGS} {target}")).start();
        wait_until("both", || screens(&top).iter().filter(|s| has_row(s, "leaver")).count() > 1);
        drop(leaver);
        // The record of the exit may arrive late, so we cannot say on which screen the process
        // disappears. The tests of `history` check that it is removed at once.
        let next = screens(&top).len();
        wait_until("a screen with only the other", || {
            screens(&top)[next..].iter().any(|s| has_row(s, "heavy") && !has_row(s, "leaver"))
        });
        top.signal(libc::SIGINT);
        top.wait().ok();
    }
}

#[test]
fn the_total_does_not_climb_under_z_and_does_without() {
    let Some(user) = User::own() else { return };
    let shown = |zero: &str| -> u64 {
        let run =
            user.run(&format!("top {zero}-e cpu-clock -F 500 -d 0.2 -- ./busy spin 2000")).ok();
        run.stdout.split("\n\n").filter_map(total).sum()
    };
    // Two seconds of CPU time give 1000 samples, however long they take.
    assert!((700..1300).contains(&shown("-z ")));
    assert!(shown("") > 1500);
}

#[test]
fn without_zeroing_a_dead_process_fades_and_falls_out() {
    let Some(user) = User::own() else { return };
    let (_stayer, leaver, target) = two_processes(&user);
    let top = user.coretrail(&format!("top {FLAGS} --sort comm {target}")).start();
    wait_until("both", || screens(&top).iter().any(|screen| has_row(screen, "leaver")));
    let next = screens(&top).len();
    drop(leaver);
    assert!(has_row(&wait_for_screens(&top, next + 1)[next], "leaver"));
    wait_until("it to fall out", || !has_row(screens(&top).last().unwrap(), "leaver"));
}

#[test]
fn addresses_without_symbols_are_shown_and_whole_cpus_need_privilege() {
    for user in User::each() {
        user.install(&compile("gcc", "sampling/busy.c", &["-O1", "-s", "-pthread"]), "bare");
        let run = user.run("top -- ./bare spin 100").ok();
        assert!(run.stdout.contains("bare+0x"), "{run}");
        user.run("top -- ./busy crash 1").exits(4).says(&["SIGSEGV"]);
        let everything = user.run("top --iterations 1 -d 0.6 --no-embed");
        if user.may_observe_cpus() {
            assert_eq!(everything.ok().stdout.matches("coretrail top: ").count(), 1);
        } else {
            everything.exits(1).says(&["whole CPUs", "perf_event_paranoid"]);
        }
    }
}

/// A tmux server of the test's own, with one window.
struct Tmux<'a>(&'a User);

impl<'a> Tmux<'a> {
    fn start(user: &'a User, script: &str) -> Self {
        let tmux = Self(user);
        tmux.run(&[
            "-f",
            "/dev/null",
            "new-session",
            "-d",
            "-x",
            "120",
            "-y",
            "40",
            "sh",
            "-c",
            script,
        ]);
        tmux
    }

    fn run(&self, words: &[&str]) -> String {
        let mut tmux = self.0.command("tmux");
        tmux.env_remove("TMUX").args(["-S", "socket"]).args(words).run().ok().stdout
    }

    fn press(&self, keys: &[&str]) {
        self.run(&[&["send-keys"], keys].concat());
    }

    fn screen(&self) -> String {
        self.run(&["capture-pane", "-p"])
    }

    #[track_caller]
    fn wait(&self, what: &str, holds: impl Fn(&str) -> bool) -> String {
        let mut screen = String::new();
        wait_until(what, || {
            screen = self.screen();
            holds(&screen)
        });
        screen
    }

    #[track_caller]
    fn assert_restored(&self, exit: &str) -> String {
        let screen = self.wait("the shell", |screen| screen.contains("terminal "));
        assert!(screen.contains(exit) && screen.contains("terminal restored"), "{screen}");
        assert_eq!(self.run(&["display", "-p", "#{alternate_on} #{cursor_flag}"]), "0 1\n");
        screen
    }
}

impl Drop for Tmux<'_> {
    fn drop(&mut self) {
        self.0.command("tmux").args(["-S", "socket", "kill-server"]).run();
    }
}

fn in_shell(user: &User, flags: &str) -> String {
    format!(
        "before=$(stty -g); '{}' top {FLAGS} {flags}; echo exit $?; \
         [ $(stty -g) = $before ] && echo terminal restored || echo terminal broken; read line",
        user.program.display()
    )
}

#[test]
fn the_terminal_view_answers_its_keys() {
    let Some(user) = User::own().filter(|_| have("tmux")) else { return };
    let (_stayer, leaver, target) = two_processes(&user);
    let tmux = Tmux::start(&user, &in_shell(&user, &target));
    tmux.wait("rows", |s| has_row(s, "leaver") && has_row(s, "light") && s.contains("decaying"));

    tmux.press(&["/", "l", "i", "g", "h", "t", "Enter"]);
    tmux.wait("the search", |screen| has_row(screen, "light") && !has_row(screen, "heavy"));
    tmux.press(&["Enter"]);
    tmux.wait("the annotation", |s| s.contains("light in ") && has_row(s, "x"));
    tmux.press(&["Left"]);
    tmux.wait("the rows", |screen| screen.contains("share"));
    tmux.press(&["Escape"]);
    tmux.wait("all rows", |screen| has_row(screen, "heavy"));
    tmux.press(&["s", "s"]);
    tmux.wait("processes", |screen| screen.contains("pid") && !has_row(screen, "heavy"));

    tmux.press(&["p"]);
    let paused = tmux.wait("the pause", |screen| screen.contains("PAUSED"));
    std::thread::sleep(std::time::Duration::from_millis(1200));
    assert_eq!(tmux.screen(), paused);

    tmux.press(&["p", "z"]);
    tmux.wait("zeroing", |screen| {
        screen.contains("this interval only") && has_row(screen, "leaver")
    });
    drop(leaver);
    tmux.wait("the exit", |screen| has_row(screen, "stayer") && !has_row(screen, "leaver"));
    tmux.press(&["q"]);
    tmux.assert_restored("exit 0");
}

#[test]
fn the_terminal_is_restored_when_the_device_disappears() {
    let Some(user) = User::own().filter(|_| have("tmux")) else { return };
    // The command's parent is the agent.
    let command = "-- sh -c 'until [ -e gone ]; do sleep 0.1; done; kill -KILL $PPID'";
    let tmux = Tmux::start(&user, &in_shell(&user, command));
    tmux.wait("a screen", |screen| total(screen).is_some());
    fs::write(user.folder.path().join("gone"), "").unwrap();
    assert!(tmux.assert_restored("exit 1").contains("fix:"));
}
