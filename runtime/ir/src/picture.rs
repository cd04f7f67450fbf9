//! Diagrams of boxes, groups and arrows, printed in Graphviz's DOT language.

use std::fmt::{self, Write};

use crate::define_id;
use crate::prelude::*;

define_id! {
    /// A box.
    BoxId, "n"
}

define_id! {
    /// A frame around boxes, and around other frames.
    GroupId, "cluster"
}

/// A drawing of a graph or a tape. It prints in Graphviz's language, for `dot -Tsvg`.
///
/// Names are drawn as they are written, whatever characters they have.
///
/// ```
/// # use primula::prelude::*;
/// let cube = trace([Type::f64([])], |[x]| x * x * x)?;
/// let text = cube.picture().inputs(["x"])?.title("x³").to_string();
/// assert!(text.starts_with("digraph") && text.contains("mul(a, b)"));
/// # Ok::<(), primula::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Picture {
    title: String,
    boxes: IdVec<BoxId, Item>,
    groups: IdVec<GroupId, Item>,
    arrows: Vec<(BoxId, BoxId, String, Line)>,
    inputs: Vec<BoxId>,
    outputs: Vec<BoxId>,
}

#[derive(Clone, Debug)]
struct Item {
    label: String,
    look: BoxStyle,
    within: Option<GroupId>,
}

#[derive(Clone, Copy, Debug)]
pub enum BoxStyle {
    /// An input, an output or a constant.
    Data,
    Plain,
    Primal,
    Linear,
    Fused,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Line {
    Plain,
    Residual,
    /// A back edge, to the next iteration of a loop.
    Back,
}

impl Picture {
    /// Sets the heading above the picture.
    #[must_use]
    pub fn title(self, title: impl Into<String>) -> Self {
        Self { title: title.into(), ..self }
    }

    /// Names every input.
    pub fn inputs(self, names: impl IntoIterator<Item = impl Into<String>>) -> Result<Self> {
        let boxes = self.inputs.clone();
        self.renamed("input", boxes, names.into_iter().map(Into::into).collect())
    }

    /// Names every output.
    pub fn outputs(self, names: impl IntoIterator<Item = impl Into<String>>) -> Result<Self> {
        let boxes = self.outputs.clone();
        self.renamed("output", boxes, names.into_iter().map(Into::into).collect())
    }

    fn renamed(mut self, noun: &str, boxes: Vec<BoxId>, names: Vec<String>) -> Result<Self> {
        let (wanted, given) = (count(boxes.len(), noun), count(names.len(), "name"));
        ensure!(boxes.len() == names.len(), "the picture has {wanted}, but got {given}");
        boxes.into_iter().zip(names).for_each(|(id, name)| self.boxes[id].label = name);
        Ok(self)
    }
}

#[easy_ext::ext(PictureExt)]
#[doc(hidden)]
pub impl Picture {
    fn blank() -> Self {
        let (title, boxes, groups, arrows, inputs, outputs) = Default::default();
        Self { title, boxes, groups, arrows, inputs, outputs }
    }

    fn add(&mut self, label: impl ToString, look: BoxStyle, within: Option<GroupId>) -> BoxId {
        self.boxes.push(Item { label: label.to_string(), look, within })
    }

    fn input(&mut self, label: impl ToString) -> BoxId {
        let id = self.add(label, BoxStyle::Data, None);
        self.inputs.push(id);
        id
    }

    fn output(&mut self, label: impl ToString) -> BoxId {
        let id = self.add(label, BoxStyle::Data, None);
        self.outputs.push(id);
        id
    }

    fn group(&mut self, label: impl ToString, look: BoxStyle, within: Option<GroupId>) -> GroupId {
        self.groups.push(Item { label: label.to_string(), look, within })
    }

    fn arrow(&mut self, from: BoxId, to: BoxId, label: impl ToString, line: Line) {
        self.arrows.push((from, to, label.to_string(), line));
    }
}

impl BoxStyle {
    fn attributes(self) -> &'static str {
        match self {
            Self::Data => r##"shape=ellipse style=filled fillcolor="#eeeeee""##,
            Self::Plain => r#"style="rounded,filled" fillcolor=white"#,
            Self::Primal => r##"style="rounded,filled" fillcolor="#e3eefa""##,
            Self::Linear => r##"style="rounded,filled" fillcolor="#fdeedd""##,
            Self::Fused => r##"style="rounded,filled" fillcolor="#e2f3e0""##,
        }
    }
}

/// Quotes a label. Graphviz reads `\` as the start of an escape, and `&` as the start of an entity.
fn quoted(text: &str) -> impl fmt::Display {
    fmt::from_fn(move |f| {
        f.write_char('"')?;
        text.chars().try_for_each(|c| match c {
            '"' | '\\' => write!(f, "\\{c}"),
            '&' => f.write_str("&amp;"),
            '\n' => f.write_str("\\n"),
            _ if c.is_control() => write!(f, "\\{}", c.escape_default()),
            _ => f.write_char(c),
        })?;
        f.write_char('"')
    })
}

impl fmt::Display for Picture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let title = quoted(&self.title);
        writeln!(f, "digraph {{\ngraph [label={title} labelloc=t fontname=Helvetica ranksep=0.2]")?;
        writeln!(f, "node [shape=box fontname=Helvetica fontsize=12 height=0.3]")?;
        writeln!(f, "edge [fontname=Helvetica fontsize=9]")?;
        // A group is created before its contents, so in reverse order each group's text is complete when it is reached.
        let mut texts = vec![String::new(); self.groups.len() + 1];
        let place = |within: Option<GroupId>| within.map_or(0, |group| group.index() + 1);
        for (id, Item { label, look, within }) in self.boxes.iter() {
            writeln!(texts[place(*within)], "{id} [label={} {}]", quoted(label), look.attributes())?;
        }
        for (id, Item { label, look, within }) in self.groups.iter().rev() {
            let inside = std::mem::take(&mut texts[place(Some(id))]);
            let head = format!("graph [label={} labeljust=l {}]", quoted(label), look.attributes());
            writeln!(texts[place(*within)], "subgraph {id} {{\n{head}\n{inside}}}")?;
        }
        f.write_str(&texts[0])?;
        for (from, to, label, line) in &self.arrows {
            let style = match line {
                Line::Plain => "",
                Line::Residual => r##" color="#c0392b" fontcolor="#c0392b" penwidth=2"##,
                Line::Back => " style=dashed constraint=false",
            };
            writeln!(f, "{from} -> {to} [label={}{style}]", quoted(&format!(" {label}")))?;
        }
        f.write_str("}\n")
    }
}
