/* Messages of many segments, which the kernel cuts up and joins. */
#include "lib/cases.h"

static int rmpp_agent(struct side *s, int port, uint8_t class, uint8_t method)
{
    return register_agent(port, .mgmt_class = class, .oui = class == TEST_CLASS ? TEST_OUI : 0,
                          .rmpp_version = UMAD_RMPP_VERSION,
                          .method_mask = { s->requester ? 0 : METHOD(method) });
}

static void load(struct message *m, int header, int size)
{
    use_rmpp(m, header + size);
    fill(m->bytes + header, size, size);
}

static void check_load(struct message *m, int header, int size)
{
    CHECK(m->vendor->rmpp_hdr.rmpp_rtime_flags & UMAD_RMPP_FLAG_ACTIVE);
    EQUAL(m->length, header + size);
    check_pattern(m->bytes + header, size, size);
}

/* Each size goes out as a request, and the sizes come back in the other order as responses. */
static void exchange_many_sizes(struct side *s, uint8_t class, uint8_t method, int header)
{
    const int segment = MAD_SIZE - header;
    const int sizes[] = { 0,           1,    segment - 1,  segment,          segment + 1, 2 * segment,
                          3 * segment, 4097, 64 * segment, 64 * segment + 1, 300000,      MiB + 3 };
    const int port = open_port(), agent = rmpp_agent(s, port, class, method);
    const uint16_t lid = swap_lids(s);

    for (size_t i = 0; i < COUNT(sizes); i++) {
        const int out = sizes[i], back = sizes[COUNT(sizes) - 1 - i];
        struct message *m = new_request(lid, class, method, 1);

        note("%d bytes, answered by %d", out, back);
        if (s->requester) {
            load(m, header, out);
            OK(transact(port, agent, m));
            check_load(m, header, back);
        } else {
            receive_message(port, agent, m);
            check_load(m, header, out);
            turn_around(m);
            load(m, header, back);
            send_message(port, agent, m, 0, 0);
        }
    }
    expect_silence(port);
}

PAIR(vendor_messages_of_many_sizes)
{
    exchange_many_sizes(s, TEST_CLASS, UMAD_METHOD_GET, VENDOR_HEADER);
}

PAIR(administration_messages_of_many_sizes)
{
    exchange_many_sizes(s, UMAD_CLASS_SUBN_ADM, UMAD_SA_METHOD_GET_MULTI, SA_HEADER);
}

PAIR(a_short_read_gives_the_length_and_keeps_the_message)
{
    const int size = 5000, whole = VENDOR_HEADER + size, short_lengths[] = { MAD_SIZE, 1000, whole - 1 };
    const int port = open_port(), agent = rmpp_agent(s, port, TEST_CLASS, UMAD_METHOD_SEND);
    struct message *m = new_request(swap_lids(s), TEST_CLASS, UMAD_METHOD_SEND, 1);

    if (s->requester) {
        load(m, VENDOR_HEADER, size);
        send_message(port, agent, m, PATIENT_MS, 0);
        return;
    }
    m->length = MAD_SIZE - 1;
    EQUAL(umad_recv(port, m->umad, &m->length, PATIENT_MS), -EINVAL);
    FOR_EACH(length, short_lengths) {
        note("room for %d bytes", *length);
        memset(m->bytes, 0, whole);
        m->length = *length;
        EQUAL(umad_recv(port, m->umad, &m->length, PATIENT_MS), -ENOSPC);
        EQUAL(m->length, whole);
        check_pattern(m->vendor->data, sizeof(m->vendor->data), size);
        check_zero(m->bytes + *length, whole - *length);
    }
    EQUAL(umad_recv(port, m->umad, &m->length, PATIENT_MS), agent);
    check_load(m, VENDOR_HEADER, size);
    expect_silence(port);
}
