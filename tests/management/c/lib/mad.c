#define LIBRARY
#include "mad.h"

#include <string.h>

int open_port(void)
{
    OK(umad_init());
    const int port = umad_open_port(NULL, 0);

    if (port < 0)
        fail("umad_open_port failed: %s", strerror(-port));
    return port;
}

static umad_port_t describe_port(void)
{
    umad_port_t port;

    OK(umad_get_port(NULL, 0, &port));
    OK(umad_release_port(&port));
    return port;
}

uint16_t own_lid(void)
{
    return describe_port().base_lid;
}

uint16_t manager_lid(void)
{
    return describe_port().sm_lid;
}

static uint8_t version_of(uint8_t class)
{
    return class == UMAD_CLASS_SUBN_ADM ? UMAD_SA_CLASS_VERSION : 1;
}

int add_agent(int port, struct umad_reg_attr attr)
{
    uint32_t agent;

    if (!attr.mgmt_class_version)
        attr.mgmt_class_version = version_of(attr.mgmt_class);
    OK(umad_register2(port, &attr, &agent));
    return agent;
}

int test_agent(int port, uint64_t methods)
{
    return register_agent(port, .mgmt_class = TEST_CLASS, .oui = TEST_OUI, .method_mask = { methods });
}

struct message *new_message(void)
{
    static struct message messages[64];
    static size_t used;

    CHECK(used < COUNT(messages));
    struct message *m = &messages[used++];

    m->length = MAD_SIZE;
    m->umad = MADE(umad_alloc(1, umad_size() + LONGEST_MESSAGE));
    m->bytes = umad_get_mad(m->umad);
    return m;
}

struct message *new_request(uint16_t lid, uint8_t class, uint8_t method, uint16_t attribute)
{
    static uint32_t transactions;
    struct message *m = new_message();
    const bool is_smp = class == UMAD_CLASS_SUBN_LID_ROUTED;

    *m->header = (struct umad_hdr){ .base_version = UMAD_BASE_VERSION,
                                    .mgmt_class = class,
                                    .class_version = version_of(class),
                                    .method = method,
                                    .attr_id = htobe16(attribute) };
    set_transaction(m, ++transactions);
    if (class >= UMAD_CLASS_VENDOR_RANGE2_START && class <= UMAD_CLASS_VENDOR_RANGE2_END)
        set_oui(m, TEST_OUI);
    OK(umad_set_addr(m->umad, lid, is_smp ? 0 : 1, 0, is_smp ? 0 : UMAD_QKEY));
    return m;
}

void set_oui(struct message *m, uint32_t oui)
{
    for (int i = 0; i < 3; i++)
        m->vendor->oui[i] = oui >> (16 - 8 * i);
}

uint64_t transaction_of(const struct message *m)
{
    return be64toh(m->header->tid);
}

void set_transaction(struct message *m, uint64_t id)
{
    m->header->tid = htobe64(id);
}

void use_rmpp(struct message *m, int length)
{
    m->vendor->rmpp_hdr = (struct umad_rmpp_hdr){ .rmpp_version = UMAD_RMPP_VERSION,
                                                  .rmpp_type = 1,
                                                  .rmpp_rtime_flags = UMAD_RMPP_FLAG_ACTIVE };
    m->length = length;
}

void send_message(int port, int agent, struct message *m, int timeout_ms, int retries)
{
    if (umad_send(port, agent, m->umad, m->length, timeout_ms, retries))
        fail("umad_send failed: %s", strerror(errno));
}

void receive_message(int port, int agent, struct message *m)
{
    m->length = LONGEST_MESSAGE;
    EQUAL(umad_recv(port, m->umad, &m->length, PATIENT_MS), agent);
}

void turn_around(struct message *m)
{
    const bool is_set = m->header->method == UMAD_METHOD_SET;

    m->header->method = (is_set ? UMAD_METHOD_GET : m->header->method) | UMAD_METHOD_RESP_MASK;
    m->umad->addr.qkey = htobe32(UMAD_QKEY);
}

uint16_t transact(int port, int agent, struct message *m)
{
    const uint32_t transaction = transaction_of(m);

    send_message(port, agent, m, PATIENT_MS / 2, 0);
    receive_message(port, agent, m);
    OK(umad_status(m->umad));
    CHECK(m->header->method & UMAD_METHOD_RESP_MASK);
    EQUAL((uint32_t)transaction_of(m), transaction);
    return be16toh(m->header->status);
}

void expect_silence(int port)
{
    EQUAL(umad_poll(port, 30), -ETIMEDOUT);
}
