//! libFuzzer's entry point. scripts/fuzz names the target, and the folder for its seeds.
#![no_main]
#![expect(clippy::expect_used, reason = "a run that is set up wrongly must stop")]

use std::path::Path;
use std::sync::LazyLock;
use std::{env, fs};

use procura_fuzz::{FuzzTarget, TARGETS};

static TARGET: LazyLock<&FuzzTarget> = LazyLock::new(|| {
    let name = env::var("PROCURA_FUZZ_TARGET").expect("run this through scripts/fuzz");
    TARGETS.iter().find(|target| target.name == name).expect("the target is one of TARGETS")
});

fn write_seeds() {
    let Some(folder) = env::var_os("PROCURA_FUZZ_CORPUS") else { return };
    for (number, seed) in TARGET.seeds().iter().enumerate() {
        let outcome = TARGET.run(seed);
        assert!(outcome.is_ok(), "seed {number} is refused, so it leads nowhere: {outcome:?}");
        fs::write(Path::new(&folder).join(format!("seed-{number}")), seed).expect("the folder is writable");
    }
}

libfuzzer_sys::fuzz_target!(init: write_seeds(), |input: &[u8]| {
    // Wording a refusal is part of reading the input.
    std::hint::black_box(TARGET.run(input).map_err(|refusal| refusal.to_string())).ok();
});
