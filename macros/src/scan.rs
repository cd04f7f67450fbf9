//! Finds where a block mentions the op's inputs and outputs.
//!
//! Types are what enforce the residual mask. The scan only gives the common mistakes a better
//! message, and shows which declared residuals are never read.

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::ext::IdentExt;
use syn::visit::{self, Visit};
use syn::{Expr, ExprClosure, Ident, Member, PatIdent};

use crate::model::{Residual, Signature};

const METADATA: &[&str] = &["shape", "rank", "dtype", "ty", "zero_tangent"];

pub struct Read {
    pub residual: Residual,
    pub name: Ident,
    /// False where only types can tell: in a macro, for a slice or a structure, or for a whole tuple of outputs.
    pub is_certain: bool,
}

pub fn reads(closure: &ExprClosure, signature: &Signature) -> Vec<Read> {
    let mut scan = Scan { signature, shadowed: Vec::new(), reads: Vec::new() };
    scan.visit_expr_closure(closure);
    scan.reads
}

/// Every identifier in some tokens, with those in a format string's braces.
pub fn identifiers(tokens: TokenStream) -> Vec<Ident> {
    let identifiers = tokens.into_iter().flat_map(|token| match token {
        TokenTree::Ident(name) => vec![name],
        TokenTree::Group(group) => identifiers(group.stream()),
        TokenTree::Literal(literal) => {
            let text = literal.to_string();
            let names = text
                .split('{')
                .skip(1)
                .filter_map(|rest| syn::parse_str(rest.split(['}', ':']).next()?).ok());
            let respan = |mut name: Ident| {
                name.set_span(literal.span());
                name
            };
            names.map(respan).collect()
        }
        TokenTree::Punct(_) => Vec::new(),
    });
    identifiers.collect()
}

/// Collects the names that patterns bind.
#[derive(Default)]
pub struct Bindings(Vec<PatIdent>);

impl Visit<'_> for Bindings {
    fn visit_pat_ident(&mut self, pattern: &PatIdent) {
        self.0.push(pattern.clone());
        visit::visit_pat_ident(self, pattern);
    }
}

pub fn bindings<'a, T>(node: &'a T, visit: fn(&mut Bindings, &'a T)) -> Vec<PatIdent> {
    let mut bindings = Bindings::default();
    visit(&mut bindings, node);
    bindings.0
}

struct Scan<'a> {
    signature: &'a Signature,
    shadowed: Vec<Ident>,
    reads: Vec<Read>,
}

impl Scan<'_> {
    fn scoped(&mut self, visit: impl FnOnce(&mut Self)) {
        let depth = self.shadowed.len();
        visit(self);
        self.shadowed.truncate(depth);
    }

    fn mention(&mut self, name: &Ident, member: Option<usize>, is_certain: bool) {
        let signature = self.signature;
        if self.shadowed.contains(name) {
            return;
        }
        let mut read =
            |residual, is_certain| self.reads.push(Read { residual, name: name.clone(), is_certain });
        if let Some(index) = signature.inputs.iter().position(|input| input.name == *name) {
            read(
                Residual::Input(index),
                is_certain && !signature.inputs[index].many && signature.inputs[index].structure().is_none(),
            );
        } else if let Some(index) = signature.saved.iter().position(|saved| saved.slot.name == *name) {
            read(Residual::Saved(index), is_certain);
        } else if name == "output" && !signature.binds("output") {
            let outputs = 0..signature.outputs.len();
            let is_certain = is_certain
                && (member.is_some() || outputs.len() == 1)
                && signature.outputs.iter().all(|output| output.packed.is_none());
            outputs
                .filter(|&i| member.is_none_or(|m| m == i))
                .for_each(|i| read(Residual::Output(i), is_certain));
        }
    }
}

/// The parts of `name` or of `name.0`.
fn place(expression: &Expr) -> Option<(&Ident, Option<usize>)> {
    match expression {
        Expr::Group(group) => place(&group.expr),
        Expr::Paren(paren) => place(&paren.expr),
        Expr::Path(path) => path.path.get_ident().map(|name| (name, None)),
        Expr::Field(field) => match (place(&field.base)?, &field.member) {
            ((name, None), Member::Unnamed(index)) => Some((name, Some(index.index as usize))),
            _ => None,
        },
        _ => None,
    }
}

impl<'ast> Visit<'ast> for Scan<'_> {
    fn visit_expr(&mut self, expression: &'ast Expr) {
        if let Some((name, member)) = place(expression) {
            return self.mention(name, member, true);
        }
        match expression {
            Expr::MethodCall(call)
                if METADATA.iter().any(|m| call.method == m) && place(&call.receiver).is_some() => {}
            Expr::If(branch) => {
                self.scoped(|scan| {
                    scan.visit_expr(&branch.cond);
                    scan.visit_block(&branch.then_branch);
                });
                branch.else_branch.iter().for_each(|(_, otherwise)| self.visit_expr(otherwise));
            }
            Expr::Let(binding) => {
                self.visit_expr(&binding.expr);
                self.visit_pat(&binding.pat);
            }
            Expr::ForLoop(each) => {
                self.visit_expr(&each.expr);
                self.scoped(|scan| {
                    scan.visit_pat(&each.pat);
                    scan.visit_block(&each.body);
                });
            }
            Expr::While(_) => self.scoped(|scan| visit::visit_expr(scan, expression)),
            _ => visit::visit_expr(self, expression),
        }
    }

    fn visit_expr_closure(&mut self, closure: &'ast ExprClosure) {
        self.scoped(|scan| visit::visit_expr_closure(scan, closure));
    }

    fn visit_block(&mut self, block: &'ast syn::Block) {
        self.scoped(|scan| visit::visit_block(scan, block));
    }

    fn visit_arm(&mut self, arm: &'ast syn::Arm) {
        self.scoped(|scan| visit::visit_arm(scan, arm));
    }

    fn visit_local(&mut self, local: &'ast syn::Local) {
        local.init.iter().for_each(|init| self.visit_local_init(init));
        self.visit_pat(&local.pat);
    }

    fn visit_pat_ident(&mut self, pattern: &'ast PatIdent) {
        self.shadowed.push(pattern.ident.clone());
        visit::visit_pat_ident(self, pattern);
    }

    /// Only a macro can capture the block's variables.
    fn visit_item(&mut self, item: &'ast syn::Item) {
        if let syn::Item::Macro(item) = item {
            self.visit_macro(&item.mac);
        }
    }

    fn visit_macro(&mut self, call: &'ast syn::Macro) {
        identifiers(call.tokens.to_token_stream()).iter().for_each(|name| self.mention(name, None, false));
    }
}

/// Whether some tokens might use a name.
pub fn mentions(code: &impl quote::ToTokens, name: &Ident) -> bool {
    identifiers(code.to_token_stream()).iter().any(|found| found.unraw() == name.unraw())
}
