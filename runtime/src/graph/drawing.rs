//! Draws a graph as a [`Picture`] of boxes and arrows.

use primula_ir::Operation;
use primula_ir::picture::{BoxId, BoxStyle, GroupId, Line, Picture, PictureExt};

use super::{Call, Feed, Graph, Node, Region};
use crate::prelude::*;

/// Where a value comes from in a picture.
#[derive(Clone)]
pub(crate) enum Origin {
    Box(BoxId, Type, Line),
    /// A scalar constant, which is written where it is used.
    Literal(String),
}

impl Origin {
    pub fn of(id: BoxId, ty: Type) -> Self {
        Self::Box(id, ty, Line::Plain)
    }

    pub fn drawn_as(self, line: Line) -> Self {
        if let Self::Box(id, ty, _) = self { Self::Box(id, ty, line) } else { self }
    }

    pub fn connect(&self, picture: &mut Picture, to: BoxId) {
        self.connect_as("", picture, to);
    }

    fn connect_as(&self, prefix: &str, picture: &mut Picture, to: BoxId) {
        match self {
            Self::Box(from, ty, line) => {
                let note = if *line == Line::Residual { "residual " } else { "" };
                picture.arrow(*from, to, format_args!("{prefix}{note}{ty}"), *line);
            }
            Self::Literal(text) => {
                let from = picture.add(text, BoxStyle::Data, None);
                picture.arrow(from, to, "", Line::Plain);
            }
        }
    }
}

impl Graph {
    /// A drawing with a box for each op, and a frame for each loop and branch.
    pub fn picture(&self) -> Picture {
        let mut picture = Picture::blank();
        let inputs = draw_inputs(&mut picture, "input", self.input_types());
        let outputs = self.draw(&mut picture, inputs, None);
        draw_outputs(&mut picture, "output", &outputs);
        picture
    }

    /// Adds the graph's ops to a picture, and returns the origins of its outputs.
    pub(crate) fn draw(
        &self,
        picture: &mut Picture,
        inputs: Vec<Origin>,
        within: Option<GroupId>,
    ) -> Vec<Origin> {
        let mut origins = self.table(inputs.into_iter().map(Some));
        for node in self.steps() {
            let operands: Vec<_> = node.operands.iter().filter_map(|&value| origins[value].clone()).collect();
            let ty = &node.def.results;
            let id = match &node.def.operation {
                Operation::Splat(value) if ty[0].rank() == 0 => {
                    origins[node.first] = Some(Origin::Literal(value.display(ty[0].dtype())));
                    continue;
                }
                Operation::Splat(value) => picture.add(value.display(ty[0].dtype()), BoxStyle::Data, within),
                Operation::Input | Operation::Constant(_) => picture.add("constant", BoxStyle::Data, within),
                Operation::Call(call) => draw_call(picture, call, &operands, within),
                Operation::Region(region) => draw_region(picture, node, region, operands, within),
            };
            for (result, ty) in node.results().zip(ty) {
                origins[result] = Some(Origin::of(id, ty.clone()));
            }
        }
        self.outputs.iter().filter_map(|&output| origins[output].clone()).collect()
    }
}

/// Draws a call. If several operands arrive by arrows, letters tell them apart.
fn draw_call(picture: &mut Picture, call: &Call, operands: &[Origin], within: Option<GroupId>) -> BoxId {
    let is_box = |operand: &&Origin| matches!(operand, Origin::Box(..));
    let has_several = operands.iter().filter(is_box).count() > 1;
    let lettered = || operands.iter().zip(('a'..='z').cycle());
    let arguments = lettered().map(|(operand, letter)| match operand {
        Origin::Literal(text) => text.clone(),
        Origin::Box(..) => if has_several { letter } else { '·' }.into(),
    });
    let id = picture.add(call.op.call(arguments), BoxStyle::Plain, within);
    for (operand, letter) in lettered().filter(|(operand, _)| is_box(operand)) {
        operand.connect_as(&if has_several { format!("{letter}: ") } else { String::new() }, picture, id);
    }
    id
}

/// Draws a region as a frame, and returns the box that stands for its results.
fn draw_region(
    picture: &mut Picture,
    node: &Node,
    region: &Region,
    operands: Vec<Origin>,
    within: Option<GroupId>,
) -> BoxId {
    let frame = Some(picture.group(region.control, BoxStyle::Plain, within));
    let results =
        picture.add(if node.def.results.len() == 1 { "result" } else { "results" }, BoxStyle::Data, frame);
    let mut carries = Vec::new();
    let fed = operands.into_iter().zip(&region.feeds).zip(region.graphs[0].input_types());
    let inputs = Vec::from_iter(fed.map(|((operand, feed), ty)| {
        if *feed == Feed::Fixed {
            return operand;
        }
        let id = picture.add(if *feed == Feed::Sliced { "each" } else { "carry" }, BoxStyle::Data, frame);
        operand.connect(picture, id);
        if let Some((output, _)) = feed.carry() {
            carries.push((output, id));
        }
        Origin::of(id, ty)
    }));
    if region.control.has_predicate() {
        inputs[0].connect(picture, results);
    }
    for (graph, arm) in region.graphs.iter().zip(["then", "else"]) {
        let within =
            if region.graphs.len() > 1 { Some(picture.group(arm, BoxStyle::Plain, frame)) } else { frame };
        let outputs = graph.draw(picture, inputs.clone(), within);
        outputs.iter().for_each(|output| output.connect(picture, results));
        for &(output, id) in &carries {
            outputs[output].clone().drawn_as(Line::Back).connect(picture, id);
        }
    }
    results
}

pub(crate) fn draw_inputs(picture: &mut Picture, noun: &str, types: Vec<Type>) -> Vec<Origin> {
    let draw = |(index, ty)| Origin::of(picture.input(format_args!("{noun} {index}")), ty);
    types.into_iter().enumerate().map(draw).collect()
}

pub(crate) fn draw_outputs(picture: &mut Picture, noun: &str, outputs: &[Origin]) {
    for (index, output) in outputs.iter().enumerate() {
        let id = picture.output(format_args!("{noun} {index}"));
        output.connect(picture, id);
    }
}
