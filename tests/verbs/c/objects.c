/* The device, its limits, and the lifetimes of its objects. */
#include <fcntl.h>

#include "../../support/c/lib/case.h"

SOLO(device_describes_itself)
{
    struct ibv_device_attr_ex extended;
    struct ibv_device_attr device;
    struct ibv_port_attr port;
    struct ibv_gid_entry entry;
    union ibv_gid gid;
    __be16 pkey;

    OK(ibv_query_device(s->context, &device));
    OK(ibv_query_device_ex(s->context, NULL, &extended));
    EQUAL(extended.orig_attr.max_qp, device.max_qp);
    EQUAL(s->context->device->node_type, IBV_NODE_CA);
    EQUAL(s->context->device->transport_type, IBV_TRANSPORT_IB);
    CHECK(device.node_guid && device.node_guid == ibv_get_device_guid(s->context->device));
    EQUAL(device.phys_port_cnt, 1);
    CHECK(device.atomic_cap != IBV_ATOMIC_NONE);
    CHECK(device.device_cap_flags & IBV_DEVICE_MEM_WINDOW);
    CHECK(device.device_cap_flags & IBV_DEVICE_MEM_WINDOW_TYPE_2B);

    OK(ibv_query_port(s->context, 1, &port));
    EQUAL(port.state, IBV_PORT_ACTIVE);
    EQUAL(port.link_layer, IBV_LINK_LAYER_INFINIBAND);
    EQUAL(port.active_mtu, IBV_MTU_4096);
    /* 4x EDR. */
    EQUAL(port.active_width, 2);
    EQUAL(port.active_speed, 32);
    CHECK(port.lid && port.sm_lid && port.lid != port.sm_lid);
    EQUAL(ibv_query_port(s->context, 0, &port), EINVAL);
    EQUAL(ibv_query_port(s->context, 2, &port), EINVAL);
    explained("ibv_query_port|port 2");

    OK(ibv_query_gid(s->context, 1, 0, &gid));
    EQUAL(be64toh(gid.global.subnet_prefix), 0xfe80000000000000);
    CHECK(gid.global.interface_id);
    OK(ibv_query_gid_ex(s->context, 1, 0, &entry, 0));
    EQUAL(entry.gid_type, IBV_GID_TYPE_IB);
    OK(ibv_query_pkey(s->context, 1, 0, &pkey));
    EQUAL(be16toh(pkey), 0xffff);
    EQUAL(ibv_get_pkey_index(s->context, 1, pkey), 0);
}

SOLO(objects_in_use_cannot_be_destroyed)
{
    s->channel = MADE(ibv_create_comp_channel(s->context));
    create_srq(s, 4);
    connect_locally(s, s);
    EQUAL(ibv_destroy_cq(s->send_cq), EBUSY);
    EQUAL(ibv_destroy_cq(s->recv_cq), EBUSY);
    explained("ibv_destroy_cq|QP");
    EQUAL(ibv_destroy_srq(s->srq), EBUSY);
    explained("ibv_destroy_srq|QP");
    EQUAL(ibv_destroy_comp_channel(s->channel), EBUSY);
    EQUAL(ibv_dealloc_pd(s->pd), EBUSY);
    explained("ibv_dealloc_pd");
    pass_locally(s, s, 100, 1);
}

SOLO(each_kind_of_object_holds_its_domain)
{
    struct ibv_pd *pd = MADE(ibv_alloc_pd(s->context));

#define HOLDS(make, destroy)              \
    do {                                  \
        void *object = MADE(make);        \
        EQUAL(ibv_dealloc_pd(pd), EBUSY); \
        OK(destroy(object));              \
    } while (0)
    connect_locally(s, s);
    HOLDS(ibv_reg_mr(pd, s->buffer, 8, 0), ibv_dereg_mr);
    HOLDS(ibv_alloc_mw(pd, IBV_MW_TYPE_1), ibv_dealloc_mw);
    HOLDS(ibv_create_ah(pd, &s->attr.ah_attr), ibv_destroy_ah);
    HOLDS(ibv_create_srq(pd, &(struct ibv_srq_init_attr){ .attr = { 4, 1, 0 } }), ibv_destroy_srq);
    HOLDS(ibv_create_qp(pd, (struct ibv_qp_init_attr *)&s->init), ibv_destroy_qp);
    explained("ibv_dealloc_pd");
    OK(ibv_dealloc_pd(pd));
}

static struct ibv_qp *try_create_qp(struct side *s, struct ibv_qp_cap cap)
{
    struct ibv_qp_init_attr init = {
        .send_cq = s->send_cq, .recv_cq = s->send_cq, .cap = cap, .qp_type = s->type
    };
    struct ibv_qp *qp = ibv_create_qp(s->pd, &init);

    CHECK(!qp || (init.cap.max_send_wr >= cap.max_send_wr && init.cap.max_recv_wr >= cap.max_recv_wr &&
                  init.cap.max_send_sge >= cap.max_send_sge && init.cap.max_recv_sge >= cap.max_recv_sge));
    return qp;
}

static struct ibv_srq *try_create_srq(struct side *s, uint32_t max_wr, uint32_t max_sge)
{
    return ibv_create_srq(s->pd, &(struct ibv_srq_init_attr){ .attr = { max_wr, max_sge, 0 } });
}

/* Each advertised size can be had, and one more cannot. */
SOLO(sizes_at_the_limits)
{
    struct ibv_device_attr device;

    OK(ibv_query_device(s->context, &device));
    const uint32_t wr = device.max_qp_wr, sge = device.max_sge;
    const struct {
        struct ibv_qp_cap cap;
        const char *name;
    } excessive[] = {
        { { wr + 1, 1, 1, 1, 0 }, "max_send_wr" },   { { 1, wr + 1, 1, 1, 0 }, "max_recv_wr" },
        { { 1, 1, sge + 1, 1, 0 }, "max_send_sge" }, { { 1, 1, 1, sge + 1, 0 }, "max_recv_sge" },
        { { 1, 1, 1, 1, MiB }, "max_inline_data" },  { { UINT32_MAX, 1, 1, 1, 0 }, "max_send_wr" },
    };

    s->send_cq =
        MADE(ibv_create_cq(s->context, device.max_cqe, NULL, NULL, s->context->num_comp_vectors - 1));
    CHECK(s->send_cq->cqe >= device.max_cqe);
    NOT_MADE(ibv_create_cq(s->context, device.max_cqe + 1, NULL, NULL, 0), EINVAL);
    NOT_MADE(ibv_create_cq(s->context, 0, NULL, NULL, 0), EINVAL);
    NOT_MADE(ibv_create_cq(s->context, -1, NULL, NULL, 0), EINVAL);
    explained("ibv_create_cq|cqe");
    NOT_MADE(ibv_create_cq(s->context, 1, NULL, NULL, s->context->num_comp_vectors), EINVAL);
    explained("ibv_create_cq|vector");
    EQUAL(ibv_resize_cq(s->send_cq, device.max_cqe + 1), EINVAL);
    explained("ibv_resize_cq");

    FOR_EACH(request, excessive) {
        NOT_MADE(try_create_qp(s, request->cap), EINVAL);
        explained("ibv_create_qp|%s", request->name);
    }
    /* On mlx5, a request with that many entries takes 11 of the blocks that max_qp_wr counts. */
    const uint32_t sends = is_lenient() ? wr : wr / 11;

    OK(ibv_destroy_qp(MADE(try_create_qp(s, (struct ibv_qp_cap){ sends, wr, sge, sge, 0 }))));
    NOT_MADE(try_create_qp(s, (struct ibv_qp_cap){ sends + 1, wr, sge, sge, 0 }), EINVAL);
    OK(ibv_destroy_qp(MADE(try_create_qp(s, (struct ibv_qp_cap){ 1, 0, 1, 0, 0 }))));
    OK(ibv_destroy_qp(MADE(try_create_qp(s, (struct ibv_qp_cap){ 0, 1, 0, 1, 0 }))));

    NOT_MADE(try_create_srq(s, device.max_srq_wr + 1, 1), EINVAL);
    explained("ibv_create_srq|max_wr");
    NOT_MADE(try_create_srq(s, 1, device.max_srq_sge + 1), EINVAL);
    explained("ibv_create_srq|max_sge");
    OK(ibv_destroy_srq(MADE(try_create_srq(s, device.max_srq_wr, device.max_srq_sge))));
}

SOLO(longest_scatter_list)
{
    struct ibv_device_attr device;

    OK(ibv_query_device(s->context, &device));
    struct ibv_sge from[device.max_sge], to[device.max_sge];

    s->init.cap.max_send_sge = s->init.cap.max_recv_sge = device.max_sge;
    connect_locally(s, s);
    for (int i = 0; i < device.max_sge; i++) {
        from[i] = sge_at(s, 10 * i, 10);
        to[i] = sge_at(s, MiB + 11 * i, 11);
    }
    fill(s->buffer, 10 * device.max_sge, 1);
    OK(try_post_recv(s, 0, to, device.max_sge));
    perform(s, IBV_WR_SEND, .sges = from, .sge_count = device.max_sge);
    expect_message(s, 0, MiB, 10 * device.max_sge, 1);
}

SOLO(bad_address_handles)
{
    NOT_MADE(ibv_create_ah(s->pd, &(struct ibv_ah_attr){ .dlid = 1, .port_num = 0 }), EINVAL);
    NOT_MADE(ibv_create_ah(s->pd, &(struct ibv_ah_attr){ .dlid = 1, .port_num = 2 }), EINVAL);
    explained("ibv_create_ah|port 2");
    NOT_MADE(
        ibv_create_ah(
            s->pd, &(struct ibv_ah_attr){ .dlid = 1, .port_num = 1, .is_global = 1, .grh.sgid_index = 255 }),
        EINVAL);
    explained("ibv_create_ah|sgid_index");
}

static int compare_keys(const void *a, const void *b)
{
    const uint32_t left = (*(struct ibv_mr *const *)a)->rkey, right = (*(struct ibv_mr *const *)b)->rkey;

    return (left > right) - (left < right);
}

SOLO(thousands_of_regions)
{
    static struct ibv_mr *regions[10000];

    connect_locally(s, s);
    for (size_t i = 0; i < COUNT(regions); i++)
        regions[i] = MADE(ibv_reg_mr(s->pd, s->buffer + MiB + i, 1, ALL_RIGHTS));
    fill(s->buffer, COUNT(regions), 1);
    for (size_t i = 0; i < COUNT(regions); i++)
        perform(s, IBV_WR_RDMA_WRITE, .offset = i, .length = 1,
                .target = &(struct region){ (uintptr_t)regions[i]->addr, regions[i]->rkey });
    check_pattern(s->buffer + MiB, COUNT(regions), 1);
    qsort(regions, COUNT(regions), sizeof(regions[0]), compare_keys);
    for (size_t i = 1; i < COUNT(regions); i++)
        CHECK(regions[i]->rkey != regions[i - 1]->rkey);
    FOR_EACH(region, regions)
        OK(ibv_dereg_mr(*region));
}

/* What is not there says so, and is not advertised. */
SOLO(unsupported_features)
{
    struct ibv_xrcd_init_attr xrcd = { .comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
                                       .fd = -1,
                                       .oflags = O_CREAT };
    struct ibv_device_attr_ex device;
    struct ibv_qp_init_attr_ex init;

    OK(ibv_query_device_ex(s->context, NULL, &device));
    connect_locally(s, s);

    NOT_MADE(ibv_import_device(s->context->cmd_fd), EOPNOTSUPP);
    explained("ibv_import_device");

    NOT_MADE(ibv_open_xrcd(s->context, &xrcd), EOPNOTSUPP);
    EQUAL(device.orig_attr.device_cap_flags & IBV_DEVICE_XRC, 0);
    init = s->init;
    init.qp_type = IBV_QPT_XRC_SEND;
    NOT_MADE(ibv_create_qp_ex(s->context, &init), EOPNOTSUPP);
    init.qp_type = IBV_QPT_RAW_PACKET;
    NOT_MADE(ibv_create_qp_ex(s->context, &init), EOPNOTSUPP);
    explained("ibv_create_qp");

    /* IBV_ACCESS_FLUSH_GLOBAL, which older headers lack. */
    NOT_MADE(ibv_reg_mr(s->pd, s->buffer, 8, ALL_RIGHTS | 1 << 8), EOPNOTSUPP);
}

static void use_a_device_once(struct side *s, bool tidily)
{
    struct side *user = new_side(s->host, s->type);

    open_side(user);
    user->channel = MADE(ibv_create_comp_channel(user->context));
    create_srq(user, 16);
    connect_locally(user, user);
    pass_locally(user, user, 10000, 1);
    if (tidily) {
        close_side(user);
    } else {
        OK(close(user->channel->fd));
        OK(ibv_close_device(user->context));
    }
}

SOLO(reopening_the_device_leaks_nothing)
{
    use_a_device_once(s, true);
    const struct holdings before = holdings_of(getpid());

    for (int i = 0; i < 50; i++)
        use_a_device_once(s, true);
    expect_flat("the program", getpid(), before, 8, 4 * KiB);
    /* Closing the device ends whatever is left in it. */
    for (int i = 0; i < 10; i++)
        use_a_device_once(s, false);
    WAIT_UNTIL(holdings_of(getpid()).threads <= before.threads);
    EQUAL(holdings_of(getpid()).descriptors, before.descriptors);
}

SOLO(two_contexts_of_one_process)
{
    struct side *other = new_side(s->host, s->type);

    open_side(other);
    give_up_quickly(s);
    connect_locally(s, other);
    pass_locally(s, other, 100, 1);
    pass_locally(other, s, 100 * KiB, 2);
    /* Its QP goes with it, although nobody destroyed that. */
    OK(ibv_close_device(other->context));
    post(s, IBV_WR_RDMA_WRITE, .length = 8);
    expect_send(s, 0, IBV_WC_RETRY_EXC_ERR);
    explained("%s|QP %#x", s->local.name, s->remote.qpn);
}
