//! Finds where a lane kernel tries to branch on an element.
//!
//! Types reject that anyway, but with advice to add `PartialOrd`. This reports only what is surely an
//! element: an input, arithmetic on one, or a name bound to that.

use syn::visit::{self, Visit};
use syn::{BinOp, Expr, Ident, ItemFn, Pat};

use crate::Errors;
use crate::model::Signature;
use crate::parse::peel;

/// Methods of an element that are in no other common trait, or that give an element wherever they are.
const METHODS: &[&str] = &[
    "abs",
    "sqrt",
    "exp",
    "ln",
    "sin",
    "cos",
    "tanh",
    "re",
    "im",
    "min",
    "max",
    "powi",
    "floor",
    "lt",
    "le",
    "gt",
    "ge",
    "eq",
    "ne",
    "is_nan",
    "is_finite",
    "is_infinite",
];

pub fn check(kernel: &ItemFn, signature: &Signature, errors: &mut Errors) {
    let names = signature
        .inputs
        .iter()
        .chain(signature.saved_slots(true))
        .map(|input| (input.name.clone(), true))
        .collect();
    Branches { names, errors }.visit_block(&kernel.block);
}

struct Branches<'a> {
    /// Every binding so far, and whether it is an element. One that goes out of scope stays, as not one.
    names: Vec<(Ident, bool)>,
    errors: &'a mut Errors,
}

impl Branches<'_> {
    fn is_element(&self, expression: &Expr) -> bool {
        match peel(expression) {
            Expr::Path(path) => {
                self.names.iter().rfind(|(name, _)| path.path.is_ident(name)).is_some_and(|found| found.1)
            }
            Expr::Unary(unary) => self.is_element(&unary.expr),
            Expr::Binary(binary) if !is_comparison(binary.op) => {
                self.is_element(&binary.left) || self.is_element(&binary.right)
            }
            Expr::MethodCall(call) => {
                METHODS.iter().any(|name| call.method == name) && self.is_element(&call.receiver)
            }
            _ => false,
        }
    }

    fn reject(&mut self, at: &Expr) {
        let help = "write `T::select(x.lt(0.0), a, b)`, or use the scalar form, `fn f(x: f64) -> f64`, which takes any Rust";
        self.errors.add(at, format!("a lane kernel cannot branch on an element\nhelp: {help}"));
    }
}

fn is_comparison(op: BinOp) -> bool {
    matches!(op, BinOp::Lt(_) | BinOp::Le(_) | BinOp::Gt(_) | BinOp::Ge(_) | BinOp::Eq(_) | BinOp::Ne(_))
}

impl<'ast> Visit<'ast> for Branches<'_> {
    fn visit_expr(&mut self, expression: &'ast Expr) {
        match expression {
            Expr::Binary(binary)
                if is_comparison(binary.op)
                    && (self.is_element(&binary.left) || self.is_element(&binary.right)) =>
            {
                self.reject(expression);
            }
            Expr::If(syn::ExprIf { cond, .. }) | Expr::While(syn::ExprWhile { cond, .. })
                if self.is_element(cond) =>
            {
                self.reject(cond)
            }
            _ => visit::visit_expr(self, expression),
        }
    }

    fn visit_block(&mut self, block: &'ast syn::Block) {
        let depth = self.names.len();
        visit::visit_block(self, block);
        self.names[depth..].iter_mut().for_each(|name| name.1 = false);
    }

    fn visit_local(&mut self, local: &'ast syn::Local) {
        local.init.iter().for_each(|init| self.visit_local_init(init));
        match (&local.pat, &local.init) {
            (Pat::Ident(pattern), Some(init)) => {
                self.names.push((pattern.ident.clone(), self.is_element(&init.expr)))
            }
            (pattern, _) => self.visit_pat(pattern),
        }
    }

    fn visit_pat_ident(&mut self, pattern: &'ast syn::PatIdent) {
        self.names.push((pattern.ident.clone(), false));
    }

    fn visit_item(&mut self, _: &'ast syn::Item) {}
}
