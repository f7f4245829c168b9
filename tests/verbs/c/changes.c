/* Changing a region, which the adapter can and its provider cannot. */
#include <sys/mman.h>
#include <sys/wait.h>

#include "../../support/c/lib/case.h"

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
