/* What is particular to UD on RoCE: IP headers in place of the GRH, and multicast with no join. */
#include <netinet/ip.h>

#include "../../support/c/lib/case.h"

#define TRAFFIC_CLASS 0x68
#define SIZE 101

/* The UDP header, the BTH, the DETH, the padded payload and the ICRC. */
#define UDP_LENGTH (8 + 12 + 8 + (SIZE + 3) / 4 * 4 + 4)

static void check_header(const uint8_t *area, const union ibv_gid *from, const union ibv_gid *to)
{
    const struct ibv_grh *v6 = (const struct ibv_grh *)area;
    const struct iphdr *v4 = (const struct iphdr *)(area + 20);
    uint32_t sum = 0;

    if (!IN6_IS_ADDR_V4MAPPED(from)) {
        EQUAL(be32toh(v6->version_tclass_flow) >> 20, 0x600 | TRAFFIC_CLASS);
        EQUAL(be16toh(v6->paylen), UDP_LENGTH);
        EQUAL(v6->next_hdr, IPPROTO_UDP);
        OK(memcmp(&v6->sgid, from, sizeof(*from)));
        OK(memcmp(&v6->dgid, to, sizeof(*to)));
        return;
    }
    EQUAL(area[20], 0x45);
    EQUAL(v4->tos, TRAFFIC_CLASS);
    EQUAL(be16toh(v4->tot_len), 20 + UDP_LENGTH);
    EQUAL(v4->protocol, IPPROTO_UDP);
    OK(memcmp(&v4->saddr, from->raw + 12, 4));
    OK(memcmp(&v4->daddr, to->raw + 12, 4));
    for (int i = 20; i < 40; i += 2)
        sum += area[i] << 8 | area[i + 1];
    EQUAL(sum % 0xffff, 0);
}

PAIR(ip_header_precedes_the_payload)
{
    s->attr.ah_attr.sl = 3;
    s->attr.ah_attr.grh.traffic_class = TRAFFIC_CLASS;
    connect_sides(s);
    post_recv(s, 0, KiB, SIZE);
    meet(s);
    if (s->requester) {
        fill(s->buffer, SIZE, 1);
        perform(s, IBV_WR_SEND, .length = SIZE);
    }
    struct ibv_wc wc = expect_message(s, 0, KiB, SIZE, 1);

    EQUAL(wc.wc_flags, IBV_WC_GRH);
    EQUAL(wc.src_qp, s->remote.qpn);
    EQUAL(wc.slid | wc.dlid_path_bits, 0);
    /* As on Mellanox adapters, the SL tells the kind of header. UCX relies on it. */
    EQUAL(wc.sl, IN6_IS_ADDR_V4MAPPED(&s->local.gid) ? 0xa : 0x9);
    check_header(s->buffer + KiB, &s->remote.gid, &s->local.gid);
    if (!s->requester) {
        /* The reply goes by the header alone. */
        OK(ibv_destroy_ah(s->ah));
        s->ah = MADE(ibv_create_ah_from_wc(s->pd, &wc, (struct ibv_grh *)(s->buffer + KiB), 1));
        perform(s, IBV_WR_SEND, .offset = KiB + GRH_SIZE, .length = SIZE);
    }
}

/* Of the same IP version as the side's own GID. */
static union ibv_gid group_for(const struct side *s, uint8_t number)
{
    if (IN6_IS_ADDR_V4MAPPED(&s->local.gid))
        return (union ibv_gid){ .raw = { [10] = 0xff, 0xff, 239, 1, 1, number } };
    return (union ibv_gid){ .raw = { 0xff, 0x0e, [15] = number } };
}

static void send_to_group(struct side *s, uint8_t number)
{
    aim_at_group(s, group_for(s, number), 0);
    fill(s->buffer, SIZE, number);
    perform(s, IBV_WR_SEND, .length = SIZE);
}

PAIR(attaching_is_enough_for_multicast)
{
    s->attr.ah_attr.grh.traffic_class = TRAFFIC_CLASS;
    connect_sides(s);

    const union ibv_gid group = group_for(s, 1), *sender = s->requester ? &s->local.gid : &s->remote.gid;

    EQUAL(ibv_attach_mcast(s->qp, &s->local.gid, 0), EINVAL);
    /* The LID is ignored, so the two sides need not agree on it. */
    OK(ibv_attach_mcast(s->qp, &group, s->requester ? 0 : 0xc123));
    post_recv(s, 0, KiB, SIZE);
    post_recv(s, 1, 2 * KiB, SIZE);
    meet(s);
    if (s->requester) {
        send_to_group(s, 2);
        send_to_group(s, 1);
    }
    meet(s);
    EQUAL(expect_recv(s, 0, IBV_WC_SUCCESS).byte_len, GRH_SIZE + SIZE);
    check_pattern(s->buffer + KiB + GRH_SIZE, SIZE, 1);
    check_header(s->buffer + KiB, sender, &group);

    OK(ibv_detach_mcast(s->qp, &group, 0));
    meet(s);
    if (s->requester)
        send_to_group(s, 1);
    meet(s);
    expect_empty(s, s->recv_cq);
    explained("no QP is attached|ibv_attach_mcast");
}
