/* Multicast groups: a port joins through the SA, and a QP attaches through verbs. It takes both. */
#include <infiniband/umad_sa_mcm.h>

#include "lib/cases.h"

#define BURST 5
#define SIZE 300

enum order { JOIN, LEAVE, ATTACH, DETACH, SEND, COUNT_ARRIVALS, QUIT };

static union ibv_gid mgid_of(unsigned group)
{
    return (union ibv_gid){ .raw = { 0xff, 0x12, 0xab, 0xcd, [15] = 1 + group } };
}

/* Joins or leaves as a full member, making the group if need be. Returns its MLID. */
static uint16_t ask_administrator(struct side *s, uint8_t method, unsigned group)
{
    const int port = open_port(), agent = register_agent(port, .mgmt_class = UMAD_CLASS_SUBN_ADM);
    struct message *m = new_request(manager_lid(), UMAD_CLASS_SUBN_ADM, method, UMAD_SA_ATTR_MCMEMBER_REC);
    struct umad_sa_mcmember_record record = { .qkey = htobe32(QKEY),
                                              .pkey = htobe16(0xffff),
                                              .scope_state = UMAD_SA_MCM_JOIN_STATE_FULL_MEMBER };
    const union ibv_gid mgid = mgid_of(group);
    uint64_t given =
        UMAD_SA_MCM_COMP_MASK_MGID | UMAD_SA_MCM_COMP_MASK_PORT_GID | UMAD_SA_MCM_COMP_MASK_JOIN_STATE;

    if (method == UMAD_METHOD_SET)
        given |= UMAD_SA_MCM_COMP_MASK_QKEY | UMAD_SA_MCM_COMP_MASK_PKEY | UMAD_SA_MCM_COMP_MASK_SL |
                 UMAD_SA_MCM_COMP_MASK_FLOW_LABEL | UMAD_SA_MCM_COMP_MASK_TCLASS;
    memcpy(record.mgid, mgid.raw, sizeof(record.mgid));
    memcpy(record.portgid, s->local.gid.raw, sizeof(record.portgid));
    memcpy(m->sa->data, &record, sizeof(record));
    m->sa->comp_mask = htobe64(given);
    OK(transact(port, agent, m));
    OK(umad_close_port(port));
    memcpy(&record, m->sa->data, sizeof(record));
    OK(memcmp(record.mgid, mgid.raw, sizeof(record.mgid)));
    return be16toh(record.mlid);
}

static void send_burst(struct side *s, unsigned group, uint16_t mlid)
{
    aim_at_group(s, mgid_of(group), mlid);
    fill(s->buffer + MiB, SIZE, group);
    for (int i = 0; i < BURST; i++)
        perform(s, IBV_WR_SEND, .offset = MiB, .length = SIZE);
}

static unsigned count_arrivals(struct side *s, unsigned group)
{
    const union ibv_gid mgid = mgid_of(group);
    struct ibv_wc wc;
    unsigned count = 0;

    for (; poll_one(s, s->recv_cq, &wc); count++) {
        const uint8_t *landed = s->buffer + wc.wr_id * KiB;

        check_status(&wc, IBV_WC_SUCCESS);
        EQUAL(wc.byte_len, GRH_SIZE + SIZE);
        EQUAL(wc.wc_flags, IBV_WC_GRH);
        OK(memcmp(&((const struct ibv_grh *)landed)->dgid, &mgid, sizeof(mgid)));
        check_pattern(landed + GRH_SIZE, SIZE, group);
        post_recv(s, wc.wr_id, wc.wr_id * KiB, SIZE);
    }
    return count;
}

/* One UD QP, which does as it is told. */
PEER(member)
{
    connect_locally(s, s);
    for (unsigned slot = 0; slot < QUEUE_DEPTH; slot++)
        post_recv(s, slot, slot * KiB, SIZE);
    for (enum order order; (order = hear(s)) != QUIT;) {
        const unsigned group = hear(s), mlid = hear(s);
        const union ibv_gid mgid = mgid_of(group);
        unsigned result = 0;

        note("%s, order %d, group %u", s->host, order, group);
        if (order == JOIN || order == LEAVE)
            result = ask_administrator(s, order == JOIN ? UMAD_METHOD_SET : UMAD_SA_METHOD_DELETE, group);
        else if (order == ATTACH)
            OK(ibv_attach_mcast(s->qp, &mgid, mlid));
        else if (order == DETACH)
            OK(ibv_detach_mcast(s->qp, &mgid, mlid));
        else if (order == SEND)
            send_burst(s, group, mlid);
        else
            result = count_arrivals(s, group);
        tell(s, result);
    }
    meet(s);
    exit(0);
}

/* A member is known by a letter. Two share node1, and two node9. */
static const char *const hosts[] = { "node1", "node1", "node2", "node5", "node9", "node9", "node13" };
static struct side *members[COUNT(hosts)];
static uint16_t mlids[2];

static unsigned command(char member, enum order order, unsigned group)
{
    struct side *to = members[member - 'a'];

    tell(to, order);
    tell(to, group);
    tell(to, mlids[group]);
    return hear(to);
}

static void command_each(const char *letters, enum order order, unsigned group)
{
    for (; *letters; letters++) {
        const unsigned mlid = command(*letters, order, group);

        if (order != JOIN)
            continue;
        CHECK(mlid >= 0xc000 && mlid < 0xffff);
        if (mlids[group])
            EQUAL(mlid, mlids[group]);
        mlids[group] = mlid;
    }
}

static bool reaches_exactly(char sender, unsigned group, const char *letters)
{
    char counts[100], *end = counts;
    bool right = true;

    command(sender, SEND, group);
    let_things_settle();
    for (size_t i = 0; i < COUNT(members); i++) {
        const char member = 'a' + i;
        const unsigned count = command(member, COUNT_ARRIVALS, group);

        end += sprintf(end, " %c=%u", member, count);
        right &= count == (strchr(letters, member) ? BURST : 0);
    }
    note("%d sends by %c should reach \"%s\":%s", BURST, sender, letters, counts);
    return right;
}

/* A manager may answer a join before it has loaded the switches' tables. */
#define expect_reach(...)                         \
    do {                                          \
        WAIT_UNTIL(reaches_exactly(__VA_ARGS__)); \
        CHECK(reaches_exactly(__VA_ARGS__));      \
    } while (0)

SOLO(bad_attachments)
{
    const union ibv_gid mgid = mgid_of(0);
    struct side *connected = side_beside(s);
    struct ibv_device_attr device;

    OK(ibv_query_device(s->context, &device));
    CHECK(device.max_mcast_grp > 0 && device.max_mcast_qp_attach > 0);
    connected->type = IBV_QPT_RC;
    connect_locally(connected, connected);
    EQUAL(ibv_attach_mcast(connected->qp, &mgid, 0xc001), EINVAL);
    close_side(connected);

    connect_locally(s, s);
    EQUAL(ibv_attach_mcast(s->qp, &mgid, s->local.lid), EINVAL);
    EQUAL(ibv_attach_mcast(s->qp, &s->local.gid, 0xc001), EINVAL);
    EQUAL(ibv_detach_mcast(s->qp, &mgid, 0xc001), EINVAL);
    OK(ibv_attach_mcast(s->qp, &mgid, 0xc001));
    EQUAL(ibv_destroy_qp(s->qp), EBUSY);
    OK(ibv_detach_mcast(s->qp, &mgid, 0xc001));
}

SOLO(a_send_reaches_exactly_the_members)
{
    for (size_t i = 0; i < COUNT(hosts); i++)
        members[i] = start_peer(s, hosts[i], "member");

    /* d's port has not joined, g's QP is not attached, and neither is the sender's. */
    command_each("aceg", JOIN, 0);
    command_each("cdef", ATTACH, 0);
    expect_reach('a', 0, "cef");

    /* An adapter loops a send back to its own QPs, the sender included. Attaching twice adds nothing. */
    command_each("abc", ATTACH, 0);
    expect_reach('a', 0, "abcef");
    expect_reach('e', 0, "abcef");
    expect_reach('g', 0, "abcef");

    command_each("cdg", JOIN, 1);
    command_each("cdeg", ATTACH, 1);
    CHECK(mlids[0] != mlids[1]);
    expect_reach('g', 1, "cdg");
    expect_reach('a', 0, "abcef");

    command_each("bf", DETACH, 0);
    expect_reach('a', 0, "ace");
    command_each("c", LEAVE, 0);
    expect_reach('a', 0, "ae");
    command_each("d", JOIN, 0);
    expect_reach('e', 0, "ade");
    expect_reach('d', 1, "cdg");

    FOR_EACH(member, members) {
        tell(*member, QUIT);
        finish_peer(*member);
    }
}
