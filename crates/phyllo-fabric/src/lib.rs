//! Safe Rust over libfabric. It knows nothing of PEs or JavaScript.
