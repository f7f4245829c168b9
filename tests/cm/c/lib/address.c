#define LIBRARY
#include "address.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <rdma/rdma_cma.h>

#define IS_ROCE (if_nametoindex("roce0") != 0)
#define INTERFACE (IS_ROCE ? "roce0" : "ib0")

int chosen_family(void)
{
    return setting("TEST_FAMILY", AF_INET);
}

uint16_t chosen_pkey(void)
{
    return setting("TEST_PKEY", 0xffff);
}

union endpoint copy_address(const struct sockaddr *address)
{
    union endpoint copy = { .words = { 0 } };
    int family = address->sa_family;

    memcpy(&copy, address,
           family == AF_INET    ? sizeof(copy.v4)
           : family == AF_INET6 ? sizeof(copy.v6)
                                : sizeof(copy));
    return copy;
}

union endpoint wildcard(int family)
{
    union endpoint address = { .words = { 0 } };

    address.any.sa_family = family;
    if (family == AF_IB)
        address.ib.sib_pkey = htons(chosen_pkey());
    return address;
}

union endpoint address_of(const char *interface, int family)
{
    union endpoint address = { .any.sa_family = AF_UNSPEC };
    struct ifaddrs *entries;

    OK(getifaddrs(&entries));
    for (struct ifaddrs *entry = entries; entry; entry = entry->ifa_next)
        if (!strcmp(entry->ifa_name, interface) && entry->ifa_addr && entry->ifa_addr->sa_family == family)
            address = copy_address(entry->ifa_addr);
    freeifaddrs(entries);
    if (address.any.sa_family != family)
        fail("%s has no address of family %d", interface, family);
    return address;
}

union endpoint own_address(struct side *s, int family)
{
    union endpoint address = wildcard(family);

    if (family != AF_IB)
        return address_of(INTERFACE, family);
    OK(ibv_query_gid(s->context, 1, IS_ROCE && chosen_family() == AF_INET,
                     (union ibv_gid *)&address.ib.sib_addr));
    return address;
}

union endpoint parse_ip(const char *text)
{
    union endpoint address = wildcard(strchr(text, ':') ? AF_INET6 : AF_INET);
    void *bytes = address.any.sa_family == AF_INET ? (void *)&address.v4.sin_addr : &address.v6.sin6_addr;

    EQUAL(inet_pton(address.any.sa_family, text, bytes), 1);
    return address;
}

union endpoint unknown_address(struct side *s, int family)
{
    union endpoint address = own_address(s, family);

    if (family == AF_INET) {
        EQUAL(ntohl(address.v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT, IN_LOOPBACKNET);
        address.v4.sin_addr.s_addr ^= htonl(0x80);
    } else if (family == AF_INET6) {
        address.v6.sin6_addr.s6_addr[12] ^= 0x55;
    } else {
        address.ib.sib_addr.sib_raw[12] ^= 0x55;
    }
    return address;
}

uint16_t port_of(union endpoint address)
{
    return address.any.sa_family == AF_IB ? (uint16_t)be64toh(address.ib.sib_sid)
                                          : ntohs(address.v4.sin_port);
}

union endpoint at_port(union endpoint address, uint16_t port)
{
    if (address.any.sa_family == AF_IB) {
        address.ib.sib_sid = htobe64(RDMA_IB_IP_PS_TCP | port);
        address.ib.sib_sid_mask = htobe64(RDMA_IB_IP_PORT_MASK);
    } else {
        address.v4.sin_port = htons(port);
    }
    return address;
}

bool same_address(const struct sockaddr *actual, union endpoint expected)
{
    union endpoint found = copy_address(actual);

    if (found.any.sa_family != expected.any.sa_family || port_of(found) != port_of(expected))
        return false;
    if (found.any.sa_family == AF_INET)
        return found.v4.sin_addr.s_addr == expected.v4.sin_addr.s_addr;
    if (found.any.sa_family == AF_INET6)
        return IN6_ARE_ADDR_EQUAL(&found.v6.sin6_addr, &expected.v6.sin6_addr);
    return !ib_addr_cmp(&found.ib.sib_addr, &expected.ib.sib_addr);
}

void tell_address(struct side *s, union endpoint address)
{
    FOR_EACH(word, address.words)
        tell(s, *word);
}

union endpoint hear_address(struct side *s)
{
    union endpoint address;

    FOR_EACH(word, address.words)
        *word = hear(s);
    if (address.any.sa_family == AF_INET6)
        address.v6.sin6_scope_id = if_nametoindex(INTERFACE);
    return address;
}
