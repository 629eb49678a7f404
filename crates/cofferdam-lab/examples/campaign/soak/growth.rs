//! Whether the readings stayed flat.

use super::gauges::Sample;

/// Prints each gauge's median in three stretches. True if no later one passes the first by more than the tolerance.
pub fn print(samples: &[Sample]) -> bool {
    println!("\n| Held between rounds | Early | Middle | End | May grow by | |\n|---|--:|--:|--:|--:|---|");
    let mut is_flat = true;
    for (gauge, reading) in samples[0].readings.iter().enumerate() {
        let [early, middle, end] = [0, 1, 2].map(|third| {
            let stretch = &samples[samples.len() * third / 3..samples.len() * (third + 1) / 3];
            let mut values: Vec<_> = stretch.iter().map(|sample| sample.readings[gauge].value).collect();
            values.sort_unstable();
            values[values.len() / 2]
        });
        let has_grown = middle.max(end) > early + reading.tolerance;
        is_flat &= !has_grown;
        let verdict = if has_grown { "GREW" } else { "flat" };
        println!("| {} | {early} | {middle} | {end} | {} | {verdict} |", reading.name, reading.tolerance);
    }
    is_flat
}
