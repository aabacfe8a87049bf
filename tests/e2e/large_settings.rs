//! Settings files at and beyond the size limits are refused without running out of memory.

use crate::harness::Project;

#[test]
fn a_huge_plan_is_refused_within_512_mib_of_address_space() {
    let project = Project::new(&[]);
    let list = |item: &str, count| format!("x = [{}]\n", item.repeat(count));
    let cases = [
        (list("1,", 1_300_000), "more than 2,500,000"),
        (list("[],", 200_001), "more than 200,000"),
        // This one is just within both limits, so the parser has to read all of it.
        (
            list("{a=1},", 199_000) + &list("1,", 650_000).replace('x', "y"),
            "unknown key",
        ),
    ];
    for (text, cause) in cases {
        let plan = project.write_plan(&format!("goal = 'Be large'\n{text}"));
        let ropewalk = env!("CARGO_BIN_EXE_ropewalk");
        project
            .spawn_sh(&format!("ulimit -v 524288; exec {ropewalk} check {plan}"))
            .wait()
            .exits(2)
            .prints(cause);
    }
}
