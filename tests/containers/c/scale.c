/* More memory, QPs and peers than a container's limits would seem to allow. */
#include <sys/mman.h>

#include "../../support/c/lib/case.h"

static size_t resident_pages(void *memory, size_t length)
{
    size_t pages = length / sysconf(_SC_PAGESIZE), resident = 0;
    unsigned char *present = MADE(malloc(pages));

    OK(mincore(memory, length, present));
    for (size_t page = 0; page < pages; page++)
        resident += present[page] & 1;
    free(present);
    return resident;
}

SOLO(huge_region)
{
    const size_t length = (size_t)4096 * MiB, page = sysconf(_SC_PAGESIZE), last = length - page;
    uint8_t *memory =
        mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    struct side *target = side_beside(s);
    long before = holdings_of(getpid()).resident_kib;

    CHECK(memory != MAP_FAILED);
    /* It fails only where there are no huge pages to avoid. */
    (void)madvise(memory, length, MADV_NOHUGEPAGE);
    struct ibv_mr *mr = MADE(ibv_reg_mr(s->pd, memory, length, ALL_RIGHTS));

    /* A list of its pages would take 8 MiB. */
    CHECK(holdings_of(getpid()).resident_kib - before < 2048);
    EQUAL(resident_pages(memory, length), 0);

    struct region end = { (uintptr_t)memory + last, mr->rkey };

    connect_locally(s, target);
    fill(s->buffer, page, 1);
    perform(s, IBV_WR_RDMA_WRITE, .length = page, .target = &end);
    check_pattern(memory + last, page, 1);
    OK(ibv_dereg_mr(mr));
    EQUAL(resident_pages(memory, length), 1);
    close_side(target);
}

#define QPS 10000

/* Both ends have all their QPs connected at once, and each QP carries a message each way. */
static void use_many_qps(struct side *s)
{
    static struct side *sides[QPS];

    s->send_cq = create_cq(s, s->cq_size);
    s->recv_cq = create_cq(s, s->cq_size);
    FOR_EACH(side, sides) {
        *side = side_beside(s);
        (*side)->send_cq = s->send_cq;
        (*side)->recv_cq = s->recv_cq;
        introduce(*side);
        raise_to(*side, IBV_QPS_RTS);
    }
    /* The ends take turns a batch at a time, since on a busy machine each turn costs a time slice. */
    for (size_t first = 0; first < QPS; first += 250) {
        for (size_t qp = first; qp < first + 250; qp++)
            post_recv(sides[qp], qp, (qp + 1) * 64, 64);
        meet(s);
        for (size_t qp = first; qp < first + 250; qp++) {
            fill(s->buffer, 64, qp);
            perform(sides[qp], IBV_WR_SEND, .length = 64);
        }
        meet(s);
        for (size_t qp = first; qp < first + 250; qp++)
            expect_message(sides[qp], qp, (qp + 1) * 64, 64, qp);
    }
    meet(s);
    FOR_EACH(side, sides)
        close_side(*side);
}

PEER(many_qps)
{
    use_many_qps(s);
}

SOLO(ten_thousand_qps)
{
    struct side *other = start_peer(s, far_host(0), "many_qps");

    use_many_qps(other);
    finish_peer(other);
}

#define CROWD 200
#define LONG_MESSAGE (16 * KiB)

PEER(one_of_a_crowd)
{
    connect_sides(s);
    meet(s);
    check_pattern(s->buffer, LONG_MESSAGE, hear(s));
}

SOLO(crowd)
{
    struct side *peers[CROWD];
    struct ibv_context *further[100];
    struct ibv_device **devices = MADE(ibv_get_device_list(NULL));
    size_t opened = 0;

    for (unsigned n = 0; n < CROWD; n++)
        peers[n] = start_peer(s, far_host(n), "one_of_a_crowd");
    FOR_EACH(peer, peers)
        introduce(*peer);
    FOR_EACH(peer, peers)
        make_ready(*peer);

    /* The daemon runs out before this process does, and goes on serving those that it has. */
    while ((further[opened] = ibv_open_device(devices[0])))
        CHECK(++opened < COUNT(further));
    CHECK(opened > 30);
    while (opened)
        OK(ibv_close_device(further[--opened]));
    ibv_free_device_list(devices);

    for (unsigned n = 0; n < CROWD; n++) {
        fill(s->buffer, LONG_MESSAGE, n);
        perform(peers[n], IBV_WR_RDMA_WRITE, .length = LONG_MESSAGE);
        meet(peers[n]);
        tell(peers[n], n);
    }
    FOR_EACH(peer, peers)
        finish_peer(*peer);
}
