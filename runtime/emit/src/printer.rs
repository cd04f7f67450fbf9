//! Writes the statements of a schedule. Rust and WGSL differ only in what a [`Dialect`] says.

use std::fmt::{Display, Write};

use primula_ir::loops::{
    Array, ArrayId, Check, Home, Loop, Offset, Outcome, Read, Schedule, Statement, VariableId,
};
use primula_ir::prelude::*;
use primula_ir::{Instr, Reg};

use crate::expression::Expression;
use crate::naming;
use crate::signature::{Port, Signature};

pub(crate) trait Dialect {
    fn literal(&self, value: Literal, dtype: DType) -> Expression;
    /// The expression for the micro-op that defines a register.
    fn operation(&self, reg: Reg, operands: &[Expression]) -> Expression;
    /// Reads an element of an array. An index of `None` stands for 0.
    fn load(&self, array: ArrayId, name: &str, index: Option<Expression>) -> Expression;
    fn store(&self, array: ArrayId, name: &str, index: Option<Expression>, value: Expression) -> String;
    /// Declares a constant array with its elements, or a local array. Returns `None` if the array is in the workspace.
    fn array(&self, array: ArrayId, name: &str, elements: Option<String>) -> Option<String>;
    fn variable(&self, name: &str, dtype: DType, first: Option<Expression>, is_assigned: bool) -> String;
    /// The head of a counted loop. `is_read` says whether the body reads the counter.
    fn loop_head(&self, counter: &str, is_read: bool, turns: usize) -> String;
    /// The condition that a loop tests before each turn.
    fn loop_condition(&self, condition: &str) -> Expression;
    /// The statement to run when a check fails.
    fn failure(&self, check: &Check) -> String;
}

pub(crate) struct Printer<'a> {
    schedule: &'a Schedule,
    signature: &'a Signature,
    dialect: &'a dyn Dialect,
    /// The number in the latest name that was issued with each prefix.
    counts: FxHashMap<&'a str, usize>,
    is_named: IdVec<Reg, bool>,
    regs: IdVec<Reg, Option<String>>,
    variables: IdVec<VariableId, String>,
    is_assigned: IdVec<VariableId, bool>,
    /// The name of each array that the code touches.
    arrays: IdVec<ArrayId, Option<String>>,
    pub text: String,
    depth: usize,
}

/// How many elements of a constant go on one line.
const ROW: usize = 8;

impl<'a> Printer<'a> {
    /// `table` is the prefix of the names of constant arrays.
    pub fn new(
        schedule: &'a Schedule,
        signature: &'a Signature,
        dialect: &'a dyn Dialect,
        table: &'a str,
    ) -> Self {
        let mut this = Self {
            schedule,
            signature,
            dialect,
            counts: FxHashMap::default(),
            is_named: naming::named(schedule),
            regs: schedule.facts.table(None),
            variables: schedule.variables.table(String::new()),
            is_assigned: schedule.variables.table(false),
            arrays: schedule.arrays.table(None),
            text: String::new(),
            depth: 0,
        };
        for statement in schedule.statements() {
            if let Statement::Assign(variable, _) = *statement {
                this.is_assigned[variable] = true;
            }
        }
        for (id, Array { home, .. }) in schedule.touched() {
            let prefix = if matches!(home, Home::Constant(_)) { table } else { "t" };
            let port = signature.port(home).map(|port| port.name.clone());
            this.arrays[id] = port.or_else(|| Some(this.fresh(prefix)));
        }
        this
    }

    /// Issues the next name with this prefix.
    fn fresh(&mut self, prefix: &'a str) -> String {
        let count = self.counts.entry(prefix).and_modify(|count| *count += 1).or_default();
        self.signature.unique(format!("{prefix}{count}"))
    }

    /// Whether the code reads or writes an input or an output.
    pub fn touches(&self, name: &str) -> bool {
        self.arrays.values().any(|own| own.as_deref() == Some(name))
    }

    /// Writes lines. Those between one that ends with `{` and one that starts with `}` are indented.
    pub fn line(&mut self, text: impl Display) {
        for line in text.to_string().split('\n') {
            self.depth -= usize::from(line.starts_with('}'));
            let indent = if line.is_empty() { 0 } else { 4 * self.depth };
            writeln!(self.text, "{:indent$}{line}", "").expect("a string takes any text");
            self.depth += usize::from(line.ends_with('{'));
        }
    }

    /// Writes the arrays of the schedule, and its statements.
    pub fn body(&mut self) {
        for (id, array) in self.schedule.arrays.iter() {
            let (Home::Constant(_) | Home::Local, Some(name)) = (&array.home, &self.arrays[id]) else {
                continue;
            };
            let elements = array.elements().map(|elements| {
                let numbers = elements.map(|value| self.dialect.literal(value, array.dtype).bare());
                let numbers = Vec::from_iter(numbers);
                let rows = Vec::from_iter(numbers.chunks(ROW).map(list));
                if rows.len() > 1 { format!("\n    {},\n", rows.join(",\n    ")) } else { rows.concat() }
            });
            if let Some(declaration) = self.dialect.array(id, name, elements) {
                self.line(declaration);
            }
        }
        self.block(&self.schedule.body);
    }

    /// The value of an output that is returned. `construct` makes an array from the list of its elements.
    pub fn value(&self, port: &Port, outcome: &Outcome, construct: &dyn Fn(String) -> String) -> Expression {
        match outcome {
            Outcome::Registers(regs) if port.is_scalar() => self.expression(regs[0]),
            Outcome::Registers(regs) => {
                Expression::atom(construct(list(regs.iter().map(|&reg| self.expression(reg).bare()))))
            }
            Outcome::Array(array) => Expression::atom(self.name(*array)),
            Outcome::Delivered => unreachable!("those are not returned"),
        }
    }

    fn expression(&self, reg: Reg) -> Expression {
        if let Some(name) = &self.regs[reg] {
            return Expression::atom(name);
        }
        match (self.schedule.program.instrs[reg], self.schedule.source(reg)) {
            (_, Some(&Read::Variable(variable))) => Expression::atom(&self.variables[variable]),
            (_, Some(Read::Element(array, offset))) => {
                self.dialect.load(*array, self.name(*array), self.index(offset))
            }
            ((Instr::Const(value), dtype), _) => self.dialect.literal(value, dtype),
            ((instr, _), _) => {
                let operands = instr.operands().into_iter().map(|operand| self.expression(operand));
                self.dialect.operation(reg, &Vec::from_iter(operands))
            }
        }
    }

    fn name(&self, array: ArrayId) -> &str {
        self.arrays[array].as_deref().expect("every array that is touched has a name")
    }

    fn index(&self, offset: &Offset) -> Option<Expression> {
        let number = |n: i64| Expression::number(n.abs().to_string(), "_usize");
        let terms = offset.terms.iter().map(|&(reg, factor)| {
            let reg = self.expression(reg);
            (factor < 0, if factor.abs() == 1 { reg } else { number(factor).infix("*", &reg) })
        });
        let constant = (offset.constant != 0).then(|| (offset.constant < 0, number(offset.constant)));
        let (negative, positive): (Vec<_>, _) =
            terms.chain(constant).partition(|&(is_negative, _)| is_negative);
        let terms = positive.into_iter().chain(negative);
        terms.fold(None, |sum: Option<Expression>, (is_negative, term)| match sum {
            Some(sum) => Some(sum.infix(if is_negative { "-" } else { "+" }, &term)),
            None => Some(if is_negative { term.prefixed('-') } else { term }),
        })
    }

    fn block(&mut self, block: &[Statement]) {
        block.iter().for_each(|statement| self.statement(statement));
    }

    fn statement(&mut self, statement: &Statement) {
        match *statement {
            Statement::Let(reg) if self.is_named[reg] => {
                let name = self.fresh("v");
                self.line(format!("let {name} = {};", self.expression(reg)));
                self.regs[reg] = Some(name);
            }
            Statement::Let(_) => {}
            Statement::Declare(variable, first) => {
                let (name, first) = (self.fresh("s"), first.map(|first| self.expression(first)));
                let dtype = self.schedule.variables[variable];
                self.line(self.dialect.variable(&name, dtype, first, self.is_assigned[variable]));
                self.variables[variable] = name;
            }
            Statement::Assign(variable, value) => {
                self.line(format!("{} = {};", self.variables[variable], self.expression(value).bare()));
            }
            Statement::Store(array, ref offset, value) => {
                let (index, value) = (self.index(offset), self.expression(value));
                self.line(self.dialect.store(array, self.name(array), index, value));
            }
            Statement::Check(ref check) => {
                let fails = self.expression(check.holds).prefixed('!');
                self.line(format!("if {fails} {{\n{}\n}}", self.dialect.failure(check)));
            }
            Statement::Branch(condition, [ref yes, ref no]) => {
                self.line(format!("if {} {{", self.expression(condition)));
                self.block(yes);
                if !no.is_empty() {
                    self.line("} else {");
                    self.block(no);
                }
                self.line("}");
            }
            Statement::Loop(ref repeated) => self.repeat(repeated),
        }
    }

    fn repeat(&mut self, Loop { counter, turns, condition, body }: &Loop) {
        let mut condition = condition.map(|variable| self.dialect.loop_condition(&self.variables[variable]));
        let head = match *turns {
            Some(turns) => {
                let name = self.fresh("k");
                self.dialect.loop_head(self.regs[*counter].insert(name), self.is_named[*counter], turns)
            }
            None => format!("while {}", condition.take().expect("a loop has a count or a condition")),
        };
        self.line(head + " {");
        if let Some(condition) = condition {
            self.line(format!("if {} {{\nbreak;\n}}", condition.prefixed('!')));
        }
        self.block(body);
        self.line("}");
    }
}
