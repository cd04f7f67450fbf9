//! A plan that serves many shapes. It is made once, for stand-in extents, and each shape's tape is a [resized](crate::resize) copy.

use primula_ir::Module;
use primula_ir::prelude::*;

use super::{Tape, assembled, planned, rewritten};
use crate::lower::{Array, Dataflow, Origin, input_type};
use crate::nest::has_tiles;
use crate::options::{CompileOptions, Thresholds, Usage};
use crate::plan::{LARGEST_FIXED, takes_whole_arrays};
use crate::resize::Resize;
use crate::run::Procedure;

/// A module compiled for stand-in extents.
///
/// Each stand-in must be a prime that divides no other extent of the module, and no stride of an input. It must be over 40, so
/// that it is not taken for a short axis.
pub struct Template {
    main: Procedure,
    /// It has no tasks left.
    flow: Dataflow,
}

impl Template {
    /// `None` if the plan would depend on the values of the stand-ins, which are those of `resize`. `usage` must be reproducible, and lend nothing.
    pub fn new(module: &Module, resize: &Resize<'_>, usage: &Usage) -> Result<Option<Self>> {
        assert!(usage.is_reproducible && !usage.lends);
        // Unrolling a broadcast axis with a greater stride would give starts that depend on a stand-in, which cannot be resized.
        let thresholds = Thresholds { unrolled_stride: LARGEST_FIXED, ..Thresholds::default() };
        assembled(&CompileOptions { thresholds, ..CompileOptions::new() }, |target| {
            let (whole, recomputes) = rewritten(module, target);
            if !takes_whole_arrays(&whole) {
                return Ok(None);
            }
            let (main, flow) = planned(&whole, recomputes, usage, target)?;
            let (is_resizable, Dataflow { arrays, outputs, .. }) = (main.is_resizable(&flow, resize), flow);
            Ok(is_resizable.then(|| Self { main, flow: Dataflow { arrays, outputs, ..Dataflow::default() } }))
        })
    }

    /// Whether its tape for these extents is about as fast as one that is planned for them.
    pub fn suits(&self, Resize(extents): &Resize<'_>) -> bool {
        !(extents.iter().any(|&[_, extent]| has_tiles(extent)) && self.main.lacks_tiles())
    }

    /// The tape in which each stand-in has become its extent, which must be no greater. `constants` replace the last inputs.
    ///
    /// The layouts of `usage` must be the template's, with the same replacements.
    pub fn tape(&self, resize: &Resize<'_>, constants: &[Tensor], usage: &Usage) -> Result<Tape> {
        let input_count = self.main.input_types.len() - constants.len();
        let arrays = self.flow.arrays.values().map(|Array { ty, origin, .. }| {
            let (ty, origin) = match *origin {
                Origin::Input(index) if index >= input_count => {
                    (ty.clone(), Origin::Constant(constants[index - input_count].clone()))
                }
                Origin::Input(index) if let Some(Some(layout)) = usage.layouts.get(index) => {
                    (input_type(ty, layout), origin.clone())
                }
                _ => (resize.ty(ty), origin.clone()),
            };
            Array { ty, origin, writers: SmallVec::new() }
        });
        let flow =
            Dataflow { arrays: arrays.collect(), outputs: self.flow.outputs.clone(), ..Dataflow::default() };
        let options = CompileOptions::new();
        let main = assembled(&options, |target| self.main.resized(&flow, input_count, resize, target))?;
        Ok(Tape::new(main, &options, usage))
    }
}
