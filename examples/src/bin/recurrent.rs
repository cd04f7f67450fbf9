//! Trains a gated recurrent unit, whose twelve parameters have names, to tell whether most of some bits are set.

use primula::prelude::*;

const BITS: usize = 7;
const WIDTH: usize = 8;
const RATE: f64 = 0.5;

#[derive(Clone, Tree)]
struct Gate<T> {
    input: T,
    state: T,
    bias: T,
}

#[derive(Clone, Tree)]
struct Model<T> {
    first: T,
    reset: Gate<T>,
    update: Gate<T>,
    proposal: Gate<T>,
    readout: T,
    offset: T,
}

impl Gate<Var> {
    fn apply(&self, bit: Var, state: Var) -> Var {
        bit.expand_dims(1) * self.input + state.matmul(self.state) + self.bias
    }
}

impl Model<Var> {
    /// The log-odds for each column of bits.
    fn predict(&self, bits: Var) -> Var {
        let first = broadcast_in_dim(self.first, [bits.shape()[1], WIDTH], [1]);
        let (last, ()) = scan(first, bits, |state, bit| {
            let [reset, update] = [&self.reset, &self.update].map(|gate| gate.apply(bit, state).sigmoid());
            (state + update * (self.proposal.apply(bit, reset * state).tanh() - state), ())
        });
        last.matmul(self.readout) + self.offset
    }
}

/// Small numbers, no two of which are alike.
fn untrained() -> Result<Model<Tensor>> {
    let mut count = 0.0_f32;
    let mut noise = |shape: &[usize]| {
        Tensor::from_fn(shape, |_| {
            count += 1.0;
            0.3 * (count * count).sin()
        })
    };
    let (first, readout, offset) = (noise(&[WIDTH])?, noise(&[WIDTH])?, noise(&[])?);
    let mut gate = || -> Result<_> {
        Ok(Gate { input: noise(&[WIDTH])?, state: noise(&[WIDTH, WIDTH])?, bias: noise(&[WIDTH])? })
    };
    Ok(Model { first, reset: gate()?, update: gate()?, proposal: gate()?, readout, offset })
}

fn main() -> Result<()> {
    let bits = Tensor::from_fn([BITS, 1 << BITS], |at| (at[1] >> at[0] & 1) as f32)?;
    let mut model = untrained()?;

    let step = compile((&model, &bits), |(model, bits)| {
        let signs = (bits.reduce_mean([0]) - 0.5).sign();
        let (progress, slopes) = value_and_grad_with_aux(&model, |model| {
            let margins = signs * model.predict(bits);
            ((-margins).softplus().mean(), margins.gt(0).convert(DType::I32).sum())
        });
        Ok((model.zip_leaves(&slopes, |weight, slope| weight - RATE * slope)?, progress))
    })?;

    for round in 0..=200 {
        let (loss, correct);
        (model, (loss, correct)) = step.run((&model, &bits))?;
        if round % 50 == 0 {
            println!("round {round:3}: loss {loss:.4}, with {correct} of {} right", 1 << BITS);
        }
    }
    for (name, weight) in model.leaf_names().iter().zip(model.leaves()) {
        println!("{name:15} {}", weight.ty());
    }
    Ok(())
}
