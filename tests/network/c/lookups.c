/* Usage: lookups IPV4 LINK_LOCAL. Run on node2, whose ib1 has those addresses. Checks that libc's
 * calls for names and interfaces agree with them. */
#include <arpa/inet.h>
#include <assert.h>
#include <errno.h>
#include <ifaddrs.h>
#include <linux/if_packet.h>
#include <linux/rtnetlink.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <netdb.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define SAME(one, other) (strcmp(one, other) == 0)

static const char *ipv4, *link_local;
static char scoped[128];

static const char *digits(const void *address)
{
    static char text[NI_MAXHOST];
    const socklen_t length = ((const struct sockaddr *)address)->sa_family == AF_INET
                                 ? sizeof(struct sockaddr_in)
                                 : sizeof(struct sockaddr_in6);
    assert(getnameinfo(address, length, text, sizeof text, NULL, 0, NI_NUMERICHOST) == 0);
    return text;
}

static void check_own_name(void)
{
    char name[6];
    assert(gethostname(name, 6) == 0 && SAME(name, "node2"));
    assert(gethostname(name, 5) == -1 && errno == ENAMETOOLONG);
}

static void check_getaddrinfo(void)
{
    struct addrinfo hints = { .ai_flags = AI_CANONNAME | AI_ADDRCONFIG, .ai_socktype = SOCK_STREAM }, *found;
    char name[32], service[8];
    assert(getaddrinfo("Node2-IB1", "7174", &hints, &found) == 0);
    assert(SAME(digits(found->ai_addr), ipv4) && SAME(found->ai_canonname, "node2-ib1") && !found->ai_next);
    assert(getnameinfo(found->ai_addr, found->ai_addrlen, name, 32, service, 8,
                       NI_NAMEREQD | NI_NUMERICSERV) == 0);
    assert(SAME(name, "node2-ib1") && SAME(service, "7174"));
    assert(getnameinfo(found->ai_addr, found->ai_addrlen, name, 9, NULL, 0, 0) == EAI_OVERFLOW);
    freeaddrinfo(found);

    hints.ai_family = AF_INET6;
    const char *const ways[] = { "node2-ib1", scoped };
    for (int way = 0; way < 2; way++) {
        assert(getaddrinfo(ways[way], NULL, &hints, &found) == 0 && SAME(digits(found->ai_addr), scoped));
        freeaddrinfo(found);
    }
    hints = (struct addrinfo){ .ai_flags = AI_PASSIVE | AI_ADDRCONFIG, .ai_family = AF_INET };
    assert(getaddrinfo(NULL, "1", &hints, &found) == 0 && SAME(digits(found->ai_addr), "0.0.0.0"));
    freeaddrinfo(found);

    assert(getaddrinfo("node2-ib2", NULL, NULL, &found) == EAI_NONAME);
    assert(getaddrinfo("fe80::1%ib2", NULL, NULL, &found) == EAI_NONAME);
    hints.ai_flags = AI_NUMERICHOST;
    assert(getaddrinfo("node2", NULL, &hints, &found) == EAI_NONAME);
}

static void check_hostent(void)
{
    struct hostent entry, *found = gethostbyname("NODE3");
    assert(SAME(found->h_name, "node3") && SAME(found->h_aliases[0], "node3-ib0") && !found->h_addr_list[1]);
    assert(!gethostbyname("node3-ib2") && h_errno == HOST_NOT_FOUND);
    assert(!gethostbyname2("node3", AF_INET6) && h_errno == NO_DATA);

    char buffer[512];
    int error;
    assert(gethostbyname_r("node2-ib1", &entry, buffer, 16, &found, &error) == ERANGE && !found);
    assert(gethostbyname2_r("node2-ib1", AF_INET, &entry, buffer + 1, 511, &found, &error) == 0 && found);
    const struct in_addr address = { inet_addr(ipv4) };
    assert(entry.h_length == 4 && memcmp(entry.h_addr_list[0], &address, 4) == 0);
    assert(SAME(gethostbyaddr(&address, 4, AF_INET)->h_name, "node2-ib1"));
    struct in6_addr long_address;
    inet_pton(AF_INET6, link_local, &long_address);
    assert(gethostbyaddr_r(&long_address, 16, AF_INET6, &entry, buffer, 512, &found, &error) == 0);
    assert(SAME(found->h_name, "node2-ib1"));
}

static void check_lists(unsigned index)
{
    struct ifaddrs *list;
    int seen = 0;
    assert(getifaddrs(&list) == 0);
    for (const struct ifaddrs *each = list; each; each = each->ifa_next) {
        if (!SAME(each->ifa_name, "ib1"))
            continue;
        seen++;
        assert((each->ifa_flags & (IFF_UP | IFF_RUNNING | IFF_LOOPBACK)) == (IFF_UP | IFF_RUNNING));
        const struct sockaddr_ll *link = (const void *)each->ifa_addr;
        if (link->sll_family == AF_PACKET)
            assert(link->sll_halen == 20 && link->sll_hatype == ARPHRD_INFINIBAND &&
                   link->sll_ifindex == (int)index);
        else if (link->sll_family == AF_INET)
            assert(SAME(digits(each->ifa_addr), ipv4) && SAME(digits(each->ifa_netmask), "255.255.255.0"));
        else
            assert(SAME(digits(each->ifa_addr), scoped));
    }
    assert(seen == 3);
    freeifaddrs(list);

    struct if_nameindex *names = if_nameindex();
    assert(SAME(names[0].if_name, "lo") && SAME(names[2].if_name, "ib1") && !names[3].if_name);
    assert(names[2].if_index == index);
    if_freenameindex(names);
    char name[IF_NAMESIZE];
    assert(SAME(if_indextoname(index, name), "ib1") && SAME(if_indextoname(1, name), "lo"));
    assert(if_nametoindex("ib2") == 0 && errno == ENODEV);
}

static void check_ioctls(unsigned index)
{
    const int fd = socket(AF_INET, SOCK_DGRAM, 0);
    struct ifreq all[4] = { 0 }, one = { .ifr_ifindex = (int)index };
    struct ifconf list = { 0 };
    assert(ioctl(fd, SIOCGIFCONF, &list) == 0 && list.ifc_len == 3 * sizeof one);
    list = (struct ifconf){ sizeof one + 1, { .ifcu_req = all } };
    assert(ioctl(fd, SIOCGIFCONF, &list) == 0 && list.ifc_len == sizeof one);
    list.ifc_len = sizeof all;
    assert(ioctl(fd, SIOCGIFCONF, &list) == 0 && SAME(all[2].ifr_name, "ib1") &&
           SAME(digits(&all[2].ifr_addr), ipv4));

    assert(ioctl(fd, SIOCGIFNAME, &one) == 0 && SAME(one.ifr_name, "ib1"));
    assert(ioctl(fd, SIOCGIFADDR, &one) == 0 && SAME(digits(&one.ifr_addr), ipv4));
    assert(ioctl(fd, SIOCGIFNETMASK, &one) == 0 && SAME(digits(&one.ifr_addr), "255.255.255.0"));
    assert(ioctl(fd, SIOCGIFINDEX, &one) == 0 && one.ifr_ifindex == (int)index);
    assert(ioctl(fd, SIOCGIFMTU, &one) == 0 && one.ifr_mtu == 2044);
    assert(ioctl(fd, SIOCGIFHWADDR, &one) == 0 && one.ifr_hwaddr.sa_family == ARPHRD_INFINIBAND);
    assert(ioctl(fd, SIOCGIFFLAGS, &one) == 0 && one.ifr_flags & IFF_RUNNING);
    assert(ioctl(fd, SIOCSIFFLAGS, &one) == -1 && errno == EPERM);
    assert(ioctl(fd, SIOCETHTOOL, &one) == -1 && errno == EOPNOTSUPP);
    strcpy(one.ifr_name, "ib2");
    assert(ioctl(fd, SIOCGIFADDR, &one) == -1 && errno == ENODEV);
}

/* By `write`, `poll` and `read`, with short acknowledgements: not as `ip` does it. */
static void check_netlink(unsigned index)
{
    const int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK, NETLINK_ROUTE), on = 1;
    assert(setsockopt(fd, SOL_NETLINK, NETLINK_CAP_ACK, &on, sizeof on) == 0);
    struct {
        struct nlmsghdr header;
        struct ifinfomsg link;
    } request = { { sizeof request, RTM_GETLINK, NLM_F_REQUEST, 42, 0 }, { .ifi_index = (int)index } }, reply;
    assert(read(fd, &reply, sizeof reply) == -1 && errno == EAGAIN);
    assert(write(fd, &request, sizeof request) == sizeof request);
    assert(poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, -1) == 1);
    const ssize_t length = recv(fd, NULL, 0, MSG_PEEK | MSG_TRUNC);
    assert(read(fd, &reply, sizeof reply) == sizeof reply && reply.header.nlmsg_len == length);
    assert(reply.header.nlmsg_seq == 42 && reply.link.ifi_type == ARPHRD_INFINIBAND);
    assert(read(fd, &reply, sizeof reply) == -1 && errno == EAGAIN);
}

int main(int count, char **arguments)
{
    assert(count == 3);
    ipv4 = arguments[1];
    link_local = arguments[2];
    snprintf(scoped, sizeof scoped, "%s%%ib1", link_local);
    check_own_name();
    check_getaddrinfo();
    check_hostent();
    const unsigned index = if_nametoindex("ib1");
    check_lists(index);
    check_ioctls(index);
    check_netlink(index);
}
