//! Draws a tape as a graph of its steps.

use primula_ir::picture::{BoxStyle, Line, Picture, PictureExt};
use primula_ir::prelude::*;

use super::Tape;
use super::listing::describe;
use crate::memory::ArrayId;
use crate::run::{Action, Home};

impl Tape {
    /// A drawing with a box for each step, which lists its ops and is green if they are fused. An arrow is an array
    /// that passes through memory, with the name that it has in the listing.
    pub fn picture(&self) -> Picture {
        let (mut picture, main) = (Picture::blank(), &self.main);
        let aliases = FxHashMap::from_iter(main.aliases.iter().copied());
        let home = |array| aliases.get(&array).copied().unwrap_or(array);
        let sources = main.homes.values().map(|home| match home {
            Home::Input(index) => Some(picture.input(format_args!("input {index}"))),
            Home::Constant(_) => Some(picture.add("constant", BoxStyle::Data, None)),
            Home::Nowhere | Home::Output(_) | Home::Arena(_) => None,
        });
        let mut writers = IdVec::from_iter(sources);
        let connect = |picture: &mut Picture, writers: &IdVec<ArrayId, _>, array: ArrayId, to| {
            if let Some(from) = writers[home(array)] {
                picture.arrow(from, to, array, Line::Plain);
            }
        };
        for step in &main.steps {
            let is_fused =
                matches!(step.action, Action::Nest(_) | Action::Scalars(_) | Action::ScalarRegion(_));
            let look = if is_fused { BoxStyle::Fused } else { BoxStyle::Plain };
            let id = picture.add(describe(step).replace(": ", ":\n"), look, None);
            step.reads.iter().for_each(|&array| connect(&mut picture, &writers, array, id));
            step.writes.iter().for_each(|&array| writers[home(array)] = Some(id));
        }
        for (index, &(array, _)) in main.outputs.iter().enumerate() {
            let id = picture.output(format_args!("output {index}"));
            connect(&mut picture, &writers, array, id);
        }
        picture
    }
}
