//! The part of PMIx's ABI that the client uses, under its own names.

#![allow(non_camel_case_types, reason = "these mirror C")]

/// The union in a `pmix_value`.
#[repr(C)]
pub union Data {
    pub flag: bool,
    pub uint32: u32,
    pub bo: std::mem::ManuallyDrop<pmix_byte_object>,
    /// Stands for the largest member of C's union.
    pub widest: [usize; 3],
}

phyllo_abi::constants! {
    constant_claims;
    PMIX_SUCCESS: i32 = 0;
    PMIX_RANK_WILDCARD: u32 = u32::MAX - 1;
    PMIX_GLOBAL: u8 = 3;
    PMIX_BOOL: u16 = 1;
    PMIX_UINT32: u16 = 14;
    PMIX_BYTE_OBJECT: u16 = 27;
}

pub const PMIX_JOB_SIZE: &str = "pmix.job.size";
pub const PMIX_COLLECT_DATA: &str = "pmix.collect";

phyllo_abi::structs! {
    struct_claims;
    pmix_proc { nspace: [u8; 256], rank: u32 }
    pmix_byte_object { bytes: *mut u8, size: usize }
    pmix_value { r#type: u16, data: Data }
    pmix_info { key: [u8; 512], flags: u32, value: pmix_value }
}

#[cfg(test)]
mod tests {
    use phyllo_abi::{field_claim, size_claims};

    use super::*;

    fn refutations(claims: &[String]) -> String {
        phyllo_abi::refutations("pmix", &["pmix.h"], claims)
    }

    #[test]
    fn constants_and_layouts_match_the_headers() {
        let sizes = size_claims!(pmix_proc, pmix_byte_object, pmix_value, pmix_info);
        let members = [("flag", size_of::<bool>()), ("uint32", 4), ("bo", size_of::<pmix_byte_object>())];
        let offset = std::mem::offset_of!(pmix_value, data);
        let members = members.map(|(name, size)| field_claim("pmix_value", &format!("data.{name}"), offset, size));
        let keys = [("PMIX_JOB_SIZE", PMIX_JOB_SIZE), ("PMIX_COLLECT_DATA", PMIX_COLLECT_DATA)];
        let keys = keys.map(|(name, key)| format!("__builtin_strcmp({name}, {key:?}) == 0"));
        let scalars = ["sizeof(pmix_scope_t) == 1".into(), "sizeof(pmix_status_t) == sizeof(int)".into()];
        let claims = [constant_claims(), struct_claims(), sizes, members.into(), keys.into(), scalars.into()];
        assert_eq!(refutations(&claims.concat()), "");
    }

    #[test]
    fn a_wrong_key_is_refuted() {
        let claim = "__builtin_strcmp(PMIX_JOB_SIZE, \"pmix.univ.size\") == 0";
        assert!(refutations(&[claim.into()]).contains("static assertion failed"));
    }
}
