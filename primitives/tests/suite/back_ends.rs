//! Each back end is really used where it should be. A tape that fell back to another would pass every other test.

use primula::CompileOptions;
use primula::prelude::*;

use crate::support::*;

fn steps(graph: &Graph, options: &CompileOptions) -> String {
    let inputs = Vec::from_iter(graph.input_types().iter().map(|ty| Tensor::zeros(ty).unwrap()));
    let profile = graph.compile_with(options).unwrap().profile(&Vec::from_iter(&inputs)).unwrap();
    profile.steps.into_iter().map(|step| step.description + "\n").collect()
}

fn has_machine_code() -> bool {
    cfg_select! {
    target_arch = "x86_64" => is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma"),
    _ => false,
    }
}

#[test]
fn loops_and_scalars_run_as_machine_code_unless_the_tape_is_portable() {
    let layer = trace([Type::f32([64, 40]), Type::f32([40, 40])], |[x, w]| {
        softmax(layer_norm(matmul(x, w), 1, 1e-5), 1).sqrt().sum()
    });
    let steps_of_scalars = trace([Type::f64([])], |[x]| scan(x, 0..9, |x, _| (x.sin() / x.exp(), ())).0);
    for (graph, portable) in [(layer, "in tiles"), (steps_of_scalars, "in interpreter")] {
        let graph = graph.unwrap().grad(&[0]).unwrap();
        let [native, other] =
            [false, true].map(|is_portable| steps(&graph, &CompileOptions::new().portable(is_portable)));
        assert!(other.contains(portable) && !other.contains("machine code"), "{other}");
        assert_eq!(native.contains("in machine code"), has_machine_code(), "{native}");
        assert_eq!(
            native.contains("in tiles") || native.contains("in interpreter"),
            !has_machine_code(),
            "{native}"
        );
    }
}

#[test]
fn a_loop_over_single_elements_runs_as_scalar_statements() {
    let histogram = trace([Type::u32([64]), Type::u32([256])], |[text, counts]| {
        for_range(0, 256, counts, |at, counts| {
            store(counts, load_u8(text, at), load(counts, load_u8(text, at)) + 1)
        })
    });
    for is_portable in [false, true] {
        let code = if has_machine_code() && !is_portable { "in machine code" } else { "in bytecode" };
        let steps = steps(histogram.as_ref().unwrap(), &CompileOptions::new().portable(is_portable));
        assert!(steps.contains(&format!("scalar statements {code}")), "{steps}");
    }

    let arrays = trace([Type::f64([500])], |[x]| scan(x, 0..9, |x, _| (x.sin(), ())).0).unwrap();
    let [scheduled, .., usual] =
        every_option().map(|options| steps(&arrays, &options).contains("scalar statements"));
    assert!(scheduled && !usual);
}

#[test]
fn a_loop_of_scalars_is_one_piece_of_machine_code() {
    let xs = wave(&Type::f64([150]));
    // The carries change places, so none may be stored before all are read.
    let loss = graph_at([&xs], |[xs]| {
        let ((a, b, c), ys) =
            scan((xs.at(0), xs.at(1), xs.at(2)), xs, |(a, b, c), x| ((b, c, (a * x).sin()), a * b));
        let (_, d) = while_loop((a.abs(), b), |(a, _)| a.lt(90), |(a, d)| (a + 1, d * c + a.sqrt()));
        ys.sum() + d
    });
    for graph in [loss.value_and_grad(&[0]).unwrap(), loss] {
        run(&graph, &[&xs]);
        assert_eq!(
            steps(&graph, &CompileOptions::new()).contains("scan[150] in machine code"),
            has_machine_code()
        );
    }
}

#[cfg(target_os = "linux")]
#[test]
fn tapes_share_their_mappings() {
    let executable_mappings = || {
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        maps.lines().filter(|line| line.contains(" r-xp ")).count()
    };
    let (graph, before) = (trace([Type::f64([])], |[x]| x * x + 1.0).unwrap(), executable_mappings());
    let mut tapes = Vec::from_iter((0..2000).map(|_| graph.compile().ok()));
    tapes.iter_mut().step_by(2).for_each(|tape| *tape = None);
    assert!(executable_mappings() < before + 100);
    tapes.extend((0..500).map(|_| graph.compile().ok()));
    tapes.iter().flatten().for_each(|tape| assert_eq!(tape.run(&[&3.0.into()]).unwrap(), [10.0.into()]));
}
