/* Who may bind a port, and which listener a request reaches. */
#include "lib/id.h"

#define PORT 7471

static union endpoint here(struct side *s, int family)
{
    return at_port(own_address(s, family), PORT);
}

static union endpoint anywhere(int family)
{
    return at_port(wildcard(family), PORT);
}

static union endpoint localhost(void)
{
    return at_port(parse_ip("127.0.0.1"), PORT);
}

static struct rdma_cm_id *with_flag(struct side *s, int option, int value)
{
    struct rdma_cm_id *id = new_id(s);

    OK(try_flag(id, option, value));
    return id;
}

SOLO(binding_picks_a_port_and_a_device)
{
    union endpoint own = own_address(s, chosen_family());
    struct rdma_cm_id *specific = bound_to(s, own), *any = bound_to(s, wildcard(chosen_family()));
    struct rdma_cm_id *unbound = new_id(s);

    CHECK(specific->verbs && specific->port_num == 1);
    CHECK(same_address(rdma_get_local_addr(specific), at_port(own, ntohs(rdma_get_src_port(specific)))));
    CHECK(!any->verbs);
    CHECK(ntohs(rdma_get_src_port(specific)) >= 1024 && ntohs(rdma_get_src_port(any)) >= 1024);
    CHECK(rdma_get_src_port(specific) != rdma_get_src_port(any));

    OK(rdma_listen(unbound, 0));
    CHECK(rdma_get_src_port(unbound));
    CHECK(same_address(rdma_get_local_addr(unbound),
                       at_port(wildcard(AF_INET), ntohs(rdma_get_src_port(unbound)))));
}

/* A clash with a wildcard is EADDRNOTAVAIL, where a socket gives EADDRINUSE. */
SOLO(ports_clash)
{
    int family = chosen_family();
    struct rdma_cm_id *first = bound_to(s, here(s, family)), *second = new_id(s), *other_space;

    REFUSED(try_bind(second, here(s, family)), EADDRINUSE);
    REFUSED(try_bind(second, anywhere(family)), EADDRNOTAVAIL);
    OK(rdma_create_id(main_channel(), &other_space, NULL, RDMA_PS_IB));
    OK(try_bind(other_space, here(s, family)));
    destroy_id(first);

    first = bound_to(s, anywhere(family));
    REFUSED(try_bind(second, here(s, family)), EADDRNOTAVAIL);
    REFUSED(try_bind(second, anywhere(family)), EADDRNOTAVAIL);
    destroy_id(first);
    OK(try_bind(second, here(s, family)));
}

PAIR(only_own_addresses_can_be_bound)
{
    struct rdma_cm_id *id = new_id(s);
    union endpoint own = own_address(s, chosen_family());

    tell_address(s, own);
    REFUSED(try_bind(id, hear_address(s)), chosen_family() == AF_IB ? ENODEV : EADDRNOTAVAIL);
    if (chosen_family() == AF_INET6) {
        union endpoint unscoped = own;

        unscoped.v6.sin6_scope_id = 0;
        REFUSED(try_bind(id, unscoped), EINVAL);
    }
    OK(try_bind(id, own));
}

/* Ids may share a port until one of them listens. */
SOLO(reuse_address)
{
    struct rdma_cm_id *first = with_flag(s, RDMA_OPTION_ID_REUSEADDR, 1);
    struct rdma_cm_id *second = with_flag(s, RDMA_OPTION_ID_REUSEADDR, 1);

    OK(try_bind(first, here(s, AF_INET)));
    OK(try_bind(second, here(s, AF_INET)));
    REFUSED(try_bind(new_id(s), here(s, AF_INET)), EADDRINUSE);
    REFUSED(try_flag(first, RDMA_OPTION_ID_REUSEADDR, 0), EINVAL);
    REFUSED(rdma_listen(first, 0), EADDRINUSE);
    destroy_id(second);
    OK(rdma_listen(first, 0));
    REFUSED(try_flag(first, RDMA_OPTION_ID_REUSEADDR, 1), EINVAL);
    REFUSED(try_bind(with_flag(s, RDMA_OPTION_ID_REUSEADDR, 1), here(s, AF_INET)), EADDRINUSE);
}

/* An accepted id takes the address that was asked for, and holds no port. */
PAIR(wildcard_listener)
{
    struct rdma_cm_id *id;

    if (s->requester) {
        id = connect_to(s, hear_address(s));
    } else {
        struct rdma_cm_id *listener = listen_at(s, anywhere(chosen_family()));

        tell_address(s, here(s, chosen_family()));
        id = accept_next(s, listener);
        CHECK(same_address(rdma_get_local_addr(id), here(s, chosen_family())));
        destroy_id(listener);
        destroy_id(listen_at(s, anywhere(chosen_family())));
    }
    use_up(s, id);
}

/* An IPv6 wildcard takes IPv4 too, unless AFONLY is set. Then it can share its port with an IPv4 one. */
PAIR(one_family_or_both)
{
    struct rdma_cm_id *listener;

    if (s->requester) {
        union endpoint v4 = hear_address(s), v6 = hear_address(s);

        use_up(s, connect_to(s, v4));
        meet(s);
        use_up(s, connect_to(s, v4));
        use_up(s, connect_to(s, v6));
        return;
    }
    OK(try_bind(listener = with_flag(s, RDMA_OPTION_ID_AFONLY, 0), anywhere(AF_INET6)));
    OK(rdma_listen(listener, 0));
    REFUSED(try_flag(listener, RDMA_OPTION_ID_AFONLY, 1), EINVAL);
    REFUSED(try_bind(new_id(s), anywhere(AF_INET)), EADDRNOTAVAIL);
    tell_address(s, here(s, AF_INET));
    tell_address(s, here(s, AF_INET6));
    use_up(s, accept_next(s, listener));
    destroy_id(listener);

    OK(try_bind(listener = with_flag(s, RDMA_OPTION_ID_AFONLY, 1), anywhere(AF_INET6)));
    OK(rdma_listen(listener, 0));

    struct rdma_cm_id *v4_listener = listen_at(s, anywhere(AF_INET));

    meet(s);
    use_up(s, accept_next(s, v4_listener));
    use_up(s, accept_next(s, listener));
}

/* The service exists, so the reason is not that of a port where nobody listens. */
PAIR(listener_of_another_family)
{
    if (s->requester) {
        struct rdma_cm_id *id = find_listener(s);

        OK(rdma_connect(id, NULL));
        expect(id, EVENT(REJECTED), REJ_CONSUMER);
    } else {
        listen_at(s, anywhere(AF_INET));
        tell_address(s, here(s, AF_INET6));
    }
    meet(s);
    expect_quiet(main_channel());
}

/* Accepts one connection each time it is told to. */
PEER(wildcard_server)
{
    struct rdma_cm_id *listener = listen_at(s, anywhere(AF_INET));

    tell_address(s, here(s, AF_INET));
    while (hear(s))
        use_up(s, accept_next(s, listener));
    expect_quiet(listener->channel);
    destroy_id(listener);
}

static void visit(struct side *server, union endpoint address)
{
    tell(server, true);
    use_up(server, connect_to(server, address));
}

static void dismiss(struct side *server)
{
    tell(server, false);
    finish_peer(server);
}

SOLO(hosts_listen_on_the_same_port)
{
    const char *hosts[] = { far_host(0), far_host(1), s->host };
    struct side *servers[COUNT(hosts)];
    union endpoint addresses[COUNT(hosts)];

    for (size_t i = 0; i < COUNT(hosts); i++)
        addresses[i] = hear_address(servers[i] = start_peer(s, hosts[i], "wildcard_server"));
    for (size_t i = 0; i < COUNT(hosts); i++)
        visit(servers[i], addresses[i]);
    FOR_EACH(server, servers)
        dismiss(*server);
}

/* 127.0.0.1 leads to the only host that listens on a port. With several, it is the caller's own host. */
SOLO(localhost_finds_the_only_listener)
{
    struct side *first = start_peer(s, far_host(0), "wildcard_server"), *second, *own;

    hear_address(first);
    visit(first, localhost());

    hear_address(second = start_peer(s, far_host(1), "wildcard_server"));
    expect_no_listener(s, localhost());

    hear_address(own = start_peer(s, s->host, "wildcard_server"));
    visit(own, localhost());
    dismiss(own);
    dismiss(first);
    visit(second, localhost());
    dismiss(second);
}

PAIR(localhost_does_not_reach_a_specific_listener)
{
    if (s->requester)
        expect_no_listener(s, at_port(localhost(), port_of(hear_address(s))));
    else
        open_listener(s);
}

/* A listener that is bound to 127.0.0.1 serves its own host. */
PAIR(listener_on_localhost)
{
    struct rdma_cm_id *listener = s->requester ? NULL : listen_at(s, localhost());

    meet(s);
    use_up(s, listener ? accept_next(s, listener) : connect_to(s, localhost()));
}

PAIR(requester_chooses_its_source)
{
    union endpoint source = at_port(own_address(s, chosen_family()), PORT + 1);
    struct rdma_cm_id *id;

    if (s->requester) {
        union endpoint destination = hear_address(s);

        OK(rdma_resolve_addr(id = new_id(s), &source.any, &destination.any, RESOLVE_MS));
        expect(id, EVENT(ADDR_RESOLVED), 0);
        resolve_route(id);
        connect_id(add_qp(s, id), NULL);
        tell_address(s, source);
    } else {
        id = accept_next(s, open_listener(s));
        CHECK(same_address(rdma_get_peer_addr(id), hear_address(s)));
    }
    use_up(s, id);
}

/* On hosts with two adapters of two ports each, an interface's address selects its adapter and port. */
PAIR(addresses_select_ports)
{
    struct rdma_cm_id *listener = s->requester ? NULL : listen_at(s, anywhere(AF_INET)), *id;

    for (int round = 0; round < 16; round++) {
        int number = s->requester ? round / 4 : round % 4;
        union endpoint own = address_of((char[]){ 'i', 'b', '0' + number, 0 }, AF_INET);

        note("ib%d", number);
        if (s->requester) {
            resolve_address(id = bound_to(s, own), hear_address(s));
            resolve_route(id);
            connect_id(add_qp(s, id), NULL);
        } else {
            tell_address(s, at_port(own, PORT));
            id = accept_next(s, listener);
        }
        OK(strcmp(ibv_get_device_name(id->verbs->device), number < 2 ? "hca0" : "hca1"));
        EQUAL(id->port_num, number % 2 + 1);
        use_up(s, id);
    }
}
