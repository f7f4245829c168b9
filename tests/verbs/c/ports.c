/* Ports: their counters, and hosts that have several. */
#include <dlfcn.h>

#include "../../support/c/lib/case.h"

/* The LRH, the BTH and the ICRC. The VCRC is not counted in a port's data. */
#define PACKET_OVERHEAD (8 + 12 + 4)

/* The counters in sysfs are live, and count data in words of four bytes. */
PAIR(counters_follow_the_packets)
{
    const char *packets = s->requester ? "port_xmit_packets" : "port_rcv_packets";
    const char *words = s->requester ? "port_xmit_data" : "port_rcv_data";

    connect_sides(s);
    for (unsigned round = 0; round < 3; round++) {
        const uint64_t packets_before = port_counter(packets), words_before = port_counter(words);

        pass_message(s, 100 * 1024, round);
        pass_message(s, 1025, round);
        meet(s);
        EQUAL(port_counter(packets) - packets_before, 102);
        EQUAL(4 * (port_counter(words) - words_before), 100 * 1024 + 1028 + 102 * PACKET_OVERHEAD);
    }
}

/* The data of a read flows towards the requester. */
PAIR(reads_count_in_the_other_direction)
{
    connect_sides(s);
    const uint64_t sent = port_counter("port_xmit_data"), received = port_counter("port_rcv_data");

    meet(s);
    if (s->requester)
        perform(s, IBV_WR_RDMA_READ, .length = MiB);
    meet(s);
    const uint64_t out = 4 * (port_counter("port_xmit_data") - sent),
                   in = 4 * (port_counter("port_rcv_data") - received);

    CHECK((s->requester ? in : out) >= MiB);
    CHECK((s->requester ? out : in) < KiB);
}

static struct side *side_on(struct side *s, unsigned port_index)
{
    struct side *on = new_side(s->host, s->type);

    on->lender = s;
    on->link = s->link;
    on->requester = s->requester;
    on->context = open_device(port_index / 2 ? "hca1" : "hca0");
    on->attr.port_num = 1 + port_index % 2;
    open_side(on);
    return on;
}

/* Run on a fabric whose hosts have two adapters with two ports each. */
PAIR(every_port_reaches_every_port)
{
    uint16_t lids[4];

    for (unsigned pair = 0; pair < 16; pair++) {
        const unsigned mine = s->requester ? pair / 4 : pair % 4;
        struct side *on = side_on(s, mine);

        note("port %u to port %u", pair / 4, pair % 4);
        connect_sides(on);
        lids[mine] = on->local.lid;
        pass_message(on, 4096, pair);
        meet(on);
        close_side(on);
    }
    for (unsigned i = 0; i < COUNT(lids); i++)
        for (unsigned j = 0; j < i; j++)
            CHECK(lids[i] != lids[j]);
}

/* Run on the same fabric. A QP listens on one port, whichever others its adapter has. */
PAIR(lid_of_the_other_port)
{
    struct ibv_port_attr other;

    OK(ibv_query_port(s->context, 2, &other));
    give_up_quickly(s);
    introduce(s);
    tell(s, other.lid);
    const uint16_t their_other_lid = hear(s);

    if (s->requester)
        s->attr.ah_attr.dlid = their_other_lid;
    make_ready(s);
    if (s->requester) {
        post(s, IBV_WR_RDMA_WRITE, .length = 8);
        expect_send(s, 0, IBV_WC_RETRY_EXC_ERR);
        explained("LID %u leads to node9 hca0 port 2|is on node9 hca0 port 1", their_other_lid);
    }
}

SOLO(unassigned_gids)
{
    struct ibv_ah_attr from_nowhere = { .dlid = 1, .port_num = 1, .is_global = 1, .grh.sgid_index = 1 };
    struct ibv_gid_entry entries[8];
    struct ibv_port_attr port;
    union ibv_gid gid;

    OK(ibv_query_port(s->context, 1, &port));
    EQUAL(port.gid_tbl_len, 8);
    OK(ibv_query_gid(s->context, 1, 7, &gid));
    check_zero(&gid, sizeof(gid));
    EQUAL(ibv_query_gid(s->context, 1, 8, &gid), -1);
    EQUAL(ibv_query_gid_ex(s->context, 1, 1, entries, 0), ENODATA);
    EQUAL(ibv_query_gid_table(s->context, entries, COUNT(entries), 0), 1);
    EQUAL(entries[0].gid_type, IBV_GID_TYPE_IB);
    NOT_MADE(ibv_create_ah(s->pd, &from_nowhere), EINVAL);
    explained("ibv_create_ah|sgid_index");
}

/* Run on a fabric of 4xXDR links. Older headers have neither the field nor the verb. */
SOLO(speed_beyond_ndr)
{
    union {
        struct ibv_port_attr port;
        uint32_t words[14];
    } answer;
    int (*query_speed)(struct ibv_context *, uint32_t, uint64_t *) =
        dlsym(RTLD_DEFAULT, "ibv_query_port_speed");
    uint64_t speed;

    OK(query_speed(s->context, 1, &speed));
    EQUAL(speed, 8000);
    EQUAL(query_speed(s->context, 257, &speed), EINVAL);
    explained("ibv_query_port_speed|no port");

    OK(verbs_get_ctx(s->context)->query_port(s->context, 1, &answer.port, sizeof(answer)));
    EQUAL(answer.port.active_speed, 128);
    /* A library that has this function also has the field. */
    if (dlsym(RTLD_DEFAULT, "ibv_reg_mr_ex"))
        EQUAL(answer.words[13], 256);
}
