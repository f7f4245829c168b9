//! A search for RoCE's GIDs is logged only if it led to nothing.

use softib_control::command::{GidSearch, LogGidSearch};
use softib_control::device::ClaimQpns;

use crate::rig::{Rig, open};

#[test]
fn a_process_that_goes_on_to_make_a_qp_was_content_with_the_port() {
    for makes_qp in [false, true] {
        let mut rig = Rig::new();
        let device = open(&mut rig, "node1");
        rig.commands()
            .notify(GidSearch::Made { host: "node1".to_owned(), program: "test".to_owned() })
            .unwrap();
        makes_qp.then(|| rig.call(&device.connection, ClaimQpns { block: 0 }));
        rig.command(LogGidSearch);
        assert_eq!(rig.failures().len(), usize::from(!makes_qp));
    }
}
