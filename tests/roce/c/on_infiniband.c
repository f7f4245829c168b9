/* Mistakes that a program written for RoCE makes on an InfiniBand port. */
#include "../../support/c/lib/case.h"

#define ADVICE "--link-layer ethernet"

static void send_in_vain(struct side *s, struct address to, const char *reason)
{
    aim_at(s, &to);
    s->attr.ah_attr.is_global = 1;
    move_to(s, IBV_QPS_RESET);
    raise_to(s, IBV_QPS_RTS);
    post(s, IBV_WR_RDMA_WRITE, .length = 8);
    expect_send(s, 0, IBV_WC_RETRY_EXC_ERR);
    explained("%s|" ADVICE, reason);
}

SOLO(roce_habits_are_recognised)
{
    const union ibv_gid ipv4 = { .raw = { [10] = 0xff, 0xff, 192, 0, 2, 1 } };
    const union ibv_gid group = { .raw = { [10] = 0xff, 0xff, 239, 1, 1, 1 } };
    struct side *datagrams = side_beside(s);
    struct address to;

    give_up_quickly(s);
    create_qp(s);
    to = s->local;
    to.lid = 0;
    send_in_vain(s, to, "LID 0");
    to = s->local;
    to.gid = ipv4;
    send_in_vain(s, to, "not ::ffff:192.0.2.1");
    to.gid = (union ibv_gid){ .raw = { 0 } };
    send_in_vain(s, to, "not ::.");

    s->attr.ah_attr.grh.sgid_index = 1;
    NOT_MADE(ibv_create_ah(s->pd, &s->attr.ah_attr), EINVAL);
    explained("sgid_index 1|" ADVICE);

    datagrams->type = IBV_QPT_UD;
    create_qp(datagrams);
    EQUAL(ibv_attach_mcast(datagrams->qp, &group, 0), EINVAL);
    explained("ibv_attach_mcast|" ADVICE);
    close_side(datagrams);
}
