/*
 * meeting serve WORD: gives WORD to each client, on fixed ports, until it is ended.
 * meeting ask: prints what it is given at each of them.
 * meeting knock: the same, by TCP alone. It prints why if it is refused.
 */
#include <netdb.h>
#include <pthread.h>
#include <rdma/rdma_verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : (perror(#condition), exit(1)))
#define WILDCARD_PORT "18515"
#define LOOPBACK_PORT "18516"
#define CM_PORT "7174"

static char word[64];

static int tcp_socket(const char *host, const char *port, int flags, struct addrinfo **address)
{
    struct addrinfo hints = { .ai_flags = flags,
                              .ai_family = host ? AF_UNSPEC : AF_INET,
                              .ai_socktype = SOCK_STREAM };

    CHECK(!getaddrinfo(host, port, &hints, address));
    return socket((*address)->ai_family, SOCK_STREAM, 0);
}

static void *answer_by_tcp(void *listener)
{
    for (;;) {
        int client = accept((int)(intptr_t)listener, NULL, NULL);

        CHECK(write(client, word, sizeof(word)) == sizeof(word));
        close(client);
    }
    return NULL;
}

static void serve_by_tcp(const char *host, const char *port)
{
    struct addrinfo *address;
    int listener = tcp_socket(host, port, AI_PASSIVE, &address);
    pthread_t thread;

    CHECK(!setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)));
    CHECK(!bind(listener, address->ai_addr, address->ai_addrlen));
    CHECK(!listen(listener, 8));
    CHECK(!pthread_create(&thread, NULL, answer_by_tcp, (void *)(intptr_t)listener));
    freeaddrinfo(address);
}

static void ask_by_tcp(const char *host, const char *port)
{
    struct addrinfo *address;
    int server = tcp_socket(host, port, 0, &address);

    if (connect(server, address->ai_addr, address->ai_addrlen))
        strcpy(word, strerror(errno));
    else
        CHECK(recv(server, word, sizeof(word), MSG_WAITALL) == sizeof(word));
    puts(word);
    close(server);
    freeaddrinfo(address);
}

static struct rdma_cm_id *endpoint(const char *host, int flags)
{
    struct rdma_addrinfo hints = { .ai_flags = flags, .ai_port_space = RDMA_PS_TCP }, *address;
    struct ibv_qp_init_attr qp = { .cap = { 1, 1, 1, 1, sizeof(word) }, .sq_sig_all = 1 };
    struct rdma_cm_id *id;

    CHECK(!rdma_getaddrinfo(host, CM_PORT, &hints, &address));
    CHECK(!rdma_create_ep(&id, address, NULL, &qp));
    rdma_freeaddrinfo(address);
    return id;
}

static _Noreturn void serve(void)
{
    struct rdma_cm_id *listener = endpoint("0.0.0.0", RAI_PASSIVE), *client;
    struct ibv_wc done;

    serve_by_tcp(NULL, WILDCARD_PORT);
    serve_by_tcp("127.0.0.1", LOOPBACK_PORT);
    serve_by_tcp("::1", LOOPBACK_PORT);
    CHECK(!rdma_listen(listener, 8));
    puts("listening");
    fflush(stdout);
    for (;;) {
        CHECK(!rdma_get_request(listener, &client));
        CHECK(!rdma_accept(client, NULL));
        CHECK(!rdma_post_send(client, NULL, word, sizeof(word), NULL, IBV_SEND_INLINE));
        CHECK(rdma_get_send_comp(client, &done) == 1 && done.status == IBV_WC_SUCCESS);
    }
}

static void ask_by_rdma(const char *host)
{
    struct rdma_cm_id *server = endpoint(host, 0);
    struct ibv_mr *mr = rdma_reg_msgs(server, word, sizeof(word));
    struct ibv_wc done;

    memset(word, 0, sizeof(word));
    CHECK(mr && !rdma_post_recv(server, NULL, word, sizeof(word), mr));
    CHECK(!rdma_connect(server, NULL));
    CHECK(rdma_get_recv_comp(server, &done) == 1 && done.status == IBV_WC_SUCCESS);
    puts(word);
}

int main(int argc, char **argv)
{
    if (argc == 3 && !strcmp(argv[1], "serve")) {
        snprintf(word, sizeof(word), "%s", argv[2]);
        serve();
    }
    CHECK(argc == 2);
    ask_by_tcp("127.0.0.1", WILDCARD_PORT);
    ask_by_tcp("node9", WILDCARD_PORT);
    ask_by_tcp("127.0.0.1", LOOPBACK_PORT);
    ask_by_tcp("::1", LOOPBACK_PORT);
    if (!strcmp(argv[1], "ask")) {
        ask_by_rdma("127.0.0.1");
        ask_by_rdma("node9");
    }
    return 0;
}
