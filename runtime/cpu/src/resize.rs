//! Replaces the stand-in extents of a [template](crate::Template) by real ones.
//!
//! Each stand-in is a prime that divides no other extent. So a length, a size or a stride depends on it exactly as often as it
//! has it for a factor.

use primula_ir::prelude::*;
use primula_ir::{Axis, Layout};

use crate::backend::{Hint, Load, Loop, Sink};

/// Each stand-in with its real extent, which is no greater.
pub struct Resize<'a>(pub &'a [[usize; 2]]);

impl Resize<'_> {
    /// Resizes a product of extents.
    pub fn number(&self, mut rest: usize) -> usize {
        let mut factor = 1;
        for &[stand_in, extent] in self.0 {
            while rest >= stand_in && rest.is_multiple_of(stand_in) {
                (rest, factor) = (rest / stand_in, factor * extent);
            }
        }
        rest * factor
    }

    /// Whether a number has no stand-in for a factor.
    pub fn keeps(&self, number: usize) -> bool {
        number == 0 || self.0.iter().all(|&[stand_in, _]| !number.is_multiple_of(stand_in))
    }

    pub(crate) fn stride(&self, stride: isize) -> isize {
        self.number(stride.unsigned_abs()).cast_signed() * stride.signum()
    }

    pub(crate) fn axis(&self, Axis { extent, stride }: Axis) -> Axis {
        Axis { extent: self.number(extent), stride: self.stride(stride) }
    }

    /// The start stays as it is.
    pub(crate) fn layout(&self, layout: &Layout) -> Layout {
        let mut layout = layout.clone();
        layout.axes.iter_mut().for_each(|axis| *axis = self.axis(*axis));
        layout
    }

    /// Resizes each extent.
    pub fn shape(&self, shape: &Shape) -> Shape {
        shape.mapped(|extent| self.number(extent))
    }

    /// Resizes the shape.
    pub fn ty(&self, ty: &Type) -> Type {
        ty.with_shape(self.shape(ty.shape()))
    }

    pub(crate) fn body(&self, body: &Loop) -> Loop {
        Loop {
            length: self.number(body.length),
            program: body.program.clone(),
            ports: body.ports.clone(),
            loads: body
                .loads
                .iter()
                .map(|load| Load { layout: self.layout(&load.layout), ..*load })
                .collect(),
            sinks: body
                .sinks
                .iter()
                .map(|sink| Sink { layout: self.layout(&sink.layout), ..*sink })
                .collect(),
            hints: body
                .hints
                .iter()
                .map(|hint| Hint { layout: self.layout(&hint.layout), ..*hint })
                .collect(),
            ops: Vec::new(),
        }
    }
}
