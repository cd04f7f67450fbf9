//! Runs the programs as a user would.

use std::ffi::OsStr;
use std::fs;
use std::process::Command;

/// What a program prints: its output if it succeeds, and its error if it fails.
fn run(program: &str, arguments: &[impl AsRef<OsStr>]) -> Result<String, String> {
    let output = Command::new(program).args(arguments).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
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

/// The numbers in each line of what a program prints.
fn numbers(program: &str) -> Vec<Vec<f64>> {
    let words = |line: &str| line.split([' ', '[', ']']).filter_map(|word| word.parse().ok()).collect();
    run(program, &[""; 0]).unwrap().lines().map(words).collect()
}

#[test]
fn a_gaussian_process_finds_the_noise_and_is_unsure_far_from_its_data() {
    let [noise, _, truth, mean, deviation] = &numbers(env!("CARGO_BIN_EXE_gaussian_process"))[..] else {
        panic!()
    };
    assert!((noise[0] - 0.1).abs() < 0.025, "{noise:?}");
    assert!(
        (0..3).all(|at| (mean[at] - truth[at]).abs() < 0.15 && deviation[at] < 0.15),
        "{mean:?} {deviation:?}"
    );
    assert!(deviation[3] > 0.5, "{deviation:?}");
}

/// Quadrature over the mean and the spread gives 4.40 ± 3.32 and 3.60 ± 3.22.
#[test]
fn the_eight_schools_have_their_known_posterior() {
    let found = numbers(env!("CARGO_BIN_EXE_eight_schools")).concat();
    assert!(
        [4.40, 3.32, 3.60, 3.22].iter().zip(&found).all(|(want, got)| (got - want).abs() < 0.3),
        "{found:?}"
    );
    assert!((0.8..1.0).contains(&found[4]), "{found:?}");
}

#[cfg(feature = "xla")]
#[test]
fn the_losses_agree_on_the_tape_on_devices_and_in_two_processes() {
    let python = std::env::var("PYTHON").expect("PYTHON names one that has jax and safetensors");
    let output = run(env!("CARGO_BIN_EXE_devices"), &["--python", &python]).unwrap();
    assert_eq!(output.matches("the loss falls from 0.05366 to 0.0014").count(), 4, "{output}");
}

/// The losses are those of `harness/peers/gpt2_torch.py` on the same text, with PyTorch 2.13.0.
#[cfg(feature = "gpt2")]
#[test]
fn distilgpt2_trains_as_in_pytorch_and_generates_from_what_it_saved() {
    let weights =
        std::env::var("DISTILGPT2").expect("DISTILGPT2 names model.safetensors of distilbert/distilgpt2");
    let (program, folder) = (env!("CARGO_BIN_EXE_gpt2"), tempfile::tempdir().unwrap());
    let (text, saved) =
        (concat!(env!("CARGO_MANIFEST_DIR"), "/../LICENSE-APACHE"), folder.path().join("tuned"));
    let saved = saved.to_str().unwrap();
    let output =
        run(program, &[&weights, "--text", text, "--steps", "5", "--save", saved, "--tokens", "8"]).unwrap();
    let losses = output.split("loss ").skip(1).map(|rest| rest.split(' ').next().unwrap().parse().unwrap());
    let losses: Vec<f64> = losses.collect();
    approx::assert_relative_eq!(losses[0], 2.26016, max_relative = 3e-5);
    // Adam divides each slope by its size, which magnifies the rounding of the smallest.
    approx::assert_relative_eq!(losses[1..], [3.49258, 3.32935, 3.15177, 2.91473][..], max_relative = 5e-4);

    let sentence = "The gradient of a function is the gradient of a function that is defined\n";
    assert!(output.contains(sentence), "{output}");
    let eagerly = run(program, &[saved, "--eager", "--tokens", "8"]).unwrap();
    assert!(eagerly.starts_with(sentence), "{eagerly}");
}
