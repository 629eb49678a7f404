#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    cofferdam::api::spec::fuzzing::spec_files(input);
});
