//! Einstein summation, as a sequence of pairwise contractions.

use std::collections::BTreeMap;
use std::fmt;

use crate::prelude::*;

/// Sums products as a spec such as `"ij,jk->ik"` says, with NumPy's rules for repeated labels, `...`,
/// extents of 1 and a missing `->`. As in JAX, an output without `...` sums over those axes. At each step it contracts
/// the cheapest pair that shares a label.
#[primitive]
pub fn einsum(operands: &[Var], #[param] spec: String) -> Result<Var> {
    transpose!(each(operands));
    check!(spec = ["ij,jk->ki", "ii->i", "i,i,i"]);
    let dtype = operands.iter().map(Var::dtype).fold(DType::Bool, DType::promote);
    let (terms, output) = parse(&spec, operands)?;
    ensure!(dtype != DType::Bool, "it is not defined on bool");
    let extents = extents(&terms)?;
    let mut terms = Vec::from_iter(terms.into_iter().map(|term| term.tidied(dtype, &extents)));
    for index in 0..terms.len() {
        let term = terms.remove(index);
        let term = term.summed(|label| is_needed(label, &terms, &output));
        terms.insert(index, term);
    }
    while let Some((first, second)) = cheapest_pair(&terms, &extents) {
        let (b, a) = (terms.remove(second), terms.remove(first));
        terms.push(a.contracted(&b, |label| is_needed(label, &terms, &output)));
    }
    Ok(transpose(terms[0].value, Vec::from_iter(output.iter().filter_map(|&label| terms[0].axis(label)))))
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    /// An axis that `...` stands for, counted from its end. These sort first, outermost first.
    Dots(std::cmp::Reverse<usize>),
    Letter(char),
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Dots(_) => f.write_str("`...`"),
            Self::Letter(letter) => write!(f, "`{letter}`"),
        }
    }
}

type Extents = BTreeMap<Label, usize>;

/// A value with a label for each axis.
struct Term {
    value: Var,
    labels: Vec<Label>,
}

/// The labels of one side of a spec. `dots` gives the number of axes in `...` from that of the letters.
fn labels(text: &str, dots: impl FnOnce(usize) -> usize) -> Result<Vec<Label>> {
    let letters = |text: &str| {
        let letter = |c: char| {
            if c.is_ascii_alphabetic() { Ok(Label::Letter(c)) } else { bail!("`{c}` is not a label") }
        };
        text.chars().map(letter).collect::<Result<Vec<_>>>()
    };
    let Some((before, after)) = text.split_once("...") else { return letters(text) };
    let (before, after) = (letters(before)?, letters(after)?);
    let dots = (0..dots(before.len() + after.len())).rev().map(|axis| Label::Dots(std::cmp::Reverse(axis)));
    Ok([before, dots.collect(), after].concat())
}

fn parse(spec: &str, operands: &[Var]) -> Result<(Vec<Term>, Vec<Label>)> {
    let spec: String = spec.split_whitespace().collect();
    let (inputs, output) =
        spec.split_once("->").map_or((&*spec, None), |(inputs, output)| (inputs, Some(output)));
    let count = inputs.split(',').count();
    ensure!(count == operands.len(), "the spec names {count} operands, but there are {}", operands.len());
    let terms = inputs.split(',').zip(operands).map(|(text, &value)| {
        let labels = labels(text, |letters| value.rank().saturating_sub(letters))?;
        ensure!(labels.len() == value.rank(), "`{text}` does not fit an operand of rank {}", value.rank());
        Ok(Term { value, labels })
    });
    let terms = terms.collect::<Result<Vec<_>>>()?;

    let mut counts = BTreeMap::new();
    terms.iter().flat_map(|term| &term.labels).for_each(|&label| *counts.entry(label).or_insert(0) += 1);
    let is_dots = |label: &Label| matches!(label, Label::Dots(_));
    let output = match output {
        Some(text) => labels(text, |_| counts.keys().filter(|label| is_dots(label)).count())?,
        None => counts.keys().copied().filter(|label| is_dots(label) || counts[label] == 1).collect(),
    };
    for (position, label) in output.iter().enumerate() {
        ensure!(counts.contains_key(label), "{label} is in the output, but in no operand");
        ensure!(!output[..position].contains(label), "{label} is repeated in the output");
    }
    Ok((terms, output))
}

fn extents(terms: &[Term]) -> Result<Extents> {
    let mut extents = Extents::new();
    for term in terms {
        let shape = term.value.shape();
        for (&label, &extent) in term.labels.iter().zip(shape.iter()) {
            // An extent of 1 stretches between operands, but not within one.
            let own = term.axis(label).map_or(extent, |first| shape[first]);
            let known = extents.get(&label).copied().filter(|&known| known != 1).unwrap_or(extent);
            ensure!(own == extent, "{label} has the extents {own} and {extent}");
            ensure!(extent == 1 || extent == known, "{label} has the extents {known} and {extent}");
            extents.insert(label, known);
        }
    }
    Ok(extents)
}

fn is_needed(label: Label, others: &[Term], output: &[Label]) -> bool {
    output.contains(&label) || others.iter().any(|term| term.labels.contains(&label))
}

/// Outer products come last. Among the rest, the pair with the fewest multiplications comes first.
fn cheapest_pair(terms: &[Term], extents: &Extents) -> Option<(usize, usize)> {
    let pairs = (0..terms.len()).flat_map(|second| (0..second).map(move |first| (first, second)));
    pairs.min_by_key(|&(first, second)| {
        let (a, b) = (&terms[first].labels, &terms[second].labels);
        let all = Shape::from_iter(
            a.iter().chain(b.iter().filter(|label| !a.contains(label))).map(|label| extents[label]),
        );
        let shared = Shape::from_iter(a.iter().filter(|label| b.contains(label)).map(|label| extents[label]));
        (shared.is_empty(), all.size(), std::cmp::Reverse(shared.size()))
    })
}

impl Term {
    fn axis(&self, label: Label) -> Option<usize> {
        self.labels.iter().position(|&own| own == label)
    }

    /// Promoted, with each label once, and without the axes that stretch.
    fn tidied(mut self, dtype: DType, extents: &Extents) -> Self {
        self.value = convert(self.value, dtype);
        for axis in (0..self.labels.len()).rev() {
            if let Some(first) = self.axis(self.labels[axis]).filter(|&first| first < axis) {
                self.value = extract_diag(self.value, first, axis);
                self.labels.remove(axis);
            }
        }
        let shape = self.value.shape();
        let axes = self.labels.into_iter().zip(shape.iter().copied());
        let (labels, kept): (_, Vec<_>) = axes.filter(|(label, extent)| extents[label] == *extent).unzip();
        Self { value: reshape(self.value, kept), labels }
    }

    fn summed(self, is_needed: impl Fn(Label) -> bool) -> Self {
        let axes = Vec::from_iter((0..self.labels.len()).filter(|&axis| !is_needed(self.labels[axis])));
        Self {
            value: reduce_sum(self.value, axes),
            labels: self.labels.into_iter().filter(|&label| is_needed(label)).collect(),
        }
    }

    fn contracted(&self, other: &Self, is_needed: impl Fn(Label) -> bool) -> Self {
        let shared =
            self.labels.iter().enumerate().filter_map(|(axis, &label)| Some((axis, other.axis(label)?)));
        let (batch, contract): (Vec<_>, Vec<_>) = shared.partition(|&(axis, _)| is_needed(self.labels[axis]));
        let free = |a: &Self, b: &Self| {
            Vec::from_iter(a.labels.iter().copied().filter(|label| !b.labels.contains(label)))
        };
        let labels = [
            batch.iter().map(|&(axis, _)| self.labels[axis]).collect(),
            free(self, other),
            free(other, self),
        ];
        Self { value: dot_general(self.value, other.value, contract, batch), labels: labels.concat() }
    }
}
