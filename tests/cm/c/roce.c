/* What is particular to a RoCE port, which has no subnet administrator. */
#include "lib/id.h"

#define KERNELS_ENOTSUPP 524

PAIR(route_is_made_locally)
{
    struct rdma_cm_id *id = establish(s);
    const struct ibv_ah_attr path = attributes_of(id).ah_attr;

    EQUAL(path.is_global, 1);
    EQUAL(path.grh.sgid_index, chosen_family() == AF_INET);
    EQUAL(path.grh.hop_limit, 64);
    OK(memcmp(&path.grh.dgid, &id->route.addr.addr.ibaddr.dgid, sizeof(path.grh.dgid)));
    EQUAL(id->route.path_rec->mtu, IBV_MTU_4096);
    use_up(s, id);
}

SOLO(roce_has_only_ip_addresses)
{
    struct rdma_cm_id *id = new_id(s);
    union endpoint ipv6_group = parse_ip("ff0e::1"), unicast = own_address(s, AF_INET);

    REFUSED(try_bind(id, own_address(s, AF_IB)), ENODEV);
    OK(try_bind(id, unicast));
    FAILS(rdma_join_multicast(id, &ipv6_group.any, NULL), KERNELS_ENOTSUPP);
    explained("joins only IPv4 groups");
    REFUSED(rdma_join_multicast(id, &unicast.any, NULL), EINVAL);
    destroy_id(id);
}

PAIR(join_needs_no_administrator)
{
    struct rdma_cm_id *id = add_qp(s, bound_to(s, own_address(s, AF_INET)));
    union endpoint group = parse_ip("239.1.2.3"), mgid = parse_ip("::ffff:239.1.2.3");
    struct rdma_cm_join_mc_attr_ex attr = {
        .comp_mask = RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS,
        .join_flags = s->requester ? RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER : RDMA_MC_JOIN_FLAG_FULLMEMBER,
        .addr = &group.any,
    };
    struct side *side = side_of(id);

    /* The second round finds the group as if it had never been joined. */
    for (unsigned round = 0; round < 2; round++) {
        OK(rdma_join_multicast_ex(id, &attr, NULL));
        struct event joined = expect(id, EVENT(MULTICAST_JOIN), 0);
        const struct ibv_ah_attr route = joined.cm.param.ud.ah_attr;

        OK(memcmp(&route.grh.dgid, &mgid.v6.sin6_addr, sizeof(route.grh.dgid)));
        EQUAL(route.dlid, 0);
        EQUAL(route.grh.sgid_index, 1);
        if (round == 0)
            aim_datagrams(id, &joined);
        if (s->requester) {
            fill(side->buffer, KiB, round);
            meet(s);
            perform(side, IBV_WR_SEND, .length = KiB);
        } else {
            post_recv(side, round, 0, KiB);
            meet(s);
            expect_message(side, round, 0, KiB, round);
        }
        meet(s);
        OK(rdma_leave_multicast(id, &group.any));
    }
    destroy_id(id);
}
