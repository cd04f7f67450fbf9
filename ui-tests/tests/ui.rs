//! Each file shows one mistake, and is named for it.
//!
//! The snapshots hold rustc's wording too, so they belong to one version of it. Any other version is held to their messages.
//! `TRYBUILD=overwrite cargo test -p primula-ui-tests` writes them again; read each change.

use std::fs;
use std::path::Path;
use std::process::Command;

const FOLDERS: [&str; 3] = ["residuals", "linearity", "declaration"];

#[rustversion::attr(not(stable(1.95)), ignore = "the snapshots are those of Rust 1.95")]
#[test]
fn mistakes_get_a_message_that_says_what_to_write() {
    let cases = trybuild::TestCases::new();
    for folder in FOLDERS {
        cases.compile_fail(format!("tests/{folder}/*.rs"));
    }
}

/// What any compiler must say for a line of a snapshot: our own words, or else the code of rustc's error.
fn expected(line: &str) -> Option<&str> {
    let (level, message) = line.split_once(": ").filter(|(level, _)| level.starts_with("error"))?;
    let is_rustcs = ["the trait bound", "doesn't implement", "mismatched types", "this lint expectation"]
        .iter()
        .any(|words| message.contains(words));
    // Compilers differ in how much of a path they print.
    let after_path = message.rsplit_once("::").map_or(message, |(_, rest)| rest);
    Some(if is_rustcs { level } else { after_path })
}

#[rustversion::attr(stable(1.95), ignore = "the snapshots are checked whole")]
#[test]
fn each_mistake_fails_with_its_message() -> std::io::Result<()> {
    let (root, package) =
        (Path::new(env!("CARGO_MANIFEST_DIR")), Path::new(env!("CARGO_TARGET_TMPDIR")).join("mistakes"));
    let mut manifest = format!(
        "[workspace]\n[package]\nname = 'mistakes'\nedition = '2024'\n[dependencies]\nprimula.path = {:?}\n",
        root.join("../primitives")
    );
    let mut cases = Vec::new();
    for folder in FOLDERS {
        for entry in fs::read_dir(root.join("tests").join(folder))? {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == "rs") {
                manifest += &format!("[[bin]]\nname = 'case{}'\npath = {path:?}\n", cases.len());
                cases.push(path);
            }
        }
    }
    fs::create_dir_all(&package)?;
    fs::write(package.join("Cargo.toml"), manifest)?;
    fs::copy(root.join("../Cargo.lock"), package.join("Cargo.lock"))?;
    let arguments = [
        "check",
        "--offline",
        "--keep-going",
        "--bins",
        "--message-format=short",
        "--color=never",
        "--target-dir=target",
    ];
    let output = Command::new(env!("CARGO")).args(arguments).current_dir(&package).output()?;
    let report = String::from_utf8_lossy(&output.stderr);

    assert!(!cases.is_empty());
    for case in cases {
        let snapshot = fs::read_to_string(case.with_extension("stderr"))?;
        let message = snapshot.lines().find_map(expected).expect("a snapshot has an error");
        let mut own = report.lines().filter(|line| line.starts_with(&*case.to_string_lossy()));
        assert!(
            own.any(|line| line.contains(message)),
            "{} does not fail with {message:?}:\n{report}",
            case.display()
        );
    }
    Ok(())
}
