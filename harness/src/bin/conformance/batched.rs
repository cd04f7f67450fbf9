//! Runs a graph as the middle example of a batch of three.

use primula::prelude::*;

/// Which inputs are mapped.
#[derive(Clone, Copy, Debug)]
pub enum Mapped {
    All,
    Even,
    Odd,
}

pub fn run(graph: &Graph, inputs: &[&Tensor], mapped: Mapped) -> Result<Vec<Tensor>> {
    let axes = inputs.iter().enumerate().map(|(position, input)| {
        let (is_mapped, turn) = match mapped {
            Mapped::All => (true, position + 1),
            Mapped::Even => (position % 2 == 0, 0),
            Mapped::Odd => (position % 2 == 1, input.rank()),
        };
        is_mapped.then_some(turn % (input.rank() + 1))
    });
    let axes = Vec::from_iter(axes);
    let batches = inputs
        .iter()
        .zip(&axes)
        .map(|(&input, axis)| axis.map_or(Ok(input.clone()), |axis| batch(input, axis)));
    let batches = batches.collect::<Result<Vec<_>>>()?;

    let tape = graph.vmap(3, &axes)?.compile()?;
    ensure!(!tape.to_string().contains("scan["), "it is batched by a loop: {tape}");
    let middles =
        tape.run(&Vec::from_iter(&batches))?.into_iter().map(|output| evaluate(&output, |x| take(x, 1, 0)));
    middles.collect()
}

/// The other examples have the same elements in other places, so their indices are valid too.
fn batch(input: &Tensor, axis: usize) -> Result<Tensor> {
    let mut shape = input.shape().to_vec();
    shape.insert(axis, 1);
    evaluate(input, |x| {
        let first = reverse(x, Vec::from_iter(0..x.rank()));
        let last = if x.dtype().is_differentiable() {
            x / 2
        } else {
            reverse(x, Vec::from_iter(0..x.rank().min(1)))
        };
        concatenate([first, x, last].map(|example| reshape(example, &shape)), axis)
    })
}

fn evaluate(input: &Tensor, function: impl FnOnce(Var) -> Var) -> Result<Tensor> {
    Ok(trace([input.ty()], |[x]| function(x))?.interpret(&[input])?.remove(0))
}
