/* `sdp serve` is a forking SDP server, whose children do what each client's
 * first byte asks. `sdp CASE...` are its clients. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/select.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../../support/c/lib/check.h"

enum { AF_INET_SDP = 27, PORT = 7000, SHORT = 1000, LONG = 3 << 20, PATIENCE = 1000 * DEADLINE_SECONDS };
enum Service { ECHO, CAT, NAMES, WRITE_AND_EXIT, DIE, DIE_WITH_INPUT, ABORT, ABORT_AT_END, SHUT_DOWN_AT_END };

static char out[LONG], in[LONG];

static struct sockaddr_in address_of(const char *host, int port)
{
    const struct hostent *found = MADE(gethostbyname(host));
    struct sockaddr_in address = { .sin_family = AF_INET, .sin_port = htons(port) };
    memcpy(&address.sin_addr, found->h_addr, sizeof address.sin_addr);
    return address;
}

static int new_socket(int flags)
{
    const int fd = socket(AF_INET_SDP, SOCK_STREAM | flags, 0);
    CHECK(fd >= 0);
    return fd;
}

static int bind_to(int fd, const char *host, int port)
{
    const struct sockaddr_in address = address_of(host, port);
    return bind(fd, &address, sizeof address);
}

static int connect_to(int fd, const char *host, int port)
{
    const struct sockaddr_in address = address_of(host, port);
    return connect(fd, &address, sizeof address);
}

static int listener_at(int port, int flags)
{
    const int fd = new_socket(flags);
    OK(bind_to(fd, "0.0.0.0", port));
    OK(listen(fd, 1));
    return fd;
}

static int ask_for(enum Service service)
{
    const int fd = new_socket(0);
    const char byte = (char)service;
    OK(connect_to(fd, "node9", PORT));
    EQUAL(write(fd, &byte, 1), 1);
    return fd;
}

static int ready(int fd, short events, int milliseconds)
{
    struct pollfd watched = { .fd = fd, .events = events };
    CHECK(poll(&watched, 1, milliseconds) >= 0);
    return watched.revents;
}

static int option(int fd, int level, int name)
{
    int value = -1;
    OK(getsockopt(fd, level, name, &value, &(socklen_t){ sizeof value }));
    return value;
}

static void expect_bytes(int fd, int length)
{
    memset(in, 0, length);
    EQUAL(recv(fd, in, length, MSG_WAITALL), length);
    check_pattern(in, length, 1);
}

static void expect_echo(int fd, int length)
{
    EQUAL(write(fd, out, length), length);
    expect_bytes(fd, length);
}

static void expect_end(int fd)
{
    EQUAL(read(fd, in, 1), 0);
    OK(close(fd));
}

static void names_of(int fd, struct sockaddr_in names[2])
{
    OK(getsockname(fd, &names[0], &(socklen_t){ sizeof *names }));
    OK(getpeername(fd, &names[1], &(socklen_t){ sizeof *names }));
}

static _Noreturn void serve_one(int fd)
{
    char service;
    struct sockaddr_in names[2] = { 0 };

    if (read(fd, &service, 1) != 1)
        _exit(0);
    switch (service) {
    case ECHO:
        for (ssize_t count; (count = read(fd, in, sizeof in)) > 0;)
            EQUAL(write(fd, in, count), count);
        break;
    case CAT:
        CHECK(dup2(fd, 0) == 0 && dup2(fd, 1) == 1);
        OK(execlp("cat", "cat", NULL));
        break;
    case NAMES:
        names_of(fd, names);
        EQUAL(write(fd, names, sizeof names), sizeof names);
        OK(read(fd, in, 1));
        break;
    case WRITE_AND_EXIT:
        EQUAL(write(fd, out, LONG), LONG);
        break;
    case SHUT_DOWN_AT_END:
        OK(setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){ .l_onoff = 1 }, sizeof(struct linger)));
        EQUAL(read(fd, in, 1), 0);
        EQUAL(write(fd, out, LONG), LONG);
        OK(shutdown(fd, SHUT_WR));
        break;
    case ABORT_AT_END:
        EQUAL(read(fd, in, 1), 0);
        __attribute__((fallthrough));
    case ABORT:
        EQUAL(write(fd, out, SHORT), SHORT);
        OK(setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){ .l_onoff = 1 }, sizeof(struct linger)));
        break;
    default:
        EQUAL(write(fd, out, SHORT), SHORT);
        CHECK(service == DIE || ready(fd, POLLIN, PATIENCE));
        OK(raise(SIGKILL));
    }
    _exit(0);
}

static void serve(void)
{
    const int listener = listener_at(PORT, SOCK_CLOEXEC);
    CHECK(signal(SIGCHLD, SIG_IGN) != SIG_ERR);
    for (int fd; (fd = accept(listener, NULL, NULL)) >= 0; close(fd))
        if (fork() == 0)
            serve_one(fd);
    fail("accept: %m");
}

static void transfers(void)
{
    const int fd = ask_for(ECHO), lengths[] = { 1, 2, 4079, 4080, 4081, 16384, 16385, 65536, 200000 };
    FOR_EACH(length, lengths)
        expect_echo(fd, *length);

    struct iovec from[] = { { out, 10 }, { out + 10, SHORT - 10 } },
                 to[] = { { in, 7 }, { in + 7, SHORT - 7 } };
    struct sockaddr_in sender;
    struct msghdr message = {
        .msg_name = &sender, .msg_namelen = sizeof sender, .msg_iov = to, .msg_iovlen = 2
    };
    int waiting = 0;
    EQUAL(writev(fd, from, 2), SHORT);
    EQUAL(recvmsg(fd, &message, MSG_WAITALL), SHORT);
    EQUAL(message.msg_namelen, 0);
    check_pattern(in, SHORT, 1);
    memset(in, 0, SHORT);
    EQUAL(sendmsg(fd, &(struct msghdr){ .msg_iov = from, .msg_iovlen = 2 }, 0), SHORT);
    WAIT_UNTIL(ioctl(fd, FIONREAD, &waiting) == 0 && waiting == SHORT);
    EQUAL(recv(fd, in, 1, MSG_PEEK), 1);
    EQUAL(readv(fd, to, 2), SHORT);
    check_pattern(in, SHORT, 1);
    FAILS(recv(fd, in, 1, MSG_DONTWAIT), EAGAIN);

    const struct sockaddr_in ignored = address_of("node5", 1);
    EQUAL(sendto(fd, out, 50000, 0, &ignored, sizeof ignored), 50000);
    OK(shutdown(fd, SHUT_WR));
    FAILS(send(fd, out, 1, MSG_NOSIGNAL), EPIPE);
    expect_bytes(fd, 50000);
    expect_end(fd);
}

/* It writes until every buffer on the way there and back is full, and only then
 * starts to read. */
static void events(void)
{
    const int fd = new_socket(SOCK_NONBLOCK), set = epoll_create1(0);
    struct epoll_event event = { .events = EPOLLIN | EPOLLOUT | EPOLLET };
    long long sent = 0, received = 0;
    ssize_t count;

    OK(setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){ 1 }, sizeof(int)));
    FAILS(connect_to(fd, "node9", PORT), EINPROGRESS);
    OK(epoll_ctl(set, EPOLL_CTL_ADD, fd, &event));
    EQUAL(epoll_wait(set, &event, 1, PATIENCE), 1);
    EQUAL(event.events, EPOLLOUT);
    OK(option(fd, SOL_SOCKET, SO_ERROR));
    FAILS(connect_to(fd, "node9", PORT), EISCONN);
    EQUAL(write(fd, &(char){ ECHO }, 1), 1);
    for (; ready(fd, POLLOUT, 100); sent += count)
        CHECK(sent < 10LL * LONG && (count = write(fd, out + sent % LONG, LONG - sent % LONG)) > 0);

    const long long total = sent + LONG;
    do {
        while (sent < total &&
               (count = write(fd, out + sent % LONG, 1 + random_below(LONG - sent % LONG))) > 0)
            sent += count;
        for (; (count = read(fd, in, LONG - received % LONG)) > 0; received += count)
            OK(memcmp(in, out + received % LONG, count));
        CHECK(count < 0 && errno == EAGAIN);
    } while ((sent < total || received < sent) && epoll_wait(set, &event, 1, PATIENCE) == 1);
    CHECK(received == sent && sent >= total);

    fd_set readable;
    FD_ZERO(&readable);
    FD_SET(fd, &readable);
    OK(shutdown(fd, SHUT_WR));
    EQUAL(select(fd + 1, &readable, NULL, NULL, &(struct timeval){ .tv_sec = DEADLINE_SECONDS }), 1);
    expect_end(fd);
}

static void inheritance(void)
{
    const int first = ask_for(CAT), fd = dup(first);
    struct sockaddr_in names[2] = { 0 };
    int status;

    OK(close(first));
    expect_echo(fd, SHORT);
    if (fork() == 0) {
        names_of(fd, names);
        EQUAL(ntohs(names[1].sin_port), PORT);
        expect_echo(fd, SHORT);
        /* The C library's own writes pass no hook. */
        EQUAL(fwrite(out, 1, SHORT, MADE(fdopen(fd, "w"))), SHORT);
        exit(0);
    }
    CHECK(wait(&status) > 0 && status == 0);
    expect_bytes(fd, SHORT);
    OK(shutdown(fd, SHUT_WR));
    expect_end(fd);
}

static void endings(void)
{
    int fd = ask_for(WRITE_AND_EXIT);
    expect_bytes(fd, LONG - 300000);
    let_things_settle();
    EQUAL(recv(fd, in + LONG - 300000, LONG, MSG_WAITALL), 300000);
    check_pattern(in, LONG, 1);
    expect_end(fd);

    fd = ask_for(ABORT);
    expect_bytes(fd, SHORT);
    FAILS(read(fd, in, 1), ECONNRESET);

    fd = ask_for(ABORT_AT_END);
    OK(shutdown(fd, SHUT_WR));
    expect_bytes(fd, SHORT);
    FAILS(read(fd, in, 1), ECONNRESET);

    fd = ask_for(SHUT_DOWN_AT_END);
    OK(shutdown(fd, SHUT_WR));
    expect_bytes(fd, LONG);
    expect_end(fd);

    fd = ask_for(DIE_WITH_INPUT);
    expect_bytes(fd, SHORT);
    EQUAL(write(fd, out, 1), 1);
    CHECK(ready(fd, POLLIN, PATIENCE) & POLLERR);
    FAILS(read(fd, in, 1), ECONNRESET);

    /* As with TCP, the kernel closes a killed program's socket, and resets the
     * connection when more comes. */
    fd = ask_for(DIE);
    expect_bytes(fd, SHORT);
    EQUAL(read(fd, in, 1), 0);
    WAIT_UNTIL(send(fd, out, 1, MSG_NOSIGNAL) < 0);
    EQUAL(errno, EPIPE);
}

static void ignore_signal(int number)
{
    (void)number;
}

static void addresses(void)
{
    struct sockaddr_in ours[2] = { 0 }, theirs[2];
    const struct sockaddr_in own = address_of("node1", 0), server = address_of("node9", PORT);
    int fd = ask_for(NAMES);

    names_of(fd, ours);
    EQUAL(recv(fd, theirs, sizeof theirs, MSG_WAITALL), sizeof theirs);
    CHECK(ours[0].sin_addr.s_addr == own.sin_addr.s_addr && ours[0].sin_port != 0);
    OK(memcmp(&ours[0], &theirs[1], sizeof own));
    OK(memcmp(&ours[1], &server, sizeof server));
    OK(memcmp(&theirs[0], &server, sizeof server));
    OK(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int)));
    EQUAL(option(fd, IPPROTO_TCP, TCP_NODELAY), 1);
    FAILS(setsockopt(fd, IPPROTO_TCP, TCP_CORK, &(int){ 1 }, sizeof(int)), ENOPROTOOPT);
    FAILS(socket(AF_INET_SDP, SOCK_DGRAM, 0), ESOCKTNOSUPPORT);

    fd = new_socket(0);
    FAILS(getpeername(fd, ours, &(socklen_t){ sizeof *ours }), ENOTCONN);
    FAILS(bind_to(fd, "node9", PORT), EADDRNOTAVAIL);
    FAILS(connect_to(fd, "node9", PORT + 1), ECONNREFUSED);
    OK(connect_to(fd, "node9", PORT));

    fd = new_socket(SOCK_NONBLOCK);
    FAILS(connect_to(fd, "node9", PORT + 1), EINPROGRESS);
    CHECK(ready(fd, POLLOUT, PATIENCE) & POLLERR);
    EQUAL(option(fd, SOL_SOCKET, SO_ERROR), ECONNREFUSED);

    /* No host has this address of the subnet, so the attempt lasts for seconds.
     */
    struct sockaddr_in nobody = server;
    nobody.sin_addr.s_addr = htonl(ntohl(server.sin_addr.s_addr) + 100);
    fd = new_socket(SOCK_NONBLOCK);
    FAILS(connect(fd, &nobody, sizeof nobody), EINPROGRESS);
    FAILS(connect(fd, &nobody, sizeof nobody), EALREADY);
    OK(ready(fd, POLLOUT, 20));

    /* An interrupted attempt goes on, and has not succeeded. */
    fd = new_socket(0);
    OK(sigaction(SIGALRM, &(struct sigaction){ .sa_handler = ignore_signal }, NULL));
    OK(setitimer(ITIMER_REAL, &(struct itimerval){ { .tv_usec = 20000 }, { .tv_usec = 20000 } }, NULL));
    FAILS(connect(fd, &nobody, sizeof nobody), EINTR);
    OK(setitimer(ITIMER_REAL, &(struct itimerval){ 0 }, NULL));
    OK(ready(fd, POLLOUT, 20));
}

static void listeners(void)
{
    int listener = listener_at(PORT, SOCK_NONBLOCK);
    const int rival = new_socket(0), client = new_socket(0), waiting = new_socket(0);
    struct sockaddr_in names[2], peer;

    FAILS(bind_to(rival, "node1", PORT), EADDRINUSE);
    FAILS(accept(listener, NULL, NULL), EAGAIN);
    OK(connect_to(client, "node1", PORT));
    names_of(client, names);
    EQUAL(write(client, out, SHORT), SHORT);
    OK(close(client));
    EQUAL(ready(listener, POLLIN, PATIENCE), POLLIN);
    const int fd = accept4(listener, &peer, &(socklen_t){ sizeof peer }, SOCK_CLOEXEC);
    OK(memcmp(&peer, &names[0], sizeof peer));
    expect_bytes(fd, SHORT);
    expect_end(fd);

    OK(connect_to(waiting, "127.0.0.1", PORT));
    OK(close(listener));
    FAILS(read(waiting, in, 1), ECONNRESET);
    FAILS(connect_to(rival, "node1", PORT), ECONNREFUSED);

    struct sockaddr_in6 any = { .sin6_family = AF_INET6, .sin6_port = htons(PORT) };
    listener = new_socket(0);
    OK(bind(listener, &any, sizeof any));
    OK(listen(listener, 1));
    OK(connect_to(rival, "node1", PORT));
    CHECK(accept(listener, &any, &(socklen_t){ sizeof any }) >= 0 && IN6_IS_ADDR_V4MAPPED(&any.sin6_addr));
}

/* More connections in turn than an adapter can have at once. */
static void churn(void)
{
    const int listener = listener_at(PORT, 0);
    for (int round = 0; round < 600; round++) {
        const int client = new_socket(0);
        OK(connect_to(client, "node1", PORT));
        const int fd = accept(listener, NULL, NULL);
        EQUAL(write(fd, out, SHORT), SHORT);
        OK(close(fd));
        expect_bytes(client, SHORT);
        expect_end(client);
    }
}

static void await_reset(void)
{
    const int fd = ask_for(ECHO);
    expect_echo(fd, SHORT);
    dprintf(1, "connected\n");
    FAILS(read(fd, in, 1), ECONNRESET);
}

int main(int count, char **words)
{
#define CASE(run) \
    {             \
#run, run \
    }
    static const struct {
        const char *name;
        void (*run)(void);
    } cases[] = { CASE(serve),     CASE(transfers), CASE(events), CASE(inheritance), CASE(endings),
                  CASE(addresses), CASE(listeners), CASE(churn),  CASE(await_reset) };

    fill(out, sizeof out, 1);
    for (int word = 1; word < count; word++) {
        size_t at = 0;
        while (strcmp(cases[at].name, words[word]) != 0)
            CHECK(++at < COUNT(cases));
        cases[at].run();
    }
    return 0;
}
