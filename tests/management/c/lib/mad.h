/* MADs through stock libibumad. */
#pragma once

#include <infiniband/umad.h>
#include <infiniband/umad_sa.h>
#include <infiniband/umad_sm.h>
#include <infiniband/umad_types.h>

#include "../../../support/c/lib/check.h"

#define MAD_SIZE 256
#define VENDOR_HEADER 40
#define SA_HEADER 56
#define LONGEST_MESSAGE (2 * MiB)
/* Long enough that only a fault makes a request time out. */
#define PATIENT_MS (1000 * DEADLINE_SECONDS)

/* A vendor class with an OUI, which nothing else on a fabric serves. */
#define TEST_CLASS 0x37
#define TEST_OUI 0x02abcd
#define METHOD(method) (1ull << (method))

/* Opens the host's first port. */
int open_port(void);
uint16_t own_lid(void);
uint16_t manager_lid(void);

/* Registers through IB_USER_MAD_REGISTER_AGENT2. With no methods, an agent only gets responses. */
#define register_agent(port, ...) (HERE, add_agent(port, (struct umad_reg_attr){ __VA_ARGS__ }))
int add_agent(int port, struct umad_reg_attr attr);
/* An agent of TEST_CLASS and TEST_OUI. */
int test_agent(int port, uint64_t methods);

/* What umad reads and writes, with room for LONGEST_MESSAGE. */
struct message {
    int length;
    struct ib_user_mad *umad;
    union {
        uint8_t *bytes;
        struct umad_hdr *header;
        struct umad_smp *smp;
        struct umad_sa_packet *sa;
        struct umad_vendor_packet *vendor;
    };
};

/* These stay until the program ends. A port must have been opened, which settles umad's layout. */
struct message *new_message(void);
struct message *new_request(uint16_t lid, uint8_t class, uint8_t method, uint16_t attribute);

void set_oui(struct message *m, uint32_t oui);
uint64_t transaction_of(const struct message *m);
void set_transaction(struct message *m, uint64_t id);
/* Has the kernel send the message in segments. */
void use_rmpp(struct message *m, int length);

void send_message(int port, int agent, struct message *m, int timeout_ms, int retries);
/* Waits for a message to `agent`, which may be a request that has been handed back. */
void receive_message(int port, int agent, struct message *m);
/* Makes a request that was received into its response. */
void turn_around(struct message *m);
/* Sends a request, and replaces it with the response. Returns the response's MAD status. */
uint16_t transact(int port, int agent, struct message *m);
void expect_silence(int port);

#ifndef LIBRARY
#define send_message(...) (HERE, send_message(__VA_ARGS__))
#define receive_message(...) (HERE, receive_message(__VA_ARGS__))
#define transact(...) (HERE, transact(__VA_ARGS__))
#define expect_silence(...) (HERE, expect_silence(__VA_ARGS__))
#endif
