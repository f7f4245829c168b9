/* Registering agents, and which agent gets which request. */
#include <sys/ioctl.h>

#include "lib/cases.h"

#define GET METHOD(UMAD_METHOD_GET)
#define SET METHOD(UMAD_METHOD_SET)
/* A vendor class that has no OUI. */
#define PLAIN_CLASS 0x0d

/* libibumad's two ways to register, each with an ioctl of its own. Both give an agent, or -errno. */
typedef int registrar(int port, uint8_t class, uint32_t oui, uint64_t methods);

static int by_first_ioctl(int port, uint8_t class, uint32_t oui, uint64_t methods)
{
    long mask[16 / sizeof(long)] = { methods };
    uint8_t bytes[] = { oui >> 16, oui >> 8, oui };
    const int agent = class == TEST_CLASS ? umad_register_oui(port, class, 0, bytes, mask)
                                          : umad_register(port, class, 1, 0, mask);

    return agent < 0 ? -errno : agent;
}

static int by_second_ioctl(int port, uint8_t class, uint32_t oui, uint64_t methods)
{
    /* With a flag, libibumad cannot fall back on the first ioctl. */
    struct umad_reg_attr attr = { .mgmt_class = class,
                                  .mgmt_class_version = 1,
                                  .flags = UMAD_USER_RMPP,
                                  .method_mask = { methods },
                                  .oui = oui };
    uint32_t agent;
    const int error = umad_register2(port, &attr, &agent);

    return error ? -error : (int)agent;
}

static registrar *const registrars[] = { by_first_ioctl, by_second_ioctl };

SOLO(a_method_has_one_agent)
{
    (void)s;
    for (unsigned way = 0; way < 8; way++) {
        registrar *first = registrars[way & 1], *second = registrars[way >> 1 & 1];
        const uint8_t class = way & 4 ? TEST_CLASS : PLAIN_CLASS;
        const int port = open_port(), other = open_port();

        note("ioctls %u and %u, class %#x", 1 + (way & 1), 1 + (way >> 1 & 1), class);
        EQUAL(first(port, class, TEST_OUI, GET), 0);
        EQUAL(second(port, class, TEST_OUI, GET), -EINVAL);
        EQUAL(second(other, class, TEST_OUI, GET | SET), -EINVAL);
        /* The refusal has claimed nothing, and clients never clash. */
        EQUAL(second(other, class, TEST_OUI, SET), 0);
        EQUAL(second(other, class, TEST_OUI, 0), 1);
        EQUAL(first(port, class, TEST_OUI, 0), 1);

        OK(umad_unregister(port, 0));
        EQUAL(second(other, class, TEST_OUI, GET), 2);
        OK(umad_close_port(other));
        EQUAL(first(port, class, TEST_OUI, GET | SET), 0);
        OK(umad_close_port(port));
    }
}

PEER(server_of_gets)
{
    test_agent(open_port(), GET);
    meet(s);
    pause();
}

SOLO(death_frees_the_methods)
{
    const int port = open_port();
    struct side *here = start_peer(s, s->host, "server_of_gets");
    struct side *elsewhere = start_peer(s, far_host(0), "server_of_gets");

    meet(here);
    meet(elsewhere);
    EQUAL(by_first_ioctl(port, TEST_CLASS, TEST_OUI, GET), -EINVAL);
    kill_peer(here);
    EQUAL(by_first_ioctl(port, TEST_CLASS, TEST_OUI, GET), 0);
    kill_peer(elsewhere);
    close_side(here);
    close_side(elsewhere);
}

SOLO(bad_registrations)
{
    const int port = open_port();
    struct umad_reg_attr unknown_flag = { .mgmt_class = PLAIN_CLASS, .mgmt_class_version = 1, .flags = 0x10 };
    uint32_t agent;

    (void)s;
    EQUAL(by_first_ioctl(port, TEST_CLASS, 0, GET), -EINVAL);
    note("RMPP on a class that has none");
    CHECK(umad_register(port, UMAD_CLASS_PERF_MGMT, 1, UMAD_RMPP_VERSION, NULL) < 0);
    EQUAL(errno, EINVAL);
    note("an unknown flag");
    EQUAL(umad_register2(port, &unknown_flag, &agent), EINVAL);

    note("too many agents");
    for (int i = 0; i < UMAD_CA_MAX_AGENTS; i++)
        EQUAL(registrars[i % 2](port, PLAIN_CLASS, 0, 0), i);
    FOR_EACH(add, registrars)
        EQUAL((*add)(port, PLAIN_CLASS, 0, 0), -ENOMEM);

    note("agents that are not there");
    OK(umad_unregister(port, 7));
    for (int absent = 7; absent < 100; absent += 50) {
        struct message *m = new_request(own_lid(), PLAIN_CLASS, UMAD_METHOD_GET, 1);

        FAILS(umad_unregister(port, absent), EINVAL);
        CHECK(umad_send(port, absent, m->umad, m->length, 0, 0) < 0);
    }
    note("the header's layout is settled by the first agent");
    FAILS(ioctl(port, IB_USER_MAD_ENABLE_PKEY, NULL), EINVAL);
}

static const struct claim {
    uint8_t class, version, method;
    uint32_t oui;
} claims[] = {
    { PLAIN_CLASS, 1, UMAD_METHOD_GET, 0 },           { PLAIN_CLASS, 1, UMAD_METHOD_SET, 0 },
    { PLAIN_CLASS, 2, UMAD_METHOD_GET, 0 },           { PLAIN_CLASS, 1, 0x55, 0 },
    { TEST_CLASS, 1, UMAD_METHOD_GET, TEST_OUI },     { TEST_CLASS, 1, UMAD_METHOD_GET, TEST_OUI + 1 },
    { TEST_CLASS + 1, 1, UMAD_METHOD_GET, TEST_OUI },
};

static struct message *request_for(const struct claim *claim, uint16_t lid)
{
    struct message *m = new_request(lid, claim->class, claim->method, 1);

    m->header->class_version = claim->version;
    set_oui(m, claim->oui);
    return m;
}

static int register_for(int port, const struct claim *claim, bool serves)
{
    struct umad_reg_attr attr = { .mgmt_class = claim->class,
                                  .mgmt_class_version = claim->version,
                                  .oui = claim->oui };

    attr.method_mask[claim->method / 64] = serves ? METHOD(claim->method % 64) : 0;
    return add_agent(port, attr);
}

PAIR(class_version_method_and_oui_choose_the_agent)
{
    const int port = open_port();
    int agents[COUNT(claims)];

    for (size_t i = 0; i < COUNT(claims); i++)
        agents[i] = register_for(port, &claims[i], !s->requester);
    const uint16_t lid = swap_lids(s);

    for (size_t i = COUNT(claims); i--;) {
        struct message *m = request_for(&claims[i], lid);

        note("claim %zu", i);
        if (s->requester) {
            m->umad->addr.sl = i;
            fill(m->vendor->data, sizeof(m->vendor->data), i);
            OK(transact(port, agents[i], m));
            check_pattern(m->vendor->data, sizeof(m->vendor->data), i + 1);
        } else {
            receive_message(port, agents[i], m);
            EQUAL(m->umad->addr.sl, i);
            check_pattern(m->vendor->data, sizeof(m->vendor->data), i);
            fill(m->vendor->data, sizeof(m->vendor->data), i + 1);
            turn_around(m);
            send_message(port, agents[i], m, 0, 0);
        }
        EQUAL(m->length, MAD_SIZE);
        EQUAL(be16toh(m->umad->addr.lid), lid);
        EQUAL(be32toh(m->umad->addr.qpn), 1);
    }
    expect_silence(port);
}

static void expect_unsupported(int port, struct claim claim, uint16_t lid)
{
    struct message *m = request_for(&claim, lid);

    note("class %#x, version %u, method %u, OUI %#x", claim.class, claim.version, claim.method, claim.oui);
    EQUAL(transact(port, register_for(port, &claim, false), m), UMAD_STATUS_ATTR_NOT_SUPPORTED);
    EQUAL(m->header->method, UMAD_METHOD_GET_RESP);
}

PAIR(unclaimed_requests_are_unsupported)
{
    const int port = open_port(), agent = test_agent(port, s->requester ? 0 : GET);
    const uint16_t lid = swap_lids(s);

    if (s->requester) {
        struct message *m = new_request(lid, TEST_CLASS, UMAD_METHOD_REPORT, 1);

        expect_unsupported(port, (struct claim){ PLAIN_CLASS, 1, UMAD_METHOD_GET, 0 }, lid);
        expect_unsupported(port, (struct claim){ TEST_CLASS, 1, UMAD_METHOD_SET, TEST_OUI }, lid);
        expect_unsupported(port, (struct claim){ TEST_CLASS, 1, UMAD_METHOD_GET, TEST_OUI + 1 }, lid);
        expect_unsupported(port, (struct claim){ TEST_CLASS, 2, UMAD_METHOD_GET, TEST_OUI }, lid);
        note("only a Get or a Set is answered");
        send_message(port, agent, m, 20, 0);
        receive_message(port, agent, m);
        EQUAL(umad_status(m->umad), ETIMEDOUT);
    }
    meet(s);
    expect_silence(port);
    if (!s->requester)
        OK(umad_unregister(port, agent));
    meet(s);
    if (s->requester)
        expect_unsupported(port, (struct claim){ TEST_CLASS, 1, UMAD_METHOD_GET, TEST_OUI }, lid);
}
