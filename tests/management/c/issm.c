/* The issm device: while it is open, the port says that a subnet manager runs on it. */
#include <fcntl.h>
#include <limits.h>

#include "lib/cases.h"

#define CAPABILITY_MASK_OFFSET 20

static int open_issm(int flags)
{
    char path[PATH_MAX];

    OK(umad_get_issm_path(NULL, 0, path, sizeof(path)));
    return open(path, O_RDWR | O_CLOEXEC | flags);
}

/* IsSM, as the port's own agent reports it. */
static bool is_sm(void)
{
    static struct message *request;
    static int port, agent;
    __be32 mask;

    if (!request) {
        port = open_port();
        agent = register_agent(port, .mgmt_class = UMAD_CLASS_SUBN_LID_ROUTED);
        request = new_request(own_lid(), UMAD_CLASS_SUBN_LID_ROUTED, UMAD_METHOD_GET, UMAD_SM_ATTR_PORT_INFO);
    }
    request->header->method = UMAD_METHOD_GET;
    OK(transact(port, agent, request));
    memcpy(&mask, request->smp->data + CAPABILITY_MASK_OFFSET, sizeof(mask));
    return be32toh(mask) & IBV_PORT_SM;
}

/* The agent, verbs and sysfs must agree. */
static void expect_is_sm(struct side *s, bool expected)
{
    umad_port_t port;

    WAIT_UNTIL(is_sm() == expected);
    EQUAL(!!(query_port(s).port_cap_flags & IBV_PORT_SM), expected);
    OK(umad_get_port(NULL, 0, &port));
    EQUAL(!!(be32toh(port.capmask) & IBV_PORT_SM), expected);
    OK(umad_release_port(&port));
}

SOLO(is_sm_follows_the_descriptor)
{
    expect_is_sm(s, false);
    for (int round = 0; round < 3; round++) {
        const int issm = open_issm(O_NONBLOCK);

        note("round %d", round);
        CHECK(issm >= 0);
        CHECK(is_sm());
        const int copy = dup(issm);

        OK(close(issm));
        expect_is_sm(s, true);
        OK(close(copy));
        expect_is_sm(s, false);
    }
}

/* Says when it has the device, and closes it when told to. */
PEER(issm_holder)
{
    meet(s);
    const int issm = open_issm(0);

    CHECK(issm >= 0);
    meet(s);
    meet(s);
    OK(close(issm));
}

static struct side *start_holder(struct side *s, const char *host)
{
    struct side *holder = start_peer(s, host, "issm_holder");

    meet(holder);
    return holder;
}

SOLO(is_sm_ends_with_its_holder)
{
    struct side *elsewhere = start_holder(s, far_host(0));

    meet(elsewhere);
    expect_is_sm(s, false);
    struct side *here = start_holder(s, s->host);

    meet(here);
    expect_is_sm(s, true);
    kill_peer(here);
    expect_is_sm(s, false);
    close_side(here);
    meet(elsewhere);
    finish_peer(elsewhere);
}

SOLO(a_second_open_waits_or_fails)
{
    const int issm = open_issm(0);

    CHECK(issm >= 0);
    FAILS(open_issm(O_NONBLOCK), EAGAIN);

    note("a waiter that is killed never gets it");
    struct side *doomed = start_holder(s, s->host), *waiter = start_holder(s, s->host);

    CHECK(!readable_within(waiter->link, 100));
    CHECK(!readable_within(doomed->link, 0));
    kill_peer(doomed);
    close_side(doomed);

    note("the other gets it when it is closed");
    OK(close(issm));
    meet(waiter);
    expect_is_sm(s, true);
    FAILS(open_issm(O_NONBLOCK), EAGAIN);
    meet(waiter);
    finish_peer(waiter);
    expect_is_sm(s, false);
}
