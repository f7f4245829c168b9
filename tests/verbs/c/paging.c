/* On-demand paging: a region is a range of addresses, and each request finds what is mapped there then. */
#include <sys/mman.h>

#include "../../support/c/lib/case.h"

#define ON_DEMAND (ALL_RIGHTS | IBV_ACCESS_ON_DEMAND)
#define READ_WRITE (PROT_READ | PROT_WRITE)
#define UNMAPPED (-1)

static void remap(uint8_t *page, int protection)
{
    if (protection == UNMAPPED)
        OK(munmap(page, getpagesize()));
    else
        CHECK(mmap(page, getpagesize(), protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == page);
}

static struct ibv_sge sge_of(const void *bytes, uint32_t length, const struct ibv_mr *mr)
{
    return (struct ibv_sge){ (uintptr_t)bytes, length, mr->lkey };
}

static struct ibv_mr *register_everything(struct side *s)
{
    return MADE(ibv_reg_mr(s->pd, NULL, SIZE_MAX, ON_DEMAND));
}

SOLO(paging_is_advertised)
{
    const unsigned messages = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_SRQ_RECV;
    const unsigned all = messages | IBV_ODP_SUPPORT_WRITE | IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_ATOMIC;
    struct ibv_device_attr_ex device;

    OK(ibv_query_device_ex(s->context, NULL, &device));
    EQUAL(device.odp_caps.general_caps, IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT);
    EQUAL(device.odp_caps.per_transport_caps.rc_odp_caps & all, all);
    EQUAL(device.odp_caps.per_transport_caps.uc_odp_caps, messages | IBV_ODP_SUPPORT_WRITE);
    EQUAL(device.odp_caps.per_transport_caps.ud_odp_caps, messages);
}

PAIR(pages_come_and_go_under_a_region)
{
    uint8_t *page = lone_page();
    struct ibv_mr *mr;

    connect_sides(s);
    remap(page, UNMAPPED);
    mr = MADE(ibv_reg_mr(s->pd, page, getpagesize(), ON_DEMAND));
    for (unsigned round = 0; round < 3; round++) {
        struct ibv_sge sge = sge_of(page, s->requester ? 100 : 100 + headroom(s), mr);

        /* The receive is posted on the page of the round before. */
        if (!s->requester)
            OK(try_post_recv(s, round, &sge, 1));
        remap(page, READ_WRITE);
        meet(s);
        if (s->requester) {
            fill(page, 100, round);
            perform(s, IBV_WR_SEND, .sges = &sge, .sge_count = 1);
        } else {
            expect_recv(s, round, IBV_WC_SUCCESS);
            check_pattern(page + headroom(s), 100, round);
        }
    }
    OK(ibv_dereg_mr(mr));
}

PAIR(one_region_covers_every_address)
{
    struct ibv_mr *mr = register_everything(s);
    uint8_t *late = map_zeroes(2 * MiB);
    const struct region target = share(s, late, mr->rkey);
    uint64_t on_the_stack = 1;

    connect_sides(s);
    if (s->requester) {
        struct ibv_sge out = sge_of(late, MiB, mr), in = sge_of(late + MiB, MiB, mr);
        struct ibv_sge word = sge_of(&on_the_stack, 8, mr);

        fill(late, MiB, 1);
        perform(s, IBV_WR_RDMA_WRITE, .sges = &out, .sge_count = 1, .target = &target);
        perform(s, IBV_WR_RDMA_READ, .sges = &in, .sge_count = 1, .target = &target);
        check_pattern(late + MiB, MiB, 1);
        for (unsigned sum = 0; sum < 15; sum += 5) {
            perform(s, IBV_WR_ATOMIC_FETCH_AND_ADD, .sges = &word, .sge_count = 1, .target = &target,
                    .remote_offset = MiB, .compare_add = 5);
            EQUAL(on_the_stack, sum);
        }
    }
    meet(s);
    if (!s->requester)
        check_pattern(late, MiB, 1);
    OK(ibv_dereg_mr(mr));
}

static const struct obstacle {
    int protection;
    enum ibv_wr_opcode on_target, on_requester;
} obstacles[] = {
    { UNMAPPED, IBV_WR_RDMA_WRITE, IBV_WR_SEND },
    { UNMAPPED, IBV_WR_RDMA_READ, IBV_WR_RDMA_READ },
    { UNMAPPED, IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_ATOMIC_FETCH_AND_ADD },
    { PROT_NONE, IBV_WR_RDMA_READ, IBV_WR_RDMA_WRITE },
    { PROT_READ, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ },
    { PROT_READ, IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_ATOMIC_FETCH_AND_ADD },
};

PAIR(remote_page_that_cannot_be_used)
{
    struct ibv_mr *mr = register_everything(s);
    uint8_t *page = lone_page();
    const struct region target = share(s, page, mr->rkey);

    connect_sides(s);
    FOR_EACH(obstacle, obstacles) {
        fill(s->buffer, 8, 1);
        remap(page, obstacle->protection);
        meet(s);
        if (s->requester) {
            post(s, obstacle->on_target, .length = 8, .target = &target, .compare_add = 1);
            expect_send(s, 0, IBV_WC_REM_ACCESS_ERR);
        } else {
            expect_event(s, IBV_EVENT_QP_ACCESS_ERR, s->qp);
        }
        if (obstacle->protection == PROT_READ)
            check_zero(page, 8);
        reconnect(s);
    }
    explained("REM_ACCESS_ERR|unmapped or protected");
    OK(ibv_dereg_mr(mr));
}

PAIR(local_page_that_cannot_be_used)
{
    struct ibv_mr *mr = register_everything(s);
    uint8_t *page = lone_page();
    struct ibv_sge sge = sge_of(page, 8, mr);

    connect_sides(s);
    FOR_EACH(obstacle, obstacles) {
        remap(page, obstacle->protection);
        if (!s->requester)
            post_recv(s, 0, 0, 8);
        meet(s);
        if (s->requester) {
            post(s, obstacle->on_requester, .sges = &sge, .sge_count = 1);
            expect_send(s, 0, IBV_WC_LOC_PROT_ERR);
        }
        meet(s);
        expect_empty(s, s->recv_cq);
        reconnect(s);
    }
    explained("LOC_PROT_ERR|unmapped or protected");
    OK(ibv_dereg_mr(mr));
}

PAIR(receive_into_a_page_that_cannot_be_used)
{
    static const int protections[] = { UNMAPPED, PROT_NONE, PROT_READ };
    struct ibv_mr *mr = register_everything(s);
    uint8_t *page = lone_page();
    struct ibv_sge sge = sge_of(page, 8, mr);

    connect_sides(s);
    FOR_EACH(protection, protections) {
        remap(page, *protection);
        if (!s->requester)
            OK(try_post_recv(s, 0, &sge, 1));
        meet(s);
        if (s->requester) {
            post(s, IBV_WR_SEND, .length = 8);
            expect_send(s, 0, IBV_WC_REM_OP_ERR);
        } else {
            expect_recv(s, 0, IBV_WC_LOC_PROT_ERR);
        }
        reconnect(s);
    }
    explained("LOC_PROT_ERR|unmapped or protected");
    OK(ibv_dereg_mr(mr));
}

static int prefetch(struct side *s, struct ibv_sge sge, uint32_t flags)
{
    return ibv_advise_mr(s->pd, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, flags, &sge, 1);
}

SOLO(prefetching)
{
    const uint32_t wait = IBV_ADVISE_MR_FLAG_FLUSH;
    uint8_t *page = lone_page();
    struct ibv_mr *mr = MADE(ibv_reg_mr(s->pd, page, 64, ON_DEMAND));
    struct ibv_mr *read_only = MADE(ibv_reg_mr(s->pd, page, 64, IBV_ACCESS_ON_DEMAND));
    unsigned char is_present;

    connect_locally(s, s);
    OK(prefetch(s, sge_of(page, 64, mr), wait));
    OK(mincore(page, 1, &is_present));
    /* Before Linux 5.14 there is no way to ask for a page without touching it. */
    CHECK(is_present & 1 || madvise(page, 1, MADV_POPULATE_WRITE));

    EQUAL(prefetch(s, sge_of(page, 65, mr), wait), EFAULT);
    EQUAL(prefetch(s, sge_of(page, 64, read_only), wait), EPERM);
    EQUAL(prefetch(s, sge_at(s, 0, 64), wait), ENOENT);
    remap(page, UNMAPPED);
    EQUAL(prefetch(s, sge_of(page, 64, mr), wait), EFAULT);
    OK(prefetch(s, sge_of(page, 64, mr), 0));
    explained("ibv_advise_mr|writable");
    OK(ibv_dereg_mr(mr));
    OK(ibv_dereg_mr(read_only));
}
