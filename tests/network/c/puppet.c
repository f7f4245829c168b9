/* Makes the socket calls that it reads, one a line, and answers each with a line: a result, "ok", or
 * an errno's name. Addresses are written as `node2`, `::ffff:node2` and `[node2%ib0]` (link-local),
 * or in digits when they are no host's. A socket is named by a letter. */
#include <errno.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

enum { LETTERS_AT = 100, WATCHER = 99, PATIENCE_S = 100 };

struct address {
    struct sockaddr_storage bytes;
    socklen_t length;
};
#define RAW(address) ((struct sockaddr *)&(address).bytes)

static char answer[2 * NI_MAXHOST];

static int option(int fd, int level, int name)
{
    int value = -1;
    socklen_t length = sizeof value;
    getsockopt(fd, level, name, &value, &length);
    return value;
}

static struct address parse(int fd, char *name, const char *port)
{
    struct addrinfo hints = { .ai_family = option(fd, SOL_SOCKET, SO_DOMAIN), .ai_flags = AI_V4MAPPED },
                    *found;
    const char *scope = NULL;
    if (name[0] == '[') {
        hints.ai_flags = 0;
        name = strtok(name, "[%]");
        scope = strtok(NULL, "]");
    }
    if (getaddrinfo(name, port, &hints, &found) != 0)
        abort();
    struct address address = { .length = found->ai_addrlen };
    memcpy(&address.bytes, found->ai_addr, found->ai_addrlen);
    if (hints.ai_flags == 0)
        ((struct sockaddr_in6 *)&address.bytes)->sin6_scope_id = scope ? if_nametoindex(scope) : 0;
    freeaddrinfo(found);
    return address;
}

static void show(struct address address)
{
    char digits[128], name[128], port[8];
    getnameinfo(RAW(address), address.length, digits, sizeof digits, port, sizeof port,
                NI_NUMERICHOST | NI_NUMERICSERV);
    /* Only a host's address is looked up, so that no name server is asked. */
    const char *scope = strchr(digits, '%'), *ipv4 = strstr(digits, "127.");
    if (!(scope || (ipv4 && strncmp(ipv4, "127.0.", 6) != 0)) ||
        getnameinfo(RAW(address), address.length, name, sizeof name, NULL, 0, NI_NAMEREQD) != 0)
        sprintf(answer, "%s %s", digits, port);
    else if (scope)
        sprintf(answer, "[%s%s] %s", name, scope, port);
    else
        sprintf(answer, "%.*s%s %s", (int)(ipv4 - digits), digits, name, port);
}

static int assign(int fd, int letter)
{
    return fd < 0 || dup2(fd, letter) < 0 ? -1 : close(fd);
}

/* Each way of sending and receiving has its turn. */
static long send_to(int fd, struct address to)
{
    static int turn;
    struct iovec part = { "ping", 4 };
    struct mmsghdr message = {
        .msg_hdr = { .msg_name = &to.bytes, .msg_namelen = to.length, .msg_iov = &part, .msg_iovlen = 1 }
    };
    switch (turn++ % 3) {
    case 0:
        return sendto(fd, part.iov_base, part.iov_len, 0, RAW(to), to.length);
    case 1:
        return sendmsg(fd, &message.msg_hdr, 0);
    default:
        return sendmmsg(fd, &message, 1, 0);
    }
}

static long receive(int fd)
{
    static int turn;
    char bytes[5] = "";
    struct address from = { .length = sizeof from.bytes };
    struct iovec part = { bytes, 4 };
    struct mmsghdr message = {
        .msg_hdr = { .msg_name = &from.bytes, .msg_namelen = from.length, .msg_iov = &part, .msg_iovlen = 1 }
    };
    long result;
    switch (turn++ % 3) {
    case 0:
        result = recvfrom(fd, bytes, 4, 0, RAW(from), &message.msg_hdr.msg_namelen);
        break;
    case 1:
        result = recvmsg(fd, &message.msg_hdr, 0);
        break;
    default:
        result = recvmmsg(fd, &message, 1, 0, NULL);
    }
    from.length = message.msg_hdr.msg_namelen;
    if (result >= 0 && strcmp(bytes, "ping") != 0)
        strcpy(answer, "garbled");
    else if (result >= 0 && from.length != 0)
        show(from);
    return result;
}

static long obey(const char *verb, int fd, char *first, const char *second)
{
#define IS(word) (strcmp(verb, word) == 0)
    const int on = 1;
    struct address address = { .length = sizeof address.bytes };
    if (IS("tcp") || IS("udp")) {
        const int family = first[0] == '4' ? AF_INET : AF_INET6, is_only = strcmp(first, "6only") == 0;
        if (assign(socket(family, IS("tcp") ? SOCK_STREAM : SOCK_DGRAM, 0), fd) < 0)
            return -1;
        return family == AF_INET ? 0 : setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &is_only, sizeof is_only);
    }
    if (IS("bind") || IS("connect") || IS("sendto")) {
        address = parse(fd, first, second);
        if (IS("sendto"))
            return send_to(fd, address);
        return IS("bind") ? bind(fd, RAW(address), address.length)
                          : connect(fd, RAW(address), address.length);
    }
    if (IS("local") || IS("peer") || IS("accept")) {
        const int result = IS("local") ? getsockname(fd, RAW(address), &address.length)
                           : IS("peer")
                               ? getpeername(fd, RAW(address), &address.length)
                               : assign(accept(fd, RAW(address), &address.length), LETTERS_AT + first[0]);
        if (result == 0)
            show(address);
        return result;
    }
    if (IS("listen"))
        return listen(fd, 16);
    if (IS("send"))
        return write(fd, "ping", 4);
    if (IS("receive"))
        return receive(fd);
    if (IS("close"))
        return close(fd);
    if (IS("keepalive"))
        return setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
    if (IS("options"))
        return sprintf(answer, "keepalive %d reuse %d only %d", option(fd, SOL_SOCKET, SO_KEEPALIVE),
                       option(fd, SOL_SOCKET, SO_REUSEADDR), option(fd, IPPROTO_IPV6, IPV6_V6ONLY));
    if (IS("device"))
        return setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, first, strlen(first));
    if (IS("join")) {
        address = parse(fd, first, "0");
        const struct ip_mreqn group = { ((struct sockaddr_in *)&address.bytes)->sin_addr, .imr_ifindex = 1 };
        return setsockopt(fd, IPPROTO_IP, IP_ADD_MEMBERSHIP, &group, sizeof group);
    }
    struct epoll_event event = { EPOLLIN, { .fd = fd } };
    if (IS("watch"))
        return assign(epoll_create1(0), WATCHER) < 0 ? -1 : epoll_ctl(WATCHER, EPOLL_CTL_ADD, fd, &event);
    if (IS("wait"))
        return epoll_wait(WATCHER, &event, 1, -1) == 1 && event.data.fd == fd ? 0 : -1;
    abort();
}

int main(int count, char **arguments)
{
    setlinebuf(stdout);
    if (count > 1)
        puts("ok");
    for (char line[256]; fgets(line, sizeof line, stdin);) {
        char verb[16], letter, first[128] = "", second[16] = "";
        if (sscanf(line, "%15s %c %127s %15s", verb, &letter, first, second) < 2) {
            /* "respawn": a child carries on as a new program, and its parent dies. */
            if (fork() == 0)
                execl(arguments[0], arguments[0], "again", NULL);
            _exit(0);
        }
        alarm(PATIENCE_S);
        strcpy(answer, "ok");
        puts(obey(verb, LETTERS_AT + letter, first, second) < 0 ? strerrorname_np(errno) : answer);
    }
}
