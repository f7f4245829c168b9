//! A new fabric inherits none of the last one's sockets.

use crate::network::outside::on_a_machine;
use crate::support::{SOFTIB, Sandbox, run};

/// The server closes first, so its port stays in TIME_WAIT.
const SERVE_ONCE: &str = r#"
import socket, sys
family, own = {"any": (socket.AF_INET, ""), "any6": (socket.AF_INET6, "::"), "lo": (socket.AF_INET, "127.0.0.1")}[sys.argv[1]]
listener = socket.socket(family)
listener.bind((own, 18777))
listener.listen()
client = socket.create_connection((own if sys.argv[1] == "lo" else socket.gethostname(), 18777))
listener.accept()[0].close()
client.recv(1)
print("served")
"#;

#[test]
fn each_run_can_bind_the_port_that_the_last_one_closed() {
    let script =
        r#"for address in any any any6 any6 lo lo lo; do "$0" run -- python3 -c "$1" $address; done"#;
    let output = run(&mut on_a_machine(&Sandbox::new(), &["sh", "-ec", script, SOFTIB, SERVE_ONCE]));
    assert_eq!(output.success().stdout, "served\n".repeat(7));
}
