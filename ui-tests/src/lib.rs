//! Declarations that must not compile. The cases and their messages are in `tests/`.
