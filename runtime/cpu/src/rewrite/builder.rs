//! Builds a module from the nodes of another, and from the few array ops that the rewrites need.

use std::ops::Range;

use primula_ir::prelude::*;
use primula_ir::{
    Binary, Body, Call, Class, Def, IndexMap, Instr, Module, Node, Nodes, Operation, Placement,
    ProgramBuilder, Reduction, Reg, Region, Site, Values,
};

#[derive(Default)]
pub(super) struct Builder {
    pub nodes: Nodes,
    inputs: Vec<ValueId>,
    /// The source location of new nodes.
    pub site: Site,
}

impl Builder {
    /// Adds an input, which may come after other nodes.
    pub fn input(&mut self, ty: Type) -> ValueId {
        self.inputs.push(self.nodes.push(Def::input(ty), Values::new(), Site::UNKNOWN).first);
        self.inputs[self.inputs.len() - 1]
    }

    pub fn inputs(&mut self, types: Vec<Type>) -> Vec<ValueId> {
        types.into_iter().map(|ty| self.input(ty)).collect()
    }

    /// Drops the nodes that no output needs, except those with an empty result, which may be there for an effect.
    pub fn finish(self, outputs: &[ValueId]) -> Module {
        let empty =
            self.nodes.iter().flat_map(Node::results).filter(|&value| self.nodes.ty(value).size() == 0);
        let roots = Vec::from_iter(outputs.iter().copied().chain(empty));
        let (nodes, roots) = self.nodes.trimmed(&self.inputs, &roots);
        Module { nodes: nodes.into(), input_count: self.inputs.len(), outputs: roots[..outputs.len()].into() }
    }

    pub fn ty(&self, value: ValueId) -> Type {
        self.nodes.ty(value).clone()
    }

    pub fn copy(&mut self, node: &Node, operands: Values) -> Values {
        self.nodes.push(node.def.clone(), operands, node.site).results().collect()
    }

    pub fn inline(&mut self, module: &Module, inputs: &[ValueId]) -> Vec<ValueId> {
        let mut values = module.table(inputs.iter().copied());
        for node in module.steps() {
            let results = self.copy(node, node.map_operands(|operand| values[operand]));
            node.results().zip(results).for_each(|(value, result)| values[value] = result);
        }
        module.outputs.iter().map(|&output| values[output]).collect()
    }

    pub fn region(&mut self, region: Region, operands: Values) -> Values {
        self.nodes.push(region.into_def(), operands, self.site).results().collect()
    }

    /// A call that stands for the node `like`, and has its name, its location and its strong zeros.
    pub fn call_like(
        &mut self,
        like: &Node,
        body: Body,
        operands: Values,
        results: SmallVec<[Type; 1]>,
    ) -> Values {
        let Call { name, strong, .. } = like.call().expect("only a call is replaced by one");
        let types = operands.iter().map(|&operand| self.ty(operand)).collect();
        let call = Call { name, params: Vec::new(), operands: types, strong: strong.clone(), body };
        self.nodes
            .push(Def::new(Operation::Call(Box::new(call)), results), operands, like.site)
            .results()
            .collect()
    }

    /// A call that does a part of the work of `whole`, and whose errors read as those of `whole` would.
    pub fn part_of(
        &mut self,
        whole: &Node,
        body: Body,
        operands: Values,
        results: SmallVec<[Type; 1]>,
    ) -> Values {
        let Call { name, params, operands: types, strong, .. } = whole.call().expect("only a call has parts");
        let call =
            Call { name, params: params.clone(), operands: types.clone(), strong: strong.clone(), body };
        self.nodes
            .push(Def::new(Operation::Call(Box::new(call)), results), operands, whole.site)
            .results()
            .collect()
    }

    fn call(&mut self, name: &'static str, body: Body, operands: &[ValueId], result: Type) -> ValueId {
        let types = operands.iter().map(|&operand| self.ty(operand)).collect();
        let call = Call { name, params: Vec::new(), operands: types, strong: SmallVec::new(), body };
        self.nodes
            .push(Def::new(Operation::Call(Box::new(call)), smallvec![result]), operands.into(), self.site)
            .first
    }

    pub fn splat(&mut self, value: Literal, ty: Type) -> ValueId {
        let def = Def::new(Operation::Splat(value.cast(ty.dtype())), smallvec![ty]);
        self.nodes.push(def, Values::new(), self.site).first
    }

    /// A map with the type of its last operand. `part` gives each part of an element from that part of each operand.
    fn map(&mut self, name: &'static str, operands: &[ValueId], part: fn(&[Reg]) -> Instr) -> ValueId {
        let (mut program, mut count, ty) =
            (ProgramBuilder::default(), 0.., self.ty(operands[operands.len() - 1]));
        let inputs = Vec::from_iter(operands.iter().map(|&operand| {
            let dtype = self.nodes.ty(operand).dtype();
            let own = count.by_ref().take(dtype.parts());
            Vec::from_iter(own.map(|index| program.push(Instr::Input(index), dtype.real())))
        }));
        let outputs = (0..ty.dtype().parts()).map(|at| {
            program
                .push(part(&Vec::from_iter(inputs.iter().map(|own| own[at % own.len()]))), ty.dtype().real())
        });
        let outputs = outputs.collect();
        self.call(name, Body::Map(program.finish(outputs)), operands, ty)
    }

    /// Converts between two real types, or two complex ones.
    pub fn convert(&mut self, x: ValueId, dtype: DType) -> ValueId {
        let (mut program, ty) = (ProgramBuilder::default(), self.ty(x));
        let parts = (0..dtype.parts() as u32).map(|part| {
            let input = program.push(Instr::Input(part), ty.dtype().real());
            program.push(Instr::Convert(input), dtype.real())
        });
        let parts = parts.collect();
        self.call("convert", Body::Map(program.finish(parts)), &[x], ty.with_dtype(dtype))
    }

    /// Adds two arrays of one type, unless the first is all zeros.
    pub fn add(&mut self, total: ValueId, term: ValueId) -> ValueId {
        if self.nodes.splat(total).is_some_and(Literal::is_zero) {
            return term;
        }
        self.map("add", &[total, term], |x| Instr::Binary(Binary::Add, x[0], x[1]))
    }

    /// Sums over the first axis.
    pub fn total(&mut self, x: ValueId) -> ValueId {
        self.call(
            "reduce_sum",
            Body::Array(Class::Reduce(Reduction::Sum, vec![0])),
            &[x],
            self.ty(x).unstacked(),
        )
    }

    pub fn select(&mut self, condition: ValueId, a: ValueId, b: ValueId) -> ValueId {
        if a == b { a } else { self.map("cond", &[condition, a, b], |x| Instr::Select(x[0], x[1], x[2])) }
    }

    pub fn view(&mut self, x: ValueId, map: IndexMap, shape: Shape) -> ValueId {
        self.call("view", Body::Array(Class::View(map)), &[x], self.ty(x).with_shape(shape))
    }

    pub fn reshape(&mut self, x: ValueId, shape: Shape) -> ValueId {
        self.call("reshape", Body::Array(Class::Reshape), &[x], self.ty(x).with_shape(shape))
    }

    pub fn move_axis(&mut self, x: ValueId, from: usize, to: usize) -> ValueId {
        let (mut shape, mut places) = (self.ty(x).shape().to_vec(), Vec::from_iter(0..self.ty(x).rank()));
        let (extent, place) = (shape.remove(from), places.remove(to));
        shape.insert(to, extent);
        places.insert(from, place);
        self.view(x, IndexMap::following(places.into_iter().map(Some)), shape.into())
    }

    pub fn slice(&mut self, x: ValueId, axis: usize, range: Range<usize>) -> ValueId {
        let shape = with_extents(self.ty(x).shape(), axis, &[range.len()]);
        self.view(x, shifted(shape.rank(), axis, range.start), shape)
    }

    pub fn concatenate(&mut self, parts: &[ValueId], axis: usize) -> ValueId {
        if let [only] = *parts {
            return only;
        }
        let (ty, mut end) = (self.ty(parts[0]), 0);
        let placements = Vec::from_iter(parts.iter().map(|&part| {
            let (domain, start) = (self.ty(part).shape().clone(), end);
            end += domain[axis];
            Placement { domain, from: IndexMap::identity(ty.rank()), to: shifted(ty.rank(), axis, start) }
        }));
        let ty = ty.with_shape(with_extents(ty.shape(), axis, &[end]));
        self.call("concatenate", Body::Array(Class::Place(placements)), parts, ty)
    }
}

/// The shape with these extents in place of one axis.
pub(super) fn with_extents(shape: &[usize], axis: usize, extents: &[usize]) -> Shape {
    [&shape[..axis], extents, &shape[axis + 1..]].concat().into()
}

fn shifted(rank: usize, axis: usize, start: usize) -> IndexMap {
    IndexMap::strided((0..rank).map(|own| (if own == axis { start } else { 0 }, 1)))
}
