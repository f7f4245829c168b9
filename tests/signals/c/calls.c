#include "calls.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <infiniband/umad.h>
#include <linux/rtnetlink.h>
#include <rdma/rdma_user_cm.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include "../../support/c/lib/case.h"

#define PORT_FILES "/sys/class/infiniband/hca0/ports/1/"

static int channel, umad, agent, server;
static struct sockaddr_in at_server = { .sin_family = AF_INET };
static pid_t opener;

void prepare_calls(void)
{
    socklen_t length = sizeof(at_server);

    opener = getpid();
    CHECK((channel = open("/dev/infiniband/rdma_cm", O_RDWR)) >= 0);
    CHECK((umad = umad_open_port(NULL, 0)) >= 0);
    OK(fcntl(umad, F_SETFL, O_NONBLOCK));
    CHECK((agent = umad_register(umad, 4, 1, 0, NULL)) >= 0);
    server = socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK, 0);
    OK(bind(server, (struct sockaddr *)&at_server, length));
    OK(getsockname(server, (struct sockaddr *)&at_server, &length));
    at_server.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
}

static void use_files(void)
{
    const char *const paths[] = { PORT_FILES "counters/port_xmit_data", PORT_FILES "gids/3",
                                  "/etc/hostname" };
    struct utsname names;
    struct stat status;
    char text[64];

    FOR_EACH(path, paths) {
        int fd = open(*path, O_RDONLY);

        CHECK(read(fd, text, sizeof(text)) > 0);
        OK(close(fd));
        OK(stat(*path, &status));
    }
    OK(uname(&names));
    OK(strcmp(names.nodename, "node1"));
}

static void use_sockets(void)
{
    struct sockaddr_in any = { .sin_family = AF_INET }, address;
    struct sockaddr *name = (struct sockaddr *)&address;
    socklen_t length = sizeof(address);
    int datagrams = socket(AF_INET, SOCK_DGRAM, 0), listener = socket(AF_INET, SOCK_STREAM, 0);
    int client = socket(AF_INET, SOCK_STREAM, 0), accepted;
    char byte;

    EQUAL(sendto(datagrams, "x", 1, 0, (struct sockaddr *)&at_server, length), 1);
    OK(connect(datagrams, (struct sockaddr *)&at_server, length));
    /* Another thread may have taken it. */
    CHECK(recvfrom(server, &byte, 1, 0, name, &length) == 1 || errno == EAGAIN);

    OK(listen(listener, 1));
    OK(getsockname(listener, name, &length));
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    /* A socket that is bound has to be replaced by another as it connects. */
    OK(bind(client, (struct sockaddr *)&any, length));
    OK(connect(client, name, length));
    CHECK((accepted = accept(listener, name, &length)) >= 0);
    OK(getpeername(client, name, &length));
    EQUAL(ntohl(address.sin_addr.s_addr), INADDR_LOOPBACK);
    /* A reset leaves no port in TIME_WAIT. */
    OK(setsockopt(client, SOL_SOCKET, SO_LINGER, &(struct linger){ .l_onoff = 1 }, sizeof(struct linger)));
    OK(close(client) | close(accepted) | close(listener) | close(datagrams));
}

static void use_netlink(void)
{
    struct {
        struct nlmsghdr header;
        struct ifinfomsg link;
    } request = { .header = { sizeof(request), RTM_GETLINK, NLM_F_REQUEST | NLM_F_DUMP, 0, 0 } };
    int fd = socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE);

    EQUAL(send(fd, &request, sizeof(request), 0), sizeof(request));
    CHECK(recv(fd, &request, sizeof(request), 0) > 0);
    EQUAL(request.header.nlmsg_type, RTM_NEWLINK);
    OK(close(fd));
}

static void use_devices(void)
{
    struct {
        struct rdma_ucm_cmd_hdr header;
        struct rdma_ucm_listen listen;
    } command = { { RDMA_USER_CM_CMD_LISTEN, sizeof(command.listen), 0 }, { .id = UINT32_MAX } };
    struct {
        struct ib_user_mad header;
        uint8_t mad[256];
    } message = { .header.agent_id = agent, .mad = { 1, 4, 1, 1 } };
    struct stat status;

    OK(fstat(channel, &status));
    OK(close(dup(channel)));
    OK(close(open("/dev/infiniband/uverbs0", O_RDWR)));
    OK(close(open("/dev/infiniband/umad0", O_RDWR)));
    FAILS(read(umad, &message, sizeof(message)), EAGAIN);
    /* A child may not use its parent's devices. */
    if (getpid() == opener) {
        CHECK(S_ISCHR(status.st_mode));
        CHECK(write(channel, &command, sizeof(command)) == -1);
        EQUAL(write(umad, &message, sizeof(message)), sizeof(message));
    }
}

void make_calls(void)
{
    use_files();
    use_sockets();
    use_netlink();
    use_devices();
}
