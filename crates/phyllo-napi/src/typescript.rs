//! Hands `scripts/constants` the numbers that Rust declares for TypeScript.

use napi_derive::napi;
use phyllo_kernels::typescript::declarations;

#[napi(object, object_from_js = false)]
pub struct DeclaredConstant {
    pub file: &'static str,
    pub source: &'static str,
    pub is_variant: bool,
    pub name: &'static str,
    pub value: f64,
}

/// In the order of the Rust source.
#[napi]
pub fn declared_constants() -> Vec<DeclaredConstant> {
    let mut all: Vec<_> = declarations().collect();
    all.sort_by_key(|declaration| declaration.source);
    all.into_iter()
        .flat_map(|declaration| {
            let (file, source, is_variant) = (declaration.file, declaration.source.0, declaration.is_enum);
            declaration.entries.iter().map(move |&(name, value)| DeclaredConstant {
                file,
                source,
                is_variant,
                name,
                value,
            })
        })
        .collect()
}
