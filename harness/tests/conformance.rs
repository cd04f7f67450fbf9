//! Runs the conformance cases, and checks that the runner fails whatever it should.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

/// The output, which must be followed by a failure exactly when it reports one.
fn conformance(mode: &str, file: &Path) -> String {
    let output =
        Command::new(env!("CARGO_BIN_EXE_conformance")).args(["--via", mode]).arg(file).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert_eq!(output.status.success(), text.lines().last().unwrap().contains(" 0 failed"), "{text}");
    text
}

fn cases(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("cases/{name}.jsonl"))
}

/// Each file, with its number of cases, and how many of those have a kernel that cannot be emitted.
const LIBRARY: [(&str, usize, usize); 7] = [
    ("complex", 52, 0),
    ("library/fourier", 68, 68),
    ("library/linalg", 188, 187),
    ("library/ordering", 78, 42),
    ("library/random", 14, 0),
    ("library/special", 49, 0),
    ("library/windows", 53, 0),
];

fn passes_every_case(mode: &str) {
    let library = LIBRARY.map(|(name, count, _)| (name, count));
    for (name, count) in
        [("ops", 592), ("programs", 120), ("corners", 70), ("tails", 174)].into_iter().chain(library)
    {
        assert_eq!(conformance(mode, &cases(name)), format!("{count} passed, 0 failed\n"));
    }
}

/// The count of skips is fixed, so that a case cannot turn into one unseen.
fn emitted_code_passes(mode: &str, name: &str, passed: usize, skipped: usize) {
    let output = conformance(mode, &cases(name));
    assert_eq!(
        output.lines().last().unwrap(),
        format!("{passed} passed, 0 failed, {skipped} skipped"),
        "{output}"
    );
}

#[test]
fn emitted_rust_passes_every_program() {
    emitted_code_passes("rust", "programs", 120, 0);
}

#[test]
#[ignore = "takes minutes"]
fn emitted_rust_passes_every_other_case() {
    for (name, count) in [("ops", 592), ("corners", 70), ("tails", 174)] {
        emitted_code_passes("rust", name, count, 0);
    }
    for (name, count, opaque) in LIBRARY {
        emitted_code_passes("rust", name, count - opaque, opaque);
    }
}

#[cfg(feature = "wgsl")]
mod wgsl {
    use super::emitted_code_passes;

    #[test]
    fn passes_the_ops_that_it_can_express() {
        emitted_code_passes("wgsl", "ops", 230, 362);
    }

    #[test]
    fn passes_the_programs_in_single_precision() {
        emitted_code_passes("wgsl", "programs", 30, 90);
    }

    /// Which of these are skipped depends on the device.
    #[test]
    fn fails_no_corner_and_no_tail() {
        for (name, least) in [("corners", 20), ("tails", 60)] {
            let output = super::conformance("wgsl", &super::cases(name));
            let (passed, rest) = output.lines().last().unwrap().split_once(" passed, ").unwrap();
            assert!(passed.parse::<usize>().unwrap() >= least && rest.starts_with("0 failed"), "{output}");
        }
    }
}

#[cfg(feature = "xla")]
mod xla {
    use super::{emitted_code_passes, run_text_via, square};

    #[test]
    fn passes_every_op() {
        emitted_code_passes("xla", "ops", 592, 0);
    }

    #[test]
    fn passes_every_program() {
        emitted_code_passes("xla", "programs", 120, 0);
    }

    #[test]
    fn passes_the_corners_and_the_tails_that_need_no_subnormal() {
        for (name, passed, skipped) in [("corners", 70, 0), ("tails", 168, 6), ("complex", 51, 1)] {
            emitted_code_passes("xla", name, passed, skipped);
        }
    }

    #[test]
    fn passes_the_library_but_for_its_opaque_kernels() {
        for (name, count, _) in &super::LIBRARY[1..] {
            let opaque = if *name == "library/linalg" { 151 } else { 0 };
            emitted_code_passes("xla", name, count - opaque, opaque);
        }
    }

    #[test]
    fn a_name_excuses_no_large_error() {
        let case = square().replace("square", "silu/value/f64").replace("[12]", "[12.001]");
        assert!(run_text_via("xla", &case).ends_with("0 passed, 1 failed, 0 skipped\n"));
    }
}

#[test]
fn the_tape_passes_every_case() {
    passes_every_case("tape");
}

#[test]
fn the_portable_tape_passes_every_case() {
    passes_every_case("portable");
}

#[test]
fn every_case_passes_in_a_batch() {
    passes_every_case("vmap");
}

#[test]
fn eager_mode_passes_every_case() {
    passes_every_case("eager");
}

#[test]
fn the_reference_interpreter_passes_every_case() {
    passes_every_case("reference");
}

/// x² at 3, with a tangent of 1.5 and a cotangent of 2.
fn square() -> String {
    let tensor = |x: f64| format!(r#"{{"dtype":"f64","shape":[1],"data":[{x}]}}"#);
    let [x, dx, ct, value, jvp, vjp, hvp] = [3.0, 1.5, 2.0, 9.0, 9.0, 12.0, 6.0].map(tensor);
    let given = format!(
        r#""inputs":[{x}],"program":[{{"op":"mul","args":[0,0]}}],"wrt":[0],"tangents":[{dx}],"cotangent":{ct}"#
    );
    format!(
        r#"{{"name":"square",{given},"value":{value},"jvp":{jvp},"vjp":[{vjp}],"hvp":[{hvp}],"rtol":1e-9,"atol":0}}"#
    )
}

fn run_text(text: &str) -> String {
    run_text_via("tape", text)
}

fn run_text_via(mode: &str, text: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("cases.jsonl"), text).unwrap();
    conformance(mode, &folder.path().join("cases.jsonl"))
}

#[test]
fn line_endings_and_blank_lines_do_not_matter() {
    assert_eq!(run_text(&format!("\u{feff}{0}\r\n\r\n  {0}", square())), "2 passed, 0 failed\n");
}

#[test]
fn each_fault_is_reported_with_its_file_and_line() {
    let faults = [
        ("[9]", "[9.1]", "square: value at index 0: got 9.0, expected 9.1"),
        ("[9]", r#"["nan"]"#, "square: jvp at index 0: got 9.0, expected NaN"),
        ("[12]", r#"["inf"]"#, "square: vjp[0] at index 0: got 12.0, expected inf"),
        ("[6]", "[-6]", "square: hvp[0] at index 0: got 6.0, expected -6.0"),
        (r#""value":{"dtype":"f64""#, r#""value":{"dtype":"f32""#, "value: got f64[1], expected f32[1]"),
        (r#""atol":0"#, r#""error":true"#, "it needs either"),
        ("[0,0]", "[0,1]", "there is no value 1"),
        ("[0,0]", r#"[0,0],"axis":0"#, "unknown parameter `axis`"),
        (r#""mul""#, r#""and""#, "not defined on f64"),
        (r#""hvp""#, r#""hpv""#, "unknown field `hpv`"),
        (r#""wrt":[0],"#, "", "a derivative needs `wrt`"),
        ("[3]", "[3,4]", "f64[1] has `data` of length 2"),
        (r#","atol":0}"#, "", "malformed case"),
    ];
    for (from, to, cause) in faults {
        let output = run_text(&format!("{}\n\n{}\n", square(), square().replace(from, to)));
        assert!(output.contains("cases.jsonl:3: ") && output.contains(cause), "{output}");
        assert!(output.ends_with("1 passed, 1 failed\n"), "{output}");
    }
}

#[test]
fn only_an_error_from_primula_satisfies_an_error_case() {
    let case = |step: &str| {
        run_text(&format!(
            r#"{{"inputs":[{{"dtype":"f64","shape":[],"data":[1]}}],"program":[{step}],"error":true}}"#
        ))
    };
    assert_eq!(case(r#"{"op":"not","args":[0]}"#), "1 passed, 0 failed\n");
    assert!(case(r#"{"op":"neg","args":[0]}"#).contains("error: expected one, but there was none"));
    assert!(case(r#"{"op":"negate","args":[0]}"#).contains("unknown op `negate`"));
    assert!(case(r#"{"op":"not","args":[]}"#).contains("`args` has length 0, not 1"));
}

#[test]
fn nothing_to_check_is_a_failure() {
    assert!(run_text(r#"{"name":"idle","inputs":[],"program":[]}"#).contains("it needs either"));
    assert!(run_text("\n").contains("there are no cases"));
    assert!(conformance("tape", Path::new("missing.jsonl")).starts_with("FAILED missing.jsonl: "));
}

#[test]
fn a_wrong_number_from_emitted_code_is_no_skip() {
    let single = square().replace("f64", "f32");
    for mode in ["rust"].into_iter().chain(cfg!(feature = "wgsl").then_some("wgsl")) {
        let output = run_text_via(mode, &format!("{single}\n{}", single.replace("[12]", "[12.001]")));
        assert!(
            output.ends_with("expected 12.001 (1 of 1 differ)\n1 passed, 1 failed, 0 skipped\n"),
            "{output}"
        );
    }
}

#[cfg(feature = "wgsl")]
#[test]
fn a_nan_excuses_no_other_element() {
    let case = |values: &str| {
        let tensor = |data: &str| format!(r#"{{"dtype":"f32","shape":[2],"data":[{data}]}}"#);
        let (x, value) = (tensor(r#""nan",3"#), tensor(values));
        run_text_via(
            "wgsl",
            &format!(
                r#"{{"inputs":[{x}],"program":[{{"op":"neg","args":[0]}}],"value":{value},"rtol":1e-6,"atol":0}}"#
            ),
        )
    };
    assert!(case(r#""nan",-3"#).contains("0 failed"));
    assert!(case(r#""nan",-4"#).contains("value at index 1: got -3.0, expected -4.0"));
}
