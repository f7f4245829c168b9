//! A gateway on a running fabric, with an Ethernet of the tests' own.

#[path = "../../../mlx4/tests/guest/fabric.rs"]
mod fabric;
mod hostile;

#[test]
fn no_frame_can_crash_the_gateway_or_reach_past_a_region() {
    let fabric = fabric::Fabric::start();
    let mut wire = hostile::Hostile::new(fabric.directory());
    for seed in 0..400 {
        let mut bytes = vec![0; 100 + 5 * seed as usize];
        fastrand::Rng::with_seed(seed).fill(&mut bytes);
        println!("seed {seed}");
        wire.play(&bytes);
    }
    // The frames were sound often enough to get that far.
    assert!(wire.completions > 200 && wire.writes > 20, "{}, {}", wire.completions, wire.writes);
}
