//! The names of emitted code, and how its arrays are passed.

use std::fmt::Display;

use crate::Split;

/// How code from `Graph::to_rust`, `Graph::to_wgsl` or `Graph::to_stablehlo` is called.
///
/// A name has ASCII letters, digits and `_`, starts with a letter, and is not a reserved word of the target. Any other
/// name is an error when the code is emitted. StableHLO takes any text for a name, has no buffers and no workspace, and is always fallible.
///
/// ```
/// # use primula::Interface;
/// // `model` is updated in place, and `text` is written to the caller's array.
/// let decode = Interface::new("decode").inputs(["stream", "model"]).outputs(["text", "model"]).buffer("text");
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Interface {
    pub(crate) name: String,
    pub(crate) inputs: Option<Vec<String>>,
    pub(crate) outputs: Option<Vec<String>>,
    pub(crate) buffers: Vec<(String, Buffer)>,
    pub(crate) workspace: Option<String>,
    pub(crate) is_fallible: bool,
    pub(crate) devices: usize,
    pub(crate) split: Split,
}

#[derive(Clone, Debug)]
pub(crate) struct Buffer {
    pub array: String,
    pub base: Option<String>,
}

impl Interface {
    /// A function of this name, with the inputs `x0`, `x1`, … and the outputs `y0`, `y1`, ….
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            inputs: None,
            outputs: None,
            buffers: Vec::new(),
            workspace: None,
            is_fallible: false,
            devices: 1,
            split: Split::new(),
        }
    }

    /// Names every input.
    pub fn inputs(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { inputs: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// Names every output. An output with the name of an input updates that input in place, as for a scratch buffer. It
    /// is a `&mut` in Rust, and a pointer in a WGSL function.
    pub fn outputs(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { outputs: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// Keeps an input or an output in the caller's memory.
    ///
    /// In Rust, such an output is a `&mut` parameter after the inputs. In a WGSL function or body, the host declares an
    /// array of this name and element type, with a `u32` for a bool. In a kernel, all invocations share the input.
    pub fn buffer(mut self, name: impl Into<String>) -> Self {
        let name = name.into();
        self.buffers.push((name.clone(), Buffer { array: name, base: None }));
        self
    }

    /// Like [`buffer`](Self::buffer), but in WGSL the elements lie in the host's `array`, from index `base` on. The
    /// base is a number, or the name of an integer that is in scope and that the code does not change, such as
    /// `params.base`. A buffer that is written must not overlap any other.
    pub fn buffer_in(
        mut self,
        name: impl Into<String>,
        array: impl Into<String>,
        base: impl Display,
    ) -> Self {
        self.buffers.push((name.into(), Buffer { array: array.into(), base: Some(base.to_string()) }));
        self
    }

    /// Keeps the temporary arrays of WGSL in the caller's `u32` words instead of in function memory, of which a device
    /// need only have 8 KiB. [`Source::workspace_words`](crate::Source::workspace_words) says how many words are
    /// needed.
    ///
    /// For a function or a body, the host declares an array of this name, or places it with
    /// [`buffer_in`](Self::buffer_in). A kernel has one more binding, with that many words for each invocation. Rust
    /// keeps its temporaries on the stack regardless.
    pub fn workspace(self, name: impl Into<String>) -> Self {
        Self { workspace: Some(name.into()), ..self }
    }

    /// Whether the code reports an index that is out of range, as ops like `take` must. Rust then returns a `Result`
    /// with a `&'static str` for the error, and WGSL has one more output, the bool `is_valid`.
    ///
    /// Without this, it is an error to emit a graph whose indices are not known to be in range.
    pub fn fallible(self, is_fallible: bool) -> Self {
        Self { is_fallible, ..self }
    }

    /// Spreads StableHLO over this many devices, which may be on several machines. XLA adds the communication between them.
    pub fn split(self, devices: usize, split: &Split) -> Self {
        Self { devices, split: split.clone(), ..self }
    }
}

impl From<&str> for Interface {
    fn from(name: &str) -> Self {
        Self::new(name)
    }
}

impl From<&Interface> for Interface {
    fn from(interface: &Self) -> Self {
        interface.clone()
    }
}
