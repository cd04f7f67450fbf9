//! Trains a small network eagerly to tell two spirals apart, and goes on with the same function compiled.

use std::f64::consts::PI;
use std::time::Instant;

use primula::prelude::*;

const POINTS: usize = 200;
const WIDTH: usize = 24;
const STEPS: usize = 1000;
const RATE: f64 = 0.3;

#[derive(Clone, Tree)]
struct Layer<T> {
    weights: T,
    bias: T,
}

/// The log-odds that each point is on the first spiral.
fn predict<V: Value>([first, others @ ..]: &[Layer<V>; 3], points: &Tensor) -> V {
    let apply = |x: V, layer: &Layer<V>| x.matmul(&layer.weights) + &layer.bias;
    others.iter().fold(apply(V::lift(points), first), |x, layer| apply(x.tanh(), layer))
}

fn loss<V: Value>(model: &[Layer<V>; 3], points: &Tensor, signs: &Tensor) -> V {
    (-predict(model, points) * signs).softplus().mean()
}

fn untrained(rows: usize, columns: usize) -> Result<Layer<Eager>> {
    let scattered =
        |at: &[usize]| (((at[0] * columns + at[1]).pow(2) + rows) as f64).sin() * (2.0 / rows as f64).sqrt();
    Ok(Layer {
        weights: Eager::leaf(Tensor::from_fn([rows, columns], scattered)?),
        bias: Eager::leaf(vec![0.0; columns]),
    })
}

fn main() -> Result<()> {
    let signs = Vec::from_iter((0..POINTS).map(|point| if point % 2 == 0 { 1.0 } else { -1.0 }));
    let points = Tensor::from_iter(signs.iter().enumerate().map(|(point, sign)| {
        let radius = 0.2 + 1.8 * point as f64 / POINTS as f64;
        [(PI * radius).cos(), (PI * radius).sin()].map(|part| sign * radius * part)
    }));
    let signs = Tensor::new([POINTS, 1], signs)?;
    let model = [untrained(2, WIDTH)?, untrained(WIDTH, WIDTH)?, untrained(WIDTH, 1)?];

    let start = Instant::now();
    for step in 0..STEPS {
        let loss = loss(&model, &points, &signs);
        loss.backward()?;
        for leaf in model.leaves() {
            leaf.set(&leaf - RATE * Eager::from(leaf.take_grad()?))?;
        }
        if step % 200 == 0 {
            println!("eager step {step:4}: loss {loss:.4}");
        }
    }
    println!("{:.0?} per step\n", start.elapsed() / STEPS as u32);

    // One tape has the loss, its gradients and the update.
    let mut model = model.try_map_leaves(Eager::tensor)?;
    let update = compile(&model, |model| {
        let (loss, slopes) = value_and_grad(&model, |model| loss(&model, &points, &signs));
        Ok((model.zip_leaves(&slopes, |weight, slope| weight - RATE * slope)?, loss))
    })?;
    let start = Instant::now();
    for step in STEPS..2 * STEPS {
        let loss;
        (model, loss) = update.run(&model)?;
        if step % 200 == 0 {
            println!("compiled step {step:4}: loss {loss:.4}");
        }
    }
    println!("{:.0?} per step\n", start.elapsed() / STEPS as u32);

    let margins = predict(&model.map_leaves(|leaf| Eager::from(leaf)), &points) * &signs;
    println!(
        "{} of {POINTS} points are classified correctly",
        margins.gt(0).convert(DType::I32).sum().tensor()?
    );
    Ok(())
}
