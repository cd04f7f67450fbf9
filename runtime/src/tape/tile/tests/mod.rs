//! Tests of the tile loops on each instruction set, which the public API does not let a caller choose.

mod accuracy;
mod micro_ops;

use super::{Load, Loop, Scratch, Sink, TileLoop};
use crate::array::{Data, Tensor, Type};
use crate::lane::Program;
use crate::simd::Level;
use crate::tape::layout::Layout;

fn levels() -> [Level; 2] {
    [Level::new(), Level::baseline()]
}

/// Runs a program with one output on vectors of one length.
fn run(program: &Program, inputs: &[Tensor], level: Level) -> Tensor {
    let ty = Type::new(program.dtype(program.outputs[0]), inputs[0].shape());
    let layout = Layout::row_major(ty.shape());
    let loads = (0..inputs.len()).map(|index| Load { source: Some(index), layout: layout.clone() }).collect();
    let sinks = vec![Sink { target: 0, layout, part: 0, parts: 1, reduction: None, appends: false }];
    let tiles = TileLoop::new(Loop { length: ty.size(), program: program.clone(), loads, sinks }, level);
    let mut results = [Data::zeros(&ty).unwrap()];
    tiles
        .run(&Vec::from_iter(inputs.iter().map(Tensor::data)), &mut results, &mut Scratch::default())
        .unwrap();
    let [result] = results;
    Tensor::from_data(ty, result)
}
