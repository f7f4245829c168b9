/* A RoCE port has QP1, and MADs cross it by GID. */
#include "../../management/c/lib/cases.h"

PAIR(general_mads_go_by_gid)
{
    const int port = open_port();
    const int agent = test_agent(port, s->requester ? 0 : METHOD(UMAD_METHOD_GET));
    struct message *m = new_request(1, TEST_CLASS, UMAD_METHOD_GET, 7);

    introduce(s);
    if (s->requester) {
        send_message(port, agent, m, 0, 0);
        explained("a MAD was dropped|needs a GID");
        m->umad->addr.grh_present = 1;
        memcpy(m->umad->addr.gid, s->remote.gid.raw, sizeof(s->remote.gid));
        OK(transact(port, agent, m));
    } else {
        receive_message(port, agent, m);
        turn_around(m);
        send_message(port, agent, m, 0, 0);
    }
    EQUAL(m->umad->addr.lid, 0);
    EQUAL(m->umad->addr.grh_present, 1);
    OK(memcmp(m->umad->addr.gid, s->remote.gid.raw, sizeof(s->remote.gid)));
    meet(s);
    expect_silence(port);
    OK(umad_close_port(port));
}
