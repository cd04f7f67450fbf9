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
        let inputs = (0..main.input_types.len())
            .map(|index| (ArrayId::new(index), picture.input(format_args!("input {index}"))));
        let mut writers = FxHashMap::from_iter(inputs);
        for (array, _) in main.plan.homes.iter().filter(|(_, home)| matches!(home, Home::Constant(_))) {
            writers.insert(array, picture.add("constant", BoxStyle::Data, None));
        }
        let connect = |picture: &mut Picture, writers: &FxHashMap<_, _>, array: ArrayId, to| {
            if let Some(&from) = writers.get(&home(array)) {
                picture.arrow(from, to, array, Line::Plain);
            }
        };
        for step in &main.steps {
            let is_fused = matches!(step.action, Action::Nest(_) | Action::Scalars(_) | Action::Bytecode(_));
            let look = if is_fused { BoxStyle::Fused } else { BoxStyle::Plain };
            let id = picture.add(describe(step).replace(": ", ":\n"), look, None);
            step.reads.iter().for_each(|&array| connect(&mut picture, &writers, array, id));
            writers.extend(step.writes.iter().map(|&array| (home(array), id)));
        }
        for (index, &(array, _)) in main.outputs.iter().enumerate() {
            let id = picture.output(format_args!("output {index}"));
            connect(&mut picture, &writers, array, id);
        }
        picture
    }
}
