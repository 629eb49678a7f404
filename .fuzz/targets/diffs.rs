#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    cofferdam_guest::fuzzing::diffs(input);
});
