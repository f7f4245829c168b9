/* Joins go to the subnet administrator, and it is the switches' tables that then deliver. */
#include "lib/id.h"

/* The group that a case joins, and the MGID that it maps to. */
static union endpoint group(struct side *s, union ibv_gid *mgid)
{
    bool is_ipoib = port_space(s) == RDMA_PS_IPOIB;
    union endpoint address = wildcard(AF_IB);

    if (chosen_family() == AF_INET) {
        inet_pton(AF_INET6, is_ipoib ? "ff12:401b:ffff::f01:203" : "ff12:4001:ffff::f01:203", mgid);
        return parse_ip("239.1.2.3");
    }
    if (chosen_family() == AF_INET6) {
        inet_pton(AF_INET6, is_ipoib ? "ff12:601b:ffff::7:9" : "ff12:6001:ffff::7:9", mgid);
        return parse_ip("ff05::7:9");
    }
    inet_pton(AF_INET6, "ff15::1234", mgid);
    memcpy(&address.ib.sib_addr, mgid, sizeof(*mgid));
    return address;
}

struct member {
    struct rdma_cm_id *id;
    union endpoint address;
    struct ibv_ah_attr route;
};

static struct member join_address(struct side *s, union endpoint address, uint32_t flags)
{
    struct rdma_cm_id *id = add_qp(s, bound_to(s, own_address(s, chosen_family())));
    struct rdma_cm_join_mc_attr_ex attr = {
        .comp_mask = RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS,
        .join_flags = flags,
        .addr = &address.any,
    };
    struct event joined;

    OK(rdma_join_multicast_ex(id, &attr, s));
    joined = expect(id, EVENT(MULTICAST_JOIN), 0);
    CHECK(joined.cm.param.ud.private_data == s);
    CHECK(joined.cm.param.ud.ah_attr.is_global && joined.cm.param.ud.ah_attr.dlid >= 0xc000);
    EQUAL(joined.cm.param.ud.qp_num, 0xffffff);
    EQUAL(joined.cm.param.ud.qkey, attributes_of(id).qkey);
    aim_datagrams(id, &joined);
    return (struct member){ id, address, joined.cm.param.ud.ah_attr };
}

static struct member join(struct side *s, uint32_t flags)
{
    union ibv_gid mgid;
    struct member member = join_address(s, group(s, &mgid), flags);

    OK(memcmp(&member.route.grh.dgid, &mgid, sizeof(mgid)));
    return member;
}

static void leave(struct member *member)
{
    OK(rdma_leave_multicast(member->id, &member->address.any));
}

static bool group_exists(const struct member *member)
{
    char mgid[INET6_ADDRSTRLEN], line[200];
    FILE *groups = MADE(popen("saquery -g", "r"));
    bool found = false;

    inet_ntop(AF_INET6, &member->route.grh.dgid, mgid, sizeof(mgid));
    while (fgets(line, sizeof(line), groups))
        found |= strstr(line, mgid) != NULL;
    OK(pclose(groups));
    return found;
}

/* The manager may answer a join before it has set the switches, so the requester sends until it is heard. */
static void pass_to_group(struct side *s, struct member *member)
{
    struct side *side = side_of(member->id);

    if (s->requester) {
        fill(side->buffer, KiB, 3);
        hear(s);
        SPIN_UNTIL(readable_within(s->link, 5))
            perform(side, IBV_WR_SEND, .length = KiB);
        /* Any repeat is dropped, and logged. With this one, that is certain. */
        perform(side, IBV_WR_SEND, .length = KiB);
        explained("no receive was posted");
    } else {
        post_recv(side, 3, 0, KiB);
        tell(s, 0);
        CHECK(expect_message(side, 3, 0, KiB, 3).wc_flags & IBV_WC_GRH);
    }
    meet(s);
}

PAIR(join_send_and_leave)
{
    struct member member = join(s, RDMA_MC_JOIN_FLAG_FULLMEMBER);

    tell(s, member.route.dlid);
    EQUAL(hear(s), member.route.dlid);
    pass_to_group(s, &member);
    CHECK(group_exists(&member));
    meet(s);
    leave(&member);
    FAILS(rdma_leave_multicast(member.id, &member.address.any), EADDRNOTAVAIL);
    WAIT_UNTIL(!group_exists(&member));
    destroy_id(member.id);
}

/* It can create the group, and send to it. */
PAIR(send_only_member)
{
    struct member member;

    if (!s->requester)
        meet(s);
    member = join(s, s->requester ? RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER : RDMA_MC_JOIN_FLAG_FULLMEMBER);
    if (s->requester)
        meet(s);
    pass_to_group(s, &member);
    leave(&member);
    destroy_id(member.id);
}

/* The administrator knows ports, not ids. So the port must stay in the group until its last id leaves. */
PAIR(ids_share_their_ports_membership)
{
    struct member stays = join(s, RDMA_MC_JOIN_FLAG_FULLMEMBER), goes = join(s, RDMA_MC_JOIN_FLAG_FULLMEMBER);

    leave(&goes);
    destroy_id(goes.id);
    meet(s);
    CHECK(group_exists(&stays));
    pass_to_group(s, &stays);
}

/* A join of the wildcard address has the administrator choose an MGID, which others join as an IPv6 address.
 */
PAIR(administrator_chooses_the_mgid)
{
    union endpoint address = wildcard(AF_INET6);
    struct member member;

    if (s->requester) {
        member = join_address(s, address, RDMA_MC_JOIN_FLAG_FULLMEMBER);
        memcpy(&address.v6.sin6_addr, &member.route.grh.dgid, sizeof(address.v6.sin6_addr));
        EQUAL(ntohl(address.v6.sin6_addr.s6_addr32[0]) & 0xfff0ffff, 0xff10a01b);
        tell_address(s, address);
    } else {
        member = join_address(s, address = hear_address(s), RDMA_MC_JOIN_FLAG_FULLMEMBER);
        OK(memcmp(&address.v6.sin6_addr, &member.route.grh.dgid, sizeof(address.v6.sin6_addr)));
    }
    pass_to_group(s, &member);
}

/* As mckey does it: resolving a group's address picks the device. */
SOLO(group_address_resolves)
{
    union ibv_gid mgid;
    union endpoint address = group(s, &mgid);
    struct rdma_cm_id *id = new_id(s);

    resolve_address(id, address);
    CHECK(id->verbs && id->route.addr.addr.ibaddr.dgid.raw[0] == 0xff);
    OK(rdma_join_multicast(id, &address.any, NULL));
    await_event(id->channel);
    /* Leaving takes the unread event away. */
    OK(rdma_leave_multicast(id, &address.any));
    expect_quiet(id->channel);
    destroy_id(id);
}

SOLO(join_of_a_unicast_gid_fails)
{
    union endpoint address = own_address(s, AF_IB);
    struct rdma_cm_id *id = bound_to(s, address);

    OK(rdma_join_multicast(id, &address.any, NULL));
    expect(id, EVENT(MULTICAST_ERROR), -EINVAL);
    OK(rdma_leave_multicast(id, &address.any));
    destroy_id(id);
}

PEER(doomed_member)
{
    join(s, RDMA_MC_JOIN_FLAG_FULLMEMBER);
    meet(s);
    pause();
}

SOLO(dead_member_leaves)
{
    struct side *peer = start_peer(s, far_host(0), "doomed_member");
    struct member member = join(s, RDMA_MC_JOIN_FLAG_FULLMEMBER);

    meet(peer);
    leave(&member);
    CHECK(group_exists(&member));
    kill_peer(peer);
    WAIT_UNTIL(!group_exists(&member));
    close_side(peer);
}
