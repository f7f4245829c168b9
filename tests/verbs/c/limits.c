/* The limits and answers of Linux with an mlx5 adapter, and those of a lenient device. */
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

#include "../../support/c/lib/case.h"

/* Makes and destroys a QP. Returns 0 and what it was granted, or an errno. */
static int try_capacity(struct side *s, enum ibv_qp_type type, uint64_t operations, struct ibv_qp_cap *cap)
{
    struct ibv_qp_init_attr_ex init = {
        .send_cq = s->send_cq,
        .recv_cq = s->send_cq,
        .cap = *cap,
        .qp_type = type,
        .pd = s->pd,
        .comp_mask = IBV_QP_INIT_ATTR_PD | (operations ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
        .send_ops_flags = operations,
    };
    struct ibv_qp *qp = ibv_create_qp_ex(s->context, &init);

    if (!qp)
        return errno;
    *cap = init.cap;
    return ibv_destroy_qp(qp);
}

#define CAP(...) (&(struct ibv_qp_cap){ __VA_ARGS__ })

/* These searches must leave no failure in the log. */
SOLO(inline_data_depends_on_the_operations)
{
    const struct {
        uint64_t operations;
        enum ibv_qp_type type;
        uint32_t most;
    } kinds[] = {
        { 0, IBV_QPT_RC, 828 },
        { 0, IBV_QPT_UC, 828 },
        { 0, IBV_QPT_UD, 956 },
        { IBV_QP_EX_WITH_SEND, IBV_QPT_RC, 1004 },
        { IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE, IBV_QPT_RC, 988 },
        { IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD, IBV_QPT_RC, 972 },
        { IBV_QP_EX_WITH_LOCAL_INV, IBV_QPT_RC, 828 },
    };

    s->send_cq = create_cq(s, 1);
    FOR_EACH(kind, kinds) {
        const uint32_t most = is_lenient() ? 1024 : kind->most;

        note("a limit of %u", most);
        OK(try_capacity(s, kind->type, kind->operations, CAP(1, 1, 1, 1, most)));
        EQUAL(try_capacity(s, kind->type, kind->operations, CAP(1, 1, 1, 1, most + 1)), EINVAL);
        EQUAL(try_capacity(s, kind->type, kind->operations, CAP(1, 1, 1, 1, UINT32_MAX)), EINVAL);
    }
    logged("search for a limit|ibv_create_qp|max_inline_data is %s", is_lenient() ? "1,025" : "829");
}

SOLO(send_queue_is_counted_in_blocks)
{
    struct ibv_device_attr device;

    OK(ibv_query_device(s->context, &device));
    const uint32_t wr = device.max_qp_wr, sge = device.max_sge;

    s->send_cq = create_cq(s, 1);
    if (is_lenient()) {
        OK(try_capacity(s, IBV_QPT_RC, 0, CAP(wr, wr, sge, sge, 1024)));
        return;
    }
    EQUAL(try_capacity(s, IBV_QPT_RC, 0, CAP(wr / 4 + 1, 1, 1, 1, 0)), EINVAL);
    explained("ibv_create_qp|max_send_wr is 8,193|8,192|64 bytes");
    OK(try_capacity(s, IBV_QPT_RC, 0, CAP(wr / 4, wr, 4, sge, 60)));
    EQUAL(try_capacity(s, IBV_QPT_RC, 0, CAP(wr / 4, 1, 5, 1, 0)), EINVAL);
    EQUAL(try_capacity(s, IBV_QPT_RC, 0, CAP(wr / 4, 1, 1, 1, 61)), EINVAL);
    OK(try_capacity(s, IBV_QPT_UD, 0, CAP(wr / 2, 1, 1, 1, 0)));
    EQUAL(try_capacity(s, IBV_QPT_UD, 0, CAP(wr / 2 + 1, 1, 1, 1, 0)), EINVAL);
    OK(try_capacity(s, IBV_QPT_RC, IBV_QP_EX_WITH_RDMA_WRITE, CAP(wr, 1, 2, 1, 0)));
}

SOLO(granted_capacities)
{
    const struct {
        struct ibv_qp_cap asked, mlx5, lenient;
    } rows[] = {
        { { 1, 1, 1, 1, 0 }, { 1, 4, 1, 1, 60 }, { 1, 1, 1, 1, 0 } },
        { { 100, 100, 1, 3, 220 }, { 146, 128, 1, 4, 252 }, { 128, 128, 1, 3, 220 } },
        { { 5, 0, 0, 1, 0 }, { 5, 0, 0, 1, 0 }, { 8, 0, 1, 1, 0 } },
    };

    s->send_cq = create_cq(s, 1);
    FOR_EACH(row, rows) {
        struct ibv_qp_cap got = row->asked;

        OK(try_capacity(s, IBV_QPT_RC, 0, &got));
        note("got %u, %u, %u, %u, %u", got.max_send_wr, got.max_recv_wr, got.max_send_sge, got.max_recv_sge,
             got.max_inline_data);
        OK(memcmp(&got, is_lenient() ? &row->lenient : &row->mlx5, sizeof(got)));
    }
}

/* A program that dies of its first refusal, or of one for a new reason, must have a failure to show for it.
 */
SOLO(refusals_outside_a_search_are_failures)
{
    connect_locally(s, s);
    EQUAL(try_capacity(s, IBV_QPT_RC, 0, CAP(1, 1, 1, 1, 4096)), EINVAL);
    explained("ibv_create_qp|max_inline_data is 4,096");
    EQUAL(try_capacity(s, IBV_QPT_RC, 0, CAP(1, 1, 1, 1, 2048)), EINVAL);
    logged("ibv_create_qp|max_inline_data is 2,048");
    EQUAL(try_capacity(s, IBV_QPT_RC, 0, CAP(1, 1, 99, 1, 0)), EINVAL);
    explained("ibv_create_qp|max_send_sge is 99");
    /* A QP that has been used was no trial. */
    destroy_qp(s);
    EQUAL(try_capacity(s, IBV_QPT_RC, 0, CAP(1, 1, 98, 1, 0)), EINVAL);
    explained("ibv_create_qp|max_send_sge is 98");
}

/* Returns whether the capability counted for anything. Those of a nested user namespace do not. */
static bool set_capability(int capability, bool is_wanted)
{
    struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
    struct __user_cap_data_struct sets[2];
    struct stat user_namespace;

    OK(syscall(SYS_capget, &header, sets));
    sets->effective &= ~(1u << capability);
    sets->effective |= is_wanted ? sets->permitted & 1u << capability : 0;
    OK(syscall(SYS_capset, &header, sets));
    OK(stat("/proc/self/ns/user", &user_namespace));
    return sets->effective & 1u << capability && user_namespace.st_ino == 0xeffffffd;
}

SOLO(controlled_qkey_needs_a_capability)
{
    const int attributes = required_attributes(s->type, IBV_QPS_INIT);

    create_qp(s);
    s->attr.qkey = 0x80010000;
    set_capability(CAP_NET_RAW, false);
    EQUAL(try_modify(s, IBV_QPS_INIT, attributes), is_lenient() ? 0 : EPERM);
    if (!is_lenient())
        explained("%s|Q_Key 0x80010000|CAP_NET_RAW", s->local.name);
    if (set_capability(CAP_NET_RAW, true))
        OK(try_modify(s, IBV_QPS_INIT, attributes));
}

/* Run on a fabric whose adapters have two ports. */
SOLO(address_names_the_other_port)
{
    create_qp(s);
    aim_at(s, &s->local);
    move_to(s, IBV_QPS_INIT);
    s->attr.ah_attr.port_num = 2;
    EQUAL(try_modify(s, IBV_QPS_RTR, required_attributes(s->type, IBV_QPS_RTR)), is_lenient() ? 0 : EINVAL);
    if (!is_lenient())
        explained("%s|ah_attr.port_num is 2|port, 1", s->local.name);
}

static void expect_registration(struct side *s, void *memory, size_t length, int access, int error)
{
    CHECK(memory != MAP_FAILED);
    if (error && !is_lenient())
        NOT_MADE(ibv_reg_mr(s->pd, memory, length, access), error);
    else
        OK(ibv_dereg_mr(MADE(ibv_reg_mr(s->pd, memory, length, access))));
}

static void *map_file(int file, size_t length, int sharing)
{
    return mmap(NULL, length, PROT_READ | PROT_WRITE, sharing | (file < 0 ? MAP_ANONYMOUS : 0), file, 0);
}

SOLO(files_that_cannot_be_pinned)
{
    const size_t page = getpagesize();
    char path[] = "/var/tmp/softib-XXXXXX";
    const int on_disk = mkstemp(path), in_memory = memfd_create("short", MFD_CLOEXEC);
    const int segment = shmget(IPC_PRIVATE, page, 0600);
    struct statfs system;

    OK(unlink(path));
    OK(ftruncate(on_disk, page));
    OK(fstatfs(on_disk, &system));
    const int refusal = system.f_type == TMPFS_MAGIC ? 0 : EFAULT;
    void *shared = map_file(on_disk, page, MAP_SHARED), *attached = shmat(segment, NULL, 0);

    OK(shmctl(segment, IPC_RMID, NULL));
    expect_registration(s, shared, page, ALL_RIGHTS, refusal);
    expect_registration(s, shared, page, IBV_ACCESS_REMOTE_READ, 0);
    expect_registration(s, shared, page, ALL_RIGHTS | IBV_ACCESS_ON_DEMAND, 0);
    expect_registration(s, map_file(on_disk, page, MAP_PRIVATE), page, ALL_RIGHTS, 0);
    expect_registration(s, map_file(-1, page, MAP_SHARED), page, ALL_RIGHTS, 0);
    expect_registration(s, attached, page, ALL_RIGHTS, 0);

    OK(ftruncate(in_memory, 100));
    shared = map_file(in_memory, 2 * page, MAP_SHARED);
    expect_registration(s, shared, page, ALL_RIGHTS, 0);
    expect_registration(s, shared, page + 1, 0, EFAULT);
    expect_registration(s, map_file(on_disk, 2 * page, MAP_PRIVATE), 2 * page, ALL_RIGHTS, EFAULT);
    if (!is_lenient())
        explained("ibv_reg_mr|past the end|ftruncate");
    if (!is_lenient() && refusal)
        explained("ibv_reg_mr|file on disk|/dev/shm");
}

/* Run with a limit of 3 MiB, of which the side's buffer takes 2. */
SOLO(regions_count_against_the_lock_limit)
{
    struct ibv_pd *other = MADE(ibv_alloc_pd(open_device("hca0")));
    uint8_t *memory = map_zeroes(4 * MiB);

    /* The same length touches one more page. */
    NOT_MADE(ibv_reg_mr(other, memory + 1, MiB, 0), ENOMEM);
    explained("ibv_reg_mr|has locked 2,048 KiB|--memlock allows 3,072 KiB|Raise");
    struct ibv_mr *rest = MADE(ibv_reg_mr(other, s->buffer, MiB, 0));

    NOT_MADE(ibv_reg_mr(s->pd, s->buffer, 1, 0), ENOMEM);
    OK(ibv_dereg_mr(MADE(ibv_reg_mr(s->pd, memory, 4 * MiB, IBV_ACCESS_ON_DEMAND))));
    OK(ibv_rereg_mr(rest, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, ALL_RIGHTS));
    EQUAL(ibv_rereg_mr(rest, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, memory, 1, 0), IBV_REREG_MR_ERR_CMD);
    EQUAL(errno, ENOMEM);

    const pid_t child = fork();

    if (!child) {
        MADE(ibv_reg_mr(MADE(ibv_alloc_pd(open_device("hca0"))), memory, 3 * MiB, 0));
        _exit(0);
    }
    expect_exit_success(child);

    /* Closing a device releases what it still has. */
    OK(ibv_close_device(other->context));
    rest = MADE(ibv_reg_mr(s->pd, memory, MiB / 2, 0));
    OK(ibv_rereg_mr(rest, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, memory, MiB / 4, 0));
    OK(ibv_dereg_mr(MADE(ibv_reg_mr(s->pd, memory, 3 * MiB / 4, 0))));
    OK(ibv_dereg_mr(rest));
}

/* With the same limit. */
SOLO(queues_count_against_the_lock_limit)
{
    NOT_MADE(ibv_create_cq(s->context, 16384, NULL, NULL, 0), ENOMEM);
    explained("ibv_create_cq|the CQ would lock 2,048 KiB");
    OK(ibv_destroy_cq(MADE(ibv_create_cq(s->context, 16383, NULL, NULL, 0))));
    s->send_cq = create_cq(s, 1);
    EQUAL(ibv_resize_cq(s->send_cq, 16383), ENOMEM);
    EQUAL(try_capacity(s, IBV_QPT_RC, 0, CAP(4096, 1, 1, 1, 0)), ENOMEM);
    explained("ibv_create_qp|the QP would lock");
    NOT_MADE(ibv_create_srq(s->pd, &(struct ibv_srq_init_attr){ .attr = { 16384, 1, 0 } }), ENOMEM);
    explained("ibv_create_srq|the SRQ would lock");
    /* Each of these takes half of what is left. */
    for (int i = 0; i < 3; i++) {
        OK(try_capacity(s, IBV_QPT_RC, 0, CAP(2048, 1, 1, 1, 0)));
        OK(ibv_destroy_srq(
            MADE(ibv_create_srq(s->pd, &(struct ibv_srq_init_attr){ .attr = { 4096, 1, 0 } }))));
        OK(ibv_resize_cq(s->send_cq, 8191));
        OK(ibv_resize_cq(s->send_cq, 1));
    }
}

/* Run with --memlock inherit. */
SOLO(inherited_lock_limit)
{
    struct rlimit limit;

    OK(getrlimit(RLIMIT_MEMLOCK, &limit));
    set_capability(CAP_IPC_LOCK, false);
    OK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ 0, limit.rlim_max }));
    NOT_MADE(ibv_reg_mr(s->pd, s->buffer, 1, 0), EPERM);
    OK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ 3 * MiB, limit.rlim_max }));
    OK(ibv_dereg_mr(MADE(ibv_reg_mr(s->pd, s->buffer, MiB, 0))));
    NOT_MADE(ibv_reg_mr(s->pd, s->buffer, 2 * MiB, 0), ENOMEM);
    explained("ibv_reg_mr|ENOMEM|ulimit -l unlimited");
    if (set_capability(CAP_IPC_LOCK, true))
        OK(ibv_dereg_mr(MADE(ibv_reg_mr(s->pd, s->buffer, 2 * MiB, 0))));
}

#define OLD_BYTE 0x11u
#define UNWRITTEN(s) (0x01010101u * (setting("TEST_STRICT", 0) ? 0x5a : (s)->extended ? 0 : OLD_BYTE))

/* Polls into a used structure, or reads the same fields of an extended CQ whatever the status. */
static struct ibv_wc poll_all_fields(struct side *s, struct ibv_cq *cq, enum ibv_wc_status status)
{
    struct ibv_cq_ex *ex = (struct ibv_cq_ex *)cq;
    struct ibv_wc wc;

    memset(&wc, OLD_BYTE, sizeof(wc));
    if (s->extended) {
        WAIT_UNTIL(!ibv_start_poll(ex, &(struct ibv_poll_cq_attr){ 0 }));
        wc = (struct ibv_wc){ .status = ex->status,
                              .opcode = ibv_wc_read_opcode(ex),
                              .vendor_err = ibv_wc_read_vendor_err(ex),
                              .byte_len = ibv_wc_read_byte_len(ex),
                              .imm_data = ibv_wc_read_imm_data(ex),
                              .qp_num = ibv_wc_read_qp_num(ex),
                              .wc_flags = ibv_wc_read_wc_flags(ex) };
        ibv_end_poll(ex);
    } else {
        WAIT_UNTIL(ibv_poll_cq(cq, 1, &wc) == 1);
    }
    check_status(&wc, status);
    EQUAL(wc.qp_num, s->local.qpn);
    EQUAL(wc.wc_flags, 0);
    return wc;
}

#define ONLY_IF_LENIENT(field, value) EQUAL(field, is_lenient() ? (value) : UNWRITTEN(s))

SOLO(completions_lack_the_fields_that_mean_nothing)
{
    struct ibv_wc wc;

    connect_locally(s, s);
    post_recv(s, 0, MiB, 100);
    post(s, IBV_WR_SEND, .length = 50);
    wc = poll_all_fields(s, s->send_cq, IBV_WC_SUCCESS);
    EQUAL(wc.opcode, IBV_WC_SEND);
    ONLY_IF_LENIENT(wc.byte_len, 50);
    ONLY_IF_LENIENT(wc.vendor_err, 0);
    wc = poll_all_fields(s, s->recv_cq, IBV_WC_SUCCESS);
    CHECK(wc.opcode == IBV_WC_RECV && wc.byte_len == 50);
    ONLY_IF_LENIENT(wc.imm_data, 0);

    post(s, IBV_WR_RDMA_WRITE, .length = 60, .remote_offset = MiB);
    ONLY_IF_LENIENT(poll_all_fields(s, s->send_cq, IBV_WC_SUCCESS).byte_len, 60);
    post(s, IBV_WR_RDMA_READ, .length = 70, .remote_offset = MiB);
    EQUAL(poll_all_fields(s, s->send_cq, IBV_WC_SUCCESS).byte_len, 70);
    post_recv(s, 0, MiB, 100);
    post(s, IBV_WR_SEND_WITH_IMM, .length = 50);
    EQUAL(expect_send(s, 0, IBV_WC_SUCCESS).wc_flags, is_lenient() ? 0 : IBV_WC_WITH_IMM);
    expect_recv(s, 0, IBV_WC_SUCCESS);

    post_recv(s, 0, MiB, 100);
    move_to(s, IBV_QPS_ERR);
    wc = poll_all_fields(s, s->recv_cq, IBV_WC_WR_FLUSH_ERR);
    ONLY_IF_LENIENT(wc.opcode, IBV_WC_RECV);
    ONLY_IF_LENIENT(wc.byte_len, 0);
    EQUAL(wc.vendor_err, 0);
}
