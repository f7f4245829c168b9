/* Every kind of packet, for a capture. Each payload is 'x' repeated, which no upper layer's decoder takes for
 * its own. */
#include "../../support/c/lib/case.h"

static void pass(struct side *s, enum ibv_wr_opcode opcode, uint32_t length)
{
    const bool takes_receive = opcode != IBV_WR_RDMA_WRITE && opcode != IBV_WR_RDMA_READ;
    struct ibv_mw *window = MADE(ibv_alloc_mw(s->pd, IBV_MW_TYPE_2));
    const uint32_t rkey = ibv_inc_rkey(window->rkey);

    if (!s->requester && opcode == IBV_WR_SEND_WITH_INV)
        perform(s, IBV_WR_BIND_MW, .window = window, .rkey = rkey,
                .bind = { s->mr, (uintptr_t)s->buffer, 64, IBV_ACCESS_REMOTE_WRITE });
    if (!s->requester && takes_receive)
        post_recv(s, 0, 0, length);
    const struct region key = share(s, NULL, rkey);

    if (s->requester)
        perform(s, opcode, .length = length, .imm = 0x01020304, .rkey = key.rkey);
    else if (takes_receive)
        expect_recv(s, 0, IBV_WC_SUCCESS);
    meet(s);
    OK(ibv_dealloc_mw(window));
}

static void pass_atomics(struct side *s)
{
    const size_t word = (size_t)MiB;

    perform(s, IBV_WR_ATOMIC_FETCH_AND_ADD, .offset = word, .remote_offset = word, .length = 8,
            .compare_add = 5);
    perform(s, IBV_WR_ATOMIC_CMP_AND_SWP, .offset = word, .remote_offset = word, .length = 8,
            .compare_add = 5, .swap = 9);
    perform(s, IBV_WR_ATOMIC_WRITE, .remote_offset = word, .length = 8);
}

/* A send that finds no receive at first, and then a write with a wrong key. */
static void draw_naks(struct side *s)
{
    if (s->requester) {
        post(s, IBV_WR_SEND, .length = 64);
        /* A late request runs at the second empty poll. */
        expect_empty(s, s->send_cq);
        expect_empty(s, s->send_cq);
    }
    meet(s);
    if (s->requester) {
        expect_send(s, 0, IBV_WC_SUCCESS);
        post(s, IBV_WR_RDMA_WRITE, .length = 64, .target = &(struct region){ 4096, 0x1234 });
        expect_send(s, 0, IBV_WC_REM_ACCESS_ERR);
    } else {
        post_recv(s, 0, 0, 64);
        expect_recv(s, 0, IBV_WC_SUCCESS);
    }
    explained("IBV_WC_REM_ACCESS_ERR");
}

PAIR(every_opcode)
{
    static const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND,       IBV_WR_SEND_WITH_IMM,
                                                  IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM,
                                                  IBV_WR_RDMA_READ,  IBV_WR_SEND_WITH_INV };
    const size_t count = s->type == IBV_QPT_RC ? 6 : s->type == IBV_QPT_UC ? 4 : 2;

    s->attr.ah_attr.is_global = s->type != IBV_QPT_RC;
    memset(s->buffer, 'x', 4096);
    connect_sides(s);
    for (size_t index = 0; index < count; index++) {
        pass(s, opcodes[index], 65);
        pass(s, opcodes[index], 2500);
    }
    if (s->type == IBV_QPT_RC && s->requester)
        pass_atomics(s);
    if (s->type == IBV_QPT_RC)
        draw_naks(s);
    allow_events();
}
