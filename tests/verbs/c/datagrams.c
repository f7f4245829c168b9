/* What is particular to UD: address handles, the GRH, Q_Keys and the MTU. */
#include "../../support/c/lib/case.h"

PAIR(completion_names_the_sender)
{
    s->attr.ah_attr.sl = 3;
    connect_sides(s);
    if (s->requester) {
        fill(s->buffer, 100, 1);
        meet(s);
        perform(s, IBV_WR_SEND, .length = 100);
    } else {
        post_recv(s, 0, 0, 100);
        meet(s);
        struct ibv_wc wc = expect_message(s, 0, 0, 100, 1);

        EQUAL(wc.src_qp, s->remote.qpn);
        EQUAL(wc.slid, s->remote.lid);
        EQUAL(wc.sl, 3);
        EQUAL(wc.dlid_path_bits, 0);
        EQUAL(wc.wc_flags, 0);
    }
}

static void use_grh(struct side *s)
{
    s->attr.ah_attr.is_global = 1;
    s->attr.ah_attr.grh.traffic_class = 0x5a;
    s->attr.ah_attr.grh.flow_label = 0x12345;
}

PAIR(grh_precedes_the_payload)
{
    static const uint32_t sizes[] = { 0, 1, 100, UD_MTU };
    const struct ibv_grh *grh = (struct ibv_grh *)s->buffer;

    use_grh(s);
    connect_sides(s);
    FOR_EACH(size, sizes) {
        note("%u bytes", *size);
        if (s->requester) {
            fill(s->buffer, *size, *size);
            meet(s);
            perform(s, IBV_WR_SEND, .length = *size);
            continue;
        }
        memset(s->buffer, 0, GRH_SIZE);
        post_recv(s, 0, 0, *size);
        meet(s);
        EQUAL(expect_message(s, 0, 0, *size, *size).wc_flags, IBV_WC_GRH);
        EQUAL(be32toh(grh->version_tclass_flow), 0x65a12345);
        /* The BTH, the DETH, the padded payload and the ICRC. */
        EQUAL(be16toh(grh->paylen), 12 + 8 + (*size + 3) / 4 * 4 + 4);
        EQUAL(grh->next_hdr, 0x1b);
        OK(memcmp(&grh->sgid, &s->remote.gid, sizeof(grh->sgid)));
        OK(memcmp(&grh->dgid, &s->local.gid, sizeof(grh->dgid)));
    }
}

/* A connected QP may use a GRH too, but its receives keep no room for one. */
PAIR(connected_with_a_grh)
{
    use_grh(s);
    connect_sides(s);
    pass_message(s, 5000, 1);
}

static void echo_to_the_sender(struct side *s)
{
    connect_sides(s);
    post_recv(s, 0, KiB, 100);
    meet(s);
    if (s->requester) {
        fill(s->buffer, 100, 1);
        perform(s, IBV_WR_SEND, .length = 100);
        EQUAL(expect_message(s, 0, KiB, 100, 1).wc_flags, s->attr.ah_attr.is_global ? IBV_WC_GRH : 0);
    } else {
        struct ibv_wc wc = expect_message(s, 0, KiB, 100, 1);

        OK(ibv_destroy_ah(s->ah));
        s->ah = MADE(ibv_create_ah_from_wc(s->pd, &wc, (struct ibv_grh *)(s->buffer + KiB), 1));
        s->attr.dest_qp_num = wc.src_qp;
        perform(s, IBV_WR_SEND, .offset = KiB + GRH_SIZE, .length = 100);
    }
}

PAIR(reply_from_a_completion)
{
    echo_to_the_sender(s);
}

PAIR(reply_from_a_completion_with_a_grh)
{
    use_grh(s);
    echo_to_the_sender(s);
}

PEER(datagram_listener)
{
    connect_sides(s);
    for (unsigned i = 0; i < 10; i++)
        post_recv(s, i, i * KiB, 100);
    const unsigned seed = hear(s);

    meet(s);
    for (unsigned i = 0; i < 10; i++)
        expect_message(s, i, i * KiB, 100, seed + i);
}

SOLO(one_qp_reaches_many_hosts)
{
    struct side *listeners[4];

    create_qp(s);
    aim_at(s, &s->local);
    raise_to(s, IBV_QPS_RTS);
    OK(ibv_destroy_ah(s->ah));
    for (unsigned i = 0; i < COUNT(listeners); i++) {
        listeners[i] = start_peer(s, far_host(i), "datagram_listener");
        connect_sides(listeners[i]);
        tell(listeners[i], 50 * i);
        meet(listeners[i]);
    }
    for (unsigned i = 0; i < 10 * COUNT(listeners); i++) {
        s->ah = listeners[i % COUNT(listeners)]->ah;
        s->attr.dest_qp_num = listeners[i % COUNT(listeners)]->remote.qpn;
        fill(s->buffer, 100, 50 * (i % COUNT(listeners)) + i / COUNT(listeners));
        perform(s, IBV_WR_SEND, .length = 100);
    }
    s->ah = NULL;
    FOR_EACH(listener, listeners)
        finish_peer(*listener);
}

#define TALKERS 4
#define DATAGRAMS_EACH 2000

PEER(datagram_talker)
{
    connect_sides(s);
    s->attr.dest_qp_num = hear(s);
    for (unsigned i = 0; i < DATAGRAMS_EACH; i++) {
        fill(s->buffer, 100, i);
        perform(s, IBV_WR_SEND, .length = 100);
    }
}

/* Links are lossless, so contention drops nothing while there are receives. */
SOLO(many_hosts_reach_one_qp)
{
    const unsigned total = TALKERS * DATAGRAMS_EACH, slot = GRH_SIZE + 100;
    struct side *talkers[TALKERS];
    unsigned heard[TALKERS] = { 0 };

    s->cq_size = s->init.cap.max_recv_wr = total;
    connect_locally(s, s);
    for (unsigned i = 0; i < total; i++)
        post_recv(s, i, i * slot, 100);
    for (unsigned i = 0; i < TALKERS; i++) {
        talkers[i] = start_peer(s, far_host(i), "datagram_talker");
        connect_sides(talkers[i]);
    }
    FOR_EACH(talker, talkers)
        tell(*talker, s->local.qpn);
    for (unsigned i = 0; i < total; i++) {
        const struct ibv_wc wc = expect_recv(s, i, IBV_WC_SUCCESS);
        unsigned from = 0;

        while (talkers[from]->remote.lid != wc.slid)
            CHECK(++from < TALKERS);
        EQUAL(wc.src_qp, talkers[from]->remote.qpn);
        check_pattern(s->buffer + i * slot + GRH_SIZE, 100, heard[from]++);
    }
    FOR_EACH(talker, talkers)
        finish_peer(*talker);
}

PAIR(wrong_qkey)
{
    connect_sides(s);
    if (s->requester) {
        meet(s);
        s->attr.qkey = QKEY + 1;
        perform(s, IBV_WR_SEND, .length = 50);
        explained("%s|Q_Key|%#x|%#x", s->local.name, QKEY, QKEY + 1);
        /* With its top bit set, the request's Q_Key stands for the QP's own. */
        s->attr.qkey = 0x80000000;
        fill(s->buffer, 100, 1);
        perform(s, IBV_WR_SEND, .length = 100);
    } else {
        EQUAL(query_port(s).qkey_viol_cntr, 0);
        post_recv(s, 0, 0, 100);
        meet(s);
        expect_message(s, 0, 0, 100, 1);
        WAIT_UNTIL(query_port(s).qkey_viol_cntr == 1);
    }
}

/* Only the send queue fails. It stays usable for receives, and can be restarted. */
SOLO(datagram_longer_than_the_mtu)
{
    struct side *other = side_beside(s);

    connect_locally(s, other);
    post(s, IBV_WR_SEND, .id = 1, .length = UD_MTU + 1);
    post(s, IBV_WR_SEND, .id = 2, .length = 8);
    expect_send(s, 1, IBV_WC_LOC_LEN_ERR);
    expect_send(s, 2, IBV_WC_WR_FLUSH_ERR);
    explained("%s|4,097 bytes|MTU", s->local.name);
    EQUAL(state_of(s), IBV_QPS_SQE);
    pass_locally(other, s, 100, 1);
    OK(try_modify(s, IBV_QPS_RTS, 0));
    pass_locally(s, other, UD_MTU, 2);
    close_side(other);
}

/* The commonest mistake with UD. */
PAIR(receive_without_room_for_the_grh)
{
    struct ibv_sge sge = sge_at(s, 0, 100);

    connect_sides(s);
    if (s->requester) {
        fill(s->buffer, 100, 1);
        meet(s);
        perform(s, IBV_WR_SEND, .length = 100);
    } else {
        OK(try_post_recv(s, 0, &sge, 1));
        meet(s);
        expect_recv(s, 0, IBV_WC_LOC_LEN_ERR);
        check_zero(s->buffer + 100, 100);
    }
    explained("%s|100|40|GRH", s->local.name);
}

SOLO(address_handle_of_another_domain)
{
    struct ibv_pd *other = MADE(ibv_alloc_pd(s->context));

    connect_locally(s, s);
    OK(ibv_destroy_ah(s->ah));
    s->ah = MADE(ibv_create_ah(other, &s->attr.ah_attr));
    post_recv(s, 0, KiB, 100);
    /* Adapters refuse this at once or in a completion. */
    if (!try_post(s, IBV_WR_SEND, .length = 100))
        expect_send(s, 0, IBV_WC_LOC_QP_OP_ERR);
    explained("%s|address handle|domain", s->local.name);
    OK(ibv_destroy_ah(s->ah));
    s->ah = NULL;
    OK(ibv_dealloc_pd(other));
}

SOLO(a_qp_can_block_its_own_multicast)
{
    const union ibv_gid mgid = { .raw = { 0xff, 0x12 } };
    const uint16_t mlid = 0xc123;
    struct side *other = side_beside(s), *members[] = { s, other };

    s->init.create_flags = IBV_QP_CREATE_BLOCK_SELF_MCAST_LB;
    connect_locally(s, other);
    aim_at_group(s, mgid, mlid);
    FOR_EACH(member, members) {
        OK(ibv_attach_mcast((*member)->qp, &mgid, mlid));
        post_recv(*member, 0, MiB, 100);
    }
    fill(s->buffer, 100, 1);
    perform(s, IBV_WR_SEND, .length = 100);
    /* The adapter makes this copy itself, so its port counts nothing as received. */
    EQUAL(next_completion(other, other->recv_cq).status, IBV_WC_SUCCESS);
    OK(memcmp(s->buffer + MiB + GRH_SIZE, s->buffer, 100));
    expect_empty(s, s->recv_cq);
    FOR_EACH(member, members)
        OK(ibv_detach_mcast((*member)->qp, &mgid, mlid));
    close_side(other);
}

/* As srp_daemon does. QP1's Q_Key needs CAP_NET_RAW, or a lenient fabric. */
SOLO(ordinary_qp_asks_the_administrator)
{
    /* A Get of ClassPortInfo, with transaction id 7. */
    static const uint8_t request[256] = { 1, 3, 2, 1, [15] = 7, [17] = 1 };
    const uint8_t *response = s->buffer + KiB + GRH_SIZE;
    struct address administrator = { .lid = query_port(s).sm_lid, .qpn = 1 };

    s->attr.qkey = 0x80010000;
    create_qp(s);
    aim_at(s, &administrator);
    raise_to(s, IBV_QPS_RTS);
    memcpy(s->buffer, request, sizeof(request));
    post_recv(s, 1, KiB, sizeof(request));
    post(s, IBV_WR_SEND, .id = 2, .length = sizeof(request));
    expect_send(s, 2, IBV_WC_SUCCESS);
    struct ibv_wc wc = expect_recv(s, 1, IBV_WC_SUCCESS);

    EQUAL(wc.byte_len, GRH_SIZE + sizeof(request));
    EQUAL(wc.src_qp, 1);
    EQUAL(wc.slid, administrator.lid);
    EQUAL(response[3], 0x81);
    EQUAL(response[15], 7);

    post(s, IBV_WR_SEND, .id = 3, .length = 100);
    expect_send(s, 3, IBV_WC_SUCCESS);
    explained("QP1 takes only 256 bytes");
}
