//! Has the C compiler check the hand-written ABI against the installed headers.

use std::io::Write;
use std::process::{Command, Stdio};

use super::*;

pub fn field_claim(name: &str, field: &str, offset: usize, size: usize) -> String {
    let field = field.trim_start_matches("r#");
    format!("offsetof(struct {name}, {field}) == {offset} && sizeof(((struct {name} *)0)->{field}) == {size}")
}

/// The compiler's complaints.
fn refutations(claims: &[String]) -> String {
    let headers = ["fabric", "fi_atomic", "fi_cm", "fi_domain", "fi_endpoint", "fi_errno", "fi_rma"];
    let mut source: String = headers.iter().map(|name| format!("#include <rdma/{name}.h>\n")).collect();
    source.extend(claims.iter().map(|claim| format!("_Static_assert({claim}, \"{claim}\");\n")));
    let mut compiler = Command::new("cc")
        .args(["-fsyntax-only", "-w", "-x", "c", "-"])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .expect("this test needs a C compiler");
    compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    String::from_utf8(compiler.wait_with_output().unwrap().stderr).unwrap()
}

#[test]
fn constants_and_layouts_match_the_headers() {
    let allocated_here = [
        ("fi_av_attr", size_of::<fi_av_attr>()),
        ("fi_cq_attr", size_of::<fi_cq_attr>()),
        ("fi_cq_data_entry", size_of::<fi_cq_data_entry>()),
        ("fi_context2", size_of::<fi_context2>()),
        ("fi_msg_rma", size_of::<fi_msg_rma>()),
        ("fi_rma_iov", size_of::<fi_rma_iov>()),
    ];
    let sizes = allocated_here.map(|(name, size)| format!("sizeof(struct {name}) == {size}")).to_vec();
    assert_eq!(refutations(&[constant_claims(), attribute_claims(), table_claims(), sizes].concat()), "");
}

#[test]
fn a_wrong_offset_is_refuted() {
    assert!(refutations(&[field_claim("fi_info", "caps", 0, 8)]).contains("static assertion failed"));
}
