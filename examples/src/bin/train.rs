//! Trains a small network eagerly to tell two spirals apart, and goes on with the same function compiled.

use std::f64::consts::PI;
use std::time::Instant;

use primula::prelude::*;

const POINTS: usize = 200;
const WIDTH: usize = 24;
const STEPS: usize = 1000;
const RATE: f64 = 0.3;

/// The log-odds that each point is on the first spiral.
fn model<V: Value>(weights: &[V], points: &V) -> V {
    let layer = |x: &V, index: usize| matmul(x, &weights[2 * index]) + &weights[2 * index + 1];
    layer(&tanh(layer(&tanh(layer(points, 0)), 1)), 2)
}

fn loss<V: Value>(weights: &[V], points: &V, signs: &V) -> V {
    mean(softplus(-signs * model(weights, points)), [0, 1])
}

fn main() -> Result<()> {
    let signs = Vec::from_iter((0..POINTS).map(|point| if point % 2 == 0 { 1.0 } else { -1.0 }));
    let points = signs.iter().enumerate().flat_map(|(point, sign)| {
        let radius = 0.2 + 1.8 * point as f64 / POINTS as f64;
        [(PI * radius).cos(), (PI * radius).sin()].map(|part| sign * radius * part)
    });
    let points = Eager::from(Tensor::new([POINTS, 2], points.collect())?);
    let signs = Eager::from(Tensor::new([POINTS, 1], signs)?);

    let mut weights = Vec::new();
    for (rows, columns) in [(2, WIDTH), (WIDTH, WIDTH), (WIDTH, 1)] {
        let scattered =
            (0..rows * columns).map(|at| ((at * at + rows) as f64).sin() * (2.0 / rows as f64).sqrt());
        weights.push(Eager::leaf(Tensor::new([rows, columns], scattered.collect())?));
        weights.push(Eager::leaf(vec![0.0; columns]));
    }

    let start = Instant::now();
    for step in 0..STEPS {
        let loss = loss(&weights, &points, &signs);
        loss.backward()?;
        for weight in &weights {
            weight.set(weight - RATE * Eager::from(weight.take_grad()?))?;
        }
        if step % 200 == 0 {
            println!("eager step {step:4}: loss {:.4}", loss.item::<f64>()?);
        }
    }
    println!("{:.0?} per step\n", start.elapsed() / STEPS as u32);

    // One graph has the loss, its gradients and the update.
    let mut state = weights.iter().map(Eager::tensor).collect::<Result<Vec<_>>>()?;
    let graph = trace(Vec::from_iter(state.iter().map(Tensor::ty)), |weights| {
        let (points, signs) = (Var::lift(points.tensor()?), Var::lift(signs.tensor()?));
        let (loss, gradients) = value_and_grad(&weights, |weights| loss(&weights, &points, &signs));
        Ok((
            Vec::from_iter(weights.iter().zip(gradients).map(|(weight, gradient)| weight - RATE * gradient)),
            loss,
        ))
    })?;
    let (tape, start) = (graph.compile()?, Instant::now());
    for step in STEPS..2 * STEPS {
        state = tape.run(&Vec::from_iter(&state[..weights.len()]))?;
        if step % 200 == 0 {
            println!("compiled step {step:4}: loss {:.4}", state[weights.len()].item::<f64>()?);
        }
    }
    println!("{:.0?} per step\n", start.elapsed() / STEPS as u32);

    weights.iter().zip(state).try_for_each(|(weight, trained)| weight.set(trained))?;
    let is_right = no_grad(|| compare(&signs * model(&weights, &points), 0, Comparison::Gt));
    println!(
        "{} of {POINTS} points are classified correctly",
        sum(convert(is_right, DType::I32)).item::<i32>()?
    );
    Ok(())
}
