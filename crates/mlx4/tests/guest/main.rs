//! The adapter under a driver of the tests' own, with no virtual machine.

mod driver;
mod fabric;
mod hostile;
mod requests;

#[test]
fn no_guest_can_crash_the_adapter_or_leave_its_ram() {
    let fabric = fabric::Fabric::start();
    let mut guest = hostile::Hostile::new(fabric.directory());
    for seed in 0..300 {
        let mut bytes = vec![0; 100 + 10 * seed as usize];
        fastrand::Rng::with_seed(seed).fill(&mut bytes);
        println!("seed {seed}");
        guest.play(&bytes);
    }
}
