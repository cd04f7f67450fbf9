//! Runs the programs as a user would.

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
fn the_quickstart_shows_a_gradient_and_finds_the_line() {
    let output = run(env!("CARGO_BIN_EXE_quickstart"), &[""; 0]).unwrap();
    assert!(output.contains("= tanh(") && output.ends_with("y = 2.007x + 1.005\n"), "{output}");
}

#[test]
fn a_set_of_four_ops_differentiates_a_square() {
    let output = run(env!("CARGO_BIN_EXE_own_set"), &[""; 0]).unwrap();
    assert!(output.ends_with("value 9, tangent 9, cotangent 12\n"), "{output}");
}

#[test]
fn the_rates_of_an_equation_are_found_through_its_solver() {
    let output = run(env!("CARGO_BIN_EXE_fit_ode"), &[""; 0]).unwrap();
    assert!(output.ends_with("at [1.100000, 0.400000, 0.300000, 0.900000]\n"), "{output}");
}

#[test]
fn bratus_problem_has_its_known_solution() {
    // The middle is 2·ln cosh(θ/4), where θ = √2·cosh(θ/4).
    let theta = (0..50).fold(1.0_f64, |theta, _| 2_f64.sqrt() * (theta / 4.0).cosh());
    let last = format!("round 3: u(½) = {:.9}", 2.0 * (theta / 4.0).cosh().ln());
    let output = run(env!("CARGO_BIN_EXE_bratu"), &[""; 0]).unwrap();
    assert!(output.contains("takes 3 passes") && output.contains(&last), "{output}");
}

#[test]
fn ndarray_learns_exclusive_or_through_the_recorder() {
    let output = run(env!("CARGO_BIN_EXE_ndarray_backward"), &[""; 0]).unwrap();
    assert!(output.contains("step 400: loss 0.0000") && output.contains("lacks the op `erf`"), "{output}");
}

#[test]
fn a_network_trains_eagerly_and_then_compiled() {
    let output = run(env!("CARGO_BIN_EXE_train"), &[""; 0]).unwrap();
    assert!(output.ends_with("200 of 200 points are classified correctly\n"), "{output}");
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

#[test]
fn one_decoder_restores_a_file_on_every_back_end() {
    let folder = tempfile::tempdir().unwrap();
    let every_byte = Vec::from_iter((0..1025_u32).map(|at| (at * 167) as u8));
    for contents in [&include_bytes!("../../README.md")[..], &every_byte, &[0; 600], &[]] {
        fs::write(folder.path().join("file"), contents).unwrap();
        let output = run(env!("CARGO_BIN_EXE_rans"), &[folder.path().join("file")]).unwrap();
        assert_eq!(output.matches("restores every byte").count(), 2 + usize::from(cfg!(feature = "wgsl")));
    }
}

#[cfg(feature = "wgsl")]
#[test]
fn the_distance_field_looks_as_the_docs_show_it() {
    let pixels = |png: &[u8]| {
        let mut reader = png::Decoder::new(std::io::Cursor::new(png)).read_info().unwrap();
        let mut pixels = vec![0; reader.output_buffer_size().unwrap()];
        reader.next_frame(&mut pixels).unwrap();
        pixels
    };
    let file = tempfile::NamedTempFile::new().unwrap();
    run(env!("CARGO_BIN_EXE_sdf"), &[file.path()]).unwrap();
    let (drawn, shown) = (pixels(&fs::read(&file).unwrap()), pixels(include_bytes!("../../docs/sdf.png")));
    // Devices round differently, which moves an edge here and there.
    let changed = drawn.iter().zip(&shown).filter(|(a, b)| a.abs_diff(**b) > 4).count();
    assert!(drawn.len() == shown.len() && changed < shown.len() / 500, "{changed} bytes differ");
}

#[test]
fn a_mixture_is_found_from_its_points() {
    let output = run(env!("CARGO_BIN_EXE_mixture"), &[""; 0]).unwrap();
    let fit = "weights [0.3 0.7]\nmeans\n[[-2.  1.]\n [ 3.  2.]]\nwidths\n[[1.  0.5]\n [1.5 2. ]]\n";
    assert!(output.ends_with(fit), "{output}");
}

#[test]
fn a_model_with_named_parameters_learns_the_majority() {
    let output = run(env!("CARGO_BIN_EXE_recurrent"), &[""; 0]).unwrap();
    assert!(output.contains("128 of 128 right") && output.contains("proposal.bias   f32[8]"), "{output}");
}
