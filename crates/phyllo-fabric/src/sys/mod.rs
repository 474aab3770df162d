//! libfabric's ABI as of 1.17, under its own names. Later versions only add to the ends of these structs.

#![allow(non_camel_case_types, dead_code, reason = "these mirror C, and unused fields hold the others in place")]

mod attributes;
mod constants;
mod tables;

pub use attributes::*;
pub use constants::*;
pub use tables::*;

#[cfg(test)]
mod tests {
    use phyllo_abi::{field_claim, size_claims};

    use super::*;

    fn refutations(claims: &[String]) -> String {
        let headers = ["rdma/fi_atomic.h", "rdma/fi_cm.h", "rdma/fi_endpoint.h", "rdma/fi_errno.h", "rdma/fi_rma.h"];
        phyllo_abi::refutations("libfabric", &headers, claims)
    }

    #[test]
    fn constants_and_layouts_match_the_headers() {
        let sizes = size_claims!(fi_av_attr, fi_cq_attr, fi_cq_data_entry, fi_context2, fi_msg_rma, fi_rma_iov);
        assert_eq!(refutations(&[constant_claims(), attribute_claims(), table_claims(), sizes].concat()), "");
    }

    #[test]
    fn a_wrong_offset_is_refuted() {
        assert!(refutations(&[field_claim("fi_info", "caps", 0, 8)]).contains("static assertion failed"));
    }
}
