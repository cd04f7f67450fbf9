//! Adds sparse gradients in place.
//!
//! The gradient of reading a few elements is an array that is zero elsewhere. Adding such arrays would cost a pass over
//! the whole array for each read. So this pass rewrites `total + scatter(zeros, …)` to `scatter(total, …)`, and does
//! the same for windows and small pads. If a branch, a loop or a checkpoint returns such an array, the total is passed
//! into that region. Results change only in that sums are reordered and lose their zero terms.

use super::SHORT;
use crate::module::{Body, Call, Class, Def, Module, Node, Nodes, Placement, Region};
use crate::prelude::*;
use crate::ssa::{Feed, Operation, Site, Values};

/// Back ends keep an array of at most this many elements in registers, so there is nothing to save.
const TINY: usize = 4;
/// A pad is sparse if its result is at least this many times as large as the part that it places.
const SPARSE_RATIO: usize = 8;
/// A sum with at most this many pads keeps them as ordinary terms, which fuse with their neighbours.
const FEW_PADS: usize = 4;

/// The kinds of term that a value has, when it is read as a sum.
#[derive(Clone, Copy, Default)]
struct Terms {
    dense: Dense,
    has_sparse: bool,
    /// Whether a term is a pad or the result of a region, which can only be added to a total of its own shape.
    needs_shape: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Dense {
    None,
    /// The only dense term is this input.
    Input(usize),
    #[default]
    Other,
}

/// The use count and the terms of each value of one module.
struct Analysis<'m> {
    module: &'m Module,
    uses: IdVec<ValueId, u32>,
    terms: IdVec<ValueId, Terms>,
}

/// The kind of a node whose result is mostly zeros.
enum Sparse<'m> {
    /// A scatter or an update of a window whose first operand has no dense term.
    Update,
    Pad(&'m Placement),
    /// A reshape of a sum whose terms are all updates.
    Reshape,
}

impl Terms {
    fn is_sparse(self) -> bool {
        self.dense == Dense::None && self.has_sparse
    }

    fn plus(self, other: Self) -> Self {
        let dense = match (self.dense, other.dense) {
            (Dense::None, only) | (only, Dense::None) => only,
            _ => Dense::Other,
        };
        Self {
            dense,
            has_sparse: self.has_sparse || other.has_sparse,
            needs_shape: self.needs_shape || other.needs_shape,
        }
    }
}

fn is_zero(module: &Module, value: ValueId) -> bool {
    module.nodes.splat(value).is_some_and(Literal::is_zero)
}

impl<'m> Analysis<'m> {
    fn new(module: &'m Module) -> Self {
        let inputs = (0..).map(|input| Terms { dense: Dense::Input(input), ..Terms::default() });
        let mut this = Self { module, uses: module.use_counts(), terms: module.table(inputs) };
        for node in module.steps() {
            let terms = match node.region() {
                Some(region) => of_region(region, |at| this.of(node.operands[at])),
                _ if node.is_sum() => vec![this.of(node.operands[0]).plus(this.of(node.operands[1]))],
                _ if let Some(kind) = this.sparse(node) => {
                    let needs_shape = matches!(kind, Sparse::Pad(_)) || this.of(node.operands[0]).needs_shape;
                    vec![Terms { dense: Dense::None, has_sparse: true, needs_shape }]
                }
                _ => continue,
            };
            for (result, terms) in node.results().zip(terms) {
                if module.nodes.ty(result).size() > TINY {
                    this.terms[result] = terms;
                }
            }
        }
        this
    }

    /// The terms of a value as its reader sees them. A value with several readers must be materialized, so it is dense.
    fn of(&self, value: ValueId) -> Terms {
        match self.uses[value] {
            _ if is_zero(self.module, value) => Terms { dense: Dense::None, ..Terms::default() },
            1 => self.terms[value],
            _ => Terms::default(),
        }
    }

    fn sparse(&self, node: &'m Node) -> Option<Sparse<'m>> {
        let (call, size) = (node.call()?, node.def.results[0].size());
        match &call.body {
            Body::Array(Class::Scatter(_) | Class::AddWindow)
                if self.of(node.operands[0]).dense == Dense::None =>
            {
                Some(Sparse::Update)
            }
            Body::Array(Class::Overwrite)
                if is_zero(self.module, node.operands[0]) && (1..size).contains(&call.operands[1].size()) =>
            {
                Some(Sparse::Update)
            }
            Body::Array(Class::Reshape) => {
                let terms = self.of(node.operands[0]);
                (terms.is_sparse() && !terms.needs_shape).then_some(Sparse::Reshape)
            }
            Body::Array(Class::Place(parts))
                if let [part] = &parts[..]
                    && size > 2 * SPARSE_RATIO =>
            {
                (1..=size / SPARSE_RATIO).contains(&part.domain.size()).then_some(Sparse::Pad(part))
            }
            _ => None,
        }
    }
}

/// The terms of each result of a region. A branch's result is sparse if it is in every arm. A loop's result is sparse
/// if it is a gradient that starts as zeros and gets only sparse terms. A user's own carry is added in the order that they wrote.
///
/// If a region only adds sparse terms to an operand, and that operand is an input plus sparse terms, then so is the result.
fn of_region(region: &Region, of_operand: impl Fn(usize) -> Terms) -> Vec<Terms> {
    let arms = Vec::from_iter(region.graphs.iter().map(Analysis::new));
    let terms = region.sources().into_iter().enumerate().map(|(result, source)| {
        let each = Vec::from_iter(arms.iter().map(|arm| arm.of(arm.module.outputs[result])));
        let (inner, has_sparse) = (each[0].dense, each.iter().any(|terms| terms.has_sparse));
        each.iter().all(|terms| terms.dense == inner).then_some(())?;
        let dense = match inner {
            Dense::None if !region.control.is_loop() => Dense::None,
            Dense::Input(at)
                if !region.control.is_loop() || source == Some(at) && region.is_transposed_carry(at) =>
            {
                match of_operand(at) {
                    Terms { dense: Dense::None, has_sparse: false, .. } if region.control.is_loop() => {
                        Dense::None
                    }
                    before @ Terms { dense: Dense::Input(_), .. } => {
                        return Some(Terms { has_sparse: has_sparse || before.has_sparse, ..before });
                    }
                    _ => return None,
                }
            }
            _ => return None,
        };
        Some(Terms { dense, has_sparse, needs_shape: true })
    });
    terms.map(Option::unwrap_or_default).collect()
}

/// A sum whose sparse terms have not been added yet.
struct Pending<'m> {
    /// The sum of the dense terms, as a value of the new module.
    dense: Option<ValueId>,
    sparse: Vec<&'m Node>,
}

struct Rewriter<'m> {
    analysis: Analysis<'m>,
    /// Whether the module is a graph of a region, and so may run many times.
    is_nested: bool,
    /// The [first sweep](Region::first_sweeps) of each value, if the module is the step of a loop with several later ones.
    sweeps: Option<IdVec<ValueId, Option<usize>>>,
    nodes: Nodes,
    /// The counterpart of each value in the new module.
    values: IdVec<ValueId, ValueId>,
    /// The root, or last addition, of the tree that each term or partial sum belongs to. Only trees of additions that
    /// have sparse terms are recorded.
    roots: IdVec<ValueId, Option<&'m Node>>,
    pending: FxHashMap<ValueId, Pending<'m>>,
    /// For the root of each tree, the latest pending value that has a dense term. A region with a sparse result can
    /// take over that term as its initial total.
    totals: FxHashMap<ValueId, ValueId>,
}

pub fn accumulate_in_place(module: &Module) -> Module {
    rewrite(module, None)
}

fn rewrite(module: &Module, within: Option<&Region>) -> Module {
    let may_be_sparse = |node: &Node| match node.body() {
        Some(Body::Array(Class::Scatter(_) | Class::AddWindow | Class::Overwrite | Class::Place(_))) => true,
        _ => node.region().is_some(),
    };
    if !module.steps().any(may_be_sparse) {
        return module.clone();
    }
    let (analysis, mut roots) = (Analysis::new(module), module.table::<Option<&Node>>([]));
    for node in module.steps().rev() {
        let is_sum = node.is_sum();
        if is_sum && analysis.terms[node.first].has_sparse {
            roots[node.first].get_or_insert(node);
        }
        // An update is a sum too, whose first operand is a term.
        let is_update = matches!(analysis.sparse(node), Some(Sparse::Update | Sparse::Reshape));
        let count = if is_sum { 2 } else { usize::from(is_update) };
        for &term in node.operands[..count].iter().filter(|&&term| analysis.uses[term] == 1) {
            roots[term] = roots[node.first];
        }
    }
    let (nodes, pending, totals) = Default::default();
    let sweeps = within.filter(|region| region.last_sweep() > 1).map(Region::first_sweeps);
    let mut rewriter = Rewriter {
        analysis,
        is_nested: within.is_some(),
        sweeps,
        nodes,
        values: module.table([]),
        roots,
        pending,
        totals,
    };
    module.nodes.iter().for_each(|node| rewriter.node(node));
    let outputs = Vec::from_iter(module.outputs.iter().map(|&output| rewriter.values[output]));
    Module::new(rewriter.nodes, module.input_count, &outputs)
}

impl<'m> Rewriter<'m> {
    fn node(&mut self, node: &'m Node) {
        let Some(root) = self.roots[node.first] else { return self.copy(node) };
        let sum = match self.analysis.sparse(node) {
            Some(Sparse::Pad(_)) => Pending { dense: None, sparse: vec![node] },
            Some(Sparse::Update) => {
                let mut sum = self.take(node.operands[0]);
                sum.sparse.push(node);
                sum
            }
            Some(Sparse::Reshape) => self.take(node.operands[0]),
            None if node.is_sum() => {
                let [a, b] = [0, 1].map(|side| self.take(node.operands[side]));
                let [mut longer, shorter] =
                    if a.sparse.len() < b.sparse.len() { [b.sparse, a.sparse] } else { [a.sparse, b.sparse] };
                longer.extend(shorter);
                let dense = a.dense.into_iter().chain(b.dense).reduce(|a, b| self.add(node, a, b));
                Pending { dense, sparse: longer }
            }
            None => return self.copy(node),
        };
        if root.first == node.first {
            self.values[node.first] = self.finish(root, sum);
        } else {
            self.defer(node.first, sum);
        }
    }

    fn copy(&mut self, node: &'m Node) {
        let mut operands = node.map_operands(|operand| self.values[operand]);
        let def = node
            .region()
            .map_or(node.def.clone(), |region| self.region(node, region, &mut operands).into_def());
        for (old, new) in node.results().zip(self.nodes.push(def, operands, node.site).results()) {
            self.values[old] = new;
            if self.roots[old].is_some() && !is_zero(self.analysis.module, old) {
                self.defer(old, Pending { dense: Some(new), sparse: Vec::new() });
            }
        }
    }

    /// Rewrites the graphs of a region. Each sparse result starts from the total that it would have been added to.
    fn region(&mut self, node: &Node, region: &Region, operands: &mut Values) -> Region {
        let (mut feeds, mut totals) = (region.feeds.clone(), Vec::new());
        for (index, (result, source)) in node.results().zip(region.sources()).enumerate() {
            // The total of one sweep must not become an operand of an earlier one's region.
            let takes_total = |root: &&Node| {
                self.analysis.terms[result].is_sparse()
                    && self.sweeps.as_ref().is_none_or(|of| of[result] == of[root.first])
            };
            let Some(root) = self.roots[result].filter(takes_total) else {
                continue;
            };
            let holder = self.totals.get(&root.first).and_then(|holder| self.pending.get_mut(holder));
            match (holder.and_then(|holder| holder.dense.take()), source) {
                (Some(total), Some(operand)) => operands[operand] = total,
                (Some(total), None) => {
                    operands.push(total);
                    feeds.push(Feed::Fixed);
                    totals.push((index, root));
                }
                (None, _) => {}
            }
        }
        let graphs = region.graphs.iter().map(|module| rewrite(&with_totals(module, &totals), Some(region)));
        Region { control: region.control, graphs: graphs.collect(), feeds }
    }

    fn defer(&mut self, value: ValueId, sum: Pending<'m>) {
        if let (Some(root), Some(_)) = (self.roots[value], sum.dense) {
            self.totals.insert(root.first, value);
        }
        self.pending.insert(value, sum);
    }

    fn take(&mut self, term: ValueId) -> Pending<'m> {
        let dense = (!is_zero(self.analysis.module, term)).then_some(self.values[term]);
        self.pending.remove(&term).unwrap_or(Pending { dense, sparse: Vec::new() })
    }

    fn add(&mut self, like: &Node, a: ValueId, b: ValueId) -> ValueId {
        self.nodes.push(like.def.clone(), smallvec![a, b], like.site).first
    }

    /// Emits a complete sum, by adding its sparse terms to its dense term.
    fn finish(&mut self, root: &Node, Pending { mut dense, sparse }: Pending<'m>) -> ValueId {
        let (mut pads, mut updates) = (Vec::new(), Vec::new());
        for node in sparse {
            match self.analysis.sparse(node) {
                Some(Sparse::Pad(part)) => pads.push((node, part.clone())),
                _ => updates.push(node),
            }
        }
        // In a region, a total that is in memory anyway is likely to be a carry, which can be updated in place.
        let is_stored = |total: ValueId| match self.nodes.owner(total).call() {
            Some(call) => call.is_update() || matches!(call.body, Body::Array(Class::Reshape)),
            None => true,
        };
        let is_running_total = self.is_nested
            && match root.def.results[0].size() {
                ..=SHORT => matches!(self.analysis.terms[root.first].dense, Dense::Input(_)),
                _ => dense.is_some_and(is_stored),
            };
        if pads.len() <= FEW_PADS && !is_running_total {
            for (pad, _) in pads.drain(..) {
                let operands = pad.map_operands(|operand| self.values[operand]);
                let term = self.nodes.push(pad.def.clone(), operands, pad.site).first;
                dense = Some(dense.map_or(term, |dense| self.add(root, dense, term)));
            }
        }
        let mut total = dense.unwrap_or_else(|| {
            let zero = Operation::Splat(Literal::ZERO.cast(root.def.results[0].dtype()));
            self.nodes.push(Def::new(zero, root.def.results.clone()), Values::new(), root.site).first
        });
        if let Some(&(first, _)) = pads.first() {
            let (parts, places): (Vec<_>, _) =
                pads.into_iter().map(|(pad, place)| (pad.operands[0], place)).unzip();
            total = self.update(first, Some(Body::AddParts(places)), total, &parts);
        }
        for node in updates {
            let body = matches!(node.body(), Some(Body::Array(Class::Overwrite)))
                .then_some(Body::Array(Class::AddWindow));
            total = self.reshaped(total, node);
            total = self.update(node, body, total, &node.operands[1..]);
        }
        self.reshaped(total, root)
    }

    /// A value in the shape of the result of `like`.
    fn reshaped(&mut self, value: ValueId, like: &Node) -> ValueId {
        let (operands, results) = (smallvec![self.nodes.ty(value).clone()], like.def.results.clone());
        if *self.nodes.ty(value) == results[0] {
            return value;
        }
        let call = Call {
            name: "reshape",
            params: Vec::new(),
            operands,
            strong: smallvec![],
            body: Body::Array(Class::Reshape),
        };
        self.nodes.push(Def::new(Operation::Call(Box::new(call)), results), smallvec![value], like.site).first
    }

    /// Emits a copy of the node `like` that updates `total`. If `body` is given, it replaces the node's own.
    fn update(&mut self, like: &Node, body: Option<Body>, total: ValueId, others: &[ValueId]) -> ValueId {
        let operands =
            Values::from_iter([total].into_iter().chain(others.iter().map(|&other| self.values[other])));
        let def = body.zip(like.call()).map_or(like.def.clone(), |(body, call)| {
            let operands = operands.iter().map(|&operand| self.nodes.ty(operand).clone()).collect();
            let call = Call { name: call.name, params: Vec::new(), operands, strong: smallvec![], body };
            Def::new(Operation::Call(Box::new(call)), like.def.results.clone())
        });
        self.nodes.push(def, operands, like.site).first
    }
}

/// Appends an input for each entry of `totals`, and adds it to that entry's output with a copy of that entry's
/// addition.
fn with_totals(module: &Module, totals: &[(usize, &Node)]) -> Module {
    if totals.is_empty() {
        return module.clone();
    }
    let (mut nodes, count) = (Nodes::default(), module.input_count);
    let total_types = totals.iter().map(|(_, sum)| sum.def.results[0].clone());
    for ty in module.input_types().into_iter().chain(total_types) {
        nodes.push(Def::input(ty), Values::new(), Site::UNKNOWN);
    }
    let moved = |value: ValueId| {
        if value.index() < count { value } else { ValueId::new(value.index() + totals.len()) }
    };
    for node in module.steps() {
        nodes.push(node.def.clone(), node.map_operands(moved), node.site);
    }
    let mut outputs = Vec::from_iter(module.outputs.iter().copied().map(moved));
    for (total, &(output, sum)) in (count..).map(ValueId::new).zip(totals) {
        outputs[output] = match is_zero(module, module.outputs[output]) {
            true => total,
            false => nodes.push(sum.def.clone(), smallvec![total, outputs[output]], sum.site).first,
        };
    }
    Module::new(nodes, count + totals.len(), &outputs)
}
