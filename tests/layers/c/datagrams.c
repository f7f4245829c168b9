/* `datagrams send|receive NAME`: one datagram of 1,000 bytes, to a host or a group on ib0. It is linked
 * statically. */
#include <err.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int main(int count, char **words)
{
    const struct addrinfo hints = { .ai_socktype = SOCK_DGRAM };
    struct addrinfo *to;
    char text[1000] = "from ";

    if (count != 3 || getaddrinfo(words[2], "7000", &hints, &to) != 0)
        errx(1, "no such name");
    const int fd = socket(to->ai_family, SOCK_DGRAM, 0), index = (int)if_nametoindex("ib0");
    if (setsockopt(fd, SOL_SOCKET, SO_BINDTOIFINDEX, &index, sizeof index) != 0)
        err(1, "ib0");

    if (strcmp(words[1], "send") == 0) {
        gethostname(text + strlen(text), 64);
        if (sendto(fd, text, sizeof text, 0, to->ai_addr, to->ai_addrlen) < 0)
            err(1, "sendto");
        return 0;
    }
    struct group_req group = { .gr_interface = (uint32_t)index };
    memcpy(&group.gr_group, to->ai_addr, to->ai_addrlen);
    /* It fails for a host's own address, which needs no join. */
    setsockopt(fd, to->ai_family == AF_INET ? IPPROTO_IP : IPPROTO_IPV6, MCAST_JOIN_GROUP, &group,
               sizeof group);
    if (bind(fd, to->ai_addr, to->ai_addrlen) != 0)
        err(1, "bind");
    dprintf(1, "ready\n");
    if (recv(fd, text, sizeof text, 0) != sizeof text)
        err(1, "recv");
    printf("%.64s\n", text);
    return 0;
}
