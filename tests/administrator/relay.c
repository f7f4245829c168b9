/*
 * relay REPORTS: sends each 256-byte MAD of its input to the subnet administrator, and then waits until
 * that many reports have come. Prints each response and each report whole, as a line of hexadecimal.
 */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include <infiniband/umad.h>
#include <infiniband/umad_sa.h>
#include <infiniband/umad_types.h>

#define MAD_SIZE 256
#define LONGEST_MESSAGE (1 << 20)
#define TIMEOUT_MS 20000

static int port, agent, reports;
static void *umad;

static int must(int result, const char *what)
{
    if (result < 0) {
        fprintf(stderr, "%s failed: %d\n", what, result);
        exit(1);
    }
    return result;
}

/* Prints the next message. Answers it if it is a report, and says whether it was. */
static bool receive(void)
{
    struct umad_hdr *header = umad_get_mad(umad);
    int length = LONGEST_MESSAGE;

    must(umad_recv(port, umad, &length, 2 * TIMEOUT_MS), "umad_recv");
    must(-umad_status(umad), "waiting for a response");
    for (int i = 0; i < length; i++)
        printf("%02x", ((unsigned char *)header)[i]);
    putchar('\n');
    if (header->method != UMAD_METHOD_REPORT)
        return false;
    header->method = UMAD_METHOD_REPORT_RESP;
    umad_set_addr_net(umad, umad_get_mad_addr(umad)->lid, htobe32(1), 0, htobe32(UMAD_QKEY));
    must(umad_send(port, agent, umad, MAD_SIZE, 0, 0), "umad_send");
    reports++;
    return true;
}

int main(int argc, char **argv)
{
    long methods[16 / sizeof(long)] = { 1L << UMAD_METHOD_REPORT };
    umad_port_t own;

    must(argc - 2, "reading the arguments");
    must(umad_get_port(NULL, 0, &own), "umad_get_port");
    port = must(umad_open_port(own.ca_name, own.portnum), "umad_open_port");
    agent =
        must(umad_register(port, UMAD_CLASS_SUBN_ADM, UMAD_SA_CLASS_VERSION, 1, methods), "umad_register");
    umad = calloc(1, umad_size() + LONGEST_MESSAGE);

    while (fread(umad_get_mad(umad), MAD_SIZE, 1, stdin) == 1) {
        umad_set_addr(umad, own.sm_lid, 1, 0, UMAD_QKEY);
        must(umad_send(port, agent, umad, MAD_SIZE, TIMEOUT_MS, 0), "umad_send");
        while (receive())
            continue;
    }
    while (reports < atoi(argv[1]))
        receive();
    return 0;
}
