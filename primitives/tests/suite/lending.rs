//! Inputs that are passed by value lend their memory. `support::run` also passes owned inputs to every graph of the other suites.

use allocation_counter::measure;
use primula::CompileOptions;
use primula::optim::AdamW;
use primula::prelude::*;

use crate::support::{assert_fails, on_one_thread, wave};

fn addresses(tensors: &impl Structure<Tensor>) -> Vec<usize> {
    let mut all = Vec::new();
    tensors.map_leaves(|tensor| {
        all.extend(tensor.as_slice::<f32>().ok().map(|elements| elements.as_ptr().addr()))
    });
    all.sort_unstable();
    all
}

fn copy<P: Parameters>(tensors: &P) -> P {
    tensors.try_map_leaves(|tensor| tensor.convert(tensor.dtype())).unwrap()
}

#[test]
fn each_kind_of_step_overwrites_its_input() -> Result<()> {
    type Program = fn(Var, Var) -> Var;
    let programs: [Program; 6] = [
        |x, _| (x * x).sin() + x,
        |x, _| x.softmax(1) * x,
        |x, w| x.matmul(w).tanh().matmul(w),
        |x, w| dynamic_update_slice(x, w.at(..1), Tensor::from([7, 0])),
        |x, w| index_add(x, w.argmax(0), w, 0),
        |x, w| scan((), x, |(), row| ((), row.matmul(w) * row)).1,
    ];
    let (x, w) = (wave(&Type::f32([3000, 96])), wave(&Type::f32([96, 96])));
    for (number, program) in programs.into_iter().enumerate() {
        for is_portable in [false, true] {
            let step = compile((&x, &w), |(x, w)| program(x, w))?
                .with_options(&CompileOptions::new().portable(is_portable))?;
            let (expected, owned) = (step.run((&x, &w))?, copy(&x));
            let before = addresses(&owned);
            let result = step.run((owned, &w))?;
            assert!(result == expected && addresses(&result) == before, "program {number}: {}", step.tape());
        }
    }
    Ok(())
}

#[test]
fn a_shared_tensor_is_never_written() -> Result<()> {
    let x = wave(&Type::f32([1000]));
    let step = jit(|(a, b): (Var, Var)| (dynamic_update_slice(a, b.at(..3) * 0.0, Tensor::from([5])), b * 2));
    let (held, expected) = (copy(&x), step.run((&x, &x))?);
    assert_eq!(step.run((held.clone(), &held))?, expected);
    assert_eq!(step.run((held.reshape([1000])?, copy(&x)))?, expected);
    assert_eq!(held, x);
    assert_eq!(step.run((held.clone(), held))?, expected);
    Ok(())
}

#[test]
fn an_input_that_is_read_elsewhere_keeps_its_elements() -> Result<()> {
    let x = wave(&Type::f32([300, 300]));
    let step = compile(&x, |x| (x + x.t(), x.reverse([0]), x, x.roll(1, 1) * x))?;
    assert_eq!(step.run(copy(&x))?, step.run(&x)?);
    Ok(())
}

#[test]
fn a_failed_call_leaves_the_function_usable() -> Result<()> {
    let x = wave(&Type::f32([1000]));
    let step = compile((&x, Tensor::scalar(0)), |(x, at)| index_add(x * 2, at, 1, 0))?;
    assert_fails(step.run((copy(&x), Tensor::scalar(1000))), &["out of range"]);
    assert_eq!(step.run((copy(&x), Tensor::scalar(3)))?, step.run((&x, Tensor::scalar(3)))?);
    Ok(())
}

#[test]
fn a_step_of_adam_allocates_nothing_large() {
    on_one_thread(|| {
        // The gradient of the largest weight is computed in strips, with its update.
        let model = [[64, 256], [256, 8192], [8192, 16]].map(|shape| wave(&Type::f32(shape)));
        let (x, state) = (wave(&Type::f32([8, 64])), (AdamW::new(&model, 0.01).unwrap(), model));
        let step = compile((&state, &x), |((optimiser, model), x)| {
            optimiser.step(
                &model,
                &grad(model, |model| model.iter().fold(x, |x, w| (x.matmul(w) / 64).tanh()).sum()),
            )
        });
        let (step, mut state) = (step.unwrap(), Some(state));
        let expected = step.run((state.as_ref().unwrap(), &x)).unwrap();
        let allocated = measure(|| state = Some(step.run((state.take().unwrap(), &x)).unwrap()));
        assert!(allocated.bytes_max < 2 << 20, "{allocated:?}\n{}", step.tape());
        assert!(state.unwrap().leaves() == expected.leaves());
    });
}
