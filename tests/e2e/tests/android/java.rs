//! Java and Kotlin frames, and the native libraries inside an APK.

use std::{collections::BTreeSet, fs, path::PathBuf, process::Command};

use coretrail_code::images::Images;
use coretrail_e2e::{RunExt, corpus, have, repository, skip};

use crate::phone::{Phone, stacks};

/// Returns a file that `scripts/board --android` built.
fn built(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("CORETRAIL_BOARD_PARTS")
        .map(|parts| PathBuf::from(parts).join("phone").join(name));
    let path = path.filter(|path| path.exists());
    if path.is_none() {
        skip("the sample app is not built; use scripts/test");
    }
    path
}

#[test]
fn an_app_has_whole_stacks_from_its_start() {
    let Some(phone) = Phone::boot() else { return };
    let Some(gradle) = built("app/build") else { return };
    phone.shell("am start --user 0 -n dev.coretrail.sample/.MainActivity").ok();
    phone.run("record --app dev.coretrail.sample --restart -g --duration 6s").ok();
    let (capture, symfs) = (phone.path("capture.trail"), ["--symfs", gradle.to_str().unwrap()]);

    // The two compiled methods take turns at one address, and each calls its own native function.
    let found = stacks(&capture, &symfs);
    let is_native =
        |stack: &&String| stack.ends_with("step_physics") || stack.ends_with("draw_frame");
    let below_main =
        |stack: &String| stack.split_once(";main;").map(|it| it.1.replace("com.example.", ""));
    let expected = [
        "Shop.checkOut;Shop.total;Shop.move;step_physics",
        "Shop.checkOut;Shop.total;Shop.paint;draw_frame",
    ];
    assert_eq!(
        BTreeSet::from_iter(found.iter().filter(is_native).map(below_main)),
        expected.map(|stack| Some(stack.into())).into(),
        "{found:#?}"
    );
    assert!(
        found.iter().any(|stack| stack.ends_with("load_assets")),
        "start-up is missing: {found:#?}"
    );

    let shown = stacks(&capture, &["--show-art-frames"]);
    assert!(shown.iter().any(|stack| stack.matches("ExecuteNterpImpl").count() == 2), "{shown:#?}");
    assert!(
        !shown.iter().any(|stack| stack.contains("step_physics")),
        "the APK's copy is stripped"
    );
    let report = phone.ask("analyze capture.trail").to_string();
    assert!(report.contains("base.apk!/lib/arm64-v8a/libgame.so"), "{report}");
}

#[test]
fn methods_of_a_dex_file_are_where_dexdump_finds_them() {
    if !have("smali") || !have("dexdump") {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let dex = folder.path().join("classes.dex");
    let source = repository().join("tests/board/phone/source/Shop.smali");
    Command::new("smali").arg("assemble").arg(source).arg("-o").arg(&dex).run().ok();
    // A line such as `|[0001d4] com.example.Shop.total:(I)I` gives the header, which has 16 bytes.
    let listing = Command::new("dexdump").arg("-d").arg(&dex).run().ok().stdout;
    let method = |line: &str| {
        let (offset, name) = line.split_once("|[")?.1.split_once("] ")?;
        Some((u64::from_str_radix(offset, 16).ok()? + 16, name.split_once(':')?.0.to_owned()))
    };
    let expected: BTreeSet<_> = listing.lines().filter_map(method).collect();
    assert_eq!(expected.len(), 3);

    let mut images = Images::default();
    let image = images.add("/classes.dex".into(), Vec::new());
    images.embed(image, fs::read(dex).unwrap().into());
    let (_, image) = images.iter().last().unwrap();
    let found =
        image.symbols().iter().map(|symbol| (symbol.start.0, symbol.demangled().to_string()));
    assert_eq!(BTreeSet::from_iter(found), expected);
}

#[test]
fn the_runtime_is_hidden_in_recordings_from_real_phones() {
    for name in ["sp-display-bitmaps", "sp-jit"] {
        let Some(folder) = corpus().map(|it| it.join("perfdata").join(name)) else { return };
        let frames = |flags: &[&str]| {
            let found = stacks(&folder.join("perf.data"), flags);
            BTreeSet::from_iter(found.iter().flat_map(|stack| stack.split(';')).map(String::from))
        };
        let (all, kept) = (frames(&["--show-art-frames"]), frames(&[]));
        assert!(
            all.contains("art_quick_invoke_stub") && !kept.contains("art_quick_invoke_stub"),
            "{name}"
        );
        let is_method = |it: &&String| {
            it.starts_with("android.") || it.starts_with("com.") || it.starts_with("java.")
        };
        assert!(all.iter().filter(is_method).eq(kept.iter().filter(is_method)), "{name}");
    }
}

#[test]
fn a_mapping_file_restores_the_names_in_a_real_release_build() {
    let Some(folder) = corpus().map(|it| it.join("perfdata/sp-proguard")) else { return };
    let has_click = |flags: &[&str]| {
        stacks(&folder.join("perf.data"), flags)
            .iter()
            .any(|it| it.contains("ImageGridFragment.onItemClick"))
    };
    assert!(!has_click(&[]));
    assert!(has_click(&["--mapping", folder.join("mapping.txt").to_str().unwrap()]));
}
