//! Runs a target as an ordinary test, on its seeds and on seeded changes of them, so that it cannot rot.

const CHANGES_OF_EACH_SEED: u64 = 300;

pub fn replay(name: &str, target: fn(&[u8]) -> bool) {
    let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../../.fuzz/seeds").join(name);
    let mut accepted = 0;
    for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let seed = std::fs::read(&path).unwrap();
        accepted += usize::from(target(&seed));
        for change in 0..CHANGES_OF_EACH_SEED {
            let input = changed(&seed, &mut fastrand::Rng::with_seed(change));
            assert!(std::panic::catch_unwind(|| target(&input)).is_ok(), "{}", input.escape_ascii());
        }
    }
    assert!(accepted > 0, "every seed of {name} is refused, so the target reaches little");
}

/// Replaces a few bytes with a random one, with none, or with some from elsewhere in the seed.
fn changed(seed: &[u8], random: &mut fastrand::Rng) -> Vec<u8> {
    let mut input = seed.to_vec();
    for _ in 0..random.usize(1..4) {
        let [to, from] = [input.len(), seed.len()].map(|length| {
            let start = random.usize(..=length);
            start..length.min(start + random.usize(..4))
        });
        let new = if random.bool() { vec![random.u8(..)] } else { seed[from].to_vec() };
        input.splice(to, new);
    }
    input
}
