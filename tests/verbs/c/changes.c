/* What the adapter has and its provider lacks: changing a region, and a real port's GID table. */
#include <sys/mman.h>
#include <sys/wait.h>

#include "lib/case.h"

SOLO(reregistration)
{
    uint8_t *first = map_zeroes(4 * KiB), *second = map_zeroes(4 * KiB);
    struct ibv_mr *mr = MADE(ibv_reg_mr(s->pd, first, 100, IBV_ACCESS_LOCAL_WRITE));
    struct ibv_pd *other = MADE(ibv_alloc_pd(s->context));
    struct region target;

    connect_locally(s, s);
    fill(s->buffer, 200, 1);
    OK(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS | IBV_REREG_MR_CHANGE_TRANSLATION, NULL, second, 200,
                    ALL_RIGHTS));
    CHECK(mr->addr == second && mr->length == 200);

    /* A refusal leaves the region as it was. */
    EQUAL(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, IBV_ACCESS_REMOTE_WRITE),
          IBV_REREG_MR_ERR_CMD);
    EQUAL(errno, EINVAL);
    explained("ibv_rereg_mr|LOCAL_WRITE");
    EQUAL(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, NULL, 8, 0), IBV_REREG_MR_ERR_INPUT);
    target = (struct region){ (uintptr_t)second, mr->rkey };
    perform(s, IBV_WR_RDMA_WRITE, .length = 200, .target = &target);
    check_pattern(second, 200, 1);
    check_zero(first, 200);

    OK(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_PD, other, NULL, 0, 0));
    CHECK(mr->pd == other);
    EQUAL(ibv_dealloc_pd(other), EBUSY);
    OK(ibv_dereg_mr(mr));
    OK(ibv_dealloc_pd(other));
}

static bool child_inherits(void *page)
{
    const pid_t child = fork();
    unsigned char is_present;
    int status;

    if (!child)
        _exit(mincore(page, 1, &is_present) ? 1 : 0);
    EQUAL(waitpid(child, &status, 0), child);
    return !status;
}

PEER(fork_safe)
{
    void *first = map_zeroes(getpagesize()), *second = map_zeroes(getpagesize());
    struct ibv_mr *mr = MADE(ibv_reg_mr(s->pd, first, 100, 0));
    /* Newer libraries mark nothing once they hear that there is no need. */
    const bool is_marked = !child_inherits(first);

    OK(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, second, 100, 0));
    CHECK(child_inherits(first));
    EQUAL(child_inherits(second), !is_marked);
    OK(ibv_dereg_mr(mr));
    CHECK(child_inherits(second));
}

SOLO(reregistration_moves_what_a_child_lacks)
{
    EQUAL(ibv_is_fork_initialized(), IBV_FORK_UNNEEDED);
    OK(setenv("RDMAV_FORK_SAFE", "1", 1));
    finish_peer(start_peer(s, far_host(0), "fork_safe"));
}

SOLO(a_qp_can_block_its_own_multicast)
{
    struct ibv_ah_attr group = { .dlid = 0xc123, .port_num = 1, .is_global = 1, .grh.dgid.raw = { 0xff, 0x12 } };
    struct side *other = side_beside(s), *members[] = { s, other };

    s->init.create_flags = IBV_QP_CREATE_BLOCK_SELF_MCAST_LB;
    connect_locally(s, other);
    OK(ibv_destroy_ah(s->ah));
    s->ah = MADE(ibv_create_ah(s->pd, &group));
    s->attr.dest_qp_num = 0xffffff;
    FOR_EACH(member, members) {
        OK(ibv_attach_mcast((*member)->qp, &group.grh.dgid, group.dlid));
        post_recv(*member, 0, MiB, 100);
    }
    fill(s->buffer, 100, 1);
    perform(s, IBV_WR_SEND, .length = 100);
    /* The adapter makes this copy itself, so its port counts nothing as received. */
    EQUAL(next_completion(other, other->recv_cq).status, IBV_WC_SUCCESS);
    OK(memcmp(s->buffer + MiB + GRH_SIZE, s->buffer, 100));
    expect_empty(s, s->recv_cq);
    FOR_EACH(member, members)
        OK(ibv_detach_mcast((*member)->qp, &group.grh.dgid, group.dlid));
    close_side(other);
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
