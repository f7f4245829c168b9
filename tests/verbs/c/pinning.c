/* A key keeps the pages that were registered, whatever the program then does to its memory map. */
#include <sys/mman.h>
#include <sys/shm.h>

#include "../../support/c/lib/case.h"

/* One that rides in an inbox, and one that is copied directly. */
static const uint32_t lengths[] = { 64, 64 * KiB };
#define AREA (128 * KiB)

static void map_anew(uint8_t *memory, size_t length)
{
    CHECK(mmap(memory, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) ==
          memory);
}

static void unmap_and_map(uint8_t *memory, size_t length)
{
    OK(munmap(memory, length));
    map_anew(memory, length);
}

static void drop_pages(uint8_t *memory, size_t length)
{
    OK(madvise(memory, length, MADV_DONTNEED));
}

static void (*const losses[])(uint8_t *, size_t) = { map_anew, unmap_and_map, drop_pages };

/* The responder's old pages are read, written and read again. Its new ones stay as they are. */
PAIR(a_stale_rkey_reaches_the_old_pages)
{
    connect_sides(s);
    FOR_EACH(lose, losses) {
        uint8_t *memory = map_zeroes(AREA);
        struct ibv_mr *mr = MADE(ibv_reg_mr(s->pd, memory, AREA, ALL_RIGHTS));

        fill(memory, AREA, 1);
        /* In one process, the other side's mapping could otherwise fall into this one's gap. */
        meet(s);
        (*lose)(memory, AREA);
        const struct region target = share(s, memory, mr->rkey);

        for (unsigned seed = 1; s->requester && seed <= 2; seed++) {
            perform(s, IBV_WR_RDMA_READ, .length = AREA, .target = &target);
            check_pattern(s->buffer, AREA, seed);
            fill(s->buffer, AREA, seed + 1);
            perform(s, IBV_WR_RDMA_WRITE, .length = AREA, .target = &target);
        }
        meet(s);
        check_zero(memory, AREA);
        OK(ibv_dereg_mr(mr));
    }
    if (s->requester)
        expect_hazard("%s|RDMA read|rkey|mapped anew|the old pages|[stale-key]", s->local.name);
}

PAIR(a_stale_lkey_reaches_the_old_pages)
{
    connect_sides(s);
    FOR_EACH(length, lengths) {
        uint8_t *memory = map_zeroes(AREA);
        struct ibv_mr *mr = MADE(ibv_reg_mr(s->pd, memory, AREA, ALL_RIGHTS));
        struct ibv_sge sge = { (uintptr_t)memory, *length, mr->lkey };

        if (s->requester)
            fill(memory, *length, 1);
        else
            OK(try_post_recv(s, 0, &sge, 1));
        meet(s);
        unmap_and_map(memory, AREA);
        meet(s);
        /* The message goes into the responder's old pages, and comes back from them. */
        if (s->requester) {
            post_recv(s, 0, 0, *length);
            perform(s, IBV_WR_SEND, .sges = &sge, .sge_count = 1);
            expect_message(s, 0, 0, *length, 1);
        } else {
            expect_recv(s, 0, IBV_WC_SUCCESS);
            perform(s, IBV_WR_SEND, .sges = &sge, .sge_count = 1);
        }
        check_zero(memory, AREA);
        OK(ibv_dereg_mr(mr));
    }
    expect_hazard("%s|send|lkey|unmapped|[stale-key]", s->local.name);
}

/* Pinned pages are out of mprotect's reach, so this is no mistake. */
PAIR(protected_buffers_still_work)
{
    connect_sides(s);
    FOR_EACH(length, lengths) {
        const struct region source = share(s, s->buffer, s->mr->rkey);

        if (s->requester)
            fill(s->buffer, *length, 1);
        else
            post_recv(s, 0, 0, *length);
        OK(mprotect(s->buffer, BUFFER_SIZE, PROT_NONE));
        meet(s);
        if (s->requester) {
            perform(s, IBV_WR_SEND, .length = *length);
            perform(s, IBV_WR_RDMA_READ, .offset = MiB, .length = *length, .target = &source);
            perform(s, IBV_WR_ATOMIC_FETCH_AND_ADD, .offset = AREA, .length = 8, .target = &source);
        } else {
            expect_recv(s, 0, IBV_WC_SUCCESS);
        }
        meet(s);
        OK(mprotect(s->buffer, BUFFER_SIZE, PROT_READ | PROT_WRITE));
        check_pattern(s->buffer + (s->requester ? MiB : 0), *length, 1);
        if (s->requester)
            check_pattern(s->buffer + AREA, 8, 1);
    }
}

/* These calls fail, or give the same pages back, so the key stays good and the bytes stay. */
PAIR(calls_that_keep_the_pages_leave_a_key_good)
{
    uint8_t *private = map_zeroes(AREA);
    uint8_t *shared = mmap(NULL, AREA, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    uint8_t *const areas[] = { private, shared };

    connect_sides(s);
    FOR_EACH(area, areas) {
        uint8_t *memory = *area;
        struct ibv_mr *mr = MADE(ibv_reg_mr(s->pd, memory, AREA, ALL_RIGHTS));

        fill(memory, AREA, 1);
        FAILS(munmap(memory + 1, AREA), EINVAL);
        CHECK(mmap(memory, AREA, PROT_READ, MAP_PRIVATE | MAP_FIXED, -1, 0) == MAP_FAILED);
        if (memory == shared)
            drop_pages(memory, AREA);
        else if (!mlock(memory, getpagesize()))
            FAILS(madvise(memory, getpagesize(), MADV_DONTNEED), EINVAL);
        check_pattern(memory, AREA, 1);
        const struct region target = share(s, memory, mr->rkey);

        fill(s->buffer, AREA, 2);
        if (s->requester)
            perform(s, IBV_WR_RDMA_WRITE, .length = AREA, .target = &target);
        meet(s);
        check_pattern(memory, AREA, s->requester ? 1 : 2);
        OK(ibv_dereg_mr(mr));
    }
}

/* The old pages cannot be kept after shmdt, so the request fails. */
PAIR(a_stale_key_with_no_old_pages_fails)
{
    const int id = shmget(IPC_PRIVATE, AREA, 0600);
    uint8_t *memory = shmat(id, NULL, 0);

    OK(shmctl(id, IPC_RMID, NULL));
    connect_sides(s);
    struct ibv_mr *mr = MADE(ibv_reg_mr(s->pd, memory, AREA, ALL_RIGHTS));

    OK(shmdt(memory));
    map_anew(memory, AREA);
    const struct region target = share(s, memory, mr->rkey);

    if (s->requester) {
        fill(s->buffer, 64, 1);
        post(s, IBV_WR_RDMA_WRITE, .length = 64, .target = &target);
        expect_send(s, 0, IBV_WC_REM_ACCESS_ERR);
        explained("%s|was unmapped while it was registered", s->local.name);
        expect_hazard("%s|here it fails|[stale-key]", s->local.name);
    }
    meet(s);
    check_zero(memory, AREA);
    OK(ibv_dereg_mr(mr));
    allow_events();
}

PAIR(old_pages_go_with_their_region)
{
    const struct holdings before = holdings_of(getpid());

    for (unsigned round = 0; round < 2000; round++) {
        uint8_t *memory = map_zeroes(AREA);
        struct ibv_mr *mr = MADE(ibv_reg_mr(s->pd, memory, AREA, ALL_RIGHTS));

        memory[0] = 1;
        OK(munmap(memory, AREA));
        OK(ibv_dereg_mr(mr));
    }
    expect_flat("the program", getpid(), before, 20, 4 * KiB);
}

/* The program may map the addresses that it has unmapped again, so no old pages are kept there. */
SOLO(old_pages_stay_out_of_the_programs_gaps)
{
    uint8_t *areas[8];

    for (size_t i = 0; i < COUNT(areas); i++) {
        areas[i] = map_zeroes(AREA);
        MADE(ibv_reg_mr(s->pd, areas[i], AREA, ALL_RIGHTS));
    }
    FOR_EACH(area, areas)
        OK(munmap(*area, AREA));
    FOR_EACH(area, areas)
        CHECK(mmap(*area, AREA, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) ==
              *area);
    exit(0);
}

/* The receive is polled only after a request on another QP, with another CQ, has used its bytes. */
PAIR(an_acknowledged_send_is_not_overtaken_by_another_qp)
{
    connect_sides(s);
    struct side *other = side_beside(s);

    connect_sides(other);
    if (!s->requester) {
        post_recv(s, 0, 0, 64);
        post_recv(s, 1, KiB, 64);
    }
    meet(s);
    if (s->requester) {
        fill(s->buffer, 64, 1);
        perform(s, IBV_WR_SEND, .length = 64);
        fill(s->buffer, 64, 2);
        perform(other, IBV_WR_RDMA_WRITE, .length = 64);
        fill(s->buffer, 64, 3);
        perform(s, IBV_WR_SEND, .length = 64);
        perform(other, IBV_WR_RDMA_READ, .offset = KiB, .remote_offset = KiB, .length = 64);
        check_pattern(s->buffer + KiB, 64, 3);
    }
    meet(s);
    if (!s->requester) {
        expect_message(s, 0, 0, 64, 2);
        expect_message(s, 1, KiB, 64, 3);
    }
    close_side(other);
}
