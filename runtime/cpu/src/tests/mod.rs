//! Tests of what the public API cannot reach: each code generator on each instruction set (`accuracy`, `arms`, `micro_ops`, `products`), and
//! broken tapes (`verify`).

mod accuracy;
#[cfg(target_arch = "x86_64")]
mod arms;
mod micro_ops;
mod products;
mod verify;

use primula_ir::prelude::*;
use primula_ir::{Data, Layout, Program};

use crate::backend::simd::Level;
use crate::backend::x86::Assembly;
use crate::backend::{Load, Loop, Port, Runner, Sink, Target};
use crate::memory::{ArrayId, Scratch, Span};

#[derive(Clone, Copy, Debug)]
struct Backend {
    level: Level,
    is_portable: bool,
    /// Whether to run a loop of one position per element instead of one long loop.
    is_scalar: bool,
}

/// Each instruction set that this processor has.
fn levels() -> Vec<Level> {
    let mut levels = vec![Level::baseline(), Level::new()];
    #[cfg(target_arch = "x86_64")]
    levels.extend(Level::new().as_avx512().and(Level::new().as_avx2()).map(Level::Avx2));
    levels
}

fn backends() -> Vec<Backend> {
    let [vector, scalar] =
        [false, true].map(|is_scalar| Backend { level: Level::new(), is_portable: false, is_scalar });
    let portable = [Backend { level: Level::baseline(), ..vector }, vector, scalar];
    let portable = portable.map(|backend| Backend { is_portable: true, ..backend });
    let native = levels().into_iter().skip(1).map(|level| Backend { level, ..vector });
    native.chain([scalar]).chain(portable).collect()
}

/// Equality under which any two NaNs are equal.
fn is_same(a: Literal, b: Literal) -> bool {
    a == b || a.re().is_nan() && b.re().is_nan()
}

/// Runs a program with one output on vectors of one length.
fn run(program: &Program, inputs: &[Tensor], backend: Backend) -> Tensor {
    let ty = Type::new(program.dtype(program.outputs[0]), inputs[0].shape());
    let length = if backend.is_scalar { 1 } else { ty.size() };
    let layout = Layout::row_major(&Shape::from([length]));
    let load = |port| Load { port: Some(port), layout: layout.clone(), is_paired: false };
    let body = Loop {
        length,
        program: program.clone().into(),
        ports: vec![Port::Array(ArrayId::default()); inputs.len() + 1],
        loads: (0..inputs.len()).map(load).collect(),
        sinks: vec![Sink { port: inputs.len(), layout, fold: None }],
        ..Loop::default()
    };
    let level = backend.level;
    let assembly = Assembly::new(level).filter(|_| !backend.is_portable);
    let mut target = Target { level, thresholds: Default::default(), assembly };
    let runner = Runner::new(body, length, &mut target);
    target.assembly.map_or(Ok(()), Assembly::finish).unwrap();

    let (mut result, mut scratch) = (Data::zeros(&ty).unwrap(), Scratch::default());
    let output = (Span::of_output(&mut result, ty.size()), ty.dtype().size());
    let arrays = Vec::from_iter(
        inputs.iter().map(|input| (Span::of(input.data()), input.dtype().size())).chain([output]),
    );
    for start in (0..ty.size()).step_by(length) {
        scratch.ports =
            arrays.iter().map(|&(span, size)| span.part(start * size, 0..length * size)).collect();
        runner.run(0..length, &mut scratch).unwrap();
    }
    Tensor::from_data(ty, result)
}
