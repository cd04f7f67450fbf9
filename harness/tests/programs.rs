//! Runs `nist` and `bench` as a user would.

use std::ffi::OsStr;
use std::fs;
use std::process::Command;

const DECAY: &str = include_str!("decay.dat");

/// What a program prints: its output if it succeeds, and its error if it fails.
fn run(program: &str, arguments: &[impl AsRef<OsStr>]) -> Result<String, String> {
    let output = Command::new(program).args(arguments).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

fn nist(contents: &str) -> Result<String, String> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("Decay.dat"), contents).unwrap();
    run(env!("CARGO_BIN_EXE_nist"), &[folder.path()])
}

#[test]
fn nist_fits_a_file_however_its_lines_end() {
    let expected =
        "Decay      start 1  11.0 digits  ok\nDecay      start 2  11.0 digits  ok\n2 passed, 0 failed\n";
    for ending in ["\n", "\r\n", "  \r\n\r\n"] {
        assert_eq!(nist(&DECAY.replace('\n', ending)).unwrap(), expected);
    }
}

#[test]
fn nist_counts_a_fit_that_misses_the_certified_value() {
    let output = nist(&DECAY.replace("4.8000000000E+01", "4.8004800000E+01")).unwrap();
    assert!(output.contains(" 4.0 digits  FAILED") && output.ends_with("0 passed, 2 failed\n"), "{output}");
}

#[test]
fn nist_names_a_malformed_file_and_the_fault() {
    let faults = [
        ("24.0E0", "24,0", "line 21: `24,0` is not a number"),
        ("3.0E0    -2E0", "3.0E0", "line 22: expected 2 numbers, found 1"),
        (".09375      3E0", "", "line 17 promises 4 observations, but there are 3"),
        ("Data:", "", "the heading `Data:` is missing"),
        ("b2*x", "b3*x", "line 7: `b3` is not a parameter"),
        ("log(b1)", "log(b1]", "line 7: expected `)`"),
        ("b2 =    0.1", "b2 =", "line 14: `b2` needs two starts"),
        ("log(b1)", &"(".repeat(100_000), "nested more than 100 deep"),
    ];
    for (from, to, cause) in faults {
        let error = nist(&DECAY.replace(from, to)).unwrap_err();
        assert!(error.contains("Decay.dat") && error.contains(cause), "{error}");
    }
}

#[test]
fn nist_names_a_missing_folder() {
    assert!(run(env!("CARGO_BIN_EXE_nist"), &["no-such-folder"]).unwrap_err().contains("no-such-folder"));
}

#[test]
fn bench_lists_its_workloads_when_given_an_unknown_one() {
    let error = run(env!("CARGO_BIN_EXE_bench"), &["gelu"]).unwrap_err();
    assert!(error.contains("gelu_f32, gelu_f64, rosenbrock"), "{error}");
}

#[test]
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn a_tape_is_portable_where_executable_memory_is_refused() {
    use std::os::unix::process::CommandExt;

    let mut bench = Command::new(env!("CARGO_BIN_EXE_bench"));
    let refuse = || {
        let (flags, unused) = (libc::c_ulong::from(libc::PR_MDWE_REFUSE_EXEC_GAIN), libc::c_ulong::MIN);
        // SAFETY: the call takes plain integers.
        let status = unsafe { libc::prctl(libc::PR_SET_MDWE, flags, unused, unused, unused) };
        if status == 0 { Ok(()) } else { Err(std::io::Error::last_os_error()) }
    };
    // SAFETY: the closure makes one system call, and allocates nothing.
    let outcome = unsafe { bench.args(["--profile", "logistic"]).pre_exec(refuse) }.output();
    if outcome.as_ref().is_err_and(|error| error.raw_os_error() == Some(libc::EINVAL)) {
        return eprintln!("skipped: Linux can refuse only from version 6.3 on");
    }
    let output = outcome.unwrap();
    let [report, profile] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(profile.contains("in tiles") && !profile.contains("machine code"), "{profile}");
    assert!(report.contains(r#""value":1.0290996"#), "{report}");
}
