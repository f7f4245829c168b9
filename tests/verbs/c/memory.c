/* Registrations: what can be registered, how it is addressed, and that nothing lands once it ends. */
#include <sys/mman.h>
#include <sys/prctl.h>

#include "../../support/c/lib/case.h"

#define REGION 10000u

/* Moves data in and out of a region by every means. Requests name its first byte `base`. */
static void exercise(struct side *s, struct ibv_mr *mr, uint64_t base)
{
    const struct region target = share(s, (void *)(uintptr_t)base, mr->rkey);
    uint8_t *bytes = mr->addr;
    struct ibv_sge first = { base + 16, 3000, mr->lkey }, second = { base + 4000, 3000, mr->lkey };
    struct ibv_sge small = { base + 8000, 8, mr->lkey };

    memset(bytes, 0, REGION);
    meet(s);
    if (s->requester) {
        fill(bytes + 16, 3000, 1);
        perform(s, IBV_WR_RDMA_WRITE, .sges = &first, .sge_count = 1, .target = &target, .remote_offset = 16);
        perform(s, IBV_WR_SEND, .sges = &first, .sge_count = 1);
        meet(s);
        perform(s, IBV_WR_RDMA_READ, .sges = &second, .sge_count = 1, .target = &target,
                .remote_offset = 4000);
        perform(s, IBV_WR_ATOMIC_FETCH_AND_ADD, .sges = &small, .sge_count = 1, .target = &target,
                .remote_offset = 16);
        check_pattern(bytes + 8000, 8, 1);
    } else {
        OK(try_post_recv(s, 0, &second, 1));
        expect_recv(s, 0, IBV_WC_SUCCESS);
        meet(s);
    }
    meet(s);
    check_zero(bytes, 16);
    check_pattern(bytes + 16, 3000, 1);
    check_pattern(bytes + 4000, 3000, 1);
    OK(ibv_dereg_mr(mr));
}

static void exercise_memory(struct side *s, const char *kind, void *memory)
{
    note("%s", kind);
    CHECK(memory && memory != MAP_FAILED);
    exercise(s, MADE(ibv_reg_mr(s->pd, memory, REGION, ALL_RIGHTS)), (uintptr_t)memory);
}

PAIR(every_kind_of_memory)
{
    static uint64_t statics[2][REGION / 8];
    uint64_t on_the_stack[REGION / 8];
    int file = memfd_create("registered", MFD_CLOEXEC);

    OK(ftruncate(file, REGION));
    connect_sides(s);
    exercise_memory(s, "stack", on_the_stack);
    exercise_memory(s, "static", statics[s->requester]);
    exercise_memory(s, "heap", malloc(REGION));
    exercise_memory(s, "shared file", mmap(NULL, REGION, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
    exercise_memory(s, "private file", mmap(NULL, REGION, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0));
    exercise_memory(s, "part of another region", s->buffer + 4088);
}

PAIR(regions_with_their_own_addresses)
{
    const uint64_t iovas[] = { 0, 0x10000, 0xffff800000000000 };

    connect_sides(s);
    FOR_EACH(iova, iovas) {
        note("iova %#llx", (unsigned long long)*iova);
        exercise(s, MADE(ibv_reg_mr_iova(s->pd, s->buffer + 8192, REGION, *iova, ALL_RIGHTS)), *iova);
    }
    note("zero-based");
    exercise(s, MADE(ibv_reg_mr(s->pd, s->buffer + 8192, REGION, ALL_RIGHTS | IBV_ACCESS_ZERO_BASED)), 0);
}

PAIR(optional_access_flags_are_accepted)
{
    connect_sides(s);
    exercise(s, MADE(ibv_reg_mr(s->pd, s->buffer, REGION, ALL_RIGHTS | IBV_ACCESS_RELAXED_ORDERING)),
             (uintptr_t)s->buffer);
}

PAIR(undumpable_processes)
{
    OK(prctl(PR_SET_DUMPABLE, 0));
    connect_sides(s);
    exercise_memory(s, "buffer", s->buffer);
    pass_message(s, MiB, 1);
}

PAIR(read_only_memory)
{
    uint8_t *memory = map_zeroes(REGION);

    fill(memory, REGION, 1);
    OK(mprotect(memory, REGION, PROT_READ));
    struct ibv_mr *mr = MADE(ibv_reg_mr(s->pd, memory, REGION, IBV_ACCESS_REMOTE_READ));
    const struct region source = share(s, memory, mr->rkey);

    connect_sides(s);
    if (s->requester) {
        perform(s, IBV_WR_RDMA_READ, .length = REGION, .target = &source);
        perform(s, IBV_WR_RDMA_WRITE, .sges = &(struct ibv_sge){ (uintptr_t)memory, REGION, mr->lkey },
                .sge_count = 1);
    }
    meet(s);
    check_pattern(s->buffer, REGION, 1);
    OK(ibv_dereg_mr(mr));
}

SOLO(bad_registrations)
{
    const size_t page = getpagesize();
    uint8_t *pages = map_zeroes(5 * page);

    NOT_MADE(ibv_reg_mr(s->pd, pages, page, IBV_ACCESS_REMOTE_WRITE), EINVAL);
    NOT_MADE(ibv_reg_mr(s->pd, pages, page, IBV_ACCESS_REMOTE_ATOMIC), EINVAL);
    explained("ibv_reg_mr|LOCAL_WRITE");
    NOT_MADE(ibv_reg_mr(s->pd, pages, page, 1 << 15), EINVAL);
    NOT_MADE(ibv_reg_mr(s->pd, pages, SIZE_MAX - 100, ALL_RIGHTS), EINVAL);
    NOT_MADE(ibv_reg_mr_iova(s->pd, pages, page, 0x10008, ALL_RIGHTS), EINVAL);
    explained("ibv_reg_mr|iova|page");

    /* An empty region is refused only where it touches no page. */
    NOT_MADE(ibv_reg_mr(s->pd, pages, 0, ALL_RIGHTS), EINVAL);
    struct ibv_mr *empty = MADE(ibv_reg_mr(s->pd, pages + 16, 0, ALL_RIGHTS));
    empty->handle ^= 0x10000;
    EQUAL(ibv_dereg_mr(empty), ENOENT);
    empty->handle ^= 0x10000;
    OK(ibv_dereg_mr(empty));

    OK(mprotect(pages + page, page, PROT_READ));
    NOT_MADE(ibv_reg_mr(s->pd, pages, 3 * page, IBV_ACCESS_LOCAL_WRITE), EFAULT);
    explained("ibv_reg_mr|read-only");
    OK(mprotect(pages + page, page, PROT_NONE));
    NOT_MADE(ibv_reg_mr(s->pd, pages, 3 * page, 0), EFAULT);
    OK(munmap(pages + 3 * page, page));
    NOT_MADE(ibv_reg_mr(s->pd, pages + 2 * page, 3 * page, 0), EFAULT);
    NOT_MADE(ibv_reg_mr(s->pd, NULL, page, 0), EFAULT);
    explained("ibv_reg_mr|mapped");
}

/* An adapter would go on using the pinned pages. Whatever happens here, neither process may crash. */
PAIR(memory_unmapped_while_registered)
{
    static const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
                                                  IBV_WR_ATOMIC_FETCH_AND_ADD };
    uint8_t *memory = lone_page();
    struct ibv_mr *mr = MADE(ibv_reg_mr(s->pd, memory, 64, ALL_RIGHTS));
    const struct region target = share(s, memory, mr->rkey);

    connect_sides(s);
    OK(munmap(memory, getpagesize()));
    FOR_EACH(opcode, opcodes) {
        meet(s);
        if (s->requester) {
            post(s, *opcode, .length = 8, .target = &target);
            expect_send(s, 0, IBV_WC_SUCCESS);
            expect_hazard("%s|unmapped|[stale-key]", s->local.name);
        }
        reconnect(s);
    }
    pass_message(s, 100, 1);
    OK(ibv_dereg_mr(mr));
    allow_events();
}

/* Writes until one fails, and returns how. */
static enum ibv_wc_status write_until_refused(struct side *s, struct region target, uint32_t length)
{
    struct ibv_wc wc;

    fill(s->buffer, length, 1);
    SPIN_UNTIL((post(s, IBV_WR_RDMA_WRITE, .length = length, .target = &target),
                wc = next_completion(s, s->send_cq), wc.status != IBV_WC_SUCCESS))
        ;
    return wc.status;
}

/* Ends the requester's access in the middle of a stream of writes. What is cleared then must stay clear. */
static void revoke_during_writes(struct side *s, void (*revoke)(struct side *, struct ibv_mr **),
                                 enum ibv_wc_status status, const char *why)
{
    give_up_quickly(s);
    for (unsigned round = 0; round < 20; round++) {
        const uint32_t length = round % 4 ? MiB : 64;
        struct ibv_mr *mr = MADE(ibv_reg_mr(s->pd, s->buffer, length, ALL_RIGHTS));
        const struct region target = share(s, s->buffer, mr->rkey);

        connect_sides(s);
        if (s->requester) {
            EQUAL(write_until_refused(s, target, length), status);
            explained("%s|%s", s->local.name, why);
            meet(s);
        } else {
            WAIT_UNTIL(((volatile uint8_t *)s->buffer)[length - 1]);
            sleep_ms(random_below(100) / 100.0);
            revoke(s, &mr);
            /* From the end, which a copy still in flight would reach last. */
            for (uint32_t end = length; end; end -= 64)
                memset(s->buffer + end - 64, 0, 64);
            meet(s);
            check_zero(s->buffer, length);
        }
        if (mr)
            OK(ibv_dereg_mr(mr));
        if (s->qp)
            destroy_qp(s);
    }
}

static void deregister(struct side *s, struct ibv_mr **mr)
{
    (void)s;
    OK(ibv_dereg_mr(*mr));
    *mr = NULL;
}

static void destroy(struct side *s, struct ibv_mr **mr)
{
    (void)mr;
    destroy_qp(s);
}

static void reset(struct side *s, struct ibv_mr **mr)
{
    (void)mr;
    move_to(s, IBV_QPS_RESET);
}

PAIR(nothing_lands_after_dereg_mr)
{
    revoke_during_writes(s, deregister, IBV_WC_REM_ACCESS_ERR, "deregistered");
}

PAIR(nothing_lands_after_destroy_qp)
{
    revoke_during_writes(s, destroy, IBV_WC_RETRY_EXC_ERR, "has no QP");
}

PAIR(nothing_lands_after_a_reset)
{
    revoke_during_writes(s, reset, IBV_WC_RETRY_EXC_ERR, "state RESET");
}

/* A completed send may be copied out late, but not after its memory has been given back. */
SOLO(no_receive_lands_after_dereg_mr)
{
    struct side *receiver = side_beside(s);
    struct ibv_mr *mr = MADE(ibv_reg_mr(s->pd, s->buffer + MiB, 100, ALL_RIGHTS));

    connect_locally(s, receiver);
    OK(try_post_recv(receiver, 0, &(struct ibv_sge){ (uintptr_t)mr->addr, 100, mr->lkey }, 1));
    fill(s->buffer, 100, 1);
    perform(s, IBV_WR_SEND, .length = 100);
    OK(ibv_dereg_mr(mr));
    check_pattern(s->buffer + MiB, 100, 1);
    memset(s->buffer + MiB, 0, 100);
    expect_recv(receiver, 0, IBV_WC_SUCCESS);
    check_zero(s->buffer + MiB, 100);
    close_side(receiver);
}

/* Far from where any loader or allocator puts things, so that it is free both before and after exec. */
static uint8_t *const fixed_address = (uint8_t *)0x2000000000;

static struct ibv_mr *register_fixed_address(struct side *s)
{
    CHECK(mmap(fixed_address, MiB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE,
               -1, 0) == fixed_address);
    return MADE(ibv_reg_mr(s->pd, fixed_address, MiB, ALL_RIGHTS));
}

PEER(before_exec)
{
    share(s, fixed_address, register_fixed_address(s)->rkey);
    connect_sides(s);
    if (hear(s))
        WAIT_UNTIL(*(volatile uint8_t *)fixed_address);
    become_peer(s, "after_exec");
}

/* The same process id, the same address and the same steps as before, but nobody was told the key. */
PEER(after_exec)
{
    struct ibv_mr *mr = register_fixed_address(s);

    create_qp(s);
    meet(s);
    meet(s);
    check_zero(fixed_address, MiB);
    OK(ibv_dereg_mr(mr));
}

SOLO(nothing_lands_after_exec)
{
    for (int round = 0; round < 6; round++) {
        struct side *peer = start_peer(s, far_host(0), "before_exec");
        const struct region target = share(peer, NULL, 0);
        const bool during_the_exec = round % 2;

        give_up_quickly(peer);
        connect_sides(peer);
        if (!during_the_exec)
            perform(peer, IBV_WR_RDMA_WRITE, .length = 8, .target = &target);
        tell(peer, during_the_exec);
        if (!during_the_exec)
            meet(peer);
        EQUAL(write_until_refused(peer, target, round < 2 ? 8 : MiB), IBV_WC_RETRY_EXC_ERR);
        explained("%s|QP %#x", peer->local.name, peer->remote.qpn);
        if (during_the_exec)
            meet(peer);
        meet(peer);
        finish_peer(peer);
    }
}

/* `s` has one CQ, two sends that wait, and a message that it has not polled, whose buffer is gone. */
static void end_sends_after_unmapping(struct side *s, bool by_flushing)
{
    struct side *other = side_beside(s);
    uint8_t *memory = lone_page();
    struct ibv_mr *mr = MADE(ibv_reg_mr(s->pd, memory, 64, ALL_RIGHTS));
    struct ibv_sge sge = { (uintptr_t)memory, 64, mr->lkey };

    s->send_cq = s->recv_cq = create_cq(s, 16);
    connect_locally(s, other);
    for (int id = 0; id < 2; id++)
        post(s, IBV_WR_SEND, .id = id, .length = 8);
    OK(try_post_recv(s, 2, &sge, 1));
    perform(other, IBV_WR_SEND, .length = 64);
    OK(munmap(memory, getpagesize()));
    for (int id = 0; !by_flushing && id < 2; id++) {
        post_recv(other, id, MiB, 8);
        expect_recv(other, id, IBV_WC_SUCCESS);
    }
    move_to(s, IBV_QPS_ERR);
    for (int left = 3; left; left--)
        next_completion(s, s->send_cq);
    OK(ibv_dereg_mr(mr));
    close_side(other);
}

/* Programs free their buffers and flush, in either order. */
SOLO(flush_after_a_receive_buffer_is_unmapped)
{
    end_sends_after_unmapping(s, true);
}

SOLO(sends_resume_after_a_receive_buffer_is_unmapped)
{
    end_sends_after_unmapping(s, false);
}

PAIR(null_region)
{
    static const uint32_t lengths[] = { 64, 64 * KiB, MiB };

    connect_sides(s);
    struct ibv_mr *null = MADE(ibv_alloc_null_mr(s->pd));

    CHECK(!null->addr && null->length == SIZE_MAX);
    FOR_EACH(length, lengths) {
        /* The address is ignored, whether or not it is that of memory. */
        struct ibv_sge nowhere = { (uintptr_t)s->buffer, *length, null->lkey };
        struct ibv_sge parts[] = { { 0, *length - 8, null->lkey }, sge_at(s, MiB, 8) };

        fill(s->buffer, *length, s->requester);
        if (!s->requester)
            OK(try_post_recv(s, 0, parts, 2));
        meet(s);
        if (s->requester) {
            perform(s, IBV_WR_SEND, .length = *length);
            perform(s, IBV_WR_RDMA_READ, .sges = &nowhere, .sge_count = 1);
            perform(s, IBV_WR_RDMA_WRITE, .sges = &nowhere, .sge_count = 1);
            check_pattern(s->buffer, *length, 1);
        } else {
            EQUAL(expect_recv(s, 0, IBV_WC_SUCCESS).byte_len, *length);
            EQUAL(s->buffer[MiB], pattern_byte(*length - 8, 1));
        }
        meet(s);
        if (!s->requester)
            check_zero(s->buffer, *length);
    }
    OK(ibv_dereg_mr(null));
}

SOLO(null_region_is_only_local)
{
    connect_locally(s, s);
    struct ibv_mr *null = MADE(ibv_alloc_null_mr(s->pd));

    FAILS(ibv_rereg_mr(null, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, ALL_RIGHTS), EINVAL);
    post(s, IBV_WR_RDMA_READ, .length = 8, .target = &(struct region){ 0, null->lkey });
    expect_send(s, 0, IBV_WC_REM_ACCESS_ERR);
    explained("%s|does not grant", s->local.name);
    allow_events();
    OK(ibv_dereg_mr(null));
}
