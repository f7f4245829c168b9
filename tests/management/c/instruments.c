/* Programs that judge nothing, and print what happens for the Rust side to judge. */
#include "lib/cases.h"

static void use_pkey(struct side *s, const char *name)
{
    const int index = ibv_get_pkey_index(s->context, 1, htobe16(setting(name, 0xffff)));

    if (index < 0)
        fail("%s has no P_Key %#lx", s->host, setting(name, 0xffff));
    s->attr.pkey_index = index;
}

static void connect_probe(struct side *s)
{
    use_pkey(s, s->requester ? "FROM_PKEY" : "TO_PKEY");
    s->attr.timeout = 12;
    s->attr.retry_cnt = 2;
    s->attr.path_mtu = __builtin_ctzl(setting("MTU", 1024) / 128);
    introduce(s);
    s->attr.ah_attr.sl = setting("SL", 0);
    s->attr.ah_attr.src_path_bits = setting(s->requester ? "FROM_PATH_BITS" : "TO_PATH_BITS", 0);
    s->attr.ah_attr.dlid += setting(s->requester ? "TO_PATH_BITS" : "FROM_PATH_BITS", 0);
    make_ready(s);
}

/* Sends one message to the host TO. */
SOLO(probe)
{
    const uint32_t size = setting("SIZE", 64);
    struct side *to = start_peer(s, MADE(getenv("TO")), "probed");

    connect_probe(to);
    fill(to->buffer, size, 1);
    to->attr.qkey = setting("QKEY", QKEY);
    meet(to);
    post(to, IBV_WR_SEND, .length = size);
    printf("status: %s\n", ibv_wc_status_str(next_completion(to, to->send_cq).status));
    meet(to);
    finish_peer(to);
}

PEER(probed)
{
    const uint32_t size = setting("SIZE", 64);
    struct ibv_wc wc;

    connect_probe(s);
    post_recv(s, 0, 0, size);
    meet(s);
    meet(s);
    let_things_settle();
    if (poll_one(s, s->recv_cq, &wc)) {
        check_status(&wc, IBV_WC_SUCCESS);
        EQUAL(wc.byte_len, headroom(s) + size);
        check_pattern(s->buffer + headroom(s), size, 1);
        printf("arrived: slid %u, sl %u, path bits %u\n", wc.slid, wc.sl, wc.dlid_path_bits);
    }
}

SOLO(violations)
{
    const struct ibv_port_attr port = query_port(s);

    printf("P_Key: %u\nQ_Key: %u\n", port.bad_pkey_cntr, port.qkey_viol_cntr);
}

/* Prints the device's events until it is killed. */
SOLO(events)
{
    struct ibv_async_event event;

    dprintf(STDOUT_FILENO, "watching\n");
    while (!ibv_get_async_event(s->context, &event)) {
        dprintf(STDOUT_FILENO, "event: %s on %d\n", ibv_event_type_str(event.event_type),
                event.element.port_num);
        ibv_ack_async_event(&event);
    }
    fail("cannot get an event: %s", strerror(errno));
}

static enum ibv_wc_status write_and_read_back(struct side *s, unsigned seed)
{
    const uint32_t size = 16 * KiB;

    fill(s->buffer, size, seed);
    post(s, IBV_WR_RDMA_WRITE, .length = size, .unsignalled = true);
    post(s, IBV_WR_RDMA_READ, .offset = size, .length = size);
    const enum ibv_wc_status status = next_completion(s, s->send_cq).status;

    if (status == IBV_WC_SUCCESS)
        check_pattern(s->buffer + size, size, seed);
    return status;
}

/* Keeps checked traffic going to the host TO until it fails or is killed, and prints each round. */
SOLO(stream)
{
    struct side *to = start_peer(s, MADE(getenv("TO")), "stream_target");
    enum ibv_wc_status status;

    /* As perftest has it: about half a second of retries. */
    to->attr.timeout = 14;
    connect_sides(to);
    for (unsigned round = 0; (status = write_and_read_back(to, round)) == IBV_WC_SUCCESS; round++) {
        dprintf(STDOUT_FILENO, "round: %u\n", round);
        sleep_ms(5);
    }
    dprintf(STDOUT_FILENO, "status: %s\n", ibv_wc_status_str(status));
    kill_peer(to);
    exit(0);
}

PEER(stream_target)
{
    connect_sides(s);
    pause();
}

/* Reads an attribute of the node at LID, and sets it again with the byte at OFFSET made VALUE. */
SOLO(set_byte)
{
    const int port = open_port(), agent = register_agent(port, .mgmt_class = UMAD_CLASS_SUBN_LID_ROUTED);
    struct message *m =
        new_request(setting("LID", 0), UMAD_CLASS_SUBN_LID_ROUTED, UMAD_METHOD_GET, setting("ATTRIBUTE", 0));

    (void)s;
    m->header->attr_mod = htobe32(setting("MODIFIER", 0));
    OK(transact(port, agent, m));
    m->header->method = UMAD_METHOD_SET;
    m->smp->data[setting("OFFSET", 0)] = setting("VALUE", 0);
    OK(transact(port, agent, m));
    EQUAL(m->smp->data[setting("OFFSET", 0)], setting("VALUE", 0));
}
