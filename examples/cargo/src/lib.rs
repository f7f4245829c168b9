#[test]
fn two_hosts_exchange_data() {
    assert!(std::process::Command::new("../ping.sh").status().unwrap().success());
}
