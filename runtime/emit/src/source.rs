//! Emitted source text, and the resources that it needs.

use std::fmt;
use std::ops::Deref;

/// Source code from `Graph::to_rust`, `Graph::to_wgsl`, `Graph::to_stablehlo` or a related method. It dereferences to a `str`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Source {
    pub(crate) text: String,
    pub(crate) workspace_words: usize,
    pub(crate) storage_buffers: usize,
}

impl Source {
    /// How many storage buffers a kernel binds, and 0 for any other code.
    ///
    /// WebGPU guarantees 8. For more, request a `maxStorageBuffersPerShaderStage` of this number from the device.
    pub fn storage_buffers(&self) -> usize {
        self.storage_buffers
    }

    /// How many words of its [`workspace`](crate::Interface::workspace) one call uses.
    pub fn workspace_words(&self) -> usize {
        self.workspace_words
    }
}

impl Deref for Source {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

impl AsRef<[u8]> for Source {
    fn as_ref(&self) -> &[u8] {
        self.text.as_bytes()
    }
}

impl From<Source> for String {
    fn from(source: Source) -> Self {
        source.text
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
