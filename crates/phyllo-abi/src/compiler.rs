//! Has a C compiler check claims against the installed headers.

use std::io::Write;
use std::process::{Command, Stdio};

pub fn field_claim(name: &str, field: &str, offset: usize, size: usize) -> String {
    let field = field.trim_start_matches("r#");
    format!("offsetof(struct {name}, {field}) == {offset} && sizeof(((struct {name} *)0)->{field}) == {size}")
}

/// What the C compiler says against the claims, given these headers of a pkg-config package. Empty if all hold.
pub fn refutations(package: &str, headers: &[&str], claims: &[String]) -> String {
    let flags = Command::new("pkg-config").args(["--cflags", package]).output().expect("this test needs pkg-config");
    assert!(flags.status.success(), "this test needs the headers of {package}");
    let includes = ["stddef.h"].iter().chain(headers).map(|name| format!("#include <{name}>\n"));
    let assertions = claims.iter().map(|claim| format!("_Static_assert({claim}, {claim:?});\n"));
    let mut compiler = Command::new("cc")
        .args(String::from_utf8_lossy(&flags.stdout).split_whitespace())
        .args(["-fsyntax-only", "-w", "-x", "c", "-"])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .expect("this test needs a C compiler");
    compiler.stdin.take().unwrap().write_all(String::from_iter(includes.chain(assertions)).as_bytes()).unwrap();
    String::from_utf8(compiler.wait_with_output().unwrap().stderr).unwrap()
}
