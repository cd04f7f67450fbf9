//! Checks that a user's name is a valid identifier, and is not reserved in the target language.

use primula_ir::prelude::*;

#[derive(Clone, Copy)]
pub(crate) enum Language {
    Rust,
    Wgsl,
}

/// The keywords of every edition, the patterns of the prelude, and the types that emitted code names.
const RUST: &str = "
    Self abstract as async await become box break const continue crate do dyn else enum extern false final fn for gen if
    impl in let loop macro match mod move mut override priv pub ref return self static struct super trait true try type
    typeof unsafe unsized use virtual where while yield
    Err None Ok Result Some bool f32 f64 i128 i32 i64 u32 u64 usize";

/// The keywords, the reserved words, and the types and functions that emitted code names.
const WGSL: &str = "
    alias break case const const_assert continue continuing default diagnostic discard else enable false fn for if let
    loop override requires return struct switch true var while

    NULL Self abstract active alignas alignof as asm asm_fragment async attribute auto await become binding_array cast
    catch class co_await co_return co_yield coherent column_major common compile compile_fragment concept const_cast
    consteval constexpr constinit crate debugger decltype delete demote demote_to_helper do dynamic_cast enum explicit
    export extends extern external fallthrough filter final finally friend from fxgroup get goto groupshared highp impl
    implements import inline instanceof interface layout lowp macro macro_rules match mediump meta mod module move mut
    mutable namespace new nil noexcept noinline nointerpolation non_coherent noncoherent noperspective null nullptr of
    operator package packoffset partition pass patch pixelfragment precise precision premerge priv protected pub public
    readonly ref regardless register reinterpret_cast require resource restrict self set shared sizeof smooth snorm static
    static_assert static_cast std subroutine super target template this thread_local throw trait try type typedef typeid
    typename typeof union unless unorm unsafe unsized use using varying virtual volatile wgsl where with writeonly yield

    abs array arrayLength atan bitcast bool ceil cos countLeadingZeros exp exp2 f32 floor fma function i32 log log2 max
    min pow ptr read read_write round select sin sqrt storage tan u32 vec2 vec3 vec4";

impl Language {
    pub fn check(self, name: &str) -> Result<()> {
        let is_word = name.starts_with(|first: char| first.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        ensure!(
            is_word,
            "{name:?} is not a name: use ASCII letters, digits and `_`, and start with a letter"
        );
        let (language, reserved) = match self {
            Self::Rust => ("Rust", RUST),
            Self::Wgsl => ("WGSL", WGSL),
        };
        let is_reserved = reserved.split_whitespace().any(|word| word == name);
        ensure!(!is_reserved, "{name:?} is reserved in {language}; choose another name");
        Ok(())
    }
}
