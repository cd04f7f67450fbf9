//! The optimisers, against their definitions on plain numbers.

use primula::optim::{AdamW, Sgd};
use primula::prelude::*;

use crate::support::{assert_close, assert_fails, reals};

fn slopes<V: Value, M: Vars<V>>(model: &M) -> M {
    grad(model, |model| model.leaves().iter().map(|x| x.abs().powi(4).sum()).sum::<V>())
}

#[test]
fn adamw_follows_its_definition_in_both_modes() -> Result<()> {
    let (mut x, mut mean, mut square) = (1.5_f64, 0.0, 0.0);
    let model = (Tensor::scalar(x), Tensor::from([x as f32]), Tensor::scalar(Complex::new(0.0, x)));
    let mut state = (AdamW { weight_decay: 0.3, ..AdamW::new(&model, 0.1)? }, model);
    let mut eager = state.map_leaves(|tensor| Eager::from(tensor));
    let step = compile(&state, |(optimiser, model)| optimiser.step(&model, &slopes(&model)))?;
    for count in 1..=5 {
        let slope = 4.0 * x.powi(3);
        (mean, square) = (0.9 * mean + 0.1 * slope, 0.999 * square + 0.001 * slope * slope);
        x = x * 0.97
            - 0.1 * mean
                / (1.0 - 0.9_f64.powi(count))
                / ((square / (1.0 - 0.999_f64.powi(count))).sqrt() + 1e-8);
        state = step.run(state)?;
        eager = eager.0.step(&eager.1, &slopes(&eager.1))?;
    }
    for (double, single, complex) in [state.1, eager.1.try_map_leaves(Eager::tensor)?] {
        assert_close(&[double, complex], &[x.into(), Tensor::scalar(Complex::new(0.0, x))]);
        assert!(single.dtype() == DType::F32 && (reals(&single)[0] - x).abs() < 1e-6);
    }
    Ok(())
}

#[test]
fn sgd_keeps_its_momentum_and_takes_a_new_rate() -> Result<()> {
    let step = jit(|(optimiser, model): (Sgd<Var, Var>, Var)| optimiser.step(&model, &slopes(&model)));
    let (mut optimiser, model) =
        step.run((Sgd::new(&Tensor::scalar(1.0), 0.125, 0.5)?, Tensor::scalar(1.0)))?;
    optimiser.rate = 0.25.into();
    assert_eq!(
        (step.run((optimiser, &model))?.1, model, step.compilations()),
        ((0.5 - 0.25 * 2.5).into(), 0.5.into(), 1)
    );
    Ok(())
}

#[test]
fn a_gradient_must_have_the_type_of_its_weight() -> Result<()> {
    let (floats, integers) = (vec![Tensor::from([1.0_f32, 2.0])], vec![Tensor::from([1, 2])]);
    for (model, slope, words) in [
        (&floats, Tensor::scalar(1.0_f32), "is f32[2], but its gradient is f32[]"),
        (&floats, Tensor::from([1.0, 2.0]), "is f32[2], but its gradient is f64[2]"),
        (&integers, Tensor::from([1, 2]), "only reals and complex numbers"),
    ] {
        let all = (Sgd::new(model, 0.1, 0.9)?, AdamW::new(model, 0.1)?, model, vec![slope]);
        let (sgd, adam, model, slopes) = all.map_leaves(|tensor| Eager::from(tensor));
        assert_fails(sgd.step(&model, &slopes).map(drop), &[words]);
        assert_fails(adam.step(&model, &slopes).map(drop), &[words]);
    }
    Ok(())
}

#[test]
fn the_state_must_have_the_type_of_its_weight() -> Result<()> {
    let (old, model) = (Tensor::from([1.0, 2.0]), Tensor::from([1.0_f32, 2.0]));
    let all = (Sgd::new(&old, 0.1, 0.9)?, AdamW::new(&old, 0.1)?, model);
    let (sgd, adam, model) = all.map_leaves(|tensor| Eager::from(tensor));
    assert_fails(sgd.step(&model, &model).map(drop), &["is f32[2], but its velocity is f64[2]"]);
    assert_fails(adam.step(&model, &model).map(drop), &["is f32[2], but its mean is f64[2]"]);
    Ok(())
}

#[test]
fn a_setting_of_the_model_may_change_between_steps() -> Result<()> {
    #[derive(Clone, Debug, PartialEq, Tree)]
    struct Dropout<T>(T, #[tree(setting)] f64);
    let optimiser = Sgd::new(&Dropout(Tensor::scalar(1.0), 0.1), 0.125, 0.5)?;
    let state = (optimiser, Dropout(Tensor::scalar(1.0), 0.2));
    let step = compile(&state, |(optimiser, model)| optimiser.step(&model, &slopes(&model)))?;
    assert_eq!(step.run(state)?.1, Dropout(Tensor::scalar(0.5), 0.2));
    Ok(())
}

#[test]
fn adamw_treats_a_complex_weight_as_two_reals() -> Result<()> {
    let model = (Tensor::scalar(Complex::new(3.0, -4.0)), Tensor::from([3.0, -4.0]));
    let mut state = (AdamW::new(&model, 0.1)?, model);
    let step = compile(&state, |(optimiser, model)| optimiser.step(&model, &model))?;
    for _ in 0..3 {
        state = step.run(state)?;
    }
    let parts = reals(&state.1.1);
    assert_close(&[state.1.0], &[Tensor::scalar(Complex::new(parts[0], parts[1]))]);
    Ok(())
}
