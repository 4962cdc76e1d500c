//! Shrinks a trace while the same failure remains.
