//! Draws the linearization of a graph.

use primula_ir::picture::{BoxStyle, Line, Picture, PictureExt};

use crate::graph::Graph;
use crate::graph::drawing::{draw_inputs, draw_outputs};
use crate::prelude::*;

impl Graph {
    /// A drawing of the result of [`linearize`](Self::linearize): the primal part, the linear part, and the residuals
    /// that pass between them. Its inputs and outputs are those of [`jvp`](Self::jvp).
    pub fn linearized_picture(&self, wrt: &[usize]) -> Result<Picture> {
        let (primal, linear) = self.linearize(wrt)?;
        let mut picture = Picture::blank();
        let types = self.input_types();
        let tangent_types = wrt.iter().map(|&input| types[input].clone()).collect();
        let inputs = draw_inputs(&mut picture, "input", types);
        let tangents = draw_inputs(&mut picture, "tangent", tangent_types);

        let frame = picture.group("primal", BoxStyle::Primal, None);
        let mut outputs = primal.draw(&mut picture, inputs, Some(frame));
        let residuals =
            outputs.split_off(self.outputs.len()).into_iter().map(|origin| origin.drawn_as(Line::Residual));
        let frame = picture.group("linear", BoxStyle::Linear, None);
        let tangents = linear.draw(&mut picture, residuals.chain(tangents).collect(), Some(frame));
        draw_outputs(&mut picture, "output", &outputs);
        draw_outputs(&mut picture, "tangent of output", &tangents);
        Ok(picture)
    }
}
