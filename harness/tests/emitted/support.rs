//! Runs graphs on every back end.

use primula::CompileOptions;
use primula::prelude::*;
use primula_examples::targets::Compiled;

#[cfg(feature = "wgsl")]
pub static GPU: std::sync::LazyLock<primula_examples::targets::Gpu> =
    std::sync::LazyLock::new(|| primula_examples::targets::Gpu::new().unwrap());

/// A graph, and the outputs that it must give on each of some sets of inputs.
pub struct Trial {
    pub graph: Graph,
    pub runs: Vec<(Vec<Tensor>, Vec<Tensor>)>,
}

impl Trial {
    #[track_caller]
    pub fn new<const N: usize, O: primula::Tree>(
        inputs: [Tensor; N],
        function: impl FnOnce([Var; N]) -> O,
        outputs: impl Into<Vec<Tensor>>,
    ) -> Self {
        let graph = trace(inputs.each_ref().map(Tensor::ty), function).unwrap();
        Self { graph, runs: vec![(inputs.into(), outputs.into())] }
    }
}

pub fn assert_exact_everywhere(trials: &[Trial]) {
    assert_everywhere(trials, |got, want| got == want);
}

pub fn assert_everywhere(trials: &[Trial], agrees: impl Fn(&Tensor, &Tensor) -> bool) {
    let compiled = Compiled::new(trials.iter().map(|trial| &trial.graph)).unwrap();
    for Trial { graph, runs } in trials {
        let sets = Vec::from_iter(runs.iter().map(|(inputs, _)| Vec::from_iter(inputs)));
        let sets = Vec::from_iter(sets.iter().map(Vec::as_slice));
        let check = |name: &str, results: Vec<Vec<Tensor>>| {
            for ((inputs, want), got) in runs.iter().zip(results) {
                let is_right = got.len() == want.len() && got.iter().zip(want).all(|(a, b)| agrees(a, b));
                assert!(is_right, "{name} gives {got:?}, not {want:?}, on {inputs:?} in {graph}");
            }
        };
        let native = CompileOptions::new();
        let options = [
            native.clone().portable(true),
            native.clone().__miniature(),
            native.clone().__scheduled(),
            native,
        ];
        for options in options {
            let tape = graph.compile_with(&options).unwrap();
            check(&format!("{options:?}"), sets.iter().map(|set| tape.run(set).unwrap()).collect());
        }
        check("Rust", sets.iter().map(|set| compiled.run(graph, set).unwrap()).collect());
        #[cfg(feature = "wgsl")]
        check("WGSL", GPU.map(graph, &sets).unwrap());
    }
}

#[track_caller]
pub fn assert_fails(result: Result<primula::Source>, cause: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(cause), "`{cause}` is not in: {message}");
}
