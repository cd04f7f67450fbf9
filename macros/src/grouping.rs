//! Keeps an expression from `macro_rules!` together.
//!
//! It arrives in an invisible group, which rustc ignores once a procedural macro has handed it back. So `x * $k` would
//! become `x * 1.0 + 2.0`.

use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};
use syn::Expr;

/// Puts parentheses in place of each invisible group whose expression could come apart.
pub fn parenthesize(tokens: TokenStream) -> TokenStream {
    let (mut tokens, mut done) = (tokens.into_iter().peekable(), TokenStream::new());
    while let Some(token) = tokens.next() {
        let TokenTree::Group(group) = token else {
            done.extend([token]);
            continue;
        };
        let is_continued = match tokens.peek() {
            Some(TokenTree::Punct(next)) => !matches!(next.as_char(), ',' | ';'),
            Some(TokenTree::Group(next)) => {
                matches!(next.delimiter(), Delimiter::Parenthesis | Delimiter::Bracket)
            }
            _ => false,
        };
        let inside = parenthesize(group.stream());
        // A type or a pattern may read as one of these too, and means the same in parentheses.
        let is_loose = group.delimiter() == Delimiter::None
            && match syn::parse2(inside.clone()) {
                Ok(Expr::Binary(_) | Expr::Cast(_) | Expr::Range(_)) => true,
                Ok(Expr::Unary(_) | Expr::Reference(_) | Expr::Closure(_) | Expr::If(_) | Expr::Match(_)) => {
                    is_continued
                }
                _ => false,
            };
        let mut new = Group::new(if is_loose { Delimiter::Parenthesis } else { group.delimiter() }, inside);
        // New parentheses keep the macro's own span, where no lint calls them unnecessary.
        if !is_loose {
            new.set_span(group.span());
        }
        done.extend([TokenTree::from(new)]);
    }
    done
}
