/* Addresses in rdma_cm's three families. Those of a host come from the host itself. */
#pragma once

#include <arpa/inet.h>
#include <infiniband/ib.h>

#include "../../../support/c/lib/case.h"

union endpoint {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
    struct sockaddr_ib ib;
    uint64_t words[sizeof(struct sockaddr_ib) / sizeof(uint64_t)];
};

/* These are what the Rust side puts in TEST_FAMILY, TEST_PORT_SPACE and TEST_PKEY. */
int chosen_family(void);
uint16_t chosen_pkey(void);

/* These have port 0. ib0 has the IP addresses, and the first port's GID serves for AF_IB. */
union endpoint own_address(struct side *s, int family);
union endpoint address_of(const char *interface, int family);
union endpoint wildcard(int family);
union endpoint parse_ip(const char *text);
/* An address beside the host's own, that no host has. */
union endpoint unknown_address(struct side *s, int family);

union endpoint copy_address(const struct sockaddr *address);
uint16_t port_of(union endpoint address);
union endpoint at_port(union endpoint address, uint16_t port);
/* The same family, host and port. */
bool same_address(const struct sockaddr *actual, union endpoint expected);

void tell_address(struct side *s, union endpoint address);
union endpoint hear_address(struct side *s);
