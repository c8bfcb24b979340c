//! Events, counting and sampling.
