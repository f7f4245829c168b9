/* What a RoCE port shows, and which addresses it takes. */
#include <arpa/inet.h>
#include <ifaddrs.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <sys/ioctl.h>

#include "../../support/c/lib/case.h"

static union ibv_gid gid_of(const char *text)
{
    union ibv_gid gid;

    EQUAL(inet_pton(AF_INET6, text, &gid), 1);
    return gid;
}

SOLO(port_is_ethernet)
{
    struct ibv_port_attr port;
    struct ibv_device_attr device;
    __be16 pkey;

    OK(ibv_query_port(s->context, 1, &port));
    EQUAL(port.link_layer, IBV_LINK_LAYER_ETHERNET);
    EQUAL(port.state, IBV_PORT_ACTIVE);
    EQUAL(port.lid | port.sm_lid | port.lmc | port.sm_sl, 0);
    EQUAL(port.flags, IBV_QPF_GRH_REQUIRED);
    EQUAL(port.port_cap_flags, IBV_PORT_CM_SUP | IBV_PORT_IP_BASED_GIDS);
    EQUAL(port.active_mtu, IBV_MTU_4096);

    OK(ibv_query_device(s->context, &device));
    EQUAL(port.pkey_tbl_len, 1);
    EQUAL(device.max_pkeys, 1);
    OK(ibv_query_pkey(s->context, 1, 0, &pkey));
    EQUAL(pkey, 0xffff);
    CHECK(ibv_query_pkey(s->context, 1, 1, &pkey));
    create_qp(s);
    s->attr.pkey_index = 1;
    EQUAL(try_modify(s, IBV_QPS_INIT, required_attributes(s->type, IBV_QPS_INIT)), EINVAL);
    explained("pkey_index is 1");
}

static struct ifreq ask_about(const char *interface, unsigned long question)
{
    const int fd = socket(AF_INET, SOCK_DGRAM, 0);
    struct ifreq request = { 0 };

    snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", interface);
    OK(ioctl(fd, question, &request));
    OK(close(fd));
    return request;
}

SOLO(gids_are_the_interfaces_addresses)
{
    struct ibv_gid_entry table[8], entry;
    struct ifaddrs *addresses;
    char name[IF_NAMESIZE];
    unsigned matched = 0;

    EQUAL(ibv_query_gid_table(s->context, table, COUNT(table), 0), 2);
    for (unsigned i = 0; i < 2; i++) {
        OK(ibv_query_gid_ex(s->context, 1, i, &entry, 0));
        OK(memcmp(&entry, &table[i], sizeof(entry)));
        EQUAL(entry.gid_type, IBV_GID_TYPE_ROCE_V2);
        CHECK(if_indextoname(entry.ndev_ifindex, name) && !strcmp(name, "roce0"));
    }
    EQUAL(ibv_query_gid_ex(s->context, 1, 2, &entry, 0), ENODATA);

    const struct sockaddr hardware = ask_about(name, SIOCGIFHWADDR).ifr_hwaddr;
    const uint8_t *mac = (const uint8_t *)hardware.sa_data;
    const uint8_t eui64[] = { mac[0] ^ 2, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5] };

    EQUAL(hardware.sa_family, ARPHRD_ETHER);
    OK(memcmp(table[0].gid.raw + 8, eui64, sizeof(eui64)));
    /* Linux sets 96 bytes aside for the headers. */
    CHECK(ask_about(name, SIOCGIFMTU).ifr_mtu >= 4096 + 96);

    OK(getifaddrs(&addresses));
    for (struct ifaddrs *address = addresses; address; address = address->ifa_next) {
        const void *any = address->ifa_addr;

        if (strcmp(address->ifa_name, name))
            continue;
        matched++;
        if (address->ifa_addr->sa_family == AF_INET) {
            CHECK(IN6_IS_ADDR_V4MAPPED(&table[1].gid));
            OK(memcmp(&((const struct sockaddr_in *)any)->sin_addr, table[1].gid.raw + 12, 4));
        } else if (address->ifa_addr->sa_family == AF_INET6) {
            OK(memcmp(&((const struct sockaddr_in6 *)any)->sin6_addr, table[0].gid.raw, 16));
        } else {
            EQUAL(((const struct sockaddr_ll *)any)->sll_halen, 6);
            OK(memcmp(((const struct sockaddr_ll *)any)->sll_addr, mac, 6));
        }
    }
    freeifaddrs(addresses);
    EQUAL(matched, 3);
}

PAIR(neighbour_has_the_peers_mac)
{
    uint64_t own = 0, found = 0;
    uint16_t vlan = 0;

    introduce(s);
    memcpy(&own, ask_about("roce0", SIOCGIFHWADDR).ifr_hwaddr.sa_data, 6);
    tell(s, own);
    OK(ibv_resolve_eth_l2_from_gid(s->context, &s->attr.ah_attr, (uint8_t *)&found, &vlan));
    EQUAL(found, hear(s));
    EQUAL(vlan, 0xffff);
}

/* As an address handle, and as a connected QP's path. */
static void expect_refusal(struct side *s, int error, const char *reason)
{
    note("%s", reason);
    NOT_MADE(ibv_create_ah(s->pd, &s->attr.ah_attr), error);
    EQUAL(try_modify(s, IBV_QPS_RTR, required_attributes(s->type, IBV_QPS_RTR)), error);
    EQUAL(state_of(s), IBV_QPS_INIT);
    explained("ibv_create_ah|%s|%s", strerrorname_np(error), reason);
    explained("ibv_modify_qp|%s|%s", strerrorname_np(error), reason);
}

SOLO(wrong_addresses_are_refused)
{
    struct ibv_global_route *route = &s->attr.ah_attr.grh;

    create_qp(s);
    aim_at(s, &s->local);
    move_to(s, IBV_QPS_INIT);

    s->attr.ah_attr.is_global = 0;
    s->attr.ah_attr.dlid = 1;
    expect_refusal(s, EINVAL, "needs is_global");
    s->attr.ah_attr.is_global = 1;

    route->sgid_index = 3;
    expect_refusal(s, ENODATA, "sgid_index 3 names no GID");
    route->sgid_index = 200;
    expect_refusal(s, EINVAL, "sgid_index 200 names no GID");
    route->sgid_index = 0;
    expect_refusal(s, EINVAL, "not of the same IP version");
    route->dgid = gid_of("fe80::1234");
    expect_refusal(s, ETIMEDOUT, "fe80::1234 is no port's");

    route->sgid_index = 1;
    route->dgid = s->local.gid;
    route->dgid.raw[15] = 200;
    expect_refusal(s, ETIMEDOUT, ".200 is no port's");
    route->dgid = gid_of("::ffff:192.0.2.1");
    expect_refusal(s, ENETUNREACH, "outside the fabric's subnet");
    route->dgid = gid_of("::");
    expect_refusal(s, EINVAL, "is empty");

    /* The LID means nothing. */
    route->dgid = s->local.gid;
    move_to(s, IBV_QPS_RTR);
    move_to(s, IBV_QPS_RTS);
    pass_locally(s, s, 100, 1);
}

static void expect_no_answer(struct side *s, const char *reason)
{
    make_ready(s);
    if (s->requester) {
        post(s, IBV_WR_RDMA_WRITE, .length = 8);
        expect_send(s, 0, IBV_WC_RETRY_EXC_ERR);
        explained("%s|%s", s->local.name, reason);
    }
}

PAIR(gid_of_another_host)
{
    give_up_quickly(s);
    introduce(s);
    if (s->requester)
        s->attr.ah_attr.grh.dgid.raw[15]++;
    expect_no_answer(s, "but QP|at GID ::ffff:");
}

PAIR(peer_expects_another_gid)
{
    give_up_quickly(s);
    introduce(s);
    if (!s->requester)
        s->attr.ah_attr.grh.dgid.raw[15]++;
    expect_no_answer(s, "is connected to GID|at index 1");
}

SOLO(advice_on_an_ordinary_region)
{
    struct ibv_sge sge = sge_at(s, 0, 64);

    connect_locally(s, s);
    EQUAL(ibv_advise_mr(s->pd, IBV_ADVISE_MR_ADVICE_PREFETCH, 0, &sge, 1), EOPNOTSUPP);
    explained("ibv_advise_mr|IBV_ACCESS_ON_DEMAND");
}
